#include "apps/shard/replicas.h"

#include <stdlib.h>
#include <string.h>

/* A term, a host and a rank, each below 2^20, so that keys order holders by the three. */
#define FIELD_BITS 20

static uint64_t key_of(int term, int host, int rank) {
    return (uint64_t)term << 2 * FIELD_BITS | (uint64_t)host << FIELD_BITS | (uint64_t)rank;
}

static uint64_t holder_key(const mc_replicas *replicas, uint32_t holder) {
    const mc_shard *shard = &replicas->sharding->shards[holder];
    return key_of(shard->term, replicas->hosts ? replicas->hosts[shard->rank] : 0, shard->rank);
}

static int by_key(const void *a, const void *b, void *replicas) {
    return holder_key(replicas, *(const uint32_t *)a) < holder_key(replicas, *(const uint32_t *)b)
               ? -1
               : 1;
}

bool mc_replicas_init(mc_replicas *replicas, const mc_sharding *sharding, const int *hosts) {
    *replicas =
        (mc_replicas){sharding, hosts, calloc(sharding->holder_count + 1, sizeof(uint32_t))};
    for (size_t i = 0; replicas->holders && i < sharding->tile_count; i++) {
        const mc_tile *tile = &sharding->tiles[i];
        uint32_t *holders = replicas->holders + tile->first_holder;
        memcpy(holders, sharding->holders + tile->first_holder,
               tile->holder_count * sizeof *holders);
        if (tile->holder_count > 1)
            qsort_r(holders, tile->holder_count, sizeof *holders, by_key, replicas);
    }
    return replicas->holders != NULL;
}

void mc_replicas_free(mc_replicas *replicas) {
    free(replicas->holders);
}

typedef struct range {
    const uint32_t *holders;
    size_t count;
} range;

static size_t count_below(const mc_replicas *replicas, range among, uint64_t key) {
    size_t low = 0, high = among.count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (holder_key(replicas, among.holders[middle]) < key)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* Those with keys from `first` to before `end`, or all if there is none. */
static range prefer(const mc_replicas *replicas, range among, uint64_t first, uint64_t end) {
    if (among.count == 1)
        return among;
    size_t skipped = count_below(replicas, among, first);
    size_t count = count_below(replicas, among, end) - skipped;
    return count ? (range){among.holders + skipped, count} : among;
}

static range choices(const mc_replicas *replicas, size_t tile, int term, mc_reader reader) {
    const mc_tile *held = &replicas->sharding->tiles[tile];
    range among = {replicas->holders + held->first_holder, held->holder_count};
    among = prefer(replicas, among, key_of(term, 0, 0), key_of(term + 1, 0, 0));
    among = prefer(replicas, among, key_of(term, reader.host, 0), key_of(term, reader.host + 1, 0));
    if (reader.rank >= 0)
        among = prefer(replicas, among, key_of(term, reader.host, reader.rank),
                       key_of(term, reader.host, reader.rank + 1));
    return among;
}

size_t mc_count_choices(const mc_replicas *replicas, size_t tile, int term, mc_reader reader) {
    return choices(replicas, tile, term, reader).count;
}

uint32_t mc_choose_replica(const mc_replicas *replicas, size_t tile, int term, mc_reader reader) {
    range among = choices(replicas, tile, term, reader);
    return among.holders[(reader.turn + tile) % among.count];
}
