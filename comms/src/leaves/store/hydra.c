/* Hydra, MPICH's launcher, starts each host's ranks from a proxy process. All the proxies of a job
 * are told one address at which to reach mpiexec, and that serves as the job's name. */
#include "leaves/store/launcher.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

/* Finds the proxy's pid. The parent may be a wrapper script, but the proxy made the socket in
 * PMI_FD. */
static pid_t find_proxy(void) {
    const char *fd = getenv("PMI_FD");
    struct ucred maker = {0};
    socklen_t bytes = sizeof maker;
    if (fd)
        getsockopt((int)strtol(fd, NULL, 10), SOL_SOCKET, SO_PEERCRED, &maker, &bytes);
    return maker.pid > 0 ? maker.pid : getppid();
}

mc_strbuf mc_hydra_job(bool is_one_host) {
    int proxy = (int)find_proxy();
    char words[1024] = "";
    int fd = open(mc_format("/proc/%d/cmdline", proxy).text, O_RDONLY | O_CLOEXEC);
    ssize_t bytes = fd < 0 ? 0 : read(fd, words, sizeof words - 2);
    if (fd >= 0)
        close(fd);
    for (const char *word = words; word - words < bytes; word += strlen(word) + 1)
        if (strcmp(word, "--control-port") == 0)
            return mc_format("%s", word + strlen(word) + 1);
    return is_one_host ? mc_format("%d", proxy) : (mc_strbuf){{0}};
}
