/* How an endpoint gets a link, and gives it up.
 *
 * It joins a link that its peer opened, if there is one. Anyone who knows our secret can connect
 * and claim to be that peer, so a hello carries a proof: our id, hashed under the client's secret.
 * We can check it as soon as we are given the client's address. */
#include "tcp.h"

#include "base/descriptor.h"

#include <rt/hmac.h>

#include <endian.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    HELLO_PROOF = 0,
    ANSWER_HAS_CONNECTED = 0 /* the listener's endpoint already uses a link that it opened */
};

static uint64_t own_id(const tcp_listener *listener) {
    return rt_transport_identity(listener->transport)->id;
}

uint64_t rt_tcp_proof(const rt_identity *client, uint64_t listener_id) {
    uint64_t key[] = {htole64(client->secret[0]), htole64(client->secret[1])};
    uint64_t message = htole64(listener_id), proof;
    rt_digest digest = rt_hmac(key, sizeof key, &message, sizeof message);
    memcpy(&proof, &digest, sizeof proof);
    return le64toh(proof);
}

static tcp_link *find_link_to_join(const tcp_endpoint *endpoint) {
    const rt_identity *peer = &endpoint->core->peer;
    if (endpoint->has_tried_joining || peer->id == own_id(endpoint->listener))
        return NULL;
    uint64_t proof = rt_tcp_proof(peer, own_id(endpoint->listener));
    RT_EACH(node, &endpoint->listener->links) {
        tcp_link *link = RT_CONTAINER(node, tcp_link, node);
        if (link->peer == peer->id && link->proof == proof && link->own == TCP_UNUSED &&
            link->passive == TCP_IN_USE)
            return link;
    }
    return NULL;
}

static void attach(tcp_endpoint *endpoint, tcp_link *link) {
    endpoint->link = link;
    link->endpoint = endpoint;
    link->own = TCP_IN_USE;
}

static tcp_link *detach(tcp_endpoint *endpoint) {
    tcp_link *link = endpoint->link;
    endpoint->link = NULL;
    link->endpoint = NULL;
    link->own = TCP_LEFT;
    return link;
}

static void join(tcp_endpoint *endpoint, tcp_link *link) {
    endpoint->has_tried_joining = true;
    attach(endpoint, link);
    link->owes_join = true;
    rt_tcp_flush(link);
}

static void complete_connect(tcp_endpoint *endpoint) {
    rt_complete(endpoint->connecting, RT_OK);
    endpoint->connecting = NULL;
}

/* When two peers connect to each other at once, exactly one drops its socket: the one that finishes
 * second, or if neither can tell, the one with the higher id. */
static void on_connect(void *context, rt_status status, int fd, const rt_net_address *to,
                       const rt_handshake *answer) {
    tcp_endpoint *endpoint = context;
    uint64_t peer = endpoint->core->peer.id;
    endpoint->connector = NULL;
    bool gives_way = status == RT_OK && (answer->private_data[ANSWER_HAS_CONNECTED] ||
                                         own_id(endpoint->listener) > peer);
    tcp_link *link = gives_way ? find_link_to_join(endpoint) : NULL;
    if (link) {
        rt_descriptor_close(&fd);
        join(endpoint, link);
        return;
    }
    if (status == RT_OK)
        status = rt_tcp_link_open(endpoint->listener, fd, peer, to, &link);
    if (status != RT_OK) {
        rt_descriptor_close(&fd);
        rt_endpoint_break(endpoint->core, status);
        return;
    }
    attach(endpoint, link);
    complete_connect(endpoint);
}

static void open_connection(tcp_endpoint *endpoint) {
    rt_endpoint *core = endpoint->core;
    uint64_t proof = rt_tcp_proof(rt_transport_identity(core->transport), core->peer.id);
    rt_status status =
        rt_cm_connect(core, endpoint->section, proof, on_connect, endpoint, &endpoint->connector);
    if (status != RT_OK)
        rt_endpoint_break(endpoint->core, status);
}

