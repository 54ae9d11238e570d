/* The packets of a shrink. They belong to no line, since the fault may have cut the lines'
 * connections; a connection that fails is made again. These need no lock, unless they say so. */
#ifndef MC_PATHS_NET_STANCES_H
#define MC_PATHS_NET_STANCES_H

#include "leaves/agreement/stance.h"
#include "paths/net/port.h"

/* What there is from one peer. */
typedef struct mc_tidings {
    bool has_stance;
    bool asks;
    bool is_gone;
} mc_tidings;

/* Until this, stances for the port are dropped. False if out of memory. */
bool mc_stances_open(mc_port *port);

/* From now on the process answers every question with `last`, even once the port has closed: a rank
 * that was cut off must not take the others for gone, and go on alone. Also if opening failed. */
void mc_stances_close(mc_port *port, const mc_stance *last);

/* Out of memory, the packet is lost. */
void mc_stance_send(mc_port *port, int peer, const mc_stance *stance, bool asks);

/* Fills in the stance if one later than sequence number `known` has come. */
mc_tidings mc_stance_collect(mc_port *port, int peer, uint64_t known, mc_stance *stance);

/* ---- For the switchboard ---- */

/* With its lock. `port` is NULL if it has closed. */
void mc_stance_arrive(mc_switchboard *switchboard, mc_port *port, const mc_header *header,
                      const char *data);

void mc_last_words_free(mc_switchboard *switchboard);

#endif
