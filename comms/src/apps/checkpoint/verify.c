#include "apps/checkpoint/scanner.h"

#include <stdlib.h>

static mc_status verify_array(mc_checkpoint *checkpoint, mc_scanner *scanner,
                              const mc_stored_array *array) {
    mc_catalog *catalog = &checkpoint->catalog;
    const char *name = array->entry.name;
    const mc_file_place *places = NULL;
    mc_array_source source = {0};
    mc_status status =
        mc_source_open(&source, catalog, array, &(mc_checkpoint_options){.use_first = true});
    free(source.regions);
    if (status != MC_OK)
        return mc_about(mc_about(status, mc_checkpoint_str(checkpoint)), mc_array_str(name, 0));
    status = mc_catalog_locate(catalog, array, &places);
    for (; array && status == MC_OK; array = mc_next_copy(array)) {
        for (size_t i = 0; i < array->entry.boxes && status == MC_OK; i++) {
            const mc_stored_box *stored = &catalog->boxes[array->first_box + i];
            status =
                mc_scanner_read(scanner, array->entry.type,
                                &(mc_region){stored->box, stored, *places++}, &(mc_destination){0});
        }
    }
    return MC_ABOUT(status, mc_array_str(name, 0));
}

static mc_status verify_one(mc_checkpoint *checkpoint, mc_scanner *scanner, const char *name) {
    const mc_catalog *catalog = &checkpoint->catalog;
    const mc_stored_array *array = NULL;
    mc_status status = mc_catalog_find(catalog, name, &array);
    if (status != MC_OK || !array)
        return mc_about(mc_about(status, mc_checkpoint_str(checkpoint)), mc_array_str(name, 0));
    for (const mc_stored_array *copy = array; copy; copy = mc_next_copy(copy))
        scanner->operation->total += mc_bytes_of_copy(catalog, copy);
    return verify_array(checkpoint, scanner, array);
}

/* Files first, so that a missing one is not found only after hours of reading. */
static mc_status verify_all(mc_checkpoint *checkpoint, mc_scanner *scanner) {
    const mc_catalog *catalog = &checkpoint->catalog;
    scanner->operation->total = catalog->info.bytes;
    mc_status status = mc_scanner_check_files(scanner);
    for (size_t i = 0; i < catalog->info.arrays && status == MC_OK; i++) {
        const mc_stored_array *array = &catalog->arrays[catalog->first_arrays[i]];
        if (!array->entry.traits.same_as)
            status = verify_array(checkpoint, scanner, array);
    }
    return status;
}

mc_status mc_checkpoint_verify(mc_checkpoint *checkpoint, const char *name,
                               const mc_checkpoint_options *options) {
    if (!checkpoint)
        return mc_fail(MC_INVALID_ARGUMENT, "checkpoint_verify: checkpoint is NULL");
    mc_operation operation;
    mc_scanner scanner = {.input.fd = -1};
    mc_status status = mc_operation_begin(&operation, NULL, "load", options);
    if (status == MC_OK)
        status = mc_scanner_begin(&scanner, checkpoint, &operation);
    if (status == MC_OK)
        status = name ? verify_one(checkpoint, &scanner, name) : verify_all(checkpoint, &scanner);
    mc_scanner_end(&scanner);
    mc_operation_end(&operation);
    return status;
}
