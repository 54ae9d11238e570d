#include "table.h"

#include "collective.h"

#include <meshcomms/trace.h>

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <time.h>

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
    printf("# Collective test starting: %s\n", program_invocation_short_name);
    const perf_sweep *sweep = &options->sweep;
    bool by_factor = sweep->step_factor > 1;
    printf("# nThread %d nGpus %d minBytes %zu maxBytes %zu step: %zu(%s) warmup iters: %d "
           "iters: %d agg iters: %d validation: %d graph: %d unalign: %d\n",
           options->threads, options->devices, sweep->min_bytes, sweep->max_bytes,
           by_factor ? (size_t)sweep->step_factor : sweep->step_bytes,
           by_factor ? "factor" : "bytes", options->warmups, options->iterations,
           options->group_calls, options->checks, options->graph_launches, options->unalign);
    static const char *const waits[] = {
        [PERF_BARRIER_AFTER_CALL] = "a wait and a barrier follow each call",
        [PERF_WAIT_AFTER_CALL] = "a wait follows each call",
        [PERF_BARRIER_AFTER_ITERATION] = "a wait and an untimed barrier follow each iteration"};
    if (options->blocking)
        printf("# Blocking Enabled: %s\n", waits[options->blocking]);
    if (options->times_iterations)
        printf("# Per-Iteration Report: each iteration's slowest rank, without the first %d\n",
               options->skipped_iterations);
    if (perf_this_collective.lacks_in_place)
        printf("# There is no in-place form: those columns time the out-of-place call again.\n");
}

static void print_members(const perf_member *members, int ranks) {
    printf("#\n# Using devices\n");
    for (int rank = 0; rank < ranks; rank++) {
        const perf_member *member = &members[rank];
        printf("#  Rank %2d Group %2d Pid %6d on %10s device %2d [%s] %s\n", rank, member->group,
               member->pid, member->host, member->device, member->bus_id, member->model);
    }
}

/* The four cells of each placement, the four more of -I, and that of -S. */
static void print_headings(const perf_options *options, const char *const cells[9]) {
    for (int placement = 0; placement < 2; placement++) {
        printf(" %9s %7s %7s %7s", cells[0], cells[1], cells[2], cells[3]);
        if (options->times_iterations)
            printf(" %9s %9s %9s %7s", cells[4], cells[5], cells[6], cells[7]);
    }
    if (options->reports_timestamps)
        printf(" %20s", cells[8]);
    printf("\n");
}

void perf_table_begin(const perf_options *options, const perf_member *members, int ranks) {
    print_settings(options, ranks);
    print_members(members, ranks);
    const char *const *own = perf_this_collective.headings;
    printf("#\n#%53s %25s %*s\n", "", own[0] ? own[0] : "out-of-place",
           options->times_iterations ? 68 : 30, own[1] ? own[1] : "in-place");
    printf("#%11s %13s %9s %7s %7s   ", "size", "count", "type", "redop", "root");
    print_headings(options, (const char *[]){options->reports_cpu_time ? "cputime" : "time",
                                             "algbw", "busbw", "#wrong", "i_min", "i_max", "i_p99",
                                             "i_cv%", "timestamp"});
    printf("#%11s %13s %28s", "(B)", "(elements)", "");
    print_headings(options, (const char *[]){"(us)", "(GB/s)", "(GB/s)", "", "(us)", "(us)", "(us)",
                                             "(%)", ""});
    fflush(stdout);
}

static void print_time(double microseconds) {
    printf(" %9.*f", microseconds < 10000 ? 2 : 0, microseconds);
}

static void print_measurement(const perf_measurement *measured) {
    print_time(measured->microseconds);
    printf(" %7.2f %7.2f", measured->algorithm_bandwidth, measured->bus_bandwidth);
    if (measured->checked)
        printf(" %7" PRIu64, measured->wrong);
    else
        printf(" %7s", "N/A");
    if (!measured->iterations)
        return;
    print_time(measured->spread.min);
    print_time(measured->spread.max);
    print_time(measured->spread.p99);
    printf(" %7.2f", measured->spread.variation);
}

static void print_timestamp(void) {
    time_t now = time(NULL);
    struct tm local;
    char text[32];
    if (localtime_r(&now, &local) && strftime(text, sizeof text, "%Y-%m-%d %H:%M:%S", &local))
        printf(" %20s", text);
}

void perf_table_row(const perf_options *options, const perf_row *row) {
    printf("%12zu %13zu %9s %7s %7d   ", row->bytes, row->count, row->type, row->op, row->root);
    print_measurement(&row->out_of_place);
    print_measurement(&row->in_place);
    if (options->reports_timestamps)
        print_timestamp();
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

static void print_memory(const perf_memory *memory) {
    static const char *const names[PERF_STAGES] = {"Initialization", "User-Allocated",
                                                   "Collective"};
    printf("# Host memory usage    :");
    double total = 0;
    for (perf_stage stage = 0; stage < PERF_STAGES; stage++) {
        double mebibytes = (double)memory->bytes[stage] / (1 << 20);
        printf(" %s %.2f MB |", names[stage], mebibytes);
        total += mebibytes;
    }
    printf(" Total %.2f MB\n", total);
}

void perf_table_end(const perf_totals *totals, const perf_memory *memory) {
    perf_totals_print(totals);
    printf("# Collective test concluded: %s\n", program_invocation_short_name);
    if (memory)
        print_memory(memory);
    fflush(stdout);
}
