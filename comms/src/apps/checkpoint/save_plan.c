#include "apps/checkpoint/save_plan.h"

#include "apps/checkpoint/safetensors.h"
#include "leaves/util/grow.h"
#include "leaves/util/hash.h"
#include "leaves/util/key_map.h"

#define BLOCKS_IN_ARRAY 2048
#define SMALLEST_BLOCK MC_KIB
#define LARGEST_BLOCK MC_MIB
/* A replicated tile is cut into slabs, each a small part of a rank's fair share. */
#define SLABS_IN_SHARE 8
#define SMALLEST_SLAB MC_MIB

typedef struct planner {
    mc_save_plan *plan;
    const mc_operation *operation;
    const mc_listing *listing;
    const mc_differences *differences;
    size_t *loads; /* the bytes that each rank has been given, or must take */
    size_t slab_bytes;
    int *ranks, *holders; /* scratch: all ranks, and those of one tile or copy */
    mc_key_map layouts;
    size_t *first_boxes, first_box_room; /* of each layout */

    /* The array at hand. */
    const mc_item *item;
    size_t first_box;
    uint64_t hash; /* of its layout */
} planner;

static size_t bytes_of(const mc_item *item, const mc_box *box) {
    return mc_box_volume(box) * mc_type_size(item->type);
}

/* ---- An array's boxes ---- */

/* Whole rows, since a load by rows then reads no more than it needs. */
static size_t block_bytes_for(const mc_item *item, const mc_box *box) {
    size_t block = mc_min(mc_max(bytes_of(item, &item->whole) / BLOCKS_IN_ARRAY, SMALLEST_BLOCK),
                          LARGEST_BLOCK);
    int first = 0;
    while (first < box->dimensions && item->whole.extent[first++] == 1)
        continue;
    size_t row = mc_volume(box->dimensions - first, box->extent + first) * mc_type_size(item->type);
    return row <= LARGEST_BLOCK ? mc_max(block / row, 1) * row : mc_round_up(block, sizeof(double));
}

/* `shard` is this rank's, and counts only if it is the writer. */
static mc_status place_box(planner *self, int rank, const mc_shard *shard, const mc_box *box) {
    mc_save_plan *plan = self->plan;
    size_t given = self->operation->options.block_bytes;
    mc_stored_box stored = {*box, (size_t)rank, bytes_of(self->item, box),
                            .block_bytes = given ? given : block_bytes_for(self->item, box)};
    plan->ends[rank].offset += stored.bytes;
    plan->ends[rank].first_sum += mc_block_count(&stored);
    self->hash = mc_hash_word(self->hash, (uint64_t)rank);
    for (int d = 0; d < box->dimensions; d++)
        self->hash = mc_hash_word(mc_hash_word(self->hash, box->start[d]), box->extent[d]);
    if (rank == self->operation->team.rank) {
        if (!mc_grow(&plan->writes, &plan->write_room, plan->write_count + 1, sizeof *plan->writes))
            return mc_out_of_memory();
        plan->writes[plan->write_count++] =
            (mc_write_item){self->item, shard, plan->catalog.box_count};
    }
    return mc_catalog_add_box(&plan->catalog, &stored);
}

static mc_status spread_box(planner *self, const int *ranks, size_t count, const mc_shard *shard,
                            const mc_box *box) {
    size_t most = self->slab_bytes / mc_type_size(self->item->type), volume = mc_box_volume(box);
    mc_status status = MC_OK;
    for (size_t done = 0; done < volume && status == MC_OK;) {
        mc_box slab = volume > 1 && count > 1 ? mc_box_slab(box, done, most) : *box;
        int idlest = ranks[0];
        for (size_t i = 1; i < count; i++)
            idlest = self->loads[ranks[i]] < self->loads[idlest] ? ranks[i] : idlest;
        self->loads[idlest] += count > 1 ? bytes_of(self->item, &slab) : 0;
        status = place_box(self, idlest, shard, &slab);
        done += mc_box_volume(&slab);
    }
    return status;
}

