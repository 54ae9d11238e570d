/* nccl-tests' flags. */
#ifndef PERF_OPTIONS_H
#define PERF_OPTIONS_H

#include "../common/sweep.h"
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

typedef struct perf_options {
    perf_sweep sweep;
    int threads, devices;
    int iterations, warmups, group_calls, cycles, checks;
    int type, op; /* indices into perf_types and perf_ops, or PERF_ALL */
    int root;
    int average; /* a perf_average */
    int blocking, timeout, unalign, persistent, counters;
    int memory; /* -R */
    bool on_device;
    int graph_launches;
    const char *json_path; /* or NULL */
    char **argv;
} perf_options;

static inline bool perf_uses_mem_alloc(const perf_options *options) {
    return options->memory != 0 && options->memory != PERF_REGISTERED;
}

/* Returns false after saying what is wrong. */
bool perf_options_parse(int argc, char **argv, perf_options *options);

#endif
