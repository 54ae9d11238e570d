/* The built-in store's server: a thread of process 0. It listens on an abstract Unix socket, and
 * for a job that spans hosts, on a TCP port too. */
#ifndef MC_LEAVES_STORE_SERVER_H
#define MC_LEAVES_STORE_SERVER_H

#include "leaves/store/listeners.h"

typedef struct mc_store_server mc_store_server;

/* Starts the job's server, unless this process runs it already. MC_MISMATCH if another does. */
mc_status mc_store_server_acquire(const mc_launch *launch, const mc_listening *where,
                                  mc_store_server **server);
void mc_store_server_release(mc_store_server *server);

#endif
