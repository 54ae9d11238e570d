#include "error.h"

#include <rt/text.h>

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local mc_ranks last_culprits;

const char *mc_status_name(mc_status status) {
    static const char *const names[] = {
        [MC_OK] = "MC_OK",
        [MC_PENDING] = "MC_PENDING",
        [MC_INVALID_ARGUMENT] = "MC_INVALID_ARGUMENT",
        [MC_NOT_SUPPORTED] = "MC_NOT_SUPPORTED",
        [MC_OUT_OF_MEMORY] = "MC_OUT_OF_MEMORY",
        [MC_SYSTEM_ERROR] = "MC_SYSTEM_ERROR",
        [MC_TIMEOUT] = "MC_TIMEOUT",
        [MC_ABORTED] = "MC_ABORTED",
        [MC_PEER_FAILED] = "MC_PEER_FAILED",
        [MC_MISMATCH] = "MC_MISMATCH",
        [MC_TRUNCATED] = "MC_TRUNCATED",
        [MC_NOT_FOUND] = "MC_NOT_FOUND",
        [MC_DAMAGED] = "MC_DAMAGED",
    };
    return (unsigned)status < sizeof names / sizeof *names && names[status] ? names[status]
                                                                            : "unknown";
}

const char *mc_last_error(void) {
    return rt_last_error();
}

size_t mc_last_culprits(int *ranks, size_t capacity) {
    size_t count = 0;
    for (int rank = 0; rank < MC_MAX_RANKS; rank++) {
        if (!mc_ranks_has(&last_culprits, rank))
            continue;
        if (ranks && count < capacity)
            ranks[count] = rank;
        count++;
    }
    return count;
}

mc_ranks mc_ranks_of(int rank) {
    mc_ranks ranks = {{0}};
    mc_ranks_add(&ranks, rank);
    return ranks;
}

int mc_ranks_count(const mc_ranks *ranks) {
    int count = 0;
    for (int word = 0; word < MC_RANK_WORDS; word++)
        count += __builtin_popcountll(ranks->bits[word]);
    return count;
}

mc_strbuf mc_format(const char *format, ...) {
    mc_strbuf str;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(str.text, sizeof str.text, format, arguments);
    va_end(arguments);
    return str;
}

mc_strbuf mc_quote(const char *text) {
    const size_t longest = sizeof(mc_strbuf) - sizeof "array \"...\"";
    size_t length = 0;
    for (const char *at = text; *at;)
        length += strlen(rt_show_character(&at).text);
    mc_strbuf str = mc_format(length > longest ? "\"..." : "\"");
    while (length > longest)
        length -= strlen(rt_show_character(&text).text);
    char *end = strchr(str.text, '\0');
    while (*text)
        end = stpcpy(end, rt_show_character(&text).text);
    stpcpy(end, "\"");
    return str;
}

mc_strbuf mc_ranks_str(const mc_ranks *ranks) {
    enum {
        MAX_LIST = 64
    };
    int left = mc_ranks_count(ranks);
    mc_strbuf str = mc_format("%s", left == 1 ? "rank" : "ranks");
    const char *separator = " ";
    for (int first = 0; left > 0; first++) {
        if (!mc_ranks_has(ranks, first))
            continue;
        if (strlen(str.text) > MAX_LIST)
            return mc_format("%s and %d more", str.text, left);
        int last = first;
        while (last + 1 < MC_MAX_RANKS && mc_ranks_has(ranks, last + 1))
            last++;
        str = last == first ? mc_format("%s%s%d", str.text, separator, first)
                            : mc_format("%s%s%d-%d", str.text, separator, first, last);
        separator = ", ";
        left -= last - first + 1;
        first = last;
    }
    return str;
}

void mc_error_vset(mc_error *error, mc_status status, const mc_ranks *culprits, const char *format,
                   va_list arguments) {
    error->status = status;
    error->culprits = culprits ? *culprits : (mc_ranks){{0}};
    vsnprintf(error->text, sizeof error->text, format, arguments);
}

void mc_error_set(mc_error *error, mc_status status, const mc_ranks *culprits, const char *format,
                  ...) {
    va_list arguments;
    va_start(arguments, format);
    mc_error_vset(error, status, culprits, format, arguments);
    va_end(arguments);
}

void mc_error_of_rank(mc_error *error, mc_status status, int rank, const char *where) {
    mc_ranks self = mc_ranks_of(rank);
    mc_error_set(error, status, &self, "%s: rank %d failed: %s", where, rank, rt_last_error());
}

void mc_error_recall(mc_error *error, mc_status status) {
    mc_error_set(error, status, &last_culprits, "%s", rt_last_error());
}

mc_status mc_raise(const mc_error *error) {
    return mc_blame(error->status, error->culprits, "%s", error->text);
}

mc_status mc_fail(mc_status status, const char *format, ...) {
    last_culprits = (mc_ranks){{0}};
    va_list arguments;
    va_start(arguments, format);
    rt_vfail((rt_status)status, format, arguments);
    va_end(arguments);
    return status;
}

mc_status mc_blame(mc_status status, mc_ranks culprits, const char *format, ...) {
    last_culprits = culprits;
    va_list arguments;
    va_start(arguments, format);
    rt_vfail((rt_status)status, format, arguments);
    va_end(arguments);
    return status;
}

mc_status mc_about(mc_status status, mc_strbuf subject) {
    return status == MC_OK ? MC_OK : mc_fail(status, "%s: %s", subject.text, rt_last_error());
}

mc_status mc_from_transport(rt_status status) {
    if (status == RT_OK)
        return MC_OK;
    last_culprits = (mc_ranks){{0}};
    /* Up to here the two enums have the same values. */
    return status <= RT_TRUNCATED ? (mc_status)status : MC_SYSTEM_ERROR;
}
