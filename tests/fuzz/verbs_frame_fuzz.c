/* The frames and notifications that a queue pair hands to the verbs provider, among receives. */
#include "match.h"

#include "providers/verbs/verbs.h"

#include <endian.h>

enum {
    NOTIFY = VERBS_FRAME_CREDIT + 1,
    RECEIVE,
    WAIT,
    ACTIONS
};

typedef struct step {
    uint8_t action;  /* a frame's kind, or one of the above */
    uint8_t repeats; /* so that a short input can overrun the window */
    uint16_t bytes;
    uint32_t value;
    uint64_t length; /* the first word of the frame */
} step;

const rt_provider_ops rt_verbs_provider = {
    .id = RT_PROVIDER_VERBS, .take = rt_verbs_take, .abandon = rt_verbs_abandon};

void rt_verbs_link_fail(verbs_link *link) {
    link->failed = true;
}

void rt_verbs_return_credit(verbs_link *link) {
    for (int kind = 0; kind < RT_KINDS; kind++)
        REQUIRE(link->credit.consumed[kind] <= link->charged[kind]);
}

static void arrive(verbs_link *link, step next) {
    static char frames[VERBS_FRAME_BYTES];
    size_t bytes = next.bytes % (VERBS_FRAME_BYTES + 1);
    char *frame = frames + sizeof frames - bytes; /* so that reading past its end is caught */
    uint64_t header[] = {htole64(next.length), htole64(next.value)};
    memcpy(frame, header, bytes < sizeof header ? bytes : sizeof header);
    verbs_qp channel = {.link = link};
    for (unsigned i = 0; i <= next.repeats; i++) {
        if (next.action == NOTIFY)
            rt_verbs_receive_notification(&channel, next.length, next.value);
        else
            rt_verbs_receive_frame(&channel, next.action, frame, bytes);
    }
    for (int kind = 0; kind < RT_KINDS; kind++)
        REQUIRE(link->failed ||
                link->charged[kind] - link->credit.consumed[kind] <= VERBS_WINDOW_BYTES);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static rt_transport *transport;
    if (!transport)
        transport = open_matcher();
    verbs_listener listener = {.transport = transport};
    verbs_link link = {.listener = &listener, .sender = 7};
    rt_list_init(&listener.busy_links);
    rt_list_init(&listener.messages);
    rt_list_init(&listener.finished_messages);
    rt_list_init(&link.busy_node);

    receiver takers[RT_KINDS] = {{0}};
    step next;
    for (size_t at = 0; at + sizeof next <= size && !link.failed; at += sizeof next) {
        memcpy(&next, data + at, sizeof next);
        if (next.action == RECEIVE || next.action == WAIT) {
            rt_kind kind = next.action == RECEIVE ? RT_KIND_MESSAGE : RT_KIND_NOTIFICATION;
            post(transport, &takers[kind], kind, next.length % (4 * VERBS_WINDOW_BYTES));
            continue;
        }
        rt_lock(transport);
        arrive(&link, next);
        rt_verbs_receiver_pump(&listener);
        rt_unlock(transport);
    }
    rt_lock(transport);
    rt_verbs_orphan_messages(&link);
    rt_verbs_discard_messages(&listener);
    rt_unlock(transport);
    empty_matcher(transport, takers);
    return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
    static const uint16_t sizes[] = {0, 16, 16, VERBS_FRAME_BYTES};
    static const uint64_t lengths[] = {16, VERBS_FRAME_BYTES, 2 * VERBS_WINDOW_BYTES, UINT64_MAX};
    step next = {.action = (uint8_t)(rand_r(&seed) % ACTIONS)};
    next.repeats = rand_r(&seed) % 4 == 0 ? 31 : 0;
    next.bytes = sizes[rand_r(&seed) % 4];
    next.length = lengths[rand_r(&seed) % 4];
    return mutate_or_append(data, size, capacity, (unsigned)rand_r(&seed), &next, sizeof next);
}
