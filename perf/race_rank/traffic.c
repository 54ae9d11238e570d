/* What calls between two ranks cost, by the library's counters and by Soft-RoCE's.
 *
 * usage: race_traffic [CALL MEMORY BYTES ITERATIONS]...
 * MEMORY is malloc, registered or mem_alloc, and BYTES is the size of the larger buffer. For each
 * order, rank 0 prints a line of NAME=NUMBER: the totals of both ranks over the iterations.
 * The call queue_pairs only counts those. */
#include "../common/clock.h"
#include "fail.h"

#include <meshcomms/trace.h>
#include <meshcomms/weight_sync.h>

#include <glob.h>
#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define RANKS 2
#define MAX_COUNTERS 128
#define MAX_ADDRESS 2048
#define COLUMNS 1024 /* of the matrix of a reshard */
#define SUM (-2)

typedef struct trial {
    mc_comm *comm, *trainers;
    int rank, peer;
    size_t count, half;
    uint32_t *in, *out;
    mc_window *window;
    mc_persistent *persistent;
    mc_plan *plan;
    mc_view from, to;
    mc_publisher *publisher;
    mc_subscriber *subscriber;
} trial;

static void must(mc_status status) {
    if (status != MC_OK)
        race_fail("%s", mc_last_error());
}

static uint32_t value_of(int rank, size_t index) {
    if (rank == SUM)
        return (uint32_t)(2 * index * 2654435761U + 3);
    return (uint32_t)(index * 2654435761U + (size_t)rank + 1);
}

static void fill(uint32_t *to, size_t count, int rank) {
    for (size_t i = 0; i < count; i++)
        to[i] = value_of(rank, i);
}

static bool holds(const uint32_t *data, size_t count, int rank, size_t first) {
    for (size_t i = 0; i < count; i++)
        if (data[i] != value_of(rank, first + i))
            return false;
    return true;
}

/* ---- The calls. In-place forms spare a rank the copy of its own block. ---- */

static size_t own(const trial *t) {
    return (size_t)t->rank * t->half;
}

static size_t other(const trial *t) {
    return (size_t)t->peer * t->half;
}

static void fill_own_block(trial *t) {
    fill(t->out + own(t), t->half, t->rank);
}

static mc_status all_gather(trial *t) {
    return mc_all_gather(t->comm, t->out + own(t), t->out, t->half, MC_UINT32, NULL);
}

static bool has_peers_block(const trial *t) {
    return holds(t->out + other(t), t->half, t->peer, 0);
}

static void record_all_gather(trial *t) {
    fill_own_block(t);
    mc_call call = {.size = sizeof call, .persistent = &t->persistent};
    must(mc_all_gather(t->comm, t->out + own(t), t->out, t->half, MC_UINT32, &call));
}

static mc_status start(trial *t) {
    mc_request *request = NULL;
    must(mc_start(t->persistent, &(mc_call){.size = sizeof(mc_call), .request = &request}));
    mc_status status = mc_request_wait(request);
    mc_request_free(request);
    return status;
}

static mc_status broadcast(trial *t) {
    uint32_t *buffer = t->rank == 0 ? t->in : t->out;
    return mc_broadcast(t->comm, buffer, buffer, t->count, MC_UINT32, 0, NULL);
}

static bool has_roots_buffer(const trial *t) {
    return t->rank == 0 || holds(t->out, t->count, 0, 0);
}

static mc_status all_to_all(trial *t) {
    return mc_all_to_all(t->comm, t->in, t->out, t->half, MC_UINT32, NULL);
}

static bool has_own_part(const trial *t) {
    return holds(t->out + other(t), t->half, t->peer, own(t));
}

static mc_status gather(trial *t) {
    return mc_gather(t->comm, t->out + own(t), t->out, t->half, MC_UINT32, 0, NULL);
}

static bool root_has_peers_block(const trial *t) {
    return t->rank != 0 || has_peers_block(t);
}

static mc_status scatter(trial *t) {
    return mc_scatter(t->comm, t->in, t->rank == 0 ? t->in : t->out, t->half, MC_UINT32, 0, NULL);
}

static bool has_part_of_root(const trial *t) {
    return t->rank == 0 || holds(t->out, t->half, 0, t->half);
}

static mc_status all_reduce(trial *t) {
    return mc_all_reduce(t->comm, t->in, t->out, t->count, MC_UINT32, MC_SUM, NULL);
}

