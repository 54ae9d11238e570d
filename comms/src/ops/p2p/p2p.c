#include "ops/p2p/p2p.h"

#include "leaves/config/tuning.h"
#include "leaves/memory/registration.h"
#include "leaves/types/types.h"
#include "paths/shm/copy.h"

#include <stdlib.h>

/* A message as its receiver first learns of it. */
typedef struct envelope {
    int source, tag;
    mc_type type;
    size_t bytes;
    bool eager;
    mc_protocol protocol;
    union {
        struct {
            uint64_t id, where;
        };
        const rt_message *remote; /* from another host: the transport keeps it, with its data */
    };
} envelope;

/* It goes with a message to another host. */
typedef struct message_header {
    int32_t tag;
    uint32_t type;
} message_header;

typedef struct kept_message {
    mc_unexpected queued;
    envelope envelope;
    char data[]; /* of an eager message from this host */
} kept_message;

static kept_message *kept_at(rt_list *node) {
    return RT_CONTAINER(node, kept_message, queued.node);
}

static size_t credit_cost(size_t bytes) {
    enum {
        ENVELOPE_COST = 56
    };
    return bytes + ENVELOPE_COST;
}

static mc_part *first_part(const rt_list *list) {
    return rt_list_empty(list) ? NULL : RT_CONTAINER(list->next, mc_part, node);
}

static void move_part(mc_part *part, rt_list *to) {
    rt_list_remove(&part->node);
    rt_list_append(to, &part->node);
}

static void count_in(mc_part *part, size_t *tally) {
    part->tally = tally;
    ++*tally;
}

static void retire(mc_p2p *p2p, mc_part *part) {
    rt_list_remove(&part->node);
    part->done = true;
    --*part->tally;
    p2p->pending--;
}

static void finish(mc_p2p *p2p, mc_part *part, const mc_error *error) {
    retire(p2p, part);
    mc_part_done(part, error);
}

/* ---- Endpoints ---- */

static void empty_lists(mc_p2p_endpoint *ep) {
    rt_list_init(&ep->outgoing);
    rt_list_init(&ep->sending);
    rt_list_init(&ep->receiving);
    ep->posted = ep->begun = 0;
}

void mc_p2p_abandon(mc_p2p *p2p) {
    RT_EACH(at, &p2p->unexpected.items) {
        free(kept_at(at));
    }
    mc_match_reset(&p2p->unexpected);
    mc_match_reset(&p2p->posted);
    rt_table_free(&p2p->awaiting_reply);
    rt_list_init(&p2p->reading);
    for (int i = 0; i < p2p->used_count; i++)
        empty_lists(p2p->endpoints[p2p->used[i]]);
    p2p->pending = p2p->posted_from_any = 0;
}

void mc_p2p_close(mc_p2p *p2p) {
    mc_p2p_abandon(p2p);
    for (int i = 0; i < p2p->used_count; i++)
        free(p2p->endpoints[p2p->used[i]]);
    free(p2p->endpoints);
    free(p2p->used);
}

static mc_p2p_endpoint *open_endpoint(mc_p2p *p2p, int peer) {
    if (p2p->endpoints && p2p->endpoints[peer])
        return p2p->endpoints[peer];
    const mc_topology *topology = &p2p->comm->topology;
    bool is_local = mc_is_local(p2p->comm, peer);
    mc_conn *conn = is_local ? NULL : mc_port_connect(p2p->comm->port, peer);
    if (!p2p->endpoints)
        p2p->endpoints = calloc((size_t)topology->size, sizeof(mc_p2p_endpoint *));
    if (!p2p->used)
        p2p->used = calloc((size_t)topology->size, sizeof *p2p->used);
    bool can_open = p2p->endpoints && p2p->used && (is_local || conn);
    mc_p2p_endpoint *ep = can_open ? aligned_alloc(alignof(mc_p2p_endpoint), sizeof *ep) : NULL;
    if (!ep) {
        mc_break_out_of_memory(p2p->comm);
        return NULL;
    }
    *ep = (mc_p2p_endpoint){.conn = conn};
    if (is_local)
        mc_fifo_open(&ep->fifo, p2p->shm, topology->local_of[peer]);
    empty_lists(ep);
    p2p->used[p2p->used_count++] = peer;
    return p2p->endpoints[peer] = ep;
}

