/* Following calls along their streams. */
#include "ops/device/device.h"

#include "leaves/gpu/place.h"
#include "ops/diagnose/diagnose.h"

/* A peer that exits may have finished its part, with this rank's stream only slightly behind. */
#define PEER_EXIT_GRACE_NS (1000 * MC_MILLISECOND)
/* Time for a rank whose own stream is stuck to report that, before the others blame all ranks. */
#define SELF_REPORT_GRACE_NS (250 * MC_MILLISECOND)
/* Time to detect a mismatch or a dead peer, which NCCL's failure may only be the effect of. */
#define ROOT_CAUSE_GRACE_NS (MC_MISMATCH_GRACE_NS + 100 * MC_MILLISECOND)
/* Time for the peers' signature checks to catch up with their streams. Giving up aborts a healthy
 * job. */
#define SETTLE_SECONDS 5

static mc_device_call *call_at(const rt_list *node) {
    return RT_CONTAINER(node, mc_device_call, node);
}

mc_strbuf mc_device_call_str(const mc_request *request) {
    const mc_entry *entry = &request->entry;
    const char *name = request->comm->name;
    return entry->signature.kind < MC_KIND_SEND
               ? mc_call_str(name, entry->signature.kind, entry->call)
               : mc_format("%s on \"%s\"", mc_function_of(&entry->signature), name);
}

static mc_status test(const mc_device *device, mc_gpu_event *event) {
    int outer;
    mc_status status = mc_backend.enter(device->number, &outer);
    if (status != MC_OK)
        return status;
    status = mc_backend.query_event(event);
    mc_backend.leave(outer);
    return status;
}

/* ---- Completion ---- */

void mc_device_destroy_events(const mc_device *device, const mc_gpu_events *events, int count) {
    int outer;
    if (mc_backend.enter(device->number, &outer) != MC_OK)
        return;
    for (int i = 0; i < count; i++) {
        mc_backend.destroy_event(events[i].before);
        mc_backend.destroy_event(events[i].after);
    }
    mc_backend.leave(outer);
}

static void retire(mc_device *device, mc_device_call *call) {
    rt_list_remove(&call->node);
    bool spoils = call->request->entry.asynchronous && mc_is_broken(call->request->comm);
    device->may_have_spoilt |= spoils;
    device->needs_listener |= spoils && call->is_enqueued;
    device->due = rt_list_empty(&device->calls) ? RT_NEVER : call_at(device->calls.next)->due;
    if (device->spare_count < MC_SPARE_EVENTS)
        device->spare[device->spare_count++] = call->events;
    else
        mc_device_destroy_events(device, &call->events, 1);
}

bool mc_device_defers_completion(mc_request *request) {
    mc_comm *comm = request->comm;
    mc_device_call *call = mc_device_call_of(request);
    if (call->is_checked || request->entry.is_sticky) {
        retire(comm->device, call);
        return false;
    }
    /* A host receive may time out alone, but NCCL cannot cancel one, so any error is sticky. */
    if (request->outcome == MC_OK)
        mc_signature_check_verify(request);
    else if (request->error)
        mc_break(comm, request->error);
    else
        mc_break_out_of_memory(comm);
    call->is_checked = true;
    mc_request_move(request, comm->attach->queue);
    return true;
}

/* A kernel that is aborted, here or at a peer, also ends, but with garbage. So NCCL's error is
 * checked after the event, and not before. */
static mc_status test_call(mc_comm *comm, const mc_device_call *call) {
    mc_status status = test(comm->device, call->events.after);
    if (status == MC_OK && (status = mc_nccl_backend.abort_on_error(comm->device->nccl)) != MC_OK) {
        mc_device_record_failure(comm, status, mc_device_call_str(call->request).text);
        mc_device_raise_failure(comm);
    } else if (status != MC_OK && status != MC_PENDING && status != MC_NOT_SUPPORTED) {
        mc_break_here(comm, status, mc_device_call_str(call->request).text);
    }
    return status;
}

