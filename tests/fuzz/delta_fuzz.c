/* A server's decoder of deltas. An input chooses a shard, one of its panels and a server's box of
 * it. An honest delta, from each instruction set, must give the new version. The rest of the input
 * then takes the place of its index and codes, mostly with right checksums. The box has a buffer of
 * just its size, and so have the codes. */
#include "fuzz.h"

#include "apps/sync/delta.h"

#define MAX_VOLUME 70000 /* two panels of the longest elements */
#define SEED 77

/* The linker puts this in the place of whatever needs a communicator. */
void never_called(void);
void never_called(void) {
    abort();
}

/* The only cast here keeps the first byte of each pair. */
void mc_cast_elements(const mc_kernels *kernels, mc_element_cast cast, void *to, const void *from,
                      size_t count) {
    REQUIRE(kernels && cast.to);
    for (size_t i = 0; i < count; i++)
        ((char *)to)[i] = ((const char *)from)[2 * i];
}

typedef struct choices {
    uint8_t dimensions, element, casts, in_place, rate, set, seals, panel;
    struct {
        uint8_t extent, scale, start, length;
    } axes[4];
    uint16_t cell_bytes[4];
    uint64_t offset;
} choices;

static void *allocate(size_t bytes) {
    void *memory = malloc(bytes + !bytes);
    REQUIRE(memory);
    return memory;
}

static mc_shard as_shard(const mc_box *box) {
    mc_shard shard = {0};
    memcpy(shard.start, box->start, sizeof shard.start);
    memcpy(shard.extent, box->extent, sizeof shard.extent);
    return shard;
}

/* A box of the shard in `data`. */
static mc_side side_of(char *data, const mc_box *shard, const mc_box *box, size_t element) {
    mc_side side = mc_side_packed(data, shard, element, 0);
    for (int d = 0; d < box->dimensions; d++)
        side.origin += (ptrdiff_t)(box->start[d] - shard->start[d]) * side.strides[d];
    return side;
}

static char *held_of(char *data, const mc_box *shard, const mc_patch *patch) {
    char *held = allocate(mc_box_volume(patch->box) * patch->held_element);
    mc_walk walk = mc_walk_of(patch->box, patch->held_element,
                              mc_side_packed(held, patch->box, patch->held_element, 0),
                              side_of(data, shard, patch->box, patch->element));
    mc_walk_copy(&walk, 0, mc_box_volume(patch->box));
    return held;
}

static const char *usable_set(unsigned choice) {
#ifdef __x86_64__
    if (choice % 3 == 2 && __builtin_cpu_supports("avx512bw"))
        return "avx512";
    if (choice % 3 == 1 && __builtin_cpu_supports("avx2"))
        return "avx2";
#endif
    (void)choice;
    return "portable";
}

static void try_honest(const choices *given, const mc_panels *panels, mc_patch patch) {
    static uint8_t codes[MC_ENCODER_BYTES], own[MC_ENCODER_BYTES];
    const mc_box *shard = &panels->shard;
    size_t bytes = mc_box_volume(shard) * patch.element, stride = panels->columns * patch.element;
    char *old = allocate(bytes), *new = allocate(bytes), *to = allocate(bytes);
    memset(old, 1, bytes);
    memset(new, 1, bytes);
    for (uint64_t at = 0, random = given->rate; at < bytes;
         at += 1 + (random >> 8) % (1 + given->rate * given->rate))
        new[at] = (char)(random = mc_hash_word(random, at + 1));
    char *held = held_of(old, shard, &patch), *expected = held_of(new, shard, &patch);
    char *copy = given->in_place % 2 ? old : to;
    ptrdiff_t at = side_of(NULL, shard, &patch.panel->box, patch.element).origin;
    mc_delta_index index = {0};
    bool is_coded = mc_copy_and_encode(
        patch.kernels, patch.panel,
        (mc_panel_copy){copy + at, old + at, new + at, stride, stride, patch.element}, SEED, codes,
        &index);
    for (size_t row = 0; row < patch.panel->rows; row++)
        REQUIRE(memcmp(copy + at + row * stride, new + at + row *stride,
                       patch.panel->columns * patch.element) == 0);
    uint64_t cells = mc_cells_meeting(patch.panel, patch.box);
    for (size_t cell = 0, end = 0; cell < patch.panel->cells; cell++)
        if (cells >> cell & 1) {
            memcpy(own + end, codes + cell * MC_CELL_ROOM, index.bytes[cell]);
            end += index.bytes[cell];
        }
    index.checksum = mc_index_checksum(&index, SEED);
    patch.to = mc_side_packed(held, patch.box, patch.held_element, 0);
    if (is_coded) {
        REQUIRE(mc_check_delta_index(&index, SEED, sizeof codes) == MC_OK);
        REQUIRE(mc_apply_delta(&patch, &index, SEED, cells, own) == MC_OK);
        REQUIRE(memcmp(held, expected, mc_box_volume(patch.box) * patch.held_element) == 0);
    }
    char *all[] = {old, new, to, held, expected};
    for (size_t i = 0; i < sizeof all / sizeof *all; i++)
        free(all[i]);
}

