/* Starts this process's ranks, each on a thread of its own. */
#include "collective.h"
#include "rank.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

typedef struct local_rank {
    const perf_process *process;
    const mc_store *store;
    int rank, ranks;
    pthread_t thread;
    perf_exit result;
} local_rank;

static void *run_rank(void *argument) {
    local_rank *self = argument;
    mc_comm_options options = {.size = sizeof options, .timeout = self->process->options->timeout};
    mc_comm *comm;
    mc_status status = mc_comm_create(self->store, self->rank, self->ranks, &options, &comm);
    if (status != MC_OK) {
        self->result = perf_library_failed(status);
        return NULL;
    }
    self->result = perf_rank_run(self->process, comm);
    mc_comm_destroy(comm);
    return NULL;
}

static perf_exit run_ranks(const perf_options *options, const mc_store *store, int process,
                           int processes) {
    static local_rank locals[MC_MAX_RANKS_PER_HOST];
    int count = options->threads * options->devices, ranks = processes * count;
    const perf_process shared = {options, perf_group_of(options->groups, process),
                                 perf_smallest_group(options->groups, processes) * count,
                                 perf_resident_bytes()};
    if (perf_this_collective.has_root && options->root >= shared.roots) {
        perf_complain("-r (--root) is %d, but the last rank%s is %d", options->root,
                      shared.roots < ranks ? " of the smallest group" : "", shared.roots - 1);
        return PERF_CANNOT_RUN;
    }
    for (int i = 0; i < count; i++)
        locals[i] = (local_rank){
            .process = &shared, .store = store, .rank = process * count + i, .ranks = ranks};
    for (int i = 1; i < count; i++) {
        int error = pthread_create(&locals[i].thread, NULL, run_rank, &locals[i]);
        if (error) {
            perf_complain("cannot start a thread for rank %d: %s", locals[i].rank, strerror(error));
            _Exit(PERF_CANNOT_RUN); /* the threads that did start would wait for this one */
        }
    }
    run_rank(&locals[0]);

    perf_exit result = locals[0].result;
    for (int i = 1; i < count; i++) {
        pthread_join(locals[i].thread, NULL);
        /* A library error is often just the echo of another rank's failure. */
        if (locals[i].result != PERF_OK && (result == PERF_OK || result == PERF_LIBRARY_ERROR))
            result = locals[i].result;
    }
    return result;
}

int main(int argc, char **argv) {
    perf_options options;
    if (!perf_options_parse(argc, argv, &options))
        return PERF_CANNOT_RUN;
    mc_store *store;
    int process, processes;
    mc_status status = mc_store_from_env(&store, &process, &processes);
    if (status != MC_OK)
        return (int)perf_library_failed(status);
    perf_exit result = run_ranks(&options, store, process, processes);
    mc_store_close(store);
    return (int)result;
}
