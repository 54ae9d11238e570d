/* A host's ranks meet in their segment, whose id they derive. The hosts' leaders then report up a
 * binomial tree, and its root releases them down the same tree. So a rank sends a few bytes to at
 * most log H peers, and those are the ones that its collectives need anyway. */
#include "api/comm/direct.h"

#include "leaves/topology/tree.h"
#include "leaves/util/sleep.h"

/* A step that blocks is begun again after this long, so that an abort can end it. */
#define SLICE_SECONDS 1.0

/* Ranks that are nearer to the culprit get this long to name it. */
#define DEFERRAL_NS (4 * MC_QUERY_ALL_NS)

typedef struct progress {
    mc_direct_join *join;
    mc_comm *comm;
    uint64_t reported_at; /* 1 + the parent's arrivals when this leader last reported to it */
} progress;

mc_status mc_direct_fail_aborted(const mc_comm *comm) {
    return mc_blame(MC_ABORTED, mc_ranks_of(comm->rank), "%s: rank %d aborted it",
                    mc_creation_str(comm).text, comm->rank);
}

static mc_status fail_overdue(const mc_comm *comm, mc_ranks absent) {
    return mc_blame(MC_TIMEOUT, absent,
                    "%s: timed out after %g s waiting for %s (all must pass the same members in "
                    "the same order, and the same id or tag)",
                    mc_creation_str(comm).text, comm->timeout, mc_ranks_str(&absent).text);
}

static int64_t end_of_slice(const mc_direct_join *join) {
    int64_t end = rt_deadline(SLICE_SECONDS);
    return end < join->deadline ? end : join->deadline;
}

/* ---- The host's segment ---- */

static mc_status connect_to(const mc_direct_join *join, int member, mc_peer **peer) {
    mc_comm *comm = join->comm;
    int rank = mc_topology_member(&comm->topology, comm->topology.host_of[comm->rank], member);
    mc_contact contact = join->contact_of(join->context, comm, rank);
    mc_status status;
    int failures = 0;
    do
        status = mc_peer_acquire(comm->process, &contact, mc_join_members(comm), end_of_slice(join),
                                 peer);
    while (status == MC_TIMEOUT ? rt_now() < join->deadline && !mc_direct_is_aborted(join)
                                : status == MC_PEER_FAILED && ++failures < MC_TRIES_A_PEER);
    if (status == MC_OK)
        return MC_OK;
    return mc_direct_is_aborted(join) ? mc_direct_fail_aborted(comm)
                                      : mc_join_unreachable(comm, rank, status);
}

static mc_status await_segment(const mc_direct_join *join, mc_peer *leader, uint64_t id,
                               rt_segment **segment) {
    const mc_comm *comm = join->comm;
    _Atomic uint32_t *offers = &mc_peer_ctrl(leader)->offers;
    for (;;) {
        uint32_t ticket = atomic_load(offers);
        rt_status status = mc_peer_open_segment(leader, id, end_of_slice(join), segment);
        if (status == RT_OK)
            return MC_OK;
        if (status != RT_ACCESS_DENIED && status != RT_TIMEOUT)
            return mc_join_unreachable(comm, mc_join_leader(comm), mc_from_transport(status));
        do {
            if (mc_direct_is_aborted(join))
                return mc_direct_fail_aborted(comm);
            if (rt_now() >= join->deadline)
                return fail_overdue(comm, mc_ranks_of(mc_join_leader(comm)));
            rt_futex_wait(offers, ticket, rt_now() + MC_TICK_NS);
        } while (status == RT_ACCESS_DENIED && atomic_load(offers) == ticket &&
                 rt_endpoint_status(leader->endpoint) == RT_OK && !mc_peer_has_closed(leader));
    }
}

static mc_status join_host(mc_direct_join *join) {
    mc_comm *comm = join->comm;
    int leader = mc_join_leader(comm);
    uint64_t id = mc_join_segment_id(comm);
    rt_segment *segment = NULL;
    mc_peer *maker = NULL;
    mc_status status;
    if (leader == comm->rank) {
        size_t bytes = mc_shm_layout(mc_join_members(comm)).bytes;
        status = mc_from_transport(rt_segment_create_as(id, bytes, &segment));
        mc_futex_signal(&comm->process->ctrl->offers);
    } else if ((status = connect_to(join, 0, &maker)) == MC_OK) {
        status = await_segment(join, maker, id, &segment);
    }
    if (status == MC_OK)
        status = mc_join_segment(comm, segment);
    for (int member = 0; status == MC_OK && member < comm->shm->size; member++)
        status = connect_to(join, member, &comm->peers[member]);
    mc_error error;
    mc_error_recall(&error, status);
    mc_peer_release(maker);
    return status == MC_OK ? MC_OK : mc_raise(&error);
}

