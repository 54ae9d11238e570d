#include "timeline.h"

#include <errno.h>
#include <inttypes.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct timeline {
    FILE *file;
    const char *separator;
    int64_t origin;
    int process; /* of the current dump */
    int tracks;  /* numbered on from the processes, since viewers take both from one range */
} timeline;

static void put_event(timeline *out, json_t *event) {
    if (!event)
        exit_out_of_memory();
    fputs(out->separator, out->file);
    out->separator = ",\n";
    json_dumpf(event, out->file, JSON_COMPACT | JSON_REAL_PRECISION(15));
    json_decref(event);
}

static void put_name(timeline *out, const char *kind, int track, const char *name) {
    put_event(out, json_pack("{ss ss si si s{ss}}", "ph", "M", "name", kind, "pid", out->process,
                             "tid", track, "args", "name", name));
}

static int add_track(timeline *out, const dump *own, size_t row) {
    put_name(out, "thread_name", ++out->tracks,
             text_of("%s rank %" PRId64 "%s%s", own->comm->name, own->rank,
                     global_aside(own->comm, own->rank), row ? text_of(" (%zu)", row + 1) : ""));
    return out->tracks;
}

static double microseconds(int64_t nanoseconds) {
    return (double)nanoseconds / 1e3;
}

static void set_number(json_t *object, const char *key, int64_t value) {
    if (value >= 0)
        json_object_set_new(object, key, json_integer(value));
}

static void set_text(json_t *object, const char *key, const char *text) {
    if (*text)
        json_object_set_new(object, key, json_string(text));
}

static void put_call(timeline *out, int track, const call *made) {
    const signature *what = &made->what;
    json_t *details = json_object();
    set_text(details, "status", made->status);
    set_number(details, "collective", what->collective ? what->collective : -1);
    set_number(details, "count", what->count);
    set_text(details, "type", what->type);
    set_text(details, "op", what->op);
    set_number(details, "peer", what->peer);
    set_number(details, "tag", made->tag);
    set_number(details, "input_bytes", made->input_bytes);
    set_number(details, "output_bytes", made->output_bytes);
    if (made->waiting_for.count)
        set_text(details, "waiting_for", ranks_str(made->waiting_for));
    const char *name = what->function;
    if (strcmp(made->status, "MC_OK") != 0)
        name = text_of("%s (%s)", name, made->status);
    put_event(out, json_pack("{ss ss ss si si sf sf so}", "ph", "X", "cat", "meshcomms", "name",
                             name, "pid", out->process, "tid", track, "ts",
                             microseconds(made->start - out->origin), "dur",
                             microseconds(made->end - made->start), "args", details));
}

static int by_start(const void *a, const void *b) {
    return COMPARE((*(const call *const *)a)->start, (*(const call *const *)b)->start);
}

/* Slices on one track must not overlap, so calls that ran together get a track each. */
static void put_dump(timeline *out, const dump *own) {
    const call **calls = allocate(own->call_count, sizeof(call *));
    for (size_t i = 0; i < own->call_count; i++)
        calls[i] = &own->calls[i];
    qsort(calls, own->call_count, sizeof(call *), by_start);
    int64_t *free_from = allocate(own->call_count + 1, sizeof *free_from);
    int first_track = add_track(out, own, 0);
    for (size_t i = 0, rows = 1; i < own->call_count; i++) {
        size_t row = 0;
        while (row < rows && free_from[row] > calls[i]->start)
            row++;
        if (row == rows)
            add_track(out, own, rows++);
        free_from[row] = calls[i]->end;
        put_call(out, first_track + (int)row, calls[i]);
    }
    if (own->status[0])
        put_event(out, json_pack("{ss ss ss ss si si sf s{ss}}", "ph", "i", "s", "t", "cat",
                                 "meshcomms", "name", own->status, "pid", out->process, "tid",
                                 first_track, "ts", microseconds(own->time - out->origin), "args",
                                 "message", plain(own->message)));
}

static int64_t earliest_time(const job *merged) {
    int64_t earliest = INT64_MAX;
    for (size_t i = 0; i < merged->dump_count; i++) {
        const dump *own = merged->dumps[i];
        earliest = own->time < earliest ? own->time : earliest;
        for (const call *made = own->calls; made < own->calls + own->call_count; made++)
            earliest = made->start < earliest ? made->start : earliest;
    }
    return earliest;
}

static void put_job(FILE *file, const job *merged) {
    timeline out = {file, "\n", earliest_time(merged), 0, (int)merged->dump_count};
    bool *is_named = allocate(merged->dump_count, sizeof *is_named);
    fputs("{\"displayTimeUnit\":\"ns\",\"traceEvents\":[", file);
    for (size_t i = 0; i < merged->dump_count; i++) {
        const dump *own = merged->dumps[i];
        out.process = (int)own->process_index + 1;
        if (!is_named[own->process_index])
            put_name(&out, "process_name", out.process,
                     text_of("%s, pid %" PRId64, plain(own->host), own->pid));
        is_named[own->process_index] = true;
        put_dump(&out, own);
    }
    fputs("\n]}\n", file);
}

bool write_timeline(const job *merged, const char *path) {
    FILE *file = fopen(path, "w");
    if (file) {
        put_job(file, merged);
        bool failed = ferror(file);
        if (fclose(file) == 0 && !failed)
            return true;
    }
    const char *reason = strerror(errno);
    complain("cannot write %s: %s", plain(path), reason);
    return false;
}
