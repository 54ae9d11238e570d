/* Getting a version from the trainers' lease manager, and keeping it while it is read. */
#include "apps/sync/patch.h"
#include "apps/sync/subscriber.h"
#include "leaves/sharding/views.h"

#include <inttypes.h>
#include <string.h>
#include <time.h>

#define MAX_PAUSE_NS 2000000

static mc_strbuf trainers_str(const mc_ranks *trainers) {
    return mc_format("trainer %s", mc_ranks_str(trainers).text);
}

mc_status mc_fail_on_trainer(mc_subscriber *self, rt_status cause, const char *function) {
    const mc_trainers *trainers = &self->trainers;
    mc_error said;
    mc_error_recall(&said, mc_from_transport(cause));
    mc_ranks lost = mc_ranks_of(trainers->failed);
    for (int trainer = 0; trainers->endpoints && trainer < trainers->manifest.trainers; trainer++)
        if (trainers->endpoints[trainer] &&
            rt_endpoint_status(trainers->endpoints[trainer]) == RT_PEER_FAILED)
            mc_ranks_add(&lost, trainer);
    bool is_gone = cause == RT_PEER_FAILED || cause == RT_ACCESS_DENIED;
    mc_error_set(&self->error, is_gone ? MC_PEER_FAILED : said.status, &lost, "%s: %s %s: %s",
                 function, trainers_str(&lost).text,
                 is_gone ? "died, closed, or cannot be reached" : "cannot be read", said.text);
    return mc_raise(&self->error);
}

/* ---- Getting a version ---- */

static rt_status watch_trainers(mc_trainers *trainers) {
    for (int trainer = 0; trainer < trainers->manifest.trainers; trainer++) {
        rt_endpoint *endpoint = trainers->endpoints[trainer];
        rt_status status = endpoint ? rt_endpoint_status(endpoint) : RT_OK;
        trainers->failed = trainer;
        if (status != RT_OK)
            return status;
    }
    return RT_OK;
}

static mc_status relay_failure(mc_subscriber *self) {
    mc_error theirs;
    rt_status status = mc_read_status_region(&self->trainers, 0, offsetof(mc_status_region, error),
                                             &theirs, sizeof theirs);
    if (status != RT_OK)
        return mc_fail_on_trainer(self, status, "pull");
    mc_error_set(&self->error, MC_PEER_FAILED, &theirs.culprits,
                 "pull: the trainers have failed, because of %s: %.*s",
                 trainers_str(&theirs.culprits).text, (int)sizeof theirs.text, theirs.text);
    return mc_raise(&self->error);
}

/* Updates `reply` only with a new, valid one. A stopped trainer's memory stays readable within a
 * host, so the trainer must also reply by `reply_due`. That is compared with the time before the
 * read, so that a stall of this server is not blamed on the trainer. */
static rt_status ask(mc_subscriber *self, mc_lease_request request, mc_lease_reply *reply,
                     int64_t *reply_due) {
    mc_trainers *trainers = &self->trainers;
    int64_t now = rt_now();
    rt_status status = RT_OK;
    if (now >= trainers->next_heartbeat) {
        status = mc_send_lease_request(trainers, request);
        *reply_due = *reply_due == RT_NEVER ? rt_deadline(self->timeout) : *reply_due;
    }
    mc_lease_reply found = {0};
    if (status == RT_OK)
        status = mc_read_status_region(trainers, 0,
                                       offsetof(mc_status_region, replies) +
                                           request.ticket % MC_REPLY_SLOTS * sizeof found,
                                       &found, sizeof found);
    if (found.ticket == request.ticket && found.checksum == mc_reply_checksum(&found) &&
        found.snapshot < MC_SNAPSHOTS && found.serial != reply->serial) {
        *reply = found;
        *reply_due = RT_NEVER;
    }
    if (status != RT_OK || now < *reply_due)
        return status;
    trainers->failed = 0;
    return rt_fail(RT_TIMEOUT, "it has not answered for %g s", self->timeout);
}

