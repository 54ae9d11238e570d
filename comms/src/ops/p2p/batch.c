#include "ops/p2p/batch.h"

#include "core/submit.h"
#include "leaves/types/types.h"
#include "ops/diagnose/diagnose.h"

#include <stdlib.h>

/* ---- Starting ---- */

void mc_entry_for_messages(mc_entry *entry, const mc_message *messages, size_t count) {
    uint64_t all = 0, sent = 0;
    for (size_t i = 0; i < count; i++) {
        uint64_t bytes = mc_message_bytes(&messages[i]);
        all += bytes;
        sent += messages[i].direction == MC_SEND ? bytes : 0;
    }
    *entry = (mc_entry){.signature = {.count = count, .kind = MC_KIND_BATCH, .root = -1},
                        .input_bytes = sent,
                        .output_bytes = all - sent,
                        .tag = -1};
    if (count != 1)
        return;
    uint8_t kind = messages->direction == MC_SEND ? MC_KIND_SEND : MC_KIND_RECV;
    if (mc_is_signal_tag(messages->tag))
        kind = MC_KIND_WAIT_SIGNAL;
    else if (messages->tag != MC_RESHARD_TAG)
        entry->tag = messages->tag;
    entry->signature =
        (mc_signature){messages->count, kind, (uint8_t)messages->type, 0, messages->peer};
}

size_t mc_start_parts(mc_request *request, mc_part *parts, const mc_message *messages,
                      size_t count) {
    size_t longest = 0;
    mc_batch_request *batch = mc_batch_of(request);
    batch->parts = parts;
    batch->count = count;
    /* One more, so that the request cannot complete, and be freed, under this loop. */
    batch->unfinished = count + 1;
    for (size_t i = 0; i < count; i++) {
        parts[i].message = messages[i];
        parts[i].bytes = mc_message_bytes(&messages[i]);
        parts[i].owner = request;
        parts[i].asynchronous = request->asynchronous;
        longest = mc_max(longest, parts[i].bytes);
        mc_p2p_start(request->comm->p2p, &parts[i]);
    }
    /* Recorded after the sends, so that it does not delay them. A signal is recorded already. */
    if (!request->entry.start) {
        mc_entry_for_messages(&request->entry, messages, count);
        mc_request_record(request, mc_ticks());
    }
    if (--batch->unfinished == 0)
        mc_engine_complete(request);
    return longest;
}

/* A short exchange mostly ends here, without the locking and fences of a full wait. */
static void poll_messages(mc_comm *comm, const mc_request *request) {
    for (int polls = 0; polls < MC_SLOT_POLLS && mc_batch_of(request)->unfinished; polls++)
        if (!mc_p2p_progress(comm->p2p, false))
            rt_relax();
}

mc_status mc_run_batch(mc_comm *comm, const mc_message *messages, size_t count,
                       const mc_call *call) {
    struct {
        mc_batch_request batch;
        mc_part parts[4];
    } on_stack;
    mc_request *on_heap = NULL;
    mc_status status = MC_OK;
    if (mc_is_asynchronous(call) || count > sizeof on_stack.parts / sizeof(mc_part))
        status = mc_request_allocate(comm, call, sizeof(mc_batch_request) + count * sizeof(mc_part),
                                     &on_heap);
    if (status == MC_OK)
        status = mc_engine_enter(comm);
    if (status == MC_OK) {
        mc_request *request = on_heap ? on_heap : &on_stack.batch.request;
        mc_part *parts = on_heap ? (mc_part *)(mc_batch_of(on_heap) + 1) : on_stack.parts;
        mc_engine_enqueue(comm, comm->p2p->queue, request, call);
        if (mc_is_asynchronous(call))
            return mc_engine_launch(comm, call, mc_start_parts(request, parts, messages, count));
        mc_p2p_hold_wakes(comm->p2p);
        size_t longest = mc_start_parts(request, parts, messages, count);
        /* Poll only if no other message is pending: moving another call's long message would delay
         * the wake-up that is being held back. */
        bool is_alone = comm->p2p->pending == mc_batch_of(request)->unfinished;
        if (longest <= MC_INLINE_BYTES && is_alone && !comm->port && !comm->oversubscribed)
            poll_messages(comm, request);
        mc_p2p_release_wakes(comm->p2p);
        status = mc_engine_await(comm, request);
    }
    free(on_heap);
    return status;
}

void mc_part_done(mc_part *part, const mc_error *error) {
    mc_request *request = part->owner;
    if (error)
        mc_engine_fail_alone(request, error);
    if (--mc_batch_of(request)->unfinished == 0)
        mc_engine_complete(request);
}

/* ---- The functions of its requests ---- */

static bool progress(mc_comm *comm, bool drain) {
    return mc_p2p_progress(comm->p2p, drain);
}

