#include "ops/p2p/mail.h"

#include "leaves/config/tuning.h"
#include "leaves/types/types.h"
#include "paths/shm/copy.h"

#include <stdlib.h>

/* A message as its receiver first learns of it. */
typedef struct envelope {
    rt_list node;
    int source, tag;
    mc_type type;
    size_t bytes;
    bool eager;
    mc_offer offer;
    uint64_t id, where;
} envelope;

/* An early eager message's data follows its envelope. */
static char *kept_data(envelope *early) {
    return (char *)(early + 1);
}

static size_t credit_cost(size_t bytes) {
    return bytes + sizeof(envelope);
}

static mc_part *first_part(const rt_list *list) {
    return rt_list_empty(list) ? NULL : RT_CONTAINER(list->next, mc_part, node);
}

static void move_part(mc_part *part, rt_list *to) {
    rt_list_remove(&part->node);
    rt_list_append(to, &part->node);
}

static void finish(mc_mail *mail, mc_part *part, const mc_error *error) {
    rt_list_remove(&part->node);
    part->done = true;
    mail->pending--;
    mc_part_done(part, error);
}

/* ---- Mailboxes ---- */

static void empty_lists(mc_mailbox *box) {
    rt_list_init(&box->outgoing);
    rt_list_init(&box->offered);
    rt_list_init(&box->sending);
    rt_list_init(&box->receiving);
    rt_list_init(&box->leaving);
}

void mc_mail_abandon(mc_mail *mail) {
    rt_list_init(&mail->posted);
    rt_list_init(&mail->reading);
    for (int i = 0; i < mail->used_count; i++)
        empty_lists(mail->boxes[mail->used[i]]);
    mail->pending = 0;
}

void mc_mail_close(mc_mail *mail) {
    RT_EACH(at, &mail->early) {
        free(RT_CONTAINER(at, envelope, node));
    }
    for (int i = 0; i < mail->used_count; i++)
        free(mail->boxes[mail->used[i]]);
    free(mail->boxes);
    free(mail->used);
}

static mc_mailbox *open_mailbox(mc_mail *mail, int peer) {
    if (mail->boxes && mail->boxes[peer])
        return mail->boxes[peer];
    const mc_topology *topology = &mail->comm->topology;
    bool is_local = topology->host_of[peer] == topology->host_of[mail->comm->rank];
    mc_line *line = is_local ? NULL : mc_port_line(mail->comm->port, peer);
    if (!mail->boxes)
        mail->boxes = calloc((size_t)topology->size, sizeof(mc_mailbox *));
    if (!mail->used)
        mail->used = calloc((size_t)topology->size, sizeof *mail->used);
    bool can_open = mail->boxes && mail->used && (is_local || line);
    mc_mailbox *box = can_open ? aligned_alloc(alignof(mc_mailbox), sizeof *box) : NULL;
    if (!box) {
        mc_break_out_of_memory(mail->comm);
        return NULL;
    }
    *box = (mc_mailbox){.introduced = !is_local};
    if (is_local)
        mc_channel_open_links(&box->channel, mail->host, topology->local_of[peer]);
    else
        mc_channel_open_line(&box->channel, mail->host, line);
    empty_lists(box);
    mail->used[mail->used_count++] = peer;
    return mail->boxes[peer] = box;
}

/* Only links that are in use are polled, so that the others never take up memory. */
static void find_new_senders(mc_mail *mail) {
    const mc_host *host = mail->host;
    for (int word = 0; word * 64 < host->size; word++) {
        uint64_t all = atomic_load_explicit(&host->seat->senders[word], memory_order_relaxed);
        for (uint64_t fresh = all & ~mail->senders[word]; fresh; fresh &= fresh - 1)
            open_mailbox(mail, host->members[word * 64 + __builtin_ctzll(fresh)]);
        mail->senders[word] = all;
    }
    for (; mail->comm->port && mail->lines_seen < mail->comm->port->peer_count; mail->lines_seen++)
        open_mailbox(mail, mail->comm->port->peers[mail->lines_seen]);
}

