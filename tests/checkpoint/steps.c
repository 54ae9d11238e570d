/* The library finds these before the C library's. */
#undef _FORTIFY_SOURCE
#include "steps.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

int (*before_step)(const char *step, const char *name);
const char *cached_as_missing;
bool caches_lengths, only_appends;
__thread size_t bytes_read;

static bool ends_with(const char *text, const char *end) {
    return strlen(text) >= strlen(end) && strcmp(strchr(text, '\0') - strlen(end), end) == 0;
}

static bool seems_missing(const char *path) {
    bool is_missing = cached_as_missing && ends_with(path, cached_as_missing);
    errno = is_missing ? ENOENT : errno;
    return is_missing;
}

static bool fails(const char *step, const char *path) {
    const char *slash = strrchr(path, '/');
    int error = before_step ? before_step(step, slash ? slash + 1 : path) : 0;
    errno = error ? error : errno;
    return error != 0;
}

static bool fails_on(const char *step, int fd) {
    char link[32], path[PATH_MAX] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    return before_step && readlink(link, path, sizeof path - 1) > 0 && fails(step, path);
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): glibc's are reserved */

int mkdir(const char *path, mode_t mode) {
    bool is_new = access(path, F_OK) != 0;
    return is_new && fails("mkdir", path) ? -1 : (int)syscall(SYS_mkdirat, AT_FDCWD, path, mode);
}

int openat(int folder, const char *name, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    mode_t mode = flags & O_CREAT ? va_arg(rest, mode_t) : 0;
    va_end(rest);
    return (flags & O_CREAT ? fails("create", name) : seems_missing(name))
               ? -1
               : (int)syscall(SYS_openat, folder, name, flags, mode);
}

int fstatat(int folder, const char *name, struct stat *facts, int flags) {
    int result =
        seems_missing(name) ? -1 : (int)syscall(SYS_newfstatat, folder, name, facts, flags);
    if (result == 0 && caches_lengths && ends_with(name, ".safetensors"))
        facts->st_size = 0;
    return result;
}

int statx(int folder, const char *name, int flags, unsigned mask, struct statx *facts) {
    if (cached_as_missing && flags & AT_STATX_FORCE_SYNC)
        cached_as_missing = NULL;
    return (int)syscall(SYS_statx, folder, name, flags, mask, facts);
}

ssize_t pwrite(int fd, const void *data, size_t bytes, off_t offset) {
    if (only_appends && offset != lseek(fd, 0, SEEK_END)) {
        errno = EINVAL;
        return -1;
    }
    return fails_on("write", fd) ? -1 : syscall(SYS_pwrite64, fd, data, bytes, offset);
}

ssize_t pread(int fd, void *data, size_t bytes, off_t offset) {
    ssize_t got = syscall(SYS_pread64, fd, data, bytes, offset);
    bytes_read += got > 0 ? (size_t)got : 0;
    return got;
}

int fsync(int fd) {
    return fails_on("sync", fd) ? -1 : (int)syscall(SYS_fsync, fd);
}

int renameat(int from_folder, const char *from, int to_folder, const char *to) {
    return fails("rename", to) ? -1
                               : (int)syscall(SYS_renameat2, from_folder, from, to_folder, to, 0);
}

int unlinkat(int folder, const char *name, int flags) {
    return fails("unlink", name) ? -1 : (int)syscall(SYS_unlinkat, folder, name, flags);
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
