/* The checks of a call on device memory. */
#include "api/calls/submit.h"

#include "leaves/gpu/place.h"

/* ---- Collectives ---- */

/* Block by block: those of a variable-count form may be separate allocations. */
static mc_status place_blocks(const mc_comm *comm, const mc_exchange *exchange, const char *name,
                              const mc_blocks *blocks, mc_device_place *place) {
    mc_type type = exchange->signature.type;
    if (!blocks->base || !blocks->extent)
        return MC_OK;
    mc_status status =
        blocks->spans ? MC_OK : mc_place_buffer(name, blocks->base, blocks->extent, place);
    for (int rank = 0; blocks->spans && rank < comm->size && status == MC_OK; rank++)
        status = mc_place_buffer(name, blocks->base + blocks->spans[rank].offset,
                                 blocks->spans[rank].bytes, place);
    if (status == MC_OK && exchange->reduce && (uintptr_t)blocks->base % mc_type_size(type))
        return mc_fail(MC_INVALID_ARGUMENT,
                       "%s (%p) is not aligned to %s, as a reduction on a device needs", name,
                       (void *)blocks->base, mc_type_name(type));
    return status;
}

mc_status mc_submit_device_exchange(mc_checks *checks, mc_exchange *exchange) {
    mc_comm *comm = checks->comm;
    mc_device_place place = {.device = mc_device_of(comm)};
    mc_status status = mc_backend.load(true);
    if (status == MC_OK)
        status = place_blocks(comm, exchange, "in", &exchange->in, &place);
    if (status == MC_OK)
        status = place_blocks(comm, exchange, "out", &exchange->out, &place);
    if (status != MC_OK)
        return mc_fail_in(comm, status, checks->function);
    return checks->call->persistent ? mc_record_exchange(comm, exchange, place.device, checks->call)
                                    : mc_submit_placed_exchanges(checks, exchange, 1, place.device);
}

mc_status mc_submit_placed_exchanges(mc_checks *checks, mc_exchange *exchanges, size_t count,
                                     int device) {
    mc_comm *comm = checks->comm;
    mc_status status = mc_device_require(comm, device, checks->function, checks->call);
    if (status != MC_OK)
        return status;
    return mc_has_hooks(comm) ? mc_hooked_exchanges(comm, exchanges, count, checks->call)
                              : mc_run_device_exchanges(comm, exchanges, count, checks->call);
}

/* ---- Messages ---- */

static mc_status check_matching(const mc_message *message) {
    if (message->peer == MC_ANY_SOURCE)
        return mc_fail(MC_NOT_SUPPORTED,
                       "MC_ANY_SOURCE does not work on device memory: name the peer");
    if (message->tag == MC_ANY_TAG)
        return mc_fail(MC_NOT_SUPPORTED, "MC_ANY_TAG does not work on device memory: use tag 0");
    if (message->tag > 0)
        return mc_fail(MC_NOT_SUPPORTED,
                       "tag %d does not work on device memory, where messages match in order: use "
                       "tag 0",
                       message->tag);
    return MC_OK;
}

static mc_status check_own_messages(int rank, const mc_message *messages, size_t count) {
    for (size_t send = 0, receive = 0;; send++, receive++) {
        send = mc_next_own_message(messages, count, send, MC_SEND, rank);
        receive = mc_next_own_message(messages, count, receive, MC_RECV, rank);
        if (send == count && receive == count)
            return MC_OK;
        if (send == count || receive == count || messages[send].count != messages[receive].count ||
            messages[send].type != messages[receive].type)
            return mc_fail(MC_INVALID_ARGUMENT,
                           "on device memory, a send of rank %d to itself needs its receive in the "
                           "same batch, with the same count and type",
                           rank);
    }
}

mc_status mc_submit_device_batch(mc_checks *checks, const mc_message *messages, size_t count) {
    mc_comm *comm = checks->comm;
    mc_device_place place = {.device = mc_device_of(comm)};
    mc_status status = mc_backend.load(true);
    for (size_t i = 0; i < count && status == MC_OK; i++) {
        const mc_message *message = &messages[i];
        status = check_matching(message);
        if (status == MC_OK)
            status = mc_place_buffer(message->direction == MC_SEND ? "in" : "out", message->buffer,
                                     mc_message_bytes(message), &place);
        if (status != MC_OK && count > 1)
            mc_fail(status, "%s (in message %zu)", rt_last_error(), i);
    }
    if (status == MC_OK)
        status = check_own_messages(comm->rank, messages, count);
    if (status != MC_OK)
        return mc_fail_in(comm, status, checks->function);
    status = mc_device_require(comm, place.device, checks->function, checks->call);
    if (status != MC_OK)
        return status;
    return (mc_has_hooks(comm) ? mc_hooked_batch : mc_run_device_batch)(comm, messages, count,
                                                                        checks->call);
}
