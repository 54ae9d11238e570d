#include "apps/sync/manifest.h"

#include "apps/shard/words.h"
#include "leaves/types/types.h"
#include "leaves/util/grow.h"

_Static_assert(sizeof(mc_trainer_info) % MC_WORD == 0, "it is copied as words");

/* ---- Writing ---- */

/* Advances each trainer's pair of offsets, in bytes and in panels, except in the pass that only
 * counts words. */
static size_t put_shards(mc_word_writer *out, const mc_item *item, size_t *offsets) {
    size_t vector = (size_t)item->whole.dimensions * MC_WORD, count = 0;
    size_t listed = item->is_sharded ? item->sharding->count : (size_t)item->holders;
    for (size_t i = 0; i < listed; i++) {
        const mc_shard *shard = item->is_sharded ? &item->sharding->shards[i] : NULL;
        const size_t *extent = shard ? shard->extent : item->whole.extent;
        int rank = shard ? shard->rank : item->lowest + (int)i;
        if (!mc_is_served_by(item, rank))
            continue;
        count++;
        if (!out)
            continue;
        mc_put_word(out, (uint64_t)rank);
        size_t *own = offsets + 2 * (size_t)rank;
        mc_put_bytes(out, own, 2 * MC_WORD);
        mc_put_bytes(out, shard ? shard->start : item->whole.start, vector);
        mc_put_bytes(out, extent, vector);
        own[0] += mc_snapshot_bytes(item, extent);
        own[1] += mc_snapshot_panels(item, shard).count;
    }
    return count;
}

/* `next_names` links each item to its next alias, as an index plus 1. */
static void put_all(mc_word_writer *out, const mc_listing *listing, size_t trainers,
                    const mc_trainer_info *infos, size_t *offsets, const size_t *next_names) {
    size_t arrays = 0;
    for (size_t i = 0; i < listing->count; i++)
        arrays += listing->items[i].same_as == MC_NO_ITEM;
    memset(offsets, 0, 2 * trainers * sizeof *offsets);
    mc_put_word(out, MC_SYNC_VERSION);
    mc_put_word(out, trainers);
    mc_put_word(out, arrays);
    mc_put_bytes(out, infos, trainers * sizeof *infos);
    for (size_t i = 0; i < listing->count; i++) {
        const mc_item *item = &listing->items[i];
        if (item->same_as != MC_NO_ITEM)
            continue;
        for (size_t name = i + 1; name; name = next_names[name - 1])
            mc_put_text(out, listing->items[name - 1].name);
        mc_put_text(out, NULL);
        mc_put_text(out, item->element);
        mc_put_word(out, item->type);
        mc_put_word(out, (uint64_t)item->whole.dimensions);
        mc_put_bytes(out, item->whole.extent, (size_t)item->whole.dimensions * MC_WORD);
        mc_put_word(out, put_shards(NULL, item, NULL));
        put_shards(out, item, offsets);
    }
}

mc_status mc_manifest_write(const mc_listing *listing, int trainers, const mc_trainer_info *infos,
                            uint64_t **words, size_t *bytes) {
    size_t *offsets = calloc(2 * (size_t)trainers + listing->count, sizeof *offsets);
    size_t *next_names = offsets ? offsets + 2 * (size_t)trainers : NULL;
    for (size_t i = 0; offsets && i < listing->count; i++) {
        size_t origin = listing->items[i].same_as;
        if (origin != MC_NO_ITEM) {
            next_names[i] = next_names[origin];
            next_names[origin] = i + 1;
        }
    }
    mc_word_writer counted = {0};
    if (offsets)
        put_all(&counted, listing, (size_t)trainers, infos, offsets, next_names);
    *bytes = counted.count * MC_WORD;
    mc_word_writer out = {offsets && *bytes <= MC_MAX_MANIFEST_BYTES ? calloc(1, *bytes) : NULL, 0};
    if (out.words)
        put_all(&out, listing, (size_t)trainers, infos, offsets, next_names);
    free(offsets);
    *words = out.words;
    if (*bytes > MC_MAX_MANIFEST_BYTES)
        return mc_fail(MC_INVALID_ARGUMENT, "listing the shards takes %zu bytes, more than %zu",
                       *bytes, MC_MAX_MANIFEST_BYTES);
    return out.words ? MC_OK : mc_fail(MC_OUT_OF_MEMORY, "out of memory to list the shards");
}

/* ---- Reading ---- */

static mc_status malformed(void) {
    return mc_fail(MC_MISMATCH, "the trainers' list of weights is malformed");
}

/* Each shard is a part of its own, so that their order stays. */
static mc_status take_shards(mc_word_reader in, int trainers, int dimensions, const size_t *shape,
                             size_t count, mc_published *array) {
    size_t vector = (size_t)dimensions;
    mc_shard *shards = calloc(count + 1, sizeof *shards);
    array->offsets = calloc(2 * count + 1, sizeof *array->offsets);
    array->panels = array->offsets ? array->offsets + count : NULL;
    for (size_t i = 0; shards && array->offsets && i < count && !in.is_malformed; i++) {
        shards[i].rank = (int)mc_take_word(&in, (uint64_t)trainers - 1);
        array->offsets[i] = mc_take_word(&in, PTRDIFF_MAX);
        array->panels[i] = mc_take_word(&in, PTRDIFF_MAX);
        const uint64_t *box = mc_take_words(&in, 2 * vector);
        if (box) {
            memcpy(shards[i].start, box, vector * MC_WORD);
            memcpy(shards[i].extent, box + vector, vector * MC_WORD);
        }
        in.is_malformed |= i > 0 && shards[i].rank < shards[i - 1].rank;
        shards[i].part = i > 0 && shards[i].rank == shards[i - 1].rank ? shards[i - 1].part + 1 : 0;
    }
    mc_status status = !shards || !array->offsets ? mc_out_of_memory()
                       : in.is_malformed          ? malformed()
                                         : mc_sharding_create(dimensions, shape, shards, count,
                                                              MC_SUM, &array->sharding);
    free(shards);
    return status;
}

