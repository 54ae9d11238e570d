/* The trainers' side: two snapshots and a history of deltas on each, and on trainer 0 the manifest
 * and the lease manager. */
#include "apps/sync/history.h"
#include "apps/sync/leases.h"
#include "apps/sync/manifest.h"
#include "apps/sync/places.h"
#include "leaves/config/config.h"
#include "leaves/gpu/place.h"
#include "leaves/gpu/verdict.h"
#include "leaves/sharding/views.h"
#include "leaves/topology/host_identity.h"
#include "leaves/types/cast.h"

#include <inttypes.h>
#include <rt/channel.h>
#include <rt/system.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Memory that servers may read. */
typedef struct exposed {
    void *data;
    int device; /* or MC_ON_HOST */
    rt_memory *memory;
    rt_remote remote;
} exposed;

struct mc_publisher {
    mc_team team;
    unsigned fork_generation;
    mc_listing listing;
    size_t weights;   /* of this trainer */
    uint64_t *shares; /* of the digests, for each item */
    uint64_t version;
    int newest; /* the snapshot that has it */
    int device; /* of the snapshots, or MC_ON_HOST */
    rt_transport *transport;
    exposed status_region, snapshots[MC_SNAPSHOTS], manifest, ring;
    size_t
        ring_bytes; /* 0 if there are no deltas. The ring is made when a server first wants them */
    mc_history history;
    mc_lease_manager manager;
    char address[MC_SYNC_ADDRESS_HEAD + RT_MAX_ADDRESS];
};

static mc_status register_on_host(exposed *place, size_t bytes) {
    rt_status status = rt_alloc(bytes, &place->data);
    if (status == RT_OK)
        status = rt_register_or_relay(place->data, bytes, RT_ACCESS_READ_ONLY, &place->memory);
    return mc_from_transport(status);
}

static mc_status register_on_device(exposed *place, size_t bytes) {
    int outer;
    mc_status status = mc_backend.enter(place->device, &outer);
    if (status != MC_OK)
        return status;
    status = mc_backend.allocate(bytes, &place->data);
    mc_backend.leave(outer);
    return status == MC_OK ? mc_register_on_device(place->device, place->data, bytes,
                                                   RT_ACCESS_READ_ONLY, &place->memory)
                           : status;
}

static mc_status expose(exposed *place, size_t bytes, int device) {
    bytes = mc_max(bytes, 1);
    place->device = device;
    mc_status status = (device == MC_ON_HOST ? register_on_host : register_on_device)(place, bytes);
    if (status != MC_OK)
        return status;
    return mc_from_transport(rt_memory_remote(place->memory, 0, bytes, &place->remote));
}

static void unexpose(const exposed *place) {
    int outer;
    if (rt_deregister(place->memory) != RT_OK || !place->data)
        return;
    if (place->device == MC_ON_HOST) {
        rt_free(place->data);
    } else if (mc_backend.enter(place->device, &outer) == MC_OK) {
        mc_backend.release(place->data);
        mc_backend.leave(outer);
    }
}

/* ---- Creation ---- */

static mc_status list_weights(mc_publisher *self, const mc_weight *weights,
                              const mc_traits *traits) {
    size_t *by_name = NULL;
    mc_status status = mc_check_weights(weights, traits, self->weights, &by_name);
    free(by_name);
    self->listing.rank = self->team.rank;
    for (size_t i = 0; i < self->weights && status == MC_OK; i++) {
        const mc_weight *weight = &weights[i];
        int size = self->team.size;
        if (mc_first_shard(weight->sharding, size) < weight->sharding->count)
            return mc_fail(MC_INVALID_ARGUMENT,
                           "%s: its sharding has rank %d, but there are %d ranks",
                           mc_array_str(weight->name, i).text,
                           weight->sharding->shards[weight->sharding->count - 1].rank, size);
        status = mc_listing_add_array(&self->listing, i, weight->name, weight->type,
                                      weight->sharding, traits ? &traits[i] : NULL);
    }
    return status == MC_OK ? mc_listing_close(&self->listing, traits) : status;
}

