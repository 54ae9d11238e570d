#include "table.h"

#include "collective.h"

#include <meshcomms/trace.h>

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

static void print_settings(const perf_options *options, int ranks) {
    const char *kernels;
    if (mc_instruction_set(&kernels) != MC_OK)
        kernels = "unknown";
    const char *source = perf_uses_mem_alloc(options) ? "mc_mem_alloc"
                         : options->memory            ? "malloc, registered"
                                                      : "malloc";
    const char *backend;
    printf("# %s, meshcomms %s: %d %s, %s kernels, buffers from %s%s\n",
           program_invocation_short_name, mc_version(), ranks, ranks == 1 ? "rank" : "ranks",
           kernels, options->on_device ? "cudaMalloc" : source,
           options->persistent ? ", persistent calls" : "");
    if (options->on_device && mc_device_backend(&backend) == MC_OK)
        printf("# %s\n", backend);
    const perf_sweep *sweep = &options->sweep;
    bool by_factor = sweep->step_factor > 1;
    printf("# nThread %d nGpus %d minBytes %zu maxBytes %zu step: %zu(%s) warmup iters: %d "
           "iters: %d agg iters: %d validation: %d graph: %d\n",
           options->threads, options->devices, sweep->min_bytes, sweep->max_bytes,
           by_factor ? (size_t)sweep->step_factor : sweep->step_bytes,
           by_factor ? "factor" : "bytes", options->warmups, options->iterations,
           options->group_calls, options->checks, options->graph_launches);
    if (perf_this_collective.lacks_in_place)
        printf("# There is no in-place form: those columns time the out-of-place call again.\n");
}

void perf_table_begin(const perf_options *options, int ranks) {
    print_settings(options, ranks);
    const char *const *own = perf_this_collective.headings;
    printf("#\n#%53s %25s %30s\n", "", own[0] ? own[0] : "out-of-place",
           own[1] ? own[1] : "in-place");
    printf("#%11s %13s %9s %7s %7s   ", "size", "count", "type", "redop", "root");
    for (int i = 0; i < 2; i++)
        printf(" %9s %7s %7s %7s", "time", "algbw", "busbw", "#wrong");
    printf("\n#%11s %13s %28s", "(B)", "(elements)", "");
    printf(" %9s %7s %7s %17s %7s %7s\n", "(us)", "(GB/s)", "(GB/s)", "(us)", "(GB/s)", "(GB/s)");
    fflush(stdout);
}

static void print_measurement(const perf_measurement *measured) {
    int decimals = measured->microseconds < 10000 ? 2 : 0;
    printf(" %9.*f %7.2f %7.2f", decimals, measured->microseconds, measured->algorithm_bandwidth,
           measured->bus_bandwidth);
    if (measured->checked)
        printf(" %7" PRIu64, measured->wrong);
    else
        printf(" %7s", "N/A");
}

void perf_table_row(const perf_row *row) {
    printf("%12zu %13zu %9s %7s %7d   ", row->bytes, row->count, row->type, row->op, row->root);
    print_measurement(&row->out_of_place);
    print_measurement(&row->in_place);
    printf("\n");
    fflush(stdout);
}

void perf_table_counters(void) {
    printf("# Counters of rank 0's process, with warm-ups and checks:\n");
    uint64_t value;
    const char *name;
    for (size_t i = 0; (name = mc_counter_at(i, &value)); i++)
        if (value > 0 || i == 0)
            printf("#   %-32s %16" PRIu64 "\n", name, value);
    fflush(stdout);
}