static void introduce_self(const mc_host *host, mc_mailbox *box) {
    if (!box->introduced)
        atomic_fetch_or(&host->board->seats[box->channel.member].senders[host->rank / 64],
                        UINT64_C(1) << (host->rank % 64));
    box->introduced = true;
}

static void wake_peer(mc_mail *mail, const mc_mailbox *box) {
    if (mail->holds_wakes && (!mail->unwoken || mail->unwoken == box))
        mail->unwoken = box;
    else
        mc_channel_wake(&box->channel);
}

void mc_mail_release_wakes(mc_mail *mail) {
    if (mail->unwoken)
        mc_channel_wake(&mail->unwoken->channel);
    mail->unwoken = NULL;
    mail->holds_wakes = false;
}

/* The part has put its last cell. */
static void see_off(mc_mail *mail, mc_mailbox *box, mc_part *part) {
    if (mc_channel_is_flushed(&box->channel))
        finish(mail, part, NULL);
    else
        move_part(part, &box->leaving);
}

/* ---- Putting cells ---- */

static bool has_credit(mc_mailbox *box, size_t bytes) {
    /* The last of the ring, and of the credit, is for the short messages that are promised room. */
    size_t limit = box->channel.ring_bytes * (box->channel.line ? 2 : 1);
    if (bytes <= MC_BUFFERED_BYTES)
        limit += MC_BUFFERED_MESSAGES * credit_cost(MC_BUFFERED_BYTES);
    else
        limit -= (size_t)MC_BUFFERED_MESSAGES * MC_BUFFERED_BYTES;
    uint64_t wanted = box->credit_spent + credit_cost(bytes);
    if (wanted - box->credit_seen > limit)
        box->credit_seen = mc_channel_credit(&box->channel);
    return wanted - box->credit_seen <= limit;
}

static void choose_offer(const mc_mail *mail, const mc_mailbox *box, mc_part *send) {
    const mc_host *host = mail->host;
    send->offer = MC_OFFER_STAGED;
    if (box->channel.line)
        return;
    send->where = (uintptr_t)send->message.buffer;
    if (send->message.peer == mail->comm->rank ||
        rt_arena_find(send->message.buffer, send->bytes, &send->where))
        send->offer = MC_OFFER_SHARED;
    else if (mc_prefers_peek(host->single_copy, send->bytes,
                             send->asynchronous ||
                                 mc_rings_are_cramped(host->comm->crowded, host->size)))
        send->offer = MC_OFFER_PEEK;
}

static bool put_send(mc_mail *mail, mc_mailbox *box, mc_part *send) {
    bool eager = send->bytes <= mc_channel_capacity(&box->channel) && has_credit(box, send->bytes);
    mc_cell *cell =
        mc_channel_reserve(&box->channel, send->message.buffer, eager ? send->bytes : 0);
    if (!cell)
        return false;
    cell->kind = eager ? MC_CELL_EAGER : MC_CELL_OFFER;
    cell->type = (uint8_t)send->message.type;
    cell->tag = send->message.tag;
    if (eager) {
        box->credit_spent += credit_cost(send->bytes);
        mc_channel_commit(&box->channel, cell);
        see_off(mail, box, send);
        return true;
    }
    choose_offer(mail, box, send);
    cell->offer = (uint8_t)send->offer;
    cell->id = send->id = mail->next_id++;
    cell->count = send->bytes;
    cell->where = send->where;
    mc_channel_commit(&box->channel, cell);
    move_part(send, &box->offered);
    return true;
}

static bool put_reply(mc_mail *mail, mc_mailbox *box, mc_part *receive) {
    mc_cell *cell = mc_channel_reserve(&box->channel, NULL, 0);
    if (!cell)
        return false;
    cell->kind = (uint8_t)receive->cell;
    cell->id = receive->id;
    mc_channel_commit(&box->channel, cell);
    if (receive->cell == MC_CELL_DONE)
        see_off(mail, box, receive);
    else
        move_part(receive, &box->receiving);
    return true;
}