static mc_status place_tiles(planner *self) {
    const mc_sharding *sharding = self->item->sharding;
    mc_status status = MC_OK;
    for (size_t t = 0; t < sharding->tile_count && status == MC_OK; t++) {
        const mc_tile *tile = &sharding->tiles[t];
        const mc_shard *own = NULL;
        for (size_t i = 0; i < tile->holder_count; i++) {
            const mc_shard *shard = &sharding->shards[sharding->holders[tile->first_holder + i]];
            self->holders[i] = shard->rank;
            own = shard->rank == self->operation->team.rank ? shard : own;
        }
        status = spread_box(self, self->holders, tile->holder_count, own, &tile->box);
    }
    return status;
}

static mc_status place_shards_of(planner *self, int rank) {
    const mc_sharding *sharding = self->item->sharding;
    size_t end = mc_first_shard(sharding, rank + 1);
    mc_status status = MC_OK;
    for (size_t i = mc_first_shard(sharding, rank); i < end && status == MC_OK; i++) {
        mc_box box = mc_box_of(sharding->dimensions, &sharding->shards[i]);
        status = spread_box(self, &rank, 1, &sharding->shards[i], &box);
    }
    return status;
}

/* If an earlier array has the boxes that were just placed, this one takes those instead. */
static mc_status share_layout(planner *self, size_t first_write, mc_stored_array *array) {
    mc_save_plan *plan = self->plan;
    size_t earlier = self->layouts.count;
    if (!mc_number_key(&self->layouts, self->hash, &array->layout) ||
        !mc_grow(&self->first_boxes, &self->first_box_room, earlier + 1, sizeof(size_t)))
        return mc_out_of_memory();
    array->entry.boxes = plan->catalog.box_count - self->first_box;
    if (array->layout == earlier)
        self->first_boxes[earlier] = self->first_box;
    else
        plan->catalog.box_count = self->first_box;
    array->first_box = self->first_boxes[array->layout];
    for (size_t i = first_write; i < plan->write_count; i++)
        plan->writes[i].box -= self->first_box - array->first_box;
    return MC_OK;
}

/* `ranks` hold this copy. With a count of 0, the array is the same on all its holders. */
static mc_status add_array(planner *self, const mc_item *item, const int *ranks, size_t count) {
    mc_save_plan *plan = self->plan;
    mc_stored_array array = {.entry = {item->name, item->type, item->whole.dimensions,
                                       .traits = {item->element, .use_first = item->use_first},
                                       .ranks = ranks, .rank_count = count}};
    memcpy(array.entry.shape, item->whole.extent, sizeof array.entry.shape);
    size_t first_write = plan->write_count;
    self->item = item;
    self->first_box = plan->catalog.box_count;
    self->hash = mc_hash_of_type_and_shape(item);
    const mc_shard *whole = !item->is_sharded && item->sharding ? item->sharding->shards : NULL;
    mc_status status;
    if (item->is_sharded)
        status = count ? place_shards_of(self, *ranks) : place_tiles(self);
    else if (count)
        status = spread_box(self, ranks, count, whole, &item->whole);
    else
        status = spread_box(self, self->ranks + item->lowest, (size_t)mc_holders_in_a_row(item),
                            whole, &item->whole);
    if (status == MC_OK)
        status = share_layout(self, first_write, &array);
    if (status == MC_OK)
        status = mc_catalog_add_array(&plan->catalog, array);
    return MC_ABOUT(status, mc_array_str(item->name, 0));
}

/* ---- Names ---- */

/* Arrays are taken in passes, by the size of their elements, and all else in the last. */
static mc_status add_item(planner *self, size_t size, const mc_item *item, const int *ranks,
                          size_t count) {
    mc_catalog *catalog = &self->plan->catalog;
    if (item->text)
        return size > 1 ? MC_OK
                        : mc_catalog_add_value(catalog, (mc_checkpoint_text){item->name, item->text,
                                                                             ranks, count, NULL});
    if (mc_type_size(item->type) != size)
        return MC_OK;
    if (item->same_as == MC_NO_ITEM)
        return add_array(self, item, ranks, count);
    mc_stored_array same = {
        .entry = {item->name, .traits.same_as = self->listing->items[item->same_as].name}};
    return mc_catalog_add_array(catalog, same);
}

static const mc_holding *holding_of(const planner *self, size_t name, int rank) {
    return &self->differences->holdings[(size_t)rank * self->differences->count + name];
}

static int compare_holdings(const mc_holding *one, const mc_holding *other) {
    return memcmp(one, other, sizeof *one);
}

