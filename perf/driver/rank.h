/* One rank's whole run: every type, operator, root and size. Rank 0 reports the results. */
#ifndef PERF_RANK_H
#define PERF_RANK_H

#include "../common/outcome.h"
#include "options.h"

/* What all the ranks of a process share. */
typedef struct perf_process {
    const perf_options *options;
    int group;
    int roots;             /* the ranks of the smallest group */
    int64_t initial_bytes; /* of perf_resident_bytes, before any rank had joined */
} perf_process;

/* The process's memory, or 0 if the system does not tell. */
int64_t perf_resident_bytes(void);

/* On a failure it says why, and aborts the communicator so that no other rank is left waiting. */
perf_exit perf_rank_run(const perf_process *process, mc_comm *world);

/* Reports the library's last error, and returns the exit code for it. */
perf_exit perf_library_failed(mc_status status);

#endif
