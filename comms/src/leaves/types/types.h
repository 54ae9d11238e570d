/* Element sizes, inline for the fast paths. */
#ifndef MC_LEAVES_TYPES_TYPES_H
#define MC_LEAVES_TYPES_TYPES_H

#include "leaves/kernels/kernels.h"

typedef struct mc_type_facts {
    const char *name;
    unsigned size_log2;
} mc_type_facts;

extern const mc_type_facts mc_types[MC_TYPE_COUNT];

static inline bool mc_type_known(mc_type type) {
    return (unsigned)type < MC_TYPE_COUNT;
}

static inline bool mc_type_is_integer(mc_type type) {
    return mc_kind_of(type) == MC_KIND_SIGNED || mc_kind_of(type) == MC_KIND_UNSIGNED;
}

/* Of a message that has passed its checks. */
static inline size_t mc_message_bytes(const mc_message *message) {
    return message->count << mc_types[message->type].size_log2;
}

#endif
