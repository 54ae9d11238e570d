/* The process's registrations, as providers see them.
 *
 * A key is 109 random bits and the number of a slot; key[0] is never zero. It is all that a peer
 * learns. A provider whose hardware has keys of its own keeps those in its attachment, gives them
 * out in `pack_key`, and withdraws them in `remove_memory`. */
#ifndef RT_REGISTRY_H
#define RT_REGISTRY_H

#include "core/provider.h"

#define RT_SLOT_BITS 19
#define RT_SLOTS (1U << RT_SLOT_BITS)

static inline uint32_t rt_key_slot(const uint64_t key[2]) {
    return (uint32_t)key[1] & (RT_SLOTS - 1);
}

/* What a key gives access to. */
typedef struct rt_region {
    uint64_t address;
    uint64_t bytes;
    rt_access access;
} rt_region;

struct rt_memory {
    unsigned generation;
    char *data;
    rt_region region;
    uint64_t key[2];
    rt_memory_kind kind;
    int dmabuf_fd; /* our own duplicate, or -1 */
    uint64_t dmabuf_offset;

    /* The registry's own. */
    void *attachments[RT_MAX_PROVIDERS];
    _Atomic size_t grants; /* connections that hold the hardware's key */
    unsigned pins;
    bool live;
    bool is_weak; /* it is not counted against the buffers from rt_alloc that it covers */
    bool is_own;  /* the core's, and so in use for as long as any peer needs it */
};

/* What the provider's `add_memory` set, or NULL. Device memory is refused unless some provider
 * attaches to it. */
static inline void *rt_memory_attachment(const rt_memory *memory, rt_provider provider) {
    return memory->attachments[__builtin_ctz(provider)];
}

static inline bool rt_region_holds(const rt_region *region, uint64_t address, uint64_t bytes) {
    uint64_t within = address - region->address;
    return within <= region->bytes && bytes <= region->bytes - within;
}

static inline bool rt_region_allows(const rt_region *region, uint64_t address, uint64_t bytes,
                                    bool write) {
    return rt_region_holds(region, address, bytes) &&
           region->access <= (write ? RT_ACCESS_READ_WRITE : RT_ACCESS_READ_ONLY);
}

/* The errors for an access that rt_region_allows refused, and for a key that names nothing. */
rt_status rt_fail_access(const rt_region *region, uint64_t address, uint64_t bytes, bool write)
    __attribute__((cold));

static inline rt_status rt_fail_key(void) {
    rt_fail(RT_ACCESS_DENIED, "the peer has no registration with this key: it has deregistered the "
                              "memory, or the key is another process's");
    return RT_ACCESS_DENIED;
}

/* Checks a peer's access, and holds off rt_deregister until rt_memory_unpin. Pin around one copy or
 * one non-blocking system call, and never while waiting for the peer, which may be stopped. */
rt_status rt_memory_pin(const uint64_t key[2], uint64_t address, uint64_t bytes, bool write,
                        rt_memory **memory);
void rt_memory_unpin(rt_memory *memory);

/* Pins whatever the key names, if anything. */
rt_memory *rt_memory_pin_key(const uint64_t key[2]);

/* Memory of the core's own, which peers may read through one provider. These work under a
 * transport's lock. The second needs every connection that had the key to have ended. */
rt_status rt_register_own(const rt_provider_ops *provider, void *buffer, size_t bytes,
                          rt_memory **memory);
rt_status rt_deregister_own(rt_memory *memory);

/* What a key allows, so that a refused peer can be told why. False if it names nothing. */
bool rt_memory_describe(const uint64_t key[2], rt_region *region);

#endif
