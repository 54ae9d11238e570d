/* Adding steps to a round. Out of memory, these add nothing, and say so in the round. */
#ifndef MC_LEAVES_SCHEDULE_ROUND_H
#define MC_LEAVES_SCHEDULE_ROUND_H

#include "leaves/schedule/schedule.h"

static inline mc_place mc_past(mc_place place, size_t bytes) {
    return (mc_place){place.buffer, place.offset + bytes};
}

static inline size_t mc_divide_up(size_t value, size_t unit) {
    return value / unit + (value % unit != 0);
}

/* Piece `index` of a span that is cut every `piece` bytes; empty past its end. */
static inline mc_span mc_piece_of(mc_span span, size_t piece, size_t index) {
    size_t start = mc_min(index * piece, span.bytes);
    return (mc_span){span.offset + start, mc_min(piece, span.bytes - start)};
}

/* An empty copy is dropped, and one that continues the step before it is merged into that. */
void mc_add_copy(mc_round *round, mc_place from, mc_place to, size_t bytes);

void mc_add_send(mc_round *round, int peer, mc_place from, size_t bytes);
void mc_add_receive(mc_round *round, int peer, mc_place to, size_t bytes);
void mc_add_reduce(mc_round *round, int peer, bool peer_first, mc_place from, mc_place to,
                   size_t bytes);

/* As mc_add_reduce, with this rank's own `other` in place of a message. An empty one is dropped. */
void mc_add_combine(mc_round *round, int rank, mc_place other, bool other_first, mc_place from,
                    mc_place to, size_t bytes);

/* Declares that the message just added is part of a block of `bytes`. */
void mc_declare(mc_round *round, size_t bytes);

/* A host step's spans, all empty, for the caller to fill before it adds another step. */
typedef struct mc_host_spans {
    mc_span *in, *out; /* NULL if out of memory */
} mc_host_spans;

mc_host_spans mc_add_host_step(mc_round *round, mc_host_step shape, int members, mc_place from,
                               mc_place to);

#endif
