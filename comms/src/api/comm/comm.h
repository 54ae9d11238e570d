/* A whole communicator: its core, and the state of each path and operation, in one allocation. Only
 * the code that creates and destroys it sees this. */
#ifndef MC_API_COMM_COMM_H
#define MC_API_COMM_COMM_H

#include "api/calls/allocation.h"
#include "api/comm/context.h"
#include "api/comm/creator.h"
#include "api/trace/observer.h"
#include "ops/device/device.h"
#include "ops/diagnose/diagnose.h"
#include "ops/window/window.h"

typedef enum mc_shrink_state {
    MC_SHRINK_NOT_YET,
    MC_SHRINK_BEGUN,
    MC_SHRINK_ABORTED
} mc_shrink_state;

typedef struct mc_attribute mc_attribute;

typedef struct mc_whole_comm {
    mc_comm core;
    mc_coll coll;
    mc_shm shm;
    mc_executor executor;
    mc_p2p p2p;
    mc_windows windows;
    mc_attach_state attach;
    mc_diagnosis diagnosis;
    mc_observer observer;
    mc_guarded_comm guarded;

    mc_context *context;
    int forced_provider, algorithm, replicas;
    char secret[RT_SETTING_TEXT];
    int *parent_ranks;    /* for each rank, if it has a parent */
    int64_t announced_at; /* see mc_join_announce */
    _Atomic mc_shrink_state shrink;
    mc_creator creator; /* of its groups */
    mc_attribute *_Atomic attributes;
} mc_whole_comm;

static inline mc_whole_comm *mc_whole(const mc_comm *comm) {
    return (mc_whole_comm *)comm;
}

void mc_attributes_free(mc_attribute *first);

#endif
