/* The calls of <meshcomms/extend.h>. */
#include "api/calls/describe.h"
#include "api/comm/comm.h"
#include "ops/device/device.h"
#include "paths/net/port.h"

#include <meshcomms/extend.h>
#include <stdlib.h>
#include <string.h>

static const char *name_of(const char *operation) {
    return operation ? operation : mc_kind_name(MC_AGREE);
}

mc_status mc_comm_settings(const mc_comm *comm, const char *operation, double *timeout,
                           const char **instruction_set) {
    mc_status status = mc_comm_check(comm, name_of(operation));
    if (status == MC_OK && timeout)
        *timeout = comm->timeout;
    if (status == MC_OK && instruction_set)
        *instruction_set = comm->kernels->name;
    return status;
}

int mc_comm_has_rdma(const mc_comm *comm) {
    return mc_comm_check(comm, "has_rdma") == MC_OK && comm->port && comm->port->expects_rdma;
}

mc_status mc_comm_on_wait(mc_comm *comm, void (*on_wait)(void *context), void *context) {
    mc_status status = mc_comm_check(comm, "comm_on_wait");
    if (status != MC_OK)
        return status;
    mc_comm_lock(comm);
    comm->on_wait = on_wait;
    comm->on_wait_context = context;
    pthread_mutex_unlock(&comm->lock);
    return MC_OK;
}

mc_status mc_comm_on_device_fault(mc_comm *comm, void (*on_fault)(void *context), void *context) {
    mc_status status = mc_comm_check(comm, "comm_on_device_fault");
    if (status != MC_OK)
        return status;
    mc_comm_lock(comm);
    comm->attach->listener = (mc_device_listener){on_fault, context};
    pthread_mutex_unlock(&comm->lock);
    return MC_OK;
}

/* ---- Agreement ---- */

static mc_status check_failure(const mc_comm *comm, const char *operation, uint64_t status) {
    if (mc_comm_check(comm, operation) != MC_OK)
        return MC_INVALID_ARGUMENT;
    return status != MC_PENDING && status <= MC_DAMAGED
               ? MC_OK
               : mc_fail(MC_INVALID_ARGUMENT, "%s on \"%s\": its status is no call's result",
                         operation, mc_comm_name(comm));
}

/* An operation that has an mc_kind of its own appears by name in mismatches and traces. */
static mc_kind kind_of(const char *operation) {
    mc_kind kind = MC_ATTACH;
    while (kind < MC_AGREE && strcmp(mc_kind_name(kind), operation) != 0)
        kind++;
    return kind;
}

mc_status mc_agree(mc_comm *comm, const char *operation, mc_vote own, const char *reason,
                   mc_vote *votes, double timeout) {
    operation = name_of(operation);
    mc_status status = check_failure(comm, operation, own.status);
    if (status != MC_OK)
        return status;
    mc_error error = {0};
    mc_ranks self = mc_ranks_of(mc_rank(comm));
    if (own.status != MC_OK && reason)
        mc_error_set(&error, (mc_status)own.status, &self, "%s on \"%s\": rank %d: %s", operation,
                     mc_comm_name(comm), mc_rank(comm), reason);
    else if (own.status != MC_OK)
        mc_error_recall(&error, (mc_status)own.status);

    int size = mc_size(comm), failed = 0;
    mc_vote *all = votes ? votes : calloc((size_t)size, sizeof *all);
    if (!all)
        return mc_comm_fail(comm, operation, MC_OUT_OF_MEMORY, "out of memory");
    status = mc_gather_for(kind_of(operation), comm, &own, all, sizeof own, timeout);
    while (status == MC_OK && failed < size && all[failed].status == MC_OK)
        failed++;
    if (!votes)
        free(all);
    if (status != MC_OK || failed == size)
        return status;
    mc_call call = {.size = sizeof call, .timeout = timeout};
    status = mc_broadcast(comm, &error, &error, sizeof error, MC_UINT8, failed, &call);
    return status == MC_OK ? mc_raise(&error) : status;
}

mc_status mc_comm_fail(mc_comm *comm, const char *operation, mc_status status, const char *reason) {
    operation = name_of(operation);
    if (check_failure(comm, operation, status == MC_OK ? MC_PENDING : status) != MC_OK)
        return MC_INVALID_ARGUMENT;
    return mc_comm_give_up(comm, reason ? mc_fail(status, "%s", reason) : status, operation);
}

/* ---- Attributes. The list only grows, so it needs no lock ---- */

struct mc_attribute {
    mc_attribute *next;
    const void *key;
    void (*release)(void *);
    max_align_t data[];
};

mc_status mc_comm_attribute(mc_comm *comm, const void *key, size_t bytes, void (*release)(void *),
                            void **attribute) {
    if (mc_comm_check(comm, "comm_attribute") != MC_OK)
        return MC_INVALID_ARGUMENT;
    if (!attribute || bytes > PTRDIFF_MAX)
        return mc_fail(MC_INVALID_ARGUMENT, "comm_attribute: attribute is NULL, or too large");
    mc_attribute *first = atomic_load(&mc_whole(comm)->attributes), *made = NULL;
    do {
        for (mc_attribute *each = first; each; each = each->next)
            if (each->key == key) {
                free(made);
                *attribute = each->data;
                return MC_OK;
            }
        if (!made && !(made = calloc(1, sizeof *made + bytes)))
            return mc_fail(MC_OUT_OF_MEMORY, "comm_attribute: out of memory");
        made->next = first;
        made->key = key;
        made->release = release;
    } while (!atomic_compare_exchange_weak(&mc_whole(comm)->attributes, &first, made));
    *attribute = made->data;
    return MC_OK;
}

void mc_attributes_free(mc_attribute *first) {
    for (mc_attribute *next; first; first = next) {
        next = first->next;
        if (first->release)
            first->release(first->data);
        free(first);
    }
}
