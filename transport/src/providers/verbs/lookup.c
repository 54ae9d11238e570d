/* Over RoCE, connecting a queue pair makes the kernel look up the other NIC's MAC address, and wait
 * a second if nobody answers. Under the transport's lock, one dead host would so silence all peers.
 * A thread asks first, by making an address handle, and connecting then finds the answer cached. */
#include "verbs.h"

#include <errno.h>
#include <stdlib.h>

#define FIRST_LOOK_NANOSECONDS 100000

struct verbs_lookup {
    rt_list node;
    pthread_t thread;
    struct ibv_pd *domain;
    struct ibv_ah_attr route;
    verbs_end other;
    int64_t start_time;
    int error;
    atomic_bool is_done;
};

static void *look_up(void *argument) {
    verbs_lookup *lookup = argument;
    struct ibv_ah *handle = rt_ibv.create_ah(lookup->domain, &lookup->route);
    if (handle)
        rt_ibv.destroy_ah(handle);
    else
        lookup->error = errno;
    atomic_store(&lookup->is_done, true);
    return NULL;
}

static void discard(verbs_lookup *lookup) {
    pthread_join(lookup->thread, NULL);
    rt_list_remove(&lookup->node);
    free(lookup);
}

void rt_verbs_lookups_collect(verbs_listener *listener, bool waits) {
    RT_EACH(node, &listener->abandoned_lookups) {
        verbs_lookup *lookup = RT_CONTAINER(node, verbs_lookup, node);
        if (waits || atomic_load(&lookup->is_done))
            discard(lookup);
    }
}

rt_status rt_verbs_lookup_start(verbs_qp *qp, const verbs_end *other) {
    rt_verbs_lookups_collect(qp->iface->listener, false);
    verbs_lookup *lookup = calloc(1, sizeof *lookup);
    if (!lookup)
        return rt_fail(RT_OUT_OF_MEMORY, "no memory to look up a NIC");
    rt_list_init(&lookup->node);
    lookup->domain = qp->iface->nic->domain;
    lookup->route = rt_verbs_route_to(qp->iface, &other->port);
    lookup->other = *other;
    lookup->start_time = rt_now();
    rt_status status = rt_thread_start("meshcomms-arp", look_up, lookup, &lookup->thread);
    if (status == RT_OK)
        qp->lookup = lookup;
    else
        free(lookup);
    return status;
}

rt_status rt_verbs_lookup_finish(verbs_qp *qp) {
    verbs_lookup *lookup = qp->lookup;
    if (!atomic_load(&lookup->is_done)) {
        int64_t now = rt_now();
        rt_verbs_wake_by(qp->link, now + FIRST_LOOK_NANOSECONDS + (now - lookup->start_time) / 4);
        return RT_PENDING;
    }
    /* After any other error, connecting does not wait, and gives the verdict. */
    rt_status status =
        lookup->error == ETIMEDOUT
            ? rt_fail(RT_PEER_FAILED,
                      "%s gets no answer when it asks for the other NIC's MAC address",
                      qp->iface->nic->name)
            : rt_verbs_qp_connect(qp, &lookup->other);
    qp->lookup = NULL;
    discard(lookup);
    return status;
}

void rt_verbs_lookup_abandon(verbs_qp *qp) {
    if (qp->lookup)
        rt_list_append(&qp->iface->listener->abandoned_lookups, &qp->lookup->node);
    qp->lookup = NULL;
}
