/* Admitting a schedule's steps, and passing over those that are live. */
#include "paths/net/step.h"

#include "leaves/types/types.h"

#include <stdlib.h>

#define MAX_ROUNDS_FORESEEN 64 /* longer calls repeat the same peers */

/* A pass runs first what is quick, so that receives are posted before a long send takes the
 * processor, and that is on its way before a long copy does. */
enum {
    QUICK_SWEEP,
    SEND_SWEEP,
    COPY_SWEEP
};

void mc_executor_init(mc_executor *executor, mc_shm *shm, mc_port *port,
                      const mc_topology *topology) {
    *executor = (mc_executor){.shm = shm, .port = port, .topology = topology, .mismatch_peer = -1};
    rt_list_init(&executor->live);
    rt_list_init(&executor->spare);
}

static void free_steps(rt_list *steps) {
    RT_EACH(at, steps) {
        free(mc_live_step_at(at));
    }
}

static void free_scratch(mc_executor *executor) {
    mc_registration_remove(executor->scratch_registration);
    executor->scratch_registration = NULL;
    free(executor->buffers[MC_SCRATCH].data);
}

void mc_executor_free(mc_executor *executor) {
    if (!executor->shm)
        return;
    mc_round_free(&executor->round);
    free_scratch(executor);
    mc_slots_free(executor);
    free(executor->probe);
    free_steps(&executor->live);
    free_steps(&executor->spare);
}

static void run_out_of_memory(mc_executor *executor) {
    mc_break_out_of_memory(executor->shm->comm);
    executor->has_failed = true;
}

/* ---- Admitting steps ---- */

static mc_operand operand_of(const mc_executor *executor, mc_place place) {
    size_t scale = place.buffer == MC_SCRATCH ? mc_on_wire(executor, 1) : 1;
    mc_operand operand = {executor->buffers[place.buffer].data, scale, place.buffer};
    operand.data = mc_operand_at(&operand, place.offset);
    return operand;
}

static mc_blocks host_blocks(const mc_executor *executor, mc_place place, size_t first_span,
                             mc_span *for_each_member) {
    const mc_span *given = executor->round.spans + first_span;
    mc_operand operand = operand_of(executor, place);
    size_t scale = operand.scale;
    if (!for_each_member)
        return (mc_blocks){given->bytes ? mc_operand_at(&operand, given->offset) : NULL,
                           given->bytes * scale, 0, NULL};
    mc_blocks blocks = {operand.data, 0, 0, for_each_member};
    for (int member = 0; member < executor->shm->size; member++) {
        size_t bytes = given[member].bytes * scale;
        for_each_member[member] = (mc_span){bytes ? given[member].offset * scale : 0, bytes};
        blocks.extent = mc_max(blocks.extent, for_each_member[member].offset + bytes);
    }
    return blocks;
}

static void describe_host_step(const mc_executor *executor, mc_live_step *live,
                               const mc_step *step) {
    const mc_host_step *shape = &step->host;
    live->shape = *shape;
    live->in = host_blocks(executor, step->from, shape->in, shape->per_peer ? live->spans : NULL);
    live->out = host_blocks(executor, step->to, shape->out,
                            shape->reduces ? NULL : live->spans + executor->shm->size);
}

static bool is_message(const mc_executor *executor, const mc_step *step) {
    return step->kind != MC_STEP_COPY && step->kind != MC_STEP_HOST &&
           step->peer != executor->port->rank;
}

static mc_live_step *new_step(mc_executor *executor) {
    if (!rt_list_empty(&executor->spare))
        return mc_live_step_at(rt_list_take_first(&executor->spare));
    mc_live_step *live = malloc(sizeof *live + 2 * (size_t)executor->shm->size * sizeof(mc_span));
    if (!live)
        mc_break_out_of_memory(executor->shm->comm);
    return live;
}

static void retire(mc_executor *executor, mc_live_step *live) {
    rt_list_remove(&live->node);
    rt_list_append(executor->spare.next, &live->node);
    executor->live_count--;
}

