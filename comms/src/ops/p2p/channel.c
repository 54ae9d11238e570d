#include "ops/p2p/channel.h"

#include "leaves/config/tuning.h"
#include "paths/shm/copy.h"

void mc_channel_open_links(mc_channel *channel, mc_host *host, int member) {
    *channel = (mc_channel){.host = host,
                            .ring_bytes = host->layout.link_ring_bytes,
                            .member = member,
                            .out = mc_host_link(host, host->rank, member),
                            .in = mc_host_link(host, member, host->rank)};
    /* The lower rank's link has the first trays. */
    unsigned first = host->rank <= member ? 1 : 1 + MC_TRAYS;
    for (; host->layout.tray_bytes && channel->tray_count < MC_TRAYS; channel->tray_count++)
        channel->trays[channel->tray_count] = (uint8_t)(first + channel->tray_count);
}

void mc_channel_open_line(mc_channel *channel, mc_host *host, mc_line *line) {
    *channel = (mc_channel){.host = host, .ring_bytes = 4 * MC_PACKET_INLINE, .line = line};
}

/* ---- On a line, a cell is part of a packet's header. ---- */

static mc_cell *reserve_packet(mc_channel *channel, const void *data, size_t length) {
    channel->packet = mc_line_prepare(channel->line, MC_PACKET_CELL, data, length);
    return channel->packet ? &channel->outgoing : NULL;
}

static void commit_packet(mc_channel *channel, const mc_cell *cell) {
    mc_header *header = &channel->packet->header;
    header->cell.kind = cell->kind;
    header->cell.type = cell->type;
    header->cell.tag = cell->tag;
    header->cell.id = cell->id;
    header->cell.count = cell->count;
    mc_line_send(channel->line, channel->packet);
}

static const mc_cell *next_packet(mc_channel *channel) {
    const mc_packet *packet = mc_line_next(channel->line, MC_PACKET_CELL);
    if (!packet)
        return NULL;
    mc_cell *cell = &channel->incoming;
    cell->kind = (uint8_t)packet->header.cell.kind;
    cell->type = (uint8_t)packet->header.cell.type;
    cell->offer = MC_OFFER_STAGED;
    cell->tag = packet->header.cell.tag;
    cell->length = packet->header.length;
    cell->id = packet->header.cell.id;
    cell->count = packet->header.cell.count;
    return cell;
}

/* ---- On the board ---- */

static mc_cell *cell_at(const mc_channel *channel, mc_link *link, uint64_t number) {
    return &link->cells[number & (channel->host->layout.link_cells - 1)];
}

static char *ring_of(const mc_channel *channel, mc_link *link) {
    return (char *)&link->cells[channel->host->layout.link_cells];
}

static char *tray_at(const mc_channel *channel, unsigned tray) {
    bool is_ours = (tray <= MC_TRAYS) == (channel->host->rank <= channel->member);
    return ring_of(channel, is_ours ? channel->out : channel->in) + channel->ring_bytes +
           (tray - 1) % MC_TRAYS * channel->host->layout.tray_bytes;
}

static size_t ring_space(size_t length) {
    return length <= sizeof((mc_cell *)0)->bytes ? 0 : mc_round_up(length, MC_LINE);
}

static bool has_room(const mc_channel *channel, size_t space) {
    return channel->cells_put - channel->cells_freed < channel->host->layout.link_cells &&
           channel->bytes_put - channel->bytes_freed + space <= channel->ring_bytes;
}

