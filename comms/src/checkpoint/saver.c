/* Saves in the background: a snapshot, and a thread for each. */
#include "checkpoint/save.h"

#include <rt/system.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define HUGE_PAGE (2 * MC_MIB)
#define PAGE (4 * MC_KIB)

struct mc_saver {
    mc_comm *comm; /* its own; NULL for a process that works alone */
    unsigned fork_generation;
    atomic_bool is_aborted;
    char *snapshot;
    size_t capacity;
    mc_error failure; /* the first that nobody has been told of */

    pthread_t thread;
    bool has_thread;
    rt_futex is_done;
    /* The thread's, while there is one. */
    mc_save save;
    mc_error outcome; /* at first, of this rank's part so far */
};

static mc_status check_saver(const mc_saver *saver, const char *function) {
    if (saver && saver->fork_generation == rt_fork_generation)
        return MC_OK;
    return mc_fail(MC_INVALID_ARGUMENT, "%s: the saver %s", function,
                   saver ? "belongs to the parent of this forked process" : "is NULL");
}

mc_status mc_saver_create(mc_comm *comm, mc_saver **saver) {
    if (comm && mc_comm_check(comm, "saver_create") != MC_OK)
        return MC_INVALID_ARGUMENT;
    mc_errand errand;
    mc_status status = mc_errand_begin(&errand, comm, MC_SAVE, NULL);
    mc_saver *self = saver ? calloc(1, sizeof *self) : NULL;
    if (!self)
        status = saver ? mc_fail(MC_OUT_OF_MEMORY, "out of memory")
                       : mc_fail(MC_INVALID_ARGUMENT, "saver is NULL");
    status = mc_errand_agree(&errand, status);
    mc_errand_end(&errand);
    if (self && comm && status == MC_OK) {
        mc_phrase name = mc_phrase_of("%.56s/saver", comm->host.name);
        mc_comm_options options = {.size = sizeof options, .name = name.text};
        status = mc_comm_split(comm, 0, comm->rank, &options, &self->comm);
    }
    if (!self || status != MC_OK) {
        free(self);
        return status;
    }
    self->fork_generation = rt_fork_generation;
    *saver = self;
    return MC_OK;
}

/* ---- The snapshot ---- */

static void free_snapshot(mc_saver *self) {
    if (self->snapshot)
        munmap(self->snapshot, self->capacity);
    self->snapshot = NULL;
    self->capacity = 0;
}

static mc_status make_room(mc_saver *self, size_t bytes) {
    if (bytes <= self->capacity)
        return MC_OK;
    free_snapshot(self);
    bytes = mc_round_up(bytes, HUGE_PAGE);
    char *pages = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED)
        return mc_fail(MC_OUT_OF_MEMORY, "out of memory for a snapshot of %zu bytes", bytes);
    /* Page faults take longer than the copy. A fork, as of a data loader, would bring them back. */
    madvise(pages, bytes, MADV_HUGEPAGE);
    madvise(pages, bytes, MADV_DONTFORK);
    self->snapshot = pages;
    self->capacity = bytes;
    return MC_OK;
}

/* ---- The thread ---- */

static void *run(void *argument) {
    mc_saver *self = argument;
    mc_status own = self->outcome.status == MC_OK ? MC_OK : mc_raise(&self->outcome);
    mc_error_recall(&self->outcome, mc_save_finish(&self->save, own));
    atomic_store(&self->is_done, true);
    rt_futex_wake_all(&self->is_done);
    return NULL;
}

static void note_outcome(mc_saver *self) {
    if (self->failure.status == MC_OK)
        self->failure = self->outcome;
}

static void join(mc_saver *self) {
    if (!self->has_thread)
        return;
    pthread_join(self->thread, NULL);
    self->has_thread = false;
    note_outcome(self);
}

/* The peers must hear of this rank even if it has failed, so there is always a thread. */
static mc_status launch(mc_saver *self, mc_status own) {
    if (own == MC_OK && atomic_load(&self->is_aborted))
        own = mc_fail(MC_ABORTED, "the saver has been aborted");
    mc_error_recall(&self->outcome, own);
    self->save.errand.is_aborted = &self->is_aborted;
    atomic_store(&self->is_done, false);
    mc_status status = mc_from_transport(rt_thread_start("mc-saver", run, self, &self->thread));
    self->has_thread = status == MC_OK;
    if (self->has_thread)
        return own;
    mc_error_recall(&self->outcome, status);
    run(self);
    note_outcome(self);
    return mc_raise(&self->outcome);
}

