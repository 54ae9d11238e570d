/* Dumps merged: by communicator, and by process. */
#ifndef TRACE_JOB_H
#define TRACE_JOB_H

#include "dump.h"

/* For qsort. */
#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

/* A rank, by its own dump and its peers'. */
typedef struct member {
    dump *own;                /* NULL if there is none */
    int64_t begun, completed; /* the most collectives that any dump knows of, or -1 */
    bool has_died, has_left;
    double awaited; /* by all its peers together, in nanoseconds */
} member;

typedef struct communicator {
    const char *name; /* in quotes */
    int size;
    member *members;
    dump **dumps; /* in rank order */
    size_t dump_count;
    const dump *first_error; /* the earliest dump that has one */
} communicator;

typedef struct job {
    dump **dumps; /* by communicator and rank */
    communicator *comms;
    size_t dump_count, comm_count;
} job;

/* `global rank 5` or `global ranks 4, 6`; NULL if they have no other numbers than their own. */
const char *global_str(const communicator *comm, rank_list ranks);

/* ` (global rank 5)`, or nothing. */
const char *global_aside(const communicator *comm, int64_t rank);

/* Keeps the newest dump of each rank. Complains of dumps that contradict the others of their
 * communicator, leaves them out, and then returns false. */
bool merge_dumps(dump **dumps, size_t count, job *merged);

#endif
