#include "core/wake.h"

void mc_announce_sleep(const mc_comm *comm, mc_sleeper sleeper) {
    uint64_t bit = UINT64_C(1) << (comm->local_rank % 32 * 2 + (int)sleeper);
    atomic_fetch_or(&comm->shared->asleep[comm->local_rank / 32], bit);
    atomic_thread_fence(memory_order_seq_cst);
}

void mc_wake_sleepers(const mc_comm *comm, int word, uint64_t bits) {
    /* The bits are cleared first, so that only one of several wakers makes the system call. */
    bits &= atomic_fetch_and(&comm->shared->asleep[word], ~bits);
    for (; bits; bits &= bits - 1) {
        int bit = __builtin_ctzll(bits);
        int local = word * 32 + bit / 2;
        if (bit % 2 == MC_SLEEPER_CALLER)
            mc_futex_signal(&comm->shared->ranks[local].futex);
        else if (comm->peers && comm->peers[local]) /* missing only after a failure to join */
            mc_futex_signal(&mc_peer_ctrl(comm->peers[local])->futex);
    }
}
