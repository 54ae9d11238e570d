#include "paths/shm/groups.h"

#include <stdlib.h>
#include <string.h>

mc_groups *mc_groups_new(int size) {
    mc_groups *groups =
        calloc(1, sizeof *groups + (size_t)size * (sizeof *groups->items + sizeof(int)));
    if (groups)
        groups->socket_of = (int *)(groups->items + size);
    return groups;
}

/* ---- The tree ---- */

static int compare_items(const void *left, const void *right) {
    const mc_tree_item *a = left, *b = right;
    for (int scope = 0; scope < 3; scope++)
        if (a->place[scope] != b->place[scope])
            return a->place[scope] < b->place[scope] ? -1 : 1;
    return a->id - b->id;
}

typedef struct builder {
    mc_groups *groups;
    int count; /* of the items that have no parent yet */
    int next_group;
    int own; /* the item that holds this rank */
} builder;

static mc_tree_item join_items(builder *tree, const mc_tree_item *items, int count) {
    if (count == 1)
        return *items;
    mc_level level = {.group = tree->next_group++, .count = count};
    for (int child = 0; child < count; child++)
        level.children[child] = items[child].id;
    for (int child = 0; child < count; child++) {
        if (level.children[child] == tree->own) {
            tree->groups->path[tree->groups->depth++] = level;
            tree->own = ~level.group;
        }
    }
    mc_tree_item parent = *items;
    parent.id = ~level.group;
    return parent;
}

/* Adds a level over the items that agree in the first `scopes` parts of their places. Returns
 * whether there were any. */
static bool add_level(builder *tree, size_t scopes) {
    mc_tree_item *items = tree->groups->items;
    int before = tree->count;
    tree->count = 0;
    for (int first = 0, end; first < before; first = end) {
        end = first + 1;
        while (end < before &&
               memcmp(items[first].place, items[end].place, scopes * sizeof(int32_t)) == 0)
            end++;
        for (int parts = (end - first + MC_FAN_IN - 1) / MC_FAN_IN; parts > 0; parts--) {
            int count = (end - first + parts - 1) / parts;
            items[tree->count++] = join_items(tree, items + first, count);
            first += count;
        }
    }
    return tree->count < before;
}

static void build_tree(mc_groups *groups, const mc_shm *shm) {
    for (int rank = 0; rank < shm->size; rank++) {
        const mc_location *at = &shm->header->ctrls[rank].location;
        groups->items[rank] = (mc_tree_item){{at->socket, at->node, at->cache}, rank};
    }
    qsort(groups->items, (size_t)shm->size, sizeof *groups->items, compare_items);
    builder tree = {.groups = groups, .count = shm->size, .own = shm->rank};
    groups->depth = 0;
    for (size_t scopes = 3; tree.count > 1;)
        if (!add_level(&tree, scopes))
            scopes--;
}

/* ---- Sockets and teams ---- */

static void find_sockets(mc_groups *groups, const mc_shm *shm) {
    int *socket_of = groups->socket_of;
    bool are_known = true, differ = false;
    for (int rank = 0; rank < shm->size; rank++) {
        socket_of[rank] = shm->header->ctrls[rank].location.socket;
        are_known &= socket_of[rank] != MC_UNKNOWN_PLACE;
        differ |= socket_of[rank] != socket_of[0];
    }
    groups->span_sockets = are_known && differ;
    groups->socket_size = groups->socket_index = 0;
    for (int rank = shm->size - 1; rank >= 0; rank--) {
        if (socket_of[rank] != socket_of[shm->rank])
            continue;
        groups->socket_first = rank;
        groups->socket_size++;
        groups->socket_index += rank < shm->rank;
    }
}

static void find_teams(mc_groups *groups, const mc_shm *shm) {
    groups->teams = groups->last_team = 0;
    for (int first = 0, end; first < shm->size; first = end) {
        end = first + 1;
        while (end < shm->size && groups->socket_of[end] == groups->socket_of[first])
            end++;
        if (first <= shm->rank && shm->rank < end) {
            groups->team = (mc_team){groups->teams, first, end};
            groups->previous_team = groups->last_team;
        }
        groups->teams++;
        groups->last_team = first;
    }
    if (!groups->span_sockets || !mc_teams_are_worthwhile(groups->teams, shm->size))
        groups->teams = 1;
}

bool mc_groups_form(mc_groups *groups, const mc_shm *shm) {
    groups->are_many = shm->size > MC_FEW_RANKS;
    find_sockets(groups, shm);
    find_teams(groups, shm);
    build_tree(groups, shm);
    return groups->are_many || groups->span_sockets;
}
