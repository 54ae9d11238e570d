/* Mapping the parts of an arena, ours or a peer's. */
#include "memory/arena.h"

#include "base/descriptor.h"
#include "memory/memfd.h"

#include <rt/host.h>

#include <inttypes.h>
#include <sys/mman.h>

static rt_status map_extent(rt_arena *arena, unsigned extent) {
    uint64_t bytes = rt_extent_bytes(extent);
    void *data;
    rt_status status = rt_memfd_map(arena->fd, bytes, bytes, &data);
    char *none = NULL;
    if (status == RT_OK && !atomic_compare_exchange_strong(&arena->extents[extent], &none, data))
        munmap(data, bytes); /* another thread was faster */
    return status;
}

rt_status rt_arena_map(rt_arena *arena, uint64_t offset, uint64_t bytes, void **pointer) {
    *pointer = rt_arena_mapped(arena, offset, bytes);
    if (*pointer)
        return RT_OK;
    uint64_t file_bytes;
    rt_status status = rt_memfd_bytes(arena->fd, &file_bytes);
    if (status != RT_OK)
        return status;
    unsigned extent = rt_extent_of(offset);
    if (extent >= RT_EXTENTS || bytes > 2 * rt_extent_bytes(extent) - offset ||
        file_bytes < 2 * rt_extent_bytes(extent))
        return rt_fail(RT_OUT_OF_RANGE,
                       "%" PRIu64 " bytes at offset %" PRIu64 " lie outside the peer's arena",
                       bytes, offset);
    status = map_extent(arena, extent);
    *pointer = rt_arena_mapped(arena, offset, bytes);
    return status;
}

rt_status rt_arena_map_directory(rt_arena *arena, rt_directory **directory) {
    *directory = atomic_load(&arena->directory);
    uint64_t file_bytes = 0;
    rt_status status = *directory ? RT_OK : rt_memfd_bytes(arena->fd, &file_bytes);
    if (file_bytes < RT_DIRECTORY_BYTES)
        return status;
    void *data;
    status = rt_memfd_map(arena->fd, 0, RT_DIRECTORY_BYTES, &data);
    if (status != RT_OK)
        return status;
    if (atomic_compare_exchange_strong(&arena->directory, directory, data))
        *directory = data;
    else
        munmap(data, RT_DIRECTORY_BYTES);
    return RT_OK;
}

rt_status rt_arena_map_area(rt_arena *arena, void **area) {
    *area = atomic_load(&arena->area);
    void *data = NULL;
    rt_status status = *area ? RT_OK : rt_memfd_map(arena->fd, 0, RT_AREA_BYTES, &data);
    if (data && atomic_compare_exchange_strong(&arena->area, area, data))
        *area = data;
    else if (data)
        munmap(data, RT_AREA_BYTES);
    return status;
}

void rt_arena_release(rt_arena *arena) {
    if (arena->area)
        munmap(arena->area, RT_AREA_BYTES);
    if (arena->directory)
        munmap(arena->directory, RT_DIRECTORY_BYTES);
    for (unsigned extent = 0; extent < RT_EXTENTS; extent++)
        if (arena->extents[extent])
            munmap(arena->extents[extent], rt_extent_bytes(extent));
    rt_descriptor_close(&arena->fd);
}
