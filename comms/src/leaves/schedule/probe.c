#include "leaves/schedule/probe.h"

#include <stdlib.h>

#define LINK_BYTES (256 * MC_KIB) /* far more than a shaper lets through in a burst */
#define MOST_DIRECT_HOSTS 16      /* more are not all connected just for this */
#define LEAST_NS 500

/* The first two have blocks of one byte, and send the same messages, in many hops or in one. */
enum {
    RING,
    DIRECT,
    LONG_RING
};

static const struct trial {
    const char *algorithm;
    size_t runs;
} trials[MC_PROBE_TRIALS] = {
    [RING] = {"ring", 5}, [DIRECT] = {"slices", MC_PROBE_RUNS}, [LONG_RING] = {"ring", 3}};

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

static void take_sample(mc_probe *probe, mc_sample sample) {
    const struct trial *trial = &trials[probe->trial];
    mc_probe_totals *totals = &probe->totals;
    probe->samples[probe->run - 1] = sample.elapsed_ns;
    totals->round_trips_ns = sample.round_trip_ns;
    totals->round_trips = sample.round_trip_ns > 0;
    /* While a first run connects, the transport's own thread needs the core. */
    if (probe->trial != LONG_RING && probe->run > 1) {
        totals->shared_samples += sample.shared_core;
        totals->samples++;
    }
    if (probe->run < trial->runs)
        return;
    qsort(probe->samples, trial->runs, sizeof *probe->samples, compare_times);
    /* The median, since a first run also connects, and waits for late ranks. */
    totals->times[probe->trial++] = probe->samples[trial->runs / 2];
    if (probe->trial == DIRECT && probe->topology.hosts > MOST_DIRECT_HOSTS)
        probe->trial = LONG_RING;
    probe->run = 0;
}

bool mc_probe_next(mc_probe *probe, mc_sample last, mc_task *task) {
    if (probe->run > 0 && probe->trial == MC_PROBE_TRIALS)
        return false;
    if (probe->run > 0)
        take_sample(probe, last);
    probe->run++;
    *task = (mc_task){.topology = &probe->topology, .rank = probe->rank, .in_place = true};
    if (probe->trial == MC_PROBE_TRIALS) {
        probe->topology.algorithm = mc_algorithm_number("tree");
        task->kind = MC_ALL_REDUCE;
        task->element = sizeof(int64_t);
        task->in = task->out = (mc_blocks){(char *)&probe->totals, sizeof probe->totals, 0, NULL};
        return true;
    }
    size_t block = probe->trial == LONG_RING ? probe->block_bytes : 1;
    probe->topology.algorithm = mc_algorithm_number(trials[probe->trial].algorithm);
    task->kind = MC_ALL_GATHER;
    task->element = 1;
    task->in = (mc_blocks){probe->buffer + block * (size_t)probe->rank, block, 0, NULL};
    task->out = (mc_blocks){probe->buffer, block * (size_t)probe->topology.size, block, NULL};
    mc_sizes sizes = mc_agreed_sizes(task);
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
    return probe->totals.times[trial] / probe->topology.size;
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

/* If they are containers on a few cores, the messages of all of them do. A hop then takes as long
 * as the scheduler likes, so the latency comes from the kernel's round trip. That includes the work
 * for one message each way, which must not count twice. */
static mc_fabric fit_shared_processors(const mc_probe *probe, uint32_t rate) {
    int64_t one_way = probe->totals.round_trips_ns / probe->totals.round_trips / 2;
    size_t trial = time_of(probe, DIRECT) ? DIRECT : RING;
    const mc_estimate *cost = &probe->costs[trial];
    int64_t others = (int64_t)(mc_all_messages(&probe->topology, cost) - cost->hops);
    uint32_t each = clamp_ns((time_of(probe, trial) - (int64_t)cost->hops * one_way) / others);
    return (mc_fabric){clamp_ns(one_way - each), LEAST_NS, rate, each};
}

mc_fabric mc_probe_result(const mc_probe *probe) {
    int64_t long_ring = time_of(probe, LONG_RING);
    /* Where latency hides the time of the bytes, noise must not make the link look fast. */
    int64_t on_link = clamp(long_ring - time_of(probe, RING), long_ring / 8 + 1, INT64_MAX);
    uint32_t rate =
        (uint32_t)clamp((int64_t)probe->costs[LONG_RING].link_bytes * 1000 / on_link, 1, INT32_MAX);
    const mc_probe_totals *totals = &probe->totals;
    /* Of three ranks on two cores, one has a core to itself. */
    bool shares = totals->round_trips && 2 * totals->shared_samples >= totals->samples;
    return (shares ? fit_shared_processors : fit_separate_hosts)(probe, rate);
}
