/* Reaching a process with no socket and no help from it, by taking copies of its descriptors. The
 * kernel allows that to the same user anyway, so it grants nothing new. */
#include "shm.h"

#include "core/address.h"
#include "core/core.h"

#include <rt/channel.h>

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

static rt_file_ref ref_of(int fd) {
    struct stat file;
    if (fd < 0 || fstat(fd, &file) != 0)
        return (rt_file_ref){0};
    return (rt_file_ref){file.st_ino, (uint32_t)file.st_dev, fd};
}

rt_file_ref rt_segment_ref(const rt_segment *segment) {
    rt_file_ref ref = ref_of(rt_segment_acquire_fd(rt_segment_id(segment)));
    rt_segment_release_fd();
    return ref;
}

rt_process_ref rt_own_process_ref(void) {
    /* /proc may be that of another namespace, where pids name other processes. */
    char shown[16] = "";
    struct stat pids;
    rt_arena *arena;
    if (readlink("/proc/self", shown, sizeof shown - 1) <= 0 ||
        strtol(shown, NULL, 10) != getpid() || stat("/proc/self/ns/pid", &pids) != 0 ||
        rt_arena_own(&arena) != RT_OK)
        return (rt_process_ref){0};
    return (rt_process_ref){getpid(), (uint32_t)pids.st_ino, ref_of(arena->fd), rt_shm_nonce,
                            (uintptr_t)&rt_shm_nonce};
}

static bool is_file(const struct stat *file, const rt_file_ref *ref) {
    return file->st_ino == ref->inode && (uint32_t)file->st_dev == ref->device;
}

/* The faster way, which needs the same right as process_vm_readv. */
static int copy_descriptor(const shm_client *self, const rt_file_ref *ref) {
    static atomic_bool is_refused;
    if (is_refused || self->refused[false])
        return -1;
    int fd = RT_OPEN((int)syscall(SYS_pidfd_getfd, self->process.fd, ref->fd, 0));
    if (fd < 0 && (errno == EPERM || errno == ENOSYS))
        is_refused = true;
    return fd;
}

/* The descriptor may have come to name another file, which must not even be opened. */
static int open_through_proc(const shm_client *self, const rt_file_ref *ref) {
    char path[48];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", self->pid, ref->fd);
    struct stat file;
    return stat(path, &file) == 0 && is_file(&file, ref)
               ? RT_OPEN(open(path, O_RDWR | O_CLOEXEC | O_NOCTTY | O_NONBLOCK))
               : -1;
}

/* With the transport's lock. */
static rt_status open_file(const shm_client *self, const rt_file_ref *ref, int *fd) {
    *fd = copy_descriptor(self, ref);
    if (*fd < 0)
        *fd = open_through_proc(self, ref);
    struct stat file;
    if (*fd >= 0 && fstat(*fd, &file) == 0 && is_file(&file, ref))
        return RT_OK;
    rt_descriptor_close(fd);
    return rt_fail(RT_NOT_SUPPORTED, "cannot open the memory of process %d", self->pid);
}

rt_status rt_segment_attach(rt_endpoint *owner, uint64_t id, const rt_file_ref *ref,
                            rt_segment **segment) {
    *segment = NULL;
    int fd;
    rt_lock(owner->transport);
    rt_status status = open_file(shm_client_of(owner), ref, &fd);
    rt_unlock(owner->transport);
    if (status == RT_OK)
        status = rt_segment_adopt(id, fd, segment);
    rt_descriptor_close(&fd);
    return status;
}

/* The arena is opened second, and so proves that the pid was still the peer's. */
static rt_status attach(shm_client *self, const rt_process_ref *process) {
    self->pid = process->pid;
    rt_status status = rt_shm_watch_process(self);
    if (status == RT_OK && self->process.fd < 0)
        status = rt_fail(RT_NOT_SUPPORTED, "cannot watch process %d", process->pid);
    if (status == RT_OK)
        status = open_file(self, &process->arena, &self->mapping.fd);
    if (status != RT_OK)
        return status;
    self->nonce = process->nonce;
    self->nonce_address = process->nonce_address;
    self->arena = &self->mapping;
    return RT_OK;
}

rt_status rt_attach(rt_transport *transport, const char *address, const rt_process_ref *process,
                    rt_endpoint **peer) {
    /* Under an address of its own, the connection is not shared with endpoints that send. */
    rt_identity identity;
    char own_address[RT_MAX_ADDRESS];
    *peer = NULL;
    rt_status status = rt_address_parse(address, &identity);
    if (status != RT_OK)
        return status;
    rt_address_begin(own_address, &identity);
    status = rt_address_append(own_address, RT_PROVIDER_SHM, SHM_ATTACHED_SECTION);
    if (status == RT_OK)
        status = rt_endpoint_open(transport, own_address, NULL, NULL, peer);
    if (status != RT_OK)
        return status;
    rt_lock(transport);
    shm_client *self = shm_client_of(*peer);
    if (rt_endpoint_status(*peer) != RT_OK || self->stream.connection->status != RT_OK)
        status = rt_fail(RT_NOT_SUPPORTED, "cannot attach to process %d", process->pid);
    else if (!self->arena && (status = attach(self, process)) != RT_OK)
        rt_connection_fail(self->stream.connection, RT_ABORTED);
    rt_unlock(transport);
    if (status != RT_OK) {
        rt_disconnect(*peer);
        *peer = NULL;
    }
    return status;
}
