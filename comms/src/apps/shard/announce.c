/* Telling every rank of the items that only some have. In each round a few ranks announce those of
 * theirs that nobody has announced yet. Ranks mostly list the same as many others, as within a
 * pipeline stage, so an item travels about once. An announcement is, in words:
 *
 *     for each item:   name, text, element, type, dimensions, shape, its sharding's number or none
 *     after the first item with that number:  shards, and for each its rank, start and extent */
#include "apps/shard/listing.h"

#include "apps/shard/words.h"
#include "leaves/util/grow.h"
#include "leaves/util/hash.h"
#include "leaves/util/key_map.h"

#define ROUND_WORDS (MC_MIB / MC_WORD) /* but one rank may always announce all it has */

static void put_shards(mc_word_writer *out, const mc_sharding *sharding) {
    mc_put_word(out, sharding->count);
    for (size_t i = 0; i < sharding->count; i++) {
        mc_put_word(out, (uint64_t)sharding->shards[i].rank);
        mc_put_bytes(out, sharding->shards[i].start, (size_t)sharding->dimensions * MC_WORD);
        mc_put_bytes(out, sharding->shards[i].extent, (size_t)sharding->dimensions * MC_WORD);
    }
}

static mc_status put_items(mc_word_writer *out, const mc_item *items, size_t count) {
    mc_key_map shardings = {0};
    mc_status status = MC_OK;
    for (size_t i = 0; i < count && status == MC_OK; i++) {
        const mc_item *item = &items[i];
        if (item->is_known)
            continue;
        size_t vector = (size_t)item->whole.dimensions * MC_WORD;
        size_t number = MC_NO_ITEM, earlier = shardings.count;
        if (item->is_sharded &&
            !mc_number_key(&shardings,
                           mc_digest_bytes(item->sharding->hash, item->whole.extent, vector),
                           &number))
            status = mc_out_of_memory();
        mc_put_text(out, item->name);
        mc_put_text(out, item->text);
        mc_put_text(out, item->element);
        mc_put_word(out, item->type);
        mc_put_word(out, (uint64_t)item->whole.dimensions);
        mc_put_bytes(out, item->whole.extent, vector);
        mc_put_word(out, number);
        if (number == earlier)
            put_shards(out, item->sharding);
    }
    free(shardings.slots);
    return status;
}

static void take_vector(mc_word_reader *in, int dimensions, size_t *vector) {
    for (int d = 0; d < dimensions; d++)
        vector[d] = mc_take_word(in, SIZE_MAX);
}

/* Each shard is a part of its own, so that their order, and with it the hash, stays. */
static mc_status take_sharding(mc_word_reader *in, const mc_box *whole, mc_sharding **sharding) {
    size_t count = mc_take_word(in, MC_MAX_SHARDS);
    mc_shard *shards = calloc(count + 1, sizeof *shards);
    if (!shards)
        return mc_out_of_memory();
    for (size_t i = 0; i < count; i++) {
        shards[i].rank = (int)mc_take_word(in, MC_MAX_RANKS);
        take_vector(in, whole->dimensions, shards[i].start);
        take_vector(in, whole->dimensions, shards[i].extent);
        shards[i].part = i > 0 && shards[i].rank == shards[i - 1].rank ? shards[i - 1].part + 1 : 0;
    }
    mc_status status =
        mc_sharding_create(whole->dimensions, whole->extent, shards, count, MC_SUM, sharding);
    free(shards);
    return status;
}

static mc_status learn(mc_listing *listing, size_t own_count, mc_item item) {
    mc_status status = mc_listing_append(listing, item);
    if (status != MC_OK)
        return status;
    mc_item *added = &listing->items[listing->count - 1];
    mc_item *own = bsearch(added, listing->items, own_count, sizeof item, mc_compare_items);
    if (own) {
        own->is_known = true;
        mc_item_free(added);
        listing->count--;
    }
    return MC_OK;
}

