/* The part of any rank but 0 in a round: follow the invitation, leave a card, read the verdict.
 * Each step returns MC_PENDING or MC_TIMEOUT to be tried again, and otherwise the round's result.
 */
#include "api/bootstrap/notes.h"

#include <stdio.h>
#include <stdlib.h>

typedef enum stage {
    UNINVITED,
    INVITED,
    SPENT, /* the verdict under this invitation is not for us */
    LATE,  /* the verdict is an error, to which rank 0 may yet add us */
    OPEN   /* there was no verdict when we came, so the next one is for us */
} stage;

typedef struct follower {
    mc_meeting *meeting;
    const mc_card *card;
    mc_cards *cards;
    stage stage;
    bool has_spoken, has_result;
    mc_objection objection;      /* ours, if it has a status */
    char reason[RT_ERROR_BYTES]; /* why the store was last out of reach, if it still is */
} follower;

static mc_status result(follower *self, mc_status status) {
    self->has_result = true;
    return status;
}

static mc_status raise_objection(follower *self) {
    return result(self, mc_meeting_blame(self->meeting, MC_MISMATCH, self->meeting->rank, "%s",
                                         self->objection.text));
}

static mc_status object(const mc_meeting *meeting, const mc_objection *objection) {
    return mc_note_set(meeting, mc_round_key(meeting, "objection"), objection, sizeof *objection);
}

static void accept_invitation(follower *self, const mc_invitation *invitation) {
    mc_meeting *meeting = self->meeting;
    self->stage = INVITED;
    self->has_spoken = false;
    meeting->epoch = invitation->epoch;
    mc_objection *objection = &self->objection;
    *objection = (mc_objection){.status = MC_MISMATCH, .rank = (uint32_t)meeting->rank};
    if (invitation->version != MC_MEETING_VERSION)
        snprintf(objection->text, sizeof objection->text,
                 "rank %d has wire version %d, rank 0 has wire version %u (run the same release "
                 "of meshcomms everywhere)",
                 meeting->rank, MC_MEETING_VERSION, invitation->version);
    else if (invitation->size != (uint32_t)meeting->size)
        snprintf(objection->text, sizeof objection->text,
                 "rank %d gave size %d, rank 0 gave size %u (give every process the same "
                 "WORLD_SIZE)",
                 meeting->rank, meeting->size, invitation->size);
    else
        objection->status = MC_OK;
}

/* MC_OK if another process has left a card for this rank. */
static mc_status find_twin(const follower *self) {
    const mc_meeting *meeting = self->meeting;
    uint64_t nonce = 0;
    size_t bytes;
    mc_status status = mc_note_get(meeting, mc_rank_key(meeting, "card", meeting->rank), 0, &nonce,
                                   sizeof nonce, &bytes);
    return status == MC_OK && nonce == self->card->nonce ? MC_PENDING : status;
}

/* Rank 0 may have taken a twin's card already, and the twin may never look again. The invitation
 * may be stale too, so this rank objects, but goes on waiting. */
static mc_status leave_card(const follower *self) {
    const mc_meeting *meeting = self->meeting;
    mc_status status = meeting->round == 0 ? find_twin(self) : MC_PENDING;
    if (status == MC_OK) {
        mc_objection objection = mc_duplicate_objection(meeting->rank);
        status = object(meeting, &objection);
    }
    if (status != MC_OK && status != MC_PENDING)
        return status;
    return mc_note_set(meeting, mc_rank_key(meeting, "card", meeting->rank), self->card,
                       offsetof(mc_card, body) + self->card->bytes);
}

static mc_status speak(follower *self) {
    if (self->has_spoken)
        return MC_PENDING;
    mc_status status = self->objection.status != MC_OK ? object(self->meeting, &self->objection)
                                                       : leave_card(self);
    self->has_spoken = status == MC_OK;
    return status == MC_OK ? MC_PENDING : status;
}

/* Rank 0 may close the store on seeing this, before the store has answered. */
static void leave_receipt(const mc_meeting *meeting) {
    mc_note_set(meeting, mc_rank_key(meeting, "receipt", meeting->rank), "", 1);
}

static mc_status judge_verdict(follower *self, const mc_verdict *verdict, size_t bytes) {
    const mc_meeting *meeting = self->meeting;
    const mc_verdict_entry *entries = (const void *)(verdict + 1);
    bool has_entry = bytes >= sizeof *verdict + (size_t)meeting->size * sizeof *entries;
    uint64_t nonce = has_entry ? entries[meeting->rank].nonce : 0;
    if (nonce != self->card->nonce && self->stage != OPEN) {
        self->stage = has_entry && nonce == 0 ? LATE : SPENT;
        return self->stage == LATE ? speak(self) : MC_PENDING;
    }
    if (has_entry && nonce != self->card->nonce && verdict->status == MC_OK) {
        self->objection = mc_duplicate_objection(meeting->rank);
        return raise_objection(self);
    }
    if (meeting->round > 0 && verdict->status == MC_OK)
        mc_note_set(meeting, mc_rank_key(meeting, "card", meeting->rank), "", 1);
    leave_receipt(meeting);
    return result(self, mc_verdict_open(meeting, verdict, bytes, self->cards));
}

static mc_status fetch_verdict(follower *self, size_t bytes) {
    const mc_meeting *meeting = self->meeting;
    size_t most = (size_t)meeting->size * (sizeof(mc_card) + sizeof(mc_verdict_entry));
    size_t capacity = bytes < most ? bytes : most;
    mc_verdict *verdict = calloc(1, sizeof *verdict + capacity);
    if (!verdict) {
        if (self->stage == OPEN)
            leave_receipt(meeting);
        return mc_fail(MC_OUT_OF_MEMORY, "creating \"%s\": out of memory", meeting->name);
    }
    mc_status status =
        mc_note_get(meeting, mc_round_key(meeting, "verdict"), 0, verdict, capacity, &bytes);
    if (status == MC_OK)
        status = judge_verdict(self, verdict, bytes < capacity ? bytes : capacity);
    free(verdict);
    return status;
}

