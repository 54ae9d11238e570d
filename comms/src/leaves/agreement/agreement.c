#include "leaves/agreement/agreement.h"

bool mc_agreement_hear(mc_agreement *agreement, int rank, const mc_stance *stance) {
    mc_voter *voter = &agreement->voters[rank];
    if (stance->sequence <= voter->stance.sequence)
        return false;
    voter->stance = *stance;
    voter->is_gone |= mc_stance_is_last(stance);
    return true;
}

static void take_step(mc_stance *own, mc_stance_step step, const mc_stance *about) {
    own->step = step;
    own->taken_in = own->ballot;
    own->proposal = about->proposal;
    own->ranks = about->ranks;
}

static bool is_out_of_reach(const mc_voter *voter) {
    return voter->is_gone || voter->is_silent;
}

/* ---- Leading ---- */

typedef bool (*criterion)(const mc_stance *own, const mc_stance *other);

static bool follows(const mc_stance *own, const mc_stance *other) {
    return other->sequence && other->ballot == own->ballot;
}

static bool has_caught_up(const mc_stance *own, const mc_stance *other) {
    return other->step == own->step && other->taken_in == own->ballot &&
           other->proposal == own->proposal;
}

/* Whether every rank that is worth waiting for meets the criterion, and enough ranks do: a majority
 * of all, or a minority that each of its ranks accepts. A rank that seems gone may be alive behind
 * a firewall, or have voted elsewhere before it ended, so it cannot be left out of the count. If
 * enough never can, this rank is stranded. */
static bool is_carried(mc_agreement *agreement, criterion meets) {
    mc_stance missing = {0};
    int half_votes = 0;
    uint64_t votes = 0, quorum = 0;
    bool may_grow = false;
    for (int rank = 0; rank < agreement->size; rank++) {
        const mc_voter *voter = &agreement->voters[rank];
        const mc_stance *stance = rank == agreement->rank ? &agreement->own : &voter->stance;
        if (rank == agreement->rank || (!voter->is_gone && meets(&agreement->own, stance))) {
            half_votes += rank == 0 ? 3 : 2; /* rank 0 breaks a tie */
            votes++;
            uint64_t wanted = stance->quorum ? stance->quorum : UINT64_MAX;
            quorum = wanted > quorum ? wanted : quorum;
        } else if (is_out_of_reach(voter)) {
            mc_ranks_add(&missing.ranks, rank);
        } else if (voter->is_excluded) {
            may_grow = true;
        } else {
            return false;
        }
    }
    if (!agreement->needs_majority || half_votes > agreement->size || votes >= quorum)
        return true;
    if (!may_grow)
        take_step(&agreement->own, MC_STRANDED, &missing);
    return false;
}

/* NULL if none of its followers has accepted anything. */
static const mc_stance *latest_accepted(const mc_agreement *agreement) {
    const mc_stance *latest = NULL;
    for (int rank = 0; rank < agreement->size; rank++) {
        const mc_stance *stance =
            rank == agreement->rank ? &agreement->own : &agreement->voters[rank].stance;
        if (stance->step == MC_ACCEPTED && stance->ballot == agreement->own.ballot &&
            (!latest || stance->taken_in > latest->taken_in))
            latest = stance;
    }
    return latest;
}

static void propose(mc_agreement *agreement) {
    if (!is_carried(agreement, follows))
        return;
    const mc_stance *accepted = latest_accepted(agreement);
    if (accepted) {
        mc_stance inherited = *accepted;
        take_step(&agreement->own, MC_ACCEPTED, &inherited);
        return;
    }
    mc_stance fresh = {.proposal = agreement->next_proposal++};
    for (int rank = 0; rank < agreement->size; rank++) {
        const mc_voter *voter = &agreement->voters[rank];
        if (rank == agreement->rank || (follows(&agreement->own, &voter->stance) &&
                                        !is_out_of_reach(voter) && !voter->is_excluded))
            mc_ranks_add(&fresh.ranks, rank);
    }
    take_step(&agreement->own, MC_PREPARING, &fresh);
}

static void await_members(mc_agreement *agreement) {
    mc_stance *own = &agreement->own;
    bool is_prepared = own->step == MC_PREPARED;
    for (int rank = 0; rank < agreement->size; rank++) {
        const mc_voter *voter = &agreement->voters[rank];
        if (rank == agreement->rank || !mc_ranks_has(&own->ranks, rank))
            continue;
        if (is_out_of_reach(voter)) {
            propose(agreement);
            return;
        }
        is_prepared &= has_caught_up(own, &voter->stance);
    }
    if (is_prepared)
        own->step = MC_ACCEPTED;
}

static void lead(mc_agreement *agreement) {
    mc_stance *own = &agreement->own;
    if (own->step == MC_UNDECIDED || own->taken_in != own->ballot)
        propose(agreement);
    else if (own->step != MC_ACCEPTED)
        await_members(agreement);
    else if (is_carried(agreement, has_caught_up))
        own->step = MC_DECIDED;
}

/* ---- Following ---- */

static void follow(mc_agreement *agreement, const mc_stance *leader) {
    mc_stance *own = &agreement->own;
    if (leader->step == MC_UNDECIDED || leader->taken_in != own->ballot)
        return;
    if (leader->step == MC_ACCEPTED)
        take_step(own, MC_ACCEPTED, leader);
    else if (mc_ranks_has(&leader->ranks, agreement->rank) &&
             (own->step == MC_UNDECIDED || own->proposal != leader->proposal))
        take_step(own, MC_PREPARING, leader);
}

static bool is_fit_to_lead(const mc_agreement *agreement) {
    int leader = mc_agreement_leader(agreement);
    const mc_voter *voter = &agreement->voters[leader];
    /* Only in the first lap, or ranks that exclude each other would outbid each other for ever. */
    bool is_shunned = voter->is_excluded && agreement->own.ballot < agreement->size;
    return leader == agreement->rank || !(is_out_of_reach(voter) || is_shunned);
}

void mc_agreement_advance(mc_agreement *agreement) {
    mc_stance *own = &agreement->own;
    if (mc_stance_is_last(own))
        return;
    for (int rank = 0; rank < agreement->size; rank++) {
        const mc_stance *stance = &agreement->voters[rank].stance;
        if (stance->step == MC_DECIDED) {
            take_step(own, MC_DECIDED, stance);
            return;
        }
        if (stance->ballot > own->ballot)
            own->ballot = stance->ballot;
    }
    /* Or each rank on the smaller side of a cut would wait out the same silence in turn. */
    const mc_stance *leader = &agreement->voters[mc_agreement_leader(agreement)].stance;
    if (leader->step == MC_STRANDED && !mc_ranks_has(&leader->ranks, agreement->rank)) {
        take_step(own, MC_STRANDED, leader);
        return;
    }
    while (!is_fit_to_lead(agreement))
        own->ballot++;
    if (mc_agreement_leader(agreement) == agreement->rank)
        lead(agreement);
    else
        follow(agreement, &agreement->voters[mc_agreement_leader(agreement)].stance);
}