static mc_status take_items(mc_word_reader in, mc_listing *listing, size_t own_count) {
    mc_sharding **shardings = NULL;
    size_t count = 0, capacity = 0;
    mc_status status = MC_OK;
    while (in.left && status == MC_OK) {
        mc_item item = {.own = MC_NO_ITEM};
        item.name = (char *)mc_take_text(&in, MC_MAX_ARRAY_NAME);
        item.text = (char *)mc_take_text(&in, PTRDIFF_MAX);
        item.element = (char *)mc_take_text(&in, MC_MAX_ARRAY_NAME);
        item.type = (mc_type)mc_take_word(&in, MC_TYPE_COUNT - 1);
        item.whole.dimensions = (int)mc_take_word(&in, MC_MAX_DIMENSIONS);
        take_vector(&in, item.whole.dimensions, item.whole.extent);
        size_t number = mc_take_word(&in, MC_NO_ITEM);
        if (in.is_malformed || !item.name)
            status = mc_fail(MC_MISMATCH, "another rank's list of arrays is malformed");
        else if (number == count && !mc_grow(&shardings, &capacity, count + 1, sizeof(void *)))
            status = mc_out_of_memory();
        else if (number == count)
            count += (status = take_sharding(&in, &item.whole, &shardings[count])) == MC_OK;
        item.is_sharded = number < count;
        item.sharding = item.is_sharded ? shardings[number] : NULL;
        if (status == MC_OK)
            status = learn(listing, own_count, item);
    }
    while (count)
        mc_sharding_free(shardings[--count]);
    free((void *)shardings);
    return status;
}

/* From the votes: how many words each rank announces. Of ranks with the same items, the lowest. */
static mc_status choose_announcers(const mc_team *team, size_t *counts, size_t *total) {
    mc_key_map seen = {0};
    bool has_memory = true;
    for (int rank = 0; rank < team->size && has_memory; rank++) {
        size_t words = team->votes[rank].values[0], number = 0, earlier = seen.count;
        has_memory = mc_number_key(&seen, team->votes[rank].values[MC_VOTE_HASH], &number);
        counts[rank] = number == earlier && (!*total || *total + words <= ROUND_WORDS) ? words : 0;
        *total += counts[rank];
    }
    free(seen.slots);
    return has_memory ? MC_OK : mc_out_of_memory();
}

/* An error of this rank alone is left in `own`, for the next vote. */
static mc_status run_round(mc_listing *listing, size_t own_count, mc_team *team, mc_status *own) {
    mc_comm *comm = team->comm;
    size_t *counts = calloc((size_t)team->size, sizeof *counts), total = 0, offset = 0;
    *own = counts ? choose_announcers(team, counts, &total) : mc_out_of_memory();
    uint64_t *words = *own == MC_OK ? calloc(total + 1, MC_WORD) : NULL;
    for (int rank = 0; words && rank < team->rank; rank++)
        offset += counts[rank];
    if (!words)
        *own = mc_out_of_memory();
    else if (counts[team->rank])
        *own = put_items(&(mc_word_writer){words + offset, 0}, listing->items, own_count);
    mc_status status = mc_team_vote(team, (mc_vote){.status = mc_blame_self(team, *own, NULL)});
    mc_call call = {.size = sizeof call, .timeout = team->timeout};
    if (status == MC_OK && words)
        status = mc_all_gather_v(comm, words + offset, words, counts, NULL, MC_UINT64, &call);
    offset = 0;
    for (int rank = 0; words && rank < team->size && status == MC_OK && *own == MC_OK; rank++) {
        *own =
            take_items((mc_word_reader){words + offset, counts[rank], false}, listing, own_count);
        offset += counts[rank];
    }
    free(words);
    free(counts);
    return status;
}

mc_status mc_announce_items(mc_listing *listing, mc_team *team, mc_status own) {
    for (size_t own_count = listing->count;;) {
        mc_word_writer counted = {0};
        mc_vote vote = {.values[MC_VOTE_HASH] = MC_HASH_START};
        if (own == MC_OK)
            own = put_items(&counted, listing->items, own_count);
        for (size_t i = 0; i < own_count; i++)
            if (!listing->items[i].is_known)
                vote.values[MC_VOTE_HASH] =
                    mc_hash_word(vote.values[MC_VOTE_HASH], listing->items[i].key);
        vote.values[0] = counted.count;
        vote.status = mc_blame_self(team, own, NULL);
        mc_status status = mc_team_vote(team, vote);
        bool is_all_known = true; /* all ranks list the same items, as is usual */
        for (int rank = 0; rank < team->size && status == MC_OK; rank++)
            is_all_known &= team->votes[rank].values[MC_VOTE_HASH] == vote.values[MC_VOTE_HASH];
        if (status == MC_OK && !is_all_known)
            status = run_round(listing, own_count, team, &own);
        if (status != MC_OK || is_all_known)
            return status;
    }
}
