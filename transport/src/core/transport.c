/* Opening and closing a transport. */
#include "core/address.h"
#include "core/messages.h"

#include <stdio.h>
#include <stdlib.h>

rt_status rt_transport_check(const rt_transport *transport, const char *function) {
    if (!transport)
        return rt_fail(RT_INVALID_ARGUMENT, "%s: transport is NULL", function);
    if (transport->generation != rt_fork_generation)
        return rt_fail_inherited("transport");
    return RT_OK;
}

void rt_transport_release(rt_transport *transport) {
    if (atomic_fetch_sub_explicit(&transport->references, 1, memory_order_acq_rel) == 1) {
        pthread_mutex_destroy(&transport->lock);
        free(transport);
    }
}

const char *rt_address(const rt_transport *transport) {
    return transport ? transport->address : "";
}

uint64_t rt_id(const rt_transport *transport) {
    return transport ? transport->identity.id : 0;
}

const rt_identity *rt_transport_identity(const rt_transport *transport) {
    return &transport->identity;
}

const rt_settings *rt_transport_settings(const rt_transport *transport) {
    return &transport->settings;
}

void **rt_transport_cm(rt_transport *transport) {
    return &transport->cm;
}

bool rt_transport_authenticates(const rt_transport *transport, const rt_identity *shown) {
    const rt_identity *own = &transport->identity;
    return ((own->id ^ shown->id) | (own->secret[0] ^ shown->secret[0]) |
            (own->secret[1] ^ shown->secret[1])) == 0;
}

static rt_status read_options(const rt_options *given, rt_options *options) {
    rt_status status = rt_copy_options(given, options, sizeof *options, "rt_options");
    if (status != RT_OK)
        return status;
    if (!(options->timeout >= 0))
        return rt_fail(RT_INVALID_ARGUMENT,
                       "rt_options.timeout is %g, but must be 0, positive or INFINITY",
                       options->timeout);
    uint32_t unknown = options->providers;
    for (size_t i = 0; rt_provider_at(i); i++)
        unknown &= ~(uint32_t)rt_provider_at(i);
    if (unknown)
        return rt_fail(RT_INVALID_ARGUMENT,
                       "rt_options.providers is %#x, which is not a union of rt_provider bits",
                       options->providers);
    if (options->reserved)
        return rt_fail(RT_INVALID_ARGUMENT, "rt_options.reserved must be zero");
    return RT_OK;
}

static rt_status listen_on(rt_transport *transport, const rt_provider_ops *provider) {
    char section[RT_SECTION_BYTES];
    rt_path path = {provider, NULL};
    rt_status status = provider->check();
    if (status == RT_OK)
        status = provider->listen(transport, section, &path.listener);
    if (status != RT_OK)
        return status;
    size_t place = transport->path_count++;
    if (place > 0 && transport->paths[place - 1].provider->id == RT_PROVIDER_TCP &&
        provider->beats_tcp && provider->beats_tcp(&transport->settings)) {
        transport->paths[place] = transport->paths[place - 1];
        place--;
    }
    transport->paths[place] = path;
    return rt_address_append(transport->address, provider->id, section);
}

static void note_why_no_verbs(rt_transport *transport) {
    snprintf(transport->why_no_verbs, sizeof transport->why_no_verbs, "%s", rt_last_error());
}

/* Skips providers that cannot work here; but a lack of resources must not silently choose a slower
 * path. */
static rt_status listen_on_all(rt_transport *transport, uint32_t allowed) {
    rt_status status = RT_OK;
    bool has_verbs = false;
    transport->is_automatic = !allowed;
    for (size_t i = 0; rt_providers[i]; i++) {
        has_verbs |= rt_providers[i]->id == RT_PROVIDER_VERBS;
        if (allowed && !(allowed & rt_providers[i]->id))
            continue;
        status = listen_on(transport, rt_providers[i]);
        if (status != RT_OK && status != RT_NOT_SUPPORTED)
            return status;
        if (status != RT_OK)
            rt_log(RT_LOG_DEBUG, "%s", rt_last_error());
        if (status != RT_OK && rt_providers[i]->id == RT_PROVIDER_VERBS)
            note_why_no_verbs(transport);
    }
    if (transport->path_count == 0)
        return status != RT_OK ? status : rt_provider_check((rt_provider)(allowed & -allowed));
    if (!allowed && !has_verbs && rt_provider_check(RT_PROVIDER_VERBS) != RT_OK)
        note_why_no_verbs(transport);
    return RT_OK;
}