/* Completes the calls that the streams have run. */
static void poll_streams(mc_comm *comm) {
    mc_device *device = comm->device;
    RT_EACH(at, &device->calls) {
        mc_device_call *call = call_at(at);
        if (call->is_launching || device->failure_due)
            return;
        mc_status status = call->has_run ? MC_OK : test_call(comm, call);
        /* Its stream is being captured. The capture may be waiting for a later call. */
        if (status == MC_NOT_SUPPORTED)
            continue;
        if (status != MC_OK || mc_is_broken(comm))
            return;
        call->has_run = true;
        if (call->is_checked)
            mc_engine_complete(call->request);
    }
}

/* A query takes a lock in the driver, which the program's launches need too. So unless a thread is
 * waiting, a call is looked at less often as it gets older. */
static void poll_streams_if_due(mc_comm *comm) {
    mc_device *device = comm->device;
    int64_t now = rt_now();
    /* Deadlines and peers are checked in a tick, which must see the streams as they are. */
    if (!comm->waiters && now < device->next_query && now < comm->next_tick)
        return;
    poll_streams(comm);
    int64_t pause =
        rt_list_empty(&device->calls) ? 0 : (now - call_at(device->calls.next)->started) / 8;
    device->next_query = now + (pause < MC_TICK_NS ? pause : MC_TICK_NS);
}

bool mc_device_drain(mc_comm *comm, int64_t deadline) {
    const mc_device *device = comm->device;
    for (; !mc_is_broken(comm) && !comm->closing; mc_comm_pause(comm, MC_STREAM_NAP_NS)) {
        poll_streams(comm);
        bool has_run = !device->failure_due;
        RT_EACH(at, &device->calls) {
            has_run &= call_at(at)->has_run;
        }
        if (has_run || rt_now() >= deadline)
            return has_run && !mc_is_broken(comm);
    }
    return false;
}

void mc_device_settle(mc_comm *comm) {
    const mc_device *device = comm->device;
    int64_t due = rt_deadline(SETTLE_SECONDS);
    while (!rt_list_empty(&device->calls) && !mc_is_broken(comm) && rt_now() < due) {
        mc_engine_progress(comm, false);
        poll_streams(comm);
        if (rt_list_empty(&device->calls) || !call_at(device->calls.previous)->has_run)
            return;
        mc_comm_pause(comm, MC_STREAM_NAP_NS);
    }
}

mc_status mc_device_verdict(mc_verdict_source *source) {
    mc_device *device = RT_CONTAINER(source, mc_device, verdicts);
    mc_comm *comm = device->comm;
    mc_comm_lock(comm);
    if (!comm->closing && !mc_is_broken(comm))
        poll_streams(comm);
    bool is_spoilt = device->may_have_spoilt, is_open = device->failure_due != 0;
    RT_EACH(at, &device->calls) {
        is_spoilt |= call_at(at)->request->entry.asynchronous;
        is_open |= call_at(at)->has_run;
    }
    mc_status status = is_open && !mc_is_broken(comm) ? MC_PENDING : MC_OK;
    if (is_spoilt && status == MC_OK && mc_is_broken(comm))
        status =
            mc_fail(MC_ABORTED,
                    "the data may be garbage, so nothing is saved or published until \"%s\" is "
                    "destroyed: a device call on it has failed (%s)",
                    comm->name, mc_fault_error(comm)->text);
    pthread_mutex_unlock(&comm->lock);
    return status;
}

/* ---- Faults ---- */

/* Whether the first call that has not run is still behind other work on its stream. */
static bool stream_is_held_up(const mc_device *device) {
    for (const rt_list *at = device->calls.next; at != &device->calls; at = at->next) {
        const mc_device_call *call = call_at(at);
        if (call->is_launching || !call->has_run)
            return !call->is_launching && test(device, call->events.before) == MC_PENDING;
    }
    return false;
}

