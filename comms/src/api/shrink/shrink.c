/* Shrinking: runs the agreement over a transport, handles its timeouts, and builds the proposed
 * communicators. */
#include "api/calls/arguments.h"
#include "api/comm/child.h"
#include "api/shrink/transport.h"
#include "core/engine.h"
#include "leaves/agreement/agreement.h"
#include "leaves/config/tuning.h"

#include <stdlib.h>
#include <string.h>

#define HEARTBEAT_NS (20 * MC_MILLISECOND)
#define HEARTBEAT_NS_PER_RANK (50 * MC_MICROSECOND) /* the leader answers every rank */
#define MAX_PAUSE_NS (1000 * MC_MILLISECOND)
#define DOUBLINGS 16      /* of the ranks that a follower asks, in one timeout */
#define TIMEOUTS_IN_ALL 4 /* each silent leader may cost one timeout */

/* A question that a peer has not answered yet. */
typedef struct question {
    int64_t since; /* 0: there is none */
    int64_t again_at;
} question;

/* Any proposal that all its members prepared may yet be decided, so each is kept to the end. */
typedef struct candidate {
    struct candidate *earlier;
    uint64_t proposal;
    mc_comm *comm;
    bool has_begun, is_prepared;
} candidate;

typedef struct shrink {
    mc_comm *parent;
    mc_config config;
    const mc_agreement_transport *transport;
    mc_agreement agreement;
    question *questions; /* for each rank */
    candidate *candidates;
    int64_t interval, next_heartbeat;
} shrink;

/* ---- Candidates ---- */

static candidate *find_candidate(const shrink *job, uint64_t proposal) {
    candidate *found = job->candidates;
    while (found && found->proposal != proposal)
        found = found->earlier;
    return found;
}

static mc_status add_candidate(shrink *job, const mc_agreement_state *proposed) {
    mc_comm *parent = job->parent;
    candidate *fresh = calloc(1, sizeof *fresh);
    int *members = calloc((size_t)parent->size, sizeof *members);
    if (!fresh || !members) {
        free(fresh);
        free(members);
        mc_out_of_memory();
        return MC_OUT_OF_MEMORY;
    }
    *fresh = (candidate){.earlier = job->candidates, .proposal = proposed->proposal};
    job->candidates = fresh;
    int size = 0;
    for (int rank = 0; rank < parent->size; rank++)
        if (mc_ranks_has(&proposed->ranks, rank))
            members[size++] = rank;
    mc_status status =
        mc_child_place(parent, &job->config, fresh->proposal, members, size, &fresh->comm);
    free(members);
    return status;
}

/* MC_PENDING while it lacks addresses. */
static mc_status begin_candidate(mc_comm *parent, candidate *fresh) {
    mc_status status = mc_child_addresses(parent, fresh->comm, 0, INT64_MAX);
    if (status == MC_OK)
        status = mc_child_begin(fresh->comm);
    fresh->has_begun = status == MC_OK;
    if (status != MC_OK || mc_child_segment_maker(fresh->comm) != parent->rank)
        return status;
    mc_shrink_area_of(parent, parent->rank)->segment_for = fresh->proposal;
    mc_wake_all(parent);
    return MC_OK;
}

/* If the maker of the segment fails, the leader finds that out, and proposes something else. */
static mc_status prepare(shrink *job, mc_agreement_state *own) {
    mc_status status = find_candidate(job, own->proposal) ? MC_OK : add_candidate(job, own);
    if (status != MC_OK)
        return status;
    candidate *proposed = find_candidate(job, own->proposal);
    status = proposed->has_begun ? MC_OK : begin_candidate(job->parent, proposed);
    if (status != MC_OK)
        return status == MC_PENDING ? MC_OK : status;
    mc_shrink_area *area = mc_shrink_area_of(job->parent, mc_child_segment_maker(proposed->comm));
    if (area->segment_for != own->proposal)
        return MC_OK;
    status = mc_child_join(job->parent, proposed->comm, rt_now() + job->interval);
    if (status == MC_OK) {
        proposed->is_prepared = true;
        own->step = MC_PREPARED;
    }
    return status == MC_TIMEOUT || status == MC_PEER_FAILED ? MC_OK : status;
}

