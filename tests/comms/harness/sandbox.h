// Restrictions that containers impose, applied to the calling process alone; and its log.
// Those that return bool leave the reason for a failure in errno.
#pragma once

#include <mutex>
#include <string>
#include <vector>

namespace mctest {

// From now on, process_vm_readv fails with EPERM in every thread, or kills the process.
bool refuse_process_vm_readv(bool fatally = false);

// Covers each folder with an empty tmpfs of 1 MiB, in a new mount namespace.
bool mount_tiny_folders(const std::vector<const char *> &folders);

bool confine_to_cores(int cores);

// Collects the library's log while it exists.
class Log {
public:
    Log();
    ~Log();
    Log(const Log &) = delete;
    Log &operator=(const Log &) = delete;

    std::vector<std::string> lines(const std::string &containing = "");

private:
    std::mutex mutex_;
    std::vector<std::string> lines_;
};

} // namespace mctest
