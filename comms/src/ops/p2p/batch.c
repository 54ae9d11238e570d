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
        parts[i].is_batched = count > 1;
        longest = mc_max(longest, parts[i].bytes);
        if (messages[i].direction == MC_SEND)
            mc_p2p_start(request->comm->p2p, &parts[i]);
    }
    /* A peer that got the answer to its own rendezvous first would answer ours behind its bytes. */
    for (size_t i = 0; i < count; i++)
        if (messages[i].direction != MC_SEND)
            mc_p2p_start(request->comm->p2p, &parts[i]);
    /* Recorded after the sends, so that it does not delay them. A signal is recorded already. */
    if (!request->entry.start) {
        mc_entry_for_messages(&request->entry, messages, count);
        mc_request_record(request, mc_ticks());
    }
    if (--batch->unfinished == 0)
        mc_engine_complete(request);
    return longest;
}

/* A short exchange mostly ends here, without the locking and fences of a full wait. A rank that
 * shares its core looks only once. */
static void poll_messages(mc_comm *comm, const mc_request *request) {
    int left = comm->oversubscribed ? 1 : MC_SLOT_POLLS;
    while (left-- && mc_batch_of(request)->unfinished)
        if (!mc_p2p_progress(comm->p2p, false) && left)
            rt_relax();
}

/* Does what it can of a short blocking send, receive or exchange without a request, and fills in
 * the recorder's next entry. Returns how many messages are left. If that is only the receive, it
 * points `left` there. */
