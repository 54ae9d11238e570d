#include "record.h"

#include <rt/text.h>

#include <inttypes.h>

static void write_members(FILE *file, const perf_member *members, int ranks) {
    fputs("  \"devices\": [", file);
    for (int rank = 0; members && rank < ranks; rank++) {
        const perf_member *member = &members[rank];
        fprintf(file,
                "%s\n   {\"rank\": %d, \"group\": %d, \"pid\": %d, \"device\": %d, \"hostname\": ",
                rank ? "," : "", rank, member->group, member->pid, member->device);
        rt_put_json_string(file, member->host);
        fputs(", \"device_hex\": ", file);
        rt_put_json_string(file, member->bus_id);
        fputs(", \"device_info\": ", file);
        rt_put_json_string(file, member->model);
        fputs("}", file);
    }
    fputs("]", file);
}

static void write_config(FILE *file, const perf_options *options, const perf_member *members,
                         int ranks) {
    const perf_sweep *sweep = &options->sweep;
    fprintf(file, " \"config\": {\"nranks\": %d, \"nthreads\": %d, \"ngpus\": %d,\n", ranks,
            options->threads, options->devices);
    fprintf(file, "  \"minimum_bytes\": %zu, \"maximum_bytes\": %zu,", sweep->min_bytes,
            sweep->max_bytes);
    fprintf(file, " \"step_bytes\": %zu, \"step_factor\": %d,\n", sweep->step_bytes,
            sweep->step_factor);
    fprintf(file, "  \"warmup_iters\": %d, \"iterations\": %d, \"aggregated_iterations\": %d,",
            options->warmups, options->iterations, options->group_calls);
    fprintf(file, " \"run_cycles\": %d, \"validation\": %d,\n", options->cycles, options->checks);
    fprintf(file, "  \"average\": %d, \"blocking_collectives\": %s, \"unalign\": %d,",
            options->average, options->blocking ? "true" : "false", options->unalign);
    fprintf(file, " \"local_register\": %d, \"persistent\": %s, \"graph\": %d,", options->memory,
            options->persistent ? "true" : "false", options->graph_launches);
    fprintf(file, " \"device\": \"%s\",\n", options->on_device ? "cuda" : "cpu");
    fprintf(file, "  \"per_iter_timing\": %s, \"per_iter_skip\": %d, \"parallel_init\": %s,\n",
            options->times_iterations ? "true" : "false", options->skipped_iterations,
            options->parallel_init ? "true" : "false");
    write_members(file, members, ranks);
    fputs("},\n", file);
}

bool perf_record_begin(perf_record *record, const perf_options *options, const perf_member *members,
                       int ranks) {
    record->options = options;
    if (!options->json_path)
        return true;
    FILE *file = record->file = fopen(options->json_path, "we");
    if (!file)
        return false;
    fputs("{\"meshcomms_version\": ", file);
    rt_put_json_string(file, mc_version());
    fputs(",\n \"args\": [", file);
    for (char **argument = options->argv; *argument; argument++) {
        fputs(argument == options->argv ? "" : ", ", file);
        rt_put_json_string(file, *argument);
    }
    fputs("],\n", file);
    write_config(file, options, members, ranks);
    fputs(" \"results\": [", file);
    return true;
}

static void write_iterations(const perf_record *record, const char *name,
                             const perf_measurement *measured) {
    FILE *file = record->file;
    const perf_spread *spread = &measured->spread;
    fprintf(
        file,
        ",\n   \"%s_per_iter\": {\"skipped_iterations\": %d, \"min_us\": %.9g, \"max_us\": %.9g,",
        name, record->options->skipped_iterations, spread->min, spread->max);
    fprintf(file, " \"avg_us\": %.9g, \"p50_us\": %.9g, \"p95_us\": %.9g, \"p99_us\": %.9g,",
            spread->mean, spread->p50, spread->p95, spread->p99);
    fprintf(file, " \"stdev_us\": %.9g, \"cv_pct\": %.9g,\n    \"times_us\": [", spread->deviation,
            spread->variation);
    for (int i = 0; i < record->options->iterations; i++)
        fprintf(file, "%s%.9g", i ? ", " : "", measured->iterations[i]);
    fputs("]}", file);
}

static void write_measurement(const perf_record *record, const char *name,
                              const perf_measurement *measured) {
    FILE *file = record->file;
    fprintf(file,
            ",\n   \"%s\": {\"%s\": %.9g, \"alg_bw\": %.9g, \"bus_bw\": %.9g, \"nwrong\": ", name,
            record->options->reports_cpu_time ? "cpu_time" : "time", measured->microseconds,
            measured->algorithm_bandwidth, measured->bus_bandwidth);
    if (measured->checked)
        fprintf(file, "%" PRIu64 "}", measured->wrong);
    else
        fputs("null}", file);
    if (measured->iterations)
        write_iterations(record, name, measured);
}

void perf_record_row(perf_record *record, const perf_row *row) {
    if (!record->file)
        return;
    fprintf(
        record->file,
        "%s\n  {\"size\": %zu, \"count\": %zu, \"type\": \"%s\", \"redop\": \"%s\", \"root\": %d",
        record->has_rows ? "," : "", row->bytes, row->count, row->type, row->op, row->root);
    write_measurement(record, "out_of_place", &row->out_of_place);
    write_measurement(record, "in_place", &row->in_place);
    fputs("}", record->file);
    record->has_rows = true;
}

bool perf_record_end(perf_record *record, const perf_totals *totals, const char *error) {
    FILE *file = record->file;
    if (!file)
        return true;
    record->file = NULL;
    fputs("],\n", file);
    if (error) {
        fputs(" \"error\": ", file);
        rt_put_json_string(file, error);
        fputs(",\n", file);
    }
    fprintf(file, " \"out_of_bounds\": {\"count\": %" PRIu64 ", \"okay\": %s},\n", totals->wrong,
            totals->wrong || error ? "false" : "true");
    const char *okay = perf_totals_are_too_slow(totals) ? "false" : "true";
    fprintf(file, " \"average_bus_bandwidth\": {\"bandwidth\": %.9g, \"okay\": %s}}\n",
            perf_totals_bus_bandwidth(totals),
            totals->expected_bandwidth > 0 ? okay : "\"unchecked\"");
    bool written = !ferror(file);
    return fclose(file) == 0 && written;
}
