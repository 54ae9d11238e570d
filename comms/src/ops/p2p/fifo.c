#include "ops/p2p/fifo.h"

#include "leaves/config/tuning.h"
#include "paths/shm/copy.h"

void mc_fifo_open(mc_fifo *fifo, mc_shm *shm, int member) {
    *fifo = (mc_fifo){.shm = shm,
                      .ring_bytes = shm->layout.link_ring_bytes,
                      .member = member,
                      .out = mc_shm_link(shm, shm->rank, member),
                      .in = mc_shm_link(shm, member, shm->rank)};
    /* The lower rank's link has the first bounce buffers. */
    unsigned first = shm->rank <= member ? 1 : 1 + MC_BOUNCE_BUFFERS;
    for (; shm->layout.bounce_bytes && fifo->bounce_count < MC_BOUNCE_BUFFERS; fifo->bounce_count++)
        fifo->bounces[fifo->bounce_count] = (uint8_t)(first + fifo->bounce_count);
}

static mc_cell *cell_at(const mc_fifo *fifo, mc_link *link, uint64_t number) {
    return &link->cells[number & (fifo->shm->layout.link_cells - 1)];
}

static char *ring_of(const mc_fifo *fifo, mc_link *link) {
    return (char *)link + fifo->shm->layout.link_ring;
}

static char *bounce_at(const mc_fifo *fifo, unsigned bounce) {
    bool is_ours = (bounce <= MC_BOUNCE_BUFFERS) == (fifo->shm->rank <= fifo->member);
    return ring_of(fifo, is_ours ? fifo->out : fifo->in) + fifo->ring_bytes +
           (bounce - 1) % MC_BOUNCE_BUFFERS * fifo->shm->layout.bounce_bytes;
}

static size_t ring_space(size_t length) {
    return length <= sizeof((mc_cell *)0)->bytes ? 0 : mc_round_up(length, MC_CACHE_LINE);
}

static bool has_room(const mc_fifo *fifo, size_t space) {
    return fifo->cells_put - fifo->cells_freed < fifo->shm->layout.link_cells &&
           fifo->bytes_put - fifo->bytes_freed + space <= fifo->ring_bytes;
}

mc_cell *mc_fifo_reserve(mc_fifo *fifo, const void *data, size_t length, bool keeps_bounce) {
    /* A bounce buffer is in this rank's cache from reading it, while the ring's lines must be
     * fetched back from the peer's cache. If data flows only one way, the sender soon runs out of
     * bounce buffers, and the ring is used. */
    bool on_bounce = length > MC_BOUNCE_ABOVE && fifo->bounce_count > keeps_bounce;
    size_t space = on_bounce ? 0 : ring_space(length), ring_bytes = fifo->ring_bytes;
    if (!has_room(fifo, space)) {
        mc_link *link = fifo->out;
        fifo->cells_freed = atomic_load_explicit(&link->cells_taken, memory_order_acquire);
        fifo->bytes_freed = atomic_load_explicit(&link->bytes_taken, memory_order_acquire);
        if (!has_room(fifo, space))
            return NULL;
    }
    mc_cell *cell = cell_at(fifo, fifo->out, fifo->cells_put);
    uint8_t bounce = on_bounce ? fifo->bounces[--fifo->bounce_count] : 0;
    if (bounce) {
        mc_copy(bounce_at(fifo, bounce), data, length);
    } else if (space) {
        char *ring = ring_of(fifo, fifo->out);
        size_t start = fifo->bytes_put & (ring_bytes - 1);
        size_t before_end = mc_min(length, ring_bytes - start);
        mc_copy(ring + start, data, before_end);
        mc_copy(ring, (const char *)data + before_end, length - before_end);
        fifo->bytes_put += space;
    } else if (length) {
        mc_copy(cell->bytes, data, length);
    } else if (fifo->bounce_count > MC_BOUNCE_BUFFERS) {
        /* An empty cell hands a spare one back, so that an exchange finds one on each side. */
        bounce = fifo->bounces[--fifo->bounce_count];
    }
    cell->bounce = bounce;
    cell->length = (uint32_t)length;
    return cell;
}

void mc_fifo_commit(mc_fifo *fifo, mc_cell *cell) {
    /* Release: a reader that sees this turn must also see the cell and its data. */
    atomic_store_explicit(&cell->turn, (uint32_t)++fifo->cells_put, memory_order_release);
}

const mc_cell *mc_fifo_next(mc_fifo *fifo) {
    const mc_cell *cell = cell_at(fifo, fifo->in, fifo->cells_taken);
    /* Fetching the cell and the start of its data together overlaps the two cache misses. */
    __builtin_prefetch(ring_of(fifo, fifo->in) + (fifo->bytes_taken & (fifo->ring_bytes - 1)));
    uint32_t turn = atomic_load_explicit(&cell->turn, memory_order_acquire);
    return turn == (uint32_t)(fifo->cells_taken + 1) ? cell : NULL;
}

void mc_fifo_read(const mc_fifo *fifo, const mc_cell *cell, void *to, bool streaming) {
    size_t length = cell->length, ring_bytes = fifo->ring_bytes;
    if (!ring_space(length)) {
        mc_copy(to, cell->bytes, length);
        return;
    }
    if (cell->bounce) {
        mc_copy_out(fifo->shm, to, bounce_at(fifo, cell->bounce), length, streaming);
        return;
    }
    const char *ring = ring_of(fifo, fifo->in);
    size_t start = fifo->bytes_taken & (ring_bytes - 1);
    size_t before_end = mc_min(length, ring_bytes - start);
    mc_copy_out(fifo->shm, to, ring + start, before_end, streaming);
    mc_copy_out(fifo->shm, (char *)to + before_end, ring, length - before_end, streaming);
}

void mc_fifo_release(mc_fifo *fifo, const mc_cell *cell) {
    if (cell->bounce)
        fifo->bounces[fifo->bounce_count++] = cell->bounce;
    else
        fifo->bytes_taken += ring_space(cell->length);
    /* Release: the writer that sees these may overwrite what was read. */
    atomic_store_explicit(&fifo->in->bytes_taken, fifo->bytes_taken, memory_order_release);
    atomic_store_explicit(&fifo->in->cells_taken, ++fifo->cells_taken, memory_order_release);
}

void mc_fifo_return_credit(mc_fifo *fifo, uint64_t total) {
    atomic_store_explicit(&fifo->in->credit_returned, total, memory_order_relaxed);
}

uint64_t mc_fifo_credit(const mc_fifo *fifo) {
    return atomic_load_explicit(&fifo->out->credit_returned, memory_order_relaxed);
}
