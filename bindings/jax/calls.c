/* The calls that XLA makes. A communicator's handle is an mc_comm that meshcomms.jax has made. */
#include "abi.h"

#include <meshcomms/comms.h>

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

/* ---- Constants ---- */

/* Zero is the value of every unused constant, so these are offset. */
#define KNOWN 0x100
#define COMPLEX 0x200
#define VALUE_MASK 0xff

EXPORT const abi_handle MPIABI_COMM_WORLD = 1;
EXPORT const abi_handle MPIABI_SUM = KNOWN | MC_SUM, MPIABI_PROD = KNOWN | MC_PROD,
                        MPIABI_MIN = KNOWN | MC_MIN, MPIABI_MAX = KNOWN | MC_MAX;
EXPORT const abi_handle MPIABI_BYTE = KNOWN | MC_UINT8, MPIABI_INT8_T = KNOWN | MC_INT8,
                        MPIABI_UINT8_T = KNOWN | MC_UINT8, MPIABI_INT16_T = KNOWN | MC_INT16,
                        MPIABI_UINT16_T = KNOWN | MC_UINT16, MPIABI_INT32_T = KNOWN | MC_INT32,
                        MPIABI_UINT32_T = KNOWN | MC_UINT32, MPIABI_INT64_T = KNOWN | MC_INT64,
                        MPIABI_UINT64_T = KNOWN | MC_UINT64, MPIABI_FLOAT = KNOWN | MC_FLOAT32,
                        MPIABI_DOUBLE = KNOWN | MC_FLOAT64,
                        MPIABI_C_COMPLEX = KNOWN | COMPLEX | MC_FLOAT32,
                        MPIABI_C_DOUBLE_COMPLEX = KNOWN | COMPLEX | MC_FLOAT64;

/* ---- Groups ---- */

typedef struct group {
    mc_comm *comm;
    int rank, size;
    struct group *next;
} group;

/* Calls hold this for reading, so that the communicators can be destroyed once it has ended. */
static pthread_rwlock_t life = PTHREAD_RWLOCK_INITIALIZER;
static bool has_ended;

/* XLA keeps its handles until the process ends, so no group is ever freed. The newest is first. */
static _Atomic(group *) groups;
static _Atomic(group *) offered; /* for the next MPI_Comm_split */
static group *world;

static group *group_of(abi_handle comm) {
    return comm == MPIABI_COMM_WORLD ? world : (group *)comm; // NOLINT(performance-no-int-to-ptr)
}

/* For meshcomms.jax, one call at a time. The first communicator has all processes, and is the
 * parent of the others. Each of those is what XLA gets from its next split. */
EXPORT int meshcomms_jax_offer(mc_comm *comm);
int meshcomms_jax_offer(mc_comm *comm) {
    group *made = malloc(sizeof *made);
    if (!made)
        return abi_refuse("out of memory");
    *made = (group){comm, mc_rank(comm), mc_size(comm), groups};
    groups = made;
    if (world)
        offered = made;
    else
        world = made;
    return ABI_SUCCESS;
}

/* ---- Errors ---- */

#define MAX_ERROR_BYTES 1024 /* the room that callers of MPI_Error_string have */

static _Thread_local char last_error[MAX_ERROR_BYTES];

int abi_refuse(const char *reason) {
    snprintf(last_error, sizeof last_error, "meshcomms: %s", reason);
    return ABI_FAILURE;
}

/* A group numbers its ranks by itself, so this adds which processes the culprits are. */
static void describe_failure(const group *in) {
    enum {
        MAX_NAMED = 16
    };
    int culprits[MAX_NAMED];
    abi_refuse(mc_last_error());
    size_t count = mc_last_culprits(culprits, MAX_NAMED);
    for (size_t i = 0; i < count && i < MAX_NAMED; i++) {
        int process = mc_parent_rank(in->comm, culprits[i]);
        size_t used = strlen(last_error);
        if (process != culprits[i])
            snprintf(last_error + used, sizeof last_error - used, " [its rank %d is process %d]",
                     culprits[i], process);
    }
}

/* XLA drops the rest of the program, so peers in this process's other groups must not wait. */
static void abort_groups(void) {
    for (group *each = groups; each; each = each->next)
        mc_comm_abort(each->comm, last_error + strlen("meshcomms: "));
}

