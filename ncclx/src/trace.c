#include "trace.h"

#include "system.h"

static bool seconds_between(const ncclx_table *api, cudaEvent_t from, cudaEvent_t to,
                            double *seconds) {
    float milliseconds = 0;
    cudaError_t error = api->cudaEventElapsedTime(&milliseconds, from, to);
    ncclx_ignore(api, error);
    *seconds = milliseconds * 1e-3;
    return error == cudaSuccess;
}

/* Events give only time differences. A call starts no sooner than it was made, which is exact on an
 * idle stream; on a busy one, its start is measured from the end of the previous call. */
static void place_in_time(ncclx_record *record, const ncclx_record *before, const ncclx_table *api,
                          double now) {
    double length, gap;
    record->timed = seconds_between(api, record->start, record->timed_end, &length);
    if (!record->timed)
        return;
    double started = record->enqueued;
    if (before->stage == NCCLX_DONE && before->timed &&
        seconds_between(api, before->timed_end, record->start, &gap) &&
        before->ended + gap > started)
        started = before->ended + gap;
    if (started + length > now && now - length >= record->enqueued) /* the two clocks drift */
        started = now - length;
    record->started = started;
    record->ended = started + length;
}

static void end_calls(ncclx_trace *trace, const ncclx_table *api, uint64_t count) {
    trace->progressed = ncclx_now();
    for (; count > 0; count--, trace->ended++) {
        ncclx_record *record = ncclx_record_at(trace, trace->ended);
        if (record->stage != NCCLX_ENQUEUED)
            continue;
        record->stage = NCCLX_DONE;
        record->ended = trace->progressed;
        if (record->timed)
            place_in_time(record, ncclx_record_at(trace, trace->ended - 1), api, trace->progressed);
    }
}

/* A completed event shows that all earlier calls on its stream have ended, so this bisects. */
cudaError_t ncclx_trace_update(ncclx_trace *trace, const ncclx_table *api) {
    uint64_t step = trace->made - trace->ended;
    while (step > 0) {
        const ncclx_record *last = ncclx_record_at(trace, trace->ended + step - 1);
        bool ended = step == 1 && last->stage > NCCLX_ENQUEUED;
        if (last->stage == NCCLX_ENQUEUED && last->run <= trace->ended) {
            cudaError_t error = api->cudaEventQuery(ncclx_end_event(last));
            ncclx_ignore(api, error);
            /* Some drivers refuse while the event's stream is capturing. */
            bool later = error == cudaErrorNotReady || error == cudaErrorCapturedEvent ||
                         error == cudaErrorStreamCaptureUnsupported;
            if (error != cudaSuccess && !later)
                return error;
            ended = !later;
        }
        if (ended)
            end_calls(trace, api, step);
        step = ended ? trace->made - trace->ended : step / 2;
    }
    return cudaSuccess;
}

void ncclx_trace_free(ncclx_trace *trace, const ncclx_table *api) {
    for (ncclx_record *record = trace->records; record < trace->records + NCCLX_RECORDS; record++) {
        cudaEvent_t events[] = {record->untimed_end, record->start, record->timed_end};
        for (size_t i = 0; i < 3; i++)
            if (events[i])
                ncclx_ignore(api, api->cudaEventDestroy(events[i]));
    }
}
