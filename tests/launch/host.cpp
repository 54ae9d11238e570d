#include "host.hpp"

#include "runner/system.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <sys/socket.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <sstream>
#include <thread>

namespace {

constexpr int timeout_ms = 30000;

int checked(int result, const char *call) {
    if (result < 0)
        throw std::system_error(errno, std::generic_category(), call);
    return result;
}

std::string search_path() {
    const char *path = getenv("PATH");
    return std::string("PATH=") + (path != nullptr ? path : "/usr/bin:/bin") + ":/usr/sbin:/sbin";
}

// Prints its pid, then "up", and lives until its input ends.
Words init_command(const TemporaryFolder &folder, const std::string &name,
                   const std::string &names) {
    folder.write("hosts", "127.0.0.1 localhost\n127.0.1.1 " + name + "\n" + names);
    folder.write("nsswitch.conf", "passwd: files\ngroup: files\nhosts: files\n");
    folder.write("init", "for file in hosts nsswitch.conf; do\n"
                         "    mount --bind \"$1/$file\" /etc/$file\n"
                         "done\n"
                         "echo $2 >/proc/sys/kernel/hostname || hostname $2\n"
                         "ip link set lo up\n"
                         "echo up\n"
                         "read -r\n");
    const char *const script = "echo $$; exec unshare --net --mount --uts --pid --mount-proc "
                               "--kill-child bash -e \"$0/init\" \"$0\" $1";
    return {"env", search_path(), "sh", "-c", script, folder.path(), name};
}

bool is_readable(int fd, int wait_ms) {
    pollfd event{fd, POLLIN, 0};
    return poll(&event, 1, wait_ms) > 0;
}

} // namespace

Words operator+(Words first, const Words &second) {
    first.insert(first.end(), second.begin(), second.end());
    return first;
}

TemporaryFolder::TemporaryFolder() : path_("/tmp/meshcomms-launch-XXXXXX") {
    checked(mkdtemp(path_.data()) != nullptr ? 0 : -1, "mkdtemp");
}

TemporaryFolder::~TemporaryFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
}

void TemporaryFolder::write(const std::string &name, const std::string &text) const {
    std::ofstream(path_ + "/" + name) << text;
}

const std::string &Host::why_impossible() {
    static const std::string reason = []() -> std::string {
        if (geteuid() != 0)
            mctest::enter_user_namespace();
        try {
            Host().ip({"link", "add", "one", "type", "veth", "peer", "name", "other"});
            return "";
        } catch (const std::exception &error) {
            return std::string("cannot make namespaces here: ") + error.what();
        }
    }();
    return reason;
}

Host::Host(const std::string &name, const std::string &names)
    : init_(init_command(folder_, name, names)), pid_(init_.read_lines(2).front()) {}

void Host::ip(const Words &arguments) const {
    const Outcome outcome =
        ::run(Words{"env", search_path(), "nsenter", "--target", pid_, "--net", "ip"} + arguments);
    if (outcome.code != 0)
        throw std::runtime_error("ip failed: " + outcome.err);
}

void Host::link(const std::string &interface, const std::string &address, const Host &other,
                const std::string &other_address) const {
    ip({"link", "add", interface, "type", "veth", "peer", "name", interface, "netns", other.pid_});
    const Words at_once = address.find(':') != std::string::npos ? Words{"nodad"} : Words{};
    for (const Host *end : {this, &other}) {
        end->ip(Words{"address", "add", end == this ? address : other_address, "dev", interface} +
                at_once);
        end->ip({"link", "set", interface, "up"});
    }
    // The kernel reports the carrier a little later.
    for (const Host *end : {this, &other})
        for (int tries = 0; tries < 1000; tries++)
            if (end->run({"ip", "link", "show", interface}).out.find("state UP") !=
                std::string::npos)
                break;
}

Started Host::start(const Words &command) const {
    const Words enter = {"nsenter",
                         "--target",
                         pid_,
                         "--net",
                         "--mount",
                         "--uts",
                         "--pid=/proc/" + pid_ + "/ns/pid_for_children"};
    const Words clean = {"env",
                         "-i",
                         search_path(),
                         "HOME=" + folder_.path(),
                         "TMPDIR=" + folder_.path(),
                         "MESHCOMMS_TIMEOUT=30"};
    return std::make_unique<Process>(enter + clean + command);
}

Words Host::listeners() const {
    Words addresses;
    for (const std::string &line : sorted_lines(run({"ss", "-Hltn"}).out)) {
        std::string field;
        std::istringstream(line) >> field >> field >> field >> field;
        addresses.push_back(field);
    }
    return addresses;
}

int Host::tcp_socket() const {
    int fd = -1;
    std::thread([&] {
        const int network = open(("/proc/" + pid_ + "/ns/net").c_str(), O_RDONLY | O_CLOEXEC);
        if (setns(network, CLONE_NEWNET) == 0)
            fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
        close(network);
    }).join();
    return checked(fd, "a socket of another namespace");
}

Socket::Socket(const Host &host, Role role, const char *ip, int port) : fd_(host.tcp_socket()) {
    const sockaddr_in address{AF_INET, htons(port), {inet_addr(ip)}, {}};
    const auto *generic = reinterpret_cast<const sockaddr *>(&address);
    if (role == connects) {
        checked(connect(fd_, generic, sizeof address), "connect");
    } else {
        checked(bind(fd_, generic, sizeof address), "bind");
        checked(listen(fd_, SOMAXCONN), "listen");
    }
}

Socket::~Socket() {
    close(fd_);
}

Socket Socket::accept() const {
    if (!is_readable(fd_, timeout_ms))
        throw std::runtime_error("nobody connected");
    return Socket(checked(accept4(fd_, nullptr, nullptr, SOCK_CLOEXEC), "accept"));
}

bool Socket::has_client() const {
    return is_readable(fd_, 0);
}

void Socket::send(const void *data, size_t bytes) const {
    ::send(fd_, data, bytes, MSG_NOSIGNAL); // the other end may hang up at any byte
}

std::string Socket::receive(size_t bytes) const {
    std::string text;
    for (char byte = 0; text.size() < bytes; text += byte) {
        if (!is_readable(fd_, timeout_ms))
            throw std::runtime_error("the other end neither spoke nor hung up");
        if (recv(fd_, &byte, 1, 0) != 1)
            break;
    }
    return text;
}

bool has_program(const std::string &name) {
    return run({"env", search_path(), "sh", "-c", "command -v \"$0\"", name}).code == 0;
}

Words place(int rank, int size, const std::string &address, int port) {
    return {"RANK=" + std::to_string(rank), "WORLD_SIZE=" + std::to_string(size),
            "MASTER_ADDR=" + address, "MASTER_PORT=" + std::to_string(port)};
}

Words greetings(int size, int hosts) {
    std::ostringstream text;
    for (int rank = 0; rank < size; rank++)
        text << "rank " << rank << " of " << size << ", " << hosts << " hosts\n";
    return sorted_lines(text.str());
}

Words finish_all(const std::vector<Started> &processes) {
    std::string text;
    for (const Started &process : processes) {
        const Outcome outcome = process->finish();
        text += outcome.out + outcome.err;
    }
    return sorted_lines(text);
}
