#include "lines.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum {
    LINE_BYTES = 64,
    WORDS = MAX_CORES / 64
};

typedef struct line {
    uint64_t holders[WORDS];
    int writer; /* 1 + its core; 0 if nobody has written it */
} line;

line_counts lines_counted;

static host_shape host;
static line *lines;
static size_t segment_bytes;
static uintptr_t base;
static int own_core;
static uint64_t own_domain[WORDS];

bool lines_open(host_shape shape, size_t bytes) {
    host = shape;
    lines = calloc(bytes / LINE_BYTES + 1, sizeof *lines);
    return lines && (segment_bytes = bytes);
}

void lines_close(void) {
    free(lines);
    lines = NULL;
    segment_bytes = 0;
}

void lines_run_on(int core, const void *segment) {
    own_core = core;
    base = (uintptr_t)segment;
    memset(own_domain, 0, sizeof own_domain);
    int first = core / host.cores_per_cache * host.cores_per_cache;
    for (int other = first; other < first + host.cores_per_cache; other++)
        own_domain[other / 64] |= UINT64_C(1) << other % 64;
}

static void count_transfer(const line *at) {
    lines_counted.cores++;
    for (int word = 0; word < WORDS; word++)
        if (at->holders[word] & own_domain[word])
            return;
    lines_counted.domains++;
    lines_counted.sockets +=
        (at->writer - 1) / cores_per_socket(host) != own_core / cores_per_socket(host);
}

void lines_touch(const void *start, size_t bytes, bool writes) {
    size_t offset = (uintptr_t)start - base;
    if (offset >= segment_bytes || !bytes)
        return;
    uint64_t bit = UINT64_C(1) << own_core % 64;
    for (line *at = &lines[offset / LINE_BYTES]; at <= &lines[(offset + bytes - 1) / LINE_BYTES];
         at++) {
        if (at->writer && !(at->holders[own_core / 64] & bit))
            count_transfer(at);
        if (writes)
            *at = (line){.writer = own_core + 1};
        at->holders[own_core / 64] |= bit;
    }
}

/* ---- What -fsanitize=thread calls. One thread runs all ranks, so nothing need be atomic. ---- */

/* NOLINTBEGIN(bugprone-reserved-identifier,bugprone-macro-parentheses,cert-dcl*) */

#define HOOK(result, name, parameters)                                                             \
    result name parameters;                                                                        \
    result name parameters

#define ACCESS(name, bytes, writes)                                                                \
    HOOK(void, __tsan_##name##bytes, (const void *at)) {                                           \
        lines_touch(at, bytes, writes);                                                            \
    }

#define ACCESSES(bytes)                                                                            \
    ACCESS(read, bytes, false)                                                                     \
    ACCESS(write, bytes, true)                                                                     \
    ACCESS(unaligned_read, bytes, false)                                                           \
    ACCESS(unaligned_write, bytes, true)

#define ATOMICS(bits)                                                                              \
    HOOK(uint##bits##_t, __tsan_atomic##bits##_load, (const uint##bits##_t *at)) {                 \
        lines_touch(at, sizeof *at, false);                                                        \
        return *at;                                                                                \
    }                                                                                              \
    HOOK(void, __tsan_atomic##bits##_store, (uint##bits##_t * at, uint##bits##_t value)) {         \
        lines_touch(at, sizeof *at, true);                                                         \
        *at = value;                                                                               \
    }                                                                                              \
    HOOK(uint##bits##_t, __tsan_atomic##bits##_fetch_add,                                          \
         (uint##bits##_t * at, uint##bits##_t value)) {                                            \
        lines_touch(at, sizeof *at, true);                                                         \
        return (uint##bits##_t)((*at += value) - value);                                           \
    }

#define COPY(name)                                                                                 \
    HOOK(void *, name, (void *to, const void *from, size_t bytes)) {                               \
        lines_touch(from, bytes, false);                                                           \
        lines_touch(to, bytes, true);                                                              \
        return memmove(to, from, bytes);                                                           \
    }

/* clang-format off */
ACCESSES(1) ACCESSES(2) ACCESSES(4) ACCESSES(8) ACCESSES(16)
ATOMICS(8) ATOMICS(32) ATOMICS(64)
COPY(traced_memcpy) COPY(__tsan_memcpy) COPY(__tsan_memmove)

HOOK(void, __tsan_read_range, (const void *at, size_t bytes)) { lines_touch(at, bytes, false); }
HOOK(void, __tsan_write_range, (const void *at, size_t bytes)) { lines_touch(at, bytes, true); }
HOOK(void *, __tsan_memset, (void *at, int value, size_t bytes)) {
    lines_touch(at, bytes, true);
    return memset(at, value, bytes);
}
HOOK(void, __tsan_init, (void)) {}
HOOK(void, __tsan_acquire, (void)) {}
HOOK(void, __tsan_release, (void)) {}
HOOK(void, __tsan_func_entry, (void)) {}
HOOK(void, __tsan_func_exit, (void)) {}
HOOK(void, __tsan_atomic_thread_fence, (void)) {}
/* clang-format on */

/* NOLINTEND(bugprone-reserved-identifier,bugprone-macro-parentheses,cert-dcl*) */
