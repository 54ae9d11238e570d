/* Each attached communicator has a thread that aborts NCCL once the communicator has broken, and in
 * the end destroys it. Both must happen although no call is pending, or the thread that made one is
 * stuck inside NCCL.
 *
 * It only decides on the abort. ncclx's watchdog carries that out, and blocks in ncclCommRevoke
 * until the streams have drained; meanwhile this thread must go on looking for the cause of the
 * fault.
 *
 * Even a query of CUDA blocks while a thread loads a kernel, which waits for NCCL's. That stops the
 * watchdog, and whoever holds the communicator's lock. So a monitor, which needs neither CUDA nor a
 * lock, takes over once the watchdog's heartbeat is missing. */
#include "ops/device/device.h"

#include "leaves/config/tuning.h"

#include <stdlib.h>

#define POLL_NS (50 * MC_MILLISECOND)
#define MONITOR_NS (100 * MC_MILLISECOND)
#define MISSED_HEARTBEATS 10 /* counted, not timed, in case this process is stopped meanwhile */
/* NCCL's destroy may wait for peers, or for the program to destroy its graphs. */
#define DESTROY_TIMEOUT_SECONDS 5

void mc_device_release(mc_device *device) {
    if (!device || atomic_fetch_sub(&device->references, 1) != 1)
        return;
    for (mc_nccl_buffer *next; device->buffers; device->buffers = next) {
        next = device->buffers->next;
        free(device->buffers);
    }
    pthread_mutex_destroy(&device->order);
    pthread_mutex_destroy(&device->watchdog_lock);
    free(device);
}

/* For a broken communicator. A call that fails at its launch, or blocks, tells its caller. */
static void tell_listener(const mc_device *device, mc_comm *comm) {
    mc_comm_lock(comm);
    bool is_unasked = device->needs_listener;
    RT_EACH(at, &device->calls) {
        const mc_device_call *call = RT_CONTAINER(at, mc_device_call, node);
        is_unasked |= call->is_enqueued && call->request->entry.asynchronous;
    }
    mc_device_listener listener = comm->attach->listener;
    bool tells = listener.on_fault && is_unasked && !comm->closing;
    pthread_mutex_unlock(&comm->lock);
    if (tells) {
        mc_comm_raise(comm);
        listener.on_fault(listener.context);
    }
}

/* Returns whether the communicator is broken. */
static bool poll_comm(const mc_device *device, mc_comm *comm) {
    mc_status status = mc_nccl_backend.query_error(device->nccl);
    mc_comm_lock(comm);
    if (status != MC_OK)
        mc_device_record_failure(comm, status, mc_format("NCCL on \"%s\"", comm->name).text);
    bool is_due = device->failure_due && rt_now() >= device->failure_due;
    /* Drive progress here too: the background thread may itself be stuck in a launch, inside a
     * callback, and a waiter that has not run lately may not have read the cause of NCCL's
     * failure. */
    if (!comm->closing && (!comm->waiters || is_due) && !rt_list_empty(&device->calls)) {
        mc_engine_progress(comm, false);
        mc_engine_tick(comm, rt_now());
    }
    if (!comm->closing && is_due)
        mc_device_raise_failure(comm);
    pthread_mutex_unlock(&comm->lock);
    if (!mc_is_broken(comm))
        return false;
    /* Peers should hear of the fault before they see its effects. */
    mc_spread_fault(comm);
    tell_listener(device, comm);
    return true;
}

static void *run_watchdog(void *argument) {
    mc_device *device = argument;
    /* The thread stays on this device: going back to device 0 would make a context there. */
    int outer;
    mc_backend.enter(device->number, &outer);
    for (bool is_needed = true, has_aborted = false; is_needed;) {
        uint32_t ticket = atomic_load(&device->wakeup);
        pthread_mutex_lock(&device->watchdog_lock);
        is_needed = device->comm != NULL;
        bool aborts =
            !has_aborted && (is_needed ? poll_comm(device, device->comm) : device->was_broken);
        pthread_mutex_unlock(&device->watchdog_lock);
        if (aborts)
            mc_nccl_backend.abort(device->nccl);
        has_aborted |= aborts;
        atomic_fetch_add(&device->heartbeats, 1);
        if (is_needed)
            rt_futex_wait(&device->wakeup, ticket, has_aborted ? RT_NEVER : rt_now() + POLL_NS);
    }
    mc_nccl_backend.close(device->nccl);
    mc_futex_signal(&device->has_ended);
    mc_device_release(device);
    return NULL;
}

