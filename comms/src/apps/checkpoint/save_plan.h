/* Who writes which box of a state. From the same listing, every rank works out the same. */
#ifndef MC_APPS_CHECKPOINT_SAVE_PLAN_H
#define MC_APPS_CHECKPOINT_SAVE_PLAN_H

#include "apps/checkpoint/operation.h"

/* What a rank has under a name in which the ranks differ. */
typedef struct mc_holding {
    uint64_t item;   /* plus 1; 0: nothing */
    uint64_t digest; /* the same on ranks whose copies are */
} mc_holding;

/* The result of comparing the ranks' digests. */
typedef struct mc_differences {
    size_t *names; /* the first item of each name in which they differ */
    size_t count;
    mc_holding *holdings; /* rank after rank, one for each of those */
} mc_differences;

/* A box that this rank writes. */
typedef struct mc_write_item {
    const mc_item *item;
    const mc_shard *shard;
    size_t box; /* in the catalog */
} mc_write_item;

typedef struct mc_save_plan {
    mc_catalog catalog;    /* it has no files yet; a box's file is its rank */
    mc_file_place *ends;   /* for each rank: the bytes of its data, and its number of checksums */
    mc_write_item *writes; /* in the order of the file */
    size_t write_count, write_room;
} mc_save_plan;

/* Fills an empty plan, which the caller frees either way. */
mc_status mc_plan_save(mc_save_plan *plan, const mc_operation *operation, const mc_listing *listing,
                       const mc_differences *differences);
void mc_save_plan_free(mc_save_plan *plan);

#endif
