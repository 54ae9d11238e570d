/* The cache of connections, and their life.
 *
 * An endpoint uses any connection that its transport has with the peer, whichever side opened it.
 * Each side says when its endpoints begin and cease to use one. Whoever finds that neither's do
 * sends END, and the other closes, so that nothing is closed with frames still on their way. */
#include "core/address.h"
#include "core/messages.h"

#include <rt/hmac.h>

#include <endian.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define EACH_WITH_PEER(other, transport, id)                                                       \
    for (rt_connection * (other) = connection_at(rt_table_find(&(transport)->connections, id));    \
         (other); (other) = connection_at(rt_table_find_next(&(other)->entry)))

static rt_connection *connection_at(rt_entry *entry) {
    return entry ? RT_CONTAINER(entry, rt_connection, entry) : NULL;
}

static rt_endpoint *endpoint_at(rt_list *node) {
    return RT_CONTAINER(node, rt_endpoint, connection_node);
}

static bool is_usable(const rt_connection *connection) {
    return connection->status == RT_OK && !connection->is_ending && !connection->is_closing;
}

/* ---- Opening ---- */

static rt_connection *create(rt_transport *transport, rt_identity peer) {
    rt_connection *made = calloc(1, sizeof *made);
    if (!made) {
        rt_fail(RT_OUT_OF_MEMORY, "no memory for a connection");
        return NULL;
    }
    made->transport = transport;
    made->peer = peer;
    made->key_sweep.fire = rt_rkeys_sweep;
    rt_list *lists[] = {&made->busy_node,     &made->endpoints,     &made->leaving,
                        &made->ready_senders, &made->reset_senders, &made->sending,
                        &made->taken,         &made->lost,          &made->transfers,
                        &made->rdma_queue,    &made->key_sweep.node};
    for (size_t i = 0; i < sizeof lists / sizeof(rt_list *); i++)
        rt_list_init(lists[i]);
    rt_table_add(&transport->connections, &made->entry, peer.id);
    return made;
}

static void set_path(rt_connection *connection, const rt_path *path) {
    connection->provider = path->provider;
    connection->listener = path->listener;
}

static const rt_path *find_path(const rt_transport *transport, rt_provider provider) {
    for (size_t i = 0; i < transport->path_count; i++)
        if (transport->paths[i].provider->id == provider)
            return &transport->paths[i];
    return NULL;
}

static rt_status fail_unused_provider(void) {
    return rt_fail(RT_NOT_SUPPORTED, "it asks for a provider that is not in use here");
}

rt_status rt_connection_add_socket(rt_transport *transport, rt_provider provider,
                                   uint64_t private_data, int fd) {
    const rt_path *path = find_path(transport, provider);
    if (!path || !path->provider->add_socket)
        return fail_unused_provider();
    return path->provider->add_socket(path->listener, private_data, fd);
}

rt_status rt_connection_accept(rt_transport *transport, rt_provider provider, uint64_t peer,
                               uint64_t proof, rt_connection **connection) {
    const rt_path *path = find_path(transport, provider);
    if (!path)
        return fail_unused_provider();
    rt_connection *made = *connection = create(transport, (rt_identity){.id = peer});
    if (!made)
        return RT_OUT_OF_MEMORY;
    set_path(made, path);
    made->proof = proof;
    made->peer_has_joined = made->peer_is_admitted = true;
    return RT_OK;
}

/* Moves to the next path that both sides have, if there is one. */
static bool try_next_path(rt_connection *connection) {
    rt_transport *transport = connection->transport;
    char section[RT_SECTION_BYTES];
    while (connection->next_path < transport->path_count) {
        const rt_path *path = &transport->paths[connection->next_path++];
        if (!rt_address_section(connection->address, path->provider->id, section))
            continue;
        set_path(connection, path);
        connection->status = RT_OK;
        connection->state = NULL;
        connection->is_answered = connection->is_halted = false;
        connection->can_read = connection->can_write = false;
        connection->pool_bytes = connection->bulk_bytes = 0;
        connection->private_data = 0;
        rt_status status = path->provider->connect(connection, section);
        if (status != RT_OK)
            rt_connection_fail(connection, status);
        return true;
    }
    return false;
}

