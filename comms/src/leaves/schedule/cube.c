#include "leaves/schedule/cube.h"

/* From a corner to its number in the order of the hosts, and back. */
static int reflect(const mc_cube *cube, int corner) {
    if (!cube->mirrored)
        return corner;
    _Static_assert(MC_MAX_RANKS <= 1 << 16, "corners are reversed as 16 bits");
    unsigned bits = __builtin_bswap16((uint16_t)corner);
    bits = (bits & 0x0f0f) << 4 | (bits >> 4 & 0x0f0f);
    bits = (bits & 0x3333) << 2 | (bits >> 2 & 0x3333);
    bits = (bits & 0x5555) << 1 | (bits >> 1 & 0x5555);
    return (int)(bits >> (16 - cube->levels));
}

int mc_cube_corner_of(const mc_cube *cube, int host) {
    return reflect(cube, host < 2 * cube->pairs ? host / 2 : host - cube->pairs);
}

mc_host_range mc_cube_hosts_at(const mc_cube *cube, int corner) {
    int number = reflect(cube, corner);
    if (number < cube->pairs)
        return (mc_host_range){2 * number, 2 * number + 2};
    return (mc_host_range){number + cube->pairs, number + cube->pairs + 1};
}

static int representative(const mc_cube *cube, int corner) {
    if (cube->root_host != MC_NOBODY && corner == cube->root_corner)
        return cube->root_host;
    return mc_cube_hosts_at(cube, corner).first;
}

void mc_cube_init(mc_cube *cube, const mc_task *task, bool all_rails, bool rooted, bool mirrored) {
    const mc_topology *topology = task->topology;
    cube->levels = 31 - __builtin_clz((unsigned)topology->hosts);
    cube->pairs = mc_cube_pairs(topology);
    cube->rails = all_rails ? topology->fewest : 1;
    cube->mirrored = mirrored;
    cube->root_host = rooted ? topology->host_of[task->root] : MC_NOBODY;
    cube->root_local = rooted ? topology->local_of[task->root] : 0;
    cube->root_corner = rooted ? mc_cube_corner_of(cube, cube->root_host) : 0;

    cube->host = topology->host_of[task->rank];
    cube->local = topology->local_of[task->rank];
    cube->members = mc_topology_count(topology, cube->host);
    cube->corner = mc_cube_corner_of(cube, cube->host);
    cube->twin = cube->host < 2 * cube->pairs ? cube->host ^ 1 : MC_NOBODY;
    cube->represents = representative(cube, cube->corner) == cube->host;
    int rail = cube->local;
    if (cube->host == cube->root_host)
        rail = (rail - cube->root_local + cube->members) % cube->members;
    cube->rail = rail < cube->rails ? rail : MC_NOBODY;
}

int mc_cube_carrier(const mc_cube *cube, const mc_topology *topology, int host, int rail) {
    if (host != cube->root_host)
        return rail;
    return (cube->root_local + rail) % mc_topology_count(topology, host);
}

static int rail_mate(const mc_cube *cube, const mc_topology *topology, int host) {
    return mc_topology_member(topology, host, mc_cube_carrier(cube, topology, host, cube->rail));
}

int mc_cube_partner(const mc_cube *cube, const mc_topology *topology, int level) {
    return rail_mate(cube, topology, representative(cube, cube->corner ^ mc_cube_bit(cube, level)));
}

int mc_cube_twin(const mc_cube *cube, const mc_topology *topology) {
    return rail_mate(cube, topology, cube->twin);
}
