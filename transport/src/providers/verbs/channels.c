/* Opening channels, collecting what they have finished, and replacing those that fail. */
#include "verbs.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Large enough that a work request's cost vanishes, and small enough to spread evenly. */
#define STRIPE_BYTES ((size_t)256 << 10)

#define FIRST_BACKOFF_NS 1000000000LL
#define MAX_BACKOFF_DOUBLINGS 6

/* An op may fail once on each rail. After that, the op itself is taken to be at fault. */
#define MAX_FAULTS (VERBS_MAX_RAILS + 1)

static void record_channel_failure(verbs_endpoint *endpoint) {
    if (endpoint->give_up_time == 0)
        snprintf(endpoint->last_failure, sizeof endpoint->last_failure, "%s", rt_last_error());
}

static void open_channel(verbs_endpoint *endpoint, verbs_channel *channel) {
    if (rt_verbs_qp_open(&channel->qp, VERBS_CHANNEL_DEPTH) != RT_OK) {
        record_channel_failure(endpoint);
        rt_verbs_qp_close(&channel->qp); /* and ask even so: the listener must close its end */
    }
    verbs_packet query = {
        .kind = VERBS_OPEN_CHANNEL,
        .end = {.channel = (uint32_t)(channel - endpoint->channels), .nic = channel->rail.remote}};
    rt_verbs_qp_describe(&channel->qp, &query.end);
    channel->state = VERBS_CHANNEL_OPENING;
    rt_verbs_ask(endpoint, &query);
}

rt_status rt_verbs_channels_create(verbs_endpoint *endpoint, const verbs_ports *remote) {
    verbs_listener *listener = endpoint->listener;
    verbs_ports local;
    rt_verbs_list_ports(listener, &local);
    uint8_t distance[VERBS_MAX_NICS] = {0};
    VERBS_EACH_NIC(nic, local.nics) {
        distance[nic] = rt_verbs_distance(rt_verbs_nic(nic), endpoint->node);
    }
    verbs_rail rails[VERBS_MAX_RAILS];
    size_t rail_count = rt_verbs_choose_rails(&local, remote, distance, rails);
    if (rail_count == 0)
        return rt_fail(RT_NOT_SUPPORTED,
                       "none of its NICs is of a kind with ours: InfiniBand, RoCE v1, or RoCE v2 "
                       "over IPv4 or IPv6 (see MESHCOMMS_VERBS_DEVICES and _GID_INDEX)");
    size_t count =
        rail_count * (size_t)rt_transport_settings(listener->transport)->verbs_queue_pairs;
    endpoint->channels = calloc(count, sizeof *endpoint->channels);
    if (!endpoint->channels)
        return rt_fail(RT_OUT_OF_MEMORY, "no memory for an endpoint's queue pairs");
    endpoint->max_op_bytes = STRIPE_BYTES;
    while (endpoint->channel_count < count) {
        verbs_rail rail = rails[endpoint->channel_count % rail_count];
        verbs_channel *channel = &endpoint->channels[endpoint->channel_count++];
        *channel = (verbs_channel){
            .qp = {.iface = listener->ifaces[rail.local], .endpoint = endpoint}, .rail = rail};
        rt_list_init(&channel->ops);
        if (local.at[rail.local].max_message < endpoint->max_op_bytes)
            endpoint->max_op_bytes = local.at[rail.local].max_message;
        if (remote->at[rail.remote].max_message < endpoint->max_op_bytes)
            endpoint->max_op_bytes = remote->at[rail.remote].max_message;
        open_channel(endpoint, channel);
    }
    return RT_OK;
}

static void back_off(verbs_endpoint *endpoint, verbs_channel *channel) {
    rt_verbs_qp_close(&channel->qp);
    if (channel->backoffs == 0)
        rt_log(RT_LOG_INFO, "a queue pair to peer %016" PRIx64 " is out of use: %s",
               endpoint->core->peer.id, endpoint->last_failure);
    channel->state = VERBS_CHANNEL_BACKOFF;
    channel->retry_time = rt_now() + (FIRST_BACKOFF_NS << channel->backoffs);
    channel->backoffs += channel->backoffs < MAX_BACKOFF_DOUBLINGS;
    rt_verbs_wake_by(endpoint, channel->retry_time);
}

