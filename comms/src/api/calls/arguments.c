#include "api/calls/arguments.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

void mc_explain_refusal(const mc_checks *checks, const char *format, ...) {
    char reason[RT_ERROR_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(reason, sizeof reason, format, arguments);
    va_end(arguments);
    mc_fail(MC_INVALID_ARGUMENT, "%s on \"%s\": %s", checks->function, checks->comm->name, reason);
}

/* Returns true if the options are valid and ask for device memory. */
static inline __attribute__((always_inline)) bool check_options(mc_checks *checks,
                                                                const mc_call *call) {
    if (call->size != sizeof *call) {
        if (rt_copy_options(call, &checks->options, sizeof checks->options, "mc_call") != RT_OK) {
            mc_refuse(checks, "%s", rt_last_error());
            return false;
        }
        call = &checks->options;
    }
    checks->call = call;
    if (!(call->timeout >= 0))
        mc_refuse(checks, "the call's timeout is %g, not 0 or more seconds", call->timeout);
    if (call->persistent && (call->request || call->callback))
        mc_refuse(checks, "a persistent call takes its request or callback at mc_start");
    if (call->reserved)
        mc_refuse(checks, "the call's reserved field is not zero");
    if (call->memory != MC_MEMORY_HOST && call->memory != MC_MEMORY_DEVICE)
        mc_refuse(checks, "memory %d is not an mc_memory_kind", (int)call->memory);
    return call->memory == MC_MEMORY_DEVICE && mc_passed(checks);
}

void mc_check_host_options(mc_checks *checks, const mc_call *call) {
    if (check_options(checks, call))
        checks->status =
            mc_fail(MC_NOT_SUPPORTED, "%s on \"%s\": it takes only host memory, not a device's",
                    checks->function, checks->comm->name);
}

void mc_check_any_options(mc_checks *checks, const mc_call *call) {
    check_options(checks, call);
}

void mc_check_options_or_divert(mc_checks *checks, const mc_call *call) {
    if (check_options(checks, call))
        checks->status = MC_PENDING;
}

static int by_start(const void *a, const void *b) {
    uintptr_t x = ((const mc_region *)a)->start, y = ((const mc_region *)b)->start;
    return (x > y) - (x < y);
}

static void sort_regions(mc_region *regions, size_t count) {
    if (count > 16) {
        qsort(regions, count, sizeof *regions, by_start);
        return;
    }
    /* For the few regions of a short call, qsort would take longer than the call. */
    for (size_t sorted = 1; sorted < count; sorted++) {
        mc_region next = regions[sorted];
        size_t at = sorted;
        for (; at > 0 && regions[at - 1].start > next.start; at--)
            regions[at] = regions[at - 1];
        regions[at] = next;
    }
}

bool mc_find_overlap(mc_region *regions, size_t count, mc_region *first, mc_region *second) {
    sort_regions(regions, count);
    /* Of the regions so far, the read one and the written one that end last. */
    mc_region furthest[2] = {{0}};
    for (size_t i = 0; i < count; i++) {
        const mc_region *region = &regions[i];
        if (!region->bytes)
            continue;
        for (int written = !region->written; written < 2; written++) {
            if (furthest[written].start + furthest[written].bytes > region->start) {
                *first = furthest[written];
                *second = *region;
                return true;
            }
        }
        mc_region *same = &furthest[region->written];
        if (region->start + region->bytes > same->start + same->bytes)
            *same = *region;
    }
    return false;
}
