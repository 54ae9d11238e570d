#include "paths/shm/tree.h"

#include "paths/shm/copy.h"
#include "paths/shm/pipeline.h"

/* Ranks of one process share a mapping, but the tree may order them through a rank of another
 * process, which the detector cannot see. */
#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
#define NOTE_ARRIVAL(shm, call, barrier)                                                           \
    __tsan_release(release_of(shm, call)->bytes + (barrier) % 2)
#define NOTE_RELEASE(shm, call, barrier)                                                           \
    __tsan_acquire(release_of(shm, call)->bytes + (barrier) % 2)
#else
#define NOTE_ARRIVAL(shm, call, barrier) ((void)0)
#define NOTE_RELEASE(shm, call, barrier) ((void)0)
#endif

#define BARRIER_BITS 16 /* they may wrap, since no rank is ever a whole barrier behind */

static mc_counter *counter_of(const mc_shm *shm, int group, uint64_t call) {
    mc_counter *counters = (void *)((char *)shm->header + shm->layout.counters);
    return &counters[(size_t)group * MC_SLOTS + call % MC_SLOTS];
}

static mc_release *release_of(const mc_shm *shm, uint64_t call) {
    mc_release *releases = (void *)((char *)shm->header + shm->layout.releases);
    return &releases[call % MC_SLOTS];
}

static uint64_t turn_of(uint64_t call, size_t barrier) {
    return call << BARRIER_BITS | (barrier & ((1U << BARRIER_BITS) - 1));
}

static char *result_of(const mc_shm *shm, const mc_exchange *exchange) {
    mc_release *release = release_of(shm, exchange->call);
    return mc_whole_bytes(exchange) <= sizeof release->bytes ? release->bytes : release->longer;
}

const char *mc_tree_result(const mc_shm *shm, const mc_exchange *exchange) {
    return result_of(shm, exchange);
}

static bool children_agree(const mc_shm *shm, const mc_level *level, uint64_t call) {
    uint64_t difference = 0;
    for (const int *child = level->children; child < level->children + level->count; child++)
        difference |= shm->chain ^ (*child >= 0 ? mc_shm_slot(shm, *child, call)->chain
                                                : counter_of(shm, ~*child, call)->chain);
    return !difference;
}

static void pack(const mc_shm *shm, const mc_exchange *exchange, const mc_level *level) {
    size_t block = mc_block_bytes(exchange);
    for (int reader = 0; reader < (exchange->per_peer ? shm->size : 1); reader++) {
        char *blocks = mc_packed_blocks(shm, exchange, reader);
        for (const int *child = level->children; child < level->children + level->count; child++)
            if (*child >= 0 && !(exchange->per_peer && *child == reader))
                memcpy(blocks + (size_t)*child * block,
                       mc_slot_block(shm, exchange, *child, reader), block);
    }
}

static void reduce_all(mc_shm *shm, const mc_exchange *exchange) {
    size_t bytes = mc_whole_bytes(exchange);
    const char *packed = mc_tree_packs(exchange) ? mc_packed_blocks(shm, exchange, 0) : NULL;
    for (int source = 0; source < shm->size; source++)
        shm->reduce_inputs[source] =
            exchange->variable ? mc_variable_data(shm, mc_shm_slot(shm, source, exchange->call))
            : packed           ? packed + (size_t)source * bytes
                               : mc_slot_block(shm, exchange, source, 0);
    mc_collect_factors(shm, exchange, 0, shm->size);
    /* Through a temporary, so that pollers cannot take the line back between two stores. */
    alignas(MC_CACHE_LINE) char temp[MC_INLINE_BYTES];
    mc_reduce_inputs(shm, exchange, bytes, temp, NULL, false);
    mc_copy(result_of(shm, exchange), temp, bytes);
}

void mc_tree_arrive(mc_shm *shm, const mc_exchange *exchange, size_t barrier) {
    const mc_groups *groups = shm->groups;
    uint64_t call = exchange->call;
    bool carries_data = exchange->method == MC_METHOD_TREE;
    for (const mc_level *level = groups->path; level < groups->path + groups->depth; level++) {
        mc_counter *counter = counter_of(shm, level->group, call);
        NOTE_ARRIVAL(shm, call, barrier);
        /* The last to arrive sees all that the others wrote before. */
        uint32_t earlier = atomic_fetch_add_explicit(&counter->arrived, 1, memory_order_acq_rel);
        if (earlier + 1 < (uint32_t)level->count)
            return;
        atomic_store_explicit(&counter->arrived, 0, memory_order_relaxed);
        if (barrier > 0)
            continue;
        if (!children_agree(shm, level, call)) {
            shm->disagrees = true;
            return;
        }
        counter->chain = shm->chain;
        if (carries_data && mc_tree_packs(exchange))
            pack(shm, exchange, level);
    }
    NOTE_RELEASE(shm, call, barrier);
    if (carries_data && exchange->reduce && (exchange->variable || !exchange->per_peer) &&
        mc_whole_bytes(exchange))
        reduce_all(shm, exchange);
    atomic_store_explicit(&release_of(shm, call)->turn, turn_of(call, barrier),
                          memory_order_release);
    shm->must_wake = true;
}

bool mc_tree_await(mc_shm *shm, uint64_t call, size_t barrier, unsigned polls) {
    const mc_release *release = release_of(shm, call);
    while (atomic_load_explicit(&release->turn, memory_order_acquire) != turn_of(call, barrier)) {
        if (polls-- == 0)
            return false;
        rt_relax();
    }
    NOTE_RELEASE(shm, call, barrier);
    mc_note_all_posted(shm, call);
    return true;
}

bool mc_tree_has_passed(mc_shm *shm, uint64_t call) {
    uint64_t turn = atomic_load_explicit(&release_of(shm, call)->turn, memory_order_acquire);
    if ((turn ^ turn_of(call, 0)) >> BARRIER_BITS)
        return false;
    NOTE_RELEASE(shm, call, 0);
    mc_note_all_posted(shm, call);
    return true;
}
