// Two hosts for a job, and the test's own end of a connection to its store.
#pragma once

#include "host.hpp"

#include "leaves/store/wire.h"

#include <chrono>

constexpr int port = 29500;

// Two hosts on one cable. The second knows the first by name.
class Network : public OnHosts {
protected:
    void SetUp() override {
        OnHosts::SetUp();
        if (IsSkipped())
            return;
        first = std::make_unique<Host>("first");
        second = std::make_unique<Host>("second", "10.0.0.1 first\n");
        first->link("eth0", "10.0.0.1/24", *second, "10.0.0.2/24");
    }

    // Even ranks run on the first host, and odd ones on the second.
    Started start(int rank, int size, const std::string &address, const Words &settings = {},
                  const Words &flags = {}) const {
        return (rank % 2 == 0 ? first : second)
            ->start(place(rank, size, address) + settings + Words{RANK_PATH} + flags);
    }

    std::vector<Started> start_all(int size, const std::string &address, const Words &settings = {},
                                   const Words &flags = {}) const {
        std::vector<Started> ranks(size);
        for (int rank = size; rank-- > 0;)
            ranks[rank] = start(rank, size, address, settings, flags);
        return ranks;
    }

    // Rank 0, once its store listens. It goes on when it is given a line.
    Started start_store(int size, const Words &settings = {}) const {
        Started rank = start(0, size, "first", settings, {"--hold-store"});
        EXPECT_EQ(rank->read_lines(1), Words{"store"});
        return rank;
    }

    // What a lone rank 1 prints, which must be soon after its timeout.
    std::string failure_of_rank_one(const std::string &address, const Words &settings = {}) const {
        const auto began = std::chrono::steady_clock::now();
        std::string out =
            start(1, 2, address, Words{"MESHCOMMS_TIMEOUT=0.3"} + settings)->finish().out;
        EXPECT_LT(std::chrono::steady_clock::now() - began, std::chrono::seconds(10));
        return out;
    }

    // Where the ranks of the second host listen, once a job has formed.
    Words listeners_of_job(const std::string &address, const Words &settings) const {
        const std::vector<Started> ranks = start_all(2, address, settings, {"--hold"});
        EXPECT_EQ(ranks[0]->read_lines(1) + ranks[1]->read_lines(1), greetings(2, 2));
        return second->listeners();
    }

    std::unique_ptr<Host> first, second;
};

template <class T>
T receive(const Socket &socket) {
    T value{};
    socket.receive(sizeof value).copy(reinterpret_cast<char *>(&value), sizeof value);
    return value;
}

// Makes the handshake of a job with no secret.
inline bool is_admitted_by_store(const Socket &client) {
    const auto challenge = receive<mc_store_challenge>(client);
    mc_store_hello hello{};
    hello.magic = MC_STORE_MAGIC;
    hello.client = 2;
    hello.proof = mc_store_proof("", MC_STORE_CLIENT, &challenge, &hello);
    client.send(&hello, sizeof hello);
    const rt_digest proof = mc_store_proof("", MC_STORE_SERVER, &challenge, &hello);
    const auto hello_reply = receive<mc_store_hello_reply>(client);
    return rt_digests_equal(&hello_reply.proof, &proof) &&
           hello_reply.admission == MC_STORE_ADMITTED;
}
