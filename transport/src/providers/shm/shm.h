/* The shm provider. A socket carries the handshake, descriptors and wake-ups; data goes through
 * the peer's arena, process_vm_readv and process_vm_writev, or a channel. */
#ifndef RT_SHM_H
#define RT_SHM_H

#include "base/descriptor.h"
#include "memory/segment.h"
#include "wire.h"

#include <sys/epoll.h>
#include <sys/uio.h>

#define SHM_SECTION_LENGTH 16
#define SHM_PACKET_BATCH 64

typedef struct shm_listener {
    rt_transport *transport;
    rt_watch socket;
    rt_timer resume; /* resumes accepting, after running out of descriptors */
    bool warned;
    rt_list links;
    rt_list active_links;   /* those with a channel */
    rt_list busy_endpoints; /* those whose requests wait for their channel */
} shm_listener;

/* The connecting side. */
typedef struct shm_endpoint {
    /* Constant once connected, and read without the lock. */
    rt_arena *arena; /* the peer's: `mapping`, or this process's own */
    uint64_t pin_tag;
    bool in_process;
    pid_t pid;
    uint64_t nonce, nonce_address;
    _Atomic bool refused[2]; /* process_vm_readv, process_vm_writev */
    rt_arena mapping;

    rt_endpoint *endpoint;
    shm_listener *listener;
    char socket_name[sizeof SHM_SOCKET_PREFIX + SHM_SECTION_LENGTH];
    rt_watch socket, process;
    rt_list queries; /* requests for the peer's listener, asked one at a time */
    bool awaits_answer;
    rt_timer retry;

    rt_segment *segment;
    shm_channel *channel;
    rt_list busy_node;
    rt_list queues[RT_KINDS], relays;
    uint64_t produced[RT_KINDS], consumed[RT_KINDS]; /* `consumed` as last seen */
    uint64_t relay_loads;
    bool relay_in_flight;
    rt_cursor relay_start; /* where the batch in flight began */
} shm_endpoint;

/* The listening side of one connection. It outlives its socket until its channel is empty. */
typedef struct shm_link {
    shm_listener *listener;
    rt_list node, active_node;
    rt_watch socket;
    rt_timer handshake_timer;
    uint64_t sender; /* zero until the handshake */
    uint64_t pin_tag;

    rt_segment *segment;
    shm_channel *channel;
    struct shm_envelope {
        rt_envelope envelope;
        struct shm_link *link;
    } heads[RT_KINDS];
    uint64_t consumed[RT_KINDS];
    rt_request *receiving;
    uint64_t received;   /* bytes of its frame */
    bool messages_ended; /* the ring holds nothing more that can be delivered */
    uint64_t relay_loads;
} shm_link;

/* The argument of an RT_OP_CONTROL request. */
typedef struct shm_segment_query {
    uint64_t id;
    rt_segment **segment;
} shm_segment_query;

/* An address that came as a number, and may be another process's. */
static inline void *shm_pointer(uint64_t address) {
    return (void *)(uintptr_t)address;
}

/* listener.c */
rt_status rt_shm_listen(rt_transport *transport, char section[RT_SECTION_BYTES], void **listener);
void rt_shm_close(void *listener);
bool rt_shm_flush(void *listener, uint64_t sender);
void rt_shm_sender_died(shm_listener *listener, uint64_t sender);
void rt_shm_link_destroy(shm_link *link);

/* endpoint.c */
void rt_shm_connect(void *listener, rt_request *request, const char *section);
void rt_shm_halt(rt_endpoint *endpoint);
void rt_shm_disconnect(rt_endpoint *endpoint);
void rt_shm_ask(shm_endpoint *self, rt_request *request);
rt_status rt_shm_fail_gone(const shm_endpoint *self) __attribute__((cold));

/* sender.c and receiver.c: the two ends of a channel. Pumping returns whether anything moved, and
 * may destroy the link. */
void rt_shm_enqueue(shm_endpoint *self, rt_request *request);
bool rt_shm_sender_pump(shm_endpoint *self);
bool rt_shm_sender_arm(shm_endpoint *self);
bool rt_shm_receiver_pump(shm_link *link);
bool rt_shm_receiver_arm(shm_link *link);
void rt_shm_take(rt_envelope *envelope, rt_request *request);
void rt_shm_abandon(rt_request *request);

static inline void shm_ring_doorbell(int socket) {
    /* If the socket is full, the peer will wake anyway; if it is closed, its watch reports that. */
    if (socket >= 0)
        rt_shm_send(socket, (shm_packet){.kind = SHM_DOORBELL}, -1);
}

/* relay.c: fills the relay from the cursor, executes that batch, and copies out what it read. */
void rt_shm_relay_load(shm_relay *relay, const rt_transfer *transfer, rt_cursor *cursor);
rt_status rt_shm_relay_serve(shm_relay *relay);
void rt_shm_relay_unload(const shm_relay *relay, const rt_transfer *transfer, rt_cursor *cursor,
                         uint64_t end);

/* direct.c */
rt_status rt_shm_try_transfer(rt_endpoint *endpoint, const rt_transfer *transfer);
rt_status rt_shm_map(rt_endpoint *endpoint, const rt_remote *remote, void **pointer);

/* directory.c */
rt_status rt_shm_add_memory(rt_memory *memory, void **attachment);
rt_status rt_shm_remove_memory(rt_memory *memory, void *attachment);
uint64_t rt_shm_new_pin_tag(pid_t pid);
void rt_shm_clear_pins(uint64_t tag);

/* process_vm.c */

/* A random word that only this process holds, at this address: no forked child, and no successor
 * to its pid. Zero until the first call to rt_shm_make_nonce. */
extern _Atomic uint64_t rt_shm_nonce;
rt_status rt_shm_make_nonce(void);

#define SHM_VECTOR_BYTES ((size_t)1 << 30) /* in all: the kernel stops short of 2 GiB a call */

/* Moves entries 1 to `count`; entry 0 is overwritten, for the nonce. Fails as rt_cma_read does. */
rt_status rt_shm_move_private(shm_endpoint *self, struct iovec *local, struct iovec *remote,
                              size_t count, bool write);

#endif
