/* Data that differs by rank and by position, and is written and checked at the speed of memcpy.
 * It repeats with a prime period, so a block misplaced by a power of two still shows. */
#ifndef RACE_PATTERN_H
#define RACE_PATTERN_H

#include "backend.h"

#include <stdbool.h>

enum {
    PATTERN_PERIOD = 1021,
    PATTERN_RUN = 1024,           /* elements per memcpy, which keeps its stores aligned */
    PATTERN_MAX_NARROW_RANKS = 16 /* sums over this many ranks are exact even in bfloat16 */
};

typedef struct pattern {
    size_t element_bytes;
    _Alignas(64) unsigned char tile[(PATTERN_PERIOD + PATTERN_RUN) * sizeof(float)];
} pattern;

size_t race_type_size(race_type type);

/* The sum of the inputs of `ranks` ranks, from `first_rank` on; for one rank, its input. */
void pattern_init(pattern *data, race_type type, int first_rank, int ranks);

/* Both take `count` elements of the endless pattern, from position `start` on. */
void pattern_write(const pattern *data, size_t start, size_t count, void *buffer);
bool pattern_matches(const pattern *data, size_t start, size_t count, const void *buffer);

#endif
