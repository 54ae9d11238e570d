/* Connecting over the best path that works, and how an endpoint ends. */
#include "core/address.h"
#include "core/core.h"

#include <rt/drive.h>

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* What a connect request keeps between its attempts. */
typedef struct route {
    size_t next_path;
    bool *is_gone; /* the caller's, or NULL */
    char address[RT_MAX_ADDRESS];
    char failures[RT_ERROR_BYTES];
} route;

rt_status rt_endpoint_explain(const rt_endpoint *endpoint) {
    if (!endpoint)
        return rt_fail(RT_INVALID_ARGUMENT, "the endpoint is NULL");
    if (endpoint->generation != rt_fork_generation)
        return rt_fail_inherited("endpoint");
    return rt_fail(endpoint->status, "%s", endpoint->error);
}

rt_status rt_endpoint_status(rt_endpoint *peer) {
    return rt_endpoint_check(peer);
}

rt_provider rt_endpoint_provider(const rt_endpoint *peer) {
    return peer ? peer->provider->id : (rt_provider)0;
}

uint64_t rt_endpoint_id(const rt_endpoint *peer) {
    return peer ? peer->peer.id : 0;
}

void rt_endpoint_break(rt_endpoint *endpoint, rt_status status) {
    if (endpoint->status != RT_OK)
        return;
    snprintf(endpoint->error, sizeof endpoint->error, "%s", rt_last_error());
    atomic_store_explicit(&endpoint->status, status, memory_order_release);
    if (status != RT_ABORTED)
        rt_log(RT_LOG_DEBUG, "an endpoint broke: %s", endpoint->error);
    endpoint->provider->halt(endpoint);
    RT_EACH(node, &endpoint->transport->pending) {
        rt_request *request = RT_CONTAINER(node, rt_request, node);
        if (request->endpoint == endpoint && !rt_is_receive(request))
            rt_complete(request, rt_endpoint_explain(endpoint));
    }
    /* Receives may still match messages that the peer sent before it left. */
    endpoint->transport->matcher.has_orphans = true;
}

void rt_endpoint_abort(rt_endpoint *endpoint, const char *reason) {
    endpoint->aborted = true;
    rt_endpoint_break(endpoint, rt_fail(RT_ABORTED, "%s", reason));
    RT_EACH(node, &endpoint->transport->pending) {
        rt_request *request = RT_CONTAINER(node, rt_request, node);
        if (request->endpoint == endpoint)
            rt_request_cancel(request, rt_fail(RT_ABORTED, "%s", reason));
    }
}

void rt_endpoint_destroy(rt_endpoint *endpoint) {
    endpoint->provider->disconnect(endpoint);
    rt_list_remove(&endpoint->node);
    free(endpoint);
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

void rt_connect_abandon(rt_request *request) {
    rt_lock(request->transport);
    if (!request->completed)
        rt_endpoint_break(request->endpoint, rt_fail(RT_ABORTED, "the connection is not needed"));
    rt_unlock(request->transport);
}

/* Moves to the next path that both sides have, if there is one. */
static bool find_path(const rt_transport *transport, route *way, char section[RT_SECTION_BYTES]) {
    for (; way->next_path < transport->path_count; way->next_path++)
        if (rt_address_section(way->address, transport->paths[way->next_path].provider->id,
                               section))
            return true;
    return false;
}

static bool attempt_next_path(rt_request *request) {
    rt_transport *transport = request->transport;
    route *way = request->copy;
    char section[RT_SECTION_BYTES];
    if (!find_path(transport, way, section))
        return false;
    rt_endpoint *endpoint = request->endpoint;
    size_t path = way->next_path++;
    endpoint->provider = transport->paths[path].provider;
    endpoint->state = request->state = NULL;
    endpoint->status = RT_OK;
    request->completed = request->begun = false;
    rt_list_remove(&request->node);
    rt_list_append(&transport->pending, &request->node);
    rt_expire_by(transport, request->deadline);
    endpoint->provider->connect(transport->paths[path].listener, request, section);
    return true;
}

static void begin_connect(rt_request *request) {
    attempt_next_path(request);
}

static void settle_failed_attempt(rt_request *request) {
    rt_endpoint *endpoint = request->endpoint;
    route *way = request->copy;
    rt_status status = request->result;
    size_t used = strlen(way->failures);
    snprintf(way->failures + used, sizeof way->failures - used, "%s %s: %s", used ? ";" : "",
             rt_provider_name(endpoint->provider->id), request->error ? request->error : "failed");
    free(request->error);
    request->error = NULL;
    rt_endpoint_break(endpoint, rt_fail(status, "%s", way->failures));
    endpoint->provider->disconnect(endpoint);

    if ((status == RT_PEER_FAILED || status == RT_NOT_SUPPORTED) && !request->transport->closed &&
        attempt_next_path(request))
        return;
    rt_fail(status, "cannot connect to peer %016" PRIx64 " over%s", endpoint->peer.id,
            way->failures);
    request->error = strdup(rt_last_error());
    if (way->is_gone)
        *way->is_gone = endpoint->peer_is_gone;
    free(endpoint);
    rt_request_finish(request);
}

void rt_attempts_settle(rt_transport *transport) {
    while (!rt_list_empty(&transport->attempts)) {
        rt_request *request = RT_CONTAINER(transport->attempts.next, rt_request, node);
        rt_endpoint *endpoint = request->endpoint;
        rt_list_remove(&request->node);
        if (request->result != RT_OK) {
            settle_failed_attempt(request);
            continue;
        }
        rt_log(RT_LOG_DEBUG, "connected to peer %016" PRIx64 " over %s", endpoint->peer.id,
               rt_provider_name(endpoint->provider->id));
        rt_list_append(&transport->endpoints, &endpoint->node);
        *(rt_endpoint **)request->output = endpoint;
        rt_request_finish(request);
    }
}

static rt_status plan_route(rt_request *request, const char *address, bool *is_gone) {
    rt_endpoint *endpoint = request->endpoint;
    rt_status status = rt_address_parse(address, &endpoint->peer);
    if (status != RT_OK)
        return status;
    route *way = request->copy = calloc(1, sizeof *way);
    if (!way)
        return rt_fail(RT_OUT_OF_MEMORY, "no memory for a connection");
    way->is_gone = is_gone;
    snprintf(way->address, sizeof way->address, "%s", address);
    char section[RT_SECTION_BYTES];
    if (!find_path(request->transport, way, section))
        return rt_fail(RT_NOT_SUPPORTED,
                       "peer %016" PRIx64 " shares no provider with this transport: compare their "
                       "options and MESHCOMMS_TRANSPORT",
                       endpoint->peer.id);
    return RT_OK;
}

rt_status rt_connect_or_find_gone(rt_transport *transport, const char *address, const rt_call *call,
                                  rt_endpoint **peer, bool *is_gone) {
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
    rt_endpoint *endpoint = calloc(1, sizeof *endpoint);
    if (!endpoint)
        return rt_request_refuse(request, rt_fail(RT_OUT_OF_MEMORY, "no memory for an endpoint"));
    endpoint->generation = rt_fork_generation;
    endpoint->transport = transport;
    request->endpoint = endpoint;
    request->output = peer;
    status = plan_route(request, address, is_gone);
    if (status != RT_OK)
        return rt_request_refuse(request, status);
    return rt_request_start(request, begin_connect);
}

rt_status rt_connect(rt_transport *transport, const char *address, const rt_call *call,
                     rt_endpoint **peer) {
    return rt_connect_or_find_gone(transport, address, call, peer, NULL);
}
