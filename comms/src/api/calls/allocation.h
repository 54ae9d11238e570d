/* Keeps a buffer that a pending call uses from being freed or deregistered. A call enters an index
 * when the first such search passes over it, so calls pay nothing unless there is one. */
#ifndef MC_API_CALLS_ALLOCATION_H
#define MC_API_CALLS_ALLOCATION_H

#include "leaves/memory/registration.h"
#include "ops/coll/coll.h"

typedef struct mc_guarded_comm {
    rt_list node;
    mc_comm *comm;
    mc_range_index buffers; /* of its requests; under its lock */
} mc_guarded_comm;

/* From when its queues exist until its resources are freed. The caller holds no lock. */
void mc_allocation_add_comm(mc_guarded_comm *guarded, mc_comm *comm);
void mc_allocation_remove_comm(mc_guarded_comm *guarded);

/* A persistent call does not prevent a free. It is marked instead, and then refuses to start. */
typedef struct mc_recorded_buffers {
    rt_list node;      /* until it is indexed */
    mc_ranges *ranges; /* from then on */
    const mc_comm *comm;
    const mc_exchange *exchange;
    atomic_bool one_is_freed;
} mc_recorded_buffers;

void mc_allocation_add_recorded(mc_recorded_buffers *buffers, const mc_comm *comm,
                                const mc_exchange *exchange);
void mc_allocation_remove_recorded(mc_recorded_buffers *buffers);

/* Adds a registration for a caller's buffer that `comm` keeps, or gives NULL where none can pay. */
mc_registration *mc_allocation_register(const mc_comm *comm, const void *data, size_t bytes);

/* Unlists a registration, if it is listed, and removes it once no pending call can have a view of
 * it. The caller holds no lock. NULL is fine. */
void mc_allocation_unregister(mc_registration *registration);

#endif
