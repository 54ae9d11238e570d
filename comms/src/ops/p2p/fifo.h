/* Ordered queues of cells, with their data, to and from one peer on this host: two links in
 * shared memory. */
#ifndef MC_OPS_P2P_FIFO_H
#define MC_OPS_P2P_FIFO_H

#include "paths/shm/shm.h"

typedef struct mc_fifo {
    mc_shm *shm;
    size_t ring_bytes;
    int member;
    mc_link *out, *in;
    uint64_t cells_put, bytes_put;
    uint64_t cells_freed, bytes_freed; /* of `out`, as last seen */
    uint64_t cells_taken, bytes_taken;
    uint8_t bounces[2 * MC_BOUNCE_BUFFERS]; /* those held here, latest read last */
    unsigned bounce_count;
} mc_fifo;

void mc_fifo_open(mc_fifo *fifo, mc_shm *shm, int member);

/* The most data that one cell carries in the ring. */
static inline size_t mc_fifo_capacity(const mc_fifo *fifo) {
    return fifo->ring_bytes / 4;
}

static inline bool mc_fifo_lacks_bounce(const mc_fifo *fifo) {
    return fifo->shm->layout.bounce_bytes && !fifo->bounce_count;
}

/* Copies the data, and returns the cell for the caller to fill and commit; NULL if out of room.
 * With `keeps_bounce`, the data does not take this rank's last bounce buffer. */
mc_cell *mc_fifo_reserve(mc_fifo *fifo, const void *data, size_t length, bool keeps_bounce);
void mc_fifo_commit(mc_fifo *fifo, mc_cell *cell);

/* The next cell from the peer, or NULL. It stays until released. */
const mc_cell *mc_fifo_next(mc_fifo *fifo);
void mc_fifo_read(const mc_fifo *fifo, const mc_cell *cell, void *to, bool streaming);
void mc_fifo_release(mc_fifo *fifo, const mc_cell *cell);

/* The running total of credit for eager messages: this rank's as a receiver, and the peer's. */
void mc_fifo_return_credit(mc_fifo *fifo, uint64_t total);
uint64_t mc_fifo_credit(const mc_fifo *fifo);

/* After cells were committed or released. */
static inline void mc_fifo_wake(const mc_fifo *fifo) {
    mc_wake(fifo->shm->comm, fifo->member);
}

#endif
