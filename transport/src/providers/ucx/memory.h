/* Registrations as UCX sees them, and who holds their keys.
 *
 * Over TCP and shared memory, UCX stores wherever a peer says, and on a NIC a stale key breaks the
 * connection. So a peer caches UCX's rkey, checks its own accesses, and releases the rkey when it
 * is revoked or idle. rt_deregister revokes it from every holder, and cuts off a peer that does not
 * answer. */
#ifndef RT_UCX_MEMORY_H
#define RT_UCX_MEMORY_H

#include "core/registry.h"
#include "library.h"

typedef struct ucx_listener ucx_listener;

/* A registration is mapped when UCX first needs it. The caller holds the context. Any thread. */
rt_status rt_ucx_map(ucp_context_h context, rt_memory *memory, ucp_mem_h *handle);
void rt_ucx_unmap_all(void);

typedef struct ucx_holder {
    rt_list node;
    rt_transport *transport;
    ucx_listener *listener;
} ucx_holder;

/* Between these two, rt_deregister waits. The first needs the memory pinned. */
void rt_ucx_holder_add(rt_memory *memory, ucx_holder *holder);
void rt_ucx_holder_remove(ucx_holder *holder);

rt_status rt_ucx_add_memory(rt_memory *memory, void **attachment);
rt_status rt_ucx_remove_memory(rt_memory *memory, void *attachment);

#endif
