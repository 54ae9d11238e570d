/* The header of a safetensors file: its length in 8 bytes, and JSON that places each tensor. */
#ifndef MC_APPS_CHECKPOINT_SAFETENSORS_H
#define MC_APPS_CHECKPOINT_SAFETENSORS_H

#include "apps/checkpoint/catalog.h"

#define MC_METADATA_KEY "__metadata__"

/* Tensors lie in the order of falling element size, so that each is aligned. */
#define MC_EACH_ELEMENT_SIZE(size) for (size_t size = sizeof(double); (size); (size) /= 2)

/* Before an array's name, the key of metadata that give an element for which there is no dtype. */
#define MC_ELEMENT_NOTE MC_RESERVED_PREFIX "element:"

/* A header that is being built. An error waits for the end. */
typedef struct mc_tensor_list {
    mc_text text; /* all that comes before the data, for the caller to free either way */
    size_t data_bytes;
    bool has_failed;
} mc_tensor_list;

/* It takes over `metadata`, an object of strings, for which NULL means out of memory. */
mc_tensor_list mc_tensor_list_begin(mc_json *metadata);

/* NULL if safetensors has no dtype for such a box. */
const mc_element *mc_safetensors_element(mc_element_type type, const mc_box *box);

/* The next tensor in the file. Without a dtype of its own, it has that of its mc_type. */
void mc_tensor_list_add(mc_tensor_list *header, const char *key, mc_element_type type, mc_box box);

mc_status mc_tensor_list_end(mc_tensor_list *header);

/* Adds a file to the catalog, with its tensors as whole arrays. With `weight_map`, only those that
 * it puts in this file. The metadata of the catalog's first file become its values. */
mc_status mc_safetensors_read(const mc_folder *folder, const char *name, const mc_json *weight_map,
                              mc_catalog *catalog);

#endif
