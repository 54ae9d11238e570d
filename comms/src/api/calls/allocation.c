#include "api/calls/allocation.h"

#include <rt/alloc.h>
#include <rt/fork.h>

/* Guards both lists, and is taken before a communicator's lock. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static rt_list comms = {&comms, &comms}, recorded = {&recorded, &recorded};

static const mc_request *find_user(const mc_comm *comm, const void *buffer, size_t bytes) {
    MC_EACH_QUEUE(queue, comm) {
        RT_EACH(at, &queue->requests) {
            if (queue->ops->uses && queue->ops->uses(mc_request_at(at), buffer, bytes))
                return mc_request_at(at);
        }
    }
    return NULL;
}

static rt_status check_calls(mc_comm *comm, const void *buffer, size_t bytes) {
    rt_status status = RT_OK;
    mc_comm_lock(comm);
    const mc_request *user = find_user(comm, buffer, bytes);
    if (user)
        status = rt_fail(RT_INVALID_ARGUMENT,
                         "cannot free %p: a pending %s on \"%s\" uses it; wait for that first",
                         buffer, mc_function_of(&user->entry.signature), comm->name);
    pthread_mutex_unlock(&comm->lock);
    return status;
}

static rt_status guard_free(const void *buffer, size_t bytes) {
    rt_status status = RT_OK;
    pthread_mutex_lock(&lock);
    for (rt_list *at = comms.next; at != &comms && status == RT_OK; at = at->next)
        status = check_calls(RT_CONTAINER(at, mc_guarded_comm, node)->comm, buffer, bytes);
    for (rt_list *at = recorded.next; at != &recorded && status == RT_OK; at = at->next) {
        mc_recorded_buffers *buffers = RT_CONTAINER(at, mc_recorded_buffers, node);
        if (mc_exchange_uses(buffers->comm, buffers->exchange, buffer, bytes))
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

void mc_allocation_add_comm(mc_guarded_comm *guarded, mc_comm *comm) {
    guarded->comm = comm;
    add(&comms, &guarded->node);
}

void mc_allocation_remove_comm(mc_guarded_comm *guarded) {
    take_out(guarded->comm, &guarded->node);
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
