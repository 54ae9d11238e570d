/* The public calls that move data: their arguments are checked here, once for every provider. */
#include "core/core.h"
#include "core/registry.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define ALWAYS_INLINE static inline __attribute__((always_inline))

static const rt_call blocking_call;

ALWAYS_INLINE rt_status check_view(const rt_view *view, bool may_be_device) {
    if (!view->data && view->bytes > 0)
        return rt_fail(RT_INVALID_ARGUMENT, "a view of %zu bytes has NULL data", view->bytes);
    if (view->bytes > PTRDIFF_MAX)
        return rt_fail(RT_INVALID_ARGUMENT, "a view cannot have %zu bytes", view->bytes);
    const rt_memory *memory = view->memory;
    if (!memory)
        return RT_OK;
    if (memory->generation != rt_fork_generation)
        return rt_fail_inherited("registration");
    if (!rt_region_holds(&memory->region, (uintptr_t)view->data, view->bytes))
        return rt_fail(RT_OUT_OF_RANGE,
                       "a view of %zu bytes at %p lies outside its registration, of %" PRIu64
                       " bytes at %p",
                       view->bytes, view->data, memory->region.bytes, (void *)memory->data);
    if (memory->kind != RT_MEMORY_HOST && !may_be_device)
        return rt_fail(RT_NOT_SUPPORTED, "this call cannot reach device memory: use a one-sided "
                                         "call on the verbs path, or copy it to host memory");
    return RT_OK;
}

ALWAYS_INLINE rt_status check_piece(const rt_endpoint *peer, const rt_piece *piece, bool write) {
    uint64_t source = write ? piece->local.bytes : piece->remote.bytes;
    uint64_t target = write ? piece->remote.bytes : piece->local.bytes;
    if (source > target)
        return rt_fail(RT_OUT_OF_RANGE, "cannot %s %" PRIu64 " bytes into %" PRIu64 " %s bytes",
                       write ? "write" : "read", source, target, write ? "remote" : "local");
    return check_view(&piece->local, peer->provider->reaches_devices);
}

/* Points *call at options that have been checked. */
ALWAYS_INLINE rt_status begin_call(const rt_endpoint *peer, const rt_call **call, rt_call *copy) {
    rt_status status = *call ? rt_call_read(*call, copy) : RT_OK;
    *call = *call ? copy : &blocking_call;
    return status == RT_OK ? rt_endpoint_check(peer) : status;
}

/* Lets the caller reuse its arrays while the request is pending. */
static rt_status copy_description(rt_request *request) {
    rt_transfer *transfer = &request->transfer;
    if (transfer->count == 0)
        return RT_OK;
    size_t piece_bytes = transfer->count * sizeof(rt_piece);
    char *copy = request->copy = malloc(piece_bytes + (transfer->box ? sizeof(rt_box) : 0));
    if (!copy)
        return rt_fail(RT_OUT_OF_MEMORY, "no memory to describe %zu pieces", transfer->count);
    transfer->pieces = memcpy(copy, transfer->pieces, piece_bytes);
    if (transfer->box)
        transfer->box = memcpy(copy + piece_bytes, transfer->box, sizeof(rt_box));
    return RT_OK;
}

static rt_status submit_transfer(rt_request *request, const rt_transfer *transfer) {
    request->transfer = *transfer;
    rt_status status = rt_call_blocks(&request->call) ? RT_OK : copy_description(request);
    if (status != RT_OK)
        return rt_request_refuse(request, status);
    return rt_request_start(request, rt_request_submit);
}

ALWAYS_INLINE rt_status try_transfer(rt_endpoint *peer, const rt_transfer *transfer) {
    if (transfer->bytes == 0)
        return RT_OK;
    return peer->provider->try_transfer ? peer->provider->try_transfer(peer, transfer) : RT_PENDING;
}

__attribute__((noinline)) static rt_status
transfer_by_request(rt_endpoint *peer, const rt_transfer *transfer, const rt_call *call) {
    rt_request storage;
    rt_request *request = rt_request_new(peer->transport, peer, RT_OP_TRANSFER, call, &storage);
    if (!request)
        return RT_OUT_OF_MEMORY;
    rt_status status = rt_call_blocks(call) ? RT_PENDING : try_transfer(peer, transfer);
    return status == RT_PENDING ? submit_transfer(request, transfer)
                                : rt_request_skip(request, status);
}

ALWAYS_INLINE rt_status run_transfer(rt_endpoint *peer, const rt_transfer *transfer,
                                     const rt_call *call) {
    rt_status status = rt_call_blocks(call) ? try_transfer(peer, transfer) : RT_PENDING;
    return status == RT_PENDING ? transfer_by_request(peer, transfer, call) : status;
}