uint64_t rt_connection_proof(const rt_identity *client, uint64_t listener_id) {
    uint64_t key[] = {htole64(client->secret[0]), htole64(client->secret[1])};
    uint64_t message = htole64(listener_id), proof;
    rt_digest digest = rt_hmac(key, sizeof key, &message, sizeof message);
    memcpy(&proof, &digest, sizeof proof);
    return le64toh(proof) | 2; /* 0 and 1 mean other things in a handshake */
}

static rt_connection *find_accepted(rt_transport *transport, const rt_identity *peer,
                                    const char *address) {
    char section[RT_SECTION_BYTES];
    EACH_WITH_PEER(other, transport, peer->id) {
        if (!other->is_client && !other->provider->is_one_way && is_usable(other) &&
            peer->id != transport->identity.id &&
            rt_address_section(address, other->provider->id, section) &&
            other->proof == rt_connection_proof(peer, transport->identity.id))
            return other;
    }
    return NULL;
}

static rt_connection *find_for(const rt_endpoint *endpoint) {
    EACH_WITH_PEER(other, endpoint->transport, endpoint->peer.id) {
        if (other->is_client && is_usable(other) &&
            strcmp(other->address, endpoint->address) == 0 &&
            !(endpoint->has_tried_joining && other->is_ready))
            return other;
    }
    return endpoint->has_tried_joining
               ? NULL
               : find_accepted(endpoint->transport, &endpoint->peer, endpoint->address);
}

bool rt_transport_has_connected(rt_transport *transport, uint64_t peer) {
    EACH_WITH_PEER(other, transport, peer) {
        if (other->is_client && other->is_answered && is_usable(other) && !other->peer_has_joined)
            return true;
    }
    return false;
}

/* Exactly one side gives way: the one whose answer comes second, or if neither can tell, the one
 * with the higher id. */
bool rt_connection_gives_way(rt_connection *connection, bool peer_has_connected) {
    rt_transport *transport = connection->transport;
    connection->is_answered = true;
    connection->has_given_way =
        connection->may_give_way &&
        (peer_has_connected || transport->identity.id > connection->peer.id) &&
        find_accepted(transport, &connection->peer, connection->address);
    if (connection->has_given_way)
        rt_connection_fail(connection, rt_fail(RT_ABORTED, "the peer has connected first"));
    return connection->has_given_way;
}

/* ---- Who uses it ---- */

static void send_urgent(rt_connection *connection, const rt_frame *frame) {
    connection->is_urgent = true;
    rt_output_send(connection, frame);
}

static void admit_if_joined(rt_endpoint *endpoint) {
    rt_connection *connection = endpoint->connection;
    if (endpoint->status == RT_PENDING && connection->is_ready && connection->status == RT_OK &&
        endpoint->join <= connection->joins_answered)
        rt_endpoint_admit(endpoint);
}

void rt_connection_ready(rt_connection *connection) {
    connection->is_ready = true;
    rt_connection_schedule(connection);
    RT_EACH(node, &connection->endpoints) {
        admit_if_joined(endpoint_at(node));
    }
}

static rt_connection *open_for(const rt_endpoint *endpoint) {
    char *address = strdup(endpoint->address);
    rt_connection *made = address ? create(endpoint->transport, endpoint->peer) : NULL;
    if (!made) {
        free(address);
        return NULL;
    }
    made->address = address;
    made->is_client = made->has_joined = true;
    made->may_give_way = !endpoint->has_tried_joining;
    try_next_path(made);
    return made;
}