static mc_status await_grant(mc_subscriber *self, mc_lease_request request, double wait,
                             mc_lease_reply *reply) {
    mc_trainers *trainers = &self->trainers;
    int64_t start = rt_now(), due = rt_deadline(wait), overdue = rt_deadline(wait + self->timeout);
    int64_t reply_due = RT_NEVER;
    trainers->next_heartbeat = 0;
    for (;;) {
        rt_status status = ask(self, request, reply, &reply_due);
        if (status == RT_OK && reply->kind && reply->kind < MC_GRANTED)
            status = watch_trainers(trainers);
        if (status != RT_OK)
            return mc_fail_on_trainer(self, status, "pull");
        if (reply->kind >= MC_GRANTED)
            return reply->kind == MC_GRANTED ? MC_OK : relay_failure(self);
        mc_status servers = self->team.comm ? mc_comm_status(self->team.comm) : MC_OK;
        if (servers != MC_OK)
            return servers;
        int64_t now = rt_now();
        if (reply->kind == MC_NOT_PUBLISHED && now >= due)
            return mc_fail(MC_TIMEOUT,
                           "pull: no version from %" PRIu64 " on was published within %g s (the "
                           "newest is %" PRIu64 ")",
                           request.min_version, wait, reply->version);
        if (reply->kind == MC_QUEUED && now >= overdue)
            return mc_fail(MC_TIMEOUT,
                           "pull: version %" PRIu64
                           " did not come free within %g s: slower servers "
                           "still read an older one, or the trainers have stalled in a publish",
                           reply->version, self->timeout);
        int64_t pause = (now - start) / 8;
        nanosleep(&(struct timespec){0, pause < MAX_PAUSE_NS ? pause : MAX_PAUSE_NS}, NULL);
    }
}

/* A failure to release is ignored: the lease then expires by itself. */
static mc_status release(mc_subscriber *self, uint64_t ticket, mc_status status) {
    mc_error error;
    mc_error_recall(&error, status);
    if (self->error.status == MC_OK || self->trainers.failed != 0)
        mc_send_lease_request(&self->trainers, (mc_lease_request){MC_LEASE_RELEASE, ticket, 0, 0});
    return status == MC_OK ? MC_OK : mc_raise(&error);
}

/* ---- Pulling ---- */

/* With a communicator, every server gets the first failure; otherwise this one's own. */
static mc_status agree(mc_subscriber *self, mc_vote own, double timeout) {
    self->team.timeout = timeout;
    return self->team.comm ? mc_team_vote(&self->team, own) : (mc_status)own.status;
}

/* Longer than a server waits for a trainer, so that the error names the trainer and not that
 * server. */
static double server_timeout(const mc_subscriber *self) {
    return self->team.comm ? 2 * self->timeout + self->team.default_timeout : 0;
}

static bool is_leader(const mc_subscriber *self) {
    return !self->team.comm || self->team.rank == 0;
}

/* Finds a dead trainer before the first write, so that the servers keep the weights that they have.
 */
static mc_status probe_trainers(mc_subscriber *self) {
    const mc_pieces *pieces = &self->plan->lists[MC_RECEIVES];
    mc_ranks probed = {{0}};
    for (size_t i = 0; i < pieces->count; i++) {
        int trainer = pieces->at[i].from;
        if (mc_ranks_has(&probed, trainer))
            continue;
        mc_ranks_add(&probed, trainer);
        uint64_t word;
        rt_status status = mc_read_status_region(&self->trainers, trainer, 0, &word, sizeof word);
        if (status != RT_OK)
            return mc_fail_on_trainer(self, status, "pull");
    }
    return MC_OK;
}

static mc_status get_version(mc_subscriber *self, mc_lease_request request, double wait,
                             mc_lease_reply *grant) {
    mc_status status = probe_trainers(self);
    if (is_leader(self) && status == MC_OK)
        status = mc_from_transport(rt_random(&request.ticket, sizeof request.ticket));
    if (is_leader(self) && status == MC_OK)
        status = await_grant(self, request, wait, grant);
    status = agree(self, (mc_vote){status, {request.ticket, grant->version, grant->snapshot}},
                   wait + server_timeout(self));
    if (status != MC_OK)
        return is_leader(self) ? release(self, request.ticket, status) : status;
    if (self->team.comm) {
        const uint64_t *values = self->team.votes[0].values;
        *grant = (mc_lease_reply){.ticket = values[0], .version = values[1], .snapshot = values[2]};
    }
    return MC_OK;
}

/* It is final, since the reads that were under way have been aborted with their endpoints. */
static mc_status fail_on_device(mc_subscriber *self, mc_status status) {
    mc_error_set(&self->error, status, NULL, "pull: server %d: %s", self->plan->rank,
                 rt_last_error());
    return mc_raise(&self->error);
}

static bool uses_deltas(const mc_subscriber *self) {
    return self->cut_pieces.count && (self->deltas == RT_SWITCH_ON || !self->payoff.is_off);
}

/* Shards at a new address may be the last ones, moved. Only the digests decide what they hold. */
static size_t find_copy(mc_subscriber *self, const mc_local *shards) {
    uint64_t hash = MC_HASH_START;
    for (size_t i = 0; i < self->cut_pieces.count; i++) {
        const mc_piece *piece = self->cut_pieces.at[i].piece;
        size_t part = self->plan->arrays[piece->array].to->shards[piece->target].part;
        if (self->cut_pieces.at[i].has_panel)
            hash = mc_hash_word(hash, (uintptr_t)shards[piece->array].parts[part].data);
    }
    size_t last = self->last_copy, other = (last + 1) % MC_COPIES_KNOWN;
    if (self->copies[last].address_hash == hash)
        return last;
    if (self->copies[other].address_hash != hash) {
        self->copies[other] = (mc_known_copy){hash, self->copies[last].version};
        for (size_t i = 0; i < self->cut_pieces.count; i++)
            self->cut_pieces.at[i].digests[other] = self->cut_pieces.at[i].digests[last];
    }
    return self->last_copy = other;
}