ALWAYS_INLINE rt_status move_piece(rt_endpoint *peer, const rt_piece *piece, bool write,
                                   const rt_call *call) {
    rt_call copy;
    rt_status status = begin_call(peer, &call, &copy);
    if (status == RT_OK)
        status = check_piece(peer, piece, write);
    if (status != RT_OK)
        return status;
    rt_transfer transfer = {.pieces = piece, .count = 1, .write = write};
    transfer.bytes = rt_piece_span(&transfer, piece);
    return run_transfer(peer, &transfer, call);
}

rt_status rt_write(rt_endpoint *peer, rt_view from, rt_remote to, const rt_call *call) {
    return move_piece(peer, &(rt_piece){from, to}, true, call);
}

rt_status rt_read(rt_endpoint *peer, rt_view to, rt_remote from, const rt_call *call) {
    return move_piece(peer, &(rt_piece){to, from}, false, call);
}

static rt_status move_batch(rt_endpoint *peer, const rt_piece *pieces, size_t count, bool write,
                            const rt_call *call) {
    rt_call copy;
    rt_status status = begin_call(peer, &call, &copy);
    if (status != RT_OK)
        return status;
    if ((!pieces && count > 0) || count > PTRDIFF_MAX / sizeof *pieces)
        return rt_fail(RT_INVALID_ARGUMENT, "a batch cannot have %zu pieces%s", count,
                       pieces ? "" : " at NULL");
    rt_transfer transfer = {.pieces = pieces, .count = count, .write = write};
    for (size_t i = 0; i < count; i++) {
        status = check_piece(peer, &pieces[i], write);
        if (status != RT_OK)
            return rt_fail(status, "piece %zu: %s", i, rt_last_error());
        if (__builtin_add_overflow(transfer.bytes, rt_piece_span(&transfer, &pieces[i]),
                                   &transfer.bytes))
            return rt_fail(RT_INVALID_ARGUMENT, "the batch's total size overflows");
    }
    return run_transfer(peer, &transfer, call);
}

rt_status rt_write_batch(rt_endpoint *peer, const rt_piece *pieces, size_t count,
                         const rt_call *call) {
    return move_batch(peer, pieces, count, true, call);
}

rt_status rt_read_batch(rt_endpoint *peer, const rt_piece *pieces, size_t count,
                        const rt_call *call) {
    return move_batch(peer, pieces, count, false, call);
}

static bool is_empty(const rt_box *box) {
    for (size_t d = 0; d < box->dimensions; d++)
        if (box->extent[d] == 0)
            return true;
    return box->run_bytes == 0;
}

static rt_status measure_span(const rt_box *box, const size_t *strides, const char *side,
                              uint64_t available, uint64_t *span) {
    *span = box->run_bytes;
    for (size_t d = 0; d < box->dimensions; d++) {
        uint64_t reach;
        if (__builtin_mul_overflow(box->extent[d] - 1, strides[d], &reach) ||
            __builtin_add_overflow(*span, reach, span))
            return rt_fail(RT_OUT_OF_RANGE, "the box's %s stride %zu overflows", side, d);
    }
    if (*span > available)
        return rt_fail(RT_OUT_OF_RANGE,
                       "the box spans %" PRIu64 " %s bytes, and the buffer has %" PRIu64, *span,
                       side, available);
    return RT_OK;
}

static rt_status measure_box(const rt_box *box, rt_transfer *transfer) {
    const rt_piece *piece = transfer->pieces;
    uint64_t local_span;
    rt_status status =
        measure_span(box, box->local_stride, "local", piece->local.bytes, &local_span);
    if (status == RT_OK)
        status = measure_span(box, box->remote_stride, "remote", piece->remote.bytes,
                              &transfer->box_span);
    transfer->bytes = box->run_bytes;
    for (size_t d = 0; status == RT_OK && d < box->dimensions; d++)
        if (__builtin_mul_overflow(transfer->bytes, box->extent[d], &transfer->bytes))
            status = rt_fail(RT_INVALID_ARGUMENT, "the box's total size overflows");
    return status;
}

/* Merges the inner dimensions that are contiguous on both sides into longer runs. */
static void lengthen_runs(rt_box *box) {
    for (; box->dimensions > 0; box->dimensions--) {
        size_t d = box->dimensions - 1;
        if (box->extent[d] > 1 &&
            (box->local_stride[d] != box->run_bytes || box->remote_stride[d] != box->run_bytes))
            return;
        box->run_bytes *= box->extent[d];
    }
}

static rt_status move_box(rt_endpoint *peer, const rt_piece *piece, const rt_box *box, bool write,
                          const rt_call *call) {
    rt_call copy;
    rt_status status = begin_call(peer, &call, &copy);
    if (status == RT_OK)
        status = check_view(&piece->local, peer->provider->reaches_devices);
    if (status != RT_OK)
        return status;
    if (!box)
        return rt_fail(RT_INVALID_ARGUMENT, "the box is NULL");
    if (box->dimensions > RT_MAX_DIMENSIONS)
        return rt_fail(RT_INVALID_ARGUMENT, "the box has %zu dimensions, but may have at most %d",
                       box->dimensions, RT_MAX_DIMENSIONS);
    if (is_empty(box))
        return run_transfer(peer, &(rt_transfer){.write = write}, call);
    rt_box folded = *box;
    rt_transfer transfer = {.pieces = piece, .count = 1, .box = &folded, .write = write};
    status = measure_box(box, &transfer);
    if (status != RT_OK)
        return status;
    lengthen_runs(&folded);
    return run_transfer(peer, &transfer, call);
}

