/* Cutting requests into ops, one at a time, as channels have room for them. */
#include "verbs.h"

#include <endian.h>
#include <stdlib.h>
#include <string.h>

/* A larger write is spread over the channels, and its notification is sent once it has
 * completed. */
#define MAX_NOTIFYING_WRITE ((size_t)64 << 10)

static rt_request *first_of(rt_list *queue) {
    return rt_list_empty(queue) ? NULL : RT_CONTAINER(queue->next, rt_request, queue);
}

static rt_status begin(verbs_endpoint *endpoint, rt_request *request) {
    verbs_job *job = malloc(sizeof *job);
    if (!job)
        return rt_fail(RT_OUT_OF_MEMORY, "no memory for a transfer");
    *job = (verbs_job){.request = request};
    rt_list_append(&endpoint->jobs, &job->node);
    request->state = job;
    request->begun = true;
    rt_verbs_rkey_cache_trim(&endpoint->rkey_cache);
    return RT_OK;
}

static void free_job(verbs_job *job) {
    rt_list_remove(&job->node);
    free(job->error);
    free(job);
}

static void complete_if_done(verbs_job *job) {
    if (!job->all_cut || job->ops > 0)
        return;
    if (job->status != RT_OK)
        rt_fail(job->status, "%s", job->error ? job->error : rt_status_name(job->status));
    rt_complete(job->request, job->status);
    free_job(job);
}

static void stop_cutting(verbs_job *job) {
    job->all_cut = true;
    rt_list_remove(&job->request->queue);
}

static void record_failure(verbs_endpoint *endpoint, verbs_job *job, rt_status status) {
    if (job->status != RT_OK)
        return;
    job->status = status;
    job->error = strdup(rt_last_error());
    if (job->request->operation == RT_OP_NOTIFY) /* the listener will never see it */
        endpoint->spent[RT_KIND_NOTIFICATION] -= VERBS_ENVELOPE_BYTES;
    stop_cutting(job);
}

verbs_op *rt_verbs_op_new(verbs_endpoint *endpoint, verbs_job *job, verbs_op_kind kind) {
    verbs_op *op;
    if (!rt_list_empty(&endpoint->spare_ops)) {
        op = RT_CONTAINER(endpoint->spare_ops.previous, verbs_op, node);
        rt_list_remove(&op->node);
    } else if (!(op = malloc(sizeof *op))) {
        rt_fail(RT_OUT_OF_MEMORY, "no memory for a work request");
        return NULL;
    }
    *op = (verbs_op){.job = job, .kind = kind};
    rt_list_append(&endpoint->waiting_ops, &op->node);
    job->ops++;
    return op;
}

void rt_verbs_op_finish(verbs_endpoint *endpoint, verbs_op *op) {
    rt_list_remove(&op->node);
    rt_list_append(&endpoint->spare_ops, &op->node);
    op->job->ops--;
    complete_if_done(op->job);
}

void rt_verbs_op_fail(verbs_endpoint *endpoint, verbs_op *op, rt_status status) {
    record_failure(endpoint, op->job, status);
    rt_verbs_op_finish(endpoint, op);
}

static void free_ops(rt_list *ops) {
    RT_EACH(node, ops) {
        free(RT_CONTAINER(node, verbs_op, node));
    }
    rt_list_init(ops);
}

void rt_verbs_jobs_free(verbs_endpoint *endpoint) {
    free_ops(&endpoint->waiting_ops);
    free_ops(&endpoint->spare_ops);
    RT_EACH(node, &endpoint->jobs) {
        free_job(RT_CONTAINER(node, verbs_job, node));
    }
}

static bool has_credit(const verbs_endpoint *endpoint, rt_kind kind, uint64_t cost) {
    return endpoint->spent[kind] + cost <= endpoint->credit.consumed[kind] + VERBS_WINDOW_BYTES;
}

