#include "memory.h"

#include "ucx.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/resource.h>

#define REVOKE_SECONDS 2.0
#define REVISIT_SECONDS 0.001

typedef struct mapping {
    rt_list node; /* in `mapped`, while there is a handle */
    ucp_context_h context;
    _Atomic(ucp_mem_h) handle;
    rt_list holders;
} mapping;

/* Guards every mapping. It may be taken with a transport's lock held, but not the other way round.
 */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static rt_list mapped = {&mapped, &mapped};
static rt_futex releases; /* counts the rkeys that have been released */

static void reset_in_child(void) {
    pthread_mutex_init(&lock, NULL);
    rt_list_init(&mapped);
}

RT_ON_FORK(reset_in_child)

rt_status rt_ucx_add_memory(rt_memory *memory, void **attachment) {
    if (memory->kind != RT_MEMORY_HOST)
        return RT_OK;
    mapping *made = calloc(1, sizeof *made);
    if (!made)
        return rt_fail(RT_OUT_OF_MEMORY, "no memory for a registration");
    rt_list_init(&made->node);
    rt_list_init(&made->holders);
    *attachment = made;
    return RT_OK;
}

static rt_status fail_to_map(const rt_memory *memory, ucs_status_t status) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_MEMLOCK, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY)
        return rt_fail(RT_SYSTEM_ERROR, "cannot register %" PRIu64 " bytes with UCX (%s)",
                       memory->region.bytes, rt_ucx_explain(status));
    return rt_fail(RT_OUT_OF_MEMORY,
                   "cannot register %" PRIu64 " bytes with UCX: the locked-memory limit is %" PRIu64
                   " bytes (raise it with `ulimit -l`; UCX says: %s)",
                   memory->region.bytes, (uint64_t)limit.rlim_cur, rt_ucx_explain(status));
}

static rt_status map(ucp_context_h context, const rt_memory *memory, mapping *entry) {
    static const unsigned permissions[] = {
        [RT_ACCESS_READ_WRITE] = UCP_MEM_MAP_PROT_LOCAL_WRITE | UCP_MEM_MAP_PROT_REMOTE_READ |
                                 UCP_MEM_MAP_PROT_REMOTE_WRITE,
        [RT_ACCESS_READ_ONLY] = UCP_MEM_MAP_PROT_REMOTE_READ,
        [RT_ACCESS_LOCAL] = UCP_MEM_MAP_PROT_LOCAL_WRITE,
    };
    ucp_mem_map_params_t parameters = {
        .field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                      UCP_MEM_MAP_PARAM_FIELD_PROT | UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE,
        .address = memory->data,
        .length = memory->region.bytes,
        .prot = UCP_MEM_MAP_PROT_LOCAL_READ | permissions[memory->region.access],
        .memory_type = UCS_MEMORY_TYPE_HOST};
    ucp_mem_h handle;
    ucs_status_t status = rt_ucp.mem_map(context, &parameters, &handle);
    if (status != UCS_OK)
        return fail_to_map(memory, status);
    entry->context = context;
    entry->handle = handle;
    rt_list_append(&mapped, &entry->node);
    return RT_OK;
}

rt_status rt_ucx_map(ucp_context_h context, rt_memory *memory, ucp_mem_h *handle) {
    mapping *entry = rt_memory_attachment(memory, RT_PROVIDER_UCX);
    if (!entry)
        return rt_fail(RT_NOT_SUPPORTED, "the ucx path cannot reach device memory: use verbs");
    rt_status status = RT_OK;
    if (!entry->handle) {
        pthread_mutex_lock(&lock);
        if (!entry->handle)
            status = map(context, memory, entry);
        pthread_mutex_unlock(&lock);
    }
    *handle = entry->handle;
    return status;
}

static void unmap(mapping *entry) {
    if (entry->handle)
        rt_ucp.mem_unmap(entry->context, entry->handle);
    entry->handle = NULL;
    rt_list_remove(&entry->node);
}

void rt_ucx_unmap_all(void) {
    pthread_mutex_lock(&lock);
    RT_EACH(node, &mapped) {
        unmap(RT_CONTAINER(node, mapping, node));
    }
    pthread_mutex_unlock(&lock);
}

void rt_ucx_holder_add(rt_memory *memory, ucx_holder *holder) {
    mapping *entry = rt_memory_attachment(memory, RT_PROVIDER_UCX);
    pthread_mutex_lock(&lock);
    rt_list_append(&entry->holders, &holder->node);
    pthread_mutex_unlock(&lock);
}

void rt_ucx_holder_remove(ucx_holder *holder) {
    pthread_mutex_lock(&lock);
    rt_list_remove(&holder->node);
    releases++;
    pthread_mutex_unlock(&lock);
    rt_futex_wake_all(&releases);
}

typedef struct revocation {
    ucx_listener *listener;
    const uint64_t *key;
    int64_t deadline;
} revocation;

static void revoke_from_listener(void *argument) {
    const revocation *order = argument;
    rt_ucx_revoke(order->listener, order->key, rt_now() >= order->deadline);
}

/* Visits the transport of each holder once. Is entered and left with the lock. */
static void revoke_from_all(mapping *entry, revocation *order) {
    size_t count = 0;
    RT_EACH(node, &entry->holders) {
        count++;
    }
    for (; count > 0 && !rt_list_empty(&entry->holders); count--) {
        ucx_holder *holder = RT_CONTAINER(entry->holders.next, ucx_holder, node);
        rt_list_remove(&holder->node);
        rt_list_append(&entry->holders, &holder->node);
        rt_transport *transport = holder->transport;
        order->listener = holder->listener;
        rt_transport_retain(transport);
        pthread_mutex_unlock(&lock);
        rt_transport_visit(transport, revoke_from_listener, order);
        pthread_mutex_lock(&lock);
    }
}

rt_status rt_ucx_remove_memory(rt_memory *memory, void *attachment) {
    mapping *entry = attachment;
    revocation order = {.key = memory->key, .deadline = rt_deadline(REVOKE_SECONDS)};
    pthread_mutex_lock(&lock);
    for (;;) {
        revoke_from_all(entry, &order);
        if (rt_list_empty(&entry->holders))
            break;
        uint32_t seen = releases;
        pthread_mutex_unlock(&lock);
        /* Briefly: in a callback, this may be the very thread that would hear the answer. */
        rt_futex_wait(&releases, seen, rt_deadline(REVISIT_SECONDS));
        pthread_mutex_lock(&lock);
    }
    unmap(entry);
    pthread_mutex_unlock(&lock);
    free(entry);
    return RT_OK;
}
