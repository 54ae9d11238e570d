#include "base/descriptor.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Both are guarded by rt_fork_lock. */
static bool *is_ours; /* by descriptor */
static size_t capacity;

void rt_descriptors_close_all(void) {
    for (size_t fd = 0; fd < capacity; fd++) {
        if (is_ours[fd])
            close((int)fd);
        is_ours[fd] = false;
    }
}

static bool make_room(size_t fd) {
    if (fd < capacity)
        return true;
    size_t larger = 2 * fd + 64;
    bool *grown = realloc(is_ours, larger * sizeof *grown);
    if (!grown)
        return false;
    memset(grown + capacity, 0, (larger - capacity) * sizeof *grown);
    is_ours = grown;
    capacity = larger;
    return true;
}

int rt_descriptor_keep(int fd) {
    int error = errno;
    if (fd >= 0 && make_room((size_t)fd)) {
        is_ours[fd] = true;
    } else if (fd >= 0) {
        close(fd);
        fd = -1;
        error = ENOMEM;
    }
    rt_fork_unlock();
    errno = error;
    return fd;
}

void rt_descriptor_close(int *fd) {
    if (*fd < 0)
        return;
    rt_fork_lock();
    if ((size_t)*fd < capacity)
        is_ours[*fd] = false;
    close(*fd);
    rt_fork_unlock();
    *fd = -1;
}

void rt_descriptor_adopt(int fd) {
    rt_fork_lock();
    if (fd >= 0 && make_room((size_t)fd))
        is_ours[fd] = true;
    rt_fork_unlock();
}

void rt_descriptor_disown(int fd) {
    rt_fork_lock();
    if ((size_t)fd < capacity)
        is_ours[fd] = false;
    rt_fork_unlock();
}

int rt_pidfd_open(pid_t pid) {
    return RT_OPEN((int)syscall(SYS_pidfd_open, pid, 0));
}
