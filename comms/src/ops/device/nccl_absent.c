/* Without ncclx, mc_backend.load fails before any of these calls is made. */
#include "ops/device/nccl_backend.h"

const mc_nccl_calls mc_nccl_backend = {0};
