/* It goes in rounds over the regions: read their indices, read the codes of their own cells, and
 * apply those. A region that fails any check is simply left for the reader of the snapshot. */
#include "apps/sync/patch.h"

#include "apps/sync/delta.h"
#include "leaves/sharding/views.h"
#include "leaves/util/grow.h"

#include <inttypes.h>

#define ROUND_REGIONS 256
#define INDEX_BYTES ((size_t)ROUND_REGIONS * MC_MAX_DELTAS * sizeof(mc_delta_index))
#define CODE_BYTES (MC_STAGING_BYTES - INDEX_BYTES)

/* A trainer's deltas from the held version to the granted one: `count` from `first` on. */
typedef struct chain {
    mc_delta_list list;
    size_t first, count;
    bool is_complete;
} chain;

typedef struct task {
    mc_region *region;
    rt_request *request;
    mc_panel panel;
    uint64_t number, cells;  /* of the panel in its snapshot, and those that the region meets */
    mc_delta_index *indices; /* the oldest first */
    uint8_t *codes;          /* NULL until they are asked for */
} task;

typedef struct patcher {
    const mc_reading *job;
    void *bounce; /* for a region that lies on a device */
    size_t count, code_bytes;
    bool has_warned;
    task tasks[ROUND_REGIONS];
    rt_piece reads[MC_MAX_DELTAS * MC_PANEL_CELLS / 2];
    chain chains[]; /* for each trainer */
} patcher;

static mc_panels panels_of(const mc_plan *plan, const mc_piece *piece) {
    const mc_planned *array = &plan->arrays[piece->array];
    mc_box shard = mc_box_of(array->from->dimensions, &array->from->shards[piece->source]);
    return mc_panels_of(&shard, mc_type_size(array->type));
}

static mc_shard as_shard(const mc_box *box) {
    mc_shard shard = {0};
    memcpy(shard.start, box->start, sizeof shard.start);
    memcpy(shard.extent, box->extent, sizeof shard.extent);
    return shard;
}

static bool append(mc_regions *regions, size_t *capacity, mc_region region) {
    if (!mc_grow(&regions->at, capacity, regions->count + 1, sizeof region))
        return false;
    regions->at[regions->count++] = region;
    return true;
}

mc_status mc_cut_at_panels(const mc_trainers *trainers, const mc_plan *plan, mc_regions pieces,
                           bool everywhere, mc_regions *cut, size_t *bytes) {
    size_t capacity = 0;
    for (const mc_region *whole = pieces.at; whole < pieces.at + pieces.count; whole++) {
        const mc_piece *piece = whole->piece;
        mc_panels panels = panels_of(plan, piece);
        if (!panels.count ||
            (!everywhere &&
             rt_endpoint_provider(trainers->endpoints[piece->from]) == RT_PROVIDER_SHM)) {
            if (!append(cut, &capacity, *whole))
                return mc_out_of_memory();
            continue;
        }
        *bytes += mc_box_volume(&whole->box) * mc_type_size(plan->arrays[piece->array].type);
        mc_shard wanted = as_shard(&whole->box);
        for (size_t i = 0; (i = mc_next_panel(&panels, &whole->box, i)) < panels.count; i++) {
            mc_panel panel = mc_panel_at(&panels, i);
            mc_region region = {.piece = piece,
                                .box = mc_box_within(&panel.box, &wanted),
                                .has_panel = true,
                                .panel = i};
            if (!append(cut, &capacity, region))
                return mc_out_of_memory();
        }
    }
    return MC_OK;
}

/* ---- Reads ---- */

static chain *chain_of(patcher *self, const task *each) {
    return &self->chains[each->region->piece->from];
}

/* The oldest is step 0. */
static const mc_delta_record *record_of(const chain *deltas, size_t step) {
    return &deltas->list.records[deltas->first + deltas->count - 1 - step];
}

