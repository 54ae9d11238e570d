/* A reduce-scatter of two ranks: one exchange, straight between the caller's buffers. */
#include "leaves/schedule/algorithm.h"
#include "leaves/schedule/round.h"

static void plan_swap(mc_schedule *schedule) {
    schedule->plan.stages = 1;
}

static bool next_round(mc_schedule *schedule, mc_round *round) {
    if (schedule->major == (size_t)schedule->plan.stages)
        return false;
    schedule->major++;
    const mc_task *task = &schedule->task;
    int peer = 1 - task->rank;
    mc_span theirs = mc_block(&task->in, peer), mine = mc_block(&task->in, task->rank);
    mc_add_send(round, peer, (mc_place){MC_IN, theirs.offset}, theirs.bytes);
    mc_add_reduce(round, peer, peer < task->rank, (mc_place){MC_IN, mine.offset},
                  (mc_place){MC_OUT, 0}, mine.bytes);
    return true;
}

const mc_algorithm mc_swap = {"swap", plan_swap, next_round};