static size_t run_at_once(mc_comm *comm, const mc_message *messages, size_t count,
                          const mc_message **left) {
    const mc_message *send = NULL, *receive = NULL;
    for (const mc_message *each = messages; each < messages + count; each++) {
        const mc_message **kind = each->direction == MC_SEND ? &send : &receive;
        if (*kind || mc_message_bytes(each) > MC_INLINE_BYTES)
            return count;
        *kind = each;
    }
    if (send && !mc_p2p_send_at_once(comm->p2p, send, mc_message_bytes(send)))
        return count;
    /* Recording here overlaps with the wait for the peer's message. */
    mc_entry *entry = mc_recorder_next(&comm->recorder);
    mc_entry_for_messages(entry, messages, count);
    entry->start = entry->end = mc_ticks();
    bool has_received =
        receive && mc_p2p_receive_at_once(comm->p2p, receive, mc_message_bytes(receive),
                                          comm->oversubscribed ? 0 : MC_SLOT_POLLS);
    atomic_thread_fence(memory_order_seq_cst);
    if (send)
        mc_wake_unfenced(comm, comm->topology.local_of[send->peer]);
    if (has_received)
        mc_wake_unfenced(comm, comm->topology.local_of[receive->peer]);
    if (!receive || has_received)
        return 0;
    *left = receive;
    return 1;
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
        mc_recorder *recorder = &comm->recorder;
        size_t left = count;
        if (count && !on_heap && !comm->asynchronous && mc_p2p_is_idle(comm->p2p))
            left = run_at_once(comm, messages, count, &messages);
        if (count && !left) {
            mc_recorder_count(recorder, mc_recorder_next(recorder));
            mc_recorder_keep_next(recorder);
            pthread_mutex_unlock(&comm->lock);
            return MC_OK;
        }
        mc_engine_enqueue(comm, comm->p2p->queue, request, call);
        if (left < count) {
            request->entry = *mc_recorder_next(recorder);
            mc_request_record(request, mc_recorder_next(recorder)->start);
            count = left;
        }
        if (mc_is_asynchronous(call))
            return mc_engine_launch(comm, call, mc_start_parts(request, parts, messages, count));
        mc_p2p_hold_wakes(comm->p2p);
        size_t longest = mc_start_parts(request, parts, messages, count);
        /* Poll only if no other message is pending: moving another call's long message would delay
         * the wake-up that is being held back. */
        bool is_alone = comm->p2p->pending == mc_batch_of(request)->unfinished;
        if (longest <= MC_INLINE_BYTES && is_alone && !comm->port)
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

/* Whether a message with this peer can never arrive; if so, it adds the ranks that are gone. */
static bool is_gone(mc_comm *comm, int peer, mc_ranks *gone) {
    int first = peer == MC_ANY_SOURCE ? 0 : peer,
        end = peer == MC_ANY_SOURCE ? comm->size : peer + 1;
    bool is_any_present = false, has_any_died = false;
    for (int rank = first; rank < end; rank++) {
        if (rank == comm->rank && end - first > 1)
            continue;
        /* Only a connection can tell that a rank on another host is gone. */
        if (comm->port && comm->size <= MC_MAX_ASKED && !mc_is_local(comm, rank))
            mc_port_connect(comm->port, rank);
        mc_presence presence = mc_presence_of(comm, rank);
        if (presence != MC_PRESENT && mc_p2p_has_unread(comm->p2p, rank))
            return false;
        is_any_present |= presence == MC_PRESENT;
        if (presence == MC_DIED && !mc_may_have_finished(comm, rank)) {
            has_any_died = true;
            mc_ranks_add(gone, rank);
        }
    }
    /* An any-source receive keeps waiting while some rank is present, unless a rank has failed. */
    if (!has_any_died && !is_any_present)
        mc_p2p_awaited(comm->p2p, peer, gone);
    return has_any_died || !is_any_present;
}

static bool has_parts(const mc_p2p *p2p, int peer) {
    return p2p->endpoints[peer]->posted || p2p->endpoints[peer]->begun;
}

static bool needs_a_gone_peer(mc_comm *comm) {
    const mc_p2p *p2p = comm->p2p;
    mc_ranks gone = {{0}};
    for (int i = 0; i < p2p->used_count; i++)
        if (has_parts(p2p, p2p->used[i]) && is_gone(comm, p2p->used[i], &gone))
            return true;
    return p2p->posted_from_any && is_gone(comm, MC_ANY_SOURCE, &gone);
}

/* The error names the earliest message that can never arrive. */
static void break_for_gone_peer(mc_comm *comm) {
    RT_EACH(at, comm->p2p->queue) {
        const mc_batch_request *batch = mc_batch_of(mc_request_at(at));
        for (const mc_part *part = batch->parts; part < batch->parts + batch->count; part++) {
            mc_ranks gone = {{0}};
            if (!part->done && is_gone(comm, part->message.peer, &gone) &&
                mc_break_if_gone(comm, &gone, mc_part_str(comm->p2p, part).text))
                return;
        }
    }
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
        mc_p2p_awaited(comm->p2p, parts[i].message.peer, &needed);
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
    mc_comm *comm = request->comm;
    if (needs_a_gone_peer(comm))
        break_for_gone_peer(comm);
    if (!mc_is_broken(comm) && mc_request_is_overdue(request, now))
        expire_batch(comm, request);
}

/* A receive from any rank adds none. */
static void awaited(const mc_request *request, mc_ranks *ranks) {
    const mc_batch_request *batch = mc_batch_of(request);
    for (const mc_part *part = batch->parts; part < batch->parts + batch->count; part++)
        if (!part->done && part->message.peer != MC_ANY_SOURCE)
            mc_ranks_add(ranks, part->message.peer);
}

static void awaited_by_all(const mc_comm *comm, mc_ranks *ranks) {
    const mc_p2p *p2p = comm->p2p;
    for (int i = 0; i < p2p->used_count; i++)
        if (has_parts(p2p, p2p->used[i]))
            mc_ranks_add(ranks, p2p->used[i]);
}

/* A receive that was merely posted ahead holds nobody up. */
static bool advertise(const mc_request *request, mc_wait_list *list) {
    const mc_p2p *p2p = request->comm->p2p;
    bool has_waiter = request->comm->waiters, is_waiting = has_waiter && p2p->posted_from_any;
    if (is_waiting)
        mc_wait_list_add(list, MC_ANY_SOURCE);
    for (int i = 0; i < p2p->used_count; i++) {
        const mc_p2p_endpoint *ep = p2p->endpoints[p2p->used[i]];
        if (ep->begun || (has_waiter && ep->posted)) {
            mc_wait_list_add(list, p2p->used[i]);
            is_waiting = true;
        }
    }
    return is_waiting;
}

static void list_buffers(const void *request, mc_range_list *list) {
    const mc_batch_request *batch = mc_batch_of(request);
    for (const mc_part *part = batch->parts; part < batch->parts + batch->count; part++)
        mc_range_list_add(list, part->message.buffer, part->bytes);
}

void mc_p2p_init(mc_p2p *p2p, mc_comm *comm) {
    static const mc_request_ops ops = {.progress = progress,
                                       .cancel = cancel,
                                       .check = check,
                                       .awaited = awaited,
                                       .advertise = advertise,
                                       .list_buffers = list_buffers,
                                       .first_stands_for_all = true,
                                       .awaited_by_all = awaited_by_all};
    *p2p = (mc_p2p){.comm = comm, .shm = comm->shm, .queue = mc_comm_add_queue(comm, &ops)};
    mc_match_reset(&p2p->unexpected);
    mc_p2p_abandon(p2p);
    comm->p2p = p2p;
}
