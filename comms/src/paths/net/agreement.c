#include "paths/net/agreement.h"

#include <stdlib.h>
#include <string.h>

#define MAX_FINAL_STATES 64

typedef struct message {
    mc_agreement_state state;
    uint64_t asks;
    char sender[RT_MAX_ADDRESS]; /* cut off after its terminator */
} message;

typedef struct mc_peer_agreement {
    rt_endpoint *endpoint; /* the latest attempt to reach that peer */
    bool asks, is_gone;
    mc_agreement_state state;
} mc_peer_agreement;

typedef struct mc_final_state {
    rt_list node;
    uint64_t port;
    int rank;
    mc_agreement_state state;
} final_state;

/* Returns its length. */
static size_t compose(const mc_worker *worker, const mc_agreement_state *state, bool asks,
                      message *body) {
    *body = (message){.state = *state, .asks = asks};
    const char *own = rt_address(worker->transport);
    size_t length = strlen(own) + 1;
    memcpy(body->sender, own, length);
    return offsetof(message, sender) + length;
}

bool mc_port_agreement_open(mc_port *port) {
    /* Allocated now, so that a rank which takes part can always leave its final state. */
    port->final_state = malloc(sizeof(final_state));
    mc_peer_agreement *peer_state =
        port->final_state ? calloc((size_t)port->size, sizeof *peer_state) : NULL;
    mc_worker_lock(port->worker);
    port->peer_state = peer_state;
    mc_worker_unlock(port->worker);
    return peer_state != NULL;
}

static void forget_oldest_state(mc_worker *worker) {
    final_state *oldest = RT_CONTAINER(worker->final_states.next, final_state, node);
    rt_list_remove(&oldest->node);
    worker->final_state_count--;
    free(oldest);
}

void mc_port_agreement_close(mc_port *port, const mc_agreement_state *last) {
    mc_worker *worker = port->worker;
    final_state *final = port->final_state ? port->final_state : malloc(sizeof *final);
    port->final_state = NULL;
    mc_worker_lock(worker);
    if (final) {
        *final = (final_state){.port = port->id, .rank = port->rank, .state = *last};
        rt_list_append(&worker->final_states, &final->node);
        if (++worker->final_state_count > MAX_FINAL_STATES)
            forget_oldest_state(worker);
    }
    for (int peer = 0; port->peer_state && peer < port->size; peer++)
        mc_worker_release(worker, &port->peer_state[peer].endpoint);
    free(port->peer_state);
    port->peer_state = NULL;
    mc_worker_unlock(worker);
}

void mc_final_states_free(mc_worker *worker) {
    RT_EACH(at, &worker->final_states) {
        free(RT_CONTAINER(at, final_state, node));
    }
}

void mc_port_agreement_send(mc_port *port, int peer, const mc_agreement_state *state, bool asks) {
    mc_worker *worker = port->worker;
    message body;
    size_t bytes = compose(worker, state, asks, &body);
    mc_peer_agreement unopened = {0};
    mc_worker_lock(worker);
    mc_peer_agreement *peer_state = port->peer_state ? &port->peer_state[peer] : &unopened;
    if (peer_state->endpoint && mc_endpoint_failure(peer_state->endpoint) != RT_OK) {
        peer_state->is_gone |= rt_endpoint_is_gone(peer_state->endpoint);
        mc_worker_release(worker, &peer_state->endpoint);
    }
    mc_directory_progress(port);
    const char *address = mc_directory_find(port, peer);
    if (address)
        mc_worker_send(worker, &peer_state->endpoint, address,
                       (mc_active_header){port->id, port->rank, peer, MC_ACTIVE_AGREEMENT}, &body,
                       bytes);
    rt_endpoint_release(unopened.endpoint);
    mc_worker_unlock(worker);
}

mc_agreement_message mc_port_agreement_receive(mc_port *port, int peer, uint64_t known,
                                               mc_agreement_state *state) {
    mc_worker_lock(port->worker);
    mc_peer_agreement *peer_state = &port->peer_state[peer];
    mc_agreement_message received = {
        peer_state->state.sequence > known, peer_state->asks,
        peer_state->is_gone || (peer_state->endpoint && rt_endpoint_is_gone(peer_state->endpoint))};
    if (received.has_state)
        *state = peer_state->state;
    if (received.asks)
        peer_state->asks = false;
    mc_worker_unlock(port->worker);
    return received;
}

/* The decision, if any rank of this process knows it; otherwise this rank's own, if any. */
static const mc_agreement_state *final_state_for(mc_worker *worker,
                                                 const mc_active_header *header) {
    const mc_agreement_state *found = NULL;
    RT_EACH(at, &worker->final_states) {
        const final_state *final = RT_CONTAINER(at, final_state, node);
        if (final->port == header->port && final->state.step == MC_DECIDED)
            return &final->state;
        if (final->port == header->port && final->rank == header->to)
            found = &final->state;
    }
    return found;
}

void mc_port_agreement_arrive(mc_worker *worker, mc_port *port, const mc_active_header *header,
                              const rt_message *arrival) {
    message body;
    if (arrival->bytes <= offsetof(message, sender) || arrival->bytes > sizeof body ||
        ((const char *)arrival->data)[arrival->bytes - 1])
        return;
    memcpy(&body, arrival->data, arrival->bytes);
    if (body.state.ballot < 0 || body.state.ballot > INT32_MAX)
        return;
    if (port)
        mc_directory_learn(port, header->from, body.sender);
    if (port && port->peer_state) {
        mc_peer_agreement *peer_state = &port->peer_state[header->from];
        peer_state->asks |= body.asks != 0;
        if (body.state.sequence > peer_state->state.sequence)
            peer_state->state = body.state;
        mc_wake_self(port->comm);
        return;
    }
    static const mc_agreement_state has_left = {.sequence = UINT64_MAX, .step = MC_WITHDRAWN};
    const mc_agreement_state *answer = final_state_for(worker, header);
    if (!body.asks || (!answer && port))
        return;
    message reply;
    size_t bytes = compose(worker, answer ? answer : &has_left, false, &reply);
    mc_worker_answer(worker, body.sender, header, MC_ACTIVE_AGREEMENT, &reply, bytes);
}
