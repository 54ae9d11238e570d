/* One rank's dump of one communicator, as docs/formats.md describes it. Once read, every rank in it
 * is in range, no number is negative unless it says so, and words hold only letters, digits and _.
 */
#ifndef TRACE_DUMP_H
#define TRACE_DUMP_H

#include "text.h"

#include <stdbool.h>

typedef char word[24];

/* Where a call lacks a field, that is empty or -1; `collective` is then 0. */
typedef struct signature {
    word function, type, op, memory;
    int64_t collective, count, checksum, peer;
} signature;

typedef struct call {
    signature what;
    word status;
    int64_t tag, input_bytes, output_bytes;
    int64_t start, end; /* a pending call ends at the dump */
    bool is_pending, is_asynchronous, is_sticky;
    rank_list waiting_for;
} call;

typedef struct peer {
    int64_t rank, waited, begun, completed; /* the last two may be -1 */
    word state;
    signature call;
} peer;

typedef struct dump {
    const char *path, *name, *host;
    word id, process;
    int64_t time, rank, size, pid, waiting_threads, collectives;
    int *global_ranks; /* for each rank, or NULL */
    word status;       /* empty unless the communicator is broken */
    const char *message;
    rank_list culprits;
    call *calls;
    peer *peers;
    size_t call_count, peer_count;

    /* Set when dumps are merged. */
    struct communicator *comm;
    struct dump *sibling; /* a ring of its process's dumps */
    size_t index, process_index;
} dump;

/* Complains, and gives NULL, if the file is not a dump that this version can read. */
dump *read_dump(const char *path);

/* `all_reduce #412`, or `recv from rank 1 with tag 5` */
const char *call_str(const call *made);

#endif
