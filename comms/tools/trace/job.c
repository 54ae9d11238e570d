#include "job.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static int by_communicator_rank_and_age(const void *a, const void *b) {
    const dump *x = *(dump *const *)a, *y = *(dump *const *)b;
    int order = strcmp(x->id, y->id);
    order = order ? order : COMPARE(x->rank, y->rank);
    return order ? order : COMPARE(y->time, x->time);
}

static int by_process(const void *a, const void *b) {
    const dump *x = *(dump *const *)a, *y = *(dump *const *)b;
    int order = strcmp(x->host, y->host);
    order = order ? order : COMPARE(x->pid, y->pid);
    return order ? order : strcmp(x->process, y->process);
}

static void raise_to(int64_t *known, int64_t value) {
    *known = value > *known ? value : *known;
}

static void add_dump(communicator *comm, dump *added) {
    added->comm = comm;
    comm->dump_count++;
    comm->members[added->rank].own = added;
    raise_to(&comm->members[added->rank].begun, added->collectives);
    if (added->status[0] && (!comm->first_error || added->time < comm->first_error->time))
        comm->first_error = added;
    for (const peer *seen = added->peers; seen < added->peers + added->peer_count; seen++) {
        member *other = &comm->members[seen->rank];
        raise_to(&other->begun, seen->begun);
        raise_to(&other->completed, seen->completed);
        other->has_died |= strcmp(seen->state, "died") == 0;
        other->has_left |= strcmp(seen->state, "left") == 0;
        other->awaited += (double)seen->waited;
    }
}

static void begin_communicator(communicator *comm, const dump *first, dump **place) {
    *comm = (communicator){.name = quoted(first->name),
                           .size = (int)first->size,
                           .members = allocate((size_t)first->size, sizeof(member)),
                           .dumps = place};
    for (int rank = 0; rank < comm->size; rank++)
        comm->members[rank].begun = comm->members[rank].completed = -1;
}

static void link_processes(const job *merged) {
    size_t count = merged->dump_count;
    dump **sorted = allocate(count, sizeof(dump *));
    memcpy(sorted, merged->dumps, count * sizeof(dump *));
    qsort(sorted, count, sizeof(dump *), by_process);
    for (size_t i = 0, first = 0, process = 0; i < count; i++) {
        bool is_last = i + 1 == count || by_process(&sorted[i], &sorted[i + 1]) != 0;
        sorted[i]->sibling = sorted[is_last ? first : i + 1];
        sorted[i]->process_index = process;
        process += is_last;
        first = is_last ? i + 1 : first;
    }
}

bool merge_dumps(dump **dumps, size_t count, job *merged) {
    qsort(dumps, count, sizeof(dump *), by_communicator_rank_and_age);
    *merged = (job){.dumps = dumps, .comms = allocate(count, sizeof(communicator))};
    bool all_fit = true;
    const dump *previous = NULL;
    for (size_t i = 0; i < count; i++) {
        dump *next = dumps[i];
        if (!previous || strcmp(previous->id, next->id) != 0) {
            begin_communicator(&merged->comms[merged->comm_count++], next,
                               &dumps[merged->dump_count]);
        } else if (next->size != previous->size) {
            complain("%s: its communicator has %" PRId64 " ranks, but %" PRId64 " in %s",
                     plain(next->path), next->size, previous->size, plain(previous->path));
            all_fit = false;
            continue;
        } else if (next->rank == previous->rank) {
            continue;
        }
        add_dump(&merged->comms[merged->comm_count - 1], next);
        next->index = merged->dump_count;
        previous = dumps[merged->dump_count++] = next;
    }
    link_processes(merged);
    return all_fit;
}

static int by_number(const void *a, const void *b) {
    return COMPARE(*(const int *)a, *(const int *)b);
}

const char *global_str(const communicator *comm, rank_list ranks) {
    const int *known = comm->dumps[0]->global_ranks;
    rank_list global = {allocate(ranks.count, sizeof(int)), ranks.count};
    bool differs = false;
    for (size_t i = 0; known && i < ranks.count; i++) {
        global.ranks[i] = known[ranks.ranks[i]];
        differs |= global.ranks[i] != ranks.ranks[i];
    }
    qsort(global.ranks, global.count, sizeof(int), by_number);
    return differs ? text_of("global %s", ranks_str(global)) : NULL;
}

const char *global_aside(const communicator *comm, int64_t rank) {
    const char *str = global_str(comm, (rank_list){&(int){(int)rank}, 1});
    return str ? text_of(" (%s)", str) : "";
}
