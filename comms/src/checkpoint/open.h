/* An open checkpoint. */
#ifndef MC_CHECKPOINT_OPEN_H
#define MC_CHECKPOINT_OPEN_H

#include "checkpoint/errand.h"
#include "checkpoint/find.h"

struct mc_checkpoint {
    mc_comm *comm; /* may be NULL */
    mc_folder folder;
    mc_location location;
    mc_checkpoint_options reader; /* whose values are given */
    mc_catalog catalog;
};

static inline mc_phrase mc_checkpoint_phrase(const mc_checkpoint *checkpoint) {
    return mc_file_phrase(&checkpoint->folder, checkpoint->location.name);
}

#endif
