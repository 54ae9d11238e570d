/* This process's arena, and the segregated-fit allocator that carves it. */
#include <rt/host.h>
#include <rt/list.h>
#include <rt/settings.h>

#include "memory/alloc.h"
#include "memory/arena.h"
#include "memory/memfd.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sysinfo.h>

#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23
#endif
#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25
#endif

/* A core dump would allocate a hole's pages, so holes are left out of it. But that splits the
 * extent's mapping, and a process has only about 65,000 mappings. So it is done only for this many
 * holes, each of a huge page or more, and for the rest of a new extent. */
#define MAX_UNDUMPED_HOLES 256

/* Holes are listed by size, in 2^CLASS_BITS classes for each power of two. */
#define CLASS_BITS 3
#define CLASSES (64 << CLASS_BITS)
#define MAX_TRIES_IN_CLASS 8

typedef enum block_state {
    HOLE,
    UNDUMPED_HOLE,
    SHARED_BUFFER,
    PRIVATE_BUFFER /* see rt_private_on_fork */
} block_state;

/* A buffer, or a hole between buffers. */
typedef struct block {
    rt_list node;      /* in `blocks` */
    rt_list hole_node; /* in its class */
    block_state state;
    uint64_t offset, bytes;
    size_t registrations;
    void (*on_free)(void *context);
    void *context;
} block;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static rt_arena arena = {.fd = -1};
static _Atomic unsigned extent_limit; /* no extent from here on exists */
static rt_list holes[CLASSES];        /* valid once there is an extent */
static void *buffers;                 /* a search tree, by offset */
static uint64_t allocated_bytes;
static size_t undumped_holes;

/* Extent by extent, and by offset within each. A forked child reads it, so changes to it and to its
 * blocks' places and states also take rt_fork_lock. */
static rt_list blocks = {&blocks, &blocks};

/* The extents of this process's ancestors, whose buffers are not ours to free. */
static struct {
    uintptr_t start;
    uint64_t bytes;
} inherited[8 * RT_EXTENTS];
static size_t inherited_count;

static char *data_of(const block *any) {
    return rt_arena_mapped(&arena, any->offset, 1);
}

/* The block at `node`, if that lies in the same extent as `beside`; otherwise NULL. */
static block *neighbour(const block *beside, rt_list *node) {
    block *other = node == &blocks ? NULL : RT_CONTAINER(node, block, node);
    return other && rt_extent_of(other->offset) == rt_extent_of(beside->offset) ? other : NULL;
}

/* One mapping serves a run of private buffers and the holes between them. */
static void unshare_private_buffers(void) {
    for (rt_list *node = blocks.next; node != &blocks; node = node->next) {
        const block *first = RT_CONTAINER(node, block, node), *last = first;
        if (first->state != PRIVATE_BUFFER)
            continue;
        for (const block *at = first; at && (at->state == PRIVATE_BUFFER || at->state == HOLE);
             at = neighbour(at, at->node.next))
            last = at->state == PRIVATE_BUFFER ? at : last;
        size_t bytes = last->offset + last->bytes - first->offset;
        if (mmap(data_of(first), bytes, PROT_READ | PROT_WRITE,
                 MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE, arena.fd,
                 (off_t)first->offset) == MAP_FAILED)
            /* So the child crashes, and cannot corrupt the parent. */
            mprotect(data_of(first), bytes, PROT_READ);
        node = last->node.next->previous;
    }
}

static void reset_in_child(void) {
    unshare_private_buffers();
    for (unsigned extent = 0; extent < RT_EXTENTS; extent++) {
        char *base = atomic_exchange(&arena.extents[extent], NULL);
        if (base && inherited_count < sizeof inherited / sizeof *inherited) {
            inherited[inherited_count].start = (uintptr_t)base;
            inherited[inherited_count++].bytes = rt_extent_bytes(extent);
        }
    }
    pthread_mutex_init(&lock, NULL);
    arena.fd = -1;
    arena.area = NULL;
    arena.directory = NULL;
    extent_limit = 0;
    rt_list_init(&blocks);
    buffers = NULL;
    allocated_bytes = undumped_holes = 0;
}

