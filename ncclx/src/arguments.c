/* Checks of a call's arguments. */
#include "steps.h"

#include <ncclx/local.h>

bool ncclx_require(ncclx_call *call, bool condition, const char *format, ...) {
    if (condition || !ncclx_ok(call))
        return ncclx_ok(call);
    va_list arguments;
    va_start(arguments, format);
    call->result = ncclx_vfail(call->name, ncclxCauseArgument, format, arguments);
    va_end(arguments);
    return false;
}

ncclx_type ncclx_type_of(ncclx_call *call, ncclDataType_t datatype) {
    static const int nccl_types[] = {NCCLX_EACH_TYPE(NCCLX_NCCL_TYPE)};
    for (size_t type = 0; type < sizeof nccl_types / sizeof *nccl_types; type++)
        if (nccl_types[type] == (int)datatype && nccl_types[type] != NCCLX_NOT_IN_NCCL)
            return (ncclx_type)type;
    ncclx_require(call, false, "%d is not a datatype", (int)datatype);
    return NCCLX_UINT8;
}

size_t ncclx_times(ncclx_call *call, const char *what, size_t count, size_t each) {
    size_t product;
    bool fits = !__builtin_mul_overflow(count, each, &product) && product <= NCCLX_MAX_BYTES;
    ncclx_require(call, fits, "%s would take %zu times %zu bytes, past the maximum of 2^44", what,
                  count, each);
    return fits ? product : 0;
}

/* NULL for memory that the call's device can use. */
static const char *buffer_problem(const ncclx_call *call, const void *address) {
    int device = ncclx_ok(call) ? ncclx_locate(address) : call->device;
    if (device == call->device || device == NCCLX_MANAGED)
        return NULL;
    return device == NCCLX_ON_HOST ? "host memory" : "another device's memory";
}

bool ncclx_check_buffer(ncclx_call *call, const char *what, const void *buffer, size_t bytes) {
    if (bytes == 0)
        return ncclx_ok(call);
    const char *complaint = buffer ? buffer_problem(call, buffer) : "NULL";
    return ncclx_require(call, !complaint, "%s is %s, but must be memory of device %d", what,
                         complaint, call->device);
}

ncclx_buffer ncclx_input(ncclx_call *call, const char *name, const void *start, size_t count,
                         size_t size) {
    size_t bytes = ncclx_times(call, name, count, size);
    ncclx_check_buffer(call, name, start, bytes);
    ncclx_require(call, bytes == 0 || (uintptr_t)start % size == 0,
                  "%s is not aligned to its elements of %zu bytes", name, size);
    return (ncclx_buffer){name, start, bytes};
}

ncclx_buffer ncclx_output(ncclx_call *call, const char *name, void *start, size_t count,
                          size_t size) {
    ncclx_buffer buffer = ncclx_input(call, name, start, count, size);
    if (ncclx_ok(call) && buffer.bytes > 0)
        ncclx_require(call, !buffer_problem(call, (char *)start + buffer.bytes - 1),
                      "%s is shorter than the %zu bytes that this call may write", name,
                      buffer.bytes);
    return buffer;
}

bool ncclx_require_apart(ncclx_call *call, ncclx_buffer a, ncclx_buffer b) {
    return ncclx_require(call, !ncclx_overlap(a, b), "%s and %s overlap", a.name, b.name);
}
