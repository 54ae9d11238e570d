/* The collectives whose blocks are all of one size. */
#include "api/calls/describe.h"

MC_INLINE bool describe(mc_checks *checks, mc_exchange *exchange, mc_kind kind, const mc_comm *comm,
                        const void *in, void *out, size_t count, mc_type type, mc_op op, int root) {
    if (!mc_describe(checks, exchange, kind, count, type, op, root))
        return false;
    mc_shape shape = mc_shape_of(kind);
    size_t all =
        mc_check_count(checks, "count", count, shape.per_peer || shape.collects ? comm->size : 1);
    size_t block = count << mc_types[type].size_log2;

    /* A buffer that this rank ignores keeps its shape, since that describes the other ranks'
     * buffers. */
    bool sends = mc_among(exchange->sources, comm->rank);
    bool receives = mc_among(exchange->readers, comm->rank);
    exchange->in = (mc_blocks){sends ? (char *)in : NULL, shape.per_peer ? all : block,
                               shape.per_peer ? block : 0, NULL};
    exchange->out = (mc_blocks){receives ? out : NULL, shape.collects ? all : block,
                                shape.collects ? block : 0, NULL};
    if (sends)
        mc_check_buffer(checks, "in", in, exchange->in.extent);
    if (receives)
        mc_check_buffer(checks, "out", out, exchange->out.extent);
    size_t rank = (size_t)comm->rank;
    exchange->in_place =
        sends && receives && mc_overlap(in, exchange->in.extent, out, exchange->out.extent);
    if (exchange->in_place &&
        (uintptr_t)in + rank * exchange->in.stride != (uintptr_t)out + rank * exchange->out.stride)
        mc_refuse(checks, "in and out overlap, but not in place (%s)", mc_in_place_rule(shape));
    return mc_passed(checks);
}

static __attribute__((cold, noinline)) mc_status leave_fast_path(mc_checks *checks, mc_kind kind,
                                                                 const void *in, void *out,
                                                                 size_t count, mc_type type,
                                                                 mc_op op, int root) {
    mc_exchange exchange;
    if (!mc_was_diverted(checks) ||
        !describe(checks, &exchange, kind, checks->comm, in, out, count, type, op, root))
        return checks->status;
    return mc_submit_device_exchange(checks, &exchange);
}

MC_INLINE mc_status run(mc_kind kind, const char *function, mc_comm *comm, const void *in,
                        void *out, size_t count, mc_type type, mc_op op, int root,
                        const mc_call *call) {
    mc_checks checks;
    mc_exchange exchange;
    if (!mc_check_begin_with(&checks, comm, function, call, mc_check_options_or_divert))
        return leave_fast_path(&checks, kind, in, out, count, type, op, root);
    if (!describe(&checks, &exchange, kind, comm, in, out, count, type, op, root))
        return checks.status;
    mc_shape shape = mc_shape_of(kind);
    if (shape.reduces && !shape.per_peer && !comm->port &&
        mc_reduces_in_slices(exchange.in.extent, comm->size, shape.to_root, comm->oversubscribed))
        mc_cut_into_slices(comm->shm, &exchange);
    return mc_submit_exchange(comm, &exchange, checks.call);
}

mc_status mc_barrier(mc_comm *comm, const mc_call *call) {
    return run(MC_BARRIER, "barrier", comm, NULL, NULL, 0, MC_UINT8, 0, 0, call);
}

mc_status mc_all_reduce(mc_comm *comm, const void *in, void *out, size_t count, mc_type type,
                        mc_op op, const mc_call *call) {
    return run(MC_ALL_REDUCE, "all_reduce", comm, in, out, count, type, op, 0, call);
}

mc_status mc_reduce(mc_comm *comm, const void *in, void *out, size_t count, mc_type type, mc_op op,
                    int root, const mc_call *call) {
    return run(MC_REDUCE, "reduce", comm, in, out, count, type, op, root, call);
}

mc_status mc_broadcast(mc_comm *comm, const void *in, void *out, size_t count, mc_type type,
                       int root, const mc_call *call) {
    return run(MC_BROADCAST, "broadcast", comm, in, out, count, type, 0, root, call);
}

mc_status mc_all_gather(mc_comm *comm, const void *in, void *out, size_t count, mc_type type,
                        const mc_call *call) {
    return run(MC_ALL_GATHER, "all_gather", comm, in, out, count, type, 0, 0, call);
}

mc_status mc_reduce_scatter(mc_comm *comm, const void *in, void *out, size_t count, mc_type type,
                            mc_op op, const mc_call *call) {
    return run(MC_REDUCE_SCATTER, "reduce_scatter", comm, in, out, count, type, op, 0, call);
}

mc_status mc_all_to_all(mc_comm *comm, const void *in, void *out, size_t count, mc_type type,
                        const mc_call *call) {
    return run(MC_ALL_TO_ALL, "all_to_all", comm, in, out, count, type, 0, 0, call);
}

mc_status mc_gather(mc_comm *comm, const void *in, void *out, size_t count, mc_type type, int root,
                    const mc_call *call) {
    return run(MC_GATHER, "gather", comm, in, out, count, type, 0, root, call);
}

mc_status mc_scatter(mc_comm *comm, const void *in, void *out, size_t count, mc_type type, int root,
                     const mc_call *call) {
    return run(MC_SCATTER, "scatter", comm, in, out, count, type, 0, root, call);
}

mc_status mc_gather_for(mc_kind kind, mc_comm *comm, const void *in, void *out, size_t bytes,
                        double timeout) {
    mc_call call = {.size = sizeof call, .timeout = timeout};
    return run(kind, mc_kind_name(kind), comm, in, out, bytes, MC_UINT8, 0, 0, &call);
}
