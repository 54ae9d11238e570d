/* Ordered queues of cells, with their data, to and from one peer: two links on the board, or a line
 * to another host. */
#ifndef MC_OPS_P2P_CHANNEL_H
#define MC_OPS_P2P_CHANNEL_H

#include "paths/net/port.h"
#include "paths/shm/host.h"

typedef struct mc_channel {
    mc_host *host;
    size_t ring_bytes; /* for a line, what it behaves as if it had */

    int member;
    mc_link *out, *in;
    uint64_t cells_put, bytes_put;
    uint64_t cells_freed, bytes_freed; /* of `out`, as last seen */
    uint64_t cells_taken, bytes_taken;
    uint8_t trays[2 * MC_TRAYS]; /* those of the pair that this rank holds; the last read, last */
    unsigned tray_count;

    mc_line *line;
    mc_packet *packet; /* between reserve and commit */
    mc_cell outgoing, incoming;
} mc_channel;

void mc_channel_open_links(mc_channel *channel, mc_host *host, int member);
void mc_channel_open_line(mc_channel *channel, mc_host *host, mc_line *line);

/* The most data that one cell carries. */
static inline size_t mc_channel_capacity(const mc_channel *channel) {
    return channel->ring_bytes / 4;
}

/* Copies the data, and returns the cell for the caller to fill and commit; NULL if out of room. */
mc_cell *mc_channel_reserve(mc_channel *channel, const void *data, size_t length);
void mc_channel_commit(mc_channel *channel, mc_cell *cell);

/* The next cell from the peer, or NULL. It stays until released. */
const mc_cell *mc_channel_next(mc_channel *channel);
void mc_channel_read(const mc_channel *channel, const mc_cell *cell, void *to, bool streaming);
void mc_channel_release(mc_channel *channel, const mc_cell *cell);

/* The running total of credit for eager messages: this rank's as a receiver, and the peer's, which
 * may lag by up to `ring_bytes`. */
void mc_channel_return_credit(mc_channel *channel, uint64_t total);
uint64_t mc_channel_credit(const mc_channel *channel);

/* Whether what was committed would reach the peer even if this process ended now. */
static inline bool mc_channel_is_flushed(const mc_channel *channel) {
    return !channel->line || !channel->line->unsent;
}

/* After cells were committed or released. */
static inline void mc_channel_wake(const mc_channel *channel) {
    if (!channel->line)
        mc_wake(channel->host->comm, channel->member);
}

#endif
