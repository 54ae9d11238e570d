/* Puts, gets and UCX's rendezvous, where a NIC carries them out. A put is visible only after a
 * flush, so while one flush is under way, later puts gather for the next. */
#include "ucx.h"

#include <stdlib.h>
#include <string.h>

#define MAX_POSTED 256
#define RUN_BYTES ((size_t)16 << 20)
#define MAX_PINNED_BYTES                                                                           \
    ((size_t)1 << 20) /* UCX pins an unregistered run while it is in flight                        \
                       */
#define CANCEL_SECONDS 0.1
#define DRAIN_SECONDS 5.0

/* ---- Keys, which must not outlive their worker ---- */

typedef struct ucx_key {
    rt_list node;
    ucp_rkey_h handle;
} ucx_key;

size_t rt_ucx_pack_key(rt_connection *connection, rt_memory *memory,
                       uint8_t packed[RT_MAX_PACKED_KEY]) {
    ucp_context_h context = ((ucx_link *)connection->state)->worker->context->handle;
    ucp_mem_h handle = connection->can_read ? rt_ucx_map(context, memory, false) : NULL;
    void *buffer;
    size_t bytes;
    if (!handle || rt_ucp.rkey_pack(context, handle, &buffer, &bytes) != UCS_OK)
        return 0;
    bytes = bytes <= RT_MAX_PACKED_KEY ? bytes : 0;
    memcpy(packed, buffer, bytes);
    rt_ucp.rkey_buffer_release(buffer);
    return bytes;
}

void *rt_ucx_unpack_key(rt_connection *connection, const uint8_t *packed, size_t bytes) {
    (void)bytes; /* UCX takes no length, and trusts the key as it does the peer's address */
    ucx_link *link = connection->state;
    ucx_key *key = connection->can_read && !link->has_ep_failed ? malloc(sizeof *key) : NULL;
    if (!key || rt_ucp.ep_rkey_unpack(link->ep, packed, &key->handle) != UCS_OK) {
        free(key);
        return NULL;
    }
    rt_list_append(&link->keys, &key->node);
    return key;
}

static void destroy_key(ucx_key *key) {
    if (!rt_list_empty(&key->node))
        rt_ucp.rkey_destroy(key->handle);
    rt_list_remove(&key->node);
}

void rt_ucx_free_key(void *key) {
    destroy_key(key);
    free(key);
}

/* ---- Posting ---- */

static ucx_work *state_of(rt_work *work) {
    return (ucx_work *)work->state;
}

static ucp_request_param_t parameters_for(const ucx_link *link, const rt_work *work) {
    bool will_write = work->kind == RT_WORK_READ || work->kind == RT_WORK_RECEIVE;
    ucp_mem_h handle = rt_ucx_map(link->worker->context->handle, work->memory, will_write);
    return (ucp_request_param_t){.op_attr_mask = handle ? UCP_OP_ATTR_FIELD_MEMH : 0,
                                 .memh = handle};
}

static void track(ucx_link *link, rt_work *work, ucs_status_ptr_t result) {
    ucx_work *state = state_of(work);
    state->request = UCS_PTR_IS_PTR(result) ? result : NULL;
    state->status = UCS_PTR_STATUS(result);
    state->is_posted = true;
    rt_list_append(&link->posted, &work->node);
    link->posted_count++;
    link->pinned_bytes += state->pinned_bytes;
    rt_ucx_touch(link);
}

static ucs_status_ptr_t put(ucx_link *link, rt_work *work, const ucp_request_param_t *parameters) {
    ucx_work *state = state_of(work);
    ucp_rkey_h rkey = ((ucx_key *)work->rkey)->handle;
    ucs_status_ptr_t result =
        rt_ucp.put_nbx(link->ep, work->local, work->bytes, work->remote, rkey, parameters);
    /* UCX 1.13 pins even a source for writing, which read-only pages refuse. */
    if (UCS_PTR_IS_ERR(result) && !parameters->memh && (state->copy = malloc(work->bytes))) {
        memcpy(state->copy, work->local, work->bytes);
        rt_count_copy(work->bytes);
        result = rt_ucp.put_nbx(link->ep, state->copy, work->bytes, work->remote, rkey, parameters);
    }
    state->flush = link->flushes_begun + 1;
    link->needs_flush = true;
    return result;
}

static rt_status post_run(ucx_link *link, rt_work *work) {
    ucp_request_param_t parameters = parameters_for(link, work);
    if (link->posted_count >= MAX_POSTED ||
        (!parameters.memh && link->pinned_bytes >= MAX_PINNED_BYTES))
        return RT_PENDING;
    size_t most = parameters.memh ? RUN_BYTES : MAX_PINNED_BYTES / 2;
    work->bytes = work->bytes < most ? work->bytes : most;
    state_of(work)->pinned_bytes = parameters.memh ? 0 : work->bytes;
    track(link, work,
          work->kind == RT_WORK_WRITE
              ? put(link, work, &parameters)
              : rt_ucp.get_nbx(link->ep, work->local, work->bytes, work->remote,
                               ((ucx_key *)work->rkey)->handle, &parameters));
    return RT_OK;
}

static void post_send(ucx_link *link, rt_work *work) {
    ucx_work *state = state_of(work);
    ucp_request_param_t parameters = parameters_for(link, work);
    parameters.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
    parameters.flags = UCP_AM_SEND_FLAG_RNDV;
    state->header[0] = link->peer.link;
    state->header[1] = work->remote;
    track(link, work,
          rt_ucp.am_send_nbx(link->ep, UCX_AM_RENDEZVOUS, state->header, sizeof state->header,
                             work->local, work->bytes, &parameters));
}

