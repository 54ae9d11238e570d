#include "core/registry.h"

#include "core/core.h"
#include "memory/alloc.h"
#include "memory/memfd.h"
#include "memory/memlock.h"

#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

typedef struct slot {
    rt_memory *memory;
    uint32_t next_free;
} slot;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t unpinned = PTHREAD_COND_INITIALIZER;
static slot *slots;
static uint32_t slot_count, first_free; /* first_free == slot_count if none is */

static void reset_in_child(void) {
    pthread_mutex_init(&lock, NULL);
    pthread_cond_init(&unpinned, NULL);
    slots = NULL;
    slot_count = first_free = 0;
}

RT_ON_FORK(reset_in_child)

rt_status rt_fail_access(const rt_region *region, uint64_t address, uint64_t bytes, bool write) {
    if (!rt_region_holds(region, address, bytes))
        return rt_fail(RT_OUT_OF_RANGE,
                       "%" PRIu64 " bytes at offset %" PRId64 " lie outside the peer's "
                       "registration of %" PRIu64 " bytes",
                       bytes, (int64_t)(address - region->address), region->bytes);
    return rt_fail(RT_ACCESS_DENIED, "cannot %s memory that the peer registered with %s",
                   write ? "write to" : "read",
                   region->access == RT_ACCESS_LOCAL ? "RT_ACCESS_LOCAL" : "RT_ACCESS_READ_ONLY");
}

static rt_memory *find(const uint64_t key[2]) {
    rt_memory *found = rt_key_slot(key) < slot_count ? slots[rt_key_slot(key)].memory : NULL;
    if (!found || !found->live || ((found->key[0] ^ key[0]) | (found->key[1] ^ key[1])) != 0)
        return NULL;
    return found;
}

bool rt_memory_describe(const uint64_t key[2], rt_region *region) {
    pthread_mutex_lock(&lock);
    const rt_memory *found = find(key);
    if (found)
        *region = found->region;
    pthread_mutex_unlock(&lock);
    return found != NULL;
}

rt_status rt_memory_pin(const uint64_t key[2], uint64_t address, uint64_t bytes, bool write,
                        rt_memory **memory) {
    rt_status status = RT_OK;
    pthread_mutex_lock(&lock);
    rt_memory *found = find(key);
    if (!found)
        status = rt_fail_key();
    else if (!rt_region_allows(&found->region, address, bytes, write))
        status = rt_fail_access(&found->region, address, bytes, write);
    else
        found->pins++;
    pthread_mutex_unlock(&lock);
    *memory = status == RT_OK ? found : NULL;
    return status;
}

rt_memory *rt_memory_pin_key(const uint64_t key[2]) {
    pthread_mutex_lock(&lock);
    rt_memory *found = find(key);
    if (found)
        found->pins++;
    pthread_mutex_unlock(&lock);
    return found;
}

void rt_memory_unpin(rt_memory *memory) {
    pthread_mutex_lock(&lock);
    if (--memory->pins == 0 && !memory->live)
        pthread_cond_broadcast(&unpinned);
    pthread_mutex_unlock(&lock);
}

static rt_status add_slots(void) {
    if (slot_count == RT_SLOTS)
        return rt_fail(RT_OUT_OF_MEMORY,
                       "a process can have %u registrations: register fewer, larger buffers",
                       RT_SLOTS);
    uint32_t count = slot_count ? 2 * slot_count : 64;
    slot *grown = realloc(slots, count * sizeof *grown);
    if (!grown)
        return rt_fail(RT_OUT_OF_MEMORY, "no memory for a registration");
    for (slots = grown; slot_count < count; slot_count++)
        slots[slot_count] = (slot){.next_free = slot_count + 1};
    return RT_OK;
}

static rt_status assign_key(rt_memory *memory) {
    rt_status status = RT_OK;
    while (status == RT_OK && memory->key[0] == 0)
        status = rt_random(memory->key, sizeof memory->key);
    pthread_mutex_lock(&lock);
    if (status == RT_OK && first_free == slot_count)
        status = add_slots();
    if (status == RT_OK) {
        memory->key[1] = memory->key[1] << RT_SLOT_BITS | first_free;
        memory->live = true;
        slots[first_free].memory = memory;
        first_free = slots[first_free].next_free;
    }
    pthread_mutex_unlock(&lock);
    return status;
}

