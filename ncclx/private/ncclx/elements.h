/* The types and operators of comms, which are more than NCCL's: the values are those of mc_type and
 * mc_op, and so are the meanings. */
#ifndef NCCLX_ELEMENTS_H
#define NCCLX_ELEMENTS_H

#include <stdbool.h>
#include <stddef.h>

#define NCCLX_NOT_IN_NCCL (-1)

/* Every list of types in ncclx is generated from this table. The columns: the type, in the order of
 * mc_type; its kind; its size; and its ncclDataType_t. */
/* clang-format off */
#define NCCLX_EACH_TYPE(X)                                                                         \
    X(BOOL,        BOOL,     1, NCCLX_NOT_IN_NCCL)                                                 \
    X(INT8,        SIGNED,   1, ncclInt8)                                                          \
    X(UINT8,       UNSIGNED, 1, ncclUint8)                                                         \
    X(INT16,       SIGNED,   2, NCCLX_NOT_IN_NCCL)                                                 \
    X(UINT16,      UNSIGNED, 2, NCCLX_NOT_IN_NCCL)                                                 \
    X(INT32,       SIGNED,   4, ncclInt32)                                                         \
    X(UINT32,      UNSIGNED, 4, ncclUint32)                                                        \
    X(INT64,       SIGNED,   8, ncclInt64)                                                         \
    X(UINT64,      UNSIGNED, 8, ncclUint64)                                                        \
    X(FLOAT16,     FLOAT,    2, ncclFloat16)                                                       \
    X(BFLOAT16,    FLOAT,    2, ncclBfloat16)                                                      \
    X(FLOAT32,     FLOAT,    4, ncclFloat32)                                                       \
    X(FLOAT64,     FLOAT,    8, ncclFloat64)                                                       \
    X(FLOAT8_E4M3, FLOAT,    1, ncclFloat8e4m3)                                                    \
    X(FLOAT8_E5M2, FLOAT,    1, ncclFloat8e5m2)
/* clang-format on */

#define NCCLX_ENUMERATOR(id, ...) NCCLX_##id,
typedef enum ncclx_type {
    NCCLX_EACH_TYPE(NCCLX_ENUMERATOR)
} ncclx_type;

/* For an array of int, which a type indexes. */
#define NCCLX_NCCL_TYPE(id, kind, bytes, nccl) (nccl),

typedef enum ncclx_op {
    NCCLX_SUM,
    NCCLX_PROD,
    NCCLX_MIN,
    NCCLX_MAX,
    NCCLX_AVG,
    NCCLX_AND,
    NCCLX_OR,
    NCCLX_XOR,
    NCCLX_PREMUL_SUM
} ncclx_op;

/* Reduces the inputs in order, as comms.h promises for one host. `op` must apply to `type`. */
typedef struct ncclx_local_reduce {
    void *out;             /* may be exactly one of the inputs */
    const void *in;        /* the first input */
    const double *factors; /* aligned, one for each input; read for NCCLX_PREMUL_SUM only */
    size_t stride;         /* bytes from one input to the next */
    size_t count;
    int inputs; /* 1 or more */
    ncclx_type type;
    ncclx_op op;
} ncclx_local_reduce;

#define NCCLX_MAX_DIMENSIONS 8

/* An element lies at `data`, plus `origin`, plus its indices times the strides, all in bytes. */
typedef struct ncclx_side {
    void *data; /* inside the buffer */
    ptrdiff_t origin;
    ptrdiff_t strides[NCCLX_MAX_DIMENSIONS];
} ncclx_side;

/* Copies `count` elements of a box, from number `first` on in row-major order. */
typedef struct ncclx_box_copy {
    ncclx_side to, from;
    size_t extent[NCCLX_MAX_DIMENSIONS];
    size_t element; /* bytes, 1 to 16; unused if `narrow` */
    size_t first, count;
    int dimensions;
    bool narrow; /* reads float32, and writes the nearest bfloat16 */
} ncclx_box_copy;

#endif
