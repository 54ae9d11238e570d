#include "sweep.h"

#include "outcome.h"

#include <limits.h>
#include <stdint.h>
#include <string.h>

void perf_sweep_flags(perf_sweep *sweep, perf_flag flags[PERF_SWEEP_FLAGS]) {
    const perf_flag rows[PERF_SWEEP_FLAGS] = {
        {'b', "minbytes", "32M", "first size", perf_parse_size, &sweep->min_bytes, 0, 0},
        {'e', "maxbytes", "32M", "last size", perf_parse_size, &sweep->max_bytes, 0, 0},
        {'i', "stepbytes", "1M", "step between sizes", perf_parse_size, &sweep->step_bytes, 0, 0},
        {'f', "stepfactor", "1", "factor between sizes; above 1, it overrides -i", perf_parse_int,
         &sweep->step_factor, 0, INT_MAX}};
    memcpy(flags, rows, sizeof rows);
}

bool perf_sweep_check(const perf_sweep *sweep) {
    if (sweep->min_bytes > sweep->max_bytes) {
        perf_complain("-b (--minbytes) is %zu, more than -e (--maxbytes), which is %zu",
                      sweep->min_bytes, sweep->max_bytes);
        return false;
    }
    if (sweep->step_factor <= 1 && sweep->step_bytes == 0) {
        perf_complain("-i (--stepbytes) cannot be 0, unless -f (--stepfactor) is above 1");
        return false;
    }
    return true;
}

size_t perf_sweep_next(const perf_sweep *sweep, size_t bytes) {
    size_t factor = (size_t)sweep->step_factor;
    if (factor <= 1)
        return bytes + sweep->step_bytes;
    if (bytes == 0)
        return 1;
    return bytes > SIZE_MAX / factor ? SIZE_MAX : bytes * factor;
}
