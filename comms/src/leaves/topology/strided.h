/* A list of ranks as a slice of a mesh, which takes a few words however long it is. */
#ifndef MC_LEAVES_TOPOLOGY_STRIDED_H
#define MC_LEAVES_TOPOLOGY_STRIDED_H

#include <stdbool.h>
#include <stdint.h>

#define MC_STRIDED_AXES 4

/* The first axis runs fastest. */
typedef struct mc_strided {
    int16_t first, counts[MC_STRIDED_AXES], strides[MC_STRIDED_AXES];
} mc_strided;

/* False if the list is no such slice. `size` is 1 or more. */
bool mc_strided_fit(const int *ranks, int size, mc_strided *slice);

int mc_strided_rank(const mc_strided *slice, int index);

#endif
