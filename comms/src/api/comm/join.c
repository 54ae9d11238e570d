#include "api/comm/join.h"

#include "api/comm/processors.h"

#include <string.h>

/* Looking into an attached peer maps its control block, which a short wait is not worth. */
#define LOOK_AFTER_NS (1000 * MC_MILLISECOND)

mc_status mc_check_creation(const char *function, int size, int most,
                            const mc_comm_options *options, mc_comm **comm, mc_config *config) {
    mc_status status = mc_config_load(config);
    if (status != MC_OK)
        return status;
    if (!comm)
        return mc_fail(MC_INVALID_ARGUMENT, "%s: comm is NULL", function);
    if (size < 1 || size > most)
        return mc_fail(MC_INVALID_ARGUMENT, "%s: size %d is not from 1 to %d", function, size,
                       most);
    return mc_config_apply(config, options, function);
}

static mc_status open_port(mc_comm *comm) {
    const mc_whole_comm *whole = mc_whole(comm);
    mc_worker *worker;
    mc_status status = mc_context_worker(whole->context, whole->forced_provider, &worker);
    return status == MC_OK ? mc_port_open(worker, comm->id, comm->rank, comm->size, whole->replicas,
                                          whole->secret, &comm->port)
                           : status;
}

mc_status mc_join_topology(mc_comm *comm, int rank, int size, const uint64_t *host_ids,
                           uint64_t id) {
    comm->id = id;
    comm->rank = rank;
    comm->size = size;
    if (!mc_topology_init(&comm->topology, size, host_ids))
        return mc_fail(MC_OUT_OF_MEMORY, "%s: out of memory", mc_creation_str(comm).text);
    comm->topology.algorithm = mc_whole(comm)->algorithm;
    if (comm->topology.most > MC_MAX_RANKS_PER_HOST)
        return mc_fail(MC_INVALID_ARGUMENT, "%s: a size of %d ranks on one host is more than %d",
                       mc_creation_str(comm).text, comm->topology.most, MC_MAX_RANKS_PER_HOST);
    mc_status status = mc_comm_open_recorder(comm);
    if (status == MC_OK && mc_whole(comm)->context->checks_nan)
        status = mc_comm_check_nan(comm, true);
    if (status == MC_OK && comm->topology.hosts > 1) {
        if (mc_whole(comm)->forced_provider == RT_PROVIDER_SHM)
            return mc_fail(MC_INVALID_ARGUMENT,
                           "%s: the ranks are on %d hosts, but MESHCOMMS_TRANSPORT is shm",
                           mc_creation_str(comm).text, comm->topology.hosts);
        status = open_port(comm);
    }
    mc_executor_init(comm->executor, comm->shm, comm->port, &comm->topology);
    return status;
}

mc_status mc_shm_create(int members, rt_segment **segment) {
    return mc_from_transport(rt_segment_create(mc_shm_layout(members).bytes, segment));
}

mc_status mc_join_segment(mc_comm *comm, rt_segment *segment) {
    mc_shm *shm = comm->shm;
    mc_status status = mc_shm_open(shm, comm, segment);
    if (comm->port)
        mc_port_attach(comm->port, comm);
    if (status != MC_OK) {
        mc_break_here(comm, status, mc_creation_str(comm).text);
        return status;
    }
    mc_control_block *ctrl = shm->ctrl;
    atomic_store(&ctrl->position, mc_position(MC_FIRST_CALL, 0));
    mc_journal_init(&ctrl->journal);
    /* It fails only with more cores than the set holds, where nobody is oversubscribed. */
    if (sched_getaffinity(0, sizeof ctrl->cpus, &ctrl->cpus) != 0)
        memset(&ctrl->cpus, 0xff, sizeof ctrl->cpus);
    mc_shm_locate(shm);
    mc_read_cpu_quotas(&ctrl->quotas);
    return MC_OK;
}

mc_status mc_join_unreachable(const mc_comm *comm, int rank, mc_status status) {
    bool its_fault = status == MC_PEER_FAILED || status == MC_TIMEOUT;
    return mc_blame(status, mc_ranks_of(its_fault ? rank : comm->rank),
                    "%s: rank %d cannot reach rank %d: %s", mc_creation_str(comm).text, comm->rank,
                    rank, rt_last_error());
}

mc_status mc_join_connect(mc_comm *comm, int member, const mc_contact *contact, int64_t deadline) {
    mc_shm *shm = comm->shm;
    mc_status status =
        mc_peer_acquire(comm->process, contact, shm->size, deadline, &comm->peers[member]);
    if (status == MC_OK)
        return MC_OK;
    /* That member may have left because another rank failed, so an existing fault goes first. */
    return mc_is_broken(comm) ? mc_raise(mc_fault_error(comm))
                              : mc_join_unreachable(comm, shm->members[member], status);
}

