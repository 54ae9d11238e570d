#include "core/messages.h"

#include <stdlib.h>
#include <sys/mman.h>

#define MAX_BLOCK_BYTES ((size_t)256 << 10) /* a block's copy and its read overlap the next's */
#define MIN_BLOCK_BYTES ((size_t)16 << 10)
#define MIN_BLOCKS 8
#define MAX_OWN_POOLS 16

static rt_memory *map_and_register(const rt_provider_ops *provider, size_t bytes) {
    char *data = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (data == MAP_FAILED)
        return NULL;
    madvise(data, bytes, MADV_DONTFORK); /* or each fork would copy it */
    rt_memory *memory = NULL;
    if (rt_register_own(provider, data, bytes, &memory) != RT_OK)
        munmap(data, bytes);
    return memory;
}

/* It is smaller if the locked-memory limit demands that. */
static rt_pool *create(const rt_provider_ops *provider, size_t most) {
    size_t block_bytes = MAX_BLOCK_BYTES;
    while (block_bytes > MIN_BLOCK_BYTES && most / block_bytes < MIN_BLOCKS)
        block_bytes /= 2;
    size_t count = most / block_bytes;
    rt_pool *pool = calloc(1, sizeof *pool + count * sizeof(rt_block));
    if (!pool)
        return NULL;
    while (count >= 2 && !(pool->memory = map_and_register(provider, count * block_bytes))) {
        if (count <= MIN_BLOCKS && block_bytes > MIN_BLOCK_BYTES)
            block_bytes /= 2;
        else
            count /= 2;
    }
    if (!pool->memory) {
        rt_log(RT_LOG_INFO, "with no staging pool, long messages are sent as short ones are");
        return pool;
    }
    pool->block_bytes = block_bytes;
    pool->count = pool->free_count = count;
    rt_list_init(&pool->free);
    for (size_t i = 0; i < count; i++) {
        pool->blocks[i] = (rt_block){.pool = pool, .data = pool->memory->data + i * block_bytes};
        rt_list_append(&pool->free, &pool->blocks[i].node);
    }
    return pool;
}

/* Whoever has a pool's key can read all of it. So a job's ranks share one, and any other peer has
 * its own. */
rt_pool *rt_pool_for(const rt_sender *sender) {
    rt_connection *connection = sender->endpoint->connection;
    rt_transport *transport = connection->transport;
    bool is_shared = sender->kind == RT_KIND_NAMED;
    rt_pool **pool = is_shared ? &transport->pools[rt_provider_counters(connection->provider->id)]
                               : &connection->pool;
    if (!*pool && (is_shared || transport->own_pools < MAX_OWN_POOLS)) {
        *pool = create(connection->provider, connection->pool_bytes / (is_shared ? 1 : 4));
        transport->own_pools += *pool && !is_shared;
    }
    return *pool && (*pool)->memory ? *pool : NULL;
}

/* The block that was freed last is the likeliest to be in the cache. */
rt_block *rt_pool_take(rt_pool *pool, size_t reserve) {
    if (pool->free_count <= reserve)
        return NULL;
    rt_block *block = RT_CONTAINER(pool->free.previous, rt_block, node);
    rt_list_remove(&block->node);
    pool->free_count--;
    return block;
}

void rt_pool_return(rt_block *block) {
    rt_list_move(&block->node, &block->pool->free);
    block->pool->free_count++;
}

void rt_pool_free(rt_pool *pool) {
    if (pool && pool->memory && rt_deregister_own(pool->memory) == RT_OK)
        munmap(pool->blocks[0].data, pool->count * pool->block_bytes);
    free(pool);
}