static size_t current_bytes(const mc_reading *reading) {
    const mc_region *regions = reading->regions.at;
    size_t bytes = 0;
    for (const mc_region *each = regions; each < regions + reading->regions.count; each++)
        bytes += each->is_current ? mc_bytes_of(reading, each->piece, &each->box) : 0;
    return bytes;
}

static rt_status read_with_deltas(mc_subscriber *self, mc_reading *reading, bool *is_whole) {
    reading->regions = self->cut_pieces;
    reading->copy = find_copy(self, reading->shards);
    mc_known_copy *copy = &self->copies[reading->copy];
    uint64_t held =
        self->payoff.wants_whole_pull && self->deltas != RT_SWITCH_ON ? 0 : copy->version;
    copy->version = 0;
    for (size_t i = 0; i < reading->regions.count; i++)
        reading->regions.at[i].is_current = false;
    rt_status status = held ? mc_patch_regions(reading, held) : RT_OK;
    /* Where deltas have hardly helped, the next ones may not either. */
    bool gives_up = held && self->deltas != RT_SWITCH_ON && self->payoff.has_dear_digests &&
                    current_bytes(reading) < self->bytes / 16;
    if (gives_up)
        reading->regions = self->pieces;
    if (status == RT_OK)
        status = mc_read_snapshot(reading, is_whole);
    if (status == RT_OK && *is_whole && !gives_up)
        copy->version = reading->grant.version;
    return status;
}

static rt_status read_regions(mc_subscriber *self, mc_reading reading, bool *is_whole) {
    int64_t start = rt_now();
    uint64_t earlier = reading.result->bytes;
    double overhead = 0;
    reading.delta_seconds = &overhead;
    if (!uses_deltas(self))
        memset(self->copies, 0, sizeof self->copies);
    rt_status status = uses_deltas(self) ? read_with_deltas(self, &reading, is_whole)
                                         : mc_read_snapshot(&reading, is_whole);
    if (status == RT_OK && *is_whole && self->cut_pieces.count)
        mc_payoff_record(&self->payoff,
                         (double)(reading.result->bytes - earlier) / (double)self->bytes,
                         (double)(rt_now() - start) / 1e9, overhead);
    return status;
}

static mc_status read_version(mc_subscriber *self, const mc_reading *reading, bool *is_whole) {
    rt_status read = read_regions(self, *reading, is_whole);
    mc_status status = reading->places->failure != MC_OK
                           ? fail_on_device(self, reading->places->failure)
                       : read == RT_OK ? MC_OK
                                       : mc_fail_on_trainer(self, read, "pull");
    status = agree(self, (mc_vote){.status = status, .values = {*is_whole}}, server_timeout(self));
    for (int rank = 0; self->team.comm && status == MC_OK && rank < self->team.size; rank++)
        *is_whole &= self->team.votes[rank].values[0] != 0;
    return is_leader(self) ? release(self, reading->grant.ticket, status) : status;
}

static mc_status check_weight(const mc_subscriber *self, size_t index, const mc_reading *reading) {
    const mc_sharding *sharding = self->plan->arrays[index].to;
    const mc_local *local = reading->shards ? &reading->shards[index] : NULL;
    int rank = self->plan->rank;
    const mc_element *cast = self->casts[index].to;
    mc_status status = mc_check_local(
        sharding, rank, cast ? cast->type : self->plan->arrays[index].type, local, MC_WRITTEN);
    if (status == MC_OK && mc_holds_any(sharding, rank))
        status = mc_places_admit(reading->places, index, local);
    if (status != MC_OK)
        mc_fail(status, "%s: %s", mc_array_str(self->plan->arrays[index].name, index).text,
                rt_last_error());
    return status;
}

static bool is_aborted(const void *context) {
    const mc_subscriber *self = context;
    return atomic_load(&self->is_aborted) || mc_team_is_broken(&self->team);
}

static bool reads_by_verbs(const mc_trainers *trainers) {
    for (int trainer = 0; trainer < trainers->manifest.trainers; trainer++)
        if (trainers->endpoints[trainer] &&
            rt_endpoint_provider(trainers->endpoints[trainer]) == RT_PROVIDER_VERBS)
            return true;
    return false;
}

