/* meshcomms: arrays that are spread over ranks, and moving them from one layout to another.
 * The rules at the top of comms.h apply. Shardings and plans never change once they are made. */
#ifndef MESHCOMMS_SHARDING_H
#define MESHCOMMS_SHARDING_H

#include <meshcomms/comms.h>

#ifdef __cplusplus
extern "C" {
#endif

#define MC_MAX_DIMENSIONS 8
#define MC_MAX_SHARDS (1 << 20) /* in one sharding */
#define MC_MAX_TERMS 1024
#define MC_MAX_ARRAY_NAME 1024 /* bytes */

/* ---- Shardings: which rank holds which elements ---- */

typedef struct mc_sharding mc_sharding;

/* A box of the global array, in elements, and where a rank keeps it. Entries past the array's
 * dimensions are ignored. Most ranks have one shard, and leave the last three fields zero. */
typedef struct mc_shard {
    size_t start[MC_MAX_DIMENSIONS];
    size_t extent[MC_MAX_DIMENSIONS]; /* may be 0 */
    int rank;
    /* With a pending reduction, the array is the reduction of terms 0, 1 and so on, in that order,
     * and each term's shards cover it. */
    int term;
    /* A rank's local arrays, its parts, are numbered from 0. The shards in one must fill it. */
    size_t part;
    size_t local_start[MC_MAX_DIMENSIONS];
} mc_shard;

/* The shards must leave no gap. Those of different ranks may overlap in any way: they are replicas,
 * which a reshard, a save and a publish compare by digest. `op` reduces the terms, if there are
 * several: MC_SUM, MC_AVG, MC_MIN, MC_MAX or MC_PROD. An array of 0 dimensions has one element. */
mc_status mc_sharding_create(int dimensions, const size_t *shape, const mc_shard *shards,
                             size_t count, mc_op op, mc_sharding **sharding);

#define MC_REPLICATED (-1)
#define MC_PARTIAL (-2) /* each place along the axis holds a term */

typedef struct mc_axis {
    int size;
    int splits; /* a dimension of the array, MC_REPLICATED or MC_PARTIAL */
} mc_axis;

/* How a length is divided among several axes. For 5 elements over two axes of 2: */
typedef enum mc_division {
    MC_DIVIDE_ONCE = 0,  /* 2, 2, 1, 0, as under a PartitionSpec */
    MC_DIVIDE_NESTED = 1 /* 2, 1, 1, 1, as under DTensor's placements */
} mc_division;

/* A mesh of ranks, in row-major order; NULL `ranks` counts from 0. Of the axes that split one
 * dimension, the earlier is the outer. Lengths are rounded up, so the last shards may be empty. */
mc_status mc_sharding_of_mesh(int dimensions, const size_t *shape, const mc_axis *axes,
                              size_t axis_count, const int *ranks, mc_division division, mc_op op,
                              mc_sharding **sharding);

/* Plans, publishers and subscribers keep what they need. NULL is fine. */
void mc_sharding_free(mc_sharding *sharding);

/* The shards, by rank, by part and then in the order given; valid until the sharding is freed. */
size_t mc_sharding_shards(const mc_sharding *sharding, const mc_shard **shards);

/* ---- Local arrays ---- */

/* One part of a rank's data. Strides are in bytes. They may be negative, and in an array that is
 * only read, zero. */
typedef struct mc_view {
    void *data;
    mc_type type;
    int dimensions;
    size_t shape[MC_MAX_DIMENSIONS];
    ptrdiff_t strides[MC_MAX_DIMENSIONS];
} mc_view;

/* A view of a row-major array with no gaps. */
mc_view mc_view_dense(void *data, mc_type type, int dimensions, const size_t *shape);

/* A view for each of the rank's parts of one array. Ignored where the rank has no shard. */
typedef struct mc_local {
    const mc_view *parts;
    size_t count;
} mc_local;

/* What else is known of an array that is saved, loaded, published or pulled. Zeros say nothing. */
typedef struct mc_traits {
    /* The type of its elements, where no mc_type names it, in up to MC_MAX_ARRAY_NAME bytes:
     * - "complex32", "complex64" and "complex128" are floats, with a last dimension of 2;
     * - "float8_e4m3fnuz", "float8_e5m2fnuz" and "float8_e8m0fnu" are MC_UINT8, and can be cast;
     * - any other text names a type that is copied, and fits only the same text.
     * A reader that gives none gets the elements as their mc_type. */
    const char *element;
    /* Save and publish: the name of another array of this rank, which has no `same_as` itself and
     * whose very memory this one is. The two are then stored and moved once. */
    const char *same_as;
    /* If not 0: where ranks differ in this array, the lowest rank's copy may stand for the others',
     * as for a module's buffers in data-parallel training. */
    uint32_t use_first;
    uint32_t reserved; /* zero */
} mc_traits;

/* ---- Plans ---- */

typedef struct mc_plan mc_plan;

/* One array of a reshard. If `to` has several terms, each comes from the same term of `from` when
 * the two have the same operator and number of terms. Otherwise the value goes to term 0 with zeros
 * in the others (MC_SUM), or to every term (MC_AVG, MC_MIN and MC_MAX). */
typedef struct mc_change {
    const char *name; /* for errors; may be NULL */
    mc_type type;
    const mc_sharding *from, *to;
} mc_change;

/* Plans this rank's part in the changes. It is a local call, and a plan serves any number of
 * reshards. Each element that a rank lacks comes once (for each term), from a replica on its own
 * host if there is one, with the load spread over the replicas. */
mc_status mc_plan_create(const mc_comm *comm, const mc_change *changes, size_t count,
                         mc_plan **plan);

/* The same for any rank of an imagined communicator. `hosts` gives each rank's mc_host_of; NULL
 * puts all on one. */
mc_status mc_plan_preview(int rank, int size, const int *hosts, const mc_change *changes,
                          size_t count, mc_plan **plan);

/* NULL is fine. */
void mc_plan_free(mc_plan *plan);

/* A box that goes from one rank to another, or is copied within one. */
typedef struct mc_move {
    size_t array; /* an index of the changes */
    int from, to;
    size_t bytes;
    size_t start[MC_MAX_DIMENSIONS]; /* in the global array */
    size_t extent[MC_MAX_DIMENSIONS];
} mc_move;

/* Stores up to `capacity` of the moves in which the plan's rank takes part, and returns how many
 * there are. */
size_t mc_plan_moves(const mc_plan *plan, mc_move *moves, size_t capacity);

/* ---- Resharding ---- */

/* A blocking collective: fills out[i] from in[i], for each change of the plan. No output may
 * overlap any input. `call` takes no request or callback, and its timeout applies to each step.
 * Pending reductions give the bits that mc_all_reduce gives within a host. A communicator runs one
 * reshard at a time, and keeps scratch memory from the first on: 8 MiB, or across hosts 240 KiB for
 * each peer if that is more.
 *
 * The ranks first compare their plans and check their views. If one refuses its views
 * (MC_INVALID_ARGUMENT), or the plans or an input's replicas differ (MC_MISMATCH), every rank gets
 * that error, which names the array; nothing has been written, and the communicator is intact.
 *
 * With MC_MEMORY_DEVICE, on every rank, all views lie on the communicator's device. The work
 * follows earlier work on the call's stream, which has run it when the call returns; it cannot be
 * captured. The bits are those of the host. Its scratch memory, up to 64 MiB of the device's, is
 * kept only during the call. */
mc_status mc_reshard(mc_comm *comm, const mc_plan *plan, const mc_local *in, const mc_local *out,
                     const mc_call *call);

#ifdef __cplusplus
}
#endif

#endif
