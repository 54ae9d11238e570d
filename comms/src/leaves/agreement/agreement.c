#include "leaves/agreement/agreement.h"

bool mc_agreement_receive(mc_agreement *agreement, int rank, const mc_agreement_state *state) {
    mc_voter *voter = &agreement->voters[rank];
    if (state->sequence <= voter->state.sequence)
        return false;
    voter->state = *state;
    voter->is_gone |= mc_agreement_is_final(state);
    return true;
}

static void take_step(mc_agreement_state *own, mc_agreement_step step,
                      const mc_agreement_state *about) {
    own->step = step;
    own->taken_in = own->ballot;
    own->proposal = about->proposal;
    own->ranks = about->ranks;
}

static bool is_out_of_reach(const mc_voter *voter) {
    return voter->is_gone || voter->is_silent;
}

/* ---- Leading ---- */

typedef bool (*criterion)(const mc_agreement_state *own, const mc_agreement_state *other);

static bool follows(const mc_agreement_state *own, const mc_agreement_state *other) {
    return other->sequence && other->ballot == own->ballot;
}

static bool has_caught_up(const mc_agreement_state *own, const mc_agreement_state *other) {
    return other->step == own->step && other->taken_in == own->ballot &&
           other->proposal == own->proposal;
}

/* Whether every rank that is worth waiting for meets the criterion, and enough ranks do: a majority
 * of all, or a minority that each of its ranks accepts. A rank that seems gone may be alive behind
 * a firewall, or have voted elsewhere before it ended, so it cannot be left out of the count. If
 * enough never can, this rank is stranded. */
static bool has_quorum(mc_agreement *agreement, criterion meets) {
    mc_agreement_state missing = {0};
    int half_votes = 0;
    uint64_t votes = 0, quorum = 0;
    bool may_grow = false;
    for (int rank = 0; rank < agreement->size; rank++) {
        const mc_voter *voter = &agreement->voters[rank];
        const mc_agreement_state *state = rank == agreement->rank ? &agreement->own : &voter->state;
        if (rank == agreement->rank || (!voter->is_gone && meets(&agreement->own, state))) {
            half_votes += rank == 0 ? 3 : 2; /* rank 0 breaks a tie */
            votes++;
            uint64_t wanted = state->quorum ? state->quorum : UINT64_MAX;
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
static const mc_agreement_state *latest_accepted(const mc_agreement *agreement) {
    const mc_agreement_state *latest = NULL;
    for (int rank = 0; rank < agreement->size; rank++) {
        const mc_agreement_state *state =
            rank == agreement->rank ? &agreement->own : &agreement->voters[rank].state;
        if (state->step == MC_ACCEPTED && state->ballot == agreement->own.ballot &&
            (!latest || state->taken_in > latest->taken_in))
            latest = state;
    }
    return latest;
}

static void propose(mc_agreement *agreement) {
    if (!has_quorum(agreement, follows))
        return;
    const mc_agreement_state *accepted = latest_accepted(agreement);
    if (accepted) {
        mc_agreement_state inherited = *accepted;
        take_step(&agreement->own, MC_ACCEPTED, &inherited);
        return;
    }
    mc_agreement_state fresh = {.proposal = agreement->next_proposal++};
    for (int rank = 0; rank < agreement->size; rank++) {
        const mc_voter *voter = &agreement->voters[rank];
        if (rank == agreement->rank || (follows(&agreement->own, &voter->state) &&
                                        !is_out_of_reach(voter) && !voter->is_excluded))
            mc_ranks_add(&fresh.ranks, rank);
    }
    take_step(&agreement->own, MC_PREPARING, &fresh);
}

static void await_members(mc_agreement *agreement) {
    mc_agreement_state *own = &agreement->own;
    bool is_prepared = own->step == MC_PREPARED;
    for (int rank = 0; rank < agreement->size; rank++) {
        const mc_voter *voter = &agreement->voters[rank];
        if (rank == agreement->rank || !mc_ranks_has(&own->ranks, rank))
            continue;
        if (is_out_of_reach(voter)) {
            propose(agreement);
            return;
        }
        is_prepared &= has_caught_up(own, &voter->state);
    }
    if (is_prepared)
        own->step = MC_ACCEPTED;
}

static void lead(mc_agreement *agreement) {
    mc_agreement_state *own = &agreement->own;
    if (own->step == MC_UNDECIDED || own->taken_in != own->ballot)
        propose(agreement);
    else if (own->step != MC_ACCEPTED)
        await_members(agreement);
    else if (has_quorum(agreement, has_caught_up))
        own->step = MC_DECIDED;
}

/* ---- Following ---- */

static void follow(mc_agreement *agreement, const mc_agreement_state *leader) {
    mc_agreement_state *own = &agreement->own;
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
    /* An excluded leader is skipped only until each rank has had one ballot. Otherwise ranks that
     * exclude each other would raise the ballot for ever. */
    bool is_skipped = voter->is_excluded && agreement->own.ballot < agreement->size;
    return leader == agreement->rank || !(is_out_of_reach(voter) || is_skipped);
}

void mc_agreement_advance(mc_agreement *agreement) {
    mc_agreement_state *own = &agreement->own;
    if (mc_agreement_is_final(own))
        return;
    for (int rank = 0; rank < agreement->size; rank++) {
        const mc_agreement_state *state = &agreement->voters[rank].state;
        if (state->step == MC_DECIDED) {
            take_step(own, MC_DECIDED, state);
            return;
        }
        if (state->ballot > own->ballot)
            own->ballot = state->ballot;
    }
    /* Follow a stranded leader, or each rank on the smaller side of a partition would wait out the
     * same timeout in turn. */
    const mc_agreement_state *leader = &agreement->voters[mc_agreement_leader(agreement)].state;
    if (leader->step == MC_STRANDED && !mc_ranks_has(&leader->ranks, agreement->rank)) {
        take_step(own, MC_STRANDED, leader);
        return;
    }
    while (!is_fit_to_lead(agreement))
        own->ballot++;
    if (mc_agreement_leader(agreement) == agreement->rank)
        lead(agreement);
    else
        follow(agreement, &agreement->voters[mc_agreement_leader(agreement)].state);
}
