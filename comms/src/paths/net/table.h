/* Passing the table of all ranks' peer info from port to port, while a communicator is being
 * created. None of this needs the communicator, or its lock. */
#ifndef MC_PATHS_NET_TABLE_H
#define MC_PATHS_NET_TABLE_H

#include "paths/net/port.h"

/* Does not wait. A failure of this rank breaks the communicator once the port is attached. */
void mc_table_send(mc_port *port, int peer, const char *address, const mc_peer_infos *table);

/* False if no whole table has come by the deadline. Call it once: later pieces are dropped. */
bool mc_table_receive(mc_port *port, int64_t deadline, mc_peer_infos *table);

/* With the worker's lock. */
void mc_table_arrive(mc_port *port, const rt_message *piece);

#endif
