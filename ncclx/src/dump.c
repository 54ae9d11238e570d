/* A communicator's state, as JSON. Times are whole microseconds, so no locale can change them. */
#include "watchdog.h"

#include <ncclx/thread.h>

#include <rt/text.h>

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define FORMAT_VERSION 1
#define PAST_CALLS 256

static void put_time(FILE *out, const char *key, bool known, double seconds, int64_t epoch) {
    if (known)
        fprintf(out, ", \"%s\": %" PRId64, key, epoch + (int64_t)(seconds * 1e6));
    else
        fprintf(out, ", \"%s\": null", key);
}

static void put_call(FILE *out, ncclx_trace *trace, uint64_t number, int64_t epoch) {
    static const char *const stages[] = {"enqueuing", "enqueued", "captured", "failed", "done"};
    const ncclx_record *record = ncclx_record_at(trace, number);
    bool done = record->stage == NCCLX_DONE;
    fprintf(out, "{\"number\": %" PRIu64 ", \"name\": \"%s\", \"label\": ", number, record->name);
    rt_put_json_string(out, record->label);
    fprintf(out, ", \"state\": \"%s\", \"bytes\": %zu, \"stream\": %" PRIuPTR,
            stages[record->stage], record->bytes, (uintptr_t)record->stream);
    put_time(out, "enqueued_us", true, record->enqueued, epoch);
    put_time(out, "started_us", done && record->timed, record->started, epoch);
    put_time(out, "ended_us", done, record->ended, epoch);
    fputc('}', out);
}

static void put_calls(FILE *out, ncclx_trace *trace, uint64_t from, uint64_t to, int64_t epoch) {
    const char *separator = "\n  ";
    fputc('[', out);
    for (uint64_t number = from; number < to; number++) {
        if (number < trace->ended && !ncclx_record_at(trace, number)->traced)
            continue;
        fputs(separator, out);
        put_call(out, trace, number, epoch);
        separator = ",\n  ";
    }
    fputc(']', out);
}

static void put_state(FILE *out, ncclx_comm *state) {
    struct timespec wall;
    clock_gettime(CLOCK_REALTIME, &wall);
    double now = ncclx_now();
    int64_t epoch = wall.tv_sec * 1000000 + wall.tv_nsec / 1000 - (int64_t)(now * 1e6);
    ncclx_trace *trace = &state->trace;
    fprintf(out,
            "{\"version\": %d, \"rank\": %d, \"nranks\": %d, \"device\": %d, \"nccl_version\": %d, "
            "\"calls\": %" PRIu64 ", \"scratch_bytes\": %zu",
            FORMAT_VERSION, state->rank, state->size, state->device, state->api->nccl_version,
            trace->made, state->scratch_bytes);
    put_time(out, "now_us", true, now, epoch);
    fputs(",\n \"error\": ", out);
    if (ncclx_has_failed(state))
        rt_put_json_string(out, state->error.text);
    else
        fputs("null", out);
    fputs(",\n \"hints\": {", out);
    for (int i = 0; i < NCCLX_HINT_COUNT; i++) {
        fprintf(out, "%s\"%s\": ", i ? ", " : "", ncclx_hint_key(i));
        rt_put_json_string(out, state->hints.texts[i]);
    }
    /* Skip the oldest record of a full ring, since a refused call may have overwritten it. */
    uint64_t first = trace->ended > PAST_CALLS ? trace->ended - PAST_CALLS : 0;
    if (trace->made - first >= NCCLX_RECORDS)
        first = trace->made - NCCLX_RECORDS + 1;
    fputs("},\n \"past\": ", out);
    put_calls(out, trace, first, trace->ended, epoch);
    fputs(",\n \"current\": ", out);
    if (trace->ended < trace->made)
        put_call(out, trace, trace->ended, epoch);
    else
        fputs("null", out);
    fputs(",\n \"pending\": ", out);
    put_calls(out, trace, trace->ended + 1, trace->made, epoch);
    fputs("}\n", out);
}

ncclResult_t ncclxCommDump(ncclComm_t comm, char **json) {
    if (!json)
        return ncclx_fail(__func__, ncclxCauseArgument, "json is NULL");
    *json = NULL;
    ncclx_comm *state;
    ncclResult_t result = ncclx_comm_find(__func__, comm, &state);
    if (!state)
        return result;
    int before;
    if (ncclx_enter_device(__func__, state->api, state->device, &before) == ncclSuccess) {
        ncclx_relaxed relaxed = ncclx_relax(state->api);
        ncclx_poll_calls(__func__, state);
        ncclx_unrelax(state->api, relaxed);
        ncclx_leave_device(state->api, before);
    }
    size_t length;
    FILE *out = open_memstream(json, &length);
    bool written = false;
    if (out) {
        pthread_mutex_lock(&state->lock);
        put_state(out, state);
        pthread_mutex_unlock(&state->lock);
        written = !ferror(out);
        written = fclose(out) == 0 && written && *json;
    }
    ncclx_comm_drop(state);
    if (written)
        return ncclSuccess;
    free(*json);
    *json = NULL;
    return ncclx_no_memory(__func__);
}
