/* The host of each rank, as it travels: 8 bytes if ranks fill equal hosts in blocks or in turn, and
 * 2 bytes a rank at worst. */
#ifndef MC_LEAVES_TOPOLOGY_HOST_MAP_H
#define MC_LEAVES_TOPOLOGY_HOST_MAP_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* `words` has room for `size`. Returns how many it has used. */
size_t mc_host_map_encode(const int *host_of, int size, uint16_t *words);

/* False unless the words describe exactly `size` ranks. */
bool mc_host_map_decode(const uint16_t *words, size_t count, int size, uint64_t *host_of);

#endif
