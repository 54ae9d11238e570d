/* Each of this rank's shards is cut along the stored boxes, and the pieces are read in file order.
 */
#include "apps/checkpoint/scanner.h"

#include "leaves/util/grow.h"

typedef struct target {
    const mc_checkpoint_array *given;
    const mc_stored_array *array;
    mc_element_cast cast;
    mc_type stored_type;
} target;

typedef struct move {
    const target *target;
    const mc_shard *shard; /* the target's */
    mc_region region;      /* its box is what the two have in common */
    size_t number;         /* as planned */
} move;

typedef struct load {
    mc_checkpoint *checkpoint;
    mc_operation operation;
    mc_scanner scanner;
    mc_array_source source;
    target *targets;
    move *moves;
    size_t count, capacity;
} load;

/* Format 1 did not record elements: all but complex ones were bytes. Merged files keep complex ones
 * as floats. */
static const char *element_to_match(const load *self, const mc_checkpoint_entry *stored,
                                    mc_element_type held) {
    int version = self->checkpoint->catalog.info.version;
    const mc_element *known = mc_element_of(held.type, held.element);
    bool is_unrecorded =
        known && known->is_complex ? version < 2 : version == 1 && stored->type == held.type;
    return is_unrecorded && !stored->traits.element ? NULL : held.element;
}

static mc_status check_fit(const load *self, target *wanted, const mc_traits *traits) {
    const mc_checkpoint_entry *entry = self->source.entry;
    const mc_sharding *sharding = wanted->given->sharding;
    mc_element_type held = {wanted->given->type, traits ? traits->element : NULL};
    held.element = element_to_match(self, entry, held);
    wanted->stored_type = entry->type;
    mc_status status = mc_choose_cast(mc_type_of_entry(entry), held, self->operation.options.cast,
                                      "stored", &wanted->cast);
    if (status == MC_OK && (sharding->dimensions != entry->dimensions ||
                            memcmp(sharding->shape, entry->shape, sizeof entry->shape) != 0))
        return mc_fail(MC_MISMATCH, "it is stored with the shape %s, not %s",
                       mc_shape_str(entry->dimensions, entry->shape).text,
                       mc_shape_str(sharding->dimensions, sharding->shape).text);
    return status;
}

static mc_status add_moves(load *self, const target *wanted, const mc_shard *shard) {
    size_t missing = mc_volume(wanted->given->sharding->dimensions, shard->extent);
    for (size_t i = 0; i < self->source.count; i++) {
        mc_region region = self->source.regions[i];
        if (!mc_box_meets(&region.box, shard))
            continue;
        if (!mc_grow(&self->moves, &self->capacity, self->count + 1, sizeof(move)))
            return mc_out_of_memory();
        region.box = mc_box_within(&region.box, shard);
        self->moves[self->count] = (move){wanted, shard, region, self->count};
        self->count++;
        missing -= mc_box_volume(&region.box);
        self->operation.total += mc_box_volume(&region.box) * mc_type_size(wanted->stored_type);
    }
    return missing ? mc_fail(MC_MISMATCH,
                             "the ranks' shards of it were no one array, and rank %d's did not "
                             "hold all that it now wants (load it sharded as it was saved)",
                             shard->rank)
                   : MC_OK;
}

static mc_status plan_target(load *self, target *wanted, const mc_traits *traits) {
    mc_checkpoint_options options = self->operation.options;
    const mc_sharding *sharding = wanted->given->sharding;
    size_t first = mc_first_shard(sharding, options.rank);
    size_t end = mc_first_shard(sharding, options.rank + 1);
    bool wants_none = true;
    for (size_t i = first; i < end; i++)
        wants_none &= !mc_volume(sharding->dimensions, sharding->shards[i].extent);
    /* A rank with no elements of a sharded array has saved no copy, and needs none. */
    if (wants_none && sharding->count > 1 && wanted->array->entry.ranks)
        return MC_OK;
    options.use_first |= traits && traits->use_first;
    mc_status status =
        mc_source_open(&self->source, &self->checkpoint->catalog, wanted->array, &options);
    if (status == MC_OK)
        status = check_fit(self, wanted, traits);
    for (size_t i = first; i < end && status == MC_OK; i++)
        status = add_moves(self, wanted, &sharding->shards[i]);
    return status;
}

