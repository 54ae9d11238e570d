/* Saves in the background: a snapshot, and a thread for each. */
#include "apps/checkpoint/save.h"

#include <rt/system.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define HUGE_PAGE (2 * MC_MIB)
#define PAGE (4 * MC_KIB)
#define PART_ALIGNMENT 64
#define STREAM_FROM (64 * MC_KIB)

/* A place in the list of open savers. None is ever freed, so that the list needs no lock, which a
 * forked child could find taken. */
typedef struct saver_slot {
    _Atomic(mc_saver *) saver;
    struct saver_slot *next;
} saver_slot;

static _Atomic(saver_slot *) slots;

struct mc_saver {
    saver_slot *slot;
    mc_comm *comm; /* its own; NULL for a process that works alone */
    unsigned fork_generation;
    atomic_bool is_aborted;
    char *snapshot;
    size_t capacity;
    mc_error failure; /* the first that nobody has been told of; the thread's, while there is one */

    pthread_t thread;
    atomic_bool has_thread; /* whoever clears it joins the thread */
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

static void join(mc_saver *self) {
    while (!atomic_load(&self->is_done))
        rt_futex_wait(&self->is_done, false, RT_NEVER);
    if (atomic_exchange(&self->has_thread, false))
        pthread_join(self->thread, NULL);
}

/* ---- The end of the process ---- */

static void finish_saves(int exit_status, void *unused) {
    (void)unused;
    bool has_failed = false;
    for (saver_slot *slot = atomic_load(&slots); slot; slot = slot->next) {
        mc_saver *saver = atomic_exchange(&slot->saver, NULL);
        if (!saver || saver->fork_generation != rt_fork_generation)
            continue;
        join(saver);
        if (saver->failure.status != MC_OK)
            rt_log(RT_LOG_ERROR, "a background save has failed: %s", saver->failure.text);
        has_failed |= saver->failure.status != MC_OK;
    }
    /* Only the exit status tells a scheduler that the job's last state is lost. */
    if (has_failed && exit_status == 0) {
        fflush(NULL);
        _exit(EXIT_FAILURE);
    }
}

static mc_status take_slot(mc_saver *self) {
    for (self->slot = atomic_load(&slots); self->slot; self->slot = self->slot->next)
        if (atomic_compare_exchange_strong(&self->slot->saver, &(mc_saver *){NULL}, self))
            return MC_OK;
    saver_slot *slot = calloc(1, sizeof *slot);
    /* Registered for each new slot, which needs no once-flag. Running it again is harmless. */
    if (!slot || on_exit(finish_saves, NULL) != 0) {
        free(slot);
        return mc_out_of_memory();
    }
    atomic_init(&slot->saver, self);
    while (!atomic_compare_exchange_weak(&slots, &slot->next, slot))
        continue;
    self->slot = slot;
    return MC_OK;
}

/* The exit handler may have taken the saver from its slot, and then still uses it. */
static void free_saver(mc_saver *self) {
    if (!self || !self->slot ||
        atomic_compare_exchange_strong(&self->slot->saver, &(mc_saver *){self}, NULL))
        free(self);
}

mc_status mc_saver_create(mc_comm *comm, mc_saver **saver) {
    if (comm && mc_comm_settings(comm, "saver_create", NULL, NULL) != MC_OK)
        return MC_INVALID_ARGUMENT;
    mc_operation operation;
    mc_status status = mc_operation_begin(&operation, comm, "save", NULL);
    mc_saver *self = saver ? calloc(1, sizeof *self) : NULL;
    if (!self)
        status = saver ? mc_out_of_memory() : mc_fail(MC_INVALID_ARGUMENT, "saver is NULL");
    if (self && status == MC_OK) {
        self->fork_generation = rt_fork_generation;
        atomic_init(&self->is_done, true);
        status = take_slot(self);
    }
    status = mc_operation_agree(&operation, status);
    mc_operation_end(&operation);
    if (self && comm && status == MC_OK) {
        mc_strbuf name = mc_format("%.56s/saver", mc_comm_name(comm));
        mc_comm_options options = {.size = sizeof options, .name = name.text};
        status = mc_comm_split(comm, 0, mc_rank(comm), &options, &self->comm);
    }
    if (!self || status != MC_OK) {
        free_saver(self);
        return status;
    }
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

/* Replicas are copied too, since they may turn out to differ between ranks. */
static bool needs_copy(const mc_item *item) {
    return item->is_held && !item->text && item->same_as == MC_NO_ITEM;
}

static size_t room_for(const mc_view *view) {
    return mc_round_up(mc_volume(view->dimensions, view->shape) * mc_type_size(view->type),
                       PART_ALIGNMENT);
}

static size_t measure(const mc_save *save, size_t *parts) {
    size_t bytes = 0;
    for (size_t i = 0; i < save->listing.count; i++) {
        const mc_item *item = &save->listing.items[i];
        for (size_t part = 0; needs_copy(item) && part < save->held[item->own].local.count;
             part++) {
            bytes += room_for(&save->held[item->own].local.parts[part]);
            ++*parts;
        }
    }
    return bytes;
}

static mc_status copy_part(const mc_save *save, const mc_view *from, mc_memory_kind memory,
                           const mc_view *to) {
    mc_box box = {.dimensions = from->dimensions};
    memcpy(box.extent, from->shape, (size_t)from->dimensions * sizeof *box.extent);
    size_t element = mc_type_size(from->type), volume = mc_box_volume(&box);
    mc_walk walk = mc_walk_of(&box, element, mc_side_packed(to->data, &box, element, 0),
                              mc_side_in_view(from, &(mc_shard){0}, &box));
    if (!mc_is_one_run(&walk, memory) || volume * element < STREAM_FROM)
        return mc_operation_copy(&save->operation, MC_READ, memory, &walk, 0, volume);
    save->operation.team.kernels->copy_streaming(to->data, from->data, volume * element);
    return MC_OK;
}

/* Copies this rank's arrays, and points the save at the copies. */
static mc_status take_snapshot(mc_saver *self) {
    mc_save *save = &self->save;
    const mc_item *items = save->listing.items, *end = items + save->listing.count;
    size_t parts = 0;
    mc_status status = make_room(self, mc_max(measure(save, &parts), 1));
    mc_view *view = save->views = calloc(parts + 1, sizeof *view);
    if (status != MC_OK || !view)
        return view ? status : mc_fail(MC_OUT_OF_MEMORY, "out of memory for a snapshot");
    char *at = self->snapshot;
    for (const mc_item *item = items; item < end; item++) {
        if (!needs_copy(item))
            continue;
        mc_held_array *held = &save->held[item->own];
        for (size_t part = 0; part < held->local.count; part++, at += room_for(view++)) {
            const mc_view *from = &held->local.parts[part];
            *view = mc_view_dense(at, from->type, from->dimensions, from->shape);
            if ((status = copy_part(save, from, held->memory, view)) != MC_OK)
                return mc_about(status, mc_array_str(item->name, 0));
        }
        *held = (mc_held_array){{view - held->local.count, held->local.count}, MC_MEMORY_HOST};
    }
    for (const mc_item *item = items; item < end; item++)
        if (item->same_as != MC_NO_ITEM)
            save->held[item->own] = save->held[items[item->same_as].own];
    return MC_OK;
}

/* ---- The thread ---- */

static void *run(void *argument) {
    mc_saver *self = argument;
    mc_status own = self->outcome.status == MC_OK ? MC_OK : mc_raise(&self->outcome);
    mc_error_recall(&self->outcome, mc_save_finish(&self->save, own));
    if (self->failure.status == MC_OK)
        self->failure = self->outcome;
    atomic_store(&self->is_done, true);
    rt_futex_wake_all(&self->is_done);
    return NULL;
}

/* The peers must hear of this rank even if it has failed, so there is always a thread. */
static mc_status launch(mc_saver *self, mc_status own) {
    if (own == MC_OK && atomic_load(&self->is_aborted))
        own = mc_fail(MC_ABORTED, "the saver has been aborted");
    mc_error_recall(&self->outcome, own);
    self->save.operation.is_aborted = &self->is_aborted;
    atomic_store(&self->is_done, false);
    mc_status status = mc_from_transport(rt_thread_start("mc-saver", run, self, &self->thread));
    self->has_thread = status == MC_OK;
    if (status == MC_OK)
        return own;
    mc_error_recall(&self->outcome, status);
    run(self);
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
    size_t parts = 0, bytes = status == MC_OK ? measure(save, &parts) : 0;
    if (status == MC_OK)
        status = make_room(saver, bytes);
    for (size_t at = 0; status == MC_OK && saver->snapshot && at < bytes; at += PAGE)
        saver->snapshot[at] = 0;
    mc_save_end(save);
    return MC_ABOUT(status, mc_format("saver_reserve"));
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
        status = take_snapshot(saver);
    status = launch(saver, status);
    return MC_ABOUT(status, mc_format("save"));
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
    for (int64_t deadline = rt_deadline(seconds); !atomic_load(&saver->is_done);) {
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
    free_saver(saver);
    return status;
}