/* NULL once it has broken the communicator. */
static mc_live_step *admit_step(mc_executor *executor, const mc_step *step) {
    bool sends = step->kind == MC_STEP_SEND, is_host = step->kind == MC_STEP_HOST;
    bool crosses = is_message(executor, step);
    mc_conn *conn = crosses ? mc_port_connect(executor->port, step->peer) : NULL;
    mc_live_step *live = conn || !crosses ? new_step(executor) : NULL;
    if (!live) {
        executor->has_failed = true;
        return NULL;
    }
    /* Field by field: compilers clear a struct of this size with a slow string instruction. */
    const mc_operand none = {0};
    live->kind = step->kind;
    live->peer_first = step->peer_first;
    live->round = executor->rounds;
    live->epoch = executor->epochs;
    live->blocker = NULL;
    live->to = is_host || sends ? none : operand_of(executor, step->to);
    live->from = is_host || step->kind == MC_STEP_RECEIVE ? none : operand_of(executor, step->from);
    live->other = none;
    live->bytes = step->bytes;
    live->declared = step->declared;
    live->pieces =
        step->bytes > executor->piece_bytes ? (step->bytes - 1) / executor->piece_bytes + 1 : 1;
    live->begun = live->ended = 0;
    live->conn = conn;
    bool is_long = step->bytes > MC_QUICK_STEP_BYTES;
    live->sweep = is_long && !conn ? COPY_SWEEP : is_long && sends ? SEND_SWEEP : QUICK_SWEEP;
    if (is_host)
        describe_host_step(executor, live, step);
    if (conn) {
        mc_piece_counts *counts = sends ? &conn->sends : &conn->receives;
        live->first_number = counts->planned;
        counts->planned += live->pieces;
        executor->bytes_ahead += mc_on_wire(executor, step->bytes);
    }
    rt_list_append(&executor->live, &live->node);
    executor->live_count++;
    return live;
}

/* Each copy has an epoch of its own. A short one mostly ends here. */
static void admit_copy(mc_executor *executor, const mc_step *step) {
    executor->epochs++;
    mc_live_step *live = admit_step(executor, step);
    if (live && live->sweep == QUICK_SWEEP && mc_step_advance(executor, live))
        retire(executor, live);
}

/* They are admitted together, since a peer may need any one of them before it serves another. */
static void admit_others(mc_executor *executor) {
    const mc_round *round = &executor->round;
    executor->epochs++;
    for (size_t i = 0; i < round->step_count && !executor->has_failed; i++) {
        const mc_step *step = &round->steps[i];
        if (step->kind == MC_STEP_COPY)
            continue;
        /* A send to this rank itself is the other operand of the reduction that follows it. */
        bool combines = step->kind == MC_STEP_SEND && !is_message(executor, step);
        mc_live_step *live = admit_step(executor, combines ? &round->steps[++i] : step);
        if (live && combines)
            live->other = operand_of(executor, step->from);
    }
}

static bool fetch_round(mc_executor *executor) {
    mc_round *round = &executor->round;
    while (!executor->has_round && executor->has_more_rounds) {
        executor->has_more_rounds = mc_schedule_next(&executor->schedule, round);
        if (round->out_of_memory) {
            run_out_of_memory(executor);
            return false;
        }
        executor->has_round = executor->has_more_rounds && round->step_count > 0;
        executor->next_copy = 0;
        executor->rounds++;
    }
    return executor->has_round;
}

/* Admits at most one round, and returns whether it got anywhere. A step is compared only with those
 * of earlier epochs, so MC_STEPS_AHEAD bounds its cost, however long the rounds are. */
static bool admit(mc_executor *executor) {
    const mc_fabric *link = &executor->topology->link;
    if (executor->live_count >= MC_STEPS_AHEAD ||
        executor->bytes_ahead >= mc_bytes_ahead(link->latency_ns, link->bytes_per_us) ||
        !fetch_round(executor))
        return false;
    const mc_round *round = &executor->round;
    for (; executor->next_copy < round->step_count; executor->next_copy++) {
        if (executor->live_count >= MC_STEPS_AHEAD || executor->has_failed)
            return true;
        if (round->steps[executor->next_copy].kind == MC_STEP_COPY)
            admit_copy(executor, &round->steps[executor->next_copy]);
    }
    admit_others(executor);
    executor->has_round = false;
    return true;
}

/* ---- Running a call ---- */

static bool run_pass(mc_executor *executor) {
    bool moved = false;
    for (unsigned sweep = QUICK_SWEEP, last = QUICK_SWEEP; sweep <= last; sweep++) {
        bool host_is_busy = false;
        RT_EACH(at, &executor->live) {
            mc_live_step *step = mc_live_step_at(at);
            bool is_host = step->kind == MC_STEP_HOST;
            last = step->sweep > last ? step->sweep : last;
            if (step->sweep != sweep || (is_host && host_is_busy))
                continue;
            moved |= mc_step_advance(executor, step);
            if (step->ended == step->pieces)
                retire(executor, step);
            else
                host_is_busy |= is_host;
        }
    }
    return moved;
}

/* What the hosts exchange for a call. For one on device memory, that is only its signature
 * check. */
