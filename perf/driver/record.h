/* The JSON file of -J, in nccl-tests' form but without the environment, which may hold secrets. */
#ifndef PERF_RECORD_H
#define PERF_RECORD_H

#include "../common/outcome.h"
#include "member.h"
#include "options.h"
#include "row.h"

#include <stdio.h>

/* While `file` is NULL, the functions below write nothing. */
typedef struct perf_record {
    FILE *file;
    const perf_options *options;
    bool has_rows;
} perf_record;

/* These two return false, with errno set, if the file cannot be written. `error` is what cut the
 * run short, or NULL. `members` may be NULL too. */
bool perf_record_begin(perf_record *record, const perf_options *options, const perf_member *members,
                       int ranks);
bool perf_record_end(perf_record *record, const perf_totals *totals, const char *error);

void perf_record_row(perf_record *record, const perf_row *row);

#endif
