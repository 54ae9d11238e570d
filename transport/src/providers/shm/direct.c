/* One-sided transfers that the calling thread carries out alone, without the transport's lock. A
 * write pins its entry, so that rt_deregister waits for it. A read only checks the key again
 * afterwards, so a stopped reader holds nobody up. */
#include "shm.h"

#include "memory/copy.h"

#include <string.h>

#define ALWAYS_INLINE static inline __attribute__((always_inline))

/* How much moves between checks that the key and the endpoint are still valid. */
#define SLICE_BYTES ((size_t)4 << 20)
#define PINS_PER_LINE 8
#define VECTORS 128
#define PIECES_AHEAD 2

/* A peer's registration, as its key resolved. */
typedef struct target {
    rt_directory *directory;
    const shm_region *entry;
    uint64_t key[2];
    rt_region region;
    uint64_t arena_offset;
    char *mapped; /* its first byte; NULL if only the kernel can reach it */
    _Atomic uint64_t *pin;
} target;

ALWAYS_INLINE bool key_is_valid(const target *found) {
    return found->entry->key[0] == found->key[0];
}

ALWAYS_INLINE rt_status find_entry(shm_client *self, const uint64_t key[2], target *found) {
    rt_directory *directory = atomic_load_explicit(&self->arena->directory, memory_order_acquire);
    if (__builtin_expect(!directory, 0)) {
        rt_directory *mapped;
        rt_status status = rt_arena_map_directory(self->arena, &mapped);
        if (status != RT_OK)
            return status;
        directory = mapped;
    }
    if (!directory || key[0] == 0)
        return rt_fail_key();
    const shm_region *entry = &directory->regions[rt_key_slot(key)];
    if (entry->key[0] != key[0] || entry->key[1] != key[1])
        return rt_fail_key();
    *found = (target){.directory = directory,
                      .entry = entry,
                      .key = {key[0], key[1]},
                      .region = {entry->address, entry->bytes, (rt_access)entry->access},
                      .arena_offset = entry->arena_offset};
    /* Check the key again, since the slot may have been reused while we read it. */
    return key_is_valid(found) ? RT_OK : rt_fail_key();
}

ALWAYS_INLINE rt_status resolve(shm_client *self, const uint64_t key[2], target *found) {
    *found = (target){0};
    rt_status status = find_entry(self, key, found);
    if (status != RT_OK)
        return status;
    if (self->in_process) {
        found->mapped = shm_pointer(found->region.address);
    } else if (found->arena_offset) {
        found->mapped = rt_arena_mapped(self->arena, found->arena_offset, found->region.bytes);
        if (__builtin_expect(!found->mapped, 0)) {
            void *mapped;
            status = rt_arena_map(self->arena, found->arena_offset, found->region.bytes, &mapped);
            found->mapped = mapped;
        }
    }
    return status;
}

ALWAYS_INLINE rt_status check_access(const target *found, uint64_t address, uint64_t bytes,
                                     bool write) {
    if (rt_region_allows(&found->region, address, bytes, write))
        return RT_OK;
    rt_region region = found->region; /* a copy, so that `found` can stay in registers */
    return rt_fail_access(&region, address, bytes, write);
}

/* RT_PENDING if every pin is taken. Within one process reads pin too, since the owner may unmap. */
ALWAYS_INLINE rt_status pin_region(shm_client *self, target *found, bool write) {
    if (!write && !self->in_process)
        return RT_OK;
    /* The stack's address tells threads apart, so that each keeps to a cache line of its own. */
    uint64_t seed = self->pin_tag ^ (uintptr_t)__builtin_frame_address(0) >> 16;
    size_t start = (seed * 0x9e3779b97f4a7c15 >> 48) * PINS_PER_LINE;
    for (size_t i = start; i < start + SHM_PINS; i++) {
        _Atomic uint64_t *pin = &found->directory->pins[i % SHM_PINS];
        uint64_t unused = 0;
        if (!atomic_compare_exchange_strong(pin, &unused, self->pin_tag | rt_key_slot(found->key)))
            continue;
        if (!key_is_valid(found)) {
            atomic_store_explicit(pin, 0, memory_order_release);
            return rt_fail_key();
        }
        found->pin = pin;
        return RT_OK;
    }
    return RT_PENDING;
}