static mc_kind carried_kind(const mc_signature *signature) {
    if (!mc_is_on_device(signature))
        return (mc_kind)signature->kind;
    return mc_kind_pairs_counts((mc_kind)signature->kind) ? MC_ALL_TO_ALL : MC_BARRIER;
}

/* It grows by doubling, so that it is registered only a few times. */
static bool reserve_scratch(mc_executor *executor, size_t wanted) {
    mc_call_buffer *scratch = &executor->buffers[MC_SCRATCH];
    scratch->is_looked_up = false;
    if (wanted <= scratch->bytes)
        return true;
    size_t bytes = MC_PAGE_BYTES;
    while (bytes < wanted)
        bytes *= 2;
    free_scratch(executor);
    scratch->data = aligned_alloc(MC_PAGE_BYTES, bytes);
    scratch->bytes = scratch->data ? bytes : 0;
    if (scratch->bytes > RT_RDMA_EAGER_BYTES)
        executor->scratch_registration = mc_registration_add(scratch->data, bytes);
    return scratch->data != NULL;
}

static void begin_task(mc_executor *executor, const mc_task *task, mc_wire_type wire,
                       bool reduces) {
    executor->wire = wire;
    executor->piece_bytes = reduces ? MC_REDUCED_PIECE / mc_on_wire(executor, 1) : MC_MOVED_PIECE;
    executor->reduce = executor->shm->comm->kernels->reduce[wire.type][wire.op];
    executor->buffers[MC_IN] = (mc_call_buffer){.data = task->in.base, .bytes = task->in.extent};
    executor->buffers[MC_OUT] = (mc_call_buffer){.data = task->out.base, .bytes = task->out.extent};
    mc_schedule_begin(&executor->schedule, task);
    executor->has_more_rounds = true;
    if (!reserve_scratch(executor, mc_on_wire(executor, executor->schedule.scratch_bytes)))
        run_out_of_memory(executor);
}

static void begin_own_task(mc_executor *executor, const mc_exchange *exchange) {
    const mc_signature *signature = &exchange->signature;
    mc_wire_type wire = exchange->reduce ? mc_wire_type_of(signature->type, signature->op)
                                         : (mc_wire_type){signature->type, MC_SUM, 0};
    executor->conversion = (mc_conversion){executor->shm->comm->kernels, signature->type,
                                           signature->op, exchange->factor, executor->port->size};
    bool has_root = !mc_kind_shares_counts(signature->kind) && !mc_is_on_device(signature);
    mc_task task = {.topology = executor->topology,
                    .kind = carried_kind(signature),
                    .rank = executor->port->rank,
                    .root = has_root ? signature->root : 0,
                    .in = exchange->in,
                    .out = exchange->out,
                    .element = mc_type_size(signature->type),
                    .in_place = exchange->in_place,
                    .growth = wire.growth,
                    .repeats = executor->repeats};
    begin_task(executor, &task, wire, exchange->reduce != NULL);
}

static mc_sample end_sample(mc_executor *executor) {
    const mc_topology *topology = executor->topology;
    mc_sample sample = {.elapsed_ns = rt_now() - executor->probe_began_at,
                        .shared_core = executor->shm->comm->network.yielding_rounds > 0};
    int next_host = (topology->host_of[executor->port->rank] + 1) % topology->hosts;
    const mc_conn *conn = mc_port_find(executor->port, mc_topology_member(topology, next_host, 0));
    sample.round_trip_ns = conn ? rt_endpoint_round_trip(conn->endpoint) : 0;
    executor->probe_began_at = rt_now();
    return sample;
}

/* Begins the probe's next task if there is one, and otherwise the call's own. */
static void begin_next_task(mc_executor *executor, const mc_exchange *exchange) {
    if (executor->probe) {
        mc_task task;
        if (mc_probe_next(executor->probe, end_sample(executor), &task)) {
            begin_task(executor, &task, (mc_wire_type){MC_INT64, MC_SUM, 0}, false);
            return;
        }
        mc_comm *comm = executor->shm->comm;
        mc_fabric link = comm->topology.link = mc_probe_result(executor->probe);
        rt_log(RT_LOG_INFO, "\"%s\" has measured %u ns a hop, %zu ns a message and %u MB/s%s",
               comm->name, link.latency_ns, mc_message_ns(&comm->topology), link.bytes_per_us,
               link.shared_ns ? ", on hosts that share processors" : "");
        free(executor->probe);
        executor->probe = NULL;
    }
    begin_own_task(executor, exchange);
}

/* Only a call in which every rank waits for all the others anyway may probe. Two hosts have little
 * to choose, and with RDMA short messages do not show what a rendezvous costs. */
