#include "memory/memfd.h"

#include "base/descriptor.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

size_t rt_page_bytes(void) {
    return (size_t)sysconf(_SC_PAGESIZE);
}

rt_status rt_memfd_create(const char *name, int *fd) {
    *fd = RT_OPEN(memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING));
    if (*fd < 0)
        return rt_fail_errno(errno, "cannot create shared memory");
    fcntl(*fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_SEAL);
    return RT_OK;
}

rt_status rt_memfd_bytes(int fd, uint64_t *bytes) {
    struct stat file;
    *bytes = 0;
    if (fstat(fd, &file) != 0)
        return rt_fail_errno(errno, "cannot find the size of shared memory");
    *bytes = (uint64_t)file.st_size;
    return RT_OK;
}

rt_status rt_memfd_grow(int fd, uint64_t bytes) {
    uint64_t present = 0;
    rt_status status = bytes ? rt_memfd_bytes(fd, &present) : RT_OK;
    if (status != RT_OK || bytes <= present)
        return status;
    struct rlimit limit; /* past which ftruncate raises SIGXFSZ */
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && bytes > limit.rlim_cur)
        return rt_fail(RT_OUT_OF_MEMORY,
                       "shared memory needs a file of %" PRIu64
                       " bytes, but the file-size limit is "
                       "%" PRIu64 " (raise it with `ulimit -f`)",
                       bytes, (uint64_t)limit.rlim_cur);
    if (ftruncate(fd, (off_t)bytes) != 0)
        return rt_fail_errno(errno, "cannot grow shared memory to %" PRIu64 " bytes", bytes);
    return RT_OK;
}

static rt_status fail_to_map(int error, size_t bytes) {
    return rt_fail_errno(error, "cannot map %zu bytes of shared memory (see `ulimit -v`)", bytes);
}

rt_status rt_memfd_map(int fd, uint64_t offset, size_t bytes, void **data) {
    bytes = rt_round_up(bytes, rt_page_bytes());
    size_t slack = bytes >= RT_HUGE_PAGE ? RT_HUGE_PAGE : 0;
    /* With slack, it first reserves an area in which to align the file. */
    char *area = slack ? mmap(NULL, bytes + slack, PROT_NONE,
                              MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0)
                       : mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, (off_t)offset);
    if (area == MAP_FAILED)
        return fail_to_map(errno, bytes);
    size_t lead = slack ? rt_round_up((uintptr_t)area, slack) - (uintptr_t)area : 0;
    if (slack && mmap(area + lead, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd,
                      (off_t)offset) == MAP_FAILED) {
        int error = errno;
        munmap(area, bytes + slack);
        return fail_to_map(error, bytes);
    }
    if (lead > 0)
        munmap(area, lead);
    if (slack > lead)
        munmap(area + lead + bytes, slack - lead);
    /* Dumping a hole would allocate it. */
    madvise(area + lead, bytes, MADV_DONTDUMP);
    *data = area + lead;
    return RT_OK;
}