/* rt_connect always waits for an answer, since it promises to notice a peer that has gone. */
void rt_connection_attach(rt_endpoint *endpoint) {
    rt_connection *connection = find_for(endpoint);
    if (!connection && !(connection = open_for(endpoint))) {
        rt_endpoint_break(endpoint, rt_fail(RT_OUT_OF_MEMORY, "no memory for a connection"));
        return;
    }
    endpoint->connection = connection;
    rt_list_append(&connection->endpoints, &endpoint->connection_node);
    if (!connection->has_joined || (endpoint->connecting && connection->is_ready)) {
        connection->has_joined = true;
        connection->joins_sent++;
        send_urgent(connection,
                    &(rt_frame){.type = RT_FRAME_JOIN,
                                .claim.key = {endpoint->peer.secret[0], endpoint->peer.secret[1]}});
    }
    endpoint->join = connection->joins_sent;
    admit_if_joined(endpoint);
}

static void end_if_unused(rt_connection *connection) {
    if (connection->has_joined || connection->peer_has_joined)
        return;
    send_urgent(connection, &(rt_frame){.type = RT_FRAME_END});
    connection->is_ending = true;
}

static void destroy(rt_connection *connection) {
    if (connection->provider->disconnect)
        connection->provider->disconnect(connection);
    free(connection->address);
    free(connection);
}

void rt_connection_detach(rt_endpoint *endpoint) {
    rt_connection *connection = endpoint->connection;
    endpoint->connection = NULL;
    rt_list_remove(&endpoint->connection_node);
    if (!connection || !rt_list_empty(&connection->endpoints))
        return;
    bool is_untouched = connection->is_client && !connection->output && !connection->input;
    if (connection->has_ended) {
        destroy(connection);
    } else if (connection->transport->handler && connection->is_ready) {
        return;
    } else if (is_untouched) {
        rt_connection_fail(connection, rt_fail(RT_ABORTED, "the connection is not needed"));
    } else {
        connection->has_joined = false;
        send_urgent(connection, &(rt_frame){.type = RT_FRAME_LEAVE});
        end_if_unused(connection);
    }
}

/* After our END, the peer sees the connection close, and opens another. */
rt_status rt_on_join(rt_connection *connection, const rt_frame *frame) {
    rt_transport *transport = connection->transport;
    rt_identity shown = {transport->identity.id, {frame->claim.key[0], frame->claim.key[1]}};
    if (!rt_transport_authenticates(transport, &shown))
        return rt_fail_protocol("a JOIN without the secret");
    connection->peer_has_joined = connection->peer_is_admitted = true;
    rt_output_send(connection, &(rt_frame){.type = RT_FRAME_JOINED});
    return RT_OK;
}

rt_status rt_on_joined(rt_connection *connection, const rt_frame *frame) {
    (void)frame;
    if (connection->joins_answered++ == connection->joins_sent)
        return rt_fail_protocol("a JOINED out of turn");
    rt_connection_ready(connection);
    return RT_OK;
}

rt_status rt_on_leave(rt_connection *connection, const rt_frame *frame) {
    (void)frame;
    connection->peer_has_joined = false;
    end_if_unused(connection);
    return RT_OK;
}

rt_status rt_on_end(rt_connection *connection, const rt_frame *frame) {
    (void)connection, (void)frame;
    return rt_fail(RT_PEER_FAILED, "it has closed the connection");
}

/* ---- Ending ---- */

void rt_connection_fail(rt_connection *connection, rt_status status) {
    if (connection->status != RT_OK)
        return;
    connection->status = status;
    snprintf(connection->error, sizeof connection->error, "%s", rt_last_error());
    rt_connection_schedule(connection);
}

void rt_connection_halt(rt_connection *connection, rt_status status) {
    rt_connection_fail(connection, status);
    if (!connection->is_halted)
        connection->provider->halt(connection);
    connection->is_halted = true;
}

bool rt_connections_drain(rt_transport *transport, uint64_t peer) {
    EACH_WITH_PEER(other, transport, peer) {
        if (other->is_closing && other->peer_has_joined)
            return true;
    }
    return false;
}

