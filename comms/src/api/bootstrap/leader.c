/* A round on rank 0: collect the ranks' peer info, publish the outcome, and wait for the acks. */
#include "api/bootstrap/records.h"

#include <stdlib.h>
#include <string.h>

/* A sweep stops after this many missing values, and the next one continues from there. */
#define MISSES_A_SWEEP 16

typedef enum member_state {
    ABSENT,
    PRESENT,
    ACKED
} member_state;

typedef struct member {
    member_state state;
    uint32_t bytes;
    uint64_t nonce;
    char *body;
} member;

typedef struct leader {
    mc_bootstrap *bootstrap;
    member *members;
    int absent, cursor;
    int64_t last_news;
    mc_error error;     /* the round's first */
    double ack_timeout; /* seconds without a new ack, after which rank 0 goes on */
    mc_shared_table tables[MC_TABLES];
    uint32_t sealed_bytes[MC_TABLES];
} leader;

static bool is_missing(mc_status status) {
    return status == MC_PENDING || status == MC_TIMEOUT;
}

/* Makes this thread's last error the round's, unless it has one. */
static void fail_round(leader *self, mc_status status, double ack_timeout) {
    if (self->error.status != MC_OK)
        return;
    mc_error_recall(&self->error, status);
    self->ack_timeout = ack_timeout;
}

static mc_status accept_info(leader *self, int rank, const mc_peer_info *info) {
    member *place = &self->members[rank];
    *place = (member){PRESENT, info->bytes, info->nonce, malloc(info->bytes + 1)};
    if (!place->body)
        return mc_bootstrap_out_of_memory(self->bootstrap);
    memcpy(place->body, info->body, info->bytes);
    self->absent--;
    if (info->status != MC_OK)
        fail_round(self,
                   mc_bootstrap_blame(self->bootstrap, (mc_status)info->status, rank,
                                      "rank %d failed: %.*s", rank, (int)info->bytes, info->body),
                   MC_FAILURE_TIMEOUT_SECONDS);
    if (info->status == MC_OK && mc_peer_info_unseal(self->bootstrap, rank, info->nonce,
                                                     place->body, &place->bytes) != MC_OK)
        fail_round(self, MC_MISMATCH, MC_FAILURE_TIMEOUT_SECONDS);
    return MC_OK;
}

static mc_strbuf next_key_of(const leader *self, int rank) {
    return mc_rank_key(self->bootstrap,
                       self->members[rank].state == ABSENT ? MC_KEY_PEER_INFO : MC_KEY_ACK, rank);
}

static mc_status hear_from(leader *self, int rank) {
    mc_peer_info info;
    size_t bytes, head = offsetof(mc_peer_info, body);
    mc_status status =
        mc_record_get(self->bootstrap, next_key_of(self, rank), 0, &info, sizeof info, &bytes);
    if (status != MC_OK)
        return status;
    if (self->members[rank].state == PRESENT) {
        self->members[rank].state = ACKED;
        return MC_OK;
    }
    bool is_sound = bytes >= head && bytes <= sizeof info && info.bytes == bytes - head &&
                    info.nonce != 0 && info.status != MC_PENDING;
    return is_sound ? accept_info(self, rank, &info) : MC_PENDING;
}

/* Polls the ranks in that state. MC_PENDING if none has posted anything new. */
static mc_status sweep(leader *self, member_state state, int most_misses) {
    mc_status result = MC_PENDING;
    for (int step = 0, misses = 0; step < self->bootstrap->size && misses < most_misses; step++) {
        self->cursor = (self->cursor + 1) % self->bootstrap->size;
        if (self->members[self->cursor].state != state)
            continue;
        mc_status status = hear_from(self, self->cursor);
        if (is_missing(status)) {
            misses++;
            continue;
        }
        if (status != MC_OK)
            return status;
        self->last_news = rt_now();
        result = MC_OK;
    }
    return result;
}

/* 0 if there is none. */
static int first_in(const leader *self, member_state state) {
    for (int rank = 1; rank < self->bootstrap->size; rank++)
        if (self->members[rank].state == state)
            return rank;
    return 0;
}

