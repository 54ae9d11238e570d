/* One row of results. */
#ifndef PERF_ROW_H
#define PERF_ROW_H

#include "spread.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct perf_measurement {
    double microseconds;
    double algorithm_bandwidth, bus_bandwidth; /* GB/s */
    bool checked;
    uint64_t wrong; /* elements, over all ranks */
    /* With -I: microseconds a call in each iteration, on its slowest rank. Valid until the next
     * row. */
    const double *iterations;
    perf_spread spread;
} perf_measurement;

typedef struct perf_row {
    size_t bytes, count;
    const char *type, *op;
    int root;
    perf_measurement out_of_place, in_place;
} perf_row;

#endif