ALWAYS_INLINE rt_status unpin_region(target *found) {
    if (found->pin) {
        atomic_store_explicit(found->pin, 0, memory_order_release);
        return RT_OK;
    }
    /* The copy's loads must come before this check of the key. */
    atomic_thread_fence(memory_order_acquire);
    return key_is_valid(found) ? RT_OK : rt_fail_key();
}

ALWAYS_INLINE char *mapped_at(const target *found, uint64_t address) {
    return found->mapped + (address - found->region.address);
}

static bool has_key(const target *found, const rt_piece *piece) {
    return found->key[0] == piece->remote.key[0] && found->key[1] == piece->remote.key[1];
}

/* So that a bad piece fails the call before any byte moves. */
static rt_status check_pieces(shm_client *self, const rt_transfer *transfer, bool *any_private) {
    target found = {0};
    for (size_t i = 0; i < transfer->count; i++) {
        const rt_piece *piece = &transfer->pieces[i];
        uint64_t span = rt_piece_span(transfer, piece);
        if (span == 0)
            continue;
        rt_status status = RT_OK;
        if (!found.entry || !has_key(&found, piece))
            status = resolve(self, piece->remote.key, &found);
        if (status == RT_OK)
            status = check_access(&found, piece->remote.address, span, transfer->write);
        if (status != RT_OK)
            return transfer->count > 1 ? rt_fail(status, "piece %zu: %s", i, rt_last_error())
                                       : status;
        *any_private |= !found.mapped;
    }
    return RT_OK;
}

/* A transfer under way. */
typedef struct walk {
    const rt_transfer *transfer;
    rt_cursor cursor;
    rt_run run; /* the next to move */
    bool has_run;
    uint64_t slice_start;
} walk;

/* Steps to the next run, and returns whether it belongs to the same slice. */
ALWAYS_INLINE bool advance(walk *at, const target *found) {
    bool has_room = at->cursor.moved - at->slice_start < SLICE_BYTES;
    at->has_run = rt_cursor_next(&at->cursor, at->transfer, SLICE_BYTES, &at->run);
    return at->has_run && has_room && has_key(found, at->run.piece);
}

/* Scattered pieces miss the TLB on both sides; this starts those page walks early. */
ALWAYS_INLINE void look_ahead(const walk *at, const target *found) {
    size_t index = at->cursor.piece + PIECES_AHEAD;
    if (index >= at->transfer->count)
        return;
    const rt_piece *piece = &at->transfer->pieces[index];
    __builtin_prefetch(piece->local.data);
    if (rt_region_holds(&found->region, piece->remote.address, 1))
        __builtin_prefetch(mapped_at(found, piece->remote.address));
    if (index + 4 * PIECES_AHEAD < at->transfer->count)
        __builtin_prefetch(piece + 4 * PIECES_AHEAD);
}

static void copy_slice(walk *at, const target *found) {
    bool write = at->transfer->write, streams = rt_outgrows_cache(at->transfer->bytes);
    for (bool more = true; more;) {
        char *local = at->run.local, *remote = mapped_at(found, at->run.remote);
        size_t bytes = at->run.bytes;
        more = advance(at, found);
        look_ahead(at, found);
        const char *next = NULL;
        if (more)
            next = write ? at->run.local : mapped_at(found, at->run.remote);
        if (streams)
            rt_stream(write ? remote : local, write ? local : remote, bytes, next);
        else
            memmove(write ? remote : local, write ? local : remote, bytes);
    }
    if (streams)
        rt_stream_fence();
}

/* The kernel pins the pages of each remote vector apart, which for 16 KiB takes half as long as the
 * copy. So runs that are neighbours at the peer share one, and leave their own empty. */
