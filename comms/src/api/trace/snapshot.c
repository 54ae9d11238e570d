/* The text of a dump. docs/formats.md describes the format, and every later release must read it.
 * All numbers are integers, which no locale changes. */
#include "api/trace/observer.h"

#include "ops/diagnose/diagnose.h"

#include <rt/text.h>

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#define FORMAT_VERSION 1
#define MAX_PENDING 1024 /* of each list */

typedef struct snapshot {
    FILE *out;
    mc_comm *comm;
    uint64_t tick; /* the present, by three clocks */
    int64_t now, wall;
    const char *separator; /* before the next item of the current array */
} snapshot;

/* ---- JSON ---- */

static void put_ranks(const snapshot *shot, const char *key, const mc_ranks *ranks) {
    const char *separator = "";
    fprintf(shot->out, ", \"%s\": [", key);
    for (int rank = 0; rank < shot->comm->size; rank++) {
        if (mc_ranks_has(ranks, rank)) {
            fprintf(shot->out, "%s%d", separator, rank);
            separator = ", ";
        }
    }
    fputc(']', shot->out);
}

static void open_array(snapshot *shot, const char *key) {
    fprintf(shot->out, ",\n \"%s\": [", key);
    shot->separator = "\n  ";
}

static void open_item(snapshot *shot) {
    fprintf(shot->out, "%s{", shot->separator);
    shot->separator = ",\n  ";
}

/* ---- Calls ---- */

/* Interpolates between the recorder's opening and now. Every recorded tick lies in that range. */
static int64_t wall_time(const snapshot *shot, uint64_t tick) {
    const mc_recorder *recorder = &shot->comm->recorder;
    double age = (double)(int64_t)(shot->tick - tick);
    double life = (double)(int64_t)(shot->tick - recorder->opened_tick);
    double share = age <= 0 ? 0 : age >= life ? 1 : age / life;
    return shot->wall - (int64_t)(share * (double)(shot->now - recorder->opened_at));
}

static void put_signature(const snapshot *shot, const mc_signature *signature, uint64_t call) {
    FILE *out = shot->out;
    unsigned kind = signature->kind;
    bool is_variable = mc_shape_of(kind).variable;
    bool has_sum = (shot->comm->port || mc_is_on_device(signature)) && mc_kind_shares_counts(kind);
    has_sum |= mc_kind_is_coalesced(kind);
    fprintf(out, "\"function\": \"%s\"", mc_function_of(signature));
    if (kind < MC_KIND_SEND)
        fprintf(out, ", \"collective\": %" PRIu64, mc_call_number(call));
    if ((mc_kind_has_buffers(kind) && !is_variable) || has_sum)
        fprintf(out, ", \"count\": %" PRIu64, signature->count);
    if (has_sum)
        fprintf(out, ", \"checksum\": %d", signature->root);
    if (mc_kind_has_buffers(kind) && kind != MC_KIND_BATCH)
        fprintf(out, ", \"type\": \"%s\"", mc_type_name(signature->type));
    if (mc_op_of(signature) >= 0)
        fprintf(out, ", \"op\": \"%s\"", mc_op_name(mc_signature_op(signature)));
    if (mc_is_on_device(signature))
        fputs(", \"memory\": \"device\"", out);
    if (mc_peer_of(signature) >= 0)
        fprintf(out, ", \"peer\": %d", signature->root);
}

/* `awaited` is NULL once the call has ended. */
static void put_call(snapshot *shot, const mc_entry *entry, const mc_ranks *awaited) {
    FILE *out = shot->out;
    open_item(shot);
    put_signature(shot, &entry->signature, entry->call);
    if (entry->tag >= 0)
        fprintf(out, ", \"tag\": %d", entry->tag);
    if (entry->asynchronous)
        fputs(", \"asynchronous\": true", out);
    if (entry->is_sticky)
        fputs(", \"sticky\": true", out);
    int64_t start = wall_time(shot, entry->start);
    fprintf(out,
            ", \"input_bytes\": %" PRIu64 ", \"output_bytes\": %" PRIu64
            ", \"status\": \"%s\", \"start_ns\": %" PRId64,
            entry->input_bytes, entry->output_bytes,
            mc_status_name(awaited ? MC_PENDING : entry->status), start);
    if (awaited) {
        put_ranks(shot, "waiting_for", awaited);
    } else {
        int64_t end = wall_time(shot, entry->end);
        fprintf(out, ", \"end_ns\": %" PRId64, end > start ? end : start);
    }
    fputc('}', out);
}

static void put_pending(snapshot *shot, const mc_queue *queue) {
    const rt_list *requests = &queue->requests;
    int left = MAX_PENDING;
    for (const rt_list *at = requests->next; at != requests && left-- > 0; at = at->next) {
        mc_ranks awaited = {{0}};
        queue->ops->awaited(mc_request_at(at), &awaited);
        put_call(shot, &mc_request_at(at)->entry, &awaited);
    }
}

static void put_calls(snapshot *shot) {
    const mc_comm *comm = shot->comm;
    const mc_recorder *recorder = &comm->recorder;
    open_array(shot, "calls");
    for (size_t age = mc_min(recorder->ended, MC_RECORDED_CALLS); age > 0; age--)
        put_call(shot, &recorder->ring[(recorder->next + MC_RING_ENTRIES - age) % MC_RING_ENTRIES],
                 NULL);
    MC_EACH_QUEUE(queue, comm) {
        put_pending(shot, queue);
    }
    fputc(']', shot->out);
}

/* ---- Peers ---- */

/* Writes the peer's first recent call that differs from this rank's, or else the last in its
 * history. On one host, the newer half of that is safe to read while the peer runs, since it cannot
 * get that far ahead of this rank. All of a report is. */
