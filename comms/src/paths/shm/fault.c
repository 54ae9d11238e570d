/* Breaking a board. */
#include "paths/shm/host.h"

#include "leaves/types/types.h"

void mc_host_break(mc_host *host, const mc_error *error) {
    /* The text goes into this rank's own seat first, so that dying here blocks nobody. */
    pthread_mutex_lock(&host->fault_lock);
    bool first = !mc_host_broken(host);
    if (first) {
        host->seat->error = *error;
        uint32_t none = 0;
        first =
            atomic_compare_exchange_strong(&host->board->fault, &none, (uint32_t)host->rank + 1);
        mc_ring(&host->board->arrivals);
    }
    pthread_mutex_unlock(&host->fault_lock);
    mc_host_wake_all(host);
    if (first)
        rt_log(RT_LOG_INFO, "%s", error->text);
}

void mc_host_break_here(mc_host *host, mc_status status, const char *where) {
    int rank = host->members[host->rank];
    mc_ranks self = mc_ranks_of(rank);
    mc_error error;
    mc_error_set(&error, status, &self, "%s: rank %d failed: %s", where, rank, rt_last_error());
    mc_host_break(host, &error);
}

void mc_host_break_out_of_memory(mc_host *host) {
    mc_host_break_here(host, mc_fail(MC_OUT_OF_MEMORY, "out of memory"),
                       mc_format("a call on \"%s\"", host->name).text);
}

void mc_host_break_counts(mc_host *host, const mc_stamp *call, int source, size_t sent_bytes,
                          size_t expected_bytes) {
    int rank = host->members[host->rank];
    mc_type type = call->signature.type;
    unsigned shift = mc_types[type].size_log2;
    mc_ranks pair = mc_ranks_of(source);
    mc_ranks_add(&pair, rank);
    mc_error error;
    mc_error_set(&error, MC_MISMATCH, &pair,
                 "%s: rank %d expects %zu %s elements from rank %d, which sends it %zu "
                 "(the count must match)",
                 mc_call_str(host->name, call->signature.kind, call->call).text, rank,
                 expected_bytes >> shift, mc_type_name(type), source, sent_bytes >> shift);
    mc_host_break(host, &error);
}

const mc_error *mc_board_error(const mc_board *board) {
    return &board->seats[atomic_load_explicit(&board->fault, memory_order_acquire) - 1].error;
}

mc_presence mc_host_presence(const mc_host *host, int rank) {
    /* In this order: a rank that leaves says so before it closes its transport. */
    bool lost =
        host->peers[rank] && rt_endpoint_status(host->peers[rank]->endpoint) == RT_PEER_FAILED;
    if (atomic_load(&host->board->seats[rank].state) == MC_SEAT_LEFT)
        return MC_LEFT;
    return lost ? MC_DIED : MC_PRESENT;
}
