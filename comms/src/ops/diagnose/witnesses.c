#include "ops/diagnose/audit.h"

mc_presence mc_presence_of(mc_comm *comm, int rank) {
    if (mc_is_local(comm, rank))
        return mc_host_presence(comm->host, comm->topology.local_of[rank]);
    mc_line *line = mc_port_find(comm->port, rank);
    return line ? mc_line_presence(line) : MC_PRESENT;
}

bool mc_may_have_finished(const mc_comm *comm, int rank) {
    if (mc_is_local(comm, rank))
        return mc_peer_doorbell(comm->peers[comm->topology.local_of[rank]])->has_finished;
    /* A rank announces its exit only to those that it has dealt with. */
    const mc_line *line = mc_port_find(comm->port, rank);
    return line->has_finished || line->arrivals == 0;
}

const mc_journal *mc_journal_since(const mc_comm *comm, int rank, int64_t since) {
    if (!comm->port)
        return &comm->host->board->seats[rank].journal;
    if (rank == comm->rank)
        return &comm->port->journal;
    const mc_line *line = mc_port_find(comm->port, rank);
    bool is_fresh = line && line->report && line->reported_at >= since;
    return is_fresh ? (const mc_journal *)(const void *)line->report->bytes : NULL;
}

void mc_query(mc_comm *comm, const mc_ranks *ranks, int64_t interval) {
    if (!comm->port)
        return;
    int64_t now = rt_now();
    bool asks = now >= comm->audit->next_query;
    if (asks)
        comm->audit->next_query = now + interval;
    for (int rank = 0; rank < comm->size; rank++) {
        mc_line *line = mc_port_find(comm->port, rank);
        bool wanted = ranks ? mc_ranks_has(ranks, rank) : line || comm->size <= MC_MAX_ASKED;
        if (asks && wanted && rank != comm->rank && (line = mc_port_line(comm->port, rank)))
            mc_line_query(line);
        if (line)
            mc_line_collect_report(line);
    }
}

bool mc_roll_call_is_over(mc_comm *comm) {
    if (!comm->port)
        return true;
    if (!comm->audit->roll_call) {
        comm->audit->roll_call = rt_now();
        comm->audit->next_query = 0;
    }
    mc_query(comm, NULL, MC_ROLL_CALL_NS);
    int64_t patience = 0;
    for (int rank = 0; rank < comm->size && patience <= MC_ROLL_CALL_NS; rank++) {
        if (mc_journal_of(comm, rank))
            continue;
        /* Connecting, first one way and then the other, can take longer than answering. */
        const mc_line *line = mc_port_find(comm->port, rank);
        patience = line && !mc_line_is_open(line) ? 3 * MC_ROLL_CALL_NS : MC_ROLL_CALL_NS;
    }
    return rt_now() >= comm->audit->roll_call + patience;
}

/* A rank on another host may be alive, and only out of reach. */
static const char *reason_for(mc_comm *comm, const mc_ranks *gone) {
    for (int rank = 0; comm->port && rank < comm->size; rank++) {
        mc_line *line = mc_ranks_has(gone, rank) ? mc_port_find(comm->port, rank) : NULL;
        const char *reason =
            line && !mc_is_local(comm, rank) ? mc_remote_failure(line->remote) : NULL;
        if (reason)
            return reason;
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
    mc_error error;
    mc_error_set(&error, MC_PEER_FAILED, &gone[how], "%s: %s %s%s%s", where,
                 mc_ranks_str(&gone[how]).text,
                 how == MC_DIED ? "died or exited" : "destroyed the communicator first",
                 reason ? ", or cannot be reached: " : "", reason ? reason : "");
    mc_break(comm, &error);
    return true;
}
