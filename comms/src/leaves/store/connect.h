/* The client's end of a connection to the store. */
#ifndef MC_LEAVES_STORE_CONNECT_H
#define MC_LEAVES_STORE_CONNECT_H

#include "leaves/store/address.h"

/* Tries the local socket, and then every address and port at once. Each of these says why:
 * MC_PEER_FAILED if the job's store is not there, MC_TIMEOUT if something was silent or hung up,
 * MC_MISMATCH if the store has another version or secret, or serves only its own host. */
mc_status mc_store_connect(const mc_launch *launch, rt_net_addresses addresses, double timeout,
                           int *fd);

/* Tells the store at `addresses`, or with none the local one, that this is a process 0 too. Returns
 * whether it was another process's store of this job, whose creations then fail. */
bool mc_store_report_duplicate(const mc_launch *launch, rt_net_addresses addresses, double timeout);

/* Whether the socket became ready for `events`, or failed, by the deadline. */
bool mc_socket_await(int fd, short events, int64_t deadline);

/* Each moves all the bytes. MC_TIMEOUT if none moved for `timeout` seconds, and MC_PEER_FAILED if
 * the connection has ended; neither sets the last error. */
mc_status mc_socket_send(int fd, const void *data, size_t bytes, double timeout);
mc_status mc_socket_receive(int fd, void *data, size_t bytes, double timeout);

#endif
