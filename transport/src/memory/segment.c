#include "memory/segment.h"

#include "base/descriptor.h"
#include "memory/memfd.h"

#include <rt/list.h>

#include <stdlib.h>
#include <sys/mman.h>

#define MAX_SEGMENT_BYTES ((size_t)1 << 46)

typedef struct mapping {
    rt_list node; /* in `mappings` */
    uint64_t id;
    void *data;
    size_t bytes;
    int exported_fd; /* -1 unless this process made the segment, and still exports it */
    unsigned handles;
} mapping;

struct rt_segment {
    mapping *mapping;
    bool is_creator;
    unsigned generation;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static rt_list mappings = {&mappings, &mappings};

static void reset_in_child(void) {
    pthread_mutex_init(&lock, NULL);
    rt_list_init(&mappings);
}

RT_ON_FORK(reset_in_child)

static mapping *find_mapping(uint64_t id) {
    RT_EACH(node, &mappings) {
        mapping *candidate = RT_CONTAINER(node, mapping, node);
        if (candidate->id == id)
            return candidate;
    }
    return NULL;
}

/* Under the lock, so that two threads that open one segment cannot both map it. */
static mapping *map_segment(uint64_t id, int fd, rt_status *status) {
    mapping *made = malloc(sizeof *made);
    if (!made) {
        *status = rt_fail(RT_OUT_OF_MEMORY, "no memory for a segment");
        return NULL;
    }
    uint64_t bytes;
    *status = rt_memfd_bytes(fd, &bytes);
    *made = (mapping){.id = id, .bytes = bytes, .exported_fd = -1, .handles = 1};
    if (*status == RT_OK)
        *status = rt_memfd_map(fd, 0, made->bytes, &made->data);
    if (*status != RT_OK) {
        free(made);
        return NULL;
    }
    rt_list_append(&mappings, &made->node);
    return made;
}

rt_status rt_segment_adopt(uint64_t id, int fd, rt_segment **segment) {
    *segment = NULL;
    rt_segment *handle = malloc(sizeof *handle);
    if (!handle)
        return rt_fail(RT_OUT_OF_MEMORY, "no memory for a segment");
    rt_status status = RT_OK;
    pthread_mutex_lock(&lock);
    *handle = (rt_segment){.mapping = find_mapping(id), .generation = rt_fork_generation};
    if (handle->mapping)
        handle->mapping->handles++;
    else
        handle->mapping = map_segment(id, fd, &status);
    pthread_mutex_unlock(&lock);
    if (handle->mapping)
        *segment = handle;
    else
        free(handle);
    return status;
}

rt_status rt_segment_create_as(uint64_t id, size_t bytes, rt_segment **segment) {
    *segment = NULL;
    if (bytes == 0 || bytes > MAX_SEGMENT_BYTES)
        return rt_fail(RT_INVALID_ARGUMENT, "a segment cannot have %zu bytes", bytes);
    int fd = -1;
    rt_status status = rt_memfd_create("meshcomms-segment", &fd);
    if (status == RT_OK)
        status = rt_memfd_grow(fd, bytes);
    if (status == RT_OK)
        status = rt_segment_adopt(id, fd, segment);
    if (!*segment) {
        rt_descriptor_close(&fd);
        return status;
    }
    (*segment)->is_creator = true;
    pthread_mutex_lock(&lock);
    (*segment)->mapping->exported_fd = fd;
    pthread_mutex_unlock(&lock);
    return RT_OK;
}

rt_status rt_segment_create(size_t bytes, rt_segment **segment) {
    *segment = NULL;
    uint64_t id;
    rt_status status = rt_random(&id, sizeof id);
    /* It is odd, so that callers can use 0 for "none". */
    return status == RT_OK ? rt_segment_create_as(id | 1, bytes, segment) : status;
}

int rt_segment_acquire_fd(uint64_t id) {
    pthread_mutex_lock(&lock);
    mapping *found = find_mapping(id);
    return found ? found->exported_fd : -1;
}

void rt_segment_release_fd(void) {
    pthread_mutex_unlock(&lock);
}

void rt_segment_withdraw(rt_segment *segment) {
    if (!segment || !segment->is_creator || segment->generation != rt_fork_generation)
        return;
    pthread_mutex_lock(&lock);
    rt_descriptor_close(&segment->mapping->exported_fd);
    pthread_mutex_unlock(&lock);
}

void rt_segment_close(rt_segment *segment) {
    if (!segment || segment->generation != rt_fork_generation)
        return;
    rt_segment_withdraw(segment);
    mapping *shared = segment->mapping;
    free(segment);
    pthread_mutex_lock(&lock);
    bool was_last = --shared->handles == 0;
    if (was_last)
        rt_list_remove(&shared->node);
    pthread_mutex_unlock(&lock);
    if (was_last) {
        munmap(shared->data, shared->bytes);
        free(shared);
    }
}

uint64_t rt_segment_id(const rt_segment *segment) {
    return segment->mapping->id;
}

void *rt_segment_data(const rt_segment *segment) {
    return segment->mapping->data;
}

size_t rt_segment_bytes(const rt_segment *segment) {
    return segment->mapping->bytes;
}
