#include "apps/checkpoint/files.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <meshcomms/checkpoint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* ---- Errors ---- */

mc_strbuf mc_file_str(const mc_folder *folder, const char *name) {
    char path[2 * PATH_MAX];
    size_t length = strlen(folder->path);
    bool needs_slash = name && length && folder->path[length - 1] != '/';
    snprintf(path, sizeof path, "%s%s%s", folder->path, needs_slash ? "/" : "", name ? name : "");
    return mc_quote(*path ? path : ".");
}

mc_status mc_fail_on_file(const char *verb, const mc_folder *folder, const char *name) {
    char buffer[128];
    const char *reason = strerror_r(errno, buffer, sizeof buffer);
    return mc_fail(MC_SYSTEM_ERROR, "cannot %s %s: %s", verb, mc_file_str(folder, name).text,
                   reason);
}

/* ---- Seeing what other hosts have made ---- */

/* NFS drops the names that it has cached once it sees that their folder has changed. An object
 * store's mount updates them from a listing. */
static int scan_afresh(int folder, const char *path, struct dirent ***entries,
                       int (*filter)(const struct dirent *)) {
    struct statx facts;
    statx(folder, path, AT_STATX_FORCE_SYNC, STATX_MTIME | STATX_CTIME, &facts);
    return scandirat(folder, path, entries, filter, NULL);
}

static int keep_none(const struct dirent *entry) {
    (void)entry;
    return 0;
}

/* After a call on the path has failed: whether to try it again, since the name that was missing is
 * there after all. It keeps errno. */
static bool has_appeared(int folder, const char *path) {
    int error = errno;
    bool is_there = error == ENOENT;
    char part[PATH_MAX], parent[PATH_MAX];
    for (size_t end = strspn(path, "/"); is_there && path[end]; end += strspn(path + end, "/")) {
        snprintf(parent, sizeof parent, "%.*s.", (int)end, path);
        end += strcspn(path + end, "/");
        snprintf(part, sizeof part, "%.*s", (int)end, path);
        struct stat facts;
        struct dirent **entries;
        if (fstatat(folder, part, &facts, AT_SYMLINK_NOFOLLOW) == 0)
            continue;
        if (scan_afresh(folder, parent, &entries, keep_none) >= 0)
            free((void *)entries);
        is_there = fstatat(folder, part, &facts, AT_SYMLINK_NOFOLLOW) == 0;
    }
    errno = error;
    return is_there;
}

int mc_stat(int folder, const char *path, struct stat *facts, int flags) {
    int result = fstatat(folder, path, facts, flags);
    return result != 0 && has_appeared(folder, path) ? fstatat(folder, path, facts, flags) : result;
}

static int open_existing(int folder, const char *path, int flags) {
    flags |= O_RDONLY | O_CLOEXEC;
    int fd = openat(folder, path, flags);
    return fd < 0 && has_appeared(folder, path) ? openat(folder, path, flags) : fd;
}

/* ---- Folders ---- */

mc_status mc_join_path(char *path, const char *folder, const char *name) {
    size_t length = strlen(folder);
    const char *slash = length && *name && folder[length - 1] != '/' ? "/" : "";
    return snprintf(path, PATH_MAX, "%s%s%s", folder, slash, name) < PATH_MAX
               ? MC_OK
               : mc_fail(MC_INVALID_ARGUMENT, "the path of %s has more than %d bytes",
                         mc_quote(name).text, PATH_MAX - 1);
}

static mc_status open_first_bytes(mc_folder *folder, const char *path, size_t length) {
    snprintf(folder->path, sizeof folder->path, "%.*s", (int)length, path);
    folder->fd = open_existing(AT_FDCWD, length ? folder->path : ".", O_DIRECTORY);
    if (folder->fd >= 0)
        return MC_OK;
    return errno == ENOENT
               ? mc_fail(MC_NOT_FOUND, "there is no folder %s", mc_file_str(folder, NULL).text)
               : mc_fail_on_file("open the folder", folder, NULL);
}

mc_status mc_folder_open(mc_folder *folder, const char *path) {
    return open_first_bytes(folder, path, strlen(path));
}

mc_status mc_folder_open_around(mc_folder *folder, const char *path, const char **name) {
    const char *slash = strrchr(path, '/');
    *name = slash ? slash + 1 : path;
    return open_first_bytes(folder, path, (size_t)(*name - path));
}

