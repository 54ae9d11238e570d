/* An endpoint's life. */
#include "core/address.h"
#include "core/messages.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

rt_status rt_endpoint_explain(const rt_endpoint *endpoint) {
    if (!endpoint)
        return rt_fail(RT_INVALID_ARGUMENT, "the endpoint is NULL");
    if (endpoint->generation != rt_fork_generation)
        return rt_fail_inherited("endpoint");
    rt_status status = endpoint->status;
    return status == RT_OK || status == RT_PENDING ? RT_PENDING
                                                   : rt_fail(status, "%s", endpoint->error);
}

rt_status rt_endpoint_status(rt_endpoint *peer) {
    return rt_endpoint_check(peer);
}

rt_provider rt_endpoint_provider(const rt_endpoint *peer) {
    return peer && peer->status != RT_PENDING && peer->provider ? peer->provider->id
                                                                : (rt_provider)0;
}

uint64_t rt_endpoint_id(const rt_endpoint *peer) {
    return peer ? peer->peer.id : 0;
}

bool rt_endpoint_is_gone(const rt_endpoint *endpoint) {
    return endpoint->is_gone;
}

bool rt_endpoint_has_rdma(const rt_endpoint *endpoint) {
    return endpoint->has_rdma;
}

int64_t rt_endpoint_round_trip(rt_endpoint *endpoint) {
    rt_lock(endpoint->transport);
    const rt_connection *connection = endpoint->status == RT_OK ? endpoint->connection : NULL;
    bool knows = connection && connection->status == RT_OK && connection->provider->round_trip;
    int64_t time = knows ? connection->provider->round_trip(connection) : 0;
    rt_unlock_quietly(endpoint->transport);
    return time;
}

/* ---- Connecting ---- */

static bool shares_provider(const rt_transport *transport, const char *address) {
    char section[RT_SECTION_BYTES];
    for (size_t i = 0; i < transport->path_count; i++)
        if (rt_address_section(address, transport->paths[i].provider->id, section))
            return true;
    return false;
}

static rt_status identify(const rt_transport *transport, const char *address, rt_identity *peer) {
    rt_status status = rt_address_parse(address, peer);
    if (status == RT_OK && !shares_provider(transport, address))
        return rt_fail(RT_NOT_SUPPORTED,
                       "peer %016" PRIx64 " shares no provider with this transport: compare their "
                       "options and MESHCOMMS_TRANSPORT",
                       peer->id);
    return status;
}

static rt_status create(rt_transport *transport, const char *address, rt_endpoint **endpoint) {
    rt_identity peer = {0};
    rt_status status = address ? identify(transport, address, &peer) : RT_OK;
    if (status != RT_OK)
        return status;
    size_t length = address ? strlen(address) + 1 : RT_MAX_ADDRESS;
    rt_endpoint *made = *endpoint = calloc(1, sizeof *made + length);
    if (!made)
        return rt_fail(RT_OUT_OF_MEMORY, "no memory for an endpoint");
    made->status = RT_PENDING;
    made->generation = rt_fork_generation;
    made->transport = transport;
    made->peer = peer;
    if (address)
        memcpy(made->address, address, length);
    rt_list_init(&made->connection_node);
    rt_list_init(&made->channels);
    rt_list_init(&made->pending);
    for (rt_kind kind = 0; kind < RT_KIND_NAMED; kind++)
        rt_sender_init(&made->senders[kind], made, kind, rt_window_of(kind));
    return RT_OK;
}

static void start(rt_endpoint *endpoint) {
    rt_list_append(&endpoint->transport->endpoints, &endpoint->node);
    if (endpoint->address[0])
        rt_connection_attach(endpoint);
}

void rt_endpoint_admit(rt_endpoint *endpoint) {
    const rt_connection *connection = endpoint->connection;
    rt_request *connecting = endpoint->connecting;
    endpoint->provider = connection->provider;
    endpoint->state = connection->state;
    endpoint->has_rdma = connection->can_read || connection->bulk_bytes;
    endpoint->connecting = NULL;
    atomic_store_explicit(&endpoint->status, RT_OK, memory_order_release);
    rt_log(RT_LOG_DEBUG, "connected to peer %016" PRIx64 " over %s", endpoint->peer.id,
           rt_provider_name(endpoint->provider->id));
    rt_warn_of_fallback(connection);
    rt_sender_wake(&endpoint->senders[RT_KIND_ACTIVE]); /* first, since it may open the channels */
    rt_each_sender(endpoint, rt_sender_wake);
    rt_endpoint_wake(endpoint);
    if (connecting) {
        *(rt_endpoint **)connecting->output = endpoint;
        rt_complete(connecting, RT_OK);
    }
}

rt_status rt_endpoint_open(rt_transport *transport, const char *address, rt_wake wake,
                           void *context, rt_endpoint **endpoint) {
    *endpoint = NULL;
    rt_status status = create(transport, address, endpoint);
    if (!*endpoint)
        return status;
    (*endpoint)->wake = wake;
    (*endpoint)->context = context;
    rt_lock(transport);
    start(*endpoint);
    rt_unlock_quietly(transport);
    return RT_OK;
}