static bool has_sum(const trial *t) {
    return holds(t->out, t->count, SUM, 0);
}

static mc_status reduce(trial *t) {
    return mc_reduce(t->comm, t->in, t->out, t->count, MC_UINT32, MC_SUM, 0, NULL);
}

static bool root_has_sum(const trial *t) {
    return t->rank != 0 || has_sum(t);
}

static mc_status reduce_scatter(trial *t) {
    return mc_reduce_scatter(t->comm, t->in, t->out, t->half, MC_UINT32, MC_SUM, NULL);
}

static bool has_part_of_sum(const trial *t) {
    return holds(t->out, t->half, SUM, own(t));
}

static mc_status send_recv(trial *t) {
    const mc_message both[] = {{MC_RECV, MC_UINT32, t->out, t->count, t->peer, 0, NULL},
                               {MC_SEND, MC_UINT32, t->in, t->count, t->peer, 0, NULL}};
    return mc_batch(t->comm, both, 2, NULL);
}

static mc_status ping_pong(trial *t) {
    if (t->rank == 0)
        must(mc_send(t->comm, t->in, t->count, MC_UINT32, 1, 0, NULL));
    must(mc_recv(t->comm, t->out, t->count, MC_UINT32, t->peer, 0, NULL, NULL));
    return t->rank == 0 ? MC_OK : mc_send(t->comm, t->in, t->count, MC_UINT32, 0, 0, NULL);
}

static bool has_peers_buffer(const trial *t) {
    return holds(t->out, t->count, t->peer, 0);
}

static void expose_output(trial *t) {
    must(mc_window_create(t->comm, t->out, t->count * sizeof *t->out, &t->window));
}

static void expose_input(trial *t) {
    must(mc_window_create(t->comm, t->in, t->count * sizeof *t->in, &t->window));
}

static mc_status put(trial *t) {
    return mc_put(t->window, t->in, t->count, MC_UINT32, t->peer, 0, NULL);
}

static mc_status get(trial *t) {
    return mc_get(t->window, t->out, t->count, MC_UINT32, t->peer, 0, NULL);
}

static mc_sharding *shard(const trial *t, int ranks, int splits) {
    mc_sharding *made;
    must(mc_sharding_of_mesh(2, (size_t[]){t->count / COLUMNS, COLUMNS}, &(mc_axis){ranks, splits},
                             1, NULL, MC_DIVIDE_ONCE, MC_SUM, &made));
    return made;
}

static mc_view matrix(void *data, size_t count, size_t columns) {
    return mc_view_dense(data, MC_UINT32, 2, (size_t[]){count / columns, columns});
}

static void plan_from_rows(trial *t, int splits) {
    mc_sharding *from = shard(t, RANKS, 0), *to = shard(t, RANKS, splits);
    must(mc_plan_create(t->comm, &(mc_change){"matrix", MC_UINT32, from, to}, 1, &t->plan));
    mc_sharding_free(from);
    mc_sharding_free(to);
    t->from = matrix(t->in, t->half, COLUMNS);
}

static void plan_whole(trial *t) {
    plan_from_rows(t, MC_REPLICATED);
    t->to = matrix(t->out, t->count, COLUMNS);
}

static void plan_columns(trial *t) {
    plan_from_rows(t, 1);
    t->to = matrix(t->out, t->half, COLUMNS / RANKS);
}

static mc_status reshard(trial *t) {
    return mc_reshard(t->comm, t->plan, &(mc_local){&t->from, 1}, &(mc_local){&t->to, 1}, NULL);
}

static bool has_peers_columns(const trial *t) {
    size_t width = COLUMNS / RANKS;
    for (size_t row = 0; row < t->half / COLUMNS; row++)
        if (!holds(t->out + other(t) / RANKS + row * width, width, t->peer,
                   row * COLUMNS + (size_t)t->rank * width))
            return false;
    return true;
}

