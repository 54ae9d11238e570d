/* CMake links the libraries with --wrap for each name that a line here gives to WRAP, FALLIBLE,
 * ALLOCATOR or RELEASER. */
#include "injector.h"

#include <errno.h>
#include <execinfo.h>
#include <netdb.h>
#include <poll.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#define MAX_BLOCKS 4096

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static injection *armed;
static int current_step;
static const void *blocks[MAX_BLOCKS];
static size_t block_count;
static atomic_size_t mapped_bytes;
static atomic_bool hides_libraries;

void injector_arm(injection *plan) {
    pthread_mutex_lock(&lock);
    armed = plan;
    pthread_mutex_unlock(&lock);
}

void injector_enter_step(int step) {
    pthread_mutex_lock(&lock);
    current_step = step;
    pthread_mutex_unlock(&lock);
}

void injector_hide_libraries(void) {
    hides_libraries = true;
}

size_t injector_held_blocks(void) {
    pthread_mutex_lock(&lock);
    size_t count = block_count;
    pthread_mutex_unlock(&lock);
    return count;
}

size_t injector_mapped_bytes(void) {
    return mapped_bytes;
}

static bool is_same_site(const call_site *one, const call_site *other) {
    return one->address == other->address && one->step == other->step;
}

static bool visit(injection *plan, const call_site *here) {
    if (plan->has_fired)
        return plan->lasts && here->needs == plan->target.needs;
    call_site *site = plan->sites;
    while (site < plan->sites + plan->site_count && !is_same_site(site, here))
        site++;
    if (site == plan->sites + MAX_SITES)
        abort();
    if (site == plan->sites + plan->site_count)
        plan->sites[plan->site_count++] = *here;
    plan->has_fired = ++site->visits == plan->target.visits && is_same_site(site, &plan->target);
    if (plan->has_fired)
        plan->frame_count = backtrace(plan->frames, MAX_FRAMES);
    return plan->has_fired;
}

static bool must_fail(call_site here) {
    pthread_mutex_lock(&lock);
    here.step = current_step;
    bool fails = armed && visit(armed, &here);
    pthread_mutex_unlock(&lock);
    if (fails)
        errno = here.error;
    return fails;
}

static void *hold(void *block) {
    pthread_mutex_lock(&lock);
    if (block_count == MAX_BLOCKS)
        abort();
    if (block)
        blocks[block_count++] = block;
    pthread_mutex_unlock(&lock);
    return block;
}

/* The libraries also free blocks that the C library made for them. */
static void let_go(const void *block) {
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < block_count; i++)
        if (blocks[i] == block)
            blocks[i] = blocks[--block_count];
    pthread_mutex_unlock(&lock);
}

/* NOLINTBEGIN(bugprone-reserved-identifier,bugprone-macro-parentheses,cert-dcl*) */

