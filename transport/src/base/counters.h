/* The process's counters of payload bytes, which rt_counter_at shows. All of this is thread-safe.
 */
#ifndef RT_BASE_COUNTERS_H
#define RT_BASE_COUNTERS_H

#include <rt/channel.h>

/* Providers and NICs have a group of one counter for each of these. */
typedef enum rt_traffic {
    RT_SENT,
    RT_RECEIVED,
    RT_READ, /* from a peer's memory, without its processor */
    RT_WRITTEN,
    RT_TRAFFIC_KINDS
} rt_traffic;

#define RT_COUNTER_GROUPS 64
#define RT_COUNTER_SHARDS 16

typedef struct rt_counter_shard {
    _Alignas(128) _Atomic uint64_t copied;
    _Atomic uint64_t groups[RT_COUNTER_GROUPS + 1][RT_TRAFFIC_KINDS]; /* the last is never shown */
} rt_counter_shard;

extern rt_counter_shard rt_counter_shards[RT_COUNTER_SHARDS];

static inline unsigned rt_provider_counters(rt_provider provider) {
    return (unsigned)__builtin_ctz(provider);
}

/* The group with this name, such as "verbs.mlx5_0:1", which is added if it is new. */
unsigned rt_counters_named(const char *name);

/* The stack's address tells threads apart, so that they seldom share a cache line. */
static inline rt_counter_shard *rt_own_counters(void) {
    uint64_t stack = (uintptr_t)__builtin_frame_address(0) >> 16;
    return &rt_counter_shards[(stack * 0x9e3779b97f4a7c15 >> 32) % RT_COUNTER_SHARDS];
}

static inline void rt_count(unsigned group, rt_traffic traffic, uint64_t bytes) {
    atomic_fetch_add_explicit(&rt_own_counters()->groups[group][traffic], bytes,
                              memory_order_relaxed);
}

#endif
