#include "api/bootstrap/notes.h"

#include <stdlib.h>
#include <string.h>

mc_status mc_meeting_round(mc_meeting *meeting, mc_status own, const void *card, size_t bytes,
                           mc_cards *cards) {
    *cards = (mc_cards){0};
    if (own == MC_OK && bytes > MC_MAX_CARD_BYTES)
        own = mc_fail(MC_SYSTEM_ERROR, "its card has %zu bytes, but may have at most %d", bytes,
                      MC_MAX_CARD_BYTES);
    if (own != MC_OK && meeting->size == 1)
        return own;
    if (own != MC_OK) {
        card = rt_last_error();
        bytes = strlen(card);
    }
    mc_card note = {.status = own, .bytes = (uint32_t)bytes};
    if (bytes)
        memcpy(note.body, card, bytes);
    mc_status status = mc_from_transport(rt_random(&note.nonce, sizeof note.nonce));
    note.nonce = mc_card_nonce(meeting, note.nonce);
    if (own == MC_OK)
        mc_card_seal(meeting, note.nonce, note.body, &note.bytes);
    if (status == MC_OK)
        status = meeting->rank == 0 ? mc_meeting_lead(meeting, &note, cards)
                                    : mc_meeting_follow(meeting, &note, cards);
    meeting->round++;
    if (own == MC_OK)
        return status;
    /* Whatever else went wrong, this rank's own failure is the one that it can explain. */
    mc_cards_free(cards);
    return mc_meeting_blame(meeting, own, meeting->rank, "rank %d failed: %.*s", meeting->rank,
                            (int)note.bytes, note.body);
}
