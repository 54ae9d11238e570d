/* ncclx's results as ours, for the files that call it. */
#ifndef MC_LEAVES_GPU_NCCLX_STATUS_H
#define MC_LEAVES_GPU_NCCLX_STATUS_H

#include "leaves/util/error.h"

#include <ncclx/table.h>

/* Never gives a status that means "the call did not happen", since earlier steps of it have. */
static inline mc_status mc_from_ncclx(ncclResult_t result) {
    if (result == ncclSuccess)
        return MC_OK;
    return mc_fail(ncclxLastCause() == ncclxCauseMemory ? MC_OUT_OF_MEMORY : MC_SYSTEM_ERROR, "%s",
                   ncclxLastError());
}

#endif