/* ---- The tree of leaders ---- */

/* The leader of the host `distance` away, if that is a child of this one; otherwise -1. */
static int child_at(const mc_comm *comm, int distance) {
    int child = mc_tree_child(comm->topology.host_of[comm->rank], comm->topology.hosts, distance);
    return child < 0 ? -1 : mc_topology_member(&comm->topology, child, 0);
}

static int parent_of(const mc_comm *comm) {
    int host = comm->topology.host_of[comm->rank];
    return host ? mc_topology_member(&comm->topology, mc_tree_parent(host), 0) : -1;
}

/* Connects to the neighbours in the tree, and adds them. False if that broke the communicator. */
static bool add_neighbours(mc_comm *comm, mc_ranks *ranks) {
    for (int distance = 0; distance < comm->topology.hosts;
         distance = distance ? 2 * distance : 1) {
        int rank = distance ? child_at(comm, distance) : parent_of(comm);
        if (rank < 0)
            continue;
        mc_ranks_add(ranks, rank);
        if (!mc_port_connect(comm->port, rank))
            return false;
    }
    return true;
}

static void lead(progress *self, mc_ranks *awaited) {
    mc_comm *comm = self->comm;
    for (int distance = 1; distance < comm->topology.hosts; distance *= 2) {
        int child = child_at(comm, distance);
        if (child >= 0 && !mc_port_find(comm->port, child)->has_joined)
            mc_ranks_add(awaited, child);
    }
    if (mc_ranks_count(awaited))
        return;
    mc_conn *parent = comm->rank ? mc_port_find(comm->port, parent_of(comm)) : NULL;
    if (parent && !parent->has_joined) {
        /* A report is dropped if the parent has no port yet. Its hello then shows that it has. */
        uint64_t arrivals = parent->arrivals + 1;
        if (arrivals != self->reported_at)
            mc_conn_tell_joined(parent, (mc_fabric){0});
        self->reported_at = arrivals;
        mc_ranks_add(awaited, parent->peer);
        return;
    }
    comm->shared->link = parent ? parent->link : self->join->link;
    for (int distance = 1; distance < comm->topology.hosts; distance *= 2)
        if (child_at(comm, distance) >= 0)
            mc_conn_tell_joined(mc_port_find(comm->port, child_at(comm, distance)),
                                comm->shared->link);
    atomic_store(&comm->shared->all_have_joined, true);
    mc_futex_signal(&comm->shared->arrivals);
}

/* ---- Waiting ---- */

static bool is_leader(const mc_comm *comm) {
    return comm->port && comm->shm->rank == 0;
}

/* Gives the ranks that this one still waits for. */
static mc_ranks advance(progress *self) {
    const mc_comm *comm = self->comm;
    mc_ranks awaited = mc_join_stragglers(comm->shm, false);
    if (mc_ranks_count(&awaited) || !comm->port || atomic_load(&comm->shared->all_have_joined))
        return awaited;
    if (is_leader(comm))
        lead(self, &awaited);
    else
        mc_ranks_add(&awaited, mc_join_leader(comm));
    return awaited;
}

static mc_ranks gone_among(mc_comm *comm, const mc_ranks *ranks) {
    mc_ranks gone = {{0}};
    for (int rank = 0; rank < comm->size; rank++)
        if (mc_ranks_has(ranks, rank) && mc_presence_of(comm, rank) != MC_PRESENT)
            mc_ranks_add(&gone, rank);
    return gone;
}

static bool is_silent(const mc_comm *comm, int rank) {
    const mc_conn *conn = mc_port_find(comm->port, rank);
    return conn && conn->has_address && !mc_journal_of(comm, rank);
}

/* A rank that has come answers queries, wherever it is waiting. But one whose leader is absent has
 * no segment, and so does not stay once it has timed out. */
