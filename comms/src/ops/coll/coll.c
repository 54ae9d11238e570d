#include "ops/coll/coll.h"

#include "core/submit.h"
#include "ops/diagnose/diagnose.h"
#include "paths/shm/pair.h"

#include <stdlib.h>
#include <string.h>

static inline void wake_peers(mc_comm *comm) {
    if (!comm->shm->must_wake)
        return;
    comm->shm->must_wake = false;
    mc_wake_all(comm);
}

/* ---- Starting ---- */

static void keep_spans(mc_blocks *blocks, mc_span *copy, size_t ranks) {
    if (blocks->spans)
        blocks->spans = memcpy(copy, blocks->spans, ranks * sizeof *copy);
}

void mc_copy_exchange(const mc_comm *comm, mc_exchange *to, const mc_exchange *from,
                      mc_span *spans) {
    *to = *from;
    if (!from->variable)
        return;
    keep_spans(&to->in, spans, (size_t)comm->size);
    keep_spans(&to->out, spans + comm->size, (size_t)comm->size);
}

static mc_status start_exchange(mc_comm *comm, const mc_exchange *exchange, const mc_call *call) {
    mc_request *request;
    mc_status status = mc_request_allocate(
        comm, call, sizeof(mc_coll_request) + mc_exchange_spans(comm, exchange) * sizeof(mc_span),
        &request);
    if (status != MC_OK)
        return mc_comm_drop_out(comm, status, mc_kind_name(exchange->signature.kind));
    status = mc_engine_enter(comm);
    if (status != MC_OK) {
        free(request);
        return status;
    }
    mc_copy_exchange(comm, mc_exchange_of(request), exchange,
                     (mc_span *)((mc_coll_request *)request + 1));
    mc_exchange_of(request)->call = comm->coll->next_call++;
    mc_entry_for_exchange(&request->entry, mc_exchange_of(request), comm->size);
    mc_engine_enqueue(comm, comm->coll->queue, request, call);
    mc_request_record(request, mc_ticks());
    return mc_engine_launch(comm, call, mc_max(exchange->in.extent, exchange->out.extent));
}

static __attribute__((noinline)) mc_status
await_exchange(mc_comm *comm, const mc_exchange *exchange, const mc_call *call, uint64_t start) {
    mc_coll_request on_stack;
    on_stack.exchange = *exchange;
    mc_request *request = &on_stack.request;
    mc_entry_for_exchange(&request->entry, exchange, comm->size);
    mc_engine_enqueue(comm, comm->coll->queue, request, call);
    mc_request_record(request, start);
    return mc_engine_await(comm, request);
}

mc_status mc_run_exchange(mc_comm *comm, mc_exchange *exchange, const mc_call *call) {
    if (mc_is_asynchronous(call))
        return start_exchange(comm, exchange, call);
    mc_status status = mc_engine_enter(comm);
    if (status != MC_OK)
        return status;
    exchange->call = comm->coll->next_call++;
    mc_shm *shm = comm->shm;
    /* With nothing ahead of it, a short call ends here, without ever becoming a request. */
    bool is_first = !comm->port && rt_list_empty(comm->coll->queue);
    bool is_pair = is_first && mc_pair_post(shm, exchange);
    if (!is_pair && !(is_first && mc_exchange_post(shm, exchange)))
        return await_exchange(comm, exchange, call, mc_ticks());
    /* Recording here overlaps with the wait for the peers' slots. */
    mc_recorder *recorder = &comm->recorder;
    mc_entry *entry = mc_recorder_next(recorder);
    mc_entry_for_exchange(entry, exchange, comm->size);
    entry->start = entry->end = mc_ticks();
    if (is_pair && mc_is_in_step(shm, exchange, entry->start)) {
        wake_peers(comm);
        mc_hold_loads();
    }
    unsigned polls = comm->oversubscribed ? 0 : MC_SLOT_POLLS;
    if (is_pair ? !mc_pair_finish(shm, exchange, polls)
                : mc_exchange_advance(shm, exchange, polls) != MC_FINISHED)
        return await_exchange(comm, exchange, call, entry->start);
    if (!exchange->small)
        entry->end = mc_ticks();
    mc_recorder_count(recorder, entry);
    mc_recorder_keep_next(recorder);
    wake_peers(comm);
    pthread_mutex_unlock(&comm->lock);
    return MC_OK;
}

/* ---- The functions of its requests ---- */

