/* Makes one call from the libraries into the C library fail, and counts what they hold. */
#ifndef TESTS_SETUP_INJECTOR_H
#define TESTS_SETUP_INJECTOR_H

#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* What a call may run short of. */
typedef enum resource {
    NO_RESOURCE,
    HEAP,
    DESCRIPTORS,
    MAPPINGS,
    THREADS
} resource;

/* A line of the libraries that calls `function`, during one step of the test's program. Counting by
 * site keeps a point the same from run to run, however the threads interleave. */
typedef struct call_site {
    const char *function;
    void *address;
    int step;
    int error;
    resource needs;
    unsigned visits;
} call_site;

enum {
    MAX_SITES = 1024,
    MAX_FRAMES = 16
};

typedef struct injection {
    call_site target; /* its `visits`-th visit fails; with 0, nothing does */
    bool lasts;       /* and so does every later call that needs the same resource */

    bool has_fired;
    int frame_count;
    void *frames[MAX_FRAMES];
    size_t site_count;
    call_site sites[MAX_SITES];
} injection;

/* Applies to every thread of this process, until it is called with NULL. */
void injector_arm(injection *plan);
void injector_enter_step(int step);

/* From now on, every dlopen fails. */
void injector_hide_libraries(void);

/* What the libraries have taken and not given back. */
size_t injector_held_blocks(void);
size_t injector_mapped_bytes(void);

#ifdef __cplusplus
}
#endif

#endif
