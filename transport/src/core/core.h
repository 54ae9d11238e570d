/* What the core's files share. Providers see only provider.h. */
#ifndef RT_CORE_H
#define RT_CORE_H

#include "base/descriptor.h"
#include "core/wire.h"

#include <sys/epoll.h>

#define RT_EVENT_BATCH 32

typedef struct rt_matcher {
    rt_list unexpected[RT_KIND_NAMED];
    rt_table by_sender[RT_KIND_NAMED]; /* the same envelopes, in a queue for each id */
    rt_table receives[RT_KIND_NAMED];  /* likewise the unmatched requests; 0 for anyone */
    uint64_t posted;
    bool has_orphans; /* a receive may name a broken endpoint */
} rt_matcher;

typedef struct rt_path {
    const rt_provider_ops *provider;
    void *listener;
} rt_path;

struct rt_transport {
    /* Constant once bound. */
    unsigned generation;
    rt_identity identity;
    rt_settings settings;
    char address[RT_MAX_ADDRESS];
    size_t path_count;
    rt_path paths[RT_MAX_PROVIDERS];
    void *cm;
    bool is_automatic; /* nobody chose its providers */
    char why_no_verbs[RT_ERROR_BYTES];

    _Atomic unsigned references; /* the handle's, and one a request */
    _Atomic unsigned contenders; /* threads blocked on the lock; pollers yield to them */
    _Atomic unsigned sleepers;   /* threads in rt_await that do not drive progress */
    rt_list service_node;

    pthread_mutex_t lock; /* guards the rest, and all that providers keep for this transport */
    bool closed;
    unsigned pollers; /* waiting threads that drive progress themselves */
    rt_list endpoints, released_endpoints;
    rt_list pending;   /* requests, by `node` */
    rt_list callbacks; /* completed requests, whose callbacks run once the lock is released */
    rt_matcher matcher;

    rt_table connections; /* by the peer's id */
    rt_list busy, busy_at_next_poll;
    bool must_poll; /* one of the latter would otherwise stall */
    rt_table channels;
    rt_list abandoned_channels; /* closed by their senders before they were opened here */
    rt_handler handler;
    void *handler_context;
    bool is_handling;
    struct rt_pool *pools[RT_MAX_PROVIDERS];
    size_t own_pools; /* of connections */
    rt_list spares;   /* large envelopes */
    size_t spare_count;
    rt_span spans[RT_MAX_RUNS]; /* of the frame being built or decoded */

    int epoll; /* of every watch; itself watched by the service thread */
    struct epoll_event events[RT_EVENT_BATCH];
    int event_count;
    rt_watch alarm, kick;
    int64_t alarm_time;
    rt_list timers;
    rt_timer expiry;    /* no later than the earliest deadline */
    rt_timer heartbeat; /* see base/clock.h */
    bool always_beats;
};

/* transport.c */
rt_status rt_transport_check(const rt_transport *transport, const char *function);
void rt_transport_release(rt_transport *transport);

/* service.c: the process's one service thread. Once rt_service_remove returns, it is done with
 * the transport. Call these without the transport's lock. */
rt_status rt_service_add(rt_transport *transport);
void rt_service_remove(rt_transport *transport);

/* Whether `test`, which runs under the transport's lock, holds for any of the process's. */
bool rt_service_any(bool (*test)(rt_transport *, const void *), const void *argument);

/* events.c */
rt_status rt_events_open(rt_transport *transport);
void rt_events_close(rt_transport *transport);
void rt_events_dispatch(rt_transport *transport);
void rt_events_kick(rt_transport *transport); /* wakes the service thread */
void rt_events_start_heartbeat(
    rt_transport *transport); /* it lasts while a request has a deadline */

/* progress.c. Unlocking first acts on whatever changed under the lock, and then runs callbacks. */
void rt_lock(rt_transport *transport);
void rt_unlock(rt_transport *transport);
bool rt_poll(rt_transport *transport);

/* Leaves callbacks and the handler to another thread. */
void rt_unlock_quietly(rt_transport *transport);

/* Acts on whatever has changed. Returns whether anything moved. */
bool rt_settle(rt_transport *transport);

/* Gives the connection a turn at the next poll, and if `must_poll`, sees to it that there is one.
 */
void rt_schedule_next_poll(rt_connection *connection, bool must_poll);

/* Drives progress, and then sleeps, until the request is done or the time is `until`.
 * Takes over the lock from its caller, and releases it. */
