#include "apps/sync/reader.h"

#include "leaves/sharding/views.h"

#include <rt/channel.h>
#include <rt/drive.h>

#include <stdio.h>
#include <time.h>

#define DIRECT_READ_BYTES (4 * MC_MIB) /* the lease is renewed between two reads */
#define SHORTEST_DIRECT_RUN 256        /* shorter ones come faster packed */

typedef struct pending_read {
    rt_request *request; /* NULL: the place is free */
    const mc_piece *piece;
    mc_box slab;
    mc_region *completed;  /* if it is that region's last read */
    char *staged;          /* or NULL */
    mc_registration *held; /* of the host memory that it fills, or NULL */
} pending_read;

typedef struct reader {
    const mc_reading *job;
    pending_read reads[MC_READS_IN_FLIGHT];
    size_t next;
    size_t streams, total_bytes;
} reader;

static rt_status note(mc_trainers *trainers, int trainer, rt_status status) {
    if (status != RT_OK)
        trainers->failed = trainer;
    return status;
}

rt_status mc_send_lease_request(mc_trainers *trainers, mc_lease_request request) {
    trainers->next_heartbeat = rt_now() + MC_HEARTBEAT_NS;
    return note(trainers, 0,
                rt_send(trainers->endpoints[0], (rt_view){&request, sizeof request, NULL}, NULL));
}

rt_status mc_read_status_region(mc_trainers *trainers, int trainer, size_t offset, void *to,
                                size_t bytes) {
    rt_remote from = trainers->manifest.infos[trainer].status_region;
    from.address += offset;
    from.bytes = bytes;
    return note(trainers, trainer,
                rt_read(trainers->endpoints[trainer], (rt_view){to, bytes, NULL}, from, NULL));
}

rt_status mc_keep_lease(const mc_reading *job) {
    return rt_now() < job->trainers->next_heartbeat
               ? RT_OK
               : mc_send_lease_request(job->trainers,
                                       (mc_lease_request){MC_LEASE_RENEW, job->grant.ticket, 0, 0});
}

/* ---- The two sides of a slab ---- */

static mc_side target_side(const mc_reading *job, const mc_piece *piece, const mc_box *box) {
    return mc_side_in_local(&job->shards[piece->array], mc_target_of(job, piece), box);
}

static bool is_cast(const mc_reading *job, const mc_piece *piece) {
    return job->casts[piece->array].to;
}

static size_t held_size(const mc_reading *job, const mc_piece *piece) {
    return mc_type_size(job->shards[piece->array].parts[mc_target_of(job, piece)->part].type);
}

/* From the start of the trainer's snapshot. */
static mc_walk walk_from_snapshot(const mc_reading *job, const mc_piece *piece, const mc_box *box,
                                  mc_side to) {
    const mc_planned *array = &job->plan->arrays[piece->array];
    const mc_shard *shard = &array->from->shards[piece->source];
    mc_view stored = mc_view_dense(NULL, array->type, box->dimensions, shard->extent);
    mc_side from = mc_side_in_view(&stored, shard, box);
    from.origin = (ptrdiff_t)((uint64_t)from.origin +
                              job->trainers->manifest.arrays[piece->array].offsets[piece->source]);
    return mc_walk_of(box, mc_type_size(array->type), to, from);
}

static rt_memory *registration_of(const mc_reading *job, const mc_piece *piece) {
    return mc_registration_of(job->places, piece->array, mc_target_of(job, piece)->part);
}

static bool can_land_in_place(const mc_reading *job, const mc_piece *piece, const mc_box *box) {
    if (mc_lies_on_device(job->places, piece->array) &&
        !(registration_of(job, piece) &&
          rt_endpoint_provider(job->trainers->endpoints[piece->from]) == RT_PROVIDER_VERBS))
        return false;
    mc_walk walk = walk_from_snapshot(job, piece, box, target_side(job, piece, box));
    bool can = !is_cast(job, piece) && mc_walk_has_runs(&walk) &&
               (walk.dimensions == 1 ||
                walk.extent[walk.dimensions - 1] * walk.element >= SHORTEST_DIRECT_RUN);
    for (int d = 0; d < walk.dimensions; d++)
        can &= walk.to.strides[d] > 0;
    return can;
}

/* ---- Reads in flight ---- */

