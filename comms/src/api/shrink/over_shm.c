/* Each rank publishes its state in its control block. One word of the segment says whose decision
 * is final. */
#include "api/shrink/transport.h"

#include <string.h>

#define STATE_WORDS (sizeof(mc_agreement_state) / sizeof(uint64_t))

static bool open_transport(mc_comm *comm) {
    (void)comm;
    return true;
}

static void publish(mc_comm *comm, const mc_agreement_state *own) {
    mc_shrink_area *area = mc_shrink_area_of(comm, comm->rank);
    uint64_t words[STATE_WORDS];
    memcpy(words, own, sizeof words);
    atomic_store_explicit(&area->seqlock, 2 * own->sequence - 1, memory_order_relaxed);
    atomic_thread_fence(memory_order_release);
    for (size_t i = 0; i < STATE_WORDS; i++)
        atomic_store_explicit(&area->state[i], words[i], memory_order_relaxed);
    atomic_store_explicit(&area->seqlock, 2 * own->sequence, memory_order_release);
}

/* No question is sent: every rank publishes its state again at each heartbeat. */
static void tell(mc_comm *comm, int rank, const mc_agreement_state *own, bool asks) {
    (void)own;
    (void)asks;
    mc_wake(comm, rank);
}

/* A torn copy is dropped and not retried, since its writer may have stopped for good. */
static bool read_state(mc_shrink_area *area, uint64_t known, mc_agreement_state *state) {
    uint64_t seqlock = atomic_load_explicit(&area->seqlock, memory_order_acquire);
    if (seqlock % 2 || seqlock / 2 <= known)
        return false;
    uint64_t words[STATE_WORDS];
    for (size_t i = 0; i < STATE_WORDS; i++)
        words[i] = atomic_load_explicit(&area->state[i], memory_order_relaxed);
    atomic_thread_fence(memory_order_acquire);
    memcpy(state, words, sizeof words);
    return atomic_load_explicit(&area->seqlock, memory_order_relaxed) == seqlock;
}

static mc_agreement_message listen_to(mc_comm *comm, int rank, uint64_t known,
                                      mc_agreement_state *state) {
    mc_agreement_message received = {.is_gone = mc_shm_presence(comm->shm, rank) != MC_PRESENT};
    if (atomic_load(&comm->shm->header->decider) == (uint32_t)rank + 1) {
        *state = mc_shrink_area_of(comm, rank)->decision;
        received.has_state = true;
    } else {
        received.has_state = read_state(mc_shrink_area_of(comm, rank), known, state);
    }
    return received;
}

static void close_transport(mc_comm *comm, mc_agreement_state *last) {
    if (last->step != MC_DECIDED) {
        publish(comm, last);
        return;
    }
    mc_shrink_area_of(comm, comm->rank)->decision = *last;
    uint32_t decider = 0;
    if (!atomic_compare_exchange_strong(&comm->shm->header->decider, &decider,
                                        (uint32_t)comm->rank + 1))
        *last = mc_shrink_area_of(comm, (int)decider - 1)->decision;
}

const mc_agreement_transport mc_agreement_over_shm = {open_transport, publish,         tell,
                                                      listen_to,      close_transport, false};
