/* A transport's links share one UCP worker, with two exceptions.
 *
 * UCX pairs two workers' endpoints by the order of their creation, so one attempt that only one
 * side carried out would pair all later ones wrongly. So a worker has one link with a peer in its
 * life, and a second link goes to the next worker.
 *
 * In UCX's shared memory, all peers write to one queue of the worker's, which a peer blocks if it
 * stops or dies in mid-message. So a link that may use it has a worker of its own. */
#include "ucx.h"

#include <sched.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#define MAX_SPURIOUS_WAKEUPS 100
#define MAX_POLL_NS 1000000
#define STREAK_USES 32
#define STREAK_GAP_NS 100000
#define PARKED_SECONDS 0.0005

static _Thread_local bool is_service_thread;

/* ---- Polling ---- */

void rt_ucx_keep_polling(ucx_link *link) {
    if (rt_list_empty(&link->busy_node))
        rt_list_append(&link->worker->busy_links, &link->busy_node);
}

void rt_ucx_touch(ucx_link *link) {
    link->worker->is_armed = link->worker->is_quiet = false;
    rt_ucx_keep_polling(link);
}

bool rt_ucx_worker_poll(ucx_worker *worker) {
    /* UCX 1.13 aborts if it goes on wiring up with a peer that has left. The socket shows that
     * sooner, so it is read first, and the core gets to halt the link. */
    RT_EACH(node, &worker->busy_links) {
        ucx_link *link = RT_CONTAINER(node, ucx_link, busy_node);
        if (!link->is_ready)
            rt_ucx_link_read_socket(link);
        if (!link->is_ready && link->connection->status != RT_OK)
            return true;
    }
    bool moved = rt_ucx_release_input(worker);
    moved |= rt_ucp.worker_progress(worker->handle) > 0;
    worker->is_quiet = !moved;
    RT_EACH(node, &worker->busy_links) {
        moved |= rt_ucx_link_advance(RT_CONTAINER(node, ucx_link, busy_node));
    }
    worker->is_armed = false;
    if (moved)
        worker->idle_since = worker->spurious_wakeups = 0;
    return moved;
}

bool rt_ucx_await(ucx_link *link, bool (*is_done)(ucx_link *, void *), void *argument,
                  int64_t deadline) {
    ucx_worker *worker = link->worker;
    bool done;
    worker->is_holding = true;
    while (!(done = is_done(link, argument)) && rt_now() < deadline)
        if (rt_ucp.worker_progress(worker->handle) == 0)
            sched_yield();
    worker->is_holding = false;
    rt_ucx_touch(link);
    return done;
}

static bool was_just_used(const ucx_listener *listener) {
    return rt_now() - listener->last_use < STREAK_GAP_NS;
}

static void begin_use(ucx_listener *listener) {
    if (!is_service_thread && !was_just_used(listener))
        listener->streak = 0;
}

void rt_ucx_note_use(ucx_listener *listener) {
    if (is_service_thread)
        return;
    listener->streak += listener->streak < STREAK_USES;
    listener->last_use = rt_now();
}

bool rt_ucx_poll(void *state) {
    ucx_listener *listener = state;
    if (rt_list_empty(&listener->workers))
        return false;
    begin_use(listener);
    bool moved = false;
    RT_EACH(node, &listener->workers) {
        moved |= rt_ucx_worker_poll(RT_CONTAINER(node, ucx_worker, node));
    }
    rt_ucx_note_use(listener);
    return moved;
}

/* ---- Waking ---- */

/* Removed, not just silenced: the kernel walks every nested epoll set for each packet. */
static void set_watched(ucx_worker *worker, bool is_watched) {
    if (worker->is_watched == is_watched)
        return;
    if (!is_watched)
        rt_watch_remove(worker->listener->transport, &worker->wakeup);
    worker->is_watched =
        is_watched && rt_watch_add(worker->listener->transport, &worker->wakeup, EPOLLIN) == RT_OK;
}

static void on_poll_timer(rt_timer *poll_timer) {
    is_service_thread = true;
    rt_ucx_worker_poll(RT_CONTAINER(poll_timer, ucx_worker, poll_timer));
}

