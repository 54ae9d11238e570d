#include "memory/copy.h"

#include <rt/drive.h>

#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#define LINE 64
#define LOOK_AHEAD 4096
#define MIN_PART_OF_BULK (64 << 10)
#define USUAL_CACHE_BYTES (32L << 20)

static _Thread_local uint64_t bulk_bytes;

void rt_expect_bulk(uint64_t bytes) {
    bulk_bytes = bytes;
}

bool rt_outgrows_cache(uint64_t bytes) {
    if (bytes >= MIN_PART_OF_BULK && bulk_bytes > bytes)
        bytes = bulk_bytes;
    static _Atomic uint64_t known_bytes;
    uint64_t cache_bytes = atomic_load_explicit(&known_bytes, memory_order_relaxed);
    if (cache_bytes == 0) {
        /* A larger size is that of a whole socket's cache, and no one core gets all of it. */
        long reported = sysconf(_SC_LEVEL3_CACHE_SIZE);
        cache_bytes = reported > 0 && reported < USUAL_CACHE_BYTES ? reported : USUAL_CACHE_BYTES;
        atomic_store_explicit(&known_bytes, cache_bytes, memory_order_relaxed);
    }
    return bytes >= cache_bytes / 2;
}

#if defined(__x86_64__)
#include <immintrin.h>

__attribute__((target("avx512f"))) static void stream_avx512(char *to, const char *from,
                                                             size_t bytes, const char *ahead) {
    for (size_t at = 0; at < bytes; at += LINE) {
        __builtin_prefetch(ahead + at);
        _mm512_stream_si512((void *)(to + at), _mm512_loadu_si512(from + at));
    }
}

static void stream_sse2(char *to, const char *from, size_t bytes, const char *ahead) {
    for (size_t line = 0; line < bytes; line += LINE) {
        __builtin_prefetch(ahead + line);
        for (size_t at = line; at < line + LINE; at += sizeof(__m128i))
            _mm_stream_si128((void *)(to + at), _mm_loadu_si128((const void *)(from + at)));
    }
}

static void stream_lines(char *to, const char *from, size_t bytes, const char *ahead) {
    if (__builtin_cpu_supports("avx512f"))
        stream_avx512(to, from, bytes, ahead);
    else
        stream_sse2(to, from, bytes, ahead);
}

void rt_stream(char *to, const char *from, size_t bytes, const char *next) {
    uintptr_t distance = (uintptr_t)to - (uintptr_t)from;
    if (bytes < 4 * LINE || distance < bytes || -distance < bytes) {
        memmove(to, from, bytes);
        return;
    }
    size_t head = -(uintptr_t)to % LINE, body = (bytes - head) / LINE * LINE;
    size_t early = body > LOOK_AHEAD ? body - LOOK_AHEAD : 0, end = head + body;
    memcpy(to, from, head);
    stream_lines(to + head, from + head, early, from + head + (early ? LOOK_AHEAD : 0));
    stream_lines(to + head + early, from + head + early, body - early, next ? next : from);
    memcpy(to + end, from + end, bytes - end);
}

void rt_stream_fence(void) {
    _mm_sfence();
}

#else

/* Other processors notice a long run of stores, and bypass the cache by themselves. */
void rt_stream(char *to, const char *from, size_t bytes, const char *next) {
    __builtin_prefetch(next);
    memmove(to, from, bytes);
}

void rt_stream_fence(void) {
    atomic_thread_fence(memory_order_release);
}

#endif
