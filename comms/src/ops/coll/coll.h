/* Collectives on host memory. They run one at a time on each communicator: as an exchange in shared
 * memory if all ranks are on one host, and otherwise through the network's executor. */
#ifndef MC_OPS_COLL_COLL_H
#define MC_OPS_COLL_COLL_H

#include "core/engine.h"
#include "paths/shm/exchange.h"

typedef struct mc_coll {
    rt_list *queue; /* only the first is under way */
    uint64_t next_call;
} mc_coll;

typedef struct mc_coll_request {
    mc_request request;
    mc_exchange exchange;
} mc_coll_request;

static inline mc_exchange *mc_exchange_of(const mc_request *request) {
    return &((mc_coll_request *)request)->exchange;
}

void mc_coll_init(mc_coll *coll, mc_comm *comm);

/* The arguments have been checked, `call` is not NULL, and no lock is held. */
mc_status mc_run_exchange(mc_comm *comm, mc_exchange *exchange, const mc_call *call);

/* Copies an exchange, and its spans into `spans`: room for mc_exchange_spans of them. */
void mc_copy_exchange(const mc_comm *comm, mc_exchange *to, const mc_exchange *from,
                      mc_span *spans);

static inline size_t mc_exchange_spans(const mc_comm *comm, const mc_exchange *exchange) {
    return exchange->variable ? 2 * (size_t)comm->size : 0;
}

void mc_exchange_list_buffers(const mc_comm *comm, const mc_exchange *exchange,
                              mc_range_list *list);

static inline void mc_entry_for_exchange(mc_entry *entry, const mc_exchange *exchange, int ranks) {
    bool has_buffers = mc_kind_has_buffers(exchange->signature.kind);
    entry->call = exchange->call;
    entry->signature = exchange->signature;
    entry->input_bytes = has_buffers ? mc_used_bytes(&exchange->in, ranks) : 0;
    entry->output_bytes = has_buffers ? mc_used_bytes(&exchange->out, ranks) : 0;
    entry->tag = -1;
    entry->status = MC_OK;
    entry->asynchronous = entry->is_sticky = false;
}

#endif
