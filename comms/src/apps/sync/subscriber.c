/* Finding the trainers, and planning what to read from them. */
#include "apps/sync/subscriber.h"

#include "apps/sync/patch.h"
#include "leaves/config/config.h"
#include "leaves/topology/host_identity.h"

#include <stdlib.h>
#include <string.h>

/* In a job up to this size, a server watches every trainer, and not only those that it reads. */
#define MAX_WATCHED 64
/* For less, the round trips of a delta may well take longer than the bytes. */
#define DELTAS_FROM_BYTES MC_MIB

static bool parse_address(const char *address, rt_remote *manifest) {
    static const char digits[] = "0123456789abcdef";
    size_t prefix = strlen(MC_SYNC_PREFIX);
    if (!address || strncmp(address, MC_SYNC_PREFIX, prefix) != 0 ||
        strspn(address + prefix, digits) < MC_SYNC_ADDRESS_HEAD - prefix)
        return false;
    unsigned char packed[RT_REMOTE_BYTES];
    for (size_t i = 0; i < sizeof packed; i++) {
        const char pair[] = {address[prefix + 2 * i], address[prefix + 2 * i + 1], '\0'};
        packed[i] = (unsigned char)strtoul(pair, NULL, 16);
    }
    return rt_remote_unpack(packed, sizeof packed, manifest) == RT_OK && manifest->bytes &&
           manifest->bytes <= MC_MAX_MANIFEST_BYTES;
}

static mc_status fetch_manifest(mc_subscriber *self, const char *address, const mc_weight *weights,
                                const size_t *by_name, size_t count) {
    mc_trainers *trainers = &self->trainers;
    rt_remote remote;
    if (!parse_address(address, &remote))
        return mc_fail(MC_INVALID_ARGUMENT,
                       "the address is not one from mc_publisher_address, whole and unchanged");
    rt_options options = {.size = sizeof options, .timeout = self->timeout};
    rt_status reached = rt_bind(&options, &trainers->transport);
    if (reached != RT_OK)
        return mc_from_transport(reached);
    uint64_t *words = malloc(remote.bytes);
    if (!words)
        return mc_fail(MC_OUT_OF_MEMORY, "out of memory for the trainers' list of weights");
    rt_endpoint *first = NULL;
    reached = rt_connect(trainers->transport, address + MC_SYNC_ADDRESS_HEAD, NULL, &first);
    if (reached == RT_OK)
        reached = rt_read(first, (rt_view){words, remote.bytes, NULL}, remote, NULL);
    mc_status status =
        reached == RT_OK
            ? mc_manifest_read(words, remote.bytes, weights, by_name, count, &trainers->manifest)
            : mc_fail_on_trainer(self, reached, "reading the list of weights");
    free(words);
    if (status != MC_OK)
        return status;
    trainers->endpoints = calloc((size_t)trainers->manifest.trainers, sizeof(rt_endpoint *));
    if (!trainers->endpoints)
        return mc_out_of_memory();
    trainers->endpoints[0] = first;
    return MC_OK;
}

static mc_status match_weights(mc_subscriber *self, const mc_weight *weights, size_t count,
                               const mc_subscriber_options *options, mc_change *changes) {
    for (size_t i = 0; i < mc_min(count, self->trainers.manifest.count); i++) {
        const mc_published *published = &self->trainers.manifest.arrays[i];
        mc_element_type from = {published->type, published->element};
        mc_element_type to = {weights[i].type, options->traits ? options->traits[i].element : NULL};
        bool may_cast = options->cast || (from.type == MC_FLOAT32 && to.type == MC_BFLOAT16);
        changes[i] =
            (mc_change){weights[i].name, from.type, published->sharding, weights[i].sharding};
        if (mc_choose_cast(from, to, may_cast, "published", &self->casts[i]) != MC_OK)
            return mc_about(MC_MISMATCH, mc_array_str(weights[i].name, i));
    }
    return MC_OK;
}

/* A job's ranks spread over the replicas by rank. A server alone starts at a random one. */
static mc_status choose_replica_offset(const mc_weight *weights, size_t count, size_t *turn) {
    for (size_t i = 0; i < count; i++)
        if (mc_first_shard(weights[i].sharding, 1) < weights[i].sharding->count)
            return MC_OK;
    return mc_from_transport(rt_random(turn, sizeof *turn));
}