/* This trainer's shards of the item that lie in its snapshots are those from `*first` on. */
static size_t end_of_served(const mc_publisher *self, const mc_item *item, size_t *first) {
    int rank = self->listing.rank;
    if (!item->is_held || !mc_is_served_by(item, rank))
        return *first = 0;
    *first = mc_first_shard(item->sharding, rank);
    return mc_first_shard(item->sharding, rank + 1);
}

static mc_status open_locally(mc_publisher *self, mc_trainer_info *info) {
    const mc_listing *listing = &self->listing;
    size_t bytes = 0;
    for (const mc_item *item = listing->items; item < listing->items + listing->count; item++)
        for (size_t i, end = end_of_served(self, item, &i); i < end; i++) {
            self->history.panels += mc_snapshot_panels(item, &item->sharding->shards[i]).count;
            if (__builtin_add_overflow(
                    bytes, mc_snapshot_bytes(item, item->sharding->shards[i].extent), &bytes))
                return mc_fail(MC_INVALID_ARGUMENT, "the shards overflow the address space");
        }
    if (!(self->shares = calloc(listing->count + 1, sizeof *self->shares)))
        return mc_out_of_memory();
    mc_config config;
    mc_status status = mc_config_load(&config);
    if (status == MC_OK && config.deltas != RT_SWITCH_OFF && self->device == MC_ON_HOST)
        self->ring_bytes = mc_history_bytes(bytes, self->history.panels);
    if (status == MC_OK)
        status = mc_host_identity(&info->host);
    /* It comes first, so that the snapshots get only what it leaves of the locked-memory limit. */
    if (status == MC_OK)
        status = mc_from_transport(rt_bind(NULL, &self->transport));
    if (status == MC_OK)
        status = expose(&self->status_region, sizeof(mc_status_region), MC_ON_HOST);
    info->status_region = self->status_region.remote;
    for (int i = 0; i < MC_SNAPSHOTS && status == MC_OK; i++) {
        status = expose(&self->snapshots[i], bytes, self->device);
        info->snapshots[i] = self->snapshots[i].remote;
    }
    if (status == MC_OK)
        snprintf(info->address, sizeof info->address, "%s", rt_address(self->transport));
    return status;
}

static mc_status open_to_servers(mc_publisher *self, const mc_trainer_info *infos) {
    uint64_t *words;
    size_t bytes;
    mc_status status = mc_manifest_write(&self->listing, self->team.size, infos, &words, &bytes);
    if (status == MC_OK)
        status = expose(&self->manifest, bytes, MC_ON_HOST);
    if (status == MC_OK)
        memcpy(self->manifest.data, words, bytes);
    free(words);
    if (status != MC_OK)
        return status;
    unsigned char packed[RT_REMOTE_BYTES];
    rt_remote_pack(self->manifest.remote, packed, sizeof packed);
    char *end = stpcpy(self->address, MC_SYNC_PREFIX);
    for (size_t i = 0; i < sizeof packed; i++)
        end += snprintf(end, sizeof "00", "%02x", packed[i]);
    memcpy(end, infos->address, RT_MAX_ADDRESS);
    return mc_leases_open(&self->manager, self->transport, self->status_region.data);
}

static mc_status join_trainers(mc_publisher *self, mc_status own, mc_trainer_info *infos) {
    mc_team *team = &self->team;
    mc_comm *comm = team->comm;
    mc_status status = mc_listing_share(&self->listing, team, own);
    for (size_t i = 0; i < self->listing.count && status == MC_OK; i++)
        if (mc_end_of_name(&self->listing, i) > i + 1)
            status = mc_fail_on_items(&self->listing, team, i);
    if (status == MC_OK)
        status = mc_team_vote(
            team, (mc_vote){.status = mc_blame_self(team, open_locally(self, &infos[mc_rank(comm)]),
                                                    NULL)});
    if (status == MC_OK)
        status = mc_all_gather(comm, &infos[team->rank], infos, sizeof *infos, MC_UINT8, NULL);
    if (status != MC_OK)
        return status;
    own = mc_rank(comm) == 0 ? open_to_servers(self, infos) : MC_OK;
    status = mc_team_vote(team, (mc_vote){.status = mc_blame_self(team, own, NULL)});
    return status == MC_OK ? mc_broadcast(comm, self->address, self->address, sizeof self->address,
                                          MC_UINT8, 0, NULL)
                           : status;
}

