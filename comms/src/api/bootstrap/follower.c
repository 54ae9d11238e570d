/* A round on any rank but 0: read the epoch, post this rank's peer info, and read the outcome. Each
 * step returns MC_PENDING or MC_TIMEOUT to be tried again, and otherwise the round's result. */
#include "api/bootstrap/records.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef enum stage {
    NO_EPOCH,
    HAS_EPOCH,
    SPENT, /* this epoch has an outcome already, which does not include us */
    LATE,  /* the outcome is an error, to which rank 0 may yet add us */
    OPEN   /* there was no outcome when we joined, so the next one is for us */
} stage;

typedef struct follower {
    mc_bootstrap *bootstrap;
    const mc_peer_info *info;
    mc_reply *reply;
    mc_shared_table *table;
    stage stage;
    bool has_posted, has_result;
    mc_error_record error_record; /* ours, if it has a status */
    char reason[RT_ERROR_BYTES];  /* why the store was last out of reach, if it still is */
} follower;

static mc_status result(follower *self, mc_status status) {
    self->has_result = true;
    return status;
}

static mc_status raise_error(follower *self) {
    return result(self, mc_bootstrap_blame(self->bootstrap, MC_MISMATCH, self->bootstrap->rank,
                                           "%s", self->error_record.text));
}

static mc_status post_error(const mc_bootstrap *bootstrap, const mc_error_record *error_record) {
    return mc_record_set(bootstrap, mc_round_key(bootstrap, MC_KEY_ERROR), error_record,
                         sizeof *error_record);
}

static void accept_epoch(follower *self, const mc_epoch_record *epoch_record) {
    mc_bootstrap *bootstrap = self->bootstrap;
    self->stage = HAS_EPOCH;
    self->has_posted = false;
    bootstrap->epoch = epoch_record->epoch;
    mc_error_record *error_record = &self->error_record;
    *error_record = (mc_error_record){.status = MC_MISMATCH, .rank = (uint32_t)bootstrap->rank};
    if (epoch_record->version != MC_WIRE_VERSION)
        snprintf(error_record->text, sizeof error_record->text,
                 "rank %d has wire version %d, rank 0 has wire version %u (run the same release "
                 "of meshcomms everywhere)",
                 bootstrap->rank, MC_WIRE_VERSION, epoch_record->version);
    else if (epoch_record->size != (uint32_t)bootstrap->size)
        snprintf(error_record->text, sizeof error_record->text,
                 "rank %d gave size %d, rank 0 gave size %u (give every process the same "
                 "WORLD_SIZE)",
                 bootstrap->rank, bootstrap->size, epoch_record->size);
    else
        error_record->status = MC_OK;
}

/* MC_OK if another process has posted peer info for this rank. */
static mc_status find_duplicate(const follower *self) {
    const mc_bootstrap *bootstrap = self->bootstrap;
    uint64_t nonce = 0;
    size_t bytes;
    mc_status status =
        mc_record_get(bootstrap, mc_rank_key(bootstrap, MC_KEY_PEER_INFO, bootstrap->rank), 0,
                      &nonce, sizeof nonce, &bytes);
    return status == MC_OK && nonce == self->info->nonce ? MC_PENDING : status;
}

/* If this rank is a duplicate, rank 0 may have read the other process's peer info already, and that
 * process may never check again, so post an error. The epoch may be stale, though, so this rank
 * goes on waiting. */
static mc_status post_info(const follower *self) {
    const mc_bootstrap *bootstrap = self->bootstrap;
    mc_status status = bootstrap->round == 0 ? find_duplicate(self) : MC_PENDING;
    if (status == MC_OK) {
        mc_error_record error_record = mc_duplicate_rank_error(bootstrap->rank);
        status = post_error(bootstrap, &error_record);
    }
    if (status != MC_OK && status != MC_PENDING)
        return status;
    return mc_record_set(bootstrap, mc_rank_key(bootstrap, MC_KEY_PEER_INFO, bootstrap->rank),
                         self->info, offsetof(mc_peer_info, body) + self->info->bytes);
}

static mc_status post(follower *self) {
    if (self->has_posted)
        return MC_PENDING;
    mc_status status = self->error_record.status != MC_OK
                           ? post_error(self->bootstrap, &self->error_record)
                           : post_info(self);
    self->has_posted = status == MC_OK;
    return status == MC_OK ? MC_PENDING : status;
}

/* Rank 0 may close the store on seeing this, before the store has answered. */
static void post_ack(const mc_bootstrap *bootstrap) {
    mc_record_set(bootstrap, mc_rank_key(bootstrap, MC_KEY_ACK, bootstrap->rank), "", 1);
}

static void acknowledge_success(const mc_bootstrap *bootstrap) {
    if (bootstrap->round > 0) {
        mc_record_set(bootstrap, mc_rank_key(bootstrap, MC_KEY_PEER_INFO, bootstrap->rank), "", 1);
        mc_record_set(bootstrap, mc_rank_key(bootstrap, MC_KEY_REPLY, bootstrap->rank), "", 1);
    }
    post_ack(bootstrap);
}