static void on_wakeup(rt_watch *wakeup, uint32_t events) {
    (void)events;
    ucx_worker *worker = RT_CONTAINER(wakeup, ucx_worker, wakeup);
    /* Some thread is polling. Until it arms the worker, the descriptor would stay ready. */
    if (!worker->is_armed)
        set_watched(worker, false);
    is_service_thread = true;
    worker->spurious_wakeups++; /* unless something moves */
    if (rt_ucx_worker_poll(worker))
        rt_service_linger();
}

/* The wait adds at most an eighth to the silence before it. */
static void poll_later(ucx_worker *worker) {
    int64_t now = rt_now();
    if (worker->idle_since == 0)
        worker->idle_since = now;
    int64_t pause = (now - worker->idle_since) / 8;
    rt_timer_set(worker->listener->transport, &worker->poll_timer,
                 now + (pause < MAX_POLL_NS ? pause : MAX_POLL_NS));
}

/* A NIC need not signal a completion that came before it was armed, and UCX does not look again. */
static ucs_status_t request_events(ucx_worker *worker) {
    ucs_status_t status = rt_ucp.worker_arm(worker->handle);
    if (status != UCS_OK || !worker->context->has.verbs)
        return status;
    worker->is_holding = true;
    worker->is_quiet = rt_ucp.worker_progress(worker->handle) == 0;
    worker->is_holding = false;
    return worker->is_quiet && rt_list_empty(&worker->held_input) ? UCS_OK : UCS_ERR_BUSY;
}

/* A timer polls where there are no events. It also does while UCX keeps refusing to be armed: for
 * lack of room in a stopped peer's shared memory, or of its answer to a TCP handshake. */
static bool arm_worker(ucx_worker *worker) {
    if (worker->is_armed || !worker->is_quiet)
        return worker->is_armed;
    ucs_status_t status = UCS_ERR_UNSUPPORTED;
    if (worker->spurious_wakeups > MAX_SPURIOUS_WAKEUPS)
        worker->spurious_wakeups = MAX_SPURIOUS_WAKEUPS;
    else if (worker->has_events)
        status = request_events(worker);
    if (status == UCS_ERR_BUSY) {
        worker->spurious_wakeups++;
        return false;
    }
    set_watched(worker, status == UCS_OK);
    if (!worker->is_watched)
        poll_later(worker);
    worker->is_armed = true;
    return true;
}

/* While the program keeps calling, waking the service thread for each packet would halve the speed.
 * So the workers are parked, and a timer notices when it stops. */
bool rt_ucx_arm(void *state) {
    ucx_listener *listener = state;
    if (listener->streak == STREAK_USES &&
        (rt_transport_has_sleepers(listener->transport) || !was_just_used(listener)))
        listener->streak = 0;
    bool parks = listener->streak == STREAK_USES, idle = true;
    if (parks && rt_list_empty(&listener->park_timer.node))
        rt_timer_set(listener->transport, &listener->park_timer, rt_deadline(PARKED_SECONDS));
    RT_EACH(node, &listener->workers) {
        ucx_worker *worker = RT_CONTAINER(node, ucx_worker, node);
        if (parks) {
            set_watched(worker, false);
            worker->is_armed = false;
        } else {
            idle &= arm_worker(worker);
        }
    }
    return idle;
}

/* ---- Life ---- */

static void destroy(ucx_worker *worker) {
    set_watched(worker, false);
    rt_list_remove(&worker->poll_timer.node);
    rt_list_remove(&worker->node);
    rt_ucx_release_input(worker); /* which no link is left to take */
    if (worker->handle)
        rt_ucp.worker_destroy(worker->handle);
    if (worker->runs_type)
        rt_ucp.dt_destroy(worker->runs_type);
    rt_ucx_context_release();
    rt_table_free(&worker->links);
    free(worker->peers);
    free(worker);
}

static ucs_status_t set_handler(ucx_worker *worker, unsigned id, ucp_am_recv_callback_t handler) {
    ucp_am_handler_param_t parameters = {
        .field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_FLAGS |
                      UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG,
        .id = id,
        .flags = UCP_AM_FLAG_WHOLE_MSG,
        .cb = handler,
        .arg = worker};
    return rt_ucp.worker_set_am_recv_handler(worker->handle, &parameters);
}

