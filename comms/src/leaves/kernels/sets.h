/* The kernels of each instruction set. Check the processor before calling any. */
#ifndef MC_LEAVES_KERNELS_SETS_H
#define MC_LEAVES_KERNELS_SETS_H

#include "kernels.h"

extern const mc_kernels mc_kernels_portable;
#if defined(__x86_64__)
extern const mc_kernels mc_kernels_avx2;
extern const mc_kernels mc_kernels_avx512;
#endif

#endif
