/* Checks of the caller's arguments. Each names the call and the argument at fault. */
#ifndef MC_API_CALLS_ARGUMENTS_H
#define MC_API_CALLS_ARGUMENTS_H

#include "core/fault.h"
#include "leaves/gpu/place.h"
#include "leaves/types/types.h"

/* A call whose arguments are being checked. Only the first refusal is kept, and later checks do
 * nothing, so a function can run them all and test the status once. */
typedef struct mc_checks {
    mc_status status;
    mc_comm *comm;
    const char *function;
    const mc_call *call; /* never NULL */
    mc_type type;
    mc_call options;
} mc_checks;

/* Puts the function and the communicator before this thread's last error. */
static inline mc_status mc_fail_in(const mc_comm *comm, mc_status status, const char *function) {
    return mc_fail(status, "%s on \"%s\": %s", function, comm->name, rt_last_error());
}

void mc_explain_refusal(const mc_checks *checks, const char *format, ...) RT_PRINTF(2, 3)
    __attribute__((cold));

/* A macro, so that the compiler and the analyzer see that a refused call goes no further. */
#define mc_refuse(checks, ...)                                                                     \
    do {                                                                                           \
        if (mc_passed(checks)) {                                                                   \
            mc_explain_refusal(checks, __VA_ARGS__);                                               \
            (checks)->status = MC_INVALID_ARGUMENT;                                                \
        }                                                                                          \
    } while (0)

/* They differ for device memory: the first refuses it, the second accepts it, and the third sets
 * the status to MC_PENDING. */
typedef void (*mc_options_check)(mc_checks *checks, const mc_call *call);
void mc_check_host_options(mc_checks *checks, const mc_call *call);
void mc_check_any_options(mc_checks *checks, const mc_call *call);
void mc_check_options_or_divert(mc_checks *checks, const mc_call *call);

static inline bool mc_passed(const mc_checks *checks) {
    return __builtin_expect(checks->status == MC_OK, 1);
}

static inline bool mc_check_begin_with(mc_checks *checks, mc_comm *comm, const char *function,
                                       const mc_call *call, mc_options_check check_options) {
    static const mc_call defaults = {.size = sizeof defaults};
    checks->comm = comm;
    checks->function = function;
    checks->call = &defaults;
    checks->status = mc_comm_check(comm, function);
    if (call && mc_passed(checks))
        check_options(checks, call);
    return mc_passed(checks);
}

/* For a call that takes only host memory. */
static inline bool mc_check_begin(mc_checks *checks, mc_comm *comm, const char *function,
                                  const mc_call *call) {
    return mc_check_begin_with(checks, comm, function, call, mc_check_host_options);
}

static inline bool mc_check_begin_any(mc_checks *checks, mc_comm *comm, const char *function,
                                      const mc_call *call) {
    return mc_check_begin_with(checks, comm, function, call, mc_check_any_options);
}

/* A device call leaves the fast path through the same branch as a refused call, so it adds no test
 * there. This tells the two apart, and resumes the checks for a device call. */
static inline bool mc_was_diverted(mc_checks *checks) {
    if (checks->status != MC_PENDING)
        return false;
    checks->status = MC_OK;
    return true;
}

static inline void mc_check_unrecorded(mc_checks *checks) {
    if (checks->call->persistent)
        mc_refuse(checks, "only a collective can be persistent");
}

static inline void mc_check_type(mc_checks *checks, mc_type type) {
    checks->type = mc_type_known(type) ? type : MC_UINT8;
    if (!mc_type_known(type))
        mc_refuse(checks, "type %d is not an mc_type", (int)type);
}

/* The bytes of `blocks` times `count` elements. */
static inline size_t mc_check_count(mc_checks *checks, const char *name, size_t count, int blocks) {
    size_t bytes;
    if (__builtin_mul_overflow(count, (size_t)blocks << mc_types[checks->type].size_log2, &bytes) ||
        bytes > PTRDIFF_MAX) {
        mc_refuse(checks, "%s %zu of %s overflows the address space", name, count,
                  mc_type_name(checks->type));
        return 0;
    }
    return bytes;
}

static inline void mc_check_buffer(mc_checks *checks, const char *name, const void *buffer,
                                   size_t bytes) {
    if (bytes && !buffer)
        mc_refuse(checks, "%s is NULL, but the buffer must hold %zu bytes", name, bytes);
    else if (bytes > UINTPTR_MAX - (uintptr_t)buffer)
        mc_refuse(checks, "the count overflows the address space from %s", name);
    else if (mc_may_look_up() && bytes && checks->call->memory == MC_MEMORY_HOST &&
             mc_look_up_device_memory(buffer))
        mc_refuse(checks, "%s (%p) " MC_NOT_HOST_MEMORY, name, buffer);
}

static inline void mc_check_rank(mc_checks *checks, const char *name, int rank) {
    if (rank < 0 || rank >= checks->comm->size)
        mc_refuse(checks, "%s %d is not a rank (0 to %d)", name, rank, checks->comm->size - 1);
}

/* Bytes that a call reads or writes. */
typedef struct mc_region {
    uintptr_t start;
    size_t bytes;
    bool written;
    size_t index; /* the caller's, for its message */
} mc_region;

/* Finds a written region that overlaps another. It reorders `regions`. */
bool mc_find_overlap(mc_region *regions, size_t count, mc_region *first, mc_region *second);

#endif