typedef struct ordering {
    const planner *planner;
    size_t name;
} ordering;

static int by_holding(const void *a, const void *b, void *context) {
    const ordering *by = context;
    int one = *(const int *)a, other = *(const int *)b;
    int order = compare_holdings(holding_of(by->planner, by->name, one),
                                 holding_of(by->planner, by->name, other));
    return order ? order : one - other;
}

/* A rank has one copy of a name, so their order does not matter to its file. */
static mc_status add_copies(planner *self, size_t size, size_t name, int *ranks) {
    size_t count = (size_t)self->operation->team.size;
    memcpy(ranks, self->ranks, count * sizeof *ranks);
    qsort_r(ranks, count, sizeof *ranks, by_holding, &(ordering){self, name});
    mc_status status = MC_OK;
    for (size_t first = 0, end; first < count && status == MC_OK; first = end) {
        const mc_holding *held = holding_of(self, name, ranks[first]);
        for (end = first + 1;
             end < count && compare_holdings(held, holding_of(self, name, ranks[end])) == 0;)
            end++;
        if (held->item)
            status = add_item(self, size, &self->listing->items[held->item - 1], ranks + first,
                              end - first);
    }
    return status;
}

static mc_status add_names(planner *self, size_t size, int *scratch) {
    const mc_differences *differences = self->differences;
    mc_status status = MC_OK;
    for (size_t i = 0, name = 0; i < self->listing->count && status == MC_OK;
         i = mc_end_of_name(self->listing, i))
        status = name < differences->count && differences->names[name] == i
                     ? add_copies(self, size, name++, scratch)
                     : add_item(self, size, &self->listing->items[i], NULL, 0);
    return status;
}

/* What only one rank holds comes first, so that replicas go to those with the least of that. */
static void weigh(planner *self) {
    size_t total = 0;
    for (size_t i = 0; i < self->listing->count; i++) {
        const mc_item *item = &self->listing->items[i];
        if (item->text || item->same_as != MC_NO_ITEM)
            continue;
        total += bytes_of(item, &item->whole);
        if (!item->is_sharded && mc_holders_in_a_row(item) == 1)
            self->loads[item->lowest] += bytes_of(item, &item->whole);
        const mc_sharding *sharding = item->sharding;
        for (size_t t = 0; item->is_sharded && t < sharding->tile_count; t++)
            if (sharding->tiles[t].holder_count == 1)
                self->loads[sharding->shards[sharding->holders[sharding->tiles[t].first_holder]]
                                .rank] += bytes_of(item, &sharding->tiles[t].box);
    }
    self->slab_bytes =
        mc_max(total / (size_t)self->operation->team.size / SLABS_IN_SHARE, SMALLEST_SLAB);
}

mc_status mc_plan_save(mc_save_plan *plan, const mc_operation *operation, const mc_listing *listing,
                       const mc_differences *differences) {
    size_t ranks = (size_t)operation->team.size;
    planner self = {plan,
                    operation,
                    listing,
                    differences,
                    calloc(ranks, sizeof(size_t)),
                    .ranks = calloc(3 * ranks, sizeof(int))};

    plan->ends = calloc(ranks, sizeof *plan->ends);
    mc_status status = self.loads && self.ranks && plan->ends ? MC_OK : mc_out_of_memory();
    if (self.loads && self.ranks && plan->ends) {
        self.holders = self.ranks + ranks;
        for (size_t rank = 0; rank < ranks; rank++)
            self.ranks[rank] = (int)rank;
        weigh(&self);
        MC_EACH_ELEMENT_SIZE(size) {
            status = status == MC_OK ? add_names(&self, size, self.holders + ranks) : status;
        }
    }
    free(self.loads);
    free(self.ranks);
    free(self.layouts.slots);
    free(self.first_boxes);
    status = status == MC_OK ? mc_catalog_finish(&plan->catalog) : status;
    /* What the catalog calls damage is a bad argument in a save. */
    return status == MC_DAMAGED ? MC_INVALID_ARGUMENT : status;
}

void mc_save_plan_free(mc_save_plan *plan) {
    mc_catalog_free(&plan->catalog);
    free(plan->ends);
    free(plan->writes);
    *plan = (mc_save_plan){0};
}
