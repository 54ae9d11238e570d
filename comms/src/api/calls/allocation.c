#include "api/calls/allocation.h"

#include <rt/alloc.h>
#include <rt/channel.h>
#include <rt/fork.h>

/* Guards the lists, and is taken before a communicator's lock. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static rt_list comms = {&comms, &comms}, recorded = {&recorded, &recorded};
static rt_list retired = {&retired, &retired}; /* registrations that calls may still use */
static mc_range_index recorded_index;

/* Requests join a queue at its end, so those that are not indexed yet come last. Without the memory
 * to index them, they are searched one by one. */
static const mc_request *find_user(mc_guarded_comm *guarded, const void *buffer, size_t bytes) {
    MC_EACH_QUEUE(queue, guarded->comm) {
        mc_range_lister *lister = queue->ops->list_buffers;
        const rt_list *end = &queue->requests, *at = end;
        while (lister && at->previous != end && !mc_request_at(at->previous)->buffers)
            at = at->previous;
        for (bool has_memory = true; at != end; at = at->next) {
            mc_request *request = mc_request_at(at);
            request->buffers =
                has_memory ? mc_ranges_add(&guarded->buffers, request, lister) : NULL;
            has_memory = request->buffers != NULL;
            if (!has_memory && mc_ranges_overlap(request, lister, buffer, bytes))
                return request;
        }
    }
    return mc_range_find(&guarded->buffers, buffer, bytes, NULL);
}

/* Without an action, it leaves the last error alone. */
static rt_status check_calls(const char *action, const void *buffer, size_t bytes) {
    rt_status status = RT_OK;
    for (rt_list *at = comms.next; at != &comms && status == RT_OK; at = at->next) {
        mc_guarded_comm *guarded = RT_CONTAINER(at, mc_guarded_comm, node);
        mc_comm *comm = guarded->comm;
        mc_comm_lock(comm);
        const mc_request *user = find_user(guarded, buffer, bytes);
        if (user && !action)
            status = RT_PENDING;
        else if (user)
            status = rt_fail(RT_INVALID_ARGUMENT,
                             "cannot %s %p: a pending %s on \"%s\" uses it; wait for that first",
                             action, buffer, mc_function_of(&user->entry.signature), comm->name);
        pthread_mutex_unlock(&comm->lock);
    }
    return status;
}

static void remove_retired(void) {
    RT_EACH(at, &retired) {
        mc_registration *registration = RT_CONTAINER(at, mc_registration, node);
        if (check_calls(NULL, registration->data, registration->bytes) == RT_OK) {
            rt_list_remove(at);
            mc_registration_remove(registration);
        }
    }
}

static void list_recorded(const void *owner, mc_range_list *list) {
    const mc_recorded_buffers *buffers = owner;
    mc_exchange_list_buffers(buffers->comm, buffers->exchange, list);
}

/* It accepts none, so that the search goes on to all. */
static bool mark_freed(void *owner) {
    ((mc_recorded_buffers *)owner)->one_is_freed = true;
    return false;
}

static void mark_recorded(const void *buffer, size_t bytes) {
    RT_EACH(at, &recorded) {
        mc_recorded_buffers *buffers = RT_CONTAINER(at, mc_recorded_buffers, node);
        buffers->ranges = mc_ranges_add(&recorded_index, buffers, list_recorded);
        if (buffers->ranges)
            rt_list_remove(at);
        else if (mc_ranges_overlap(buffers, list_recorded, buffer, bytes))
            mark_freed(buffers);
    }
    mc_range_find(&recorded_index, buffer, bytes, mark_freed);
}

static rt_status guard_free(const void *buffer, size_t bytes, bool may_free) {
    pthread_mutex_lock(&lock);
    rt_status status = check_calls("free", buffer, bytes);
    if (status == RT_OK && may_free)
        mark_recorded(buffer, bytes);
    pthread_mutex_unlock(&lock);
    return status;
}