/* Only links that are in use are polled, so that the pages of the others are never touched. */
static void find_new_senders(mc_p2p *p2p) {
    const mc_shm *shm = p2p->shm;
    for (int word = 0; word * 64 < shm->size; word++) {
        uint64_t all = atomic_load_explicit(&shm->ctrl->senders[word], memory_order_relaxed);
        for (uint64_t fresh = all & ~p2p->senders[word]; fresh; fresh &= fresh - 1)
            open_endpoint(p2p, shm->members[word * 64 + __builtin_ctzll(fresh)]);
        p2p->senders[word] = all;
    }
    for (; p2p->comm->port && p2p->conns_seen < p2p->comm->port->peer_count; p2p->conns_seen++)
        open_endpoint(p2p, p2p->comm->port->peers[p2p->conns_seen]);
}

static void introduce_self(const mc_shm *shm, mc_p2p_endpoint *ep) {
    if (!ep->introduced)
        atomic_fetch_or(&shm->header->ctrls[ep->fifo.member].senders[shm->rank / 64],
                        UINT64_C(1) << (shm->rank % 64));
    ep->introduced = true;
}

static void wake_peer(mc_p2p *p2p, const mc_p2p_endpoint *ep) {
    if (p2p->holds_wakes && (!p2p->unwoken || p2p->unwoken == ep))
        p2p->unwoken = ep;
    else
        mc_fifo_wake(&ep->fifo);
}

void mc_p2p_release_wakes(mc_p2p *p2p) {
    if (p2p->unwoken)
        mc_fifo_wake(&p2p->unwoken->fifo);
    p2p->unwoken = NULL;
    p2p->holds_wakes = false;
}

/* ---- Putting cells ---- */

static bool has_credit(mc_p2p_endpoint *ep, size_t bytes) {
    /* Some of the ring and of the credit is reserved for the short messages that comms.h promises
     * to buffer. */
    size_t limit = ep->fifo.ring_bytes;
    if (bytes <= MC_BUFFERED_BYTES)
        limit += MC_BUFFERED_MESSAGES * credit_cost(MC_BUFFERED_BYTES);
    else
        limit -= (size_t)MC_BUFFERED_MESSAGES * MC_BUFFERED_BYTES;
    uint64_t wanted = ep->credit_spent + credit_cost(bytes);
    if (wanted - ep->credit_seen > limit)
        ep->credit_seen = mc_fifo_credit(&ep->fifo);
    return wanted - ep->credit_seen <= limit;
}

static void choose_protocol(const mc_p2p *p2p, mc_part *send) {
    const mc_shm *shm = p2p->shm;
    send->protocol = MC_PROTO_STAGED;
    send->where = (uintptr_t)send->message.buffer;
    if (send->message.peer == p2p->comm->rank ||
        rt_arena_find(send->message.buffer, send->bytes, &send->where))
        send->protocol = MC_PROTO_SHARED;
    else if (mc_prefers_cma(shm->single_copy, send->bytes,
                            send->asynchronous ||
                                mc_rings_are_too_small(shm->comm->oversubscribed, shm->size)))
        send->protocol = MC_PROTO_CMA;
}

/* Short pieces let an idle receiver start early. A busy one gains more from fewer steps. */
static size_t next_piece(const mc_p2p_endpoint *ep, const mc_part *send, bool is_peer_busy) {
    const mc_shm *shm = ep->fifo.shm;
    size_t left = send->bytes - send->moved, piece = mc_pair_piece(shm->l2_bytes);
    if (!is_peer_busy || !ep->fifo.bounce_count)
        return mc_min(left, mc_fifo_capacity(&ep->fifo));
    if (send->bytes <= 2 * piece)
        piece = send->bytes;
    return mc_min(left, mc_min(piece, shm->layout.bounce_bytes));
}