static mc_status plan_reads(mc_subscriber *self, const mc_weight *weights, size_t count,
                            const mc_subscriber_options *options) {
    const mc_manifest *manifest = &self->trainers.manifest;
    mc_change *changes = calloc(count + 1, sizeof *changes);
    int *is_far = calloc((size_t)manifest->trainers + 1, sizeof *is_far);
    self->casts = calloc(count + 1, sizeof *self->casts);
    self->staging = malloc(MC_STAGING_BYTES);
    if (!changes || !is_far || !self->casts || !self->staging) {
        free(changes);
        free(is_far);
        return mc_out_of_memory();
    }
    self->staging_registration = mc_registration_add(self->staging, MC_STAGING_BYTES);
    uint64_t host = 0;
    size_t turn = 0;
    mc_status status = match_weights(self, weights, count, options, changes);
    if (status == MC_OK)
        status = mc_host_identity(&host);
    if (status == MC_OK)
        status = choose_replica_offset(weights, count, &turn);
    self->trainers.first_stream = turn % MC_MAX_RANKS + (size_t)options->rank;
    for (int trainer = 0; trainer < manifest->trainers; trainer++)
        is_far[trainer] = manifest->infos[trainer].host != host;
    if (status == MC_OK)
        status = mc_plan_reads(options->rank, 0, turn, manifest->trainers, is_far, changes, count,
                               &self->plan);
    free(changes);
    free(is_far);
    return status;
}

static int by_trainer(const void *a, const void *b) {
    const mc_piece *x = ((const mc_region *)a)->piece, *y = ((const mc_region *)b)->piece;
    return x->from != y->from ? x->from - y->from : (x > y) - (x < y);
}

static mc_status order_pieces(mc_subscriber *self) {
    const mc_pieces *pieces = &self->plan->lists[MC_RECEIVES];
    self->pieces = (mc_regions){calloc(pieces->count + 1, sizeof(mc_region)), pieces->count};
    self->trainers.streams = calloc((size_t)self->trainers.manifest.trainers, sizeof(mc_stream));
    if (!self->pieces.at || !self->trainers.streams)
        return mc_out_of_memory();
    for (size_t i = 0; i < pieces->count; i++) {
        self->pieces.at[i] =
            (mc_region){.piece = &pieces->at[i], .box = mc_piece_box(self->plan, &pieces->at[i])};
        self->bytes += mc_box_volume(&self->pieces.at[i].box) *
                       mc_type_size(self->plan->arrays[pieces->at[i].array].type);
    }
    qsort(self->pieces.at, pieces->count, sizeof(mc_region), by_trainer);
    return MC_OK;
}

static mc_status connect_to_trainers(mc_subscriber *self) {
    mc_trainers *trainers = &self->trainers;
    const mc_pieces *pieces = &self->plan->lists[MC_RECEIVES];
    mc_ranks needed = {{0}};
    for (size_t i = 0; i < pieces->count; i++)
        mc_ranks_add(&needed, pieces->at[i].from);
    for (int trainer = 1; trainer < trainers->manifest.trainers; trainer++) {
        if (!mc_ranks_has(&needed, trainer) && trainers->manifest.trainers > MAX_WATCHED)
            continue;
        trainers->failed = trainer;
        rt_status status =
            rt_connect(trainers->transport, trainers->manifest.infos[trainer].address, NULL,
                       &trainers->endpoints[trainer]);
        if (status != RT_OK)
            return mc_fail_on_trainer(self, status, "connecting");
    }
    return MC_OK;
}

static mc_status prepare_for_deltas(mc_subscriber *self) {
    if (self->deltas == RT_SWITCH_OFF)
        return MC_OK;
    bool is_forced = self->deltas == RT_SWITCH_ON;
    size_t bytes = 0;
    mc_status status = mc_cut_at_panels(&self->trainers, self->plan, self->pieces, is_forced,
                                        &self->cut_pieces, &bytes);
    if (bytes < (is_forced ? 1 : DELTAS_FROM_BYTES)) {
        free(self->cut_pieces.at);
        self->cut_pieces = (mc_regions){0};
    }
    return status;
}

