/* A model of the cores' caches, fed with every load and store of the shared-memory path.
 *
 * Caches never evict. A line is transferred whenever a core touches it without having a valid copy:
 * from its own cache domain if a core there has one, and otherwise from the core that last wrote
 * it. A store makes all other copies invalid, which is not counted. */
#ifndef MC_TEST_LINES_H
#define MC_TEST_LINES_H

#include "made_up_host.h"

#ifdef __cplusplus
extern "C" {
#endif

enum {
    MAX_CORES = 256
};

/* Each includes the next. */
typedef struct line_counts {
    double cores, domains, sockets;
} line_counts;

extern line_counts lines_counted;

/* Starts with empty caches, for a segment of that size. False if out of memory. */
bool lines_open(host_shape shape, size_t bytes);
void lines_close(void);

/* From now on this core runs, and has the segment there. Other memory is not counted. */
void lines_run_on(int core, const void *segment);

void lines_touch(const void *start, size_t bytes, bool writes);

#ifdef __cplusplus
}
#endif

#endif
