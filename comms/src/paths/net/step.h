/* A schedule's step while the executor runs it. Any but a host step goes in pieces, which begin and
 * end in order. Lengths are in bytes of the caller's type, unless they say otherwise. */
#ifndef MC_PATHS_NET_STEP_H
#define MC_PATHS_NET_STEP_H

#include "paths/net/executor.h"

#define MC_PIECES_IN_FLIGHT 4 /* of one step */

/* Memory that a step reads or writes. */
typedef struct mc_operand {
    char *data;
    size_t scale; /* its bytes for each of the step's; 0 if the step has no such operand */
    mc_buffer buffer;
} mc_operand;

typedef struct mc_live_step {
    rt_list node;
    mc_step_kind kind; /* a reduction without a connection has `other` in place of a message */
    bool peer_first;
    unsigned sweep; /* of a pass, in which it runs */
    uint64_t round;
    uint64_t epoch; /* it may depend on steps of earlier epochs, and on no others */
    const struct mc_live_step *blocker; /* which it last had to wait for; a hint */

    mc_operand to, from, other;
    size_t bytes, declared;
    size_t pieces, begun, ended;

    mc_conn *conn;
    uint64_t first_number; /* of its first piece, on the connection */
    rt_result results[MC_PIECES_IN_FLIGHT];
    uint8_t slots[MC_PIECES_IN_FLIGHT];

    /* A host step's. */
    mc_host_step shape;
    mc_blocks in, out;
    mc_span spans[]; /* for each member, in and out */
} mc_live_step;

static inline mc_live_step *mc_live_step_at(const rt_list *node) {
    return RT_CONTAINER(node, mc_live_step, node);
}

/* The step's pieces from `first` up to `end`. */
static inline mc_span mc_pieces_span(const mc_executor *executor, const mc_live_step *step,
                                     size_t first, size_t end) {
    size_t start = mc_min(first * executor->piece_bytes, step->bytes);
    return (mc_span){start, mc_min(end * executor->piece_bytes, step->bytes) - start};
}

/* An empty buffer may be NULL, and C forbids even adding zero to that. */
static inline char *mc_operand_at(const mc_operand *operand, size_t offset) {
    return offset && operand->scale ? operand->data + offset * operand->scale : operand->data;
}

/* ---- hazards.c ---- */

/* Whether the step's next piece may begin: no earlier step has yet to write what it touches, or to
 * read what it writes. */
bool mc_step_is_ready(const mc_executor *executor, mc_live_step *step);

/* ---- step.c ---- */

/* Does a bounded amount of work, and returns whether there was any. Of the host steps, only the
 * first may be given. */
bool mc_step_advance(mc_executor *executor, mc_live_step *step);

/* Whether it cannot end unless its peer does more. */
bool mc_step_needs_peer(const mc_live_step *step);

void mc_slots_free(mc_executor *executor);

#endif
