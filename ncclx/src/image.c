/* The code that cudaLibraryLoadData is given. */
#include "launch.h"

#ifdef NCCLX_FATBIN
const bool ncclx_has_kernels = true;
__asm__(".pushsection .rodata\n"
        ".balign 64\n"
        ".global ncclx_image\n"
        "ncclx_image:\n"
        ".incbin \"" NCCLX_FATBIN "\"\n"
        ".popsection");
#else
/* PTX with no kernel in it, so that a build without nvcc needs no other special case. */
const bool ncclx_has_kernels = false;
const char ncclx_image[] = ".version 7.0\n.target sm_80\n.address_size 64\n";
#endif
