/* What the shm provider exports to comms, which loads and stores shared memory directly. Every
 * endpoint here is on the shm path. For a peer in this very process, pointers are the owner's own,
 * so that a race detector sees both sides. */
#ifndef RT_HOST_H
#define RT_HOST_H

#include <rt/base.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A segment is a zeroed memfd of its own, whose pages appear when first touched. It lives until the
 * last process unmaps it, even if its creator has gone. */
typedef struct rt_segment rt_segment;

/* Creates a segment and exports it to this process's peers, under a random id. */
rt_status rt_segment_create(size_t bytes, rt_segment **segment);

/* The same under an id that the caller has derived, which no other segment of this host may have.
 */
rt_status rt_segment_create_as(uint64_t id, size_t bytes, rt_segment **segment);

/* Maps a segment that `owner` exports. Fails with RT_ACCESS_DENIED if it exports none by that
 * id. */
rt_status rt_segment_open(rt_endpoint *owner, uint64_t id, int64_t deadline, rt_segment **segment);

/* Stops exporting the segment, which frees a descriptor. Existing mappings stay valid. */
void rt_segment_withdraw(rt_segment *segment);

/* Releases one create or open. In the creator, it also withdraws the segment. NULL is fine. */
void rt_segment_close(rt_segment *segment);

uint64_t rt_segment_id(const rt_segment *segment);
void *rt_segment_data(const rt_segment *segment);
size_t rt_segment_bytes(const rt_segment *segment);

/* rt_alloc carves its buffers out of one memfd a process, the arena, which peers receive when they
 * connect. So an offset names a buffer, and reaching it needs no help from its owner. */

/* Whether the bytes lie in this process's arena, and at which offset. Takes no lock. */
bool rt_arena_find(const void *data, size_t bytes, uint64_t *offset);

/* Where the bytes at `offset` of the peer's arena appear in this process. The pointer can be read
 * until the endpoint is released, even once the owner has freed the buffer or died. It takes no
 * lock and makes no system call, except on the first access to a part of the arena. */
rt_status rt_arena_reach(rt_endpoint *peer, uint64_t offset, size_t bytes, void **pointer);

/* The arena starts with an area for words that peers read and write, even once its owner has died.
 * It is zeroed at first, and lasts as long as the process. A peer's is mapped on first use, once
 * that peer has asked for its own, and stays until the endpoint is released. */
#define RT_AREA_BYTES 4096
rt_status rt_own_area(void **area);
rt_status rt_peer_area(rt_endpoint *peer, void **area);

/* Copies from any address of the peer with process_vm_readv, making sure that it is still the same
 * process. RT_NOT_SUPPORTED: the system refuses, which is remembered for the endpoint, and logged
 * once a process at level info. RT_OUT_OF_RANGE: these pages cannot be read that way.
 * RT_PEER_FAILED: the peer is gone. */
rt_status rt_cma_read(rt_endpoint *peer, void *to, uint64_t address, size_t bytes);

/* ---- Attaching: a cheaper way to a process in the same pid namespace ---- */

/* One of a process's open files. */
typedef struct rt_file_ref {
    uint64_t inode;
    uint32_t device;
    int32_t fd;
} rt_file_ref;

typedef struct rt_process_ref {
    int32_t pid;
    uint32_t pid_namespace; /* 0 if this process can neither attach nor be attached to */
    rt_file_ref arena;
    uint64_t nonce, nonce_address;
} rt_process_ref;

/* Once this process has bound a transport with shm. */
rt_process_ref rt_own_process_ref(void);

/* For a segment that this process exports. */
rt_file_ref rt_segment_ref(const rt_segment *segment);

static inline bool rt_may_attach(const rt_process_ref *own, const rt_process_ref *other) {
    return own->pid_namespace && own->pid_namespace == other->pid_namespace &&
           own->pid != other->pid;
}

/* As rt_connect and rt_segment_open, where rt_may_attach. They never wait for the peer. After any
 * failure, take the usual way, which also finds the cause.
 *
 * The endpoint serves only rt_segment_attach, rt_peer_area, rt_arena_reach, rt_cma_read and rt_map.
 * It breaks when the process ends, but not when that closes its transport or calls exec(). */
rt_status rt_attach(rt_transport *transport, const char *address, const rt_process_ref *process,
                    rt_endpoint **peer);
rt_status rt_segment_attach(rt_endpoint *owner, uint64_t id, const rt_file_ref *ref,
                            rt_segment **segment);

#ifdef __cplusplus
}
#endif

#endif
