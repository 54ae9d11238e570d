/* nccl-tests' flags and environment variables. */
#ifndef PERF_OPTIONS_H
#define PERF_OPTIONS_H

#include "../common/sweep.h"
#include "groups.h"
#include "types.h"

enum {
    PERF_ALL = -1,      /* every type, operator or root */
    PERF_REGISTERED = 3 /* of -R */
};

typedef enum perf_average {
    PERF_RANK_0,
    PERF_MEAN,
    PERF_FASTEST,
    PERF_SLOWEST
} perf_average;

typedef enum perf_blocking {
    PERF_NOT_BLOCKING,
    PERF_BARRIER_AFTER_CALL,
    PERF_WAIT_AFTER_CALL,
    PERF_BARRIER_AFTER_ITERATION /* which is not timed */
} perf_blocking;

typedef struct perf_options {
    perf_sweep sweep;
    int threads, devices;
    int iterations, warmups, group_calls, cycles, checks;
    int type, op; /* indices into perf_types and perf_ops, or PERF_ALL */
    int root;
    int average;  /* a perf_average */
    int blocking; /* a perf_blocking */
    int timeout, unalign, persistent, counters;
    int memory; /* -R */
    bool on_device;
    int graph_launches, null_stream, cta_policy, cta_count, parallel_init;
    int reports_cpu_time, reports_timestamps, reports_memory;
    int times_iterations, skipped_iterations; /* -I and -K */
    perf_groups groups;
    int first_device;          /* of NCCL_TESTS_DEVICE, or -1 */
    double expected_bandwidth; /* of NCCL_TESTS_MIN_BW, or 0 */
    const char *json_path;     /* or NULL */
    char **argv;
} perf_options;

static inline bool perf_uses_mem_alloc(const perf_options *options) {
    return options->memory != 0 && options->memory != PERF_REGISTERED;
}

static inline bool perf_waits_after_call(const perf_options *options) {
    return options->blocking == PERF_BARRIER_AFTER_CALL ||
           options->blocking == PERF_WAIT_AFTER_CALL;
}

/* Returns false after saying what is wrong. */
bool perf_options_parse(int argc, char **argv, perf_options *options);

#endif
