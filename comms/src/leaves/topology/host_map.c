/* A word is one rank's host, or with IS_RUN set, the start of a run. */
#include "leaves/topology/host_map.h"

#include <meshcomms/comms.h>

#include <string.h>

#define IS_RUN 0x8000
#define RUN_WORDS (sizeof(run) / sizeof(uint16_t))

_Static_assert(MC_MAX_RANKS < IS_RUN, "a host or a count fits a word");

/* So many hosts from the first get `each` ranks in turn, so many times over. */
typedef struct run {
    uint16_t first, hosts, each, times;
} run;

static int host_in(run ranks, int index) {
    return ranks.first + index / ranks.each % ranks.hosts;
}

static run run_at(const int *host_of, int left) {
    run found = {.first = (uint16_t)host_of[0], .each = 1};
    while (found.each < left && host_of[found.each] == found.first)
        found.each++;
    int length = found.each;
    while (length < left && host_of[length] == found.first + length / found.each)
        length++;
    found.hosts = (uint16_t)(length / found.each);
    for (length = 0; length < left && host_of[length] == host_in(found, length);)
        length++;
    found.times = (uint16_t)(length / (found.hosts * found.each));
    return found;
}

size_t mc_host_map_encode(const int *host_of, int size, uint16_t *words) {
    size_t count = 0;
    for (int rank = 0; rank < size;) {
        run found = run_at(host_of + rank, size - rank);
        int length = found.hosts * found.each * found.times;
        if (length <= (int)RUN_WORDS) {
            words[count++] = (uint16_t)host_of[rank++];
            continue;
        }
        found.first |= IS_RUN;
        memcpy(words + count, &found, sizeof found);
        count += RUN_WORDS;
        rank += length;
    }
    return count;
}

bool mc_host_map_decode(const uint16_t *words, size_t count, int size, uint64_t *host_of) {
    int rank = 0;
    for (size_t at = 0; at < count;) {
        run next = {words[at], 1, 1, 1};
        size_t used = words[at] & IS_RUN ? RUN_WORDS : 1;
        if (used > count - at)
            return false;
        memcpy(&next, words + at, used * sizeof *words);
        at += used;
        next.first &= IS_RUN - 1;
        int64_t length = (int64_t)next.hosts * next.each * next.times;
        if (length > size - rank)
            return false;
        for (int index = 0; index < length; index++)
            host_of[rank++] = (uint64_t)host_in(next, index);
    }
    return rank == size;
}
