/* Hands a call whose arguments have been checked to its operation, through the program's hooks if
 * it has any. `call` is not NULL, and no lock is held. */
#ifndef MC_API_CALLS_SUBMIT_H
#define MC_API_CALLS_SUBMIT_H

#include "api/calls/arguments.h"
#include "api/trace/hooks.h"
#include "ops/device/device.h"

/* persistent.c. `device` is where the buffers lie. */
mc_status mc_record_exchange(mc_comm *comm, const mc_exchange *exchange, int device,
                             const mc_call *call);

static inline mc_status mc_submit_exchange(mc_comm *comm, mc_exchange *exchange,
                                           const mc_call *call) {
    exchange->phase = MC_PHASE_POST;
    if (call->persistent)
        return mc_record_exchange(comm, exchange, MC_ON_HOST, call);
    return mc_has_hooks(comm) ? mc_hooked_exchanges(comm, exchange, 1, call)
                              : mc_run_exchange(comm, exchange, call);
}

static inline mc_status mc_submit_batch(mc_comm *comm, const mc_message *messages, size_t count,
                                        const mc_call *call) {
    return mc_has_hooks(comm) ? mc_hooked_batch(comm, messages, count, call)
                              : mc_run_batch(comm, messages, count, call);
}

static inline mc_status mc_submit_transfer(mc_comm *comm, const mc_transfer *transfer,
                                           const mc_call *call) {
    return mc_has_hooks(comm) ? mc_hooked_transfer(comm, transfer, call)
                              : mc_run_transfer(comm, transfer, call);
}

/* ---- device.c ---- */

/* As mc_submit_exchange and mc_submit_batch, after the checks that hold for any memory. */
mc_status mc_submit_device_exchange(mc_checks *checks, mc_exchange *exchange);
mc_status mc_submit_device_batch(mc_checks *checks, const mc_message *messages, size_t count);

/* Makes one call of exchanges whose buffers are known to lie on `device`. */
mc_status mc_submit_placed_exchanges(mc_checks *checks, mc_exchange *exchanges, size_t count,
                                     int device);

/* ---- attach.c ---- */

/* Attaches to `number` for a call, unless the communicator is attached already. */
mc_status mc_device_require(mc_comm *comm, int number, const char *function, const mc_call *call);

#endif