void rt_verbs_channels_retry(verbs_endpoint *endpoint) {
    for (verbs_channel *channel = endpoint->channels;
         channel && channel < endpoint->channels + endpoint->channel_count; channel++) {
        if (channel->state == VERBS_CHANNEL_BACKOFF && channel->retry_time <= rt_now())
            open_channel(endpoint, channel);
        else if (channel->state == VERBS_CHANNEL_BACKOFF)
            rt_verbs_wake_by(endpoint, channel->retry_time);
    }
}

/* Writes and reads can safely be repeated, but a signal cannot: so the listener counts them. */
static void finish_arrived_signals(verbs_endpoint *endpoint) {
    RT_EACH(node, &endpoint->waiting_ops) {
        verbs_op *op = RT_CONTAINER(node, verbs_op, node);
        bool has_arrived = op->signal_number > 0 && op->signal_number <= endpoint->credit.signals;
        op->signal_number = 0;
        if (has_arrived)
            rt_verbs_op_finish(endpoint, op);
    }
}

static rt_status end_fence(verbs_endpoint *endpoint, verbs_channel *channel) {
    channel->is_fencing = false;
    endpoint->fences--;
    if (channel != endpoint->signal_channel)
        return RT_OK;
    if (endpoint->credit.signals < endpoint->signals_confirmed)
        return rt_fail(RT_PEER_FAILED, "its NIC failed, and lost messages that it had accepted");
    finish_arrived_signals(endpoint);
    endpoint->signals_posted = endpoint->signals_confirmed = endpoint->credit.signals;
    endpoint->signal_channel = NULL;
    return RT_OK;
}

/* A write of no bytes needs no rkey. */
static void probe(verbs_channel *channel) {
    struct ibv_send_wr empty = {.opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED};
    rt_verbs_qp_post(&channel->qp, &empty, 1);
}

rt_status rt_verbs_channel_opened(verbs_endpoint *endpoint, const verbs_packet *answer) {
    if (answer->end.channel >= endpoint->channel_count ||
        endpoint->channels[answer->end.channel].state != VERBS_CHANNEL_OPENING)
        return rt_verbs_fail_protocol();
    verbs_channel *channel = &endpoint->channels[answer->end.channel];
    rt_status status = channel->is_fencing ? end_fence(endpoint, channel) : RT_OK;
    if (status != RT_OK)
        return status;
    if (channel->qp.handle) {
        status = answer->end.number != 0
                     ? rt_verbs_qp_connect(&channel->qp, &answer->end)
                     : rt_fail(RT_PEER_FAILED, "at the peer, %s", answer->reason);
        if (status != RT_OK)
            record_channel_failure(endpoint);
    }
    if (channel->qp.handle && status == RT_OK)
        channel->state = VERBS_CHANNEL_PROBING;
    else
        back_off(endpoint, channel);
    return RT_OK;
}

static void finish_succeeded(verbs_endpoint *endpoint, verbs_channel *channel) {
    RT_EACH(node, &channel->ops) {
        verbs_op *op = RT_CONTAINER(node, verbs_op, node);
        if (op->send_number > channel->qp.succeeded)
            return;
        if (op->block && op->kind == VERBS_OP_READ)
            memcpy(op->run.local, op->block, op->run.bytes);
        if (op->signal_number > 0)
            endpoint->signals_confirmed = op->signal_number;
        rt_verbs_unplace(endpoint, channel, op);
        rt_verbs_op_finish(endpoint, op);
    }
}

/* Puts the channel's unfinished ops before those that wait already, which keeps signals in order.
 * Returns the one that the NIC blames, if any. */
static verbs_op *stop_channel(verbs_endpoint *endpoint, verbs_channel *channel) {
    channel->qp.iface->sends -= channel->unposted;
    channel->unposted = 0;
    rt_verbs_qp_close(&channel->qp);
    finish_succeeded(endpoint, channel);
    verbs_op *blamed = NULL;
    rt_list *first_waiting = endpoint->waiting_ops.next;
    RT_EACH(node, &channel->ops) {
        verbs_op *op = RT_CONTAINER(node, verbs_op, node);
        blamed = op->send_number == channel->qp.failed ? op : blamed;
        rt_verbs_unplace(endpoint, channel, op);
        rt_list_append(first_waiting, node);
    }
    return blamed;
}

void rt_verbs_channels_stop(verbs_endpoint *endpoint) {
    for (size_t i = 0; i < endpoint->channel_count; i++)
        stop_channel(endpoint, &endpoint->channels[i]);
    finish_arrived_signals(endpoint);
}

static verbs_op *replace_channel(verbs_endpoint *endpoint, verbs_channel *channel) {
    verbs_op *blamed = stop_channel(endpoint, channel);
    channel->is_fencing = true;
    endpoint->fences++;
    open_channel(endpoint, channel);
    return blamed;
}

