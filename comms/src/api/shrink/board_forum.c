/* Each rank shows its stance in its seat. One word of the board says which decision stands. */
#include "api/shrink/forum.h"

#include <string.h>

#define STANCE_WORDS (sizeof(mc_stance) / sizeof(uint64_t))

static bool open_forum(mc_comm *comm) {
    (void)comm;
    return true;
}

static void take(mc_comm *comm, const mc_stance *own) {
    mc_ballot_box *box = mc_ballot_box_of(comm, comm->rank);
    uint64_t words[STANCE_WORDS];
    memcpy(words, own, sizeof words);
    atomic_store_explicit(&box->edition, 2 * own->sequence - 1, memory_order_relaxed);
    atomic_thread_fence(memory_order_release);
    for (size_t i = 0; i < STANCE_WORDS; i++)
        atomic_store_explicit(&box->stance[i], words[i], memory_order_relaxed);
    atomic_store_explicit(&box->edition, 2 * own->sequence, memory_order_release);
}

/* Nobody needs asking: a rank takes its stance anew at every beat. */
static void tell(mc_comm *comm, int rank, const mc_stance *own, bool asks) {
    (void)own;
    (void)asks;
    mc_wake(comm, rank);
}

/* A torn copy counts as none, since its writer may have stopped for good. */
static bool read_stance(mc_ballot_box *box, uint64_t known, mc_stance *stance) {
    uint64_t edition = atomic_load_explicit(&box->edition, memory_order_acquire);
    if (edition % 2 || edition / 2 <= known)
        return false;
    uint64_t words[STANCE_WORDS];
    for (size_t i = 0; i < STANCE_WORDS; i++)
        words[i] = atomic_load_explicit(&box->stance[i], memory_order_relaxed);
    atomic_thread_fence(memory_order_acquire);
    memcpy(stance, words, sizeof words);
    return atomic_load_explicit(&box->edition, memory_order_relaxed) == edition;
}

static mc_tidings listen_to(mc_comm *comm, int rank, uint64_t known, mc_stance *stance) {
    mc_tidings tidings = {.is_gone = mc_host_presence(comm->host, rank) != MC_PRESENT};
    if (atomic_load(&comm->host->board->decider) == (uint32_t)rank + 1) {
        *stance = mc_ballot_box_of(comm, rank)->decision;
        tidings.has_stance = true;
    } else {
        tidings.has_stance = read_stance(mc_ballot_box_of(comm, rank), known, stance);
    }
    return tidings;
}

static void close_forum(mc_comm *comm, mc_stance *last) {
    if (last->step != MC_DECIDED) {
        take(comm, last);
        return;
    }
    mc_ballot_box_of(comm, comm->rank)->decision = *last;
    uint32_t decider = 0;
    if (!atomic_compare_exchange_strong(&comm->host->board->decider, &decider,
                                        (uint32_t)comm->rank + 1))
        *last = mc_ballot_box_of(comm, (int)decider - 1)->decision;
}

const mc_forum mc_board_forum = {open_forum, take, tell, listen_to, close_forum, false};