/* After a success, `leave` must follow. */
static int enter(const group *in) {
    if (!in)
        return abi_refuse("XLA uses a group of processes that meshcomms.jax did not find in the "
                          "program: this release of jax is not supported");
    if (pthread_rwlock_rdlock(&life) != 0)
        return abi_refuse("too many calls at once");
    if (!has_ended)
        return ABI_SUCCESS;
    pthread_rwlock_unlock(&life);
    return abi_refuse("the process is ending");
}

static int leave(const group *in, mc_status status) {
    if (status != MC_OK) {
        describe_failure(in);
        abort_groups();
    }
    pthread_rwlock_unlock(&life);
    return status == MC_OK ? ABI_SUCCESS : ABI_FAILURE;
}

/* Declares a function of the ABI and starts its definition. */
#define CALL(name, ...)                                                                            \
    EXPORT int MPIABI_##name(__VA_ARGS__);                                                         \
    int MPIABI_##name(__VA_ARGS__)

CALL(Error_string, int code, char *text, int *length) {
    *length = snprintf(text, MAX_ERROR_BYTES, "%s", code == ABI_SUCCESS ? "" : last_error);
    return ABI_SUCCESS;
}

/* ---- Life ---- */

CALL(Init_thread, const int *argc, char **const *argv, int required, int *provided) {
    (void)argc;
    (void)argv;
    *provided = required;
    return world ? ABI_SUCCESS : abi_refuse("call meshcomms.jax.initialize() first");
}

CALL(Finalize, void) {
    pthread_rwlock_wrlock(&life);
    has_ended = true;
    pthread_rwlock_unlock(&life);
    return ABI_SUCCESS;
}

/* XLA makes communicators only on the main thread. Here any thread may. */
CALL(Is_thread_main, int *flag) {
    *flag = 1;
    return ABI_SUCCESS;
}

/* Only a group's members call this, and they give no more than its first device and their own
 * place. That does not say who the members are, so meshcomms.jax offers each group beforehand.
 * XLA ignores a failure here, and learns of it from the group's first call. */
CALL(Comm_split, abi_handle parent, int first_device, int rank, abi_handle *comm) {
    (void)parent;
    (void)first_device;
    group *taken = atomic_exchange(&offered, NULL);
    *comm = taken && taken->rank == rank ? (abi_handle)taken : 0;
    return *comm ? ABI_SUCCESS : enter(NULL);
}

CALL(Comm_rank, abi_handle comm, int *rank) {
    const group *in = group_of(comm);
    *rank = in ? in->rank : -1; /* no peer's rank, so that XLA takes no message for a local copy */
    return in ? ABI_SUCCESS : enter(NULL);
}

CALL(Comm_size, abi_handle comm, int *size) {
    const group *in = group_of(comm);
    *size = in ? in->size : 1;
    return in ? ABI_SUCCESS : enter(NULL);
}

CALL(Comm_free, abi_handle *comm) {
    *comm = 0;
    return ABI_SUCCESS;
}

/* ---- Collectives ---- */

typedef struct elements {
    size_t count;
    mc_type type;
    mc_op op;
} elements;

/* A complex number counts as two floats. Calls that reduce nothing pass MPIABI_SUM. */
static int read_elements(int count, abi_handle type, abi_handle op, elements *out) {
    if (count < 0)
        return abi_refuse("XLA cannot pass a count of 2^31 or more");
    if (!(type & KNOWN) || !(op & KNOWN))
        return abi_refuse("the type or the operator is not supported");
    if ((type & COMPLEX) && op != MPIABI_SUM)
        return abi_refuse("complex numbers can only be summed across processes");
    *out = (elements){(size_t)count * (type & COMPLEX ? 2 : 1), (mc_type)(type & VALUE_MASK),
                      (mc_op)(op & VALUE_MASK)};
    return ABI_SUCCESS;
}

#define HUGE_PAGE_BYTES ((size_t)2 << 20)

/* XLA maps a long output anew for each run, and small pages' faults would take longer than the
 * collective. NumPy asks for huge pages in the same way. It is only advice, so a failure is fine.
 */
static void advise_huge_pages(void *output, const elements *data, int blocks) {
    size_t bytes = data->count * mc_type_size(data->type) * (size_t)blocks;
    size_t skipped = -(uintptr_t)output % HUGE_PAGE_BYTES;
    if (bytes >= 2 * HUGE_PAGE_BYTES)
        madvise((char *)output + skipped, (bytes - skipped) & ~(HUGE_PAGE_BYTES - 1),
                MADV_HUGEPAGE);
}