static mc_status give_up_on_absent(leader *self, double timeout) {
    mc_status status = sweep(self, ABSENT, self->bootstrap->size);
    if (status != MC_OK && status != MC_PENDING)
        return status;
    if (self->absent == 0 || self->error.status != MC_OK)
        return MC_OK;
    mc_ranks absent = {{0}};
    for (int rank = 1; rank < self->bootstrap->size; rank++)
        if (self->members[rank].state == ABSENT)
            mc_ranks_add(&absent, rank);
    mc_error_set(&self->error, MC_TIMEOUT, &absent,
                 "creating \"%s\": timed out after %g s waiting for %s", self->bootstrap->name,
                 timeout, mc_ranks_str(&absent).text);
    self->ack_timeout = mc_bootstrap_grace(self->bootstrap);
    return MC_OK;
}

static void accept_error(leader *self, const mc_error_record *error_record) {
    fail_round(self,
               mc_bootstrap_blame(self->bootstrap, MC_MISMATCH, (int)error_record->rank, "%.*s",
                                  (int)sizeof error_record->text, error_record->text),
               mc_bootstrap_grace(self->bootstrap));
}

static mc_status read_error_record(leader *self) {
    mc_error_record error_record;
    size_t bytes;
    mc_status status = mc_record_get(self->bootstrap, mc_round_key(self->bootstrap, MC_KEY_ERROR),
                                     0, &error_record, sizeof error_record, &bytes);
    if (status != MC_OK || bytes != sizeof error_record || error_record.rank >= MC_MAX_RANKS)
        return is_missing(status) ? MC_OK : status;
    if (error_record.status == MC_TIMEOUT)
        return give_up_on_absent(self, error_record.timeout);
    accept_error(self, &error_record);
    return MC_OK;
}

/* Detects a second rank 0, by its having replaced our epoch record. No other rank can see that. */
static mc_status look_for_other_leader(leader *self) {
    mc_epoch_record found;
    size_t bytes;
    mc_status status = mc_record_get(self->bootstrap, mc_epoch_key(self->bootstrap), 0, &found,
                                     sizeof found, &bytes);
    if (status != MC_OK || bytes != sizeof found || found.epoch == self->bootstrap->epoch)
        return is_missing(status) ? MC_OK : status;
    mc_error_record error_record = mc_duplicate_rank_error(0);
    accept_error(self, &error_record);
    mc_bootstrap other = *self->bootstrap;
    other.epoch = found.epoch;
    return mc_record_set(&other, mc_round_key(&other, MC_KEY_ERROR), &error_record,
                         sizeof error_record);
}

static mc_status collect(leader *self) {
    const mc_bootstrap *bootstrap = self->bootstrap;
    for (;;) {
        mc_status swept = sweep(self, ABSENT, MISSES_A_SWEEP);
        mc_status status = swept == MC_OK || swept == MC_PENDING ? read_error_record(self) : swept;
        if (status == MC_OK && bootstrap->round == 0 && self->absent > 0)
            status = look_for_other_leader(self);
        if (status == MC_OK && rt_now() >= bootstrap->deadline)
            status = give_up_on_absent(self, bootstrap->timeout);
        if (status != MC_OK || self->absent == 0 || self->error.status != MC_OK)
            return status;
        if (swept == MC_PENDING)
            mc_record_await(bootstrap, next_key_of(self, first_in(self, ABSENT)), self->last_news,
                            bootstrap->deadline);
    }
}

/* Retries until the deadline: an unreachable store may only be slow, and the other ranks are
 * waiting for it anyway. */
static mc_status announce(const mc_bootstrap *bootstrap, mc_strbuf key, const void *value,
                          size_t bytes) {
    for (int64_t since = rt_now();;) {
        mc_status status = mc_record_set(bootstrap, key, value, bytes);
        if (status != MC_TIMEOUT || rt_now() >= bootstrap->deadline)
            return status;
        mc_bootstrap_pause(bootstrap, since, bootstrap->deadline);
    }
}

