#include "host_steps.h"

#include "lines.h"

#include "leaves/schedule/schedule.h"

#include <stdlib.h>

typedef struct member {
    mc_schedule schedule;
    mc_round round;
    size_t next; /* of the round's steps */
    char *buffers[MC_SCRATCH + 1];
} member;

struct host_steps {
    mc_topology topology;
    int size;
    member members[];
};

static mc_blocks blocks_of(size_t bytes, size_t block, bool has_one_for_each) {
    return (mc_blocks){NULL, has_one_for_each ? bytes : block, has_one_for_each ? block : 0, NULL};
}

host_steps *host_steps_new(int members, mc_kind kind, size_t bytes, void *in, void *out) {
    uint64_t hosts[2 * MAX_CORES];
    for (int rank = 0; rank < 2 * members; rank++)
        hosts[rank] = rank >= members;
    host_steps *steps = calloc(1, sizeof *steps + (size_t)members * sizeof(member));
    bool is_made = steps && mc_topology_init(&steps->topology, 2 * members, hosts);
    mc_shape shape = mc_shape_of(kind);
    size_t block = shape.per_peer || shape.collects ? bytes / 2 / (size_t)members : bytes;
    while (is_made && steps->size < members) {
        int rank = steps->size++;
        member *self = &steps->members[rank];
        mc_schedule_begin(&self->schedule,
                          &(mc_task){.topology = &steps->topology,
                                     .kind = kind,
                                     .rank = rank,
                                     .in = blocks_of(bytes, block, shape.per_peer),
                                     .out = blocks_of(bytes, block, shape.collects),
                                     .element = sizeof(float)});
        self->buffers[MC_IN] = (char *)in + (size_t)rank * bytes;
        self->buffers[MC_OUT] = (char *)out + (size_t)rank * bytes;
        self->buffers[MC_SCRATCH] = calloc(self->schedule.scratch_bytes + 1, 1);
        is_made = self->buffers[MC_SCRATCH] != NULL;
    }
    if (is_made)
        return steps;
    host_steps_free(steps);
    return NULL;
}

void host_steps_free(host_steps *steps) {
    if (!steps)
        return;
    for (member *self = steps->members; self < steps->members + steps->size; self++) {
        mc_round_free(&self->round);
        free(self->buffers[MC_SCRATCH]);
    }
    mc_topology_free(&steps->topology);
    free(steps);
}

static const mc_step *next_step(member *self) {
    do {
        while (self->next < self->round.step_count)
            if (self->round.steps[self->next++].kind == MC_STEP_HOST)
                return &self->round.steps[self->next - 1];
        self->next = 0;
    } while (mc_schedule_next(&self->schedule, &self->round));
    return NULL;
}

/* With `members` 0, there is one block for all. */
static mc_blocks side_of(const member *self, mc_place place, size_t first_span, int members) {
    const mc_span *spans = self->round.spans + first_span;
    char *base = self->buffers[place.buffer] + place.offset;
    if (!members)
        return (mc_blocks){spans->bytes ? base + spans->offset : NULL, spans->bytes, 0, NULL};
    mc_blocks blocks = {base, 0, 0, spans};
    for (const mc_span *span = spans; span < spans + members; span++)
        blocks.extent = mc_max(blocks.extent, span->offset + span->bytes);
    return blocks;
}

bool host_steps_next(host_steps *steps, mc_comm *const *comms, mc_exchange *exchanges) {
    for (int rank = 0; rank < steps->size; rank++) {
        member *self = &steps->members[rank];
        const mc_step *step = next_step(self);
        if (!step)
            return false;
        mc_host_step shape = step->host;
        exchanges[rank] = (mc_exchange){
            .signature = {.kind = (uint8_t)self->schedule.task.kind, .type = MC_FLOAT32},
            .in = side_of(self, step->from, shape.in, shape.per_peer ? steps->size : 0),
            .out = side_of(self, step->to, shape.out, shape.reduces ? 0 : steps->size),
            .reduce = shape.reduces ? comms[rank]->kernels->reduce[MC_FLOAT32][MC_SUM] : NULL,
            .sources = shape.sources,
            .readers = shape.readers,
            .gatherers = MC_NOBODY,
            .per_peer = shape.per_peer,
            .variable = true,
            .call = atomic_load(&comms[rank]->journal->posted)};
    }
    return true;
}
