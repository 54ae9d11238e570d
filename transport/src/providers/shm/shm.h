/* The shm provider. A socket carries the handshake, descriptors and wake-ups; data goes through
 * the peer's arena, process_vm_readv and process_vm_writev, or a ring. */
#ifndef RT_SHM_H
#define RT_SHM_H

#include "base/descriptor.h"
#include "memory/segment.h"
#include "wire.h"

#include <sys/epoll.h>
#include <sys/uio.h>

#define SHM_SECTION_LENGTH 16
#define SHM_ATTACHED_SECTION "attached" /* a connection with no socket: see attach.c */
#define SHM_PACKET_BATCH 64

typedef struct shm_listener {
    rt_transport *transport;
    rt_watch socket;
    rt_timer resume; /* resumes accepting, after running out of descriptors */
    bool warned;
    rt_list links;
    rt_list streams; /* those with rings */
} shm_listener;

/* What both ends of a connection have. */
typedef struct shm_stream {
    rt_connection *connection; /* NULL until a link's handshake */
    shm_listener *listener;
    rt_watch socket;
    rt_list node;
    rt_segment *segment;
    shm_ring *out, *in;
    uint64_t produced, freed; /* of `out`; the second as last seen */
    uint64_t consumed;
    uint64_t rung; /* `produced` when the reader was last told to read on */
    bool is_blocked;
    rt_timer stall;      /* runs while `out` is full */
    uint64_t stalled_at; /* `produced` when that was set */
} shm_stream;

/* The connecting side. */
typedef struct shm_client {
    shm_stream stream;

    /* Constant once connected, and read without the lock. */
    rt_arena *arena; /* the peer's: `mapping`, or this process's own */
    uint64_t pin_tag;
    bool in_process;
    pid_t pid;
    uint64_t nonce, nonce_address;
    _Atomic bool refused[2]; /* process_vm_readv, process_vm_writev */
    rt_arena mapping;

    char socket_name[sizeof SHM_SOCKET_PREFIX + SHM_SECTION_LENGTH];
    rt_watch process;
    rt_list queries; /* requests for the peer's listener, asked one at a time */
    bool awaits_answer;
    rt_timer retry;
} shm_client;

/* The listening side. */
typedef struct shm_link {
    shm_stream stream;
    rt_list node;
    rt_timer handshake_timer;
    uint64_t pin_tag;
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
void rt_shm_sender_died(shm_listener *listener, uint64_t sender);
void rt_shm_link_destroy(shm_link *link);

/* client.c */
rt_status rt_shm_connect(rt_connection *connection, const char *section);
rt_status rt_shm_watch_process(shm_client *self); /* whose `pid` is set */
void rt_shm_client_halt(shm_client *self);
void rt_shm_disconnect(rt_connection *connection);
void rt_shm_ask(rt_request *request);
rt_status rt_shm_fail_gone(const shm_client *self) __attribute__((cold));

static inline shm_client *shm_client_of(const rt_endpoint *endpoint) {
    return endpoint->state;
}

/* stream.c */
void rt_shm_stream_attach(shm_stream *stream, rt_segment *segment);
void rt_shm_stream_close(shm_stream *stream);
size_t rt_shm_stream_send(rt_connection *connection, const struct iovec *runs, size_t count,
                          unsigned flags);

/* Returns whether anything moved. */
bool rt_shm_stream_poll(shm_stream *stream, bool may_pause);
bool rt_shm_stream_arm(shm_stream *stream);

/* The peer has gone: passes on what it left in the ring, and fails the connection. */
void rt_shm_stream_end(shm_stream *stream);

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
rt_status rt_shm_move_private(shm_client *self, struct iovec *local, struct iovec *remote,
                              size_t count, bool write);

#endif