static mc_status publish(const leader *self) {
    const mc_bootstrap *bootstrap = self->bootstrap;
    size_t size = (size_t)bootstrap->size, text_bytes = strlen(self->error.text);
    mc_outcome head = {self->error.status, (uint32_t)size};
    mc_strbuf key = mc_round_key(bootstrap, MC_KEY_OUTCOME);
    if (size == 1)
        return MC_OK;
    if (head.status == MC_OK)
        return announce(bootstrap, key, &head, sizeof head);
    size_t bytes = sizeof head + size * sizeof(mc_outcome_entry) + text_bytes;
    mc_outcome *outcome = malloc(bytes);
    if (!outcome)
        return mc_bootstrap_out_of_memory(bootstrap);
    *outcome = head;
    mc_outcome_entry *entries = (void *)(outcome + 1);
    for (size_t rank = 0; rank < size; rank++)
        entries[rank] = (mc_outcome_entry){self->members[rank].nonce,
                                           mc_ranks_has(&self->error.culprits, (int)rank)};
    memcpy(entries + size, self->error.text, text_bytes);
    mc_status status = announce(bootstrap, key, outcome, bytes);
    free(outcome);
    return status;
}

static mc_status join_infos(const leader *self, mc_peer_infos *infos) {
    size_t size = (size_t)self->bootstrap->size, total = 0;
    for (size_t rank = 0; rank < size; rank++)
        total += self->members[rank].bytes;
    *infos = (mc_peer_infos){malloc(total + 1), calloc(size + 1, sizeof(size_t))};
    if (!infos->data || !infos->offsets)
        return mc_bootstrap_out_of_memory(self->bootstrap);
    for (size_t rank = 0; rank < size; rank++) {
        const member *place = &self->members[rank];
        if (place->body)
            memcpy(infos->data + infos->offsets[rank], place->body, place->bytes);
        infos->offsets[rank + 1] = infos->offsets[rank] + place->bytes;
    }
    return MC_OK;
}

static mc_status post_table(leader *self, int index) {
    const mc_bootstrap *bootstrap = self->bootstrap;
    const mc_shared_table *table = &self->tables[index];
    if (!table->bytes || bootstrap->size == 1)
        return MC_OK;
    char *sealed = malloc(table->bytes + MC_SEAL_BYTES);
    if (!sealed)
        return mc_bootstrap_out_of_memory(bootstrap);
    uint32_t *bytes = &self->sealed_bytes[index];
    *bytes = (uint32_t)table->bytes;
    mc_seal(mc_table_seal(bootstrap, index), memcpy(sealed, table->data, table->bytes), bytes);
    mc_status status =
        announce(bootstrap, mc_rank_key(bootstrap, MC_KEY_TABLE, index), sealed, *bytes);
    free(sealed);
    return status;
}

/* Rank 0's own comes last, and stays in `reply`. */
static mc_status post_replies(const leader *self, const mc_delivery *delivery,
                              const mc_peer_infos *infos, mc_reply *reply) {
    const mc_bootstrap *bootstrap = self->bootstrap;
    mc_status status = MC_OK;
    for (int rank = bootstrap->size - 1; status == MC_OK; rank--) {
        reply->nonce = self->members[rank].nonce;
        reply->table = 0;
        delivery->reply_to(delivery->context, infos, rank, reply);
        if (rank == 0)
            break;
        reply->table_bytes = self->sealed_bytes[reply->table];
        mc_seal(mc_reply_seal(bootstrap, rank, reply->nonce), reply->body, &reply->bytes);
        status = announce(bootstrap, mc_rank_key(bootstrap, MC_KEY_REPLY, rank), reply,
                          offsetof(mc_reply, body) + reply->bytes);
    }
    return status;
}

/* Does what must precede the outcome of a success. A failure becomes the round's. */
static void deliver(leader *self, const mc_delivery *delivery, mc_reply *reply) {
    const mc_bootstrap *bootstrap = self->bootstrap;
    mc_peer_infos infos;
    mc_status status = join_infos(self, &infos);
    if (status == MC_OK)
        status = delivery->decide(delivery->context, &infos, self->tables);
    for (int index = 0; index < MC_TABLES && status == MC_OK; index++)
        status = post_table(self, index);
    if (status == MC_OK)
        status = post_replies(self, delivery, &infos, reply);
    mc_peer_infos_free(&infos);
    if (status == MC_OK)
        return;
    if (!mc_last_culprits(NULL, 0))
        mc_bootstrap_blame(bootstrap, status, 0, "rank 0 failed: %s", rt_last_error());
    fail_round(self, status, MC_FAILURE_TIMEOUT_SECONDS);
}

