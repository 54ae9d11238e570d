/* The hardware's keys to registrations. A connection asks for each at its first use, and keeps it
 * until the owner revokes it. Where the provider `recalls_keys`, the owner must hear back, so an
 * idle key is released early: a peer that has stopped since then holds nobody up. */
#include "core/messages.h"

#include <stdlib.h>
#include <time.h>

#define MAX_UNANSWERED 1024
#define SWEEP_SECONDS 0.1
#define RECALL_SECONDS 2.0

static void send_key_frame(rt_connection *connection, rt_frame_type type, const uint64_t key[2]) {
    rt_output_send(connection, &(rt_frame){.type = type, .claim.key = {key[0], key[1]}});
}

/* ---- The peer's keys ---- */

static rt_rkey *find_rkey(rt_connection *connection, const uint64_t key[2]) {
    for (rt_entry *at = rt_table_find(&connection->rkeys, key[0]); at; at = rt_table_find_next(at))
        if (rt_same_key(RT_CONTAINER(at, rt_rkey, entry)->key, key))
            return RT_CONTAINER(at, rt_rkey, entry);
    return NULL;
}

static void destroy(rt_connection *connection, rt_rkey *rkey) {
    if (rkey->unpacked)
        connection->provider->free_key(rkey->unpacked);
    if (connection->provider->recalls_keys && !rkey->is_unknown)
        send_key_frame(connection, RT_FRAME_KEY_RELEASE, rkey->key);
    free(rkey);
}

static void forget(rt_connection *connection, rt_rkey *rkey) {
    rt_table_remove(&connection->rkeys, &rkey->entry);
    rkey->is_revoked = true;
    if (rkey->users == 0)
        destroy(connection, rkey);
}

void rt_rkey_release(rt_connection *connection, rt_rkey *rkey) {
    if (--rkey->users == 0 && rkey->is_revoked)
        destroy(connection, rkey);
}

static rt_status ask(rt_connection *connection, const uint64_t key[2]) {
    if (connection->unanswered_keys == MAX_UNANSWERED)
        return RT_PENDING;
    rt_rkey *rkey = malloc(sizeof *rkey);
    if (!rkey)
        return rt_fail(RT_OUT_OF_MEMORY, "no memory for a peer's key");
    *rkey = (rt_rkey){.key = {key[0], key[1]}};
    rt_table_add(&connection->rkeys, &rkey->entry, key[0]);
    connection->unanswered_keys++;
    send_key_frame(connection, RT_FRAME_KEY_QUERY, key);
    return RT_PENDING;
}

rt_status rt_rkey_get(rt_connection *connection, const uint64_t key[2], rt_rkey **rkey) {
    rt_rkey *found = *rkey = find_rkey(connection, key);
    if (!found || !found->is_answered)
        return found ? RT_PENDING : ask(connection, key);
    found->was_used = true;
    if (!found->is_unknown)
        return RT_OK;
    forget(connection, found);
    return rt_fail_key();
}

bool rt_rkey_prefetch(rt_connection *connection, const uint64_t key[2]) {
    if (connection->unanswered_keys == MAX_UNANSWERED)
        return false;
    return find_rkey(connection, key) || ask(connection, key) == RT_PENDING;
}

static void schedule_sweep(rt_connection *connection) {
    if (connection->provider->recalls_keys && connection->rkeys.count > 0 &&
        rt_list_empty(&connection->key_sweep.node))
        rt_timer_set(connection->transport, &connection->key_sweep, rt_deadline(SWEEP_SECONDS));
}

void rt_rkeys_sweep(rt_timer *key_sweep) {
    rt_connection *connection = RT_CONTAINER(key_sweep, rt_connection, key_sweep);
    RT_EACH_ENTRY(entry, &connection->rkeys) {
        rt_rkey *rkey = RT_CONTAINER(entry, rt_rkey, entry);
        bool is_idle = rkey->is_answered && !rkey->was_used && rkey->users == 0 &&
                       rt_list_empty(&connection->rdma_queue);
        rkey->was_used = false;
        if (is_idle)
            forget(connection, rkey);
    }
    schedule_sweep(connection);
}

rt_status rt_on_key(rt_connection *connection, const rt_frame *frame) {
    rt_rkey *rkey = find_rkey(connection, frame->claim.key);
    if (!rkey || rkey->is_answered)
        return rt_fail_protocol("a key that nobody asked for");
    connection->unanswered_keys--;
    rkey->is_answered = rkey->was_used = true;
    rkey->is_unknown = frame->value != RT_NO_CAUSE;
    rkey->region = (rt_region){frame->claim.address, frame->claim.bytes, (rt_access)frame->word};
    if (frame->count > 0)
        rkey->unpacked = connection->provider->unpack_key(connection, frame->header, frame->count);
    schedule_sweep(connection);
    rt_connection_schedule(connection);
    return RT_OK;
}

