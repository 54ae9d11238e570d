#include "link.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>

#define PACKET_ID 0
#define DRAIN_SECONDS 1.0
#define MAX_SPURIOUS_WAKEUPS 100
#define POLL_SECONDS 0.001

/* UCX may read a header, and of course the data, until it has sent them. */
typedef struct send_desc {
    rt_list node;
    ucx_link *link;
    ucx_packet packet;
    char data[];
} send_desc;

_Thread_local bool rt_ucx_is_service_thread;

static void set_muted(ucx_link *link, bool muted) {
    if (!link->worker || link->muted == muted)
        return;
    link->muted = muted;
    /* Removed, not just silenced: the kernel walks every nested epoll set for each packet. */
    if (muted)
        rt_watch_remove(link->transport, &link->wakeup);
    else if (rt_watch_add(link->transport, &link->wakeup, EPOLLIN) != RT_OK)
        rt_ucx_link_fail(link, RT_SYSTEM_ERROR);
}

void rt_ucx_link_park(ucx_link *link) {
    set_muted(link, true);
    link->armed = false;
}

static void on_poll_timer(rt_timer *poll_timer) {
    rt_ucx_is_service_thread = true;
    rt_ucx_link_poll(RT_CONTAINER(poll_timer, ucx_link, poll_timer));
}

static void woken(rt_watch *wakeup, uint32_t events) {
    (void)events;
    ucx_link *link = RT_CONTAINER(wakeup, ucx_link, wakeup);
    /* Some thread is polling. Until it arms the worker, the descriptor would stay ready. */
    if (!link->armed)
        set_muted(link, true);
    rt_ucx_is_service_thread = true;
    link->spurious_wakeups++; /* unless something moves */
    if (rt_ucx_link_poll(link))
        rt_service_linger();
}

void rt_ucx_link_init(ucx_link *link, const ucx_role *role, rt_transport *transport,
                      uint64_t peer) {
    *link = (ucx_link){.role = role,
                       .transport = transport,
                       .peer = peer,
                       .socket.fd = -1,
                       .wakeup = {-1, woken},
                       .poll_timer.fire = on_poll_timer};
    rt_list_init(&link->node);
    rt_list_init(&link->send_descs);
    rt_list_init(&link->poll_timer.node);
}

void rt_ucx_link_fail(ucx_link *link, rt_status status) {
    if (link->failure != RT_OK)
        return;
    link->failure = status;
    snprintf(link->reason, sizeof link->reason, "%s", rt_last_error());
    rt_timer_set(link->transport, &link->poll_timer, 0);
}

void rt_ucx_link_lose(ucx_link *link, ucs_status_t status) {
    if (link->failure == RT_OK)
        rt_ucx_wireup_receive(link); /* the peer's own reason is more specific */
    if (link->failure == RT_OK)
        rt_ucx_link_fail(link, rt_fail(RT_PEER_FAILED,
                                       "UCX has closed the connection to peer %016" PRIx64
                                       " (%s): it has died, or cannot be reached",
                                       link->peer, rt_ucx_explain(status)));
}

static void endpoint_failed(void *link, ucp_ep_h ep, ucs_status_t status) {
    (void)ep;
    rt_ucx_link_lose(link, status);
}

static ucs_status_t packet_arrived(void *argument, const void *header, size_t header_bytes,
                                   void *data, size_t bytes, const ucp_am_recv_param_t *how) {
    ucx_link *link = argument;
    if (link->failure != RT_OK)
        return UCS_OK;
    ucx_packet packet;
    bool whole = header_bytes == sizeof packet && !(how->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV);
    if (whole)
        memcpy(&packet, header, sizeof packet);
    /* Eager messages keep their order on one lane, but UCX does not promise it. */
    if (whole && packet.number != link->packets_received++)
        rt_ucx_link_fail(link, rt_fail(RT_NOT_SUPPORTED,
                                       "UCX delivers messages out of order: set "
                                       "UCX_MAX_EAGER_RAILS=1, or choose another UCX_TLS"));
    else if (!whole || !link->role->receive(link, &packet, data, bytes))
        rt_ucx_link_fail(link, rt_fail(RT_PEER_FAILED, "peer %016" PRIx64 " broke the ucx protocol",
                                       link->peer));
    return UCS_OK;
}