static bool is_refusal(enum ibv_wc_status failure) {
    return failure == IBV_WC_REM_ACCESS_ERR || failure == IBV_WC_LOC_PROT_ERR;
}

/* The usual cause is a stale key, even after a timeout, since a NIC reports an access error only
 * once. Asking for the key again gets the peer's own reason. */
static rt_status handle_failed_op(verbs_endpoint *endpoint, verbs_op *op, bool is_refused,
                                  const char *reason) {
    if (op->run.piece)
        rt_verbs_keys_forget(&endpoint->rkey_cache, op->run.piece->remote.key);
    if (++op->faults > MAX_FAULTS)
        return rt_fail(RT_PEER_FAILED,
                       "%s again and again, though empty packets pass (does every switch allow "
                       "the NICs' MTU?)",
                       reason);
    if (is_refused && op->kind == VERBS_OP_FRAME) /* a message cannot go on without it */
        return rt_fail(RT_SYSTEM_ERROR, "%s for a message's buffer", reason);
    if (is_refused && op->was_refused)
        rt_verbs_op_fail(endpoint, op,
                         rt_fail(RT_ACCESS_DENIED, "%s (is the buffer mapped read-only?)", reason));
    else
        op->was_refused = is_refused;
    return RT_OK;
}

static void describe_failure(verbs_endpoint *endpoint, const verbs_channel *channel) {
    const verbs_nic *nic = channel->qp.iface->nic;
    rt_fail(RT_PEER_FAILED, "%s:%u reports \"%s\"", nic->name, nic->port_number,
            rt_ibv.wc_status_str(channel->qp.failure));
    record_channel_failure(endpoint);
}

static rt_status recover(verbs_endpoint *endpoint, verbs_channel *channel) {
    bool was_refused = is_refusal(channel->qp.failure);
    describe_failure(endpoint, channel);
    char reason[sizeof endpoint->last_failure];
    memcpy(reason, endpoint->last_failure, sizeof reason);
    rt_log(was_refused ? RT_LOG_DEBUG : RT_LOG_WARN,
           "%s on the way to peer %016" PRIx64 "; its transfers move to other queue pairs", reason,
           endpoint->core->peer.id);
    verbs_op *blamed = replace_channel(endpoint, channel);
    /* Treat the rail's other channels as failed too, since each would take as long again to time
     * out. */
    for (size_t i = 0; !was_refused && i < endpoint->channel_count; i++) {
        verbs_channel *other = &endpoint->channels[i];
        if (other->state == VERBS_CHANNEL_WORKING && other->rail.local == channel->rail.local &&
            other->rail.remote == channel->rail.remote)
            replace_channel(endpoint, other);
    }
    return blamed ? handle_failed_op(endpoint, blamed, was_refused, reason) : RT_OK;
}

static void collect_probe(verbs_endpoint *endpoint, verbs_channel *channel) {
    verbs_iface *iface = channel->qp.iface;
    if (channel->qp.failure != IBV_WC_SUCCESS) {
        describe_failure(endpoint, channel);
        back_off(endpoint, channel);
    } else if (channel->qp.succeeded > 0) {
        channel->state = VERBS_CHANNEL_WORKING;
        channel->backoffs = 0;
    } else if (channel->qp.posted == 0 && iface->sends < iface->max_sends) {
        probe(channel);
    }
}

rt_status rt_verbs_channels_collect(verbs_endpoint *endpoint) {
    bool has_hope = endpoint->channel_count == 0 || endpoint->give_up_time != 0;
    for (size_t i = 0; i < endpoint->channel_count; i++) {
        verbs_channel *channel = &endpoint->channels[i];
        if (channel->state == VERBS_CHANNEL_PROBING)
            collect_probe(endpoint, channel);
        finish_succeeded(endpoint, channel);
        if (channel->state == VERBS_CHANNEL_WORKING && channel->qp.failure != IBV_WC_SUCCESS &&
            endpoint->give_up_time == 0) {
            rt_status status = recover(endpoint, channel);
            if (status != RT_OK)
                return status;
        }
        has_hope |= channel->backoffs == 0;
    }
    if (has_hope)
        return RT_OK;
    return rt_fail(RT_PEER_FAILED,
                   "no NIC reaches it: %s (check the links, MESHCOMMS_VERBS_DEVICES and "
                   "MESHCOMMS_VERBS_GID_INDEX)",
                   endpoint->last_failure);
}