/* Fills in `given`, with this server's rank. */
static mc_status apply_options(mc_subscriber *self, const mc_subscriber_options *options,
                               mc_subscriber_options *given) {
    mc_config config;
    mc_status status = mc_config_load(&config);
    if (status == MC_OK)
        status = mc_from_transport(
            rt_copy_options(options, given, sizeof *given, "mc_subscriber_options"));
    if (status == MC_OK && given->comm)
        status = mc_comm_settings(given->comm, "the options", NULL, NULL);
    if (status != MC_OK)
        return status;
    if (!(given->timeout >= 0))
        return mc_fail(MC_INVALID_ARGUMENT, "the timeout is %g, not 0 or more seconds",
                       given->timeout);
    if (given->reserved || given->reserved_too)
        return mc_fail(MC_INVALID_ARGUMENT, "the options' reserved field is not zero");
    int rank = given->comm ? mc_rank(given->comm) : given->rank;
    if (rank < 0 || rank >= MC_MAX_RANKS || (given->rank && given->rank != rank))
        return mc_fail(MC_INVALID_ARGUMENT,
                       "rank %d is not from 0 to %d, or not this server's in its communicator",
                       given->rank, MC_MAX_RANKS - 1);
    given->rank = rank;
    mc_team_init(&self->team, given->comm, "pull");
    self->timeout = given->timeout > 0 ? given->timeout : config.timeout;
    self->kernels = config.kernels;
    self->deltas = config.deltas;
    return MC_OK;
}

static void free_subscriber(mc_subscriber *self) {
    rt_close(self->trainers.transport);
    mc_manifest_free(&self->trainers.manifest);
    mc_plan_free(self->plan);
    free((void *)self->trainers.endpoints);
    free(self->trainers.streams);
    free(self->pieces.at);
    free(self->cut_pieces.at);
    free(self->casts);
    mc_registration_remove(self->staging_registration);
    free(self->staging);
    free(self->team.votes);
    free(self);
}

mc_status mc_subscriber_create(const char *address, const mc_weight *weights, size_t count,
                               const mc_subscriber_options *options, mc_subscriber **subscriber) {
    if (!subscriber)
        return mc_fail(MC_INVALID_ARGUMENT, "subscriber_create: subscriber is NULL");
    mc_subscriber *self = calloc(1, sizeof *self);
    if (!self)
        return mc_fail(MC_OUT_OF_MEMORY, "subscriber_create: out of memory");
    self->fork_generation = rt_fork_generation;
    size_t *by_name = NULL;
    mc_subscriber_options given = {0};
    mc_status status = apply_options(self, options, &given);
    if (status == MC_OK)
        status = mc_check_weights(weights, given.traits, count, &by_name);
    if (status == MC_OK)
        status = fetch_manifest(self, address, weights, by_name, count);
    free(by_name);
    if (status == MC_OK)
        status = plan_reads(self, weights, count, &given);
    if (status == MC_OK)
        status = order_pieces(self);
    if (status == MC_OK)
        status = connect_to_trainers(self);
    if (status == MC_OK)
        status = prepare_for_deltas(self);
    if (status == MC_OK) {
        *subscriber = self;
        return MC_OK;
    }
    mc_error cause, error;
    mc_error_recall(&cause, status);
    mc_error_set(&error, status, &cause.culprits, "subscriber_create: %s", cause.text);
    free_subscriber(self);
    return mc_raise(&error);
}

const mc_weight_info *mc_subscriber_published(const mc_subscriber *subscriber, size_t index) {
    const mc_manifest *manifest = subscriber ? &subscriber->trainers.manifest : NULL;
    return manifest && index < manifest->all_count ? &manifest->all[index] : NULL;
}

const mc_plan *mc_subscriber_plan(const mc_subscriber *subscriber) {
    return subscriber ? subscriber->plan : NULL;
}

void mc_subscriber_abort(mc_subscriber *subscriber) {
    if (!subscriber || subscriber->fork_generation != rt_fork_generation)
        return;
    atomic_store(&subscriber->is_aborted, true);
    /* Abort the communicator first, or the other servers would blame a trainer. */
    if (subscriber->team.comm)
        mc_comm_abort(subscriber->team.comm, "its subscriber was aborted");
    const mc_trainers *trainers = &subscriber->trainers;
    for (int trainer = 0; trainer < trainers->manifest.trainers; trainer++)
        if (trainers->endpoints[trainer])
            rt_abort(trainers->endpoints[trainer]);
}

void mc_subscriber_close(mc_subscriber *subscriber) {
    if (subscriber && subscriber->fork_generation == rt_fork_generation)
        free_subscriber(subscriber);
}
