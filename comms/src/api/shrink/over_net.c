/* States travel as active messages, to ranks on this host too. */
#include "api/shrink/transport.h"

static bool open_transport(mc_comm *comm) {
    return mc_port_agreement_open(comm->port);
}

static void publish(mc_comm *comm, const mc_agreement_state *own) {
    (void)comm;
    (void)own;
}

static void tell(mc_comm *comm, int rank, const mc_agreement_state *own, bool asks) {
    mc_port_agreement_send(comm->port, rank, own, asks);
}

static mc_agreement_message listen_to(mc_comm *comm, int rank, uint64_t known,
                                      mc_agreement_state *state) {
    return mc_port_agreement_receive(comm->port, rank, known, state);
}

static void close_transport(mc_comm *comm, mc_agreement_state *last) {
    mc_port_agreement_close(comm->port, last);
}

const mc_agreement_transport mc_agreement_over_net = {open_transport, publish,         tell,
                                                      listen_to,      close_transport, true};
