#include "rank.h"

#include "bench.h"
#include "record.h"
#include "table.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct rank_run {
    const perf_process *process;
    perf_member own, *members;
    perf_memory memory;
    perf_bench bench;
    bool reports;
    perf_record record;
    perf_totals totals;
} rank_run;

typedef struct range {
    int first, end;
} range;

static range chosen(int choice, int choices) {
    return choice == PERF_ALL ? (range){0, choices} : (range){choice, choice + 1};
}

static mc_status run_sizes(rank_run *run, const perf_values *values, int root) {
    const perf_sweep *sweep = &run->bench.options->sweep;
    /* As in nccl-tests: the largest size touches the staging memory that the others will use. */
    if (run->bench.options->warmups > 0 && sweep->max_bytes > sweep->min_bytes) {
        mc_status status = perf_bench_warm_up(&run->bench, values, root, sweep->max_bytes);
        if (status != MC_OK)
            return status;
    }
    for (size_t bytes = sweep->min_bytes; bytes <= sweep->max_bytes;
         bytes = perf_sweep_next(sweep, bytes)) {
        perf_row row;
        mc_status status = perf_bench_measure(&run->bench, values, root, bytes, &row);
        if (status != MC_OK)
            return status;
        perf_totals_add(&run->totals, row.out_of_place.bus_bandwidth, row.out_of_place.wrong);
        perf_totals_add(&run->totals, row.in_place.bus_bandwidth, row.in_place.wrong);
        if (run->reports) {
            perf_table_row(run->bench.options, &row);
            perf_record_row(&run->record, &row);
        }
    }
    return MC_OK;
}

static mc_status run_roots(rank_run *run, const perf_type *type, const perf_op *op) {
    perf_values values = {type, op, mc_size(run->bench.comm), run->bench.device != NULL};
    range roots =
        chosen(perf_this_collective.has_root ? run->bench.options->root : 0, run->process->roots);
    mc_status status = MC_OK;
    for (int root = roots.first; root < roots.end && status == MC_OK; root++)
        status = run_sizes(run, &values, root);
    return status;
}

static mc_status run_ops(rank_run *run, const perf_type *type) {
    if (!perf_this_collective.reduces)
        return run_roots(run, type, NULL);
    range ops = chosen(run->bench.options->op, PERF_OPS);
    mc_status status = MC_OK;
    for (int op = ops.first; op < ops.end && status == MC_OK; op++)
        if (perf_op_is_defined(type, &perf_ops[op]))
            status = run_roots(run, type, &perf_ops[op]);
    return status;
}

static mc_status run_cycles(rank_run *run) {
    const perf_options *options = run->bench.options;
    range types = chosen(options->type, perf_type_count);
    for (int64_t cycle = 0; options->cycles == 0 || cycle < options->cycles; cycle++) {
        for (int type = types.first; type < types.end; type++) {
            mc_status status = run_ops(run, &perf_types[type]);
            if (status != MC_OK)
                return status;
        }
        if (run->totals.wrong && options->cycles == 0)
            break; /* otherwise an endless run could never fail */
    }
    return MC_OK;
}

perf_exit perf_library_failed(mc_status status) {
    perf_complain("%s: %s", mc_status_name(status), mc_last_error());
    return status == MC_TIMEOUT ? PERF_TIMEOUT : PERF_LIBRARY_ERROR;
}

static perf_exit cannot_write(const perf_options *options) {
    perf_complain("cannot write -J (--output_file) %s: %s", options->json_path, strerror(errno));
    return PERF_CANNOT_RUN;
}

int64_t perf_resident_bytes(void) {
    char line[128] = "", *resident = line;
    FILE *file = fopen("/proc/self/statm", "re");
    if (!file)
        return 0;
    if (fgets(line, sizeof line, file))
        resident += strcspn(line, " ");
    fclose(file);
    return strtoll(resident, NULL, 10) * sysconf(_SC_PAGESIZE);
}

/* For -M: the growth of this process since the last stage, read while all ranks stand still. */
static mc_status end_stage(rank_run *run, mc_comm *world, perf_stage stage) {
    if (!run->process->options->reports_memory)
        return MC_OK;
    mc_status status = mc_barrier(world, NULL);
    run->memory.bytes[stage] = perf_resident_bytes() - run->process->initial_bytes;
    for (perf_stage earlier = 0; earlier < stage; earlier++)
        run->memory.bytes[stage] -= run->memory.bytes[earlier];
    return status == MC_OK ? mc_barrier(world, NULL) : status;
}

