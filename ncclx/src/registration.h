/* The buffers that requests and windows have registered. They end with their own handle, or with
 * the communicator if that goes first. */
#ifndef NCCLX_REGISTRATION_H
#define NCCLX_REGISTRATION_H

#include "comm.h"

#include <ncclx/call.h>

/* Gives a registration, with its handle or window if it has one, to the call's communicator. */
void ncclx_registration_add(ncclx_call *call, ncclx_registration *entry);

/* Undoes that. The caller frees the memory of `entry`. */
ncclResult_t ncclx_registration_remove(const char *who, ncclx_registration *entry);

/* The same after a failure, whose error it keeps, and whether or not the entry was added. */
void ncclx_registration_abandon(ncclx_registration *entry);

/* Needs `call_lock`. */
ncclResult_t ncclx_deregister(const char *who, ncclx_registration *entry);

#endif
