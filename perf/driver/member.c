#include "member.h"

#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* A forced transport makes each rank look alone on its host. */
static int local_rank(const mc_comm *world) {
    int rank = mc_rank(world), before = 0, neighbours = 0;
    for (int other = 0; other < mc_size(world); other++) {
        bool is_near = other != rank && mc_host_of(world, other) == mc_host_of(world, rank);
        neighbours += is_near;
        before += is_near && other < rank;
    }
    return neighbours ? before : rank;
}

perf_member perf_member_on_host(const mc_comm *world, int group) {
    perf_member self = {group, getpid(), local_rank(world), "unknown", "0000:00:00", "CPU"};
    gethostname(self.host, sizeof self.host - 1);
    self.host[strcspn(self.host, ".")] = '\0';
    FILE *file = fopen("/proc/cpuinfo", "re");
    if (!file)
        return self;
    for (char line[256]; fgets(line, sizeof line, file);)
        if (sscanf(line, "model name : %95[^\n]", self.model) == 1)
            break;
    fclose(file);
    return self;
}
