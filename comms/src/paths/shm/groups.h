/* How a host's ranks are grouped, if they are many or span sockets. Every rank works out the same
 * groups from the locations in the control blocks, and keeps only those that it is in. */
#ifndef MC_PATHS_SHM_GROUPS_H
#define MC_PATHS_SHM_GROUPS_H

#include "paths/shm/shm.h"

/* Caches, NUMA nodes, sockets and the host each take up to 4 levels of the tree. */
#define MC_MAX_LEVELS 16
_Static_assert(MC_MAX_RANKS_PER_HOST <= MC_FAN_IN * MC_FAN_IN * MC_FAN_IN * MC_FAN_IN,
               "MC_MAX_LEVELS must suffice");

/* A group in the tree of arrivals. */
typedef struct mc_level {
    int group, count;
    int children[MC_FAN_IN]; /* a rank, or ~group */
} mc_level;

/* Consecutive ranks, which reduce their inputs in one pass. */
typedef struct mc_team {
    int number, first, end;
} mc_team;

/* A rank, or a group while the tree is built. */
typedef struct mc_tree_item {
    int32_t place[3]; /* socket, node, cache */
    int id;           /* as in `children` */
} mc_tree_item;

typedef struct mc_groups {
    bool are_many; /* so that every call goes through the tree */
    int depth;
    mc_level path[MC_MAX_LEVELS]; /* from this rank to the root */

    bool span_sockets;
    int *socket_of;                              /* for each rank */
    int socket_first, socket_size, socket_index; /* of this rank's socket, and its place there */

    /* Each is a run of ranks on one socket. If the runs are short, all ranks are one team. */
    int teams;
    mc_team team;
    int previous_team, last_team; /* their first ranks */

    uint64_t packed_calls; /* see mc_packed_blocks */
    mc_tree_item items[];
} mc_groups;

/* Room for the groups of that many ranks, as one heap block. NULL if out of memory. */
mc_groups *mc_groups_new(int size);

/* Once all ranks have joined. Returns false if these ranks are better off without groups. */
bool mc_groups_form(mc_groups *groups, const mc_shm *shm);

#endif