static rt_status move_private_slice(shm_client *self, walk *at, const target *found) {
    struct iovec local[1 + VECTORS], remote[1 + VECTORS];
    size_t count = 0, last = 0;
    do {
        count++;
        local[count] = (struct iovec){at->run.local, at->run.bytes};
        remote[count] = (struct iovec){shm_pointer(at->run.remote), 0};
        if (!last || (uintptr_t)remote[last].iov_base + remote[last].iov_len != at->run.remote)
            last = count;
        remote[last].iov_len += at->run.bytes;
    } while (advance(at, found) && count < VECTORS);
    rt_status status = rt_shm_move_private(self, local, remote, count, at->transfer->write);
    /* To the kernel, a process whose main thread has ended looks gone. Its service thread
     * still answers then. */
    return status == RT_NOT_SUPPORTED || status == RT_PEER_FAILED ? RT_PENDING : status;
}

static rt_status move_slice(shm_client *self, walk *at) {
    target found;
    rt_status status = resolve(self, at->run.piece->remote.key, &found);
    if (status == RT_OK)
        status = pin_region(self, &found, at->transfer->write);
    if (status != RT_OK)
        return status;
    at->slice_start = at->cursor.moved - at->run.bytes;
    if (found.mapped)
        copy_slice(at, &found);
    else
        status = move_private_slice(self, at, &found);
    /* If the key was revoked, report that, and not the unmapped pages that it led to. */
    rt_status validity = unpin_region(&found);
    return validity != RT_OK ? validity : status;
}

__attribute__((noinline)) static rt_status move_in_slices(rt_endpoint *endpoint,
                                                          const rt_transfer *transfer) {
    shm_client *self = shm_client_of(endpoint);
    bool any_private = false;
    rt_status status = check_pieces(self, transfer, &any_private);
    if (status != RT_OK)
        return status;
    if (any_private && atomic_load_explicit(&self->refused[transfer->write], memory_order_relaxed))
        return RT_PENDING;
    walk at = {.transfer = transfer};
    at.has_run = rt_cursor_next(&at.cursor, transfer, SLICE_BYTES, &at.run);
    while (status == RT_OK && at.has_run) {
        status = move_slice(self, &at);
        if (status == RT_OK && at.has_run)
            status = rt_endpoint_status(endpoint);
    }
    if (status == RT_OK)
        rt_count_shm(transfer->write, transfer->bytes);
    return status;
}

rt_status rt_shm_try_transfer(rt_endpoint *endpoint, const rt_transfer *transfer) {
    shm_client *self = shm_client_of(endpoint);
    if (transfer->count > 1 || transfer->box || transfer->bytes > SLICE_BYTES)
        return move_in_slices(endpoint, transfer);
    const rt_piece *piece = transfer->pieces;
    target found;
    rt_status status = resolve(self, piece->remote.key, &found);
    if (status != RT_OK)
        return status;
    if (!found.mapped)
        return move_in_slices(endpoint, transfer);
    status = check_access(&found, piece->remote.address, transfer->bytes, transfer->write);
    if (status == RT_OK)
        status = pin_region(self, &found, transfer->write);
    if (status != RT_OK)
        return status;
    char *local = piece->local.data, *remote = mapped_at(&found, piece->remote.address);
    memmove(transfer->write ? remote : local, transfer->write ? local : remote, transfer->bytes);
    rt_count_shm(transfer->write, transfer->bytes);
    return unpin_region(&found);
}

rt_status rt_shm_map(rt_endpoint *endpoint, const rt_remote *remote, void **pointer) {
    target found;
    rt_status status = resolve(shm_client_of(endpoint), remote->key, &found);
    if (status == RT_OK)
        status = check_access(&found, remote->address, remote->bytes, false);
    if (status != RT_OK)
        return status;
    if (!found.arena_offset)
        return rt_fail(RT_NOT_SUPPORTED, "rt_map needs memory that the peer got from rt_alloc: use "
                                         "rt_read and rt_write for any other");
    *pointer = mapped_at(&found, remote->address);
    return RT_OK;
}
