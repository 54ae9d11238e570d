#include "apps/checkpoint/model.h"

#include "apps/checkpoint/safetensors.h"

static mc_status read_files(const mc_folder *folder, const char *name, const mc_json *weight_map,
                            mc_json *seen, mc_catalog *catalog) {
    MC_EACH_MEMBER(at, weight_map) {
        const char *file = mc_jansson.string_value(mc_jansson.object_iter_value(at));
        if (file && mc_jansson.object_get(seen, file))
            continue;
        mc_status status = mc_about(mc_check_file_name(file), mc_file_str(folder, name));
        if (status == MC_OK && mc_jansson.object_set_new(seen, file, mc_jansson.pack("n")) != 0)
            status = mc_fail(MC_OUT_OF_MEMORY, "out of memory for the index");
        if (status == MC_OK)
            status = mc_safetensors_read(folder, file, weight_map, catalog);
        if (status != MC_OK)
            return mc_fail(status, "the file of %s: %s",
                           mc_array_str(mc_jansson.object_iter_key(at), 0).text, rt_last_error());
    }
    return mc_catalog_finish(catalog);
}

mc_status mc_model_read(const mc_folder *folder, const char *name, const mc_json *index,
                        mc_catalog *catalog) {
    const mc_json *weight_map = mc_json_member(index, "weight_map", MC_JSON_OBJECT);
    if (!weight_map)
        return MC_FLAW("%s is no index of a checkpoint, and has no \"weight_map\"",
                       mc_file_str(folder, name).text);
    mc_json *seen = mc_jansson.pack("{}");
    mc_status status = read_files(folder, name, weight_map, seen, catalog);
    mc_json_free(seen);
    if (status != MC_OK)
        return status;
    MC_EACH_MEMBER(at, weight_map) {
        const char *key = mc_jansson.object_iter_key(at);
        const char *file = mc_jansson.string_value(mc_jansson.object_iter_value(at));
        const mc_stored_array *array;
        if (mc_catalog_find(catalog, key, &array) != MC_OK)
            return MC_FLAW("%s: it is not in %s, where the index puts it",
                           mc_array_str(key, 0).text, mc_file_str(folder, file).text);
    }
    return MC_OK;
}
