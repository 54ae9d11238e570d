/* In a collective where every rank needs every other's data, all ranks end together, so the last to
 * arrive spends the least time in the call. That needs no common clock. */
#include "verdict.h"

#include <stdlib.h>
#include <string.h>

#define NOTICEABLE_NS 50000
#define MIN_LATE_CALLS 5
#define MIN_SHARE 0.1 /* of the time that the calls span */

typedef struct rank_stats {
    const call *at, *end;
    double lateness, worst; /* behind the first to come */
    size_t late_calls;
} rank_stats;

static bool joins_all_ranks(const call *made) {
    static const char *const functions[] = {"barrier", "all_reduce", "all_gather", "reduce_scatter",
                                            "all_to_all"};
    for (size_t i = 0; i < sizeof functions / sizeof *functions; i++)
        if (strcmp(made->what.function, functions[i]) == 0)
            return strcmp(made->status, "MC_OK") == 0;
    return false;
}

/* Moves every rank on to the next such collective after `*number` that all dumps hold. */
static bool find_common_call(rank_stats *stats, size_t count, int64_t *number) {
    int64_t wanted = 0;
    for (size_t i = 0, agreeing = 0; agreeing < count; i = (i + 1) % count) {
        rank_stats *one = &stats[i];
        while (one->at < one->end &&
               (one->at->what.collective <= *number || one->at->what.collective < wanted ||
                !joins_all_ranks(one->at)))
            one->at++;
        if (one->at == one->end)
            return false;
        agreeing = one->at->what.collective == wanted ? agreeing + 1 : 1;
        wanted = one->at->what.collective;
    }
    *number = wanted;
    return true;
}

static void add_call(rank_stats *stats, size_t count) {
    int64_t longest = 0;
    for (const rank_stats *one = stats; one < stats + count; one++)
        longest = one->at->end - one->at->start > longest ? one->at->end - one->at->start : longest;
    for (rank_stats *one = stats; one < stats + count; one++) {
        double lateness = (double)(longest - (one->at->end - one->at->start));
        one->lateness += lateness;
        one->worst = lateness > one->worst ? lateness : one->worst;
        one->late_calls += lateness >= NOTICEABLE_NS;
    }
}

/* It leaves out the rank's worst call, so that one delay does not make it a straggler. */
static double steady_lateness(const rank_stats *one) {
    return one->lateness - one->worst;
}

static int by_value(const void *a, const void *b) {
    return COMPARE(*(const double *)a, *(const double *)b);
}

static double median_lateness(const rank_stats *stats, size_t count) {
    double *sorted = allocate(count, sizeof *sorted);
    for (size_t i = 0; i < count; i++)
        sorted[i] = steady_lateness(&stats[i]);
    qsort(sorted, count, sizeof *sorted, by_value);
    return sorted[(count - 1) / 2];
}

verdict find_straggler(const communicator *comm) {
    size_t count = comm->dump_count, calls = 0;
    rank_stats *stats = allocate(count, sizeof *stats);
    for (size_t i = 0; i < count; i++) {
        stats[i].at = comm->dumps[i]->calls;
        stats[i].end = stats[i].at + comm->dumps[i]->call_count;
    }
    double begin = 0, span = 0;
    for (int64_t number = 0; find_common_call(stats, count, &number); calls++) {
        begin = calls ? begin : (double)stats->at->end;
        span = (double)stats->at->end - begin;
        add_call(stats, count);
    }
    double usual = median_lateness(stats, count);
    rank_list slow = {allocate(count, sizeof(int)), 0};
    const rank_stats *slowest = NULL;
    for (size_t i = 0; i < count; i++) {
        double lateness = steady_lateness(&stats[i]);
        if (stats[i].late_calls < MIN_LATE_CALLS || lateness < 2 * usual ||
            lateness - usual < MIN_SHARE * span)
            continue;
        slow.ranks[slow.count++] = (int)comm->dumps[i]->rank;
        slowest = !slowest || lateness > steady_lateness(slowest) ? &stats[i] : slowest;
    }
    if (!slowest)
        return (verdict){0};
    return (verdict){
        .sentence =
            text_of("%s %s: %s came late to %zu of the last %zu collectives, by %s on average",
                    members_str(comm, slow), slow.count == 1 ? "is a straggler" : "are stragglers",
                    slow.count == 1 ? "it" : "the slowest", slowest->late_calls, calls,
                    duration_str(slowest->lateness / (double)slowest->late_calls))};
}