static rt_status check_options(const rt_memory_options *options) {
    if ((unsigned)options->kind > RT_MEMORY_DMABUF)
        return rt_fail(RT_INVALID_ARGUMENT, "rt_memory_options.kind is %d, not an rt_memory_kind",
                       (int)options->kind);
    if ((unsigned)options->access > RT_ACCESS_LOCAL)
        return rt_fail(RT_INVALID_ARGUMENT, "rt_memory_options.access is %d, not an rt_access",
                       (int)options->access);
    if (options->reserved)
        return rt_fail(RT_INVALID_ARGUMENT, "rt_memory_options.reserved must be zero");
    return RT_OK;
}

static rt_status check_buffer(char *buffer, size_t bytes, rt_memory_kind kind) {
    if (bytes == 0)
        return RT_OK;
    if (!buffer || bytes > UINTPTR_MAX - (uintptr_t)buffer)
        return rt_fail(RT_INVALID_ARGUMENT, "cannot register %zu bytes at %s", bytes,
                       buffer ? "an address so high that they wrap around" : "NULL");
    /* MS_ASYNC does nothing but check that the range is mapped. */
    size_t lead = (uintptr_t)buffer % rt_page_bytes();
    if (kind == RT_MEMORY_HOST && msync(buffer - lead, lead + bytes, MS_ASYNC) != 0 &&
        errno == ENOMEM)
        return rt_fail(RT_INVALID_ARGUMENT, "cannot register %zu bytes at %p: not all are mapped",
                       bytes, (void *)buffer);
    return RT_OK;
}

rt_status rt_check_mapped(void *buffer, size_t bytes) {
    return check_buffer(buffer, bytes, RT_MEMORY_HOST);
}

static void **attachment_of(rt_memory *memory, const rt_provider_ops *provider) {
    return &memory->attachments[__builtin_ctz(provider->id)];
}

static void warn_of_relay(void) {
    static atomic_flag has_warned = ATOMIC_FLAG_INIT;
    if (!atomic_flag_test_and_set(&has_warned))
        rt_log(RT_LOG_WARN, "%s; so peers reach that memory without RDMA", rt_last_error());
}

/* Which providers a registration is for, and which of them may fail to pin it. */
typedef struct audience {
    uint32_t providers;
    bool may_relay;
} audience;

static rt_status attach_providers(rt_memory *memory, const rt_memory_options *options,
                                  audience wanted) {
    if (options->kind == RT_MEMORY_DMABUF) {
        memory->dmabuf_offset = options->dmabuf_offset;
        memory->dmabuf_fd = RT_OPEN(fcntl(options->dmabuf_fd, F_DUPFD_CLOEXEC, 0));
        if (memory->dmabuf_fd < 0 && errno == EBADF)
            return rt_fail(RT_INVALID_ARGUMENT, "rt_memory_options.dmabuf_fd, %d, is not open",
                           options->dmabuf_fd);
        if (memory->dmabuf_fd < 0)
            return rt_fail_errno(errno, "cannot keep the dma-buf's descriptor");
    }
    bool reachable = memory->kind == RT_MEMORY_HOST;
    for (size_t i = 0; rt_providers[i]; i++) {
        const rt_provider_ops *provider = rt_providers[i];
        if (!provider->add_memory || !(wanted.providers & provider->id))
            continue;
        void **attachment = attachment_of(memory, provider);
        rt_status status = provider->add_memory(memory, attachment);
        bool is_optional = wanted.may_relay && provider->pack_key;
        if (is_optional && *attachment &&
            (status = rt_memlock_check(memory->region.bytes, 0)) != RT_OK &&
            provider->remove_memory(memory, *attachment) == RT_OK)
            *attachment = NULL;
        if (status != RT_OK && is_optional)
            warn_of_relay();
        else if (status != RT_OK)
            return status;
        reachable |= *attachment != NULL;
    }
    if (!reachable)
        return rt_fail(RT_NOT_SUPPORTED, "no provider here can reach device memory, which needs an "
                                         "RDMA NIC: copy it to host memory, and register that");
    return RT_OK;
}

