#include <rt/table.h>

#include <stdlib.h>

static size_t index_of(const rt_table *table, uint64_t key) {
    return (size_t)(key * 0x9e3779b97f4a7c15 >> 32) & table->mask;
}

static rt_entry **bucket_at(rt_table *table, size_t index) {
    return table->buckets ? &table->buckets[index] : &table->only_bucket;
}

static void insert(rt_table *table, rt_entry *entry) {
    rt_entry **bucket = bucket_at(table, index_of(table, entry->key));
    entry->next = *bucket;
    *bucket = entry;
    table->count++;
}

static void grow(rt_table *table) {
    size_t count = 8 * (table->mask + 1);
    rt_table larger = {.buckets = calloc(count, sizeof(rt_entry *)), .mask = count - 1};
    if (!larger.buckets)
        return;
    RT_EACH_ENTRY(entry, table) {
        insert(&larger, entry);
    }
    rt_table_free(table);
    *table = larger;
}

void rt_table_add(rt_table *table, rt_entry *entry, uint64_t key) {
    if (table->count > table->mask + 4)
        grow(table);
    entry->key = key;
    insert(table, entry);
}

void rt_table_remove(rt_table *table, rt_entry *entry) {
    rt_entry **place = bucket_at(table, index_of(table, entry->key));
    while (*place != entry)
        place = &(*place)->next;
    *place = entry->next;
    table->count--;
}

static rt_entry *first_with(rt_entry *entry, uint64_t key) {
    while (entry && entry->key != key)
        entry = entry->next;
    return entry;
}

rt_entry *rt_table_find(rt_table *table, uint64_t key) {
    return first_with(*bucket_at(table, index_of(table, key)), key);
}

rt_entry *rt_table_find_next(const rt_entry *entry) {
    return first_with(entry->next, entry->key);
}

rt_entry *rt_table_after(rt_table *table, const rt_entry *entry) {
    rt_entry *next = entry ? entry->next : NULL;
    for (size_t i = entry ? index_of(table, entry->key) + 1 : 0; !next && i <= table->mask; i++)
        next = *bucket_at(table, i);
    return next;
}

void rt_table_free(rt_table *table) {
    free((void *)table->buckets);
    *table = (rt_table){0};
}

void rt_place_append(rt_table *table, rt_place *place, uint64_t key) {
    rt_place *first = rt_place_first(table, key);
    *place = (rt_place){.table = table, .is_first = !first};
    if (first) {
        rt_list_append(&first->node, &place->node);
    } else {
        rt_list_init(&place->node);
        rt_table_add(table, &place->entry, key);
    }
}

void rt_place_remove(rt_place *place) {
    if (!place->table)
        return;
    rt_place *next = RT_CONTAINER(place->node.next, rt_place, node);
    if (place->is_first) {
        rt_table_remove(place->table, &place->entry);
        next->is_first = true;
        if (next != place)
            rt_table_add(place->table, &next->entry, place->entry.key);
    }
    rt_list_remove(&place->node);
    place->table = NULL;
}
