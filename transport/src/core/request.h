/* A call that is under way. */
#ifndef RT_REQUEST_H
#define RT_REQUEST_H

#include "core/connection.h"
#include "core/cursor.h"

#include <rt/system.h>

typedef enum rt_operation {
    RT_OP_CONNECT,
    RT_OP_TRANSFER,
    RT_OP_NOTIFY, /* a transfer, perhaps of nothing, and then a notification */
    RT_OP_SEND,
    RT_OP_RECEIVE,
    RT_OP_WAIT_NOTIFY,
    RT_OP_CONTROL /* the provider's own: see rt_control */
} rt_operation;

struct rt_request {
    rt_operation operation;
    rt_transport *transport;
    rt_endpoint *endpoint; /* NULL in an any-source receive, and in a rendezvous's own read */
    rt_list queue;
    void *argument; /* CONTROL */

    /* The core's own. */
    rt_connection *connection; /* that moves its bytes */
    rt_transfer transfer;      /* TRANSFER and NOTIFY */
    rt_view view;              /* SEND and RECEIVE */
    rt_arrival notice;         /* NOTIFY: what the peer is to be told */
    rt_cursor cursor;
    bool begun;                   /* until then, its deadline leaves the endpoint unharmed */
    struct rt_envelope *envelope; /* the message that it receives or reads */
    rt_place place;               /* among the unmatched receives */
    uint64_t order;               /* in which those were posted */

    struct {
        rt_sender *sender;
        uint64_t header[RT_MAX_HEADER / sizeof(uint64_t)]; /* or a receive's tag */
        size_t header_bytes;
        uint64_t headroom;
        uint64_t end;   /* of its last frame in the stream */
        rt_entry entry; /* by id, while `is_long` */
        rt_list blocks;
        size_t unread_parts;
        bool is_long, is_bulk, is_staged, is_cleared, is_framed, has_parts;
    } send;

    struct {
        rt_list node, work;
        rt_run run;            /* what is left of the current one */
        size_t checked, asked; /* pieces whose keys are known, and have been asked for */
        bool is_active;
    } rdma;

    rt_list node, endpoint_node;
    rt_futex phase;
    _Atomic unsigned references; /* 0 on a blocking caller's stack */
    bool completed;
    rt_status result;
    char *error;
    double timeout;
    int64_t deadline;
    rt_call call;
    void (*finish)(rt_request *request); /* if set, it runs under the lock instead of a callback */
    rt_channel *channel;
    void *copy;   /* of the caller's description of the call */
    void *output; /* an rt_arrival, an rt_result, or where to put a new endpoint */
};

/* Ends a request and unlinks its `queue`; an error takes its message from rt_last_error(). */
void rt_complete(rt_request *request, rt_status status);

/* Submits an RT_OP_CONTROL request, and sleeps until it completes. Call it without the lock. */
rt_status rt_control(rt_endpoint *endpoint, void *argument, int64_t deadline);

#endif