static rt_status register_for(audience wanted, void *buffer, size_t bytes,
                              const rt_memory_options *options, rt_memory **memory) {
    if (!memory)
        return rt_fail(RT_INVALID_ARGUMENT, "rt_register: memory is NULL");
    *memory = NULL;
    rt_memory_options known;
    rt_status status = rt_copy_options(options, &known, sizeof known, "rt_memory_options");
    if (status == RT_OK)
        status = check_options(&known);
    if (status == RT_OK)
        status = check_buffer(buffer, bytes, known.kind);
    if (status != RT_OK)
        return status;

    rt_memory *made = malloc(sizeof *made);
    if (!made)
        return rt_fail(RT_OUT_OF_MEMORY, "no memory for a registration");
    *made = (rt_memory){.generation = rt_fork_generation,
                        .data = buffer,
                        .region = {(uintptr_t)buffer, bytes, known.access},
                        .kind = known.kind,
                        .is_own = wanted.providers != UINT32_MAX,
                        .dmabuf_fd = -1};
    status = rt_buffers_retain(buffer, bytes);
    if (status == RT_OK && (status = assign_key(made)) != RT_OK)
        rt_buffers_release(buffer, bytes);
    if (status != RT_OK) {
        free(made);
        return status;
    }
    status = attach_providers(made, &known, wanted);
    if (status == RT_OK)
        *memory = made;
    else
        rt_deregister_own(made); /* cannot fail: no peer knows the key */
    return status;
}

rt_status rt_register(void *buffer, size_t bytes, const rt_memory_options *options,
                      rt_memory **memory) {
    return register_for((audience){UINT32_MAX, false}, buffer, bytes, options, memory);
}

rt_status rt_register_or_relay(void *buffer, size_t bytes, rt_access access, rt_memory **memory) {
    rt_memory_options options = {.size = sizeof options, .access = access};
    return register_for((audience){UINT32_MAX, true}, buffer, bytes, &options, memory);
}

rt_status rt_register_if_room(void *buffer, size_t bytes, rt_memory **memory) {
    rt_memory_options options = {.size = sizeof options, .access = RT_ACCESS_READ_ONLY};
    *memory = NULL;
    rt_status status = rt_memlock_check(bytes, bytes);
    if (status == RT_OK)
        status = rt_register(buffer, bytes, &options, memory);
    if (!*memory)
        return status;
    (*memory)->is_weak = true;
    rt_buffers_release(buffer, bytes);
    /* On an old kernel, libibverbs hides pinned pages from children. Shared ones need not be. */
    rt_buffer_info shared;
    if (rt_buffer_find(buffer, bytes, &shared))
        madvise(shared.data, shared.bytes, MADV_DOFORK);
    status = rt_memlock_check(bytes, 0); /* each NIC has counted the bytes anew */
    if (status != RT_OK) {
        rt_deregister_own(*memory);
        *memory = NULL;
    }
    return status;
}

rt_status rt_register_own(const rt_provider_ops *provider, void *buffer, size_t bytes,
                          rt_memory **memory) {
    rt_memory_options options = {.size = sizeof options, .access = RT_ACCESS_READ_ONLY};
    return register_for((audience){provider->id, false}, buffer, bytes, &options, memory);
}

static rt_status check_memory(const rt_memory *memory, const char *function) {
    if (!memory)
        return rt_fail(RT_INVALID_ARGUMENT, "%s: memory is NULL", function);
    return memory->generation == rt_fork_generation ? RT_OK : rt_fail_inherited("registration");
}

