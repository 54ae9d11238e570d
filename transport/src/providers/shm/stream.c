/* A connection's stream: a ring of bytes each way. */
#include "shm.h"

#include <errno.h>
#include <string.h>

#define STALL_SECONDS 0.001

/* If the socket is full, the peer will wake anyway; if it is closed, its watch reports that. */
static void ring_doorbell(const shm_stream *stream) {
    rt_shm_send(stream->socket.fd, (shm_packet){.kind = SHM_DOORBELL}, -1);
}

static void wake_if_asleep(const shm_stream *stream, _Atomic uint32_t *is_asleep) {
    if (*is_asleep && atomic_exchange(is_asleep, false))
        ring_doorbell(stream);
}

static void urge_reader(shm_stream *stream) {
    if (stream->rung != stream->produced)
        ring_doorbell(stream);
    stream->rung = stream->produced;
}

/* A full ring holds up notifications and other endpoints too. So unless the reader's program comes
 * for its messages soon, its service thread must buffer them. */
static void check_stall(rt_timer *stall) {
    shm_stream *stream = RT_CONTAINER(stall, shm_stream, stall);
    if (stream->is_blocked && stream->produced == stream->stalled_at)
        urge_reader(stream);
}

void rt_shm_stream_attach(shm_stream *stream, rt_segment *segment) {
    shm_ring *rings = rt_segment_data(segment);
    stream->segment = segment;
    stream->out = &rings[!stream->connection->is_client];
    stream->in = &rings[stream->connection->is_client];
    stream->stall.fire = check_stall;
    rt_list_init(&stream->stall.node);
    rt_list_append(&stream->listener->streams, &stream->node);
}

void rt_shm_stream_close(shm_stream *stream) {
    if (stream->segment) {
        rt_list_remove(&stream->node);
        rt_list_remove(&stream->stall.node);
    }
    rt_segment_close(stream->segment);
    stream->segment = NULL;
}

static rt_status create_rings(shm_stream *stream) {
    rt_segment *segment;
    rt_status status = rt_segment_create(SHM_RINGS_BYTES, &segment);
    if (status != RT_OK)
        return status;
    shm_packet packet = {.kind = SHM_RINGS, .segment_id = rt_segment_id(segment)};
    int error = rt_shm_send(stream->socket.fd, packet, rt_segment_acquire_fd(packet.segment_id));
    rt_segment_release_fd();
    rt_segment_withdraw(segment);
    if (!error) {
        rt_shm_stream_attach(stream, segment);
        return RT_OK;
    }
    rt_segment_close(segment);
    if (error == EPIPE || error == ECONNRESET)
        return rt_fail(RT_PEER_FAILED, "it has exited or closed its transport");
    return rt_fail_errno(error, "cannot pass a ring to the peer");
}

/* Reads the reader's counter, which costs a cache miss, only if the last value shows too little. */
static size_t room_for(shm_stream *stream, size_t wanted) {
    if (stream->produced + wanted - stream->freed > SHM_RING_BYTES)
        stream->freed = stream->out->consumed;
    uint64_t used = stream->produced - stream->freed;
    return used < SHM_RING_BYTES ? rt_least(wanted, SHM_RING_BYTES - used) : 0;
}

static void publish(shm_stream *stream) {
    stream->out->produced = stream->produced;
    wake_if_asleep(stream, &stream->out->reader_is_asleep);
}

size_t rt_shm_stream_send(rt_connection *connection, const struct iovec *runs, size_t count,
                          unsigned flags) {
    shm_stream *stream = connection->state;
    rt_status status = stream->segment ? RT_OK : create_rings(stream);
    if (!stream->segment) {
        rt_connection_fail(connection, status);
        return 0;
    }
    uint64_t start = stream->produced, published = start;
    stream->is_blocked = false;
    for (size_t i = 0, done = 0; i < count && !stream->is_blocked;) {
        size_t at = stream->produced % SHM_RING_BYTES;
        size_t wanted =
            rt_least(rt_least(runs[i].iov_len - done, SHM_STEP_BYTES), SHM_RING_BYTES - at);
        size_t bytes = room_for(stream, wanted);
        memcpy(stream->out->data + at, (char *)runs[i].iov_base + done, bytes);
        stream->produced += bytes;
        stream->is_blocked = bytes < wanted;
        done += bytes;
        if (done == runs[i].iov_len) {
            i++;
            done = 0;
        }
        if (stream->produced - published >= SHM_STEP_BYTES) {
            published = stream->produced;
            publish(stream);
        }
    }
    if (stream->produced != published)
        publish(stream);
    if (flags & RT_SEND_URGENT)
        urge_reader(stream);
    return stream->produced - start;
}

static size_t unread(const shm_stream *stream) {
    return rt_least(stream->in->produced - stream->consumed, SHM_RING_BYTES);
}

bool rt_shm_stream_poll(shm_stream *stream, bool may_pause) {
    if (!stream->segment)
        return false;
    rt_connection *connection = stream->connection;
    if (stream->is_blocked && room_for(stream, 1))
        rt_connection_schedule(connection);
    uint64_t start = stream->consumed;
    for (size_t bytes; stream->consumed - start < SHM_RING_BYTES && (bytes = unread(stream));) {
        size_t at = stream->consumed % SHM_RING_BYTES;
        /* A whole short message must be seen at once, to go straight to a receive from anyone. */
        bytes = rt_least(rt_least(bytes, SHM_STEP_BYTES + 256), SHM_RING_BYTES - at);
        stream->consumed +=
            rt_connection_input(connection, stream->in->data + at, bytes, may_pause);
        stream->in->consumed = stream->consumed;
        wake_if_asleep(stream, &stream->in->writer_is_asleep);
        if (rt_input_should_pause(connection) && may_pause)
            break;
    }
    return stream->consumed != start;
}

/* Unless something awaits them, messages stay in the ring, which saves a copy and a wake-up. */
bool rt_shm_stream_arm(shm_stream *stream) {
    bool awaits = rt_transport_awaits_input(stream->listener->transport);
    if (awaits && !stream->in->reader_is_asleep)
        stream->in->reader_is_asleep = true;
    if (stream->is_blocked && !stream->out->writer_is_asleep)
        stream->out->writer_is_asleep = true;
    if (stream->is_blocked && stream->rung != stream->produced &&
        rt_list_empty(&stream->stall.node)) {
        stream->stalled_at = stream->produced;
        rt_timer_set(stream->listener->transport, &stream->stall, rt_deadline(STALL_SECONDS));
    }
    return !(awaits && unread(stream)) && !(stream->is_blocked && room_for(stream, 1));
}

void rt_shm_stream_end(shm_stream *stream) {
    rt_shm_stream_poll(stream, false);
    rt_connection_fail(stream->connection,
                       rt_fail(RT_PEER_FAILED, "it has exited or closed its transport"));
}