static void *run_monitor(void *argument) {
    mc_device *device = argument;
    mc_comm *comm = device->comm;
    for (unsigned seen = 0, missed = 0; !atomic_load(&device->monitor_ends);) {
        rt_futex_wait(&device->monitor_ends, 0, rt_now() + MONITOR_NS);
        missed = atomic_load(&device->heartbeats) == seen ? missed + 1 : 0;
        seen = atomic_load(&device->heartbeats);
        if (missed <= MISSED_HEARTBEATS)
            continue;
        if (rt_now() >= device->due)
            mc_break_with(comm, MC_TIMEOUT, mc_ranks_of(comm->rank),
                          "a device call on \"%s\" has timed out, and CUDA answers no query of "
                          "rank %d: a thread may be loading a kernel behind a call that a peer has "
                          "not made",
                          comm->name, comm->rank);
        if (mc_is_broken(comm)) {
            mc_nccl_backend.abort(device->nccl);
            break;
        }
    }
    return NULL;
}

static void stop_monitor(mc_device *device) {
    mc_futex_signal(&device->monitor_ends);
    pthread_join(device->monitor, NULL);
}

static mc_status start_threads(mc_device *device) {
    rt_status status = rt_thread_start("mc-monitor", run_monitor, device, &device->monitor);
    if (status == RT_OK &&
        (status = rt_thread_start("mc-device", run_watchdog, device, &device->watchdog)) != RT_OK)
        stop_monitor(device);
    return mc_from_transport(status);
}

mc_status mc_device_open(mc_comm *comm, int number, bool is_reproducible, mc_nccl *nccl) {
    mc_device *device = calloc(1, sizeof *device);
    mc_status status = device ? MC_OK : mc_out_of_memory();
    if (device) {
        device->number = number;
        device->size = comm->size;
        device->is_reproducible = is_reproducible;
        device->nccl = nccl;
        device->comm = comm;
        device->due = RT_NEVER;
        rt_list_init(&device->calls);
        pthread_mutex_init(&device->order, NULL);
        pthread_mutex_init(&device->watchdog_lock, NULL);
        atomic_init(&device->references, 2);
        /* The watchdog's first poll must find the device on the communicator. */
        pthread_mutex_lock(&device->watchdog_lock);
        status = start_threads(device);
        if (status == MC_OK)
            comm->device = device;
        pthread_mutex_unlock(&device->watchdog_lock);
    }
    if (status == MC_OK) {
        device->verdicts.ask = mc_device_verdict;
        mc_verdict_source_add(&device->verdicts);
        return MC_OK;
    }
    mc_error error;
    mc_error_recall(&error, status);
    mc_nccl_backend.abort(nccl);
    mc_nccl_backend.close(nccl);
    free(device);
    return mc_raise(&error);
}

void mc_device_close(mc_comm *comm) {
    mc_device *device = comm->device;
    if (!device)
        return;
    mc_verdict_source_remove(&device->verdicts);
    pthread_mutex_lock(&device->watchdog_lock);
    stop_monitor(device);
    device->was_broken = mc_is_broken(comm) || device->failure_due;
    device->comm = NULL;
    pthread_mutex_unlock(&device->watchdog_lock);
    comm->device = NULL;
    mc_futex_signal(&device->wakeup);

    mc_device_destroy_events(device, device->spare, device->spare_count);
    int64_t deadline = rt_deadline(DESTROY_TIMEOUT_SECONDS);
    while (!atomic_load(&device->has_ended) && rt_now() < deadline)
        rt_futex_wait(&device->has_ended, 0, deadline);
    if (atomic_load(&device->has_ended)) {
        pthread_join(device->watchdog, NULL);
    } else {
        rt_log(RT_LOG_WARN, "NCCL has not let go of \"%s\" within %d s, and is left to it",
               comm->name, DESTROY_TIMEOUT_SECONDS);
        pthread_detach(device->watchdog);
    }
    mc_device_release(device);
}
