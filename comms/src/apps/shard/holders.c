/* From the items that the ranks have announced, who holds which. */
#include "apps/shard/listing.h"

#include "leaves/sharding/views.h"
#include "leaves/types/elements.h"
#include "leaves/util/grow.h"
#include "leaves/util/hash.h"
#include "leaves/util/key_map.h"

/* Drops the items that have been freed and have no name. The items' `same_as` number this rank's
 * own, which keep their order, until mc_listing_share ends. */
static void drop_freed(mc_listing *listing) {
    size_t kept = 0;
    for (size_t i = 0; i < listing->count; i++)
        if (listing->items[i].name)
            listing->items[kept++] = listing->items[i];
    listing->count = kept;
}

static void free_in_place(mc_item *item) {
    mc_item_free(item);
    *item = (mc_item){0};
}

static void put_in_order(mc_listing *listing) {
    mc_item *items = listing->items;
    qsort(items, listing->count, sizeof *items, mc_compare_items);
    for (size_t i = 1; i < listing->count; i++)
        if (mc_compare_items(&items[i - 1], &items[i]) == 0)
            free_in_place(&items[i - 1]);
    drop_freed(listing);
}

/* ---- Ranks that a sharding names, and that do not list it ---- */

static bool rank_has_elements(const mc_sharding *sharding, int rank) {
    return mc_has_elements(sharding, mc_first_shard(sharding, rank),
                           mc_first_shard(sharding, rank + 1));
}

static bool lacks_holders(const mc_item *item) {
    if (!item->is_sharded)
        return !item->holders;
    const mc_shard *shards = item->sharding->shards;
    int needed = 0, last = -1;
    for (size_t i = 0; i < item->sharding->count; i++) {
        if (shards[i].rank != last && mc_has_elements(item->sharding, i, i + 1)) {
            needed++;
            last = shards[i].rank;
        }
    }
    return item->holders < needed;
}

/* Describes the first property in which the item differs from the other. */
static mc_strbuf difference(const mc_item *item, const mc_item *other) {
    const mc_box *whole = &item->whole;
    if (whole->dimensions != other->whole.dimensions ||
        memcmp(whole->extent, other->whole.extent, sizeof whole->extent) != 0)
        return mc_format("shape %s", mc_shape_str(whole->dimensions, whole->extent).text);
    if (mc_hash_of_type_and_shape(item) != mc_hash_of_type_and_shape(other))
        return mc_format("type %s",
                         mc_element_str((mc_element_type){item->type, item->element}).text);
    return item->is_sharded ? mc_format("sharding %08x", (unsigned)item->sharding->hash)
                            : mc_format("no sharding");
}

mc_status mc_fail_on_items(const mc_listing *listing, mc_team *team, size_t first) {
    const mc_item *items = listing->items, *usual = &items[first];
    size_t own = MC_NO_ITEM, end = mc_end_of_name(listing, first);
    for (size_t i = first; i < end; i++) {
        own = items[i].own == MC_NO_ITEM ? own : i;
        if (items[i].holders > usual->holders ||
            (items[i].holders == usual->holders && items[i].lowest < usual->lowest))
            usual = &items[i];
    }
    mc_status status = mc_team_vote(team, (mc_vote){.values = {own}});
    if (status != MC_OK)
        return status;
    mc_dissent dissent = {.odd = -1};
    for (int rank = team->size - 1; rank >= 0; rank--) {
        size_t theirs = team->votes[rank].values[0];
        if (theirs == (size_t)(usual - items)) {
            dissent.usual = rank;
        } else if (theirs != MC_NO_ITEM ||
                   (usual->is_sharded && rank_has_elements(usual->sharding, rank))) {
            mc_ranks_add(&dissent.minority, rank);
            dissent.odd = rank;
        }
    }
    size_t odd = dissent.odd < 0 ? MC_NO_ITEM : team->votes[dissent.odd].values[0];
    if (odd == MC_NO_ITEM)
        return mc_fail_on_dissent(
            team, &dissent, "rank %d's sharding of %s gives elements to a rank that lacks it (%s)",
            dissent.usual, mc_item_str(usual).text,
            dissent.odd < 0 ? "no rank lists it as its own" : mc_ranks_str(&dissent.minority).text);
    return mc_fail_on_dissent(
        team, &dissent,
        "the ranks disagree on %s: rank %d has %s, rank %d has %s (the minority is %s)",
        mc_item_str(usual).text, dissent.odd, difference(&items[odd], usual).text, dissent.usual,
        difference(usual, &items[odd]).text, mc_ranks_str(&dissent.minority).text);
}