static void reset_in_child(void) {
    pthread_mutex_init(&lock, NULL);
    rt_list_init(&comms);
    rt_list_init(&recorded);
    rt_list_init(&retired);
    recorded_index = (mc_range_index){0};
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

static void take_out(const mc_comm *comm, rt_list *node, mc_ranges **ranges,
                     mc_range_index *index) {
    if (comm->fork_generation != rt_fork_generation)
        return;
    pthread_mutex_lock(&lock);
    rt_list_remove(node);
    mc_ranges_remove(ranges ? *ranges : NULL);
    mc_range_index_trim(index);
    remove_retired();
    pthread_mutex_unlock(&lock);
}

void mc_allocation_add_comm(mc_guarded_comm *guarded, mc_comm *comm) {
    *guarded = (mc_guarded_comm){.comm = comm};
    add(&comms, &guarded->node);
}

void mc_allocation_remove_comm(mc_guarded_comm *guarded) {
    take_out(guarded->comm, &guarded->node, NULL, &guarded->buffers);
}

void mc_allocation_add_recorded(mc_recorded_buffers *buffers, const mc_comm *comm,
                                const mc_exchange *exchange) {
    *buffers = (mc_recorded_buffers){.comm = comm, .exchange = exchange};
    add(&recorded, &buffers->node);
}

void mc_allocation_remove_recorded(mc_recorded_buffers *buffers) {
    take_out(buffers->comm, &buffers->node, &buffers->ranges, &recorded_index);
}

mc_registration *mc_allocation_register(const mc_comm *comm, const void *data, size_t bytes) {
    rt_buffer_info buffer;
    if (!comm->port || !data || bytes <= RT_RDMA_EAGER_BYTES ||
        rt_buffer_find(data, bytes, &buffer))
        return NULL;
    return mc_registration_add(data, bytes);
}

void mc_allocation_unregister(mc_registration *registration) {
    if (!registration || registration->fork_generation != rt_fork_generation)
        return;
    mc_registration_unlist(registration);
    pthread_mutex_lock(&lock);
    rt_list_append(&retired, &registration->node);
    remove_retired();
    pthread_mutex_unlock(&lock);
}

mc_status mc_mem_register(void *buffer, size_t bytes, mc_registration **registration) {
    if (!registration)
        return mc_fail(MC_INVALID_ARGUMENT, "mem_register: registration is NULL");
    *registration = NULL;
    if (bytes == 0)
        return MC_OK;
    rt_status status = rt_check_mapped(buffer, bytes);
    if (status == RT_OK)
        status = rt_buffers_retain(buffer, bytes);
    if (status != RT_OK)
        return mc_from_transport(status);
    if ((*registration = mc_registration_add(buffer, bytes)))
        return MC_OK;
    rt_buffers_release(buffer, bytes);
    return mc_fail(MC_OUT_OF_MEMORY, "mem_register: out of memory");
}

/* It is unlisted first, so that a call that starts meanwhile cannot take a view of it. */
mc_status mc_mem_deregister(mc_registration *registration) {
    if (!registration)
        return MC_OK;
    if (registration->fork_generation != rt_fork_generation)
        return mc_from_transport(rt_fail_inherited("registration"));
    void *buffer = registration->data;
    size_t bytes = registration->bytes;
    mc_registration_unlist(registration);
    pthread_mutex_lock(&lock);
    rt_status status = check_calls("deregister", buffer, bytes);
    pthread_mutex_unlock(&lock);
    if (status == RT_OK && mc_registration_is_held(registration))
        status =
            rt_fail(RT_INVALID_ARGUMENT,
                    "cannot deregister %p: a pending pull uses it; wait for that first", buffer);
    if (status != RT_OK) {
        mc_registration_list(registration);
        return mc_from_transport(status);
    }
    mc_registration_remove(registration);
    rt_buffers_release(buffer, bytes);
    return MC_OK;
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