static int64_t earlier(int64_t one, int64_t other) {
    return one < other ? one : other;
}

/* Ranks that arrive after a failure are added to the outcome, so that they learn of it too. Nothing
 * here changes the round's result: a dead rank is detected by the next step that needs it. */
static void await_acks(leader *self) {
    const mc_bootstrap *bootstrap = self->bootstrap;
    int64_t soon = rt_deadline(mc_bootstrap_grace(bootstrap) / 2);
    int64_t latest = bootstrap->deadline;
    /* Use only half the remaining time, or the others would time out in their next step, and blame
     * this rank. */
    if (self->error.status == MC_OK)
        latest -= (latest - rt_now()) / 2;
    latest = latest > soon ? latest : soon;
    self->last_news = rt_now();
    for (;;) {
        bool admits =
            self->absent > 0 && self->error.status != MC_TIMEOUT && rt_now() < bootstrap->deadline;
        mc_status came = admits ? sweep(self, ABSENT, MISSES_A_SWEEP) : MC_PENDING;
        if (came == MC_OK)
            came = publish(self);
        mc_status told = sweep(self, PRESENT, MISSES_A_SWEEP);
        if ((came != MC_OK && came != MC_PENDING) || (told != MC_OK && told != MC_PENDING))
            return;
        int awaited = first_in(self, PRESENT);
        if (!awaited && admits)
            awaited = first_in(self, ABSENT);
        int64_t end = earlier(self->last_news + (int64_t)(self->ack_timeout * 1e9), latest);
        if (!awaited || rt_now() >= end)
            return;
        if (came == MC_PENDING && told == MC_PENDING)
            mc_record_await(bootstrap, next_key_of(self, awaited), self->last_news, end);
    }
}

static mc_status publish_epoch(mc_bootstrap *bootstrap) {
    mc_status status = mc_from_transport(rt_random(&bootstrap->epoch, sizeof bootstrap->epoch));
    if (status != MC_OK || bootstrap->size == 1)
        return status;
    mc_epoch_record epoch_record = {MC_WIRE_VERSION, (uint32_t)bootstrap->size, bootstrap->epoch};
    return announce(bootstrap, mc_epoch_key(bootstrap), &epoch_record, sizeof epoch_record);
}

mc_status mc_bootstrap_lead(mc_bootstrap *bootstrap, const mc_peer_info *info,
                            const mc_delivery *delivery, mc_reply *reply, mc_shared_table *table) {
    leader self = {.bootstrap = bootstrap,
                   .members = calloc((size_t)bootstrap->size, sizeof(member)),
                   .absent = bootstrap->size,
                   .last_news = rt_now(),
                   .ack_timeout = MC_ACK_TIMEOUT_SECONDS};
    if (!self.members)
        return mc_bootstrap_out_of_memory(bootstrap);
    mc_status status = accept_info(&self, 0, info);
    self.members[0].state = ACKED;
    if (status == MC_OK && bootstrap->round == 0)
        status = publish_epoch(bootstrap);
    if (status == MC_OK && bootstrap->size > 1)
        status = collect(&self);
    if (status == MC_OK && self.error.status == MC_OK)
        deliver(&self, delivery, reply);
    if (status == MC_OK)
        status = publish(&self);
    if (status == MC_OK)
        await_acks(&self);
    bool erases = status == MC_OK && bootstrap->round > 0 && !first_in(&self, PRESENT);
    for (int index = 0; index < MC_TABLES && erases; index++)
        if (self.sealed_bytes[index])
            mc_record_set(bootstrap, mc_rank_key(bootstrap, MC_KEY_TABLE, index), "", 1);
    if (self.error.status != MC_OK)
        status = mc_raise(&self.error);
    if (status != MC_OK && reply)
        reply->bytes = 0;
    for (uint32_t index = 0; index < MC_TABLES; index++)
        if (status == MC_OK && index == reply->table)
            *table = self.tables[index];
        else
            free(self.tables[index].data);
    for (int rank = 0; rank < bootstrap->size; rank++)
        free(self.members[rank].body);
    free(self.members);
    return status;
}
