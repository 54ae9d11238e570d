/* The kernel's lists of processors, such as "0-7,64-71". */
#ifndef MC_LEAVES_TOPOLOGY_CPU_LIST_H
#define MC_LEAVES_TOPOLOGY_CPU_LIST_H

#include <sched.h>
#include <stdbool.h>
#include <stdlib.h>

static inline bool mc_cpu_list_holds(const char *list, const cpu_set_t *cpus) {
    cpu_set_t missing = *cpus;
    for (char *end; *list >= '0' && *list <= '9'; list = end + (*end == ',')) {
        unsigned long cpu = strtoul(list, &end, 10);
        unsigned long last = *end == '-' ? strtoul(end + 1, &end, 10) : cpu;
        for (; cpu <= last && cpu < CPU_SETSIZE; cpu++)
            CPU_CLR(cpu, &missing);
    }
    return CPU_COUNT(&missing) == 0;
}

#endif
