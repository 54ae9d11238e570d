#include "padded.h"

#include "alarm.h"
#include "scratch.h"
#include "steps.h"

#include <string.h>

static bool lay_out(ncclx_call *call, ncclx_padded *all) {
    size_t ranks = (size_t)call->size, total = 0;
    all->slot_bytes = ncclx_align(sizeof(ncclx_slot) +
                                  ncclx_times(call, "a slot", all->max_rows, all->row_bytes));
    size_t slots = ncclx_times(call, "the slots", ranks, all->slot_bytes);
    size_t outgoing = ncclx_reserve(&total, slots), incoming = ncclx_reserve(&total, slots);
    size_t spans = ncclx_reserve(&total, 2 * ranks * sizeof(ncclx_span));
    size_t refused = ncclx_reserve(&total, sizeof(unsigned));
    size_t copy_counts = ncclx_reserve(&total, all->to_rows * sizeof(unsigned));
    size_t copies = ncclx_reserve(&total, ncclx_times(call, "the copies", all->to_rows,
                                                      all->max_copies * sizeof(ncclx_copy)));
    ncclx_need_kernels(call);
    ncclx_pinned *pinned = ncclx_pinned_of(call);
    char *scratch = ncclx_scratch(call, total);
    if (!pinned || !scratch)
        return false;
    all->ranks = call->size;
    all->packed_pieces = ncclx_divisor_of(ncclx_pieces_in_slot(all, all->picks));
    all->unpacked_pieces = ncclx_divisor_of(ncclx_pieces_in_slot(all, false));
    all->row_pieces = ncclx_divisor_of(ncclx_pieces(all->row_bytes));
    all->alarm.word = &pinned->alarm;
    all->outgoing = scratch + outgoing;
    all->incoming = scratch + incoming;
    all->sent = (void *)(scratch + spans);
    all->received = all->sent + ranks;
    all->refused = (void *)(scratch + refused);
    all->copy_counts = (void *)(scratch + copy_counts);
    all->copies = (void *)(scratch + copies);
    call->bytes = slots;
    return true;
}

/* Waits for the stream, and gives the rows for each rank and then those from each; NULL on failure.
 * Bad counts send no rows, and are left for the kernels to report. */
static const size_t *exchange_counts(ncclx_call *call, ncclx_padded *all) {
    size_t ranks = (size_t)call->size, bytes = ranks * sizeof(size_t);
    ncclx_require(call, !call->capturing, "a graph needs a maxRows: without one, this call waits");
    ncclx_pinned *pinned = ncclx_pinned_of(call);
    char *on_device = ncclx_scratch(call, 2 * bytes);
    if (!pinned || !on_device)
        return NULL;
    size_t *counts = (size_t *)pinned->for_rank, left = all->send_rows, rank = 0;
    NCCLX_CUDA(call, cudaMemcpyAsync, counts, all->send_counts, bytes, cudaMemcpyDefault,
               call->stream);
    if (!ncclx_wait(call))
        return NULL;
    while (rank < ranks && counts[rank] <= left)
        left -= counts[rank++];
    if (rank < ranks)
        memset(counts, 0, bytes);
    NCCLX_CUDA(call, cudaMemcpyAsync, on_device, counts, bytes, cudaMemcpyDefault, call->stream);
    NCCLX_NCCL(call, ncclAlltoAll, on_device, on_device + bytes, 1, ncclUint64, call->comm,
               call->stream);
    NCCLX_CUDA(call, cudaMemcpyAsync, counts + ranks, on_device + bytes, bytes, cudaMemcpyDefault,
               call->stream);
    if (!ncclx_wait(call))
        return NULL;
    all->max_rows = 1;
    for (size_t i = 0; i < 2 * ranks; i++)
        all->max_rows = counts[i] > all->max_rows ? counts[i] : all->max_rows;
    return counts;
}

/* Only the rows that they hold travel, so their size may differ between ranks. */
static void trade_filled_parts(ncclx_call *call, const ncclx_padded *all, const size_t *counts) {
    call->bytes = 0;
    ncclx_group_start(call);
    for (int peer = 0; peer < call->size; peer++) {
        size_t at = (size_t)peer * all->slot_bytes;
        size_t sent = sizeof(ncclx_slot) + counts[peer] * all->row_bytes;
        call->bytes += sent;
        ncclx_send(call, all->outgoing + at, sent, peer);
        ncclx_recv(call, all->incoming + at,
                   sizeof(ncclx_slot) + counts[call->size + peer] * all->row_bytes, peer);
    }
    ncclx_group_end(call);
}

bool ncclx_trade_slots(ncclx_call *call, ncclx_padded *all) {
    const size_t *counts = all->max_rows ? NULL : exchange_counts(call, all);
    if (!ncclx_ok(call) || !lay_out(call, all))
        return false;
    size_t ranks = (size_t)call->size;
    ncclx_launch(call, ncclx_plan_sends_kernel, all, ranks);
    ncclx_launch(call, ncclx_pack_kernel, all, ranks * all->packed_pieces.value);
    if (counts)
        trade_filled_parts(call, all, counts);
    else
        NCCLX_NCCL(call, ncclAlltoAll, all->outgoing, all->incoming, all->slot_bytes, ncclUint8,
                   call->comm, call->stream);
    return ncclx_launch(call, ncclx_plan_receives_kernel, all, ranks);
}

bool ncclx_unpack_slots(ncclx_call *call, const ncclx_padded *all) {
    return ncclx_launch(call, ncclx_unpack_kernel, all,
                        (size_t)call->size * all->unpacked_pieces.value);
}
