/* Copies into and out of memory that other cores cache. */
#ifndef MC_PATHS_SHM_COPY_H
#define MC_PATHS_SHM_COPY_H

#include "paths/shm/shm.h"

#include <string.h>

#if defined(__x86_64__) && !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
#define MC_HAS_STRING_MOVE 1
#endif

/* Two moves of a fixed size, which may overlap each other. */
#define MC_COPY_ENDS(to, from, bytes, size)                                                        \
    (memcpy(to, from, size), memcpy((to) + (bytes) - (size), (from) + (bytes) - (size), size))

/* Up to 256 bytes. A compiler that knows that bound turns memcpy into a slow string move. */
static inline void mc_copy_short(char *to, const char *from, size_t bytes) {
    if (bytes > 128) {
        MC_COPY_ENDS(to, from, bytes, 128);
    } else if (bytes > 64) {
        MC_COPY_ENDS(to, from, bytes, 64);
    } else if (bytes > 32) {
        MC_COPY_ENDS(to, from, bytes, 32);
    } else if (bytes >= 16) {
        MC_COPY_ENDS(to, from, bytes, 16);
    } else if (bytes >= 8) {
        MC_COPY_ENDS(to, from, bytes, 8);
    } else if (bytes >= 4) {
        MC_COPY_ENDS(to, from, bytes, 4);
    } else if (bytes) {
        to[bytes / 2] = from[bytes / 2];
        MC_COPY_ENDS(to, from, bytes, 1);
    }
}

/* A string move overwrites whole lines without first fetching them from the core that last read
 * them. Between cache domains that is three times as fast as vector stores, which is what memcpy
 * uses in some C libraries. Zero bytes need no valid pointers. */
static inline void mc_copy(void *to, const void *from, size_t bytes) {
#ifdef MC_HAS_STRING_MOVE
    if (bytes > 256)
        __asm__ volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(bytes) : : "memory");
    else
        mc_copy_short(to, from, bytes);
#else
    if (bytes)
        memcpy(to, from, bytes);
#endif
}

/* Asks for all the lines at once, which neither a string move nor a kernel does. */
static inline void mc_prefetch(const char *data, size_t bytes) {
    for (size_t at = 0; at < bytes; at += MC_CACHE_LINE)
        __builtin_prefetch(data + at);
}

static inline void mc_copy_out(const mc_shm *shm, void *to, const void *from, size_t bytes,
                               bool streaming) {
    if (streaming && bytes)
        shm->comm->kernels->copy_streaming(to, from, bytes);
    else
        mc_copy(to, from, bytes);
}

#endif
