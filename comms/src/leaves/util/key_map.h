/* A hash table from 64-bit hashes to numbers, for finding what has been seen before. */
#ifndef MC_LEAVES_UTIL_KEY_MAP_H
#define MC_LEAVES_UTIL_KEY_MAP_H

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

typedef struct mc_key_slot {
    uint64_t key;
    size_t number; /* plus 1; 0: the slot is free */
} mc_key_slot;

/* It starts as zeros, and the caller frees `slots`. */
typedef struct mc_key_map {
    mc_key_slot *slots;
    size_t count, capacity;
} mc_key_map;

static inline mc_key_slot *mc_key_slot_of(const mc_key_map *map, uint64_t key) {
    size_t at = key & (map->capacity - 1);
    while (map->slots[at].number && map->slots[at].key != key)
        at = (at + 1) & (map->capacity - 1);
    return &map->slots[at];
}

/* Numbers the keys from 0, in the order in which they first come. False if out of memory. */
static inline bool mc_number_key(mc_key_map *map, uint64_t key, size_t *number) {
    if (2 * map->count >= map->capacity) {
        size_t capacity = map->capacity ? 2 * map->capacity : 16;
        mc_key_map larger = {calloc(capacity, sizeof(mc_key_slot)), map->count, capacity};
        if (!larger.slots)
            return false;
        for (size_t i = 0; i < map->capacity; i++)
            if (map->slots[i].number)
                *mc_key_slot_of(&larger, map->slots[i].key) = map->slots[i];
        free(map->slots);
        *map = larger;
    }
    mc_key_slot *slot = mc_key_slot_of(map, key);
    if (!slot->number)
        *slot = (mc_key_slot){key, ++map->count};
    *number = slot->number - 1;
    return true;
}

#endif
