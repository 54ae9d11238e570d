#include "ops/p2p/match.h"

/* MC_ANY_TAG does not match the reserved tags, which are negative. */
static bool matches(int wanted_source, int wanted_tag, int source, int tag) {
    return (wanted_source == MC_ANY_SOURCE || wanted_source == source) &&
           (wanted_tag == MC_ANY_TAG ? tag >= 0 : wanted_tag == tag);
}

static uint64_t key_of(int source, int tag) {
    return (uint64_t)(uint32_t)source << 32 | (uint32_t)tag;
}

/* The keys of the receives that match a message are numbered from 0, up to this. */
static int pattern_count(int tag) {
    return tag >= 0 ? 4 : 2;
}

static uint64_t pattern_key(int pattern, int source, int tag) {
    return key_of(pattern & 1 ? MC_ANY_SOURCE : source, pattern & 2 ? MC_ANY_TAG : tag);
}

void mc_match_reset(mc_match_queue *queue) {
    rt_table_free(&queue->index);
    rt_list_init(&queue->items);
    queue->unindexed = &queue->items;
}

static void append(mc_match_queue *queue, rt_list *node) {
    rt_list_append(&queue->items, node);
    if (queue->unindexed == &queue->items)
        queue->unindexed = node;
}

static void take_out(mc_match_queue *queue, rt_list *node) {
    if (queue->unindexed == node)
        queue->unindexed = node->next;
    rt_list_remove(node);
}

/* ---- Receives ---- */

void mc_posted_add(mc_match_queue *queue, mc_posted *receive, int source, int tag) {
    receive->source = source;
    receive->tag = tag;
    receive->place.table = NULL;
    append(queue, &receive->node);
}

void mc_posted_remove(mc_match_queue *queue, mc_posted *receive) {
    if (receive->place.table)
        rt_place_remove(&receive->place);
    take_out(queue, &receive->node);
}

mc_posted *mc_posted_find(mc_match_queue *queue, int source, int tag) {
    mc_posted *earliest = NULL;
    for (int pattern = 0; queue->index.count && pattern < pattern_count(tag); pattern++) {
        rt_place *first = rt_place_first(&queue->index, pattern_key(pattern, source, tag));
        mc_posted *receive = first ? RT_CONTAINER(first, mc_posted, place) : NULL;
        if (receive && (!earliest || receive->order < earliest->order))
            earliest = receive;
    }
    if (earliest)
        return earliest;
    for (; queue->unindexed != &queue->items; queue->unindexed = queue->unindexed->next) {
        mc_posted *receive = RT_CONTAINER(queue->unindexed, mc_posted, node);
        if (matches(receive->source, receive->tag, source, tag))
            return receive;
        receive->order = queue->indexed++;
        rt_place_append(&queue->index, &receive->place, key_of(receive->source, receive->tag));
    }
    return NULL;
}

/* ---- Messages ---- */

void mc_unexpected_add(mc_match_queue *queue, mc_unexpected *message, int source, int tag) {
    message->source = source;
    message->tag = tag;
    message->places[0].table = NULL;
    append(queue, &message->node);
}

void mc_unexpected_remove(mc_match_queue *queue, mc_unexpected *message) {
    if (message->places[0].table)
        for (int pattern = 0; pattern < pattern_count(message->tag); pattern++)
            rt_place_remove(&message->places[pattern]);
    take_out(queue, &message->node);
}

mc_unexpected *mc_unexpected_find(mc_match_queue *queue, int source, int tag) {
    rt_place *first =
        queue->index.count ? rt_place_first(&queue->index, key_of(source, tag)) : NULL;
    if (first) {
        int pattern = (source == MC_ANY_SOURCE ? 1 : 0) | (tag == MC_ANY_TAG ? 2 : 0);
        return RT_CONTAINER(first - pattern, mc_unexpected, places);
    }
    for (; queue->unindexed != &queue->items; queue->unindexed = queue->unindexed->next) {
        mc_unexpected *message = RT_CONTAINER(queue->unindexed, mc_unexpected, node);
        if (matches(source, tag, message->source, message->tag))
            return message;
        for (int pattern = 0; pattern < pattern_count(message->tag); pattern++)
            rt_place_append(&queue->index, &message->places[pattern],
                            pattern_key(pattern, message->source, message->tag));
    }
    return NULL;
}
