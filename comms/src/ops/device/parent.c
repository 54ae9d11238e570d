/* A child can have NCCL split or shrink its parent's communicator, as long as that exists. */
#include "ops/device/device.h"

void mc_device_inherit(mc_comm *child, const mc_comm *parent) {
    mc_device *device = child->attach->parent = parent->device;
    child->attach->wants_reproducible =
        device ? device->is_reproducible : parent->attach->wants_reproducible;
    if (device)
        atomic_fetch_add(&device->references, 1);
}

/* NCCL may deadlock if the parent has calls outstanding. An abort ends them. */
static bool quiesce(const mc_device *device, mc_comm *comm) {
    mc_comm_lock(comm);
    bool is_idle = mc_device_drain(comm, 0);
    pthread_mutex_unlock(&comm->lock);
    if (!mc_is_broken(comm))
        return is_idle;
    mc_spread_fault(comm);
    mc_nccl_backend.abort(device->nccl);
    return true;
}

/* It waits for no other thread's call, which may itself be waiting for a rank of the child. */
mc_nccl_loan *mc_device_lend(mc_device *parent, int number, bool shrinks) {
    mc_nccl_loan *loan = NULL;
    pthread_mutex_lock(&parent->watchdog_lock);
    if (parent->comm && parent->number == number && pthread_mutex_trylock(&parent->order) == 0) {
        if (quiesce(parent, parent->comm))
            loan = mc_nccl_backend.lend(parent->nccl, shrinks);
        pthread_mutex_unlock(&parent->order);
    }
    pthread_mutex_unlock(&parent->watchdog_lock);
    return loan;
}

void mc_device_break_parent(mc_comm *child, const int *members) {
    mc_device *parent = child->attach->parent;
    const mc_error *cause = mc_fault_error(child);
    mc_ranks culprits = {{0}};
    for (int rank = 0; rank < child->size; rank++)
        if (mc_ranks_has(&cause->culprits, rank))
            mc_ranks_add(&culprits, members[rank]);
    pthread_mutex_lock(&parent->watchdog_lock);
    if (parent->comm) {
        mc_break_with(parent->comm, cause->status, culprits,
                      "making a child's NCCL from that of \"%s\" failed because of %s: %s",
                      parent->comm->name, mc_ranks_str(&culprits).text, cause->text);
        mc_spread_fault(parent->comm);
    }
    pthread_mutex_unlock(&parent->watchdog_lock);
}
