/* All that two processes share: packets, the directory of registrations, and rings.
 * Any change here needs a new RT_WIRE_VERSION. */
#ifndef RT_SHM_WIRE_H
#define RT_SHM_WIRE_H

#include "core/registry.h"
#include "memory/arena.h"

#include <rt/host.h>

#include <stdalign.h>

/* ---- Packets, on a SOCK_SEQPACKET socket ---- */

#define SHM_SOCKET_PREFIX "meshcomms-shm-"
#define SHM_MAGIC 0x6d687372U

typedef enum shm_packet_kind {
    SHM_HELLO = 1, /* the reply has the same kind, and the arena's descriptor */
    SHM_SEGMENT,   /* the reply has the same kind, and the segment's descriptor */
    SHM_RINGS,     /* brings the descriptor of the connection's rings */
    SHM_DOORBELL   /* look at the rings */
} shm_packet_kind;

typedef struct shm_packet {
    uint32_t magic, version; /* stay here in every version */
    uint32_t kind;
    uint32_t status; /* of an answer; RT_PENDING means "ask again soon" */
    union {
        struct {
            rt_identity listener;
            uint64_t sender;
        } hello;
        struct {
            uint64_t nonce, nonce_address;
            uint64_t pin_tag;
        } welcome;
        uint64_t segment_id;
    };
} shm_packet;

/* Attaches `fd` unless it is negative. Returns 0 or an errno value. */
int rt_shm_send(int socket, shm_packet packet, int fd);

/* RT_PENDING: there is none. RT_PEER_FAILED: there will be none. RT_MISMATCH: another version's.
 * RT_INVALID_ARGUMENT: not a packet. *fd is -1 or the caller's. */
rt_status rt_shm_receive(int socket, shm_packet *packet, int *fd);

/* ---- The directory, at the start of the arena ---- */

/* A registration, which peers check without their owner's help. */
typedef struct shm_region {
    alignas(64) _Atomic uint64_t key[2]; /* key[0] is set last, and is zero once revoked */
    _Atomic uint64_t address, bytes;
    _Atomic uint64_t arena_offset; /* zero for private memory */
    _Atomic uint32_t access;
} shm_region;

/* A writer holds a pin while it copies, and the owner waits for it before the memory is reused. A
 * pin is the writer's tag with the entry's slot in its low bits. A tag is the writer's pid as the
 * owner sees it (22 bits, perhaps 0), above a non-zero number for the connection (23 bits). */
#define SHM_PINS 2048
#define SHM_PID_SHIFT 42

struct rt_directory {
    char area[RT_AREA_BYTES];
    _Atomic uint64_t pins[SHM_PINS];
    shm_region regions[RT_SLOTS];
};

_Static_assert(sizeof(rt_directory) <= RT_DIRECTORY_BYTES, "the directory must fit");

/* ---- Rings: one segment a connection, which its client makes when it first sends ---- */

#define SHM_RING_BYTES ((size_t)256 << 10)
#define SHM_STEP_BYTES ((size_t)32 << 10) /* so that the two copies of a long message overlap */

/* A side that stops polling sets its word and then looks again; the other publishes and then reads
 * that word. All four are sequentially consistent, so one of the two notices. */
typedef struct shm_ring {
    alignas(128) _Atomic uint32_t reader_is_asleep, writer_is_asleep;
    alignas(128) _Atomic uint64_t produced;
    alignas(128) _Atomic uint64_t consumed;
    alignas(128) char data[SHM_RING_BYTES];
} shm_ring;

#define SHM_RINGS_BYTES (2 * sizeof(shm_ring)) /* the client writes the first */

#endif
