#include "system.h"

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <fstream>
#include <stdexcept>
#include <string>
#include <system_error>
#include <thread>
#include <vector>

#include <dirent.h>
#include <malloc.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#if defined(__SANITIZE_THREAD__) || defined(__SANITIZE_ADDRESS__)
// GCC ships the function, but not its header.
extern "C" size_t __sanitizer_get_current_allocated_bytes();
#endif

namespace mctest {
namespace {

size_t kib_field(const char *path, const std::string &field) {
    std::ifstream file(path);
    for (std::string line; std::getline(file, line);)
        if (line.rfind(field, 0) == 0)
            return std::stoull(line.substr(field.size())) * KiB;
    throw std::runtime_error(std::string(path) + " has no " + field);
}

// The numbers in a folder of /proc, without the descriptor that reads it.
std::vector<int> numbers_in(const std::string &path) {
    DIR *folder = opendir(path.c_str());
    if (!folder)
        throw std::system_error(errno, std::generic_category(), path);
    const int own = path == "/proc/self/fd" ? dirfd(folder) : -1;
    std::vector<int> found;
    while (const dirent *entry = readdir(folder))
        if (entry->d_name[0] != '.' && std::stoi(entry->d_name) != own)
            found.push_back(std::stoi(entry->d_name));
    closedir(folder);
    return found;
}

std::string tasks_of(pid_t pid) {
    return "/proc/" + std::to_string(pid) + "/task/";
}

// The letter that ps shows, or X if the thread is gone. It follows the name, which may hold ") ".
char state_of(pid_t pid, pid_t thread) {
    std::string line;
    std::getline(std::ifstream(tasks_of(pid) + std::to_string(thread) + "/stat"), line);
    return line.empty() ? 'X' : line.at(line.rfind(')') + 2);
}

bool write_file(const char *path, const std::string &text) {
    return static_cast<bool>(std::ofstream(path) << text << std::flush);
}

} // namespace

bool full_run() {
    const char *value = getenv("MC_TEST_FULL");
    return value && strcmp(value, "1") == 0;
}

bool in_guest() {
    return getenv("SOFT_ROCE_GUEST") != nullptr;
}

double now() {
    using namespace std::chrono;
    return duration<double>(steady_clock::now().time_since_epoch()).count();
}

void sleep_for(double seconds) {
    std::this_thread::sleep_for(std::chrono::duration<double>(seconds));
}

bool eventually(const std::function<bool()> &condition, double seconds) {
    const double start = now();
    for (double pause = 20e-6; !condition(); pause = std::min(1.5 * pause, 2e-3)) {
        const double elapsed = now() - start;
        if (elapsed >= seconds)
            return condition();
        sleep_for(std::clamp(elapsed / 50, pause, 10e-3));
    }
    return true;
}

StallWatch::StallWatch() {
    if (sched_getaffinity(0, sizeof allowed_, &allowed_) != 0)
        memset(&allowed_, 0xff, sizeof allowed_);
}

StallWatch::~StallWatch() {
    sched_setaffinity(0, sizeof allowed_, &allowed_);
}

void StallWatch::look() {
    do
        processor_ = (processor_ + 1) % CPU_SETSIZE;
    while (!CPU_ISSET(processor_, &allowed_));
    cpu_set_t next;
    CPU_ZERO(&next);
    CPU_SET(processor_, &next);
    sched_setaffinity(0, sizeof next, &next);
    const double arrival = now();
    longest_ = std::max(longest_, arrival - last_);
    last_ = arrival;
}

double cpu_seconds() {
    return static_cast<double>(clock()) / CLOCKS_PER_SEC;
}

size_t open_descriptors() {
    return numbers_in("/proc/self/fd").size();
}

size_t thread_count() {
    return numbers_in("/proc/self/task").size();
}

size_t tcp_connections() {
    size_t count = 0;
    for (const int fd : numbers_in("/proc/self/fd")) {
        tcp_info info{};
        socklen_t bytes = sizeof info;
        count += getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &bytes) == 0 &&
                 info.tcpi_state == TCP_ESTABLISHED;
    }
    return count;
}

size_t mappings() {
    std::ifstream file("/proc/self/maps");
    size_t count = 0;
    for (std::string line; std::getline(file, line);)
        count++;
    return count;
}

size_t heap_bytes() {
#if defined(__SANITIZE_THREAD__) || defined(__SANITIZE_ADDRESS__)
    return __sanitizer_get_current_allocated_bytes();
#else
    const struct mallinfo2 heap = mallinfo2();
    return heap.uordblks + heap.hblkhd;
#endif
}

size_t resident_shared_bytes() {
    return kib_field("/proc/self/status", "RssShmem:");
}

bool is_asleep(pid_t pid) {
    return state_of(pid, pid) == 'S';
}

bool is_stopped(pid_t pid) {
    const std::vector<int> threads = numbers_in(tasks_of(pid));
    return std::all_of(threads.begin(), threads.end(),
                       [&](pid_t thread) { return state_of(pid, thread) == 'T'; });
}

bool has_ended(pid_t pid) {
    const char state = state_of(pid, pid);
    return state == 'Z' || state == 'X';
}

bool enter_user_namespace(int kinds) {
    const std::string user = std::to_string(geteuid());
    const std::string group = std::to_string(getegid());
    return unshare(CLONE_NEWUSER | kinds) == 0 && write_file("/proc/self/setgroups", "deny") &&
           write_file("/proc/self/uid_map", "0 " + user + " 1") &&
           write_file("/proc/self/gid_map", "0 " + group + " 1");
}

bool enter_namespace(int kinds) {
    return unshare(kinds) == 0 || enter_user_namespace(kinds);
}

bool try_shell(const std::string &commands) {
    const std::string script = "PATH=$PATH:/usr/sbin:/sbin; set -e; " + commands;
    return system(script.c_str()) == 0;
}

void shell(const std::string &commands) {
    if (!try_shell(commands))
        throw std::runtime_error("failed: " + commands);
}

size_t available_memory_bytes() {
    return kib_field("/proc/meminfo", "MemAvailable:");
}

void *map_shared(size_t bytes) {
    void *pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED)
        throw std::system_error(errno, std::generic_category(), "mmap");
    return pages;
}

void unmap_shared(void *pages, size_t bytes) {
    munmap(pages, bytes);
}

} // namespace mctest
