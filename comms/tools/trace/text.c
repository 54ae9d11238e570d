#include "text.h"

#include <rt/text.h>

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define STATUS_USAGE 2

/* Allocations are chained, so that leak checkers see that they are kept on purpose. */
typedef union block {
    union block *earlier;
    max_align_t alignment;
} block;

static block *volatile latest;

void exit_out_of_memory(void) {
    complain("out of memory");
    exit(EXIT_FAILURE);
}

void *allocate(size_t count, size_t size) {
    block *fresh = count < SIZE_MAX / 2 / size ? calloc(1, sizeof *fresh + count * size) : NULL;
    if (!fresh)
        exit_out_of_memory();
    fresh->earlier = latest;
    latest = fresh;
    return fresh + 1;
}

const char *text_of(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    size_t bytes = (size_t)vsnprintf(NULL, 0, format, arguments) + 1;
    va_end(arguments);
    char *text = allocate(bytes, 1);
    va_start(arguments, format);
    vsnprintf(text, bytes, format, arguments);
    va_end(arguments);
    return text;
}

static const char *escape(const char *text, const char *reserved) {
    char *escaped = allocate(strlen(text) + 1, sizeof "\\x00"), *end = escaped;
    while (*text) {
        if (strchr(reserved, *text))
            *end++ = '\\';
        end = stpcpy(end, rt_show_character(&text).text);
    }
    return escaped;
}

const char *plain(const char *text) {
    return escape(text, "");
}

const char *quoted(const char *text) {
    return text_of("\"%s\"", escape(text, "\"\\"));
}

const char *ranks_str(rank_list list) {
    enum {
        MAX_RUNS = 8
    };
    const char *str = list.count == 1 ? "rank" : "ranks";
    size_t first = 0;
    for (int runs = 0; first < list.count && runs < MAX_RUNS; runs++) {
        size_t last = first;
        while (last + 1 < list.count && list.ranks[last + 1] == list.ranks[last] + 1)
            last++;
        str = text_of("%s%s %d", str, runs ? "," : "", list.ranks[first]);
        if (last > first)
            str = text_of("%s-%d", str, list.ranks[last]);
        first = last + 1;
    }
    return first < list.count ? text_of("%s and %zu more", str, list.count - first) : str;
}

const char *duration_str(double nanoseconds) {
    if (nanoseconds >= 1e9)
        return text_of("%.2f s", nanoseconds / 1e9);
    return nanoseconds >= 1e6 ? text_of("%.1f ms", nanoseconds / 1e6)
                              : text_of("%.0f us", nanoseconds / 1e3);
}

void complain(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fputs(PROGRAM ": ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
}

int refuse_usage(const char *usage, const char *problem) {
    complain("%s", problem);
    fputs(usage, stderr);
    return STATUS_USAGE;
}
