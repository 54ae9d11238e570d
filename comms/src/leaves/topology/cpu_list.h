/* The kernel's lists of processors or nodes, such as "0-7,64-71". */
#ifndef MC_LEAVES_TOPOLOGY_CPU_LIST_H
#define MC_LEAVES_TOPOLOGY_CPU_LIST_H

#include <sched.h>
#include <stdbool.h>
#include <stdlib.h>

static inline cpu_set_t mc_parse_cpu_list(const char *list) {
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    for (char *end; *list >= '0' && *list <= '9'; list = end + (*end == ',')) {
        unsigned long cpu = strtoul(list, &end, 10);
        unsigned long last = *end == '-' ? strtoul(end + 1, &end, 10) : cpu;
        for (; cpu <= last && cpu < CPU_SETSIZE; cpu++)
            CPU_SET(cpu, &cpus);
    }
    return cpus;
}

static inline bool mc_cpu_list_holds(const char *list, const cpu_set_t *cpus) {
    cpu_set_t held = mc_parse_cpu_list(list);
    CPU_AND(&held, &held, cpus);
    return CPU_EQUAL(&held, cpus);
}

#endif
