/* Stances travel as packets, to ranks on this host too. */
#include "api/shrink/forum.h"

static bool open_forum(mc_comm *comm) {
    return mc_stances_open(comm->port);
}

static void take(mc_comm *comm, const mc_stance *own) {
    (void)comm;
    (void)own;
}

static void tell(mc_comm *comm, int rank, const mc_stance *own, bool asks) {
    mc_stance_send(comm->port, rank, own, asks);
}

static mc_tidings listen_to(mc_comm *comm, int rank, uint64_t known, mc_stance *stance) {
    return mc_stance_collect(comm->port, rank, known, stance);
}

static void close_forum(mc_comm *comm, mc_stance *last) {
    mc_stances_close(comm->port, last);
}

const mc_forum mc_network_forum = {open_forum, take, tell, listen_to, close_forum, true};
