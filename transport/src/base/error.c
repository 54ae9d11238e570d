#include <rt/base.h>

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local char last_error[RT_ERROR_BYTES];

const char *rt_last_error(void) {
    return last_error;
}

const char *rt_status_name(rt_status status) {
    static const char *const names[] = {
        [RT_OK] = "RT_OK",
        [RT_PENDING] = "RT_PENDING",
        [RT_INVALID_ARGUMENT] = "RT_INVALID_ARGUMENT",
        [RT_NOT_SUPPORTED] = "RT_NOT_SUPPORTED",
        [RT_OUT_OF_MEMORY] = "RT_OUT_OF_MEMORY",
        [RT_SYSTEM_ERROR] = "RT_SYSTEM_ERROR",
        [RT_TIMEOUT] = "RT_TIMEOUT",
        [RT_ABORTED] = "RT_ABORTED",
        [RT_PEER_FAILED] = "RT_PEER_FAILED",
        [RT_MISMATCH] = "RT_MISMATCH",
        [RT_TRUNCATED] = "RT_TRUNCATED",
        [RT_OUT_OF_RANGE] = "RT_OUT_OF_RANGE",
        [RT_ACCESS_DENIED] = "RT_ACCESS_DENIED",
    };
    return (size_t)status < sizeof names / sizeof *names ? names[status] : "unknown";
}

rt_status rt_vfail(rt_status status, const char *format, va_list arguments) {
    char text[RT_ERROR_BYTES]; /* an argument may be last_error itself */
    vsnprintf(text, sizeof text, format, arguments);
    memcpy(last_error, text, strlen(text) + 1);
    return status;
}

rt_status rt_fail(rt_status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    rt_vfail(status, format, arguments);
    va_end(arguments);
    return status;
}

static const char *hint_for(int error) {
    switch (error) {
    case EMFILE:
    case ETOOMANYREFS:
        return " (raise the limit with `ulimit -n`)";
    case EFBIG:
        return " (raise the limit with `ulimit -f`)";
    default:
        return "";
    }
}

rt_status rt_fail_errno(int error, const char *format, ...) {
    char text[RT_ERROR_BYTES], reason[128];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    rt_status status = error == ENOMEM || error == ENOSPC ? RT_OUT_OF_MEMORY : RT_SYSTEM_ERROR;
    return rt_fail(status, "%s: %s%s", text, strerror_r(error, reason, sizeof reason),
                   hint_for(error));
}