static bool put_data(mc_mail *mail, mc_mailbox *box, mc_part *send) {
    size_t length = mc_min(send->bytes - send->moved, mc_channel_capacity(&box->channel));
    mc_cell *cell =
        mc_channel_reserve(&box->channel, (char *)send->message.buffer + send->moved, length);
    if (!cell)
        return false;
    cell->kind = MC_CELL_DATA;
    mc_channel_commit(&box->channel, cell);
    send->moved += length;
    if (send->moved == send->bytes)
        see_off(mail, box, send);
    return true;
}

static bool put_waiting(mc_mail *mail, mc_mailbox *box) {
    bool moved = false;
    for (mc_part *part; (part = first_part(&box->outgoing)); moved = true)
        if (!(part->message.direction == MC_SEND ? put_send : put_reply)(mail, box, part))
            break;
    for (mc_part *part; (part = first_part(&box->leaving)) && mc_channel_is_flushed(&box->channel);
         moved = true)
        finish(mail, part, NULL);
    return moved;
}

/* ---- Matching ---- */

static bool matches(const mc_part *receive, const envelope *message) {
    return (receive->message.peer == MC_ANY_SOURCE || receive->message.peer == message->source) &&
           (receive->message.tag == MC_ANY_TAG ? message->tag >= 0
                                               : receive->message.tag == message->tag);
}

/* A receive that does not fit its message fails alone, and leaves the message for the next. */
static bool fits(mc_mail *mail, mc_part *receive, const envelope *message) {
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
                 mc_part_str(mail, receive).text, message->source, count,
                 mc_type_name(message->type), mail->comm->rank, receive->message.count,
                 mc_type_name(receive->message.type),
                 longer      ? "count is too small"
                 : same_type ? "count must match unless `info` is given"
                             : "type must match");
    finish(mail, receive, &error);
    return false;
}

static void reply(mc_mail *mail, mc_part *receive, mc_cell_kind kind) {
    receive->cell = kind;
    receive->moved = 0;
    move_part(receive, &mail->boxes[receive->message.peer]->outgoing);
}

static void return_credit(mc_mail *mail, const envelope *message) {
    mc_mailbox *box = mail->boxes[message->source];
    box->credit_returned += credit_cost(message->bytes);
    mc_channel_return_credit(&box->channel, box->credit_returned);
}

/* The caller has copied an eager message's data. */
static void accept_message(mc_mail *mail, mc_part *receive, const envelope *message) {
    receive->matched = true;
    receive->message.peer = message->source;
    receive->bytes = message->bytes;
    if (message->eager) {
        return_credit(mail, message);
        finish(mail, receive, NULL);
        return;
    }
    receive->id = message->id;
    receive->offer = message->offer;
    receive->where = message->where;
    if (!message->bytes)
        reply(mail, receive, MC_CELL_DONE);
    else if (message->offer == MC_OFFER_STAGED)
        reply(mail, receive, MC_CELL_PULL);
    else
        move_part(receive, &mail->reading);
}

static void start_receive(mc_mail *mail, mc_part *receive) {
    rt_list_append(&mail->posted, &receive->node);
    for (rt_list *at = mail->early.next; at != &mail->early; at = at->next) {
        envelope *early = RT_CONTAINER(at, envelope, node);
        if (!matches(receive, early))
            continue;
        if (fits(mail, receive, early)) {
            if (early->eager)
                mc_copy(receive->message.buffer, kept_data(early), early->bytes);
            accept_message(mail, receive, early);
            rt_list_remove(at);
            free(early);
        }
        return;
    }
}

