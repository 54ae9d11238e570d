#include "leaves/schedule/algorithm.h"

void mc_schedule_begin(mc_schedule *schedule, const mc_task *task) {
    schedule->task = *task;
    if (task->kind >= MC_SPLIT)
        schedule->task.kind = MC_ALL_GATHER;
    schedule->task.element = mc_max(task->element, 1);
    schedule->scratch_bytes = schedule->major = schedule->minor = schedule->turn = 0;
    schedule->algorithm = mc_choose(&schedule->task, &schedule->plan.sizes);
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