/* ---- Groups that each shard an array among themselves, as tensor-parallel ones do ---- */

typedef struct joiner {
    mc_key_map known;
    mc_sharding **shardings; /* by their numbers there */
    size_t count, capacity;
} joiner;

/* Each rank that has elements lists one of the items, so no rank's shards come twice. */
static mc_status join_shardings(const mc_item *items, size_t count, mc_sharding **joined) {
    mc_shard *shards = NULL;
    size_t used = 0, room = 0;
    for (const mc_item *item = items; item < items + count; item++) {
        if (!mc_grow(&shards, &room, used + item->sharding->count, sizeof *shards)) {
            free(shards);
            return mc_out_of_memory();
        }
        for (size_t i = 0; i < item->sharding->count; i++)
            if (rank_has_elements(item->sharding, item->sharding->shards[i].rank))
                shards[used++] = item->sharding->shards[i];
    }
    mc_status status = mc_sharding_create(items->whole.dimensions, items->whole.extent, shards,
                                          used, MC_SUM, joined);
    free(shards);
    return status;
}

static mc_status join_items(joiner *self, mc_item *items, size_t count) {
    uint64_t type = mc_hash_of_type_and_shape(items), key = type;
    mc_item *kept = items;
    for (mc_item *item = items; item < items + count; item++) {
        if (!item->is_sharded || mc_hash_of_type_and_shape(item) != type)
            return MC_OK;
        /* A sum, so that the items' order does not matter. This rank's own sharding counts by its
         * address, since its parts may be numbered differently. */
        key += mc_hash_word(item->own == MC_NO_ITEM ? type : (uintptr_t)item->sharding,
                            item->sharding->hash);
        kept = item->own == MC_NO_ITEM ? kept : item;
    }
    size_t number;
    if (!mc_number_key(&self->known, key, &number) ||
        !mc_grow(&self->shardings, &self->capacity, self->count + 1, sizeof(void *)))
        return mc_out_of_memory();
    if (number >= self->count) {
        mc_status status = join_shardings(items, count, &self->shardings[number]);
        if (status != MC_OK)
            return MC_ABOUT(status, mc_item_str(items));
        self->count++;
    }
    kept->key = items->key;
    mc_sharding_free((mc_sharding *)kept->sharding);
    kept->sharding = mc_sharding_retain(self->shardings[number]);
    for (mc_item *item = items; item < items + count; item++)
        if (item != kept)
            free_in_place(item);
    return MC_OK;
}

static mc_status join_groups(mc_listing *listing) {
    joiner self = {0};
    mc_status status = MC_OK;
    for (size_t first = 0, end; first < listing->count && status == MC_OK; first = end)
        if ((end = mc_end_of_name(listing, first)) > first + 1)
            status = join_items(&self, &listing->items[first], end - first);
    drop_freed(listing);
    while (self.count)
        mc_sharding_free(self.shardings[--self.count]);
    free((void *)self.shardings);
    free(self.known.slots);
    return status;
}

/* ---- Counting ---- */

/* The ranks take the maximum of each word, so a minimum travels inverted. */
typedef struct tally {
    uint32_t not_lowest, highest, same_as, not_same_as, use_first;
} tally;

typedef struct counts {
    tally *tallies;
    int32_t *holders;
    uint32_t *places; /* of this rank's own items */
} counts;

