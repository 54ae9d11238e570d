#include "spread.h"

#include <math.h>
#include <stdlib.h>

static int compare(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

static double nearest_rank(const double *sorted, size_t count, size_t percent) {
    return sorted[(count * percent + 99) / 100 - 1];
}

perf_spread perf_spread_of(double *times, size_t count) {
    qsort(times, count, sizeof *times, compare);
    perf_spread spread = {.min = times[0],
                          .max = times[count - 1],
                          .p50 = times[count / 2],
                          .p95 = nearest_rank(times, count, 95),
                          .p99 = nearest_rank(times, count, 99)};
    for (size_t i = 0; i < count; i++)
        spread.mean += times[i] / (double)count;
    double variance = 0;
    for (size_t i = 0; i < count; i++)
        variance += (times[i] - spread.mean) * (times[i] - spread.mean) / (double)count;
    spread.deviation = sqrt(variance);
    spread.variation = spread.mean > 0 ? 100 * spread.deviation / spread.mean : 0;
    return spread;
}
