/* Windows: registered buffers, reached by the transport's one-sided calls. A window has endpoints
 * of its own, on the connections that the process has anyway, so aborting its transfers harms no
 * other communicator. */
#ifndef MC_OPS_WINDOW_WINDOW_H
#define MC_OPS_WINDOW_WINDOW_H

#include "ops/p2p/batch.h"

typedef enum mc_transfer_kind {
    MC_TRANSFER_PUT,
    MC_TRANSFER_GET,
    MC_TRANSFER_SIGNAL
} mc_transfer_kind;

/* A call on a window. A signal becomes a batch of one message once the earlier transfers with its
 * peer are complete. */
typedef struct mc_transfer {
    mc_transfer_kind kind;
    mc_window *window;
    int peer;
    void *buffer;
    mc_type type;
    size_t bytes, offset;
} mc_transfer;

/* This rank's way to one peer's window. */
typedef struct mc_window_path {
    rt_endpoint *endpoint;
    bool is_busy;              /* it has transfers; the rest holds only then */
    rt_list node;              /* among the busy ones */
    rt_list transfers;         /* in order */
    rt_list *unstarted;        /* the first that waits for the connection, or the list's end */
    const mc_transfer *failed; /* the first to have failed because of the peer */
    int64_t blame_at;
} mc_window_path;

struct mc_window {
    rt_list node;
    mc_comm *comm;
    int number; /* the same on every rank */
    void *buffer;
    struct mc_registration *registration; /* for other calls on its buffer; may be NULL */
    rt_memory *memory;
    rt_remote *remotes; /* for each rank */
    mc_window_path *paths;
};

typedef struct mc_windows {
    rt_list *queue; /* puts, gets, and the signals that wait for them */
    rt_list open;
    int created;
    rt_list busy; /* paths */
    /* A stack of those whose calls the transport has ended, so that progress looks at no others. */
    _Atomic(struct mc_transfer_request *) ended;
} mc_windows;

void mc_windows_init(mc_windows *windows, mc_comm *comm);

/* The arguments have been checked, `call` is not NULL, and no lock is held. */
mc_status mc_run_transfer(mc_comm *comm, const mc_transfer *transfer, const mc_call *call);

void mc_entry_for_transfer(mc_entry *entry, const mc_transfer *transfer);

/* The caller holds the communicator's lock. */
bool mc_window_has_transfers(const mc_window *window);

/* Frees a window that has no transfers. No lock is held. */
mc_status mc_window_close(mc_window *window);

/* The same for those that the program has left open. */
mc_status mc_windows_close(mc_comm *comm);

#endif
