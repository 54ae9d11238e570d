#include "rig.h"

#include "host_steps.h"

#include "ops/coll/coll.h"

#include <stdlib.h>
#include <string.h>

typedef struct rig {
    int size, hosts;
    rig_call call;
    size_t whole, share; /* elements in the larger buffer, and in a rank's block of it */
    mc_comm *comms[MAX_CORES];
    mc_exchange exchanges[MAX_CORES];
    mc_span spans[MAX_CORES][2 * MAX_CORES];
    size_t counts[2 * MAX_CORES]; /* twice over: rank s has counts[s + r] for r in an all-to-all */
    float *in, *out;              /* `whole` elements for each rank */
} rig;

static rig job;

/* ---- The kernels, which are not compiled with the hooks ---- */

static const mc_kernels *real_kernels;
static mc_kernels traced_kernels;

static void traced_sum(const mc_reduce_args *args) {
    size_t bytes = args->count * sizeof(float);
    for (int input = 0; input < args->inputs; input++)
        lines_touch(args->in[input], bytes, false);
    lines_touch(args->out, bytes, true);
    lines_touch(args->copy, args->copy ? bytes : 0, true);
    real_kernels->reduce[MC_FLOAT32][MC_SUM](args);
}

static void traced_streaming(void *to, const void *from, size_t bytes) {
    lines_touch(from, bytes, false);
    real_kernels->copy_streaming(to, from, bytes);
}

/* ---- Calls ---- */

/* A public call ends here, so that its ranks can be advanced in turn. */
/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl*) */
mc_status __wrap_mc_run_exchange(mc_comm *comm, mc_exchange *exchange, const mc_call *call);
mc_status __wrap_mc_run_exchange(mc_comm *comm, mc_exchange *exchange, const mc_call *call) {
    (void)call;
    exchange->call = comm->coll->next_call++;
    mc_copy_exchange(comm, &job.exchanges[comm->rank], exchange, job.spans[comm->rank]);
    return MC_OK;
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl*) */

static mc_status start(int rank) {
    mc_comm *comm = job.comms[rank];
    float *in = job.in + (size_t)rank * job.whole, *out = job.out + (size_t)rank * job.whole;
    switch (job.call) {
    case RIG_ALL_REDUCE:
        return mc_all_reduce(comm, in, out, job.whole, MC_FLOAT32, MC_SUM, NULL);
    case RIG_BROADCAST:
        return mc_broadcast(comm, in, out, job.whole, MC_FLOAT32, 0, NULL);
    case RIG_REDUCE:
        return mc_reduce(comm, in, out, job.whole, MC_FLOAT32, MC_SUM, 0, NULL);
    case RIG_ALL_GATHER:
        return mc_all_gather(comm, in, out, job.share, MC_FLOAT32, NULL);
    case RIG_REDUCE_SCATTER:
        return mc_reduce_scatter(comm, in, out, job.share, MC_FLOAT32, MC_SUM, NULL);
    case RIG_ALL_TO_ALL:
        return mc_all_to_all(comm, in, out, job.share, MC_FLOAT32, NULL);
    case RIG_ALL_GATHER_V:
        return mc_all_gather_v(comm, in, out, job.counts, NULL, MC_FLOAT32, NULL);
    case RIG_REDUCE_SCATTER_V:
        return mc_reduce_scatter_v(comm, in, job.counts, NULL, out, MC_FLOAT32, MC_SUM, NULL);
    case RIG_ALL_TO_ALL_V:
        return mc_all_to_all_v(comm, in, job.counts + rank, NULL, out, job.counts + rank, NULL,
                               MC_FLOAT32, NULL);
    case RIG_GATHER_V:
        return mc_gather_v(comm, in, job.counts[rank], out, job.counts, NULL, MC_FLOAT32, 0, NULL);
    case RIG_SCATTER_V:
        return mc_scatter_v(comm, in, job.counts, NULL, out, job.counts[rank], MC_FLOAT32, 0, NULL);
    default:
        return mc_barrier(comm, NULL);
    }
}

static const char *run_exchanges(void) {
    bool finished[MAX_CORES] = {false};
    for (int left = job.size, idle_rounds = 0; left > 0; idle_rounds++) {
        if (idle_rounds > 1)
            return "the call hangs";
        for (int rank = 0; rank < job.size; rank++) {
            if (finished[rank])
                continue;
            lines_run_on(rank, job.comms[rank]->shared);
            mc_progress progress =
                mc_exchange_advance(job.comms[rank]->shm, &job.exchanges[rank], 0);
            idle_rounds = progress == MC_STALLED ? idle_rounds : -1;
            finished[rank] = progress == MC_FINISHED;
            left -= finished[rank];
        }
    }
    return NULL;
}

static const char *run_call(void) {
    for (int rank = 0; rank < job.size; rank++)
        if (start(rank) != MC_OK)
            return mc_last_error();
    return run_exchanges();
}

static const char *run_host_steps(void) {
    static const mc_kind kinds[] = {MC_BARRIER,    MC_ALL_REDUCE,     MC_BROADCAST, MC_REDUCE,
                                    MC_ALL_GATHER, MC_REDUCE_SCATTER, MC_ALL_TO_ALL};
    host_steps *steps =
        host_steps_new(job.size, kinds[job.call], job.whole * sizeof(float), job.in, job.out);
    const char *failure = steps ? NULL : "out of memory";
    while (!failure && host_steps_next(steps, job.comms, job.exchanges))
        failure = run_exchanges();
    host_steps_free(steps);
    return failure;
}

/* ---- Values, whose sums round differently in another order ---- */

