/* Collectives across hosts, as pure functions from a task to one rank's rounds of steps. Nothing
 * here touches a buffer or a connection, so a test can prove a schedule without starting ranks.
 *
 * A round runs like this, and ends when all of its steps have:
 * - First its copies, in order.
 * - Then its sends, receives and host steps, all at once. None of these may write bytes that
 *   another of them reads or writes, also where the task's buffers are in place.
 * - Between two ranks, sends meet receives in the order of the steps, and must be equally long; a
 *   message may be empty. A send may not end until its receive has begun. The receives from one
 *   peer, like the sends to one peer, run one after another, and so do the host steps.
 * - A rank combines two values of its own by a send to itself, directly followed by the reduction
 *   that receives it. An executor may run the two as one step, without a message.
 * - All members of a host have the same host steps in the same order, and such a step may not end
 *   until all have begun it. */
#ifndef MC_LEAVES_SCHEDULE_SCHEDULE_H
#define MC_LEAVES_SCHEDULE_SCHEDULE_H

#include "leaves/schedule/plan.h"
#include "leaves/topology/topology.h"
#include "leaves/types/signature.h"
#include "leaves/util/blocks.h"

#ifdef __cplusplus
extern "C" {
#endif

/* One rank's call, on two or more hosts. Everything is in bytes of the caller's type. */
typedef struct mc_task {
    const mc_topology *topology;
    mc_kind kind; /* any that comms.h has no function for is an all-gather */
    int rank, root;
    /* As in mc_exchange. In an equal-count call, a buffer that this rank ignores still has its
     * shape; in a variable-count call, it is empty. The bases are not used. */
    mc_blocks in, out;
    size_t element; /* a reduction may be cut only between elements */
    bool in_place;  /* as comms.h defines it. Other ranks may differ */
    /* Unless 0: the call reduces in another type, whose elements are this many times as long. Only
     * copies may touch the caller's buffers then, each element once: from `in` to scratch, which
     * converts it, and from scratch to `out`, which finishes it. The executor scales every offset
     * and length in scratch. The same on every rank. */
    size_t growth;
    /* The calls just before it that had the same kind and root. The same on every rank. */
    size_t repeats;
} mc_task;

typedef enum mc_buffer {
    MC_IN, /* never written */
    MC_OUT,
    MC_SCRATCH
} mc_buffer;

typedef struct mc_place {
    mc_buffer buffer;
    size_t offset;
} mc_place;

typedef enum mc_step_kind {
    MC_STEP_COPY,    /* from -> to; they do not overlap */
    MC_STEP_SEND,    /* from -> peer */
    MC_STEP_RECEIVE, /* peer -> to */
    MC_STEP_REDUCE,  /* peer's message and `from` -> to, which is `from` or does not overlap it */
    MC_STEP_HOST     /* an exchange among this host's members, from `from` to `to` */
} mc_step_kind;

/* Sources send blocks to readers, themselves included. Ranks are local, and spans are relative to
 * the step's places. A rank's block for itself may be in place, and a copy then does not write it;
 * a reader's output overlaps its input in no other way, except in a per-peer copy with the same
 * places and spans on both sides. */
typedef struct mc_host_step {
    int sources, readers; /* MC_EVERYONE, or one member */
    bool per_peer;        /* `in` has a span for each member; otherwise one for all */
    bool reduces;         /* everyone's blocks, in order, into one span; otherwise one a member */
    size_t in, out;       /* where these spans start in the round's; unused ones are empty */
} mc_host_step;

typedef struct mc_step {
    mc_step_kind kind;
    int peer;
    mc_place from, to;
    size_t bytes;
    /* Both ends of a message must agree on this. Where only the two of them know a block's length,
     * it is that of the whole block, so that counts are checked pair by pair; otherwise `bytes`. */
    size_t declared;
    bool peer_first; /* in a reduction, the peer's value is the left operand */
    mc_host_step host;
} mc_step;

/* Start it zeroed, and reuse it: it keeps its memory. */
typedef struct mc_round {
    mc_step *steps;
    mc_span *spans;
    size_t step_count, span_count;
    size_t step_capacity, span_capacity;
    bool out_of_memory;
} mc_round;

void mc_round_free(mc_round *round);

/* Scratch, before growth, is at most this divided by the growth, whatever the message size. */
#define MC_MAX_SCRATCH (4 * MC_MIB)

typedef struct mc_algorithm mc_algorithm;

/* For mc_topology's `algorithm`: 0 is "auto". An unknown name gives -1. */
int mc_algorithm_number(const char *name);
const char *mc_algorithm_name(int number);

/* All that the choice of an algorithm goes by, besides the placement. It has no padding. */
typedef struct mc_grounds {
    mc_sizes sizes;
    mc_fabric link;
    int kind, root, forced, calls_in_a_row;
    size_t element, growth;
} mc_grounds;

/* Start it zeroed, and reuse it on one placement: it keeps its choice for the same grounds. */
typedef struct mc_schedule {
    mc_task task;
    mc_grounds grounds;
    const mc_algorithm *algorithm;
    mc_outline plan;
    size_t scratch_bytes;
    size_t major, minor, turn; /* its position, as the algorithm defines it */
} mc_schedule;

/* Chooses the algorithm, by what all ranks agree on. It allocates nothing. */
void mc_schedule_begin(mc_schedule *schedule, const mc_task *task);

/* Replaces `round` with the next, which may be empty. False once there is none. */
bool mc_schedule_next(mc_schedule *schedule, mc_round *round);

#ifdef __cplusplus
}
#endif

#endif