static mc_status name_the_absent(progress *self, mc_ranks awaited) {
    mc_comm *comm = self->comm;
    while (!mc_query_all_is_over(comm) && !mc_is_broken(comm)) {
        mc_sleep(MC_TICK_NS);
        comm->network.tick(comm);
    }
    mc_ranks absent = mc_join_stragglers(comm->shm, false);
    for (int rank = 0; comm->port && rank < comm->size; rank++) {
        int leader = mc_topology_member(&comm->topology, comm->topology.host_of[rank], 0);
        if (is_silent(comm, rank) && (rank == leader || !is_silent(comm, leader)))
            mc_ranks_add(&absent, rank);
    }
    if (mc_ranks_count(&absent))
        return fail_overdue(comm, absent);
    for (int64_t end = rt_now() + DEFERRAL_NS; comm->port && !mc_is_broken(comm) && rt_now() < end;)
        mc_sleep(MC_TICK_NS);
    return fail_overdue(comm, awaited);
}

static mc_status await_all(mc_direct_join *join) {
    mc_comm *comm = join->comm;
    progress self = {join, comm, 0};
    mc_ranks neighbours = {{0}}, awaited = {{0}};
    if (mc_is_broken(comm) || (is_leader(comm) && !add_neighbours(comm, &neighbours)))
        return mc_raise(mc_fault_error(comm));
    mc_join_announce(comm);
    for (;;) {
        /* The network signals one futex, and the last member to announce the other. */
        mc_ranks behind = mc_join_stragglers(comm->shm, false);
        bool awaits_hosts = is_leader(comm) && !mc_ranks_count(&behind);
        _Atomic uint32_t *futex = awaits_hosts ? mc_own_futex(comm) : &comm->shared->arrivals;
        uint32_t ticket = atomic_load(futex);
        if (awaits_hosts)
            mc_announce_sleep(comm, MC_SLEEPER_CALLER);
        /* These two are read first: a rank that has finished joining may break the communicator or
         * leave it before this rank has seen that all have joined. */
        bool is_broken = mc_is_broken(comm);
        mc_ranks gone = gone_among(comm, &awaited), gone_neighbours = gone_among(comm, &neighbours);
        awaited = advance(&self);
        if (!mc_ranks_count(&awaited))
            return MC_OK;
        for (size_t word = 0; word < MC_RANK_WORDS; word++)
            gone.bits[word] = (gone.bits[word] & awaited.bits[word]) | gone_neighbours.bits[word];
        if (is_broken || mc_break_if_gone(comm, &gone, mc_creation_str(comm).text) ||
            mc_join_break_if_closed(comm))
            return mc_raise(mc_fault_error(comm));
        if (mc_direct_is_aborted(join))
            return mc_direct_fail_aborted(comm);
        if (rt_now() >= join->deadline)
            return name_the_absent(&self, awaited);
        behind = mc_join_stragglers(comm->shm, false);
        if (awaits_hosts || !is_leader(comm) || mc_ranks_count(&behind))
            rt_futex_wait(futex, ticket, mc_join_next_check(comm, join->deadline));
    }
}

static mc_status give_up(mc_direct_join *join, mc_status status) {
    mc_comm *comm = join->comm;
    if (!comm || !comm->shm->header)
        return mc_comm_discard(comm, status);
    mc_error error;
    mc_error_recall(&error, status);
    mc_break(comm, &error);
    mc_spread_fault(comm);
    /* A rank may have left because another failed, so a fault that came first goes first. */
    if (status == MC_PEER_FAILED || status == MC_TIMEOUT)
        error = *mc_fault_error(comm);
    mc_creator_keep(join->creator, comm);
    return mc_raise(&error);
}

mc_status mc_join_directly(mc_direct_join *join, mc_status status, mc_comm **comm) {
    mc_port *port = status == MC_OK ? join->comm->port : NULL;
    if (port)
        port->may_be_early = true;
    if (status == MC_OK)
        status = join_host(join);
    if (status == MC_OK)
        status = await_all(join);
    if (status == MC_OK)
        status = mc_join_finish(join->comm, rt_now(), NULL);
    if (status != MC_OK)
        return give_up(join, status);
    if (port)
        port->may_be_early = false;
    mc_adopt_link(join->comm, join->comm->shared->link);
    *comm = join->comm;
    return MC_OK;
}
