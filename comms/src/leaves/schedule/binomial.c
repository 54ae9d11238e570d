/* Gather and scatter of small blocks along a binomial tree: the root has log2(ranks) peers.
 *
 * The tree's groups are aligned ranges of ranks, led by the root if it is among them and otherwise
 * by their first. So no range wraps around, and the root needs no scratch. */
#include "leaves/schedule/algorithm.h"
#include "leaves/schedule/round.h"

static int leader_of(const mc_task *task, int rank, int width) {
    int first = rank & -width;
    return (task->root & -width) == first ? task->root : first;
}

/* The width of the widest group that this rank leads. */
static int width_led(const mc_task *task) {
    int width = 1;
    while (width < task->topology->size && leader_of(task, task->rank, 2 * width) == task->rank)
        width *= 2;
    return width;
}

static size_t group_bytes(const mc_schedule *schedule, int first, int width) {
    size_t ranks = mc_min((size_t)width, (size_t)(schedule->task.topology->size - first));
    return ranks * schedule->plan.sizes.bytes;
}

static bool is_leaf(const mc_task *task) {
    return width_led(task) == 1 || task->rank == task->topology->size - 1;
}

/* Where this rank holds the block of `rank`. */
static mc_place place_of(const mc_schedule *schedule, int rank) {
    const mc_task *task = &schedule->task;
    bool gathers = task->kind == MC_GATHER;
    if (task->rank == task->root)
        return (mc_place){gathers ? MC_OUT : MC_IN, (size_t)rank * schedule->plan.sizes.bytes};
    if (is_leaf(task))
        return (mc_place){gathers ? MC_IN : MC_OUT, 0};
    return (mc_place){MC_SCRATCH, (size_t)(rank - task->rank) * schedule->plan.sizes.bytes};
}

static void serve_parent(const mc_schedule *schedule, mc_round *round) {
    const mc_task *task = &schedule->task;
    if (task->rank == task->root)
        return;
    int width = width_led(task);
    (task->kind == MC_GATHER ? mc_add_send : mc_add_receive)(
        round, leader_of(task, task->rank, 2 * width), place_of(schedule, task->rank),
        group_bytes(schedule, task->rank, width));
}

static void serve_children(const mc_schedule *schedule, mc_round *round) {
    const mc_task *task = &schedule->task;
    bool gathers = task->kind == MC_GATHER;
    if (task->rank == task->root ? !task->in_place : !is_leaf(task)) {
        mc_place held = place_of(schedule, task->rank), own = {gathers ? MC_IN : MC_OUT, 0};
        mc_add_copy(round, gathers ? own : held, gathers ? held : own, schedule->plan.sizes.bytes);
    }
    /* The widest group first: it has the longest way to go. */
    for (int width = width_led(task) / 2; width > 0; width /= 2) {
        int child = (task->rank & -width) ^ width;
        if (child < task->topology->size)
            (gathers ? mc_add_receive : mc_add_send)(round, child, place_of(schedule, child),
                                                     group_bytes(schedule, child, width));
    }
}

static bool next_round(mc_schedule *schedule, mc_round *round) {
    if (schedule->major == 2)
        return false;
    bool first = schedule->major++ == 0;
    (first == (schedule->task.kind == MC_GATHER) ? serve_children : serve_parent)(schedule, round);
    return true;
}

static void plan_binomial(mc_schedule *schedule) {
    const mc_task *task = &schedule->task;
    if (task->rank != task->root && !is_leaf(task))
        schedule->scratch_bytes = group_bytes(schedule, task->rank, width_led(task));
}

static bool estimate_binomial(const mc_task *task, const mc_sizes *sizes, mc_estimate *estimate) {
    size_t levels = mc_log2_up(task->topology->size);
    size_t buffer = sizes->bytes * (size_t)task->topology->size;
    /* Half of the buffer is forwarded once it has all arrived. */
    *estimate = (mc_estimate){.hops = levels,
                              .messages = levels,
                              .all_messages = (size_t)task->topology->size - 1,
                              .link_bytes = buffer + buffer / 2};
    return buffer <= MC_MAX_SCRATCH / 2;
}

const mc_algorithm mc_binomial = {"binomial", MC_KIND(GATHER) | MC_KIND(SCATTER), estimate_binomial,
                                  plan_binomial, next_round};