RT_ON_FORK(reset_in_child)

static rt_status grow_arena(uint64_t bytes) {
    rt_status status = arena.fd < 0 ? rt_memfd_create("meshcomms-arena", &arena.fd) : RT_OK;
    return status == RT_OK ? rt_memfd_grow(arena.fd, bytes) : status;
}

rt_status rt_arena_own(rt_arena **own) {
    pthread_mutex_lock(&lock);
    rt_status status = grow_arena(0);
    pthread_mutex_unlock(&lock);
    *own = &arena;
    return status;
}

rt_status rt_own_area(void **area) {
    pthread_mutex_lock(&lock);
    rt_status status = grow_arena(RT_AREA_BYTES);
    pthread_mutex_unlock(&lock);
    return status == RT_OK ? rt_arena_map_area(&arena, area) : status;
}

rt_status rt_arena_own_directory(rt_directory **directory) {
    pthread_mutex_lock(&lock);
    rt_status status = grow_arena(RT_DIRECTORY_BYTES);
    pthread_mutex_unlock(&lock);
    return status == RT_OK ? rt_arena_map_directory(&arena, directory) : status;
}

bool rt_arena_find(const void *data, size_t bytes, uint64_t *offset) {
    unsigned limit = atomic_load_explicit(&extent_limit, memory_order_acquire);
    for (unsigned extent = 0; extent < limit; extent++) {
        char *base = atomic_load_explicit(&arena.extents[extent], memory_order_relaxed);
        uint64_t within = (uintptr_t)data - (uintptr_t)base, size = rt_extent_bytes(extent);
        if (base && within < size && bytes <= size - within) {
            *offset = size + within;
            return true;
        }
    }
    return false;
}

/* Blocks that overlap are equal, so a search for one byte finds the buffer that holds it. */
static int compare_offsets(const void *left, const void *right) {
    const block *a = left, *b = right;
    return (a->offset >= b->offset + b->bytes) - (b->offset >= a->offset + a->bytes);
}

static unsigned class_of(uint64_t bytes) {
    unsigned power = 63U - (unsigned)__builtin_clzll(bytes);
    return ((power - 1) << CLASS_BITS) + (unsigned)(bytes >> (power - CLASS_BITS));
}

static void list_hole(block *hole) {
    rt_list_append(holes[class_of(hole->bytes)].next, &hole->hole_node);
    undumped_holes += hole->state == UNDUMPED_HOLE;
}

static void unlist_hole(block *hole) {
    rt_list_remove(&hole->hole_node);
    undumped_holes -= hole->state == UNDUMPED_HOLE;
}

static void absorb(block *hole, block *other) {
    if (!other || (other->state != HOLE && other->state != UNDUMPED_HOLE))
        return;
    unlist_hole(other);
    if (other->state == UNDUMPED_HOLE)
        hole->state = UNDUMPED_HOLE;
    hole->offset = other->offset < hole->offset ? other->offset : hole->offset;
    hole->bytes += other->bytes;
    rt_list_remove(&other->node);
    free(other);
}

static void make_hole(block *freed) {
    rt_fork_lock();
    freed->state = HOLE;
    absorb(freed, neighbour(freed, freed->node.previous));
    absorb(freed, neighbour(freed, freed->node.next));
    if (freed->bytes >= RT_HUGE_PAGE && undumped_holes < MAX_UNDUMPED_HOLES)
        freed->state = UNDUMPED_HOLE;
    rt_fork_unlock();
    if (freed->state == UNDUMPED_HOLE)
        madvise(data_of(freed), freed->bytes, MADV_DONTDUMP);
    list_hole(freed);
}

static rt_status fail_bookkeeping(void) {
    return rt_fail(RT_OUT_OF_MEMORY, "no memory to keep track of a shared buffer");
}

