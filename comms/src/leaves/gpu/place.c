#include "leaves/gpu/place.h"

#include "leaves/sharding/views.h"

#define REFUSE(...) mc_fail(MC_INVALID_ARGUMENT, __VA_ARGS__)

mc_status mc_place_buffer(const char *name, const void *data, size_t bytes, int *device) {
    if (!bytes)
        return MC_OK;
    int first = mc_backend.locate(data), last = mc_backend.locate((const char *)data + bytes - 1);
    if (first == MC_ON_HOST)
        return REFUSE("%s (%p) is host memory, but the call says MC_MEMORY_DEVICE", name, data);
    if (last != first)
        return REFUSE("%s (%p) must hold %zu bytes, but its device memory ends before that", name,
                      data, bytes);
    if (*device == MC_ON_ANY_DEVICE)
        *device = first;
    if (first != MC_ON_ANY_DEVICE && first != *device)
        return REFUSE("%s lies on device %d, but the call runs on device %d", name, first, *device);
    return MC_OK;
}

mc_status mc_place_local(const mc_local *local, int *device) {
    mc_status status = MC_OK;
    for (size_t part = 0; part < local->count && status == MC_OK; part++) {
        uintptr_t first, end;
        mc_view_range(&local->parts[part], &first, &end);
        status = mc_place_buffer("a local array", (void *)first, end - first, device);
    }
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