static int as_in_catalog(const void *a, const void *b) {
    const target *x = a, *y = b;
    return (x->array == y->array ? x->given < y->given : x->array < y->array) ? -1 : 1;
}

static int as_in_files(const void *a, const void *b) {
    const move *x = a, *y = b;
    if (x->region.stored->file != y->region.stored->file)
        return x->region.stored->file < y->region.stored->file ? -1 : 1;
    if (x->region.place.offset != y->region.place.offset)
        return x->region.place.offset < y->region.place.offset ? -1 : 1;
    return x->number < y->number ? -1 : 1;
}

static mc_status about_array(const load *self, mc_status status, const char *name) {
    return mc_about(mc_about(status, mc_checkpoint_str(self->checkpoint)), mc_array_str(name, 0));
}

static mc_status prepare(load *self, const mc_checkpoint_array *given, size_t count) {
    mc_operation *operation = &self->operation;
    mc_status status;
    if (count && !given)
        return mc_fail(MC_INVALID_ARGUMENT, "arrays is NULL");
    if (!(self->targets = calloc(count + 1, sizeof *self->targets)))
        return mc_out_of_memory();
    for (size_t i = 0; i < count; i++) {
        self->targets[i].given = &given[i];
        if ((status = mc_operation_check(operation, &given[i], i)) != MC_OK ||
            (status = mc_operation_admit(operation, &given[i], i, operation->options.rank,
                                         MC_WRITTEN)) != MC_OK)
            return status;
        status =
            mc_catalog_find(&self->checkpoint->catalog, given[i].name, &self->targets[i].array);
        if (status != MC_OK)
            return about_array(self, status, given[i].name);
    }
    qsort(self->targets, count, sizeof *self->targets, as_in_catalog);
    for (target *wanted = self->targets; wanted < self->targets + count; wanted++) {
        status =
            plan_target(self, wanted, mc_traits_at(operation, (size_t)(wanted->given - given)));
        if (status != MC_OK)
            return about_array(self, status, wanted->given->name);
    }
    if (self->count)
        qsort(self->moves, self->count, sizeof *self->moves, as_in_files);
    for (size_t i = 0; i < self->count; i++)
        if ((status = mc_scanner_open(&self->scanner, self->moves[i].region.stored->file)) != MC_OK)
            return mc_about(status, mc_array_str(self->moves[i].target->given->name, 0));
    return mc_operation_await(operation);
}

static mc_status run(load *self) {
    for (size_t i = 0; i < self->count; i++) {
        const move *next = &self->moves[i];
        const mc_checkpoint_array *given = next->target->given;
        mc_destination to = {mc_side_in_local(&given->local, next->shard, &next->region.box),
                             given->memory, next->target->cast};
        mc_status status =
            mc_scanner_read(&self->scanner, next->target->stored_type, &next->region, &to);
        if (status != MC_OK)
            return mc_about(status, mc_array_str(given->name, 0));
    }
    return MC_OK;
}

mc_status mc_checkpoint_load(mc_checkpoint *checkpoint, const mc_checkpoint_array *arrays,
                             size_t count, const mc_checkpoint_options *options) {
    if (!checkpoint)
        return mc_fail(MC_INVALID_ARGUMENT, "checkpoint_load: checkpoint is NULL");
    mc_comm *comm = checkpoint->comm;
    if (comm && mc_comm_settings(comm, "checkpoint_load", NULL, NULL) != MC_OK)
        return MC_INVALID_ARGUMENT;
    load self = {.checkpoint = checkpoint, .scanner.input.fd = -1};
    mc_status status = mc_operation_begin(&self.operation, comm, "load", options);
    if (status == MC_OK)
        status = mc_scanner_begin(&self.scanner, checkpoint, &self.operation);
    status = mc_operation_agree(&self.operation,
                                status == MC_OK ? prepare(&self, arrays, count) : status);
    if (status == MC_OK)
        status = mc_operation_agree(&self.operation, run(&self));
    mc_scanner_end(&self.scanner);
    mc_operation_end(&self.operation);
    free(self.source.regions);
    free(self.targets);
    free(self.moves);
    return status;
}