/* `count` if there is none. */
static size_t find_weight(const mc_weight *weights, const size_t *by_name, size_t count,
                          const char *name) {
    for (size_t low = 0, high = count; low < high;) {
        size_t middle = low + (high - low) / 2;
        int order = strcmp(name, weights[by_name[middle]].name);
        if (order == 0)
            return by_name[middle];
        if (order < 0)
            high = middle;
        else
            low = middle + 1;
    }
    return count;
}

/* The first of an array's names owns its element's text, and is the others' `same_as`. */
static mc_status add_name(mc_manifest *manifest, const char *name, mc_weight_info facts,
                          size_t first) {
    if (!mc_grow(&manifest->all, &manifest->all_room, manifest->all_count + 1, sizeof facts))
        return mc_out_of_memory();
    const char *element = facts.traits.element;
    if (first < manifest->all_count)
        facts.traits = (mc_traits){.element = manifest->all[first].traits.element,
                                   .same_as = manifest->all[first].name};
    else if (element)
        facts.traits.element = strdup(element);
    facts.name = strdup(name);
    manifest->all[manifest->all_count++] = facts;
    return facts.name && (!element || facts.traits.element) ? MC_OK : mc_out_of_memory();
}

static mc_status take_array(mc_word_reader *in, const mc_weight *weights, const size_t *by_name,
                            mc_manifest *manifest) {
    mc_word_reader names = *in;
    while (mc_take_text(in, MC_MAX_ARRAY_NAME))
        continue;
    mc_weight_info facts = {.traits.element = mc_take_text(in, MC_MAX_ARRAY_NAME)};
    facts.type = (mc_type)mc_take_word(in, MC_TYPE_COUNT - 1);
    facts.dimensions = (int)mc_take_word(in, MC_MAX_DIMENSIONS);
    for (int d = 0; d < facts.dimensions; d++)
        facts.shape[d] = mc_take_word(in, PTRDIFF_MAX);
    size_t count = mc_take_word(in, MC_MAX_SHARDS), first = manifest->all_count;
    mc_word_reader shards = *in;
    mc_status status =
        mc_take_words(in, count * (3 + 2 * (size_t)facts.dimensions)) ? MC_OK : malformed();
    for (const char *name; status == MC_OK && (name = mc_take_text(&names, MC_MAX_ARRAY_NAME));) {
        size_t index = find_weight(weights, by_name, manifest->count, name);
        if ((status = add_name(manifest, name, facts, first)) != MC_OK || index == manifest->count)
            continue;
        mc_published *array = &manifest->arrays[index];
        if (array->offsets)
            return malformed();
        *array = (mc_published){.type = facts.type, .element = manifest->all[first].traits.element};
        status =
            take_shards(shards, manifest->trainers, facts.dimensions, facts.shape, count, array);
    }
    return status;
}

mc_status mc_manifest_read(const uint64_t *words, size_t bytes, const mc_weight *weights,
                           const size_t *by_name, size_t count, mc_manifest *manifest) {
    mc_word_reader in = {words, bytes / MC_WORD, false};
    size_t version = mc_take_word(&in, UINT64_MAX);
    if (version != MC_SYNC_VERSION)
        return mc_fail(MC_MISMATCH,
                       "the trainers have wire version %zu, and this server %d (run the same "
                       "release of meshcomms everywhere)",
                       version, MC_SYNC_VERSION);
    size_t trainers = mc_take_word(&in, MC_MAX_RANKS), arrays = mc_take_word(&in, UINT64_MAX);
    const void *infos = mc_take_words(&in, trainers * sizeof(mc_trainer_info) / MC_WORD);
    if (!infos || !trainers)
        return malformed();
    manifest->infos = calloc(trainers, sizeof *manifest->infos);
    manifest->arrays = calloc(count + 1, sizeof *manifest->arrays);
    if (!manifest->infos || !manifest->arrays)
        return mc_out_of_memory();
    manifest->trainers = (int)trainers;
    manifest->count = count;
    memcpy(manifest->infos, infos, trainers * sizeof *manifest->infos);
    for (size_t i = 0; i < trainers; i++)
        manifest->infos[i].address[RT_MAX_ADDRESS - 1] = '\0';
    mc_status status = MC_OK;
    for (size_t i = 0; i < arrays && status == MC_OK; i++)
        status = take_array(&in, weights, by_name, manifest);
    for (size_t i = 0; i < count && status == MC_OK; i++)
        if (!manifest->arrays[i].sharding)
            status =
                mc_fail(MC_INVALID_ARGUMENT, "%s is not among the %zu that the trainers publish",
                        mc_array_str(weights[i].name, i).text, manifest->all_count);
    return status;
}

void mc_manifest_free(mc_manifest *manifest) {
    for (size_t i = 0; i < manifest->count; i++) {
        mc_sharding_free(manifest->arrays[i].sharding);
        free(manifest->arrays[i].offsets);
    }
    for (size_t i = 0; i < manifest->all_count; i++) {
        free((char *)manifest->all[i].name);
        if (!manifest->all[i].traits.same_as)
            free((char *)manifest->all[i].traits.element);
    }
    free(manifest->all);
    free(manifest->arrays);
    free(manifest->infos);
}