static rt_status add_extent(uint64_t min_bytes) {
    unsigned extent = 0;
    while (extent < RT_EXTENTS && (arena.extents[extent] || rt_extent_bytes(extent) < min_bytes))
        extent++;
    if (extent == RT_EXTENTS)
        return rt_fail(RT_OUT_OF_MEMORY, "the arena has no room for %" PRIu64 " bytes", min_bytes);
    block *hole = malloc(sizeof *hole);
    if (!hole)
        return fail_bookkeeping();
    *hole = (block){.state = UNDUMPED_HOLE,
                    .offset = rt_extent_bytes(extent),
                    .bytes = rt_extent_bytes(extent)};
    void *data;
    rt_status status = grow_arena(hole->offset + hole->bytes);
    if (status == RT_OK)
        status = rt_arena_map(&arena, hole->offset, hole->bytes, &data);
    if (status != RT_OK) {
        free(hole);
        return status;
    }
    for (unsigned size_class = 0; !extent_limit && size_class < CLASSES; size_class++)
        rt_list_init(&holes[size_class]);
    if (extent >= extent_limit)
        extent_limit = extent + 1;
    rt_fork_lock();
    rt_list_append(&blocks, &hole->node);
    rt_fork_unlock();
    list_hole(hole);
    return RT_OK;
}

/* Sets the buffer's offset, and returns the hole that holds it: about the smallest that can. */
static block *find_hole(block *buffer) {
    uint64_t alignment = buffer->bytes >= RT_HUGE_PAGE ? RT_HUGE_PAGE : 1;
    for (unsigned size_class = class_of(buffer->bytes); extent_limit && size_class < CLASSES;
         size_class++) {
        rt_list *node = holes[size_class].next;
        for (int tries = 0; tries < MAX_TRIES_IN_CLASS && node != &holes[size_class]; tries++) {
            block *hole = RT_CONTAINER(node, block, hole_node);
            buffer->offset = rt_round_up(hole->offset, alignment);
            if (buffer->offset + buffer->bytes <= hole->offset + hole->bytes)
                return hole;
            node = node->next;
        }
    }
    return NULL;
}

/* Lists what is left of a hole beside `buffer`, or frees it if that is nothing. */
static void keep_hole(block *hole, rt_list *before) {
    if (hole->bytes == 0) {
        free(hole);
        return;
    }
    rt_list_append(before, &hole->node);
    list_hole(hole);
}

static rt_status carve(block *buffer) {
    block *hole;
    while (!(hole = find_hole(buffer))) {
        rt_status status = add_extent(buffer->bytes);
        if (status != RT_OK)
            return status;
    }
    block *rest = malloc(sizeof *rest);
    if (!rest || !tsearch(buffer, &buffers, compare_offsets)) {
        free(rest);
        return fail_bookkeeping();
    }
    uint64_t end = buffer->offset + buffer->bytes;
    *rest = (block){.state = hole->state, .offset = end, .bytes = hole->offset + hole->bytes - end};
    /* With the gap that alignment leaves, so that there are no more undumped holes than before. */
    if (hole->state == UNDUMPED_HOLE)
        madvise(data_of(hole), end - hole->offset, MADV_DODUMP);
    unlist_hole(hole);
    rt_fork_lock();
    rt_list_append(&hole->node, &buffer->node);
    rt_list_remove(&hole->node);
    hole->state = HOLE;
    hole->bytes = buffer->offset - hole->offset;
    keep_hole(hole, &buffer->node);
    keep_hole(rest, buffer->node.next);
    rt_fork_unlock();
    allocated_bytes += buffer->bytes;
    return RT_OK;
}

/* Shared memory is charged only as its pages are touched, so too large a request would end in the
 * OOM killer instead of failing. */
static rt_status check_physical_memory(size_t bytes) {
    struct sysinfo machine;
    uint64_t total = sysinfo(&machine) == 0 ? (uint64_t)machine.totalram * machine.mem_unit
                                            : rt_extent_bytes(RT_EXTENTS - 1);
    if (bytes <= total && allocated_bytes + bytes <= total)
        return RT_OK;
    return rt_fail(RT_OUT_OF_MEMORY,
                   "cannot allocate %zu bytes: the machine has %" PRIu64 " MiB, of which this "
                   "process has allocated %" PRIu64,
                   bytes, total >> 20, allocated_bytes >> 20);
}

