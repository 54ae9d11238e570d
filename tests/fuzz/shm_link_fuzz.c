/* What the shm provider's listener reads: a packet from its socket, and a channel whose counters,
 * lengths and relayed runs the sender may change at any time. */
#include "match.h"

#include "providers/shm/shm.h"

#include <sys/socket.h>
#include <unistd.h>

enum {
    PACKET,
    MESSAGE,
    PRODUCE,
    NOTICE,
    RELAY,
    RECEIVE,
    WAIT,
    ACTIONS
};

typedef struct step {
    uint8_t action, count, write;
    union {
        shm_packet packet; /* of `count` bytes */
        shm_relay_run run; /* `count` times; the others use its `bytes` */
    };
} step;

static rt_transport *transport;
static shm_channel *channel;
static char *read_only;
static int sockets[2];

static void start(void) {
    transport = open_matcher();
    expose(RT_ACCESS_READ_WRITE);
    read_only = expose(RT_ACCESS_READ_ONLY);
    channel = aligned_alloc(alignof(shm_channel), sizeof *channel);
    REQUIRE(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, sockets) == 0);
}

static void decode(const step *next) {
    size_t bytes = 1 + next->count % sizeof next->packet;
    REQUIRE(send(sockets[1], &next->packet, bytes, 0) == (ssize_t)bytes);
    shm_packet packet;
    int fd;
    bool is_good = bytes == sizeof packet && next->packet.magic == SHM_MAGIC &&
                   next->packet.version == RT_WIRE_VERSION;
    REQUIRE((rt_shm_receive(sockets[0], &packet, &fd) == RT_OK) == is_good && fd < 0);
}

static void scribble(const step *next) {
    _Atomic uint64_t *produced = &channel->counters[RT_KIND_MESSAGE].produced;
    uint64_t bytes = next->run.bytes;
    if (next->action == MESSAGE) {
        memcpy(channel->ring + (*produced & ~63ULL) % SHM_RING_BYTES, &bytes, sizeof bytes);
        *produced += shm_step_bytes(bytes, 0);
    } else if (next->action == PRODUCE) {
        *produced += bytes;
    } else if (next->action == NOTICE) {
        channel->counters[RT_KIND_NOTIFICATION].produced += bytes;
    } else if (next->action == RELAY) {
        memset(channel->relay.data, 'x', REGION_BYTES);
        for (size_t i = 0; i < next->count; i++)
            channel->relay.runs[i] = next->run;
        channel->relay.run_count = next->count;
        channel->relay.write = next->write;
        channel->relay.loads.produced++;
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (!transport)
        start();
    memset(channel, 0, offsetof(shm_channel, relay.data));
    shm_listener listener = {.transport = transport};
    shm_link link = {.listener = &listener, .socket.fd = sockets[0], .channel = channel};
    for (rt_kind kind = 0; kind < RT_KINDS; kind++) {
        link.heads[kind] =
            (struct shm_envelope){{.provider = &rt_shm_provider, .kind = kind}, &link};
        rt_list_init(&link.heads[kind].envelope.node);
    }

    receiver takers[RT_KINDS] = {{0}};
    step next;
    for (size_t at = 0; at + sizeof next <= size; at += sizeof next) {
        memcpy(&next, data + at, sizeof next);
        if (next.action == RECEIVE || next.action == WAIT) {
            rt_kind kind = next.action == RECEIVE ? RT_KIND_MESSAGE : RT_KIND_NOTIFICATION;
            post(transport, &takers[kind], kind, next.run.bytes % (2 * SHM_RING_BYTES));
        } else if (next.action == PACKET) {
            decode(&next);
        } else {
            scribble(&next);
            rt_lock(transport);
            rt_shm_receiver_pump(&link);
            rt_unlock(transport);
        }
    }
    channel->sender_left = true;
    rt_lock(transport);
    while (rt_shm_receiver_pump(&link) && link.receiving)
        continue;
    for (int kind = 0; kind < RT_KINDS; kind++)
        rt_match_remove(&link.heads[kind].envelope);
    rt_unlock(transport);
    empty_matcher(transport, takers);
    REQUIRE(!memchr(read_only, 'x', REGION_BYTES));
    return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
    static const uint64_t sizes[] = {1, 56, REGION_BYTES, SHM_RING_BYTES + 1, UINT64_MAX};
    step next;
    memset(&next, 0, sizeof next);
    next.action = (uint8_t)(rand_r(&seed) % ACTIONS);
    next.count = rand_r(&seed) % 2 ? sizeof next.packet - 1 : UINT8_MAX;
    next.write = (uint8_t)(rand_r(&seed) % 2);
    uint64_t slot = (uint64_t)(rand_r(&seed) % 2);
    if (next.action == PACKET)
        next.packet = (shm_packet){.magic = SHM_MAGIC, .version = RT_WIRE_VERSION};
    else
        next.run = (shm_relay_run){{1, slot}, REGION_ADDRESS, sizes[rand_r(&seed) % 5]};
    return mutate_or_append(data, size, capacity, (unsigned)rand_r(&seed), &next, sizeof next);
}
