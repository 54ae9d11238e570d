#include "apps/shard/listing.h"

#include "leaves/sharding/views.h"
#include "leaves/types/elements.h"
#include "leaves/types/types.h"
#include "leaves/util/grow.h"
#include "leaves/util/hash.h"

#include <rt/text.h>

#define REFUSE(...) mc_fail(MC_INVALID_ARGUMENT, __VA_ARGS__)

/* ---- This rank's items ---- */

bool mc_is_name(const char *name) {
    return name && *name && strnlen(name, MC_MAX_ARRAY_NAME + 1) <= MC_MAX_ARRAY_NAME &&
           rt_is_utf8(name);
}

mc_status mc_check_array(mc_type type, const mc_sharding *sharding, const mc_traits *traits) {
    if (!sharding)
        return REFUSE("its sharding is NULL");
    if (!mc_type_known(type))
        return REFUSE("its type is not an mc_type");
    if (sharding->terms > 1)
        return REFUSE("it has a pending reduction (reshard it first)");
    if (traits && traits->reserved)
        return REFUSE("its traits' reserved field is not zero");
    if (!traits || !traits->element)
        return MC_OK;
    if (!mc_is_name(traits->element))
        return REFUSE("its element's name does not have 1 to %d bytes of UTF-8", MC_MAX_ARRAY_NAME);
    const mc_element *known = mc_element_of(type, traits->element);
    if (known && known->is_complex &&
        (!sharding->dimensions || sharding->shape[sharding->dimensions - 1] != 2))
        return REFUSE("an array of %s needs a last dimension of 2", known->name);
    return MC_OK;
}

uint64_t mc_hash_of_type_and_shape(const mc_item *item) {
    uint64_t hash = mc_hash_text(MC_HASH_START, item->element ? item->element : "");
    hash = mc_hash_word(mc_hash_word(hash, item->type), (uint64_t)item->whole.dimensions);
    for (int d = 0; d < item->whole.dimensions; d++)
        hash = mc_hash_word(hash, item->whole.extent[d]);
    return hash;
}

/* All but the name. */
static uint64_t hash_of(const mc_item *item) {
    return item->text ? mc_digest_bytes(0, item->text, strlen(item->text))
                      : mc_hash_word(mc_hash_of_type_and_shape(item),
                                     item->is_sharded ? item->sharding->hash : 0);
}

void mc_item_free(const mc_item *item) {
    free(item->name);
    free(item->text);
    free(item->element);
    mc_sharding_free((mc_sharding *)item->sharding);
}

static bool copy_text(char **text) {
    return !*text || (*text = strdup(*text));
}

mc_status mc_listing_append(mc_listing *listing, mc_item item) {
    item.key = mc_hash_text(hash_of(&item), item.name);
    item.same_as = MC_NO_ITEM;
    if (item.sharding)
        mc_sharding_retain(item.sharding);
    int copied = copy_text(&item.name) + copy_text(&item.text) + copy_text(&item.element);
    if (copied < 3 ||
        !mc_grow(&listing->items, &listing->capacity, listing->count + 1, sizeof item)) {
        mc_item_free(&item);
        return mc_out_of_memory();
    }
    listing->items[listing->count++] = item;
    return MC_OK;
}

bool mc_has_elements(const mc_sharding *sharding, size_t first, size_t end) {
    while (first < end && !mc_volume(sharding->dimensions, sharding->shards[first].extent))
        first++;
    return first < end;
}

mc_status mc_listing_add_array(mc_listing *listing, size_t own, const char *name, mc_type type,
                               const mc_sharding *sharding, const mc_traits *traits) {
    size_t first = mc_first_shard(sharding, listing->rank);
    size_t end = mc_first_shard(sharding, listing->rank + 1);
    mc_item item = {.name = (char *)name,
                    .element =
                        traits ? (char *)mc_element_unless_plain(type, traits->element) : NULL,
                    .type = type,
                    .whole.dimensions = sharding->dimensions,
                    .sharding = sharding,
                    .is_sharded = sharding->count != 1,
                    .own = own,
                    .is_held = mc_volume(sharding->dimensions, sharding->shape)
                                   ? mc_has_elements(sharding, first, end)
                                   : first < end,
                    .use_first = traits && traits->use_first};
    memcpy(item.whole.extent, sharding->shape, sizeof item.whole.extent);
    return mc_listing_append(listing, item);
}