rt_status rt_ucx_link_make_worker(ucx_link *link) {
    rt_status status = rt_ucx_context_hold(&link->context);
    if (status != RT_OK)
        return status;
    ucp_worker_params_t parameters = {.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                      .thread_mode = UCS_THREAD_MODE_SERIALIZED};
    ucp_am_handler_param_t handler = {
        .field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_FLAGS |
                      UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG,
        .id = PACKET_ID,
        .flags = UCP_AM_FLAG_WHOLE_MSG,
        .cb = packet_arrived,
        .arg = link};
    ucs_status_t result = rt_ucp.worker_create(link->context, &parameters, &link->worker);
    if (result == UCS_OK)
        result = rt_ucp.worker_set_am_recv_handler(link->worker, &handler);
    if (result == UCS_OK)
        result = rt_ucp.worker_get_efd(link->worker, &link->wakeup.fd);
    if (result != UCS_OK)
        return rt_fail(RT_SYSTEM_ERROR,
                       "cannot make a UCX worker (%s): check `ulimit -n` and `ulimit -l`",
                       rt_ucx_explain(result));
    return rt_watch_add(link->transport, &link->wakeup, EPOLLIN);
}

rt_status rt_ucx_link_make_endpoint(ucx_link *link, const void *address, bool peer_mode) {
    link->in_peer_mode = peer_mode;
    ucp_ep_params_t parameters = {
        .field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                      UCP_EP_PARAM_FIELD_ERR_HANDLER,
        .address = address,
        .err_mode = peer_mode ? UCP_ERR_HANDLING_MODE_PEER : UCP_ERR_HANDLING_MODE_NONE,
        .err_handler = {endpoint_failed, link}};
    ucs_status_t result = rt_ucp.ep_create(link->worker, &parameters, &link->ep);
    if (result != UCS_OK)
        return rt_fail(RT_PEER_FAILED,
                       "UCX finds no path to peer %016" PRIx64
                       " (%s): compare UCX_TLS and UCX_NET_DEVICES on both sides",
                       link->peer, rt_ucx_explain(result));
    return RT_OK;
}

static void on_sent(void *request, ucs_status_t status, void *argument) {
    ucx_link *link = ((send_desc *)argument)->link;
    link->unsent--;
    rt_list_remove(&((send_desc *)argument)->node);
    free(argument);
    rt_ucp.request_free(request);
    if (status != UCS_OK)
        rt_ucx_link_lose(link, status);
}

static void post(ucx_link *link, const ucx_packet *packet, const void *data, size_t bytes,
                 bool copy) {
    if (link->failure != RT_OK)
        return;
    send_desc *made = malloc(sizeof *made + (copy ? bytes : 0));
    if (!made) {
        rt_ucx_link_fail(link, rt_fail(RT_OUT_OF_MEMORY, "no memory for a packet"));
        return;
    }
    made->link = link;
    made->packet = *packet;
    made->packet.number = link->packets_sent++;
    if (copy && bytes > 0)
        data = memcpy(made->data, data, bytes);
    /* Eager, because a rendezvous lets the peer write to a buffer that we may have to give back. */
    ucp_request_param_t parameters = {.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK |
                                                      UCP_OP_ATTR_FIELD_USER_DATA |
                                                      UCP_OP_ATTR_FIELD_FLAGS,
                                      .flags = UCP_AM_SEND_FLAG_EAGER,
                                      .cb.send = on_sent,
                                      .user_data = made};
    link->armed = link->quiet = false;
    ucs_status_ptr_t result = rt_ucp.am_send_nbx(link->ep, PACKET_ID, &made->packet,
                                                 sizeof made->packet, data, bytes, &parameters);
    if (UCS_PTR_IS_PTR(result)) {
        link->unsent++;
        rt_list_append(&link->send_descs, &made->node);
        return;
    }
    free(made);
    if (result)
        rt_ucx_link_lose(link, UCS_PTR_STATUS(result));
}

void rt_ucx_link_send(ucx_link *link, ucx_packet packet, const void *data, size_t bytes) {
    post(link, &packet, data, bytes, true);
}

