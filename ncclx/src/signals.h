/* The signals of windows. NCCL's own wait for one is a memory operation of the stream, which no
 * abort ends. So each signal is also counted in a window of ncclx's, where a kernel awaits it.
 * Every put also raises NCCL's count, which would end the program's own waits early. So windows
 * have a communicator of their own. */
#ifndef NCCLX_SIGNALS_H
#define NCCLX_SIGNALS_H

#include "comm.h"

/* A collective step that waits, unless it has succeeded before. The call's `comm` becomes the
 * windows'. */
bool ncclx_signals_start(ncclx_call *call);

/* Steps outside a graph. A signal follows this rank's earlier puts. */
bool ncclx_signal(ncclx_call *call, int peer);
bool ncclx_await_signals(ncclx_call *call, int peer, int count);

/* Registers `bytes` as a symmetric window; NULL on failure. */
ncclWindow_t ncclx_register_window(ncclx_call *call, void *buffer, size_t bytes);

/* Before and after the end of NCCL's communicator. They need `call_lock`. */
ncclResult_t ncclx_signals_deregister(const char *who, ncclx_comm *state);
void ncclx_signals_free(ncclx_comm *state);

#endif
