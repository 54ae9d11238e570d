/* Memory and text that last until the program ends. Running out of memory ends it. */
#ifndef TRACE_TEXT_H
#define TRACE_TEXT_H

#include <stddef.h>
#include <stdint.h>

typedef struct rank_list {
    int *ranks;
    size_t count;
} rank_list;

_Noreturn void exit_out_of_memory(void);

/* Zeroed. */
void *allocate(size_t count, size_t size) __attribute__((returns_nonnull));

const char *text_of(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* A user's text, with whatever could steer a terminal or forge a line spelt out as an escape. */
const char *plain(const char *text);

/* The same in quotes, which it cannot close. */
const char *quoted(const char *text);

/* "rank 2", or "ranks 0-1, 5". They are in increasing order. */
const char *ranks_str(rank_list list);

/* "1.50 s", "12.0 ms" */
const char *duration_str(double nanoseconds);

void complain(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Complains, shows the usage, and returns the exit status for that. */
int refuse_usage(const char *usage, const char *problem);

#endif