static void try_hostile(const choices *given, mc_patch patch, const uint8_t *data, size_t size) {
    mc_delta_index index = {.offset = given->offset};
    size_t total = 0;
    for (size_t i = 0; i < 4; i++) /* the first and the last two cells */
        index.bytes[(i + 2 * patch.panel->cells - 2) % patch.panel->cells] = given->cell_bytes[i];
    for (size_t cell = 0; cell < MC_PANEL_CELLS; cell++)
        total += index.bytes[cell];
    index.checksum = mc_index_checksum(&index, SEED) ^ (given->seals == 1);
    if (mc_check_delta_index(&index, SEED, size) != MC_OK || index.offset == MC_NO_CODES)
        return;
    REQUIRE(given->seals != 1 && total <= size && index.offset <= size - total);
    uint8_t *codes = memcpy(allocate(total), data + index.offset, total);
    for (size_t cell = 0, at = 0; cell < MC_PANEL_CELLS; at += index.bytes[cell++])
        if (index.bytes[cell]) {
            size_t bytes = index.bytes[cell] - sizeof(uint64_t);
            uint64_t checksum =
                mc_code_checksum(SEED, cell, codes + at, bytes) ^ (given->seals == 2);
            memcpy(codes + at + bytes, &checksum, sizeof checksum);
        }
    char *held = allocate(mc_box_volume(patch.box) * patch.held_element);
    patch.to = mc_side_packed(held, patch.box, patch.held_element, 0);
    mc_status status = mc_apply_delta(&patch, &index, SEED, UINT64_MAX, codes);
    REQUIRE(status == MC_MISMATCH || (status == MC_OK && (given->seals != 2 || !total)));
    free(held);
    free(codes);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    choices given;
    if (size < sizeof given)
        return 0;
    memcpy(&given, data, sizeof given);
    mc_box shard = {.dimensions = 1 + given.dimensions % 4}, wanted = shard;
    for (size_t d = 0, room = MAX_VOLUME; d < (size_t)shard.dimensions; d++) {
        size_t extent = ((size_t)1 + given.axes[d].extent) << given.axes[d].scale % 10;
        room /= shard.extent[d] = mc_min(extent, room);
        size_t skipped = shard.extent[d] * given.axes[d].start / 256;
        wanted.start[d] = (shard.start[d] = d) + skipped;
        wanted.extent[d] = 1 + (shard.extent[d] - skipped - 1) * given.axes[d].length / 255;
    }
    size_t element = (size_t)1 << given.element % 4, covered = 0;
    mc_panels panels = mc_panels_of(&shard, element);
    mc_shard own = as_shard(&wanted);
    static mc_kernels kernels;
    static const mc_element narrower;
    kernels.name = usable_set(given.set);
    bool casts = element == 2 && given.casts % 2;
    for (size_t i = 0; (i = mc_next_panel(&panels, &wanted, i)) < panels.count; i++) {
        mc_panel panel = mc_panel_at(&panels, i);
        REQUIRE(mc_box_meets(&panel.box, &own) && panel.cells <= MC_PANEL_CELLS);
        REQUIRE(mc_box_volume(&panel.box) * element <= MC_PANEL_BYTES);
        mc_box box = mc_box_within(&panel.box, &own);
        bool is_tried = !covered || i == given.panel;
        covered += mc_box_volume(&box);
        mc_patch patch = {.panel = &panel,
                          .box = &box,
                          .element = element,
                          .held_element = casts ? 1 : element,
                          .cast.to = casts ? &narrower : NULL,
                          .kernels = &kernels};
        if (is_tried) {
            try_honest(&given, &panels, patch);
            try_hostile(&given, patch, data + sizeof given, size - sizeof given);
        }
    }
    REQUIRE(!panels.count || covered == mc_box_volume(&wanted));
    return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
    struct {
        choices given;
        uint8_t codes[128];
    } example;
    uint64_t random = seed;
    for (size_t i = 0; i < sizeof example; i++)
        ((uint8_t *)&example)[i] = (uint8_t)(random = mc_hash_word(random, i + 1));
    example.given.offset = 0;
    for (size_t i = 0; i < 4; i++)
        example.given.cell_bytes[i] =
            (uint16_t)(8 + (i % 2 + 1) * (1 + (1 << example.given.element % 4)));
    return mutate_or_restart(data, size, capacity, seed % 4 ? seed | 1 : 0, &example,
                             sizeof example);
}
