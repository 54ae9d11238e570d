/* Rank 0's part in a round: collect the cards, publish the verdict, and see it received. */
#include "api/bootstrap/notes.h"

#include <stdlib.h>
#include <string.h>

/* A sweep asks for no more missing values than this, and the next goes on from there. */
#define MISSES_A_SWEEP 16

typedef enum seat_state {
    ABSENT,
    PRESENT,
    TOLD
} seat_state;

typedef struct seat {
    seat_state state;
    uint32_t bytes;
    uint64_t nonce;
    char *body;
} seat;

typedef struct leader {
    mc_meeting *meeting;
    seat *seats;
    int absent, cursor;
    int64_t last_news;
    mc_error error;  /* the round's first */
    double patience; /* seconds without news for which the verdict waits to be received */
    mc_verdict *verdict;
    size_t verdict_bytes;
} leader;

static mc_status out_of_memory(const mc_meeting *meeting) {
    return mc_fail(MC_OUT_OF_MEMORY, "creating \"%s\": out of memory", meeting->name);
}

static bool is_missing(mc_status status) {
    return status == MC_PENDING || status == MC_TIMEOUT;
}

/* Makes this thread's last error the round's, unless it has one. */
static void fail_round(leader *self, mc_status status, double patience) {
    if (self->error.status != MC_OK)
        return;
    mc_error_recall(&self->error, status);
    self->patience = patience;
}

static mc_status seat_card(leader *self, int rank, const mc_card *card) {
    seat *place = &self->seats[rank];
    *place = (seat){PRESENT, card->bytes, card->nonce, malloc(card->bytes + 1)};
    if (!place->body)
        return out_of_memory(self->meeting);
    memcpy(place->body, card->body, card->bytes);
    self->absent--;
    if (card->status != MC_OK)
        fail_round(self,
                   mc_meeting_blame(self->meeting, (mc_status)card->status, rank,
                                    "rank %d failed: %.*s", rank, (int)card->bytes, card->body),
                   MC_FAILURE_TIMEOUT_SECONDS);
    mc_card opened = *card;
    if (card->status == MC_OK &&
        mc_card_unseal(self->meeting, rank, card->nonce, opened.body, &opened.bytes) != MC_OK)
        fail_round(self, MC_MISMATCH, MC_FAILURE_TIMEOUT_SECONDS);
    return MC_OK;
}

static mc_strbuf next_key_of(const leader *self, int rank) {
    return mc_rank_key(self->meeting, self->seats[rank].state == ABSENT ? "card" : "receipt", rank);
}

static mc_status hear_from(leader *self, int rank) {
    mc_card card;
    size_t bytes, head = offsetof(mc_card, body);
    mc_status status =
        mc_note_get(self->meeting, next_key_of(self, rank), 0, &card, sizeof card, &bytes);
    if (status != MC_OK)
        return status;
    if (self->seats[rank].state == PRESENT) {
        self->seats[rank].state = TOLD;
        return MC_OK;
    }
    bool is_sound = bytes >= head && bytes <= sizeof card && card.bytes == bytes - head &&
                    card.nonce != 0 && card.status != MC_PENDING;
    return is_sound ? seat_card(self, rank, &card) : MC_PENDING;
}

