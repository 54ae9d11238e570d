/* What trainers show to servers, and what servers send to trainer 0. A change here, or in the
 * manifest, changes MC_SYNC_VERSION. */
#ifndef MC_APPS_SYNC_WIRE_H
#define MC_APPS_SYNC_WIRE_H

#include "apps/shard/digest.h"
#include "leaves/util/error.h"
#include "leaves/util/hash.h"

#include <stdatomic.h>

#define MC_SYNC_VERSION 3
#define MC_SNAPSHOTS 2
#define MC_REPLY_SLOTS 1024
#define MC_MAX_DELTAS 16

#define MC_LEASE_NS INT64_C(2000000000)    /* a lease that is not renewed expires after this */
#define MC_HEARTBEAT_NS INT64_C(100000000) /* between renewals */

typedef enum mc_lease_request_kind {
    MC_LEASE_ACQUIRE,
    MC_LEASE_RENEW,
    MC_LEASE_RELEASE
} mc_lease_request_kind;

typedef struct mc_lease_request {
    uint64_t kind;
    uint64_t ticket; /* random, for each attempt at a pull */
    uint64_t min_version;
    uint64_t wants_deltas; /* of the next MC_MAX_DELTAS versions */
} mc_lease_request;

typedef enum mc_lease_reply_kind {
    MC_NOT_PUBLISHED = 1,
    MC_QUEUED,
    MC_GRANTED,
    MC_TRAINERS_FAILED /* see the status region's error */
} mc_lease_reply_kind;

typedef struct mc_lease_reply {
    uint64_t ticket, kind;
    uint64_t version; /* the newest */
    uint64_t snapshot;
    uint64_t serial;   /* new each time, so that a server can tell that trainer 0 still runs */
    uint64_t checksum; /* it may be read while it is being written */
} mc_lease_reply;

static inline uint64_t mc_reply_checksum(const mc_lease_reply *reply) {
    uint64_t hash = mc_hash_word(mc_hash_word(MC_HASH_START, reply->ticket), reply->kind);
    hash = mc_hash_word(mc_hash_word(hash, reply->version), reply->snapshot);
    return mc_hash_word(hash, reply->serial);
}

typedef struct mc_delta_record {
    uint64_t from, to; /* versions; 0 if there is no such delta */
    uint64_t position; /* of its indices, counted over all laps of the ring */
} mc_delta_record;

/* What a trainer's history holds, the newest first. */
typedef struct mc_delta_list {
    rt_remote ring;
    mc_delta_record records[MC_MAX_DELTAS];
    uint64_t checksum; /* it may be read while it is being written */
} mc_delta_list;

static inline uint64_t mc_list_checksum(const mc_delta_list *list) {
    return mc_digest_bytes(0, list, offsetof(mc_delta_list, checksum));
}

static inline bool mc_is_overwritten(const mc_delta_list *list, const mc_delta_record *record,
                                     uint64_t written) {
    return written - record->position > list->ring.bytes;
}

typedef struct mc_status_region {
    /* The version in each snapshot; 0 while it is being written. A server that finds its version
     * here after reading has read that version whole, whatever became of its lease. */
    _Atomic uint64_t versions[MC_SNAPSHOTS];

    mc_delta_list deltas;
    _Atomic uint64_t history_written; /* it grows before the bytes are written */

    /* On trainer 0. Two tickets may overwrite one slot; each server then asks again. */
    mc_lease_reply replies[MC_REPLY_SLOTS];
    mc_error error;
} mc_status_region;

/* How to reach a trainer. */
typedef struct mc_trainer_info {
    uint64_t host;
    rt_remote status_region, snapshots[MC_SNAPSHOTS];
    char address[RT_MAX_ADDRESS];
} mc_trainer_info;

/* A publisher's address is this, the manifest's rt_remote in hexadecimal, and trainer 0's address.
 */
#define MC_SYNC_PREFIX "weights:"
#define MC_SYNC_ADDRESS_HEAD (sizeof MC_SYNC_PREFIX - 1 + (size_t)2 * RT_REMOTE_BYTES)

#endif
