/* Turns hangs and asynchronous errors into aborts, with two threads. The poller follows the calls
 * along their streams. Any thread may decide on an abort, but the watchdog carries it out, since
 * NCCL can take long to stop. Once it has started, the watchdog calls no CUDA before that, because
 * even a query blocks while another thread loads a kernel; and it keeps the deadline while the
 * poller is blocked. */
#ifndef NCCLX_WATCHDOG_H
#define NCCLX_WATCHDOG_H

#include "comm.h"

/* Tries to start the watchdog alone, before any call can be stuck. An abort tries again. */
void ncclx_watchdog_prepare(ncclx_comm *state);

/* Starts both threads, unless they run already. */
bool ncclx_watchdog_start(ncclx_comm *state);

/* Ends them, once any abort has been carried out. */
void ncclx_watchdog_finish(ncclx_comm *state);

/* Makes this thread's last error the communicator's, unless it has one, and has it aborted. */
void ncclx_break(ncclx_comm *state);

/* Waits until the graphs that captured calls are destroyed. False after `timeout` seconds. */
bool ncclx_await_graphs(ncclx_comm *state, double timeout);

/* Breaks the communicator if NCCL has met an error. Without `call_lock`, it asks only if that is
 * free: a thread that is in a call asks for itself. */
void ncclx_poll_nccl(const char *who, ncclx_comm *state, bool has_call_lock);

/* Notes the calls that have ended, and breaks the communicator if CUDA reports an error. Gives the
 * number of those still pending. The thread must be in relaxed capture mode (ncclx_relax). */
uint64_t ncclx_poll_calls(const char *who, ncclx_comm *state);

/* What a thread waits for: `stream` to finish, or if that is NULL, that at most `pending` calls are
 * pending. */
typedef struct ncclx_goal {
    const cudaStream_t *stream;
    uint64_t pending;
    double timeout; /* seconds in which no call ends */
    bool has_call_lock;
} ncclx_goal;

/* Fails with the communicator's error; a timeout breaks the communicator. Without `call_lock`, it
 * then waits some seconds more for the abort to free the stream. */
ncclResult_t ncclx_await(const char *who, ncclx_comm *state, ncclx_goal goal);

/* Awaits a stream without `call_lock`, for the hints' timeout. */
ncclResult_t ncclx_synchronize(const char *who, ncclx_comm *state, cudaStream_t stream);

#define NCCLX_CANNOT_WAIT "this waits for the stream, which is capturing a graph"

#endif