static perf_exit run_and_report(rank_run *run) {
    const perf_options *options = run->bench.options;
    mc_comm *world = run->bench.world;
    mc_status status =
        mc_gather(world, &run->own, run->members, sizeof run->own, MC_UINT8, 0, NULL);
    const perf_member *members = status == MC_OK ? run->members : NULL;
    if (run->reports && !perf_record_begin(&run->record, options, members, mc_size(world)))
        return cannot_write(options);
    if (run->reports && members)
        perf_table_begin(options, members, mc_size(world));
    if (status == MC_OK)
        status = end_stage(run, world, PERF_BUFFERS);
    if (status == MC_OK)
        status = perf_bench_expose(&run->bench);
    if (status == MC_OK)
        status = run_cycles(run);
    if (status == MC_OK)
        status = end_stage(run, world, PERF_CALLS);
    if (status == MC_OK)
        status = perf_bench_withdraw(&run->bench);
    if (status != MC_OK) {
        perf_record_end(&run->record, &run->totals, mc_last_error());
        return perf_library_failed(status);
    }
    if (run->reports && options->counters)
        perf_table_counters();
    if (run->reports)
        perf_table_end(&run->totals, options->reports_memory ? &run->memory : NULL);
    if (!perf_record_end(&run->record, &run->totals, NULL))
        return cannot_write(options);
    /* A launcher ends the job when the first rank fails, so rank 0 must have reported by then. */
    status = mc_barrier(world, NULL);
    if (run->totals.wrong || (run->reports && perf_totals_are_too_slow(&run->totals)))
        return PERF_WRONG_VALUES;
    return status == MC_OK ? PERF_OK : perf_library_failed(status);
}

static perf_exit run_in_group(rank_run *run, mc_comm *world, mc_comm *comm, perf_device **device) {
    const perf_options *options = run->process->options;
    mc_status status = MC_OK;
    if (options->on_device) {
        int thread = mc_rank(world) % (options->threads * options->devices);
        int number = options->first_device < 0 ? -1 : options->first_device + thread;
        status = perf_device_open(comm, number, options->null_stream, &run->own, device);
    }
    if (status == MC_OK)
        status = end_stage(run, world, PERF_JOINING);
    if (status != MC_OK)
        return perf_library_failed(status);
    run->members = calloc(run->reports ? (size_t)mc_size(world) : 1, sizeof *run->members);
    if (perf_bench_open(&run->bench, options, world, comm, *device) && run->members)
        return run_and_report(run);
    perf_complain("rank %d cannot allocate %d pairs of %zu-byte buffers: lower -e (--maxbytes) "
                  "or -m (--agg_iters)",
                  mc_rank(world), run->bench.slots, run->bench.slot_bytes);
    return PERF_CANNOT_RUN;
}

perf_exit perf_rank_run(const perf_process *process, mc_comm *world) {
    rank_run run = {.process = process,
                    .own = perf_member_on_host(world, process->group),
                    .reports = mc_rank(world) == 0,
                    .totals.expected_bandwidth = process->options->expected_bandwidth};
    mc_comm *group = NULL;
    mc_status status = process->options->groups.operation
                           ? mc_comm_split(world, process->group, 0, NULL, &group)
                           : MC_OK;
    perf_device *device = NULL;
    perf_exit result = status == MC_OK ? run_in_group(&run, world, group ? group : world, &device)
                                       : perf_library_failed(status);
    /* Before the bench is open, an abort could overtake the error that all ranks get anyway. */
    if (run.bench.options) {
        if (result != PERF_OK && result != PERF_WRONG_VALUES) {
            mc_comm_abort(run.bench.comm, "the benchmark failed there");
            mc_comm_abort(world, "the benchmark failed there");
        }
        perf_bench_withdraw(&run.bench); /* what a failure left; local, after the abort */
        perf_bench_close(&run.bench);
    }
    free(run.members);
    perf_device_close(device);
    mc_comm_destroy(group);
    return result;
}
