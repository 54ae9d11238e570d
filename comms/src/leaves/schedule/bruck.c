/* Bruck's all-to-all, for small blocks: log2(ranks) messages a rank, for forwarding each block up
 * to that many times.
 *
 * Scratch starts with the blocks, ordered by how many ranks ahead they must go. In round k, those
 * whose distance has bit k travel 2^k ranks, and take the same places there. */
#include "leaves/schedule/algorithm.h"
#include "leaves/schedule/round.h"

static mc_place block_at(const mc_schedule *schedule, mc_buffer buffer, size_t index) {
    return (mc_place){buffer, index * schedule->plan.sizes.bytes};
}

/* Copies the blocks whose distance has `bit` to or from `message`. Returns its length. */
static size_t copy_travellers(const mc_schedule *schedule, size_t bit, mc_place message,
                              bool arriving, mc_round *round) {
    size_t ranks = (size_t)schedule->task.topology->size, length = 0;
    for (size_t distance = bit; distance < ranks; distance += 2 * bit) {
        size_t bytes = mc_min(bit, ranks - distance) * schedule->plan.sizes.bytes;
        mc_place kept = block_at(schedule, MC_SCRATCH, distance), sent = mc_past(message, length);
        mc_add_copy(round, arriving ? sent : kept, arriving ? kept : sent, bytes);
        length += bytes;
    }
    return length;
}

static bool next_round(mc_schedule *schedule, mc_round *round) {
    if (schedule->major == (size_t)schedule->plan.stages)
        return false;
    size_t ranks = (size_t)schedule->task.topology->size, rank = (size_t)schedule->task.rank;
    size_t block = schedule->plan.sizes.bytes, bit = (size_t)1 << schedule->major++;
    mc_place outgoing = block_at(schedule, MC_SCRATCH, ranks);
    mc_place incoming = block_at(schedule, MC_SCRATCH, ranks + ranks / 2);
    if (bit == 1) {
        mc_add_copy(round, block_at(schedule, MC_IN, rank), block_at(schedule, MC_SCRATCH, 0),
                    (ranks - rank) * block);
        mc_add_copy(round, block_at(schedule, MC_IN, 0),
                    block_at(schedule, MC_SCRATCH, ranks - rank), rank * block);
    } else {
        copy_travellers(schedule, bit / 2, incoming, true, round);
    }
    if (bit < ranks) {
        size_t bytes = copy_travellers(schedule, bit, outgoing, false, round);
        mc_add_send(round, (int)((rank + bit) % ranks), outgoing, bytes);
        mc_add_receive(round, (int)((rank + ranks - bit) % ranks), incoming, bytes);
        return true;
    }
    for (size_t distance = 0; distance < ranks; distance++)
        mc_add_copy(round, block_at(schedule, MC_SCRATCH, distance),
                    block_at(schedule, MC_OUT, (rank + ranks - distance) % ranks), block);
    return true;
}

static void plan_bruck(mc_schedule *schedule) {
    int ranks = schedule->task.topology->size;
    schedule->plan.stages = (int)mc_log2_up(ranks) + 1;
    schedule->scratch_bytes = 2 * (size_t)ranks * schedule->plan.sizes.bytes;
}

static bool estimate_bruck(const mc_task *task, const mc_sizes *sizes, mc_estimate *estimate) {
    size_t exchanges = mc_log2_up(task->topology->size), rails = (size_t)task->topology->most;
    size_t buffer = sizes->bytes * (size_t)task->topology->size;
    *estimate = (mc_estimate){.hops = exchanges,
                              .messages = exchanges,
                              .link_bytes = exchanges * buffer / 2 * rails,
                              .rails = rails,
                              .work_bytes = (exchanges + 2) * buffer};
    return buffer <= MC_MAX_SCRATCH / 2;
}

const mc_algorithm mc_bruck = {"bruck", MC_KIND(ALL_TO_ALL), estimate_bruck, plan_bruck,
                               next_round};