static void dismantle(rt_transport *transport) {
    pthread_mutex_lock(&transport->lock);
    for (const rt_path *path = transport->paths; path < transport->paths + transport->path_count;
         path++)
        if (path->provider->linger)
            path->provider->linger(path->listener, true);
    RT_EACH_ENTRY(entry, &transport->connections) {
        rt_connection_fail(RT_CONTAINER(entry, rt_connection, entry),
                           rt_fail(RT_ABORTED, "the transport was closed"));
    }
    RT_EACH(node, &transport->endpoints) {
        rt_endpoint_destroy(RT_CONTAINER(node, rt_endpoint, node));
    }
    rt_settle(transport);
    rt_channels_close(&transport->abandoned_channels);
    rt_match_free(&transport->matcher);
    RT_EACH(node, &transport->spares) {
        free(RT_CONTAINER(node, rt_envelope, node));
    }
    for (size_t i = 0; i < RT_MAX_PROVIDERS; i++)
        rt_pool_free(transport->pools[i]);
    rt_table_free(&transport->connections);
    rt_table_free(&transport->channels);
    for (size_t i = 0; i < transport->path_count; i++)
        transport->paths[i].provider->close(transport->paths[i].listener);
    rt_events_close(transport);
    pthread_mutex_unlock(&transport->lock);
    rt_transport_release(transport);
}

static rt_status open_transport(rt_transport *transport, const rt_options *options) {
    transport->generation = rt_fork_generation;
    transport->references = 1;
    pthread_mutex_init(&transport->lock, NULL);
    rt_list *lists[] = {&transport->endpoints,
                        &transport->released_endpoints,
                        &transport->pending,
                        &transport->callbacks,
                        &transport->busy,
                        &transport->busy_at_next_poll,
                        &transport->abandoned_channels,
                        &transport->spares,
                        &transport->expiry.node};
    for (size_t i = 0; i < sizeof lists / sizeof(rt_list *); i++)
        rt_list_init(lists[i]);
    rt_match_init(&transport->matcher);
    transport->expiry.fire = rt_requests_expire;

    rt_status status = rt_events_open(transport);
    if (status == RT_OK)
        status = rt_settings_load(&transport->settings);
    while (status == RT_OK && transport->identity.id == 0)
        status = rt_random(&transport->identity, sizeof transport->identity);
    if (status != RT_OK)
        return status;
    if (options->timeout > 0)
        transport->settings.timeout = options->timeout;
    rt_address_begin(transport->address, &transport->identity);

    rt_lock(transport);
    status = listen_on_all(transport, options->providers ? options->providers
                                                         : (uint32_t)transport->settings.transport);
    rt_unlock(transport);
    return status == RT_OK ? rt_service_add(transport) : status;
}

rt_status rt_bind(const rt_options *options, rt_transport **transport) {
    if (!transport)
        return rt_fail(RT_INVALID_ARGUMENT, "rt_bind: transport is NULL");
    *transport = NULL;
    rt_options known;
    rt_status status = read_options(options, &known);
    if (status != RT_OK)
        return status;
    rt_transport *made = calloc(1, sizeof *made);
    if (!made)
        return rt_fail(RT_OUT_OF_MEMORY, "no memory for a transport");
    status = open_transport(made, &known);
    if (status == RT_OK)
        *transport = made;
    else
        dismantle(made);
    return status;
}

rt_status rt_close(rt_transport *transport) {
    if (!transport)
        return RT_OK;
    rt_status status = rt_transport_check(transport, "rt_close");
    if (status == RT_OK)
        status = rt_check_may_block("close a transport");
    if (status != RT_OK)
        return status;

    static const char reason[] = "the transport was closed";
    rt_lock(transport);
    transport->closed = true;
    RT_EACH(node, &transport->endpoints) {
        rt_endpoint_abort(RT_CONTAINER(node, rt_endpoint, node), reason);
    }
    RT_EACH(node, &transport->pending) {
        rt_request_cancel(RT_CONTAINER(node, rt_request, node), rt_fail(RT_ABORTED, reason));
    }
    rt_unlock(transport); /* runs their callbacks, while the endpoints still exist */
    rt_service_remove(transport);
    dismantle(transport);
    return RT_OK;
}