static void find_chain(chain *self, uint64_t held, uint64_t granted) {
    const mc_delta_record *records = self->list.records;
    if (held != granted &&
        (self->list.checksum != mc_list_checksum(&self->list) || !self->list.ring.bytes))
        return;
    while (self->first < MC_MAX_DELTAS && records[self->first].to != granted)
        self->first++;
    uint64_t version = granted;
    while (version > held && self->first + self->count < MC_MAX_DELTAS &&
           records[self->first + self->count].to == version)
        version = records[self->first + self->count++].from;
    self->is_complete = version == held;
}

static rt_status start_reads(patcher *self, task *each, size_t count) {
    const mc_reading *job = self->job;
    int trainer = each->region->piece->from;
    rt_call call = {.size = sizeof call, .request = &each->request};
    for (size_t i = 0; i < count; i++)
        job->result->bytes += self->reads[i].remote.bytes;
    job->trainers->failed = trainer;
    return count ? rt_read_batch(job->trainers->endpoints[trainer], self->reads, count, &call)
                 : RT_OK;
}

static rt_status finish_reads(const patcher *self, task *each) {
    rt_status status =
        each->request ? mc_await_read(self->job, each->region->piece->from, each->request) : RT_OK;
    if (status == RT_OK) {
        rt_request_free(each->request);
        each->request = NULL;
    }
    return status;
}

static rt_piece read_of(const chain *deltas, void *to, uint64_t offset, size_t bytes) {
    rt_piece read = {{to, bytes, NULL}, deltas->list.ring};
    read.remote.address += offset;
    read.remote.bytes = bytes;
    return read;
}

/* Reads all the trainers' lists together, with a task for each. */
static rt_status read_lists(patcher *self, uint64_t held) {
    const mc_reading *job = self->job;
    rt_status status = RT_OK;
    for (size_t next = 0; next < job->regions.count && status == RT_OK;) {
        for (self->count = 0; next < job->regions.count && self->count < ROUND_REGIONS; next++) {
            mc_region *region = &job->regions.at[next];
            int trainer = region->piece->from;
            if (next && region[-1].piece->from == trainer)
                continue;
            rt_remote from = job->trainers->manifest.infos[trainer].status_region;
            from.address += offsetof(mc_status_region, deltas);
            from.bytes = sizeof(mc_delta_list);
            *self->reads = (rt_piece){{&self->chains[trainer].list, from.bytes, NULL}, from};
            self->tasks[self->count] = (task){.region = region};
            if ((status = start_reads(self, &self->tasks[self->count++], 1)) != RT_OK)
                break;
        }
        for (task *each = self->tasks; each < self->tasks + self->count && status == RT_OK; each++)
            if ((status = finish_reads(self, each)) == RT_OK)
                find_chain(chain_of(self, each), held, job->grant.version);
    }
    return status;
}

static rt_status ask_for_indices(patcher *self, mc_region *region) {
    const mc_reading *job = self->job;
    const mc_piece *piece = region->piece;
    const chain *deltas = &self->chains[piece->from];
    if (!deltas->is_complete || !region->digests[job->copy])
        return RT_OK;
    task *each = &self->tasks[self->count];
    mc_panels panels = panels_of(job->plan, piece);
    *each = (task){.region = region,
                   .panel = mc_panel_at(&panels, region->panel),
                   .number = job->trainers->manifest.arrays[piece->array].panels[piece->source] +
                             region->panel,
                   .indices = (mc_delta_index *)job->staging + self->count * MC_MAX_DELTAS};
    each->cells = mc_cells_meeting(&each->panel, &region->box);
    uint64_t room = deltas->list.ring.bytes;
    for (size_t step = 0; step < deltas->count; step++) {
        uint64_t first = record_of(deltas, step)->position % room;
        if (each->number >= (room - first) / sizeof(mc_delta_index))
            return RT_OK;
        self->reads[step] =
            read_of(deltas, &each->indices[step], first + each->number * sizeof(mc_delta_index),
                    sizeof(mc_delta_index));
    }
    self->count++;
    return start_reads(self, each, deltas->count);
}

