// The tcp provider on loopback: strangers, peers that break the protocol, and shared sockets.
#include "harness.hpp"

#include <rt/channel.h>

#include <arpa/inet.h>
#include <cstring>
#include <deque>
#include <endian.h>
#include <filesystem>
#include <fstream>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/mount.h>
#include <thread>
#include <unistd.h>

namespace {

using Words = std::vector<uint64_t>;

std::string section_of(const std::string &address) {
    return address.substr(address.find(";tcp=") + 5);
}

std::string with_section(const std::string &address, const std::string &section) {
    return address.substr(0, address.find(";tcp=") + 5) + section;
}

std::string first_of(const std::string &section) {
    return section.substr(0, section.find(','));
}

// A connect that has waited 0.5 s also tries the next IP address, and so may open a second socket.
std::string with_one_port(const std::string &address) {
    return with_section(address, first_of(section_of(address)));
}

// The id, and the two words of the secret.
Words identity_of(const std::string &address) {
    auto field = [&](size_t offset) {
        return std::stoull(address.substr(address.find(':') + offset, 16), nullptr, 16);
    };
    return {field(1), field(18), field(34)};
}

// A bare connection to a transport's port. The wire is spelt out here a second time, on purpose.
class Caller {
public:
    explicit Caller(const std::string &address)
        : address_(address), fd_(socket(AF_INET, SOCK_STREAM, 0)) {
        std::string section = section_of(address);
        sockaddr_in to{AF_INET,
                       htons(std::stoi(section.substr(section.find(':') + 1))),
                       {htonl(INADDR_LOOPBACK)},
                       {}};
        EXPECT_EQ(connect(fd_, reinterpret_cast<sockaddr *>(&to), sizeof to), 0);
    }

    // Stands in for the transport at `address`, to which `client` connects.
    Caller(const std::string &address, rt_transport *client, rt_endpoint **peer)
        : address_(address) {
        int listener = socket(AF_INET, SOCK_STREAM, 0);
        sockaddr_in port{AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
        socklen_t length = sizeof port;
        EXPECT_EQ(bind(listener, reinterpret_cast<sockaddr *>(&port), length), 0);
        EXPECT_EQ(getsockname(listener, reinterpret_cast<sockaddr *>(&port), &length), 0);
        EXPECT_EQ(listen(listener, 1), 0);
        std::string section = "127.0.0.1:" + std::to_string(ntohs(port.sin_port));
        rt_request *request;
        rt_call call = into(&request);
        EXPECT_OK(rt_connect(client, with_section(address, section).c_str(), &call, peer));
        fd_ = accept(listener, nullptr, nullptr);
        close(listener);
        say(hello(hear(8).at(2), version()));
        EXPECT_OK(finish(request));
    }
    Caller(const Caller &) = delete;
    ~Caller() { close(fd_); }

    void send_text(const std::string &bytes) const {
        send(fd_, bytes.data(), bytes.size(), MSG_NOSIGNAL);
    }

    void say(Words words) const {
        for (uint64_t &word : words)
            word = htole64(word);
        send_text(std::string(reinterpret_cast<char *>(words.data()), 8 * words.size()));
    }

    // Shorter if the other side hangs up first.
    Words hear(size_t count) const {
        Words words(count);
        words.resize(std::max<ssize_t>(0, recv(fd_, words.data(), 8 * count, MSG_WAITALL)) / 8);
        for (uint64_t &word : words)
            word = le64toh(word);
        return words;
    }

    uint64_t version() const { return std::stoul(address_.substr(2)); }

    Words hello(uint64_t sender, uint64_t version) const {
        Words own = identity_of(address_);
        return {0x7472636d | version << 32, tcp, own[0], own[1], own[2], sender, 0, 0};
    }

    void enter(uint64_t sender = 7) const {
        say(hello(sender, version()));
        EXPECT_EQ(hear(8).at(1), tcp);
    }

    bool has_news() const {
        pollfd news{fd_, POLLIN, 0};
        return poll(&news, 1, 0) > 0;
    }

    bool is_dropped() const {
        std::vector<char> unwanted(MiB);
        return eventually([&] {
            ssize_t got = recv(fd_, unwanted.data(), MiB, MSG_DONTWAIT);
            return got == 0 || (got < 0 && errno == ECONNRESET);
        });
    }

private:
    std::string address_;
    int fd_;
};

enum Frame : uint64_t {
    Join = 0,
    Open = 4,
    Message = 9,
    Cts = 10,
    More = 11,
    Part = 12,
    Ack = 14,
    Write = 15,
    Read = 16,
    Data = 17,
    Done = 18,
    Refused = 19,
    Key = 21
};
constexpr uint64_t last = 1 << 8, is_long = 1 << 8, is_bulk = 2 << 8;
constexpr uint64_t one_span = 1 << 16, once = uint64_t{1} << 32;

constexpr uint64_t payload(uint64_t bytes) {
    return bytes << 32;
}

// As channel 0, for rt_recv.
const Words open_channel = {Open, MiB + 4096, 0, 0, 0, 0, 0};

void expect_working(rt_transport *receiver, rt_endpoint *towards_it) {
    uint64_t sent = 0x0123456789, got = 0;
    EXPECT_OK(rt_send(towards_it, {&sent, sizeof sent, nullptr}, nullptr));
    EXPECT_OK(rt_recv(receiver, nullptr, {&got, sizeof got, nullptr}, nullptr, nullptr));
    EXPECT_EQ(got, sent);
}

class Tcp : public testing::Test {
protected:
    void TearDown() override { expect_working(server, bystander); }