static mc_status check_outcome(follower *self, const mc_outcome *outcome, size_t bytes) {
    const mc_bootstrap *bootstrap = self->bootstrap;
    const mc_outcome_entry *entries = (const void *)(outcome + 1);
    bool has_entry = bytes >= sizeof *outcome + (size_t)bootstrap->size * sizeof *entries;
    uint64_t nonce = has_entry ? entries[bootstrap->rank].nonce : 0;
    if (nonce != self->info->nonce && self->stage != OPEN) {
        self->stage = has_entry && nonce == 0 ? LATE : SPENT;
        return self->stage == LATE ? post(self) : MC_PENDING;
    }
    post_ack(bootstrap);
    return result(self, mc_outcome_raise(bootstrap, outcome, bytes));
}

static mc_status fetch_outcome(follower *self, mc_strbuf key, size_t bytes) {
    const mc_bootstrap *bootstrap = self->bootstrap;
    size_t most =
        sizeof(mc_outcome) + (size_t)bootstrap->size * sizeof(mc_outcome_entry) + RT_ERROR_BYTES;
    size_t capacity = bytes < most ? bytes : most;
    mc_outcome *outcome = calloc(1, sizeof *outcome + capacity);
    if (!outcome) {
        if (self->stage == OPEN)
            post_ack(bootstrap);
        return mc_bootstrap_out_of_memory(bootstrap);
    }
    mc_status status = mc_record_get(bootstrap, key, 0, outcome, capacity, &bytes);
    if (status == MC_OK)
        status = check_outcome(self, outcome, bytes < capacity ? bytes : capacity);
    free(outcome);
    return status;
}

static mc_status fetch_table(const follower *self) {
    const mc_bootstrap *bootstrap = self->bootstrap;
    int index = (int)self->reply->table;
    uint32_t length = self->reply->table_bytes;
    if (!length)
        return MC_OK;
    char *data = malloc(length);
    if (!data)
        return mc_bootstrap_out_of_memory(bootstrap);
    mc_strbuf key = mc_rank_key(bootstrap, MC_KEY_TABLE, index);
    size_t bytes;
    mc_status status = mc_record_get(bootstrap, key, 0, data, length, &bytes);
    if (status == MC_OK &&
        (bytes != length || !mc_unseal(mc_table_seal(bootstrap, index), data, &length)))
        status = mc_bootstrap_damaged(bootstrap, key);
    if (status == MC_OK)
        *self->table = (mc_shared_table){data, length};
    else
        free(data);
    return status;
}

static mc_status read_reply(follower *self) {
    const mc_bootstrap *bootstrap = self->bootstrap;
    mc_strbuf key = mc_rank_key(bootstrap, MC_KEY_REPLY, bootstrap->rank);
    mc_reply *reply = memset(self->reply, 0, offsetof(mc_reply, body));
    size_t bytes;
    mc_status status = mc_record_get(bootstrap, key, 0, reply, sizeof *reply, &bytes);
    if (status != MC_OK)
        return status;
    if (reply->nonce != self->info->nonce) {
        self->error_record = mc_duplicate_rank_error(bootstrap->rank);
        return raise_error(self);
    }
    if (bytes <= sizeof *reply && bytes == offsetof(mc_reply, body) + reply->bytes &&
        mc_unseal(mc_reply_seal(bootstrap, bootstrap->rank, reply->nonce), reply->body,
                  &reply->bytes))
        return MC_OK;
    post_ack(bootstrap);
    return result(self, mc_bootstrap_damaged(bootstrap, key));
}

static mc_status fetch_reply(follower *self) {
    if (self->info->status != MC_OK) /* the success is that of a duplicate */
        return result(self, (mc_status)self->info->status);
    mc_status status = read_reply(self);
    bool has_reply = status == MC_OK;
    if (has_reply)
        status = fetch_table(self);
    if (!has_reply || status == MC_PENDING || status == MC_TIMEOUT || status == MC_PEER_FAILED) {
        self->reply->bytes = 0;
        return status;
    }
    mc_error error;
    mc_error_recall(&error, status);
    acknowledge_success(self->bootstrap);
    return result(self, status == MC_OK ? MC_OK : mc_raise(&error));
}

static mc_status look_for_outcome(follower *self) {
    if (self->stage == NO_EPOCH || self->stage == SPENT)
        return MC_PENDING;
    mc_outcome head = {0};
    size_t bytes;
    mc_strbuf key = mc_round_key(self->bootstrap, MC_KEY_OUTCOME);
    mc_status status = mc_record_get(self->bootstrap, key, 0, &head, sizeof head, &bytes);
    if (status == MC_PENDING) {
        self->stage = OPEN;
        return post(self);
    }
    if (status != MC_OK)
        return status;
    bool has_error = self->error_record.status != MC_OK;
    if (has_error && self->stage == OPEN)
        return raise_error(self);
    if (self->stage == OPEN && head.status == MC_OK)
        return fetch_reply(self);
    if (!has_error && head.status != MC_OK)
        return fetch_outcome(self, key, bytes);
    self->stage = SPENT;
    return MC_PENDING;
}