/* Asks after the ranks in that state. MC_PENDING if there was no news. */
static mc_status sweep(leader *self, seat_state state, int most_misses) {
    mc_status result = MC_PENDING;
    for (int step = 0, misses = 0; step < self->meeting->size && misses < most_misses; step++) {
        self->cursor = (self->cursor + 1) % self->meeting->size;
        if (self->seats[self->cursor].state != state)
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
static int first_in(const leader *self, seat_state state) {
    for (int rank = 1; rank < self->meeting->size; rank++)
        if (self->seats[rank].state == state)
            return rank;
    return 0;
}

static mc_status give_up_on_absent(leader *self, double timeout) {
    mc_status status = sweep(self, ABSENT, self->meeting->size);
    if (status != MC_OK && status != MC_PENDING)
        return status;
    if (self->absent == 0 || self->error.status != MC_OK)
        return MC_OK;
    mc_ranks absent = {{0}};
    for (int rank = 1; rank < self->meeting->size; rank++)
        if (self->seats[rank].state == ABSENT)
            mc_ranks_add(&absent, rank);
    mc_error_set(&self->error, MC_TIMEOUT, &absent,
                 "creating \"%s\": timed out after %g s waiting for %s", self->meeting->name,
                 timeout, mc_ranks_str(&absent).text);
    self->patience = mc_meeting_grace(self->meeting);
    return MC_OK;
}

static void uphold(leader *self, const mc_objection *objection) {
    fail_round(self,
               mc_meeting_blame(self->meeting, MC_MISMATCH, (int)objection->rank, "%.*s",
                                (int)sizeof objection->text, objection->text),
               mc_meeting_grace(self->meeting));
}

static mc_status hear_objection(leader *self) {
    mc_objection objection;
    size_t bytes;
    mc_status status = mc_note_get(self->meeting, mc_round_key(self->meeting, "objection"), 0,
                                   &objection, sizeof objection, &bytes);
    if (status != MC_OK || bytes != sizeof objection || objection.rank >= MC_MAX_RANKS)
        return is_missing(status) ? MC_OK : status;
    if (objection.status == MC_TIMEOUT)
        return give_up_on_absent(self, objection.timeout);
    uphold(self, &objection);
    return MC_OK;
}

/* Another rank 0 has replaced our invitation, and only we can know. */
static mc_status look_for_rival(leader *self) {
    mc_invitation found;
    size_t bytes;
    mc_status status = mc_note_get(self->meeting, mc_invitation_key(self->meeting), 0, &found,
                                   sizeof found, &bytes);
    if (status != MC_OK || bytes != sizeof found || found.epoch == self->meeting->epoch)
        return is_missing(status) ? MC_OK : status;
    mc_objection objection = mc_duplicate_objection(0);
    uphold(self, &objection);
    mc_meeting rival = *self->meeting;
    rival.epoch = found.epoch;
    return mc_note_set(&rival, mc_round_key(&rival, "objection"), &objection, sizeof objection);
}

static mc_status collect(leader *self) {
    const mc_meeting *meeting = self->meeting;
    for (;;) {
        mc_status swept = sweep(self, ABSENT, MISSES_A_SWEEP);
        mc_status status = swept == MC_OK || swept == MC_PENDING ? hear_objection(self) : swept;
        if (status == MC_OK && meeting->round == 0 && self->absent > 0)
            status = look_for_rival(self);
        if (status == MC_OK && rt_now() >= meeting->deadline)
            status = give_up_on_absent(self, meeting->timeout);
        if (status != MC_OK || self->absent == 0 || self->error.status != MC_OK)
            return status;
        if (swept == MC_PENDING)
            mc_note_await(meeting, next_key_of(self, first_in(self, ABSENT)), self->last_news,
                          meeting->deadline);
    }
}

static mc_status draw_up_verdict(leader *self) {
    size_t size = (size_t)self->meeting->size;
    bool failed = self->error.status != MC_OK;
    size_t tail = failed ? strlen(self->error.text) : 0;
    for (size_t rank = 0; rank < size && !failed; rank++)
        tail += self->seats[rank].bytes;
    free(self->verdict);
    self->verdict_bytes = sizeof(mc_verdict) + size * sizeof(mc_verdict_entry) + tail;
    self->verdict = malloc(self->verdict_bytes);
    if (!self->verdict)
        return out_of_memory(self->meeting);
    *self->verdict = (mc_verdict){self->error.status, (uint32_t)size};
    mc_verdict_entry *entries = (void *)(self->verdict + 1);
    char *end = (char *)(entries + size);
    if (failed)
        memcpy(end, self->error.text, tail);
    for (size_t rank = 0; rank < size; rank++) {
        const seat *place = &self->seats[rank];
        entries[rank] = (mc_verdict_entry){place->nonce, place->bytes,
                                           mc_ranks_has(&self->error.culprits, (int)rank)};
        if (!failed && place->body)
            end = mempcpy(end, place->body, place->bytes);
    }
    return MC_OK;
}

/* A store that is out of reach may only be slow, and the ranks would wait for it in any case. */
static mc_status announce(const mc_meeting *meeting, mc_strbuf key, const void *value,
                          size_t bytes) {
    for (int64_t since = rt_now();;) {
        mc_status status = mc_note_set(meeting, key, value, bytes);
        if (status != MC_TIMEOUT || rt_now() >= meeting->deadline)
            return status;
        mc_meeting_pause(meeting, since, meeting->deadline);
    }
}

static mc_status publish(leader *self) {
    mc_status status = draw_up_verdict(self);
    if (status != MC_OK)
        return status;
    return announce(self->meeting, mc_round_key(self->meeting, "verdict"), self->verdict,
                    self->verdict_bytes);
}

static int64_t earlier(int64_t one, int64_t other) {
    return one < other ? one : other;
}

/* Ranks that come after a failure are added to the verdict, so that they learn of it too. Nothing
 * here changes the round's result: a rank that has died is found out by whoever needs it next. */
static void await_receipts(leader *self) {
    const mc_meeting *meeting = self->meeting;
    int64_t soon = rt_deadline(mc_meeting_grace(meeting) / 2);
    int64_t latest = meeting->deadline;
    /* The others go on to wait for this rank, and must not take it for the one that is late. */
    if (self->error.status == MC_OK)
        latest -= (latest - rt_now()) / 2;
    latest = latest > soon ? latest : soon;
    self->last_news = rt_now();
    for (;;) {
        bool admits =
            self->absent > 0 && self->error.status != MC_TIMEOUT && rt_now() < meeting->deadline;
        mc_status came = admits ? sweep(self, ABSENT, MISSES_A_SWEEP) : MC_PENDING;
        if (came == MC_OK)
            came = publish(self);
        mc_status told = sweep(self, PRESENT, MISSES_A_SWEEP);
        if ((came != MC_OK && came != MC_PENDING) || (told != MC_OK && told != MC_PENDING))
            return;
        int awaited = first_in(self, PRESENT);
        if (!awaited && admits)
            awaited = first_in(self, ABSENT);
        int64_t end = earlier(self->last_news + (int64_t)(self->patience * 1e9), latest);
        if (!awaited || rt_now() >= end)
            return;
        if (came == MC_PENDING && told == MC_PENDING)
            mc_note_await(meeting, next_key_of(self, awaited), self->last_news, end);
    }
}

static mc_status invite(mc_meeting *meeting) {
    mc_status status = mc_from_transport(rt_random(&meeting->epoch, sizeof meeting->epoch));
    if (status != MC_OK || meeting->size == 1)
        return status;
    mc_invitation invitation = {MC_MEETING_VERSION, (uint32_t)meeting->size, meeting->epoch};
    return announce(meeting, mc_invitation_key(meeting), &invitation, sizeof invitation);
}

mc_status mc_meeting_lead(mc_meeting *meeting, const mc_card *card, mc_cards *cards) {
    leader self = {.meeting = meeting,
                   .seats = calloc((size_t)meeting->size, sizeof(seat)),
                   .absent = meeting->size,
                   .last_news = rt_now(),
                   .patience = MC_RECEIPT_TIMEOUT_SECONDS};
    if (!self.seats)
        return out_of_memory(meeting);
    mc_status status = seat_card(&self, 0, card);
    self.seats[0].state = TOLD;
    if (status == MC_OK && meeting->round == 0)
        status = invite(meeting);
    if (status == MC_OK && meeting->size > 1)
        status = collect(&self);
    if (status == MC_OK)
        status = meeting->size > 1 ? publish(&self) : draw_up_verdict(&self);
    if (status == MC_OK)
        await_receipts(&self);
    if (status == MC_OK && meeting->round > 0 && meeting->size > 1 && self.error.status == MC_OK &&
        !first_in(&self, PRESENT))
        mc_note_set(meeting, mc_round_key(meeting, "verdict"), self.verdict, sizeof *self.verdict);
    if (self.error.status != MC_OK)
        status = mc_raise(&self.error);
    else if (status == MC_OK)
        status = mc_verdict_open(meeting, self.verdict, self.verdict_bytes, cards);
    for (int rank = 0; rank < meeting->size; rank++)
        free(self.seats[rank].body);
    free(self.seats);
    free(self.verdict);
    return status;
}
