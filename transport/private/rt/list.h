/* Circular, doubly linked lists whose nodes live inside their items. */
#ifndef RT_LIST_H
#define RT_LIST_H

#include <stdbool.h>
#include <stddef.h>

typedef struct rt_list {
    struct rt_list *next, *previous;
} rt_list;

#define RT_CONTAINER(pointer, type, member)                                                        \
    ((type *)(void *)((char *)(pointer)-offsetof(type, member)))

/* The body may remove `node`, but no other. */
#define RT_EACH(node, list)                                                                        \
    for (rt_list * (node) = (list)->next, *node##_next = (node)->next; (node) != (list);           \
         (node) = node##_next, node##_next = (node)->next)

static inline void rt_list_init(rt_list *list) {
    list->next = list->previous = list;
}

/* Given a node instead of a list, tells whether the node is in no list. */
static inline bool rt_list_empty(const rt_list *list) {
    return list->next == list;
}

/* Given a node instead of a list, inserts before that node. */
static inline void rt_list_append(rt_list *list, rt_list *node) {
    node->next = list;
    node->previous = list->previous;
    list->previous->next = node;
    list->previous = node;
}

/* Harmless on a node that is in no list. */
static inline void rt_list_remove(rt_list *node) {
    node->previous->next = node->next;
    node->next->previous = node->previous;
    rt_list_init(node);
}

/* The list must not be empty. It unlinks through the head, so that the static analyzer sees that
 * the list no longer holds the node. */
static inline rt_list *rt_list_take_first(rt_list *list) {
    rt_list *first = list->next;
    list->next = first->next;
    list->next->previous = list;
    rt_list_init(first);
    return first;
}

#endif
