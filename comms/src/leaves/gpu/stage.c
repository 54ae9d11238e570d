#include "leaves/gpu/stage.h"

#include "leaves/config/tuning.h"
#include "leaves/gpu/place.h"
#include "leaves/util/sleep.h"

#include <rt/fork.h>

#include <pthread.h>
#include <stdlib.h>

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

/* What one thread's copy needs. The stream is not the caller's, so that a copy neither waits for
 * what the program puts there later, nor holds that up. */
typedef struct stager {
    struct stager *next;
    int device;
    void *stream;
    mc_gpu_event *done[2];
    void *pair; /* of buffers */
} stager;

static stager *idle_stagers;
static pthread_mutex_t idle_lock = PTHREAD_MUTEX_INITIALIZER;

static void forget_in_child(void) {
    pthread_mutex_init(&idle_lock, NULL);
    for (stager *inherited = idle_stagers; inherited; inherited = inherited->next)
        inherited->device = MC_ON_HOST; /* so that it is never taken */
}
RT_ON_FORK(forget_in_child)

/* Its pinned memory, if any, stays: a failed stream may still write there. */
static void discard_stager(stager *unwanted) {
    mc_backend.destroy_event(unwanted->done[0]);
    mc_backend.destroy_event(unwanted->done[1]);
    mc_backend.destroy_stream(unwanted->stream);
    free(unwanted);
}

static mc_status make_stager(int device, stager **made) {
    stager *fresh = calloc(1, sizeof *fresh);
    if (!fresh)
        return mc_out_of_memory();
    fresh->device = device;
    mc_status status = mc_backend.create_stream(&fresh->stream);
    for (int i = 0; i < 2 && status == MC_OK; i++)
        status = mc_backend.create_event(&fresh->done[i]);
    if (status == MC_OK)
        status = mc_backend.allocate_pinned(2 * PINNED_BYTES, &fresh->pair);
    if (status == MC_OK)
        *made = fresh;
    else
        discard_stager(fresh);
    return status;
}

static mc_status take_stager(int device, stager **taken) {
    pthread_mutex_lock(&idle_lock);
    stager **link = &idle_stagers;
    while (*link && (*link)->device != device)
        link = &(*link)->next;
    if ((*taken = *link))
        *link = (*link)->next;
    pthread_mutex_unlock(&idle_lock);
    return *taken ? MC_OK : make_stager(device, taken);
}

static void return_stager(stager *idle) {
    pthread_mutex_lock(&idle_lock);
    idle->next = idle_stagers;
    idle_stagers = idle;
    pthread_mutex_unlock(&idle_lock);
}

/* Between the walk's side on the host, whose elements have `element` bytes, and `packed`. */
static void copy_on_host(mc_walk walk, size_t element, size_t first, size_t count, direction way,
                         char *packed) {
    walk.element = element;
    *(way == UNPACK ? &walk.to : &walk.from) = packed_side(&walk, packed, element, first);
    mc_walk_copy(&walk, first, count);
}

/* The host copies one piece while the device copies the next. */
static mc_status copy_through_pair(stager *own, const mc_walk *walk, size_t first, size_t count,
                                   direction way) {
    char *pair = own->pair;
    size_t element = way == PACK_AND_ROUND ? mc_type_size(MC_BFLOAT16) : walk->element;
    size_t most = mc_min(mc_max(count * element / 4, MIN_PIECE_BYTES), PINNED_BYTES) / element;
    size_t pieces = (count + most - 1) / most;
    mc_status status = MC_OK;
    for (size_t next = 0; next <= pieces && status == MC_OK; next++) {
        if (next < pieces) {
            size_t at = first + next * most, length = mc_min(count - next * most, most);
            char *buffer = pair + next % 2 * PINNED_BYTES;
            if (way == UNPACK)
                copy_on_host(*walk, element, at, length, way, buffer);
            status = enqueue(own->stream, walk, at, length, way, buffer);
            if (status == MC_OK)
                status = mc_backend.record_event(&own->done[next % 2], own->stream);
        }
        if (next == 0 || status != MC_OK)
            continue;
        size_t last = next - 1;
        status = mc_backend.await_event(own->done[last % 2]);
        if (status == MC_OK && way != UNPACK)
            copy_on_host(*walk, element, first + last * most, mc_min(count - last * most, most),
                         way, pair + last % 2 * PINNED_BYTES);
    }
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
    stager *own = NULL;
    status = take_stager(stage->device, &own);
    if (own) {
        status = on_device ? enqueue(own->stream, walk, first, count, way, on_device)
                           : copy_through_pair(own, walk, first, count, way);
        /* After a failure too, so that nothing is written once this has returned. */
        mc_status ended =
            on_device || status != MC_OK ? mc_backend.synchronize(own->stream) : MC_OK;
        (ended == MC_OK ? return_stager : discard_stager)(own);
        status = ended == MC_OK ? status : ended;
    }
    mc_backend.leave(outer);
    return status;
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
