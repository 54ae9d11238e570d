/* The thread that writes dumps outside calls: on a signal, and when a communicator breaks while its
 * rank is in no call. It exists only if MESHCOMMS_TRACE_DIR is set. */
#ifndef MC_API_TRACE_WATCHER_H
#define MC_API_TRACE_WATCHER_H

#include <meshcomms/comms.h>
#include <rt/list.h>
#include <rt/settings.h>
#include <rt/system.h>

typedef struct mc_watcher {
    char *folder;         /* absolute; NULL if there is no thread */
    pthread_mutex_t lock; /* guards `comms`, and is held while any of them is dumped */
    rt_list comms;
    pthread_t thread;
    uint32_t signals_seen;
    atomic_bool stopping;
} mc_watcher;

mc_status mc_watcher_start(mc_watcher *watcher, const rt_settings *settings);
void mc_watcher_stop(mc_watcher *watcher);

/* Once the communicator has its segment and its peers. */
void mc_watcher_add(mc_watcher *watcher, mc_comm *comm);

/* Harmless if it was never added. */
void mc_watcher_remove(mc_watcher *watcher, mc_comm *comm);

#endif