#define FAILS(name, error, needs)                                                                  \
    must_fail((call_site){#name, __builtin_return_address(0), 0, error, needs, 0})

#define WRAP(name, type, parameters)                                                               \
    type __real_##name parameters;                                                                 \
    type __wrap_##name parameters;                                                                 \
    type __wrap_##name parameters

#define FALLIBLE(name, type, error, needs, parameters, arguments)                                  \
    WRAP(name, type, parameters) {                                                                 \
        return FAILS(name, error, needs) ? -1 : __real_##name arguments;                           \
    }

#define ALLOCATOR(name, error, needs, parameters, arguments)                                       \
    WRAP(name, void *, parameters) {                                                               \
        return FAILS(name, error, needs) ? NULL : hold(__real_##name arguments);                   \
    }

#define RELEASER(name)                                                                             \
    WRAP(name, void, (void *block)) {                                                              \
        let_go(block);                                                                             \
        __real_##name(block);                                                                      \
    }

/* clang-format off */
ALLOCATOR(malloc, ENOMEM, HEAP, (size_t n), (n))
ALLOCATOR(calloc, ENOMEM, HEAP, (size_t n, size_t m), (n, m))
ALLOCATOR(aligned_alloc, ENOMEM, HEAP, (size_t n, size_t m), (n, m))
ALLOCATOR(strdup, ENOMEM, HEAP, (char *s), (s))
ALLOCATOR(newlocale, ENOMEM, HEAP, (int i, char *s, void *p), (i, s, p))
ALLOCATOR(open_memstream, ENOMEM, HEAP, (void *p, void *q), (p, q))
ALLOCATOR(fopen, EMFILE, DESCRIPTORS, (char *s, char *t), (s, t))
RELEASER(free)
RELEASER(freeaddrinfo)
RELEASER(freeifaddrs)
RELEASER(freelocale)

FALLIBLE(accept4, int, EMFILE, DESCRIPTORS, (int fd, void *p, void *q, int i), (fd, p, q, i))
FALLIBLE(epoll_create1, int, EMFILE, DESCRIPTORS, (int i), (i))
FALLIBLE(eventfd, int, EMFILE, DESCRIPTORS, (unsigned u, int i), (u, i))
FALLIBLE(memfd_create, int, EMFILE, DESCRIPTORS, (char *s, unsigned u), (s, u))
FALLIBLE(open, int, EMFILE, DESCRIPTORS, (char *s, int i, mode_t mode), (s, i, mode))
FALLIBLE(openat, int, EMFILE, DESCRIPTORS, (int fd, char *s, int i, mode_t mode), (fd, s, i, mode))
FALLIBLE(socket, int, EMFILE, DESCRIPTORS, (int i, int j, int k), (i, j, k))
FALLIBLE(timerfd_create, int, EMFILE, DESCRIPTORS, (int i, int j), (i, j))

FALLIBLE(access, int, ENOMEM, NO_RESOURCE, (char *s, int i), (s, i))
FALLIBLE(bind, int, ENOMEM, NO_RESOURCE, (int fd, void *p, socklen_t n), (fd, p, n))
FALLIBLE(connect, int, ENOMEM, NO_RESOURCE, (int fd, void *p, socklen_t n), (fd, p, n))
FALLIBLE(fallocate, int, ENOSPC, NO_RESOURCE, (int fd, int i, off_t a, off_t b), (fd, i, a, b))
FALLIBLE(fcntl, int, ENOMEM, NO_RESOURCE, (int fd, int i, long a), (fd, i, a))
FALLIBLE(fstat, int, ENOMEM, NO_RESOURCE, (int fd, void *p), (fd, p))
FALLIBLE(ftruncate, int, ENOSPC, NO_RESOURCE, (int fd, off_t a), (fd, a))
FALLIBLE(getcpu, int, ENOSYS, NO_RESOURCE, (void *p, void *q), (p, q))
FALLIBLE(gethostname, int, EPERM, NO_RESOURCE, (char *s, size_t n), (s, n))
FALLIBLE(getpeername, int, ENOBUFS, NO_RESOURCE, (int fd, void *p, void *q), (fd, p, q))
FALLIBLE(getrandom, ssize_t, ENOSYS, NO_RESOURCE, (void *p, size_t n, unsigned u), (p, n, u))
FALLIBLE(getrlimit, int, EPERM, NO_RESOURCE, (int i, void *p), (i, p))
FALLIBLE(getsockname, int, ENOBUFS, NO_RESOURCE, (int fd, void *p, void *q), (fd, p, q))
FALLIBLE(getsockopt, int, ENOBUFS, NO_RESOURCE, (int fd, int i, int j, void *p, void *q), (fd, i, j, p, q))
FALLIBLE(ioctl, int, ENOMEM, NO_RESOURCE, (int fd, unsigned long u, void *p), (fd, u, p))
FALLIBLE(kill, int, EPERM, NO_RESOURCE, (pid_t pid, int i), (pid, i))
FALLIBLE(listen, int, ENOBUFS, NO_RESOURCE, (int fd, int i), (fd, i))
FALLIBLE(madvise, int, ENOMEM, NO_RESOURCE, (void *p, size_t n, int i), (p, n, i))
FALLIBLE(mkdir, int, ENOSPC, NO_RESOURCE, (char *s, mode_t mode), (s, mode))
FALLIBLE(msync, int, EPERM, NO_RESOURCE, (void *p, size_t n, int i), (p, n, i))
FALLIBLE(poll, int, ENOMEM, NO_RESOURCE, (void *p, nfds_t n, int i), (p, n, i))
FALLIBLE(ppoll, int, ENOMEM, NO_RESOURCE, (void *p, nfds_t n, void *q, void *r), (p, n, q, r))
FALLIBLE(process_vm_readv, ssize_t, ENOMEM, NO_RESOURCE, (pid_t pid, void *p, size_t n, void *q, size_t m, size_t u), (pid, p, n, q, m, u))
FALLIBLE(process_vm_writev, ssize_t, ENOMEM, NO_RESOURCE, (pid_t pid, void *p, size_t n, void *q, size_t m, size_t u), (pid, p, n, q, m, u))
FALLIBLE(read, ssize_t, ENOMEM, NO_RESOURCE, (int fd, void *p, size_t n), (fd, p, n))
FALLIBLE(recv, ssize_t, ENOMEM, NO_RESOURCE, (int fd, void *p, size_t n, int i), (fd, p, n, i))
FALLIBLE(recvmsg, ssize_t, ENOMEM, NO_RESOURCE, (int fd, void *p, int i), (fd, p, i))
FALLIBLE(renameat, int, ENOSPC, NO_RESOURCE, (int fd, char *s, int i, char *t), (fd, s, i, t))
FALLIBLE(sched_getaffinity, int, EINVAL, NO_RESOURCE, (pid_t pid, size_t n, void *p), (pid, n, p))
FALLIBLE(send, ssize_t, ENOBUFS, NO_RESOURCE, (int fd, void *p, size_t n, int i), (fd, p, n, i))
FALLIBLE(sendmsg, ssize_t, ENOBUFS, NO_RESOURCE, (int fd, void *p, int i), (fd, p, i))
FALLIBLE(setsockopt, int, ENOBUFS, NO_RESOURCE, (int fd, int i, int j, void *p, socklen_t n), (fd, i, j, p, n))
FALLIBLE(stat, int, ENOMEM, NO_RESOURCE, (char *s, void *p), (s, p))
FALLIBLE(sysinfo, int, EPERM, NO_RESOURCE, (void *p), (p))
FALLIBLE(unlinkat, int, ENOMEM, NO_RESOURCE, (int fd, char *s, int i), (fd, s, i))
FALLIBLE(write, ssize_t, ENOSPC, NO_RESOURCE, (int fd, void *p, size_t n), (fd, p, n))

FALLIBLE(clock_nanosleep, int, EINTR, NO_RESOURCE, (clockid_t id, int i, void *p, void *q), (id, i, p, q))
FALLIBLE(epoll_wait, int, EINTR, NO_RESOURCE, (int fd, void *p, int i, int j), (fd, p, i, j))
FALLIBLE(nanosleep, int, EINTR, NO_RESOURCE, (void *p, void *q), (p, q))
/* clang-format on */

WRAP(fclose, int, (FILE * file)) {
    let_go(file);
    return __real_fclose(file);
}

WRAP(realloc, void *, (void *block, size_t bytes)) {
    if (FAILS(realloc, ENOMEM, HEAP))
        return NULL;
    let_go(block);
    return hold(__real_realloc(block, bytes));
}

WRAP(reallocarray, void *, (void *block, size_t count, size_t bytes)) {
    if (FAILS(reallocarray, ENOMEM, HEAP))
        return NULL;
    let_go(block);
    return hold(__real_reallocarray(block, count, bytes));
}

WRAP(asprintf, int, (char **text, const char *format, ...)) {
    va_list arguments;
    va_start(arguments, format);
    int length = FAILS(asprintf, ENOMEM, HEAP) ? -1 : vasprintf(text, format, arguments);
    va_end(arguments);
    hold(length < 0 ? NULL : *text);
    return length;
}

WRAP(getcwd, char *, (char *buffer, size_t bytes)) {
    return FAILS(getcwd, ENOMEM, HEAP) ? NULL : __real_getcwd(buffer, bytes);
}

WRAP(tsearch, void *, (void *key, void *root, void *compare)) {
    return FAILS(tsearch, ENOMEM, HEAP) ? NULL : __real_tsearch(key, root, compare);
}

WRAP(getaddrinfo, int, (char *host, char *service, void *hints, void **found)) {
    if (FAILS(getaddrinfo, ENOMEM, HEAP))
        return EAI_MEMORY;
    int error = __real_getaddrinfo(host, service, hints, found);
    hold(error ? NULL : *found);
    return error;
}

WRAP(getifaddrs, int, (void **found)) {
    int result = FAILS(getifaddrs, EMFILE, DESCRIPTORS) ? -1 : __real_getifaddrs(found);
    hold(result ? NULL : *found);
    return result;
}

WRAP(pthread_create, int, (void *thread, void *attributes, void *run, void *argument)) {
    return FAILS(pthread_create, EAGAIN, THREADS)
               ? EAGAIN
               : __real_pthread_create(thread, attributes, run, argument);
}

WRAP(pthread_setname_np, int, (pthread_t thread, char *name)) {
    return FAILS(pthread_setname_np, EMFILE, DESCRIPTORS) ? EMFILE
                                                          : __real_pthread_setname_np(thread, name);
}

static size_t whole_pages(size_t bytes) {
    size_t page = (size_t)getpagesize();
    return (bytes + page - 1) / page * page;
}

WRAP(mmap, void *, (void *at, size_t bytes, int access, int flags, int fd, off_t offset)) {
    if (FAILS(mmap, ENOMEM, MAPPINGS))
        return MAP_FAILED;
    void *pages = __real_mmap(at, bytes, access, flags, fd, offset);
    if (pages != MAP_FAILED && !(flags & MAP_FIXED))
        mapped_bytes += whole_pages(bytes);
    return pages;
}

WRAP(munmap, int, (void *pages, size_t bytes)) {
    mapped_bytes -= whole_pages(bytes);
    return __real_munmap(pages, bytes);
}

/* Only adding a descriptor allocates. */
WRAP(epoll_ctl, int, (int epoll, int operation, int fd, void *event)) {
    return operation == EPOLL_CTL_ADD && FAILS(epoll_ctl, ENOMEM, NO_RESOURCE)
               ? -1
               : __real_epoll_ctl(epoll, operation, fd, event);
}

/* A futex call is left alone: waking cannot fail, and a wait may return early anyway. */
WRAP(syscall, long, (long number, long a, long b, long c, long d, long e, long f)) {
    bool fails = number == SYS_pidfd_open
                     ? FAILS(pidfd_open, EMFILE, DESCRIPTORS)
                     : number != SYS_futex && FAILS(syscall, ENOSYS, NO_RESOURCE);
    return fails ? -1 : __real_syscall(number, a, b, c, d, e, f);
}

/* These fail for real, so that dlerror has something to say. */
WRAP(dlopen, void *, (char *name, int flags)) {
    bool fails = hides_libraries || FAILS(dlopen, ENOENT, NO_RESOURCE);
    return __real_dlopen(fails ? "libabsent.so" : name, flags);
}

WRAP(dlsym, void *, (void *library, char *name)) {
    return __real_dlsym(library, FAILS(dlsym, ENOENT, NO_RESOURCE) ? "absent" : name);
}

WRAP(dlvsym, void *, (void *library, char *name, char *version)) {
    return __real_dlvsym(library, FAILS(dlvsym, ENOENT, NO_RESOURCE) ? "absent" : name, version);
}

/* NOLINTEND(bugprone-reserved-identifier,bugprone-macro-parentheses,cert-dcl*) */
