#include "leaves/topology/host_identity.h"

#include "leaves/util/hash.h"

#include <rt/settings.h>

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

/* Without /proc, the host's name has to stand for its kernel. */
static mc_strbuf kernel_identity(void) {
    mc_strbuf identity = {{0}};
    int fd = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
    if (fd < 0 || read(fd, identity.text, sizeof identity.text - 1) <= 0)
        gethostname(identity.text, sizeof identity.text - 1);
    if (fd >= 0)
        close(fd);
    return identity;
}

mc_status mc_host_identity(uint64_t *identity) {
    rt_settings settings;
    mc_status status = mc_from_transport(rt_settings_load(&settings));
    if (status != MC_OK)
        return status;
    /* Out of descriptors, fail: the fallback would make this process look like a separate host. */
    errno = 0;
    mc_strbuf kernel = kernel_identity();
    if (errno == EMFILE || errno == ENFILE || errno == ENOMEM)
        return mc_from_transport(rt_fail_errno(errno, "cannot read the kernel's boot id"));
    struct stat network;
    if (stat("/proc/thread-self/ns/net", &network) != 0 && stat("/proc/self/ns/net", &network) != 0)
        network.st_ino = 0;
    mc_strbuf place = mc_format("%ju %u", (uintmax_t)network.st_ino, (unsigned)geteuid());
    *identity = mc_hash_text(mc_hash_text(mc_hash_text(MC_HASH_START, kernel.text), place.text),
                             settings.host_id);
    return MC_OK;
}
