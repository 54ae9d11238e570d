/* An endpoint's life: connecting, its control connection, its progress, and its end. */
#include "verbs.h"

#include "base/descriptor.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* The socket's end may be seen before the acknowledgements of the last ops. */
#define GRACE_NS 100000000
#define SILENCE_CHECK_NS 1000000000

static bool is_broken(const verbs_endpoint *endpoint) {
    return endpoint->core->status != RT_OK;
}

static void fail(verbs_endpoint *endpoint, rt_status status) {
    char reason[RT_ERROR_BYTES];
    snprintf(reason, sizeof reason, "%s", rt_last_error());
    rt_verbs_channels_stop(endpoint);
    if (rt_list_empty(&endpoint->connecting))
        rt_fail(status, "lost peer %016" PRIx64 ": %s", endpoint->core->peer.id, reason);
    else
        rt_fail(status, "%s", reason);
    rt_endpoint_break(endpoint->core, status);
}

void rt_verbs_make_busy(verbs_endpoint *endpoint) {
    if (rt_list_empty(&endpoint->busy_node))
        rt_list_append(&endpoint->listener->busy_endpoints, &endpoint->busy_node);
}

void rt_verbs_wake_by(verbs_endpoint *endpoint, int64_t when) {
    if (rt_list_empty(&endpoint->timer.node) || when < endpoint->timer.when)
        rt_timer_set(endpoint->listener->transport, &endpoint->timer, when);
}

void rt_verbs_ask(verbs_endpoint *endpoint, verbs_packet *packet) {
    rt_verbs_control_send(&endpoint->control, packet);
    rt_verbs_wake_by(endpoint, rt_now() + SILENCE_CHECK_NS);
}

static bool has_channel_in(const verbs_endpoint *endpoint, verbs_channel_state state) {
    for (size_t i = 0; i < endpoint->channel_count; i++)
        if (endpoint->channels[i].state == state)
            return true;
    return false;
}

static bool has_sends_under_way(const verbs_endpoint *endpoint) {
    for (size_t i = 0; i < endpoint->channel_count; i++)
        if (endpoint->channels[i].op_count > 0 ||
            endpoint->channels[i].state == VERBS_CHANNEL_PROBING)
            return true;
    return false;
}

static rt_status check_peer_is_there(const verbs_endpoint *endpoint) {
    if (endpoint->give_up_time == 0 ||
        (has_sends_under_way(endpoint) && rt_now() < endpoint->give_up_time))
        return RT_OK;
    return rt_fail(RT_PEER_FAILED, "%s", endpoint->last_failure);
}

void rt_verbs_endpoint_collect(verbs_endpoint *endpoint) {
    rt_status status = rt_verbs_channels_collect(endpoint);
    if (status == RT_OK)
        status = check_peer_is_there(endpoint);
    if (status != RT_OK)
        fail(endpoint, status);
    else if (!rt_list_empty(&endpoint->connecting) &&
             has_channel_in(endpoint, VERBS_CHANNEL_WORKING) &&
             !has_channel_in(endpoint, VERBS_CHANNEL_OPENING))
        rt_complete(RT_CONTAINER(endpoint->connecting.next, rt_request, queue), RT_OK);
}

static bool has_work(const verbs_endpoint *endpoint) {
    return !rt_list_empty(&endpoint->jobs) || !rt_list_empty(&endpoint->transfers) ||
           !rt_list_empty(&endpoint->messages) || !rt_list_empty(&endpoint->notifications) ||
           has_sends_under_way(endpoint);
}

void rt_verbs_endpoint_issue(verbs_endpoint *endpoint) {
    /* Until a failed channel's other end has gone, its late packets could land over newer bytes. */
    rt_status status = endpoint->fences > 0 || endpoint->give_up_time != 0 ? RT_PENDING : RT_OK;
    while (status == RT_OK)
        status = rt_list_empty(&endpoint->waiting_ops) ? rt_verbs_cut_next(endpoint)
                                                       : rt_verbs_place_next(endpoint);
    if (status != RT_PENDING) {
        fail(endpoint, status);
        return;
    }
    for (size_t i = 0; i < endpoint->channel_count; i++)
        rt_verbs_post_placed(&endpoint->channels[i]);
    if (!has_work(endpoint))
        rt_list_remove(&endpoint->busy_node);
}

static void take_turn(verbs_endpoint *endpoint) {
    rt_verbs_make_busy(endpoint);
    rt_verbs_endpoint_collect(endpoint);
    if (!is_broken(endpoint))
        rt_verbs_endpoint_issue(endpoint);
    endpoint->listener->has_events = true; /* others may be waiting for what this has freed */
}

void rt_verbs_submit(rt_request *request) {
    verbs_endpoint *endpoint = request->endpoint->state;
    rt_list *queue = request->operation == RT_OP_SEND     ? &endpoint->messages
                     : request->operation == RT_OP_NOTIFY ? &endpoint->notifications
                                                          : &endpoint->transfers;
    rt_list_append(queue, &request->queue);
    rt_verbs_make_busy(endpoint);
    rt_verbs_endpoint_issue(endpoint);
}

static uint64_t greatest(uint64_t one, uint64_t other) {
    return one > other ? one : other;
}

void rt_verbs_take_credit(verbs_endpoint *endpoint, const verbs_credit *credit) {
    verbs_credit *known = &endpoint->credit;
    for (rt_kind kind = 0; kind < RT_KINDS; kind++)
        known->consumed[kind] = greatest(known->consumed[kind], credit->consumed[kind]);
    known->signals = greatest(known->signals, credit->signals);
}

