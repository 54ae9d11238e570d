/* Which algorithm runs a call. All give the same bits, so the choice is only about speed. The model
 * works in integers, since ranks may differ in their floating-point modes. */
#include "leaves/schedule/algorithm.h"

#include <string.h>

#define CORE_BYTES_PER_US 5000 /* at which a rank copies, reduces, or drives its connections */
#define HOST_STEP_NS 2000

/* Of equally fast ones, the first is taken. */
const mc_algorithm *const mc_algorithms[] = {
    &mc_tree, &mc_halving,  &mc_direct, &mc_direct_broadcast, &mc_slices, &mc_ring,     &mc_chain,
    &mc_pat,  &mc_rotation, &mc_packed, &mc_pairwise,         &mc_bruck,  &mc_binomial, NULL};

int mc_algorithm_number(const char *name) {
    for (int i = 0; mc_algorithms[i]; i++)
        if (strcmp(name, mc_algorithms[i]->name) == 0)
            return i + 1;
    return strcmp(name, "auto") == 0 ? 0 : -1;
}

const char *mc_algorithm_name(int number) {
    for (int i = 0; mc_algorithms[i]; i++)
        if (number == i + 1)
            return mc_algorithms[i]->name;
    return number ? "unknown" : "auto";
}

static mc_sizes sizes_of_blocks(const mc_topology *topology, const mc_blocks *blocks) {
    if (!blocks->spans)
        return (mc_sizes){blocks->extent, blocks->stride, blocks->stride * (size_t)topology->most,
                          blocks->stride * (size_t)topology->fewest};
    mc_sizes sizes = {.lightest_host = SIZE_MAX};
    for (int host = 0; host < topology->hosts; host++) {
        size_t held = 0;
        for (int local = 0; local < mc_topology_count(topology, host); local++) {
            size_t bytes = blocks->spans[mc_topology_member(topology, host, local)].bytes;
            sizes.longest_block = mc_max(sizes.longest_block, bytes);
            held += bytes;
        }
        sizes.bytes += held;
        sizes.heaviest_host = mc_max(sizes.heaviest_host, held);
        sizes.lightest_host = mc_min(sizes.lightest_host, held);
    }
    return sizes;
}

mc_sizes mc_agreed_sizes(const mc_task *task) {
    unsigned kind = 1U << task->kind;
    if (mc_kind_pairs_counts(task->kind))
        return (mc_sizes){0};
    if (kind & (MC_ALL_GATHERS | MC_REDUCE_SCATTERS))
        return sizes_of_blocks(task->topology, kind & MC_ALL_GATHERS ? &task->out : &task->in);
    return (mc_sizes){.bytes = mc_block(&task->in, 0).bytes};
}

static uint64_t nanoseconds_for(uint64_t bytes, uint64_t bytes_per_us) {
    return bytes > UINT64_MAX / 1000 ? bytes / bytes_per_us * 1000 : bytes * 1000 / bytes_per_us;
}

static uint64_t time_of_call(const mc_task *task, const mc_estimate *cost) {
    const mc_fabric *link = &task->topology->link;
    size_t growth = mc_max(task->growth, 1);
    uint64_t on_link = nanoseconds_for(cost->link_bytes * growth, link->bytes_per_us);
    size_t handled = cost->link_bytes / mc_max(cost->rails, 1) + cost->work_bytes;
    /* Shared processors mostly do that work while the links are busy. */
    uint64_t shared = mc_all_messages(task->topology, cost) * link->shared_ns;
    return cost->hops * link->latency_ns + cost->messages * link->message_ns +
           mc_max(shared, on_link) + mc_min(shared, on_link) / 8 +
           (cost->changes_peers ? on_link / 32 : 0) +
           nanoseconds_for(handled * growth, CORE_BYTES_PER_US) +
           (task->topology->most > 1 ? cost->host_steps * HOST_STEP_NS : 0);
}

static uint64_t predict(const mc_task *task, mc_estimate cost) {
    uint64_t first = time_of_call(task, &cost);
    size_t further = mc_calls_in_a_row(task) - 1;
    if (!further || !cost.is_one_way)
        return (1 + further) * first;
    cost.hops = 0;
    cost.link_bytes -= cost.fill_bytes;
    cost.messages -= cost.fill_messages;
    return first + further * time_of_call(task, &cost);
}

const mc_algorithm *mc_choose(const mc_task *task, const mc_sizes *sizes) {
    int forced = task->topology->algorithm;
    const mc_algorithm *best = NULL;
    uint64_t least = 0;
    for (const mc_algorithm *const *each = mc_algorithms; *each; each++) {
        mc_estimate cost;
        if (!((*each)->kinds & 1U << task->kind) || !(*each)->estimate(task, sizes, &cost))
            continue;
        if (forced && strcmp((*each)->name, mc_algorithms[forced - 1]->name) == 0)
            return *each;
        uint64_t time = predict(task, cost);
        if (!best || time < least) {
            best = *each;
            least = time;
        }
    }
    return best;
}

size_t mc_pipeline_segments(const mc_topology *topology, size_t fill_bytes, size_t messages) {
    /* fill / n + n * cost is least where n is the root of fill / cost. */
    uint64_t square = nanoseconds_for(fill_bytes, topology->link.bytes_per_us) /
                      mc_max(messages * mc_message_ns(topology), 1);
    size_t segments = 1;
    while (segments * segments < square)
        segments += (segments + 7) / 8;
    return segments;
}
