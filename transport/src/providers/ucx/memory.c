#include "memory.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/resource.h>

typedef struct mapping {
    rt_list node; /* in `tried`, once mapping it has been tried */
    ucp_context_h context;
    ucp_mem_h handle;
    bool is_writable;
} mapping;

/* Guards every mapping. It may be taken with a transport's lock held, but not the other way round.
 */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static rt_list tried = {&tried, &tried};

static void reset_in_child(void) {
    pthread_mutex_init(&lock, NULL);
    rt_list_init(&tried);
}

RT_ON_FORK(reset_in_child)

rt_status rt_ucx_add_memory(rt_memory *memory, void **attachment) {
    if (memory->kind != RT_MEMORY_HOST)
        return RT_OK;
    mapping *made = *attachment = calloc(1, sizeof *made);
    if (!made)
        return rt_fail(RT_OUT_OF_MEMORY, "no memory for a registration");
    rt_list_init(&made->node);
    return RT_OK;
}

rt_status rt_ucx_fail_to_pin(uint64_t bytes, ucs_status_t status) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_MEMLOCK, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY)
        return rt_fail(RT_SYSTEM_ERROR, "cannot register %" PRIu64 " bytes with UCX (%s)", bytes,
                       rt_ucx_explain(status));
    return rt_fail(RT_OUT_OF_MEMORY,
                   "cannot register %" PRIu64 " bytes with UCX: the locked-memory limit is %" PRIu64
                   " bytes (raise it with `ulimit -l`; UCX says: %s)",
                   bytes, (uint64_t)limit.rlim_cur, rt_ucx_explain(status));
}

static void map(ucp_context_h context, const rt_memory *memory, mapping *entry) {
    static const unsigned for_peers[] = {
        [RT_ACCESS_READ_WRITE] = UCP_MEM_MAP_PROT_REMOTE_READ | UCP_MEM_MAP_PROT_REMOTE_WRITE,
        [RT_ACCESS_READ_ONLY] = UCP_MEM_MAP_PROT_REMOTE_READ,
        [RT_ACCESS_LOCAL] = 0,
    };
    static bool has_warned;
    ucp_mem_map_params_t parameters = {
        .field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                      UCP_MEM_MAP_PARAM_FIELD_PROT | UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE,
        .address = memory->data,
        .length = memory->region.bytes,
        .prot = UCP_MEM_MAP_PROT_LOCAL_READ | UCP_MEM_MAP_PROT_LOCAL_WRITE |
                for_peers[memory->region.access],
        .memory_type = UCS_MEMORY_TYPE_HOST};
    ucp_mem_h handle;
    ucs_status_t status = rt_ucp.mem_map(context, &parameters, &handle);
    entry->is_writable = status == UCS_OK;
    if (status != UCS_OK && memory->region.access != RT_ACCESS_READ_WRITE) {
        parameters.prot &= ~(unsigned)UCP_MEM_MAP_PROT_LOCAL_WRITE; /* the pages may be read-only */
        status = rt_ucp.mem_map(context, &parameters, &handle);
    }
    entry->context = context;
    entry->handle = status == UCS_OK ? handle : NULL;
    rt_list_append(&tried, &entry->node);
    if (status != UCS_OK && !has_warned) {
        has_warned = true;
        rt_ucx_fail_to_pin(memory->region.bytes, status);
        rt_log(RT_LOG_WARN, "%s; so peers reach that memory without RDMA", rt_last_error());
    }
}

ucp_mem_h rt_ucx_map(ucp_context_h context, const rt_memory *memory, bool will_write) {
    mapping *entry = memory ? rt_memory_attachment(memory, RT_PROVIDER_UCX) : NULL;
    if (!entry)
        return NULL;
    pthread_mutex_lock(&lock);
    if (rt_list_empty(&entry->node))
        map(context, memory, entry);
    ucp_mem_h handle = entry->is_writable || !will_write ? entry->handle : NULL;
    pthread_mutex_unlock(&lock);
    return handle;
}

static void unmap(mapping *entry) {
    if (entry->handle)
        rt_ucp.mem_unmap(entry->context, entry->handle);
    entry->handle = NULL;
    rt_list_remove(&entry->node);
}

void rt_ucx_unmap_all(void) {
    pthread_mutex_lock(&lock);
    RT_EACH(node, &tried) {
        unmap(RT_CONTAINER(node, mapping, node));
    }
    pthread_mutex_unlock(&lock);
}

rt_status rt_ucx_remove_memory(rt_memory *memory, void *attachment) {
    (void)memory;
    pthread_mutex_lock(&lock);
    unmap(attachment);
    pthread_mutex_unlock(&lock);
    free(attachment);
    return RT_OK;
}
