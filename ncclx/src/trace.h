/* A communicator's recent calls, each followed on its stream by an event. The watchdog and the dump
 * both read them. Every function needs the communicator's `lock`. */
#ifndef NCCLX_TRACE_H
#define NCCLX_TRACE_H

#include "error.h"

#include <stdbool.h>

/* CUDA itself makes a thread wait when about as many launches are pending. */
#define NCCLX_RECORDS 1024

typedef enum ncclx_stage {
    NCCLX_ENQUEUING, /* its thread is still in the call */
    NCCLX_ENQUEUED,
    NCCLX_CAPTURED, /* into a graph, whose runs are not seen */
    NCCLX_FAILED,
    NCCLX_DONE
} ncclx_stage;

typedef struct ncclx_record {
    const char *name;
    ncclx_stage stage;
    bool watched, traced, timed;
    cudaStream_t stream;
    uint64_t run; /* the first of the calls in a row on this stream, which end in order */
    size_t bytes;
    double timeout;
    double enqueued, started, ended; /* `started` only if timed */
    char label[NCCLX_MAX_HINT];
    /* Made on first use, and kept for the calls that reuse this record. */
    cudaEvent_t untimed_end, start, timed_end;
} ncclx_record;

/* Calls from number `ended` up to `made` are pending. */
typedef struct ncclx_trace {
    uint64_t made, ended;
    double progressed; /* when a call was last seen to end */
    ncclx_record records[NCCLX_RECORDS];
} ncclx_trace;

static inline ncclx_record *ncclx_record_at(ncclx_trace *trace, uint64_t number) {
    return &trace->records[number % NCCLX_RECORDS];
}

static inline cudaEvent_t ncclx_end_event(const ncclx_record *record) {
    return record->timed ? record->timed_end : record->untimed_end;
}

/* The record of the last call that ended is kept, since the next call is timed from it. */
static inline bool ncclx_trace_is_full(const ncclx_trace *trace) {
    return trace->made - trace->ended >= NCCLX_RECORDS - 1;
}

/* Notes the calls that have ended. The thread must be in relaxed capture mode (ncclx_relax). */
cudaError_t ncclx_trace_update(ncclx_trace *trace, const ncclx_table *api);

void ncclx_trace_free(ncclx_trace *trace, const ncclx_table *api);

#endif