static mc_status apply_options(mc_publisher *self, const mc_publisher_options *options,
                               const mc_traits **traits) {
    mc_publisher_options given;
    if (rt_copy_options(options, &given, sizeof given, "mc_publisher_options") != RT_OK)
        return MC_INVALID_ARGUMENT;
    *traits = given.traits;
    self->device = given.snapshots == MC_MEMORY_HOST ? MC_ON_HOST : given.device;
    if (given.snapshots == MC_MEMORY_HOST)
        return MC_OK;
    if (given.snapshots != MC_MEMORY_DEVICE)
        return mc_fail(MC_INVALID_ARGUMENT, "snapshots %d is not an mc_memory_kind",
                       (int)given.snapshots);
    mc_status status = mc_backend.load(false);
    return status == MC_OK ? mc_check_device_number(given.device) : status;
}

mc_status mc_publisher_create(mc_comm *comm, const mc_weight *weights, size_t count,
                              mc_publisher **publisher) {
    return mc_publisher_create_with(comm, weights, count, NULL, publisher);
}

mc_status mc_publisher_create_with(mc_comm *comm, const mc_weight *weights, size_t count,
                                   const mc_publisher_options *options, mc_publisher **publisher) {
    mc_status status = mc_comm_settings(comm, "publisher_create", NULL, NULL);
    if (status != MC_OK)
        return status;
    mc_publisher *self = calloc(1, sizeof *self);
    mc_trainer_info *infos = calloc((size_t)mc_size(comm), sizeof *infos);
    if (self && infos) {
        mc_team_init(&self->team, comm, "publish");
        self->fork_generation = rt_fork_generation;
        self->weights = count;
        const mc_traits *traits = NULL;
        mc_status own = publisher ? apply_options(self, options, &traits)
                                  : mc_fail(MC_INVALID_ARGUMENT, "publisher is NULL");
        status =
            join_trainers(self, own == MC_OK ? list_weights(self, weights, traits) : own, infos);
    } else {
        status = mc_comm_fail(comm, "publish", MC_OUT_OF_MEMORY, "out of memory");
    }
    free(infos);
    if (status == MC_OK && publisher) {
        *publisher = self;
        return MC_OK;
    }
    mc_error error;
    mc_error_recall(&error, status);
    mc_publisher_close(self);
    return mc_raise(&error);
}

const char *mc_publisher_address(const mc_publisher *publisher) {
    return publisher ? publisher->address : "";
}

void mc_publisher_close(mc_publisher *publisher) {
    /* A forked child shares the snapshots with its parent. */
    if (!publisher || (publisher->team.comm && publisher->fork_generation != rt_fork_generation))
        return;
    rt_close(publisher->transport);
    mc_leases_free(&publisher->manager);
    unexpose(&publisher->manifest);
    unexpose(&publisher->ring);
    unexpose(&publisher->status_region);
    for (int i = 0; i < MC_SNAPSHOTS; i++)
        unexpose(&publisher->snapshots[i]);
    mc_listing_free(&publisher->listing);
    free(publisher->shares);
    free(publisher->team.votes);
    free(publisher);
}

/* ---- Publishing ---- */

static mc_status check_weight(const mc_publisher *self, const mc_item *item, const mc_local *local,
                              mc_places *places) {
    size_t index = item->own;
    mc_status status =
        mc_check_local(item->sharding, self->listing.rank, item->type, local, MC_READ_AND_CAST);
    if (status != MC_OK || !item->is_held)
        return status;
    if (self->device == MC_ON_HOST)
        return mc_places_admit(places, index, local);
    if (!places->weights)
        return mc_fail(MC_INVALID_ARGUMENT,
                       "the snapshots are on a device, so the call must say MC_MEMORY_DEVICE");
    places->stage.device = self->device;
    places->weights[index].is_on_device = true;
    return mc_stage_admit(&places->stage, local);
}

