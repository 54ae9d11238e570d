/* A hash table whose entries live inside their items. Several may have the same key. */
#ifndef RT_TABLE_H
#define RT_TABLE_H

#include <rt/list.h>

#include <stddef.h>
#include <stdint.h>

typedef struct rt_entry {
    struct rt_entry *next;
    uint64_t key;
} rt_entry;

/* Starts as all zeros. */
typedef struct rt_table {
    rt_entry **buckets; /* NULL while there is only one */
    rt_entry *only_bucket;
    size_t mask, count;
} rt_table;

/* Cannot fail: without memory to grow, the table only gets slower. */
void rt_table_add(rt_table *table, rt_entry *entry, uint64_t key);
void rt_table_remove(rt_table *table, rt_entry *entry);

/* The first entry with this key, and the next with the same; or NULL. */
rt_entry *rt_table_find(rt_table *table, uint64_t key);
rt_entry *rt_table_find_next(const rt_entry *entry);

/* The entry after `entry`, or with NULL the first. */
rt_entry *rt_table_after(rt_table *table, const rt_entry *entry);

/* The body may remove `entry`, but must not add or remove another. */
#define RT_EACH_ENTRY(entry, table)                                                                \
    for (rt_entry * (entry) = rt_table_after(table, NULL), *entry##_next;                          \
         (entry) && (entry##_next = rt_table_after(table, entry), 1); (entry) = entry##_next)

/* Empties it, and leaves the entries alone. */
void rt_table_free(rt_table *table);

/* A place in one of a table's queues, of which it has one for each key. Starts as all zeros. */
typedef struct rt_place {
    rt_entry entry; /* in the table while it is the first */
    rt_list node;   /* in a circle with the others */
    rt_table *table;
    bool is_first;
} rt_place;

void rt_place_append(rt_table *table, rt_place *place, uint64_t key);
void rt_place_remove(rt_place *place); /* harmless if it is in no queue */

static inline rt_place *rt_place_first(rt_table *table, uint64_t key) {
    rt_entry *entry = rt_table_find(table, key);
    return entry ? RT_CONTAINER(entry, rt_place, entry) : NULL;
}

#endif
