/* The built-in store, as an mc_store. */
#include "leaves/store/client.h"
#include "leaves/store/connect.h"
#include "leaves/store/server.h"

#include <rt/system.h>

#include <stdlib.h>
#include <unistd.h>

#define DUPLICATE_TIMEOUT_SECONDS 0.25

typedef struct builtin_store {
    mc_store store;
    mc_store_client client;
    double timeout;
    mc_store_server *server; /* in process 0 */
    int64_t opened_at;
    _Atomic int64_t next_probe; /* when to look for another process 0, or RT_NEVER */
} builtin_store;

static mc_status make_request(mc_store_op op, const char *key, size_t bytes,
                              mc_store_request *request) {
    *request = (mc_store_request){
        .op = op, .bytes = bytes < MC_STORE_VALUE_BYTES ? (uint32_t)bytes : MC_STORE_VALUE_BYTES};
    size_t length = key ? strnlen(key, MC_STORE_KEY_BYTES) : MC_STORE_KEY_BYTES;
    if (length == MC_STORE_KEY_BYTES)
        return mc_fail(MC_INVALID_ARGUMENT, "the store's key is NULL, or longer than %d bytes",
                       MC_STORE_KEY_BYTES - 1);
    memcpy(request->key, key, length);
    return MC_OK;
}

static mc_status set(void *context, const char *key, const void *value, size_t bytes) {
    builtin_store *store = context;
    if (bytes > MC_STORE_VALUE_BYTES || (bytes && !value))
        return mc_fail(MC_INVALID_ARGUMENT, "the store's value is NULL, or longer than %d bytes",
                       MC_STORE_VALUE_BYTES);
    mc_store_request request;
    mc_store_reply reply = {0};
    mc_status status = make_request(MC_STORE_SET, key, bytes, &request);
    if (status == MC_OK)
        status = mc_store_call(&store->client, &request, (void *)value, rt_deadline(store->timeout),
                               &reply);
    return status;
}

/* If MASTER_ADDR is not this host's, it may lead here through NAT, or to the job's real process 0.
 * So while ranks are absent, this process connects to it to find out, at growing intervals. */
static void probe_for_duplicate(builtin_store *store) {
    int64_t now = rt_now(), due = atomic_load(&store->next_probe);
    if (now < due || store->client.fork_generation != rt_fork_generation ||
        !atomic_compare_exchange_strong(&store->next_probe, &due, RT_NEVER))
        return;
    mc_launch launch = store->client.launch;
    if (mc_store_report_duplicate(&launch, store->client.addresses, DUPLICATE_TIMEOUT_SECONDS)) {
        launch.client = ~launch.client; /* this process's own store must fail its ranks too */
        mc_store_report_duplicate(&launch, (rt_net_addresses){0}, DUPLICATE_TIMEOUT_SECONDS);
        return;
    }
    atomic_store(&store->next_probe, rt_deadline(1) + (now - store->opened_at) / 4);
}

static mc_status get(void *context, const char *key, double timeout, void *value, size_t capacity,
                     size_t *bytes) {
    builtin_store *store = context;
    if (!bytes || (capacity && !value))
        return mc_fail(MC_INVALID_ARGUMENT, "the store's get was given NULL for value or bytes");
    probe_for_duplicate(store);
    mc_store_request request;
    mc_store_reply reply = {0};
    mc_status status = make_request(MC_STORE_GET, key, capacity, &request);
    if (status == MC_OK)
        status = mc_store_call(&store->client, &request, value,
                               rt_deadline(timeout > 0 ? timeout : 0), &reply);
    if (status != MC_OK)
        return status;
    if (reply.outcome != MC_STORE_OK)
        return mc_fail(MC_TIMEOUT, "the store has no value for \"%s\"", key);
    *bytes = reply.bytes;
    return MC_OK;
}

/* Peers can reach the store, so they can probably reach the local address on our route to it. */
static void prefer_route_to_store(const mc_store_client *client) {
    rt_net_address local = {.v4 = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}}};
    bool is_known = !client->launch.host[0] || mc_route_to(&client->addresses, &local);
    rt_net_prefer_begin(is_known ? &local.any : NULL);
}

static mc_status name_this_process(uint64_t *client) {
    static _Atomic uint64_t base;
    uint64_t known = 0, fresh = 0;
    mc_status status = mc_from_transport(rt_random(&fresh, sizeof fresh));
    if (status == MC_OK)
        atomic_compare_exchange_strong(&base, &known, fresh);
    /* A forked child is another process. */
    *client = (atomic_load(&base) + ((uint64_t)getpid() << 1)) | 1;
    return status;
}

static mc_status serve(builtin_store *store, const rt_settings *settings) {
    const mc_launch *launch = &store->client.launch;
    mc_listening where;
    mc_status status = mc_listening_plan(launch, settings, &store->client.addresses, &where);
    if (status == MC_OK)
        status = mc_store_server_acquire(launch, &where, &store->server);
    if (status == MC_OK && where.is_address_foreign)
        store->next_probe = rt_deadline(DUPLICATE_TIMEOUT_SECONDS);
    if (status != MC_MISMATCH)
        return status;
    mc_error error;
    mc_error_recall(&error, MC_INVALID_ARGUMENT);
    mc_store_report_duplicate(launch, (rt_net_addresses){0}, 1);
    return mc_raise(&error);
}

mc_status mc_store_from_env(mc_store **store, int *process, int *processes) {
    if (!store || !process || !processes)
        return mc_fail(MC_INVALID_ARGUMENT, "store_from_env: store, process or processes is NULL");
    rt_settings settings;
    mc_launch launch;
    mc_status status = mc_from_transport(rt_settings_load(&settings));
    if (status == MC_OK)
        status = mc_launch_from_env(&settings, &launch);
    if (status == MC_OK)
        status = name_this_process(&launch.client);
    if (status != MC_OK)
        return status;
    builtin_store *made = calloc(1, sizeof *made);
    if (!made)
        return mc_fail(MC_OUT_OF_MEMORY, "out of memory for the store");
    made->store = (mc_store){sizeof(mc_store), made, set, get};
    made->timeout = settings.timeout;
    made->opened_at = rt_now();
    made->next_probe = RT_NEVER;
    mc_store_client_init(&made->client, &launch);
    status = launch.process == 0 ? serve(made, &settings) : MC_OK;
    if (status != MC_OK) {
        mc_store_client_free(&made->client);
        free(made);
        return status;
    }
    prefer_route_to_store(&made->client);
    *store = &made->store;
    *process = launch.process;
    *processes = launch.processes;
    return MC_OK;
}

void mc_store_close(mc_store *store) {
    if (!store)
        return;
    builtin_store *made = store->context;
    rt_net_prefer_end();
    mc_store_client_free(&made->client);
    if (made->server)
        mc_store_server_release(made->server);
    free(made);
}
