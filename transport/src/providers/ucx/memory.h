/* Registrations as UCX sees them, and who holds their keys.
 *
 * Over TCP and shared memory, UCX stores wherever a peer says, and on a card a stale key breaks the
 * connection. So a peer borrows UCX's key, checks its own accesses, and gives the key back when it
 * is recalled or idle. rt_deregister recalls every loan, and cuts off a peer that does not answer.
 */
#ifndef RT_UCX_MEMORY_H
#define RT_UCX_MEMORY_H

#include "core/registry.h"
#include "library.h"

typedef struct ucx_listener ucx_listener;

/* A registration is mapped when UCX first needs it. The caller holds the context. Any thread. */
rt_status rt_ucx_map(ucp_context_h context, rt_memory *memory, ucp_mem_h *handle);
void rt_ucx_unmap_all(void);

typedef struct ucx_borrower {
    rt_list node;
    rt_transport *transport;
    ucx_listener *listener;
} ucx_borrower;

/* Between these two, rt_deregister waits. The first needs the memory pinned. */
void rt_ucx_borrower_add(rt_memory *memory, ucx_borrower *borrower);
void rt_ucx_borrower_remove(ucx_borrower *borrower);

rt_status rt_ucx_add_memory(rt_memory *memory, void **attachment);
rt_status rt_ucx_remove_memory(rt_memory *memory, void *attachment);

#endif
