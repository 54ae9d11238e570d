/* An endpoint's cache of rkeys. It asks the peer for the NICs' keys to a registration at first
 * use. */
#include "verbs.h"

#include <stdlib.h>
#include <string.h>

#define MAX_UNANSWERED 32
#define MAX_ENTRIES 16384

struct verbs_rkey_entry {
    verbs_rkey_entry *next;
    verbs_access asked;
    rt_status status; /* RT_PENDING until answered */
    char *reason;     /* of a refusal, which holds only for `asked`, and only once */
    verbs_keys keys;
};

/* The link that points to the key's entry, or to where it would be. */
static verbs_rkey_entry **find(verbs_rkey_cache *rkey_cache, const uint64_t key[2]) {
    verbs_rkey_entry **place =
        &rkey_cache->buckets[(key[0] ^ key[1]) & (rkey_cache->bucket_count - 1)];
    while (*place && memcmp((*place)->asked.key, key, sizeof(uint64_t[2])) != 0)
        place = &(*place)->next;
    return place;
}

static verbs_rkey_entry *lookup(verbs_rkey_cache *rkey_cache, const uint64_t key[2]) {
    return rkey_cache->count > 0 ? *find(rkey_cache, key) : NULL;
}

static void drop(verbs_rkey_cache *rkey_cache, verbs_rkey_entry **place) {
    verbs_rkey_entry *entry = *place;
    *place = entry->next;
    rkey_cache->count--;
    free(entry->reason);
    free(entry);
}

static bool make_room(verbs_rkey_cache *rkey_cache) {
    if (rkey_cache->count < rkey_cache->bucket_count)
        return true;
    verbs_rkey_cache larger = *rkey_cache;
    larger.bucket_count = rkey_cache->bucket_count ? 4 * rkey_cache->bucket_count : 16;
    larger.buckets = calloc(larger.bucket_count, sizeof(verbs_rkey_entry *));
    if (!larger.buckets)
        return false;
    for (size_t i = 0; i < rkey_cache->bucket_count; i++) {
        for (verbs_rkey_entry *entry = rkey_cache->buckets[i], *next; entry; entry = next) {
            next = entry->next;
            entry->next = NULL;
            *find(&larger, entry->asked.key) = entry;
        }
    }
    free(rkey_cache->buckets);
    *rkey_cache = larger;
    return true;
}

static verbs_access access_of(const rt_transfer *transfer, const rt_piece *piece) {
    return (verbs_access){.key = {piece->remote.key[0], piece->remote.key[1]},
                          .address = piece->remote.address,
                          .bytes = rt_piece_span(transfer, piece),
                          .write = transfer->write};
}

/* Returns RT_PENDING, whether it asked or has to wait its turn. */
static rt_status ask(verbs_endpoint *endpoint, verbs_access access) {
    verbs_rkey_cache *rkey_cache = &endpoint->rkey_cache;
    if (rkey_cache->unanswered == MAX_UNANSWERED)
        return RT_PENDING;
    verbs_rkey_entry *entry = make_room(rkey_cache) ? malloc(sizeof *entry) : NULL;
    if (!entry)
        return rt_fail(RT_OUT_OF_MEMORY, "no memory for a peer's key");
    *entry = (verbs_rkey_entry){.asked = access, .status = RT_PENDING};
    *find(rkey_cache, access.key) = entry;
    rkey_cache->count++;
    rkey_cache->unanswered++;
    rt_verbs_ask(endpoint, &(verbs_packet){.kind = VERBS_ASK_KEYS, .access = access});
    return RT_PENDING;
}

rt_status rt_verbs_keys_for(verbs_endpoint *endpoint, const rt_transfer *transfer,
                            const rt_piece *piece, const verbs_keys **keys) {
    verbs_access access = access_of(transfer, piece);
    verbs_rkey_entry *entry = lookup(&endpoint->rkey_cache, access.key);
    if (!entry)
        return ask(endpoint, access);
    if (entry->status == RT_PENDING)
        return RT_PENDING;
    if (entry->status == RT_OK) {
        /* The peer's NIC checks too, but its refusal would destroy the queue pair. */
        rt_region region = {entry->keys.address, entry->keys.bytes, (rt_access)entry->keys.access};
        *keys = &entry->keys;
        return rt_region_allows(&region, access.address, access.bytes, transfer->write)
                   ? RT_OK
                   : rt_fail_access(&region, access.address, access.bytes, transfer->write);
    }
    bool applies = entry->asked.address == access.address && entry->asked.bytes == access.bytes &&
                   entry->asked.write == access.write;
    rt_status status =
        rt_fail(entry->status, "%s", entry->reason ? entry->reason : rt_status_name(entry->status));
    rt_verbs_keys_forget(&endpoint->rkey_cache, access.key);
    return applies ? status : ask(endpoint, access);
}

bool rt_verbs_keys_prefetch(verbs_endpoint *endpoint, const rt_transfer *transfer,
                            const rt_piece *piece) {
    if (endpoint->rkey_cache.unanswered == MAX_UNANSWERED)
        return false;
    if (rt_piece_span(transfer, piece) > 0 && !lookup(&endpoint->rkey_cache, piece->remote.key))
        ask(endpoint, access_of(transfer, piece));
    return true;
}

rt_status rt_verbs_keys_answered(verbs_endpoint *endpoint, const verbs_packet *answer) {
    verbs_rkey_entry *entry = lookup(&endpoint->rkey_cache, answer->access.key);
    if (!entry || entry->status != RT_PENDING)
        return rt_verbs_fail_protocol();
    endpoint->rkey_cache.unanswered--;
    entry->status = (rt_status)answer->status;
    entry->keys = answer->keys;
    if (entry->status != RT_OK)
        entry->reason = strdup(answer->reason);
    return RT_OK;
}

void rt_verbs_keys_forget(verbs_rkey_cache *rkey_cache, const uint64_t key[2]) {
    const verbs_rkey_entry *entry = lookup(rkey_cache, key);
    if (entry && entry->status != RT_PENDING)
        drop(rkey_cache, find(rkey_cache, key));
}

/* Nobody says when a key goes stale, so the whole cache is dropped when it is full. */
void rt_verbs_rkey_cache_trim(verbs_rkey_cache *rkey_cache) {
    if (rkey_cache->count > MAX_ENTRIES && rkey_cache->unanswered == 0)
        rt_verbs_rkey_cache_free(rkey_cache);
}

void rt_verbs_rkey_cache_free(verbs_rkey_cache *rkey_cache) {
    for (size_t i = 0; i < rkey_cache->bucket_count; i++)
        while (rkey_cache->buckets[i])
            drop(rkey_cache, &rkey_cache->buckets[i]);
    free(rkey_cache->buckets);
    *rkey_cache = (verbs_rkey_cache){0};
}
