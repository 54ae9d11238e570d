/* The changes of one panel from one version to the next.
 *
 * A cell's code lists its changed elements in row-major order: for each, a byte that counts the
 * unchanged ones before it, and then its new bits. MC_LONG_GAP stands alone, and skips that many.
 * A checksum follows. A cell with no change has no code. */
#ifndef MC_APPS_SYNC_DELTA_H
#define MC_APPS_SYNC_DELTA_H

#include "apps/shard/digest.h"
#include "apps/sync/panels.h"
#include "leaves/types/elements.h"
#include "leaves/util/hash.h"

#define MC_LONG_GAP 255
#define MC_MAX_CODE_BYTES 4096 /* of a cell, with its checksum */
#define MC_NO_CODES UINT64_MAX

typedef struct mc_delta_index {
    uint64_t checksum;
    /* Where the codes lie, end to end, in the trainer's history; or MC_NO_CODES if so much has
     * changed that the panel must be read whole. */
    uint64_t offset;
    uint16_t bytes[MC_PANEL_CELLS];
} mc_delta_index;

/* Checksums start from this, so that those of another version or panel do not fit. */
static inline uint64_t mc_delta_seed(uint64_t version, uint64_t panel) {
    return mc_hash_word(mc_hash_word(MC_HASH_START, version), panel);
}

static inline uint64_t mc_index_checksum(const mc_delta_index *index, uint64_t seed) {
    return mc_digest_bytes(seed, &index->offset, sizeof *index - sizeof index->checksum);
}

static inline uint64_t mc_code_checksum(uint64_t seed, size_t cell, const void *code,
                                        size_t bytes) {
    return mc_digest_bytes(seed + 1 + cell, code, bytes);
}

/* ---- encode.c ---- */

/* A cell's code may overshoot by 64 changes and its long gaps before that is noticed. The odd
 * number of cache lines keeps the cells out of each other's cache sets. */
#define MC_CELL_ROOM (MC_MAX_CODE_BYTES + 11 * 64)
#define MC_ENCODER_BYTES ((size_t)MC_PANEL_CELLS * MC_CELL_ROOM)

/* A panel's first element, in three places. `old` may be `to`. */
typedef struct mc_panel_copy {
    char *to;
    const char *old, *from;
    size_t stride, from_stride; /* between rows: of `to` and `old`, and of `from` */
    size_t element;
} mc_panel_copy;

/* Copies the panel, and codes its differences from `old` on the way. Cell i's code is left at
 * i * MC_CELL_ROOM of `codes`, and its length in `index`. False if too much differs. */
bool mc_copy_and_encode(const mc_kernels *kernels, const mc_panel *panel, mc_panel_copy copy,
                        uint64_t seed, uint8_t *codes, mc_delta_index *index);

/* ---- decode.c, whose input is untrusted. Its errors are MC_MISMATCH. ---- */

mc_status mc_check_delta_index(const mc_delta_index *index, uint64_t seed, uint64_t history_bytes);

/* A box within a panel, as a server holds it. */
typedef struct mc_patch {
    const mc_panel *panel;
    const mc_box *box;
    mc_side to;
    size_t element, held_element; /* their bytes as published, and as held */
    mc_element_cast cast;
    const mc_kernels *kernels;
} mc_patch;

/* Writes the changes that fall within the box, and nothing else. `index` has passed its check.
 * `codes` has those of the `cells`, end to end. After an error, some may have been written. */
mc_status mc_apply_delta(const mc_patch *patch, const mc_delta_index *index, uint64_t seed,
                         uint64_t cells, const uint8_t *codes);

#endif
