/* A registration's memory regions, one on each card in use. All of this is thread-safe. */
#ifndef RT_VERBS_REGIONS_H
#define RT_VERBS_REGIONS_H

#include "cards.h"
#include "core/registry.h"
#include "wire.h"

typedef struct verbs_regions {
    _Atomic verbs_cards cards; /* only grows, and publishes `on` */
    struct ibv_mr *on[VERBS_MAX_CARDS];
    uint64_t shift; /* from the program's addresses to the cards' */
    int node;       /* NUMA, or -1 */
    rt_memory *memory;
    rt_list listed;
} verbs_regions;

/* NULL if no card can reach the memory, or if there is no registration. */
static inline verbs_regions *rt_verbs_regions(const rt_memory *memory) {
    return memory ? rt_memory_attachment(memory, RT_PROVIDER_VERBS) : NULL;
}

static inline verbs_cards rt_verbs_cards_of(const rt_memory *memory) {
    verbs_regions *regions = rt_verbs_regions(memory);
    return regions ? atomic_load_explicit(&regions->cards, memory_order_acquire) : 0;
}

rt_status rt_verbs_add_memory(rt_memory *memory, void **attachment);
rt_status rt_verbs_remove_memory(rt_memory *memory, void *attachment);

/* A transport begins or ceases to use these cards. Host memory is pinned only once one does. */
void rt_verbs_regions_enlist(verbs_cards cards);
void rt_verbs_regions_dismiss(verbs_cards cards);

/* Checks a peer's access, and gives it the keys of our `cards`. */
rt_status rt_verbs_grant(const verbs_access *access, verbs_cards cards, verbs_keys *keys);

#endif
