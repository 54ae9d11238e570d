#include "rank.h"

#include "bench.h"
#include "record.h"
#include "table.h"

#include <errno.h>
#include <string.h>

typedef struct rank_run {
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
            perf_table_row(&row);
            perf_record_row(&run->record, &row);
        }
    }
    return MC_OK;
}

static mc_status run_roots(rank_run *run, const perf_type *type, const perf_op *op) {
    perf_values values = {type, op, mc_size(run->bench.comm), run->bench.device != NULL};
    range roots =
        chosen(perf_this_collective.has_root ? run->bench.options->root : 0, values.ranks);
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

static perf_exit run_and_report(rank_run *run) {
    const perf_options *options = run->bench.options;
    mc_comm *comm = run->bench.comm;
    if (run->reports) {
        if (!perf_record_begin(&run->record, options, mc_size(comm)))
            return cannot_write(options);
        perf_table_begin(options, mc_size(comm));
    }
    mc_status status = perf_bench_expose(&run->bench);
    if (status == MC_OK)
        status = run_cycles(run);
    if (status == MC_OK)
        status = perf_bench_withdraw(&run->bench);
    if (status != MC_OK) {
        perf_record_end(&run->record, &run->totals, mc_last_error());
        return perf_library_failed(status);
    }
    if (run->reports && options->counters)
        perf_table_counters();
    if (run->reports)
        perf_totals_print(&run->totals);
    if (!perf_record_end(&run->record, &run->totals, NULL))
        return cannot_write(options);
    /* A launcher ends the job when the first rank fails, so rank 0 must have reported by then. */
    status = mc_barrier(comm, NULL);
    if (run->totals.wrong)
        return PERF_WRONG_VALUES;
    return status == MC_OK ? PERF_OK : perf_library_failed(status);
}

perf_exit perf_rank_run(const perf_options *options, mc_comm *comm) {
    rank_run run = {.reports = mc_rank(comm) == 0};
    perf_exit result = PERF_CANNOT_RUN;
    perf_device *device = NULL;
    mc_status status = options->on_device ? perf_device_open(comm, &device) : MC_OK;
    if (status != MC_OK) {
        result = perf_library_failed(status);
        perf_device_close(device);
        return result;
    }
    if (perf_bench_open(&run.bench, options, comm, device))
        result = run_and_report(&run);
    else
        perf_complain("rank %d cannot allocate %d pairs of %zu-byte buffers: lower -e (--maxbytes) "
                      "or -m (--agg_iters)",
                      mc_rank(comm), run.bench.slots, run.bench.slot_bytes);
    if (result != PERF_OK && result != PERF_WRONG_VALUES)
        mc_comm_abort(comm, "the benchmark failed there");
    perf_bench_withdraw(&run.bench); /* what a failure left; local, after the abort */
    perf_bench_close(&run.bench);
    perf_device_close(device);
    return result;
}
