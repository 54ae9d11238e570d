#include "record.h"

#include <rt/text.h>

#include <inttypes.h>

static void write_config(FILE *file, const perf_options *options, int ranks) {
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
    fprintf(file, " \"device\": \"%s\"},\n", options->on_device ? "cuda" : "cpu");
}

bool perf_record_begin(perf_record *record, const perf_options *options, int ranks) {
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
    write_config(file, options, ranks);
    fputs(" \"results\": [", file);
    return true;
}

static void write_measurement(FILE *file, const char *name, const perf_measurement *measured) {
    fprintf(file,
            ",\n   \"%s\": {\"time\": %.9g, \"alg_bw\": %.9g, \"bus_bw\": %.9g, \"nwrong\": ", name,
            measured->microseconds, measured->algorithm_bandwidth, measured->bus_bandwidth);
    if (measured->checked)
        fprintf(file, "%" PRIu64 "}", measured->wrong);
    else
        fputs("null}", file);
}

void perf_record_row(perf_record *record, const perf_row *row) {
    if (!record->file)
        return;
    fprintf(
        record->file,
        "%s\n  {\"size\": %zu, \"count\": %zu, \"type\": \"%s\", \"redop\": \"%s\", \"root\": %d",
        record->has_rows ? "," : "", row->bytes, row->count, row->type, row->op, row->root);
    write_measurement(record->file, "out_of_place", &row->out_of_place);
    write_measurement(record->file, "in_place", &row->in_place);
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
    fprintf(file, " \"average_bus_bandwidth\": {\"bandwidth\": %.9g}}\n",
            perf_totals_bus_bandwidth(totals));
    bool written = !ferror(file);
    return fclose(file) == 0 && written;
}
