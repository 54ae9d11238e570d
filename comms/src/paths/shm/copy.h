/* Copies into and out of memory that other cores cache. */
#ifndef MC_PATHS_SHM_COPY_H
#define MC_PATHS_SHM_COPY_H

#include "paths/shm/shm.h"

#include <string.h>

#if defined(__x86_64__) && !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
#define MC_HAS_STRING_MOVE 1
#endif

/* A string move overwrites whole lines without first fetching them from the core that last read
 * them. Between cache domains that is three times as fast as vector stores, which is what memcpy
 * uses in some C libraries. Zero bytes need no valid pointers. */
static inline void mc_copy(void *to, const void *from, size_t bytes) {
#ifdef MC_HAS_STRING_MOVE
    if (bytes > 256) {
        __asm__ volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(bytes) : : "memory");
        return;
    }
#endif
    if (bytes)
        memcpy(to, from, bytes);
}

static inline void mc_copy_out(const mc_shm *shm, void *to, const void *from, size_t bytes,
                               bool streaming) {
    if (streaming && bytes)
        shm->comm->kernels->copy_streaming(to, from, bytes);
    else
        mc_copy(to, from, bytes);
}

#endif
