/* A cache of freed mc_mem_alloc buffers. A training step asks for the same few sizes every time,
 * and mapping fresh shared pages costs more than the copy that they save. */
#include "leaves/util/error.h"

#include <rt/fork.h>
#include <rt/table.h>

#include <pthread.h>
#include <search.h>
#include <stdlib.h>

typedef struct block {
    rt_list node;   /* in `idle`, or in no list while the block is in use */
    rt_place place; /* in `idle_by_size`, in the same order */
    void *data;
    size_t bytes;
} block;

/* Held across mc_mem_alloc and mc_mem_free, so it comes before every other lock. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *blocks;                  /* a search tree, by address */
static rt_list idle = {&idle, &idle}; /* the least recently freed first */
static rt_table idle_by_size;
static size_t used_bytes, idle_bytes, peak_bytes;

/* A child must not reuse a buffer of its parent's, whose stores would show in it. */
static void forget_in_child(void) {
    pthread_mutex_init(&lock, NULL);
    blocks = NULL;
    rt_list_init(&idle);
    idle_by_size = (rt_table){0};
    used_bytes = idle_bytes = peak_bytes = 0;
}
RT_ON_FORK(forget_in_child)

static int compare_addresses(const void *left, const void *right) {
    uintptr_t a = (uintptr_t)((const block *)left)->data;
    uintptr_t b = (uintptr_t)((const block *)right)->data;
    return (a > b) - (a < b);
}

/* Frees idle blocks until they fit, with `in_use` other bytes, into 1.5 times `peak`. */
static void evict(size_t in_use, size_t peak) {
    while (!rt_list_empty(&idle) && in_use + idle_bytes > peak + peak / 2) {
        block *oldest = RT_CONTAINER(rt_list_take_first(&idle), block, node);
        rt_place_remove(&oldest->place);
        idle_bytes -= oldest->bytes;
        tdelete(oldest, &blocks, compare_addresses);
        mc_mem_free(oldest->data);
        free(oldest);
    }
    if (rt_list_empty(&idle))
        rt_table_free(&idle_by_size);
}

static bool reuse(size_t bytes, void **buffer) {
    const rt_place *oldest = rt_place_first(&idle_by_size, bytes);
    if (!oldest)
        return false;
    block *latest = RT_CONTAINER(oldest->node.previous, block, place.node);
    rt_place_remove(&latest->place);
    rt_list_remove(&latest->node);
    idle_bytes -= bytes;
    *buffer = latest->data;
    return true;
}

static mc_status track(void *data, size_t bytes) {
    block *fresh = malloc(sizeof *fresh), **entry = NULL;
    if (fresh) {
        *fresh = (block){.node = {&fresh->node, &fresh->node}, .data = data, .bytes = bytes};
        entry = tsearch(fresh, &blocks, compare_addresses);
    }
    if (entry && *entry == fresh)
        return MC_OK; /* NOLINT(clang-analyzer-unix.Malloc): the tree holds it */
    free(fresh);
    return entry ? mc_fail(MC_INVALID_ARGUMENT,
                           "mem_pool_alloc: the pool's buffer %p was passed to mc_mem_free", data)
                 : mc_fail(MC_OUT_OF_MEMORY, "no memory to keep track of a pooled buffer");
}

static mc_status allocate(size_t bytes, void **buffer) {
    size_t in_use = used_bytes + bytes;
    evict(in_use, in_use > peak_bytes ? in_use : peak_bytes);
    void *data = NULL;
    mc_status status = mc_mem_alloc(bytes, &data);
    if (status == MC_OK)
        status = mc_mem_private_on_fork(data);
    if (status == MC_OK)
        status = track(data, bytes);
    if (status == MC_OK)
        *buffer = data;
    else
        mc_mem_free(data);
    return status;
}

mc_status mc_mem_pool_alloc(size_t bytes, void **buffer) {
    if (!buffer)
        return mc_fail(MC_INVALID_ARGUMENT, "mem_pool_alloc: buffer is NULL");
    *buffer = NULL;
    if (bytes == 0)
        return MC_OK;
    pthread_mutex_lock(&lock);
    mc_status status = reuse(bytes, buffer) ? MC_OK : allocate(bytes, buffer);
    if (status == MC_OK) {
        used_bytes += bytes;
        peak_bytes = used_bytes > peak_bytes ? used_bytes : peak_bytes;
    }
    pthread_mutex_unlock(&lock);
    return status;
}

mc_status mc_mem_pool_free(void *buffer) {
    pthread_mutex_lock(&lock);
    block **entry = tfind(&(block){.data = buffer}, &blocks, compare_addresses);
    block *freed = entry ? *entry : NULL;
    mc_status status = MC_OK;
    if (!freed) {
        status = mc_mem_free(buffer);
    } else if (!rt_list_empty(&freed->node)) {
        status = mc_fail(MC_INVALID_ARGUMENT, "cannot free %p: it has been freed already", buffer);
    } else {
        used_bytes -= freed->bytes;
        idle_bytes += freed->bytes;
        rt_list_append(&idle, &freed->node);
        rt_place_append(&idle_by_size, &freed->place, freed->bytes);
        evict(used_bytes, peak_bytes);
    }
    pthread_mutex_unlock(&lock);
    return status;
}

void mc_mem_pool_trim(void) {
    pthread_mutex_lock(&lock);
    peak_bytes = 0;
    evict(used_bytes, 0);
    pthread_mutex_unlock(&lock);
}
