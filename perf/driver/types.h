/* Types and operators, under nccl-tests' names. Those that only meshcomms has come last. */
#ifndef PERF_TYPES_H
#define PERF_TYPES_H

#include <meshcomms/comms.h>

#include <stdbool.h>

typedef enum perf_kind {
    PERF_BOOL,
    PERF_SIGNED,
    PERF_UNSIGNED,
    PERF_FLOATING
} perf_kind;

typedef struct perf_type {
    const char *name;
    mc_type id;
    perf_kind kind;
    int fraction_bits; /* of a floating type */
} perf_type;

typedef struct perf_op {
    const char *name;
    mc_op id;
} perf_op;

enum {
    PERF_OPS = 9
};

extern const perf_type perf_types[];
extern const int perf_type_count;
extern const perf_op perf_ops[PERF_OPS];

/* Whether comms.h defines the operator on the type. */
bool perf_op_is_defined(const perf_type *type, const perf_op *op);

#endif