static rt_status create(ucx_listener *listener, bool is_private, ucx_worker **made) {
    const ucx_context *context;
    rt_status status = rt_ucx_context_hold(&context);
    if (status != RT_OK)
        return status;
    ucx_worker *worker = malloc(sizeof *worker);
    if (!worker) {
        rt_ucx_context_release();
        return rt_fail(RT_OUT_OF_MEMORY, "no memory for a UCX worker");
    }
    *worker = (ucx_worker){.listener = listener,
                           .context = context,
                           .is_private = is_private,
                           .wakeup = {-1, on_wakeup},
                           .poll_timer.fire = on_poll_timer,
                           .has_events = !rt_ucx_host_has_efa(UCX_SYSFS)};
    rt_list_init(&worker->busy_links);
    rt_list_init(&worker->held_input);
    rt_list_init(&worker->poll_timer.node);
    rt_list_append(&listener->workers, &worker->node);
    ucp_worker_params_t parameters = {.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                      .thread_mode = UCS_THREAD_MODE_SERIALIZED};
    ucs_status_t result = rt_ucp.worker_create(context->handle, &parameters, &worker->handle);
    if (result == UCS_OK)
        result = set_handler(worker, UCX_AM_PACKET, rt_ucx_on_packet);
    if (result == UCS_OK)
        result = set_handler(worker, UCX_AM_RENDEZVOUS, rt_ucx_on_rendezvous);
    if (result == UCS_OK)
        result = rt_ucp.worker_get_efd(worker->handle, &worker->wakeup.fd);
    if (result == UCS_OK)
        result = rt_ucp.dt_create_generic(&rt_ucx_runs_type, NULL, &worker->runs_type);
    if (result != UCS_OK) {
        status = rt_fail(RT_SYSTEM_ERROR,
                         "cannot make a UCX worker (%s): check `ulimit -n` and `ulimit -l`",
                         rt_ucx_explain(result));
        destroy(worker);
        return status;
    }
    *made = worker;
    return RT_OK;
}

static bool is_on_this_host(int fd) {
    rt_net_address own = {0}, peer = {0};
    socklen_t own_length = sizeof own, peer_length = sizeof peer;
    return getsockname(fd, &own.any, &own_length) == 0 &&
           getpeername(fd, &peer.any, &peer_length) == 0 && rt_net_same_host(&own, &peer);
}

static ucx_worker *find_shared(ucx_listener *listener, uint64_t peer) {
    RT_EACH(node, &listener->workers) {
        ucx_worker *worker = RT_CONTAINER(node, ucx_worker, node);
        size_t at = 0;
        while (at < worker->peer_count && worker->peers[at] != peer)
            at++;
        if (!worker->is_private && at == worker->peer_count)
            return worker;
    }
    return NULL;
}

static rt_status choose(ucx_link *link, ucx_worker **worker) {
    const ucx_context *context;
    rt_status status = rt_ucx_context_hold(&context);
    if (status != RT_OK)
        return status;
    ucx_listener *listener = link->connection->listener;
    bool is_private = context->has.shared_memory && is_on_this_host(link->socket.fd);
    *worker = is_private ? NULL : find_shared(listener, link->connection->peer.id);
    if (!*worker)
        status = create(listener, is_private, worker);
    rt_ucx_context_release();
    return status;
}

rt_status rt_ucx_worker_join(ucx_link *link) {
    uint64_t id;
    ucx_worker *worker = NULL;
    rt_status status = rt_random(&id, sizeof id);
    if (status == RT_OK)
        status = choose(link, &worker);
    if (!worker)
        return status;
    link->worker = worker;
    rt_table_add(&worker->links, &link->entry, id);
    rt_ucx_touch(link);
    uint64_t *peers = realloc(worker->peers, (worker->peer_count + 1) * sizeof *peers);
    if (!peers)
        return rt_fail(RT_OUT_OF_MEMORY, "no memory for a connection");
    peers[worker->peer_count++] = link->connection->peer.id;
    worker->peers = peers;
    return RT_OK;
}

void rt_ucx_worker_leave(ucx_link *link) {
    ucx_worker *worker = link->worker;
    rt_list_remove(&link->busy_node);
    rt_table_remove(&worker->links, &link->entry);
    if (worker->links.count == 0)
        destroy(worker);
}

ucx_link *rt_ucx_find_link(ucx_worker *worker, uint64_t id) {
    rt_entry *entry = rt_table_find(&worker->links, id);
    ucx_link *link = entry ? RT_CONTAINER(entry, ucx_link, entry) : NULL;
    return link && link->ep && link->connection->status == RT_OK ? link : NULL;
}
