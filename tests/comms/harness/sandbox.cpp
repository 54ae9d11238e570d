#include "sandbox.h"

#include "runner/system.h"

#include <meshcomms/transport.h>

#include <cerrno>
#include <cstddef>

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace mctest {

bool refuse_process_vm_readv(bool fatally) {
    sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, fatally ? SECCOMP_RET_KILL_PROCESS : SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    const sock_fprog program = {static_cast<unsigned short>(std::size(filter)), filter};
    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
           syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &program) == 0;
}

bool mount_tiny_folders(const std::vector<const char *> &folders) {
    // Private first, or the new mounts would show outside the namespace.
    if (!enter_namespace(CLONE_NEWNS) ||
        mount("none", "/", nullptr, MS_REC | MS_PRIVATE, nullptr) != 0)
        return false;
    for (const char *folder : folders)
        if (mount("tmpfs", folder, "tmpfs", 0, "size=1m") != 0)
            return false;
    return true;
}

bool confine_to_cores(int cores) {
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0)
        return false;
    for (int core = CPU_SETSIZE - 1; CPU_COUNT(&allowed) > cores; core--)
        CPU_CLR(core, &allowed);
    return sched_setaffinity(0, sizeof allowed, &allowed) == 0;
}

Log::Log() {
    rt_set_log_sink(
        [](void *context, rt_log_level, const char *line) {
            auto *self = static_cast<Log *>(context);
            const std::lock_guard<std::mutex> lock(self->mutex_);
            self->lines_.emplace_back(line);
        },
        this);
}

Log::~Log() {
    rt_set_log_sink(nullptr, nullptr);
}

std::vector<std::string> Log::lines(const std::string &containing) {
    const std::lock_guard<std::mutex> lock(mutex_);
    std::vector<std::string> found;
    for (const std::string &line : lines_)
        if (line.find(containing) != std::string::npos)
            found.push_back(line);
    return found;
}

} // namespace mctest
