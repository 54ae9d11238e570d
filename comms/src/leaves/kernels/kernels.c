/* Chooses a set of kernels that this processor can run. */
#include "sets.h"

#ifdef MC_WITH_AVX
#include <cpuid.h>

/* Not every compiler's __builtin_cpu_supports knows this one. */
static bool has_f16c(void) {
    unsigned eax, ebx, ecx, edx;
    return __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
}

static bool has_avx2(void) {
    __builtin_cpu_init();
    return __builtin_cpu_supports("avx2") && has_f16c();
}

static bool has_avx512(void) {
    __builtin_cpu_init();
    return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
           __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
}
#endif

const mc_kernels *mc_kernels_for(rt_isa isa) {
    bool any = isa == RT_ISA_AUTO;
#ifdef MC_WITH_AVX
    if ((any || isa == RT_ISA_AVX512) && has_avx512())
        return &mc_kernels_avx512;
    if ((any || isa == RT_ISA_AVX2) && has_avx2())
        return &mc_kernels_avx2;
#endif
    return any || isa == RT_ISA_PORTABLE ? &mc_kernels_portable : NULL;
}
