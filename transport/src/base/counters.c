#include "base/counters.h"

#include <rt/system.h>

#include <stdio.h>
#include <string.h>

#define NAME_BYTES 112

rt_counter_shard rt_counter_shards[RT_COUNTER_SHARDS];

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards these two */
static char names[RT_COUNTER_GROUPS][RT_TRAFFIC_KINDS][NAME_BYTES];
static unsigned group_count;

static void reset_in_child(void) {
    pthread_mutex_init(&lock, NULL);
    memset(rt_counter_shards, 0, sizeof rt_counter_shards);
}

RT_ON_FORK(reset_in_child)

static unsigned find_or_add(const char *name) {
    static const char *const endings[] = {"sent", "received", "read", "written"};
    char wanted[RT_TRAFFIC_KINDS][NAME_BYTES];
    for (rt_traffic kind = 0; kind < RT_TRAFFIC_KINDS; kind++)
        snprintf(wanted[kind], NAME_BYTES, "%.90s.%s_bytes", name, endings[kind]);
    unsigned group = 0;
    while (group < group_count && strcmp(names[group][0], wanted[0]) != 0)
        group++;
    if (group == group_count && group < RT_COUNTER_GROUPS)
        memcpy(names[group_count++], wanted, sizeof wanted);
    return group;
}

static void lock_names(void) {
    pthread_mutex_lock(&lock);
    while (rt_provider_at(group_count))
        find_or_add(rt_provider_name(rt_provider_at(group_count)));
}

unsigned rt_counters_named(const char *name) {
    lock_names();
    unsigned group = find_or_add(name);
    pthread_mutex_unlock(&lock);
    return group;
}

void rt_count_copy(uint64_t bytes) {
    if (bytes > 0)
        atomic_fetch_add_explicit(&rt_own_counters()->copied, bytes, memory_order_relaxed);
}

/* Reads and writes on shm are copies too. Adding them here saves each a second atomic. */
static uint64_t copied_in(const rt_counter_shard *shard) {
    const _Atomic uint64_t *shm = shard->groups[rt_provider_counters(RT_PROVIDER_SHM)];
    return shard->copied + shm[RT_READ] + shm[RT_WRITTEN];
}

const char *rt_counter_at(size_t index, uint64_t *value) {
    size_t group = (index - 1) / RT_TRAFFIC_KINDS, kind = (index - 1) % RT_TRAFFIC_KINDS;
    lock_names();
    bool exists = index == 0 || group < group_count;
    pthread_mutex_unlock(&lock);
    if (!exists)
        return NULL;
    uint64_t sum = 0;
    for (size_t i = 0; i < RT_COUNTER_SHARDS; i++)
        sum += index ? rt_counter_shards[i].groups[group][kind] : copied_in(&rt_counter_shards[i]);
    if (value)
        *value = sum;
    return index ? names[group][kind] : "copied_bytes";
}