mc_cell *mc_channel_reserve(mc_channel *channel, const void *data, size_t length) {
    if (channel->line)
        return reserve_packet(channel, data, length);
    /* A tray's lines are in this rank's cache from reading them, while the ring's must be taken
     * back from the peer. Where data flows one way, the trays stay with the receiver. */
    bool on_tray = length > MC_TRAY_ABOVE && channel->tray_count;
    size_t space = on_tray ? 0 : ring_space(length), ring_bytes = channel->ring_bytes;
    if (!has_room(channel, space)) {
        mc_link *link = channel->out;
        channel->cells_freed = atomic_load_explicit(&link->cells_taken, memory_order_acquire);
        channel->bytes_freed = atomic_load_explicit(&link->bytes_taken, memory_order_acquire);
        if (!has_room(channel, space))
            return NULL;
    }
    mc_cell *cell = cell_at(channel, channel->out, channel->cells_put);
    uint8_t tray = on_tray ? channel->trays[--channel->tray_count] : 0;
    if (tray) {
        mc_copy(tray_at(channel, tray), data, length);
    } else if (space) {
        char *ring = ring_of(channel, channel->out);
        size_t start = channel->bytes_put & (ring_bytes - 1);
        size_t before_end = mc_min(length, ring_bytes - start);
        mc_copy(ring + start, data, before_end);
        mc_copy(ring, (const char *)data + before_end, length - before_end);
        channel->bytes_put += space;
    } else {
        mc_copy(cell->bytes, data, length);
    }
    cell->tray = tray;
    cell->length = (uint32_t)length;
    return cell;
}

void mc_channel_commit(mc_channel *channel, mc_cell *cell) {
    if (channel->line) {
        commit_packet(channel, cell);
        return;
    }
    /* Release: a reader that sees this turn must also see the cell and its data. */
    atomic_store_explicit(&cell->turn, (uint32_t)++channel->cells_put, memory_order_release);
}

const mc_cell *mc_channel_next(mc_channel *channel) {
    if (channel->line)
        return next_packet(channel);
    const mc_cell *cell = cell_at(channel, channel->in, channel->cells_taken);
    /* Fetched together, a cell and the start of its data cost one trip between cores. */
    __builtin_prefetch(ring_of(channel, channel->in) +
                       (channel->bytes_taken & (channel->ring_bytes - 1)));
    uint32_t turn = atomic_load_explicit(&cell->turn, memory_order_acquire);
    return turn == (uint32_t)(channel->cells_taken + 1) ? cell : NULL;
}

void mc_channel_read(const mc_channel *channel, const mc_cell *cell, void *to, bool streaming) {
    size_t length = cell->length, ring_bytes = channel->ring_bytes;
    if (channel->line || !ring_space(length)) {
        mc_copy(to, channel->line ? mc_line_next(channel->line, MC_PACKET_CELL)->data : cell->bytes,
                length);
        return;
    }
    if (cell->tray) {
        mc_copy_out(channel->host, to, tray_at(channel, cell->tray), length, streaming);
        return;
    }
    const char *ring = ring_of(channel, channel->in);
    size_t start = channel->bytes_taken & (ring_bytes - 1);
    size_t before_end = mc_min(length, ring_bytes - start);
    mc_copy_out(channel->host, to, ring + start, before_end, streaming);
    mc_copy_out(channel->host, (char *)to + before_end, ring, length - before_end, streaming);
}

void mc_channel_release(mc_channel *channel, const mc_cell *cell) {
    if (channel->line) {
        mc_line_consume(channel->line, mc_line_next(channel->line, MC_PACKET_CELL));
        return;
    }
    if (cell->tray)
        channel->trays[channel->tray_count++] = cell->tray;
    else
        channel->bytes_taken += ring_space(cell->length);
    /* Release: the writer that sees these may overwrite what was read. */
    atomic_store_explicit(&channel->in->bytes_taken, channel->bytes_taken, memory_order_release);
    atomic_store_explicit(&channel->in->cells_taken, ++channel->cells_taken, memory_order_release);
}

void mc_channel_return_credit(mc_channel *channel, uint64_t total) {
    if (channel->line)
        mc_line_return_eager(channel->line, total, channel->ring_bytes);
    else
        atomic_store_explicit(&channel->in->credit_returned, total, memory_order_relaxed);
}

uint64_t mc_channel_credit(const mc_channel *channel) {
    if (channel->line)
        return atomic_load_explicit(&channel->line->peer_eager_credit, memory_order_relaxed);
    return atomic_load_explicit(&channel->out->credit_returned, memory_order_relaxed);
}
