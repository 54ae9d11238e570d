#include "paths/net/worker.h"

#include "paths/net/agreement.h"

#include <stdlib.h>
#include <string.h>

#define SECONDS_BETWEEN_WARNINGS 10

void mc_worker_warn(mc_worker *worker, const char *what) {
    if (rt_now() < worker->quiet_until)
        return;
    worker->quiet_until = rt_deadline(SECONDS_BETWEEN_WARNINGS);
    rt_log(RT_LOG_WARN, "%s: %s", what, rt_last_error());
}

static void warn_of_own_failure(mc_worker *worker, rt_status status) {
    if (mc_is_own_failure(status))
        mc_worker_warn(worker, "a packet cannot leave this process");
}

rt_status mc_worker_send(mc_worker *worker, rt_endpoint **endpoint, const char *address,
                         mc_active_header header, const void *data, size_t bytes) {
    rt_status status =
        *endpoint ? RT_OK : rt_endpoint_open(worker->transport, address, NULL, NULL, endpoint);
    if (status == RT_OK)
        status = rt_active_send(*endpoint, &header, sizeof header, data, bytes);
    if (status == RT_OK)
        status = mc_endpoint_failure(*endpoint);
    warn_of_own_failure(worker, status);
    return mc_is_own_failure(status) ? status : RT_OK;
}

void mc_worker_release(mc_worker *worker, rt_endpoint **endpoint) {
    if (*endpoint)
        warn_of_own_failure(worker, mc_endpoint_failure(*endpoint));
    rt_endpoint_release(*endpoint);
    *endpoint = NULL;
}

void mc_worker_answer(mc_worker *worker, const char *address, const mc_active_header *question,
                      mc_active_kind kind, const void *data, size_t bytes) {
    rt_endpoint *endpoint = NULL;
    mc_worker_send(worker, &endpoint, address,
                   (mc_active_header){question->port, question->to, question->from, kind}, data,
                   bytes);
    rt_endpoint_release(endpoint);
}

static mc_port *find_port(mc_worker *worker, const mc_active_header *header) {
    RT_EACH(at, mc_worker_bucket(worker, header->port, header->to)) {
        mc_port *port = RT_CONTAINER(at, mc_port, node);
        if (port->id == header->port && port->rank == header->to)
            return header->from >= 0 && header->from < port->size ? port : NULL;
    }
    return NULL;
}

static void handle(void *context, const rt_message *message) {
    mc_worker *worker = context;
    mc_active_header header;
    memcpy(&header, message->header, sizeof header);
    bool is_hello = header.kind == MC_ACTIVE_HELLO;
    if ((is_hello || header.kind == MC_ACTIVE_EARLY_HELLO) &&
        !memchr(message->data, '\0', message->bytes))
        return;
    mc_worker_lock(worker);
    mc_port *port = find_port(worker, &header);
    if (header.kind == MC_ACTIVE_AGREEMENT)
        mc_port_agreement_arrive(worker, port, &header, message);
    else if (header.kind >= MC_ACTIVE_LOOKUP && header.kind <= MC_ACTIVE_NO_DIRECTORY)
        mc_directory_arrive(worker, port, &header, message);
    else if (port)
        mc_port_arrive(port, &header, message);
    else if (is_hello) /* a port opens before any peer knows of it, so this one has closed */
        mc_worker_answer(worker, message->data, &header, MC_ACTIVE_LEFT, NULL, 0);
    mc_worker_unlock(worker);
}

mc_status mc_worker_open(int forced_provider, mc_worker **opened) {
    mc_worker *worker = calloc(1, sizeof *worker);
    if (!worker)
        return mc_fail(MC_OUT_OF_MEMORY, "out of memory for connections to other hosts");
    pthread_mutex_init(&worker->lock, NULL);
    rt_list_init(&worker->final_states);
    for (size_t bucket = 0; bucket < MC_PORT_BUCKETS; bucket++)
        rt_list_init(&worker->ports[bucket]);
    rt_options options = {.size = sizeof options, .providers = (uint32_t)forced_provider};
    rt_status status = rt_bind(&options, &worker->transport);
    if (status != RT_OK) {
        mc_worker_close(worker);
        return mc_from_transport(status);
    }
    rt_set_handler(worker->transport, handle, worker);
    *opened = worker;
    return MC_OK;
}

void mc_worker_close(mc_worker *worker) {
    rt_close(worker->transport);
    mc_final_states_free(worker);
    pthread_mutex_destroy(&worker->lock);
    free(worker);
}