/* How much of its data a rendezvous request takes along. It uses only a bounce buffer, since the
 * ring must keep room for the messages that have credit. */
static size_t first_piece(const mc_p2p_endpoint *ep, const mc_part *send) {
    if (send->protocol != MC_PROTO_STAGED || send->bytes <= MC_BOUNCE_ABOVE ||
        !ep->fifo.bounce_count)
        return 0;
    return next_piece(ep, send, send->is_batched || ep->posted);
}

static bool put_eager(mc_p2p_endpoint *ep, const mc_message *message, size_t bytes) {
    mc_cell *cell = mc_fifo_reserve(&ep->fifo, message->buffer, bytes, false);
    if (!cell)
        return false;
    cell->kind = MC_CELL_EAGER;
    cell->type = (uint8_t)message->type;
    cell->tag = message->tag;
    ep->credit_spent += credit_cost(bytes);
    mc_fifo_commit(&ep->fifo, cell);
    return true;
}

static bool may_be_eager(mc_p2p_endpoint *ep, size_t bytes) {
    return bytes <= mc_fifo_capacity(&ep->fifo) && has_credit(ep, bytes);
}

static bool put_send(mc_p2p *p2p, mc_p2p_endpoint *ep, mc_part *send) {
    if (may_be_eager(ep, send->bytes)) {
        if (!put_eager(ep, &send->message, send->bytes))
            return false;
        finish(p2p, send, NULL);
        return true;
    }
    choose_protocol(p2p, send);
    mc_cell *cell = mc_fifo_reserve(&ep->fifo, send->message.buffer, first_piece(ep, send), false);
    if (!cell)
        return false;
    cell->kind = MC_CELL_RTS;
    cell->type = (uint8_t)send->message.type;
    cell->tag = send->message.tag;
    cell->protocol = (uint8_t)send->protocol;
    cell->id = send->id = p2p->next_id++;
    cell->count = send->bytes;
    cell->where = send->where;
    mc_fifo_commit(&ep->fifo, cell);
    rt_list_remove(&send->node);
    rt_place_append(&p2p->awaiting_reply, &send->request, send->id);
    return true;
}

static bool put_reply(mc_p2p *p2p, mc_p2p_endpoint *ep, mc_part *receive) {
    mc_cell *cell = mc_fifo_reserve(&ep->fifo, NULL, 0, false);
    if (!cell)
        return false;
    cell->kind = (uint8_t)receive->cell;
    cell->id = receive->id;
    cell->count = receive->moved;
    mc_fifo_commit(&ep->fifo, cell);
    if (receive->cell == MC_CELL_FIN)
        finish(p2p, receive, NULL);
    else
        move_part(receive, &ep->receiving);
    return true;
}

static bool put_data(mc_p2p *p2p, mc_p2p_endpoint *ep, mc_part *send) {
    /* The peer's own stream will bring a bounce buffer, which is quicker than the ring. */
    bool is_mutual = !rt_list_empty(&ep->receiving);
    if (mc_fifo_lacks_bounce(&ep->fifo) && is_mutual)
        return false;
    size_t length = next_piece(ep, send, is_mutual);
    /* A rank that begins an exchange with no bounce buffer sends only after it has received. It
     * must not end one that way, or the two would take turns for good. */
    mc_cell *cell =
        mc_fifo_reserve(&ep->fifo, (char *)send->message.buffer + send->moved, length, !is_mutual);
    if (!cell)
        return false;
    cell->kind = MC_CELL_DATA;
    mc_fifo_commit(&ep->fifo, cell);
    send->moved += length;
    if (send->moved == send->bytes)
        finish(p2p, send, NULL);
    return true;
}

