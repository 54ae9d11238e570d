/* nccl-tests' table, on standard output. Every line but a row starts with '#'. */
#ifndef PERF_TABLE_H
#define PERF_TABLE_H

#include "options.h"
#include "row.h"

void perf_table_begin(const perf_options *options, int ranks);
void perf_table_row(const perf_row *row);
void perf_table_counters(void);

#endif