void rt_tcp_connect(void *state, rt_request *request, const char *section) {
    tcp_endpoint *endpoint = malloc(sizeof *endpoint);
    if (!endpoint) {
        rt_complete(request, rt_fail(RT_OUT_OF_MEMORY, "no memory for an endpoint"));
        return;
    }
    *endpoint = (tcp_endpoint){.core = request->endpoint, .listener = state, .connecting = request};
    for (rt_kind kind = 0; kind < RT_KINDS; kind++)
        endpoint->credit[kind] = tcp_window(kind);
    snprintf(endpoint->section, sizeof endpoint->section, "%s", section);
    rt_list_init(&endpoint->sends);
    rt_list_init(&endpoint->leaving_sends);
    rt_list_init(&endpoint->transfers);
    rt_list_init(&endpoint->notifies);
    rt_list_init(&endpoint->unanswered);
    request->endpoint->state = endpoint;
    request->begun = true;
    tcp_link *link = find_link_to_join(endpoint);
    if (link)
        join(endpoint, link);
    else
        open_connection(endpoint);
}

rt_status rt_tcp_accept(void *state, int fd, const rt_net_address *from, const rt_handshake *hello,
                        uint64_t private_data[2]) {
    tcp_listener *listener = state;
    RT_EACH(node, &listener->links) {
        const tcp_link *other = RT_CONTAINER(node, tcp_link, node);
        if (other->peer == hello->sender && other->own == TCP_IN_USE &&
            other->passive == TCP_UNUSED)
            private_data[ANSWER_HAS_CONNECTED] = true;
    }
    tcp_link *link;
    rt_status status = rt_tcp_link_open(listener, fd, hello->sender, from, &link);
    if (status == RT_OK) {
        link->passive = TCP_IN_USE;
        link->proof = hello->private_data[HELLO_PROOF];
    }
    return status;
}

rt_status rt_tcp_on_join(tcp_link *link, const tcp_frame *frame) {
    rt_identity shown = {own_id(link->listener), {frame->claim.key[0], frame->claim.key[1]}};
    if (link->passive != TCP_UNUSED ||
        !rt_transport_authenticates(link->listener->transport, &shown))
        return rt_tcp_fail_protocol("a JOIN out of turn, or without the secret");
    if (!link->output->is_shut) { /* otherwise the peer sees the link end, and connects */
        link->passive = TCP_IN_USE;
        link->owes_joined = true;
    }
    return RT_OK;
}

rt_status rt_tcp_on_joined(tcp_link *link) {
    if (!link->endpoint->connecting)
        return rt_tcp_fail_protocol("a JOINED out of turn");
    complete_connect(link->endpoint);
    return RT_OK;
}

void rt_tcp_endpoint_lose_link(tcp_endpoint *endpoint, rt_status status) {
    detach(endpoint);
    if (endpoint->connecting)
        open_connection(endpoint); /* the peer may only have disconnected while we joined */
    else
        rt_endpoint_break(endpoint->core, status);
}

void rt_tcp_halt(rt_endpoint *core) {
    tcp_endpoint *endpoint = core->state;
    if (!endpoint)
        return;
    rt_cm_cancel(endpoint->connector);
    endpoint->connector = NULL;
    endpoint->connecting = NULL;
    if (!endpoint->link)
        return;
    tcp_link *link = detach(endpoint);
    if (link->output->owner)
        rt_tcp_detach_body(link);
    if (link->input->frame.type == TCP_DATA)
        link->input->is_discarding = true;
    if (link->owes_join)
        link->own = TCP_UNUSED; /* the peer never knew */
    link->owes_leave = !link->owes_join;
    link->owes_join = false;
    rt_tcp_flush(link);
}

void rt_tcp_disconnect(rt_endpoint *core) {
    free(core->state);
    core->state = NULL;
}
