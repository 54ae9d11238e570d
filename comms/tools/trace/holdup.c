/* Follows the waits from one rank, to find the ranks that wait for nobody. */
#include "verdict.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* A healthy job has calls pending at any moment. */
#define STUCK_NS INT64_C(100000000)

static bool has_timed_out(const communicator *comm) {
    return comm->first_error && strcmp(comm->first_error->status, "MC_TIMEOUT") == 0;
}

static bool is_open(const dump *own, const call *made) {
    /* A peer's newer dump may show that a host collective has ended since. It cannot show whether a
     * stream has run a device one. */
    if (made->is_pending && made->what.collective && !made->what.memory[0])
        return made->what.collective > own->comm->members[own->rank].completed;
    return made->is_pending || made->is_sticky;
}

/* A program may keep a receive posted all the time, and not be held up by it. */
static bool holds_up(const dump *own, const call *made) {
    return !made->is_asynchronous || made->what.collective || own->waiting_threads;
}

static int clarity(const dump *own, const call *made) {
    return !made->is_asynchronous * 2 + (made->what.collective > 0) + holds_up(own, made);
}

static bool comes_before(const dump *own, const call *made, const dump *other, const call *rival) {
    if (holds_up(own, made) != holds_up(other, rival))
        return holds_up(own, made);
    if (own == other && clarity(own, made) != clarity(other, rival))
        return clarity(own, made) > clarity(other, rival);
    int64_t number = made->what.collective, rival_number = rival->what.collective;
    if (number && rival_number && number != rival_number)
        return number < rival_number;
    return made->start < rival->start;
}

const call *open_call(const dump *own) {
    const call *best = NULL;
    for (const call *made = own->calls; made < own->calls + own->call_count; made++)
        if (is_open(own, made) && (!best || comes_before(own, made, own, best)))
            best = made;
    return best;
}

static bool contains(rank_list list, int64_t rank) {
    for (size_t i = 0; i < list.count; i++)
        if (list.ranks[i] == rank)
            return true;
    return false;
}

static rank_list awaited_by(const dump *own, const call *made) {
    const communicator *comm = own->comm;
    const dump *broken = comm->first_error;
    if (broken && has_timed_out(comm) && !contains(broken->culprits, own->rank))
        return broken->culprits;
    if (made->is_pending)
        return made->waiting_for;
    rank_list awaited = {allocate((size_t)comm->size, sizeof(int)), 0};
    for (int rank = 0; rank < comm->size; rank++) {
        int64_t begun = comm->members[rank].begun;
        if (made->what.collective ? begun >= 0 && begun < made->what.collective
                                  : rank == made->what.peer)
            awaited.ranks[awaited.count++] = rank;
    }
    return awaited;
}

const dump *first_waiter(const communicator *comm) {
    const dump *best = NULL;
    const call *best_call = NULL;
    bool best_knows = false;
    for (size_t i = 0; i < comm->dump_count; i++) {
        const dump *own = comm->dumps[i];
        const call *made = open_call(own);
        bool knows = made && (comm->first_error ? !contains(comm->first_error->culprits, own->rank)
                                                : made->waiting_for.count > 0);
        if (!made || knows < best_knows ||
            (best && knows == best_knows && !comes_before(own, made, best, best_call)))
            continue;
        best = own;
        best_call = made;
        best_knows = knows;
    }
    return best;
}

/* ---- The search ---- */

/* A rank in a call. */
typedef struct step {
    const dump *own;
    const call *made;
    rank_list awaited;
    const struct step *from;
    int rank_there; /* its process's rank in the communicator of `from` */
} step;

/* Whether the process has another rank in this communicator. Its other dumps may then be that
 * rank's, and say nothing about this one. */
static bool shares_process(const dump *own) {
    for (const dump *other = own->sibling; other != own; other = other->sibling)
        if (other->comm == own->comm)
            return true;
    return false;
}

/* The call that the rank's process was waiting in, at `since` or later. The result's `own` is NULL
 * if there is none. */