static mc_status check_shards(mc_publisher *self, uint64_t version, const mc_local *shards,
                              const mc_call *call, mc_places *places) {
    const mc_item *items = self->listing.items, *end = items + self->listing.count;
    mc_status status = mc_places_open(places, call, self->weights);
    self->team.timeout = places->call.timeout;
    if (status != MC_OK)
        return mc_blame_self(&self->team, status, NULL);
    if (version <= self->version)
        return mc_blame_self(&self->team,
                             mc_fail(MC_INVALID_ARGUMENT,
                                     "version %" PRIu64 " is not above the last, %" PRIu64, version,
                                     self->version),
                             NULL);
    for (const mc_item *item = items; item < end; item++)
        if (item->own != MC_NO_ITEM &&
            (status = check_weight(self, item, shards ? &shards[item->own] : NULL, places)) !=
                MC_OK)
            return mc_blame_self(&self->team, status, mc_array_str(item->name, 0).text);
    for (const mc_item *item = items; shards && item < end && status == MC_OK; item++)
        if (item->is_held && item->same_as != MC_NO_ITEM)
            status = mc_check_same_memory(&self->listing, (size_t)(item - items),
                                          &shards[item->own], &shards[items[item->same_as].own]);
    if (status == MC_OK)
        status = mc_stage_await(&places->stage, mc_team_timeout(&self->team), mc_team_is_broken,
                                &self->team);
    if (status == MC_OK)
        status = mc_await_verdicts(mc_team_timeout(&self->team), mc_team_is_broken, &self->team);
    return mc_blame_self(&self->team, status, NULL);
}

static const mc_stage *stage_of(const mc_places *places, const mc_item *item) {
    return mc_lies_on_device(places, item->own) ? &places->stage : NULL;
}

/* `sum` is that of this trainer's shares, so that one word tells whether any replicas differ. */
static mc_status digest_shards(mc_publisher *self, const mc_local *shards, const mc_places *places,
                               uint64_t *sum) {
    mc_status status = MC_OK;
    for (size_t i = 0; i < self->listing.count && status == MC_OK; i++) {
        const mc_item *item = &self->listing.items[i];
        uint64_t digest;
        self->shares[i] = 0;
        if (item->is_held && !mc_is_served_by_first(item))
            status = mc_item_share(&self->listing, item, &shards[item->own], stage_of(places, item),
                                   &digest, &self->shares[i]);
        /* Weighted, or two weights that have changed places on one trainer would cancel out. */
        *sum += self->shares[i] * (item->key | 1);
    }
    return mc_blame_self(&self->team, status, NULL);
}

static const char *name_in_listing(const void *listing, size_t index) {
    return ((const mc_listing *)listing)->items[index].name;
}

static mc_status compare_replicas(mc_publisher *self) {
    uint64_t sum = 0;
    for (int rank = 0; rank < self->team.size; rank++)
        sum += self->team.votes[rank].values[1];
    return sum ? mc_require_equal_replicas(&self->team, self->shares, self->listing.count,
                                           name_in_listing, &self->listing)
               : MC_OK;
}

static mc_status compare_versions(const mc_team *team) {
    mc_dissent dissent = mc_compare_values(team);
    if (dissent.odd < 0)
        return MC_OK;
    return mc_fail_on_dissent(team, &dissent,
                              "rank %d passed version %" PRIu64 ", rank %d passed version %" PRIu64,
                              dissent.odd, team->votes[dissent.odd].values[0], dissent.usual,
                              team->votes[dissent.usual].values[0]);
}

