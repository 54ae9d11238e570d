#include "apps/checkpoint/source.h"

#include "leaves/util/grow.h"

static bool is_own(const mc_catalog *catalog, const int *ranks, size_t count,
                   const mc_checkpoint_options *options) {
    for (size_t i = 0; i < count && options->ranks == catalog->info.ranks; i++)
        if (ranks[i] == options->rank)
            return true;
    return false;
}

static mc_status refuse_reader(const mc_catalog *catalog, const mc_checkpoint_options *options) {
    return mc_fail(
        MC_MISMATCH,
        "the ranks saved different copies of it, and %s (%s, or take the lowest rank's "
        "with use_first)",
        options->ranks == catalog->info.ranks
            ? mc_format("none is rank %d's", options->rank).text
            : mc_format("they were %d, not %d", catalog->info.ranks, options->ranks).text,
        options->ranks == catalog->info.ranks ? "leave it out" : "load it on as many");
}

mc_status mc_choose_text(const mc_catalog *catalog, const mc_checkpoint_text *value,
                         const mc_checkpoint_options *options, const char **text) {
    const mc_checkpoint_text *own = value;
    while (value->ranks && own && !is_own(catalog, own->ranks, own->rank_count, options))
        own = own->next;
    *text = own ? own->text : options->use_first ? value->text : NULL;
    return *text ? MC_OK
                 : mc_about(refuse_reader(catalog, options),
                            mc_format("value %s", mc_quote(value->name).text));
}

static bool are_alike(const mc_checkpoint_entry *one, const mc_checkpoint_entry *other) {
    const char *element = one->traits.element, *others = other->traits.element;
    return one->type == other->type && one->dimensions == other->dimensions &&
           memcmp(one->shape, other->shape, sizeof one->shape) == 0 &&
           (element && others ? strcmp(element, others) == 0 : element == others);
}

/* Each region is a shard, of the rank that `ranks` gives, or with NULL of rank 0. */
static mc_status sharding_of(const mc_array_source *source, const int *ranks,
                             mc_sharding **sharding) {
    mc_shard *shards = calloc(source->count + 1, sizeof *shards);
    if (!shards)
        return mc_out_of_memory();
    for (size_t i = 0; i < source->count; i++) {
        const mc_box *box = &source->regions[i].box;
        memcpy(shards[i].start, box->start, sizeof box->start);
        memcpy(shards[i].extent, box->extent, sizeof box->extent);
        shards[i].rank = ranks ? ranks[i] : 0;
        shards[i].part = i > 0 && shards[i].rank == shards[i - 1].rank ? shards[i - 1].part + 1 : 0;
    }
    mc_status status = mc_sharding_create(source->entry->dimensions, source->entry->shape, shards,
                                          source->count, MC_SUM, sharding);
    free(shards);
    return status == MC_INVALID_ARGUMENT
               ? MC_FLAW("its boxes in the index do not hold each element once (%s)",
                         rt_last_error())
               : status;
}

static mc_status add_regions(mc_array_source *source, const mc_catalog *catalog,
                             const mc_stored_array *copy, const mc_file_place *places) {
    if (!mc_grow(&source->regions, &source->capacity, source->count + copy->entry.boxes,
                 sizeof(mc_region)))
        return mc_out_of_memory();
    for (size_t i = 0; i < copy->entry.boxes; i++) {
        const mc_stored_box *stored = &catalog->boxes[copy->first_box + i];
        source->regions[source->count++] = (mc_region){stored->box, stored, places[i]};
    }
    return MC_OK;
}

static mc_status check_once(const mc_array_source *source, mc_catalog *catalog,
                            const mc_stored_array *copy) {
    if (source->count && catalog->boxes[copy->first_box].is_checked)
        return MC_OK;
    mc_sharding *sharding = NULL;
    mc_status status = sharding_of(source, NULL, &sharding);
    mc_sharding_free(sharding);
    if (source->count)
        catalog->boxes[copy->first_box].is_checked = status == MC_OK;
    return status;
}

/* Keeps a region for each tile: that of `rank`, or with -1 of the lowest rank that has it. */
static mc_status keep_tiles(mc_array_source *source, const mc_sharding *sharding, int rank) {
    mc_array_source kept = {source->entry, calloc(sharding->tile_count + 1, sizeof(mc_region)), 0,
                            sharding->tile_count + 1};
    if (!kept.regions)
        return mc_out_of_memory();
    for (const mc_tile *tile = sharding->tiles; tile < sharding->tiles + sharding->tile_count;
         tile++) {
        const uint32_t *holder = sharding->holders + tile->first_holder;
        const uint32_t *end = holder + tile->holder_count;
        while (rank >= 0 && holder < end && sharding->shards[*holder].rank != rank)
            holder++;
        if (holder < end)
            kept.regions[kept.count++] = (mc_region){tile->box, source->regions[*holder].stored,
                                                     source->regions[*holder].place};
    }
    free(source->regions);
    *source = kept;
    return MC_OK;
}

/* Of a sharded array whose replicas differed, each copy is one rank's shards. */
static mc_status piece_together(mc_array_source *source, const mc_catalog *catalog,
                                const mc_stored_array *array, const mc_file_place *places,
                                int rank) {
    int *ranks = NULL;
    size_t room = 0;
    mc_status status = MC_OK;
    for (; array && status == MC_OK; places += array->entry.boxes, array = mc_next_copy(array)) {
        if (!are_alike(&array->entry, source->entry))
            continue;
        size_t first = source->count;
        status = mc_grow(&ranks, &room, first + array->entry.boxes, sizeof *ranks)
                     ? add_regions(source, catalog, array, places)
                     : mc_out_of_memory();
        while (ranks && first < source->count)
            ranks[first++] = *array->entry.ranks;
    }
    mc_sharding *sharding = NULL;
    if (status == MC_OK)
        status = sharding_of(source, ranks, &sharding);
    if (sharding)
        status = keep_tiles(source, sharding, rank);
    mc_sharding_free(sharding);
    free(ranks);
    return status;
}

mc_status mc_source_open(mc_array_source *source, mc_catalog *catalog, const mc_stored_array *array,
                         const mc_checkpoint_options *options) {
    const mc_stored_array *own = array;
    size_t skipped = 0;
    while (array->entry.ranks && own &&
           !is_own(catalog, own->entry.ranks, own->entry.rank_count, options)) {
        skipped += own->entry.boxes;
        own = mc_next_copy(own);
    }
    if (!own && !options->use_first && !array->entry.traits.use_first)
        return refuse_reader(catalog, options);
    const mc_stored_array *copy = own ? own : array;
    const mc_file_place *places;
    source->entry = &copy->entry;
    source->count = 0;
    mc_status status = mc_catalog_locate(catalog, array, &places);
    if (status != MC_OK)
        return status;
    if (copy->entry.ranks && mc_bytes_of_copy(catalog, copy) != copy->entry.bytes)
        return piece_together(source, catalog, array, places, own ? *copy->entry.ranks : -1);
    status = add_regions(source, catalog, copy, places + (own ? skipped : 0));
    return status == MC_OK ? check_once(source, catalog, copy) : status;
}