static rt_status reserve(size_t bytes, uint64_t *offset) {
    rt_status status = check_physical_memory(bytes);
    if (status != RT_OK)
        return status;
    block *buffer = malloc(sizeof *buffer);
    if (!buffer)
        return fail_bookkeeping();
    *buffer = (block){.state = SHARED_BUFFER, .bytes = rt_round_up(bytes, rt_page_bytes())};
    status = carve(buffer);
    if (status == RT_OK)
        *offset = buffer->offset; /* NOLINT(clang-analyzer-unix.Malloc): the tree holds it */
    else
        free(buffer);
    return status;
}

/* MADV_COLLAPSE needs one page to start from, and zeroes the rest itself: far faster than
 * collapsing pages that all exist. */
static bool make_huge_pages(char *data, uint64_t offset, size_t bytes) {
    size_t whole = bytes & ~(RT_HUGE_PAGE - 1);
    for (size_t at = 0; at < whole; at += RT_HUGE_PAGE)
        if (fallocate(arena.fd, 0, (off_t)(offset + at), 1) != 0)
            return false;
    return whole == 0 || madvise(data, whole, MADV_COLLAPSE) == 0;
}

static rt_status populate(char *data, uint64_t offset, size_t bytes) {
    if (madvise(data, bytes, MADV_POPULATE_WRITE) == 0)
        return RT_OK;
    /* Older kernels lack that advice. A signal undoes a whole fallocate, hence the short steps. */
    for (size_t at = 0; at < bytes;) {
        size_t step = bytes - at < RT_HUGE_PAGE ? bytes - at : RT_HUGE_PAGE;
        if (fallocate(arena.fd, 0, (off_t)(offset + at), (off_t)step) == 0)
            at += step;
        else if (errno != EINTR)
            return rt_fail_errno(errno, "cannot allocate %zu bytes of shared memory", bytes);
    }
    return RT_OK;
}

rt_status rt_alloc(size_t bytes, void **buffer) {
    if (!buffer)
        return rt_fail(RT_INVALID_ARGUMENT, "rt_alloc: buffer is NULL");
    *buffer = NULL;
    if (bytes == 0)
        return RT_OK;
    rt_settings settings;
    rt_status status = rt_settings_load(&settings);
    if (status != RT_OK)
        return status;
    uint64_t offset = 0;
    pthread_mutex_lock(&lock);
    status = reserve(bytes, &offset);
    pthread_mutex_unlock(&lock);
    if (status != RT_OK)
        return status;

    bytes = rt_round_up(bytes, rt_page_bytes());
    char *data = rt_arena_mapped(&arena, offset, bytes);
    if (settings.huge_pages != RT_SWITCH_OFF && !make_huge_pages(data, offset, bytes))
        rt_log(
            settings.huge_pages == RT_SWITCH_ON ? RT_LOG_WARN : RT_LOG_DEBUG,
            "a buffer of %zu bytes lacks huge pages, which need Linux 6.1 and unfragmented memory",
            bytes);
    status = populate(data, offset, bytes);
    if (status == RT_OK)
        *buffer = data;
    else
        rt_buffer_free(data, NULL);
    return status;
}

/* The buffer that holds this byte, or NULL. The caller holds the lock. */
static block *find_buffer(const char *byte) {
    block wanted = {.bytes = 1};
    block **entry =
        rt_arena_find(byte, 1, &wanted.offset) ? tfind(&wanted, &buffers, compare_offsets) : NULL;
    return entry ? *entry : NULL;
}

static block *find_buffer_at(const char *start) {
    block *found = find_buffer(start);
    return found && data_of(found) == start ? found : NULL;
}

bool rt_buffer_find(const void *data, size_t bytes, rt_buffer_info *info) {
    uint64_t offset;
    if (!rt_arena_find(data, bytes, &offset))
        return false;
    pthread_mutex_lock(&lock);
    const block *found = find_buffer(data);
    bool holds_all = found && offset + bytes <= found->offset + found->bytes;
    if (holds_all)
        *info = (rt_buffer_info){data_of(found), found->bytes, found->on_free != NULL};
    pthread_mutex_unlock(&lock);
    return holds_all;
}

