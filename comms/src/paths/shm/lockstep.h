/* Long data of many ranks, or of several sockets. All ranks move it in steps, with a barrier of the
 * tree between any two. A piece goes through these stages, one in each step:
 *
 *     stage    a source copies it into its ring
 *     reduce   each team in turn adds its inputs to the partial result of the team before; a member
 *              takes one slice
 *     relay    the ranks of every other socket copy the outcome over, a slice each
 *     deliver  each rank copies it from its own socket into its output
 *
 * So the order of reduction is kept, and a line crosses to another socket once. What is written in
 * one step is read only in the next, so steps take turns at the two halves of the rings. */
#ifndef MC_PATHS_SHM_LOCKSTEP_H
#define MC_PATHS_SHM_LOCKSTEP_H

#include "paths/shm/exchange.h"

/* Whether a call should go this way. Every rank must know all its counts, and so gets the same
 * answer. */
bool mc_lockstep_suits(const mc_shm *shm, const mc_exchange *exchange);

void mc_lockstep_begin(const mc_shm *shm, mc_exchange *exchange);
mc_progress mc_lockstep_advance(mc_shm *shm, mc_exchange *exchange, unsigned polls);

#endif