void rt_endpoint_resolve(rt_endpoint *endpoint, const char *address) {
    rt_lock(endpoint->transport);
    rt_status status = identify(endpoint->transport, address, &endpoint->peer);
    if (status != RT_OK) {
        rt_endpoint_break(endpoint, status);
    } else if (endpoint->status == RT_PENDING) {
        memcpy(endpoint->address, address, strlen(address) + 1);
        rt_connection_attach(endpoint);
    }
    rt_unlock_quietly(endpoint->transport);
}

static void begin_connect(rt_request *request) {
    request->endpoint = request->argument;
    request->copy = NULL;
    request->begun = true;
    request->endpoint->connecting = request;
    rt_list_append(&request->endpoint->pending, &request->endpoint_node);
    start(request->endpoint);
}

rt_status rt_connect(rt_transport *transport, const char *address, const rt_call *call,
                     rt_endpoint **peer) {
    if (peer)
        *peer = NULL;
    rt_call options;
    rt_status status = rt_call_read(call, &options);
    if (status == RT_OK)
        status = rt_transport_check(transport, "rt_connect");
    if (status != RT_OK)
        return status;
    if (!address || !peer)
        return rt_fail(RT_INVALID_ARGUMENT, "rt_connect: %s is NULL", peer ? "address" : "peer");

    rt_request storage;
    rt_request *request = rt_request_new(transport, NULL, RT_OP_CONNECT, &options, &storage);
    if (!request)
        return RT_OUT_OF_MEMORY;
    rt_endpoint *endpoint = NULL;
    status = create(transport, address, &endpoint);
    if (status != RT_OK)
        return rt_request_refuse(request, status);
    request->argument = request->copy = endpoint; /* so that it is freed if the call is refused */
    request->output = peer;
    return rt_request_start(request, begin_connect);
}

/* ---- Ending ---- */

static void release(rt_endpoint *endpoint) {
    endpoint->wake = NULL;
    rt_channels_close(&endpoint->channels);
    rt_list_move(&endpoint->node, &endpoint->transport->released_endpoints);
}

void rt_endpoint_break(rt_endpoint *endpoint, rt_status status) {
    if (endpoint->status != RT_OK && endpoint->status != RT_PENDING)
        return;
    snprintf(endpoint->error, sizeof endpoint->error, "%s", rt_last_error());
    atomic_store_explicit(&endpoint->status, status, memory_order_release);
    if (status != RT_ABORTED)
        rt_log(RT_LOG_DEBUG, "an endpoint broke: %s", endpoint->error);
    RT_EACH(node, &endpoint->pending) {
        rt_request *request = RT_CONTAINER(node, rt_request, endpoint_node);
        if (!rt_is_receive(request))
            rt_request_cancel(request, rt_endpoint_explain(endpoint));
    }
    rt_each_sender(endpoint, rt_sender_close);
    rt_endpoint_wake(endpoint);
    if (endpoint->connecting) /* its caller never gets it */
        release(endpoint);
    endpoint->connecting = NULL;
    /* Receives may still match messages that the peer sent before it left. */
    endpoint->transport->matcher.has_orphans = true;
}

void rt_endpoint_abort(rt_endpoint *endpoint, const char *reason) {
    endpoint->is_aborted = true;
    rt_endpoint_break(endpoint, rt_fail(RT_ABORTED, "%s", reason));
    RT_EACH(node, &endpoint->pending) {
        rt_request_cancel(RT_CONTAINER(node, rt_request, endpoint_node),
                          rt_fail(RT_ABORTED, "%s", reason));
    }
}

void rt_endpoint_destroy(rt_endpoint *endpoint) {
    release(endpoint);
    rt_endpoint_abort(endpoint, "the endpoint was disconnected");
    rt_connection_detach(endpoint);
    rt_list_remove(&endpoint->node);
    free(endpoint);
}

void rt_endpoints_reap(rt_transport *transport) {
    rt_list flushed;
    rt_list_init(&flushed);
    RT_EACH(node, &transport->released_endpoints) {
        const rt_endpoint *endpoint = RT_CONTAINER(node, rt_endpoint, node);
        if (rt_active_is_flushed(endpoint) || !endpoint->address[0])
            rt_list_move(node, &flushed);
    }
    RT_EACH(node, &flushed) {
        rt_endpoint_destroy(RT_CONTAINER(node, rt_endpoint, node));
    }
}

void rt_endpoint_release(rt_endpoint *endpoint) {
    if (!endpoint)
        return;
    rt_transport *transport = endpoint->transport;
    rt_lock(transport);
    release(endpoint);
    rt_unlock_quietly(transport);
}

static rt_status abort_with_lock(rt_endpoint *peer, const char *reason) {
    if (!peer || peer->generation != rt_fork_generation)
        return rt_endpoint_explain(peer);
    rt_transport *transport = peer->transport;
    rt_lock(transport);
    rt_endpoint_abort(peer, reason);
    rt_unlock(transport);
    return RT_OK;
}

rt_status rt_abort(rt_endpoint *peer) {
    return abort_with_lock(peer, "the endpoint was aborted");
}

rt_status rt_disconnect(rt_endpoint *peer) {
    if (!peer)
        return RT_OK;
    /* Two steps, because the callbacks of the aborted calls may still name the endpoint. */
    rt_status status = abort_with_lock(peer, "the endpoint was disconnected");
    if (status != RT_OK)
        return status;
    rt_transport *transport = peer->transport;
    rt_lock(transport);
    rt_endpoint_destroy(peer);
    rt_unlock(transport);
    return RT_OK;
}
