#include "leaves/gpu/place.h"

#include "leaves/sharding/views.h"

#define REFUSE(...) mc_fail(MC_INVALID_ARGUMENT, __VA_ARGS__)

#define PAGE_BITS 12
#define KNOWN_PAGES 16

atomic_bool mc_has_cuda;
static void (*_Atomic reclaimer)(void);

void mc_look_for_cuda(void) {
    if (!atomic_load(&mc_has_cuda) && mc_backend.has_driver())
        atomic_store(&mc_has_cuda, true);
}

/* A look-up takes a lock in the driver, so pages that were the host's are remembered. */
bool mc_look_up_device_memory(const void *data) {
    static _Thread_local uintptr_t on_host[KNOWN_PAGES];
    uintptr_t page = (uintptr_t)data >> PAGE_BITS;
    uintptr_t *known = &on_host[(page * UINT64_C(0x9e3779b97f4a7c15) >> 32) % KNOWN_PAGES];
    if (*known == page)
        return false;
    if (mc_backend.locate(data) >= 0)
        return true;
    *known = page;
    return false;
}

mc_status mc_place_on_host(const mc_local *local) {
    for (size_t part = 0; mc_may_look_up() && local && part < local->count; part++) {
        const mc_view *view = &local->parts[part];
        if (mc_look_up_device_memory(view->data) && mc_volume(view->dimensions, view->shape))
            return REFUSE("a local array (%p) " MC_NOT_HOST_MEMORY, view->data);
    }
    return MC_OK;
}

void mc_set_device_memory_reclaimer(void (*reclaim)(void)) {
    reclaimer = reclaim;
}

bool mc_reclaim_device_memory(void) {
    void (*reclaim)(void) = reclaimer;
    if (reclaim)
        reclaim();
    return reclaim != NULL;
}

mc_status mc_place_buffer(const char *name, const void *data, size_t bytes,
                          mc_device_place *place) {
    uintptr_t start = (uintptr_t)data;
    if (!bytes || (start >= place->start && start + bytes <= place->end))
        return MC_OK;
    int first = mc_backend.find_allocation(data, &place->start, &place->end);
    if (first == MC_ON_HOST)
        return REFUSE("%s (%p) is host memory, but the call says MC_MEMORY_DEVICE", name, data);
    if (start + bytes > place->end) {
        if (mc_backend.locate((const char *)data + bytes - 1) != first)
            return REFUSE("%s (%p) must hold %zu bytes, but its device memory ends before that",
                          name, data, bytes);
        place->start = start;
        place->end = start + bytes;
    }
    if (place->device == MC_ON_ANY_DEVICE)
        place->device = first;
    if (first != MC_ON_ANY_DEVICE && first != place->device)
        return REFUSE("%s lies on device %d, but the call runs on device %d", name, first,
                      place->device);
    return MC_OK;
}

mc_status mc_place_local(const mc_local *local, int *device) {
    mc_status status = MC_OK;
    mc_device_place place = {.device = *device};
    for (size_t part = 0; part < local->count && status == MC_OK; part++) {
        uintptr_t first, end;
        mc_view_range(&local->parts[part], &first, &end);
        status = mc_place_buffer("a local array", (void *)first, end - first, &place);
    }
    *device = place.device;
    return status;
}

mc_status mc_place_settle(int *device) {
    return *device == MC_ON_ANY_DEVICE ? mc_backend.current_device(device) : MC_OK;
}

mc_status mc_check_device_number(int device) {
    int count = 0;
    mc_status status = mc_backend.count_devices(&count);
    if (status == MC_OK && (device < 0 || device >= count))
        return REFUSE("device %d is not one of this process's (0 to %d)", device, count - 1);
    return status;
}

mc_status mc_check_uncaptured(int device, void *stream, const char *what) {
    int outer;
    bool is_capturing = false;
    mc_status status = mc_backend.enter(device, &outer);
    if (status != MC_OK)
        return status;
    status = mc_backend.is_capturing(stream, &is_capturing);
    mc_backend.leave(outer);
    if (is_capturing)
        return mc_fail(MC_NOT_SUPPORTED, "the stream is being captured, and %s cannot be", what);
    return status;
}