static bool put_waiting(mc_p2p *p2p, mc_p2p_endpoint *ep) {
    bool moved = false;
    for (mc_part *part; (part = first_part(&ep->outgoing)); moved = true)
        if (!(part->message.direction == MC_SEND ? put_send : put_reply)(p2p, ep, part))
            break;
    return moved;
}

/* ---- To and from other hosts ---- */

static rt_view view_of(const mc_p2p_endpoint *ep, const mc_part *part) {
    if (mc_moves_by_rdma(ep->conn->endpoint, part->bytes))
        return mc_view_of(part->message.buffer, part->bytes);
    return (rt_view){part->message.buffer, part->bytes, NULL};
}

/* A part whose transfer has failed stays pending, until its peer is found gone. */
static bool take_results(mc_p2p *p2p, const mc_p2p_endpoint *ep) {
    rt_report *report =
        ep->has_reports ? rt_channel_take_reports(ep->conn->channels[MC_MESSAGES]) : NULL;
    bool any = report != NULL;
    while (report) {
        mc_part *part = RT_CONTAINER(report, mc_part, report);
        report = report->next;
        if (atomic_load_explicit(&part->report.result, memory_order_relaxed) == RT_OK)
            finish(p2p, part, NULL);
    }
    return any;
}

/* Where the transport is to leave the part's result. */
static rt_result *hand_over(mc_p2p_endpoint *ep, mc_part *part) {
    if (!ep->has_reports)
        rt_channel_report(ep->conn->channels[MC_MESSAGES]);
    ep->has_reports = true;
    rt_list_remove(&part->node);
    return &part->report.result;
}

/* `status` is that of the call which gave a part to the transport. */
static void follow(mc_p2p *p2p, const mc_p2p_endpoint *ep, rt_status status) {
    if (mc_port_accepts(p2p->comm->port, status))
        take_results(p2p, ep);
}

/* No message waits for credit, since it would hold up those behind it. Half of the window is
 * reserved for the short ones that comms.h promises to buffer: a quarter may be unannounced. */
static uint64_t headroom_for(const mc_port *port, size_t bytes) {
    if (bytes >= MC_RENDEZVOUS_BYTES)
        return RT_RENDEZVOUS;
    return bytes > MC_BUFFERED_BYTES ? port->windows[MC_MESSAGES] / 2 : 1;
}

static bool send_waiting(mc_p2p *p2p, mc_p2p_endpoint *ep) {
    mc_conn *conn = ep->conn;
    bool moved = false;
    for (mc_part *send; (send = first_part(&ep->outgoing)); moved = true) {
        if (conn->has_left || !conn->channels[MC_MESSAGES] || mc_conn_defers(conn, send->bytes))
            break;
        message_header header = {send->message.tag, send->message.type};
        follow(p2p, ep,
               rt_channel_send(conn->channels[MC_MESSAGES], &header, sizeof header,
                               view_of(ep, send), headroom_for(conn->port, send->bytes),
                               hand_over(ep, send)));
    }
    return moved;
}

static void receive_remote(mc_p2p *p2p, mc_p2p_endpoint *ep, mc_part *receive,
                           const rt_message *message) {
    if (!message->data) {
        follow(p2p, ep, rt_message_receive(message, view_of(ep, receive), hand_over(ep, receive)));
        return;
    }
    mc_copy(receive->message.buffer, message->data, message->bytes);
    rt_count_copy(message->bytes);
    rt_message_release(message);
    finish(p2p, receive, NULL);
}

/* ---- Matching ---- */

