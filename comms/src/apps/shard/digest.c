#include "apps/shard/digest.h"

#include "leaves/sharding/views.h"
#include "leaves/util/hash.h"

#include <stdlib.h>
#include <string.h>

#define LANES 4
#define PIECE_BYTES (64 * MC_KIB) /* digests are chained over these, on every kind of memory */
#define STAGED_BYTES (64 * PIECE_BYTES)

__extension__ typedef unsigned __int128 product;

/* Each lane is a chain of its own, so that the multiplications overlap. The rotation and the sums
 * keep the lane and both words even where a factor is 0. */
static inline void absorb(uint64_t *lanes, const char *data) {
#pragma GCC unroll 4
    for (size_t i = 0; i < LANES; i++) {
        uint64_t words[2];
        memcpy(words, data + i * sizeof words, sizeof words);
        uint64_t left = words[0] ^ lanes[i], right = words[1] ^ UINT64_C(0x9e3779b97f4a7c15);
        product whole = (product)left * right;
        lanes[i] = ((uint64_t)whole ^ (uint64_t)(whole >> 64)) + (left << 23 | left >> 41) + right;
    }
}

uint64_t mc_digest_bytes(uint64_t seed, const void *data, size_t bytes) {
    uint64_t lanes[LANES];
    for (size_t i = 0; i < LANES; i++)
        lanes[i] = mc_hash_word(mc_hash_word(MC_HASH_START, seed), i);
    char last[2 * sizeof lanes] = {0};
    const char *at = data;
    for (size_t left = bytes / sizeof last; left; left--, at += sizeof last)
        absorb(lanes, at);
    memcpy(last, at, bytes % sizeof last);
    absorb(lanes, last);
    uint64_t digest = mc_hash_word(MC_HASH_START, bytes);
    for (size_t i = 0; i < LANES; i++)
        digest = mc_hash_word(digest, lanes[i]);
    return digest;
}

static void digest_pieces(const char *data, size_t bytes, uint64_t *digest) {
    for (size_t at = 0; at < bytes; at += PIECE_BYTES)
        *digest = mc_digest_bytes(*digest, data + at, mc_min(bytes - at, PIECE_BYTES));
}

mc_status mc_digest_box(const mc_local *local, const mc_shard *shard, const mc_box *box,
                        const mc_stage *stage, uint64_t *digest) {
    size_t element = mc_type_size(local->parts[shard->part].type), volume = mc_box_volume(box);
    mc_side from = mc_side_in_local(local, shard, box);
    mc_walk walk = mc_walk_of(box, element, mc_side_packed(NULL, box, element, 0), from);
    if (!volume)
        return MC_OK;
    if (!stage && walk.dimensions == 1 && mc_walk_has_runs(&walk)) {
        digest_pieces(from.data + from.origin, volume * element, digest);
        return MC_OK;
    }
    size_t most = mc_min(volume, (stage ? STAGED_BYTES : PIECE_BYTES) / element);
    char *buffer = malloc(most * element);
    mc_status status = buffer ? MC_OK : mc_fail(MC_OUT_OF_MEMORY, "out of memory for a digest");
    for (size_t done = 0; done < volume && status == MC_OK; done += most) {
        size_t count = mc_min(volume - done, most);
        walk = mc_walk_of(box, element, mc_side_packed(buffer, box, element, done), from);
        if (stage)
            status = mc_stage_out(stage, &walk, done, count);
        else
            mc_walk_copy(&walk, done, count);
        if (status == MC_OK)
            digest_pieces(buffer, count * element, digest);
    }
    free(buffer);
    return status;
}

static mc_status add_tile_share(const mc_sharding *sharding, size_t tile, uint32_t own,
                                const mc_local *local, const mc_stage *stage, uint64_t *share) {
    const mc_tile *held = &sharding->tiles[tile];
    const uint32_t *holders = sharding->holders + held->first_holder;
    const mc_shard *shard = &sharding->shards[own];
    size_t replicas = 0, lower = 0;
    for (size_t i = 0; i < held->holder_count; i++) {
        bool is_replica = sharding->shards[holders[i]].term == shard->term;
        replicas += is_replica;
        lower += is_replica && holders[i] < own;
    }
    uint64_t digest = tile * MC_MAX_TERMS + (uint64_t)shard->term;
    if (replicas == 1)
        return MC_OK;
    mc_status status = mc_digest_box(local, shard, &held->box, stage, &digest);
    *share += mc_share_of(digest, !lower, replicas);
    return status;
}

mc_status mc_replica_share(const mc_sharding *sharding, int rank, const mc_local *local,
                           const mc_stage *stage, uint64_t *share) {
    *share = 0;
    size_t first = mc_first_shard(sharding, rank), end = mc_first_shard(sharding, rank + 1);
    size_t tiles = mc_has_replicas(sharding) ? sharding->tile_count : 0;
    mc_status status = MC_OK;
    for (size_t tile = 0; tile < tiles && status == MC_OK; tile++) {
        const uint32_t *holders = sharding->holders + sharding->tiles[tile].first_holder;
        for (size_t i = 0; i < sharding->tiles[tile].holder_count && status == MC_OK; i++)
            if (holders[i] >= first && holders[i] < end)
                status = add_tile_share(sharding, tile, holders[i], local, stage, share);
    }
    return status;
}

mc_status mc_add_shares(const mc_team *team, uint64_t *shares, size_t count) {
    mc_call call = {.size = sizeof call, .timeout = team->timeout};
    return mc_all_reduce(team->comm, shares, shares, count, MC_UINT64, MC_SUM, &call);
}

mc_status mc_require_equal_replicas(const mc_team *team, uint64_t *shares, size_t count,
                                    const char *(*name_of)(const void *context, size_t index),
                                    const void *context) {
    mc_status status = mc_add_shares(team, shares, count);
    for (size_t i = 0; i < count && status == MC_OK; i++)
        if (shares[i])
            status =
                mc_fail(MC_MISMATCH,
                        "%s: %s: the ranks' replicas of it differ (broadcast one, or give each "
                        "rank's array a shard or a name of its own)",
                        mc_team_str(team).text, mc_array_str(name_of(context, i), i).text);
    return status;
}
