/* nccl-tests' table, on standard output. Every line but a row starts with '#'. */
#ifndef PERF_TABLE_H
#define PERF_TABLE_H

#include "../common/outcome.h"
#include "member.h"
#include "options.h"
#include "row.h"

typedef enum perf_stage {
    PERF_JOINING,
    PERF_BUFFERS,
    PERF_CALLS,
    PERF_STAGES
} perf_stage;

/* For -M: what each stage added to the process. */
typedef struct perf_memory {
    int64_t bytes[PERF_STAGES];
} perf_memory;

void perf_table_begin(const perf_options *options, const perf_member *members, int ranks);
void perf_table_row(const perf_options *options, const perf_row *row);
void perf_table_counters(void);

/* `memory` may be NULL. */
void perf_table_end(const perf_totals *totals, const perf_memory *memory);

#endif