static mc_status get_ready(const mc_subscriber *self, double wait, const mc_reading *reading,
                           const mc_call *call) {
    mc_places *places = reading->places;
    if (self->error.status != MC_OK)
        return mc_raise(&self->error);
    if (!(wait >= 0))
        return mc_fail(MC_INVALID_ARGUMENT, "pull: wait is %g, not 0 or more seconds", wait);
    mc_status status = mc_places_open(places, call, self->plan->count);
    for (size_t i = 0; i < self->plan->count && status == MC_OK; i++)
        status = check_weight(self, i, reading);
    double timeout = places->call.timeout > 0 ? places->call.timeout : self->timeout;
    if (status == MC_OK)
        status = mc_stage_await(&places->stage, timeout, is_aborted, self);
    if (status != MC_OK)
        return mc_fail(status, "pull: server %d: %s", self->plan->rank, rt_last_error());
    if (reads_by_verbs(&self->trainers))
        mc_places_register(places, reading->shards);
    return MC_OK;
}

/* One publisher's grant says nothing about another's snapshots. */
static mc_status compare_publishers(const mc_team *team) {
    mc_dissent dissent = mc_compare_values(team);
    if (dissent.odd < 0)
        return MC_OK;
    return mc_fail_on_dissent(team, &dissent,
                              "servers %d and %d have subscribed to different publishers",
                              dissent.odd, dissent.usual);
}

/* The servers synchronise before they ask for a lease, so that it does not expire while one is
 * late. */
static mc_status agree_on_pull(mc_subscriber *self, mc_status readiness, mc_lease_request *request,
                               double *wait) {
    mc_vote own = {.status = readiness,
                   .values = {rt_endpoint_id(self->trainers.endpoints[0]), request->min_version, 0,
                              request->wants_deltas}};
    memcpy(&own.values[2], wait, sizeof *wait);
    mc_status status = agree(self, own, 0);
    if (status != MC_OK || !self->team.comm)
        return status;
    for (int rank = 0; rank < self->team.size; rank++) {
        const uint64_t *values = self->team.votes[rank].values;
        double theirs;
        memcpy(&theirs, &values[2], sizeof theirs);
        request->min_version = mc_max(request->min_version, values[1]);
        request->wants_deltas |= values[3];
        *wait = theirs > *wait ? theirs : *wait;
    }
    return compare_publishers(&self->team);
}

static mc_status pull(mc_subscriber *self, uint64_t min_version, double wait, mc_reading *reading,
                      const mc_call *call) {
    mc_lease_request request = {MC_LEASE_ACQUIRE, 0, mc_max(min_version, 1), uses_deltas(self)};
    mc_status status = agree_on_pull(self, get_ready(self, wait, reading, call), &request, &wait);
    /* A count, and not a deadline, so that the servers of a communicator give up together. */
    enum {
        MAX_ATTEMPTS = 8
    };
    bool is_whole = false;
    for (int attempt = 0; attempt < MAX_ATTEMPTS && status == MC_OK && !is_whole; attempt++) {
        reading->grant = (mc_lease_reply){0};
        status = get_version(self, request, wait, &reading->grant);
        if (status == MC_OK)
            status = read_version(self, reading, &is_whole);
    }
    if (status == MC_OK && !is_whole)
        return mc_fail(MC_TIMEOUT,
                       "pull: %d times, a server stalled until its version was overwritten",
                       MAX_ATTEMPTS);
    if (status == MC_OK)
        reading->result->version = reading->grant.version;
    return status;
}

mc_status mc_pull(mc_subscriber *subscriber, uint64_t min_version, double wait,
                  const mc_local *shards, mc_pull_result *result) {
    return mc_pull_with(subscriber, min_version, wait, shards, result, NULL);
}

mc_status mc_pull_with(mc_subscriber *subscriber, uint64_t min_version, double wait,
                       const mc_local *shards, mc_pull_result *result, const mc_call *call) {
    mc_pull_result unwanted;
    result = result ? result : &unwanted;
    *result = (mc_pull_result){0};
    if (!subscriber || subscriber->fork_generation != rt_fork_generation)
        return mc_fail(MC_INVALID_ARGUMENT, "pull: subscriber is NULL, or inherited through fork");
    mc_places places = {0};
    mc_reading reading = {.trainers = &subscriber->trainers,
                          .plan = subscriber->plan,
                          .regions = subscriber->pieces,
                          .kernels = subscriber->kernels,
                          .casts = subscriber->casts,
                          .shards = shards,
                          .places = &places,
                          .staging = subscriber->staging,
                          .result = result};
    mc_status status = pull(subscriber, min_version, wait, &reading, call);
    mc_places_close(&places);
    return status != MC_OK && atomic_load(&subscriber->is_aborted)
               ? mc_fail(MC_ABORTED, "pull: the subscriber was aborted")
               : status;
}