void mc_mail_start(mc_mail *mail, mc_part *part) {
    part->matched = part->done = false;
    part->moved = 0;
    mail->pending++;
    int peer = part->message.peer;
    /* For a receive too: only a line can tell that a rank on another host is gone. */
    mc_mailbox *box = peer == MC_ANY_SOURCE ? NULL : open_mailbox(mail, peer);
    if (part->message.direction == MC_RECV) {
        start_receive(mail, part);
        return;
    }
    if (!box)
        return;
    introduce_self(mail->host, box);
    rt_list_append(&box->outgoing, &part->node);
    if (put_waiting(mail, box))
        wake_peer(mail, box);
}

void mc_mail_cancel(mc_mail *mail, mc_part *part) {
    rt_list_remove(&part->node);
    part->done = true;
    mail->pending--;
}

void mc_mail_drop(mc_mail *mail, int tag) {
    RT_EACH(at, &mail->early) {
        envelope *early = RT_CONTAINER(at, envelope, node);
        if (early->tag != tag || !early->eager)
            continue;
        return_credit(mail, early);
        rt_list_remove(at);
        free(early);
    }
}

/* ---- Taking cells ---- */

static void take_message(mc_mail *mail, int source, const mc_cell *cell) {
    const mc_channel *channel = &mail->boxes[source]->channel;
    envelope message = {.source = source, .tag = cell->tag, .type = cell->type};
    message.eager = cell->kind == MC_CELL_EAGER;
    message.bytes = message.eager ? cell->length : cell->count;
    if (!message.eager) {
        message.offer = cell->offer;
        message.id = cell->id;
        message.where = cell->where;
    }
    RT_EACH(at, &mail->posted) {
        mc_part *receive = RT_CONTAINER(at, mc_part, node);
        if (matches(receive, &message) && fits(mail, receive, &message)) {
            mc_channel_read(channel, cell, receive->message.buffer, false);
            accept_message(mail, receive, &message);
            return;
        }
    }
    envelope *early = malloc(sizeof *early + cell->length);
    if (!early) {
        mc_break_out_of_memory(mail->comm);
        return;
    }
    *early = message;
    mc_channel_read(channel, cell, kept_data(early), false);
    rt_list_append(&mail->early, &early->node);
}

static void take_reply(mc_mail *mail, mc_mailbox *box, const mc_cell *cell) {
    for (rt_list *at = box->offered.next; at != &box->offered; at = at->next) {
        mc_part *send = RT_CONTAINER(at, mc_part, node);
        if (send->id != cell->id)
            continue;
        if (cell->kind == MC_CELL_DONE)
            finish(mail, send, NULL);
        else
            move_part(send, &box->sending);
        return;
    }
}

static void take_data(mc_mail *mail, mc_mailbox *box, const mc_cell *cell) {
    mc_part *receive = first_part(&box->receiving);
    mc_channel_read(&box->channel, cell, (char *)receive->message.buffer + receive->moved,
                    receive->bytes >= mail->host->streaming_bytes);
    receive->moved += cell->length;
    if (receive->moved == receive->bytes)
        finish(mail, receive, NULL);
}

static bool take_cells(mc_mail *mail, int peer, bool drain) {
    mc_mailbox *box = mail->boxes[peer];
    bool moved = false;
    for (size_t left = mail->host->layout.link_cells; left && (drain || mail->pending); left--) {
        const mc_cell *cell = mc_channel_next(&box->channel);
        if (!cell)
            break;
        mc_cell_kind kind = cell->kind;
        if (kind == MC_CELL_EAGER || kind == MC_CELL_OFFER)
            take_message(mail, peer, cell);
        else if (kind == MC_CELL_DATA)
            take_data(mail, box, cell);
        else
            take_reply(mail, box, cell);
        mc_channel_release(&box->channel, cell);
        moved = true;
        /* A piece at a time, so that streams in both directions keep pace. */
        if (kind == MC_CELL_DATA)
            break;
    }
    return moved;
}

/* ---- Reading the sender's own buffer ---- */