static void put_journal(const snapshot *shot, const mc_journal *journal) {
    const mc_journal *own = mc_journal_of(shot->comm, shot->comm->rank);
    uint64_t completed = atomic_load(&journal->completed), posted = atomic_load(&journal->posted);
    /* The journal of a rank that has not joined yet is all zeros. */
    if (posted < MC_FIRST_CALL || completed < MC_FIRST_CALL)
        return;
    fprintf(shot->out, ", \"begun\": %" PRIu64 ", \"completed\": %" PRIu64, posted - MC_FIRST_CALL,
            completed - MC_FIRST_CALL);
    uint64_t own_posted = atomic_load(&own->posted);
    uint64_t end = posted - journal->history_lag;
    uint64_t newest = mc_max(own_posted, shot->comm->port ? end - MC_HISTORY / 2 : end);
    uint64_t call =
        newest - MC_FIRST_CALL > MC_HISTORY / 2 ? newest - MC_HISTORY / 2 : MC_FIRST_CALL;
    if (call >= end)
        return;
    while (call + 1 < end &&
           (call >= own_posted || mc_signature_equal(&journal->history[call % MC_HISTORY].signature,
                                                     &own->history[call % MC_HISTORY].signature)))
        call++;
    fputs(", \"call\": {", shot->out);
    put_signature(shot, &journal->history[call % MC_HISTORY].signature, call);
    fputc('}', shot->out);
}

static void put_peers(snapshot *shot) {
    static const char *const presences[] = {
        [MC_PRESENT] = "present", [MC_LEFT] = "left", [MC_DIED] = "died"};
    mc_comm *comm = shot->comm;
    open_array(shot, "peers");
    for (int rank = 0; rank < comm->size; rank++) {
        int64_t waited = comm->waits.for_rank[rank];
        bool is_known = waited || mc_is_local(comm, rank) || mc_port_find(comm->port, rank);
        if (rank == comm->rank || !is_known)
            continue;
        open_item(shot);
        fprintf(shot->out, "\"rank\": %d, \"state\": \"%s\", \"waited_ns\": %" PRId64, rank,
                presences[mc_presence_of(comm, rank)], waited);
        const mc_journal *journal = mc_journal_of(comm, rank);
        if (journal)
            put_journal(shot, journal);
        fputc('}', shot->out);
    }
    fputc(']', shot->out);
}

/* ---- The whole ---- */

static void put_identity(const snapshot *shot, const char *reason) {
    const mc_comm *comm = shot->comm;
    FILE *out = shot->out;
    char host[HOST_NAME_MAX + 1] = "";
    gethostname(host, sizeof host - 1);
    fprintf(out,
            "{\"format\": \"meshcomms-dump\", \"version\": %d, \"library\": \"%s\",\n"
            " \"reason\": \"%s\", \"time_ns\": %" PRId64 ",\n \"name\": ",
            FORMAT_VERSION, mc_version(), reason, shot->wall);
    rt_put_json_string(out, comm->name);
    fprintf(out, ", \"id\": \"%016" PRIx64 "\", \"rank\": %d, \"size\": %d,\n \"host\": ", comm->id,
            comm->rank, comm->size);
    rt_put_json_string(out, host);
    fprintf(out, ", \"pid\": %d, \"process\": \"%016" PRIx64 "\"", getpid(),
            comm->process->opened_tick);
    fprintf(out, ", \"waiting_threads\": %u", comm->waiters);
    const int *global_ranks = comm->observer->global_ranks;
    for (int rank = 0; global_ranks && rank < comm->size; rank++)
        fprintf(out, "%s%d", rank ? ", " : ",\n \"global_ranks\": [", global_ranks[rank]);
    if (global_ranks)
        fputc(']', out);
}

static void put_error(const snapshot *shot, const mc_error *error) {
    fprintf(shot->out, ",\n \"error\": {\"status\": \"%s\"", mc_status_name(error->status));
    put_ranks(shot, "culprits", &error->culprits);
    fputs(", \"message\": ", shot->out);
    rt_put_json_string(shot->out, error->text);
    fputc('}', shot->out);
}

static void put_counters(const snapshot *shot) {
    mc_counters counters = mc_counters_of(shot->comm);
    fprintf(shot->out,
            ",\n \"counters\": {\"calls\": %" PRIu64 ", \"collectives\": %" PRIu64
            ", \"failures\": %" PRIu64 ", \"input_bytes\": %" PRIu64 ", \"output_bytes\": %" PRIu64
            ", \"waited_ns\": %" PRId64 "}",
            counters.calls, counters.collectives, counters.failures, counters.input_bytes,
            counters.output_bytes, shot->comm->waits.total);
}

char *mc_snapshot(mc_comm *comm, const char *reason, size_t *bytes) {
    char *text = NULL;
    FILE *out = open_memstream(&text, bytes);
    if (!out)
        return NULL;
    snapshot shot = {.out = out, .comm = comm, .tick = mc_ticks(), .now = rt_monotonic()};
    struct timespec wall;
    clock_gettime(CLOCK_REALTIME, &wall);
    shot.wall = wall.tv_sec * INT64_C(1000000000) + wall.tv_nsec;
    put_identity(&shot, reason);
    if (mc_is_broken(comm))
        put_error(&shot, mc_fault_error(comm));
    put_counters(&shot);
    put_peers(&shot);
    put_calls(&shot);
    bool failed = fputs("}\n", out) < 0 || ferror(out);
    if (fclose(out) == 0 && !failed)
        return text;
    free(text);
    return NULL;
}
