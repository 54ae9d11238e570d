/* The collectives whose blocks differ in size. */
#include "api/calls/describe.h"

#include <stdlib.h>

/* One buffer, as the caller gave it. */
typedef struct side {
    const char *name;
    const void *buffer;
    const size_t *counts, *displs; /* if it has a block for each rank */
    size_t count;                  /* otherwise, unless the other side's counts say */
} side;

static void describe_blocks(mc_checks *checks, const side *given, mc_span *spans,
                            mc_blocks *blocks) {
    if (!given->counts) {
        mc_refuse(checks, "the counts of %s are NULL", given->name);
        return;
    }
    size_t end = 0;
    for (int rank = 0; rank < checks->comm->size; rank++) {
        size_t bytes = mc_check_count(checks, "count", given->counts[rank], 1);
        size_t offset = end;
        if (given->displs && bytes)
            offset = mc_check_count(checks, "displacement", given->displs[rank], 1);
        end = offset + bytes;
        if (end > PTRDIFF_MAX) {
            mc_refuse(checks, "the counts and displacements of %s overflow the address space",
                      given->name);
            return;
        }
        spans[rank] = (mc_span){bytes ? offset : 0, bytes};
        blocks->extent = mc_max(blocks->extent, bytes ? end : 0);
    }
    blocks->spans = spans;
}

static void describe_side(mc_checks *checks, const side *given, mc_span *spans, mc_blocks *blocks) {
    blocks->base = (char *)given->buffer;
    if (spans)
        describe_blocks(checks, given, spans, blocks);
    else
        blocks->extent = mc_check_count(checks, "count", given->count, 1);
    mc_check_buffer(checks, given->name, given->buffer, blocks->extent);
}

static mc_region region_of(const mc_blocks *blocks, int rank, bool written) {
    mc_span span = mc_block(blocks, rank);
    return (mc_region){(uintptr_t)blocks->base + span.offset, span.bytes, written, (size_t)rank};
}

static bool same_region(mc_region a, mc_region b) {
    return a.bytes == b.bytes && (!a.bytes || a.start == b.start);
}

static void check_overlap(mc_checks *checks, mc_exchange *exchange, mc_shape shape,
                          mc_region *regions) {
    const mc_comm *comm = checks->comm;
    const mc_blocks *in = &exchange->in, *out = &exchange->out;
    bool in_place = same_region(region_of(in, comm->rank, false), region_of(out, comm->rank, true));
    if (in->spans && out->spans) {
        in_place = in->base == out->base;
        for (int rank = 0; rank < comm->size; rank++)
            in_place &= same_region(region_of(in, rank, false), region_of(out, rank, true));
    }
    exchange->in_place = in_place;
    size_t count = 0;
    for (int rank = 0; rank < comm->size; rank++) {
        bool own = rank == comm->rank;
        if (out->spans || own)
            regions[count++] = region_of(out, rank, true);
        bool replaced = in_place && (own || out->spans);
        if ((in->spans || own) && !replaced)
            regions[count++] = region_of(in, rank, false);
    }
    mc_region first, second;
    if (!mc_find_overlap(regions, count, &first, &second))
        return;
    if (first.written && second.written)
        mc_refuse(checks, "blocks %zu and %zu of out overlap", first.index, second.index);
    else
        mc_refuse(checks, "in and out overlap, but not in place (%s)", mc_in_place_rule(shape));
}

static void describe_buffers(mc_checks *checks, mc_exchange *exchange, side in, side out,
                             mc_span *spans, mc_region *regions) {
    mc_kind kind = exchange->signature.kind;
    mc_shape shape = mc_shape_of(kind);
    int rank = checks->comm->rank;
    if (mc_kind_shares_counts(kind) && out.counts)
        in.count = out.counts[rank];
    if (mc_kind_shares_counts(kind) && in.counts)
        out.count = in.counts[rank];
    bool sends = mc_among(exchange->sources, rank), receives = mc_among(exchange->readers, rank);
    exchange->variable = true;
    exchange->in = exchange->out = (mc_blocks){NULL, 0, 0, NULL};
    if (sends)
        describe_side(checks, &in, shape.per_peer ? spans : NULL, &exchange->in);
    if (receives)
        describe_side(checks, &out, shape.collects ? spans + checks->comm->size : NULL,
                      &exchange->out);
    if (!mc_passed(checks) || !receives)
        return;
    size_t sent = mc_block(&exchange->in, rank).bytes;
    size_t expected = mc_block(&exchange->out, rank).bytes;
    unsigned shift = mc_types[checks->type].size_log2;
    if (sends && sent != expected)
        mc_refuse(checks, "rank %d sends itself a count of %zu, but expects %zu", rank,
                  sent >> shift, expected >> shift);
    else
        check_overlap(checks, exchange, shape, regions);
}

