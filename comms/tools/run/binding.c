#include "binding.h"

#include <stdio.h>
#include <stdlib.h>

/* The number that a CPU's topology file starts with. Some containers hide these files. */
static int read_topology(int cpu, const char *name, int fallback) {
    char path[128];
    snprintf(path, sizeof path, "/sys/devices/system/cpu/cpu%d/topology/%s", cpu, name);
    FILE *file = fopen(path, "re");
    if (!file)
        return fallback;
    char text[32];
    int number = fgets(text, sizeof text, file) ? (int)strtol(text, NULL, 10) : fallback;
    fclose(file);
    return number;
}

int allowed_cpus(cpu_place cpus[CPU_SETSIZE]) {
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0)
        return 0;
    int count = 0;
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (CPU_ISSET(cpu, &allowed))
            cpus[count++] = (cpu_place){.cpu = cpu,
                                        .package = read_topology(cpu, "physical_package_id", 0),
                                        .core = read_topology(cpu, "thread_siblings_list", cpu)};
    }
    return count;
}

static int compare_places(const void *left, const void *right) {
    const cpu_place *a = left, *b = right;
    if (a->package != b->package)
        return a->package - b->package;
    return a->core != b->core ? a->core - b->core : a->cpu - b->cpu;
}

/* Which of its core's hardware threads cpus[index] is, once they are sorted. */
static int thread_in_core(const cpu_place *cpus, int index) {
    int first = index;
    while (first > 0 && cpus[first - 1].core == cpus[index].core)
        first--;
    return index - first;
}

static void share_cores(const cpu_place *cpus, int count, int ranks, int cores_each,
                        cpu_set_t *shares) {
    int core = -1;
    for (int i = 0; i < count; i++) {
        core += thread_in_core(cpus, i) == 0;
        if (core / cores_each < ranks)
            CPU_SET(cpus[i].cpu, &shares[core / cores_each]);
    }
}

/* Assigns every core's first thread before any core's second. */
static void share_threads(const cpu_place *cpus, int count, int ranks, cpu_set_t *shares) {
    int wanted = count / ranks * ranks;
    for (int thread = 0, dealt = 0; dealt < wanted; thread++) {
        for (int i = 0; i < count && dealt < wanted; i++) {
            if (thread_in_core(cpus, i) != thread)
                continue;
            CPU_SET(cpus[i].cpu, &shares[dealt % ranks]);
            dealt++;
        }
    }
}

bool share_cpus(cpu_place *cpus, int count, int ranks, cpu_set_t *shares) {
    if (ranks < 1 || ranks > count)
        return false;
    qsort(cpus, (size_t)count, sizeof *cpus, compare_places);
    int cores = 0;
    for (int i = 0; i < count; i++)
        cores += thread_in_core(cpus, i) == 0;
    for (int rank = 0; rank < ranks; rank++)
        CPU_ZERO(&shares[rank]);
    if (ranks <= cores)
        share_cores(cpus, count, ranks, cores / ranks, shares);
    else
        share_threads(cpus, count, ranks, shares);
    return true;
}