mc_status mc_listing_add_value(mc_listing *listing, size_t own, const char *name,
                               const char *text) {
    return mc_listing_append(
        listing,
        (mc_item){.name = (char *)name, .text = (char *)text, .own = own, .is_held = true});
}

static int by_name(const void *a, const void *b) {
    const mc_item *x = a, *y = b;
    return !x->text != !y->text ? (x->text ? 1 : -1) : strcmp(x->name, y->name);
}

int mc_compare_items(const void *a, const void *b) {
    const mc_item *x = a, *y = b;
    int order = by_name(a, b);
    return order ? order : (x->key > y->key) - (x->key < y->key);
}

mc_strbuf mc_item_str(const mc_item *item) {
    return mc_format("%s %s", item->text ? "value" : "array", mc_quote(item->name).text);
}

mc_status mc_listing_close(mc_listing *listing, const mc_traits *traits) {
    mc_item *items = listing->items;
    if (listing->count)
        qsort(items, listing->count, sizeof *items, by_name);
    for (size_t i = 0; i < listing->count; i++) {
        if (i > 0 && by_name(&items[i - 1], &items[i]) == 0)
            return REFUSE("%s is listed twice", mc_item_str(&items[i]).text);
        const char *name = traits && !items[i].text ? traits[items[i].own].same_as : NULL;
        if (!name)
            continue;
        const mc_item *origin = bsearch(&(mc_item){.name = (char *)name}, items, listing->count,
                                        sizeof *items, by_name);
        if (!origin || traits[origin->own].same_as || hash_of(origin) != hash_of(&items[i]))
            return REFUSE("%s is said to be the same as %s, which is not listed alike, or has a "
                          "`same_as` itself",
                          mc_item_str(&items[i]).text, mc_quote(name).text);
        items[i].same_as = (size_t)(origin - items);
    }
    return MC_OK;
}

mc_status mc_check_same_memory(const mc_listing *listing, size_t item, const mc_local *local,
                               const mc_local *origins) {
    const mc_item *same = &listing->items[item];
    return mc_locals_are_same(local, origins)
               ? MC_OK
               : REFUSE("%s is said to be the same as %s, but lies elsewhere (tie them again, or "
                        "make a new publisher)",
                        mc_item_str(same).text, mc_quote(listing->items[same->same_as].name).text);
}

size_t mc_end_of_name(const mc_listing *listing, size_t first) {
    size_t end = first + 1;
    while (end < listing->count && by_name(&listing->items[first], &listing->items[end]) == 0)
        end++;
    return end;
}

void mc_listing_free(mc_listing *listing) {
    for (size_t i = 0; i < listing->count; i++)
        mc_item_free(&listing->items[i]);
    free(listing->items);
    *listing = (mc_listing){0};
}

void mc_listing_assume_same(mc_listing *listing, int ranks) {
    for (size_t i = 0; i < listing->count; i++) {
        listing->items[i].holders = ranks;
        listing->items[i].highest = ranks - 1;
    }
}

mc_status mc_item_share(const mc_listing *listing, const mc_item *item, const mc_local *local,
                        const mc_stage *stage, uint64_t *digest, uint64_t *share) {
    *digest = *share = 0;
    if (item->holders < 2 || item->same_as != MC_NO_ITEM)
        return MC_OK;
    mc_status status =
        item->is_sharded
            ? mc_replica_share(item->sharding, listing->rank, local, stage, share)
            : mc_digest_box(local, item->sharding->shards, &item->whole, stage, digest);
    if (!item->is_sharded)
        *share = mc_share_of(*digest, item->lowest == listing->rank, (size_t)item->holders);
    return MC_ABOUT(status, mc_item_str(item));
}
