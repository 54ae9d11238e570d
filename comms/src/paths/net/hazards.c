/* Dependencies between steps, found by the overlap of their addresses. That covers calls in place
 * too. Only what a step has yet to do counts, so a piece waits for no more than it needs. */
#include "paths/net/step.h"

/* What some pieces of a step touch. */
typedef struct footprint {
    const mc_live_step *step;
    mc_span span;
} footprint;

static bool operand_overlaps(const mc_operand *operand, mc_span span, const char *data,
                             size_t bytes) {
    return mc_overlap(mc_operand_at(operand, span.offset), span.bytes * operand->scale, data,
                      bytes);
}

/* The block of member `skipped` is left out. */
static bool blocks_overlap(const mc_blocks *blocks, int members, int skipped, const char *data,
                           size_t bytes) {
    if (!mc_overlap(blocks->base, blocks->extent, data, bytes))
        return false;
    for (int member = 0; blocks->spans && member < members; member++) {
        mc_span span = blocks->spans[member];
        if (member != skipped && mc_overlap(mc_at(blocks, span.offset), span.bytes, data, bytes))
            return true;
    }
    return !blocks->spans;
}

/* A copy does not write the rank's own block if that is in place, so a send may read it meanwhile.
 */
static int member_in_place(const mc_live_step *step, int own) {
    if (step->shape.reduces)
        return MC_NOBODY;
    mc_span from = mc_block(&step->in, own), to = mc_block(&step->out, own);
    bool is_in_place = from.bytes && mc_at(&step->in, from.offset) == mc_at(&step->out, to.offset);
    return is_in_place ? own : MC_NOBODY;
}

/* Whether `use` writes any of an operand's bytes, or if `is_written` touches any. */
static bool disturbs(const mc_executor *executor, footprint use, const mc_operand *operand,
                     mc_span span, bool is_written) {
    const mc_live_step *step = use.step;
    const mc_shm *shm = executor->shm;
    const char *data = mc_operand_at(operand, span.offset);
    size_t bytes = span.bytes * operand->scale;
    if (!bytes)
        return false;
    if (step->kind == MC_STEP_HOST)
        return blocks_overlap(&step->out, shm->size, member_in_place(step, shm->rank), data,
                              bytes) ||
               (is_written && blocks_overlap(&step->in, shm->size, MC_NOBODY, data, bytes));
    return operand_overlaps(&step->to, use.span, data, bytes) ||
           (is_written && (operand_overlaps(&step->from, use.span, data, bytes) ||
                           operand_overlaps(&step->other, use.span, data, bytes)));
}

/* Such a step says that a rank has got this far, as in a barrier. So nothing may pass it. */
static bool is_empty(const mc_live_step *step) {
    return step->kind == MC_STEP_HOST ? !step->in.extent && !step->out.extent : !step->bytes;
}

/* Two host steps never conflict, since they run in order. */
static bool waits_for(const mc_executor *executor, footprint next, const mc_live_step *earlier) {
    if (earlier->ended == earlier->pieces)
        return false;
    if (is_empty(next.step) || is_empty(earlier))
        return true;
    footprint rest = {earlier, mc_pieces_span(executor, earlier, earlier->ended, earlier->pieces)};
    bool is_host = next.step->kind == MC_STEP_HOST;
    footprint one = is_host ? next : rest, other = is_host ? rest : next;
    return disturbs(executor, one, &other.step->from, other.span, false) ||
           disturbs(executor, one, &other.step->to, other.span, true) ||
           disturbs(executor, one, &other.step->other, other.span, false);
}

bool mc_step_is_ready(const mc_executor *executor, mc_live_step *step) {
    footprint next = {step, mc_pieces_span(executor, step, step->begun, step->begun + 1)};
    /* If the blocker has ended and its memory has been reused, its epoch is too late. */
    if (step->blocker && step->blocker->epoch < step->epoch &&
        waits_for(executor, next, step->blocker))
        return false;
    /* The list ends this search, since it holds the step itself. */
    for (const rt_list *at = executor->live.next; mc_live_step_at(at)->epoch < step->epoch;
         at = at->next) {
        if (waits_for(executor, next, mc_live_step_at(at))) {
            step->blocker = mc_live_step_at(at);
            return false;
        }
    }
    step->blocker = NULL;
    return true;
}
