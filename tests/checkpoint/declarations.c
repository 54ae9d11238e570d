/* What checkpoint/libraries.h says of jansson, against jansson's own header. */
#include <jansson.h>

#include "apps/checkpoint/libraries.h"

#define SAME(ours, theirs) _Static_assert((long)(ours) == (long)(theirs), #ours)

SAME(MC_JSON_OBJECT, JSON_OBJECT);
SAME(MC_JSON_ARRAY, JSON_ARRAY);
SAME(MC_JSON_STRING, JSON_STRING);
SAME(MC_JSON_INTEGER, JSON_INTEGER);
SAME(MC_JSON_REJECT_DUPLICATES, JSON_REJECT_DUPLICATES);
SAME(MC_JSON_COMPACT, JSON_COMPACT);
SAME(sizeof(mc_json), sizeof(json_t));
SAME(offsetof(mc_json, kind), offsetof(json_t, type));
SAME(sizeof(mc_json_error), sizeof(json_error_t));
SAME(offsetof(mc_json_error, column), offsetof(json_error_t, column));
SAME(offsetof(mc_json_error, text), offsetof(json_error_t, text));

/* A second declaration with other types does not compile. */
#define mc_json json_t
#define mc_json_error json_error_t
#define DECLARE_AGAIN(result, name, ...) result json_##name(__VA_ARGS__);
MC_JANSSON_FUNCTIONS(DECLARE_AGAIN) /* NOLINT(readability-redundant-declaration) */
