#include "base/log.h"

#include <rt/system.h>

#include <errno.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#define LINE_BYTES 1024

static pthread_mutex_t sink_lock = PTHREAD_MUTEX_INITIALIZER;
static rt_log_sink user_sink;
static void *user_context;
static _Atomic int threshold = RT_LOG_WARN;
static _Thread_local bool inside_sink;

static void reset_in_child(void) {
    pthread_mutex_init(&sink_lock, NULL);
}

RT_ON_FORK(reset_in_child)

void rt_log_set_level(rt_log_level level) {
    atomic_store_explicit(&threshold, (int)level, memory_order_relaxed);
}

void rt_set_log_sink(rt_log_sink sink, void *context) {
    pthread_mutex_lock(&sink_lock);
    user_sink = sink;
    user_context = context;
    pthread_mutex_unlock(&sink_lock);
}

/* Standard error may be a closed pipe or a full file, and a log line must not end the program. */
static void write_without_signals(const char *text, size_t bytes) {
    sigset_t fatal, previous;
    sigemptyset(&fatal);
    sigaddset(&fatal, SIGPIPE);
    sigaddset(&fatal, SIGXFSZ);
    pthread_sigmask(SIG_BLOCK, &fatal, &previous);
    if (write(STDERR_FILENO, text, bytes) < 0 && (errno == EPIPE || errno == EFBIG))
        sigtimedwait(&fatal, NULL, &(struct timespec){0});
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
}

static void print_line(rt_log_level level, const char *line) {
    static const char *const names[] = {"", "error", "warning", "info", "debug"};
    char text[LINE_BYTES + 64];
    int bytes = snprintf(text, sizeof text, "meshcomms[%d] %s: %s\n", getpid(), names[level], line);
    write_without_signals(text, (size_t)bytes);
}

static void escape(const char *text, char line[LINE_BYTES]) {
    size_t used = 0;
    for (; *text && used + sizeof "\\x00" <= LINE_BYTES; text++) {
        unsigned char byte = (unsigned char)*text;
        if (byte < ' ' || byte == 0x7f)
            used += (size_t)snprintf(line + used, LINE_BYTES - used, "\\x%02x", byte);
        else
            line[used++] = *text;
    }
    line[used] = '\0';
}

void rt_log(rt_log_level level, const char *format, ...) {
    if (level <= RT_LOG_OFF ||
        (int)level > atomic_load_explicit(&threshold, memory_order_relaxed) || inside_sink)
        return;
    int saved_errno = errno;
    char text[LINE_BYTES], line[LINE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    escape(text, line);

    pthread_mutex_lock(&sink_lock);
    inside_sink = true;
    if (user_sink)
        user_sink(user_context, level, line);
    else
        print_line(level, line);
    inside_sink = false;
    pthread_mutex_unlock(&sink_lock);
    errno = saved_errno;
}
