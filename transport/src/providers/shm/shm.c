/* The shm provider's table, and what <rt/host.h> asks of its endpoints. */
#include "shm.h"

static rt_status check(void) {
    return RT_OK;
}

static void halt(rt_connection *connection) {
    if (!connection->state)
        return;
    if (connection->is_client)
        rt_shm_client_halt(connection->state);
    else
        rt_shm_link_destroy(connection->state);
}

static bool poll_streams(void *state) {
    shm_listener *listener = state;
    bool moved = false;
    RT_EACH(node, &listener->streams) {
        moved |= rt_shm_stream_poll(RT_CONTAINER(node, shm_stream, node), true);
    }
    return moved;
}

static bool arm_streams(void *state) {
    shm_listener *listener = state;
    bool idle = true;
    RT_EACH(node, &listener->streams) {
        idle &= rt_shm_stream_arm(RT_CONTAINER(node, shm_stream, node));
    }
    return idle;
}

const rt_provider_ops rt_shm_provider = {
    .id = RT_PROVIDER_SHM,
    .is_one_way = true,
    .copies_output = true,
    .check = check,
    .listen = rt_shm_listen,
    .close = rt_shm_close,
    .connect = rt_shm_connect,
    .halt = halt,
    .disconnect = rt_shm_disconnect,
    .send = rt_shm_stream_send,
    .poll = poll_streams,
    .arm = arm_streams,
    .add_memory = rt_shm_add_memory,
    .remove_memory = rt_shm_remove_memory,
    .try_transfer = rt_shm_try_transfer,
    .map = rt_shm_map,
    .control = rt_shm_ask,
};

static inline rt_status check_local(const rt_endpoint *peer) {
    if (peer->generation != rt_fork_generation)
        return rt_fail_inherited("endpoint");
    if (peer->provider != &rt_shm_provider)
        return rt_fail(RT_NOT_SUPPORTED, "sharing memory needs the shm path, not %s",
                       rt_provider_name(peer->provider->id));
    return RT_OK;
}

rt_status rt_segment_open(rt_endpoint *owner, uint64_t id, int64_t deadline, rt_segment **segment) {
    *segment = NULL;
    rt_status status = check_local(owner);
    return status == RT_OK ? rt_control(owner, &(shm_segment_query){id, segment}, deadline)
                           : status;
}

rt_status rt_arena_reach(rt_endpoint *peer, uint64_t offset, size_t bytes, void **pointer) {
    rt_status status = check_local(peer);
    if (status != RT_OK)
        return status;
    rt_arena *arena = shm_client_of(peer)->arena;
    *pointer = rt_arena_mapped(arena, offset, bytes);
    return *pointer ? RT_OK : rt_arena_map(arena, offset, bytes, pointer);
}

rt_status rt_peer_area(rt_endpoint *peer, void **area) {
    rt_status status = check_local(peer);
    return status == RT_OK ? rt_arena_map_area(shm_client_of(peer)->arena, area) : status;
}

rt_status rt_cma_read(rt_endpoint *peer, void *to, uint64_t address, size_t bytes) {
    rt_status status = check_local(peer);
    for (size_t at = 0; status == RT_OK && at < bytes; at += SHM_VECTOR_BYTES) {
        size_t step = bytes - at < SHM_VECTOR_BYTES ? bytes - at : SHM_VECTOR_BYTES;
        struct iovec local[2] = {[1] = {(char *)to + at, step}};
        struct iovec remote[2] = {[1] = {shm_pointer(address + at), step}};
        status = rt_shm_move_private(shm_client_of(peer), local, remote, 1, false);
    }
    return status;
}