void rt_await(rt_request *request, int64_t until);

/* request.c */
enum {
    RT_PHASE_PENDING,
    RT_PHASE_SLEEPING,
    RT_PHASE_DONE
};

static inline bool rt_request_done(rt_request *request) {
    return atomic_load_explicit(&request->phase, memory_order_acquire) == RT_PHASE_DONE;
}

static inline bool rt_call_blocks(const rt_call *call) {
    return !call->request && !call->callback;
}

/* Checks and copies a caller's options, and clears the request that they ask for. */
rt_status rt_call_read(const rt_call *given, rt_call *call);

/* Makes a request: in `storage` if the call blocks. NULL means RT_OUT_OF_MEMORY, with the message
 * set. Exactly one of the next three functions must follow, without the lock. */
rt_request *rt_request_new(rt_transport *transport, rt_endpoint *endpoint, rt_operation operation,
                           const rt_call *call, rt_request *storage);

/* A request of the library's own, without a deadline, and with `copy_bytes` of room at `copy`. It
 * is freed once `finish` has run. */
rt_request *rt_request_new_own(rt_transport *transport, rt_endpoint *endpoint,
                               rt_operation operation, void (*finish)(rt_request *request),
                               size_t copy_bytes);

/* Under the lock: counts it among the pending calls of its transport, and of its endpoint. */
void rt_request_enlist(rt_request *request);

/* Runs `begin` under the lock, and returns what the public call should. */
rt_status rt_request_start(rt_request *request, void (*begin)(rt_request *request));

/* The call was accepted, and has already ended in `status`. */
rt_status rt_request_skip(rt_request *request, rt_status status);

/* The call is refused with `status`. */
rt_status rt_request_refuse(rt_request *request, rt_status status);

/* A `begin` that hands the request to its endpoint's connection. */
void rt_request_submit(rt_request *request);

/* Says that the request is moving but not complete, so that its sleeping caller drives it again. */
void rt_request_wake(rt_request *request);

/* Keeps the first error, with this thread's message, as the result that the request will have. */
void rt_request_record_error(rt_request *request, rt_status status);

/* Ends a request in any state. If it has begun on its endpoint, that must break. */
void rt_request_cancel(rt_request *request, rt_status status);

/* Makes sure that rt_requests_expire, which times out what is overdue, runs by `deadline`. */
void rt_expire_by(rt_transport *transport, int64_t deadline);
void rt_requests_expire(rt_timer *expiry);

/* Moves the list's requests to this thread, which then runs them without the lock. */
void rt_callbacks_claim(rt_list *requests);
void rt_callbacks_run(void);

/* Refuses what a callback must not do. */
rt_status rt_check_may_block(const char *what);

static inline bool rt_is_receive(const rt_request *request) {
    return request->operation == RT_OP_RECEIVE || request->operation == RT_OP_WAIT_NOTIFY;
}

/* endpoint.c */
rt_status rt_endpoint_explain(const rt_endpoint *endpoint) __attribute__((cold));
void rt_endpoint_abort(rt_endpoint *endpoint, const char *reason);
void rt_endpoint_destroy(rt_endpoint *endpoint);
void rt_endpoints_reap(rt_transport *transport); /* destroys the released ones that are done */

/* Breaks it with the message in rt_last_error(), unless it is broken already. */
void rt_endpoint_break(rt_endpoint *endpoint, rt_status status);

/* rt_endpoint_status, inlined. */
static inline rt_status rt_endpoint_check(const rt_endpoint *endpoint) {
    if (endpoint && endpoint->generation == rt_fork_generation &&
        atomic_load_explicit(&endpoint->status, memory_order_acquire) == RT_OK)
        return RT_OK;
    return rt_endpoint_explain(endpoint);
}

/* users.c: whether a pending call of any transport uses it. No transport's lock may be held. */
bool rt_calls_use_registration(const rt_memory *memory);

/* match.c */
void rt_match_init(rt_matcher *matcher);
void rt_match_post(rt_request *receive);
void rt_match_fail_orphans(rt_transport *transport);
void rt_match_free(rt_matcher *matcher);

/* channel.c. The second runs without the lock, once its caller has set `is_handling`. */
bool rt_handler_is_due(rt_transport *transport);
void rt_handler_run(rt_transport *transport);

/* rkey_cache.c: returns once no peer may use the hardware's key. No transport's lock may be held.
 */
void rt_keys_revoke(const rt_memory *memory);

#endif
