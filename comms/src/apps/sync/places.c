#include "apps/sync/places.h"

#include "apps/shard/team.h"
#include "leaves/gpu/place.h"
#include "leaves/sharding/views.h"

#include <stdlib.h>
#include <unistd.h>

mc_status mc_places_open(mc_places *places, const mc_call *call, size_t weights) {
    *places = (mc_places){0};
    mc_call given;
    if (mc_check_blocking_call(call, &given) != MC_OK)
        return MC_INVALID_ARGUMENT;
    places->call = given;
    places->stage = mc_stage_on(given.stream);
    mc_look_for_cuda();
    if (given.memory == MC_MEMORY_HOST)
        return MC_OK;
    places->weights = calloc(weights + 1, sizeof *places->weights);
    places->count = places->weights ? weights : 0;
    return places->weights ? MC_OK : mc_out_of_memory();
}

mc_status mc_places_admit(mc_places *places, size_t weight, const mc_local *local) {
    if (!places->weights)
        return mc_place_on_host(local);
    return mc_stage_admit_any(&places->stage, local, &places->weights[weight].is_on_device);
}

mc_status mc_register_on_device(int device, void *data, size_t bytes, rt_access access,
                                rt_memory **memory) {
    rt_memory_options options = {
        .size = sizeof options, .kind = RT_MEMORY_DMABUF, .access = access};
    size_t offset;
    int outer;
    mc_status status = mc_backend.enter(device, &outer);
    if (status != MC_OK)
        return status;
    status = mc_backend.open_dma_buf(data, bytes, &options.dmabuf_fd, &offset);
    mc_backend.leave(outer);
    if (status == MC_OK) {
        options.dmabuf_offset = offset;
        status = mc_from_transport(rt_register(data, bytes, &options, memory));
        close(options.dmabuf_fd);
    }
    options =
        (rt_memory_options){.size = sizeof options, .kind = RT_MEMORY_DEVICE, .access = access};
    return status == MC_OK ? MC_OK : mc_from_transport(rt_register(data, bytes, &options, memory));
}

static mc_status register_parts(const mc_places *places, mc_weight_place *place,
                                const mc_local *local) {
    place->parts = calloc(local->count, sizeof(rt_memory *));
    if (!place->parts)
        return mc_out_of_memory();
    place->count = local->count;
    mc_status status = MC_OK;
    for (size_t part = 0; part < local->count && status == MC_OK; part++) {
        uintptr_t first, end;
        mc_view_range(&local->parts[part], &first, &end);
        if (first < end)
            status = mc_register_on_device(places->stage.device, (void *)first, end - first,
                                           RT_ACCESS_LOCAL, &place->parts[part]);
    }
    return status;
}

void mc_places_register(mc_places *places, const mc_local *shards) {
    for (size_t i = 0; i < places->count; i++) {
        if (places->weights[i].is_on_device &&
            register_parts(places, &places->weights[i], &shards[i]) != MC_OK) {
            rt_log(RT_LOG_INFO, "pull: staging device shards through host memory: %s",
                   rt_last_error());
            return;
        }
    }
}

void mc_places_close(mc_places *places) {
    for (size_t i = 0; i < places->count; i++) {
        for (size_t part = 0; part < places->weights[i].count; part++)
            rt_deregister(places->weights[i].parts[part]);
        free((void *)places->weights[i].parts);
    }
    free(places->weights);
}
