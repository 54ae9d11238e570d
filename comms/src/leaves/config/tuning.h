/* Every threshold that was found by measurement. perf/compare shows the effect of a change.
 * Choices of algorithm and piece size must come out the same on every rank, so they depend only on
 * the call's signature, the rank count, `oversubscribed` and the locations of all ranks. */
#ifndef MC_LEAVES_CONFIG_TUNING_H
#define MC_LEAVES_CONFIG_TUNING_H

#include "leaves/util/blocks.h"

#include <rt/settings.h>

#define MC_MICROSECOND INT64_C(1000)
#define MC_MILLISECOND (1000 * MC_MICROSECOND)

/* ---- Data ---- */

#define MC_CACHE_LINE 64
#define MC_CACHE_PAIR 128      /* some processors fetch cache lines in pairs */
#define MC_INLINE_BYTES 4096   /* the most data that a slot carries */
#define MC_PREFETCH_BYTES 4096 /* of a short call's data are asked for at once */
#define MC_SHORTEST_PIECE (16 * MC_KIB)
#define MC_RUN_BYTES MC_MIB /* moved between two returns to the engine */
#define MC_BOUNCE_ABOVE 256 /* shorter messages go through the link's ring */
#define MC_REDUCE_TEMP_BYTES (16 * MC_KIB)
#define MC_CMA_BYTES (4 * MC_MIB) /* per system call; an abort is seen between calls */

/* Of a core's caches, where the kernel does not say. */
#define MC_USUAL_L2_BYTES MC_MIB
#define MC_USUAL_L3_BYTES (24 * MC_MIB)

/* A step's inputs and outputs, and the four chunks of a ring, stay in the L2 cache. */
static inline size_t mc_longest_piece(size_t l2_bytes) {
    return mc_min(mc_max(l2_bytes / 16 / MC_KIB, 32), 128) * MC_KIB;
}

/* Two ranks that both send keep only two chunks in use. Between cache domains each step costs them
 * a third of a microsecond, so they take fewer. */
static inline size_t mc_pair_piece(size_t l2_bytes) {
    return 2 * mc_longest_piece(l2_bytes);
}

/* A longer buffer does not stay in the L2 cache, even in part. */
static inline size_t mc_near_cache_bytes(size_t l2_bytes) {
    return 2 * l2_bytes;
}

/* Whether each rank reduces one slice and shares the result, rather than reducing everything. */
static inline bool mc_reduces_in_slices(size_t bytes, int size, bool rooted, bool oversubscribed) {
    if (size <= 2)
        return size == 2 && !rooted && bytes > 16 * MC_KIB;
    return bytes > (oversubscribed || rooted ? 16 : 4) * MC_KIB;
}

/* Whether a buffer that is read in place will have moved from the readers' private caches to the
 * cache that they share with its owner by the next call. A call with a root touches only half as
 * much memory. */
static inline bool mc_leaves_reader_caches(size_t l2_bytes, size_t bytes, bool rooted) {
    return bytes >= mc_near_cache_bytes(l2_bytes) / (rooted ? 1 : 2);
}

/* A line comes sooner than this from a core that shares the last-level cache. */
#define MC_NEAR_LINE_NS 80

/* Whether two ranks should read and refill a chunk in one pass. That saves a trip through the L2
 * cache, but leaves less in flight, which between cache domains costs short blocks more. */
static inline bool mc_refill_pays(size_t l2_bytes, size_t block_bytes) {
    return block_bytes >= l2_bytes;
}

/* Whether oversubscribed ranks have so little ring for each peer that it fills before their time
 * slice ends. */
static inline bool mc_rings_are_too_small(bool oversubscribed, int size) {
    return oversubscribed && size >= 16;
}

/* process_vm_readv saves a copy, but pins each page, which costs more than that copy, and again for
 * each reader. It pays when a sole reader would have to wait for the sender to refill its ring. */
static inline bool mc_prefers_cma(rt_switch single_copy, size_t bytes, bool sender_may_be_away) {
    if (single_copy != RT_SWITCH_AUTO)
        return single_copy == RT_SWITCH_ON;
    return sender_may_be_away && bytes >= MC_MIB;
}

/* The output size from which stores bypass the cache. `sharers` ranks share the L3 cache, and their
 * inputs need part of it. A virtual machine is shown all of a large one, but gets only a share. */
static inline size_t mc_streaming_bytes(size_t l2_bytes, size_t l3_bytes, size_t sharers) {
    size_t share = l3_bytes * 2 / 3 / mc_max(sharers, 2);
    return mc_min(mc_max(share, mc_near_cache_bytes(l2_bytes)), 12 * MC_MIB);
}

/* Whether a rank's input and output together no longer stay in its share of the L3 cache. Vector
 * stores would then fetch the output's old lines from memory, which a string move does not. */