/* If the key is not held, its release is on the way. */
rt_status rt_on_key_revoke(rt_connection *connection, const rt_frame *frame) {
    rt_rkey *rkey = find_rkey(connection, frame->claim.key);
    if (!rkey || !rkey->is_answered)
        return RT_OK;
    if (rkey->users > 0 && connection->provider->revoke_key)
        connection->provider->revoke_key(connection, rkey->unpacked);
    forget(connection, rkey);
    return RT_OK;
}

/* ---- Our keys that the peer holds. Each keeps its registration from being freed. ---- */

typedef struct grant {
    rt_entry entry;
    rt_memory *memory;
    bool is_revoked;
} grant;

static grant *find_grant(rt_connection *connection, const uint64_t key[2]) {
    for (rt_entry *at = rt_table_find(&connection->grants, key[0]); at; at = rt_table_find_next(at))
        if (rt_same_key(RT_CONTAINER(at, grant, entry)->memory->key, key))
            return RT_CONTAINER(at, grant, entry);
    return NULL;
}

static void end_grant(rt_connection *connection, grant *ended) {
    rt_table_remove(&connection->grants, &ended->entry);
    ended->memory->grants--;
    free(ended);
}

static rt_status add_grant(rt_connection *connection, rt_memory *memory) {
    if (memory->is_own || find_grant(connection, memory->key))
        return RT_OK;
    grant *made = malloc(sizeof *made);
    if (!made)
        return rt_fail(RT_OUT_OF_MEMORY, "no memory to answer it");
    *made = (grant){.memory = memory};
    memory->grants++;
    rt_table_add(&connection->grants, &made->entry, memory->key[0]);
    return RT_OK;
}

rt_status rt_on_key_query(rt_connection *connection, const rt_frame *frame) {
    uint8_t packed[RT_MAX_PACKED_KEY];
    rt_frame answer = {
        .type = RT_FRAME_KEY, .value = RT_UNKNOWN_KEY, .claim = frame->claim, .header = packed};
    rt_memory *memory = rt_memory_pin_key(frame->claim.key);
    rt_status status = memory ? add_grant(connection, memory) : RT_OK;
    if (memory) {
        answer.value = RT_NO_CAUSE;
        answer.claim.address = memory->region.address;
        answer.claim.bytes = memory->region.bytes;
        answer.word = memory->region.access;
        if (status == RT_OK && connection->provider->pack_key &&
            memory->region.access != RT_ACCESS_LOCAL && memory->region.bytes > 0)
            answer.count = connection->provider->pack_key(connection, memory, packed);
        rt_memory_unpin(memory);
    }
    rt_output_send(connection, &answer);
    return status;
}

rt_status rt_on_key_release(rt_connection *connection, const rt_frame *frame) {
    grant *found = find_grant(connection, frame->claim.key);
    if (found)
        end_grant(connection, found);
    return RT_OK;
}

void rt_rkeys_free(rt_connection *connection) {
    RT_EACH_ENTRY(entry, &connection->rkeys) {
        forget(connection, RT_CONTAINER(entry, rt_rkey, entry));
    }
    RT_EACH_ENTRY(entry, &connection->grants) {
        end_grant(connection, RT_CONTAINER(entry, grant, entry));
    }
    rt_table_free(&connection->rkeys);
    rt_table_free(&connection->grants);
    rt_list_remove(&connection->key_sweep.node);
}

typedef struct recall {
    const rt_memory *memory;
    bool is_overdue;
} recall;

/* It polls, since it may run in a callback on the service thread. */
static bool revoke_in(rt_transport *transport, const void *argument) {
    const recall *wanted = argument;
    rt_poll(transport);
    RT_EACH_ENTRY(entry, &transport->connections) {
        rt_connection *connection = RT_CONTAINER(entry, rt_connection, entry);
        grant *found = find_grant(connection, wanted->memory->key);
        if (!found)
            continue;
        if (!found->is_revoked)
            send_key_frame(connection, RT_FRAME_KEY_REVOKE, wanted->memory->key);
        found->is_revoked = true;
        if (!connection->provider->recalls_keys)
            end_grant(connection, found);
        else if (wanted->is_overdue)
            rt_connection_fail(connection,
                               rt_fail(RT_PEER_FAILED,
                                       "it was cut off, since it kept a key for %g s after its "
                                       "memory was deregistered",
                                       RECALL_SECONDS));
    }
    return false;
}

void rt_keys_revoke(const rt_memory *memory) {
    for (int64_t deadline = memory->grants ? rt_deadline(RECALL_SECONDS) : 0; memory->grants;) {
        rt_service_any(revoke_in, &(recall){memory, rt_now() >= deadline});
        if (memory->grants)
            nanosleep(&(struct timespec){.tv_nsec = 50000}, NULL);
    }
}
