/* The library finds these functions before the C library's. */
#include "made_up_host.h"

#include <dlfcn.h>
#include <linux/mempolicy.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

struct made_up_host made_up = {.cpus = 1, .l2_kib = 1024, .l3_kib = 32768};

static void print_range(FILE *file, int member, int width) {
    fprintf(file, "%d-%d\n", member / width * width, member / width * width + width - 1);
}

/* `path` follows /sys/devices/system/. A file that the host lacks stays empty. */
static void print_file(FILE *file, const char *path) {
    host_shape shape = made_up.shape;
    int per_node = shape.caches_per_node * shape.cores_per_cache;
    char *name;
    int number = (int)strtol(path + strcspn(path, "0123456789"), &name, 10);
    if (strcmp(path, "node/online") == 0)
        print_range(file, 0, shape.sockets * shape.nodes_per_socket);
    else if (strcmp(name, "/cpulist") == 0)
        print_range(file, number * per_node, per_node);
    else if (strcmp(name, "/cache/index3/shared_cpu_list") == 0)
        print_range(file, number, shape.cores_per_cache);
    else if (strcmp(name, "/topology/core_siblings_list") == 0)
        print_range(file, number, cores_per_socket(shape));
    else if (strcmp(name, "/topology/physical_package_id") == 0)
        fprintf(file, "%d\n", number / cores_per_socket(shape));
    else if (strcmp(name, "/cache/index2/size") == 0 && made_up.l2_kib)
        fprintf(file, "%dK\n", made_up.l2_kib);
    else if (strcmp(name, "/cache/index3/size") == 0 && made_up.l3_kib)
        fprintf(file, "%dK\n", made_up.l3_kib);
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): glibc's are reserved */

FILE *fopen(const char *path, const char *mode) {
    static const char top[] = "/sys/devices/system/";
    FILE *(*next)(const char *, const char *);
    *(void **)&next = dlsym(RTLD_NEXT, "fopen");
    if (made_up.shape.sockets && strcmp(path, "/proc/self/cgroup") == 0)
        return NULL; /* it has no quota */
    if (!made_up.shape.sockets || strncmp(path, top, strlen(top)) != 0)
        return next(path, mode);
    FILE *file = fmemopen(NULL, 64, "w+");
    if (file) {
        print_file(file, path + strlen(top));
        fseek(file, 0, SEEK_SET);
    }
    return file;
}

int sched_getaffinity(pid_t pid, size_t bytes, cpu_set_t *cpus) {
    memset(cpus, 0, bytes);
    if (!made_up.shape.sockets)
        return syscall(SYS_sched_getaffinity, (long)pid, bytes, cpus) < 0 ? -1 : 0;
    for (int cpu = made_up.cpu; cpu < made_up.cpu + made_up.cpus; cpu++)
        CPU_SET_S((size_t)cpu, bytes, cpus);
    if (made_up.moves_on)
        made_up.cpu += made_up.cpus;
    return 0;
}

/* It reads six arguments whatever it was given, as the C library's does. A sanitizer calls it while
 * it starts. */
__attribute__((no_sanitize("address", "thread"))) long syscall(long number, ...) {
    union {
        long value;
        void *pointer;
    } word[6];
    va_list arguments;
    va_start(arguments, number);
    for (int i = 0; i < 6; i++)
        word[i].value = va_arg(arguments, long);
    va_end(arguments);
    if (number == SYS_get_mempolicy && made_up.shape.sockets) {
        *(int *)word[0].pointer = made_up.has_memory_policy ? MPOL_INTERLEAVE : MPOL_DEFAULT;
        return 0;
    }
    if (number == SYS_mbind && made_up.shape.sockets) {
        if (made_up.placed_count < MAX_PLACED)
            made_up.placed[made_up.placed_count++] =
                (placed_range){(size_t)word[0].value, (size_t)word[1].value,
                               __builtin_ctzl(*(unsigned long *)word[3].pointer)};
        return 0;
    }
    long (*next)(long, ...);
    *(void **)&next = dlsym(RTLD_NEXT, "syscall");
    return next(number, word[0].value, word[1].value, word[2].value, word[3].value, word[4].value,
                word[5].value);
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