static rt_status start_read(const mc_reading *job, pending_read *read) {
    const mc_piece *piece = read->piece;
    size_t element = mc_type_size(job->plan->arrays[piece->array].type);
    mc_walk walk =
        walk_from_snapshot(job, piece, &read->slab,
                           read->staged ? mc_side_packed(read->staged, &read->slab, element, 0)
                                        : target_side(job, piece, &read->slab));
    bool has_runs = mc_walk_has_runs(&walk);
    rt_box box = {.run_bytes = element * (has_runs ? walk.extent[walk.dimensions - 1] : 1),
                  .dimensions = (size_t)walk.dimensions - has_runs};
    rt_view to = {walk.to.data + walk.to.origin, box.run_bytes,
                  read->staged ? NULL : registration_of(job, piece)};
    rt_remote from = job->trainers->manifest.infos[piece->from].snapshots[job->grant.snapshot];
    from.address += (uint64_t)walk.from.origin;
    from.bytes = box.run_bytes;
    for (size_t d = 0; d < box.dimensions; d++) {
        box.extent[d] = walk.extent[d];
        box.local_stride[d] = (size_t)walk.to.strides[d];
        box.remote_stride[d] = (size_t)walk.from.strides[d];
        to.bytes += (box.extent[d] - 1) * box.local_stride[d];
        from.bytes += (box.extent[d] - 1) * box.remote_stride[d];
    }
    rt_call call = {.size = sizeof call, .request = &read->request};
    rt_endpoint *trainer = job->trainers->endpoints[piece->from];
    if (!to.memory && to.bytes > RT_RDMA_EAGER_BYTES && rt_endpoint_has_rdma(trainer))
        read->held = mc_registration_hold(to.data, to.bytes);
    if (read->held)
        to.memory = read->held->memory;
    rt_status status = rt_read_box(trainer, to, from, &box, &call);
    job->result->changed |= status == RT_OK && !read->staged;
    return note(job->trainers, piece->from, status);
}

static void end_read(pending_read *read) {
    rt_request_free(read->request);
    mc_registration_release(read->held);
    read->request = NULL;
    read->held = NULL;
}

static rt_status unstage(const mc_reading *job, const pending_read *read) {
    const mc_box *slab = &read->slab;
    char *packed = read->staged;
    size_t element = held_size(job, read->piece);
    if (is_cast(job, read->piece)) {
        packed = job->staging + MC_READS_IN_FLIGHT * MC_STAGED_READ_BYTES;
        mc_cast_elements(job->kernels, job->casts[read->piece->array], packed, read->staged,
                         mc_box_volume(slab));
    }
    job->result->changed = true;
    if (rt_endpoint_provider(job->trainers->endpoints[read->piece->from]) != RT_PROVIDER_SHM)
        rt_count_copy(mc_box_volume(slab) * element);
    mc_walk walk = mc_walk_of(slab, element, target_side(job, read->piece, slab),
                              mc_side_packed(packed, slab, element, 0));
    mc_places *places = job->places;
    if (mc_lies_on_device(places, read->piece->array))
        places->failure = mc_stage_in(&places->stage, &walk, 0, mc_box_volume(slab));
    else
        mc_walk_copy(&walk, 0, mc_box_volume(slab));
    return places->failure == MC_OK ? RT_OK : RT_SYSTEM_ERROR;
}

