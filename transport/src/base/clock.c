/* The clock of all deadlines, which leaves out the time for which the process was suspended. No
 * signal reports a suspension: a stop cannot be caught, and a frozen cgroup sends none. So a
 * heartbeat reads the clock regularly, and a long gap between two readings by any threads counts as
 * a suspension. The first thread to read afterwards subtracts it, so no thread sees the time
 * jump. */
#include "base/clock.h"

#include <rt/fork.h>

#include <stdatomic.h>
#include <time.h>

#define HEARTBEAT_NS INT64_C(100000000)
#define MAX_GAP_NS (5 * HEARTBEAT_NS / 2)
#define GRAIN_NS (HEARTBEAT_NS / 10) /* so that most readings write nothing */

static _Atomic int64_t paused, latest_reading;
static atomic_uint heartbeats;

static void reset_in_child(void) {
    heartbeats = 0;
}

RT_ON_FORK(reset_in_child)

int64_t rt_monotonic(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

int64_t rt_paused(void) {
    return paused;
}

int64_t rt_now(void) {
    for (;;) {
        int64_t left_out = paused;
        int64_t now = rt_monotonic() - left_out;
        bool has_heartbeat = heartbeats > 0;
        int64_t latest = latest_reading;
        if (left_out != paused)
            continue;
        if (now - latest < GRAIN_NS)
            return now;
        if (has_heartbeat && now - latest > MAX_GAP_NS) {
            int64_t pause = now - latest - MAX_GAP_NS;
            if (!atomic_compare_exchange_strong(&paused, &left_out, left_out + pause))
                continue;
            now -= pause;
        }
        atomic_compare_exchange_strong(&latest_reading, &latest, now);
        return now;
    }
}

int64_t rt_deadline(double seconds) {
    if (!(seconds < 4e9))
        return RT_NEVER;
    return rt_now() + (seconds > 0 ? (int64_t)(seconds * 1e9) : 0);
}

void rt_heartbeat_begins(void) {
    rt_now(); /* so that the gap before this does not count as a suspension */
    heartbeats++;
}

void rt_heartbeat_ends(void) {
    heartbeats--;
}

int64_t rt_next_heartbeat(void) {
    return heartbeats > 0 ? rt_now() + HEARTBEAT_NS : RT_NEVER;
}

struct timespec rt_wake_time(int64_t deadline) {
    int64_t when = deadline + paused;
    when = when > 0 ? when : 1; /* zero would disarm a timer */
    return (struct timespec){when / 1000000000, when % 1000000000};
}
