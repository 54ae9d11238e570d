// Sends, receives and batches.
#include "harness/random.h"
#include "harness/trial.h"

#include <deque>
#include <thread>

namespace mctest {
namespace {

// Buffered, eager, and rendezvous.
constexpr size_t kSizes[] = {8, 1000, 300007};

mc_status send(const Rank &self, const Buffer &buffer, int peer, int tag = 0,
               mc_call call = blocking()) {
    return mc_send(self.comm, buffer.data(), buffer.bytes(), MC_UINT8, peer, tag, &call);
}

mc_status receive(const Rank &self, const Buffer &buffer, int peer, int tag = 0,
                  mc_message_info *info = nullptr, mc_call call = blocking()) {
    return mc_recv(self.comm, buffer.data(), buffer.bytes(), MC_UINT8, peer, tag, info, &call);
}

AssertionResult arrives(const Rank &self, size_t bytes, uint64_t seed, int peer, int tag = 0) {
    const Buffer buffer(bytes);
    const AssertionResult result = succeeded(receive(self, buffer, peer, tag));
    return result ? buffer.holds(seed) : result;
}

mc_message message(mc_direction direction, const Buffer &buffer, int peer, int tag = 0) {
    return {direction, MC_UINT8, buffer.data(), buffer.bytes(), peer, tag, nullptr};
}

TEST(Messages, ArriveAtEverySizeAndInEveryKindOfBuffer) {
    for (const Layout layout : {Layout::processes, Layout::threads})
        for (const char *single_copy : {"auto", "off"})
            Job(2, layout).set("MESHCOMMS_SINGLE_COPY", single_copy).run([](Rank &self) {
                Random random(self.rank);
                int sender = 0;
                for (size_t power = 1; power <= (scaled_down() ? 2 : 8) * MiB; power *= 2)
                    for (const size_t bytes : {power - 1, power, power + 1}) {
                        Buffer buffer(bytes, static_cast<Memory>(random.index(2)),
                                      random.below(64));
                        sender = 1 - sender;
                        ASSERT_OK(self.rank == sender ? send(self, buffer.fill(bytes), 1 - sender)
                                                      : receive(self, buffer, sender));
                        ASSERT_TRUE(buffer.holds(bytes));
                    }
            });
}

TEST(Messages, CountZeroTakesNullBuffers) {
    Job(2).run([](Rank &self) {
        mc_message_info info{-1, -1, 99};
        ASSERT_OK(mc_send(self.comm, nullptr, 0, MC_INT32, 1 - self.rank, INT32_MAX, nullptr));
        ASSERT_OK(
            mc_recv(self.comm, nullptr, 0, MC_INT32, MC_ANY_SOURCE, MC_ANY_TAG, &info, nullptr));
        EXPECT_EQ(info.source, 1 - self.rank);
        EXPECT_EQ(info.tag, INT32_MAX);
        EXPECT_EQ(info.count, 0U);
        EXPECT_OK(mc_batch(self.comm, nullptr, 0, nullptr));
    });
}

TEST(Messages, TagsLetALaterMessageBeReceivedFirst) {
    Job(2).run([](Rank &self) {
        int values[2] = {7, 9};
        if (self.rank == 0) {
            ASSERT_OK(mc_send(self.comm, &values[0], 1, MC_INT32, 1, 5, nullptr));
            ASSERT_OK(mc_send(self.comm, &values[1], 1, MC_INT32, 1, 6, nullptr));
            return;
        }
        ASSERT_OK(mc_recv(self.comm, &values[0], 1, MC_INT32, 0, 6, nullptr, nullptr));
        ASSERT_OK(mc_recv(self.comm, &values[1], 1, MC_INT32, 0, 5, nullptr, nullptr));
        EXPECT_EQ(values[0], 9);
        EXPECT_EQ(values[1], 7);
    });
}

TEST(Messages, SmallSendsCompleteBeforeAnyReceive) {
    Job(3).run([](Rank &self) {
        Buffer buffer(MC_BUFFERED_BYTES);
        // Later rounds need the allowance to come back.
        for (int round = 0; round < 5; round++) {
            for (int peer = 0; peer < self.size; peer++)
                for (int n = 0; n < MC_BUFFERED_MESSAGES; n++)
                    ASSERT_OK(send(self, buffer.fill(derive(n + round, self.rank)), peer, n));
            self.meet();
            for (int peer = 0; peer < self.size; peer++)
                for (int n = MC_BUFFERED_MESSAGES - 1; n >= 0; n--)
                    ASSERT_TRUE(arrives(self, buffer.bytes(), derive(n + round, peer), peer, n));
            self.meet();
        }
    });
}

// Rank 0 starts all its sends before rank 1 receives any.
void check_flood(int messages, bool reversed) {
    Job(2).run([&](Rank &self) {
        const auto bytes_of = [](int n) { return n % 50 == 7 ? kSizes[2] : kSizes[n % 2]; };
        if (self.rank == 1) {
            self.await(0);
            ASSERT_TRUE(usable(self.comm));
            for (int i = 0; i < messages; i++) {
                const int n = reversed ? messages - 1 - i : i;
                ASSERT_TRUE(arrives(self, bytes_of(n), n, 0, reversed ? n : MC_ANY_TAG)) << n;
            }
            return;
        }
        std::deque<Buffer> buffers;
        std::vector<mc_request *> requests(messages);
        for (int n = 0; n < messages; n++)
            ASSERT_OK(send(self, buffers.emplace_back(bytes_of(n)).fill(n), 1, reversed ? n : n % 3,
                           with_request(&requests[n])));
        self.post(0);
        EXPECT_TRUE(usable(self.comm));
        for (mc_request *request : requests)
            EXPECT_OK(finish(request));
    });
}

TEST(Messages, AFloodOfUnexpectedMessagesKeepsItsOrder) {
    check_flood(3000, false);
}

TEST(Messages, TheLastOfAFloodCanBeReceivedFirst) {
    check_flood(1000, true);
}

TEST(Messages, BlockingSendsToALateReceiverKeepTheirOrder) {
    Job(2).run([](Rank &self) {
        sleep_for(0.05 * self.rank);
        for (int n = 0; n < 5000; n++) {
            int value = self.rank == 0 ? n : -1;
            ASSERT_OK(self.rank == 0
                          ? mc_send(self.comm, &value, 1, MC_INT32, 1, 0, nullptr)
                          : mc_recv(self.comm, &value, 1, MC_INT32, 0, 0, nullptr, nullptr));
            ASSERT_EQ(value, n);
        }
    });
}

TEST(Messages, AMessageGoesToTheEarliestReceiveThatMatches) {
    Job(2).run([](Rank &self) {
        const int sources[] = {0, MC_ANY_SOURCE, 0, MC_ANY_SOURCE, 0};
        const int tags[] = {2, 1, MC_ANY_TAG, MC_ANY_TAG, 1};
        const int sent_tags[] = {1, 1, 2, 1, 1};
        const int expected[] = {2, 0, 1, 3, 4};
        if (self.rank == 0) {
            self.await(0);
            for (int n = 0; n < 5; n++)
                ASSERT_OK(mc_send(self.comm, &n, 1, MC_INT32, 1, sent_tags[n], nullptr));
            return;
        }
        int values[5];
        mc_request *requests[5];
        for (int n = 0; n < 5; n++) {
            const mc_call call = with_request(&requests[n]);
            ASSERT_OK(
                mc_recv(self.comm, &values[n], 1, MC_INT32, sources[n], tags[n], nullptr, &call));
        }
        self.post(0);
        for (int n = 0; n < 5; n++) {
            EXPECT_OK(finish(requests[n]));
            EXPECT_EQ(values[n], expected[n]);
        }
    });
}

// The rule of comms.h, applied by searching.
class Matcher {
public:
    // Returns the number of the partner, or -1 if this one has to wait.
    int add(mc_direction direction, int tag, int number) {
        auto &others = waiting_[direction != MC_SEND];
        for (auto other = others.begin(); other != others.end(); ++other)
            if (other->first == tag || other->first == MC_ANY_TAG || tag == MC_ANY_TAG) {
                const int partner = other->second;
                others.erase(other);
                return partner;
            }
        waiting_[direction == MC_SEND].emplace_back(tag, number);
        return -1;
    }

private:
    std::deque<std::pair<int, int>> waiting_[2];
};

TEST(Messages, RandomWildcardsMatchAsASearchWould) {
    Job(1).run([](Rank &self) {
        constexpr int kCalls = 4000;
        Random random(3);
        Matcher model;
        std::vector<int> values(kCalls);
        std::vector<mc_request *> requests(kCalls);
        for (int n = 0; n < kCalls; n++) {
            // Mostly one and then mostly the other, so that each queue grows long in turn.
            const bool sends = (random.index(5) == 0) == (n / 250 % 2 == 0);
            const int tag = !sends && random.index(8) == 0 ? MC_ANY_TAG : random.index(30);
            const mc_call call = with_request(&requests[n]);
            values[n] = sends ? n : -1;
            ASSERT_OK(sends ? mc_send(self.comm, &values[n], 1, MC_INT32, 0, tag, &call)
                            : mc_recv(self.comm, &values[n], 1, MC_INT32, -random.index(2), tag,
                                      nullptr, &call));
            const int partner = model.add(sends ? MC_SEND : MC_RECV, tag, n);
            if (partner < 0)
                continue;
            ASSERT_OK(mc_request_wait(requests[sends ? partner : n]));
            ASSERT_EQ(values[partner], values[n]) << n;
        }
        EXPECT_OK(mc_comm_abort(self.comm, nullptr));
        for (mc_request *request : requests)
            finish(request);
    });
}

TEST(Messages, ReceivesBehindOthersKeepTheirOwnDeadlines) {
    Job(1).run([](Rank &self) {
        const double timeouts[] = {3600, 0.05, 3600, 0.001, 0.02, 3600};
        int values[6];
        mc_request *requests[6];
        Callback ended[6];
        for (int tag = 0; tag < 6; tag++) {
            mc_call call = ended[tag].call();
            call.request = &requests[tag];
            call.timeout = timeouts[tag];
            ASSERT_OK(mc_recv(self.comm, &values[tag], 1, MC_INT32, 0, tag, nullptr, &call));
        }
        for (const int tag : {1, 3, 4, 0, 2, 5}) {
            if (timeouts[tag] > 1) {
                ASSERT_OK(mc_send(self.comm, &tag, 1, MC_INT32, 0, tag, nullptr));
            }
            EXPECT_EQ(ended[tag].wait(), timeouts[tag] > 1 ? MC_OK : MC_TIMEOUT);
            finish(requests[tag]);
        }
    });
}

TEST(Messages, AnySourceHearsEveryRankInItsOwnOrder) {
    for (const Layout layout : kLayouts)
        Job(5, layout).run([](Rank &self) {
            constexpr int kEach = 12;
            if (self.rank != 2) {
                for (int n = 0; n < kEach; n++)
                    ASSERT_OK(send(self, Buffer(kSizes[n % 3]).fill(derive(n, self.rank)), 2, n));
                return;
            }
            std::vector<int> heard(self.size);
            for (int i = 0; i < 4 * kEach; i++) {
                const Buffer buffer(kSizes[2]);
                mc_message_info info{};
                ASSERT_OK(receive(self, buffer, MC_ANY_SOURCE, MC_ANY_TAG, &info));
                ASSERT_EQ(info.tag, heard.at(info.source)++);
                ASSERT_EQ(info.count, kSizes[info.tag % 3]);
                ASSERT_TRUE(buffer.holds(derive(info.tag, info.source), info.count));
            }
        });
}

TEST(Messages, ReceiveThenSendDoesNotDeadlockEvenToSelf) {
    for (const int size : {1, 2, 4})
        Job(size).run([](Rank &self) {
            for (const size_t bytes : {size_t{8}, 5 * KiB, 3 * MiB})
                for (int step = 0; step < self.size; step++) {
                    const int from = (self.rank + self.size - step) % self.size;
                    const Buffer out(bytes);
                    mc_request *request = nullptr;
                    ASSERT_OK(receive(self, out, from, 0, nullptr, with_request(&request)));
                    EXPECT_OK(
                        send(self, Buffer(bytes).fill(self.rank), (self.rank + step) % self.size));
                    ASSERT_OK(finish(request));
                    ASSERT_TRUE(out.holds(from));
                }
        });
}

TEST(Messages, CompleteByCallbackWithNobodyWaiting) {
    for (const int size : {1, 2})
        Job(size).run([](Rank &self) {
            const int peer = self.size - 1 - self.rank;
            for (const size_t bytes : kSizes) {
                Buffer in(bytes);
                const Buffer out(bytes);
                Callback sent;
                Callback received;
                ASSERT_OK(send(self, in.fill(self.rank), peer, 0, sent.call()));
                ASSERT_OK(receive(self, out, peer, 0, nullptr, received.call()));
                ASSERT_OK(sent.wait());
                in.fill(99);
                ASSERT_OK(received.wait());
                EXPECT_TRUE(out.holds(peer));
            }
        });
}

TEST(Messages, AReceiveThatDoesNotFitLeavesTheMessageForARetry) {
    for (const int size : {1, 2})
        Job(size).run([](Rank &self) {
            const int peer = self.size - 1 - self.rank;
            for (const size_t bytes : kSizes) {
                Buffer in(bytes);
                mc_request *request = nullptr;
                ASSERT_OK(send(self, in.fill(self.rank), peer, 4, with_request(&request)));

                const Buffer out(bytes + 1);
                mc_message_info info{};
                const auto attempt = [&](size_t count, mc_type type, mc_message_info *to) {
                    info = {};
                    return mc_recv(self.comm, out.data(), count, type, peer, 4, to, nullptr);
                };
                EXPECT_TRUE(fails(attempt(bytes - 1, MC_UINT8, &info), MC_TRUNCATED,
                                  {std::to_string(bytes), std::to_string(bytes - 1)}));
                EXPECT_EQ(info.source, peer);
                EXPECT_EQ(info.tag, 4);
                EXPECT_EQ(info.count, bytes);
                EXPECT_TRUE(fails(attempt(bytes, MC_INT8, &info), MC_MISMATCH, {"int8", "uint8"}));
                EXPECT_EQ(info.count, bytes);
                EXPECT_TRUE(fails(attempt(bytes + 1, MC_UINT8, nullptr), MC_MISMATCH,
                                  {std::to_string(bytes), std::to_string(bytes + 1)}));
                EXPECT_TRUE(out.blank());

                EXPECT_OK(attempt(bytes + 1, MC_UINT8, &info));
                EXPECT_EQ(info.count, bytes);
                EXPECT_TRUE(out.holds(self.size - 1 - self.rank, bytes));
                EXPECT_OK(finish(request));
            }
            EXPECT_TRUE(usable(self.comm));
        });
}

TEST(Messages, AMessageRefusedByOneWaitingReceiveGoesToTheNext) {
    Job(2).run([](Rank &self) {
        for (const size_t bytes : kSizes) {
            if (self.rank == 0) {
                self.meet();
                ASSERT_OK(send(self, Buffer(bytes).fill(bytes), 1));
                continue;
            }
            const Buffer small(bytes - 1);
            const Buffer right(bytes);
            mc_request *requests[2];
            ASSERT_OK(receive(self, small, 0, 0, nullptr, with_request(&requests[0])));
            ASSERT_OK(receive(self, right, 0, 0, nullptr, with_request(&requests[1])));
            self.meet();
            EXPECT_OK(finish(requests[1]));
            EXPECT_TRUE(fails(finish(requests[0]), MC_TRUNCATED));
            EXPECT_TRUE(small.blank());
            EXPECT_TRUE(right.holds(bytes));
        }
    });
}

TEST(Messages, AReceiveThatTimesOutIsWithdrawnAndBreaksNothing) {
    Job(2).run([](Rank &self) {
        const int peer = 1 - self.rank;
        const Buffer early(8);
        EXPECT_TRUE(fails(receive(self, early, peer, 0, nullptr, blocking(0.05)), MC_TIMEOUT));
        EXPECT_TRUE(blames({peer}));
        self.meet();
        ASSERT_OK(send(self, Buffer(8).fill(self.rank), peer));
        EXPECT_TRUE(arrives(self, 8, peer, peer));
        EXPECT_TRUE(early.blank());
        EXPECT_TRUE(usable(self.comm));
    });
}

TEST(Messages, FlowWhileACollectiveIsPending) {
    Job(2).run([](Rank &self) {
        for (const size_t bytes : kSizes) {
            Trial trial(Case(Collective::all_reduce, bytes), self.comm);
            if (self.rank == 0) {
                mc_request *request = nullptr;
                ASSERT_OK(trial.start(with_request(&request)));
                EXPECT_OK(send(self, Buffer(bytes).fill(1), 1));
                EXPECT_OK(finish(request));
            } else {
                EXPECT_TRUE(arrives(self, bytes, 1, 0));
                EXPECT_OK(trial.start());
            }
            EXPECT_TRUE(trial.verify());
        }
    });
}

TEST(Messages, StayInTheirOwnCommunicator) {
    Job(2).run([](Rank &self) {
        mc_comm *reversed = nullptr;
        ASSERT_OK(mc_comm_split(self.comm, 0, -self.rank, nullptr, &reversed));
        int value = 5;
        ASSERT_OK(send(self, Buffer(4).fill(self.rank), 1 - self.rank));
        ASSERT_OK(mc_send(reversed, &value, 1, MC_INT32, self.rank, 0, nullptr));
        mc_message_info info{};
        value = 0;
        EXPECT_OK(
            mc_recv(reversed, &value, 1, MC_INT32, MC_ANY_SOURCE, MC_ANY_TAG, &info, nullptr));
        EXPECT_EQ(value, 5);
        EXPECT_EQ(info.source, self.rank);
        EXPECT_TRUE(arrives(self, 4, 1 - self.rank, MC_ANY_SOURCE));
        EXPECT_OK(mc_comm_destroy(reversed));
    });
}

TEST(Messages, FlowFromSeveralThreadsBesideCollectives) {
    for (const Layout layout : {Layout::processes, Layout::threads})
        Job(2, layout).run([](Rank &self) {
            std::thread threads[4];
            for (int tag = 0; tag < 4; tag++)
                threads[tag] = std::thread([&, tag] {
                    for (int n = 0; n < 60; n++) {
                        const size_t bytes = kSizes[(n + tag) % 3];
                        if (n % 2 == self.rank)
                            ASSERT_OK(
                                send(self, Buffer(bytes).fill(derive(n, tag)), 1 - self.rank, tag));
                        else
                            ASSERT_TRUE(arrives(self, bytes, derive(n, tag), 1 - self.rank, tag));
                    }
                });
            for (int n = 0; n < 10; n++)
                EXPECT_TRUE(usable(self.comm));
            for (std::thread &thread : threads)
                thread.join();
        });
}

TEST(Batch, AnExchangeWithAllSendsFirstDoesNotDeadlock) {
    for (const Layout layout : kLayouts)
        Job(4, layout).run([](Rank &self) {
            for (const bool wait : {true, false}) {
                std::deque<Buffer> buffers;
                std::vector<mc_message> batch;
                for (const mc_direction direction : {MC_SEND, MC_RECV})
                    for (int peer = 0; peer < self.size; peer++)
                        for (const size_t bytes : kSizes) {
                            Buffer &buffer = buffers.emplace_back(bytes);
                            if (direction == MC_SEND)
                                buffer.fill(derive(self.rank, peer));
                            batch.push_back(message(direction, buffer, peer));
                        }
                mc_request *request = nullptr;
                const mc_call call = wait ? blocking() : with_request(&request);
                std::vector<mc_message> copy = batch;
                ASSERT_OK(mc_batch(self.comm, copy.data(), copy.size(), &call));
                copy.assign(copy.size(), mc_message{});
                ASSERT_OK(wait ? MC_OK : finish(request));
                for (size_t i = 0; i < batch.size(); i++)
                    ASSERT_TRUE(buffers[i].holds(batch[i].direction == MC_SEND
                                                     ? derive(self.rank, batch[i].peer)
                                                     : derive(batch[i].peer, self.rank)));
            }
        });
}

// Two ranks pass buffers of the board back and forth, which any mix of directions must survive.
TEST(Batch, LopsidedTrafficArrivesWhole) {
    for (const Layout layout : kLayouts)
        Job(3, layout).run([](Rank &self) {
            Random random(7); // the same on every rank, so that all know every message
            for (int round = 0; round < 40; round++) {
                std::deque<Buffer> buffers;
                std::vector<mc_message> batch;
                std::vector<uint64_t> seeds;
                for (int left = 1 + random.index(8); left > 0; left--) {
                    const int from = random.index(self.size), to = random.index(self.size);
                    const size_t bytes = 4000 + random.below(size_t{200} << random.below(11));
                    const uint64_t seed = random.next();
                    if (from == self.rank)
                        batch.push_back(
                            message(MC_SEND, buffers.emplace_back(bytes).fill(seed), to));
                    if (to == self.rank)
                        batch.push_back(message(MC_RECV, buffers.emplace_back(bytes), from));
                    seeds.resize(batch.size(), seed);
                }
                ASSERT_OK(mc_batch(self.comm, batch.data(), batch.size(), nullptr));
                for (size_t i = 0; i < batch.size(); i++)
                    ASSERT_TRUE(buffers[i].holds(seeds[i])) << "round " << round;
            }
        });
}

// Rank 1 finds the message that it wants next in the link, behind another, among the unexpected
// ones, or not yet sent. Its own send must go once in each case.
TEST(Batch, AShortExchangeTakesTheEarliestMessageWhereverThatIs) {
    Job(2).run([](Rank &self) {
        for (const size_t bytes : {0, 48, 64, 257, 4096}) {
            Buffer in(bytes), out(bytes);
            const int sent_tags[] = {1, 2, 1, 2}, wanted_tags[] = {1, 1, 2, 2, 3};
            const uint64_t wanted_seeds[] = {0, 2, 1, 3, 4};
            if (self.rank == 0) {
                std::deque<Buffer> sent;
                std::vector<mc_request *> requests(4);
                for (int n = 0; n < 4; n++)
                    ASSERT_OK(send(self, sent.emplace_back(bytes).fill(n), 1, sent_tags[n],
                                   with_request(&requests[n])));
                self.meet();
                for (int n = 0; n < 5; n++)
                    ASSERT_TRUE(arrives(self, bytes, 10 + n, 1));
                ASSERT_OK(send(self, in.fill(4), 1, 3));
                for (mc_request *request : requests)
                    ASSERT_OK(finish(request));
                continue;
            }
            self.meet();
            for (int n = 0; n < 5; n++) {
                mc_message_info info{};
                mc_message batch[] = {message(MC_RECV, out, 0, wanted_tags[n]),
                                      message(MC_SEND, in.fill(10 + n), 0)};
                batch[0].info = &info;
                ASSERT_OK(mc_batch(self.comm, batch, 2, nullptr));
                ASSERT_TRUE(out.holds(wanted_seeds[n]));
                EXPECT_EQ(info.source, 0);
                EXPECT_EQ(info.tag, wanted_tags[n]);
                EXPECT_EQ(info.count, bytes);
            }
        }
    });
}

// The way in which rank 1 meets a message whose request brings data along.
enum class Meeting {
    posted,
    unexpected,
    refused,
    reply_waits
};

void check_first_piece(Rank &self, size_t bytes, Meeting meeting, uint64_t seed) {
    // Whoever has just received on a bounce buffer holds one.
    Buffer buffer(bytes), token(5000), none(0);
    ASSERT_OK(self.rank == 1 ? send(self, token, 0) : receive(self, token, 1));
    const int fillers = meeting == Meeting::reply_waits ? 300 : 0; // they fill the link for a while
    std::vector<mc_request *> requests(1 + fillers);
    if (self.rank == 0) {
        self.meet();
        const mc_message batch[] = {message(MC_SEND, buffer.fill(seed), 1, 1),
                                    message(MC_SEND, none, 1, 2)};
        ASSERT_OK(mc_batch(self.comm, batch, 2, nullptr));
        buffer.fill(seed + 1);
        for (int n = 0; n < fillers; n++)
            ASSERT_OK(receive(self, none, 1, 3));
        return;
    }
    for (int n = 1; n <= fillers; n++)
        ASSERT_OK(send(self, none, 0, 3, with_request(&requests[n])));
    const Buffer shorter(bytes - 1);
    if (meeting != Meeting::unexpected) {
        ASSERT_OK(receive(self, meeting == Meeting::refused ? shorter : buffer, 0, 1, nullptr,
                          with_request(&requests[0])));
    }
    self.meet();
    ASSERT_OK(receive(self, none, 0, 2));
    if (meeting == Meeting::refused) {
        ASSERT_EQ(finish(requests[0]), MC_TRUNCATED);
        ASSERT_TRUE(shorter.blank());
    }
    if (meeting == Meeting::refused || meeting == Meeting::unexpected) {
        ASSERT_OK(receive(self, buffer, 0, 1, nullptr, with_request(&requests[0])));
    }
    for (mc_request *request : requests)
        ASSERT_OK(finish(request));
    ASSERT_TRUE(buffer.holds(seed));
}

TEST(Batch, ALongMessageArrivesWholeWhetherOrNotItsFirstPieceIsTaken) {
    Job(2).run([](Rank &self) {
        uint64_t seed = 0;
        for (const size_t bytes : {64 * KiB + 1, 128 * KiB, 256 * KiB, 256 * KiB + 1, 700 * KiB})
            for (const Meeting meeting :
                 {Meeting::posted, Meeting::unexpected, Meeting::refused, Meeting::reply_waits})
                ASSERT_NO_FATAL_FAILURE(check_first_piece(self, bytes, meeting, seed += 2));
    });
}

TEST(Batch, OneTruncatedReceiveFailsTheBatchButNotTheOtherMessages) {
    Job(2).run([](Rank &self) {
        const int peer = 1 - self.rank;
        Buffer in(16);
        const Buffer small(8);
        const Buffer right(16);
        mc_message_info info{};
        mc_message batch[] = {message(MC_RECV, small, peer, 1), message(MC_RECV, right, peer, 2),
                              message(MC_SEND, in.fill(self.rank), peer, 1),
                              message(MC_SEND, in, peer, 2)};
        batch[0].info = &info;
        EXPECT_TRUE(fails(mc_batch(self.comm, batch, 4, nullptr), MC_TRUNCATED));
        EXPECT_EQ(info.count, 16U);
        EXPECT_TRUE(small.blank());
        EXPECT_TRUE(right.holds(peer));
        EXPECT_TRUE(arrives(self, 16, peer, peer, 1));
    });
}

TEST(Messages, CountsMayExceed32Bits) {
    if (!full_run() || scaled_down())
        GTEST_SKIP() << "a long sweep: set MC_TEST_FULL=1, outside sanitizers and the guest";
    if (available_memory_bytes() < 10000 * MiB)
        GTEST_SKIP() << "needs 10 GiB of free memory";
    Job(2).set("MESHCOMMS_TIMEOUT", "300").run([](Rank &self) {
        Buffer buffer((size_t{1} << 32) + 12345);
        ASSERT_OK(self.rank == 0 ? send(self, buffer.fill(1), 1) : receive(self, buffer, 0));
        EXPECT_TRUE(buffer.holds(1));
    });
}

} // namespace
} // namespace mctest
