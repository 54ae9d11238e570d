/* One rank of a contestant in perf/compare: race_rank SOCKET CORES_OF_RANK_0 CORES_OF_RANK_1 ...
 *
 * It sleeps on perf/compare's socket between turns, and ends when that closes. Each is one line:
 *   hello:   RANK SIZE CORE...     (the cores that it may use once the library has started)
 *   order:   COLLECTIVE TYPE MEMORY INPUT BYTES WARMUPS ITERATIONS
 *   answer:  SECONDS CORRECT IDLE_SECONDS IDLE_CPU_SECONDS */
#include "../common/clock.h"
#include "fail.h"
#include "pattern.h"
#include "turn.h"

#include <errno.h>
#include <malloc.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

static const char *const collective_names[] = {[RACE_ALL_REDUCE] = "all_reduce",
                                               [RACE_ALL_REDUCE_IN_PLACE] = "all_reduce_in_place",
                                               [RACE_ALL_REDUCE_ASYNC] = "all_reduce_async",
                                               [RACE_ALL_GATHER] = "all_gather",
                                               [RACE_REDUCE_SCATTER] = "reduce_scatter",
                                               [RACE_ALL_TO_ALL] = "all_to_all",
                                               [RACE_BROADCAST] = "broadcast",
                                               [RACE_REDUCE] = "reduce",
                                               [RACE_SENDRECV] = "sendrecv",
                                               [RACE_BARRIER] = "barrier",
                                               NULL};
static const char *const type_names[] = {
    [RACE_FLOAT32] = "float32", [RACE_BFLOAT16] = "bfloat16", [RACE_FLOAT16] = "float16", NULL};
static const char *const memory_names[] = {[false] = "malloc", [true] = "library", NULL};
static const char *const input_names[] = {[TURN_UNCHANGED] = "unchanged",
                                          [TURN_REWRITTEN] = "rewritten",
                                          [TURN_REWRITE_ONLY] = "rewrite_only",
                                          NULL};

static size_t parse_number(const char *word) {
    char *end;
    size_t number = strtoull(word, &end, 10);
    if (end == word || *end)
        race_fail("\"%s\" is not a number", word);
    return number;
}

static const char *next_word(char **line) {
    const char *word = strsep(line, " \n");
    if (!word)
        race_fail("an order is incomplete");
    return word;
}

static int next_name(char **line, const char *const *names) {
    const char *word = next_word(line);
    for (int i = 0; names[i]; i++)
        if (strcmp(word, names[i]) == 0)
            return i;
    race_fail("an order holds the unknown word \"%s\"", word);
}

static turn parse_order(char *line) {
    turn order;
    order.collective = (race_collective)next_name(&line, collective_names);
    order.type = (race_type)next_name(&line, type_names);
    order.library_memory = next_name(&line, memory_names);
    order.input = (turn_input)next_name(&line, input_names);
    order.bytes = parse_number(next_word(&line));
    order.warmups = parse_number(next_word(&line));
    order.iterations = parse_number(next_word(&line));
    return order;
}

/* `list` is such as "0" or "0,1". */
static void bind_to_cores(const char *list) {
    cpu_set_t cores;
    CPU_ZERO(&cores);
    for (char *end; *list; list = end + (*end == ',')) {
        CPU_SET(strtoul(list, &end, 10), &cores);
        if (end == list)
            race_fail("\"%s\" is not a list of cores", list);
    }
    if (sched_setaffinity(0, sizeof cores, &cores) != 0)
        race_fail("cannot bind to cores: %s", strerror(errno));
}

/* MPIs malloc scratch space in each call. A young process hands that back to the kernel every time,
 * and can be ten times slower than one that has freed a large block before. These are the limits
 * that glibc reaches by itself in the end, so no result depends on which sizes ran earlier. */
static void settle_malloc(void) {
    mallopt(M_MMAP_THRESHOLD, 32 << 20);
    mallopt(M_TRIM_THRESHOLD, 64 << 20);
}

static int connect_to(const char *path) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "%s", path);
    int fd = socket(AF_UNIX, SOCK_STREAM, 0);
    if (fd < 0 || connect(fd, (struct sockaddr *)&address, sizeof address) != 0)
        race_fail("cannot connect to %s: %s", path, strerror(errno));
    return fd;
}

static void say_hello(int fd, int rank, int size) {
    cpu_set_t cores;
    if (sched_getaffinity(0, sizeof cores, &cores) != 0)
        race_fail("cannot read the core binding: %s", strerror(errno));
    dprintf(fd, "%d %d", rank, size);
    for (int core = 0; core < CPU_SETSIZE; core++)
        if (CPU_ISSET(core, &cores))
            dprintf(fd, " %d", core);
    dprintf(fd, "\n");
}

static void take_turns(int fd, int rank, int size) {
    FILE *orders = fdopen(fd, "r");
    if (!orders)
        race_fail("cannot read orders: %s", strerror(errno));
    for (;;) {
        char line[256];
        double asleep_since = perf_now(), cpu_before = perf_cpu_seconds();
        if (!fgets(line, sizeof line, orders))
            break;
        double idle = perf_now() - asleep_since, idle_cpu = perf_cpu_seconds() - cpu_before;
        turn order = parse_order(line);
        turn_result result = turn_take(&order, rank, size);
        dprintf(fd, "%.9f %d %.9f %.9f\n", result.seconds, result.correct, idle, idle_cpu);
    }
    fclose(orders);
}

int main(int argc, char **argv) {
    if (argc < 3)
        race_fail("usage: %s SOCKET CORES_OF_RANK_0 CORES_OF_RANK_1 ...", argv[0]);
    int rank = backend_launched_rank();
    if (rank >= argc - 2)
        race_fail("rank %d is one too many", rank);
    bind_to_cores(argv[2 + rank]);
    settle_malloc();
    int size = backend_start();
    int fd = connect_to(argv[1]);
    say_hello(fd, rank, size);
    take_turns(fd, rank, size);
    backend_stop();
    return 0;
}
