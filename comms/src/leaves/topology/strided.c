#include "leaves/topology/strided.h"

#include <meshcomms/comms.h>

_Static_assert(MC_MAX_RANKS <= INT16_MAX, "a rank, a count or a stride fits");

int mc_strided_rank(const mc_strided *slice, int index) {
    int rank = slice->first;
    for (int axis = 0; axis < MC_STRIDED_AXES; axis++) {
        rank += index % slice->counts[axis] * slice->strides[axis];
        index /= slice->counts[axis];
    }
    return rank;
}

bool mc_strided_fit(const int *ranks, int size, mc_strided *slice) {
    *slice = (mc_strided){.first = (int16_t)ranks[0]};
    for (int axis = 0, step = 1; axis < MC_STRIDED_AXES; step *= slice->counts[axis++]) {
        int stride = step < size ? ranks[step] - ranks[0] : 0, count = 1;
        for (int at = step; at < size && ranks[at] == ranks[0] + count * stride; at += step)
            count++;
        slice->counts[axis] = (int16_t)count;
        slice->strides[axis] = (int16_t)stride;
    }
    for (int index = 0; index < size; index++)
        if (mc_strided_rank(slice, index) != ranks[index])
            return false;
    return true;
}
