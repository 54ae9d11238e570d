#include "api/comm/join.h"

#include "api/comm/processors.h"

#include <string.h>

static mc_strbuf creation_str(const mc_comm *comm) {
    return mc_format("creating \"%s\"", comm->name);
}

mc_status mc_join_roster(mc_comm *comm, int rank, int size, const uint64_t *host_ids, uint64_t id) {
    comm->id = id;
    comm->rank = rank;
    comm->size = size;
    if (!mc_topology_init(&comm->topology, size, host_ids))
        return mc_fail(MC_OUT_OF_MEMORY, "%s: out of memory", creation_str(comm).text);
    if (comm->topology.most > MC_MAX_RANKS_PER_HOST)
        return mc_fail(MC_INVALID_ARGUMENT, "%s: a size of %d ranks on one host is more than %d",
                       creation_str(comm).text, comm->topology.most, MC_MAX_RANKS_PER_HOST);
    mc_status status = mc_comm_open_recorder(comm);
    if (status == MC_OK && mc_whole(comm)->context->checks_nan)
        status = mc_comm_check_nan(comm, true);
    if (status == MC_OK && comm->topology.hosts > 1) {
        if (mc_whole(comm)->forced_provider == RT_PROVIDER_SHM)
            return mc_fail(MC_INVALID_ARGUMENT,
                           "%s: the ranks are on %d hosts, but MESHCOMMS_TRANSPORT is shm",
                           creation_str(comm).text, comm->topology.hosts);
        mc_switchboard *switchboard;
        status = mc_context_switchboard(mc_whole(comm)->context, mc_whole(comm)->forced_provider,
                                        &switchboard);
        if (status == MC_OK)
            status = mc_port_open(switchboard, id, rank, size, &comm->port);
    }
    mc_executor_init(comm->executor, comm->host, comm->port, &comm->topology);
    return status;
}

mc_status mc_board_create(int members, rt_segment **segment) {
    return mc_from_transport(rt_segment_create(mc_board_layout(members).bytes, segment));
}

mc_status mc_join_board(mc_comm *comm, rt_segment *segment, mc_cards *addresses) {
    mc_host *host = comm->host;
    mc_status status = mc_host_open(host, comm, segment);
    if (comm->port)
        mc_port_attach(comm->port, comm, addresses);
    if (status != MC_OK) {
        mc_break_here(comm, status, creation_str(comm).text);
        return status;
    }
    mc_seat *seat = host->seat;
    atomic_store(&seat->position, mc_position(MC_FIRST_CALL, 0));
    mc_journal_init(&seat->journal);
    /* It fails only with more cores than the set holds, where nobody is crowded. */
    if (sched_getaffinity(0, sizeof seat->cpus, &seat->cpus) != 0)
        memset(&seat->cpus, 0xff, sizeof seat->cpus);
    return MC_OK;
}

mc_status mc_join_unreachable(const mc_comm *comm, int rank, mc_status status) {
    bool its_fault = status == MC_PEER_FAILED || status == MC_TIMEOUT;
    mc_ranks culprit = mc_ranks_of(its_fault ? rank : comm->rank);
    mc_error error;
    mc_error_set(&error, status, &culprit, "%s: rank %d cannot reach rank %d: %s",
                 creation_str(comm).text, comm->rank, rank, rt_last_error());
    return mc_raise(&error);
}

mc_status mc_join_connect(mc_comm *comm, int member, const mc_contact *contact, int64_t deadline) {
    mc_host *host = comm->host;
    mc_status status = mc_peer_acquire(comm->process, contact, deadline, &comm->peers[member]);
    if (status == MC_OK)
        return MC_OK;
    /* That member may have left because of another's failure. */
    return mc_is_broken(comm) ? mc_raise(mc_fault_error(comm))
                              : mc_join_unreachable(comm, host->members[member], status);
}

static mc_ranks stragglers(const mc_host *host) {
    mc_ranks ranks = {{0}};
    for (int member = 0; member < host->size; member++)
        if (atomic_load(&host->board->seats[member].state) == MC_SEAT_EMPTY)
            mc_ranks_add(&ranks, host->members[member]);
    return ranks;
}

/* In this order, since a member may announce, finish joining and go between two looks at it. */
static mc_ranks lost_stragglers(const mc_host *host) {
    mc_ranks ranks = {{0}};
    for (int member = 0; member < host->size; member++)
        if (mc_host_presence(host, member) != MC_PRESENT &&
            atomic_load(&host->board->seats[member].state) == MC_SEAT_EMPTY)
            mc_ranks_add(&ranks, host->members[member]);
    return ranks;
}

void mc_join_announce(mc_comm *comm) {
    mc_watcher_add(comm->observer->watcher, comm);
    atomic_store(&comm->host->seat->state, MC_SEAT_CONNECTED);
    mc_ranks behind = stragglers(comm->host);
    if (!mc_ranks_count(&behind))
        mc_ring(&comm->shared->arrivals);
}

mc_status mc_join_finish(mc_comm *comm, int64_t deadline, const mc_comm *parent) {
    mc_host *host = comm->host;
    for (;;) {
        uint32_t ticket = atomic_load(&comm->shared->arrivals);
        /* Read first: a rank that has joined may break either before this one has noticed. */
        bool broken = mc_is_broken(comm), orphaned = parent && mc_is_broken(parent);
        mc_ranks behind = stragglers(host);
        if (!mc_ranks_count(&behind))
            break;
        if (broken || orphaned)
            return mc_raise(mc_fault_error(broken ? comm : parent));
        mc_ranks lost = lost_stragglers(host);
        bool failed = mc_break_if_gone(comm, &lost, creation_str(comm).text);
        /* Ranks that are held up in the parent are about to name the true culprit there. */
        bool defers = parent && rt_now() - 3 * MC_ROLL_CALL_NS < deadline &&
                      mc_all_are_waiting(comm, &behind);
        if (!failed && rt_now() >= deadline && !defers) {
            mc_break_overdue(comm, &behind, comm->timeout, creation_str(comm).text);
            failed = true;
        }
        if (failed)
            return mc_raise(mc_fault_error(comm));
        rt_futex_wait(&comm->shared->arrivals, ticket, rt_now() + MC_TICK_NS);
    }
    if (host->rank == 0)
        rt_segment_withdraw(host->segment);
    comm->crowded |= mc_is_crowded(host);
    host->shares_cache = host->size > 1 && mc_shares_cache(host);
    return MC_OK;
}
