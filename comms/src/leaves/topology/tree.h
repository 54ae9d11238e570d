/* A binomial tree over 0 to count - 1, rooted at 0. Its edges are among those of recursive
 * doubling. */
#ifndef MC_LEAVES_TOPOLOGY_TREE_H
#define MC_LEAVES_TOPOLOGY_TREE_H

/* `node` is not 0. */
static inline int mc_tree_parent(int node) {
    return node & (node - 1);
}

/* The child at `distance`, a power of two; or -1 if there is none. */
static inline int mc_tree_child(int node, int count, int distance) {
    return node % (2 * distance) == 0 && node + distance < count ? node + distance : -1;
}

#endif
