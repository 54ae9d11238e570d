#include "ops/diagnose/diagnose.h"

mc_presence mc_presence_of(mc_comm *comm, int rank) {
    if (mc_is_local(comm, rank))
        return mc_shm_presence(comm->shm, comm->topology.local_of[rank]);
    mc_conn *conn = mc_port_find(comm->port, rank);
    return conn ? mc_conn_presence(conn) : MC_PRESENT;
}

bool mc_may_have_finished(const mc_comm *comm, int rank) {
    if (mc_is_local(comm, rank))
        return mc_peer_ctrl(comm->peers[comm->topology.local_of[rank]])->has_finished;
    /* A rank announces its exit only to the peers that it has a connection to. */
    const mc_conn *conn = mc_port_find(comm->port, rank);
    return conn->has_finished || conn->arrivals == 0;
}

const mc_journal *mc_journal_since(const mc_comm *comm, int rank, int64_t since) {
    if (!comm->port)
        return &comm->shm->header->ctrls[rank].journal;
    if (rank == comm->rank)
        return &comm->port->journal;
    const mc_conn *conn = mc_port_find(comm->port, rank);
    bool is_fresh = conn && conn->report && conn->report->arrived_at >= since;
    return is_fresh ? &conn->report->journal : NULL;
}

void mc_query(mc_comm *comm, const mc_ranks *ranks, int64_t interval) {
    if (!comm->port)
        return;
    int64_t now = rt_now();
    bool asks = now >= comm->diagnosis->next_query;
    if (asks)
        comm->diagnosis->next_query = now + interval;
    for (int rank = 0; rank < comm->size; rank++) {
        mc_conn *conn = mc_port_find(comm->port, rank);
        bool wanted = ranks ? mc_ranks_has(ranks, rank) : conn || comm->size <= MC_MAX_ASKED;
        if (asks && wanted && rank != comm->rank && (conn = mc_port_connect(comm->port, rank)))
            mc_conn_query(conn);
        if (conn)
            mc_conn_collect_report(conn);
    }
}

bool mc_query_all_is_over(mc_comm *comm) {
    if (!comm->port)
        return true;
    if (!comm->diagnosis->queried_all_at) {
        comm->diagnosis->queried_all_at = rt_now();
        comm->diagnosis->next_query = 0;
    }
    mc_query(comm, NULL, MC_QUERY_ALL_NS);
    int64_t limit = 0;
    for (int rank = 0; rank < comm->size && limit <= MC_QUERY_ALL_NS; rank++) {
        if (mc_journal_of(comm, rank))
            continue;
        /* Connecting in both directions can take longer than answering, so it gets more time. */
        const mc_conn *conn = mc_port_find(comm->port, rank);
        limit = conn && !mc_conn_is_open(conn) ? 3 * MC_QUERY_ALL_NS : MC_QUERY_ALL_NS;
    }
    return rt_now() >= comm->diagnosis->queried_all_at + limit;
}

/* A rank on another host may be alive, and only out of reach. */
static const char *reason_for(mc_comm *comm, const mc_ranks *gone) {
    for (int rank = 0; comm->port && rank < comm->size; rank++) {
        mc_conn *conn = mc_ranks_has(gone, rank) ? mc_port_find(comm->port, rank) : NULL;
        if (conn && !mc_is_local(comm, rank) && mc_conn_failure(conn) != RT_OK)
            return rt_last_error();
    }
    return NULL;
}

bool mc_break_if_gone(mc_comm *comm, const mc_ranks *needed, const char *where) {
    mc_ranks gone[MC_DIED + 1] = {{{0}}};
    for (int rank = 0; rank < comm->size; rank++)
        if (mc_ranks_has(needed, rank))
            mc_ranks_add(&gone[mc_presence_of(comm, rank)], rank);
    mc_presence how = mc_ranks_count(&gone[MC_DIED]) ? MC_DIED : MC_LEFT;
    if (!mc_ranks_count(&gone[how]))
        return false;
    const char *reason = how == MC_DIED ? reason_for(comm, &gone[how]) : NULL;
    mc_break_with(comm, MC_PEER_FAILED, gone[how], "%s: %s %s%s%s", where,
                  mc_ranks_str(&gone[how]).text,
                  how == MC_DIED ? "died or exited" : "destroyed the communicator first",
                  reason ? ", or cannot be reached: " : "", reason ? reason : "");
    return true;
}
