/* Device memory that NCCL reaches in place. */
#include "api/calls/submit.h"

#include <stdlib.h>

#define SYMMETRIC_ALIGNMENT 4096

mc_status mc_device_mem_alloc(int device, size_t bytes, void **buffer) {
    if (!buffer)
        return mc_fail(MC_INVALID_ARGUMENT, "device_mem_alloc: buffer is NULL");
    *buffer = NULL;
    mc_status status = mc_backend.load(true);
    if (status == MC_OK)
        status = mc_check_device_number(device);
    return status == MC_OK && bytes ? mc_backend.allocate_for_nccl(device, bytes, buffer) : status;
}

mc_status mc_device_mem_free(void *buffer) {
    if (!buffer)
        return MC_OK;
    mc_status status = mc_backend.load(true);
    if (status == MC_OK && mc_backend.locate(buffer) < 0)
        return mc_fail(MC_INVALID_ARGUMENT, "device_mem_free: %p is not a device's memory", buffer);
    return status == MC_OK ? mc_backend.release_for_nccl(buffer) : status;
}

/* The caller holds `order`. */
static mc_nccl_buffer **link_to(mc_device *device, const void *data) {
    mc_nccl_buffer **link = &device->buffers;
    while (*link && (*link)->data != data)
        link = &(*link)->next;
    return link;
}

static bool begin(mc_checks *checks, mc_comm *comm, const char *function) {
    static const mc_call defaults = {.size = sizeof defaults};
    if (mc_check_begin(checks, comm, function, NULL) && !comm->device)
        mc_refuse(checks, "it is not attached to a device");
    if (mc_passed(checks))
        checks->status = mc_device_require(comm, mc_device_of(comm), function, &defaults);
    return mc_passed(checks);
}

static void check_buffer(mc_checks *checks, const void *buffer, size_t bytes, uint32_t flags) {
    mc_device_place place = {.device = mc_device_of(checks->comm)};
    if (flags & ~(uint32_t)MC_REGISTER_SYMMETRIC)
        mc_refuse(checks, "the flags %#x are unknown", flags);
    if (!buffer || !bytes || bytes > UINTPTR_MAX - (uintptr_t)buffer)
        mc_refuse(checks, "the buffer is NULL, empty or too long");
    if (flags && (uintptr_t)buffer % SYMMETRIC_ALIGNMENT)
        mc_refuse(checks, "a symmetric buffer must be aligned to %d bytes", SYMMETRIC_ALIGNMENT);
    if (mc_passed(checks) && mc_place_buffer("the buffer", buffer, bytes, &place) != MC_OK)
        checks->status = mc_fail_in(checks->comm, MC_INVALID_ARGUMENT, checks->function);
}

/* ncclx has aborted NCCL. */
static mc_status fail_in_nccl(const mc_checks *checks, mc_status status) {
    return status == MC_OK ? MC_OK : mc_comm_drop_out(checks->comm, status, checks->function);
}

mc_status mc_comm_register(mc_comm *comm, void *buffer, size_t bytes, uint32_t flags) {
    mc_checks checks;
    if (begin(&checks, comm, "comm_register"))
        check_buffer(&checks, buffer, bytes, flags);
    if (!mc_passed(&checks))
        return checks.status;
    if (mc_is_broken(comm))
        return mc_comm_raise(comm);
    mc_nccl_buffer *entry = malloc(sizeof *entry);
    if (!entry)
        return flags ? mc_comm_drop_out(comm, mc_out_of_memory(), checks.function)
                     : mc_out_of_memory();
    *entry = (mc_nccl_buffer){.data = buffer, .bytes = bytes, .is_symmetric = flags != 0};

    /* It is listed even if this fails, since NCCL may write to it until it has ended. */
    mc_device *device = comm->device;
    pthread_mutex_lock(&device->order);
    mc_nccl_buffer **link = link_to(device, buffer);
    bool is_new = !*link;
    if (is_new)
        *link = entry;
    mc_status status = is_new && !flags ? mc_nccl_backend.add_buffer(device->nccl, entry) : MC_OK;
    pthread_mutex_unlock(&device->order);
    if (is_new)
        return flags ? mc_run_symmetric_registration(comm, entry) : fail_in_nccl(&checks, status);
    free(entry);
    mc_refuse(&checks, "%p is registered already", buffer);
    return checks.status;
}

mc_status mc_comm_deregister(mc_comm *comm, void *buffer) {
    mc_checks checks;
    if (!begin(&checks, comm, "comm_deregister"))
        return checks.status;
    mc_device *device = comm->device;
    mc_status status = MC_OK;
    pthread_mutex_lock(&device->order);
    mc_nccl_buffer **link = link_to(device, buffer), *entry = *link;
    if (entry) {
        /* The watchdog keeps the calls' own deadlines meanwhile. */
        mc_comm_lock(comm);
        bool is_idle = mc_device_drain(comm, RT_NEVER);
        pthread_mutex_unlock(&comm->lock);
        status = is_idle ? mc_nccl_backend.remove_buffer(device->nccl, entry) : MC_ABORTED;
    }
    if (entry && status == MC_OK) {
        *link = entry->next;
        free(entry);
    }
    pthread_mutex_unlock(&device->order);
    if (!entry)
        mc_refuse(&checks, "%p is not registered", buffer);
    return mc_passed(&checks) ? fail_in_nccl(&checks, status) : checks.status;
}