static bool cancel(mc_comm *comm) {
    mc_p2p_abandon(comm->p2p);
    return true;
}

/* Breaks the communicator if the message can never arrive, because its peer is gone. */
static bool break_if_peer_gone(mc_comm *comm, const mc_part *part) {
    int peer = part->message.peer;
    int first = peer == MC_ANY_SOURCE ? 0 : peer,
        end = peer == MC_ANY_SOURCE ? comm->size : peer + 1;
    int present = 0;
    mc_ranks needed = {{0}};
    for (int rank = first; rank < end; rank++) {
        if (rank == comm->rank && end - first > 1)
            continue;
        /* Only a connection can tell that a rank on another host is gone. */
        if (comm->port && comm->size <= MC_MAX_ASKED && !mc_is_local(comm, rank))
            mc_port_connect(comm->port, rank);
        mc_presence presence = mc_presence_of(comm, rank);
        if (presence != MC_PRESENT && mc_p2p_has_unread(comm->p2p, rank))
            return false;
        present += presence == MC_PRESENT;
        if (presence == MC_DIED && !mc_may_have_finished(comm, rank))
            mc_ranks_add(&needed, rank);
    }
    /* An any-source receive keeps waiting while some rank is present, unless a rank has failed. */
    if (!mc_ranks_count(&needed)) {
        if (present)
            return false;
        mc_p2p_awaited(comm->p2p, part, &needed);
    }
    return mc_break_if_gone(comm, &needed, mc_part_str(comm->p2p, part).text);
}

static void expire_batch(mc_comm *comm, mc_request *request) {
    const mc_batch_request *batch = mc_batch_of(request);
    mc_part *parts = batch->parts;
    const mc_part *first = NULL;
    mc_ranks needed = {{0}};
    bool begun = false;
    for (size_t i = 0; i < batch->count; i++) {
        if (parts[i].done)
            continue;
        first = first ? first : &parts[i];
        mc_p2p_awaited(comm->p2p, &parts[i], &needed);
        begun |= parts[i].message.direction == MC_SEND || parts[i].matched;
    }
    mc_strbuf where = mc_part_str(comm->p2p, first);
    mc_error error;
    if (!mc_explain_overdue(comm, &needed, request->timeout, request->deadline, where.text, &error))
        return;
    /* A message that a peer knows of can be cancelled only by breaking the communicator. */
    if (begun) {
        mc_break(comm, &error);
        return;
    }
    for (size_t i = 0; i < batch->count; i++)
        if (!parts[i].done)
            mc_p2p_cancel(comm->p2p, &parts[i]);
    mc_engine_fail_alone(request, &error);
    mc_engine_complete(request);
}

static void check(mc_request *request, int64_t now) {
    const mc_batch_request *batch = mc_batch_of(request);
    mc_comm *comm = request->comm;
    for (size_t i = 0; i < batch->count; i++)
        if (!batch->parts[i].done && break_if_peer_gone(comm, &batch->parts[i]))
            return;
    if (mc_request_is_overdue(request, now))
        expire_batch(comm, request);
}

/* A receive from any rank adds none. */
static void awaited(const mc_request *request, mc_ranks *ranks) {
    const mc_batch_request *batch = mc_batch_of(request);
    for (const mc_part *part = batch->parts; part < batch->parts + batch->count; part++)
        if (!part->done && part->message.peer != MC_ANY_SOURCE)
            mc_ranks_add(ranks, part->message.peer);
}

static bool advertise(const mc_request *request, mc_wait_list *list) {
    const mc_batch_request *batch = mc_batch_of(request);
    bool is_waiting = false;
    for (const mc_part *part = batch->parts; part < batch->parts + batch->count; part++) {
        /* A receive that was merely posted ahead holds nobody up. */
        if (part->done ||
            !(request->comm->waiters || part->matched || part->message.direction == MC_SEND))
            continue;
        mc_wait_list_add(list, part->message.peer);
        is_waiting = true;
    }
    return is_waiting;
}

static bool uses(const mc_request *request, const void *data, size_t bytes) {
    const mc_batch_request *batch = mc_batch_of(request);
    for (const mc_part *part = batch->parts; part < batch->parts + batch->count; part++)
        if (mc_overlap(part->message.buffer, part->bytes, data, bytes))
            return true;
    return false;
}

void mc_p2p_init(mc_p2p *p2p, mc_comm *comm) {
    static const mc_request_ops ops = {.progress = progress,
                                       .cancel = cancel,
                                       .check = check,
                                       .awaited = awaited,
                                       .advertise = advertise,
                                       .uses = uses};
    *p2p = (mc_p2p){.comm = comm, .shm = comm->shm, .queue = mc_comm_add_queue(comm, &ops)};
    rt_list_init(&p2p->unexpected);
    mc_p2p_abandon(p2p);
    comm->p2p = p2p;
}
