#include "fabric.hpp"

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cstring>

namespace standin {

constexpr int poll_milliseconds = 5; // between looks at `stopped`

Fabric::Fabric(int rank, int size, int device)
    : rank(rank), size(size), device(device), peers(size) {}

Fabric::~Fabric() {
    close();
    for (Peer &peer : peers)
        if (peer.socket >= 0)
            ::close(peer.socket);
}

static int open_socket(const std::string &id, int rank, bool listens) {
    sockaddr_un address{AF_UNIX, {}};
    snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "%s/%d", id.c_str(), rank);
    auto *generic = reinterpret_cast<sockaddr *>(&address);
    int file = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (listens ? bind(file, generic, sizeof address) == 0 && listen(file, SOMAXCONN) == 0
                : connect(file, generic, sizeof address) == 0)
        return file;
    ::close(file);
    return -1;
}

bool Fabric::join(const std::string &id) {
    int listener = open_socket(id, rank, true);
    if (listener < 0) {
        misuse("rank %d joined twice", rank);
        return false;
    }
    for (int peer = 0; peer < rank && !stopped; peer++) {
        for (int tries = 0; !stopped && (peers[peer].socket = open_socket(id, peer, false)) < 0;)
            usleep(200 * std::min(++tries, 50));
        write_all(peers[peer].socket, &rank, sizeof rank);
    }
    for (int missing = size - 1 - rank; missing > 0 && !stopped;) {
        pollfd waiting{listener, POLLIN, 0};
        if (poll(&waiting, 1, poll_milliseconds) <= 0)
            continue;
        int file = accept4(listener, nullptr, nullptr, SOCK_CLOEXEC), peer = -1;
        if (recv(file, &peer, sizeof peer, MSG_WAITALL) == sizeof peer && peer > rank &&
            peer < size) {
            peers[peer].socket = file;
            missing--;
        } else {
            ::close(file);
        }
    }
    ::close(listener);
    if (!stopped && size > 1)
        reader = std::thread([this] { take_in(); });
    return !stopped;
}

void Fabric::stop() {
    Lock lock(mutex);
    stopped = true;
    arrived.notify_all();
}

void Fabric::close() {
    stop();
    for (Peer &peer : peers)
        shutdown(peer.socket, SHUT_RDWR);
    if (reader.joinable())
        reader.join();
}

bool Fabric::write_all(int socket, const void *data, size_t bytes) {
    for (size_t done = 0; done < bytes && !stopped;) {
        ssize_t sent = ::send(socket, static_cast<const char *>(data) + done, bytes - done,
                              MSG_NOSIGNAL | MSG_DONTWAIT);
        if (sent < 0 && errno != EAGAIN && errno != EINTR)
            return false;
        pollfd waiting{socket, POLLOUT, 0};
        if (sent < 0)
            poll(&waiting, 1, poll_milliseconds);
        else
            done += size_t(sent);
    }
    return !stopped;
}

void Fabric::send(int peer, Header header, const void *data) {
    const auto *bytes = static_cast<const char *>(data);
    if (peer == rank)
        return deliver(peers[peer], {header, {bytes, bytes + header.bytes}});
    Lock lock(peers[peer].writing);
    if (write_all(peers[peer].socket, &header, sizeof header))
        write_all(peers[peer].socket, data, header.bytes);
}

void Fabric::deliver(Peer &peer, Message message) {
    Lock lock(mutex);
    const Header &header = message.header;
    if ((header.channel == signal_channel || header.channel == graph_signal_channel) &&
        header.bytes > 0 && !stopped) {
        auto found = windows.find(header.root);
        char *to = found != windows.end() && header.count + header.bytes <= found->second.bytes
                       ? backing(found->second.address + header.count, header.bytes, device)
                       : nullptr;
        uint64_t word = 0;
        if (to && header.bytes == sizeof word && uintptr_t(to) % sizeof word == 0) {
            memcpy(&word, message.data.data(), sizeof word); // a kernel may be polling it
            __atomic_store_n(reinterpret_cast<uint64_t *>(to), word, __ATOMIC_RELEASE);
        } else if (to)
            memcpy(to, message.data.data(), header.bytes);
        else
            fault("a put");
        message.data = {};
    }
    peer.queues[header.channel].push_back(std::move(message));
    arrived.notify_all();
}

// False at the end of the connection.
bool Fabric::read_some(Peer &peer) {
    for (Message &message = peer.partial;;) {
        constexpr size_t head = sizeof(Header);
        if (peer.filled >= head && peer.filled == head + message.header.bytes) {
            deliver(peer, std::move(message));
            message = {};
            peer.filled = 0;
        }
        bool in_head = peer.filled < head;
        if (!in_head)
            message.data.resize(message.header.bytes);
        char *to = in_head ? reinterpret_cast<char *>(&message.header) + peer.filled
                           : message.data.data() + (peer.filled - head);
        ssize_t got = recv(peer.socket, to,
                           head + (in_head ? 0 : message.header.bytes) - peer.filled, MSG_DONTWAIT);
        if (got <= 0)
            return got < 0 && (errno == EAGAIN || errno == EINTR);
        peer.filled += size_t(got);
    }
}

void Fabric::take_in() {
    std::vector<pollfd> sockets;
    for (Peer &peer : peers)
        sockets.push_back({peer.socket, POLLIN, 0});
    for (int open = size - 1; open > 0;) {
        if (poll(sockets.data(), sockets.size(), -1) < 0)
            continue;
        for (int peer = 0; peer < size; peer++) {
            if (!sockets[peer].revents || read_some(peers[peer]))
                continue;
            sockets[peer].fd = -1;
            open--;
            Lock lock(mutex);
            peers[peer].gone = true;
            arrived.notify_all();
        }
    }
}

bool Fabric::receive(int peer, Channel channel, Message &message) {
    Lock lock(mutex);
    std::deque<Message> &queue = peers[peer].queues[channel];
    for (; !stopped && (queue.empty() || error != ncclSuccess); arrived.wait(lock)) {
        if (!peers[peer].gone || !queue.empty())
            continue;
        if (error == ncclSuccess)
            error = ncclRemoteError;
        if (channel >= host_channel) // a host's call returns the error
            return false;
    }
    if (stopped)
        return false;
    message = std::move(queue.front());
    queue.pop_front();
    return true;
}

void Fabric::fail_and_hang(ncclResult_t cause) {
    Lock lock(mutex);
    error = cause;
    arrived.wait(lock, [this] { return stopped.load(); });
}

std::vector<Message> Fabric::all_gather(const void *data, size_t bytes) {
    Header header{host_channel};
    header.bytes = bytes;
    std::vector<Message> all(size);
    for (int peer = 0; peer < size; peer++)
        send(peer, header, data);
    for (int peer = 0; peer < size; peer++)
        if (!receive(peer, host_channel, all[peer]))
            return {};
    return all;
}

} // namespace standin
