/* A range's scale is the least power of two that is as long. It is filed under the cell of that
 * size in which it starts, so it can reach only into the next. */
#include "leaves/memory/ranges.h"

#include "leaves/util/blocks.h"

#include <stdlib.h>

#define LEAST_SCALE 12 /* a page, so that a search takes no more steps than its range has pages */

typedef struct range {
    rt_place place;
    const void *data;
    size_t bytes;
    void *owner;
} range;

struct mc_ranges {
    size_t count;
    range each[];
};

struct mc_range_list {
    size_t count;
    range *kept; /* may be NULL */
    const void *sought;
    size_t sought_bytes;
    bool overlaps;
};

void mc_range_list_add(mc_range_list *list, const void *data, size_t bytes) {
    if (!data || !bytes)
        return;
    list->overlaps |= mc_overlap(data, bytes, list->sought, list->sought_bytes);
    if (list->kept)
        list->kept[list->count] = (range){.data = data, .bytes = bytes};
    list->count++;
}

bool mc_ranges_overlap(const void *owner, mc_range_lister *lister, const void *data, size_t bytes) {
    mc_range_list list = {.sought = data, .sought_bytes = bytes};
    lister(owner, &list);
    return list.overlaps;
}

static uint64_t key_of(int scale, uint64_t cell) {
    return cell << 6 | (unsigned)scale;
}

mc_ranges *mc_ranges_add(mc_range_index *index, void *owner, mc_range_lister *lister) {
    mc_range_list list = {0};
    lister(owner, &list);
    mc_ranges *ranges = calloc(1, sizeof *ranges + list.count * sizeof(range));
    if (!ranges)
        return NULL;
    ranges->count = list.count;
    lister(owner, &(mc_range_list){.kept = ranges->each});
    for (range *at = ranges->each; at < ranges->each + ranges->count; at++) {
        int scale = LEAST_SCALE;
        while (scale < 63 && at->bytes > UINT64_C(1) << scale)
            scale++;
        at->owner = owner;
        index->scales |= UINT64_C(1) << scale;
        rt_place_append(&index->cells, &at->place, key_of(scale, (uintptr_t)at->data >> scale));
    }
    return ranges;
}

void mc_ranges_remove(mc_ranges *ranges) {
    for (size_t i = 0; ranges && i < ranges->count; i++)
        rt_place_remove(&ranges->each[i].place);
    free(ranges);
}

void mc_range_index_trim(mc_range_index *index) {
    if (index->cells.count)
        return;
    rt_table_free(&index->cells);
    index->scales = 0;
}

static void *find_in_cell(rt_place *first, const void *data, size_t bytes,
                          bool (*accepts)(void *owner)) {
    for (rt_place *place = first; place;) {
        const range *at = RT_CONTAINER(place, range, place);
        if (mc_overlap(at->data, at->bytes, data, bytes) && (!accepts || accepts(at->owner)))
            return at->owner;
        place = RT_CONTAINER(place->node.next, rt_place, node);
        place = place == first ? NULL : place;
    }
    return NULL;
}

void *mc_range_find(mc_range_index *index, const void *data, size_t bytes,
                    bool (*accepts)(void *owner)) {
    rt_table *cells = &index->cells;
    void *found = NULL;
    /* A long range has more cells than the table has buckets. */
    if (bytes >> LEAST_SCALE > cells->mask) {
        for (rt_entry *entry = NULL; !found && (entry = rt_table_after(cells, entry));)
            found = find_in_cell(RT_CONTAINER(entry, rt_place, entry), data, bytes, accepts);
        return found;
    }
    for (uint64_t scales = index->scales; scales && !found; scales &= scales - 1) {
        int scale = __builtin_ctzll(scales);
        uint64_t first = (uintptr_t)data >> scale, last = ((uintptr_t)data + bytes) >> scale;
        for (uint64_t cell = first - (first > 0); cell <= last && !found; cell++)
            found = find_in_cell(rt_place_first(cells, key_of(scale, cell)), data, bytes, accepts);
    }
    return found;
}