/* The program may change its working folder before the thread has opened the path. */
static mc_status make_absolute(char *path) {
    char whole[PATH_MAX];
    if (*path == '/')
        return MC_OK;
    size_t length = getcwd(whole, sizeof whole) ? strlen(whole) : 0;
    if (!length || length + 1 + strlen(path) >= sizeof whole)
        return mc_fail(MC_INVALID_ARGUMENT,
                       "%s is relative, and the working folder is gone or its path too long",
                       mc_quote(path).text);
    whole[length] = '/';
    memmove(path + length + 1, path, strlen(path) + 1);
    memcpy(path, whole, length + 1);
    return MC_OK;
}

/* ---- Calls ---- */

mc_status mc_saver_reserve(mc_saver *saver, const mc_state *state) {
    if (check_saver(saver, "saver_reserve") != MC_OK)
        return MC_INVALID_ARGUMENT;
    join(saver);
    mc_save *save = &saver->save;
    mc_status status = mc_save_begin(save, saver->comm, ".", state, NULL);
    if (status == MC_OK)
        status = make_room(saver, save->errand.total);
    for (size_t at = 0; status == MC_OK && saver->snapshot && at < save->errand.total; at += PAGE)
        saver->snapshot[at] = 0;
    mc_allotment_free(&save->allotment);
    mc_errand_end(&save->errand);
    return MC_ABOUT(status, mc_phrase_of("saver_reserve"));
}

mc_status mc_saver_start(mc_saver *saver, const char *path, const mc_state *state,
                         const mc_checkpoint_options *options) {
    if (check_saver(saver, "saver_start") != MC_OK)
        return MC_INVALID_ARGUMENT;
    join(saver);
    mc_save *save = &saver->save;
    mc_status status = mc_save_begin(save, saver->comm, path, state, options);
    if (status == MC_OK)
        status = make_absolute(save->path);
    if (status == MC_OK)
        status = make_room(saver, save->errand.total);
    if (status == MC_OK)
        status = mc_save_snapshot(save, saver->snapshot);
    status = launch(saver, status);
    return MC_ABOUT(status, mc_phrase_of("save"));
}

mc_status mc_saver_decline(mc_saver *saver, const char *reason) {
    if (check_saver(saver, "saver_decline") != MC_OK)
        return MC_INVALID_ARGUMENT;
    join(saver);
    mc_save_begin(&saver->save, saver->comm, NULL, NULL, NULL);
    launch(saver, mc_fail(MC_INVALID_ARGUMENT, "%s", reason ? reason : "it has declined"));
    return MC_OK;
}

mc_status mc_saver_wait(mc_saver *saver, double seconds) {
    if (check_saver(saver, "saver_wait") != MC_OK)
        return MC_INVALID_ARGUMENT;
    if (!(seconds >= 0))
        return mc_fail(MC_INVALID_ARGUMENT, "saver_wait: %g is not 0 or more seconds", seconds);
    for (int64_t deadline = rt_deadline(seconds);
         saver->has_thread && !atomic_load(&saver->is_done);) {
        if (rt_now() >= deadline)
            return MC_PENDING;
        rt_futex_wait(&saver->is_done, false, deadline);
    }
    join(saver);
    mc_status status = saver->failure.status == MC_OK ? MC_OK : mc_raise(&saver->failure);
    saver->failure.status = MC_OK;
    return status;
}

void mc_saver_abort(mc_saver *saver) {
    if (!saver || saver->fork_generation != rt_fork_generation)
        return;
    atomic_store(&saver->is_aborted, true);
    if (saver->comm)
        mc_comm_abort(saver->comm, "its saver was aborted");
}

mc_status mc_saver_close(mc_saver *saver) {
    if (!saver)
        return MC_OK;
    if (check_saver(saver, "saver_close") != MC_OK)
        return MC_INVALID_ARGUMENT;
    join(saver);
    mc_comm_destroy(saver->comm);
    free_snapshot(saver);
    mc_status status = saver->failure.status == MC_OK ? MC_OK : mc_raise(&saver->failure);
    free(saver);
    return status;
}