/* Returns whether it goes on with another provider. */
static bool try_again(rt_connection *connection) {
    size_t used = strlen(connection->failed_attempts);
    snprintf(connection->failed_attempts + used, sizeof connection->failed_attempts - used,
             "%s %s: %.700s", used ? ";" : "", rt_provider_name(connection->provider->id),
             connection->error);
    /* shm refuses another user, whom the other providers admit. */
    bool may_help =
        connection->status == RT_PEER_FAILED || connection->status == RT_NOT_SUPPORTED ||
        (connection->status == RT_ACCESS_DENIED && connection->provider->id == RT_PROVIDER_SHM);
    if (!may_help || rt_list_empty(&connection->endpoints))
        return false;
    if (connection->provider->disconnect)
        connection->provider->disconnect(connection);
    connection->state = NULL;
    return try_next_path(connection);
}

static rt_status explain(const rt_connection *connection) {
    if (connection->is_client && !connection->is_ready)
        return rt_fail(connection->status, "cannot connect to peer %016" PRIx64 " over%s",
                       connection->peer.id, connection->failed_attempts);
    return rt_fail(connection->status, "lost the connection to peer %016" PRIx64 "%s: %s",
                   connection->peer.id, connection->where, connection->error);
}

/* One that was only joining tries again: the peer may just have been closing this connection. */
static void drop_endpoint(rt_connection *connection, rt_endpoint *endpoint) {
    bool was_joining = !connection->is_client || connection->is_ready;
    if (endpoint->status == RT_PENDING && (was_joining || connection->has_given_way)) {
        rt_list_remove(&endpoint->connection_node);
        endpoint->connection = NULL;
        endpoint->has_tried_joining |= was_joining;
        rt_connection_attach(endpoint);
        return;
    }
    if (endpoint->status == RT_OK && connection->status == RT_PEER_FAILED) {
        EACH_WITH_PEER(other, connection->transport, connection->peer.id) {
            other->is_closing |= other->peer_has_joined;
        }
    }
    endpoint->is_gone = endpoint->status == RT_PENDING && connection->peer_is_gone;
    rt_endpoint_break(endpoint, explain(connection));
}

static void end(rt_connection *connection) {
    rt_transport *transport = connection->transport;
    rt_connection_halt(connection, connection->status);
    if (connection->is_client && !connection->is_ready && try_again(connection))
        return;
    rt_table_remove(&transport->connections, &connection->entry);
    bool is_expected = explain(connection) == RT_PEER_FAILED || connection->status == RT_ABORTED;
    bool has_caller = connection->is_client && !connection->is_ready;
    rt_log(is_expected || has_caller ? RT_LOG_DEBUG : RT_LOG_WARN, "%s", rt_last_error());

    /* The peer may well have taken these, and exited before that was confirmed. */
    RT_EACH(node, &connection->leaving) {
        rt_request *send = RT_CONTAINER(node, rt_request, queue);
        if (send->channel && connection->status == RT_PEER_FAILED &&
            send->send.end <= connection->sent)
            rt_complete(send, RT_OK);
    }
    RT_EACH(node, &connection->endpoints) {
        drop_endpoint(connection, endpoint_at(node));
    }
    rt_receivers_close(connection);
    rt_target_free(connection);
    rt_rkeys_free(connection);
    transport->own_pools -= connection->pool != NULL;
    rt_pool_free(connection->pool);
    rt_output_free(connection);
    free(connection->input);
    free(connection->initiator);
    rt_table *tables[] = {&connection->senders, &connection->long_sends, &connection->receivers,
                          &connection->long_messages};
    for (size_t i = 0; i < sizeof tables / sizeof(rt_table *); i++)
        rt_table_free(tables[i]);
    rt_list_remove(&connection->busy_node);
    connection->has_ended = true;
    if (rt_list_empty(&connection->endpoints))
        destroy(connection);
}

bool rt_connection_take_turn(rt_connection *connection) {
    bool moved = false;
    if (connection->status == RT_OK && connection->is_ready) {
        rt_receivers_take_turn(connection);
        rt_senders_take_turn(connection);
        moved = rt_rdma_take_turn(connection);
        moved |= connection->status == RT_OK && rt_output_flush(connection);
    }
    if (connection->status == RT_OK)
        return moved;
    end(connection);
    return true;
}
