#include "leaves/memory/registration.h"

#include <rt/alloc.h>
#include <rt/channel.h>
#include <rt/fork.h>

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

/* Ranges may overlap. If any row up to this one holds some bytes that start at or after this row's
 * start, then `farthest` does. */
typedef struct row {
    mc_registration *registration;
    mc_registration *farthest; /* of those that have not failed; may be NULL */
} row;

/* Guards all of these, and the registrations' own fields. Only the arena's lock comes after it. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static row *rows; /* by address, and then by age */
static size_t row_count, capacity;
static size_t registration_count; /* each has room in `rows`, so that listing cannot fail */

static void reset_in_child(void) {
    pthread_mutex_init(&lock, NULL);
    rows = NULL;
    row_count = capacity = registration_count = 0;
}

RT_ON_FORK(reset_in_child)

/* ---- The table ---- */

static uintptr_t end_of(const mc_registration *registration) {
    return (uintptr_t)registration->data + registration->bytes;
}

/* How many rows start at or before `data`. */
static size_t rows_up_to(const void *data) {
    size_t low = 0, high = row_count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if ((uintptr_t)rows[middle].registration->data <= (uintptr_t)data)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static void update_farthest(size_t from) {
    mc_registration *farthest = from > 0 ? rows[from - 1].farthest : NULL;
    for (size_t i = from; i < row_count; i++) {
        mc_registration *each = rows[i].registration;
        if (!each->has_failed && (!farthest || end_of(each) > end_of(farthest)))
            farthest = each;
        rows[i].farthest = farthest;
    }
}

static void insert_row(mc_registration *registration) {
    size_t at = rows_up_to(registration->data);
    memmove(&rows[at + 1], &rows[at], (row_count++ - at) * sizeof *rows);
    rows[at].registration = registration;
    update_farthest(at);
}

static void delete_row(const mc_registration *registration) {
    size_t at = rows_up_to(registration->data) - 1;
    while (rows[at].registration != registration)
        at--;
    memmove(&rows[at], &rows[at + 1], (--row_count - at) * sizeof *rows);
    update_farthest(at);
}

static mc_registration *add(const void *data, size_t bytes) {
    if (registration_count == capacity) {
        row *grown = realloc(rows, (2 * capacity + 16) * sizeof *rows);
        if (!grown)
            return NULL;
        rows = grown;
        capacity = 2 * capacity + 16;
    }
    mc_registration *made = malloc(sizeof *made);
    if (!made)
        return NULL;
    *made = (mc_registration){.data = (char *)data,
                              .bytes = bytes,
                              .fork_generation = rt_fork_generation,
                              .references = 1,
                              .listings = 1};
    rt_list_init(&made->node);
    registration_count++;
    insert_row(made);
    return made;
}

/* Deregistering may wait for peers, so it happens without the lock. */
static void drop_and_unlock(mc_registration *registration) {
    bool is_last = --registration->references == 0;
    registration_count -= is_last;
    pthread_mutex_unlock(&lock);
    if (!is_last)
        return;
    if (rt_deregister(registration->memory) != RT_OK)
        rt_log(RT_LOG_WARN, "%zu bytes stay pinned: %s", registration->bytes, rt_last_error());
    free(registration);
}

/* ---- Finding, and pinning ---- */

static void on_free(void *registration) {
    mc_registration_remove(registration);
}

static mc_registration *find(const void *data, size_t bytes) {
    size_t count = rows_up_to(data);
    mc_registration *found = count > 0 ? rows[count - 1].farthest : NULL;
    if (found && end_of(found) >= (uintptr_t)data + bytes)
        return found;
    /* A buffer that is watched already has failed to be pinned. */
    rt_buffer_info buffer;
    if (!rt_buffer_find(data, bytes, &buffer) || buffer.is_watched)
        return NULL;
    found = add(buffer.data, buffer.bytes);
    if (found)
        rt_buffer_watch(buffer.data, on_free, found);
    return found;
}

/* Pinning is slow, so it happens without the lock. Other threads stage their data meanwhile. */
static void pin(mc_registration *registration) {
    static atomic_flag has_warned = ATOMIC_FLAG_INIT;
    rt_memory *memory = NULL;
    registration->was_tried = true;
    pthread_mutex_unlock(&lock);
    if (rt_register_if_room(registration->data, registration->bytes, &memory) != RT_OK)
        rt_log(atomic_flag_test_and_set(&has_warned) ? RT_LOG_DEBUG : RT_LOG_WARN,
               "%s; so the processor copies that buffer's data for the NIC", rt_last_error());
    pthread_mutex_lock(&lock);
    registration->memory = memory;
    registration->has_failed = !memory;
    if (!memory)
        update_farthest(0);
}

/* It comes with a reference, and with the lock held. */
static mc_registration *find_and_pin(const void *data, size_t bytes) {
    pthread_mutex_lock(&lock);
    mc_registration *found = find(data, bytes);
    if (!found) {
        pthread_mutex_unlock(&lock);
        return NULL;
    }
    found->references++;
    if (!found->was_tried)
        pin(found);
    if (found->memory)
        return found;
    drop_and_unlock(found);
    return NULL;
}

rt_view mc_view_of(const void *data, size_t bytes) {
    mc_registration *found = find_and_pin(data, bytes);
    rt_view view = {(void *)data, bytes, found && found->references > 1 ? found->memory : NULL};
    if (found)
        drop_and_unlock(found);
    return view;
}

mc_registration *mc_registration_hold(const void *data, size_t bytes) {
    mc_registration *found = find_and_pin(data, bytes);
    if (found) {
        found->holds++;
        pthread_mutex_unlock(&lock);
    }
    return found;
}

void mc_registration_release(mc_registration *registration) {
    if (!registration)
        return;
    pthread_mutex_lock(&lock);
    registration->holds--;
    drop_and_unlock(registration);
}

bool mc_registration_is_held(const mc_registration *registration) {
    pthread_mutex_lock(&lock);
    bool is_held = registration->holds > 0;
    pthread_mutex_unlock(&lock);
    return is_held;
}

/* ---- For owners ---- */

static bool lock_if_ours(const mc_registration *registration) {
    if (!registration || registration->fork_generation != rt_fork_generation)
        return false;
    pthread_mutex_lock(&lock);
    return true;
}

mc_registration *mc_registration_add(const void *data, size_t bytes) {
    pthread_mutex_lock(&lock);
    mc_registration *made = add(data, bytes);
    pthread_mutex_unlock(&lock);
    return made;
}

void mc_registration_remove(mc_registration *registration) {
    if (!lock_if_ours(registration))
        return;
    if (registration->listings > 0)
        delete_row(registration);
    registration->listings = 0;
    drop_and_unlock(registration);
}

void mc_registration_list(mc_registration *registration) {
    if (!lock_if_ours(registration))
        return;
    if (registration->listings++ == 0)
        insert_row(registration);
    pthread_mutex_unlock(&lock);
}

void mc_registration_unlist(mc_registration *registration) {
    if (!lock_if_ours(registration))
        return;
    if (registration->listings > 0 && --registration->listings == 0)
        delete_row(registration);
    pthread_mutex_unlock(&lock);
}
