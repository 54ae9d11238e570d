#include "leaves/schedule/butterfly.h"

#define SLOTS 3 /* segments under way: one entering, one crossing and one leaving */

static int stages_in(const mc_outline *plan, mc_butterfly_phase phase) {
    if (!(plan->phases & MC_PHASE(phase)))
        return 0;
    return phase == MC_DOWN || phase == MC_UP ? plan->cube.levels : 1;
}

void mc_butterfly_plan(mc_schedule *schedule, unsigned phases) {
    mc_outline *plan = &schedule->plan;
    if (plan->cube.pairs == 0)
        phases &= ~(MC_PHASE(MC_PAIR_IN) | MC_PHASE(MC_PAIR_OUT));
    plan->phases = phases;
    plan->stages = 0;
    for (mc_butterfly_phase phase = MC_HOST_IN; phase <= MC_UNPACK; phase++)
        plan->stages += stages_in(plan, phase);
    size_t slots = mc_min(plan->segments, mc_min(SLOTS, (size_t)plan->stages));
    schedule->scratch_bytes = slots * plan->slot_bytes;
}

static mc_stage stage_of(const mc_outline *plan, size_t segment, int number) {
    mc_butterfly_phase phase = MC_HOST_IN;
    for (; number >= stages_in(plan, phase); phase++)
        number -= stages_in(plan, phase);
    size_t slot = segment ? segment % mc_min(SLOTS, (size_t)plan->stages) : 0;
    return (mc_stage){.phase = phase,
                      .level = phase == MC_UP ? plan->cube.levels - 1 - number : number,
                      .segment = segment,
                      .slot = {MC_SCRATCH, slot * plan->slot_bytes}};
}

/* `major` is the oldest segment under way, and `minor` its stage. */
bool mc_butterfly_next(mc_schedule *schedule, mc_stage_writer write, mc_round *round) {
    const mc_outline *plan = &schedule->plan;
    if (schedule->major == plan->segments)
        return false;
    int lag = (plan->stages + SLOTS - 1) / SLOTS;
    int number = (int)schedule->minor;
    for (size_t segment = schedule->major; segment < plan->segments && number >= 0; segment++) {
        mc_stage stage = stage_of(plan, segment, number);
        write(schedule, &stage, round);
        number -= lag;
    }
    if (++schedule->minor == (size_t)plan->stages) {
        schedule->major++;
        schedule->minor -= (size_t)lag;
    }
    return true;
}

mc_estimate mc_butterfly_estimate(const mc_task *task, size_t bytes, size_t passes,
                                  size_t pair_hops) {
    mc_cube cube;
    mc_cube_init(&cube, task, bytes > MC_ONE_RAIL_BYTES, false, false);
    size_t hops = passes * (size_t)cube.levels + (cube.pairs ? pair_hops : 0);
    size_t all = (passes * (size_t)cube.levels << cube.levels) + pair_hops * (size_t)cube.pairs;
    size_t segments = 1 + bytes * mc_max(task->growth, 1) / MC_BUTTERFLY_SEGMENT;
    /* Without scratch, every rail has a segment's worth. */
    if (passes == 2 && task->kind != MC_REDUCE && !task->growth)
        segments = mc_divide_up(segments, (size_t)cube.rails);
    return (mc_estimate){.hops = hops,
                         .messages = hops * segments,
                         .all_messages = all * segments * (size_t)cube.rails,
                         .host_steps = 2 * segments,
                         .rails = (size_t)cube.rails};
}
