/* The hosts as the corners of a hypercube, whose levels are the tree that comms.h promises.
 *
 * Hosts beyond a power of two share corners: the first hosts pair up, and one of each pair
 * represents both. Each level then joins the corners that differ in one bit, from the highest bit
 * down, so the corners that remain together are always a contiguous range. In a mirrored cube,
 * corners are numbered with their bits reversed: the first level then joins neighbouring hosts.
 *
 * A rail is one rank of each host. Each rail runs the cube on its own slice of the data. */
#ifndef MC_LEAVES_SCHEDULE_CUBE_H
#define MC_LEAVES_SCHEDULE_CUBE_H

#include "leaves/schedule/schedule.h"

/* With a root, that rank carries rail 0, and its host represents its corner. */
void mc_cube_init(mc_cube *cube, const mc_task *task, bool all_rails, bool rooted, bool mirrored);

static inline int mc_cube_corners(const mc_cube *cube) {
    return 1 << cube->levels;
}

/* The hosts that share their corner with an earlier one. */
static inline int mc_cube_pairs(const mc_topology *topology) {
    return topology->hosts - (1 << (31 - __builtin_clz((unsigned)topology->hosts)));
}

/* The bit in which a level's partners differ. */
static inline int mc_cube_bit(const mc_cube *cube, int level) {
    return mc_cube_corners(cube) >> (level + 1);
}

/* Whether this rank takes part in the levels. */
static inline bool mc_cube_crosses(const mc_cube *cube) {
    return cube->represents && cube->rail != MC_NOBODY;
}

typedef struct mc_host_range {
    int first, end;
} mc_host_range;

mc_host_range mc_cube_hosts_at(const mc_cube *cube, int corner);
int mc_cube_corner_of(const mc_cube *cube, int host);

/* The local rank that carries `rail` on `host`. */
int mc_cube_carrier(const mc_cube *cube, const mc_topology *topology, int host, int rail);

/* The ranks of this rank's rail, across a level and on the twin host. */
int mc_cube_partner(const mc_cube *cube, const mc_topology *topology, int level);
int mc_cube_twin(const mc_cube *cube, const mc_topology *topology);

#endif
