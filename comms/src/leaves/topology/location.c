#include "leaves/topology/location.h"

#include "leaves/topology/cpu_list.h"

#include <limits.h>
#include <linux/mempolicy.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

#define MAX_NODES 1024

typedef struct line {
    char text[4096];
} line;

/* Reads /sys/devices/system/KIND/KINDnumber/name, or without a number KIND/name. What cannot be
 * read is empty. */
static const char *read_line(line *into, const char *kind, int number, const char *name) {
    char path[128];
    if (number < 0)
        snprintf(path, sizeof path, "/sys/devices/system/%s/%s", kind, name);
    else
        snprintf(path, sizeof path, "/sys/devices/system/%s/%s%d/%s", kind, kind, number, name);
    FILE *file = fopen(path, "re");
    if (!file || !fgets(into->text, sizeof into->text, file))
        *into->text = '\0';
    if (file)
        fclose(file);
    return into->text;
}

static int first_number(const char *text) {
    long number = *text >= '0' && *text <= '9' ? strtol(text, NULL, 10) : -1;
    return number < 0 || number > INT_MAX ? MC_UNKNOWN_PLACE : (int)number;
}

/* The kernel writes "1024K". */
static uint64_t cache_bytes(const char *text) {
    return first_number(text) > 0 ? (uint64_t)first_number(text) * 1024 : 0;
}

static void find_node(mc_location *location, const cpu_set_t *cpus, int cpu) {
    line buffer;
    cpu_set_t online = mc_parse_cpu_list(read_line(&buffer, "node", -1, "online"));
    location->has_other_nodes = CPU_COUNT(&online) > 1;
    for (int node = 0; node < MAX_NODES; node++) {
        if (!CPU_ISSET((size_t)node, &online))
            continue;
        const char *list = read_line(&buffer, "node", node, "cpulist");
        cpu_set_t members = mc_parse_cpu_list(list);
        if (!CPU_ISSET((size_t)cpu, &members))
            continue;
        /* Some virtual machines show each processor as a socket, so the node's first decides. */
        int first = first_number(list);
        if (mc_cpu_list_holds(list, cpus))
            location->node = node;
        if (location->node == node ||
            mc_cpu_list_holds(read_line(&buffer, "cpu", cpu, "topology/core_siblings_list"), cpus))
            location->socket =
                first_number(read_line(&buffer, "cpu", first, "topology/physical_package_id"));
        return;
    }
}

mc_location mc_locate(const cpu_set_t *cpus) {
    mc_location location = {
        .socket = MC_UNKNOWN_PLACE, .node = MC_UNKNOWN_PLACE, .cache = MC_UNKNOWN_PLACE};
    int cpu = 0;
    while (cpu < CPU_SETSIZE - 1 && !CPU_ISSET((size_t)cpu, cpus))
        cpu++;
    line buffer;
    location.l2_bytes = cache_bytes(read_line(&buffer, "cpu", cpu, "cache/index2/size"));
    location.l3_bytes = cache_bytes(read_line(&buffer, "cpu", cpu, "cache/index3/size"));
    const char *sharers = read_line(&buffer, "cpu", cpu, "cache/index3/shared_cpu_list");
    if (mc_cpu_list_holds(sharers, cpus))
        location.cache = first_number(sharers);
    find_node(&location, cpus, cpu);
    return location;
}

void mc_prefer_node(const mc_location *location, void *start, size_t bytes) {
    enum {
        WORD_BITS = CHAR_BIT * sizeof(unsigned long)
    };
    int policy = MPOL_DEFAULT;
    if (!location->has_other_nodes || location->node == MC_UNKNOWN_PLACE ||
        syscall(SYS_get_mempolicy, &policy, NULL, 0UL, NULL, 0UL) != 0 || policy != MPOL_DEFAULT)
        return;
    uintptr_t page = (uintptr_t)sysconf(_SC_PAGESIZE);
    uintptr_t from = ((uintptr_t)start + page - 1) / page * page;
    uintptr_t to = ((uintptr_t)start + bytes) / page * page;
    unsigned long nodes[MAX_NODES / WORD_BITS] = {0};
    nodes[location->node / WORD_BITS] = 1UL << location->node % WORD_BITS;
    /* The kernel reads one bit fewer than it is told. */
    if (from < to)
        syscall(SYS_mbind, from, to - from, (long)MPOL_PREFERRED, nodes, MAX_NODES + 1UL, 0UL);
}
