#include "allocation.h"

#include "api/calls/arguments.h"
#include "core/engine.h"
#include "leaves/types/types.h"

#include <rt/alloc.h>
#include <rt/fork.h>

/* Guards both lists, and is taken before a communicator's lock. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static rt_list comms = {&comms, &comms}, recorded = {&recorded, &recorded};

typedef struct range {
    const void *data;
    size_t bytes;
} range;

/* Block by block, since other buffers may lie in the gaps. */
static bool blocks_use(const mc_blocks *blocks, int ranks, range freed) {
    if (!blocks->spans)
        return blocks->base && mc_overlap(blocks->base, blocks->extent, freed.data, freed.bytes);
    for (const mc_span *span = blocks->spans; span < blocks->spans + ranks; span++)
        if (span->bytes &&
            mc_overlap(mc_at(blocks, span->offset), span->bytes, freed.data, freed.bytes))
            return true;
    return false;
}

static bool exchange_uses(const mc_comm *comm, const mc_exchange *exchange, range freed) {
    return blocks_use(&exchange->in, comm->size, freed) ||
           blocks_use(&exchange->out, comm->size, freed);
}

static bool collective_uses(const mc_request *request, range freed) {
    return exchange_uses(request->comm, &request->exchange, freed);
}

static bool batch_uses(const mc_request *request, range freed) {
    const mc_part *parts = request->batch.parts;
    for (size_t i = 0; i < request->batch.count; i++)
        if (mc_overlap(parts[i].message.buffer, parts[i].bytes, freed.data, freed.bytes))
            return true;
    return false;
}

static bool transfer_uses(const mc_request *request, range freed) {
    return mc_overlap(request->transfer.buffer, request->transfer.bytes, freed.data, freed.bytes);
}

static const mc_request *find_user(const rt_list *requests, bool (*uses)(const mc_request *, range),
                                   range freed) {
    for (const rt_list *at = requests->next; at != requests; at = at->next)
        if (uses(mc_request_at(at), freed))
            return mc_request_at(at);
    return NULL;
}

static rt_status check_calls(mc_comm *comm, range freed) {
    rt_status status = RT_OK;
    mc_comm_lock(comm);
    const mc_request *user = find_user(&comm->collectives, collective_uses, freed);
    user = user ? user : find_user(&comm->batches, batch_uses, freed);
    user = user ? user : find_user(&comm->transfers, transfer_uses, freed);
    if (user)
        status = rt_fail(RT_INVALID_ARGUMENT,
                         "cannot free %p: a pending %s on \"%s\" uses it; wait for that first",
                         freed.data, mc_function_of(&user->entry.signature), comm->host.name);
    pthread_mutex_unlock(&comm->lock);
    return status;
}

static rt_status guard_free(const void *buffer, size_t bytes) {
    range freed = {buffer, bytes};
    rt_status status = RT_OK;
    pthread_mutex_lock(&lock);
    for (rt_list *at = comms.next; at != &comms && status == RT_OK; at = at->next)
        status = check_calls(RT_CONTAINER(at, mc_comm, allocation_node), freed);
    for (rt_list *at = recorded.next; at != &recorded && status == RT_OK; at = at->next) {
        mc_recorded_buffers *buffers = RT_CONTAINER(at, mc_recorded_buffers, node);
        if (exchange_uses(buffers->comm, buffers->exchange, freed))
            buffers->one_is_freed = true;
    }
    pthread_mutex_unlock(&lock);
    return status;
}

static void reset_in_child(void) {
    pthread_mutex_init(&lock, NULL);
    rt_list_init(&comms);
    rt_list_init(&recorded);
}

RT_ON_FORK(reset_in_child)

static void start_guarding(void) {
    rt_set_free_guard(guard_free);
}

static void add(rt_list *list, rt_list *node) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_guarding);
    pthread_mutex_lock(&lock);
    rt_list_append(list, node);
    pthread_mutex_unlock(&lock);
}

static void take_out(const mc_comm *comm, rt_list *node) {
    if (comm->fork_generation != rt_fork_generation)
        return;
    pthread_mutex_lock(&lock);
    rt_list_remove(node);
    pthread_mutex_unlock(&lock);
}

void mc_allocation_add_comm(mc_comm *comm) {
    add(&comms, &comm->allocation_node);
}

void mc_allocation_remove_comm(mc_comm *comm) {
    take_out(comm, &comm->allocation_node);
}

void mc_allocation_add_recorded(mc_recorded_buffers *buffers, const mc_comm *comm,
                                const mc_exchange *exchange) {
    *buffers = (mc_recorded_buffers){.comm = comm, .exchange = exchange};
    add(&recorded, &buffers->node);
}

void mc_allocation_remove_recorded(mc_recorded_buffers *buffers) {
    take_out(buffers->comm, &buffers->node);
}

mc_status mc_mem_alloc(size_t bytes, void **buffer) {
    return mc_from_transport(rt_alloc(bytes, buffer));
}

mc_status mc_mem_private_on_fork(void *buffer) {
    return mc_from_transport(rt_private_on_fork(buffer));
}

mc_status mc_mem_free(void *buffer) {
    return mc_from_transport(rt_free(buffer));
}
