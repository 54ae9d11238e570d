#include "verdict.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* A collective that a rank made, according to its own dump or a peer's. */
typedef struct rank_call {
    const signature *what;
    int rank;
} rank_call;

static int compare_signatures(const signature *x, const signature *y) {
    int orders[] = {COMPARE(x->collective, y->collective),
                    strcmp(x->function, y->function),
                    strcmp(x->memory, y->memory),
                    strcmp(x->type, y->type),
                    strcmp(x->op, y->op),
                    COMPARE(x->count, y->count),
                    COMPARE(x->checksum, y->checksum),
                    COMPARE(x->peer, y->peer)};
    for (size_t i = 0; i < sizeof orders / sizeof *orders; i++)
        if (orders[i])
            return orders[i];
    return 0;
}

static int by_signature_then_rank(const void *a, const void *b) {
    const rank_call *x = a, *y = b;
    int order = compare_signatures(x->what, y->what);
    return order ? order : x->rank - y->rank;
}

static rank_call *collect_rank_calls(const communicator *comm, size_t *count) {
    size_t most = 0;
    for (size_t i = 0; i < comm->dump_count; i++)
        most += comm->dumps[i]->call_count + comm->dumps[i]->peer_count;
    rank_call *all = allocate(most, sizeof *all), *end = all;
    for (size_t i = 0; i < comm->dump_count; i++) {
        const dump *own = comm->dumps[i];
        for (const call *made = own->calls; made < own->calls + own->call_count; made++)
            if (made->what.collective)
                *end++ = (rank_call){&made->what, (int)own->rank};
        for (const peer *seen = own->peers; seen < own->peers + own->peer_count; seen++)
            if (seen->call.collective)
                *end++ = (rank_call){&seen->call, (int)seen->rank};
    }
    *count = (size_t)(end - all);
    qsort(all, *count, sizeof *all, by_signature_then_rank);
    return all;
}

static const char *signature_str(const signature *what) {
    const char *str = what->function;
    if (what->count >= 0)
        str = text_of("%s of %" PRId64 " %s", str, what->count, what->type);
    else if (what->type[0])
        str = text_of("%s of %s", str, what->type);
    if (what->checksum >= 0)
        str = text_of("%s in all (checksum %08" PRIx64 ")", str, what->checksum);
    if (what->op[0])
        str = text_of("%s with operator %s", str, what->op);
    if (what->peer >= 0)
        str = text_of("%s %s root %" PRId64, str, what->op[0] ? "and" : "with", what->peer);
    return what->memory[0] ? text_of("%s in %s memory", str, what->memory) : str;
}

/* Ranks that made the same call. */
typedef struct group {
    const signature *what;
    rank_list ranks;
} group;

static group take_group(const rank_call **at, const rank_call *end) {
    const rank_call *first = *at;
    while (*at < end && compare_signatures((*at)->what, first->what) == 0)
        ++*at;
    group taken = {first->what, {allocate((size_t)(*at - first), sizeof(int)), 0}};
    for (const rank_call *one = first; one < *at; one++)
        if (one == first || one->rank != one[-1].rank)
            taken.ranks.ranks[taken.ranks.count++] = one->rank;
    return taken;
}

/* As in the library's errors, the lowest rank decides a tie. */
static int by_size(const void *a, const void *b) {
    const group *x = a, *y = b;
    int order = COMPARE(y->ranks.count, x->ranks.count);
    return order ? order : x->ranks.ranks[0] - y->ranks.ranks[0];
}

static verdict blame_minority(const communicator *comm, const rank_call *at, const rank_call *end) {
    group *groups = allocate((size_t)(end - at), sizeof *groups);
    size_t count = 0, others = 0;
    while (at < end)
        groups[count++] = take_group(&at, end);
    qsort(groups, count, sizeof *groups, by_size);
    for (size_t i = 2; i < count; i++)
        others += groups[i].ranks.count;
    group usual = groups[0], odd = groups[1];
    return (verdict){.sentence = text_of(
                         "%s %s different at %s #%" PRId64 ": %s called %s, but %s called %s%s",
                         members_str(comm, odd.ranks), was_or_were(odd.ranks), usual.what->function,
                         usual.what->collective, odd.ranks.count == 1 ? "it" : "they",
                         signature_str(odd.what), ranks_str(usual.ranks), signature_str(usual.what),
                         others ? text_of(", and %zu more differed from both", others) : "")};
}

verdict find_difference(const communicator *comm) {
    size_t count;
    const rank_call *all = collect_rank_calls(comm, &count);
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && all[end].what->collective == all[first].what->collective)
            end++;
        if (compare_signatures(all[first].what, all[end - 1].what) != 0)
            return blame_minority(comm, all + first, all + end);
    }
    return (verdict){0};
}
