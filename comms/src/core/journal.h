/* What a rank has recently done, for its peers to compare when a call does not finish. */
#ifndef MC_CORE_JOURNAL_H
#define MC_CORE_JOURNAL_H

#include "leaves/types/signature.h"

#include <inttypes.h>
#include <stdatomic.h>

#define MC_HISTORY 128
#define MC_SHOWN_PEERS 8
#define MC_ALL_PEERS UINT16_MAX

/* Calls are numbered from just below 2^32, so that the 32-bit copies of the number wrap early in
 * every job. A bug there then shows in tests, and not after days. */
#define MC_FIRST_CALL ((UINT64_C(1) << 32) - (uint64_t)4 * MC_HISTORY)

typedef struct mc_journal_entry {
    mc_signature signature;
    uint64_t chain;
    double factor;
} mc_journal_entry;

/* Which call some data belongs to. */
typedef struct mc_stamp {
    uint64_t call, chain;
    mc_signature signature;
} mc_stamp;

typedef struct mc_journal {
    _Atomic uint64_t posted;    /* the number of its next call to begin */
    _Atomic uint64_t completed; /* and to complete */
    _Atomic int64_t waiting_at; /* when it was last seen waiting for others, by rt_monotonic */
    _Atomic int64_t busy_at;    /* in a report: the same for its process, on any communicator */
    /* The ranks that its messages and transfers were then waiting for, each as rank + 1. An entry
     * may also be MC_ALL_PEERS, or 0 if unused. */
    _Atomic uint16_t awaited[MC_SHOWN_PEERS];
    mc_journal_entry history[MC_HISTORY];
    uint64_t history_lag; /* in a report: the latest calls that `history` leaves out */
} mc_journal;

/* The value of a journal's `awaited`, while it is being put together. */
typedef struct mc_wait_list {
    int count;
    uint16_t entries[MC_SHOWN_PEERS];
} mc_wait_list;

static inline void mc_wait_list_add(mc_wait_list *list, int peer) {
    uint16_t entry = peer == MC_ANY_SOURCE ? MC_ALL_PEERS : (uint16_t)(peer + 1);
    for (int i = 0; i < list->count; i++)
        if (list->entries[i] == entry)
            return;
    if (list->count < MC_SHOWN_PEERS)
        list->entries[list->count++] = entry;
    else
        list->entries[0] = MC_ALL_PEERS;
}

static inline void mc_journal_init(mc_journal *journal) {
    atomic_store(&journal->posted, MC_FIRST_CALL);
    atomic_store(&journal->completed, MC_FIRST_CALL);
}

static inline void mc_journal_post(mc_journal *journal, uint64_t call, mc_journal_entry record) {
    journal->history[call % MC_HISTORY] = record;
    atomic_store_explicit(&journal->posted, call + 1, memory_order_release);
}

static inline void mc_journal_complete(mc_journal *journal, uint64_t call) {
    atomic_store_explicit(&journal->completed, call + 1, memory_order_release);
}

/* The call's number as users see it, counted from 1. */
static inline uint64_t mc_call_number(uint64_t call) {
    return call - MC_FIRST_CALL + 1;
}

/* `all_reduce #412 on "dp"` */
static inline mc_strbuf mc_call_str(const char *name, mc_kind kind, uint64_t call) {
    return mc_format("%s #%" PRIu64 " on \"%s\"", mc_kind_name(kind), mc_call_number(call), name);
}

#endif
