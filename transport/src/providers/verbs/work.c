/* Reads and writes: each goes to the queue pair that suits it, inline, in place or staged. */
#include "verbs.h"

#include <sched.h>

/* More would not fill a link any better, and would all have to be sent again after a failure. */
#define WINDOW_BYTES ((uint64_t)2 << 20)

/* With this much in one call or under way, a link wants a queue pair on each rail; and then all. */
#define LONG_BYTES ((uint64_t)128 << 10)
#define BUSY_BYTES ((uint64_t)1 << 20)

#define MAX_CANDIDATES 64
#define CANCEL_NS 50000000 /* for an op to finish before its queue pair is replaced */

static verbs_work *state_of(rt_work *work) {
    return (verbs_work *)work->state;
}

static bool is_on_device(const rt_work *work) {
    return work->memory && work->memory->kind != RT_MEMORY_HOST;
}

static bool is_registered(const verbs_qp *qp, const rt_work *work) {
    return rt_verbs_nics_of(work->memory) >> qp->rail.local & 1;
}

static bool is_inline(const verbs_qp *qp, const rt_work *work, size_t bytes) {
    return work->kind == RT_WORK_WRITE && bytes <= qp->inline_bytes && !is_on_device(work);
}

/* A NIC that needs no staging beats any other. A far NIC helps only with long transfers between
 * host memory: a device's is slow to reach from there, however much there is to move. */
static unsigned tier_of(const verbs_qp *qp, const rt_work *work) {
    const verbs_key *key = work->rkey;
    unsigned distance = is_registered(qp, work)
                            ? rt_verbs_regions(work->memory)->distance[qp->rail.local]
                            : qp->link->listener->distance[qp->rail.local];
    bool spreads = work->call_bytes >= LONG_BYTES && !is_on_device(work);
    return !is_registered(qp, work) << 16 |
           ((spreads ? 0 : distance) + key->distance[qp->rail.remote]);
}

static verbs_candidate describe(verbs_qp *qp, const rt_work *work, size_t bytes) {
    verbs_link *link = qp->link;
    const verbs_use *local = &link->local_use[qp->rail.local];
    const verbs_use *remote = &link->remote_use[qp->rail.remote];
    bool is_staged = !is_registered(qp, work) && !is_inline(qp, work, bytes);
    /* Frames would wait behind long work. */
    uint64_t queued = qp->load + (qp == link->stream ? VERBS_STRIPE_BYTES : 0);
    return (verbs_candidate){tier_of(qp, work),
                             qp->rail.speed,
                             local->load + remote->load,
                             local->carried + remote->carried,
                             queued,
                             qp->load < WINDOW_BYTES && rt_verbs_qp_has_room(qp) &&
                                 (!is_staged || rt_verbs_qp_has_block(qp, VERBS_FOR_STAGING))};
}

static void want_width(verbs_link *link, unsigned width) {
    if (width <= link->wanted_width)
        return;
    link->wanted_width = width;
    rt_verbs_make_busy(link);
}

static rt_status choose_qp(verbs_link *link, const rt_work *work, size_t bytes, verbs_qp **chosen) {
    const verbs_key *key = work->rkey;
    verbs_candidate candidates[MAX_CANDIDATES];
    verbs_qp *qps[MAX_CANDIDATES];
    size_t count = 0;
    uint64_t load = 0;
    bool has_hope = link->width == 0 || link->down_until != 0, is_ideal = false;
    VERBS_EACH_QP(qp, link) {
        load += qp->load;
        if (!(key->nics >> qp->rail.remote & 1) || (is_on_device(work) && !is_registered(qp, work)))
            continue;
        has_hope |= qp->backoffs == 0;
        is_ideal |= is_registered(qp, work) || !rt_verbs_nics_of(work->memory);
        if (rt_verbs_works(qp) && count < MAX_CANDIDATES) {
            qps[count] = qp;
            candidates[count++] = describe(qp, work, bytes);
        }
    }
    if (load >= BUSY_BYTES)
        want_width(link, (unsigned)rt_verbs_settings(link->listener)->verbs_queue_pairs);
    else if (work->call_bytes >= LONG_BYTES || load >= LONG_BYTES || !is_ideal ||
             is_on_device(work))
        want_width(link, 1);
    if (!has_hope)
        return rt_fail(RT_NOT_SUPPORTED,
                       "no working pair of NICs has both buffers registered (raise the "
                       "locked-memory limit with `ulimit -l`, so that every NIC can pin them)");
    int index = rt_verbs_choose_qp(candidates, count, bytes);
    *chosen = index >= 0 ? qps[index] : NULL;
    return index >= 0 ? RT_OK : RT_PENDING;
}