/* A receive that does not fit its message fails alone, and leaves the message for the next. */
static bool fits(mc_p2p *p2p, mc_part *receive, const envelope *message) {
    size_t count = message->bytes >> mc_types[message->type].size_log2;
    mc_message_info *info = receive->message.info;
    if (info)
        *info = (mc_message_info){message->source, message->tag, count};
    bool same_type = message->type == receive->message.type;
    if (same_type && (info ? count <= receive->message.count : count == receive->message.count))
        return true;
    bool longer = same_type && count > receive->message.count;
    mc_ranks sender = mc_ranks_of(message->source);
    mc_error error;
    mc_error_set(&error, longer ? MC_TRUNCATED : MC_MISMATCH, &sender,
                 "%s: rank %d sent %zu %s elements, rank %d expects %zu %s elements "
                 "(the %s; the message can still be received)",
                 mc_part_str(p2p, receive).text, message->source, count,
                 mc_type_name(message->type), p2p->comm->rank, receive->message.count,
                 mc_type_name(receive->message.type),
                 longer      ? "count is too small"
                 : same_type ? "count must match unless `info` is given"
                             : "type must match");
    finish(p2p, receive, &error);
    return false;
}

static void reply(mc_p2p *p2p, mc_part *receive, mc_cell_kind kind) {
    receive->cell = kind;
    move_part(receive, &p2p->endpoints[receive->message.peer]->outgoing);
}

static void return_credit(mc_p2p_endpoint *ep, size_t bytes) {
    ep->credit_returned += credit_cost(bytes);
    mc_fifo_return_credit(&ep->fifo, ep->credit_returned);
}

/* The caller has copied the data of an eager message from this host. */
static void accept_message(mc_p2p *p2p, mc_part *receive, const envelope *message) {
    receive->matched = true;
    receive->message.peer = message->source;
    receive->bytes = message->bytes;
    mc_p2p_endpoint *ep = p2p->endpoints[message->source];
    --*receive->tally;
    count_in(receive, &ep->begun);
    if (ep->conn) {
        receive_remote(p2p, ep, receive, message->remote);
        return;
    }
    if (message->eager) {
        return_credit(ep, message->bytes);
        finish(p2p, receive, NULL);
        return;
    }
    receive->id = message->id;
    receive->protocol = message->protocol;
    receive->where = message->where;
    if (!message->bytes)
        reply(p2p, receive, MC_CELL_FIN);
    else if (message->protocol == MC_PROTO_STAGED)
        reply(p2p, receive, MC_CELL_CTS);
    else
        move_part(receive, &p2p->reading);
}

static void free_unexpected(mc_p2p *p2p, kept_message *kept) {
    mc_unexpected_remove(&p2p->unexpected, &kept->queued);
    free(kept);
}

static void start_receive(mc_p2p *p2p, mc_part *receive) {
    int source = receive->message.peer, tag = receive->message.tag;
    mc_unexpected *found = mc_unexpected_find(&p2p->unexpected, source, tag);
    if (!found) {
        mc_posted_add(&p2p->posted, &receive->posted, source, tag);
        return;
    }
    kept_message *kept = kept_at(&found->node);
    if (!fits(p2p, receive, &kept->envelope))
        return;
    if (kept->envelope.eager)
        mc_copy(receive->message.buffer, kept->data, kept->envelope.bytes);
    accept_message(p2p, receive, &kept->envelope);
    free_unexpected(p2p, kept);
}

void mc_p2p_start(mc_p2p *p2p, mc_part *part) {
    part->matched = part->done = false;
    part->moved = 0;
    rt_list_init(&part->node);
    p2p->pending++;
    int peer = part->message.peer;
    if (peer == MC_ANY_SOURCE) {
        count_in(part, &p2p->posted_from_any);
        start_receive(p2p, part);
        return;
    }
    /* For a receive too: only a connection can tell that a rank on another host is gone. */
    mc_p2p_endpoint *ep = open_endpoint(p2p, peer);
    if (!ep)
        return;
    if (part->message.direction == MC_RECV) {
        count_in(part, &ep->posted);
        start_receive(p2p, part);
        return;
    }
    count_in(part, &ep->begun);
    rt_list_append(&ep->outgoing, &part->node);
    if (ep->conn) {
        send_waiting(p2p, ep);
        return;
    }
    introduce_self(p2p->shm, ep);
    if (put_waiting(p2p, ep))
        wake_peer(p2p, ep);
}

