/* What the bandwidth-optimal algorithms share. A call's data is a set of blocks, each of which
 * belongs to a host: the ranks' own blocks, or slices of a vector. A segment holds a piece of every
 * block, and a row is the pieces of one host's blocks. Messages are whole pieces, so they go
 * straight from and to the caller's buffers.
 *
 * On each host one member, its carrier, sends and receives a piece. Every host deals the pieces to
 * all of its own members, however few the others have. */
#ifndef MC_LEAVES_SCHEDULE_PIECES_H
#define MC_LEAVES_SCHEDULE_PIECES_H

#include "leaves/schedule/algorithm.h"
#include "leaves/schedule/round.h"

/* Fills the ownership, its rails and the longest block. */
mc_cut mc_cut_blocks(const mc_task *task, const mc_sizes *sizes, mc_ownership ownership);

/* Cuts the blocks into at least `segments` pieces of at most `longest` bytes, so that `slots` rows
 * fit the scratch of any rank. False if they cannot. */
bool mc_cut_pieces(mc_cut *cut, const mc_task *task, size_t segments, size_t longest, size_t slots);

/* One segment on one rank. */
typedef struct mc_pieces {
    const mc_task *task;
    const mc_topology *topology;
    const mc_cut *cut;
    mc_round *round;
    size_t segment;
    int host, local, members;
    int root_host; /* MC_NOBODY without a root */
} mc_pieces;

mc_pieces mc_pieces_of(const mc_schedule *schedule, size_t segment, mc_round *round);

/* The scratch that this rank needs for `slots` rows. */
size_t mc_slots_bytes(const mc_schedule *schedule, size_t slots);

/* The pieces of host `owner`, at their places in a caller's buffer or in a slot of scratch. */
typedef struct mc_row {
    int owner;
    mc_buffer buffer;
    size_t slot;
} mc_row;

static inline mc_row mc_row_in_slot(int owner, size_t slot) {
    return (mc_row){owner, MC_SCRATCH, slot};
}

/* Where this host's own term for a row is after mc_reduce_in_host, which may not need the slot. */
mc_row mc_host_term(const mc_pieces *p, int owner, size_t slot);

/* Converts the members' inputs for a row, and reduces each piece to its carrier. */
void mc_reduce_in_host(const mc_pieces *p, int owner, size_t slot);

/* Gives every piece from its carrier, or else from member `source`, to `readers`. */
void mc_share_in_host(const mc_pieces *p, mc_row from, mc_row to, int source, int readers);

/* With growth: converts the pieces that this rank's output holds. */
void mc_finish_row(const mc_pieces *p, mc_row from);

/* These handle the pieces that this rank carries, with their carriers on another host. */
void mc_send_row(const mc_pieces *p, int host, mc_row from);
void mc_receive_row(const mc_pieces *p, int host, mc_row to);
void mc_reduce_row(const mc_pieces *p, int host, bool peer_first, mc_row from, mc_row to);

/* As mc_reduce_row, with `other` in place of a message. */
void mc_combine_rows(const mc_pieces *p, mc_row other, bool other_first, mc_row from, mc_row to);

/* The all-gather of a segment takes a turn for each other host, `width` of them in a round. */
typedef struct mc_gathering {
    mc_row own;  /* where this host's row is */
    bool ring;   /* rows are forwarded by neighbours, not sent by their owners */
    size_t slot; /* the first of up to 2 * width, for rows that cannot go straight to `out` */
    int width;
} mc_gathering;

/* Round 0 has the first messages, and two rounds follow the last. */
void mc_gather_round(const mc_pieces *p, const mc_gathering *gather, int number);

#endif
