/* Reshard and weight sync of bfloat16 matrices, for perf/compare. Every element is checked.
 *
 *     race_links ROUNDS MATRICES ROWS COLUMNS FROM TO [TRAINERS CHANGED SETTING...]
 *
 * FROM and TO are rows, columns or replicated. Without TRAINERS it is a reshard, whose FROM may
 * also be `partial`: a pending maximum. With them, the other ranks are servers, which may also be
 * `alone`: whole, and in no job. CHANGED is the share of the elements that differ from one version
 * to the next. Each SETTING of MESHCOMMS_DELTAS gets a publisher and subscribers of its own, and
 * they take turns.
 *
 * Rank 0 prints lines of "NAME VALUE", where a name may start with a setting and a dot. */
#include "../common/clock.h"
#include "fail.h"
#include "library.h"
#include "usage.h"

#include <meshcomms/weight_sync.h>

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_MATRICES = 64,
    MAX_SETTINGS = 3,
    MAX_RANKS = 64,
    MAX_ADDRESS = 2048
};

typedef struct model {
    size_t count, bytes; /* of this rank */
    size_t columns;
    mc_sharding *sharding;
    const mc_shard *own;
    uint16_t *data;
    char names[MAX_MATRICES][8];
    mc_weight weights[MAX_MATRICES];
    mc_view views[MAX_MATRICES];
    mc_local locals[MAX_MATRICES];
} model;

typedef struct contestant {
    const char *setting;
    mc_publisher *publisher;
    mc_subscriber *subscriber;
    model *served;
} contestant;

static mc_comm *world;

static void *allocate(size_t bytes) {
    void *memory = malloc(bytes);
    if (!memory)
        race_fail("cannot allocate %zu bytes", bytes);
    return memset(memory, 0, bytes);
}

static size_t number(const char *word, size_t most) {
    char *end;
    size_t value = strtoull(word, &end, 10);
    if (*end || !value || value > most)
        race_fail("\"%s\" is not from 1 to %zu", word, most);
    return value;
}

/* `sizes` are the words MATRICES, ROWS and COLUMNS. */
static model *make_model(char **sizes, const char *layout, int rank, int ranks) {
    model *made = allocate(sizeof *made);
    size_t shape[] = {number(sizes[1], 1 << 20), number(sizes[2], 1 << 20)};
    mc_axis axis = {ranks, strcmp(layout, "rows") == 0      ? 0
                           : strcmp(layout, "columns") == 0 ? 1
                           : strcmp(layout, "partial") == 0 ? MC_PARTIAL
                                                            : MC_REPLICATED};
    mc_op op = axis.splits == MC_PARTIAL ? MC_MAX : MC_SUM;
    race_require(
        mc_sharding_of_mesh(2, shape, &axis, 1, NULL, MC_DIVIDE_ONCE, op, &made->sharding));
    mc_sharding_shards(made->sharding, &made->own);
    made->own += rank;
    made->count = number(sizes[0], MAX_MATRICES);
    made->columns = shape[1];
    size_t volume = made->own->extent[0] * made->own->extent[1];
    made->bytes = made->count * volume * sizeof *made->data;
    made->data = allocate(made->bytes);
    for (size_t i = 0; i < made->count; i++) {
        snprintf(made->names[i], sizeof made->names[i], "%d", (int)(i % MAX_MATRICES));
        made->weights[i] = (mc_weight){made->names[i], MC_BFLOAT16, made->sharding};
        made->views[i] = mc_view_dense(made->data + i * volume, MC_BFLOAT16, 2, made->own->extent);
        made->locals[i] = (mc_local){&made->views[i], 1};
    }
    return made;
}

static void free_model(model *self) {
    if (!self)
        return;
    mc_sharding_free(self->sharding);
    free(self->data);
    free(self);
}

static uint64_t mix(uint64_t bits) {
    bits = (bits ^ bits >> 31) * UINT64_C(0x9e3779b97f4a7c15);
    return (bits ^ bits >> 29) * UINT64_C(0xbf58476d1ce4e5b9);
}

