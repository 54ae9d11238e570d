/* The progress engine. Calls are resumable state machines, and whichever thread waits for one
 * drives all of its communicator's; the background thread does so when nobody waits. The caller of
 * each of these functions holds the communicator's lock. */
#ifndef MC_CORE_ENGINE_H
#define MC_CORE_ENGINE_H

#include "core/request.h"

/* ---- progress.c ---- */

/* Does a bounded amount of work, and returns whether there was any. With `drain`, it also takes
 * unexpected messages, so that their senders do not wait for room while this rank sleeps. */
bool mc_engine_progress(mc_comm *comm, bool drain);

bool mc_engine_has_calls(const mc_comm *comm);

/* Whether a pending call waits for something that cannot wake a sleeper. */
bool mc_engine_must_poll(const mc_comm *comm);

/* Gives the request an error that leaves the communicator intact, unless it has one. */
void mc_engine_fail_alone(mc_request *request, const mc_error *error);

/* Takes the request off its queue and ends it, with request->outcome. */
void mc_engine_complete(mc_request *request);

/* Runs the callbacks that are due, releasing the lock around each. Returns whether any were. */
bool mc_engine_run_callbacks(mc_comm *comm);

/* Whether this thread is inside the request's callback, or with NULL inside any. */
bool mc_engine_in_callback(const mc_request *request);

/* ---- tick.c ---- */

/* Polls the queues that need it, and every MC_TICK_NS checks the requests. */
void mc_engine_tick(mc_comm *comm, int64_t now);

/* ---- wait.c ---- */

/* Drives progress until the request completes, or until `until`. */
void mc_engine_wait(mc_comm *comm, mc_request *request, int64_t until);

/* ---- waits.c: statistics of waiting ---- */

/* Records whom the calls wait for. Call it when nothing moves, before yielding or sleeping. */
void mc_waits_look(mc_comm *comm, int64_t now, bool will_sleep);

/* Adds the current stall's time so far to the totals. */
void mc_waits_settle(mc_comm *comm);

#endif
