/* Broadcasts in which the buffer enters each host once: mc_chain forwards it from host to host in a
 * pipeline, and in mc_direct_broadcast the root's host sends it to all the others. */
#include "leaves/schedule/pieces.h"

#define LONGEST_PIECE MC_MIB

static mc_cut cut_segments(const mc_task *task, const mc_sizes *sizes, bool chain) {
    size_t forwarders = chain ? (size_t)task->topology->hosts - 2 : 0;
    mc_cut cut = mc_cut_blocks(task, sizes, MC_WHOLE_AT_ROOT);
    size_t segments =
        mc_pipeline_segments(task->topology, sizes->bytes * forwarders, mc_calls_in_a_row(task));
    mc_cut_pieces(&cut, task, mc_min(segments, cut.block_bytes / MC_KIB), LONGEST_PIECE, 0);
    return cut;
}

static void plan_broadcast(mc_schedule *schedule) {
    schedule->plan.cut =
        cut_segments(&schedule->task, &schedule->plan.sizes, schedule->algorithm == &mc_chain);
}

static void pass_on(const mc_pieces *p, bool chain, mc_row row) {
    int hosts = p->topology->hosts;
    for (int turn = 1; turn < (chain ? 2 : hosts); turn++) {
        int host = (p->host + turn) % hosts;
        if (host != p->root_host && (chain || p->host == p->root_host))
            mc_send_row(p, host, row);
    }
}

/* In round `major` a host gets that segment, and passes on the one before. */
static bool next_round(mc_schedule *schedule, mc_round *round) {
    const mc_task *task = &schedule->task;
    size_t number = schedule->major, segments = schedule->plan.cut.segments;
    if (number > segments)
        return false;
    schedule->major++;
    bool chain = schedule->algorithm == &mc_chain, is_root = task->rank == task->root;
    mc_pieces p = mc_pieces_of(schedule, number, round);
    mc_row out = {p.root_host, MC_OUT, 0}, held = {p.root_host, is_root ? MC_IN : MC_OUT, 0};
    int hosts = p.topology->hosts;
    /* A root that is the only rail need not wait for its host. */
    bool at_once = p.host == p.root_host && (p.members == 1 || p.cut->rails == 1);
    if (number < segments) {
        if (at_once)
            pass_on(&p, chain, held);
        if (p.host == p.root_host)
            mc_share_in_host(&p, held, out, p.topology->local_of[task->root], MC_EVERYONE);
        else
            mc_receive_row(&p, chain ? (p.host + hosts - 1) % hosts : p.root_host, out);
    }
    if (number > 0 && !at_once) {
        p.segment--;
        pass_on(&p, chain, held);
        if (p.host != p.root_host)
            mc_share_in_host(&p, out, out, MC_EVERYONE, MC_EVERYONE);
    }
    return true;
}

static bool estimate_chain(const mc_task *task, const mc_sizes *sizes, mc_estimate *estimate) {
    mc_cut cut = cut_segments(task, sizes, true);
    size_t forwarders = (size_t)task->topology->hosts - 2, rails = (size_t)cut.rails;
    size_t fill_bytes = forwarders * cut.piece_bytes * rails;
    *estimate = (mc_estimate){.hops = forwarders + 1,
                              .messages = cut.segments + forwarders,
                              .all_messages = cut.segments * (forwarders + 1) * rails,
                              .host_steps = cut.segments * rails,
                              .link_bytes = sizes->bytes + fill_bytes,
                              .rails = rails,
                              .is_one_way = true,
                              .fill_bytes = fill_bytes,
                              .fill_messages = forwarders};
    return true;
}

static bool estimate_direct(const mc_task *task, const mc_sizes *sizes, mc_estimate *estimate) {
    mc_cut cut = cut_segments(task, sizes, false);
    size_t others = (size_t)task->topology->hosts - 1;
    *estimate = (mc_estimate){.hops = 1,
                              .messages = cut.segments * others,
                              .all_messages = cut.segments * others * (size_t)cut.rails,
                              .host_steps = cut.segments * (size_t)cut.rails,
                              .link_bytes = sizes->bytes * others,
                              .rails = (size_t)cut.rails,
                              .is_one_way = true};
    return others > 1 && others < MC_MOST_DIRECT_HOSTS;
}

const mc_algorithm mc_chain = {"ring", MC_KIND(BROADCAST), estimate_chain, plan_broadcast,
                               next_round};
const mc_algorithm mc_direct_broadcast = {"direct", MC_KIND(BROADCAST), estimate_direct,
                                          plan_broadcast, next_round};
