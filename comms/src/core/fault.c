#include "core/fault.h"

#include "leaves/types/types.h"

const mc_error *mc_fault_error(const mc_comm *comm) {
    const mc_shared *shared = comm->shared;
    return &shared->ranks[atomic_load_explicit(&shared->fault, memory_order_acquire) - 1].error;
}

void mc_break(mc_comm *comm, const mc_error *error) {
    mc_shared *shared = comm->shared;
    /* The error is written to this rank's own slot before the fault word names that slot, so a rank
     * that dies in between blocks nobody. */
    pthread_mutex_lock(&comm->fault_lock);
    bool first = !mc_is_broken(comm);
    if (first) {
        shared->ranks[comm->local_rank].error = *error;
        uint32_t none = 0;
        first =
            atomic_compare_exchange_strong(&shared->fault, &none, (uint32_t)comm->local_rank + 1);
        mc_futex_signal(&shared->arrivals);
    }
    pthread_mutex_unlock(&comm->fault_lock);
    mc_wake_all(comm);
    if (first)
        rt_log(RT_LOG_INFO, "%s", error->text);
}

void mc_break_with(mc_comm *comm, mc_status status, mc_ranks culprits, const char *format, ...) {
    mc_error error;
    va_list arguments;
    va_start(arguments, format);
    mc_error_vset(&error, status, &culprits, format, arguments);
    va_end(arguments);
    mc_break(comm, &error);
}

void mc_break_here(mc_comm *comm, mc_status status, const char *where) {
    mc_error error;
    mc_error_of_rank(&error, status, comm->rank, where);
    mc_break(comm, &error);
}

void mc_break_out_of_memory(mc_comm *comm) {
    mc_break_here(comm, mc_out_of_memory(), mc_format("a call on \"%s\"", comm->name).text);
}

void mc_break_counts(mc_comm *comm, const mc_stamp *call, int source, size_t sent_bytes,
                     size_t expected_bytes) {
    int rank = comm->rank;
    mc_type type = call->signature.type;
    unsigned shift = mc_types[type].size_log2;
    mc_ranks pair = mc_ranks_of(source);
    mc_ranks_add(&pair, rank);
    mc_break_with(comm, MC_MISMATCH, pair,
                  "%s: rank %d expects %zu %s elements from rank %d, which sends it %zu "
                  "(the count must match)",
                  mc_call_str(comm->name, call->signature.kind, call->call).text, rank,
                  expected_bytes >> shift, mc_type_name(type), source, sent_bytes >> shift);
}

void mc_comm_abort_with(mc_comm *comm, const char *how, const char *reason) {
    mc_break_with(comm, MC_ABORTED, mc_ranks_of(comm->rank), "\"%s\" was aborted by rank %d%s%s",
                  comm->name, comm->rank, how, reason);
    mc_spread_fault(comm);
}

void mc_notice_fault_locked(mc_comm *comm) {
    if (!comm->fault_listener->is_listening(comm) || comm->closed)
        return;
    comm->users++;
    pthread_mutex_unlock(&comm->lock);
    comm->fault_listener->notify(comm);
    mc_comm_lock(comm);
    comm->users--;
}

void mc_notice_fault(mc_comm *comm) {
    if (!comm->fault_listener->is_listening(comm) || comm->fork_generation != rt_fork_generation)
        return;
    mc_comm_lock(comm);
    mc_notice_fault_locked(comm);
    pthread_mutex_unlock(&comm->lock);
}

mc_status mc_comm_raise(mc_comm *comm) {
    mc_notice_fault(comm);
    return mc_raise(mc_fault_error(comm));
}

mc_status mc_comm_drop_out(mc_comm *comm, mc_status status, const char *function) {
    mc_break_here(comm, status, mc_format("%s on \"%s\"", function, comm->name).text);
    mc_spread_fault(comm);
    return mc_comm_raise(comm);
}

mc_status mc_comm_give_up(mc_comm *comm, mc_status status, const char *function) {
    mc_error error;
    mc_error_recall(&error, status);
    if (mc_ranks_count(&error.culprits))
        mc_break(comm, &error);
    return mc_comm_drop_out(comm, status, function);
}
