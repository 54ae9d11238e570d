/* How a benchmark ends: its errors, its closing lines and its exit code. */
#ifndef PERF_OUTCOME_H
#define PERF_OUTCOME_H

#include <stdbool.h>
#include <stdint.h>

/* The numbers are nccl-tests'. */
typedef enum perf_exit {
    PERF_OK = 0,
    PERF_CANNOT_RUN = 1, /* a bad flag, or no memory, thread or file to be had */
    PERF_LIBRARY_ERROR = 3,
    PERF_TIMEOUT = 4,
    PERF_WRONG_VALUES = 7
} perf_exit;

/* Prints one line to standard error, after the program's name. */
void perf_complain(const char *format, ...) __attribute__((format(printf, 1, 2)));

typedef struct perf_totals {
    uint64_t wrong;
    uint64_t measurements;
    double bus_bandwidth_sum;
    double expected_bandwidth; /* of NCCL_TESTS_MIN_BW; 0: none */
} perf_totals;

void perf_totals_add(perf_totals *totals, double bus_bandwidth, uint64_t wrong);
double perf_totals_bus_bandwidth(const perf_totals *totals);

/* Whether the average falls short of the expected by over a tenth. */
bool perf_totals_are_too_slow(const perf_totals *totals);

/* Prints the closing lines that scripts written for nccl-tests look for. */
void perf_totals_print(const perf_totals *totals);

#endif
