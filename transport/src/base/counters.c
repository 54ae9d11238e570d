#include "base/counters.h"

#include <rt/system.h>

#include <stdio.h>
#include <string.h>

#define NAME_BYTES 112

_Atomic uint64_t rt_counters[RT_COUNTER_GROUPS + 1][RT_TRAFFIC_KINDS];
rt_copy_slot rt_copy_slots[RT_COPY_SLOTS];
static _Atomic uint64_t copied;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards these two */
static char names[RT_COUNTER_GROUPS][RT_TRAFFIC_KINDS][NAME_BYTES];
static unsigned group_count;

static void reset_in_child(void) {
    pthread_mutex_init(&lock, NULL);
    memset((void *)rt_counters, 0, sizeof rt_counters);
    memset(rt_copy_slots, 0, sizeof rt_copy_slots);
    copied = 0;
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
        atomic_fetch_add_explicit(&copied, bytes, memory_order_relaxed);
}

void rt_count_shm_unowned(rt_copy_slot *slot, uintptr_t page, bool write, uint64_t bytes) {
    uintptr_t nobody = 0;
    if (!slot->page)
        atomic_compare_exchange_strong(&slot->page, &nobody, page);
    rt_count(rt_provider_counters(RT_PROVIDER_SHM), write ? RT_WRITTEN : RT_READ, bytes);
}

static uint64_t total_of(size_t group, size_t kind) {
    uint64_t total = rt_counters[group][kind];
    bool has_slots = group == rt_provider_counters(RT_PROVIDER_SHM) && kind >= RT_READ;
    for (size_t i = 0; has_slots && i < RT_COPY_SLOTS; i++)
        total += rt_copy_slots[i].bytes[kind == RT_WRITTEN];
    return total;
}

/* Reads and writes on shm are copies too. */
static uint64_t total_copied(void) {
    unsigned shm = rt_provider_counters(RT_PROVIDER_SHM);
    return copied + total_of(shm, RT_READ) + total_of(shm, RT_WRITTEN);
}

const char *rt_counter_at(size_t index, uint64_t *value) {
    size_t group = (index - 1) / RT_TRAFFIC_KINDS, kind = (index - 1) % RT_TRAFFIC_KINDS;
    lock_names();
    bool exists = index == 0 || group < group_count;
    pthread_mutex_unlock(&lock);
    if (!exists)
        return NULL;
    if (value)
        *value = index ? total_of(group, kind) : total_copied();
    return index ? names[group][kind] : "copied_bytes";
}
