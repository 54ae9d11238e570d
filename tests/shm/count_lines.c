/* count_lines [SOCKETSxNODESxCACHESxCORES...] prints the cache lines that each call transfers. */
#include "rig.h"

#include <stdio.h>
#include <stdlib.h>

#define COUNT_OF(array) (int)(sizeof(array) / sizeof *(array))

static const char *const usual_hosts[] = {"1x1x1x8", "2x1x1x8", "2x1x2x8",
                                          "2x1x4x8", "2x2x4x8", "2x4x4x8"};

static const struct {
    const char *name;
    rig_call call;
    size_t bytes;
    bool across_hosts;
} calls[] = {{"barrier", RIG_BARRIER, 0, false},
             {"all_reduce, 8 B", RIG_ALL_REDUCE, 8, false},
             {"all_reduce, 1 KiB", RIG_ALL_REDUCE, 1024, false},
             {"broadcast, 8 B", RIG_BROADCAST, 8, false},
             {"reduce, 8 B", RIG_REDUCE, 8, false},
             {"all_gather, 1 KiB", RIG_ALL_GATHER, 1024, false},
             {"reduce_scatter, 1 KiB", RIG_REDUCE_SCATTER, 1024, false},
             {"all_to_all, 1 KiB", RIG_ALL_TO_ALL, 1024, false},
             {"all_reduce, 256 KiB", RIG_ALL_REDUCE, 256 << 10, false},
             {"broadcast, 256 KiB", RIG_BROADCAST, 256 << 10, false},
             {"all_gather, 256 KiB", RIG_ALL_GATHER, 256 << 10, false},
             {"reduce_scatter, 256 KiB", RIG_REDUCE_SCATTER, 256 << 10, false},
             {"all_gather_v, 1 KiB", RIG_ALL_GATHER_V, 1024, false},
             {"reduce_scatter_v, 1 KiB", RIG_REDUCE_SCATTER_V, 1024, false},
             {"all_to_all_v, 1 KiB", RIG_ALL_TO_ALL_V, 1024, false},
             {"gather_v, 1 KiB", RIG_GATHER_V, 1024, false},
             {"scatter_v, 1 KiB", RIG_SCATTER_V, 1024, false},
             {"all_gather_v, 256 KiB", RIG_ALL_GATHER_V, 256 << 10, false},
             {"reduce_scatter_v, 256 KiB", RIG_REDUCE_SCATTER_V, 256 << 10, false},
             {"all_to_all_v, 256 KiB", RIG_ALL_TO_ALL_V, 256 << 10, false},
             {"gather_v, 256 KiB", RIG_GATHER_V, 256 << 10, false},
             {"scatter_v, 256 KiB", RIG_SCATTER_V, 256 << 10, false},
             {"2 hosts: barrier", RIG_BARRIER, 0, true},
             {"2 hosts: all_reduce, 8 B", RIG_ALL_REDUCE, 8, true},
             {"2 hosts: all_reduce, 2 KiB", RIG_ALL_REDUCE, 2048, true},
             {"2 hosts: all_gather, 2 KiB", RIG_ALL_GATHER, 2048, true},
             {"2 hosts: reduce_scatter, 2 KiB", RIG_REDUCE_SCATTER, 2048, true},
             {"2 hosts: all_reduce, 256 KiB", RIG_ALL_REDUCE, 256 << 10, true},
             {"2 hosts: broadcast, 256 KiB", RIG_BROADCAST, 256 << 10, true},
             {"2 hosts: reduce, 256 KiB", RIG_REDUCE, 256 << 10, true},
             {"2 hosts: all_gather, 256 KiB", RIG_ALL_GATHER, 256 << 10, true},
             {"2 hosts: reduce_scatter, 256 KiB", RIG_REDUCE_SCATTER, 256 << 10, true}};

static bool parse_shape(const char *text, host_shape *shape) {
    int parts[4];
    for (int part = 0; part < 4; part++) {
        char *end;
        long number = strtol(text, &end, 10);
        if (number < 1 || number > MAX_CORES || *end != (part < 3 ? 'x' : '\0'))
            return false;
        parts[part] = (int)number;
        text = end + 1;
    }
    *shape = (host_shape){parts[0], parts[1], parts[2], parts[3]};
    return (long long)parts[0] * cores_per_socket(*shape) <= MAX_CORES;
}

static bool print_table(const char *name, host_shape shape) {
    printf("### %d ranks on %s\n\n", cores_of(shape), name);
    printf("| lines a call | between cores | domains | sockets "
           "| ungrouped: between cores | domains | sockets |\n"
           "| --- | ---: | ---: | ---: | ---: | ---: | ---: |\n");
    for (int row = 0; row < COUNT_OF(calls); row++) {
        printf("| %s |", calls[row].name);
        for (int groups = 1; groups >= 0; groups--) {
            line_counts counts;
            const char *failure = (calls[row].across_hosts ? rig_count_host_steps : rig_count)(
                shape, groups, calls[row].call, calls[row].bytes, &counts);
            if (failure) {
                fprintf(stderr, "count_lines: %s: %s\n", calls[row].name, failure);
                return false;
            }
            printf(" %.0f | %.0f | %.0f |", counts.cores, counts.domains, counts.sockets);
        }
        printf("\n");
    }
    printf("\n");
    return true;
}

int main(int argc, char **argv) {
    for (int i = 0; i < (argc > 1 ? argc - 1 : COUNT_OF(usual_hosts)); i++) {
        const char *name = argc > 1 ? argv[i + 1] : usual_hosts[i];
        host_shape shape;
        if (!parse_shape(name, &shape)) {
            fprintf(stderr,
                    "usage: count_lines [HOST...]\nA host such as 2x1x4x8 has 2 sockets of 1 NUMA "
                    "node of 4 caches of 8 cores, and at most %d cores.\n",
                    MAX_CORES);
            return 1;
        }
        if (!print_table(name, shape))
            return 1;
    }
    return 0;
}
