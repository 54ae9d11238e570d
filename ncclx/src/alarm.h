/* Pinned host memory, through which the device reports bad input and hands over counts. */
#ifndef NCCLX_ALARM_H
#define NCCLX_ALARM_H

#include "comm.h"
#include "kernels/sparse.h"

#include <ncclx/call.h>

typedef struct ncclx_pinned {
    uint64_t alarm;
    uint64_t prompt_alarm;          /* for a call that waits, and so reports bad input itself */
    uint64_t is_aborted;            /* ends the kernels that wait for signals */
    unsigned char has_replayed;     /* set by each graph, before its first call */
    ncclx_sparse_counts for_rank[]; /* also used for other data of this size */
} ncclx_pinned;

/* A step of the call; NULL on failure. With unified addressing, the pointer is valid on the device
 * too. */
ncclx_pinned *ncclx_pinned_of(ncclx_call *call);

/* Each clears a report, and makes it this thread's error. */
ncclResult_t ncclx_take_alarm(ncclx_comm *state);
ncclResult_t ncclx_take_report(uint64_t *word);

#endif
