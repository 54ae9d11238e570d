/* Partial vectors, for instruction sets that cannot mask a load or store by the byte. */
#ifndef MC_LEAVES_KERNELS_UNMASKED_H
#define MC_LEAVES_KERNELS_UNMASKED_H

#include "vector.h"

INLINE vector load_first(const char *from, size_t bytes) {
    vector bits = {0};
    memcpy(&bits, from, bytes);
    return bits;
}

INLINE void store_first(char *to, vector bits, size_t bytes) {
    memcpy(to, &bits, bytes);
}

#endif
