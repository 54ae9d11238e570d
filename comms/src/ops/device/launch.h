/* What the two files that call ncclx share. */
#ifndef MC_OPS_DEVICE_LAUNCH_H
#define MC_OPS_DEVICE_LAUNCH_H

#include "leaves/gpu/backend.h"

#include <ncclx/call.h>

/* Adds the work's steps to a call that has begun, which keeps their failures. */
mc_status mc_launch_work(ncclx_call *call, const mc_work *work);

#endif
