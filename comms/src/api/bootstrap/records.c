#include "api/bootstrap/records.h"

#include "leaves/config/tuning.h"
#include "leaves/util/sleep.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#define PAUSES_A_WAIT 16

mc_strbuf mc_epoch_key(const mc_bootstrap *bootstrap) {
    return mc_format("meshcomms/%s/" MC_KEY_EPOCH, bootstrap->name);
}

mc_strbuf mc_round_key(const mc_bootstrap *bootstrap, const char *kind) {
    return mc_format("meshcomms/%s/%016" PRIx64 "/%u/%s", bootstrap->name, bootstrap->epoch,
                     bootstrap->round, kind);
}

mc_strbuf mc_rank_key(const mc_bootstrap *bootstrap, const char *kind, int rank) {
    return mc_round_key(bootstrap, mc_format("%s/%d", kind, rank).text);
}

static void clear_last_error(void) {
    mc_fail(MC_OK, "%s", "");
}

static mc_status store_failed(const mc_bootstrap *bootstrap, const char *action, const char *key,
                              mc_status status) {
    mc_error cause; /* only the built-in store gives a text and culprits */
    mc_error_recall(&cause, status);
    return mc_blame(status == MC_PENDING ? MC_SYSTEM_ERROR : status, cause.culprits,
                    "creating \"%s\": the store failed to %s \"%s\" (%s)%s%s", bootstrap->name,
                    action, key, mc_status_name(status), cause.text[0] ? ": " : "", cause.text);
}

mc_status mc_record_set(const mc_bootstrap *bootstrap, mc_strbuf key, const void *value,
                        size_t bytes) {
    clear_last_error();
    mc_status status = bootstrap->store->set(bootstrap->store->context, key.text, value, bytes);
    return status == MC_OK ? MC_OK : store_failed(bootstrap, "set", key.text, status);
}

/* The built-in store blames its server when it cannot tell whether the key has a value. */
static bool was_out_of_reach(void) {
    mc_error error;
    mc_error_recall(&error, MC_TIMEOUT);
    return error.text[0] && mc_ranks_has(&error.culprits, 0);
}

mc_status mc_record_get(const mc_bootstrap *bootstrap, mc_strbuf key, double seconds, void *value,
                        size_t capacity, size_t *bytes) {
    clear_last_error();
    *bytes = 0;
    mc_status status =
        bootstrap->store->get(bootstrap->store->context, key.text, seconds, value, capacity, bytes);
    if (status == MC_TIMEOUT)
        return was_out_of_reach() ? MC_TIMEOUT : MC_PENDING;
    return status == MC_OK ? MC_OK : store_failed(bootstrap, "get", key.text, status);
}

/* A pause is a fraction of the time waited so far, which bounds the delay that it adds. Followers
 * pause longer in a larger job, so that the load on the store stays the same. */
static int64_t end_of_pause(const mc_bootstrap *bootstrap, int64_t since, int64_t deadline) {
    int64_t now = rt_now(), pollers = bootstrap->rank == 0 ? 1 : bootstrap->size;
    int64_t least = (100 + 30 * pollers) * MC_MICROSECOND;
    int64_t most = (20000 + 150 * pollers) * MC_MICROSECOND;
    int64_t pause = (now - since) / 8;
    pause = pause < least ? least : pause > most ? most : pause;
    return now + pause < deadline ? now + pause : deadline;
}

void mc_bootstrap_pause(const mc_bootstrap *bootstrap, int64_t since, int64_t deadline) {
    int64_t end = end_of_pause(bootstrap, since, deadline);
    mc_sleep(end - rt_now());
}

void mc_record_await(const mc_bootstrap *bootstrap, mc_strbuf key, int64_t since,
                     int64_t deadline) {
    int64_t end = end_of_pause(bootstrap, since, deadline), now = rt_now(), left = end - now;
    /* A store with a blocking get answers as soon as there is a value, so followers can use longer
     * waits. That leaves the store free for rank 0. */
    if (bootstrap->rank != 0)
        left = left * PAUSES_A_WAIT < deadline - now ? left * PAUSES_A_WAIT : deadline - now;
    char unused;
    size_t bytes;
    if (left > 0 && mc_record_get(bootstrap, key, (double)left / 1e9, &unused, 1, &bytes) != MC_OK)
        mc_sleep(end - rt_now());
}

double mc_bootstrap_grace(const mc_bootstrap *bootstrap) {
    return 1 + 300e-6 * bootstrap->size;
}

mc_status mc_bootstrap_blame(const mc_bootstrap *bootstrap, mc_status status, int rank,
                             const char *format, ...) {
    char text[RT_ERROR_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    return mc_blame(status, mc_ranks_of(rank), "creating \"%s\": %s", bootstrap->name, text);
}

mc_status mc_outcome_raise(const mc_bootstrap *bootstrap, const mc_outcome *outcome, size_t bytes) {
    const mc_outcome_entry *entries = (const void *)(outcome + 1);
    size_t size = (size_t)bootstrap->size, head = sizeof *outcome + size * sizeof *entries;
    if (bytes < head || outcome->size != size || outcome->status == MC_OK ||
        outcome->status == MC_PENDING)
        return mc_bootstrap_damaged(bootstrap, mc_round_key(bootstrap, MC_KEY_OUTCOME));
    mc_error error;
    mc_error_set(&error, (mc_status)outcome->status, NULL, "%.*s", (int)(bytes - head),
                 (const char *)outcome + head);
    for (size_t rank = 0; rank < size; rank++)
        if (entries[rank].is_culprit)
            mc_ranks_add(&error.culprits, (int)rank);
    return mc_raise(&error);
}
