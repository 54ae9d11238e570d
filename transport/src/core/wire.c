#include "core/wire.h"

#include <endian.h>
#include <string.h>

static uint8_t *put(uint8_t *at, uint64_t word) {
    word = htole64(word);
    memcpy(at, &word, sizeof word);
    return at + sizeof word;
}

static uint64_t get(const uint8_t **at) {
    uint64_t word;
    memcpy(&word, *at, sizeof word);
    *at += sizeof word;
    return le64toh(word);
}

/* What each type of frame may have. */
static const struct rule {
    bool has_claim, has_payload, has_spans;
    uint8_t flags;
    uint16_t max_count;
} rules[RT_FRAME_TYPES] = {
    [RT_FRAME_JOIN] = {.has_claim = true},
    [RT_FRAME_OPEN] = {.has_claim = true},
    [RT_FRAME_MESSAGE] = {.has_payload = true,
                          .flags = RT_FLAG_LONG | RT_FLAG_BULK | RT_FLAG_NO_CREDIT | RT_FLAG_QUICK,
                          .max_count = RT_MAX_HEADER},
    [RT_FRAME_MORE] = {.has_payload = true},
    [RT_FRAME_PART] = {.has_claim = true},
    [RT_FRAME_WRITE] = {true, true, true, RT_FLAG_LAST | RT_FLAG_NOTIFY, RT_MAX_RUNS},
    [RT_FRAME_READ] = {true, false, true, RT_FLAG_LAST, RT_MAX_RUNS},
    [RT_FRAME_DATA] = {.has_payload = true},
    [RT_FRAME_REFUSED] = {.has_claim = true},
    [RT_FRAME_KEY_QUERY] = {.has_claim = true},
    [RT_FRAME_KEY] = {.has_claim = true, .max_count = RT_MAX_PACKED_KEY},
    [RT_FRAME_KEY_REVOKE] = {.has_claim = true},
    [RT_FRAME_KEY_RELEASE] = {.has_claim = true},
};

size_t rt_frame_encode(const rt_frame *frame, uint8_t *head) {
    bool is_compact = frame->type == RT_FRAME_MESSAGE && !(frame->flags & RT_FLAG_LONG);
    uint8_t *at = put(head, (is_compact ? RT_COMPACT_MESSAGE : frame->type) | frame->flags << 8 |
                                (uint64_t)frame->count << 16 | (uint64_t)frame->payload << 32);
    uint32_t channel = htole32(frame->channel);
    at = is_compact ? mempcpy(at, &channel, sizeof channel)
                    : put(put(at, frame->word), frame->value | (uint64_t)frame->channel << 32);
    if (rules[frame->type].has_claim) {
        at = put(put(at, frame->claim.key[0]), frame->claim.key[1]);
        at = put(put(at, frame->claim.address), frame->claim.bytes);
    }
    for (size_t i = 0; frame->spans && i < frame->count; i++) {
        const rt_span *span = &frame->spans[i];
        at = put(put(at, span->address), span->stride);
        at = put(at, span->bytes | (uint64_t)span->repeat << 32);
    }
    if (frame->header && frame->count > 0)
        at = mempcpy(at, frame->header, frame->count);
    return (size_t)(at - head);
}

static bool is_valid(const rt_frame *frame) {
    const struct rule *rule = &rules[frame->type];
    if (frame->flags & ~rule->flags || frame->count > rule->max_count ||
        frame->payload > (rule->has_payload ? RT_MAX_PAYLOAD : 0))
        return false;
    unsigned form = frame->flags & ~(unsigned)RT_FLAG_QUICK;
    switch (frame->type) {
    case RT_FRAME_OPEN:
        return frame->value < RT_KINDS;
    case RT_FRAME_MESSAGE:
        if (!(frame->flags & RT_FLAG_LONG))
            return form == 0 && frame->payload == frame->word;
        return frame->word <= PTRDIFF_MAX &&
               (frame->payload == 0 || (form == RT_FLAG_LONG && frame->payload < frame->word));
    case RT_FRAME_WRITE:
        return frame->flags != RT_FLAG_NOTIFY;
    case RT_FRAME_DONE:
        return frame->word - 1 < RT_MAX_OWED;
    case RT_FRAME_REFUSED:
    case RT_FRAME_KEY:
        return frame->word <= RT_ACCESS_LOCAL && frame->value < RT_CAUSES;
    default:
        return true;
    }
}

static bool lies_inside(const rt_span *span, const rt_claim *claim) {
    uint64_t start = span->address - claim->address, reach;
    return span->bytes > 0 && span->repeat > 0 && start <= claim->bytes &&
           !__builtin_mul_overflow(span->stride, span->repeat - 1, &reach) &&
           !__builtin_add_overflow(reach, span->bytes, &reach) && reach <= claim->bytes - start;
}

static rt_status decode_spans(const uint8_t *at, const rt_frame *frame, rt_span *spans) {
    uint64_t runs = 0, bytes = 0;
    for (size_t i = 0; i < frame->count; i++) {
        spans[i].address = get(&at);
        spans[i].stride = get(&at);
        uint64_t sizes = get(&at);
        spans[i].bytes = (uint32_t)sizes;
        spans[i].repeat = (uint32_t)(sizes >> 32);
        runs += spans[i].repeat;
        if (runs > RT_MAX_RUNS || !lies_inside(&spans[i], &frame->claim))
            return rt_fail_protocol("a malformed span");
        bytes += (uint64_t)spans[i].bytes * spans[i].repeat;
    }
    if (bytes > RT_MAX_PAYLOAD || (frame->type == RT_FRAME_WRITE && bytes != frame->payload))
        return rt_fail_protocol("spans of the wrong length");
    return RT_OK;
}

rt_status rt_frame_decode(const uint8_t *head, size_t available, rt_frame *frame,
                          rt_span spans[RT_MAX_RUNS], size_t *length) {
    *length = RT_COMPACT_BYTES;
    if (available < *length)
        return RT_PENDING;
    const uint8_t *at = head;
    uint64_t first = get(&at), word = first >> 32, last;
    unsigned type = (uint8_t)first;
    if (type == RT_COMPACT_MESSAGE) {
        type = RT_FRAME_MESSAGE;
        uint32_t channel;
        memcpy(&channel, at, sizeof channel);
        at += sizeof channel;
        last = (uint64_t)le32toh(channel) << 32;
    } else {
        *length = RT_FIELDS_BYTES;
        if (available < *length)
            return RT_PENDING;
        word = get(&at);
        last = get(&at);
    }
    if (type >= RT_FRAME_TYPES)
        return rt_fail_protocol("a frame of an unknown type");
    *frame = (rt_frame){.type = (rt_frame_type)type,
                        .flags = (uint8_t)(first >> 8),
                        .count = (uint16_t)(first >> 16),
                        .payload = first >> 32,
                        .word = word,
                        .value = (uint32_t)last,
                        .channel = (uint32_t)(last >> 32),
                        .spans = spans};
    if (!is_valid(frame))
        return rt_fail_protocol("a malformed frame");
    const struct rule *rule = &rules[frame->type];
    *length += (rule->has_claim ? RT_CLAIM_BYTES : 0) +
               frame->count * (rule->has_spans ? RT_SPAN_BYTES : 1);
    if (available < *length)
        return RT_PENDING;
    if (rule->has_claim) {
        frame->claim.key[0] = get(&at);
        frame->claim.key[1] = get(&at);
        frame->claim.address = get(&at);
        frame->claim.bytes = get(&at);
    }
    frame->header = at;
    return rule->has_spans ? decode_spans(at, frame, spans) : RT_OK;
}
