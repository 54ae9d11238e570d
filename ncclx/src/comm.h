/* What ncclx keeps for a communicator, which it finds by NCCL's handle. */
#ifndef NCCLX_COMM_H
#define NCCLX_COMM_H

#include "hints.h"
#include "system.h"
#include "trace.h"

#include <ncclx/call.h>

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
    ncclComm_t handle; /* what callers pass: `comm`, or with an ncclx_owner, this object */
    _Atomic(ncclComm_t) one_sided; /* split off for windows, or NULL */
    int rank, size, device;
    bool (*free_memory)(void); /* the owner's, or NULL */
    atomic_int graphs;         /* that have captured a call, and still exist */

    /* Held for the length of a call, since NCCL allows one thread at a time. It guards these. */
    pthread_mutex_t call_lock;
    ncclx_options options; /* the present call's */
    struct ncclx_block *blocks;
    ncclx_registration *registrations;
    ncclWindow_t new_window; /* NCCL may write these two after a call has given up */
    ncclComm_t new_comm;
    struct ncclx_signals *signals;
    unsigned long long last_capture; /* its id plus one */
    atomic_bool has_begun;
    bool has_shrunk;
    bool was_lent_revoked; /* or else it was healthy when it was lent */

    /* A child's creation, which may go on after the loan has ended. */
    atomic_bool is_parent;
    _Atomic(ncclComm_t) failed_child;

    /* Taken after `call_lock`, and held while events are queried, which can block. */
    pthread_mutex_t lock;
    ncclxHints hints;
    ncclx_trace trace;
    struct ncclx_pinned *_Atomic pinned; /* changed only with both locks */
    size_t scratch_bytes;
    bool released;
    _Atomic double due; /* the next deadline, as far as the poller has seen */
    atomic_uint polls;  /* the poller's rounds */

    /* Taken last, and never held during a call of CUDA, so that an abort always gets it. */
    pthread_mutex_t fault_lock;
    ncclx_error error; /* constant once `failed` */
    atomic_bool failed;
    atomic_bool is_abandoned; /* its owner has freed NCCL's communicator */
    bool has_watchdog, has_poller, closing;
    pthread_t watchdog, poller;
    pthread_cond_t wake;

    atomic_bool was_revoked, was_freed; /* NCCL's communicator */
} ncclx_comm;

/* Gives a reference to the state, which it makes on first use. */
ncclResult_t ncclx_comm_find(const char *who, ncclComm_t comm, ncclx_comm **state);
/* The same for a new communicator, with its hints and perhaps an owner. */
ncclResult_t ncclx_comm_adopt(const char *who, ncclComm_t comm, const ncclxHints *hints,
                              const ncclx_owner *owner, ncclx_comm **state);
void ncclx_comm_hold(ncclx_comm *state);
void ncclx_comm_drop(ncclx_comm *state);

/* Takes the state out of the registry, and hands over the registry's reference. NULL if none. */
ncclx_comm *ncclx_comm_remove(ncclComm_t comm);

static inline bool ncclx_has_failed(ncclx_comm *state) {
    return atomic_load_explicit(&state->failed, memory_order_acquire);
}

/* Makes this thread's last error the communicator's. Needs `fault_lock`, and no earlier error. */
void ncclx_set_failed(ncclx_comm *state);

/* Sets this thread's error to the one that aborted the communicator. */
ncclResult_t ncclx_first_error(const char *who, const ncclx_comm *state);

#endif