static inline bool mc_overflows_cache(size_t streaming_bytes, size_t bytes) {
    return bytes > streaming_bytes / 3 * 2;
}

/* ---- Many ranks. Those with a core each were counted, and not timed. ---- */

#define MC_FEW_RANKS 8       /* up to here, every rank reads every slot */
#define MC_UNGROUPED_RANKS 4 /* and up to here, sockets are ignored too */
#define MC_FAN_IN 8          /* of the tree of arrivals */
#define MC_PACKED_BYTES 32   /* blocks up to this long share cache lines */

/* Whether an all-reduce of many ranks goes in lockstep. It does if it is too long for the last rank
 * to reduce alone, until the pipeline's slices are so long that the flags which every rank reads
 * from every other no longer count. Ranks that share cores pay most for each turn on one. */
static inline bool mc_reduces_in_lockstep(size_t bytes, int size, bool oversubscribed) {
    if (oversubscribed)
        return bytes > MC_INLINE_BYTES;
    return (bytes > MC_INLINE_BYTES || bytes * (size_t)size > 32 * MC_KIB) &&
           bytes / (size_t)size < 4 * MC_KIB;
}

/* The same for a reduce-scatter of unequal blocks, which is reduced as a whole while they are
 * short. On shared cores the pipeline is quicker, as it needs only one turn of each rank. */
static inline bool mc_scatters_in_lockstep(size_t bytes, int size, bool oversubscribed) {
    return !oversubscribed && mc_reduces_in_lockstep(bytes, size, false);
}

/* Whether a call moves enough for the link between sockets to cost more than two more barriers. */
static inline bool mc_crosses_once(size_t bytes, int size) {
    return bytes >= MC_MIB / (size_t)size;
}

/* Several pieces let the sockets work at the same time. */
static inline size_t mc_relayed_piece(size_t bytes) {
    return mc_max(bytes / 4, 32 * MC_KIB);
}

/* A partial result crosses between any two runs of ranks, and each run adds a step. */
static inline bool mc_teams_are_worthwhile(int runs, int size) {
    return runs == 2 || runs <= size / 4;
}

/* ---- Across hosts ---- */

/* Both ends cut a message into pieces alike, whatever the provider. A rendezvous costs about three
 * control packets, so pieces are long; but one that is reduced should stay in the cache. */
#define MC_MOVED_PIECE MC_MIB
#define MC_REDUCED_PIECE (512 * MC_KIB)
#define MC_LANDING_SLOTS 4 /* of a reduced piece each: 400 Gb/s for 40 microseconds */
#define MC_QUICK_STEP_BYTES (16 * MC_KIB)
#define MC_RENDEZVOUS_BYTES (64 * MC_KIB) /* from here up, a send waits rather than be copied */
#define MC_CALLS_BEFORE_PROBE 16          /* so that a short-lived communicator measures nothing */
#define MC_STEPS_AHEAD 48                 /* another round is admitted while fewer steps are live */

/* And while they have less than this to send and receive: what the link moves in four round trips
 * and half a millisecond. On a slow link, more would only compete with the oldest round. */
static inline size_t mc_bytes_ahead(size_t latency_ns, size_t bytes_per_us) {
    return mc_max(bytes_per_us * (500 + 8 * latency_ns / 1000), MC_MIB);
}

/* ---- Waiting ---- */

#define MC_SLOT_POLLS 64                        /* on the straight-line path of a blocking call */
#define MC_SPIN_NS (20 * MC_MICROSECOND)        /* then a waiter yields its core */
#define MC_AWAKE_NS (500 * MC_MICROSECOND)      /* then it sleeps */
#define MC_LONE_YIELD_NS (3 * MC_MICROSECOND)   /* a longer yield has let another thread run */
#define MC_SHARED_ROUNDS 256                    /* for which a waiter then yields at once */
#define MC_TICK_NS (10 * MC_MILLISECOND)        /* how often deadlines and peers are checked */
#define MC_NAP_NS (500 * MC_MICROSECOND)        /* how soon the background thread notices a call */
#define MC_STREAM_NAP_NS (100 * MC_MICROSECOND) /* between two polls of a device's stream */
#define MC_URGENT_BYTES MC_MIB /* a call this long is worth waking that thread for */
#define MC_MISMATCH_GRACE_NS (400 * MC_MILLISECOND) /* for late ranks to show the minority */
#define MC_RELIST_NS (50 * MC_MICROSECOND) /* between two looks at who is being waited for */
#define MC_STALE_HEARTBEAT_NS (250 * MC_MILLISECOND)

/* Short calls that start within this many of x86's ticks of each other have next to nothing in
 * between, even if the ranks are in different cache domains. */
static inline uint64_t mc_in_step_ticks(size_t bytes) {
    return 1024 + bytes / 2;
}

#endif
