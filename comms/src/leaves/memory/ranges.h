/* An index of address ranges, which may overlap. Each has an owner, such as a pending call. A
 * search looks only at ranges that lie near the one asked for. Nothing here is thread-safe. */
#ifndef MC_LEAVES_MEMORY_RANGES_H
#define MC_LEAVES_MEMORY_RANGES_H

#include <rt/table.h>

/* Starts as all zeros. */
typedef struct mc_range_index {
    rt_table cells;
    uint64_t scales; /* a bit for each that may have ranges */
} mc_range_index;

/* One owner's entries in an index. */
typedef struct mc_ranges mc_ranges;

/* A lister passes each of its owner's ranges to mc_range_list_add, and the same ones every time. */
typedef struct mc_range_list mc_range_list;
typedef void mc_range_lister(const void *owner, mc_range_list *list);
void mc_range_list_add(mc_range_list *list, const void *data, size_t bytes);

/* NULL if out of memory. */
mc_ranges *mc_ranges_add(mc_range_index *index, void *owner, mc_range_lister *lister);
void mc_ranges_remove(mc_ranges *ranges); /* NULL is fine */

/* Gives back the memory of an index, if it is empty. */
void mc_range_index_trim(mc_range_index *index);

/* Passes the owner of each range that overlaps these bytes to `accepts`, and returns the first that
 * it accepts, or NULL. Without `accepts`, any will do. */
void *mc_range_find(mc_range_index *index, const void *data, size_t bytes,
                    bool (*accepts)(void *owner));

/* The same question of one owner, which need be in no index. */
bool mc_ranges_overlap(const void *owner, mc_range_lister *lister, const void *data, size_t bytes);

#endif