double mc_thread_seconds(void) {
    struct timespec now = {0};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

/* Without a digest, the region is merely read whole the next time too. */
static void take_digest(const mc_reading *job, mc_region *region) {
    const mc_piece *piece = region->piece;
    const mc_stage *stage =
        mc_lies_on_device(job->places, piece->array) ? &job->places->stage : NULL;
    double start = mc_thread_seconds();
    uint64_t digest = 0;
    mc_status status = mc_digest_box(&job->shards[piece->array], mc_target_of(job, piece),
                                     &region->box, stage, &digest);
    region->digests[job->copy] = status == MC_OK ? digest : 0;
    *job->delta_seconds += mc_thread_seconds() - start;
}

rt_status mc_await_read(const mc_reading *job, int trainer, rt_request *request) {
    rt_status status = RT_PENDING;
    while (status == RT_PENDING) {
        rt_status renewal = mc_keep_lease(job);
        if (renewal != RT_OK)
            return renewal;
        status = rt_request_wait_for(request, MC_HEARTBEAT_NS / 1e9);
    }
    return note(job->trainers, trainer, status);
}

static rt_status finish_read(const mc_reading *job, pending_read *read) {
    if (!read->request)
        return RT_OK;
    rt_status status = mc_await_read(job, read->piece->from, read->request);
    if (status != RT_OK)
        return status;
    end_read(read);
    if (read->staged && (status = unstage(job, read)) != RT_OK)
        return status;
    job->result->bytes += mc_bytes_of(job, read->piece, &read->slab);
    if (read->completed && read->completed->has_panel)
        take_digest(job, read->completed);
    return RT_OK;
}

void mc_cancel_read(const mc_reading *job, int trainer, rt_request *request) {
    if (!request)
        return;
    char text[RT_ERROR_BYTES];
    snprintf(text, sizeof text, "%s", rt_last_error());
    if (rt_request_test(request) == RT_PENDING)
        rt_abort(job->trainers->endpoints[trainer]);
    rt_request_wait(request);
    rt_request_free(request);
    rt_fail(RT_ABORTED, "%s", text);
}

/* Once this returns, nothing lands in the caller's arrays. */
static rt_status call_back_all(reader *self, rt_status cause) {
    for (pending_read *read = self->reads; read < self->reads + MC_READS_IN_FLIGHT; read++) {
        if (read->request)
            mc_cancel_read(self->job, read->piece->from, read->request);
        read->request = NULL;
        end_read(read);
    }
    return cause;
}

static void skip_current(mc_stream *stream) {
    while (stream->next < stream->end && stream->next->is_current)
        stream->next++;
}

static rt_status read_slab(reader *self, mc_stream *stream) {
    const mc_reading *job = self->job;
    const mc_piece *piece = stream->next->piece;
    const mc_box *box = &stream->next->box;
    bool is_direct = can_land_in_place(job, piece, box);
    size_t most = (is_direct ? DIRECT_READ_BYTES : MC_STAGED_READ_BYTES) /
                  mc_max(mc_type_size(job->plan->arrays[piece->array].type), held_size(job, piece));
    size_t place = self->next++ % MC_READS_IN_FLIGHT;
    pending_read *read = &self->reads[place];
    rt_status status = finish_read(job, read);
    if (status != RT_OK)
        return status;
    *read =
        (pending_read){.piece = piece,
                       .slab = mc_box_slab(box, stream->done, most),
                       .staged = is_direct ? NULL : job->staging + place * MC_STAGED_READ_BYTES};
    stream->asked += mc_bytes_of(job, piece, &read->slab);
    stream->done += mc_box_volume(&read->slab);
    if (stream->done == mc_box_volume(box)) {
        read->completed = stream->next++;
        stream->done = 0;
        skip_current(stream);
    }
    rt_expect_bulk(is_direct ? self->total_bytes : 0);
    status = start_read(job, read);
    rt_expect_bulk(0);
    /* Within a host the read has completed already, so it is unpacked while it is in the cache. */
    if (status == RT_OK &&
        rt_endpoint_provider(job->trainers->endpoints[piece->from]) == RT_PROVIDER_SHM)
        status = finish_read(job, read);
    return status;
}

/* ---- The order of the reads ---- */

static void open_streams(reader *self) {
    const mc_reading *job = self->job;
    mc_stream *streams = job->trainers->streams;
    for (size_t i = 0; i < job->regions.count; i++) {
        mc_region *region = &job->regions.at[i];
        if (region->is_current)
            continue;
        if (!self->streams || streams[self->streams - 1].next->piece->from != region->piece->from)
            streams[self->streams++] = (mc_stream){.next = region};
        streams[self->streams - 1].end = region + 1;
        streams[self->streams - 1].bytes += mc_bytes_of(job, region->piece, &region->box);
        self->total_bytes += mc_bytes_of(job, region->piece, &region->box);
    }
}

/* The one that is furthest behind, or NULL at the end. If servers took their trainers one after
 * another, they would all queue at one link while the others idled. */
static mc_stream *next_stream(const reader *self) {
    mc_stream *chosen = NULL;
    for (size_t i = 0; i < self->streams; i++) {
        size_t index = (i + self->job->trainers->first_stream) % self->streams;
        mc_stream *stream = &self->job->trainers->streams[index];
        if (stream->next < stream->end &&
            (!chosen || (double)stream->asked * (double)chosen->bytes <
                            (double)chosen->asked * (double)stream->bytes))
            chosen = stream;
    }
    return chosen;
}

static rt_status check_versions(const mc_reading *job, bool *is_whole) {
    const mc_pieces *pieces = &job->plan->lists[MC_RECEIVES];
    size_t offset = offsetof(mc_status_region, versions) + job->grant.snapshot * sizeof(uint64_t);
    mc_ranks checked = {{0}};
    rt_status status = RT_OK;
    atomic_thread_fence(memory_order_acquire); /* within a host, reads are this thread's loads */
    *is_whole = true;
    for (size_t i = 0; i < pieces->count && status == RT_OK && *is_whole; i++) {
        int trainer = pieces->at[i].from;
        if (mc_ranks_has(&checked, trainer))
            continue;
        mc_ranks_add(&checked, trainer);
        uint64_t version = 0;
        status = mc_read_status_region(job->trainers, trainer, offset, &version, sizeof version);
        *is_whole = version == job->grant.version;
        if (status == RT_OK)
            status = mc_keep_lease(job);
    }
    return status;
}

rt_status mc_read_snapshot(const mc_reading *reading, bool *is_whole) {
    reader self = {.job = reading};
    open_streams(&self);
    rt_status status = RT_OK;
    for (mc_stream *stream; status == RT_OK && (stream = next_stream(&self));)
        status = read_slab(&self, stream);
    for (size_t i = 0; i < MC_READS_IN_FLIGHT && status == RT_OK; i++)
        status = finish_read(reading, &self.reads[(self.next + i) % MC_READS_IN_FLIGHT]);
    return status == RT_OK ? check_versions(reading, is_whole) : call_back_all(&self, status);
}
