/* What ncclx keeps for a communicator, which it finds by NCCL's handle. */
#ifndef NCCLX_COMM_H
#define NCCLX_COMM_H

#include "hints.h"
#include "system.h"
#include "trace.h"

#include <stdatomic.h>

/* A buffer that is registered with NCCL, for a request or as a window. */
typedef struct ncclx_registration {
    struct ncclx_registration *next;
    struct ncclx_comm *state; /* holds a reference */
    char *buffer;
    size_t bytes;
    void *handle;        /* a request's, or NULL */
    ncclWindow_t window; /* a window's, or NULL */
} ncclx_registration;

typedef struct ncclx_comm {
    struct ncclx_comm *next; /* in the registry */
    atomic_int references;
    const ncclx_table *api;
    ncclComm_t comm;
    int rank, size, device;

    /* Held for the length of a call, since NCCL allows one thread at a time. It guards these. */
    pthread_mutex_t call_lock;
    ncclx_options options; /* the present call's */
    struct ncclx_block *blocks;
    ncclx_registration *registrations;
    ncclWindow_t new_window; /* NCCL may write it after a call has given up */

    /* Held briefly, and after `call_lock` if both are. It guards the rest. */
    pthread_mutex_t lock;
    ncclxHints hints;
    ncclx_trace trace;
    struct ncclx_pinned *pinned; /* changed only with both locks */
    size_t scratch_bytes;
    ncclx_error error; /* constant once `failed` */
    atomic_bool failed;
    bool released;
    bool has_watchdog, closing;
    pthread_t watchdog;
    pthread_cond_t wake;
} ncclx_comm;

/* Gives a reference to the state, which it makes on first use. */
ncclResult_t ncclx_comm_find(const char *who, ncclComm_t comm, ncclx_comm **state);
/* The same for a new communicator, with its hints. */
ncclResult_t ncclx_comm_adopt(const char *who, ncclComm_t comm, const ncclxHints *hints,
                              ncclx_comm **state);
void ncclx_comm_hold(ncclx_comm *state);
void ncclx_comm_drop(ncclx_comm *state);

/* Takes the state out of the registry, and hands over the registry's reference. NULL if none. */
ncclx_comm *ncclx_comm_remove(ncclComm_t comm);

static inline bool ncclx_has_failed(ncclx_comm *state) {
    return atomic_load_explicit(&state->failed, memory_order_acquire);
}

/* Sets this thread's error to the one that aborted the communicator. */
ncclResult_t ncclx_first_error(const char *who, const ncclx_comm *state);

#endif
