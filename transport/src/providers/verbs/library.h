/* libibverbs, opened at run time. Posting and polling are inline in its header, and need no row. */
#ifndef RT_VERBS_LIBRARY_H
#define RT_VERBS_LIBRARY_H

#include <rt/base.h>

#include <infiniband/verbs.h>

/* Name, symbol, and the symbol's version: most have an older one, with other structures. */
#define VERBS_REQUIRED(X)                                                                          \
    X(get_device_list, ibv_get_device_list, "IBVERBS_1.1")                                         \
    X(free_device_list, ibv_free_device_list, "IBVERBS_1.1")                                       \
    X(open_device, ibv_open_device, "IBVERBS_1.1")                                                 \
    X(close_device, ibv_close_device, "IBVERBS_1.1")                                               \
    X(query_device, ibv_query_device, "IBVERBS_1.1")                                               \
    X(query_port, ibv_query_port, "IBVERBS_1.1")                                                   \
    X(query_gid_table, _ibv_query_gid_table, "IBVERBS_1.11")                                       \
    X(query_pkey, ibv_query_pkey, "IBVERBS_1.1")                                                   \
    X(get_async_event, ibv_get_async_event, "IBVERBS_1.1")                                         \
    X(ack_async_event, ibv_ack_async_event, "IBVERBS_1.1")                                         \
    X(event_type_str, ibv_event_type_str, "IBVERBS_1.1")                                           \
    X(fork_init, ibv_fork_init, "IBVERBS_1.1")                                                     \
    X(alloc_pd, ibv_alloc_pd, "IBVERBS_1.1")                                                       \
    X(dealloc_pd, ibv_dealloc_pd, "IBVERBS_1.1")                                                   \
    X(reg_mr_at, ibv_reg_mr_iova2, "IBVERBS_1.8")                                                  \
    X(dereg_mr, ibv_dereg_mr, "IBVERBS_1.1")                                                       \
    X(create_comp_channel, ibv_create_comp_channel, "IBVERBS_1.0")                                 \
    X(destroy_comp_channel, ibv_destroy_comp_channel, "IBVERBS_1.0")                               \
    X(create_cq, ibv_create_cq, "IBVERBS_1.1")                                                     \
    X(destroy_cq, ibv_destroy_cq, "IBVERBS_1.1")                                                   \
    X(get_cq_event, ibv_get_cq_event, "IBVERBS_1.1")                                               \
    X(ack_cq_events, ibv_ack_cq_events, "IBVERBS_1.1")                                             \
    X(create_srq, ibv_create_srq, "IBVERBS_1.1")                                                   \
    X(destroy_srq, ibv_destroy_srq, "IBVERBS_1.1")                                                 \
    X(create_qp, ibv_create_qp, "IBVERBS_1.1")                                                     \
    X(modify_qp, ibv_modify_qp, "IBVERBS_1.1")                                                     \
    X(destroy_qp, ibv_destroy_qp, "IBVERBS_1.1")                                                   \
    X(create_ah, ibv_create_ah, "IBVERBS_1.1")                                                     \
    X(destroy_ah, ibv_destroy_ah, "IBVERBS_1.1")                                                   \
    X(wc_status_str, ibv_wc_status_str, "IBVERBS_1.1")

/* NULL where the library is older. */
#define VERBS_OPTIONAL(X)                                                                          \
    X(reg_dmabuf_mr, ibv_reg_dmabuf_mr, "IBVERBS_1.12")                                            \
    X(is_fork_initialized, ibv_is_fork_initialized, "IBVERBS_1.13")

#define VERBS_MEMBER(name, symbol, version)                                                        \
    __typeof__(symbol) *name; /* NOLINT(bugprone-macro-parentheses) */
typedef struct verbs_library {
    VERBS_REQUIRED(VERBS_MEMBER)
    VERBS_OPTIONAL(VERBS_MEMBER)
} verbs_library;

/* Filled once rt_verbs_load has succeeded. */
extern verbs_library rt_ibv;

/* Thread-safe. Fails with RT_NOT_SUPPORTED. */
rt_status rt_verbs_load(void);

#endif