void rt_buffer_watch(void *buffer, void (*on_free)(void *context), void *context) {
    pthread_mutex_lock(&lock);
    block *found = find_buffer_at(buffer);
    if (found) {
        found->on_free = on_free;
        found->context = context;
    }
    pthread_mutex_unlock(&lock);
}

/* Stops at the first byte that lies in no buffer, and returns whether there was none. */
static bool add_registrations(const char *data, size_t bytes, int change) {
    for (const char *at = data; at < data + bytes;) {
        block *buffer = find_buffer(at);
        if (!buffer)
            return false;
        buffer->registrations += (size_t)change;
        at = data_of(buffer) + buffer->bytes;
    }
    return true;
}

rt_status rt_buffers_retain(const void *data, size_t bytes) {
    uint64_t offset;
    if (!rt_arena_find(data, 1, &offset))
        return RT_OK;
    pthread_mutex_lock(&lock);
    bool is_allocated = add_registrations(data, bytes, 1);
    if (!is_allocated)
        add_registrations(data, bytes, -1);
    pthread_mutex_unlock(&lock);
    if (is_allocated)
        return RT_OK;
    return rt_fail(RT_INVALID_ARGUMENT,
                   "cannot register %zu bytes at %p: the buffer is shorter, or has been freed",
                   bytes, data);
}

void rt_buffers_release(const void *data, size_t bytes) {
    uint64_t offset;
    if (!rt_arena_find(data, 1, &offset))
        return;
    pthread_mutex_lock(&lock);
    add_registrations(data, bytes, -1);
    pthread_mutex_unlock(&lock);
}

static bool is_inherited(const void *data) {
    for (size_t i = 0; i < inherited_count; i++)
        if ((uintptr_t)data - inherited[i].start < inherited[i].bytes)
            return true;
    return false;
}

static rt_status fail_unknown(const char *action, const void *buffer) {
    return rt_fail(RT_INVALID_ARGUMENT,
                   "cannot %s %p: the library did not allocate it, or has freed it already", action,
                   buffer);
}

rt_status rt_private_on_fork(void *buffer) {
    pthread_mutex_lock(&lock);
    block *found = find_buffer_at(buffer);
    if (found) {
        rt_fork_lock();
        found->state = PRIVATE_BUFFER;
        rt_fork_unlock();
    }
    pthread_mutex_unlock(&lock);
    return found || !buffer ? RT_OK : fail_unknown("keep forks from", buffer);
}

static rt_status check_unused(const void *buffer, rt_free_guard guard) {
    pthread_mutex_lock(&lock);
    const block *found = find_buffer_at(buffer);
    size_t bytes = found ? found->bytes : 0, registrations = found ? found->registrations : 0;
    pthread_mutex_unlock(&lock);
    if (!found)
        return fail_unknown("free", buffer);
    if (registrations)
        return rt_fail(RT_INVALID_ARGUMENT,
                       "cannot free %p: peers can still reach it; free its window, or deregister "
                       "it, first",
                       buffer);
    return guard ? guard(buffer, bytes, true) : RT_OK;
}

static block *take_buffer(const void *data) {
    pthread_mutex_lock(&lock);
    block *found = find_buffer_at(data);
    if (found)
        tdelete(found, &buffers, compare_offsets);
    pthread_mutex_unlock(&lock);
    return found;
}

rt_status rt_buffer_free(void *buffer, rt_free_guard guard) {
    if (!buffer || is_inherited(buffer))
        return RT_OK;
    rt_status status = check_unused(buffer, guard);
    if (status != RT_OK)
        return status;
    block *freed = take_buffer(buffer);
    if (!freed)
        return fail_unknown("free", buffer);
    if (freed->on_free)
        freed->on_free(freed->context);
    if (fallocate(arena.fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)freed->offset,
                  (off_t)freed->bytes) != 0)
        memset(buffer, 0, freed->bytes); /* the next owner is promised zeros */
    pthread_mutex_lock(&lock);
    allocated_bytes -= freed->bytes;
    make_hole(freed);
    pthread_mutex_unlock(&lock);
    return RT_OK;
}
