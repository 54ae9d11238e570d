#include "outcome.h"

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

void perf_complain(const char *format, ...) {
    char message[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    /* In one piece, since all the ranks may complain at once. */
    fprintf(stderr, "%s: %s\n", program_invocation_short_name, message);
}

void perf_totals_add(perf_totals *totals, double bus_bandwidth, uint64_t wrong) {
    totals->wrong += wrong;
    totals->measurements++;
    totals->bus_bandwidth_sum += bus_bandwidth;
}

double perf_totals_bus_bandwidth(const perf_totals *totals) {
    return totals->measurements ? totals->bus_bandwidth_sum / (double)totals->measurements : 0;
}

bool perf_totals_are_too_slow(const perf_totals *totals) {
    return perf_totals_bus_bandwidth(totals) < 0.9 * totals->expected_bandwidth;
}

void perf_totals_print(const perf_totals *totals) {
    printf("# Out of bounds values : %" PRIu64 " %s\n", totals->wrong,
           totals->wrong ? "FAILED" : "OK");
    const char *verdict = perf_totals_are_too_slow(totals) ? " FAILED" : " OK";
    printf("# Avg bus bandwidth    : %g%s\n#\n", perf_totals_bus_bandwidth(totals),
           totals->expected_bandwidth > 0 ? verdict : "");
    fflush(stdout);
}
