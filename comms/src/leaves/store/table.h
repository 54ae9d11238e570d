/* The server's keys and values, within a fixed budget of memory. Only its thread uses them. */
#ifndef MC_LEAVES_STORE_TABLE_H
#define MC_LEAVES_STORE_TABLE_H

#include <rt/list.h>

#include <stdint.h>

typedef struct mc_table {
    void *root;
    size_t bytes;
} mc_table;

/* Reference-counted, since it may be replaced while thousands of replies are still sending it. */
typedef struct mc_value {
    unsigned references;
    uint32_t bytes;
    char data[];
} mc_value;

typedef struct mc_entry {
    const char *key;
    mc_value *value; /* or NULL, while there are waiters */
    rt_list waiters;
} mc_entry;

/* NULL if the budget or the memory has run out. */
mc_value *mc_value_new(mc_table *table, uint32_t bytes);
mc_entry *mc_table_enter(mc_table *table, const char *key);

/* NULL is fine. */
void mc_value_release(mc_table *table, mc_value *value);

mc_entry *mc_table_find(mc_table *table, const char *key);

/* Removes the entry if it has neither a value nor waiters. */
void mc_table_tidy(mc_table *table, mc_entry *entry);

/* Nobody else may hold a value. */
void mc_table_free(mc_table *table);

#endif