static void read_in_place(mc_mail *mail, mc_part *receive) {
    mc_host *host = mail->host;
    int peer = receive->message.peer;
    rt_endpoint *endpoint = host->comm->peers[mail->comm->topology.local_of[peer]]->endpoint;
    size_t bytes = mc_min(receive->bytes - receive->moved, MC_PEEK_BYTES);
    uint64_t where = receive->where + receive->moved;
    char *to = (char *)receive->message.buffer + receive->moved;
    void *from = (void *)(uintptr_t)where; /* for a message to this rank itself */
    rt_status status = RT_OK;
    if (receive->offer == MC_OFFER_PEEK)
        status = rt_cma_read(endpoint, to, where, bytes);
    else if (peer != mail->comm->rank)
        status = rt_arena_reach(endpoint, where, bytes, &from);
    if (status != RT_OK) {
        reply(mail, receive, MC_CELL_PULL);
        return;
    }
    if (receive->offer == MC_OFFER_SHARED)
        mc_copy_out(host, to, from, bytes, receive->bytes >= host->streaming_bytes);
    if (mc_reads_are_invalid(host->comm))
        return;
    receive->moved += bytes;
    if (receive->moved == receive->bytes)
        reply(mail, receive, MC_CELL_DONE);
}

bool mc_mail_progress(mc_mail *mail, bool drain) {
    if (!mail->pending && !drain)
        return false;
    find_new_senders(mail);
    mc_part *receive = first_part(&mail->reading);
    if (receive)
        read_in_place(mail, receive);
    bool moved = receive != NULL;
    /* Starting one further each time, so that no sender starves the others. */
    mail->turn = mail->turn + 1 < mail->used_count ? mail->turn + 1 : 0;
    for (int i = 0; i < mail->used_count; i++) {
        int index = mail->turn + i;
        int peer = mail->used[index < mail->used_count ? index : index - mail->used_count];
        mc_mailbox *box = mail->boxes[peer];
        bool active = take_cells(mail, peer, drain);
        active |= put_waiting(mail, box);
        mc_part *stream = first_part(&box->sending);
        active |= stream && put_data(mail, box, stream);
        if (active)
            wake_peer(mail, box);
        moved |= active;
    }
    return moved;
}

/* ---- When a part does not finish ---- */

void mc_mail_awaited(const mc_mail *mail, const mc_part *part, mc_ranks *awaited) {
    if (part->message.peer != MC_ANY_SOURCE) {
        mc_ranks_add(awaited, part->message.peer);
        return;
    }
    for (int rank = 0; rank < mail->comm->topology.size; rank++)
        if (rank != mail->comm->rank || mail->comm->topology.size == 1)
            mc_ranks_add(awaited, rank);
}

bool mc_mail_has_unread(mc_mail *mail, int rank) {
    find_new_senders(mail);
    return mail->boxes && mail->boxes[rank] && mc_channel_next(&mail->boxes[rank]->channel);
}

mc_strbuf mc_part_str(const mc_mail *mail, const mc_part *part) {
    const mc_message *message = &part->message;
    if (message->tag == MC_RESHARD_TAG)
        return mc_format("reshard on \"%s\"", mail->comm->name);
    bool sends = message->direction == MC_SEND;
    const char *verb = sends ? "send to" : "recv from";
    if (mc_is_signal_tag(message->tag))
        verb = sends ? "signal to" : "wait_signal from";
    if (message->tag < MC_ANY_TAG)
        return mc_format("%s rank %d on \"%s\"", verb, message->peer, mail->comm->name);
    mc_strbuf peer = message->peer == MC_ANY_SOURCE ? mc_format("any rank")
                                                    : mc_format("rank %d", message->peer);
    mc_strbuf tag =
        message->tag == MC_ANY_TAG ? mc_format("any tag") : mc_format("tag %d", message->tag);
    return mc_format("%s %s with %s on \"%s\"", verb, peer.text, tag.text, mail->comm->name);
}
