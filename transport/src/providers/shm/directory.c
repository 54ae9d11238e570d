/* The owner's side of the directory: adding registrations, and revoking them. */
#include "shm.h"

#include <errno.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <time.h>

#define YIELDS_BEFORE_SLEEP 100

static rt_directory *directory_if_used(void) {
    rt_arena *arena;
    return rt_arena_own(&arena) == RT_OK ? atomic_load(&arena->directory) : NULL;
}

rt_status rt_shm_add_memory(rt_memory *memory, void **attachment) {
    if (memory->kind != RT_MEMORY_HOST)
        return RT_OK;
    rt_directory *directory;
    rt_status status = rt_arena_own_directory(&directory);
    if (status != RT_OK)
        return status;
    uint64_t offset = 0;
    rt_arena_find(memory->data, memory->region.bytes, &offset);
    shm_region *entry = &directory->regions[rt_key_slot(memory->key)];
    entry->address = memory->region.address;
    entry->bytes = memory->region.bytes;
    entry->access = memory->region.access;
    entry->arena_offset = offset;
    entry->key[1] = memory->key[1];
    entry->key[0] = memory->key[0];
    *attachment = directory;
    return RT_OK;
}

uint64_t rt_shm_new_pin_tag(pid_t pid) {
    static _Atomic uint64_t connections;
    uint64_t number = 1 + connections++ % ((1U << (SHM_PID_SHIFT - RT_SLOT_BITS)) - 1);
    return (uint64_t)pid << SHM_PID_SHIFT | number << RT_SLOT_BITS;
}

void rt_shm_clear_pins(uint64_t tag) {
    rt_directory *directory = directory_if_used();
    for (size_t i = 0; directory && i < SHM_PINS; i++) {
        uint64_t pin = directory->pins[i];
        if (pin >> RT_SLOT_BITS == tag >> RT_SLOT_BITS)
            atomic_compare_exchange_strong(&directory->pins[i], &pin, 0);
    }
}

/* A listener clears the pins of a peer that hangs up, but the listener may have closed first. */
static bool has_ended(pid_t pid) {
    if (pid == 0)
        return false;
    struct pollfd process = {.fd = rt_pidfd_open(pid), .events = POLLIN};
    if (process.fd < 0)
        return kill(pid, 0) != 0 && errno == ESRCH;
    bool ended = poll(&process, 1, 0) > 0;
    rt_descriptor_close(&process.fd);
    return ended;
}

static bool holds_slot(uint64_t pin, uint32_t slot) {
    return pin != 0 && (pin & (RT_SLOTS - 1)) == slot;
}

static rt_status await_writer(_Atomic uint64_t *entry, uint32_t slot) {
    for (int i = 0; i < YIELDS_BEFORE_SLEEP; i++) {
        if (!holds_slot(*entry, slot))
            return RT_OK;
        sched_yield();
    }
    rt_settings settings;
    rt_status status = rt_settings_load(&settings);
    if (status != RT_OK)
        return status;
    int64_t deadline = rt_deadline(settings.timeout);
    for (uint64_t pin; holds_slot(pin = *entry, slot);) {
        pid_t writer = (pid_t)(pin >> SHM_PID_SHIFT);
        if (has_ended(writer))
            atomic_compare_exchange_strong(entry, &pin, 0);
        else if (rt_now() < deadline)
            nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
        else
            return rt_fail(RT_TIMEOUT,
                           "cannot deregister: process %d has been in the middle of a write to the "
                           "memory for %.3g s. Continue or end it, and call rt_deregister again",
                           writer, settings.timeout);
    }
    return RT_OK;
}

rt_status rt_shm_remove_memory(rt_memory *memory, void *attachment) {
    rt_directory *directory = attachment;
    uint32_t slot = rt_key_slot(memory->key);
    /* A writer pins and then checks the key: so either it sees this store, or we see its pin. */
    directory->regions[slot].key[0] = 0;
    for (size_t i = 0; i < SHM_PINS; i++) {
        rt_status status =
            holds_slot(directory->pins[i], slot) ? await_writer(&directory->pins[i], slot) : RT_OK;
        if (status != RT_OK)
            return status;
    }
    return RT_OK;
}
