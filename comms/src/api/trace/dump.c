/* Putting a snapshot into its file. */
#include "api/trace/observer.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

/* The id makes it unique, so the name's other characters can be dropped. */
static mc_strbuf file_name_of(const mc_comm *comm) {
    static const char safe[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";
    char name[sizeof comm->name];
    memcpy(name, comm->name, sizeof name);
    for (char *at = name; *at; at++)
        if (!strchr(safe, *at))
            *at = '_';
    return mc_format("meshcomms-%s-%016" PRIx64 "-rank%d.json", name, comm->id, comm->rank);
}

static int open_folder(const char *folder) {
    int fd = open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
    char path[PATH_MAX];
    size_t length = strlen(folder);
    if (fd >= 0 || errno != ENOENT || length >= sizeof path)
        return fd;
    for (size_t end = 1; end <= length; end++) {
        if (folder[end] != '/' && folder[end] != '\0')
            continue;
        memcpy(path, folder, end);
        path[end] = '\0';
        if (mkdir(path, 0777) != 0 && errno != EEXIST)
            return -1;
    }
    return open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
}

/* These two return an errno, or 0. */
static int write_all(int fd, const char *text, size_t bytes) {
    /* Writing past this limit would end the program with SIGXFSZ. */
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && bytes > limit.rlim_cur)
        return EFBIG;
    for (size_t done = 0; done < bytes;) {
        ssize_t written = write(fd, text + done, bytes - done);
        if (written < 0 && errno != EINTR)
            return errno;
        done += written > 0 ? (size_t)written : 0;
    }
    return 0;
}

static int replace_file(int folder, const char *name, const char *text, size_t bytes) {
    mc_strbuf draft = mc_format(".%s.%" PRIx64, name, mc_ticks());
    int fd = openat(folder, draft.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (fd < 0)
        return errno;
    int error = write_all(fd, text, bytes);
    if (close(fd) != 0 && !error)
        error = errno;
    if (!error && renameat(folder, draft.text, folder, name) != 0)
        error = errno;
    if (error)
        unlinkat(folder, draft.text, 0);
    return error;
}

/* The caller holds the dump lock. */
static mc_status write_dump(mc_comm *comm, const char *folder, const char *reason) {
    size_t bytes;
    mc_comm_lock(comm);
    char *text = mc_snapshot(comm, reason, &bytes);
    pthread_mutex_unlock(&comm->lock);
    mc_strbuf name = file_name_of(comm);
    int error = ENOMEM;
    if (text) {
        int fd = open_folder(folder);
        error = fd < 0 ? errno : replace_file(fd, name.text, text, bytes);
        if (fd >= 0)
            close(fd);
    }
    free(text);
    if (error)
        return mc_from_transport(rt_fail_errno(error, "cannot write the dump of \"%s\" into %.400s",
                                               comm->name, folder));
    rt_log(RT_LOG_INFO, "wrote %s/%s", folder, name.text);
    return MC_OK;
}

static void write_or_warn(mc_comm *comm, const char *reason) {
    if (write_dump(comm, comm->observer->watcher->folder, reason) != MC_OK)
        rt_log(RT_LOG_WARN, "%s (MESHCOMMS_TRACE_DIR names the folder)", rt_last_error());
}

void mc_dump_or_warn(mc_comm *comm, const char *reason) {
    pthread_mutex_lock(&comm->observer->dump_lock);
    write_or_warn(comm, reason);
    pthread_mutex_unlock(&comm->observer->dump_lock);
}

void mc_dump_fault(mc_comm *comm) {
    mc_observer *observer = comm->observer;
    pthread_mutex_lock(&observer->dump_lock);
    if (atomic_load(&observer->owes_dump))
        write_or_warn(comm, "error");
    atomic_store(&observer->owes_dump, false);
    pthread_mutex_unlock(&observer->dump_lock);
}

mc_status mc_comm_dump(mc_comm *comm, const char *folder) {
    mc_status status = mc_comm_check(comm, "comm_dump");
    if (status != MC_OK)
        return status;
    const char *chosen = folder ? folder : comm->observer->watcher->folder;
    if (!chosen || !*chosen)
        return mc_fail(MC_INVALID_ARGUMENT, "comm_dump on \"%s\": folder is %s", comm->name,
                       folder ? "empty" : "NULL, and MESHCOMMS_TRACE_DIR is not set");
    pthread_mutex_lock(&comm->observer->dump_lock);
    status = write_dump(comm, chosen, "request");
    pthread_mutex_unlock(&comm->observer->dump_lock);
    return status;
}
