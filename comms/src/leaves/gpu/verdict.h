/* A stream does not wait to hear whether a device call has succeeded, so its later work may compute
 * on garbage. Whatever lets results leave the process asks here first. */
#ifndef MC_LEAVES_GPU_VERDICT_H
#define MC_LEAVES_GPU_VERDICT_H

#include "leaves/util/error.h"

#include <rt/list.h>

/* A communicator that is attached to a device. */
typedef struct mc_verdict_source {
    rt_list node;
    /* MC_PENDING while a call that its stream has run may still fail; an error, with this thread's
     * text set, if one has failed. The lock of the list is held, which comes before a
     * communicator's. */
    mc_status (*ask)(struct mc_verdict_source *source);
} mc_verdict_source;

void mc_verdict_source_add(mc_verdict_source *source);
void mc_verdict_source_remove(mc_verdict_source *source);

/* Once the results have been computed: waits until no source says MC_PENDING, for `timeout` seconds
 * or until `is_cancelled` says so. An error has only the cause as its text. */
mc_status mc_await_verdicts(double timeout, bool (*is_cancelled)(const void *),
                            const void *context);

#endif