static rt_status cut_frame(verbs_endpoint *endpoint, verbs_job *job, verbs_frame kind,
                           rt_view payload) {
    verbs_op *op = rt_verbs_op_new(endpoint, job, VERBS_OP_FRAME);
    if (!op)
        return RT_OUT_OF_MEMORY;
    op->immediate = kind;
    op->run = (rt_run){.local = payload.data, .bytes = payload.bytes};
    op->memory = payload.memory;
    return RT_OK;
}

static rt_status cut_header(verbs_endpoint *endpoint, verbs_job *job, verbs_frame kind,
                            uint64_t bytes, uint32_t value) {
    job->header[0] = htole64(bytes);
    job->header[1] = htole64(value);
    return cut_frame(endpoint, job, kind, (rt_view){job->header, sizeof job->header, NULL});
}

static rt_status begin_message(verbs_endpoint *endpoint, rt_request *request) {
    /* A message that must wait for credit does not begin, so that its timeout leaves the endpoint
     * unharmed. */
    uint64_t bytes = request->view.bytes;
    uint64_t wanted = bytes < VERBS_WINDOW_BYTES / 2 ? bytes : VERBS_WINDOW_BYTES / 2;
    if (!has_credit(endpoint, RT_KIND_MESSAGE, VERBS_ENVELOPE_BYTES + wanted))
        return RT_PENDING;
    rt_status status = begin(endpoint, request);
    if (status != RT_OK)
        return status;
    endpoint->spent[RT_KIND_MESSAGE] += VERBS_ENVELOPE_BYTES;
    if (bytes > VERBS_FRAME_BYTES)
        return cut_header(endpoint, request->state, VERBS_FRAME_HEAD, bytes, 0);
    endpoint->spent[RT_KIND_MESSAGE] += bytes;
    stop_cutting(request->state);
    return cut_frame(endpoint, request->state, VERBS_FRAME_WHOLE, request->view);
}

static rt_status cut_message(verbs_endpoint *endpoint) {
    rt_request *request = first_of(&endpoint->messages);
    if (!request)
        return RT_PENDING;
    if (!request->begun)
        return begin_message(endpoint, request);
    uint64_t left = request->view.bytes - request->cursor.moved;
    rt_view part = {(char *)request->view.data + request->cursor.moved,
                    left < VERBS_FRAME_BYTES ? left : VERBS_FRAME_BYTES, request->view.memory};
    if (!has_credit(endpoint, RT_KIND_MESSAGE, part.bytes))
        return RT_PENDING;
    endpoint->spent[RT_KIND_MESSAGE] += part.bytes;
    request->cursor.moved += part.bytes;
    if (part.bytes == left)
        stop_cutting(request->state);
    return cut_frame(endpoint, request->state, VERBS_FRAME_PART, part);
}

/* Checks every piece before the first byte moves. */
static rt_status check_keys(verbs_endpoint *endpoint, verbs_job *job) {
    const rt_transfer *transfer = &job->request->transfer;
    for (; job->checked < transfer->count; job->checked++) {
        const rt_piece *piece = &transfer->pieces[job->checked];
        const verbs_keys *keys;
        rt_status status = rt_piece_span(transfer, piece) > 0
                               ? rt_verbs_keys_for(endpoint, transfer, piece, &keys)
                               : RT_OK;
        if (status == RT_OK)
            continue;
        if (status != RT_PENDING && transfer->count > 1)
            rt_fail(status, "piece %zu: %s", job->checked, rt_last_error());
        while (status == RT_PENDING && job->asked < transfer->count &&
               rt_verbs_keys_prefetch(endpoint, transfer, &transfer->pieces[job->asked]))
            job->asked++;
        return status;
    }
    return RT_OK;
}