static void copy_rounding(const mc_kernels *kernels, char *to, mc_side from, const mc_box *box) {
    float wide[4096];
    size_t volume = mc_box_volume(box);
    for (size_t done = 0, count; done < volume; done += count) {
        count = mc_min(volume - done, sizeof wide / sizeof *wide);
        mc_walk walk =
            mc_walk_of(box, sizeof *wide, mc_side_packed(wide, box, sizeof *wide, done), from);
        mc_walk_copy(&walk, done, count);
        mc_cast(kernels, to + done * mc_type_size(MC_BFLOAT16), MC_BFLOAT16, wide, MC_FLOAT32,
                count);
    }
}

/* One of this trainer's shards, as the caller holds it. */
typedef struct source {
    const mc_item *item;
    const mc_shard *shard;
    const mc_local *local;
    const mc_stage *stage; /* NULL in host memory */
} source;

static mc_status pack(const mc_publisher *self, char *to, const source *from, const mc_box *box) {
    mc_side side = mc_side_in_local(from->local, from->shard, box);
    mc_type held = from->local->parts[from->shard->part].type;
    size_t element = mc_type_size(held);
    mc_walk walk = mc_walk_of(box, element, mc_side_packed(to, box, element, 0), side);
    if (from->stage)
        return mc_stage_pack(from->stage, &walk, 0, mc_box_volume(box), held != from->item->type,
                             to);
    if (held == from->item->type)
        mc_walk_copy(&walk, 0, mc_box_volume(box));
    else
        copy_rounding(self->team.kernels, to, side, box);
    return MC_OK;
}

/* Where the shard starts, if the caller has it just as a snapshot does; or NULL. */
static const char *find_packed(const source *from, const mc_box *box) {
    size_t element = mc_type_size(from->item->type);
    mc_side side = mc_side_in_local(from->local, from->shard, box);
    mc_walk walk = mc_walk_of(box, element, mc_side_packed(NULL, box, element, 0), side);
    return !from->stage && from->local->parts[from->shard->part].type == from->item->type &&
                   walk.dimensions == 1 && mc_walk_has_runs(&walk)
               ? side.data + side.origin
               : NULL;
}

/* `offset` is the shard's in a snapshot. */
static mc_status copy_shard(mc_publisher *self, char *snapshot, size_t offset, const source *from) {
    mc_history *history = &self->history;
    mc_panels panels = mc_snapshot_panels(from->item, from->shard);
    if (!history->codes || !panels.count)
        return pack(self, snapshot + offset, from, &panels.shard);
    size_t element = mc_type_size(from->item->type), stride = panels.columns * element;
    const char *old = self->snapshots[self->newest].data,
               *packed = find_packed(from, &panels.shard);
    mc_side dense = mc_side_packed(NULL, &panels.shard, element, 0);
    for (size_t i = 0; i < panels.count; i++) {
        mc_panel panel = mc_panel_at(&panels, i);
        size_t at = 0;
        for (int d = 0; d < panel.box.dimensions; d++)
            at += (panel.box.start[d] - panels.shard.start[d]) * (size_t)dense.strides[d];
        mc_status status = packed ? MC_OK : pack(self, history->packed, from, &panel.box);
        if (status != MC_OK)
            return status;
        mc_history_add(history, self->team.kernels, &panel,
                       (mc_panel_copy){snapshot + offset + at, old + offset + at,
                                       packed ? packed + at : history->packed, stride,
                                       packed ? stride : panel.columns * element, element});
    }
    return MC_OK;
}

/* Without a delta, servers read the snapshot, so a lack of memory fails no publish. */
static bool begin_delta(mc_publisher *self, uint64_t version) {
    if (!self->version || !self->ring_bytes)
        return false;
    if (!self->history.ring && expose(&self->ring, self->ring_bytes, MC_ON_HOST) != MC_OK) {
        rt_log(RT_LOG_WARN, "publish: servers will get no deltas: %s", rt_last_error());
        self->ring_bytes = 0;
        return false;
    }
    self->history.ring = self->ring.data;
    self->history.list.ring = self->ring.remote;
    self->history.status_region = self->status_region.data;
    return mc_history_begin(&self->history, self->version, version);
}

