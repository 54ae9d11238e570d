/* What ranks must agree on in a collective. */
#ifndef MC_LEAVES_TYPES_SIGNATURE_H
#define MC_LEAVES_TYPES_SIGNATURE_H

#include "leaves/types/collectives.h"
#include "leaves/util/error.h"

/* Fields that a collective lacks are zero. */
typedef struct mc_signature {
    uint64_t count;
    uint8_t kind;
    uint8_t type;
    uint8_t op;
    int32_t root;
} mc_signature;

/* Added to `op` in a call on device memory. */
#define MC_OP_ON_DEVICE 0x80

static inline bool mc_is_on_device(const mc_signature *signature) {
    return signature->op & MC_OP_ON_DEVICE;
}

static inline mc_op mc_signature_op(const mc_signature *signature) {
    return (mc_op)(signature->op & ~MC_OP_ON_DEVICE);
}

/* A hash of every signature so far, so one comparison also checks the calls in which a rank only
 * sent. Each step is a bijection: histories that differ in one word can never collide. */
static inline uint64_t mc_signature_chain(uint64_t chain, const mc_signature *signature) {
    uint64_t rest = signature->kind | (uint64_t)signature->type << 8 |
                    (uint64_t)signature->op << 16 | (uint64_t)(uint32_t)signature->root << 32;
    chain = (chain ^ signature->count) * UINT64_C(0x9e3779b97f4a7c15);
    chain = (chain ^ (chain >> 32) ^ rest) * UINT64_C(0xd6e8feb86659fd93);
    return chain ^ (chain >> 29);
}

bool mc_signature_equal(const mc_signature *a, const mc_signature *b);

/* What a rank did, in the fields where it differs from `other`: "passed 1022 float32 elements". */
mc_strbuf mc_signature_difference(const mc_signature *signature, const mc_signature *other);

/* The first that differs of "collective", "memory kind", "type", "count", "operator" and "root"; or
 * of coalesced collectives, "list of calls". */
const char *mc_signature_field(const mc_signature *a, const mc_signature *b);

#endif
