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
#define RT_COPY_SLOTS 128

/* The last group is never shown. */
extern _Atomic uint64_t rt_counters[RT_COUNTER_GROUPS + 1][RT_TRAFFIC_KINDS];

/* An atomic addition would add a third to a short read or write on shm. So those count in a slot
 * that belongs to a page of the stack, and so to one thread at a time. */
typedef struct rt_copy_slot {
    _Alignas(64) _Atomic uintptr_t page;
    _Atomic uint64_t bytes[2]; /* read, written */
} rt_copy_slot;

extern rt_copy_slot rt_copy_slots[RT_COPY_SLOTS] __attribute__((visibility("hidden")));

static inline unsigned rt_provider_counters(rt_provider provider) {
    return (unsigned)__builtin_ctz(provider);
}

/* The group with this name, such as "verbs.mlx5_0:1", which is added if it is new. */
unsigned rt_counters_named(const char *name);

static inline void rt_count(unsigned group, rt_traffic traffic, uint64_t bytes) {
    atomic_fetch_add_explicit(&rt_counters[group][traffic], bytes, memory_order_relaxed);
}

void rt_count_shm_unowned(rt_copy_slot *slot, uintptr_t page, bool write, uint64_t bytes);

static inline __attribute__((always_inline)) void rt_count_shm(bool write, uint64_t bytes) {
    uintptr_t page = (uintptr_t)__builtin_frame_address(0) >> 12;
    rt_copy_slot *slot = &rt_copy_slots[(page ^ page >> 11) % RT_COPY_SLOTS];
    uint64_t before = atomic_load_explicit(&slot->bytes[write], memory_order_relaxed);
    if (__builtin_expect(atomic_load_explicit(&slot->page, memory_order_relaxed) == page, 1))
        atomic_store_explicit(&slot->bytes[write], before + bytes, memory_order_relaxed);
    else
        rt_count_shm_unowned(slot, page, write, bytes);
}

#endif