static bool should_probe(const mc_executor *executor, const mc_exchange *exchange) {
    const mc_signature *signature = &exchange->signature;
    unsigned meetings =
        MC_KIND(ALL_REDUCE) | MC_KIND(ALL_GATHER) | MC_KIND(REDUCE_SCATTER) | MC_KIND(ALL_TO_ALL);
    return !executor->has_probed && executor->topology->hosts > 2 &&
           executor->topology->hosts <= MC_MOST_DIRECT_HOSTS &&
           mc_call_number(exchange->call) > MC_CALLS_BEFORE_PROBE &&
           !executor->port->expects_rdma && !mc_is_on_device(signature) &&
           (signature->kind == MC_BARRIER || (meetings >> signature->kind & 1 && signature->count));
}

static void begin_call(mc_executor *executor, const mc_exchange *exchange) {
    const mc_signature *signature = &exchange->signature;
    mc_port *port = executor->port;
    const mc_signature *last = &executor->stamp.signature;
    bool repeats = signature->kind == last->kind && signature->root == last->root;
    executor->repeats = repeats ? executor->repeats + 1 : 0;
    executor->last_stamp = executor->stamp;
    executor->stamp = (mc_stamp){exchange->call,
                                 mc_signature_chain(executor->stamp.chain, signature), *signature};
    mc_port_post(port, exchange->call, signature);
    if (should_probe(executor, exchange)) {
        executor->has_probed = true;
        executor->probe = mc_probe_new(executor->topology, port->rank);
        if (!executor->probe)
            run_out_of_memory(executor);
    }
    begin_next_task(executor, exchange);
}

mc_progress mc_executor_advance(mc_executor *executor, mc_exchange *exchange) {
    mc_progress progress = MC_STALLED;
    if (exchange->phase == MC_PHASE_POST) {
        begin_call(executor, exchange);
        exchange->phase = MC_PHASE_TRANSFER;
        progress = MC_MOVED;
    }
    for (executor->bytes_worked = 0;
         !executor->has_failed && executor->bytes_worked < MC_REDUCED_PIECE; progress = MC_MOVED) {
        bool moved = admit(executor);
        if (executor->has_failed)
            break;
        moved |= run_pass(executor);
        /* A send has ended only once it would outlive this process, which may exit next. */
        bool has_ended = !executor->live_count && !fetch_round(executor) && !executor->has_failed;
        if (has_ended && !executor->probe) {
            mc_journal_complete(&executor->port->journal, exchange->call);
            return MC_FINISHED;
        }
        if (has_ended)
            begin_next_task(executor, exchange);
        else if (!moved)
            break;
    }
    return progress;
}

/* ---- When a call does not finish ---- */

void mc_executor_awaited(const mc_executor *executor, mc_ranks *awaited) {
    for (const rt_list *at = executor->live.next; at != &executor->live; at = at->next) {
        const mc_live_step *step = mc_live_step_at(at);
        if (step->round != mc_live_step_at(executor->live.next)->round)
            break;
        if (mc_step_needs_peer(step))
            mc_ranks_add(awaited, step->conn->peer);
    }
}

static size_t foresee_round(const mc_executor *executor, const mc_round *round, mc_ranks *awaited) {
    size_t host_steps = 0;
    for (const mc_step *step = round->steps; step < round->steps + round->step_count; step++) {
        host_steps += step->kind == MC_STEP_HOST;
        if (!is_message(executor, step))
            continue;
        const mc_conn *conn = mc_port_find(executor->port, step->peer);
        if (step->kind == MC_STEP_SEND || !conn || !mc_conn_peek(conn, MC_COLLECTIVES))
            mc_ranks_add(awaited, step->peer);
    }
    return host_steps;
}

size_t mc_executor_foresee(const mc_executor *executor, mc_ranks *awaited) {
    size_t host_steps = 0;
    RT_EACH(at, &executor->live) {
        const mc_live_step *step = mc_live_step_at(at);
        host_steps += step->kind == MC_STEP_HOST;
        if (mc_step_needs_peer(step))
            mc_ranks_add(awaited, step->conn->peer);
    }
    host_steps -= executor->in_host_step;
    if (executor->has_round)
        host_steps += foresee_round(executor, &executor->round, awaited);
    mc_schedule schedule = executor->schedule;
    mc_round round = {0};
    for (int left = executor->has_more_rounds ? MAX_ROUNDS_FORESEEN : 0;
         left > 0 && mc_schedule_next(&schedule, &round) && !round.out_of_memory; left--)
        host_steps += foresee_round(executor, &round, awaited);
    mc_round_free(&round);
    return host_steps;
}
