/* UCX, opened at run time, and the process's one UCP context. */
#ifndef RT_UCX_LIBRARY_H
#define RT_UCX_LIBRARY_H

#include "fabric.h"

#include <rt/base.h>

#include <ucp/api/ucp.h>

#define UCX_FUNCTIONS(X)                                                                           \
    X(am_recv_data_nbx)                                                                            \
    X(am_send_nbx)                                                                                 \
    X(cleanup)                                                                                     \
    X(config_modify)                                                                               \
    X(config_read)                                                                                 \
    X(config_release)                                                                              \
    X(context_print_info)                                                                          \
    X(dt_create_generic)                                                                           \
    X(dt_destroy)                                                                                  \
    X(ep_close_nbx)                                                                                \
    X(ep_create)                                                                                   \
    X(ep_flush_nbx)                                                                                \
    X(ep_print_info)                                                                               \
    X(ep_rkey_unpack)                                                                              \
    X(get_nbx)                                                                                     \
    X(get_version)                                                                                 \
    X(init_version)                                                                                \
    X(mem_map)                                                                                     \
    X(mem_unmap)                                                                                   \
    X(put_nbx)                                                                                     \
    X(request_check_status)                                                                        \
    X(request_free)                                                                                \
    X(rkey_buffer_release)                                                                         \
    X(rkey_destroy)                                                                                \
    X(rkey_pack)                                                                                   \
    X(worker_arm)                                                                                  \
    X(worker_create)                                                                               \
    X(worker_destroy)                                                                              \
    X(worker_get_efd)                                                                              \
    X(worker_progress)                                                                             \
    X(worker_query)                                                                                \
    X(worker_release_address)                                                                      \
    X(worker_set_am_recv_handler)

typedef struct ucx_functions {
#define UCX_SLOT(name) __typeof__(ucp_##name) *name; /* NOLINT(bugprone-macro-parentheses) */
    UCX_FUNCTIONS(UCX_SLOT)
#undef UCX_SLOT
} ucx_functions;

/* rt_ucp.put_nbx is ucp_put_nbx, for whoever holds the context. */
extern ucx_functions rt_ucp;

/* Whether UCX is installed and usable in this process. It loads nothing. */
rt_status rt_ucx_check(void);

typedef struct ucx_context {
    ucp_context_h handle;
    ucx_transports has;
    size_t tcp_packet_bytes; /* that are sure to fit in one of UCX's TCP segments, or 0 */

    /* UCX 1.13 aborts if a peer leaves while our answer to its wire-up request waits for a TCP
     * connection. Short messages need no wire-up, so where every packet can be one, it must. */
    bool avoids_wireup;
} ucx_context;

/* The first holder loads UCX and makes the context. Once the last releases it, UCX has no thread,
 * descriptor or pinned page left, and a forked child may use it again. */
rt_status rt_ucx_context_hold(const ucx_context **context);
void rt_ucx_context_release(void);

/* The lanes that UCX has chosen for an endpoint. */
ucx_lanes rt_ucx_lanes_of(ucp_ep_h ep);

/* UCX's name for the status, and the error that it last logged on this thread, if any. The text is
 * valid until this thread's next call. */
const char *rt_ucx_explain(ucs_status_t status);

#endif
