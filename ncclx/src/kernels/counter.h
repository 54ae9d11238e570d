/* Holds a stream until a peer has raised a counter, or the host has aborted. There is one item. */
#ifndef NCCLX_KERNELS_COUNTER_H
#define NCCLX_KERNELS_COUNTER_H

#include "portable.h"

#ifndef __CUDA_ARCH__
#include <unistd.h>
#endif

typedef struct ncclx_counter {
    const uint64_t *count;
    const uint64_t *is_aborted; /* pinned host memory */
    uint64_t wanted;
} ncclx_counter;

NCCLX_LOGIC void ncclx_await_counter_item(const ncclx_counter *counter, size_t item) {
    (void)item;
#ifdef __CUDA_ARCH__
    const volatile uint64_t *count = counter->count, *is_aborted = counter->is_aborted;
    /* The host's word lies across the bus, so it is read seldom. */
    for (unsigned turn = 1; *count < counter->wanted; turn++)
        if (turn % 1024 == 0 && *is_aborted)
            break;
    __threadfence_system();
#else
    while (__atomic_load_n(counter->count, __ATOMIC_ACQUIRE) < counter->wanted &&
           !__atomic_load_n(counter->is_aborted, __ATOMIC_ACQUIRE))
        usleep(100);
#endif
}

#endif
