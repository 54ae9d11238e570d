#include "options.h"

#include "../common/outcome.h"
#include "collective.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

enum {
    MAX_GROUP_CALLS = 1 << 16,
    MAX_UNALIGN = 1 << 20
};

static bool parse_choice(const perf_flag *flag, const char *text, const char *(*name_of)(int),
                         int choices) {
    char known[256] = "all";
    int *target = flag->target;
    *target = PERF_ALL;
    if (strcmp(text, "all") == 0)
        return true;
    for (*target = 0; *target < choices; ++*target) {
        if (strcmp(text, name_of(*target)) == 0)
            return true;
        size_t used = strlen(known);
        snprintf(known + used, sizeof known - used, ", %s", name_of(*target));
    }
    return perf_flag_refuse(flag, text, "expected one of %s", known);
}

static const char *type_name(int index) {
    return perf_types[index].name;
}

static const char *op_name(int index) {
    return perf_ops[index].name;
}

static bool parse_type(const perf_flag *flag, const char *text) {
    return parse_choice(flag, text, type_name, perf_type_count);
}

static bool parse_op(const perf_flag *flag, const char *text) {
    return parse_choice(flag, text, op_name, PERF_OPS);
}

static bool parse_root(const perf_flag *flag, const char *text) {
    return perf_parse_int(flag, strcmp(text, "all") == 0 ? "-1" : text);
}

static bool parse_device(const perf_flag *flag, const char *text) {
    *(bool *)flag->target = strcmp(text, "cuda") == 0;
    return *(bool *)flag->target || strcmp(text, "cpu") == 0 ||
           perf_flag_refuse(flag, text, "expected cpu or cuda");
}

static bool check_device(const perf_options *options) {
    const char *flaw = NULL;
    if (options->graph_launches && !options->on_device)
        flaw = "-G (--cudagraph): graphs need a device, so add --device cuda";
    else if (options->graph_launches && perf_this_collective.lacks_graphs)
        flaw = "-G (--cudagraph): a graph cannot capture this benchmark's call";
    else if (options->on_device && perf_this_collective.uses_windows)
        flaw = "--device cuda: windows take only host memory";
    else if (options->on_device && options->memory)
        flaw = "-R (--local_register) is for host memory, and not for --device cuda";
    if (flaw)
        perf_complain("%s", flaw);
    return !flaw;
}

static bool check_together(const perf_options *options) {
    if (options->threads * options->devices > MC_MAX_RANKS_PER_HOST) {
        perf_complain("-t (--nthreads) times -g (--ngpus) is %d, but a host takes at most %d ranks",
                      options->threads * options->devices, MC_MAX_RANKS_PER_HOST);
        return false;
    }
    if (perf_this_collective.reduces && options->type != PERF_ALL && options->op != PERF_ALL &&
        !perf_op_is_defined(&perf_types[options->type], &perf_ops[options->op])) {
        perf_complain("-o (--op) %s is not defined for -d (--datatype) %s", op_name(options->op),
                      type_name(options->type));
        return false;
    }
    if (options->persistent && perf_this_collective.lacks_persistent) {
        perf_complain("-P (--persistent) is for collectives, and this benchmark times other calls");
        return false;
    }
    return check_device(options) && perf_sweep_check(&options->sweep);
}

bool perf_options_parse(int argc, char **argv, perf_options *options) {
    *options = (perf_options){.argv = argv};
    perf_flag flags[] = {
        [PERF_SWEEP_FLAGS] = {'t', "nthreads", "1", "this process runs -t times -g ranks",
                              perf_parse_int, &options->threads, 1, MC_MAX_RANKS_PER_HOST},
        {'g', "ngpus", "1", "see -t; each rank has a thread of its own", perf_parse_int,
         &options->devices, 1, MC_MAX_RANKS_PER_HOST},
        {'n', "iters", "20", "timed iterations", perf_parse_int, &options->iterations, 1, INT_MAX},
        {'w', "warmup_iters", "1", "untimed iterations before them", perf_parse_int,
         &options->warmups, 0, INT_MAX},
        {'m', "agg_iters", "1", "calls that an iteration starts before it waits", perf_parse_int,
         &options->group_calls, 1, MAX_GROUP_CALLS},
        {'N', "run_cycles", "1", "repeats of the whole run; 0: endless", perf_parse_int,
         &options->cycles, 0, INT_MAX},
        {'c', "check", "1", "iterations whose values are checked", perf_parse_int, &options->checks,
         0, INT_MAX},
        {'o', "op", "sum", "sum, prod, max, min, avg, mulsum, and, or, xor or all", parse_op,
         &options->op, 0, 0},
        {'d', "datatype", "float",
         "[u]int8 to [u]int64, half, float, double, bfloat16, f8e4m3, f8e5m2, bool or all",
         parse_type, &options->type, 0, 0},
        {'r', "root", "0", "-1: every rank in turn", parse_root, &options->root, PERF_ALL, INT_MAX},
        {'a', "average", "1", "time shown: 0 rank 0's, 1 mean, 2 minimum, 3 maximum",
         perf_parse_int, &options->average, PERF_RANK_0, PERF_SLOWEST},
        {'z', "blocking", "0", "1: wait after each call, even with -m", perf_parse_int,
         &options->blocking, 0, 1},
        {'T', "timeout", "0", "seconds for each call; 0: MESHCOMMS_TIMEOUT", perf_parse_int,
         &options->timeout, 0, INT_MAX},
        {'u', "unalign", "0", "elements by which buffers start past a page", perf_parse_int,
         &options->unalign, 0, MAX_UNALIGN},
        {'R', "local_register", "0",
         "1 or 2: buffers from mc_mem_alloc; 3: from malloc, and registered", perf_parse_int,
         &options->memory, 0, PERF_REGISTERED},
        {'K', "counters", "0", "1: end with the traffic counters of rank 0's process",
         perf_parse_int, &options->counters, 0, 1},
        {'P', "persistent", "0", "1: record each call once, and time mc_start", perf_parse_int,
         &options->persistent, 0, 1},
        {'D', "device", "cpu", "where the buffers lie: cpu or cuda", parse_device,
         &options->on_device, 0, 0},
        {'G', "cudagraph", "0", "on cuda: capture the timed calls, and launch them this often",
         perf_parse_int, &options->graph_launches, 0, INT_MAX},
        {'J', "output_file", NULL, "also write the results there, as JSON", perf_parse_text,
         (void *)&options->json_path, 0, 0},
    };
    perf_sweep_flags(&options->sweep, flags);
    return perf_flags_parse(flags, sizeof flags / sizeof *flags, argc, argv) &&
           check_together(options);
}
