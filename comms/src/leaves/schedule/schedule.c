#include "leaves/schedule/algorithm.h"

#include <string.h>

void mc_schedule_begin(mc_schedule *schedule, const mc_task *task) {
    schedule->task = *task;
    if (task->kind >= MC_SPLIT)
        schedule->task.kind = MC_ALL_GATHER;
    schedule->task.element = mc_max(task->element, 1);
    schedule->scratch_bytes = schedule->major = schedule->minor = schedule->turn = 0;
    task = &schedule->task;
    mc_grounds grounds = {
        mc_agreed_sizes(task),     task->topology->link,         (int)task->kind, task->root,
        task->topology->algorithm, (int)mc_calls_in_a_row(task), task->element,   task->growth};
    /* Choosing takes a third of a short call that only sends. */
    if (memcmp(&grounds, &schedule->grounds, sizeof grounds) != 0)
        schedule->algorithm = mc_choose(task, &grounds.sizes);
    schedule->grounds = grounds;
    schedule->plan.sizes = grounds.sizes;
    schedule->algorithm->plan(schedule);
}

bool mc_schedule_next(mc_schedule *schedule, mc_round *round) {
    round->step_count = round->span_count = 0;
    round->out_of_memory = false;
    while (round->step_count == 0 && !round->out_of_memory) {
        if (!schedule->algorithm->next(schedule, round))
            return false;
    }
    return true;
}