static bool is_absent(const mc_shm *shm, int member) {
    return atomic_load(&shm->header->ctrls[member].state) == MC_JOIN_ABSENT;
}

/* The state is read again after the presence: a member may announce, finish joining and exit
 * between two reads. */
mc_ranks mc_join_stragglers(const mc_shm *shm, bool only_gone) {
    mc_ranks ranks = {{0}};
    if (atomic_load(&shm->comm->shared->announced) == (uint32_t)shm->size)
        return ranks;
    for (int member = 0; member < shm->size; member++)
        if (is_absent(shm, member) &&
            (!only_gone || (mc_shm_presence(shm, member) != MC_PRESENT && is_absent(shm, member))))
            mc_ranks_add(&ranks, shm->members[member]);
    return ranks;
}

bool mc_join_break_if_closed(mc_comm *comm) {
    const mc_shm *shm = comm->shm;
    if (rt_now() < mc_whole(comm)->announced_at + LOOK_AFTER_NS)
        return false;
    mc_ranks closed = {{0}};
    for (int member = 0; member < shm->size; member++)
        if (is_absent(shm, member) && mc_peer_has_closed(comm->peers[member]) &&
            is_absent(shm, member))
            mc_ranks_add(&closed, shm->members[member]);
    if (!mc_ranks_count(&closed))
        return false;
    mc_break_with(comm, MC_PEER_FAILED, closed, "%s: %s left without joining",
                  mc_creation_str(comm).text, mc_ranks_str(&closed).text);
    return true;
}

void mc_join_announce(mc_comm *comm) {
    mc_whole(comm)->announced_at = rt_now();
    mc_watcher_add(comm->observer->watcher, comm);
    atomic_store(&comm->shm->ctrl->state, MC_JOIN_CONNECTED);
    if (atomic_fetch_add(&comm->shared->announced, 1) + 1 == (uint32_t)comm->shm->size)
        mc_futex_signal(&comm->shared->arrivals);
}

mc_status mc_join_finish(mc_comm *comm, int64_t deadline, const mc_comm *parent) {
    mc_shm *shm = comm->shm;
    for (;;) {
        uint32_t ticket = atomic_load(&comm->shared->arrivals);
        /* Read before the stragglers: a rank that has finished joining may break either
         * communicator before this rank has seen that all have joined. */
        bool broken = mc_is_broken(comm), orphaned = parent && mc_is_broken(parent);
        mc_ranks behind = mc_join_stragglers(shm, false);
        if (!mc_ranks_count(&behind))
            break;
        if (broken || orphaned)
            return mc_raise(mc_fault_error(broken ? comm : parent));
        mc_ranks lost = mc_join_stragglers(shm, true);
        bool failed = mc_break_if_gone(comm, &lost, mc_creation_str(comm).text) ||
                      mc_join_break_if_closed(comm);
        /* If the late ranks are waiting in the parent, give them time to name the true culprit
         * there. */
        bool defers = parent && rt_now() - 3 * MC_QUERY_ALL_NS < deadline &&
                      mc_all_are_waiting(comm, &behind);
        if (!failed && rt_now() >= deadline && !defers) {
            mc_break_overdue(comm, &behind, comm->timeout, mc_creation_str(comm).text);
            failed = true;
        }
        if (failed)
            return mc_raise(mc_fault_error(comm));
        rt_futex_wait(&comm->shared->arrivals, ticket, mc_join_next_check(comm, deadline));
    }
    if (shm->rank == 0)
        rt_segment_withdraw(shm->segment);
    comm->over_quota |= mc_is_over_quota(shm, shm->rank);
    comm->oversubscribed |= mc_is_oversubscribed(shm);
    mc_shm_arrange(shm);
    return MC_OK;
}

mc_fabric mc_measured_link(mc_comm *comm) {
    mc_comm_lock(comm);
    bool is_measured = comm->executor->has_probed && !comm->executor->probe;
    mc_fabric link = is_measured ? comm->topology.link : (mc_fabric){0};
    pthread_mutex_unlock(&comm->lock);
    return link;
}

void mc_adopt_link(mc_comm *comm, mc_fabric link) {
    if (!link.bytes_per_us || !comm->port || comm->port->expects_rdma)
        return;
    comm->topology.link = link;
    comm->executor->has_probed = true;
}