static void add_load(verbs_qp *qp, int64_t bytes) {
    qp->load += (uint64_t)bytes;
    verbs_use *uses[] = {&qp->link->local_use[qp->rail.local],
                         &qp->link->remote_use[qp->rail.remote]};
    for (size_t i = 0; i < 2; i++) {
        uses[i]->load += (uint64_t)bytes;
        uses[i]->carried += bytes > 0 ? (uint64_t)bytes : 0;
    }
}

/* Returns how many of the work's next bytes the op takes. */
static size_t push(verbs_qp *qp, rt_work *work, size_t bytes) {
    const verbs_key *key = work->rkey;
    const verbs_regions *regions = rt_verbs_regions(work->memory);
    bool is_write = work->kind == RT_WORK_WRITE, needs_flush = is_write || is_on_device(work);
    bool goes_inline = is_inline(qp, work, bytes);
    bool is_staged = !goes_inline && !is_registered(qp, work);
    bytes =
        rt_least(bytes, rt_least(qp->iface->address.port.max_message, qp->other.port.max_message));
    if (is_staged)
        bytes = rt_least(bytes, qp->iface->blocks[VERBS_FOR_STAGING].bytes);
    enum ibv_wr_opcode opcode = is_write ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ;
    uint32_t rkey = key->rkeys[qp->rail.remote];
    uint32_t lkey = is_staged || goes_inline ? 0 : regions->on[qp->rail.local]->lkey;

    /* A flush covers one path over PCIe, and so one registration. */
    const verbs_op *last = rt_verbs_op(qp, qp->unflushed);
    if (needs_flush && qp->unflushed != 0 &&
        (last->opcode != opcode || (is_write ? last->rkey != rkey : last->local.lkey != lkey)))
        rt_verbs_qp_flush(qp);

    verbs_op *op = rt_verbs_qp_push(qp, opcode, bytes);
    char *local = work->local + state_of(work)->moved;
    op->work = work;
    op->load = (uint32_t)bytes;
    op->remote = work->remote + state_of(work)->moved + key->shift;
    op->rkey = rkey;
    op->flags = goes_inline ? IBV_SEND_INLINE : 0;
    op->local.addr = (uintptr_t)local + (is_staged || goes_inline ? 0 : regions->shift);
    op->local.lkey = lkey;
    if (is_staged)
        rt_verbs_op_stage(qp, op, VERBS_FOR_STAGING);
    if (is_staged && is_write) {
        memcpy(op->block, local, bytes);
        rt_count_copy(bytes);
    }
    if (needs_flush)
        rt_verbs_qp_owe_flush(qp);
    state_of(work)->qp = qp;
    add_load(qp, (int64_t)bytes);
    return bytes;
}

static rt_status place(verbs_link *link, rt_work *work, size_t *bytes) {
    if (((const verbs_key *)work->rkey)->is_stale)
        return rt_fail_key();
    /* Until a failed queue pair's other end has gone, its late packets could land over newer bytes.
     */
    if (link->give_up_time != 0 || (work->kind == RT_WORK_WRITE && link->fences > 0))
        return RT_PENDING;
    *bytes = rt_least(work->bytes - state_of(work)->moved, VERBS_STRIPE_BYTES);
    verbs_qp *qp = NULL;
    rt_status status = choose_qp(link, work, *bytes, &qp);
    if (qp)
        *bytes = push(qp, work, *bytes);
    return status;
}

rt_status rt_verbs_post(rt_connection *connection, rt_work *work) {
    verbs_link *link = connection->state;
    size_t bytes = 0;
    rt_status status = place(link, work, &bytes);
    link->is_blocked |= status == RT_PENDING;
    if (status == RT_OK) {
        work->bytes = bytes;
        link->work_count++;
    }
    return status;
}

/* A flush fails for the sake of the op before it that needs one. */
static bool is_blamed(verbs_qp *qp, uint64_t number) {
    uint64_t blamed = qp->failed;
    if (blamed > number && blamed <= qp->pushed && rt_verbs_op(qp, blamed)->is_flush)
        while (blamed > number && !rt_verbs_op(qp, blamed)->needs_flush)
            blamed--;
    return blamed == number && (number == qp->failed || rt_verbs_op(qp, number)->needs_flush);
}