rt_status rt_deregister(rt_memory *memory) {
    if (!memory)
        return RT_OK;
    rt_status status = check_memory(memory, "rt_deregister");
    if (status != RT_OK)
        return status;
    if (rt_calls_use_registration(memory))
        return rt_fail(RT_INVALID_ARGUMENT,
                       "rt_deregister: a pending call uses the registration; wait for it first");
    return rt_deregister_own(memory);
}

rt_status rt_deregister_own(rt_memory *memory) {
    rt_status status = RT_OK;
    pthread_mutex_lock(&lock);
    memory->live = false;
    while (memory->pins > 0)
        pthread_cond_wait(&unpinned, &lock);
    pthread_mutex_unlock(&lock);
    rt_keys_revoke(memory);

    for (size_t i = 0; rt_providers[i]; i++) {
        void **attachment = attachment_of(memory, rt_providers[i]);
        rt_status removal =
            *attachment ? rt_providers[i]->remove_memory(memory, *attachment) : RT_OK;
        if (removal == RT_OK)
            *attachment = NULL;
        else
            status = removal;
    }
    if (status != RT_OK)
        return status;

    pthread_mutex_lock(&lock);
    slots[rt_key_slot(memory->key)] = (slot){.next_free = first_free};
    first_free = rt_key_slot(memory->key);
    pthread_mutex_unlock(&lock);
    rt_descriptor_close(&memory->dmabuf_fd);
    if (!memory->is_weak)
        rt_buffers_release(memory->data, memory->region.bytes);
    free(memory);
    return RT_OK;
}

static rt_status check_part(const rt_memory *memory, size_t offset, size_t bytes,
                            const void *output, const char *function) {
    rt_status status = check_memory(memory, function);
    if (status != RT_OK)
        return status;
    if (!output)
        return rt_fail(RT_INVALID_ARGUMENT, "%s: the output is NULL", function);
    if (offset > memory->region.bytes || bytes > memory->region.bytes - offset)
        return rt_fail(RT_OUT_OF_RANGE,
                       "%s: %zu bytes at offset %zu lie outside a registration of %" PRIu64
                       " bytes",
                       function, bytes, offset, memory->region.bytes);
    return RT_OK;
}

rt_status rt_memory_view(rt_memory *memory, size_t offset, size_t bytes, rt_view *view) {
    rt_status status = check_part(memory, offset, bytes, view, "rt_memory_view");
    if (status == RT_OK)
        *view = (rt_view){memory->data ? memory->data + offset : NULL, bytes, memory};
    return status;
}

rt_status rt_memory_remote(rt_memory *memory, size_t offset, size_t bytes, rt_remote *remote) {
    rt_status status = check_part(memory, offset, bytes, remote, "rt_memory_remote");
    if (status == RT_OK)
        *remote =
            (rt_remote){memory->region.address + offset, bytes, {memory->key[0], memory->key[1]}};
    return status;
}

rt_status rt_remote_pack(rt_remote remote, void *packed, size_t capacity) {
    if (!packed || capacity < RT_REMOTE_BYTES)
        return rt_fail(RT_INVALID_ARGUMENT,
                       "rt_remote_pack needs a buffer of %d bytes, and has %zu", RT_REMOTE_BYTES,
                       packed ? capacity : 0);
    uint64_t words[] = {htole64(remote.address), htole64(remote.bytes), htole64(remote.key[0]),
                        htole64(remote.key[1])};
    memcpy(packed, words, sizeof words);
    return RT_OK;
}

rt_status rt_remote_unpack(const void *packed, size_t bytes, rt_remote *remote) {
    if (!packed || !remote)
        return rt_fail(RT_INVALID_ARGUMENT, "rt_remote_unpack: %s is NULL",
                       packed ? "remote" : "packed");
    if (bytes != RT_REMOTE_BYTES)
        return rt_fail(RT_INVALID_ARGUMENT, "a packed rt_remote has %d bytes, not %zu",
                       RT_REMOTE_BYTES, bytes);
    uint64_t words[4];
    memcpy(words, packed, sizeof words);
    *remote =
        (rt_remote){le64toh(words[0]), le64toh(words[1]), {le64toh(words[2]), le64toh(words[3])}};
    return RT_OK;
}
