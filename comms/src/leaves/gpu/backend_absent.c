#include "leaves/gpu/backend.h"

static mc_status load(bool with_nccl) {
    (void)with_nccl;
    return mc_fail(MC_NOT_SUPPORTED,
                   "this library was built without ncclx, and so cannot use device memory (build "
                   "it again with -DMESHCOMMS_WITH_NCCLX=ON)");
}

static bool has_driver(void) {
    return false;
}

static mc_status check_outputs(void) {
    return MC_OK;
}

const mc_backend_calls mc_backend = {
    .has_driver = has_driver, .check_outputs = check_outputs, .load = load};