static bool progress(mc_comm *comm, bool drain) {
    (void)drain;
    mc_shm *shm = comm->shm;
    bool moved = false;
    RT_EACH(at, comm->coll->queue) {
        mc_exchange *exchange = mc_exchange_of(mc_request_at(at));
        mc_progress result = comm->port ? mc_executor_advance(comm->executor, exchange)
                                        : mc_exchange_advance(shm, exchange, 0);
        if (shm->disagrees && result == MC_STALLED)
            mc_diagnose_signatures(comm, false);
        moved |= result != MC_STALLED;
        if (result != MC_FINISHED)
            break;
        comm->diagnosis->queried_all_at = 0;
        mc_engine_complete(mc_request_at(at));
    }
    wake_peers(comm);
    return moved;
}

static bool cancel(mc_comm *comm) {
    if (comm->port)
        mc_port_cancel(comm->port);
    return true;
}

static bool is_under_way(const mc_request *request) {
    return &request->node == request->comm->coll->queue->next;
}

static void check(mc_request *request, int64_t now) {
    mc_comm *comm = request->comm;
    if (is_under_way(request))
        mc_diagnose_collective(comm, mc_exchange_of(request), now);
    if (mc_request_is_overdue(request, now) && !mc_is_broken(comm))
        mc_diagnose_overdue(comm, mc_exchange_of(request), request->timeout);
}

/* Adds the members that have not begun the call, or if there are none, those that have not finished
 * it. */
static void add_members(const mc_shm *shm, const mc_exchange *exchange, mc_ranks *awaited) {
    int root = exchange->sources != MC_EVERYONE ? exchange->sources : exchange->readers;
    if (root != MC_EVERYONE && root != shm->rank && exchange->phase != MC_PHASE_POST &&
        exchange->method == MC_METHOD_DIRECT) {
        mc_ranks_add(awaited, shm->members[root]);
        return;
    }
    bool any = false;
    for (int pass = 0; pass < 2 && !any; pass++) {
        for (int member = 0; member < shm->size; member++) {
            const mc_journal *journal = &shm->header->ctrls[member].journal;
            if (member == shm->rank ||
                atomic_load(pass ? &journal->completed : &journal->posted) > exchange->call)
                continue;
            mc_ranks_add(awaited, shm->members[member]);
            any = true;
        }
    }
}

static void awaited(const mc_request *request, mc_ranks *ranks) {
    const mc_comm *comm = request->comm;
    const mc_exchange *exchange = mc_exchange_of(request);
    if (!is_under_way(request))
        return;
    if (!comm->port) {
        add_members(comm->shm, exchange, ranks);
    } else if (exchange->phase != MC_PHASE_POST) {
        mc_executor_awaited(comm->executor, ranks);
        if (comm->executor->in_host_step)
            add_members(comm->shm, &comm->executor->host_step, ranks);
    }
}

/* It lists no ranks: peers can tell from the journals whom a collective waits for. */
static bool advertise(const mc_request *request, mc_wait_list *list) {
    (void)request;
    (void)list;
    return true;
}

/* Block by block, since other buffers may lie in the gaps. */
static void list_blocks(const mc_blocks *blocks, int ranks, mc_range_list *list) {
    if (!blocks->spans)
        mc_range_list_add(list, blocks->base, blocks->extent);
    for (int rank = 0; blocks->spans && rank < ranks; rank++)
        mc_range_list_add(list, mc_at(blocks, blocks->spans[rank].offset),
                          blocks->spans[rank].bytes);
}

void mc_exchange_list_buffers(const mc_comm *comm, const mc_exchange *exchange,
                              mc_range_list *list) {
    list_blocks(&exchange->in, comm->size, list);
    list_blocks(&exchange->out, comm->size, list);
}

static void list_buffers(const void *owner, mc_range_list *list) {
    const mc_request *request = owner;
    mc_exchange_list_buffers(request->comm, mc_exchange_of(request), list);
}

void mc_coll_init(mc_coll *coll, mc_comm *comm) {
    static const mc_request_ops ops = {.progress = progress,
                                       .cancel = cancel,
                                       .check = check,
                                       .awaited = awaited,
                                       .advertise = advertise,
                                       .list_buffers = list_buffers,
                                       .first_stands_for_all = true};
    *coll = (mc_coll){.queue = mc_comm_add_queue(comm, &ops), .next_call = MC_FIRST_CALL};
    comm->coll = coll;
}
