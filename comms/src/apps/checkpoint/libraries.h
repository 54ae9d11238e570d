/* jansson and xxHash, opened at run time. The little that is used of their frozen interfaces is
 * declared here, so that a build without their headers has checkpoints too. */
#ifndef MC_APPS_CHECKPOINT_LIBRARIES_H
#define MC_APPS_CHECKPOINT_LIBRARIES_H

#include "leaves/util/error.h"

typedef enum mc_json_kind {
    MC_JSON_OBJECT,
    MC_JSON_ARRAY,
    MC_JSON_STRING,
    MC_JSON_INTEGER
} mc_json_kind;

/* The start of every value. */
typedef struct mc_json {
    mc_json_kind kind;
    size_t references;
} mc_json;

typedef struct mc_json_error {
    int line, column, position;
    char source[80], text[160];
} mc_json_error;

#define MC_JSON_REJECT_DUPLICATES 0x1
#define MC_JSON_COMPACT 0x20

typedef int (*mc_json_sink)(const char *text, size_t bytes, void *context);

/* Each is jansson's json_NAME. For NULL or a value of another kind, getters give NULL or 0. */
#define MC_JANSSON_FUNCTIONS(F)                                                                    \
    F(mc_json *, loadb, const char *, size_t, size_t, mc_json_error *)                             \
    F(int, dump_callback, const mc_json *, mc_json_sink, void *, size_t)                           \
    F(void, delete, mc_json *)                                                                     \
    F(mc_json *, pack, const char *, ...)                                                          \
    F(mc_json *, object_get, const mc_json *, const char *)                                        \
    F(int, object_set_new, mc_json *, const char *, mc_json *)                                     \
    F(void *, object_iter, mc_json *)                                                              \
    F(void *, object_iter_next, mc_json *, void *)                                                 \
    F(const char *, object_iter_key, void *)                                                       \
    F(mc_json *, object_iter_value, void *)                                                        \
    F(size_t, array_size, const mc_json *)                                                         \
    F(mc_json *, array_get, const mc_json *, size_t)                                               \
    F(int, array_append_new, mc_json *, mc_json *)                                                 \
    F(const char *, string_value, const mc_json *)                                                 \
    F(size_t, string_length, const mc_json *)                                                      \
    F(mc_json *, stringn_nocheck, const char *, size_t)                                            \
    F(long long, integer_value, const mc_json *)

/* NOLINTNEXTLINE(bugprone-macro-parentheses): it declares a field */
#define MC_FUNCTION_FIELD(result, name, ...) result (*name)(__VA_ARGS__);

typedef struct mc_jansson_functions {
    MC_JANSSON_FUNCTIONS(MC_FUNCTION_FIELD)
} mc_jansson_functions;

/* These are valid once mc_open_libraries has succeeded. */
extern mc_jansson_functions mc_jansson;
extern uint64_t (*mc_xxh3)(const void *data, size_t bytes);

mc_status mc_open_libraries(void);

#endif
