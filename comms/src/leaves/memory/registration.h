/* The buffers that RDMA may reach where they lie: those from mc_mem_alloc, and the ranges that have
 * been added. Each is pinned at its first use, and only as the locked-memory limit allows. Nothing
 * else is ever remembered, since its pages could be replaced unnoticed.
 *
 * All of this is thread-safe, and may be called under a communicator's lock. */
#ifndef MC_LEAVES_MEMORY_REGISTRATION_H
#define MC_LEAVES_MEMORY_REGISTRATION_H

#include <rt/list.h>

#include <meshcomms/transport.h>

typedef struct mc_registration {
    rt_list node; /* its owner's to use */
    char *data;
    size_t bytes;
    unsigned fork_generation;

    /* The table's own. */
    rt_memory *memory;
    unsigned references, holds, listings;
    bool was_tried, has_failed;
} mc_registration;

/* The bytes with their registration, or with none. Call it only for long data on an endpoint that
 * has RDMA. The view is good for as long as a pending call of a communicator uses the bytes, or if
 * they are the library's own, until their registration is removed. */
rt_view mc_view_of(const void *data, size_t bytes);

/* Makes a range known to mc_view_of. Its pages must stay mapped until it is removed. Gives NULL if
 * there is no memory, which does no harm. Memory from mc_mem_alloc needs no adding. */
mc_registration *mc_registration_add(const void *data, size_t bytes);

/* No view of it may be in use, except under a hold. NULL is fine. */
void mc_registration_remove(mc_registration *registration);

/* A registration is found while it has been listed more often than unlisted. Adding lists it once.
 * Views that were taken stay good. NULL is fine. */
void mc_registration_list(mc_registration *registration);
void mc_registration_unlist(mc_registration *registration);

/* For calls that are no communicator's: the pinned registration of these bytes, or NULL. Its
 * `memory` is good until the release, for which NULL is fine. */
mc_registration *mc_registration_hold(const void *data, size_t bytes);
void mc_registration_release(mc_registration *registration);
bool mc_registration_is_held(const mc_registration *registration);

#endif
