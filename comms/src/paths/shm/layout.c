#include "paths/shm/layout.h"

#include "leaves/config/tuning.h"

_Static_assert(sizeof(mc_slot) == MC_CACHE_LINE && sizeof(mc_cell) == MC_CACHE_LINE,
               "one cache line each");
_Static_assert(ATOMIC_LLONG_LOCK_FREE == 2, "atomics must work between processes");

mc_layout mc_shm_layout(int size) {
    const size_t page = 4 * MC_KIB;
    size_t ranks = (size_t)size;
    mc_layout layout;

    layout.header = mc_round_up(sizeof(mc_shared) + ranks * sizeof(mc_shared_rank), page);
    layout.slots = mc_round_up(sizeof(mc_shm_header) + ranks * sizeof(mc_control_block), page);
    size_t spans = mc_round_up(ranks * sizeof(mc_span), MC_CACHE_LINE);
    layout.slot_bytes = mc_round_up(sizeof(mc_slot) + spans + MC_INLINE_BYTES, MC_CACHE_PAIR);

    /* There are fewer groups than ranks. A row of packed blocks has one more than a slot. */
    size_t grouped = size > MC_UNGROUPED_RANKS ? ranks : 0;
    size_t slots = ranks * (MC_SLOTS + (size == 2)); /* see mc_take_slot */
    layout.counters = mc_round_up(layout.slots + slots * layout.slot_bytes, page);
    layout.releases = layout.counters + grouped * MC_SLOTS * sizeof(mc_counter);
    layout.packed = layout.releases + (grouped ? MC_SLOTS * sizeof(mc_release) : 0);
    layout.packed_bytes = grouped * mc_round_up(MC_INLINE_BYTES + MC_PACKED_BYTES, MC_CACHE_PAIR);

    layout.distances = mc_round_up(layout.packed + 2 * layout.packed_bytes, page);
    layout.staging = layout.distances + ranks * sizeof(mc_distance);
    layout.chunk_bytes = (size <= 256 ? 512 : 256) * MC_KIB;

    layout.links = layout.staging + ranks * MC_CHUNKS * layout.chunk_bytes;
    layout.link_cells = size <= 64 ? 64 : MC_BUFFERED_MESSAGES;
    layout.link_ring_bytes = 256 * MC_KIB;
    while (layout.link_ring_bytes * ranks > MC_MIB)
        layout.link_ring_bytes /= 2;
    layout.bounce_bytes = layout.link_ring_bytes / 4 > page ? layout.link_ring_bytes / 4 : 0;
    if (size == 2)
        layout.bounce_bytes = layout.link_ring_bytes;
    /* Long copies are quickest from page to page. */
    layout.link_ring = sizeof(mc_link) + layout.link_cells * sizeof(mc_cell);
    if (layout.bounce_bytes)
        layout.link_ring = mc_round_up(layout.link_ring, page);
    layout.link_bytes =
        layout.link_ring + layout.link_ring_bytes + MC_BOUNCE_BUFFERS * layout.bounce_bytes;

    layout.bytes = layout.header + layout.links + ranks * ranks * layout.link_bytes;
    return layout;
}
