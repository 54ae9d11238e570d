/* Arrays on the heap that double as they fill. */
#ifndef MC_LEAVES_UTIL_GROW_H
#define MC_LEAVES_UTIL_GROW_H

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

/* Makes room for `wanted` items in the array at `*pointer`. False if out of memory. */
static inline bool mc_grow(void *pointer, size_t *capacity, size_t wanted, size_t item) {
    if (wanted <= *capacity)
        return true;
    size_t doubled = *capacity < 4 ? 8 : 2 * *capacity;
    size_t larger = wanted > doubled ? wanted : doubled;
    void *items;
    memcpy(&items, pointer, sizeof items);
    items = reallocarray(items, larger, item);
    if (!items)
        return false;
    memcpy(pointer, &items, sizeof items);
    *capacity = larger;
    return true;
}

#endif
