/* What trainers show to servers, and what servers send to trainer 0. A change here, or in the
 * manifest, changes MC_SYNC_VERSION. */
#ifndef MC_APPS_SYNC_WIRE_H
#define MC_APPS_SYNC_WIRE_H

#include "leaves/util/error.h"
#include "leaves/util/hash.h"

#include <stdatomic.h>

#define MC_SYNC_VERSION 2
#define MC_SNAPSHOTS 2
#define MC_ANSWERS 1024

#define MC_LEASE_NS INT64_C(2000000000)    /* a server that is silent this long loses its place */
#define MC_HEARTBEAT_NS INT64_C(100000000) /* so it speaks this often */

typedef enum mc_plea_kind {
    MC_PLEA_WANT,
    MC_PLEA_RENEW,
    MC_PLEA_DONE
} mc_plea_kind;

typedef struct mc_plea {
    uint64_t kind;
    uint64_t ticket; /* random, for each attempt at a pull */
    uint64_t min_version;
} mc_plea;

typedef enum mc_answer_kind {
    MC_NOT_PUBLISHED = 1,
    MC_QUEUED,
    MC_GRANTED,
    MC_TRAINERS_FAILED /* see the noticeboard's error */
} mc_answer_kind;

typedef struct mc_answer {
    uint64_t ticket, kind;
    uint64_t version; /* the newest */
    uint64_t snapshot;
    uint64_t serial; /* new each time, so that a server can tell that trainer 0 still runs */
    uint64_t seal;   /* it may be read while it is being written */
} mc_answer;

static inline uint64_t mc_seal_of(const mc_answer *answer) {
    uint64_t hash = mc_hash_word(mc_hash_word(MC_HASH_START, answer->ticket), answer->kind);
    hash = mc_hash_word(mc_hash_word(hash, answer->version), answer->snapshot);
    return mc_hash_word(hash, answer->serial);
}

typedef struct mc_noticeboard {
    /* The version in each snapshot; 0 while it is being written. A server that finds its version
     * here after reading has read that version whole, whatever became of its lease. */
    _Atomic uint64_t versions[MC_SNAPSHOTS];

    /* On trainer 0. Tickets that share a place take turns in it, since servers ask again. */
    mc_answer answers[MC_ANSWERS];
    mc_error error;
} mc_noticeboard;

/* How to reach a trainer. */
typedef struct mc_trainer_card {
    uint64_t host;
    rt_remote noticeboard, snapshots[MC_SNAPSHOTS];
    char address[RT_MAX_ADDRESS];
} mc_trainer_card;

/* A publisher's address is this, the manifest's rt_remote in hexadecimal, and trainer 0's address.
 */
#define MC_SYNC_PREFIX "weights:"
#define MC_SYNC_ADDRESS_HEAD (sizeof MC_SYNC_PREFIX - 1 + (size_t)2 * RT_REMOTE_BYTES)

#endif
