/* The active messages of a shrink. They have endpoints of their own, which are opened again after a
 * failure. These need no lock, unless they say so. */
#ifndef MC_PATHS_NET_AGREEMENT_H
#define MC_PATHS_NET_AGREEMENT_H

#include "leaves/agreement/state.h"
#include "paths/net/port.h"

/* What has come from one peer since the last look. */
typedef struct mc_agreement_message {
    bool has_state;
    bool asks;
    bool is_gone;
} mc_agreement_message;

/* Until this, states for the port are dropped. False if out of memory. */
bool mc_port_agreement_open(mc_port *port);

/* From now on the process answers every question with `last`, even after the port has closed.
 * Otherwise a rank that was cut off would take the others for gone, and go on alone. Call it even
 * if opening failed. */
void mc_port_agreement_close(mc_port *port, const mc_agreement_state *last);

/* The message is lost if memory is short, or while the address is being looked up. */
void mc_port_agreement_send(mc_port *port, int peer, const mc_agreement_state *state, bool asks);

/* Fills in the state if one later than sequence number `known` has come. */
mc_agreement_message mc_port_agreement_receive(mc_port *port, int peer, uint64_t known,
                                               mc_agreement_state *state);

/* ---- For the worker ---- */

/* With its lock. `port` is NULL if it has closed. */
void mc_port_agreement_arrive(mc_worker *worker, mc_port *port, const mc_active_header *header,
                              const rt_message *arrival);

void mc_final_states_free(mc_worker *worker);

#endif
