/* Errors, the log, the clock and option structs: written once, for every meshcomms library.
 * Headers in this folder are not installed, and promise nothing from one version to the next. */
#ifndef RT_BASE_H
#define RT_BASE_H

#include <meshcomms/transport.h>

#include <stdarg.h>
#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

#define RT_PRINTF(format_index, first_argument)                                                    \
    __attribute__((format(printf, format_index, first_argument)))

#define RT_ERROR_BYTES 768

/* Sets this thread's last error and returns `status`. An argument may be rt_last_error() itself. */
rt_status rt_fail(rt_status status, const char *format, ...) RT_PRINTF(2, 3) __attribute__((cold));
rt_status rt_vfail(rt_status status, const char *format, va_list arguments) RT_PRINTF(2, 0);

/* Likewise for a failed system call: appends the text of `error`, and picks the status from it. */
rt_status rt_fail_errno(int error, const char *format, ...) RT_PRINTF(2, 3) __attribute__((cold));

/* Whether this process has run short of something, so that no peer is to blame. */
static inline bool rt_is_shortage(rt_status status) {
    return status == RT_OUT_OF_MEMORY || status == RT_SYSTEM_ERROR;
}

/* Control characters are escaped, so that a user's text cannot forge a line. */
void rt_log(rt_log_level level, const char *format, ...) RT_PRINTF(2, 3);

/* Nanoseconds on this process's clock, which all deadlines use. A suspension of the process counts
 * as a quarter of a second at most, so a job that is stopped and resumed as a whole goes on. */
#define RT_NEVER INT64_MAX
int64_t rt_now(void);

/* rt_monotonic is the system's monotonic clock, which the processes of a host share. rt_paused is
 * how far that is ahead of rt_now. */
int64_t rt_monotonic(void);
int64_t rt_paused(void);

/* The time `seconds` from now, or RT_NEVER if that is too far off to represent. */
int64_t rt_deadline(double seconds);

/* Copies a caller's option struct, which starts with its size, into `known`, zeroing what the
 * caller lacks. NULL gives all zeros. Refuses a bad size or an unknown non-zero tail, naming
 * `what`. */
rt_status rt_copy_options(const void *given, void *known, size_t known_size, const char *what);

rt_status rt_random(void *buffer, size_t bytes);

/* Tells the processor that this is a spin loop. */
static inline void rt_relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

#ifdef __cplusplus
}
#endif

#endif