    Transport server{tcp}, client{tcp};
    std::string address = with_one_port(rt_address(server));
    rt_endpoint *bystander = client.connect(address.c_str());
};

TEST_F(Tcp, GarbageIsDroppedWithoutAnAnswer) {
    for (const char *garbage : {"GET / HTTP/1.0\r\n\r\n", "x", "mcr\xff"}) {
        Caller stranger(address);
        stranger.send_text(garbage);
        EXPECT_EQ(stranger.hear(1), Words{});
    }
}

TEST_F(Tcp, AnotherWireVersionIsToldOurs) {
    Caller stranger(address);
    stranger.say(stranger.hello(7, 999));
    Words answer = stranger.hear(8);
    EXPECT_EQ(answer.at(0) >> 32, stranger.version());
    EXPECT_EQ(answer.at(1) >> 32, RT_MISMATCH);
    EXPECT_TRUE(stranger.is_dropped());
}

TEST_F(Tcp, AKeyIsUselessWithoutTheSecret) {
    Buffer buffer(Memory::Private, 8, 1);
    rt_remote to = buffer.remote();
    Caller stranger(address);
    Words words = stranger.hello(7, stranger.version());
    words[3] ^= 1;
    words.insert(words.end(), {Write | last | one_span | payload(8), 0, 0, to.key[0], to.key[1],
                               to.address, 8, to.address, 0, 8 | once, 42});
    stranger.say(words);
    EXPECT_EQ(stranger.hear(8).at(1) >> 32, RT_ACCESS_DENIED);
    EXPECT_TRUE(stranger.is_dropped());
    EXPECT_TRUE(holds(buffer.data, 8, 1));
}

TEST_F(Tcp, AHandshakeMayComeInPieces) {
    Caller slow(address);
    for (uint64_t word : slow.hello(7, slow.version())) {
        slow.say(Words{word});
        expect_working(server, bystander);
    }
    EXPECT_EQ(slow.hear(8).at(1), tcp);
}

TEST_F(Tcp, ACrowdOfStrangersHoldsFewDescriptorsAndKeepsNobodyOut) {
    constexpr size_t count = 300;
    size_t before = open_descriptors();
    std::deque<Caller> crowd;
    for (size_t i = 0; i < count; i++)
        crowd.emplace_back(address).send_text("mc");
    expect_working(server, client.connect(address.c_str()));
    EXPECT_TRUE(crowd.front().is_dropped());
    EXPECT_LE(open_descriptors() - before - count, 40U);
}

TEST_F(Tcp, SilenceIsDroppedByTheDeadline) {
    rt_options options{sizeof options, 0.05, tcp, 0};
    rt_transport *impatient;
    ASSERT_OK(rt_bind(&options, &impatient));
    Caller silent(rt_address(impatient)), halting(rt_address(impatient));
    halting.send_text("mcrt");
    EXPECT_TRUE(halting.is_dropped());
    EXPECT_TRUE(silent.is_dropped());
    EXPECT_OK(rt_close(impatient));
}

TEST_F(Tcp, APeerThatBreaksTheProtocolLosesOnlyItsOwnConnection) {
    ScopedVariable quiet("MESHCOMMS_LOG", "error");
    Transport applies_the_level(tcp);
    Buffer buffer(Memory::Private, 64, 1);
    rt_remote to = buffer.remote();
    auto write = [&](uint64_t header, Words span) {
        span.insert(span.begin(), {header, 0, 0, to.key[0], to.key[1], to.address, 64});
        span.insert(span.end(), {42, 42});
        return span;
    };
    const Words offences[] = {
        {99, 0, 0},
        {Message | payload(0xffffffff), UINT64_MAX / 2, 0},
        {Message, UINT64_MAX, 0},
        {Message | is_long, 8, 0},
        {Message | is_long | is_bulk, MiB, 0},
        {Message, 0, uint64_t{5} << 32},
        {Message | is_long, MiB, 3, Message | is_long, MiB, 3},
        {Message | is_long, MiB, 3, More | payload(8), 0, 3, 42},
        {Message | is_long, MiB, 3, Part, 0, 3, 1, 1, 0, 2 * MiB},
        {Message | is_long, MiB, 3, Ack, 0, 3},
        {Key, 0, 0, 1, 1, 0, 0},
        open_channel,
        {Open, UINT64_MAX, uint64_t{1} << 32, 0, 0, 0, 0},
        {Read | 0xffffULL << 16, 0, 0},
        {Data | payload(8), 0, 0, 42},
        {Done, 1, 0},
        {Join, 0, 0, 0, 0, 0, 0},
        write(Write | one_span | payload(8), {to.address + 60, 0, 8 | once}),
        write(Write | one_span | payload(8), {to.address - 8, 0, 8 | once}),
        write(Write | one_span | payload(16), {to.address, UINT64_MAX - 7, 8 | 2 * once}),
        write(Write | one_span | payload(16), {to.address, 0, 8 | once}),
    };
    for (const Words &offence : offences) {
        Caller peer(address);
        peer.enter();
        peer.say(open_channel);
        peer.say(offence);
        EXPECT_TRUE(peer.is_dropped()) << "offence " << &offence - offences;
    }
    buffer.deregister();
    EXPECT_TRUE(holds(buffer.data, 64, 1));
}

TEST_F(Tcp, TheTargetItselfChecksRangeAndPermission) {
    Buffer writable(Memory::Private, 64, 1), readable(Memory::Private, 64, 2, RT_ACCESS_READ_ONLY);
    Caller peer(address);
    peer.enter();
    for (rt_remote to : {part(writable.remote(), 60, 8), part(readable.remote(), 0, 8)}) {
        peer.say({Write | last | one_span | payload(8), 0, 0, to.key[0], to.key[1], to.address, 8,
                  to.address, 0, 8 | once, 42});
        EXPECT_EQ(peer.hear(7).at(0), Refused);
    }
    EXPECT_TRUE(holds(writable.data, 64, 1));
    EXPECT_TRUE(holds(readable.data, 64, 2));
}

TEST_F(Tcp, AnEnormousMessageIsHeldOnlyUpToItsCredit) {
    Caller peer(address);
    peer.enter();
    peer.say(open_channel);
    peer.say({Message | is_long, uint64_t{1} << 60, 0});
    rt_arrival arrival;
    EXPECT_EQ(rt_recv(server, nullptr, {}, nullptr, &arrival), RT_TRUNCATED);
    EXPECT_EQ(arrival.bytes, uint64_t{1} << 60);
    for (int i = 0; i < 2; i++) {
        peer.say({Message | is_long | payload(MiB), uint64_t{1} << 60, 1U + i});
        peer.send_text(std::string(MiB, 'x'));
    }
    EXPECT_TRUE(peer.is_dropped());
}

TEST_F(Tcp, HalfAShortMessageTiesUpNoReceiveFromAnyone) {
    for (size_t bytes : {size_t{16}, 32 * KiB, size_t{RT_SHORT_MESSAGE_BYTES}}) {
        std::string sent(bytes, 0), got(bytes, 0);
        fill(sent.data(), bytes, 1);
        rt_request *request;
        rt_call call = into(&request);
        rt_arrival arrival;
        ASSERT_OK(rt_recv(server, nullptr, {got.data(), bytes, nullptr}, &call, &arrival));
        Caller stalled(address);
        stalled.enter();
        stalled.say(open_channel);
        stalled.say({Write | last, 0, 0, 0, 0, 0, 0, Message | payload(bytes), bytes, 0});
        EXPECT_EQ(stalled.hear(3).at(0), Done); // of the empty write, which came in the same packet
        stalled.send_text(sent.substr(0, bytes - 1));
        ASSERT_OK(rt_send(bystander, {}, nullptr));
        ASSERT_OK(finish(request));
        EXPECT_EQ(arrival.sender, rt_id(client));
        expect_working(server, bystander);

        stalled.send_text(sent.substr(bytes - 1));
        ASSERT_OK(rt_recv(server, nullptr, {got.data(), bytes, nullptr}, nullptr, &arrival));
        EXPECT_TRUE(holds(got.data(), bytes, 1));
    }
}

TEST_F(Tcp, APeerThatNeverReadsItsAnswersIsDropped) {
    Buffer buffer(Memory::Private, MiB, 1);
    rt_remote from = buffer.remote();
    Caller peer(address);
    peer.enter();
    Words reads;
    for (int i = 0; i < 1000; i++)
        reads.insert(reads.end(), {Read | last | one_span, 0, 0, from.key[0], from.key[1],
                                   from.address, MiB, from.address, 0, MiB | once});
    peer.say(reads);
    EXPECT_TRUE(peer.is_dropped());
}

TEST_F(Tcp, DeregisteringCutsOffAWriteThatHasStalledInMidFrame) {
    Buffer buffer(Memory::Private, 16, 1);
    rt_remote to = buffer.remote();
    Caller peer(address);
    peer.enter();
    peer.say({Write | last, 0, 0, 0, 0, 0, 0, Write | last | one_span | payload(16), 0, 0,
              to.key[0], to.key[1], to.address, 16, to.address, 0, 16 | once, 42});
    EXPECT_EQ(peer.hear(3).at(0), Done); // of the empty write, which came in the same packet
    buffer.deregister();
    peer.say(Words{42});
    EXPECT_EQ(peer.hear(7).at(0), Refused);
    EXPECT_TRUE(holds(buffer.data + 8, 8, 1, 8));
}

TEST_F(Tcp, DeregisteringWhatAPeerIsReadingLeavesOurMessagesIntact) {
    Buffer exposed(Memory::Private, 8, 1), message(Memory::Private, 16 * MiB, 2);
    rt_endpoint *endpoint;
    Caller peer(address, client, &endpoint);
    rt_request *send;
    rt_call call = into(&send);
    ASSERT_OK(rt_send(endpoint, message.view(), &call));
    uint64_t id = peer.hear(7 + 3).at(9) & UINT32_MAX;
    peer.hear(MiB / 8);

    // Each of these reads only checks its claim, and its answer precedes a part of the message.
    Words own = identity_of(rt_address(client)), words = {Join, 0, 0, own[1], own[2], 0, 0};
    rt_remote from = exposed.remote();
    for (int i = 0; i < 16; i++)
        words.insert(words.end(), {Read, 0, 0, from.key[0], from.key[1], from.address, 8});
    words.insert(words.end(), {Cts, 0, id});
    peer.say(words);
    EXPECT_EQ(rt_request_wait_for(send, 0.02), RT_PENDING);
    exposed.deregister();
    for (size_t at = MiB, bytes; at < message.bytes; at += bytes) {
        bytes = peer.hear(3).at(0) >> 32;
        ASSERT_TRUE(holds(peer.hear(bytes / 8).data(), bytes, 2, at));
    }
    EXPECT_OK(finish(send));
}

TEST_F(Tcp, DataInPlaceOfAnAcknowledgementBreaksTheConnection) {
    ScopedVariable quiet("MESHCOMMS_LOG", "error");
    Transport writer(tcp);
    rt_endpoint *endpoint;
    Caller peer(address, writer, &endpoint);
    uint64_t value = 42;
    rt_request *write;
    rt_call call = into(&write, 10);
    ASSERT_OK(rt_write(endpoint, {&value, 8, nullptr}, {0, 8, {1, 1}}, &call));
    EXPECT_EQ(peer.hear(11).at(10), value);
    peer.say({Data, 0, 0});
    EXPECT_FAILS(finish(write), RT_MISMATCH, "more data than was asked for");
}

TEST_F(Tcp, WhoeverClaimsAnotherPeersIdGetsNoneOfItsTraffic) {
    Transport victim(tcp);
    Caller impostor(address);
    impostor.enter(rt_id(victim));
    expect_working(victim, server.connect(rt_address(victim)));
    EXPECT_FALSE(impostor.has_news());
}

TEST_F(Tcp, ConnectingBackNeedsNoSecondSocket) {
    size_t before = open_descriptors();
    expect_working(client, server.connect(rt_address(client)));
    EXPECT_EQ(open_descriptors(), before);
}

TEST_F(Tcp, PeersThatConnectAtOnceEndUpOnOneSocket) {
    for (int round = 0; round < 100; round++) {
        Transport left(tcp), right(tcp);
        size_t before = open_descriptors();
        rt_endpoint *to_left;
        std::thread other(
            [&] { to_left = right.connect(with_one_port(rt_address(left)).c_str()); });
        rt_endpoint *to_right = left.connect(with_one_port(rt_address(right)).c_str());
        other.join();
        expect_working(left, to_left);
        expect_working(right, to_right);
        ASSERT_TRUE(eventually([&] { return open_descriptors() == before + 2; }));
        EXPECT_OK(rt_disconnect(to_left));
        EXPECT_OK(rt_disconnect(to_right));
        ASSERT_TRUE(eventually([&] { return open_descriptors() == before; }));
    }
}

TEST_F(Tcp, JoiningALinkThatIsClosingFallsBackToConnecting) {
    for (int round = 0; round < 100; round++) {
        Transport other(tcp);
        rt_endpoint *brief = other.connect(address.c_str());
        std::thread leaver([&] { EXPECT_OK(rt_disconnect(brief)); });
        rt_endpoint *back = server.connect(rt_address(other));
        leaver.join();
        expect_working(other, back);
        EXPECT_OK(rt_disconnect(back));
    }
}

TEST_F(Tcp, AnAddressThatLeadsElsewhereIsPassedOver) {
    int deaf = socket(AF_INET, SOCK_STREAM, 0); // keeps the port from anyone else
    sockaddr_in port{AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
    socklen_t length = sizeof port;
    ASSERT_EQ(bind(deaf, reinterpret_cast<sockaddr *>(&port), length), 0);
    ASSERT_EQ(getsockname(deaf, reinterpret_cast<sockaddr *>(&port), &length), 0);
    std::string dead = "127.0.0.1:" + std::to_string(ntohs(port.sin_port));
    std::string wrong = first_of(section_of(rt_address(client)));
    rt_endpoint *peer;
    EXPECT_FAILS(rt_connect(client, with_section(address, wrong).c_str(), nullptr, &peer),
                 RT_PEER_FAILED, "another transport listens there");
    EXPECT_FAILS(rt_connect(client, with_section(address, dead).c_str(), nullptr, &peer),
                 RT_PEER_FAILED,
                 ("every address refuses: " + dead + ": Connection refused").c_str());
    for (const std::string &section : {dead, std::string("damaged")}) {
        ASSERT_OK(rt_endpoint_open(client, with_section(address, section).c_str(), nullptr, nullptr,
                                   &peer));
        ASSERT_TRUE(eventually([&] { return rt_endpoint_status(peer) != RT_PENDING; }));
        EXPECT_EQ(rt_endpoint_status(peer), section == dead ? RT_PEER_FAILED : RT_INVALID_ARGUMENT);
        EXPECT_EQ(rt_endpoint_is_gone(peer), section == dead);
        rt_endpoint_release(peer);
    }
    std::string all = dead + "," + wrong + "," + section_of(address);
    expect_working(server, client.connect(with_section(address, all).c_str()));
    close(deaf);
}

TEST_F(Tcp, ADamagedListOfAddressesIsRefused) {
    for (const char *section : {"127.0.0.1", "127.0.0.1:0", "127.0.0.1:65536", "localhost:80",
                                "::1:80", "[::1]80", ":80", "127.0.0.1:80,"}) {
        rt_endpoint *peer;
        EXPECT_FAILS(rt_connect(client, with_section(address, section).c_str(), nullptr, &peer),
                     RT_INVALID_ARGUMENT, "damaged")
            << section;
    }
}

TEST_F(Tcp, ManyPeersAreServedAtOnce) {
    std::deque<Transport> peers;
    Buffer source(Memory::Private, 3 * MiB, 1), landing(Memory::Private, 3 * MiB, 2);
    std::vector<rt_request *> sends(12);
    for (size_t i = 0; i < sends.size(); i++) {
        rt_call call = into(&sends[i]);
        rt_endpoint *peer = peers.emplace_back(tcp).connect(address.c_str());
        ASSERT_OK(rt_send(peer, source.view(i, 2 * MiB + i), &call));
    }
    for (size_t i = 0; i < sends.size(); i++) {
        rt_arrival arrival;
        ASSERT_OK(rt_recv(server, nullptr, landing.view(), nullptr, &arrival));
        EXPECT_EQ(arrival.sender, rt_id(peers.at(arrival.bytes - 2 * MiB)));
        EXPECT_TRUE(holds(landing.data, arrival.bytes, 1, arrival.bytes - 2 * MiB));
    }
    for (rt_request *send : sends)
        EXPECT_OK(finish(send));
}

TEST_F(Tcp, ARefusedPieceKeepsTheWholeBatchFromLanding) {
    Buffer source(Memory::Private, 4 * MiB, 1), first(Memory::Private, 4 * MiB, 2);
    Buffer second(Memory::Private, 8, 3, RT_ACCESS_READ_ONLY);
    rt_piece pieces[] = {{source.view(), first.remote()}, {source.view(0, 8), second.remote()}};
    EXPECT_FAILS(rt_write_batch(bystander, pieces, 2, nullptr), RT_ACCESS_DENIED, "piece 1");
    EXPECT_TRUE(holds(first.data, first.bytes, 2));
}

// Returns how many sockets the connection has after 24 MiB each way. A megabyte needs only one.
size_t sockets_when_busy() {
    Transport left(tcp), right(tcp);
    Buffer source(Memory::Private, 24 * MiB + 5, 1), target(Memory::Private, source.bytes, 2);
    size_t before = open_descriptors();
    rt_endpoint *peer = left.connect(with_one_port(rt_address(right)).c_str());
    EXPECT_OK(rt_write(peer, source.view(0, MiB), target.remote(), nullptr));
    EXPECT_EQ(open_descriptors(), before + 2);
    EXPECT_OK(rt_write(peer, source.view(), target.remote(), nullptr));
    fill(source.data, source.bytes, 3);
    EXPECT_OK(rt_read(peer, source.view(), target.remote(), nullptr));
    EXPECT_TRUE(holds(source.data, source.bytes, 1));
    return (open_descriptors() - before) / 2;
}

TEST(TcpStripes, ABusyConnectionOpensAsManySocketsAsTheSettingSays) {
    for (int count : {1, 3, 16}) {
        ScopedVariable sockets("MESHCOMMS_TCP_SOCKETS", std::to_string(count).c_str());
        EXPECT_EQ(sockets_when_busy(), size_t(count));
    }
}

TEST(TcpStripes, TheNicsVendorTellsACloudThatCapsEachFlow) {
    if (geteuid() != 0)
        GTEST_SKIP() << "only root can make up a NIC's vendor";
    in_child([] {
        ScopedVariable loopback("MESHCOMMS_SOCKET_IFNAME", "lo");
        ASSERT_EQ(unshare(CLONE_NEWNS), 0);
        ASSERT_EQ(mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr), 0);
        ASSERT_EQ(mount("none", "/sys/class/net", "tmpfs", 0, nullptr), 0);
        std::filesystem::create_directories("/sys/class/net/lo/device");
        for (auto [vendor, count] : {std::pair{"0x1d0f", 16U}, {"0x1ae0", 4U}, {"0x15b3", 1U}}) {
            std::ofstream("/sys/class/net/lo/device/vendor") << vendor << "\n";
            EXPECT_EQ(sockets_when_busy(), count) << vendor;
        }
    });
}

TEST(TcpStripes, MessagesOutliveTheirSenderAndItsEndIsNoticed) {
    ScopedVariable sockets("MESHCOMMS_TCP_SOCKETS", "4");
    constexpr size_t count = 400, bytes = 60 * KiB;
    auto receiver = [](Side &side) {
        Buffer buffer(Memory::Private, bytes, 2);
        for (size_t i = 0; i < count; i++) {
            ASSERT_OK(rt_recv(side.transport, side.peer, buffer.view(), nullptr, nullptr));
            ASSERT_TRUE(holds(buffer.data, bytes, 1, i));
        }
        EXPECT_EQ(rt_recv(side.transport, side.peer, {}, nullptr, nullptr), RT_PEER_FAILED);
    };
    run_processes(tcp, receiver, [](Side &side) {
        Buffer buffer(Memory::Private, bytes + count, 1);
        for (size_t i = 0; i < count; i++)
            ASSERT_OK(rt_send(side.peer, buffer.view(i, bytes), nullptr));
        side.transport.close();
    });
}

TEST(TcpStopped, AWriteThatTimesOutInMidFrameLeavesTheSharedSocketWorking) {
    auto writer = [](Side &side) {
        auto remote = side.hear<rt_remote>();
        Buffer kept(Memory::Private, MiB, 3);
        side.stop_other();
        {
            Buffer freed(Memory::Private, 48 * MiB, 1);
            rt_call brief = within(0.05);
            EXPECT_FAILS(rt_write(side.peer, freed.view(), remote, &brief), RT_TIMEOUT, "transfer");
        }
        side.continue_other();
        side.tell(kept.remote());
        side.meet();
    };
    run_processes(tcp, writer, [](Side &side) {
        Buffer target(Memory::Private, 48 * MiB, 2), local(Memory::Private, MiB, 2);
        side.tell(target.remote());
        EXPECT_OK(rt_read(side.peer, local.view(), side.hear<rt_remote>(), nullptr));
        EXPECT_TRUE(holds(local.data, MiB, 3));
        side.meet();
    });
}

TEST(TcpStopped, MessagesSurviveACloseWhileTheirReceiverIsStopped) {
    constexpr size_t count = 15, bytes = 64 * KiB;
    auto sender = [](Side &side) {
        Buffer buffer(Memory::Private, count * bytes, 1);
        side.stop_other();
        for (size_t i = 0; i < count; i++)
            EXPECT_OK(rt_send(side.peer, buffer.view(i * bytes, bytes), nullptr));
        side.transport.close();
        side.continue_other();
        side.meet();
    };
    run_processes(tcp, sender, [](Side &side) {
        side.meet();
        rt_send(side.peer, {}, nullptr); // if it leaves, the closed socket answers with a reset
        Buffer buffer(Memory::Private, count * bytes, 2);
        for (size_t i = 0; i < count; i++)
            EXPECT_OK(rt_recv(side.transport, side.peer, buffer.view(i * bytes, bytes), nullptr,
                              nullptr));
        EXPECT_TRUE(holds(buffer.data, buffer.bytes, 1));
    });
}

TEST(TcpStopped, AStoppedPeerIsNotTakenForALostHost) {
    ScopedVariable limit("MESHCOMMS_LINK_TIMEOUT", "0.2");
    auto writer = [](Side &side) {
        Buffer local(Memory::Private, 48 * MiB, 1);
        auto remote = side.hear<rt_remote>();
        side.stop_other();
        rt_request *request;
        rt_call call = into(&request);
        ASSERT_OK(rt_write(side.peer, local.view(), remote, &call));
        EXPECT_EQ(rt_request_wait_for(request, 1.5), RT_PENDING);
        side.continue_other();
        EXPECT_OK(finish(request));
        side.meet();
    };
    run_processes(tcp, writer, [](Side &side) {
        Buffer target(Memory::Private, 48 * MiB, 2);
        side.tell(target.remote());
        side.meet();
        EXPECT_TRUE(holds(target.data, target.bytes, 1));
    });
}

TEST(TcpProgress, ATargetThatStopsPollingIsStillServed) {
    auto reader = [](Side &side) {
        Buffer local(Memory::Private, 100, 2);
        auto remote = side.hear<rt_remote>();
        EXPECT_OK(rt_read(side.peer, local.view(), remote, nullptr));
        EXPECT_TRUE(holds(local.data, 100, 1));
        EXPECT_OK(rt_send(side.peer, {}, nullptr));
        side.meet();
    };
    run_processes(tcp, reader, [](Side &side) {
        Buffer buffer(Memory::Private, 100, 1);
        rt_request *request;
        rt_call call = into(&request);
        ASSERT_OK(rt_recv(side.transport, side.peer, {}, &call, nullptr));
        for (int i = 0; i < 1000; i++)
            ASSERT_EQ(rt_request_test(request), RT_PENDING);
        side.tell(buffer.remote());
        side.meet();
        EXPECT_OK(finish(request));
    });
}

TEST(TcpSockets, KeepTheSystemsCongestionControlUnlessItIsBbr) {
    std::string system;
    ASSERT_TRUE(std::ifstream("/proc/sys/net/ipv4/tcp_congestion_control") >> system);
    auto sockets_with = [](const std::string &wanted) {
        int count = 0;
        for (const auto &entry : std::filesystem::directory_iterator("/proc/self/fd")) {
            char name[16] = "";
            socklen_t length = sizeof name - 1;
            getsockopt(std::stoi(entry.path().filename()), IPPROTO_TCP, TCP_CONGESTION, name,
                       &length);
            count += name == wanted;
        }
        return count;
    };
    const std::string expected = system == "bbr" ? "reno" : system;
    const int before = sockets_with(expected);
    Transport transport(tcp);
    transport.connect(rt_address(transport));
    EXPECT_GE(sockets_with(expected) - before, 3) << "the listener, and both ends";
}

} // namespace