static void sign_counts(mc_signature *signature, const size_t *counts, int size) {
    uint64_t hash = 1;
    for (int rank = 0; rank < size; rank++) {
        hash = mc_signature_chain(hash, &(mc_signature){.count = counts[rank]});
        signature->count += counts[rank];
    }
    signature->root = (int32_t)(hash >> 33);
}

static mc_status run(mc_kind kind, mc_comm *comm, side in, side out, mc_type type, mc_op op,
                     int root, const mc_call *call) {
    mc_checks checks;
    mc_exchange exchange;
    if (!mc_check_begin_any(&checks, comm, mc_kind_name(kind), call) ||
        !mc_describe(&checks, &exchange, kind, 0, type, op, root))
        return checks.status;
    size_t blocks = 2 * (size_t)comm->size;
    mc_span *spans = calloc(blocks, sizeof(mc_span) + sizeof(mc_region));
    if (!spans)
        return mc_comm_drop_out(comm, mc_out_of_memory(), checks.function);
    in.name = "in";
    out.name = "out";
    describe_buffers(&checks, &exchange, in, out, spans, (mc_region *)(spans + blocks));
    bool is_on_device = checks.call->memory == MC_MEMORY_DEVICE;
    if (mc_passed(&checks) && (comm->port || is_on_device) && mc_kind_shares_counts(kind))
        sign_counts(&exchange.signature, mc_shape_of(kind).collects ? out.counts : in.counts,
                    comm->size);
    if (mc_passed(&checks))
        checks.status = is_on_device ? mc_submit_device_exchange(&checks, &exchange)
                                     : mc_submit_exchange(comm, &exchange, checks.call);
    free(spans);
    return checks.status;
}

mc_status mc_all_gather_v(mc_comm *comm, const void *in, void *out, const size_t *counts,
                          const size_t *displs, mc_type type, const mc_call *call) {
    return run(MC_ALL_GATHER_V, comm, (side){.buffer = in},
               (side){.buffer = out, .counts = counts, .displs = displs}, type, 0, 0, call);
}

mc_status mc_reduce_scatter_v(mc_comm *comm, const void *in, const size_t *counts,
                              const size_t *displs, void *out, mc_type type, mc_op op,
                              const mc_call *call) {
    return run(MC_REDUCE_SCATTER_V, comm, (side){.buffer = in, .counts = counts, .displs = displs},
               (side){.buffer = out}, type, op, 0, call);
}

mc_status mc_all_to_all_v(mc_comm *comm, const void *in, const size_t *in_counts,
                          const size_t *in_displs, void *out, const size_t *out_counts,
                          const size_t *out_displs, mc_type type, const mc_call *call) {
    return run(MC_ALL_TO_ALL_V, comm,
               (side){.buffer = in, .counts = in_counts, .displs = in_displs},
               (side){.buffer = out, .counts = out_counts, .displs = out_displs}, type, 0, 0, call);
}

mc_status mc_gather_v(mc_comm *comm, const void *in, size_t in_count, void *out,
                      const size_t *out_counts, const size_t *out_displs, mc_type type, int root,
                      const mc_call *call) {
    return run(MC_GATHER_V, comm, (side){.buffer = in, .count = in_count},
               (side){.buffer = out, .counts = out_counts, .displs = out_displs}, type, 0, root,
               call);
}

mc_status mc_scatter_v(mc_comm *comm, const void *in, const size_t *in_counts,
                       const size_t *in_displs, void *out, size_t out_count, mc_type type, int root,
                       const mc_call *call) {
    return run(MC_SCATTER_V, comm, (side){.buffer = in, .counts = in_counts, .displs = in_displs},
               (side){.buffer = out, .count = out_count}, type, 0, root, call);
}