static mc_status count_holders(mc_listing *listing, const mc_team *team, const counts *all) {
    mc_item *items = listing->items;
    uint32_t rank = (uint32_t)listing->rank;
    for (size_t i = 0, own = 0; i < listing->count; i++)
        if (items[i].own != MC_NO_ITEM)
            all->places[own++] = (uint32_t)i;
    for (size_t i = 0; i < listing->count; i++) {
        uint32_t same_as = items[i].same_as == MC_NO_ITEM ? 0 : all->places[items[i].same_as] + 1;
        all->holders[i] = items[i].is_held;
        all->tallies[i] = items[i].is_held
                              ? (tally){~rank, rank, same_as, ~same_as, items[i].use_first}
                              : (tally){0};
    }
    mc_call call = {.size = sizeof call, .timeout = team->timeout};
    mc_status status =
        mc_all_reduce(team->comm, all->tallies, all->tallies,
                      listing->count * (sizeof(tally) / sizeof rank), MC_UINT32, MC_MAX, &call);
    if (status == MC_OK)
        status = mc_all_reduce(team->comm, all->holders, all->holders, listing->count, MC_INT32,
                               MC_SUM, &call);
    for (size_t i = 0; i < listing->count && status == MC_OK; i++) {
        items[i].holders = all->holders[i];
        items[i].lowest = (int)~all->tallies[i].not_lowest;
        items[i].highest = (int)all->tallies[i].highest;
    }
    return status;
}

static bool is_only_item_of_name(const mc_listing *listing, size_t index) {
    return mc_end_of_name(listing, index) == index + 1 &&
           !(index && mc_end_of_name(listing, index - 1) > index);
}

static void apply_traits(mc_listing *listing, const counts *all) {
    for (size_t i = 0; i < listing->count; i++) {
        const tally *found = &all->tallies[i];
        size_t origin = (size_t)found->same_as - 1;
        bool is_same = found->same_as && found->same_as == ~found->not_same_as &&
                       all->holders[origin] == all->holders[i] &&
                       is_only_item_of_name(listing, origin) && is_only_item_of_name(listing, i);
        listing->items[i].same_as = is_same ? origin : MC_NO_ITEM;
        listing->items[i].use_first = found->use_first;
    }
}

static mc_status agree(mc_team *team, mc_status own) {
    return mc_team_vote(team, (mc_vote){.status = mc_blame_self(team, own, NULL)});
}

static mc_status find_holders(mc_listing *listing, mc_team *team, const counts *all) {
    size_t count = listing->count;
    mc_status status = count_holders(listing, team, all);
    for (size_t first = 0, end; first < count && status == MC_OK; first = end) {
        end = mc_end_of_name(listing, first);
        for (size_t i = first; i < end && status == MC_OK; i++)
            if (lacks_holders(&listing->items[i]))
                status = mc_fail_on_items(listing, team, first);
    }
    if (status == MC_OK)
        status = agree(team, join_groups(listing));
    if (status == MC_OK && listing->count < count)
        status = count_holders(listing, team, all);
    if (status == MC_OK)
        apply_traits(listing, all);
    return status;
}

mc_status mc_listing_share(mc_listing *listing, mc_team *team, mc_status own) {
    size_t own_count = listing->count;
    mc_status status = mc_announce_items(listing, team, own);
    if (status != MC_OK)
        return status;
    if (listing->count > own_count)
        put_in_order(listing);
    counts all = {calloc(listing->count + 1, sizeof(tally)),
                  calloc(listing->count + 1, sizeof(int32_t)),
                  calloc(own_count + 1, sizeof(uint32_t))};
    bool has_memory = all.tallies && all.holders && all.places;
    status = agree(team, has_memory ? MC_OK : mc_out_of_memory());
    if (status == MC_OK && has_memory)
        status = find_holders(listing, team, &all);
    free(all.tallies);
    free(all.holders);
    free(all.places);
    return status;
}
