/* send, recv and batches of them. */
#include "api/calls/submit.h"

#include <stdlib.h>

static inline void check_message(mc_checks *checks, const mc_message *message) {
    bool receives = message->direction == MC_RECV;
    if (!receives && message->direction != MC_SEND)
        mc_refuse(checks, "direction %d is neither MC_SEND nor MC_RECV", (int)message->direction);
    mc_check_type(checks, message->type);
    size_t bytes = mc_check_count(checks, "count", message->count, 1);
    mc_check_buffer(checks, receives ? "out" : "in", message->buffer, bytes);
    if (!(receives && message->peer == MC_ANY_SOURCE))
        mc_check_rank(checks, "peer", message->peer);
    if (message->tag < 0 && message->tag != MC_RESHARD_TAG &&
        !(receives && message->tag == MC_ANY_TAG))
        mc_refuse(checks, "tag %d is negative", message->tag);
}

static __attribute__((cold, noinline)) mc_status leave_fast_path(mc_checks *checks,
                                                                 const mc_message *message) {
    if (!mc_was_diverted(checks))
        return checks->status;
    mc_check_unrecorded(checks);
    check_message(checks, message);
    return mc_passed(checks) ? mc_submit_device_batch(checks, message, 1) : checks->status;
}

static mc_status run_one(mc_comm *comm, const char *function, const mc_message *message,
                         const mc_call *call) {
    mc_checks checks;
    if (!mc_check_begin_with(&checks, comm, function, call, mc_check_options_or_divert))
        return leave_fast_path(&checks, message);
    mc_check_unrecorded(&checks);
    check_message(&checks, message);
    return mc_passed(&checks) ? mc_submit_batch(comm, message, 1, checks.call) : checks.status;
}

mc_status mc_send(mc_comm *comm, const void *in, size_t count, mc_type type, int peer, int tag,
                  const mc_call *call) {
    return run_one(comm, "send", &(mc_message){MC_SEND, type, (void *)in, count, peer, tag, NULL},
                   call);
}

mc_status mc_recv(mc_comm *comm, void *out, size_t count, mc_type type, int peer, int tag,
                  mc_message_info *info, const mc_call *call) {
    return run_one(comm, "recv", &(mc_message){MC_RECV, type, out, count, peer, tag, info}, call);
}

static void refuse_overlap(mc_checks *checks, size_t first, size_t second) {
    mc_refuse(checks, "the buffers of messages %zu and %zu overlap", first, second);
}

/* Compares all pairs, since sorting would take a tenth of a short exchange's time. */
static void check_few_apart(mc_checks *checks, const mc_message *messages, size_t count) {
    for (size_t second = 1; second < count; second++)
        for (size_t first = 0; first < second; first++) {
            const mc_message *a = &messages[first], *b = &messages[second];
            if ((a->direction == MC_RECV || b->direction == MC_RECV) &&
                mc_overlap(a->buffer, mc_message_bytes(a), b->buffer, mc_message_bytes(b)))
                refuse_overlap(checks, first, second);
        }
}

static void check_many_apart(mc_checks *checks, const mc_message *messages, size_t count) {
    mc_region *regions = malloc(count * sizeof *regions), first, second;
    if (!regions) {
        checks->status =
            mc_fail(MC_OUT_OF_MEMORY, "batch on \"%s\": out of memory for %zu messages",
                    checks->comm->name, count);
        return;
    }
    for (size_t i = 0; i < count; i++)
        regions[i] = (mc_region){(uintptr_t)messages[i].buffer, mc_message_bytes(&messages[i]),
                                 messages[i].direction == MC_RECV, i};
    if (mc_find_overlap(regions, count, &first, &second))
        refuse_overlap(checks, first.index, second.index);
    free(regions);
}

mc_status mc_batch(mc_comm *comm, const mc_message *messages, size_t count, const mc_call *call) {
    mc_checks checks;
    if (!mc_check_begin_any(&checks, comm, "batch", call))
        return checks.status;
    mc_check_unrecorded(&checks);
    if (count && !messages)
        mc_refuse(&checks, "messages is NULL");
    if (count > PTRDIFF_MAX / sizeof(mc_part))
        mc_refuse(&checks, "count %zu of messages overflows the address space", count);
    if (!mc_passed(&checks))
        return checks.status;

    for (size_t i = 0; i < count; i++) {
        check_message(&checks, &messages[i]);
        if (!mc_passed(&checks))
            return mc_fail(checks.status, "%s (in message %zu)", mc_last_error(), i);
    }
    /* A reshard may receive the same elements twice, into outputs that are tied. */
    bool may_overlap = count && messages->tag == MC_RESHARD_TAG;
    if (count <= 8 && !may_overlap)
        check_few_apart(&checks, messages, count);
    else if (!may_overlap)
        check_many_apart(&checks, messages, count);
    if (!mc_passed(&checks))
        return checks.status;
    return checks.call->memory == MC_MEMORY_DEVICE
               ? mc_submit_device_batch(&checks, messages, count)
               : mc_submit_batch(comm, messages, count, checks.call);
}
