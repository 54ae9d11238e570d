#include "verdict.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct finding {
    const communicator *comm;
    verdict said;
    int64_t time;
} finding;

const char *members_str(const communicator *comm, rank_list ranks) {
    const dump *own = ranks.count == 1 ? comm->members[ranks.ranks[0]].own : NULL;
    const char *facts = global_str(comm, ranks);
    if (own)
        facts = text_of("%s%s%s, pid %" PRId64, facts ? facts : "", facts ? ", " : "",
                        plain(own->host), own->pid);
    return text_of("%s of %s%s", ranks_str(ranks), comm->name,
                   facts ? text_of(" (%s)", facts) : "");
}

/* For an error that names its culprits itself. */
static verdict repeat_error(const communicator *comm) {
    const dump *broken = comm->first_error, *waiter = first_waiter(comm);
    rank_list culprits = broken->culprits;
    const char *where = waiter ? text_of("at %s", call_str(open_call(waiter))) : "between calls";
    if (!culprits.count)
        return (verdict){.sentence = text_of("%s broke %s", comm->name, where)};
    const char *who = members_str(comm, culprits);
    if (strcmp(broken->status, "MC_PEER_FAILED") == 0)
        return (verdict){.sentence =
                             text_of("%s %s missing %s: %s", who, was_or_were(culprits), where,
                                     absence_str(&comm->members[culprits.ranks[0]]))};
    const char *action = "failed";
    if (strcmp(broken->status, "MC_ABORTED") == 0)
        action = "aborted it";
    else if (strcmp(broken->status, "MC_MISMATCH") == 0)
        action = "disagreed";
    else if (strcmp(broken->status, "MC_TIMEOUT") == 0)
        action = text_of("%s late", was_or_were(culprits));
    return (verdict){.sentence = text_of("%s %s %s", who, action, where)};
}

static verdict judge(const job *merged, const communicator *comm) {
    verdict said = find_difference(comm);
    if (!said.sentence)
        said = find_holdup(merged, comm);
    if (!said.sentence)
        said = comm->first_error ? repeat_error(comm) : find_straggler(comm);
    return said;
}

/* Errors first, and the earliest of them, which the others often follow from. */
static int by_urgency(const void *a, const void *b) {
    const finding *x = a, *y = b;
    if (!x->comm->first_error != !y->comm->first_error)
        return x->comm->first_error ? -1 : 1;
    return COMPARE(x->time, y->time);
}

static void print_error(const communicator *comm) {
    const dump *broken = comm->first_error;
    if (broken)
        printf("  %s: %s\n", broken->status, plain(broken->message));
}

static void print_finding(const finding *found) {
    const char *sentence = found->said.sentence;
    printf("%c%s.\n", toupper((unsigned char)*sentence), sentence + 1);
    if (found->said.consequence)
        printf("  %s.\n", found->said.consequence);
    print_error(found->comm);
}

static void print_inventory(const communicator *comm) {
    int64_t begun = 0;
    int awaited = 0;
    rank_list everyone = {allocate((size_t)comm->size, sizeof(int)), (size_t)comm->size};
    for (int rank = 0; rank < comm->size; rank++) {
        everyone.ranks[rank] = rank;
        const member *one = &comm->members[rank];
        begun = one->begun > begun ? one->begun : begun;
        awaited = one->awaited > comm->members[awaited].awaited ? rank : awaited;
    }
    printf("%s: dumps of %zu of %d ranks; collectives: %" PRId64, comm->name, comm->dump_count,
           comm->size, begun);
    if (comm->members[awaited].awaited > 0)
        printf("; most waited for: rank %d%s, %s in all", awaited, global_aside(comm, awaited),
               duration_str(comm->members[awaited].awaited));
    const char *global = global_str(comm, everyone);
    if (global)
        printf("; %s", global);
    putchar('\n');
}

void print_verdicts(const job *merged) {
    size_t count = merged->comm_count;
    finding *findings = allocate(count, sizeof *findings);
    bool *stands_alone = allocate(count, sizeof *stands_alone), any = false;
    for (size_t i = 0; i < count; i++) {
        const communicator *comm = &merged->comms[i];
        findings[i] = (finding){comm, judge(merged, comm),
                                (comm->first_error ? comm->first_error : comm->dumps[0])->time};
        stands_alone[i] = findings[i].said.sentence && !findings[i].said.cause;
    }
    qsort(findings, count, sizeof *findings, by_urgency);
    for (const finding *found = findings; found < findings + count; found++) {
        const communicator *cause = found->said.cause;
        if (!found->said.sentence || (cause && stands_alone[cause - merged->comms]))
            continue;
        any = true;
        print_finding(found);
        for (const finding *other = findings; !cause && other < findings + count; other++) {
            if (!other->said.cause || other->said.cause != found->comm)
                continue;
            if (other->said.consequence)
                printf("  %s.\n", other->said.consequence);
            print_error(other->comm);
        }
    }
    puts(any ? "" : "No rank was late, missing or different.\n");
    for (size_t i = 0; i < count; i++)
        print_inventory(findings[i].comm);
}
