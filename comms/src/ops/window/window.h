/* Windows: registered buffers, reached by the transport's one-sided calls. A window has endpoints
 * of its own, so aborting its transfers harms no other communicator. */
#ifndef MC_OPS_WINDOW_WINDOW_H
#define MC_OPS_WINDOW_WINDOW_H

#include "core/engine.h"

/* This rank's way to one peer's buffer. */
typedef struct mc_window_path {
    mc_window_call connecting;
    rt_endpoint *endpoint;
    uint64_t busy_in; /* the latest pass in which a transfer with the peer was left unfinished */
} mc_window_path;

struct mc_window {
    rt_list node;
    mc_comm *comm;
    int number; /* the same on every rank */
    void *buffer;
    rt_memory *memory;
    rt_remote *remotes; /* for each rank */
    mc_window_path *paths;
};

/* ---- transfers.c. The caller holds the communicator's lock. ---- */

bool mc_transfers_advance(mc_comm *comm);

/* After a fault: whether the transport has let go of the callers' buffers. */
bool mc_transfers_recall(mc_comm *comm);

/* Without the lock, once the window has no transfers. */
void mc_window_disconnect(mc_window_path *path);

/* `put to rank 1 on "dp"` */
mc_strbuf mc_transfer_str(const mc_transfer *transfer);

/* ---- window.c ---- */

/* Frees those that the program has left open. */
mc_status mc_windows_close(mc_comm *comm);

#endif
