/* The ucx provider's table, and its listener. */
#include "ucx.h"

#include <stdlib.h>

/* Loads UCX only on a host with EFA, to see whether this build of it, as it is set up, has srd. */
static bool beats_tcp(const rt_settings *settings) {
    (void)settings;
    const ucx_context *context;
    if (!rt_ucx_host_has_efa(UCX_SYSFS) || rt_ucx_context_hold(&context) != RT_OK)
        return false;
    bool has_srd = context->has.srd;
    rt_ucx_context_release();
    return has_srd;
}

/* Waking the service thread is enough: `arm` follows, and sees whether the calls have stopped. */
static void on_park_timer(rt_timer *timer) {
    (void)timer;
}

/* Only a socket: there is no worker until a peer needs this path. */
static rt_status open_listener(rt_transport *transport, char section[RT_SECTION_BYTES],
                               void **state) {
    ucx_listener *listener = malloc(sizeof *listener);
    if (!listener)
        return rt_fail(RT_OUT_OF_MEMORY, "no memory for a listener");
    *listener = (ucx_listener){.transport = transport, .park_timer.fire = on_park_timer};
    rt_list_init(&listener->workers);
    rt_list_init(&listener->park_timer.node);
    rt_status status = rt_cm_listen(transport, section);
    if (status == RT_OK)
        *state = listener;
    else
        free(listener);
    return status;
}

static void close_listener(void *state) {
    ucx_listener *listener = state;
    rt_cm_stop_listening(listener->transport);
    rt_list_remove(&listener->park_timer.node);
    free(listener);
}

const rt_provider_ops rt_ucx_provider = {
    .id = RT_PROVIDER_UCX,
    .copies_output = true,
    .confirms_delivery = true,
    .recalls_keys = true,
    .has_rendezvous = true,
    .work_bytes = sizeof(ucx_work),
    .check = rt_ucx_check,
    .beats_tcp = beats_tcp,
    .listen = open_listener,
    .close = close_listener,
    .linger = rt_ucx_linger,
    .connect = rt_cm_connect,
    .start = rt_ucx_start,
    .halt = rt_ucx_halt,
    .send = rt_ucx_send,
    .poll = rt_ucx_poll,
    .arm = rt_ucx_arm,
    .post = rt_ucx_post,
    .commit = rt_ucx_commit,
    .cancel = rt_ucx_cancel,
    .pack_key = rt_ucx_pack_key,
    .unpack_key = rt_ucx_unpack_key,
    .free_key = rt_ucx_free_key,
    .add_memory = rt_ucx_add_memory,
    .remove_memory = rt_ucx_remove_memory,
};
