/* A hook that looks for NaNs in a call's inputs. It reads bits, so it raises no floating-point
 * exception, and one loop serves every type. */
#include "api/trace/hooks.h"

#include "leaves/gpu/stage.h"
#include "ops/device/device.h"

#include <stdlib.h>
#include <string.h>

/* Masks for a word of elements: `magnitudes` clears the signs, and adding `carry` overflows into
 * the sign bit of just the NaNs. */
typedef struct nan_test {
    uint64_t magnitudes, carry;
} nan_test;

#define GREATEST(id, name, kind, size_log2, largest, ...) [MC_##id] = (largest),

/* The greatest magnitude that is not a NaN, or 0 if the type has none. */
static uint64_t greatest_number(mc_type type) {
    static const uint64_t greatest[MC_TYPE_COUNT] = {MC_EACH_TYPE(GREATEST)};
    return greatest[type];
}

static nan_test test_for(mc_type type) {
    uint64_t element = UINT64_MAX >> (64 - 8 * mc_type_size(type));
    uint64_t each = UINT64_MAX / element, magnitude = element >> 1;
    return (nan_test){each * magnitude, each * (magnitude - greatest_number(type))};
}

static inline uint64_t nans_in(nan_test test, const char *data, size_t bytes) {
    uint64_t word = 0;
    memcpy(&word, data, bytes);
    return ((word & test.magnitudes) + test.carry) & ~test.magnitudes;
}

/* The index of the first NaN, or the count. */
static size_t find_nan(const mc_event_buffer *buffer) {
    enum {
        STRETCH = 256 /* a fixed length with no branch, which the compiler vectorizes */
    };
    const char *data = buffer->data;
    size_t size = mc_type_size(buffer->type), bytes = buffer->count * size, at = 0;
    nan_test test = test_for(buffer->type);
    for (; bytes - at >= STRETCH; at += STRETCH) {
        uint64_t found = 0;
        for (size_t word = 0; word < STRETCH / sizeof found; word++)
            found |= nans_in(test, data + at + word * sizeof found, sizeof found);
        if (found)
            break;
    }
    while (bytes - at >= sizeof(uint64_t) && !nans_in(test, data + at, sizeof(uint64_t)))
        at += sizeof(uint64_t);
    while (at < bytes && !nans_in(test, data + at, size))
        at += size;
    return at / size;
}

static mc_status find_nan_on_device(const mc_event *event, const mc_event_buffer *buffer,
                                    size_t *index) {
    mc_stage stage = {event->stream, mc_device_of(event->comm), true};
    mc_status status = mc_stage_await(&stage, event->comm->timeout, mc_comm_is_broken, event->comm);
    /* A capture has no data yet. */
    if (status != MC_OK)
        return status == MC_NOT_SUPPORTED ? MC_OK : status;
    size_t size = mc_type_size(buffer->type), most = mc_min(buffer->count, MC_MIB);
    mc_walk whole = {1, size, {buffer->count}, {0}, {(char *)buffer->data, 0, {(ptrdiff_t)size}}};
    mc_event_buffer piece = {.data = malloc(most * size), .type = buffer->type};
    if (!piece.data)
        return mc_out_of_memory();
    for (size_t first = 0; first < *index && status == MC_OK; first += most) {
        piece.count = mc_min(buffer->count - first, most);
        status = mc_stage_pack(&stage, &whole, first, piece.count, false, (void *)piece.data);
        size_t found = status == MC_OK ? find_nan(&piece) : piece.count;
        if (found < piece.count)
            *index = first + found;
    }
    free((void *)piece.data);
    return status;
}

static void check_inputs(void *context, const mc_event *event) {
    (void)context;
    for (size_t i = 0; i < event->input_count; i++) {
        const mc_event_buffer *input = &event->inputs[i];
        size_t index = input->count;
        if (!greatest_number(input->type))
            continue;
        if (event->memory == MC_MEMORY_HOST)
            index = find_nan(input);
        else if (find_nan_on_device(event, input, &index) != MC_OK)
            mc_comm_abort(event->comm, mc_format("its NaN check failed: %s", mc_last_error()).text);
        if (index == input->count)
            continue;
        mc_strbuf call = event->collective
                             ? mc_format("%s #%" PRIu64, event->function, event->collective)
                             : mc_format("%s to rank %d", event->function, input->peer);
        mc_comm_abort(event->comm,
                      mc_format("element %zu of its %s input to %s is NaN", input->offset + index,
                                mc_type_name(input->type), call.text)
                          .text);
        return;
    }
}

mc_status mc_comm_check_nan(mc_comm *comm, int on) {
    static const mc_hooks hooks = {.size = sizeof hooks, .before = check_inputs};
    mc_status status = mc_comm_check(comm, "comm_check_nan");
    return status == MC_OK ? mc_hooks_set_builtin(comm, on ? &hooks : NULL) : status;
}
