/* Each attached communicator has a thread that aborts NCCL once the communicator has broken, and in
 * the end destroys it. Either may block, and both must happen although no call is pending, or the
 * thread that made one is stuck inside NCCL. */
#include "ops/device/device.h"

#include "leaves/config/tuning.h"

#include <stdlib.h>

#define ROUND_NS (50 * MC_MILLISECOND)
/* NCCL's destroy may wait for peers, or for the program to destroy its graphs. */
#define FAREWELL_SECONDS 5

static void release(mc_device *device) {
    if (atomic_fetch_sub(&device->references, 1) != 1)
        return;
    pthread_mutex_destroy(&device->order);
    pthread_mutex_destroy(&device->keeper_lock);
    free(device);
}

/* Returns whether the communicator is broken. */
static bool look_after(const mc_device *device, mc_comm *comm) {
    mc_status health = mc_backend.health(device->nccl);
    mc_comm_lock(comm);
    if (health != MC_OK)
        mc_device_note_failure(comm, health, mc_format("NCCL on \"%s\"", comm->name).text);
    bool is_due = device->failure_due && rt_now() >= device->failure_due;
    /* The thread that is stuck in a launch may be the background thread, in a callback. And a
     * waiter that has not run lately may have left the cause of NCCL's failure unread. */
    if (!comm->closing && (!comm->waiters || is_due) && !rt_list_empty(&device->calls)) {
        mc_engine_progress(comm, false);
        mc_engine_tick(comm, rt_now());
    }
    if (!comm->closing && is_due)
        mc_device_pronounce_failure(comm);
    pthread_mutex_unlock(&comm->lock);
    if (!mc_is_broken(comm))
        return false;
    /* Peers should hear of the fault before they see its effects. */
    mc_spread_fault(comm);
    return true;
}

static void *keep(void *argument) {
    mc_device *device = argument;
    /* For good: going back to device 0 would make a context there. */
    int outer;
    mc_backend.enter(device->number, &outer);
    for (bool is_needed = true, has_aborted = false; is_needed;) {
        uint32_t ticket = atomic_load(&device->bell);
        pthread_mutex_lock(&device->keeper_lock);
        is_needed = device->comm != NULL;
        bool aborts =
            !has_aborted && (is_needed ? look_after(device, device->comm) : device->was_broken);
        pthread_mutex_unlock(&device->keeper_lock);
        if (aborts)
            mc_backend.abort(device->nccl);
        has_aborted |= aborts;
        if (is_needed)
            rt_futex_wait(&device->bell, ticket, has_aborted ? RT_NEVER : rt_now() + ROUND_NS);
    }
    mc_backend.close(device->nccl);
    mc_ring(&device->has_ended);
    release(device);
    return NULL;
}

mc_status mc_device_open(mc_comm *comm, int number, bool is_reproducible, mc_nccl *nccl) {
    mc_device *device = calloc(1, sizeof *device);
    mc_status status = device ? MC_OK : mc_fail(MC_OUT_OF_MEMORY, "out of memory");
    if (device) {
        device->number = number;
        device->is_reproducible = is_reproducible;
        device->nccl = nccl;
        device->comm = comm;
        rt_list_init(&device->calls);
        pthread_mutex_init(&device->order, NULL);
        pthread_mutex_init(&device->keeper_lock, NULL);
        atomic_init(&device->references, 2);
        /* The keeper's first round must find the device on the communicator. */
        pthread_mutex_lock(&device->keeper_lock);
        status = mc_from_transport(rt_thread_start("mc-device", keep, device, &device->keeper));
        if (status == MC_OK)
            comm->device = device;
        pthread_mutex_unlock(&device->keeper_lock);
    }
    if (status == MC_OK)
        return MC_OK;
    mc_error error;
    mc_error_recall(&error, status);
    mc_backend.abort(nccl);
    mc_backend.close(nccl);
    free(device);
    return mc_raise(&error);
}

void mc_device_close(mc_comm *comm) {
    mc_device *device = comm->device;
    if (!device)
        return;
    pthread_mutex_lock(&device->keeper_lock);
    device->was_broken = mc_is_broken(comm) || device->failure_due;
    device->comm = NULL;
    pthread_mutex_unlock(&device->keeper_lock);
    comm->device = NULL;
    mc_ring(&device->bell);

    int outer;
    if (mc_backend.enter(device->number, &outer) == MC_OK) {
        for (int i = 0; i < device->spare_count; i++) {
            mc_backend.free_marker(device->spare[i].before);
            mc_backend.free_marker(device->spare[i].after);
        }
        mc_backend.leave(outer);
    }
    int64_t deadline = rt_deadline(FAREWELL_SECONDS);
    while (!atomic_load(&device->has_ended) && rt_now() < deadline)
        rt_futex_wait(&device->has_ended, 0, deadline);
    if (atomic_load(&device->has_ended)) {
        pthread_join(device->keeper, NULL);
    } else {
        rt_log(RT_LOG_WARN, "NCCL has not let go of \"%s\" within %d s, and is left to it",
               comm->name, FAREWELL_SECONDS);
        pthread_detach(device->keeper);
    }
    release(device);
}
