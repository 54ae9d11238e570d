/* Sends and receives as requests. Every call is a batch, possibly of one message. */
#ifndef MC_OPS_P2P_BATCH_H
#define MC_OPS_P2P_BATCH_H

#include "core/engine.h"
#include "ops/p2p/p2p.h"

typedef struct mc_batch_request {
    mc_request request;
    mc_part *parts;
    size_t count, unfinished;
} mc_batch_request;

static inline mc_batch_request *mc_batch_of(const mc_request *request) {
    return (mc_batch_request *)request;
}

void mc_p2p_init(mc_p2p *p2p, mc_comm *comm);

/* The arguments have been checked, `call` is not NULL, and no lock is held. */
mc_status mc_run_batch(mc_comm *comm, const mc_message *messages, size_t count,
                       const mc_call *call);

/* Starts messages for a request that is on this operation's queue. `parts` outlive it. Returns the
 * bytes of the longest. The caller holds the lock. */
size_t mc_start_parts(mc_request *request, mc_part *parts, const mc_message *messages,
                      size_t count);

void mc_entry_for_messages(mc_entry *entry, const mc_message *messages, size_t count);

#endif