void mc_p2p_cancel(mc_p2p *p2p, mc_part *part) {
    mc_posted_remove(&p2p->posted, &part->posted);
    retire(p2p, part);
}

void mc_p2p_drop(mc_p2p *p2p, int tag) {
    RT_EACH(at, &p2p->unexpected.items) {
        const envelope *message = &kept_at(at)->envelope;
        bool is_remote = p2p->endpoints[message->source]->conn;
        if (message->tag != tag || !(is_remote ? message->remote->data != NULL : message->eager))
            continue;
        if (is_remote)
            rt_message_release(message->remote);
        else
            return_credit(p2p->endpoints[message->source], message->bytes);
        free_unexpected(p2p, kept_at(at));
    }
}

/* ---- Arrivals ---- */

static mc_part *find_receive(mc_p2p *p2p, const envelope *message) {
    for (mc_posted *found; (found = mc_posted_find(&p2p->posted, message->source, message->tag));) {
        mc_posted_remove(&p2p->posted, found);
        mc_part *receive = RT_CONTAINER(found, mc_part, posted);
        if (fits(p2p, receive, message))
            return receive;
    }
    return NULL;
}

/* With room for `bytes` of data. NULL once it has broken the communicator. */
static kept_message *add_unexpected(mc_p2p *p2p, const envelope *message, size_t bytes) {
    kept_message *kept = malloc(sizeof *kept + bytes);
    if (!kept) {
        mc_break_out_of_memory(p2p->comm);
        return NULL;
    }
    kept->envelope = *message;
    mc_unexpected_add(&p2p->unexpected, &kept->queued, message->source, message->tag);
    return kept;
}

static bool take_remote(mc_p2p *p2p, mc_p2p_endpoint *ep, bool drain) {
    bool moved = false;
    for (size_t left = p2p->shm->layout.link_cells; left && (drain || p2p->pending); left--) {
        const rt_message *remote = mc_conn_peek(ep->conn, MC_MESSAGES);
        if (!remote || mc_conn_defers(ep->conn, remote->bytes))
            break;
        message_header header;
        memcpy(&header, remote->header, sizeof header);
        envelope message = {.source = ep->conn->peer,
                            .tag = header.tag,
                            .type = (mc_type)header.type,
                            .bytes = remote->bytes,
                            .remote = remote};
        mc_part *receive = find_receive(p2p, &message);
        if (receive)
            accept_message(p2p, receive, &message);
        else if (add_unexpected(p2p, &message, 0))
            rt_message_keep(remote);
        else
            break;
        moved = true;
    }
    return moved;
}

/* The reply goes first, so that the sender need not wait for the copy. */
static void take_first_piece(mc_p2p *p2p, mc_p2p_endpoint *ep, mc_part *receive,
                             const mc_cell *cell) {
    receive->moved = cell->length;
    put_waiting(p2p, ep);
    mc_fifo_read(&ep->fifo, cell, receive->message.buffer, false);
    if (receive->moved < receive->bytes)
        return;
    if (rt_list_empty(&ep->outgoing))
        finish(p2p, receive, NULL);
    else
        receive->cell = MC_CELL_FIN; /* its reply is the last of those that wait for room */
}

static void take_message(mc_p2p *p2p, int source, const mc_cell *cell) {
    mc_p2p_endpoint *ep = p2p->endpoints[source];
    envelope message = {.source = source, .tag = cell->tag, .type = cell->type};
    message.eager = cell->kind == MC_CELL_EAGER;
    message.bytes = message.eager ? cell->length : cell->count;
    if (!message.eager) {
        message.protocol = cell->protocol;
        message.id = cell->id;
        message.where = cell->where;
    }
    mc_part *receive = find_receive(p2p, &message);
    if (!receive) {
        /* A first piece has no credit, and is dropped. It will come again with the stream. */
        kept_message *kept = add_unexpected(p2p, &message, message.eager ? cell->length : 0);
        if (kept && message.eager)
            mc_fifo_read(&ep->fifo, cell, kept->data, false);
        return;
    }
    if (message.eager)
        mc_fifo_read(&ep->fifo, cell, receive->message.buffer, false);
    accept_message(p2p, receive, &message);
    if (!message.eager && cell->length)
        take_first_piece(p2p, ep, receive, cell);
}

