/* Where the shards of one publish or pull lie: in host memory, or on a device. Each error has only
 * the cause as its text. */
#ifndef MC_APPS_SYNC_PLACES_H
#define MC_APPS_SYNC_PLACES_H

#include "apps/shard/plan.h"
#include "leaves/gpu/stage.h"

typedef struct mc_weight_place {
    bool is_on_device;
    rt_memory **parts; /* NULL, or each part's registration, which may be NULL */
    size_t count;
} mc_weight_place;

typedef struct mc_places {
    mc_call call;
    mc_stage stage;
    mc_weight_place *weights; /* NULL if the call says host memory */
    size_t count;
    mc_status failure; /* of the device, in mid-pull */
} mc_places;

/* Checks the call's options. `places` can be closed even if that fails. */
mc_status mc_places_open(mc_places *places, const mc_call *call, size_t weights);

/* For a weight whose views have passed mc_check_local, and of which this rank holds some. */
mc_status mc_places_admit(mc_places *places, size_t weight, const mc_local *local);

static inline bool mc_lies_on_device(const mc_places *places, size_t weight) {
    return places->weights && places->weights[weight].is_on_device;
}

/* Registers the device's views for RDMA reads into them, as far as the NIC will. */
void mc_places_register(mc_places *places, const mc_local *shards);

/* NULL if that part is not registered. */
static inline rt_memory *mc_registration_of(const mc_places *places, size_t weight, size_t part) {
    const mc_weight_place *place = places->weights ? &places->weights[weight] : NULL;
    return place && place->parts ? place->parts[part] : NULL;
}

void mc_places_close(mc_places *places);

/* By a dma-buf if the driver gives one, and otherwise through the NIC's peer-memory driver. */
mc_status mc_register_on_device(int device, void *data, size_t bytes, rt_access access,
                                rt_memory **memory);

#endif