/* A newer delta may have taken its place, which is no fault. Otherwise the last error is told. */
static rt_status report_damage(patcher *self, const task *each, size_t step) {
    if (self->has_warned)
        return RT_OK;
    self->has_warned = true;
    mc_strbuf cause = mc_format("%s", rt_last_error());
    const mc_piece *piece = each->region->piece;
    const chain *deltas = chain_of(self, each);
    const mc_delta_record *record = record_of(deltas, step);
    uint64_t written = 0;
    rt_status status = mc_read_status_region(self->job->trainers, piece->from,
                                             offsetof(mc_status_region, history_written), &written,
                                             sizeof written);
    if (status == RT_OK && !mc_is_overwritten(&deltas->list, record, written))
        rt_log(RT_LOG_ERROR, "pull: trainer %d, version %" PRIu64 ", %s: %s (reading it whole)",
               piece->from, record->to,
               mc_array_str(self->job->plan->arrays[piece->array].name, 0).text, cause.text);
    return status;
}

static uint64_t seed_of(patcher *self, const task *each, size_t step) {
    return mc_delta_seed(record_of(chain_of(self, each), step)->to, each->number);
}

static size_t own_bytes(const task *each, size_t step) {
    size_t bytes = 0;
    for (size_t cell = 0; cell < each->panel.cells; cell++)
        bytes += each->cells >> cell & 1 ? each->indices[step].bytes[cell] : 0;
    return bytes;
}

/* `bytes` are those of the task's codes, or SIZE_MAX if the region is better read whole. */
static rt_status check_indices(patcher *self, const task *each, size_t *bytes) {
    const chain *deltas = chain_of(self, each);
    size_t total = 0;
    *bytes = SIZE_MAX;
    for (size_t step = 0; step < deltas->count; step++) {
        if (mc_check_delta_index(&each->indices[step], seed_of(self, each, step),
                                 deltas->list.ring.bytes) != MC_OK)
            return report_damage(self, each, step);
        if (each->indices[step].offset == MC_NO_CODES)
            return RT_OK;
        total += own_bytes(each, step);
    }
    if (total < mc_bytes_of(self->job, each->region->piece, &each->region->box))
        *bytes = total;
    return RT_OK;
}

/* Neighbouring cells come in one read. */
static rt_status ask_for_codes(patcher *self, task *each) {
    const chain *deltas = chain_of(self, each);
    uint8_t *first = (uint8_t *)self->job->staging + INDEX_BYTES;
    each->codes = first + self->code_bytes;
    size_t count = 0;
    for (size_t step = 0; step < deltas->count; step++) {
        const mc_delta_index *index = &each->indices[step];
        for (size_t cell = 0, offset = index->offset; cell < each->panel.cells;) {
            size_t bytes = 0;
            for (; cell < each->panel.cells && each->cells >> cell & 1; cell++)
                bytes += index->bytes[cell];
            if (bytes)
                self->reads[count++] = read_of(deltas, first + self->code_bytes, offset, bytes);
            self->code_bytes += bytes;
            offset += bytes + (cell < each->panel.cells ? index->bytes[cell++] : 0);
        }
    }
    return start_reads(self, each, count);
}

/* ---- Applying ---- */

/* The region lies in host memory, in `local`. `digest` is 0 unless it is now current. */
static rt_status apply_on_host(patcher *self, const task *each, const mc_local *local,
                               const mc_shard *shard, uint64_t *digest) {
    const mc_reading *job = self->job;
    const mc_region *region = each->region;
    uint64_t found = 0;
    if (mc_digest_box(local, shard, &region->box, NULL, &found) != MC_OK ||
        found != region->digests[job->copy])
        return RT_OK;
    mc_patch patch = {&each->panel,
                      &region->box,
                      mc_side_in_local(local, shard, &region->box),
                      mc_type_size(job->plan->arrays[region->piece->array].type),
                      mc_type_size(local->parts[shard->part].type),
                      job->casts[region->piece->array],
                      job->kernels};
    const uint8_t *codes = each->codes;
    for (size_t step = 0; step < chain_of(self, each)->count; step++) {
        job->result->changed = true;
        if (mc_apply_delta(&patch, &each->indices[step], seed_of(self, each, step), each->cells,
                           codes) != MC_OK)
            return report_damage(self, each, step);
        codes += own_bytes(each, step);
    }
    if (codes == each->codes)
        *digest = found;
    else if (mc_digest_box(local, shard, &region->box, NULL, digest) != MC_OK)
        *digest = 0;
    return RT_OK;
}

