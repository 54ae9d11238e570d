#include "leaves/gpu/stage.h"

#include "leaves/config/tuning.h"
#include "leaves/gpu/place.h"
#include "leaves/util/sleep.h"

#include <rt/fork.h>

#include <pthread.h>
#include <string.h>

#define SCRATCH_BYTES (16 * MC_MIB)
#define PINNED_BYTES MC_MIB /* in each of two buffers */
#define MIN_PIECE_BYTES ((size_t)64 << 10)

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

/* Between the walk's side on the device and `packed`, in stream order. */
static mc_status enqueue(void *stream, const mc_walk *walk, size_t first, size_t count,
                         direction way, char *packed) {
    char *run = find_run(walk, way == UNPACK ? &walk->to : &walk->from, first);
    if (!run || way == PACK_AND_ROUND)
        return copy_by_kernel(stream, *walk, first, count, way, packed);
    return mc_backend.copy(way == PACK ? packed : run, way == PACK ? run : packed,
                           count * walk->element, stream);
}

/* ---- Pinned memory, which the device reaches while the host goes on ---- */

/* Pairs of buffers that no thread is using. Each starts with a pointer to the next. */
static void *spare_pairs;
static pthread_mutex_t spare_lock = PTHREAD_MUTEX_INITIALIZER;

static void forget_in_child(void) {
    pthread_mutex_init(&spare_lock, NULL);
    spare_pairs = NULL;
}
RT_ON_FORK(forget_in_child)

static mc_status take_pair(void **pair) {
    pthread_mutex_lock(&spare_lock);
    if ((*pair = spare_pairs))
        memcpy(&spare_pairs, *pair, sizeof spare_pairs);
    pthread_mutex_unlock(&spare_lock);
    return *pair ? MC_OK : mc_backend.allocate_pinned(2 * PINNED_BYTES, pair);
}

static void return_pair(void *pair) {
    pthread_mutex_lock(&spare_lock);
    memcpy(pair, &spare_pairs, sizeof spare_pairs);
    spare_pairs = pair;
    pthread_mutex_unlock(&spare_lock);
}

/* Between the walk's side on the host, whose elements have `element` bytes, and `packed`. */
static void copy_on_host(mc_walk walk, size_t element, size_t first, size_t count, direction way,
                         char *packed) {
    walk.element = element;
    *(way == UNPACK ? &walk.to : &walk.from) = packed_side(&walk, packed, element, first);
    mc_walk_copy(&walk, first, count);
}

/* The host copies one piece while the device copies the next. It waits for events, and so for
 * nothing that another thread puts on the stream later. */
static mc_status copy_through_pair(void *stream, const mc_walk *walk, size_t first, size_t count,
                                   direction way, char *pair) {
    size_t element = way == PACK_AND_ROUND ? mc_type_size(MC_BFLOAT16) : walk->element;
    size_t most = mc_min(mc_max(count * element / 4, MIN_PIECE_BYTES), PINNED_BYTES) / element;
    size_t pieces = (count + most - 1) / most;
    mc_gpu_event *done[2] = {NULL, NULL};
    mc_status status = MC_OK;
    for (size_t next = 0; next <= pieces && status == MC_OK; next++) {
        if (next < pieces) {
            size_t at = first + next * most, length = mc_min(count - next * most, most);
            char *buffer = pair + next % 2 * PINNED_BYTES;
            if (way == UNPACK)
                copy_on_host(*walk, element, at, length, way, buffer);
            status = enqueue(stream, walk, at, length, way, buffer);
            if (status == MC_OK)
                status = mc_backend.record_event(&done[next % 2], stream);
        }
        if (next == 0 || status != MC_OK)
            continue;
        size_t last = next - 1;
        status = mc_backend.await_event(done[last % 2]);
        if (status == MC_OK && way != UNPACK)
            copy_on_host(*walk, element, first + last * most, mc_min(count - last * most, most),
                         way, pair + last % 2 * PINNED_BYTES);
    }
    mc_backend.destroy_event(done[0]);
    mc_backend.destroy_event(done[1]);
    return status;
}

/* `on_device`, unless NULL, takes the place of the walk's side on the host. */
static mc_status copy(const mc_stage *stage, const mc_walk *walk, size_t first, size_t count,
                      direction way, char *on_device) {
    if (!count)
        return MC_OK;
    int outer;
    mc_status status = mc_backend.enter(stage->device, &outer);
    if (status != MC_OK)
        return status;
    void *pair = NULL;
    if (on_device)
        status = enqueue(stage->stream, walk, first, count, way, on_device);
    else if ((status = take_pair(&pair)) == MC_OK)
        status = copy_through_pair(stage->stream, walk, first, count, way, pair);
    /* After a failure too, so that nothing is written once this has returned. */
    mc_status ended = on_device || status != MC_OK ? mc_backend.synchronize(stage->stream) : MC_OK;
    if (pair && ended == MC_OK)
        return_pair(pair);
    mc_backend.leave(outer);
    return ended == MC_OK ? status : ended;
}

mc_status mc_stage_pack(const mc_stage *stage, const mc_walk *walk, size_t first, size_t count,
                        bool rounds, void *to) {
    mc_walk packing = *walk;
    packing.to = packed_side(walk, to, rounds ? mc_type_size(MC_BFLOAT16) : walk->element, first);
    return copy(stage, &packing, first, count, rounds ? PACK_AND_ROUND : PACK,
                mc_backend.locate(to) == MC_ON_HOST ? NULL : to);
}

mc_status mc_stage_out(const mc_stage *stage, const mc_walk *walk, size_t first, size_t count) {
    return copy(stage, walk, first, count, PACK, NULL);
}

mc_status mc_stage_in(const mc_stage *stage, const mc_walk *walk, size_t first, size_t count) {
    return copy(stage, walk, first, count, UNPACK, NULL);
}
