#include "options.h"

#include "../common/outcome.h"
#include "collective.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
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

/* nccl-tests' numbers choose kernels of its own. The letter also stands for --device. */
static bool parse_implementation(const perf_flag *flag, const char *text) {
    if (strcmp(text, "cpu") == 0 || strcmp(text, "cuda") == 0)
        return parse_device(flag, text);
    return strcmp(text, "0") == 0 ||
           perf_flag_refuse(flag, text,
                            "there are no kernels on NCCL's device API; expected 0, or as for "
                            "--device, cpu or cuda");
}

/* Leaves `value` alone if the variable is not set. */
static bool read_variable(const char *name, double *value) {
    const char *text = getenv(name);
    if (!text || !*text)
        return true;
    char *end;
    *value = strtod(text, &end);
    if (!*end && *value >= -1 && *value <= INT_MAX)
        return true;
    perf_complain("%s cannot be \"%s\": expected a number", name, text);
    return false;
}

static bool read_environment(perf_options *options) {
    double device = -1;
    if (!read_variable("NCCL_TESTS_DEVICE", &device) ||
        !read_variable("NCCL_TESTS_MIN_BW", &options->expected_bandwidth))
        return false;
    options->first_device = (int)device;
    return perf_groups_from_env(&options->groups);
}

static void disable_if(bool conflicts, int *option, const char *why) {
    if (!conflicts || !*option)
        return;
    perf_complain("%s, so it is off", why);
    *option = 0;
}

/* As nccl-tests does, so that its scripts run on. */
static void disable_conflicts(perf_options *options) {
    bool has_graph = options->graph_launches > 0;
    disable_if(has_graph, &options->times_iterations, "-I (--per_iter_timing) does not go with -G");
    disable_if(has_graph && options->blocking == PERF_BARRIER_AFTER_ITERATION, &options->blocking,
               "-z (--blocking) 3 does not go with -G");
    disable_if(!options->times_iterations, &options->skipped_iterations,
               "-K (--per_iter_skip) needs -I 1");
    disable_if(options->skipped_iterations >= options->iterations, &options->skipped_iterations,
               "-K (--per_iter_skip) leaves none of -n");
}

static bool check_device(const perf_options *options) {
    const char *flaw = NULL;
    if (options->graph_launches && !options->on_device)
        flaw = "-G (--cudagraph): graphs need a device, so add --device cuda";
    else if (options->graph_launches && perf_this_collective.lacks_graphs)
        flaw = "-G (--cudagraph): a graph cannot capture this benchmark's call";
    else if (options->null_stream && !options->on_device)
        flaw = "-y (--stream_null) 1: streams need a device, so add --device cuda";
    else if (options->null_stream && options->graph_launches)
        flaw = "-y (--stream_null) 1: a graph cannot capture the null stream";
    else if (options->cta_policy > 0 && !options->on_device)
        flaw = "-x (--cta_policy) above 0: CTAs need a device, so add --device cuda";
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
    *options = (perf_options){.argv = argv, .cta_policy = -1};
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
        {'z', "blocking", "0",
         "1: wait and barrier after each call; 2: only wait; 3: both after each iteration, with "
         "the barrier untimed",
         perf_parse_int, &options->blocking, PERF_NOT_BLOCKING, PERF_BARRIER_AFTER_ITERATION},
        {'p', "parallel_init", "0", "0 or 1; either way, the ranks join in parallel",
         perf_parse_int, &options->parallel_init, 0, 1},
        {'C', "report_cputime", "0",
         "1: show the time until the calls have returned, without a stream's", perf_parse_int,
         &options->reports_cpu_time, 0, 1},
        {'S', "report_timestamps", "0", "1: end each row with the time of day", perf_parse_int,
         &options->reports_timestamps, 0, 1},
        {'M', "memory", "0", "1: end with the host memory that rank 0's process took",
         perf_parse_int, &options->reports_memory, 0, 1},
        {'I', "per_iter_timing", "0", "1: also show how the iterations' times vary", perf_parse_int,
         &options->times_iterations, 0, 1},
        {'K', "per_iter_skip", "0", "first iterations that -I leaves out", perf_parse_int,
         &options->skipped_iterations, 0, INT_MAX},
        {'T', "timeout", "0", "seconds for each call; 0: MESHCOMMS_TIMEOUT", perf_parse_int,
         &options->timeout, 0, INT_MAX},
        {'u', "unalign", "0", "elements by which buffers start past a page", perf_parse_int,
         &options->unalign, 0, MAX_UNALIGN},
        {'R', "local_register", "0",
         "1 or 2: buffers from mc_mem_alloc; 3: from malloc, and registered", perf_parse_int,
         &options->memory, 0, PERF_REGISTERED},
        {0, "counters", "0", "1: end with the traffic counters of rank 0's process", perf_parse_int,
         &options->counters, 0, 1},
        {'P', "persistent", "0", "1: record each call once, and time mc_start", perf_parse_int,
         &options->persistent, 0, 1},
        {0, "device", "cpu", "where the buffers lie: cpu or cuda", parse_device,
         &options->on_device, 0, 0},
        {'D', "device_implementation", "0", "only 0; or cpu or cuda, as for --device",
         parse_implementation, &options->on_device, 0, 0},
        {'V', "device_cta_count", "16", "serves only a -D above 0", perf_parse_int,
         &options->cta_count, 1, 128},
        {'x', "cta_policy", NULL, "on cuda: sets NCCL_CTA_POLICY", perf_parse_int,
         &options->cta_policy, 0, 2},
        {'y', "stream_null", "0", "on cuda, 1: use the null stream", perf_parse_int,
         &options->null_stream, 0, 1},
        {'G', "cudagraph", "0", "on cuda: capture the timed calls, and launch them this often",
         perf_parse_int, &options->graph_launches, 0, INT_MAX},
        {'J', "output_file", NULL, "also write the results there, as JSON", perf_parse_text,
         (void *)&options->json_path, 0, 0},
    };
    perf_sweep_flags(&options->sweep, flags);
    if (!perf_flags_parse(flags, sizeof flags / sizeof *flags, argc, argv) ||
        !read_environment(options) || !check_together(options))
        return false;
    disable_conflicts(options);
    if (options->on_device && options->cta_policy >= 0)
        setenv("NCCL_CTA_POLICY", (char[]){(char)('0' + options->cta_policy), '\0'}, 1);
    return true;
}
