// A communicator's ranks, joined pairwise by abstract Unix sockets. A thread takes in whatever
// arrives, so sending never waits for the peer's program.
#pragma once

#include "device.hpp"

#include <deque>
#include <map>
#include <string>
#include <thread>

namespace standin {

// Each is a queue of its own between two ranks.
enum Channel : uint32_t {
    data_channel,
    receipt_channel,
    collective_channel,
    signal_channel, // perhaps with a put
    graph_signal_channel,
    host_channel,
    ready_to_send,
    ready_to_receive,
    ready_for_collectives,
    ready_for_one_sided,
    channel_count
};

struct Header {
    Channel channel;
    uint32_t function = 0, datatype = 0, op = 0;
    uint64_t root = 0, count = 0; // a put's window and offset
    uint64_t bytes = 0;
};

struct Message {
    Header header{};
    std::vector<char> data;
};

struct Window : Resource {
    char *address = nullptr;
    size_t bytes = 0;
};

class Fabric {
public:
    Fabric(int rank, int size, int device);
    ~Fabric();

    // Waits for every rank. False if it is stopped first.
    bool join(const std::string &id);

    // Ends every wait, now and later. Peers notice only a close.
    void stop();
    void close();

    void send(int peer, Header header, const void *data);
    // False once stopped. If the peer has gone, or anything else has failed, it hangs until then.
    bool receive(int peer, Channel channel, Message &message);
    void fail_and_hang(ncclResult_t error);

    // A blocking exchange between the hosts. Empty if stopped.
    std::vector<Message> all_gather(const void *data, size_t bytes);

    const int rank, size, device;
    std::atomic<ncclResult_t> error{ncclSuccess};
    std::atomic<bool> stopped{false};

    std::mutex mutex; // for the windows, and the queues
    std::map<uint64_t, Window> windows;

private:
    struct Peer {
        int socket = -1;
        bool gone = false;
        std::mutex writing;
        std::deque<Message> queues[channel_count];
        Message partial;
        size_t filled = 0;
    };

    bool write_all(int socket, const void *data, size_t bytes);
    bool read_some(Peer &peer);
    void take_in();
    void deliver(Peer &peer, Message message);

    std::vector<Peer> peers;
    std::condition_variable arrived;
    std::thread reader;
};

} // namespace standin
