/* Plain models, as Hugging Face's libraries save them. */
#ifndef MC_APPS_CHECKPOINT_MODEL_H
#define MC_APPS_CHECKPOINT_MODEL_H

#include "apps/checkpoint/catalog.h"

/* Fills an empty catalog from the files that the index `name`, with this content, lists. */
mc_status mc_model_read(const mc_folder *folder, const char *name, const mc_json *index,
                        mc_catalog *catalog);

#endif