static rt_status handle_packet(verbs_control *control, verbs_packet *packet) {
    verbs_endpoint *endpoint = RT_CONTAINER(control, verbs_endpoint, control);
    rt_verbs_take_credit(endpoint, &packet->credit);
    switch (packet->kind) {
    case VERBS_PORTS:
        return endpoint->channels ? rt_verbs_fail_protocol()
                                  : rt_verbs_channels_create(endpoint, &packet->ports);
    case VERBS_CHANNEL_OPENED:
        return rt_verbs_channel_opened(endpoint, packet);
    case VERBS_KEYS:
        return rt_verbs_keys_answered(endpoint, packet);
    case VERBS_CREDIT:
        return RT_OK;
    default:
        return rt_verbs_fail_protocol();
    }
}

static void begin_to_give_up(verbs_endpoint *endpoint) {
    snprintf(endpoint->last_failure, sizeof endpoint->last_failure, "%s", rt_last_error());
    rt_verbs_control_close(&endpoint->control);
    endpoint->give_up_time = rt_now() + GRACE_NS;
    rt_verbs_wake_by(endpoint, endpoint->give_up_time);
}

static void serve(rt_watch *watch, uint32_t events) {
    (void)events;
    verbs_endpoint *endpoint = RT_CONTAINER(watch, verbs_endpoint, control.watch);
    rt_status status = rt_verbs_control_serve(&endpoint->control, handle_packet);
    if (status == RT_PEER_FAILED)
        begin_to_give_up(endpoint);
    if (status == RT_OK || status == RT_PEER_FAILED)
        take_turn(endpoint);
    else
        fail(endpoint, status);
}

/* The kernel's keep-alive covers only a socket with nothing under way. */
static void check_for_silence(verbs_endpoint *endpoint) {
    double seconds = rt_transport_settings(endpoint->listener->transport)->link_timeout;
    if (rt_net_is_silent(endpoint->control.watch.fd, seconds)) {
        rt_fail(RT_PEER_FAILED, "its host has not answered for %g s (MESHCOMMS_LINK_TIMEOUT)",
                seconds);
        begin_to_give_up(endpoint);
    } else if (!endpoint->channels || endpoint->rkey_cache.unanswered > 0 ||
               has_channel_in(endpoint, VERBS_CHANNEL_OPENING)) {
        rt_verbs_wake_by(endpoint, rt_now() + SILENCE_CHECK_NS);
    }
}

static void wake(rt_timer *timer) {
    verbs_endpoint *endpoint = RT_CONTAINER(timer, verbs_endpoint, timer);
    if (endpoint->give_up_time != 0) {
        rt_verbs_wake_by(endpoint, endpoint->give_up_time);
    } else {
        rt_verbs_channels_retry(endpoint);
        check_for_silence(endpoint);
    }
    take_turn(endpoint);
}

static void on_connect(void *context, rt_status status, int fd, const rt_net_address *to,
                       const rt_handshake *answer) {
    (void)to, (void)answer;
    verbs_endpoint *endpoint = context;
    endpoint->connector = NULL;
    if (status == RT_OK) {
        status = rt_verbs_control_open(&endpoint->control, endpoint->listener->transport, fd);
        if (status != RT_OK)
            rt_descriptor_close(&fd);
    }
    if (status == RT_OK)
        rt_verbs_ask(endpoint, &(verbs_packet){.kind = VERBS_ASK_PORTS});
    else
        rt_endpoint_break(endpoint->core, status);
}

void rt_verbs_connect(void *listener, rt_request *request, const char *section) {
    rt_endpoint *core = request->endpoint;
    verbs_endpoint *endpoint = core->state = calloc(1, sizeof *endpoint);
    if (!endpoint) {
        rt_endpoint_break(core, rt_fail(RT_OUT_OF_MEMORY, "no memory for an endpoint"));
        return;
    }
    endpoint->listener = listener;
    endpoint->core = core;
    endpoint->node = rt_verbs_this_node();
    endpoint->control.watch = (rt_watch){-1, serve};
    endpoint->timer.fire = wake;
    rt_list *lists[] = {&endpoint->busy_node,     &endpoint->timer.node, &endpoint->connecting,
                        &endpoint->transfers,     &endpoint->messages,   &endpoint->notifications,
                        &endpoint->announcements, &endpoint->jobs,       &endpoint->waiting_ops,
                        &endpoint->spare_ops};
    for (size_t i = 0; i < sizeof lists / sizeof(rt_list *); i++)
        rt_list_init(lists[i]);
    rt_list_append(&endpoint->connecting, &request->queue);
    rt_status status = rt_cm_connect(core, section, 0, on_connect, endpoint, &endpoint->connector);
    if (status != RT_OK)
        rt_endpoint_break(core, status);
}

void rt_verbs_halt(rt_endpoint *core) {
    verbs_endpoint *endpoint = core->state;
    if (!endpoint)
        return;
    rt_cm_cancel(endpoint->connector);
    endpoint->connector = NULL;
    /* The core fails every request that is left, whatever its last ops turn out to have done. */
    RT_EACH(node, &endpoint->jobs) {
        RT_CONTAINER(node, verbs_job, node)->ops++;
    }
    rt_verbs_channels_stop(endpoint);
    rt_verbs_control_close(&endpoint->control);
    rt_verbs_jobs_free(endpoint);
    rt_verbs_rkey_cache_free(&endpoint->rkey_cache);
    rt_list_remove(&endpoint->timer.node);
    rt_list_remove(&endpoint->busy_node);
    endpoint->listener->has_events = true;
}

void rt_verbs_disconnect(rt_endpoint *core) {
    verbs_endpoint *endpoint = core->state;
    if (endpoint)
        free(endpoint->channels);
    free(endpoint);
}
