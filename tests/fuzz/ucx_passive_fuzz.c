/* The packets that the ucx provider's serving end gets from a peer that has the secret and keys,
 * among receives. What is beneath its link, UCX included, is left out. */
#include "match.h"

#include "providers/ucx/ucx.h"

#define MAX_BYTES ((size_t)2 * UCX_SHORT_BYTES)

enum {
    RECEIVE = UCX_ACK + 1,
    WAIT,
    ACTIONS
};

typedef struct step {
    ucx_packet packet; /* whose type may be one of the above */
    uint32_t bytes;    /* that come with it */
    uint8_t repeats;   /* so that a short input can overrun a window */
} step;

static char *read_only;
static size_t rkeys;

/* ---- Stand-ins ---- */

static ucs_status_t pack_key(ucp_context_h context, ucp_mem_h handle, void **key, size_t *bytes) {
    (void)context, (void)handle;
    *key = calloc(1, *bytes = 8);
    return UCS_OK;
}

ucx_functions rt_ucp = {.rkey_pack = pack_key, .rkey_buffer_release = free};

const rt_provider_ops rt_ucx_provider = {
    .id = RT_PROVIDER_UCX, .take = rt_ucx_take, .abandon = rt_ucx_abandon};

const char *rt_ucx_explain(ucs_status_t status) {
    (void)status;
    return "";
}

rt_status rt_ucx_map(ucp_context_h context, rt_memory *memory, ucp_mem_h *handle) {
    (void)context, (void)memory;
    *handle = NULL;
    return RT_OK;
}

void rt_ucx_holder_add(rt_memory *memory, ucx_holder *holder) {
    (void)memory, (void)holder;
    rkeys++;
}

void rt_ucx_holder_remove(ucx_holder *holder) {
    (void)holder;
    rkeys--;
}

void rt_ucx_link_init(ucx_link *link, const ucx_role *role, rt_transport *transport,
                      uint64_t peer) {
    *link = (ucx_link){.role = role, .transport = transport, .peer = peer};
}

rt_status rt_ucx_wireup_start(ucx_link *link, int fd) {
    (void)link, (void)fd;
    return RT_OK;
}

void rt_ucx_link_fail(ucx_link *link, rt_status status) {
    link->failure = status;
}

/* Reads the bytes, so that the sanitizer sees where they come from. */
void rt_ucx_link_send(ucx_link *link, ucx_packet packet, const void *data, size_t bytes) {
    (void)link, (void)packet;
    REQUIRE(bytes == 0 || !memchr(data, 0xff, bytes));
}

void rt_ucx_link_send_zcopy(ucx_link *link, ucx_packet packet, const void *data, size_t bytes) {
    rt_ucx_link_send(link, packet, data, bytes);
}

bool rt_ucx_link_poll(ucx_link *link) {
    return link->role->advance(link);
}

void rt_ucx_link_close(ucx_link *link) {
    rt_list_remove(&link->node);
}

/* ---- The target ---- */

static void arrive(ucx_link *link, const step *next) {
    static char payloads[MAX_BYTES];
    if (!payloads[0])
        memset(payloads, 'x', sizeof payloads);
    const char *payload = payloads + sizeof payloads - next->bytes;
    for (unsigned i = 0; i <= next->repeats && link->failure == RT_OK; i++)
        if (!link->role->receive(link, &next->packet, payload, next->bytes))
            rt_ucx_link_fail(link, RT_PEER_FAILED);
    rt_ucx_link_poll(link);
    for (rt_kind kind = 0; kind < RT_KINDS; kind++)
        REQUIRE(link->ack.arrived[kind] - link->ack.taken[kind] <= ucx_window(kind));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static rt_transport *transport;
    if (!transport) {
        transport = open_matcher();
        expose(RT_ACCESS_READ_WRITE);
        read_only = expose(RT_ACCESS_READ_ONLY);
    }
    ucx_listener listener = {.transport = transport};
    rt_list_init(&listener.links);
    rt_list_init(&listener.leftovers);
    rt_handshake hello = {.sender = 7};
    REQUIRE(rt_ucx_accept(&listener, -1, NULL, &hello, hello.private_data) == RT_OK);
    ucx_link *link = RT_CONTAINER(listener.links.next, ucx_link, node);

    receiver takers[RT_KINDS] = {{0}};
    step next;
    for (size_t at = 0; at + sizeof next <= size && link->failure == RT_OK; at += sizeof next) {
        memcpy(&next, data + at, sizeof next);
        next.bytes %= MAX_BYTES;
        if (next.packet.type == RECEIVE || next.packet.type == WAIT) {
            rt_kind kind = next.packet.type == RECEIVE ? RT_KIND_MESSAGE : RT_KIND_NOTIFICATION;
            post(transport, &takers[kind], kind, next.bytes);
            continue;
        }
        rt_lock(transport);
        arrive(link, &next);
        rt_unlock(transport);
    }
    rt_lock(transport);
    link->role->end(link, rt_fail(RT_PEER_FAILED, "the input has ended"));
    rt_ucx_discard_leftovers(&listener);
    rt_unlock(transport);
    empty_matcher(transport, takers);
    REQUIRE(rkeys == 0);
    REQUIRE(!memchr(read_only, 'x', REGION_BYTES));
    return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
    static const uint32_t sizes[] = {0, 8, REGION_BYTES, UCX_SHORT_BYTES + REGION_BYTES};
    step next;
    memset(&next, 0, sizeof next);
    next.packet.type = (uint32_t)(rand_r(&seed) % ACTIONS);
    uint32_t bytes = sizes[rand_r(&seed) % 4];
    next.bytes = rand_r(&seed) % 2 ? bytes : 0;
    next.repeats = rand_r(&seed) % 4 == 0 ? 4 : 0;
    if (next.packet.type == UCX_ARRIVAL) {
        next.packet.arrival.bytes = bytes;
        next.packet.arrival.kind = (uint32_t)(rand_r(&seed) % RT_KINDS);
    } else {
        next.packet.memory.key[0] = 1;
        next.packet.memory.key[1] = (uint64_t)(rand_r(&seed) % 2);
        next.packet.memory.address = REGION_ADDRESS;
        next.packet.memory.bytes = bytes;
    }
    return mutate_or_append(data, size, capacity, (unsigned)rand_r(&seed), &next, sizeof next);
}