static step find_other_wait(const dump *own, int64_t since) {
    step found = {0};
    const dump *at = own;
    bool is_alone = !shares_process(own);
    do {
        const call *made = open_call(at);
        bool counts = made && holds_up(at, made) && (made->is_pending || made->end >= since) &&
                      (!at->comm->first_error || has_timed_out(at->comm));
        if (counts && (!found.own || clarity(at, made) > clarity(found.own, found.made)))
            found = (step){.own = at, .made = made};
        at = at->sibling;
    } while (is_alone && at != own);
    if (found.own)
        found.awaited = awaited_by(found.own, found.made);
    return found;
}

static step step_to(const step *from, int rank) {
    const dump *own = from->own->comm->members[rank].own;
    step next = own ? find_other_wait(own, from->made->start) : (step){0};
    next.from = from;
    next.rank_there = rank;
    return next;
}

static const char *wait_str(const step *at) {
    return duration_str((double)(at->made->end - at->made->start));
}

const char *absence_str(const member *absent) {
    const char *fate = absent->has_left   ? "destroyed the communicator"
                       : absent->has_died ? "died or exited"
                                          : "has no dump here, so it may be stopped or cut off";
    if (absent->own && !absent->has_left && !absent->has_died)
        fate = "could not be reached";
    if (absent->begun < 0)
        return text_of("it %s", fate);
    return text_of("it had begun %" PRId64 " collective%s, and %s", absent->begun,
                   absent->begun == 1 ? "" : "s", fate);
}

static const char *idleness_str(const dump *own, const step *other_wait) {
    if (other_wait->own)
        return text_of("it stood still in %s on %s", call_str(other_wait->made),
                       other_wait->own->comm->name);
    const call *last = NULL;
    for (const call *made = own->calls; made < own->calls + own->call_count; made++)
        last = made->is_pending ? last : made;
    return last ? text_of("it was in no call, and its last one there was %s", call_str(last))
                : "it was in no call, and had made none there";
}

static const char *consequence_str(const step *start, const step *end) {
    const step *exit = NULL;
    for (const step *at = end; at->from; at = at->from)
        exit = at->from->own->comm == start->own->comm && at->own->comm != start->own->comm ? at
                                                                                            : exit;
    if (!exit)
        return NULL;
    return text_of("That held up %s on %s, where rank %" PRId64 " waited %s for rank %d, which is "
                   "rank %" PRId64 " of %s",
                   call_str(exit->from->made), start->own->comm->name, exit->from->own->rank,
                   wait_str(exit->from), exit->rank_there, exit->own->rank, exit->own->comm->name);
}

/* `idle` are awaited at `end`, and wait for nobody. Ranks without a dump are named first. */
static verdict blame_idle(const step *start, const step *end, rank_list idle) {
    const communicator *comm = end->own->comm;
    rank_list missing = {allocate(idle.count, sizeof(int)), 0};
    for (size_t i = 0; i < idle.count; i++)
        if (!comm->members[idle.ranks[i]].own)
            missing.ranks[missing.count++] = idle.ranks[i];
    rank_list named = missing.count ? missing : idle;
    const member *first = &comm->members[named.ranks[0]];
    step other_wait = step_to(end, named.ranks[0]);
    const char *why = first->own ? idleness_str(first->own, &other_wait) : absence_str(first);
    if (named.count > 1)
        why = text_of("rank %d%s", named.ranks[0], why + strlen("it"));
    verdict said = {.sentence = text_of("%s %s %s %s, where rank %" PRId64 " waited %s: %s",
                                        members_str(comm, named), was_or_were(named),
                                        first->own ? "late for" : "missing at", call_str(end->made),
                                        end->own->rank, wait_str(end), why)};
    if (comm != start->own->comm) {
        said.cause = comm;
        said.consequence = consequence_str(start, end);
    }
    return said;
}

/* Every rank waits for another, so following the waits from any of them leads to a cycle. `steps`
 * has room for it. */
