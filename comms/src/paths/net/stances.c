#include "paths/net/stances.h"

#include <stdlib.h>
#include <string.h>

#define MAX_LAST_WORDS 64

typedef struct message {
    mc_stance stance;
    uint64_t asks;
    char sender[RT_MAX_ADDRESS]; /* cut off after its terminator */
} message;

typedef struct mc_heard {
    mc_remote *remote; /* the latest try to reach that peer */
    bool asks, is_gone;
    mc_stance stance;
} mc_heard;

typedef struct mc_last_word {
    rt_list node;
    uint64_t port;
    int rank;
    mc_stance stance;
} last_word;

static void post(mc_switchboard *switchboard, const char *address, mc_header header,
                 const mc_stance *stance, bool asks) {
    message body = {.stance = *stance, .asks = asks};
    const char *own = rt_address(switchboard->transport);
    size_t length = strlen(own) + 1;
    memcpy(body.sender, own, length);
    header.kind = MC_PACKET_STANCE;
    header.length = (uint32_t)(offsetof(message, sender) + length);
    mc_switchboard_post(switchboard, address, &header, &body);
}

bool mc_stances_open(mc_port *port) {
    /* Now, so that whoever takes part can leave a last word. */
    port->last_word = malloc(sizeof(last_word));
    mc_heard *heard = port->last_word ? calloc((size_t)port->size, sizeof *heard) : NULL;
    mc_switchboard_lock(port->switchboard);
    port->heard = heard;
    mc_switchboard_unlock(port->switchboard);
    return heard != NULL;
}

static void forget_oldest_word(mc_switchboard *switchboard) {
    last_word *oldest = RT_CONTAINER(switchboard->last_words.next, last_word, node);
    rt_list_remove(&oldest->node);
    switchboard->last_word_count--;
    free(oldest);
}

void mc_stances_close(mc_port *port, const mc_stance *last) {
    mc_switchboard *switchboard = port->switchboard;
    last_word *word = port->last_word ? port->last_word : malloc(sizeof *word);
    port->last_word = NULL;
    mc_switchboard_lock(switchboard);
    if (word) {
        *word = (last_word){.port = port->id, .rank = port->rank, .stance = *last};
        rt_list_append(&switchboard->last_words, &word->node);
        if (++switchboard->last_word_count > MAX_LAST_WORDS)
            forget_oldest_word(switchboard);
    }
    for (int peer = 0; port->heard && peer < port->size; peer++)
        if (port->heard[peer].remote)
            port->heard[peer].remote->references--;
    free(port->heard);
    port->heard = NULL;
    mc_switchboard_unlock(switchboard);
}

void mc_last_words_free(mc_switchboard *switchboard) {
    RT_EACH(at, &switchboard->last_words) {
        free(RT_CONTAINER(at, last_word, node));
    }
}

void mc_stance_send(mc_port *port, int peer, const mc_stance *stance, bool asks) {
    mc_switchboard *switchboard = port->switchboard;
    const char *address = mc_port_address(port, peer);
    mc_switchboard_lock(switchboard);
    mc_heard *heard = port->heard ? &port->heard[peer] : NULL;
    bool has_failed = heard && heard->remote && mc_remote_failure(heard->remote);
    if (has_failed) {
        heard->is_gone |= mc_remote_is_gone(heard->remote);
        heard->remote->references--;
    }
    if (has_failed || (heard && !heard->remote))
        heard->remote = mc_remote_acquire(switchboard, address);
    post(switchboard, address, (mc_header){.port = port->id, .from = port->rank, .to = peer},
         stance, asks);
    mc_switchboard_unlock(switchboard);
    if (has_failed)
        mc_switchboard_sweep(switchboard);
}

mc_tidings mc_stance_collect(mc_port *port, int peer, uint64_t known, mc_stance *stance) {
    mc_switchboard_lock(port->switchboard);
    mc_heard *heard = &port->heard[peer];
    mc_tidings tidings = {heard->stance.sequence > known, heard->asks,
                          heard->is_gone || (heard->remote && mc_remote_is_gone(heard->remote))};
    if (tidings.has_stance)
        *stance = heard->stance;
    if (tidings.asks)
        heard->asks = false;
    mc_switchboard_unlock(port->switchboard);
    return tidings;
}

/* The decision, if any rank of this process knows it; otherwise this rank's own, if any. */
static const mc_stance *last_word_for(mc_switchboard *switchboard, const mc_header *header) {
    const mc_stance *found = NULL;
    RT_EACH(at, &switchboard->last_words) {
        const last_word *word = RT_CONTAINER(at, last_word, node);
        if (word->port == header->port && word->stance.step == MC_DECIDED)
            return &word->stance;
        if (word->port == header->port && word->rank == header->to)
            found = &word->stance;
    }
    return found;
}

void mc_stance_arrive(mc_switchboard *switchboard, mc_port *port, const mc_header *header,
                      const char *data) {
    message body;
    if (header->length <= offsetof(message, sender) || header->length > sizeof body ||
        data[header->length - 1])
        return;
    memcpy(&body, data, header->length);
    if (body.stance.ballot < 0 || body.stance.ballot > INT32_MAX)
        return;
    if (port && port->heard) {
        mc_heard *heard = &port->heard[header->from];
        heard->asks |= body.asks != 0;
        if (body.stance.sequence > heard->stance.sequence)
            heard->stance = body.stance;
        mc_wake_self(port->comm);
        return;
    }
    static const mc_stance has_left = {.sequence = UINT64_MAX, .step = MC_WITHDRAWN};
    const mc_stance *answer = last_word_for(switchboard, header);
    if (body.asks && (answer || !port))
        post(switchboard, body.sender,
             (mc_header){.port = header->port, .from = header->to, .to = header->from},
             answer ? answer : &has_left, false);
}
