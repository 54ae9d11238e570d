/* The life of a reliable connected queue pair. */
#include "verbs.h"

#include <errno.h>
#include <sched.h>
#include <string.h>

#define RETRIES 6          /* Soft-RoCE takes 7 to mean "for ever" */
#define RETRY_FOR_EVER 7   /* when the receiver has no frame free; the call's deadline bounds it */
#define NOT_READY_PAUSE 10 /* 0.32 ms */
#define DRAIN_NS 1000000000

static uint32_t least(uint32_t one, uint32_t other) {
    return one < other ? one : other;
}

static const rt_settings *settings_of(const verbs_qp *qp) {
    return rt_transport_settings(qp->iface->listener->transport);
}

/* No query tells how much inline data a NIC takes, so ask for less until it agrees. */
static rt_status create(verbs_qp *qp, uint32_t depth) {
    verbs_iface *iface = qp->iface;
    for (uint32_t bytes = iface->inline_bytes;; bytes = bytes > 32 ? bytes / 2 : 0) {
        struct ibv_qp_init_attr shape = {
            .send_cq = iface->completions,
            .recv_cq = iface->completions,
            .srq = iface->receives,
            .cap = {.max_send_wr = depth, .max_send_sge = 1, .max_inline_data = bytes},
            .qp_type = IBV_QPT_RC};
        qp->handle = rt_ibv.create_qp(iface->nic->domain, &shape);
        if (qp->handle) {
            qp->depth = depth;
            qp->inline_bytes = iface->inline_bytes = bytes;
            return RT_OK;
        }
        if (bytes == 0)
            return rt_verbs_fail_pinning(errno, iface->nic, "create a queue pair");
    }
}

static rt_status modify(verbs_qp *qp, struct ibv_qp_attr *attributes, int mask, const char *what) {
    int error = rt_ibv.modify_qp(qp->handle, attributes, mask | IBV_QP_STATE);
    return error == 0 ? RT_OK : rt_fail_errno(error, "%s cannot %s", qp->iface->nic->name, what);
}

rt_status rt_verbs_qp_open(verbs_qp *qp, uint32_t depth) {
    verbs_iface *iface = qp->iface;
    *qp = (verbs_qp){.iface = iface, .endpoint = qp->endpoint, .link = qp->link};
    /* Random, so that late packets of an earlier queue pair with this number are refused. */
    rt_status status = rt_random(&qp->first_packet, sizeof qp->first_packet);
    qp->first_packet &= 0xffffff;
    if (status == RT_OK)
        status = create(qp, least(depth, (uint32_t)iface->nic->limits.max_qp_wr));
    if (status != RT_OK)
        return status;
    rt_list_append(&iface->queue_pairs[qp->handle->qp_num % VERBS_QP_BUCKETS], &qp->bucket_node);
    /* Only the side that has shown the secret may reach the other's memory. */
    struct ibv_qp_attr initial = {
        .qp_state = IBV_QPS_INIT,
        .port_num = iface->nic->port_number,
        .qp_access_flags = qp->link ? IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE : 0};
    return modify(qp, &initial, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
                  "initialise a queue pair");
}

verbs_qp *rt_verbs_qp_find(verbs_iface *iface, uint32_t number) {
    RT_EACH(node, &iface->queue_pairs[number % VERBS_QP_BUCKETS]) {
        verbs_qp *qp = RT_CONTAINER(node, verbs_qp, bucket_node);
        if (qp->handle->qp_num == number)
            return qp;
    }
    return NULL;
}

void rt_verbs_qp_describe(const verbs_qp *qp, verbs_channel_end *end) {
    end->number = qp->handle ? qp->handle->qp_num : 0;
    end->first_packet = qp->first_packet;
    end->port = qp->iface->port;
}