static void fill_inputs(uint32_t seed) {
    for (size_t i = 0; i < (size_t)job.size * job.whole; i++) {
        seed = seed * 1664525 + 1013904223;
        job.in[i] = (float)(seed >> 8) / 1000;
    }
}

static bool equal(const float *got, const float *wanted, size_t count) {
    return memcmp(got, wanted, count * sizeof *got) == 0;
}

static size_t sum_of(const size_t *counts, size_t end) {
    size_t sum = 0;
    while (end-- > 0)
        sum += counts[end];
    return sum;
}

/* `sums` holds the inputs added up in rank order. */
static bool output_is_right(const float *sums, size_t rank) {
    const float *out = job.out + rank * job.whole;
    switch (job.call) {
    case RIG_BROADCAST:
        return equal(out, job.in, job.whole);
    case RIG_SCATTER_V:
        return equal(out, job.in + sum_of(job.counts, rank), job.counts[rank]);
    case RIG_REDUCE_SCATTER:
    case RIG_REDUCE_SCATTER_V:
        return equal(out, sums + sum_of(job.counts, rank), job.counts[rank]);
    default:
        if (job.call < RIG_ALL_GATHER)
            return equal(out, sums, job.whole);
    }
    size_t block = job.call == RIG_ALL_TO_ALL || job.call == RIG_ALL_TO_ALL_V ? rank : 0;
    for (size_t source = 0; source < (size_t)job.size; source++) {
        const size_t *counts = job.counts + source;
        if (!equal(out, job.in + source * job.whole + sum_of(counts, block), counts[block]))
            return false;
        out += counts[block];
    }
    return true;
}

static bool outputs_are_right(void) {
    float *sums = calloc(job.whole + 1, sizeof *sums);
    for (size_t rank = 0; sums && rank < (size_t)job.size; rank++)
        for (size_t i = 0; i < job.whole; i++)
            sums[i] += job.in[rank * job.whole + i];
    bool right = sums != NULL, to_root = job.call == RIG_REDUCE || job.call == RIG_GATHER_V;
    for (size_t rank = 0; right && rank < (size_t)(to_root ? 1 : job.size); rank++)
        right = output_is_right(sums, rank);
    free(sums);
    return right;
}

/* ---- The whole ---- */

static const char *measure(line_counts *counts) {
    /* Short calls go once round the slots before they count, and once more for the mean. */
    int calls = job.whole * sizeof(float) <= MC_INLINE_BYTES ? MC_SLOTS : 1;
    for (int call = 0; call < 2 * calls; call++) {
        if (call == calls)
            lines_counted = (line_counts){0};
        if (call == 0 || call == 2 * calls - 1)
            fill_inputs((uint32_t)call);
        const char *failure = job.hosts > 1 ? run_host_steps() : run_call();
        if (failure)
            return failure;
    }
    *counts = (line_counts){lines_counted.cores / calls, lines_counted.domains / calls,
                            lines_counted.sockets / calls};
    return job.hosts > 1 || outputs_are_right() ? NULL : "a result is wrong";
}

static const char *count(host_shape shape, int hosts, bool groups, rig_call call, size_t bytes,
                         line_counts *counts) {
    size_t ranks = (size_t)cores_of(shape), whole = bytes / sizeof(float);
    size_t blocks = call >= RIG_ALL_GATHER ? ranks * (size_t)hosts : 1;
    if (ranks > MAX_CORES || (whole && whole < blocks))
        return "there are too many ranks";
    job.size = (int)ranks;
    job.hosts = hosts;
    job.call = call;
    job.share = whole / blocks;
    job.whole = job.share * blocks;
    for (size_t rank = 0; rank < ranks; rank++) {
        bool varies = call >= RIG_ALL_GATHER_V && rank < ranks / 4 * 4;
        job.counts[rank] = job.counts[ranks + rank] = job.share * (varies ? (rank % 4 + 1) / 2 : 1);
    }
    made_up.shape = shape;
    made_up.cpu = 0;
    made_up.moves_on = true;
    if (mc_comm_create_local(job.size, NULL, job.comms) != MC_OK)
        return mc_last_error();
    real_kernels = job.comms[0]->kernels;
    traced_kernels = *real_kernels;
    traced_kernels.reduce[MC_FLOAT32][MC_SUM] = traced_sum;
    traced_kernels.copy_streaming = traced_streaming;
    for (size_t rank = 0; rank < ranks; rank++) {
        job.comms[rank]->kernels = &traced_kernels;
        if (!groups) {
            free(job.comms[rank]->shm->groups);
            job.comms[rank]->shm->groups = NULL;
        }
    }
    const mc_layout *layout = &job.comms[0]->shm->layout;
    job.in = calloc(ranks * job.whole + 1, sizeof(float));
    job.out = calloc(ranks * job.whole + 1, sizeof(float));
    const char *failure = job.in && job.out && lines_open(shape, layout->header + layout->links)
                              ? measure(counts)
                              : "out of memory";
    lines_close();
    free(job.in);
    free(job.out);
    for (size_t rank = 0; rank < ranks; rank++)
        mc_comm_destroy(job.comms[rank]);
    return failure;
}

const char *rig_count(host_shape shape, bool groups, rig_call call, size_t bytes,
                      line_counts *counts) {
    return count(shape, 1, groups, call, bytes, counts);
}

const char *rig_count_host_steps(host_shape shape, bool groups, rig_call call, size_t bytes,
                                 line_counts *counts) {
    return call < RIG_ALL_GATHER_V ? count(shape, 2, groups, call, bytes, counts)
                                   : "the counts must be equal";
}
