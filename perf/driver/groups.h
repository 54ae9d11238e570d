/* NCCL_TESTS_SPLIT: groups of processes that run the benchmark side by side. */
#ifndef PERF_GROUPS_H
#define PERF_GROUPS_H

#include <stdbool.h>

typedef struct perf_groups {
    char operation; /* &, |, % or /, applied to a process's number; 0: there is one group */
    int operand;
} perf_groups;

/* Returns false after saying what is wrong. */
bool perf_groups_from_env(perf_groups *groups);

int perf_group_of(perf_groups groups, int process);

/* In processes. */
int perf_smallest_group(perf_groups groups, int processes);

#endif
