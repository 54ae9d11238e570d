#include "float_mode.h"

__attribute__((noinline)) void mc_reduce_in_default_mode(mc_reduce_kernel kernel,
                                                         const mc_reduce_args *args) {
    mc_float_mode callers = mc_get_float_mode();
    mc_set_float_mode(MC_DEFAULT_FLOAT_MODE);
    kernel(args);
    mc_set_float_mode(callers);
}