static void free_candidates(shrink *job, mc_status status) {
    mc_error error;
    mc_error_recall(&error, status);
    while (job->candidates) {
        candidate *unwanted = job->candidates;
        job->candidates = unwanted->earlier;
        if (unwanted->is_prepared)
            mc_comm_destroy(unwanted->comm);
        else
            mc_comm_discard(unwanted->comm, mc_fail(MC_ABORTED, "a shrink chose other members"));
        free(unwanted);
    }
    if (status != MC_OK)
        mc_raise(&error);
}

/* ---- Talking ---- */

static void publish_state(shrink *job) {
    job->agreement.own.sequence++;
    job->transport->publish(job->parent, &job->agreement.own);
}

static void listen_to_all(shrink *job, int64_t now) {
    mc_agreement *agreement = &job->agreement;
    for (int rank = 0; rank < agreement->size; rank++) {
        if (rank == agreement->rank)
            continue;
        mc_voter *voter = &agreement->voters[rank];
        question *open = &job->questions[rank];
        mc_agreement_state state;
        mc_agreement_message received =
            job->transport->listen(job->parent, rank, voter->state.sequence, &state);
        if (received.has_state && mc_agreement_receive(agreement, rank, &state))
            open->since = 0;
        if (received.asks) {
            publish_state(job);
            job->transport->tell(job->parent, rank, &agreement->own, false);
        }
        if (received.is_gone)
            voter->is_gone = true;
        bool is_silent = open->since && (double)(now - open->since) >= job->config.timeout * 1e9;
        /* Written only on a change, since in a large job most voters' pages stay untouched. */
        if (is_silent != voter->is_silent)
            voter->is_silent = is_silent;
    }
}

/* Backs off, so that questions do not pile up for a peer that has stopped. */
static void ask(shrink *job, int rank, int64_t now) {
    question *open = &job->questions[rank];
    if (open->since && now < open->again_at)
        return;
    open->since = open->since ? open->since : now;
    int64_t pause = (now - open->since) / 8;
    open->again_at = now + (pause < MAX_PAUSE_NS ? pause : MAX_PAUSE_NS);
    job->transport->tell(job->parent, rank, &job->agreement.own, true);
}

/* How many ranks a follower may ask. A leader that is merely slow must not make every rank connect
 * to every other, which would slow it further. So the count doubles only as its timeout runs. */
static int most_in_line(const shrink *job, int leader, int64_t now) {
    int64_t since = job->questions[leader].since;
    double doublings = since ? (double)(now - since) / 1e9 / job->config.timeout * DOUBLINGS : 0;
    return 1 << (doublings < DOUBLINGS ? (int)doublings : DOUBLINGS);
}

/* The leader asks everybody. A follower asks its leader, and for each rank that does not answer,
 * also the rank that would lead next, so that their timeouts overlap. */
static void ask_around(shrink *job, int64_t now) {
    const mc_agreement *agreement = &job->agreement;
    int leader = mc_agreement_leader(agreement);
    int in_line = most_in_line(job, leader, now);
    for (int place = 0; place < agreement->size; place++) {
        int rank = (leader + place) % agreement->size;
        if (rank == agreement->rank || agreement->voters[rank].is_gone)
            continue;
        int64_t since = job->questions[rank].since;
        if (in_line > 0 || since || leader == agreement->rank)
            ask(job, rank, now);
        in_line = since && now - since >= job->interval / 2 ? in_line - 1 : 0;
    }
}