void rt_ucx_link_send_zcopy(ucx_link *link, ucx_packet packet, const void *data, size_t bytes) {
    post(link, &packet, data, bytes, false);
}

static bool is_running(const ucx_link *link) {
    return link->ep && link->failure == RT_OK;
}

void rt_ucx_link_advance(ucx_link *link) {
    if (is_running(link) && link->role->advance(link))
        link->armed = link->quiet = false;
}

bool rt_ucx_link_poll(ucx_link *link) {
    /* UCX 1.13 aborts if it goes on wiring up with a peer that has left. The socket shows that
     * sooner, so it is read first. */
    if (is_running(link) && link->packets_received == 0)
        rt_ucx_wireup_receive(link);
    bool moved = is_running(link) && rt_ucp.worker_progress(link->worker) > 0;
    moved |= is_running(link) && link->role->advance(link);
    if (link->failure != RT_OK) {
        /* The passive end has no call that could report its own failure. */
        if (link->failure != RT_PEER_FAILED && link->failure != RT_ABORTED)
            rt_log(RT_LOG_WARN, "lost the connection to peer %016" PRIx64 " over ucx: %s",
                   link->peer, link->reason);
        rt_ucx_wireup_send_close(link);
        link->role->end(link, rt_fail(link->failure, "%s", link->reason));
        return true;
    }
    link->armed = false;
    link->quiet = !moved;
    if (moved)
        link->spurious_wakeups = 0;
    return moved;
}

/* UCX refuses to be armed while it waits for room in shared memory, or for the answer to a TCP
 * handshake. If the peer is stopped, that lasts, so after a while a timer polls instead. */
bool rt_ucx_link_arm(ucx_link *link) {
    if (link->armed || link->failure != RT_OK)
        return true;
    if (link->ep && !link->quiet)
        return false;
    bool listens = false; /* the peer's packets wait until there is an endpoint to answer them */
    if (link->spurious_wakeups > MAX_SPURIOUS_WAKEUPS) {
        link->spurious_wakeups = MAX_SPURIOUS_WAKEUPS;
        rt_timer_set(link->transport, &link->poll_timer, rt_deadline(POLL_SECONDS));
    } else if (link->ep) {
        ucs_status_t status = rt_ucp.worker_arm(link->worker);
        if (status == UCS_ERR_BUSY) {
            link->spurious_wakeups++;
            return false;
        }
        if (status != UCS_OK)
            rt_ucx_link_lose(link, status);
        listens = true;
    }
    set_muted(link, !listens);
    link->armed = true;
    return true;
}

/* Forcing an endpoint shut needs nothing from the peer, only that a NIC flush its queues. */
static void drain(ucx_link *link) {
    ucp_request_param_t force = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                 .flags = UCP_EP_CLOSE_FLAG_FORCE};
    ucs_status_ptr_t closing = rt_ucp.ep_close_nbx(link->ep, &force);
    int64_t deadline = rt_deadline(DRAIN_SECONDS);
    /* Progress only as far as that needs: more may turn a late wire-up request of the peer into a
     * new endpoint, whose unsent answer makes UCX 1.13 abort. */
    while (link->unsent + link->unfinished > 0 && rt_now() < deadline)
        rt_ucp.worker_progress(link->worker);
    if (UCS_PTR_IS_PTR(closing))
        rt_ucp.request_free(closing);
}

void rt_ucx_link_close(ucx_link *link) {
    if (link->failure == RT_OK)
        link->failure = RT_ABORTED; /* silences the callbacks */
    rt_watch_close(link->transport, &link->socket);
    rt_watch_remove(link->transport, &link->wakeup);
    link->wakeup.fd = -1;
    if (link->ep && link->in_peer_mode)
        drain(link);
    if (link->role->closing)
        link->role->closing(link);
    if (link->worker)
        rt_ucp.worker_destroy(link->worker);
    RT_EACH(node, &link->send_descs) {
        free(RT_CONTAINER(node, send_desc, node));
    }
    rt_list_init(&link->send_descs);
    if (link->context)
        rt_ucx_context_release();
    link->ep = NULL;
    link->worker = NULL;
    link->context = NULL;
    free(link->frame);
    link->frame = NULL;
    rt_list_remove(&link->poll_timer.node);
    rt_list_remove(&link->node);
}