static mc_status look_for_verdict(follower *self) {
    if (self->stage == UNINVITED || self->stage == SPENT)
        return MC_PENDING;
    mc_verdict head = {0};
    size_t bytes;
    mc_status status = mc_note_get(self->meeting, mc_round_key(self->meeting, "verdict"), 0, &head,
                                   sizeof head, &bytes);
    if (status == MC_PENDING) {
        self->stage = OPEN;
        return speak(self);
    }
    if (status != MC_OK)
        return status;
    bool objects = self->objection.status != MC_OK;
    if (objects && self->stage == OPEN)
        return raise_objection(self);
    if (!objects && (self->stage == OPEN || head.status != MC_OK))
        return fetch_verdict(self, bytes);
    self->stage = SPENT;
    return MC_PENDING;
}

static mc_status look_for_invitation(follower *self) {
    mc_invitation found = {0};
    size_t bytes;
    mc_status status = mc_note_get(self->meeting, mc_invitation_key(self->meeting), 0, &found,
                                   sizeof found, &bytes);
    if (status != MC_OK)
        return status;
    if (self->stage != UNINVITED && found.epoch == self->meeting->epoch)
        return MC_PENDING;
    /* Rank 0 may have given our verdict, and gone on to its next meeting, since we last looked. */
    status = self->has_spoken ? look_for_verdict(self) : MC_PENDING;
    if (self->has_result || status != MC_PENDING)
        return status;
    accept_invitation(self, &found);
    return look_for_verdict(self);
}

/* Of two processes with one rank, the one whose card was replaced or refused finds out. */
static mc_status look_for_twin(follower *self) {
    const mc_meeting *meeting = self->meeting;
    if (self->stage != OPEN || !self->has_spoken || self->objection.status != MC_OK)
        return MC_PENDING;
    mc_status status = find_twin(self);
    if (status != MC_OK)
        return status;
    self->objection = mc_duplicate_objection(meeting->rank);
    object(meeting, &self->objection);
    return raise_objection(self);
}

/* Sets has_result unless it is worth looking again. */
static void look_around(follower *self, mc_status *status) {
    bool is_first = self->meeting->round == 0;
    *status = look_for_verdict(self);
    if (is_first && *status == MC_PENDING)
        *status = look_for_twin(self);
    if (is_first && *status == MC_PENDING)
        *status = look_for_invitation(self);
    if (self->has_result)
        return;
    /* A store that closes before we have joined was an earlier meeting's. */
    if (*status == MC_PEER_FAILED && self->stage != OPEN) {
        self->stage = UNINVITED;
        self->has_spoken = false;
        *status = MC_TIMEOUT;
    }
    snprintf(self->reason, sizeof self->reason, "%s", *status == MC_TIMEOUT ? rt_last_error() : "");
    if (*status == MC_PEER_FAILED) {
        mc_error error;
        mc_error_recall(&error, *status);
        error.culprits = mc_ranks_of(0);
        mc_raise(&error);
    }
    self->has_result = *status != MC_PENDING && *status != MC_TIMEOUT;
}

/* Returns whether the round has a result. */
static bool follow_until(follower *self, int64_t deadline, mc_status *status) {
    const mc_meeting *meeting = self->meeting;
    for (int64_t since = rt_now();;) {
        look_around(self, status);
        if (self->has_result || rt_now() >= deadline)
            return self->has_result;
        if (*status == MC_PENDING && self->stage == OPEN)
            mc_note_await(meeting, mc_round_key(meeting, "verdict"), since, deadline);
        else if (*status == MC_PENDING && self->stage == UNINVITED)
            mc_note_await(meeting, mc_invitation_key(meeting), since, deadline);
        else
            mc_meeting_pause(meeting, since, deadline);
    }
}

static const char *why_no_verdict(const follower *self) {
    if (self->reason[0])
        return self->reason;
    if (self->stage == UNINVITED)
        return "it has left no invitation in the store";
    if (self->objection.status != MC_OK)
        return self->objection.text;
    if (self->stage == OPEN)
        return "it has died or stopped, or its invitation is stale";
    return "its last invitation is spent: it has not come again, or another process has joined "
           "with this RANK";
}

mc_status mc_meeting_follow(mc_meeting *meeting, const mc_card *card, mc_cards *cards) {
    follower self = {.meeting = meeting,
                     .card = card,
                     .cards = cards,
                     .stage = meeting->round == 0 ? UNINVITED : OPEN};
    int64_t deadline = meeting->deadline, soon = rt_deadline(MC_FAILURE_TIMEOUT_SECONDS);
    mc_status status;
    if (follow_until(&self, card->status != MC_OK && soon < deadline ? soon : deadline, &status))
        return status;
    /* Rank 0 answers by naming the absent to all, which spares each rank a search of its own. */
    mc_objection overdue = {MC_TIMEOUT, (uint32_t)meeting->rank, meeting->timeout, ""};
    if (self.stage == OPEN && status == MC_PENDING && self.objection.status == MC_OK &&
        card->status == MC_OK && object(meeting, &overdue) == MC_OK &&
        follow_until(&self, rt_deadline(mc_meeting_grace(meeting)), &status))
        return status;
    return mc_meeting_blame(meeting, MC_TIMEOUT, 0, "timed out after %g s waiting for rank 0: %s",
                            meeting->timeout, why_no_verdict(&self));
}
