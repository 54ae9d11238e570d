#include "leaves/schedule/round.h"

#include "leaves/util/grow.h"

#include <stdlib.h>
#include <string.h>

static mc_step *add(mc_round *round, mc_step_kind kind, int peer, mc_place from, mc_place to,
                    size_t bytes) {
    round->out_of_memory |=
        !mc_grow(&round->steps, &round->step_capacity, round->step_count + 1, sizeof(mc_step));
    if (round->out_of_memory)
        return NULL;
    mc_step *step = &round->steps[round->step_count++];
    /* Field by field: compilers clear a struct of this size with a slow string instruction. */
    step->kind = kind;
    step->peer = peer;
    step->from = from;
    step->to = to;
    step->bytes = step->declared = bytes;
    step->peer_first = false;
    step->host = (mc_host_step){0};
    return step;
}

static bool continues(mc_place place, mc_place earlier, size_t bytes) {
    return place.buffer == earlier.buffer && place.offset == earlier.offset + bytes;
}

void mc_add_copy(mc_round *round, mc_place from, mc_place to, size_t bytes) {
    if (bytes == 0)
        return;
    mc_step *last = round->step_count ? &round->steps[round->step_count - 1] : NULL;
    if (round->step_count && last->kind == MC_STEP_COPY &&
        continues(from, last->from, last->bytes) && continues(to, last->to, last->bytes))
        last->declared = last->bytes += bytes;
    else
        add(round, MC_STEP_COPY, MC_NOBODY, from, to, bytes);
}

void mc_add_send(mc_round *round, int peer, mc_place from, size_t bytes) {
    add(round, MC_STEP_SEND, peer, from, from, bytes);
}

void mc_add_receive(mc_round *round, int peer, mc_place to, size_t bytes) {
    add(round, MC_STEP_RECEIVE, peer, to, to, bytes);
}

void mc_add_reduce(mc_round *round, int peer, bool peer_first, mc_place from, mc_place to,
                   size_t bytes) {
    mc_step *step = add(round, MC_STEP_REDUCE, peer, from, to, bytes);
    if (step)
        step->peer_first = peer_first;
}

void mc_add_combine(mc_round *round, int rank, mc_place other, bool other_first, mc_place from,
                    mc_place to, size_t bytes) {
    if (bytes == 0)
        return;
    mc_add_send(round, rank, other, bytes);
    mc_add_reduce(round, rank, other_first, from, to, bytes);
}

void mc_declare(mc_round *round, size_t bytes) {
    if (!round->out_of_memory)
        round->steps[round->step_count - 1].declared = bytes;
}

mc_host_spans mc_add_host_step(mc_round *round, mc_host_step shape, int members, mc_place from,
                               mc_place to) {
    shape.in = round->span_count;
    shape.out = shape.in + (shape.per_peer ? (size_t)members : 1);
    size_t end = shape.out + (shape.reduces ? 1 : (size_t)members);
    round->out_of_memory |= !mc_grow(&round->spans, &round->span_capacity, end, sizeof(mc_span));
    mc_step *step = add(round, MC_STEP_HOST, MC_NOBODY, from, to, 0);
    if (!step)
        return (mc_host_spans){NULL, NULL};
    step->host = shape;
    round->span_count = end;
    memset(&round->spans[shape.in], 0, (end - shape.in) * sizeof(mc_span));
    return (mc_host_spans){&round->spans[shape.in], &round->spans[shape.out]};
}

void mc_round_free(mc_round *round) {
    free(round->steps);
    free(round->spans);
    *round = (mc_round){0};
}