static void tell_all(shrink *job) {
    const mc_agreement *agreement = &job->agreement;
    for (int rank = 0; rank < agreement->size; rank++)
        if (rank != agreement->rank && !agreement->voters[rank].is_gone)
            job->transport->tell(job->parent, rank, &agreement->own, false);
}

static void tell_news(shrink *job) {
    int leader = mc_agreement_leader(&job->agreement);
    if (leader == job->agreement.rank)
        tell_all(job);
    else
        job->transport->tell(job->parent, leader, &job->agreement.own, false);
}

/* ---- The agreement ---- */

static mc_status blame(const shrink *job, mc_status status, mc_ranks culprits, const char *how) {
    return mc_blame(status, culprits, "shrink on \"%s\": %s %s", job->parent->name,
                    mc_ranks_str(&culprits).text, how);
}

static mc_status blame_self(const shrink *job, mc_status status, const char *how) {
    return blame(job, status, mc_ranks_of(job->parent->rank), how);
}

static mc_status fail_here(const shrink *job, mc_status status) {
    mc_error error;
    mc_error_of_rank(&error, status, job->parent->rank,
                     mc_format("shrink on \"%s\"", job->parent->name).text);
    return mc_raise(&error);
}

/* Returns MC_OK once this rank's state is final. */
static mc_status run_agreement(shrink *job) {
    mc_comm *parent = job->parent;
    mc_agreement_state *own = &job->agreement.own;
    int64_t deadline = rt_deadline(TIMEOUTS_IN_ALL * job->config.timeout + 1);
    for (;;) {
        uint32_t ticket = atomic_load(mc_own_futex(parent));
        mc_announce_sleep(parent, MC_SLEEPER_CALLER);
        int64_t now = rt_now(), ballot = own->ballot, step = own->step, taken_in = own->taken_in;
        uint64_t proposal = own->proposal;
        listen_to_all(job, now);
        mc_agreement_advance(&job->agreement);
        if (mc_agreement_is_final(own))
            return MC_OK;
        if (mc_whole(parent)->shrink == MC_SHRINK_ABORTED)
            return blame_self(job, MC_ABORTED, "aborted it");
        if (now >= deadline)
            return blame(job, MC_TIMEOUT, mc_ranks_of(mc_agreement_leader(&job->agreement)),
                         "was the last to lead, but the ranks kept losing sight of each other");
        mc_status status = own->step == MC_PREPARING ? prepare(job, own) : MC_OK;
        if (status != MC_OK)
            return fail_here(job, status);

        bool has_moved = own->ballot != ballot || own->step != step || own->taken_in != taken_in ||
                         own->proposal != proposal;
        bool is_heartbeat = now >= job->next_heartbeat || own->ballot != ballot;
        if (has_moved || is_heartbeat)
            publish_state(job);
        if (has_moved)
            tell_news(job);
        if (is_heartbeat) {
            ask_around(job, now);
            job->next_heartbeat = now + job->interval;
        }
        if (!has_moved)
            rt_futex_wait(mc_own_futex(parent), ticket, job->next_heartbeat);
    }
}

static void publish_final_state(shrink *job) {
    mc_agreement *agreement = &job->agreement;
    if (!mc_agreement_is_final(&agreement->own))
        agreement->own.step = MC_WITHDRAWN;
    /* Higher than any rank's sequence number, since the ranks of a process answer for each
     * other. */
    agreement->own.sequence = UINT64_MAX / 2;
    job->transport->close(job->parent, &agreement->own);
    if (agreement->voters && mc_agreement_leader(agreement) == agreement->rank)
        tell_all(job);
}

static mc_status take_child(shrink *job, mc_comm **child) {
    const mc_agreement_state *last = &job->agreement.own;
    if (last->step == MC_STRANDED)
        return blame(job, MC_TIMEOUT, last->ranks,
                     "cannot be reached, and may have gone on behind a cut link: the rest are no "
                     "majority. Restart the job, or accept fewer ranks with the option `quorum`");
    candidate *chosen = find_candidate(job, last->proposal);
    if (!chosen || !chosen->is_prepared)
        return blame_self(job, MC_ABORTED, "was left out: the others have gone on without it");
    /* Every member has announced, so this does not wait. */
    mc_status status = mc_join_finish(chosen->comm, rt_now(), NULL);
    if (status == MC_OK) {
        *child = chosen->comm;
        chosen->comm = NULL;
    }
    return status;
}

