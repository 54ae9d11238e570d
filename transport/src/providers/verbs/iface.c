#include "verbs.h"

#include "base/descriptor.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/mman.h>

#define COMPLETION_DEPTH 2047 /* NICs add one, and round up to a power of two */
#define MAX_BLOCK_BYTES ((size_t)64 << 10)
#define MIN_POOL_BYTES (2 * VERBS_FRAME_BYTES)
#define INLINE_BYTES 220 /* with its headers, this fills four of mlx5's 64-byte queue entries */

static size_t least(size_t one, size_t other) {
    return one < other ? one : other;
}

static rt_status open_completions(verbs_iface *iface) {
    const verbs_nic *nic = iface->nic;
    iface->comp_channel = rt_ibv.create_comp_channel(nic->context);
    if (!iface->comp_channel)
        return rt_fail_errno(errno, "cannot open a completion channel on %s", nic->name);
    int fd = iface->comp_channel->fd;
    rt_descriptor_adopt(fd);
    fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK);
    int depth = (int)least(COMPLETION_DEPTH, (size_t)nic->limits.max_cqe);
    /* The processes of a host should not all take their interrupts on one core. */
    uint64_t id = rt_transport_identity(iface->listener->transport)->id;
    int vectors = nic->context->num_comp_vectors;
    iface->completions = rt_ibv.create_cq(nic->context, depth, NULL, iface->comp_channel,
                                          vectors > 0 ? (int)(id % (unsigned)vectors) : 0);
    if (!iface->completions)
        return rt_verbs_fail_pinning(errno, nic, "create a completion queue");
    iface->max_sends = (size_t)depth;
    iface->watch.fd = fd;
    return rt_watch_add(iface->listener->transport, &iface->watch, EPOLLIN);
}

/* Returns an errno. */
static int pin_pool(verbs_iface *iface, size_t bytes) {
    char *pool = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pool == MAP_FAILED)
        return errno;
    madvise(pool, bytes, MADV_DONTFORK); /* or each fork would copy it */
    iface->pool_region =
        rt_ibv.reg_mr_at(iface->nic->domain, pool, bytes, (uintptr_t)pool, IBV_ACCESS_LOCAL_WRITE);
    if (!iface->pool_region) {
        int error = errno;
        munmap(pool, bytes);
        return error;
    }
    iface->pool = pool;
    iface->pool_bytes = bytes;
    return 0;
}

static rt_status open_pool(verbs_iface *iface, size_t most) {
    size_t bytes = MIN_POOL_BYTES;
    while (2 * bytes <= most)
        bytes *= 2;
    int error;
    while ((error = pin_pool(iface, bytes)) == ENOMEM && bytes > MIN_POOL_BYTES)
        bytes /= 2;
    if (!iface->pool)
        return rt_verbs_fail_pinning(error, iface->nic, "register a staging pool");

    size_t half = bytes / 2;
    iface->frame_count = least(half / VERBS_FRAME_BYTES, iface->max_sends / 2);
    iface->frame_count = least(iface->frame_count, (size_t)iface->nic->limits.max_srq_wr);
    iface->max_sends -= iface->frame_count;
    iface->block_bytes = VERBS_FRAME_BYTES;
    while (iface->block_bytes < MAX_BLOCK_BYTES && half / iface->block_bytes > 32)
        iface->block_bytes *= 2;
    iface->free_block_count = least(half / iface->block_bytes, VERBS_MAX_BLOCKS);
    for (size_t i = 0; i < iface->free_block_count; i++)
        iface->free_blocks[i] = iface->pool + half + i * iface->block_bytes;
    return RT_OK;
}

int rt_verbs_post_frames(verbs_iface *iface, const uint64_t *ids, size_t count) {
    struct ibv_sge frames[VERBS_BATCH];
    struct ibv_recv_wr receives[VERBS_BATCH], *refused;
    for (size_t i = 0; i < count; i++) {
        char *frame = iface->pool + (ids[i] & ~VERBS_RECEIVE_ID) * VERBS_FRAME_BYTES;
        frames[i] = (struct ibv_sge){(uintptr_t)frame, VERBS_FRAME_BYTES, iface->pool_region->lkey};
        receives[i] = (struct ibv_recv_wr){.wr_id = ids[i],
                                           .next = i + 1 < count ? &receives[i + 1] : NULL,
                                           .sg_list = &frames[i],
                                           .num_sge = 1};
    }
    return count > 0 ? ibv_post_srq_recv(iface->receives, receives, &refused) : 0;
}

static rt_status open_receives(verbs_iface *iface) {
    struct ibv_srq_init_attr shape = {
        .attr = {.max_wr = (uint32_t)iface->frame_count, .max_sge = 1}};
    iface->receives = rt_ibv.create_srq(iface->nic->domain, &shape);
    if (!iface->receives)
        return rt_verbs_fail_pinning(errno, iface->nic, "create a shared receive queue");
    for (uint64_t frame = 0; frame < iface->frame_count; frame++) {
        int error = rt_verbs_post_frames(iface, &(uint64_t){VERBS_RECEIVE_ID | frame}, 1);
        if (error != 0)
            return rt_fail_errno(error, "cannot post a receive on %s", iface->nic->name);
    }
    return RT_OK;
}

rt_status rt_verbs_iface_open(verbs_listener *listener, unsigned nic, size_t pool_bytes,
                              verbs_iface **iface) {
    verbs_iface *made = calloc(1, sizeof *made);
    if (!made)
        return rt_fail(RT_OUT_OF_MEMORY, "no memory for a NIC's queues");
    made->listener = listener;
    made->nic = rt_verbs_nic(nic);
    made->inline_bytes = INLINE_BYTES;
    made->watch = (rt_watch){-1, rt_verbs_iface_wake};
    for (size_t i = 0; i < VERBS_QP_BUCKETS; i++)
        rt_list_init(&made->queue_pairs[i]);
    rt_status status = rt_verbs_nic_address(made->nic, rt_transport_settings(listener->transport),
                                            &made->port, &made->gid_index);
    if (status == RT_OK)
        status = open_completions(made);
    if (status == RT_OK)
        status = open_pool(made, pool_bytes);
    if (status == RT_OK)
        status = open_receives(made);
    if (status != RT_OK) {
        rt_verbs_iface_close(made);
        return status;
    }
    rt_log(RT_LOG_INFO, "verbs uses %s:%u, with GID %u, an MTU of %u and a pool of %zu KiB",
           made->nic->name, made->nic->port_number, made->gid_index, 128U << made->port.mtu,
           made->pool_bytes >> 10);
    *iface = made;
    return RT_OK;
}

void rt_verbs_iface_close(verbs_iface *iface) {
    rt_watch_remove(iface->listener->transport, &iface->watch);
    if (iface->receives)
        rt_ibv.destroy_srq(iface->receives);
    if (iface->completions)
        rt_ibv.destroy_cq(iface->completions);
    if (iface->comp_channel) {
        rt_descriptor_disown(iface->comp_channel->fd);
        rt_ibv.destroy_comp_channel(iface->comp_channel);
    }
    if (iface->pool) {
        rt_ibv.dereg_mr(iface->pool_region);
        munmap(iface->pool, iface->pool_bytes);
    }
    free(iface);
}