static struct ibv_ah_attr route_to(const verbs_qp *qp, const verbs_port *other) {
    const verbs_iface *iface = qp->iface;
    struct ibv_ah_attr route = {.sl = (uint8_t)settings_of(qp)->verbs_service_level,
                                .port_num = iface->nic->port_number};
    if (other->fabric == VERBS_INFINIBAND) {
        route.dlid = (uint16_t)other->lid;
        if (!iface->port.needs_route && !other->needs_route &&
            rt_verbs_same_subnet(&iface->port, other))
            return route;
    }
    route.is_global = 1;
    route.grh.sgid_index = iface->gid_index;
    route.grh.hop_limit = UINT8_MAX;
    route.grh.traffic_class = (uint8_t)settings_of(qp)->verbs_traffic_class;
    memcpy(route.grh.dgid.raw, other->gid, sizeof other->gid);
    return route;
}

/* A NIC waits 4.096 us * 2^exponent for an acknowledgement, and 0 would mean for ever. */
static uint8_t timeout_exponent(double seconds_in_all) {
    uint8_t exponent = 1;
    while (exponent < 31 && 4.096e-6 * (RETRIES + 1) * (double)(2ULL << exponent) <= seconds_in_all)
        exponent++;
    return exponent;
}

rt_status rt_verbs_qp_connect(verbs_qp *qp, const verbs_channel_end *other) {
    const verbs_port *own = &qp->iface->port;
    uint8_t reads = (uint8_t)least(own->reads, other->port.reads);
    struct ibv_qp_attr receiving = {.qp_state = IBV_QPS_RTR,
                                    .path_mtu = (enum ibv_mtu)least(own->mtu, other->port.mtu),
                                    .dest_qp_num = other->number,
                                    .rq_psn = other->first_packet,
                                    .max_dest_rd_atomic = reads,
                                    .min_rnr_timer = NOT_READY_PAUSE,
                                    .ah_attr = route_to(qp, &other->port)};
    struct ibv_qp_attr sending = {.qp_state = IBV_QPS_RTS,
                                  .sq_psn = qp->first_packet,
                                  .timeout = timeout_exponent(settings_of(qp)->verbs_retry_time),
                                  .retry_cnt = RETRIES,
                                  .rnr_retry = RETRY_FOR_EVER,
                                  .max_rd_atomic = reads};
    rt_status status = modify(qp, &receiving,
                              IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                                  IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
                              "find a route to the other NIC");
    if (status != RT_OK)
        return status;
    return modify(qp, &sending,
                  IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                      IBV_QP_MAX_QP_RD_ATOMIC,
                  "start a queue pair");
}

void rt_verbs_qp_post(verbs_qp *qp, struct ibv_send_wr *sends, size_t count) {
    for (size_t i = 0; i < count; i++) {
        sends[i].wr_id = qp->posted + i + 1;
        sends[i].next = i + 1 < count ? &sends[i + 1] : NULL;
    }
    struct ibv_send_wr *refused = NULL;
    if (ibv_post_send(qp->handle, sends, &refused) != 0) {
        count = refused ? (size_t)(refused - sends) : count;
        qp->failure = qp->failure != IBV_WC_SUCCESS ? qp->failure : IBV_WC_GENERAL_ERR;
        qp->iface->listener->has_events = true;
    }
    qp->posted += count;
    qp->iface->sends += count;
}

void rt_verbs_qp_set_error(verbs_qp *qp) {
    if (qp->handle)
        rt_ibv.modify_qp(qp->handle, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE);
}

void rt_verbs_qp_close(verbs_qp *qp) {
    if (!qp->handle)
        return;
    rt_verbs_qp_set_error(qp);
    /* A dead NIC flushes nothing, so the wait is bounded, and the queue pair is then destroyed
     * anyway. */
    for (int64_t until = rt_now() + DRAIN_NS; qp->reported < qp->posted && rt_now() < until;)
        if (rt_verbs_reap(qp->iface) == 0)
            sched_yield();
    rt_verbs_reap_all(qp->iface);
    qp->iface->sends -= qp->posted - qp->reported;
    qp->reported = qp->posted;
    rt_list_remove(&qp->bucket_node);
    rt_ibv.destroy_qp(qp->handle);
    qp->handle = NULL;
}
