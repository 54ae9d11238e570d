/* The program's hooks, wrapped round the submission of a call. No lock is held in any of these. */
#ifndef MC_API_TRACE_HOOKS_H
#define MC_API_TRACE_HOOKS_H

#include "api/trace/observer.h"
#include "ops/coll/coll.h"
#include "ops/window/window.h"

static inline bool mc_has_hooks(const mc_comm *comm) {
    return __builtin_expect(atomic_load_explicit(&comm->has_hooks, memory_order_relaxed), 0);
}

/* As mc_submit_exchange, mc_submit_batch and mc_submit_transfer. */
mc_status mc_hooked_exchanges(mc_comm *comm, mc_exchange *exchange, size_t count,
                              const mc_call *call);
mc_status mc_hooked_batch(mc_comm *comm, const mc_message *messages, size_t count,
                          const mc_call *call);
mc_status mc_hooked_transfer(mc_comm *comm, const mc_transfer *transfer, const mc_call *call);

/* Adds or removes hooks of the library's own, which have no id. At most one such set is there. */
mc_status mc_hooks_set_builtin(mc_comm *comm, const mc_hooks *hooks);

/* Runs each `broken` that has not run yet. */
void mc_hooks_tell_broken(mc_comm *comm);

/* Whether this thread is inside one of the communicator's hooks. */
bool mc_in_hook_of(const mc_comm *comm);

void mc_hooks_close(mc_comm *comm);

#endif
