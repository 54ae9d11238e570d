/* A provider whose stream and RDMA move only when a target says so, between two transports that
 * have no service thread. So every run is the same, and the message layer's hardware path runs. */
#ifndef FUZZ_PROVIDER_H
#define FUZZ_PROVIDER_H

#include "fuzz.h"

#include "core/core.h"
#include "core/registry.h"

#define STREAM_BYTES 50000

typedef enum hardware {
    NO_RDMA,
    READS_AND_WRITES,
    OWN_RENDEZVOUS,
    HARDWARE_KINDS
} hardware;

static struct side {
    rt_transport *transport;
    rt_connection *connection; /* NULL once halted */
    rt_list work;
    size_t work_count, unread; /* of what this side has sent */
    uint64_t delivered;
    uint8_t stream[STREAM_BYTES];
} sides[2];

static hardware chosen_hardware;

static inline struct side *other_of(const struct side *side) {
    return &sides[side == sides];
}

static inline void attach(struct side *side, rt_connection *connection) {
    side->connection = connection;
    side->work_count = side->unread = side->delivered = 0;
    rt_list_init(&side->work);
    connection->state = side;
    connection->can_read = connection->can_write = chosen_hardware != NO_RDMA;
    connection->pool_bytes = 128 << 10;
    connection->bulk_bytes = chosen_hardware == OWN_RENDEZVOUS;
    rt_connection_ready(connection);
}

/* Only the first side connects, and only once a run. */
static inline rt_status fake_connect(rt_connection *connection, const char *section) {
    (void)section;
    if (connection->transport != sides[0].transport || sides[1].connection)
        return rt_fail(RT_PEER_FAILED, "no second connection");
    const rt_identity *own = rt_transport_identity(connection->transport);
    rt_connection *accepted;
    REQUIRE(rt_connection_accept(sides[1].transport, RT_PROVIDER_TCP, own->id,
                                 rt_connection_proof(own, connection->peer.id),
                                 &accepted) == RT_OK);
    attach(&sides[1], accepted);
    attach(&sides[0], connection);
    return RT_OK;
}

static inline void fake_halt(rt_connection *connection) {
    struct side *side = connection->state;
    if (side) {
        side->connection = NULL;
        rt_list_init(&side->work);
    }
}

static inline size_t fake_send(rt_connection *connection, const struct iovec *runs, size_t count,
                               unsigned flags) {
    (void)flags;
    struct side *side = connection->state;
    size_t before = side->unread;
    for (size_t i = 0; i < count; i++) {
        size_t room = STREAM_BYTES - side->unread;
        size_t bytes = runs[i].iov_len < room ? runs[i].iov_len : room;
        memcpy(side->stream + side->unread, runs[i].iov_base, bytes);
        side->unread += bytes;
    }
    return side->unread - before;
}

static inline rt_status fake_post(rt_connection *connection, rt_work *work) {
    struct side *side = connection->state;
    bool is_one_sided = work->kind == RT_WORK_READ || work->kind == RT_WORK_WRITE;
    if (is_one_sided && side->work_count >= 4)
        return RT_PENDING;
    if (is_one_sided && work->bytes > 30000)
        work->bytes = 30000;
    side->work_count += is_one_sided;
    rt_list_append(&side->work, &work->node);
    return RT_OK;
}

static inline void forget(struct side *side, rt_work *work) {
    side->work_count -= work->kind == RT_WORK_READ || work->kind == RT_WORK_WRITE;
    rt_list_remove(&work->node);
}

static inline bool fake_cancel(rt_connection *connection, rt_work *work) {
    forget(connection->state, work);
    return true;
}

static inline size_t fake_pack_key(rt_connection *connection, rt_memory *memory, uint8_t *packed) {
    (void)connection;
    memcpy(packed, memory->key, sizeof memory->key);
    return sizeof memory->key;
}

static inline void *fake_unpack_key(rt_connection *connection, const uint8_t *packed,
                                    size_t bytes) {
    (void)connection;
    return bytes == sizeof(uint64_t[2]) ? memcpy(malloc(bytes), packed, bytes) : NULL;
}

static inline void fake_commit(rt_connection *connection) {
    (void)connection;
}

static inline bool fake_poll(void *listener) {
    (void)listener;
    return false;
}

static inline bool fake_arm(void *listener) {
    return !fake_poll(listener);
}

static inline void ignore_message(void *context, const rt_message *message) {
    (void)context, (void)message;
}