static mc_status take_part(shrink *job, const int *excluded, size_t count) {
    mc_agreement *agreement = &job->agreement;
    agreement->voters = calloc((size_t)agreement->size, sizeof *agreement->voters);
    job->questions = calloc((size_t)agreement->size, sizeof *job->questions);
    if (!agreement->voters || !job->questions || !job->transport->open(job->parent))
        return fail_here(job, mc_out_of_memory());
    rt_status drawn = rt_random(&agreement->next_proposal, sizeof agreement->next_proposal);
    if (drawn != RT_OK)
        return fail_here(job, mc_from_transport(drawn));
    agreement->next_proposal = agreement->next_proposal / 2 + 1; /* so that none is ever 0 */
    for (size_t i = 0; i < count; i++)
        agreement->voters[excluded[i]].is_excluded = true;
    if (agreement->voters[agreement->rank].is_excluded)
        return blame_self(job, MC_ABORTED, "was left out: it is on its own list of the excluded");
    return run_agreement(job);
}

mc_status mc_comm_shrink(mc_comm *comm, const int *excluded, size_t count,
                         const mc_comm_options *options, mc_comm **child) {
    mc_checks checks;
    if (!mc_check_begin(&checks, comm, "shrink", NULL))
        return checks.status;
    if (!child)
        mc_refuse(&checks, "child is NULL");
    if (mc_engine_in_callback(NULL))
        mc_refuse(&checks, "not allowed in a callback");
    if (count && !excluded)
        mc_refuse(&checks, "excluded is NULL, but count is %zu", count);
    if (count > MC_MAX_RANKS)
        mc_refuse(&checks, "count %zu is more than %d", count, MC_MAX_RANKS);
    for (size_t i = 0; i < count && mc_passed(&checks); i++)
        mc_check_rank(&checks, "excluded rank", excluded[i]);
    if (!mc_passed(&checks))
        return checks.status;
    const mc_agreement_transport *transport =
        comm->port ? &mc_agreement_over_net : &mc_agreement_over_shm;
    shrink job = {.parent = comm,
                  .config = mc_child_config(comm),
                  .transport = transport,
                  .agreement = {.rank = comm->rank,
                                .size = comm->size,
                                .needs_majority = transport->can_be_cut},
                  .interval = HEARTBEAT_NS + comm->size * HEARTBEAT_NS_PER_RANK};
    memcpy(job.config.name, comm->name, sizeof job.config.name);
    mc_status status = mc_config_apply(&job.config, options, "shrink");
    if (status != MC_OK)
        return status;
    job.agreement.own.quorum = job.config.quorum;
    if (job.config.timeout * 1e9 / 4 < (double)job.interval)
        job.interval = (int64_t)(job.config.timeout * 1e9 / 4) + 1;
    mc_shrink_state not_yet = MC_SHRINK_NOT_YET;
    if (!atomic_compare_exchange_strong(&mc_whole(comm)->shrink, &not_yet, MC_SHRINK_BEGUN))
        mc_refuse(&checks, "this rank has called it on this communicator before");
    if (!mc_passed(&checks))
        return checks.status;

    mc_comm_abort_with(comm, ", which is shrinking it", "");
    mc_error error;
    mc_error_recall(&error, take_part(&job, excluded, count));
    publish_final_state(&job);
    status = error.status == MC_OK ? take_child(&job, child) : mc_raise(&error);
    free_candidates(&job, status);
    free(job.agreement.voters);
    free(job.questions);
    return status;
}
