/* The summary of -I: how the times of single iterations vary. */
#ifndef PERF_SPREAD_H
#define PERF_SPREAD_H

#include <stddef.h>

/* In the unit of the times, but `variation`, which is `deviation` as a percentage of `mean`. */
typedef struct perf_spread {
    double min, max, mean, p50, p95, p99, deviation, variation;
} perf_spread;

/* Sorts the times, of which there is at least one. */
perf_spread perf_spread_of(double *times, size_t count);

#endif
