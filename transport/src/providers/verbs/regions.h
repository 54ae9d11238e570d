/* A registration's memory regions, one on each NIC in use. All of this is thread-safe. */
#ifndef RT_VERBS_REGIONS_H
#define RT_VERBS_REGIONS_H

#include "core/registry.h"
#include "nics.h"
#include "wire.h"

typedef struct verbs_regions {
    _Atomic verbs_nic_set nics; /* only grows, and publishes `on` */
    struct ibv_mr *on[VERBS_MAX_NICS];
    uint64_t shift; /* from the program's addresses to the NICs' */
    uint8_t distance[VERBS_MAX_NICS];
    rt_memory *memory;
    rt_list listed;
} verbs_regions;

/* NULL if no NIC can reach the memory, or if there is no registration. */
static inline verbs_regions *rt_verbs_regions(const rt_memory *memory) {
    return memory ? rt_memory_attachment(memory, RT_PROVIDER_VERBS) : NULL;
}

static inline verbs_nic_set rt_verbs_nics_of(const rt_memory *memory) {
    verbs_regions *regions = rt_verbs_regions(memory);
    return regions ? atomic_load_explicit(&regions->nics, memory_order_acquire) : 0;
}

rt_status rt_verbs_add_memory(rt_memory *memory, void **attachment);
rt_status rt_verbs_remove_memory(rt_memory *memory, void *attachment);

/* A transport begins or ceases to use these NICs. Host memory is pinned only once one does. */
void rt_verbs_regions_add_nics(verbs_nic_set nics);
void rt_verbs_regions_remove_nics(verbs_nic_set nics);

/* What a peer needs to reach the memory through our `nics`. False if none of them can. */
bool rt_verbs_describe_memory(const rt_memory *memory, verbs_nic_set nics, verbs_key *key);

#endif