static void expire(mc_comm *comm, const mc_request *request, int64_t now) {
    mc_ranks culprits = {{0}};
    mc_strbuf cause;
    if (stream_is_held_up(comm->device)) {
        culprits = mc_ranks_of(comm->rank);
        cause = mc_format("the stream of rank %d, which earlier work holds up", comm->rank);
    } else if (now >= request->deadline + SELF_REPORT_GRACE_NS) {
        mc_awaited_by_device_call(request, &culprits);
        if (!mc_ranks_count(&culprits))
            culprits = mc_ranks_of(comm->rank);
        cause = mc_format("NCCL or the stream of %s", mc_ranks_str(&culprits).text);
    } else {
        return;
    }
    mc_error error;
    mc_timeout_error(comm, &culprits, request->timeout, mc_device_call_str(request).text,
                     cause.text, &error);
    mc_break(comm, &error);
}

/* Only deaths count. A rank that destroyed the communicator had completed its calls, or it would
 * have aborted. */
static void look_for_deaths(mc_comm *comm, const mc_request *request, int64_t now) {
    mc_device_call *call = mc_device_call_of(request);
    mc_ranks awaited = {{0}}, dead = {{0}};
    mc_awaited_by_device_call(request, &awaited);
    for (int rank = 0; rank < comm->size; rank++)
        if (mc_ranks_has(&awaited, rank) && mc_presence_of(comm, rank) == MC_DIED)
            mc_ranks_add(&dead, rank);
    if (!call->death_due && mc_ranks_count(&dead))
        call->death_due = now + PEER_EXIT_GRACE_NS;
    if (call->death_due && (now >= call->death_due || now >= request->deadline))
        mc_break_if_gone(comm, &dead, mc_device_call_str(request).text);
}

static void check(mc_request *request, int64_t now) {
    mc_comm *comm = request->comm;
    bool is_overdue = mc_request_is_overdue(request, now);
    if (&request->node == comm->attach->queue->next)
        look_for_deaths(comm, request, now);
    if (is_overdue && !comm->device->failure_due)
        expire(comm, request, now);
}

void mc_device_record_failure(mc_comm *comm, mc_status status, const char *where) {
    mc_device *device = comm->device;
    if (device->failure_due)
        return;
    device->failure_due = rt_now() + (comm->size > 1 ? ROOT_CAUSE_GRACE_NS : 0);
    mc_error_of_rank(&device->failure, status, comm->rank, where);
}

void mc_device_raise_failure(mc_comm *comm) {
    mc_ranks everyone = {{0}};
    for (int rank = 0; rank < comm->size; rank++)
        mc_ranks_add(&everyone, rank);
    mc_diagnose_signatures(comm, true);
    mc_break_if_gone(comm, &everyone, mc_format("NCCL on \"%s\"", comm->name).text);
    mc_break(comm, &comm->device->failure);
}

/* Whether the streams have stopped using the buffers, or the time allowed for that has passed. */
static bool cancel(mc_comm *comm) {
    mc_device *device = comm->device;
    if (!device)
        return true;
    if (!device->drain_due) {
        device->drain_due = rt_deadline(MC_STREAM_DRAIN_SECONDS);
        mc_futex_signal(&device->wakeup);
    }
    RT_EACH(at, &device->calls) {
        mc_device_call *call = call_at(at);
        if (call->is_launching)
            return false;
        call->has_run = call->has_run || rt_now() >= device->drain_due ||
                        test(device, call->events.after) != MC_PENDING;
        if (!call->has_run)
            return false;
    }
    return true;
}

void mc_device_init(mc_attach_state *attach, mc_comm *comm) {
    static const mc_request_ops ops = {.poll = poll_streams_if_due,
                                       .cancel = cancel,
                                       .check = check,
                                       .awaited = mc_awaited_by_device_call};
    attach->queue = mc_comm_add_queue(comm, &ops);
    pthread_mutex_init(&attach->lock, NULL);
    comm->attach = attach;
    mc_look_for_cuda();
}
