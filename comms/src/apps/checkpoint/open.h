/* An open checkpoint. */
#ifndef MC_APPS_CHECKPOINT_OPEN_H
#define MC_APPS_CHECKPOINT_OPEN_H

#include "apps/checkpoint/find.h"
#include "apps/checkpoint/operation.h"

struct mc_checkpoint {
    mc_comm *comm; /* may be NULL */
    mc_folder folder;
    mc_location location;
    mc_checkpoint_options reader; /* whose values are given */
    mc_catalog catalog;
};

static inline mc_strbuf mc_checkpoint_str(const mc_checkpoint *checkpoint) {
    return mc_file_str(&checkpoint->folder, checkpoint->location.name);
}

#endif
