#include "float_mode.h"

__attribute__((noinline)) void mc_fold_in_default_mode(mc_fold_kernel kernel, const mc_fold *fold) {
    mc_float_mode callers = mc_get_float_mode();
    mc_set_float_mode(MC_DEFAULT_FLOAT_MODE);
    kernel(fold);
    mc_set_float_mode(callers);
}