mc_status mc_folder_open_within(mc_folder *folder, const mc_folder *parent, const char *name) {
    char path[PATH_MAX];
    mc_status status = mc_join_path(path, parent->path, name);
    folder->fd = -1;
    return status == MC_OK ? mc_folder_open(folder, path) : status;
}

bool mc_folder_has(const mc_folder *folder, const char *name) {
    struct stat facts;
    return mc_stat(folder->fd, name, &facts, AT_SYMLINK_NOFOLLOW) == 0 ||
           (errno != ENOENT && errno != ENOTDIR);
}

mc_status mc_folder_sync(const mc_folder *folder) {
    /* Some network file systems have nothing to sync. */
    return fsync(folder->fd) == 0 || errno == EINVAL || errno == ENOSYS || errno == EOPNOTSUPP
               ? MC_OK
               : mc_fail_on_file("sync", folder, NULL);
}

void mc_folder_close(mc_folder *folder) {
    if (folder->fd >= 0)
        close(folder->fd);
    folder->fd = -1;
}

mc_status mc_folder_list(const mc_folder *folder, void (*visit)(void *context, const char *name),
                         void *context) {
    struct dirent **entries;
    int count = scan_afresh(folder->fd, ".", &entries, NULL);
    if (count < 0)
        return mc_fail_on_file("list", folder, NULL);
    for (int i = 0; i < count; i++) {
        visit(context, entries[i]->d_name);
        free(entries[i]);
    }
    free(entries);
    return MC_OK;
}

/* ---- Reading ---- */

mc_status mc_input_open(mc_input *input, const mc_folder *folder, const char *name) {
    /* Without O_NONBLOCK, a pipe would wait for a writer. */
    int fd = open_existing(folder->fd, name, O_NONBLOCK | O_NOCTTY);
    *input = (mc_input){folder, name, fd, 0};
    if (fd < 0 && (errno == ENOENT || errno == ENOTDIR))
        return MC_FLAW("%s is missing", mc_file_str(folder, name).text);
    struct stat facts;
    mc_status status = MC_OK;
    if (fd < 0 || fstat(fd, &facts) != 0)
        status = mc_fail_on_file("open", folder, name);
    else if (!S_ISREG(facts.st_mode))
        status = MC_FLAW("%s is not a regular file", mc_file_str(folder, name).text);
    else
        input->bytes = (size_t)facts.st_size;
    if (status != MC_OK)
        mc_input_close(input);
    return status;
}

mc_status mc_input_read(const mc_input *input, void *to, size_t offset, size_t bytes) {
    for (size_t done = 0; done < bytes;) {
        ssize_t got = pread(input->fd, (char *)to + done, bytes - done, (off_t)(offset + done));
        if (got == 0)
            return MC_FLAW("%s is truncated: it ends before byte %zu",
                           mc_file_str(input->folder, input->name).text, offset + bytes);
        if (got < 0 && errno != EINTR)
            return mc_fail_on_file("read", input->folder, input->name);
        done += got < 0 ? 0 : (size_t)got;
    }
    return MC_OK;
}

mc_status mc_input_text(const mc_input *input, size_t offset, size_t bytes, mc_text *text) {
    *text = (mc_text){malloc(bytes + 1), bytes, bytes + 1};
    return text->at ? mc_input_read(input, text->at, offset, bytes)
                    : mc_fail(MC_OUT_OF_MEMORY, "out of memory for %zu bytes of %s", bytes,
                              mc_file_str(input->folder, input->name).text);
}

void mc_input_close(mc_input *input) {
    if (input->fd >= 0)
        close(input->fd);
    input->fd = -1;
}

mc_status mc_read_index_file(const mc_folder *folder, const char *name, mc_text *text) {
    mc_input input;
    mc_status status = mc_input_open(&input, folder, name);
    if (status == MC_OK && input.bytes > MC_MAX_INDEX_BYTES)
        status = MC_FLAW("%s has %zu bytes, and an index may have %d",
                         mc_file_str(folder, name).text, input.bytes, MC_MAX_INDEX_BYTES);
    if (status == MC_OK)
        status = mc_input_text(&input, 0, input.bytes, text);
    mc_input_close(&input);
    return status;
}