static rt_status apply_on_device(patcher *self, const task *each, const mc_local *local,
                                 const mc_shard *shard, uint64_t *digest) {
    const mc_box *box = &each->region->box;
    mc_places *places = self->job->places;
    if (!self->bounce && !(self->bounce = malloc(MC_PANEL_VOLUME * sizeof(uint64_t))))
        return RT_OK;
    mc_type type = local->parts[shard->part].type;
    mc_view view = mc_view_dense(self->bounce, type, box->dimensions, box->extent);
    mc_shard whole = as_shard(box);
    mc_side host = mc_side_in_view(&view, &whole, box),
            device = mc_side_in_local(local, shard, box);
    mc_walk out = mc_walk_of(box, mc_type_size(type), host, device);
    mc_walk in = mc_walk_of(box, mc_type_size(type), device, host);
    rt_status status = RT_OK;
    if ((places->failure = mc_stage_out(&places->stage, &out, 0, mc_box_volume(box))) == MC_OK)
        status = apply_on_host(self, each, &(mc_local){&view, 1}, &whole, digest);
    if (*digest && *digest != each->region->digests[self->job->copy])
        places->failure = mc_stage_in(&places->stage, &in, 0, mc_box_volume(box));
    return places->failure == MC_OK ? status : RT_SYSTEM_ERROR;
}

static rt_status apply(patcher *self, task *each) {
    const mc_reading *job = self->job;
    rt_status status = each->codes ? finish_reads(self, each) : RT_OK;
    if (status == RT_OK)
        status = mc_keep_lease(job);
    if (status != RT_OK || !each->codes)
        return status;
    mc_region *region = each->region;
    const mc_piece *piece = region->piece;
    uint64_t digest = 0;
    double start = mc_thread_seconds();
    status = (mc_lies_on_device(job->places, piece->array) ? apply_on_device : apply_on_host)(
        self, each, &job->shards[piece->array], mc_target_of(job, piece), &digest);
    *job->delta_seconds += mc_thread_seconds() - start;
    region->digests[job->copy] = digest;
    region->is_current = digest != 0;
    return status;
}

/* A round takes regions from all over the list, so that it keeps every trainer's link busy. */
static rt_status run_round(patcher *self, size_t round, size_t rounds) {
    const mc_regions *regions = &self->job->regions;
    rt_status status = RT_OK;
    self->count = self->code_bytes = 0;
    for (size_t i = round; i < regions->count && status == RT_OK; i += rounds)
        status = ask_for_indices(self, &regions->at[i]);
    task *unapplied = self->tasks, *end = self->tasks + self->count;
    for (task *each = self->tasks; each < end && status == RT_OK; each++) {
        size_t bytes = SIZE_MAX;
        if ((status = finish_reads(self, each)) == RT_OK)
            status = check_indices(self, each, &bytes);
        if (bytes != SIZE_MAX && self->code_bytes + bytes > CODE_BYTES)
            for (self->code_bytes = 0; unapplied < each && status == RT_OK; unapplied++)
                status = apply(self, unapplied);
        if (bytes != SIZE_MAX && status == RT_OK)
            status = ask_for_codes(self, each);
    }
    for (; unapplied < end && status == RT_OK; unapplied++)
        status = apply(self, unapplied);
    return status;
}

rt_status mc_patch_regions(const mc_reading *job, uint64_t held) {
    patcher *self =
        calloc(1, sizeof *self + (size_t)job->trainers->manifest.trainers * sizeof(chain));
    if (!self)
        return RT_OK;
    self->job = job;
    rt_status status = read_lists(self, held);
    size_t rounds = (job->regions.count + ROUND_REGIONS - 1) / ROUND_REGIONS;
    for (size_t round = 0; round < rounds && status == RT_OK; round++)
        status = run_round(self, round, rounds);
    for (task *each = self->tasks; each < self->tasks + self->count; each++)
        mc_cancel_read(job, each->region->piece->from, each->request);
    free(self->bounce);
    free(self);
    return status;
}
