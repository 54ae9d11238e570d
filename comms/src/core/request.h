/* A request is a call that has not completed. An operation embeds it at the start of its own
 * struct, and keeps it on a queue whose functions tell the engine what to do with it. */
#ifndef MC_CORE_REQUEST_H
#define MC_CORE_REQUEST_H

#include "core/fault.h"
#include "leaves/memory/ranges.h"

/* A blocking call keeps its request on the stack. */
struct mc_request {
    rt_list node;
    mc_comm *comm;
    _Atomic mc_status status; /* MC_PENDING until the caller may have its buffers back */
    mc_error *error;          /* the communicator's, or its own on the heap */
    mc_status outcome;
    double timeout;
    int64_t deadline; /* 0 until the clock is first read, which a quick call never does */

    bool asynchronous;
    atomic_uint references;
    mc_callback callback;
    void *context;
    mc_entry entry;

    /* If not NULL, it runs before the request completes. It returns true if it has moved the
     * request to another queue instead. */
    bool (*defer)(mc_request *request);

    rt_place timer;     /* among its queue's mc_timers, once a tick has found it behind another */
    mc_ranges *buffers; /* in its communicator's index, once a search has passed over it */
};

/* Each runs under the communicator's lock. */
typedef struct mc_request_ops {
    /* Does a bounded amount of work for the queue, and returns whether there was any. With `drain`
     * it runs even if the queue is empty: see mc_engine_progress. */
    bool (*progress)(mc_comm *comm, bool drain);

    /* In place of `progress`, for requests that wait for something that cannot wake a sleeper. It
     * runs whenever a waiter reads the clock, and sleeps are short while the queue is not empty. */
    void (*poll)(mc_comm *comm);

    /* After a fault: stops the queue's work, and returns whether nothing can touch the callers'
     * buffers any more. It is repeated until all queues say so, and then their requests fail. */
    bool (*cancel)(mc_comm *comm);

    /* Every MC_TICK_NS: looks at the deadline, and for peers that are gone or disagree. */
    void (*check)(mc_request *request, int64_t now);

    /* Adds the ranks that it is waiting for. */
    void (*awaited)(const mc_request *request, mc_ranks *ranks);

    /* Optional. Whether peers should see this rank as waiting, and if it can say, for whom. */
    bool (*advertise)(const mc_request *request, mc_wait_list *list);

    /* Optional. Lists the host memory that a request reads or writes. */
    mc_range_lister *list_buffers;

    /* For a queue that can be long: what `check`, `advertise` and `awaited` find for the first
     * request holds for all, deadlines aside. The others are checked only once they are overdue. */
    bool first_stands_for_all;

    /* Optional. Takes the place of `awaited` for the first request of such a queue. */
    void (*awaited_by_all)(const mc_comm *comm, mc_ranks *ranks);
} mc_request_ops;

/* Gives an operation its queue. Queues are served in the order in which they were added. Every
 * communicator must add exactly MC_MAX_QUEUES. */
rt_list *mc_comm_add_queue(mc_comm *comm, const mc_request_ops *ops);

#define MC_EACH_QUEUE(queue, comm)                                                                 \
    for (const mc_queue *(queue) = (comm)->queues; (queue) < (comm)->queues + MC_MAX_QUEUES;       \
         (queue)++)

static inline mc_request *mc_request_at(const rt_list *node) {
    return RT_CONTAINER(node, mc_request, node);
}

/* The end of the requests that a tick looks at, which start at the queue's first. */
static inline const rt_list *mc_queue_watched_end(const mc_queue *queue) {
    const rt_list *requests = &queue->requests;
    return queue->ops->first_stands_for_all ? requests->next->next : requests;
}

static inline void mc_request_dequeue(mc_request *request) {
    rt_list_remove(&request->node);
    if (request->timer.table)
        rt_place_remove(&request->timer);
    if (request->buffers) {
        mc_ranges_remove(request->buffers);
        request->buffers = NULL;
    }
}

static inline void mc_request_move(mc_request *request, rt_list *queue) {
    mc_request_dequeue(request);
    rt_list_append(queue, &request->node);
}

/* The timeout starts at the first call of this function. */
static inline bool mc_request_is_overdue(mc_request *request, int64_t now) {
    if (!request->deadline)
        request->deadline = rt_deadline(request->timeout);
    return now >= request->deadline;
}

/* The status of a request, with this thread's last error set if it failed. */
mc_status mc_request_result(const mc_request *request);

void mc_request_forget_error(mc_request *request);

#endif