static inline void open_sides(void) {
    static const rt_provider_ops fake = {.id = RT_PROVIDER_TCP,
                                         .confirms_delivery = true,
                                         .has_rendezvous = true,
                                         .connect = fake_connect,
                                         .halt = fake_halt,
                                         .send = fake_send,
                                         .poll = fake_poll,
                                         .arm = fake_arm,
                                         .post = fake_post,
                                         .commit = fake_commit,
                                         .cancel = fake_cancel,
                                         .pack_key = fake_pack_key,
                                         .unpack_key = fake_unpack_key,
                                         .free_key = free};
    setenv("MESHCOMMS_SOCKET_IFNAME", "lo", 1);
    setenv("MESHCOMMS_LOG", "off", 1);
    static void *listeners[2]; /* of tcp, which the leak checker must still find */
    for (struct side *side = sides; side < sides + 2; side++) {
        rt_options options = {.size = sizeof options, .providers = RT_PROVIDER_TCP};
        REQUIRE(rt_bind(&options, &side->transport) == RT_OK);
        rt_service_remove(side->transport);
        listeners[side - sides] = side->transport->paths[0].listener;
        side->transport->paths[0].provider = &fake;
        rt_set_handler(side->transport, ignore_message, listeners);
    }
}

static inline void feed(struct side *side, const void *data, size_t bytes) {
    rt_lock(side->transport);
    if (side->connection)
        rt_connection_input(side->connection, data, bytes, false);
    rt_unlock(side->transport);
}

/* Takes bytes out of the side's stream, and returns their number. `to` is NULL to lose them. */
static inline size_t carry(struct side *side, struct side *to, size_t most) {
    size_t bytes = side->unread < most ? side->unread : most;
    if (to)
        feed(to, side->stream, bytes);
    side->unread -= bytes;
    memmove(side->stream, side->stream + bytes, side->unread);
    rt_lock(side->transport);
    if (side->connection) {
        rt_connection_delivered(side->connection, side->delivered += bytes);
        rt_connection_schedule(side->connection);
    }
    rt_unlock(side->transport);
    return bytes;
}

static inline void end_work(struct side *side, rt_work *work, rt_status status) {
    rt_lock(side->transport);
    forget(side, work);
    rt_work_done(work, status);
    rt_unlock(side->transport);
}

static inline bool try_work(struct side *side, rt_work *work) {
    if (work->kind == RT_WORK_READ || work->kind == RT_WORK_WRITE) {
        bool write = work->kind == RT_WORK_WRITE;
        char *remote = (char *)(uintptr_t)work->remote;
        rt_memory *memory;
        rt_status status = rt_memory_pin(work->rkey, work->remote, work->bytes, write, &memory);
        if (status == RT_OK) {
            memmove(write ? remote : work->local, write ? work->local : remote, work->bytes);
            rt_memory_unpin(memory);
        }
        end_work(side, work, status);
        return true;
    }
    RT_EACH(node, &other_of(side)->work) {
        rt_work *send = RT_CONTAINER(node, rt_work, node);
        if (work->kind == RT_WORK_RECEIVE && send->kind == RT_WORK_SEND &&
            send->remote == work->remote) {
            REQUIRE(send->bytes == work->bytes);
            memcpy(work->local, send->local, work->bytes);
            end_work(other_of(side), send, RT_OK);
            end_work(side, work, RT_OK);
            return true;
        }
    }
    return false;
}

/* Carries out one piece of work, from the `skipped`th on. */
static inline bool do_work(struct side *side, size_t skipped) {
    RT_EACH(node, &side->work) {
        if (skipped > 0)
            skipped--;
        else if (try_work(side, RT_CONTAINER(node, rt_work, node)))
            return true;
    }
    return false;
}

static inline void cut(struct side *side) {
    rt_lock(side->transport);
    if (side->connection)
        rt_connection_fail(side->connection, rt_fail(RT_PEER_FAILED, "it was cut"));
    rt_unlock(side->transport);
}

/* Once the connection is cut and every endpoint released, only whole messages may remain. */
static inline void require_empty(struct side *side) {
    rt_transport *transport = side->transport;
    rt_lock(transport);
    rt_match_free(&transport->matcher);
    rt_unlock(transport);
    REQUIRE(rt_list_empty(&transport->pending) && rt_list_empty(&transport->endpoints) &&
            rt_list_empty(&transport->released_endpoints));
    REQUIRE(transport->connections.count == 0 && transport->channels.count == 0);
}

static inline rt_memory *expose(void *buffer, size_t bytes, rt_access access) {
    rt_memory *memory;
    rt_memory_options options = {.size = sizeof options, .access = access};
    REQUIRE(rt_register(buffer, bytes, &options, &memory) == RT_OK);
    return memory;
}

#endif
