/* Registrations as UCX sees them. Each is mapped when a NIC first needs it. Unmapping it makes the
 * NIC refuse its keys, even those of a peer that has been cut off. */
#ifndef RT_UCX_MEMORY_H
#define RT_UCX_MEMORY_H

#include "core/registry.h"
#include "library.h"

/* NULL if `memory` is, or if it cannot be mapped for that use. The caller holds the context. */
ucp_mem_h rt_ucx_map(ucp_context_h context, const rt_memory *memory, bool will_write);
void rt_ucx_unmap_all(void);

/* Names the locked-memory limit, if there is one. */
rt_status rt_ucx_fail_to_pin(uint64_t bytes, ucs_status_t status);

rt_status rt_ucx_add_memory(rt_memory *memory, void **attachment);
rt_status rt_ucx_remove_memory(rt_memory *memory, void *attachment);

#endif
