#include "leaves/gpu/stage.h"

#include "leaves/config/tuning.h"
#include "leaves/gpu/place.h"
#include "leaves/util/sleep.h"

#include <stdlib.h>

#define SCRATCH_BYTES (16 * MC_MIB)

mc_status mc_stage_admit(mc_stage *stage, const mc_local *local) {
    mc_status status = mc_backend.load(false);
    if (status == MC_OK)
        status = mc_place_local(local, &stage->device);
    stage->is_used |= status == MC_OK;
    return status;
}

mc_status mc_stage_admit_any(mc_stage *stage, const mc_local *local, bool *is_on_device) {
    int device = MC_ON_HOST;
    mc_status status = mc_backend.load(false);
    for (size_t part = 0; part < local->count && status == MC_OK && device == MC_ON_HOST; part++)
        if (mc_volume(local->parts[part].dimensions, local->parts[part].shape))
            device = mc_backend.locate(local->parts[part].data);
    *is_on_device = device != MC_ON_HOST;
    return status == MC_OK && *is_on_device ? mc_stage_admit(stage, local) : status;
}

mc_status mc_stage_await(mc_stage *stage, double timeout, bool (*is_cancelled)(const void *),
                         const void *context) {
    if (!stage->is_used)
        return MC_OK;
    int outer;
    mc_status status = mc_place_settle(&stage->device);
    if (status == MC_OK)
        status = mc_check_uncaptured(stage->device, stage->stream, "this call");
    if (status == MC_OK)
        status = mc_backend.enter(stage->device, &outer);
    if (status != MC_OK)
        return status;
    mc_gpu_event *event = NULL;
    int64_t deadline = rt_deadline(timeout);
    status = mc_backend.record_event(&event, stage->stream);
    while (status == MC_OK && (status = mc_backend.query_event(event)) == MC_PENDING) {
        mc_sleep(MC_STREAM_NAP_NS);
        if (is_cancelled && is_cancelled(context))
            status = mc_fail(MC_ABORTED, "aborted while waiting for the stream");
        else if (rt_now() >= deadline)
            status = mc_fail(
                MC_TIMEOUT, "timed out after %g s waiting for earlier work on the stream", timeout);
        else
            status = MC_OK;
    }
    mc_backend.destroy_event(event);
    mc_backend.leave(outer);
    return status;
}

/* ---- Copies ---- */

/* The walk's elements end to end, with number `first` at `data`. */
static mc_side packed_side(const mc_walk *walk, void *data, size_t element, size_t first) {
    mc_box box = {.dimensions = walk->dimensions};
    for (int d = 0; d < walk->dimensions; d++)
        box.extent[d] = walk->extent[d];
    return mc_side_packed(data, &box, element, first);
}

/* Where element `first` lies, if the side has no gaps; otherwise NULL. */
static char *find_run(const mc_walk *walk, const mc_side *side, size_t first) {
    mc_side dense = packed_side(walk, NULL, walk->element, 0);
    for (int d = 0; d < walk->dimensions; d++)
        if (side->strides[d] != dense.strides[d])
            return NULL;
    return side->data + (side->origin + (ptrdiff_t)(first * walk->element));
}

typedef enum direction {
    PACK,
    PACK_AND_ROUND,
    UNPACK
} direction;

/* A kernel reaches only the device's memory, so the elements pass through scratch memory there. */
static mc_status copy_by_kernel(void *stream, mc_walk walk, size_t first, size_t count,
                                direction way, char *packed) {
    size_t element = way == PACK_AND_ROUND ? mc_type_size(MC_BFLOAT16) : walk.element;
    size_t most = mc_min(count, SCRATCH_BYTES / element);
    void *scratch;
    mc_status status = mc_backend.allocate_async(most * element, &scratch, stream);
    if (status != MC_OK)
        return status;
    for (size_t done = 0; done < count && status == MC_OK; done += most) {
        size_t length = mc_min(count - done, most);
        *(way == UNPACK ? &walk.from : &walk.to) =
            packed_side(&walk, scratch, element, first + done);
        if (way == UNPACK)
            status = mc_backend.copy(scratch, packed + done * element, length * element, stream);
        if (status == MC_OK)
            status = mc_backend.walk(&walk, first + done, length, way == PACK_AND_ROUND, stream);
        if (status == MC_OK && way != UNPACK)
            status = mc_backend.copy(packed + done * element, scratch, length * element, stream);
    }
    mc_status returned = mc_backend.release_async(scratch, stream);
    return returned == MC_OK ? status : returned;
}

static mc_status copy_packed(const mc_stage *stage, const mc_walk *walk, size_t first, size_t count,
                             direction way, char *packed) {
    if (!count)
        return MC_OK;
    int outer;
    mc_status status = mc_backend.enter(stage->device, &outer);
    if (status != MC_OK)
        return status;
    char *run = find_run(walk, way == UNPACK ? &walk->to : &walk->from, first);
    if (!run || way == PACK_AND_ROUND)
        status = copy_by_kernel(stage->stream, *walk, first, count, way, packed);
    else
        status = mc_backend.copy(way == PACK ? packed : run, way == PACK ? run : packed,
                                 count * walk->element, stage->stream);
    /* After a failure too, so that nothing is written once this has returned. */
    mc_status ended = mc_backend.synchronize(stage->stream);
    mc_backend.leave(outer);
    return ended == MC_OK ? status : ended;
}

mc_status mc_stage_pack(const mc_stage *stage, const mc_walk *walk, size_t first, size_t count,
                        bool rounds, void *to) {
    return copy_packed(stage, walk, first, count, rounds ? PACK_AND_ROUND : PACK, to);
}

static mc_status copy_across(const mc_stage *stage, const mc_walk *walk, size_t first, size_t count,
                             direction way) {
    if (!count)
        return MC_OK;
    char *run = find_run(walk, way == PACK ? &walk->to : &walk->from, first);
    if (run)
        return copy_packed(stage, walk, first, count, way, run);
    size_t most = mc_min(count, SCRATCH_BYTES / walk->element);
    char *bounce = malloc(most * walk->element);
    mc_status status = bounce ? MC_OK : mc_fail(MC_OUT_OF_MEMORY, "out of memory for staging");
    mc_walk on_host = *walk;
    for (size_t at = first; at < first + count && status == MC_OK; at += most) {
        size_t length = mc_min(first + count - at, most);
        *(way == PACK ? &on_host.from : &on_host.to) = packed_side(walk, bounce, walk->element, at);
        if (way == UNPACK)
            mc_walk_copy(&on_host, at, length);
        status = copy_packed(stage, walk, at, length, way, bounce);
        if (way == PACK && status == MC_OK)
            mc_walk_copy(&on_host, at, length);
    }
    free(bounce);
    return status;
}

mc_status mc_stage_out(const mc_stage *stage, const mc_walk *walk, size_t first, size_t count) {
    return copy_across(stage, walk, first, count, PACK);
}

mc_status mc_stage_in(const mc_stage *stage, const mc_walk *walk, size_t first, size_t count) {
    return copy_across(stage, walk, first, count, UNPACK);
}
