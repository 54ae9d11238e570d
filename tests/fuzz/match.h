/* For targets that drive a provider's receiving code without the provider: a transport to hold the
 * envelopes, receives to take them, and memory to aim at. */
#ifndef FUZZ_MATCH_H
#define FUZZ_MATCH_H

#include "fuzz.h"

#include "core/core.h"
#include "core/registry.h"

#define REGION_BYTES 4096
#define REGION_ADDRESS 0x10000 /* as peers see it: fixed, so that inputs can be replayed */

static inline rt_transport *open_matcher(void) {
    setenv("MESHCOMMS_LOG", "off", 1);
    rt_transport *transport;
    rt_options options = {.size = sizeof options, .providers = RT_PROVIDER_SHM};
    REQUIRE(rt_bind(&options, &transport) == RT_OK);
    rt_service_remove(transport); /* one thread, so that every run is the same */
    return transport;
}

/* Registers a buffer, whose key is 1 and the number of earlier registrations. */
static inline char *expose(rt_access access) {
    char *buffer = calloc(1, REGION_BYTES);
    rt_memory *memory;
    rt_memory_options options = {.size = sizeof options, .access = access};
    REQUIRE(rt_register(buffer, REGION_BYTES, &options, &memory) == RT_OK);
    memory->region.address = REGION_ADDRESS;
    memory->key[0] = 1;
    memory->key[1] = rt_key_slot(memory->key);
    return buffer;
}

/* The one pending call of a kind. Its buffer is exact, so that the sanitizer sees any overrun. */
typedef struct receiver {
    rt_request *request;
    void *buffer;
} receiver;

/* Returns false if the call is still pending. */
static inline bool reap(receiver *taker) {
    if (taker->request && rt_request_test(taker->request) == RT_PENDING)
        return false;
    rt_request_free(taker->request);
    free(taker->buffer);
    *taker = (receiver){0};
    return true;
}

static inline void post(rt_transport *transport, receiver *taker, rt_kind kind, size_t bytes) {
    if (!reap(taker))
        return;
    taker->buffer = malloc(bytes);
    rt_view view = {taker->buffer, bytes, NULL};
    rt_call call = {.size = sizeof call, .request = &taker->request};
    REQUIRE((kind == RT_KIND_MESSAGE ? rt_recv(transport, NULL, view, &call, NULL)
                                     : rt_wait_notify(transport, NULL, &call, NULL)) == RT_OK);
}

/* Once the sender has gone: no envelope may remain, nor any call that had taken one. */
static inline void empty_matcher(rt_transport *transport, receiver takers[RT_KINDS]) {
    rt_lock(transport);
    for (int kind = 0; kind < RT_KINDS; kind++) {
        REQUIRE(rt_list_empty(&transport->matcher.unexpected[kind]));
        RT_EACH(node, &transport->matcher.receives[kind]) {
            rt_complete(RT_CONTAINER(node, rt_request, queue), rt_fail(RT_ABORTED, "unmatched"));
        }
    }
    rt_unlock(transport);
    for (int kind = 0; kind < RT_KINDS; kind++)
        REQUIRE(reap(&takers[kind]));
}

#endif
