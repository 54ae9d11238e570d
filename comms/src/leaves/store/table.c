#include "leaves/store/table.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

#define BUDGET_BYTES ((size_t)1 << 30)
#define OVERHEAD_BYTES 64 /* of the allocator and the tree */

static void *take(mc_table *table, size_t bytes) {
    void *memory = table->bytes + bytes + OVERHEAD_BYTES <= BUDGET_BYTES ? malloc(bytes) : NULL;
    if (memory)
        table->bytes += bytes + OVERHEAD_BYTES;
    return memory;
}

static void give_back(mc_table *table, void *memory, size_t bytes) {
    table->bytes -= bytes + OVERHEAD_BYTES;
    free(memory);
}

mc_value *mc_value_new(mc_table *table, uint32_t bytes) {
    mc_value *value = take(table, sizeof *value + bytes);
    if (value)
        *value = (mc_value){.references = 1, .bytes = bytes};
    return value;
}

void mc_value_release(mc_table *table, mc_value *value) {
    if (value && --value->references == 0)
        give_back(table, value, sizeof *value + value->bytes);
}

static int compare(const void *one, const void *other) {
    return strcmp(((const mc_entry *)one)->key, ((const mc_entry *)other)->key);
}

static size_t entry_bytes(const char *key) {
    return sizeof(mc_entry) + strlen(key) + 1;
}

mc_entry *mc_table_find(mc_table *table, const char *key) {
    mc_entry **found = tfind(&(mc_entry){.key = key}, &table->root, compare);
    return found ? *found : NULL;
}

mc_entry *mc_table_enter(mc_table *table, const char *key) {
    mc_entry *entry = mc_table_find(table, key);
    if (entry || !(entry = take(table, entry_bytes(key))))
        return entry;
    *entry = (mc_entry){.key = memcpy(entry + 1, key, strlen(key) + 1)};
    rt_list_init(&entry->waiters);
    if (tsearch(entry, &table->root, compare))
        return entry;
    give_back(table, entry, entry_bytes(key));
    return NULL;
}

void mc_table_tidy(mc_table *table, mc_entry *entry) {
    if (entry->value || !rt_list_empty(&entry->waiters))
        return;
    tdelete(entry, &table->root, compare);
    give_back(table, entry, entry_bytes(entry->key));
}

static void free_entry(void *entry) {
    free(((mc_entry *)entry)->value);
    free(entry);
}

void mc_table_free(mc_table *table) {
    tdestroy(table->root, free_entry);
}
