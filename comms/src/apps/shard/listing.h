/* What the ranks of a save or a publisher list between them. Each adds its own arrays and values,
 * and after mc_listing_share all have the same items, in the same order. */
#ifndef MC_APPS_SHARD_LISTING_H
#define MC_APPS_SHARD_LISTING_H

#include "apps/shard/digest.h"

#define MC_NO_ITEM SIZE_MAX

/* An array or a value, as some ranks describe it. Where they differ, a name has several items. */
typedef struct mc_item {
    char *name;
    char *text; /* of a value; NULL for an array */
    char *element;
    mc_type type;
    mc_box whole;
    /* NULL only if another rank has told of a value, or of an array that is not sharded. */
    const mc_sharding *sharding;
    bool is_sharded; /* otherwise each holder has all of it */
    uint64_t key;    /* a hash of all that */

    size_t own;    /* its place among this rank's arrays, or its values; or MC_NO_ITEM */
    bool is_held;  /* this rank has some of it */
    bool is_known; /* to every rank */

    /* This rank's own at first, and then of all ranks. */
    bool use_first;
    size_t same_as; /* the item whose memory it is on every holder, or MC_NO_ITEM */
    int holders, lowest, highest;
} mc_item;

/* It starts as zeros, with `rank`. Arrays come before values, and then the names' bytes decide. */
typedef struct mc_listing {
    int rank;
    mc_item *items;
    size_t count, capacity;
} mc_listing;

bool mc_is_name(const char *name);

/* Refuses what no array may be, with only the cause as its text. `traits` may be NULL. */
mc_status mc_check_array(mc_type type, const mc_sharding *sharding, const mc_traits *traits);

/* These copy what they are given, which has been checked. */
mc_status mc_listing_add_array(mc_listing *listing, size_t own, const char *name, mc_type type,
                               const mc_sharding *sharding, const mc_traits *traits);
mc_status mc_listing_add_value(mc_listing *listing, size_t own, const char *name, const char *text);

/* Then: puts them in order, refuses a name that comes twice, and resolves `same_as`. */
mc_status mc_listing_close(mc_listing *listing, const mc_traits *traits);

/* A collective. If any rank's `own` is an error, all get the first. MC_MISMATCH if a sharding gives
 * elements to a rank that does not list the array alike. Where groups of ranks each shard an array
 * of one name, type and shape among themselves, those become one item, with the groups as replicas.
 */
mc_status mc_listing_share(mc_listing *listing, mc_team *team, mc_status own);

/* Stands in for mc_listing_share in a preview, where `ranks` ranks all list the same. */
void mc_listing_assume_same(mc_listing *listing, int ranks);

void mc_listing_free(mc_listing *listing);

uint64_t mc_hash_of_type_and_shape(const mc_item *item);

/* Checks that an alias and its origin are the same memory. The views have passed mc_check_local. */
mc_status mc_check_same_memory(const mc_listing *listing, size_t item, const mc_local *local,
                               const mc_local *origins);

/* The index past the items that have the name of item `first`. */
size_t mc_end_of_name(const mc_listing *listing, size_t first);

/* MC_MISMATCH, after a collective that finds out what each rank has under the item's name. */
mc_status mc_fail_on_items(const mc_listing *listing, mc_team *team, size_t first);

/* This rank's share of an array's digests, as in digest.h. If it is not sharded and has several
 * holders, `digest` is that of the whole. */
mc_status mc_item_share(const mc_listing *listing, const mc_item *item, const mc_local *local,
                        const mc_stage *stage, uint64_t *digest, uint64_t *share);

/* Of an array that is not sharded: how many ranks from the lowest holder on are known to hold it.
 */
static inline int mc_holders_in_a_row(const mc_item *item) {
    return item->highest - item->lowest + 1 == item->holders ? item->holders : 1;
}

/* ---- For announce.c and holders.c ---- */

/* `array "w"`, or `value "step"` */
mc_strbuf mc_item_str(const mc_item *item);

/* Whether any of these shards is not empty. */
bool mc_has_elements(const mc_sharding *sharding, size_t first, size_t end);

/* It copies the item's texts, retains its sharding, and computes its key. */
mc_status mc_listing_append(mc_listing *listing, mc_item item);
int mc_compare_items(const void *a, const void *b);
void mc_item_free(const mc_item *item);

/* A collective: appends the items that only other ranks have, some perhaps more than once. */
mc_status mc_announce_items(mc_listing *listing, mc_team *team, mc_status own);

#endif