/* Each element changes or not by itself, and in the same way on every rank that has it. */
static void train(const model *self, uint64_t version, double changed) {
    uint64_t below = (uint64_t)(changed * 0x1p32);
    uint16_t *element = self->data;
    for (size_t matrix = 0; matrix < self->count; matrix++)
        for (size_t row = 0; row < self->own->extent[0]; row++) {
            uint64_t first = (version * MAX_MATRICES + matrix) << 40;
            first += (self->own->start[0] + row) * self->columns + self->own->start[1];
            for (size_t column = 0; column < self->own->extent[1]; column++) {
                uint64_t random = mix(first + column);
                *element++ += random >> 32 < below ? (uint16_t)(random >> 16 | 1) : 0;
            }
        }
}

static void check(const model *got, const model *expected) {
    if (memcmp(got->data, expected->data, got->bytes) != 0)
        race_fail("rank %d got wrong values", mc_rank(world));
}

static void report(const char *setting, const char *name, double value, mc_op over_ranks) {
    race_require(mc_all_reduce(world, &value, &value, 1, MC_FLOAT64, over_ranks, NULL));
    char full[64];
    snprintf(full, sizeof full, "%s%s%s", setting, *setting ? "." : "", name);
    if (mc_rank(world) == 0)
        usage_report(full, value);
}

static double line_up(void) {
    race_require(mc_barrier(world, NULL));
    return perf_now();
}

/* The most bytes that enter or leave a host. `first` is the world's rank of the plan's target 0.
 * If the world's first `replicas` ranks each hold everything, they count as sending equal shares.
 */
static double busiest_link(const mc_plan *plan, int first, int replicas) {
    size_t count = mc_plan_moves(plan, NULL, 0);
    mc_move *moves = allocate((count + 1) * sizeof *moves);
    mc_plan_moves(plan, moves, count);
    double bytes[2 * MAX_RANKS] = {0}, *entering = bytes + MAX_RANKS, most = 0;
    int host = mc_host_of(world, mc_rank(world));
    for (const mc_move *move = moves; move < moves + count; move++) {
        if (move->to + first != mc_rank(world) || mc_host_of(world, move->from) == host)
            continue;
        entering[host] += (double)move->bytes;
        bytes[mc_host_of(world, move->from)] += replicas ? 0 : (double)move->bytes;
        for (int rank = 0; rank < replicas; rank++)
            bytes[mc_host_of(world, rank)] += (double)move->bytes / replicas;
    }
    free(moves);
    race_require(
        mc_all_reduce(world, bytes, bytes, sizeof bytes / sizeof *bytes, MC_FLOAT64, MC_SUM, NULL));
    for (size_t i = 0; i < sizeof bytes / sizeof *bytes; i++)
        most = bytes[i] > most ? bytes[i] : most;
    return most;
}

static void time_reshards(size_t rounds, char **words) {
    int rank = mc_rank(world), ranks = mc_size(world);
    model *from = make_model(words, words[3], rank, ranks);
    model *to = make_model(words, words[4], rank, ranks);
    model *expected = make_model(words, words[4], rank, ranks);
    mc_change changes[MAX_MATRICES];
    for (size_t i = 0; i < from->count; i++) {
        /* As integers, since a reduction need not keep a NaN's bits. */
        from->views[i].type = to->views[i].type = MC_UINT16;
        changes[i] = (mc_change){NULL, MC_UINT16, from->sharding, to->sharding};
    }
    mc_plan *plan;
    race_require(mc_plan_create(world, changes, from->count, &plan));
    report("", "link_bytes", busiest_link(plan, 0, 0), MC_MAX);
    for (size_t round = 0; round <= rounds; round++) {
        train(from, round, 1);
        train(expected, round, 1);
        double start = line_up();
        race_require(mc_reshard(world, plan, from->locals, to->locals, NULL));
        double seconds = line_up() - start;
        check(to, expected);
        if (round)
            report("", "seconds", seconds, MC_MAX);
    }
    mc_plan_free(plan);
    free_model(from);
    free_model(to);
    free_model(expected);
}