rt_status rt_ucx_post(rt_connection *connection, rt_work *work) {
    ucx_link *link = connection->state;
    if (link->has_ep_failed || link->has_peer_left)
        return RT_PENDING; /* until the connection fails */
    if (work->kind == RT_WORK_RECEIVE)
        rt_list_append(&link->receives, &work->node);
    else if (work->kind == RT_WORK_SEND)
        post_send(link, work);
    else
        return post_run(link, work);
    return RT_OK;
}

/* The core posts a receive before it asks for the message, so a missing one has been cancelled. */
ucs_status_t rt_ucx_on_rendezvous(void *worker, const void *head, size_t head_bytes, void *data,
                                  size_t bytes, const ucp_am_recv_param_t *how) {
    uint64_t header[2];
    if (head_bytes != sizeof header || !(how->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV))
        return UCS_OK;
    memcpy(header, head, sizeof header);
    ucx_link *link = rt_ucx_find_link(worker, header[0]);
    if (!link)
        return UCS_ERR_REJECTED;
    RT_EACH(node, &link->receives) {
        rt_work *work = RT_CONTAINER(node, rt_work, node);
        if (work->remote != header[1] || work->bytes != bytes)
            continue;
        ucp_request_param_t parameters = parameters_for(link, work);
        rt_list_remove(node);
        track(link, work,
              rt_ucp.am_recv_data_nbx(link->worker->handle, data, work->local, bytes, &parameters));
        return UCS_OK;
    }
    return UCS_ERR_REJECTED;
}

/* ---- Completing ---- */

static void note_flush(ucx_link *link, ucs_status_t status) {
    if (status == UCS_OK)
        link->flushes_ended = link->flushes_begun;
    else if (status != UCS_INPROGRESS)
        rt_ucx_link_lose(link, status);
}

static void advance_flushes(ucx_link *link) {
    if (link->flush)
        note_flush(link, rt_ucx_reap(&link->flush));
    if (link->flush || !link->needs_flush || link->has_ep_failed)
        return;
    link->needs_flush = false;
    link->flushes_begun++;
    ucs_status_ptr_t result = rt_ucp.ep_flush_nbx(link->ep, &(ucp_request_param_t){0});
    link->flush = UCS_PTR_IS_PTR(result) ? result : NULL;
    note_flush(link, UCS_PTR_STATUS(result));
    rt_ucx_touch(link);
}

void rt_ucx_commit(rt_connection *connection) {
    advance_flushes(connection->state);
    rt_ucx_note_use(connection->listener);
}

static bool has_ended(ucx_link *link, rt_work *work) {
    ucx_work *state = state_of(work);
    if (state->request)
        state->status = rt_ucx_reap(&state->request);
    return !state->request && (state->flush <= link->flushes_ended || link->has_ep_failed);
}

static void forget(ucx_link *link, rt_work *work) {
    ucx_work *state = state_of(work);
    rt_list_remove(&work->node);
    link->posted_count -= state->is_posted;
    link->pinned_bytes -= state->pinned_bytes;
    free(state->copy);
}

/* Work that a lost endpoint has ended stays, and fails with its connection. */
bool rt_ucx_rdma_advance(ucx_link *link) {
    bool moved = false;
    advance_flushes(link);
    RT_EACH(node, &link->posted) {
        rt_work *work = RT_CONTAINER(node, rt_work, node);
        const ucx_work *state = state_of(work);
        if (!has_ended(link, work))
            continue;
        rt_status status = RT_OK;
        if (state->status == UCS_ERR_REJECTED && work->kind == RT_WORK_SEND) {
            status = RT_ABORTED;
        } else if (!link->has_ep_failed && state->pinned_bytes > 0 &&
                   (state->status == UCS_ERR_IO_ERROR || state->status == UCS_ERR_NO_MEMORY)) {
            status = rt_ucx_fail_to_pin(work->bytes, state->status);
        } else if (state->status != UCS_OK || state->flush > link->flushes_ended) {
            rt_ucx_link_lose(link, state->status);
            continue;
        }
        forget(link, work);
        rt_work_done(work, status);
        moved = true;
    }
    return moved;
}

static bool has_work_ended(ucx_link *link, void *work) {
    advance_flushes(link);
    return has_ended(link, work);
}

/* UCX can cancel nothing that it has begun, short of closing the endpoint. */
bool rt_ucx_cancel(rt_connection *connection, rt_work *work) {
    ucx_link *link = connection->state;
    if (state_of(work)->is_posted &&
        !rt_ucx_await(link, has_work_ended, work, rt_deadline(CANCEL_SECONDS)))
        return false;
    forget(link, work);
    return true;
}

static bool has_drained(ucx_link *link, void *unused) {
    (void)unused;
    RT_EACH(node, &link->posted) {
        rt_work *work = RT_CONTAINER(node, rt_work, node);
        if (has_ended(link, work))
            forget(link, work);
    }
    return link->posted_count == 0;
}

void rt_ucx_rdma_close(ucx_link *link) {
    if (!rt_ucx_await(link, has_drained, NULL, rt_deadline(DRAIN_SECONDS)))
        rt_log(RT_LOG_ERROR, "UCX still holds %zu buffers, %g s after their endpoint was closed",
               link->posted_count, DRAIN_SECONDS);
    RT_EACH(node, &link->posted) {
        rt_ucp.request_free(state_of(RT_CONTAINER(node, rt_work, node))->request);
    }
    if (link->flush)
        rt_ucp.request_free(link->flush);
    RT_EACH(node, &link->keys) {
        destroy_key(RT_CONTAINER(node, ucx_key, node));
    }
}