rt_status rt_write_box(rt_endpoint *peer, rt_view from, rt_remote to, const rt_box *box,
                       const rt_call *call) {
    return move_box(peer, &(rt_piece){from, to}, box, true, call);
}

rt_status rt_read_box(rt_endpoint *peer, rt_view to, rt_remote from, const rt_box *box,
                      const rt_call *call) {
    return move_box(peer, &(rt_piece){to, from}, box, false, call);
}

rt_status rt_map(rt_endpoint *peer, rt_remote remote, const rt_call *call, void **pointer) {
    if (pointer)
        *pointer = NULL;
    rt_call copy;
    rt_status status = begin_call(peer, &call, &copy);
    if (status != RT_OK)
        return status;
    if (!pointer)
        return rt_fail(RT_INVALID_ARGUMENT, "rt_map: pointer is NULL");
    rt_request storage;
    rt_request *request = rt_request_new(peer->transport, peer, RT_OP_TRANSFER, call, &storage);
    if (!request)
        return RT_OUT_OF_MEMORY;
    status = peer->provider->map
                 ? peer->provider->map(peer, &remote, pointer)
                 : rt_fail(RT_NOT_SUPPORTED, "rt_map needs the shm path, and this endpoint uses %s",
                           rt_provider_name(peer->provider->id));
    return rt_request_skip(request, status);
}

rt_status rt_write_notify(rt_endpoint *peer, rt_view from, rt_remote to, uint32_t value,
                          const rt_call *call) {
    rt_call copy;
    rt_piece piece = {from, to};
    rt_status status = begin_call(peer, &call, &copy);
    if (status == RT_OK)
        status = check_piece(peer, &piece, true);
    if (status != RT_OK)
        return status;
    rt_request storage;
    rt_request *request = rt_request_new(peer->transport, peer, RT_OP_NOTIFY, call, &storage);
    if (!request)
        return RT_OUT_OF_MEMORY;
    request->notice = (rt_arrival){.bytes = from.bytes, .value = value};
    rt_transfer transfer = {.pieces = &piece, .count = 1, .bytes = from.bytes, .write = true};
    status = try_transfer(peer, &transfer);
    if (status == RT_OK)
        return submit_transfer(request, &(rt_transfer){.write = true});
    return status == RT_PENDING ? submit_transfer(request, &transfer)
                                : rt_request_skip(request, status);
}

rt_status rt_send(rt_endpoint *peer, rt_view from, const rt_call *call) {
    rt_call copy;
    rt_status status = begin_call(peer, &call, &copy);
    if (status == RT_OK)
        status = check_view(&from, false);
    if (status != RT_OK)
        return status;
    rt_request storage;
    rt_request *request = rt_request_new(peer->transport, peer, RT_OP_SEND, call, &storage);
    if (!request)
        return RT_OUT_OF_MEMORY;
    request->view = from;
    return rt_request_start(request, rt_request_submit);
}

static rt_status receive(rt_transport *transport, rt_endpoint *from, rt_operation operation,
                         const rt_view *to, const rt_call *call, rt_arrival *arrival) {
    const char *function = operation == RT_OP_RECEIVE ? "rt_recv" : "rt_wait_notify";
    rt_call options;
    rt_status status = rt_call_read(call, &options);
    if (status == RT_OK)
        status = rt_transport_check(transport, function);
    if (status == RT_OK)
        status = check_view(to, false);
    if (status != RT_OK)
        return status;
    if (from && from->transport != transport)
        return rt_fail(RT_INVALID_ARGUMENT, "%s: `from` is another transport's endpoint", function);
    rt_request storage;
    rt_request *request = rt_request_new(transport, from, operation, &options, &storage);
    if (!request)
        return RT_OUT_OF_MEMORY;
    request->view = *to;
    request->output = arrival;
    return rt_request_start(request, rt_match_post);
}

rt_status rt_recv(rt_transport *transport, rt_endpoint *from, rt_view to, const rt_call *call,
                  rt_arrival *arrival) {
    return receive(transport, from, RT_OP_RECEIVE, &to, call, arrival);
}

rt_status rt_wait_notify(rt_transport *transport, rt_endpoint *from, const rt_call *call,
                         rt_arrival *arrival) {
    return receive(transport, from, RT_OP_WAIT_NOTIFY, &(rt_view){0}, call, arrival);
}
