#include "padded.h"

#include "alarm.h"
#include "scratch.h"
#include "steps.h"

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

bool ncclx_trade_slots(ncclx_call *call, ncclx_padded *all) {
    if (!lay_out(call, all))
        return false;
    size_t ranks = (size_t)call->size;
    ncclx_launch(call, ncclx_plan_sends_kernel, all, ranks);
    ncclx_launch(call, ncclx_pack_kernel, all, ranks * all->packed_pieces.value);
    NCCLX_NCCL(call, ncclAlltoAll, all->outgoing, all->incoming, all->slot_bytes, ncclUint8,
               call->comm, call->stream);
    return ncclx_launch(call, ncclx_plan_receives_kernel, all, ranks);
}

bool ncclx_unpack_slots(ncclx_call *call, const ncclx_padded *all) {
    return ncclx_launch(call, ncclx_unpack_kernel, all,
                        (size_t)call->size * all->unpacked_pieces.value);
}
