/* A hash table of registration keys, whose entries live inside their items. */
#ifndef RT_UCX_KEYS_H
#define RT_UCX_KEYS_H

#include "core/registry.h"

#define UCX_BUCKETS 256

typedef struct ucx_key {
    rt_list node;
    uint64_t words[2];
} ucx_key;

typedef struct ucx_keys {
    rt_list buckets[UCX_BUCKETS];
} ucx_keys;

static inline void ucx_keys_init(ucx_keys *keys) {
    for (size_t i = 0; i < UCX_BUCKETS; i++)
        rt_list_init(&keys->buckets[i]);
}

static inline void ucx_keys_add(ucx_keys *keys, ucx_key *entry, const uint64_t key[2]) {
    entry->words[0] = key[0];
    entry->words[1] = key[1];
    rt_list_append(&keys->buckets[rt_key_slot(key) % UCX_BUCKETS], &entry->node);
}

static inline ucx_key *ucx_keys_find(ucx_keys *keys, const uint64_t key[2]) {
    RT_EACH(node, &keys->buckets[rt_key_slot(key) % UCX_BUCKETS]) {
        ucx_key *entry = RT_CONTAINER(node, ucx_key, node);
        if (entry->words[0] == key[0] && entry->words[1] == key[1])
            return entry;
    }
    return NULL;
}

#endif
