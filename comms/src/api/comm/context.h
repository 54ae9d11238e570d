/* All that the communicators of a process share. It lives as long as any of them does. */
#ifndef MC_API_COMM_CONTEXT_H
#define MC_API_COMM_CONTEXT_H

#include "api/trace/watcher.h"
#include "core/process.h"

typedef struct mc_context {
    unsigned references;
    mc_process process;
    mc_watcher watcher;
    bool checks_nan;
    /* Once needed: for the best provider, and then for each that is forced. */
    struct mc_worker *workers[1 + RT_MAX_PROVIDERS];
} mc_context;

mc_status mc_context_acquire(mc_context **context);
void mc_context_release(mc_context *context);

/* The connections to other hosts: over one provider, or with 0 the best. A job on one host never
 * asks, and so never listens on the network. */
mc_status mc_context_worker(mc_context *context, int provider, struct mc_worker **worker);

#endif
