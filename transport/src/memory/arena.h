/* The arena: one sparse memfd a process. Its first 64 MiB are the directory of registrations.
 * Extent k has the next 64 MiB << k bytes, so that an offset's top bit names its extent. */
#ifndef RT_ARENA_H
#define RT_ARENA_H

#include <rt/system.h>

#define RT_FIRST_EXTENT_BITS 26
#define RT_EXTENTS 20
#define RT_DIRECTORY_BYTES ((uint64_t)1 << RT_FIRST_EXTENT_BITS)

/* Also the extent's offset. */
static inline uint64_t rt_extent_bytes(unsigned extent) {
    return RT_DIRECTORY_BYTES << extent;
}

/* RT_EXTENTS or more if the offset lies in none. */
static inline unsigned rt_extent_of(uint64_t offset) {
    return 63U - (unsigned)__builtin_clzll(offset | 1) - RT_FIRST_EXTENT_BITS;
}

typedef struct rt_directory rt_directory;

/* One process's mappings of an arena. Each part is mapped on its first use, and then stays. */
typedef struct rt_arena {
    int fd;
    _Atomic(void *) area; /* see rt_own_area */
    _Atomic(rt_directory *) directory;
    _Atomic(char *) extents[RT_EXTENTS];
} rt_arena;

/* Where the bytes are mapped; NULL if they are not yet, or do not lie within one extent. */
static inline char *rt_arena_mapped(rt_arena *arena, uint64_t offset, uint64_t bytes) {
    unsigned extent = rt_extent_of(offset);
    if (extent >= RT_EXTENTS || bytes > 2 * rt_extent_bytes(extent) - offset)
        return NULL;
    char *base = atomic_load_explicit(&arena->extents[extent], memory_order_acquire);
    return base ? base + (offset - rt_extent_bytes(extent)) : NULL;
}

/* These map what they need. The directory is NULL while the owner has never used its arena. */
rt_status rt_arena_map(rt_arena *arena, uint64_t offset, uint64_t bytes, void **pointer);
rt_status rt_arena_map_directory(rt_arena *arena, rt_directory **directory);

/* Once the owner has called rt_own_area. */
rt_status rt_arena_map_area(rt_arena *arena, void **area);

/* Unmaps and closes a peer's arena. */
void rt_arena_release(rt_arena *arena);

/* This process's arena, made on first use. */
rt_status rt_arena_own(rt_arena **own);
rt_status rt_arena_own_directory(rt_directory **directory);

#endif