/* A snapshot of many gigabytes takes a while, so an abort is looked for between the shards. */
static mc_status fill_snapshot(mc_publisher *self, char *snapshot, const mc_local *shards,
                               const mc_places *places) {
    const mc_listing *listing = &self->listing;
    mc_status status = MC_OK;
    size_t offset = 0;
    for (const mc_item *item = listing->items; shards && item < listing->items + listing->count;
         item++) {
        for (size_t i, end = end_of_served(self, item, &i); i < end && status == MC_OK; i++) {
            source from = {item, &item->sharding->shards[i], &shards[item->own],
                           stage_of(places, item)};
            status = mc_team_is_broken(&self->team) ? MC_ABORTED
                                                    : copy_shard(self, snapshot, offset, &from);
            offset += mc_snapshot_bytes(item, from.shard->extent);
        }
    }
    /* Leases may be suspended by now, and only a broken communicator tells the servers why. */
    return status == MC_OK ? MC_OK : mc_comm_fail(self->team.comm, "publish", status, NULL);
}

/* The snapshot is reserved only once all have agreed, since that may suspend new leases. */
static mc_status publish(mc_publisher *self, uint64_t version, const mc_local *shards,
                         const mc_call *call, mc_places *places) {
    mc_team *team = &self->team;
    bool manages_leases = team->rank == 0;
    mc_vote vote = {.status = check_shards(self, version, shards, call, places),
                    .values = {version}};
    if (vote.status == MC_OK)
        vote.status = digest_shards(self, shards, places, &vote.values[1]);
    mc_status status = mc_team_vote(team, vote);
    if (status == MC_OK)
        status = compare_versions(team);
    if (status == MC_OK)
        status = compare_replicas(self);
    if (status != MC_OK)
        return status;
    bool wants_delta = false;
    int snapshot = manages_leases ? mc_leases_reserve(&self->manager, &wants_delta) : 0;
    status = mc_team_vote(team, (mc_vote){.values = {(uint64_t)snapshot, wants_delta}});
    if (status != MC_OK)
        return status;
    snapshot = (int)team->votes[0].values[0];
    bool records = team->votes[0].values[1] && begin_delta(self, version);
    mc_status_region *status_region = self->status_region.data;
    atomic_store(&status_region->versions[snapshot], 0);
    atomic_thread_fence(memory_order_seq_cst); /* a reader that sees new bytes sees the 0 */
    status = fill_snapshot(self, self->snapshots[snapshot].data, shards, places);
    if (records)
        mc_history_end(&self->history);
    if (status != MC_OK)
        return status;
    atomic_store(&status_region->versions[snapshot], version);
    self->version = version;
    self->newest = snapshot;
    status = mc_team_vote(team, (mc_vote){0});
    if (status == MC_OK && manages_leases)
        mc_leases_offer(&self->manager, snapshot, version);
    /* So that no trainer tells a server of the version before it is on offer. */
    return status == MC_OK ? mc_team_vote(team, (mc_vote){0}) : status;
}

/* This thread's last error stays that of the call, whose result is `status`. */
static void tell_servers_of_failure(mc_publisher *self, mc_status status) {
    mc_error own, failure;
    mc_error_recall(&own, status);
    mc_error_recall(&failure, mc_comm_status(self->team.comm));
    mc_leases_fail(&self->manager, &failure);
    mc_raise(&own);
}

mc_status mc_publish(mc_publisher *publisher, uint64_t version, const mc_local *shards) {
    return mc_publish_with(publisher, version, shards, NULL);
}

mc_status mc_publish_with(mc_publisher *publisher, uint64_t version, const mc_local *shards,
                          const mc_call *call) {
    if (!publisher)
        return mc_fail(MC_INVALID_ARGUMENT, "publish: publisher is NULL");
    mc_comm *comm = publisher->team.comm;
    mc_status status = mc_comm_settings(comm, "publish", NULL, NULL);
    if (status != MC_OK)
        return status;
    mc_places places;
    status = publish(publisher, version, shards, call, &places);
    mc_places_close(&places);
    if (publisher->team.rank == 0 && mc_team_is_broken(&publisher->team))
        tell_servers_of_failure(publisher, status);
    return status;
}