static mc_status look_for_epoch(follower *self) {
    mc_epoch_record found = {0};
    size_t bytes;
    mc_status status = mc_record_get(self->bootstrap, mc_epoch_key(self->bootstrap), 0, &found,
                                     sizeof found, &bytes);
    if (status != MC_OK)
        return status;
    if (self->stage != NO_EPOCH && found.epoch == self->bootstrap->epoch)
        return MC_PENDING;
    /* Rank 0 may have published our outcome, and begun its next bootstrap, since we last looked. */
    status = self->has_posted ? look_for_outcome(self) : MC_PENDING;
    if (self->has_result || status != MC_PENDING)
        return status;
    accept_epoch(self, &found);
    return look_for_outcome(self);
}

/* If two processes have the same rank, the one whose peer info was replaced or refused detects
 * it. */
static mc_status look_for_duplicate(follower *self) {
    const mc_bootstrap *bootstrap = self->bootstrap;
    if (self->stage != OPEN || !self->has_posted || self->error_record.status != MC_OK)
        return MC_PENDING;
    mc_status status = find_duplicate(self);
    if (status != MC_OK)
        return status;
    self->error_record = mc_duplicate_rank_error(bootstrap->rank);
    post_error(bootstrap, &self->error_record);
    return raise_error(self);
}

/* Polls the store once. Sets has_result unless it should be polled again. */
static void look_around(follower *self, mc_status *status) {
    bool is_first = self->bootstrap->round == 0;
    *status = look_for_outcome(self);
    if (is_first && *status == MC_PENDING)
        *status = look_for_duplicate(self);
    if (is_first && *status == MC_PENDING)
        *status = look_for_epoch(self);
    if (self->has_result)
        return;
    /* A store that closes before we have joined was an earlier bootstrap's. */
    if (*status == MC_PEER_FAILED && self->stage != OPEN) {
        self->stage = NO_EPOCH;
        self->has_posted = false;
        *status = MC_TIMEOUT;
    }
    snprintf(self->reason, sizeof self->reason, "%s", *status == MC_TIMEOUT ? rt_last_error() : "");
    if (*status == MC_PEER_FAILED)
        mc_blame(*status, mc_ranks_of(0), "%s", rt_last_error());
    self->has_result = *status != MC_PENDING && *status != MC_TIMEOUT;
}

/* Returns whether the round has a result. */
static bool follow_until(follower *self, int64_t deadline, mc_status *status) {
    const mc_bootstrap *bootstrap = self->bootstrap;
    for (int64_t since = rt_now();;) {
        look_around(self, status);
        if (self->has_result || rt_now() >= deadline)
            return self->has_result;
        if (*status == MC_PENDING && self->stage == OPEN)
            mc_record_await(bootstrap, mc_round_key(bootstrap, MC_KEY_OUTCOME), since, deadline);
        else if (*status == MC_PENDING && self->stage == NO_EPOCH)
            mc_record_await(bootstrap, mc_epoch_key(bootstrap), since, deadline);
        else
            mc_bootstrap_pause(bootstrap, since, deadline);
    }
}

static const char *why_no_outcome(const follower *self) {
    if (self->reason[0])
        return self->reason;
    if (self->stage == NO_EPOCH)
        return "it has published no epoch in the store";
    if (self->error_record.status != MC_OK)
        return self->error_record.text;
    if (self->stage == OPEN)
        return "it has died or stopped, or its epoch in the store is stale";
    return "its last epoch is used up: it has not come again, or another process has joined "
           "with this RANK";
}

mc_status mc_bootstrap_follow(mc_bootstrap *bootstrap, const mc_peer_info *info, mc_reply *reply,
                              mc_shared_table *table) {
    follower self = {.bootstrap = bootstrap,
                     .info = info,
                     .reply = reply,
                     .table = table,
                     .stage = bootstrap->round == 0 ? NO_EPOCH : OPEN};
    int64_t deadline = bootstrap->deadline, soon = rt_deadline(MC_FAILURE_TIMEOUT_SECONDS);
    mc_status status;
    if (follow_until(&self, info->status != MC_OK && soon < deadline ? soon : deadline, &status))
        return status;
    /* Report the timeout to rank 0, which then names the absent ranks to all. So no other rank has
     * to search for them. */
    mc_error_record overdue = {MC_TIMEOUT, (uint32_t)bootstrap->rank, bootstrap->timeout, ""};
    if (self.stage == OPEN && status == MC_PENDING && self.error_record.status == MC_OK &&
        info->status == MC_OK && post_error(bootstrap, &overdue) == MC_OK &&
        follow_until(&self, rt_deadline(mc_bootstrap_grace(bootstrap)), &status))
        return status;
    return mc_bootstrap_blame(bootstrap, MC_TIMEOUT, 0,
                              "timed out after %g s waiting for rank 0: %s", bootstrap->timeout,
                              why_no_outcome(&self));
}
