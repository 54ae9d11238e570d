/* A catalog as the text of an index. docs/formats.md gives the format. */
#ifndef MC_APPS_CHECKPOINT_INDEX_H
#define MC_APPS_CHECKPOINT_INDEX_H

#include "apps/checkpoint/catalog.h"

#define MC_INDEX_FORMAT "meshcomms-checkpoint"
#define MC_INDEX_VERSION 2

/* A box is its file, its block's bytes, and for each dimension its start and extent. */
#define MC_BOX_NUMBERS(dimensions) (2 + 2 * (dimensions))

/* Refuses one that would be too long to read. */
mc_status mc_index_write(const mc_catalog *catalog, mc_text *text);

/* Whether the JSON claims to be such an index. */
bool mc_is_index(const mc_json *json);

/* Fills an empty catalog, which the caller frees either way. The checksum comes last, so that a
 * flaw is named for what it is, and a catalog that fails only there is safe to use. */
mc_status mc_index_read(const mc_json *json, mc_catalog *catalog);
mc_status mc_index_check_sum(const mc_json *json);

#endif
