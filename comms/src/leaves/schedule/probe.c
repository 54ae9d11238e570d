#include "leaves/schedule/probe.h"

#include <stdlib.h>

#define LINK_BYTES (256 * MC_KIB) /* far more than a shaper lets through in a burst */
#define MOST_DIRECT_HOSTS 16      /* more are not all connected just for this */
#define LEAST_NS 500

/* All but the last have blocks of one byte. The first two send the same messages, in many hops or
 * in one, and the third sends fewer. */
enum {
    RING,
    DIRECT,
    PACKED,
    LONG_RING
};

static const struct trial {
    const char *algorithm;
    size_t runs;
} trials[MC_PROBE_TRIALS] = {[RING] = {"ring", MC_PROBE_RUNS},
                             [DIRECT] = {"slices", MC_PROBE_RUNS},
                             [PACKED] = {"packed", MC_PROBE_RUNS},
                             [LONG_RING] = {"ring", 3}};

mc_probe *mc_probe_new(const mc_topology *topology, int rank) {
    size_t block = LINK_BYTES / (size_t)(topology->size - topology->fewest) + 1;
    mc_probe *probe = calloc(1, sizeof *probe + block * (size_t)topology->size);
    if (probe)
        *probe = (mc_probe){.topology = *topology,
                            .rank = rank,
                            .block_bytes = block,
                            .buffer = (char *)(probe + 1)};
    return probe;
}

static int compare_times(const void *one, const void *other) {
    int64_t a = *(const int64_t *)one, b = *(const int64_t *)other;
    return (a > b) - (a < b);
}

static void take_sample(mc_probe *probe, int64_t elapsed_ns) {
    const struct trial *trial = &trials[probe->trial];
    probe->samples[probe->run - 1] = elapsed_ns;
    if (probe->run < trial->runs)
        return;
    qsort(probe->samples, trial->runs, sizeof *probe->samples, compare_times);
    /* The median, since a first run also connects, and waits for late ranks. */
    probe->times[probe->trial++] = probe->samples[trial->runs / 2];
    if (probe->trial == DIRECT && probe->topology.hosts > MOST_DIRECT_HOSTS)
        probe->trial = LONG_RING;
    probe->run = 0;
}

bool mc_probe_next(mc_probe *probe, int64_t elapsed_ns, mc_task *task) {
    if (probe->run > 0 && probe->trial == MC_PROBE_TRIALS)
        return false;
    if (probe->run > 0)
        take_sample(probe, elapsed_ns);
    probe->run++;
    *task = (mc_task){.topology = &probe->topology, .rank = probe->rank, .in_place = true};
    if (probe->trial == MC_PROBE_TRIALS) {
        probe->topology.algorithm = mc_algorithm_number("tree");
        task->kind = MC_ALL_REDUCE;
        task->element = sizeof *probe->times;
        task->in = task->out = (mc_blocks){(char *)probe->times, sizeof probe->times, 0, NULL};
        return true;
    }
    size_t block = probe->trial == LONG_RING ? probe->block_bytes : 1;
    probe->topology.algorithm = mc_algorithm_number(trials[probe->trial].algorithm);
    task->kind = MC_ALL_GATHER;
    task->element = 1;
    task->in = (mc_blocks){probe->buffer + block * (size_t)probe->rank, block, 0, NULL};
    task->out = (mc_blocks){probe->buffer, block * (size_t)probe->topology.size, block, NULL};
    mc_sizes sizes;
    const mc_algorithm *algorithm = mc_choose(task, &sizes);
    algorithm->estimate(task, &sizes, &probe->costs[probe->trial]);
    return true;
}

static int64_t clamp(int64_t value, int64_t least, int64_t most) {
    value = value < most ? value : most;
    return value > least ? value : least;
}

static uint32_t clamp_ns(int64_t value) {
    return (uint32_t)clamp(value, LEAST_NS, INT32_MAX);
}

static int64_t time_of(const mc_probe *probe, size_t trial) {
    return probe->times[trial] / probe->topology.size;
}

/* If each host has processors of its own, hops and the busiest rank's messages take the time. */
static mc_fabric fit_separate_hosts(const mc_probe *probe, uint32_t rate) {
    int64_t ring = time_of(probe, RING), direct = time_of(probe, DIRECT);
    int64_t hops = (int64_t)probe->costs[RING].hops,
            messages = (int64_t)probe->costs[RING].messages;
    int64_t latency = direct ? (ring - direct) / (hops - 1)
                             : (ring - messages * probe->topology.link.message_ns) / hops;
    latency = clamp(latency, LEAST_NS, ring / hops);
    return (mc_fabric){clamp_ns(latency), clamp_ns((ring - hops * latency) / messages), rate, 0};
}

/* If they are containers or guests on a few cores, the messages of all of them do. */
static mc_fabric fit_shared_processors(const mc_probe *probe, uint32_t rate) {
    int64_t messages = (int64_t)mc_all_messages(&probe->topology, &probe->costs[DIRECT]);
    return (mc_fabric){LEAST_NS, LEAST_NS, rate, clamp_ns(time_of(probe, DIRECT) / messages)};
}

/* The factors by which the model errs for the short trials, in percent, added up. */
static size_t misfit(const mc_probe *probe, mc_fabric link) {
    mc_topology topology = probe->topology;
    topology.link = link;
    size_t sum = 0;
    for (size_t trial = RING; trial < LONG_RING; trial++) {
        size_t predicted = mc_predict(&(mc_task){.topology = &topology}, &probe->costs[trial]);
        size_t measured = clamp_ns(time_of(probe, trial));
        sum += 100 * mc_max(predicted, measured) / mc_min(predicted, measured);
    }
    return sum;
}

mc_fabric mc_probe_result(const mc_probe *probe) {
    int64_t long_ring = time_of(probe, LONG_RING);
    /* Where latency hides the time of the bytes, noise must not make the link look fast. */
    int64_t on_link = clamp(long_ring - time_of(probe, RING), long_ring / 8 + 1, INT64_MAX);
    uint32_t rate =
        (uint32_t)clamp((int64_t)probe->costs[LONG_RING].link_bytes * 1000 / on_link, 1, INT32_MAX);
    mc_fabric separate = fit_separate_hosts(probe, rate);
    if (!time_of(probe, PACKED))
        return separate;
    mc_fabric shared = fit_shared_processors(probe, rate);
    return misfit(probe, shared) < misfit(probe, separate) ? shared : separate;
}
