/* JSON within limits. A flaw is MC_DAMAGED, with only the cause as its text. */
#ifndef MC_APPS_CHECKPOINT_JSON_H
#define MC_APPS_CHECKPOINT_JSON_H

#include "apps/checkpoint/libraries.h"

#define MC_FLAW(...) mc_fail(MC_DAMAGED, __VA_ARGS__)

#define MC_EACH_MEMBER(at, object)                                                                 \
    for (void *(at) = mc_jansson.object_iter((mc_json *)(object)); (at);                           \
         (at) = mc_jansson.object_iter_next((mc_json *)(object), at))

typedef struct mc_text {
    char *at;
    size_t bytes, capacity;
} mc_text;

/* False if out of memory. */
bool mc_text_append(mc_text *text, const void *data, size_t bytes);

/* An object, in UTF-8 or, after a byte-order mark, in UTF-16. */
mc_status mc_json_parse(const char *text, size_t bytes, mc_json **object);

/* Appends it with no white space. NULL, for a value that could not be built, is out of memory. */
mc_status mc_json_write(const mc_json *value, mc_text *text);

/* Of a value that nothing else refers to. NULL is fine. */
void mc_json_free(mc_json *value);

/* NULL unless the member is there, and of this kind. */
mc_json *mc_json_member(const mc_json *object, const char *key, mc_json_kind kind);

/* A whole number from 0 up. */
mc_status mc_json_size(const mc_json *object, const char *key, size_t *size);

/* The same from a list. False if it is not one. */
bool mc_json_item_size(const mc_json *list, size_t index, size_t *size);

/* A list of up to `capacity` of them. */
mc_status mc_json_sizes(const mc_json *object, const char *key, int capacity, size_t *sizes,
                        int *count);
mc_json *mc_json_of_sizes(const size_t *sizes, int count);

/* Checksums, as one string of 16 hexadecimal digits for each. */
mc_status mc_json_sums(const mc_json *object, const char *key, uint64_t *sums, size_t count);
mc_json *mc_json_of_sums(const uint64_t *sums, size_t count);

/* A checksum of what an object says, apart from one member, however it is spelt or ordered. */
uint64_t mc_json_digest(const mc_json *object, const char *left_out);

#endif