static void take_reply(mc_p2p *p2p, mc_p2p_endpoint *ep, const mc_cell *cell) {
    rt_place *request = rt_place_first(&p2p->awaiting_reply, cell->id);
    if (!request)
        return;
    rt_place_remove(request);
    mc_part *send = RT_CONTAINER(request, mc_part, request);
    send->moved = cell->count;
    if (send->moved == send->bytes)
        finish(p2p, send, NULL);
    else
        move_part(send, &ep->sending);
}

static void take_data(mc_p2p *p2p, mc_p2p_endpoint *ep, const mc_cell *cell) {
    mc_part *receive = first_part(&ep->receiving);
    mc_fifo_read(&ep->fifo, cell, (char *)receive->message.buffer + receive->moved,
                 receive->bytes >= p2p->shm->streaming_bytes);
    receive->moved += cell->length;
    if (receive->moved == receive->bytes)
        finish(p2p, receive, NULL);
}

static bool take_cells(mc_p2p *p2p, int peer, bool drain) {
    mc_p2p_endpoint *ep = p2p->endpoints[peer];
    bool moved = false;
    for (size_t left = p2p->shm->layout.link_cells; left && (drain || p2p->pending); left--) {
        const mc_cell *cell = mc_fifo_next(&ep->fifo);
        if (!cell)
            break;
        mc_cell_kind kind = cell->kind;
        if (kind == MC_CELL_EAGER || kind == MC_CELL_RTS)
            take_message(p2p, peer, cell);
        else if (kind == MC_CELL_DATA)
            take_data(p2p, ep, cell);
        else
            take_reply(p2p, ep, cell);
        mc_fifo_release(&ep->fifo, cell);
        moved = true;
        /* One piece at a time, so that streams in both directions advance evenly. */
        if (kind == MC_CELL_DATA)
            break;
    }
    return moved;
}

/* ---- Reading the sender's own buffer ---- */

static void read_in_place(mc_p2p *p2p, mc_part *receive) {
    mc_shm *shm = p2p->shm;
    int peer = receive->message.peer;
    rt_endpoint *endpoint = shm->comm->peers[p2p->comm->topology.local_of[peer]]->endpoint;
    size_t bytes = mc_min(receive->bytes - receive->moved, MC_CMA_BYTES);
    uint64_t where = receive->where + receive->moved;
    char *to = (char *)receive->message.buffer + receive->moved;
    void *from = (void *)(uintptr_t)where; /* for a message to this rank itself */
    rt_status status = RT_OK;
    if (receive->protocol == MC_PROTO_CMA)
        status = rt_cma_read(endpoint, to, where, bytes);
    else if (peer != p2p->comm->rank)
        status = rt_arena_reach(endpoint, where, bytes, &from);
    if (status != RT_OK) {
        receive->moved = 0;
        reply(p2p, receive, MC_CELL_CTS);
        return;
    }
    if (receive->protocol == MC_PROTO_SHARED)
        mc_copy_out(shm, to, from, bytes, receive->bytes >= shm->streaming_bytes);
    if (mc_reads_are_invalid(shm->comm))
        return;
    receive->moved += bytes;
    if (receive->moved == receive->bytes)
        reply(p2p, receive, MC_CELL_FIN);
}

