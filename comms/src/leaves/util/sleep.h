#ifndef MC_LEAVES_UTIL_SLEEP_H
#define MC_LEAVES_UTIL_SLEEP_H

#include <stdint.h>
#include <time.h>

/* A signal may end the sleep early. */
static inline void mc_sleep(int64_t nanoseconds) {
    if (nanoseconds > 0)
        nanosleep(&(struct timespec){nanoseconds / 1000000000, nanoseconds % 1000000000}, NULL);
}

#endif
