/* The trainers' list of weights, as a server reads it and plans its reads from it. */
#include "fuzz.h"

#include "apps/sync/manifest.h"

/* The linker puts this in the place of whatever needs a communicator. */
void never_called(void);
void never_called(void) {
    abort();
}

static const mc_weight wanted = {.name = "w"};
static const size_t by_name[] = {0};

/* Whatever the list says, a server that wants the whole array reads just that much. */
static void plan_whole(const mc_manifest *manifest) {
    const mc_published *array = manifest->arrays;
    const mc_sharding *from = array->sharding;
    mc_shard all = {0};
    memcpy(all.extent, from->shape, sizeof all.extent);
    mc_sharding *to = NULL;
    REQUIRE(mc_sharding_create(from->dimensions, from->shape, &all, 1, MC_SUM, &to) == MC_OK);
    mc_plan *plan = NULL;
    REQUIRE(mc_plan_reads(0, 0, 0, manifest->trainers, NULL,
                          &(mc_change){wanted.name, array->type, from, to}, 1, &plan) == MC_OK);
    const mc_pieces *reads = &plan->lists[MC_RECEIVES];
    size_t volume = 0;
    for (size_t i = 0; i < reads->count; i++) {
        mc_box box = mc_piece_box(plan, &reads->at[i]);
        mc_box held = mc_box_within(&box, &from->shards[reads->at[i].source]);
        REQUIRE(reads->at[i].from < manifest->trainers);
        REQUIRE(mc_box_volume(&held) == mc_box_volume(&box));
        volume += mc_box_volume(&box);
    }
    REQUIRE(volume == mc_volume(from->dimensions, from->shape));
    mc_plan_free(plan);
    mc_sharding_free(to);
}

/* An input is the list without its two cards, which are long and which the reader only copies. */
enum {
    HEAD_BYTES = 3 * sizeof(uint64_t),
    CARD_BYTES = 2 * sizeof(mc_trainer_info)
};

static mc_status read_list(const uint8_t *data, size_t size) {
    size_t head = mc_min(size, HEAD_BYTES), infos = size > head ? CARD_BYTES : 0;
    uint64_t *words = malloc(mc_max(size + infos, 1));
    REQUIRE(words);
    memcpy(words, data, head);
    memset((char *)words + head, 'c', infos);
    memcpy((char *)words + head + infos, data + head, size - head);
    mc_manifest manifest = {0};
    mc_status status = mc_manifest_read(words, size + infos, &wanted, by_name, 1, &manifest);
    free(words);
    for (int trainer = 0; trainer < manifest.trainers; trainer++)
        REQUIRE(memchr(manifest.infos[trainer].address, 0, RT_MAX_ADDRESS));
    if (status == MC_OK)
        plan_whole(&manifest);
    mc_manifest_free(&manifest);
    return status;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    mc_status status = read_list(data, size);
    REQUIRE(status == MC_OK || status == MC_MISMATCH || status == MC_INVALID_ARGUMENT);
    return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
    static const struct {
        uint64_t head[3], scalar[10], matrix[11], shards[3][7];
    } example = {{MC_SYNC_VERSION, 2, 2},
                 {2, 'b', 0, 0, MC_INT8, 0, 1, 0, 0, 0},
                 {2, 'v', 2, 'w', 0, 0, MC_FLOAT32, 2, 6, 4, 3},
                 {{0, 64, 0, 0, 0, 4, 4}, {1, 0, 0, 2, 0, 4, 3}, {1, 64, 0, 1, 3, 5, 1}}};
    if (seed % 1024 == 0) /* lest the example fall behind the format */
        REQUIRE(read_list((const uint8_t *)&example, sizeof example) == MC_OK);
    return mutate_or_restart(data, size, capacity, seed, &example, sizeof example);
}