bool mc_p2p_progress(mc_p2p *p2p, bool drain) {
    if (!p2p->pending && !drain)
        return false;
    find_new_senders(p2p);
    mc_part *receive = first_part(&p2p->reading);
    if (receive)
        read_in_place(p2p, receive);
    bool moved = receive != NULL;
    /* Round robin, so that no sender starves the others. */
    p2p->turn = p2p->turn + 1 < p2p->used_count ? p2p->turn + 1 : 0;
    for (int i = 0; i < p2p->used_count; i++) {
        int index = p2p->turn + i;
        int peer = p2p->used[index < p2p->used_count ? index : index - p2p->used_count];
        mc_p2p_endpoint *ep = p2p->endpoints[peer];
        if (ep->conn) {
            moved |= send_waiting(p2p, ep);
            moved |= take_remote(p2p, ep, drain);
            moved |= take_results(p2p, ep);
            continue;
        }
        bool active = take_cells(p2p, peer, drain);
        active |= put_waiting(p2p, ep);
        mc_part *stream = first_part(&ep->sending);
        active |= stream && put_data(p2p, ep, stream);
        if (active)
            wake_peer(p2p, ep);
        moved |= active;
    }
    return moved;
}

/* ---- Short messages with nothing ahead of them ---- */

bool mc_p2p_send_at_once(mc_p2p *p2p, const mc_message *message, size_t bytes) {
    mc_p2p_endpoint *ep = p2p->endpoints[message->peer];
    return ep && ep->introduced && may_be_eager(ep, bytes) && put_eager(ep, message, bytes);
}

bool mc_p2p_receive_at_once(mc_p2p *p2p, const mc_message *message, size_t bytes, unsigned polls) {
    mc_p2p_endpoint *ep = message->peer == MC_ANY_SOURCE ? NULL : p2p->endpoints[message->peer];
    if (!ep || !rt_list_empty(&p2p->unexpected.items))
        return false;
    const mc_cell *cell;
    while (!(cell = mc_fifo_next(&ep->fifo)) && polls--)
        rt_relax();
    if (!cell || cell->kind != MC_CELL_EAGER || cell->tag != message->tag ||
        cell->type != message->type || cell->length != bytes)
        return false;
    if (message->info)
        *message->info = (mc_message_info){message->peer, message->tag, message->count};
    mc_fifo_read(&ep->fifo, cell, message->buffer, false);
    mc_fifo_release(&ep->fifo, cell);
    return_credit(ep, bytes);
    return true;
}

/* ---- When a part does not finish ---- */

void mc_p2p_awaited(const mc_p2p *p2p, int peer, mc_ranks *awaited) {
    if (peer == MC_ANY_SOURCE)
        mc_add_other_ranks(p2p->comm, awaited);
    else
        mc_ranks_add(awaited, peer);
}

bool mc_p2p_has_unread(mc_p2p *p2p, int rank) {
    find_new_senders(p2p);
    mc_p2p_endpoint *ep = p2p->endpoints ? p2p->endpoints[rank] : NULL;
    if (ep && ep->conn)
        return mc_conn_peek(ep->conn, MC_MESSAGES) != NULL;
    return ep && mc_fifo_next(&ep->fifo);
}

mc_strbuf mc_part_str(const mc_p2p *p2p, const mc_part *part) {
    const mc_message *message = &part->message;
    if (message->tag == MC_RESHARD_TAG)
        return mc_format("reshard on \"%s\"", p2p->comm->name);
    bool sends = message->direction == MC_SEND;
    const char *verb = sends ? "send to" : "recv from";
    if (mc_is_signal_tag(message->tag))
        verb = sends ? "signal to" : "wait_signal from";
    if (message->tag < MC_ANY_TAG)
        return mc_format("%s rank %d on \"%s\"", verb, message->peer, p2p->comm->name);
    mc_strbuf peer = message->peer == MC_ANY_SOURCE ? mc_format("any rank")
                                                    : mc_format("rank %d", message->peer);
    mc_strbuf tag =
        message->tag == MC_ANY_TAG ? mc_format("any tag") : mc_format("tag %d", message->tag);
    return mc_format("%s %s with %s on \"%s\"", verb, peer.text, tag.text, p2p->comm->name);
}
