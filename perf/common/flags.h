/* A command line in nccl-tests' style, where every flag takes a value, read from a table. */
#ifndef PERF_FLAGS_H
#define PERF_FLAGS_H

#include <stdbool.h>
#include <stddef.h>

typedef struct perf_flag perf_flag;

/* Stores the value in flag->target, or returns what perf_flag_refuse does. */
typedef bool perf_flag_parser(const perf_flag *flag, const char *text);

struct perf_flag {
    char letter; /* 0: it has only its long name */
    const char *name;
    const char *initial; /* parsed like a value from the user; NULL leaves the target alone */
    const char *help;
    perf_flag_parser *parse;
    void *target;
    int lowest, highest; /* for perf_parse_int */
};

perf_flag_parser perf_parse_int;  /* into an int */
perf_flag_parser perf_parse_size; /* into a size_t: K, M or G in either case, fractions allowed */
perf_flag_parser perf_parse_text; /* into a const char * */

/* Says what is wrong with the flag's value, and returns false. */
bool perf_flag_refuse(const perf_flag *flag, const char *text, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Accepts -b 8, -b8, --minbytes 8, --minbytes=8, and a start that only one name has, such as --min.
 * Returns false after saying what is wrong.
 * For -h or --help, it prints the table and exits. */
bool perf_flags_parse(const perf_flag *flags, size_t count, int argc, char **argv);

#endif