/* A notification is sent with its write only if every NIC can reach the bytes. */
static bool can_carry_notification(verbs_endpoint *endpoint, const rt_transfer *transfer) {
    if (!rt_list_empty(&endpoint->announcements))
        return false;
    if (transfer->bytes == 0)
        return true;
    const rt_piece *piece = transfer->pieces;
    const verbs_keys *keys = NULL;
    if (transfer->bytes > MAX_NOTIFYING_WRITE || transfer->bytes > endpoint->max_op_bytes ||
        rt_verbs_keys_for(endpoint, transfer, piece, &keys) != RT_OK)
        return false;
    bool can_stage = transfer->bytes <= VERBS_FRAME_BYTES &&
                     (!piece->local.memory || piece->local.memory->kind == RT_MEMORY_HOST);
    verbs_nic_set local_nics = can_stage ? ~0U : rt_verbs_nics_of(piece->local.memory);
    for (size_t i = 0; i < endpoint->channel_count; i++) {
        verbs_rail rail = endpoint->channels[i].rail;
        if (!(local_nics >> rail.local & keys->nics >> rail.remote & 1))
            return false;
    }
    return true;
}

static rt_status cut_run(verbs_endpoint *endpoint, verbs_job *job, verbs_op_kind kind) {
    rt_request *request = job->request;
    verbs_op *op = rt_verbs_op_new(endpoint, job, kind);
    if (!op)
        return RT_OUT_OF_MEMORY;
    op->immediate = request->notice.value;
    if (rt_cursor_next(&request->cursor, &request->transfer, endpoint->max_op_bytes, &op->run))
        op->memory = op->run.piece->local.memory;
    return RT_OK;
}

/* Cuts the next op of a TRANSFER or a NOTIFY. */
static rt_status cut_bytes(verbs_endpoint *endpoint, rt_request *request) {
    rt_status status = request->begun ? RT_OK : begin(endpoint, request);
    if (status != RT_OK)
        return status;
    verbs_job *job = request->state;
    const rt_transfer *transfer = &request->transfer;
    status = check_keys(endpoint, job);
    if (status == RT_PENDING)
        return status;
    if (status != RT_OK) {
        record_failure(endpoint, job, status);
        complete_if_done(job);
        return RT_OK;
    }
    bool notifies = request->operation == RT_OP_NOTIFY;
    if (notifies && request->cursor.moved == 0 && can_carry_notification(endpoint, transfer)) {
        stop_cutting(job);
        return cut_run(endpoint, job, VERBS_OP_WRITE_NOTIFY);
    }
    if (request->cursor.moved < transfer->bytes)
        status = cut_run(endpoint, job, transfer->write ? VERBS_OP_WRITE : VERBS_OP_READ);
    if (status != RT_OK || request->cursor.moved < transfer->bytes)
        return status;
    rt_list_remove(&request->queue);
    if (notifies)
        rt_list_append(&endpoint->announcements, &request->queue);
    job->all_cut = !notifies;
    complete_if_done(job);
    return RT_OK;
}

static rt_status cut_transfer(verbs_endpoint *endpoint) {
    rt_request *request = first_of(&endpoint->transfers);
    return request ? cut_bytes(endpoint, request) : RT_PENDING;
}

static rt_status cut_notification(verbs_endpoint *endpoint) {
    rt_request *request = first_of(&endpoint->announcements);
    verbs_job *job = request ? request->state : NULL;
    if (job && job->ops == 0) {
        stop_cutting(job);
        return cut_header(endpoint, job, VERBS_FRAME_NOTICE, request->notice.bytes,
                          request->notice.value);
    }
    request = first_of(&endpoint->notifications);
    if (!request)
        return RT_PENDING;
    if (!request->begun) {
        if (!has_credit(endpoint, RT_KIND_NOTIFICATION, VERBS_ENVELOPE_BYTES))
            return RT_PENDING;
        endpoint->spent[RT_KIND_NOTIFICATION] += VERBS_ENVELOPE_BYTES;
    }
    return cut_bytes(endpoint, request);
}

rt_status rt_verbs_cut_next(verbs_endpoint *endpoint) {
    static rt_status (*const cutters[])(verbs_endpoint *) = {cut_message, cut_notification,
                                                             cut_transfer};
    const unsigned count = sizeof cutters / sizeof *cutters;
    rt_status status = RT_PENDING;
    /* In turn, so that a long transfer holds up no message. */
    for (unsigned tried = 0; status == RT_PENDING && tried < count; tried++) {
        endpoint->turn = (endpoint->turn + 1) % count;
        status = cutters[endpoint->turn](endpoint);
    }
    return status;
}