/* Rank 0 is the only trainer, and rank 1 the only server. */
static void subscribe(trial *t) {
    char address[MAX_ADDRESS] = "";
    mc_sharding *whole = shard(t, 1, MC_REPLICATED);
    mc_weight weight = {"matrix", MC_UINT32, whole};
    t->from = matrix(t->in, t->count, COLUMNS);
    t->to = matrix(t->out, t->count, COLUMNS);
    if (t->rank == 0) {
        must(mc_comm_create_local(1, NULL, &t->trainers));
        must(mc_publisher_create(t->trainers, &weight, 1, &t->publisher));
        must(mc_publish(t->publisher, 1, &(mc_local){&t->from, 1}));
        snprintf(address, sizeof address, "%s", mc_publisher_address(t->publisher));
    }
    must(mc_broadcast(t->comm, address, address, sizeof address, MC_UINT8, 0, NULL));
    if (t->rank == 1)
        must(mc_subscriber_create(address, &weight, 1, NULL, &t->subscriber));
    mc_sharding_free(whole);
}

static mc_status pull(trial *t) {
    return t->rank == 0 ? MC_OK : mc_pull(t->subscriber, 1, 0, &(mc_local){&t->to, 1}, NULL);
}

typedef struct call {
    const char *name;
    void (*prepare)(trial *t); /* may be NULL */
    mc_status (*run)(trial *t);
    bool (*is_right)(const trial *t);
} call;

static const call calls[] = {
    {"all_gather", fill_own_block, all_gather, has_peers_block},
    {"persistent_all_gather", record_all_gather, start, has_peers_block},
    {"broadcast", NULL, broadcast, has_roots_buffer},
    {"all_to_all", NULL, all_to_all, has_own_part},
    {"gather", fill_own_block, gather, root_has_peers_block},
    {"scatter", NULL, scatter, has_part_of_root},
    {"all_reduce", NULL, all_reduce, has_sum},
    {"reduce", NULL, reduce, root_has_sum},
    {"reduce_scatter", NULL, reduce_scatter, has_part_of_sum},
    {"send_recv", NULL, send_recv, has_peers_buffer},
    {"ping_pong", NULL, ping_pong, has_peers_buffer},
    {"put", expose_output, put, has_peers_buffer},
    {"get", expose_input, get, has_peers_buffer},
    {"reshard_rows", plan_whole, reshard, has_peers_block},
    {"reshard_columns", plan_columns, reshard, has_peers_columns},
    {"pull", subscribe, pull, has_roots_buffer},
};

/* ---- Counting ---- */

typedef struct counters {
    size_t count;
    char names[MAX_COUNTERS][128];
    uint64_t values[MAX_COUNTERS];
} counters;

/* They count for the whole machine. */
static void read_soft_roce(counters *all, const char *counter) {
    char pattern[128];
    glob_t files;
    snprintf(pattern, sizeof pattern, "/sys/class/infiniband/rxe*/ports/1/hw_counters/%s", counter);
    if (glob(pattern, 0, NULL, &files) != 0)
        return;
    for (size_t i = 0; i < files.gl_pathc && all->count < MAX_COUNTERS; i++) {
        const char *card = strstr(files.gl_pathv[i], "rxe");
        char text[32];
        FILE *file = fopen(files.gl_pathv[i], "re");
        if (!file || !fgets(text, sizeof text, file))
            race_fail("cannot read %s", files.gl_pathv[i]);
        fclose(file);
        snprintf(all->names[all->count], sizeof *all->names, "%.*s.%s", (int)strcspn(card, "/"),
                 card, counter);
        all->values[all->count++] = strtoull(text, NULL, 10);
    }
    globfree(&files);
}

/* The kernel serves a card's counters from a cache for 10 ms, so they are read in a pause. */
static void read_counters(const trial *t, counters *all) {
    must(mc_barrier(t->comm, NULL));
    nanosleep(&(struct timespec){.tv_nsec = 20000000}, NULL);
    all->count = 0;
    if (t->rank == 0) {
        read_soft_roce(all, "sent_pkts");
        read_soft_roce(all, "rdma_recvs");
    }
    const char *name;
    for (size_t i = 0;
         all->count < MAX_COUNTERS && (name = mc_counter_at(i, &all->values[all->count])); i++)
        snprintf(all->names[all->count++], sizeof *all->names, "%s", name);
    must(mc_barrier(t->comm, NULL));
}

