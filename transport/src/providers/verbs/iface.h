/* What one transport keeps on one NIC, and the queue pairs made there. */
#ifndef RT_VERBS_IFACE_H
#define RT_VERBS_IFACE_H

#include "core/provider.h"
#include "nics.h"
#include "wire.h"

#define VERBS_QP_BUCKETS 256
#define VERBS_MAX_BLOCKS 64

typedef struct verbs_listener verbs_listener;
typedef struct verbs_endpoint verbs_endpoint;
typedef struct verbs_link verbs_link;

/* Which completions will wake the service thread. */
typedef enum verbs_alert {
    VERBS_ALERT_NONE,
    VERBS_ALERT_ARRIVALS, /* and errors */
    VERBS_ALERT_ALL
} verbs_alert;

typedef struct verbs_iface {
    verbs_listener *listener;
    const verbs_nic *nic;
    verbs_port port;
    uint8_t gid_index;
    uint32_t inline_bytes; /* that the NIC has been seen to allow */

    rt_watch watch; /* of comp_channel */
    struct ibv_comp_channel *comp_channel;
    struct ibv_cq *completions;
    verbs_alert alert;
    size_t sends, max_sends; /* not yet reported; bounded, so that completions cannot overflow */
    rt_list queue_pairs[VERBS_QP_BUCKETS];

    /* One registered pool: the shared receive queue's frames, and then blocks for staging. */
    struct ibv_srq *receives;
    struct ibv_mr *pool_region;
    char *pool;
    size_t pool_bytes, frame_count;
    size_t block_bytes, free_block_count;
    char *free_blocks[VERBS_MAX_BLOCKS];
} verbs_iface;

/* Sends are numbered from 1 in the order posted, and complete in that order. */
typedef struct verbs_qp {
    struct ibv_qp *handle; /* NULL while closed */
    verbs_iface *iface;
    rt_list bucket_node;
    verbs_endpoint *endpoint; /* its owner: one of these two */
    verbs_link *link;
    uint32_t first_packet, depth, inline_bytes;
    uint64_t posted;
    uint64_t reported;  /* the last send that the NIC has finished with */
    uint64_t succeeded; /* this and all before it */
    uint64_t failed;    /* the send that met `failure`, or 0 if none is to blame */
    enum ibv_wc_status failure;
} verbs_qp;

/* ---- iface.c ---- */

/* The pool has at most `pool_bytes`, and fewer if the locked-memory limit demands it. */
rt_status rt_verbs_iface_open(verbs_listener *listener, unsigned nic, size_t pool_bytes,
                              verbs_iface **iface);
void rt_verbs_iface_close(verbs_iface *iface);

/* Marks a receive's id, whose other bits are its frame's number. */
#define VERBS_RECEIVE_ID ((uint64_t)1 << 63)
#define VERBS_BATCH 16

/* Hands at most VERBS_BATCH frames to the shared receive queue. Returns an errno. */
int rt_verbs_post_frames(verbs_iface *iface, const uint64_t *ids, size_t count);

/* ---- queue_pair.c ---- */

/* The caller has set `iface` and the owner. */
rt_status rt_verbs_qp_open(verbs_qp *qp, uint32_t depth);
void rt_verbs_qp_describe(const verbs_qp *qp, verbs_channel_end *end);
rt_status rt_verbs_qp_connect(verbs_qp *qp, const verbs_channel_end *other);

/* Numbers and posts a chain, whose last send must be signalled. A failure shows in `failure`. */
void rt_verbs_qp_post(verbs_qp *qp, struct ibv_send_wr *sends, size_t count);

/* Moves it to the error state, in which it neither sends nor accepts anything. */
void rt_verbs_qp_set_error(verbs_qp *qp);

/* Sets the error state, reaps until the NIC has finished with every send and every arrival is in,
 * and then destroys it. Its counters stay. Harmless on one that is closed. */
void rt_verbs_qp_close(verbs_qp *qp);

verbs_qp *rt_verbs_qp_find(verbs_iface *iface, uint32_t number);

/* Limits the share of a resource that an iface's users compete for. Each may hold less than is
 * left, so peers that have stopped answering cannot hold all of it. */
static inline bool rt_verbs_may_take(size_t held, size_t left) {
    return held < left;
}

/* ---- completions.c ---- */

/* Takes one batch of completions, and returns their number. It only records what happened, and ends
 * no request, so it is safe wherever the lock is held. */
size_t rt_verbs_reap(verbs_iface *iface);

/* Takes all that was there when it was called. */
void rt_verbs_reap_all(verbs_iface *iface);

void rt_verbs_iface_arm(verbs_iface *iface);
void rt_verbs_iface_wake(rt_watch *watch, uint32_t events);

#endif
