/* Deadlines and dead peers. */
#include "core/engine.h"

#include "leaves/config/tuning.h"
#include "ops/device/device.h"
#include "ops/diagnose/audit.h"
#include "ops/window/window.h"

static bool overdue(mc_request *request, int64_t now) {
    if (!request->deadline)
        request->deadline = rt_deadline(request->timeout);
    return now >= request->deadline;
}

static void expire_batch(mc_comm *comm, mc_request *request) {
    mc_part *parts = request->batch.parts;
    const mc_part *first = NULL;
    mc_ranks awaited = {{0}};
    bool begun = false;
    for (size_t i = 0; i < request->batch.count; i++) {
        if (parts[i].done)
            continue;
        first = first ? first : &parts[i];
        mc_mail_awaited(&comm->mail, &parts[i], &awaited);
        begun |= parts[i].message.direction == MC_SEND || parts[i].matched;
    }
    mc_strbuf where = mc_part_str(&comm->mail, first);
    mc_error error;
    if (!mc_explain_overdue(comm, &awaited, request->timeout, request->deadline, where.text,
                            &error))
        return;
    /* Only breaking the board can take back what a peer has been told of. */
    if (begun) {
        mc_host_break(&comm->host, &error);
        return;
    }
    for (size_t i = 0; i < request->batch.count; i++)
        if (!parts[i].done)
            mc_mail_cancel(&comm->mail, &parts[i]);
    mc_engine_fail_alone(request, &error);
    mc_engine_complete(request);
}

static void audit_batch(mc_comm *comm, mc_request *request, int64_t now) {
    for (size_t i = 0; i < request->batch.count; i++)
        if (!request->batch.parts[i].done && mc_audit_part(comm, &request->batch.parts[i]))
            return;
    if (overdue(request, now))
        expire_batch(comm, request);
}

static void audit_transfer(mc_comm *comm, mc_request *request, int64_t now) {
    int rank = request->transfer.peer;
    bool is_overdue = overdue(request, now);
    if (!is_overdue && mc_presence_of(comm, rank) == MC_PRESENT)
        return;
    mc_ranks peer = mc_ranks_of(rank);
    mc_strbuf where = mc_transfer_str(&request->transfer);
    if (!mc_break_if_gone(comm, &peer, where.text))
        mc_break_overdue(comm, &peer, request->timeout, where.text);
}

static void audit_collective(mc_comm *comm, mc_request *request, int64_t now) {
    if (&request->node == comm->collectives.next)
        mc_audit_collective(comm, &request->exchange, now);
    if (overdue(request, now) && !mc_host_broken(&comm->host))
        mc_audit_overdue(comm, &request->exchange, request->timeout);
}

static void audit_each(mc_comm *comm, rt_list *requests, int64_t now,
                       void (*audit)(mc_comm *, mc_request *, int64_t)) {
    for (rt_list *at = requests->next, *next; at != requests && !mc_host_broken(&comm->host);
         at = next) {
        next = at->next;
        audit(comm, mc_request_at(at), now);
    }
}

void mc_engine_tick(mc_comm *comm, int64_t now) {
    if (!rt_list_empty(&comm->device_calls))
        mc_device_poll(comm);
    if (now < comm->next_tick || mc_host_broken(&comm->host))
        return;
    comm->next_tick = now + MC_TICK_NS;
    mc_show_waiting(comm, now);
    audit_each(comm, &comm->collectives, now, audit_collective);
    audit_each(comm, &comm->batches, now, audit_batch);
    audit_each(comm, &comm->transfers, now, audit_transfer);
    audit_each(comm, &comm->device_calls, now, mc_device_audit);
}