/* A name that both ranks have is printed twice. */
static void report(const trial *t, double seconds, const counters *before, const counters *after) {
    char line[RANKS][4096] = {""};
    size_t used = 0;
    for (size_t i = 0; i < after->count && used < sizeof *line; i++) {
        uint64_t gain = after->values[i] - (i < before->count ? before->values[i] : 0);
        if (gain > 0)
            used += (size_t)snprintf(line[t->rank] + used, sizeof *line - used, " %s=%" PRIu64,
                                     after->names[i], gain);
    }
    must(mc_gather(t->comm, line[t->rank], line, sizeof *line, MC_UINT8, 0, NULL));
    if (t->rank == 0)
        printf("seconds=%.9f%s%s\n", seconds, line[0], line[1]);
    fflush(stdout);
}

/* ---- One order ---- */

static uint32_t *allocate(const char *memory, size_t bytes, mc_registration **registration) {
    void *buffer = NULL;
    if (strcmp(memory, "mem_alloc") == 0)
        must(mc_mem_alloc(bytes, &buffer));
    else if (!(buffer = calloc(1, bytes)))
        race_fail("out of memory");
    if (strcmp(memory, "registered") == 0)
        must(mc_mem_register(buffer, bytes, registration));
    return buffer;
}

static void release(const char *memory, void *buffer, mc_registration *registration) {
    must(mc_mem_deregister(registration));
    if (strcmp(memory, "mem_alloc") == 0)
        must(mc_mem_free(buffer));
    else
        free(buffer);
}

static void measure(mc_comm *comm, const call *chosen, const char *memory, size_t bytes,
                    long iterations) {
    static counters before, after;
    mc_registration *registrations[2] = {NULL, NULL};
    trial t = {.comm = comm, .rank = mc_rank(comm), .peer = 1 - mc_rank(comm)};
    t.count = bytes / sizeof(uint32_t);
    t.half = t.count / RANKS;
    t.in = allocate(memory, bytes, &registrations[0]);
    t.out = allocate(memory, bytes, &registrations[1]);
    fill(t.in, t.count, t.rank);
    if (chosen->prepare)
        chosen->prepare(&t);
    must(chosen->run(&t)); /* it connects, and pins */

    read_counters(&t, &before);
    double started = perf_now();
    for (long i = 0; i < iterations; i++)
        must(chosen->run(&t));
    must(mc_barrier(comm, NULL));
    double seconds = perf_now() - started;
    read_counters(&t, &after);
    if (!chosen->is_right(&t))
        race_fail("%s on %s memory gave wrong values", chosen->name, memory);
    report(&t, seconds, &before, &after);

    mc_subscriber_close(t.subscriber);
    must(mc_barrier(comm, NULL));
    mc_publisher_close(t.publisher);
    must(mc_comm_destroy(t.trainers));
    mc_plan_free(t.plan);
    mc_persistent_free(t.persistent);
    must(mc_window_free(t.window));
    release(memory, t.in, registrations[0]);
    release(memory, t.out, registrations[1]);
}

/* Of the whole machine, as the kernel lists them. */
static void count_queue_pairs(mc_comm *comm) {
    must(mc_barrier(comm, NULL));
    if (mc_rank(comm) == 0) {
        FILE *listing = popen("rdma resource show qp", "re"); /* NOLINT(cert-env33-c): fixed text */
        int count = 0;
        for (char line[512]; listing && fgets(line, sizeof line, listing);)
            count += strstr(line, " type RC ") != NULL;
        if (!listing || pclose(listing) != 0)
            race_fail("`rdma resource show qp` failed");
        printf("queue_pairs=%d\n", count);
        fflush(stdout);
    }
    must(mc_barrier(comm, NULL));
}

int main(int argc, char **argv) {
    mc_comm *comm;
    must(mc_comm_from_env(NULL, &comm));
    if (mc_size(comm) != RANKS || argc % 4 != 1)
        race_fail("usage: meshcomms-run -n 2 race_traffic [CALL MEMORY BYTES ITERATIONS]...");
    for (char **order = argv + 1; *order; order += 4) {
        const call *chosen = calls, *end = calls + sizeof calls / sizeof *calls;
        while (chosen < end && strcmp(chosen->name, order[0]) != 0)
            chosen++;
        if (chosen < end)
            measure(comm, chosen, order[1], strtoull(order[2], NULL, 10),
                    strtol(order[3], NULL, 10));
        else if (strcmp(order[0], "queue_pairs") == 0)
            count_queue_pairs(comm);
        else
            race_fail("there is no call %s", order[0]);
    }
    must(mc_comm_destroy(comm));
    return EXIT_SUCCESS;
}
