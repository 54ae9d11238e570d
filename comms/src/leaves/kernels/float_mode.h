/* Kernels compute in the default floating-point mode: round to nearest even, denormals kept, no
 * traps. Reading the mode is cheap and changing it is not, so they switch only when they must. */
#ifndef MC_LEAVES_KERNELS_FLOAT_MODE_H
#define MC_LEAVES_KERNELS_FLOAT_MODE_H

#include "kernels.h"

#if defined(__x86_64__)

typedef uint32_t mc_float_mode; /* MXCSR */
#define MC_DEFAULT_FLOAT_MODE 0x1f80U
#define MC_FLOAT_MODE_BITS 0xffc0U /* the rest record past exceptions */

static inline mc_float_mode mc_get_float_mode(void) {
    mc_float_mode mode;
    __asm__ volatile("stmxcsr %0" : "=m"(mode));
    return mode;
}

static inline void mc_set_float_mode(mc_float_mode mode) {
    __asm__ volatile("ldmxcsr %0" : : "m"(mode) : "memory");
}

#elif defined(__aarch64__)

typedef uint64_t mc_float_mode; /* FPCR */
#define MC_DEFAULT_FLOAT_MODE 0U
#define MC_FLOAT_MODE_BITS UINT64_MAX

static inline mc_float_mode mc_get_float_mode(void) {
    mc_float_mode mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}

static inline void mc_set_float_mode(mc_float_mode mode) {
    __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory");
}

#else
#error "the kernels know the floating-point control register of x86-64 and AArch64 only"
#endif

static inline bool mc_float_mode_is_default(void) {
    return (mc_get_float_mode() & MC_FLOAT_MODE_BITS) == MC_DEFAULT_FLOAT_MODE;
}

/* Runs `kernel` in the default mode, and restores the caller's. The call through a pointer is what
 * keeps the compiler from moving arithmetic across the switch. */
void mc_reduce_in_default_mode(mc_reduce_kernel kernel, const mc_reduce_args *args);

#endif