static verdict blame_circle(step *steps, size_t *place_of, const job *merged) {
    enum {
        MAX_SHOWN = 6
    };
    memset(place_of, 0, merged->dump_count * sizeof *place_of);
    size_t count = 0, *place;
    for (; !*(place = &place_of[steps[count].own->index]); count++) {
        *place = count + 1;
        steps[count + 1] = step_to(&steps[count], steps[count].awaited.ranks[0]);
        if (!steps[count + 1].awaited.count)
            return (verdict){0};
    }
    const step *first = &steps[*place - 1], *end = &steps[count];
    const communicator *own = steps->own->comm, *lowest = first->own->comm;
    bool is_in_circle = false;
    const char *sentence = text_of("a deadlock: rank %" PRId64 "%s", first->own->rank,
                                   global_aside(first->own->comm, first->own->rank));
    for (const step *at = first; at < end; at++) {
        lowest = at->own->comm < lowest ? at->own->comm : lowest;
        is_in_circle |= at->own->comm == own;
        if (at - first < MAX_SHOWN)
            sentence =
                text_of("%s%s waits in %s on %s for rank %d%s", sentence,
                        at == first ? "" : ", which", call_str(at->made), at->own->comm->name,
                        at->awaited.ranks[0], global_aside(at->own->comm, at->awaited.ranks[0]));
    }
    if (end - first > MAX_SHOWN)
        sentence = text_of("%s, and so on round %td ranks", sentence, end - first);
    return (verdict){sentence, lowest == own ? NULL : lowest,
                     is_in_circle ? NULL : consequence_str(steps, first)};
}

static verdict search(const job *merged, step *steps, size_t *seen) {
    seen[steps->own->index] = 1;
    for (step *at = steps, *end = steps + 1; at < end; at++) {
        rank_list idle = {allocate(at->awaited.count, sizeof(int)), 0};
        for (size_t i = 0; i < at->awaited.count; i++) {
            step next = step_to(at, at->awaited.ranks[i]);
            if (!next.awaited.count)
                idle.ranks[idle.count++] = next.rank_there;
            else if (!seen[next.own->index]++)
                *end++ = next;
        }
        if (idle.count)
            return blame_idle(steps, at, idle);
    }
    return blame_circle(steps, seen, merged);
}

static bool waits_only_for_streams(const communicator *comm, const call *made) {
    bool all_have_begun = made->what.collective && made->what.memory[0];
    for (int rank = 0; rank < comm->size; rank++)
        all_have_begun &= comm->members[rank].begun >= made->what.collective;
    return all_have_begun;
}

verdict find_holdup(const job *merged, const communicator *comm) {
    const dump *own = first_waiter(comm);
    const call *made = own ? open_call(own) : NULL;
    if (!made || (comm->first_error && !has_timed_out(comm)))
        return (verdict){0};
    if (!comm->first_error && made->end - made->start < STUCK_NS)
        return (verdict){0};
    step start = {.own = own, .made = made, .awaited = awaited_by(own, made)};
    if (waits_only_for_streams(comm, made))
        return (verdict){.sentence =
                             text_of("%s has waited %s for its stream in %s, which every "
                                     "rank has made: NCCL, or earlier work on a stream, "
                                     "holds it up",
                                     members_str(comm, (rank_list){&(int){(int)own->rank}, 1}),
                                     wait_str(&start), call_str(made))};
    if (!start.awaited.count && !comm->first_error && holds_up(own, made))
        return (verdict){.sentence =
                             text_of("%s has waited %s in %s",
                                     members_str(comm, (rank_list){&(int){(int)own->rank}, 1}),
                                     wait_str(&start), call_str(made))};
    if (!start.awaited.count)
        return (verdict){0};
    step *steps = malloc((merged->dump_count + 1) * sizeof *steps);
    size_t *seen = calloc(merged->dump_count, sizeof *seen);
    if (!steps || !seen)
        exit_out_of_memory();
    steps[0] = start;
    verdict said = search(merged, steps, seen);
    free(steps);
    free(seen);
    return said;
}
