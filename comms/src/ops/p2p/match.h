/* The two queues of matching: receives that have no message yet, and messages that have no receive.
 *
 * A search mostly wants the oldest item, so items start outside the hash table. One enters it when
 * a search first passes over it, and no search passes over it again. */
#ifndef MC_OPS_P2P_MATCH_H
#define MC_OPS_P2P_MATCH_H

#include <meshcomms/comms.h>
#include <rt/table.h>

typedef struct mc_match_queue {
    rt_list items;      /* oldest first */
    rt_list *unindexed; /* this item and the later ones are not in the index */
    rt_table index;     /* a queue for each source and tag, wildcards included */
    uint64_t indexed;   /* how many have ever entered it */
} mc_match_queue;

typedef struct mc_posted {
    rt_list node;
    int source, tag; /* may be wildcards */
    rt_place place;
    uint64_t order;
} mc_posted;

typedef struct mc_unexpected {
    rt_list node;
    int source, tag;
    rt_place places[4]; /* one for each pattern that matches it */
} mc_unexpected;

/* Empties a queue, which may be all zeros, and leaves its items alone. */
void mc_match_reset(mc_match_queue *queue);

void mc_posted_add(mc_match_queue *queue, mc_posted *receive, int source, int tag);
void mc_posted_remove(mc_match_queue *queue, mc_posted *receive);

/* The earliest receive that takes such a message, or NULL. */
mc_posted *mc_posted_find(mc_match_queue *queue, int source, int tag);

void mc_unexpected_add(mc_match_queue *queue, mc_unexpected *message, int source, int tag);
void mc_unexpected_remove(mc_match_queue *queue, mc_unexpected *message);

/* The earliest message that such a receive takes, or NULL. */
mc_unexpected *mc_unexpected_find(mc_match_queue *queue, int source, int tag);

#endif