void rt_verbs_work_retire(verbs_qp *qp, uint64_t number, bool is_done) {
    const verbs_op *op = rt_verbs_op(qp, number);
    add_load(qp, -(int64_t)op->load);
    rt_work *work = op->work;
    if (!work)
        return;
    verbs_work *state = state_of(work);
    state->qp = NULL;
    if (is_done) {
        if (op->block && work->kind == RT_WORK_READ) {
            memcpy(work->local + state->moved, op->block, op->load);
            rt_count_copy(op->load);
        }
        rt_count(qp->iface->counters, work->kind == RT_WORK_READ ? RT_READ : RT_WRITTEN, op->load);
        state->moved += op->load;
    } else if (is_blamed(qp, number)) {
        ((verbs_key *)work->rkey)->is_stale |= qp->failure == IBV_WC_REM_ACCESS_ERR;
        if (qp->failure == IBV_WC_LOC_PROT_ERR)
            state->failure = qp->failure;
        if (++state->faults > VERBS_MAX_FAULTS)
            rt_verbs_fail_repeatedly(qp->link);
    }
    bool has_ended = state->moved == work->bytes || state->failure != IBV_WC_SUCCESS;
    rt_list_append(has_ended ? &qp->link->finished : &qp->link->waiting, &work->node);
}

static void finish(verbs_link *link, rt_work *work, rt_status status) {
    rt_list_remove(&work->node);
    link->work_count--;
    rt_work_done(work, status);
}

void rt_verbs_revoke_key(rt_connection *connection, void *rkey) {
    verbs_link *link = connection->state;
    ((verbs_key *)rkey)->is_stale = true;
    link->revoke_deadline = rt_now() + CANCEL_NS;
}

/* A NIC refuses a key only once, and is then silent. If that packet is lost, or ignored as it is by
 * Soft-RoCE in the middle of a read, the queue pair would wait out all its retries. */
static void end_stale_ops(verbs_link *link) {
    if (rt_now() < link->revoke_deadline) {
        rt_verbs_wake_by(link, link->revoke_deadline);
        return;
    }
    link->revoke_deadline = 0;
    VERBS_EACH_QP(qp, link) {
        for (uint64_t number = qp->retired + 1; number <= qp->pushed; number++) {
            const rt_work *work = rt_verbs_op(qp, number)->work;
            if (work && ((const verbs_key *)work->rkey)->is_stale)
                rt_verbs_qp_close(qp);
        }
    }
}

void rt_verbs_work_take_turn(verbs_link *link) {
    if (link->revoke_deadline != 0)
        end_stale_ops(link);
    while (!rt_list_empty(&link->finished)) {
        rt_work *work = RT_CONTAINER(rt_list_take_first(&link->finished), rt_work, node);
        finish(link, work,
               state_of(work)->failure == IBV_WC_SUCCESS
                   ? RT_OK
                   : rt_fail(RT_ACCESS_DENIED,
                             "the NIC refuses the local buffer (is it mapped read-only?)"));
    }
    while (!rt_list_empty(&link->waiting)) {
        rt_work *work = RT_CONTAINER(link->waiting.next, rt_work, node);
        size_t bytes;
        rt_status status = place(link, work, &bytes);
        if (status == RT_PENDING)
            return;
        rt_list_take_first(&link->waiting);
        if (status != RT_OK)
            finish(link, work, status);
    }
}

/* A NIC needs no help from the peer's processor, so an op soon finishes unless its path is down.
 * Then the queue pair is replaced, as it would be anyway. A call's ops share one wait. */
static void await_op(verbs_qp *qp, uint64_t number) {
    verbs_link *link = qp->link;
    if (rt_now() - CANCEL_NS > link->cancel_deadline)
        link->cancel_deadline = rt_now() + CANCEL_NS;
    while (!rt_verbs_op_is_done(qp, number) && qp->failure == IBV_WC_SUCCESS &&
           rt_now() < link->cancel_deadline) {
        rt_verbs_qp_commit(qp);
        if (rt_verbs_reap(qp->iface) == 0)
            sched_yield();
    }
    if (!rt_verbs_op_is_done(qp, number))
        rt_verbs_qp_close(qp);
}

bool rt_verbs_cancel(rt_connection *connection, rt_work *work) {
    verbs_link *link = connection->state;
    verbs_qp *qp = state_of(work)->qp;
    rt_list_remove(&work->node);
    link->work_count--;
    for (uint64_t number = qp ? qp->retired + 1 : 0; qp && number <= qp->pushed; number++) {
        verbs_op *op = rt_verbs_op(qp, number);
        if (op->work != work)
            continue;
        op->work = NULL;
        if (!op->block || work->kind == RT_WORK_WRITE)
            await_op(qp, number);
    }
    return true;
}