static void take_turn(const contestant *self, const model *own, uint64_t version) {
    mc_pull_result result = {0};
    double start = line_up();
    if (self->publisher)
        race_require(mc_publish(self->publisher, version, own->locals));
    double publish_seconds = perf_now() - start;
    line_up();
    if (self->subscriber)
        race_require(mc_pull(self->subscriber, version, 0, self->served->locals, &result));
    double seconds = line_up() - start;
    if (self->subscriber)
        check(self->served, own);
    if (version == 1)
        return;
    report(self->setting, "seconds", seconds, MC_MAX);
    report(self->setting, "publish_seconds", publish_seconds, MC_MAX);
    report(self->setting, "bytes", (double)result.bytes, MC_SUM);
}

static void time_syncs(size_t rounds, char **words, size_t settings) {
    int trainers = (int)number(words[5], (size_t)mc_size(world) - 1);
    bool trains = mc_rank(world) < trainers, is_alone = !trains && strcmp(words[4], "alone") == 0;
    mc_comm *job;
    race_require(mc_comm_split(world, is_alone ? 2 + mc_rank(world) : trains, 0, NULL, &job));
    model *own = make_model(words, words[trains ? 3 : 4], mc_rank(job), mc_size(job));
    train(own, 1, 1);
    double resident = usage_resident_bytes("Rss:");
    contestant all[MAX_SETTINGS] = {0};
    for (size_t i = 0; i < settings; i++) {
        char address[MAX_ADDRESS] = "";
        setenv("MESHCOMMS_DELTAS", all[i].setting = words[7 + i], 1);
        if (trains)
            race_require(mc_publisher_create(job, own->weights, own->count, &all[i].publisher));
        snprintf(address, sizeof address, "%s", mc_publisher_address(all[i].publisher));
        race_require(mc_broadcast(world, address, address, sizeof address, MC_UINT8, 0, NULL));
        if (trains)
            continue;
        all[i].served = make_model(words, words[4], mc_rank(job), mc_size(job));
        mc_subscriber_options options = {.size = sizeof options, .rank = mc_rank(job)};
        race_require(
            mc_subscriber_create(address, own->weights, own->count, &options, &all[i].subscriber));
    }
    int first = mc_rank(world) - mc_rank(job);
    report("", "link_bytes",
           busiest_link(mc_subscriber_plan(all->subscriber), first,
                        strcmp(words[3], "replicated") == 0 ? trainers : 0),
           MC_MAX);
    for (uint64_t version = 1; version <= rounds + 1; version++) {
        train(own, version + 1, strtod(words[6], NULL));
        for (size_t i = 0; i < settings; i++)
            take_turn(&all[(version + i) % settings], own, version);
    }
    double snapshots = (usage_peak_bytes() - resident) / (double)own->bytes;
    report("", "extra_snapshots", trains ? snapshots - 2 * (double)settings : 0, MC_MAX);
    for (size_t i = 0; i < settings; i++) {
        mc_subscriber_close(all[i].subscriber);
        mc_publisher_close(all[i].publisher);
        free_model(all[i].served);
    }
    free_model(own);
    race_require(mc_comm_destroy(job));
}

int main(int argc, char **argv) {
    if (argc != 7 && (argc < 10 || argc > 9 + MAX_SETTINGS))
        race_fail("usage: %s ROUNDS MATRICES ROWS COLUMNS FROM TO [TRAINERS CHANGED SETTING...]",
                  argv[0]);
    race_require(mc_comm_from_env(NULL, &world));
    if (mc_size(world) > MAX_RANKS)
        race_fail("there are more than %d ranks", MAX_RANKS);
    if (argc == 7)
        time_reshards(number(argv[1], 10000), argv + 2);
    else
        time_syncs(number(argv[1], 10000), argv + 2, (size_t)argc - 9);
    race_require(mc_comm_destroy(world));
    return 0;
}
