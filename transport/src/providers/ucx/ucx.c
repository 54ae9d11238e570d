#include "ucx.h"

#include <stdlib.h>

#define STREAK_USES 32
#define STREAK_GAP_NS 100000
#define PARKED_SECONDS 0.0005

/* Waking the service thread is enough: `arm` follows, and sees whether the calls have stopped. */
static void on_park_timer(rt_timer *timer) {
    (void)timer;
}

/* Only a socket: UCX is not even loaded until a peer needs this path. */
static rt_status ucx_listen(rt_transport *transport, char section[RT_SECTION_BYTES], void **state) {
    ucx_listener *listener = calloc(1, sizeof *listener);
    if (!listener)
        return rt_fail(RT_OUT_OF_MEMORY, "no memory for a listener");
    listener->transport = transport;
    rt_list_init(&listener->links);
    rt_list_init(&listener->leftovers);
    rt_list_init(&listener->park_timer.node);
    listener->park_timer.fire = on_park_timer;
    rt_status status = rt_cm_listen(transport, RT_PROVIDER_UCX, rt_ucx_accept, listener, section,
                                    &listener->cm_listener);
    if (status == RT_OK)
        *state = listener;
    else
        free(listener);
    return status;
}

static void ucx_close(void *state) {
    ucx_listener *listener = state;
    rt_cm_listener_close(listener->cm_listener);
    RT_EACH(node, &listener->links) {
        ucx_link *link = RT_CONTAINER(node, ucx_link, node);
        rt_ucx_link_fail(link, rt_fail(RT_PEER_FAILED, "it closed its transport"));
        rt_ucx_link_poll(link);
    }
    rt_ucx_discard_leftovers(listener);
    rt_list_remove(&listener->park_timer.node);
    free(listener);
}

/* A send completes only once its envelope is queued here. */
static bool ucx_flush(void *state, uint64_t sender) {
    (void)state, (void)sender;
    return false;
}

static bool was_just_used(const ucx_listener *listener) {
    return rt_now() - listener->last_use < STREAK_GAP_NS;
}

static void begin_use(ucx_listener *listener) {
    if (!rt_ucx_is_service_thread && !was_just_used(listener))
        listener->streak = 0;
}

static void end_use(ucx_listener *listener) {
    if (rt_ucx_is_service_thread)
        return;
    listener->streak += listener->streak < STREAK_USES;
    listener->last_use = rt_now();
}

static void ucx_submit(rt_request *request) {
    ucx_endpoint *self = request->endpoint->state;
    begin_use(self->listener);
    /* Even a notification without bytes queues behind the transfers, to keep its place. */
    ucx_move(request,
             request->operation == RT_OP_SEND ? &self->outbox[RT_KIND_MESSAGE] : &self->transfers);
    rt_ucx_link_advance(&self->link);
    end_use(self->listener);
}

static bool ucx_poll(void *state) {
    ucx_listener *listener = state;
    if (rt_list_empty(&listener->links))
        return false;
    begin_use(listener);
    bool moved = false;
    RT_EACH(node, &listener->links) {
        moved |= rt_ucx_link_poll(RT_CONTAINER(node, ucx_link, node));
    }
    end_use(listener);
    return moved;
}

/* While the program keeps calling, waking the service thread for each packet would halve the speed.
 * So the links are parked, and a timer notices when it stops. */
static bool ucx_arm(void *state) {
    ucx_listener *listener = state;
    if (listener->streak == STREAK_USES &&
        (rt_transport_has_sleepers(listener->transport) || !was_just_used(listener)))
        listener->streak = 0;
    bool parks = listener->streak == STREAK_USES, idle = true;
    if (parks && rt_list_empty(&listener->park_timer.node))
        rt_timer_set(listener->transport, &listener->park_timer, rt_deadline(PARKED_SECONDS));
    RT_EACH(node, &listener->links) {
        ucx_link *link = RT_CONTAINER(node, ucx_link, node);
        if (parks)
            rt_ucx_link_park(link);
        else
            idle &= rt_ucx_link_arm(link);
    }
    return idle;
}

const rt_provider_ops rt_ucx_provider = {
    .id = RT_PROVIDER_UCX,
    .check = rt_ucx_check,
    .listen = ucx_listen,
    .close = ucx_close,
    .linger = rt_default_linger,
    .connect = rt_ucx_connect,
    .halt = rt_ucx_halt,
    .disconnect = rt_ucx_disconnect,
    .try_transfer = rt_default_try_transfer,
    .map = rt_default_map,
    .submit = ucx_submit,
    .take = rt_ucx_take,
    .abandon = rt_ucx_abandon,
    .flush = ucx_flush,
    .poll = ucx_poll,
    .arm = ucx_arm,
    .add_memory = rt_ucx_add_memory,
    .remove_memory = rt_ucx_remove_memory,
};