CALL(Allreduce, const void *from, void *to, int count, abi_handle type, abi_handle op,
     abi_handle comm) {
    const group *in = group_of(comm);
    elements data;
    if (read_elements(count, type, op, &data) || enter(in))
        return ABI_FAILURE;
    advise_huge_pages(to, &data, 1);
    return leave(in, mc_all_reduce(in->comm, from, to, data.count, data.type, data.op, NULL));
}

CALL(Allgather, const void *from, int count, abi_handle type, void *to, int to_count,
     abi_handle to_type, abi_handle comm) {
    const group *in = group_of(comm);
    elements data;
    if (to_count != count || to_type != type)
        return abi_refuse("MPI_Allgather needs the same count and type on both sides");
    if (read_elements(count, type, MPIABI_SUM, &data) || enter(in))
        return ABI_FAILURE;
    advise_huge_pages(to, &data, in->size);
    return leave(in, mc_all_gather(in->comm, from, to, data.count, data.type, NULL));
}

CALL(Reduce_scatter, const void *from, void *to, const int *counts, abi_handle type, abi_handle op,
     abi_handle comm) {
    const group *in = group_of(comm);
    elements data;
    for (int rank = 1; in && rank < in->size; rank++)
        if (counts[rank] != counts[0])
            return abi_refuse("MPI_Reduce_scatter needs the same count for every rank");
    if (read_elements(counts[0], type, op, &data) || enter(in))
        return ABI_FAILURE;
    advise_huge_pages(to, &data, 1);
    return leave(in, mc_reduce_scatter(in->comm, from, to, data.count, data.type, data.op, NULL));
}

/* ---- Messages ----
 *
 * For a permutation, XLA starts a receive and a send, and waits for each in turn on that thread.
 * If one fails, it abandons the other with its buffer. So both run as one batch in the first wait.
 */

#define MAX_DEFERRED 2

static _Thread_local struct {
    const group *in;
    size_t count;
    mc_message messages[MAX_DEFERRED];
} deferred;

static int defer(mc_direction direction, const void *buffer, int count, abi_handle type, int peer,
                 int tag, abi_handle comm) {
    const group *in = group_of(comm);
    size_t earlier = deferred.count;
    elements data;
    deferred.count = 0;
    if (read_elements(count, type, MPIABI_SUM, &data))
        return ABI_FAILURE;
    if (earlier == MAX_DEFERRED || (earlier && deferred.in != in))
        return abi_refuse("only two messages, of one group, can be pending");
    if (direction == MC_RECV)
        advise_huge_pages((void *)buffer, &data, 1);
    deferred.in = in;
    deferred.messages[earlier] =
        (mc_message){direction, data.type, (void *)buffer, data.count, peer, tag, NULL};
    deferred.count = earlier + 1;
    return ABI_SUCCESS;
}

static int run_deferred(void) {
    size_t count = deferred.count;
    deferred.count = 0;
    if (!count)
        return ABI_SUCCESS;
    if (enter(deferred.in))
        return ABI_FAILURE;
    return leave(deferred.in, mc_batch(deferred.in->comm, deferred.messages, count, NULL));
}

CALL(Isend, const void *from, int count, abi_handle type, int peer, int tag, abi_handle comm,
     abi_handle *request) {
    *request = 0;
    return defer(MC_SEND, from, count, type, peer, tag, comm);
}

CALL(Irecv, void *to, int count, abi_handle type, int peer, int tag, abi_handle comm,
     abi_handle *request) {
    *request = 0;
    return defer(MC_RECV, to, count, type, peer, tag, comm);
}

CALL(Wait, abi_handle *request, void *ignored_status) {
    (void)ignored_status;
    *request = 0;
    return run_deferred();
}

/* XLA makes its all-to-all out of these. */
CALL(Sendrecv, const void *from, int from_count, abi_handle from_type, int destination,
     int send_tag, void *to, int to_count, abi_handle to_type, int source, int receive_tag,
     abi_handle comm, void *ignored_status) {
    (void)ignored_status;
    if (defer(MC_RECV, to, to_count, to_type, source, receive_tag, comm) ||
        defer(MC_SEND, from, from_count, from_type, destination, send_tag, comm))
        return ABI_FAILURE;
    return run_deferred();
}
