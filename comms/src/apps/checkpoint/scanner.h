/* Reading boxes out of a checkpoint's files, one file at a time, and checking what is read. */
#ifndef MC_APPS_CHECKPOINT_SCANNER_H
#define MC_APPS_CHECKPOINT_SCANNER_H

#include "apps/checkpoint/open.h"
#include "apps/checkpoint/source.h"

typedef struct mc_scanner {
    const mc_checkpoint *checkpoint;
    mc_operation *operation;
    mc_input input;
    bool *is_checked; /* for each file */
    char *buffer;
    /* The checked bytes in it, which the next read may need too: of the box at this offset. */
    const mc_stored_box *held;
    size_t held_offset, held_first, held_end;
} mc_scanner;

/* End it either way. */
mc_status mc_scanner_begin(mc_scanner *scanner, const mc_checkpoint *checkpoint,
                           mc_operation *operation);
void mc_scanner_end(mc_scanner *scanner);

/* Opens a file. The first time, it checks the length and the header. */
mc_status mc_scanner_open(mc_scanner *scanner, size_t file);

/* Opens every file. An error names an array that is in it, if there is one. */
mc_status mc_scanner_check_files(mc_scanner *scanner);

/* Where a read goes. With no data, it is only checked. */
typedef struct mc_destination {
    mc_side side;
    mc_memory_kind memory;
    mc_element_cast cast;
} mc_destination;

/* Reads the region's box, of elements of this type. The operation advances by its stored bytes. */
mc_status mc_scanner_read(mc_scanner *scanner, mc_type type, const mc_region *region,
                          const mc_destination *to);

/* Where `box` lies among the elements of `outer`, which are packed from `data` on. */
mc_side mc_side_within(void *data, const mc_box *outer, const mc_box *box, size_t element);

#endif
