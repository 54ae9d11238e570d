// A process connects to a peer when it first needs to, and its communicators share that connection.
#include "../harness/trial.h"
#include "runner/system.h"

#include <meshcomms/trace.h>
#include <meshcomms/transport.h>

#include <cstring>
#include <deque>
#include <filesystem>
#include <fstream>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sstream>
#include <thread>
#include <unistd.h>

namespace mctest {
namespace {

using C = Collective;

Job over_tcp(int size) {
    return Job(size).placed(Placement::over("tcp"));
}

mc_comm *duplicate(const Rank &self) {
    mc_comm *copy = nullptr;
    EXPECT_OK(mc_comm_split(self.comm, 0, 0, nullptr, &copy));
    return copy;
}

size_t settled_connections(Rank &self) {
    self.meet();
    const size_t count = tcp_connections();
    self.meet();
    return count;
}

TEST(Connections, AreMadeOnFirstUseOnly) {
    constexpr int kSize = 32;
    constexpr size_t kRounds = 5; // of an algorithm that doubles
    // On a loaded machine, a slow call also watches, and is watched by, two neighbours.
    constexpr size_t kWatching = 8;
    over_tcp(kSize).unjoined().run([&](Rank &self) {
        ASSERT_OK(mc_comm_create(self.store(), self.rank, kSize, nullptr, &self.comm));
        ASSERT_TRUE(usable(self.comm));
        // Both ends may connect at once, so a peer can cost two.
        const size_t few = settled_connections(self);
        EXPECT_LE(few, 2 * kRounds + 4 + kWatching);
        ASSERT_TRUE(usable(self.comm));
        EXPECT_LE(settled_connections(self), few + kWatching);

        for (int peer = 1; peer < kSize; peer++) {
            int value = peer;
            if (self.rank == 0) {
                ASSERT_OK(mc_send(self.comm, &value, 1, MC_INT32, peer, 0, nullptr));
            } else if (self.rank == peer) {
                ASSERT_OK(mc_recv(self.comm, &value, 1, MC_INT32, 0, 0, nullptr, nullptr));
            }
        }
        const size_t more = settled_connections(self);
        EXPECT_TRUE(self.rank == 0 ? more >= kSize - 1 : more <= few + 2 + kWatching)
            << more << " after " << few;
    });
}

TEST(Connections, ShowThatASplitKeepsAForcedAlgorithm) {
    // The split's own all-gather has no such algorithm, and takes one that doubles.
    constexpr size_t kSize = 32;
    over_tcp(kSize).set("MESHCOMMS_ALGO", "direct").run([&](Rank &self) {
        mc_comm *copy = duplicate(self);
        ASSERT_TRUE(works(copy, Case(C::all_reduce, 1)));
        EXPECT_GE(settled_connections(self), kSize - 1);
        EXPECT_OK(mc_comm_destroy(copy));
    });
}

TEST(Connections, ServeEveryCommunicator) {
    over_tcp(3).run([](Rank &self) {
        const Case spec(C::all_to_all, 100003);
        ASSERT_TRUE(works(self.comm, spec));
        std::vector<mc_comm *> copies;
        for (int n = 0; n < 8; n++)
            EXPECT_TRUE(works(copies.emplace_back(duplicate(self)), spec));
        // Both ends may have connected at once.
        EXPECT_LE(settled_connections(self), 2U * (self.size - 1));
        for (mc_comm *copy : copies)
            EXPECT_OK(mc_comm_destroy(copy));
    });
}

// The ranks would take different algorithms, and hang, if they drew different conclusions.
TEST(Probe, RunsOnceAndLeavesAllRanksWithTheSameFigures) {
    static std::string line;
    static int lines;
    over_tcp(3).set("MESHCOMMS_LOG", "info").run([](Rank &self) {
        rt_set_log_sink(
            [](void *, rt_log_level, const char *text) {
                if (const char *figures = strstr(text, "has measured")) {
                    line = figures;
                    lines++;
                }
            },
            nullptr);
        for (size_t n = 0; n < 40; n++)
            ASSERT_TRUE(
                works(self.comm, Case(n % 2 ? C::all_reduce : C::broadcast, 1 + n * n * n)));
        ASSERT_EQ(lines, 1);
        uint64_t least = std::hash<std::string>()(line);
        ASSERT_OK(mc_all_reduce(self.comm, &least, &least, 1, MC_UINT64, MC_MIN, nullptr));
        EXPECT_EQ(least, std::hash<std::string>()(line)) << line;
    });
}

// Returns the first error.
mc_status broadcast_counts(mc_comm *comm, const std::vector<size_t> &counts) {
    float values[12] = {};
    mc_status status = MC_OK;
    for (size_t i = 0; i < counts.size() && status == MC_OK; i++)
        status = mc_broadcast(comm, values, values, counts[i], MC_FLOAT32, 0, nullptr);
    return status;
}

// Starts that many broadcasts from rank 0, and returns whether they have ended within `seconds`.
bool runs_ahead(mc_comm *comm, int calls, double seconds) {
    static float values[11];
    mc_request *last = nullptr;
    for (int n = 0; n < calls; n++) {
        mc_request_free(last);
        const mc_call call = with_request(&last);
        EXPECT_OK(mc_broadcast(comm, values, values, 11, MC_FLOAT32, 0, &call));
    }
    const mc_status status = mc_request_wait_for(last, seconds);
    mc_request_free(last);
    return status == MC_OK;
}

// The root's next call that waits would otherwise time out, behind all that a slow peer has to do.
TEST(RunningAhead, StopsEarlyUntilThePeerHasShownThatItIsQuick) {
    over_tcp(2).run([](Rank &self) {
        ASSERT_OK(mc_barrier(self.comm, nullptr));
        if (self.rank == 0) {
            EXPECT_FALSE(runs_ahead(self.comm, 50, 0.2));
        }
        self.meet();
        if (self.rank == 1) {
            EXPECT_OK(broadcast_counts(self.comm, std::vector<size_t>(50, 11)));
        }
        EXPECT_OK(mc_barrier(self.comm, nullptr));
    });
}

std::string dump_of(mc_comm *comm) {
    std::string folder = std::filesystem::temp_directory_path() / "meshcomms-dump-XXXXXX";
    std::ostringstream text;
    EXPECT_NE(mkdtemp(folder.data()), nullptr);
    EXPECT_OK(mc_comm_dump(comm, folder.c_str()));
    for (const auto &entry : std::filesystem::directory_iterator(folder))
        text << std::ifstream(entry.path()).rdbuf();
    std::filesystem::remove_all(folder);
    return text.str();
}

// Once rank 2 has taken a stream, the others get that far ahead, unless the machine stalls.
TEST(RunningAhead, ByHundredsOfCallsStillNamesAMismatchAndItsMinority) {
    over_tcp(3).run([](Rank &self) {
        if (self.rank == 2)
            sleep_for(0.02);
        ASSERT_OK(broadcast_counts(self.comm, std::vector<size_t>(1000, 11)));
        if (self.rank < 2 && runs_ahead(self.comm, 500, 1))
            self.post(0);
        self.meet();
        if (self.rank < 2)
            self.await(1);
        mc_status status = self.rank < 2 ? mc_barrier(self.comm, nullptr)
                                         : broadcast_counts(self.comm, {11, 11, 11, 12});
        self.post(1);
        EXPECT_TRUE(fails(status, MC_MISMATCH, {"broadcast #1004", "12", "ranks 0-1 passed 11"}));
        EXPECT_TRUE(blames({2}));
        // The others' own dumps no longer reach back to that call.
        if (self.rank == 2 && self.posts(0) == 2) {
            EXPECT_NE(dump_of(self.comm).find(R"("collective": 1004, "count": 11)"),
                      std::string::npos);
        }
    });
}

// Each rank takes another for the root, so no message is ever compared.
TEST(RunningAhead, OnAllRanksStillNamesTheFirstMismatch) {
    over_tcp(3).run([](Rank &self) {
        mc_status status = MC_OK;
        float value = 0;
        for (int n = 0; n < 1000 && status == MC_OK; n++)
            status = mc_reduce(self.comm, &value, &value, 1, MC_FLOAT32, MC_SUM,
                               self.rank == 1 ? 0 : 1, nullptr);
        EXPECT_TRUE(fails(status, MC_MISMATCH, {"reduce #1", "root"}));
        EXPECT_TRUE(blames({1}));
    });
}

// A repeated call's messages leave its signature out, and there is no journal to ask for.
TEST(RunningAhead, AndLeavingStillNamesAMismatch) {
    over_tcp(2).run([](Rank &self) {
        mc_comm *copy = duplicate(self);
        ASSERT_OK(mc_barrier(copy, nullptr));
        if (self.rank == 0) {
            EXPECT_OK(broadcast_counts(copy, {11, 11, 11}));
            EXPECT_OK(mc_comm_destroy(copy));
        }
        self.meet();
        if (self.rank == 1) {
            EXPECT_TRUE(fails(broadcast_counts(copy, {11, 11, 12}), MC_MISMATCH,
                              {"passed 11", "passed 12"}));
            mc_comm_destroy(copy);
        }
    });
}

int corked_sockets() {
    int count = 0;
    for (const auto &entry : std::filesystem::directory_iterator("/proc/self/fd")) {
        int is_corked = 0;
        socklen_t length = sizeof is_corked;
        getsockopt(std::stoi(entry.path().filename()), IPPROTO_TCP, TCP_CORK, &is_corked, &length);
        count += is_corked;
    }
    return count;
}

TEST(RunningAhead, LeavesNoSocketCorkedOnceTheSenderStops) {
    over_tcp(2).run([](Rank &self) {
        ASSERT_OK(mc_barrier(self.comm, nullptr));
        const std::vector<size_t> counts(46, 11);
        if (self.rank == 0) {
            EXPECT_OK(broadcast_counts(self.comm, counts));
            EXPECT_TRUE(eventually([] { return corked_sockets() == 0; }));
        }
        self.meet();
        if (self.rank == 1) {
            EXPECT_OK(broadcast_counts(self.comm, counts));
        }
        self.meet();
    });
}

// With no MC_TEST_HOSTS, the tests below take tcp.
Job sharing(int size) {
    return across_hosts() ? Job(size) : over_tcp(size);
}

void check_break_in_mid_transfer(int size, const Case &spec, double delay) {
    SCOPED_TRACE(describe(spec));
    sharing(size).run([&](Rank &self) {
        mc_comm *doomed = duplicate(self);
        std::thread victim([&] {
            Trial trial(spec, doomed);
            mc_status status = MC_OK;
            for (; (status = trial.run()) == MC_OK; self.post(0)) {
            }
            EXPECT_TRUE(fails(status, MC_ABORTED));
            EXPECT_TRUE(blames({1}));
            trial.scribble();
            self.post(1);
            self.await(2, size);
            EXPECT_TRUE(trial.still_scribbled());
        });
        std::thread injector([&] {
            self.await(0, size);
            sleep_for(delay);
            if (self.rank == 1) {
                EXPECT_OK(mc_comm_abort(doomed, nullptr));
            }
        });
        // Large calls of its own, before, during and after the abort.
        for (int32_t over = 0; !over;) {
            over = self.posts(1) == size;
            if (const AssertionResult result = works(self.comm, Case(C::all_to_all, 100003));
                !result)
                ADD_FAILURE() << result.message();
            if (mc_all_reduce(self.comm, &over, &over, 1, MC_INT32, MC_MIN, nullptr) != MC_OK)
                break;
        }
        EXPECT_TRUE(usable(self.comm));
        self.post(2);
        injector.join();
        victim.join();
        EXPECT_OK(mc_comm_destroy(doomed));
        EXPECT_TRUE(usable(self.comm));
    });
}

TEST(SharedConnections, SurviveAnAbortOfOneCommunicatorInMidTransfer) {
    int n = 0;
    for (const Collective collective : {C::all_reduce, C::all_to_all, C::broadcast, C::gather})
        for (const int size : {2, 3})
            check_break_in_mid_transfer(size, Case(collective, (scaled_down() ? 256 : 2048) * KiB),
                                        0.0007 * n++);
}

TEST(SharedConnections, SurviveAFaultWhileAStoppedPeerHoldsATransferHalfDone) {
    sharing(2).run([](Rank &self) {
        mc_comm *doomed = duplicate(self);
        // More than credit and socket buffers hold, so neither direction can finish.
        Trial trial(Case(C::all_to_all, 4 * MiB), doomed);
        mc_request *request = nullptr;
        int32_t pid = getpid();
        ASSERT_OK(mc_broadcast(self.comm, &pid, &pid, 1, MC_INT32, 1, nullptr));
        if (self.rank == 1) {
            ASSERT_OK(trial.start(with_request(&request)));
            self.post(0);
        } else {
            self.await(0);
            self.stop(1);
            ASSERT_TRUE(eventually([&] { return is_stopped(pid); }));
            ASSERT_OK(trial.start(with_request(&request)));
            EXPECT_EQ(mc_request_wait_for(request, 0.05), MC_PENDING);
            EXPECT_OK(mc_comm_abort(doomed, nullptr));
        }
        EXPECT_TRUE(fails(finish(request), MC_ABORTED));
        trial.scribble();
        if (self.rank == 0)
            self.resume(1);
        EXPECT_TRUE(works(self.comm, Case(C::all_to_all, 100003)));
        EXPECT_TRUE(trial.still_scribbled());
        EXPECT_OK(mc_comm_destroy(doomed));
    });
}

TEST(Credit, OnceUsedUpHoldsUpNoLaterMessage) {
    sharing(2).run([](Rank &self) {
        // Twice the window, in messages that would each be sent eagerly.
        constexpr size_t kMessages = 12000;
        std::vector<uint64_t> values(kMessages + 1);
        std::vector<mc_request *> requests(kMessages + 1);
        for (size_t n = 0; self.rank == 0 && n <= kMessages; n++) {
            const mc_call call = with_request(&requests[n]);
            values[n] = n * n;
            ASSERT_OK(mc_send(self.comm, &values[n], 1, MC_UINT64, 1, n == kMessages, &call));
        }
        for (size_t turn = 0; turn <= kMessages; turn++) {
            const size_t n = turn ? turn - 1 : kMessages;
            ASSERT_OK(self.rank == 0 ? finish(requests[n])
                                     : mc_recv(self.comm, &values[n], 1, MC_UINT64, 0,
                                               n == kMessages, nullptr, nullptr));
            ASSERT_EQ(values[n], n * n);
        }
    });
}

uint64_t copied_bytes() {
    uint64_t value = 0;
    for (size_t i = 0; const char *name = rt_counter_at(i, &value); i++)
        if (std::string(name) == "copied_bytes")
            return value;
    ADD_FAILURE() << "there is no such counter";
    return 0;
}

TEST(LongMessages, AreNotCopiedWhicheverSideIsLate) {
    sharing(2).run([](Rank &self) {
        ASSERT_TRUE(usable(self.comm));
        for (const size_t bytes : {64 * KiB, MiB + 1}) {
            for (const int late : {0, 1}) {
                Buffer buffer(bytes, Memory::library);
                const uint64_t before = copied_bytes();
                mc_request *request = nullptr;
                const mc_call call = with_request(&request);
                if (self.rank == late)
                    self.meet();
                ASSERT_OK(self.rank == 0 ? mc_send(self.comm, buffer.fill(bytes).data(), bytes,
                                                   MC_UINT8, 1, 0, &call)
                                         : mc_recv(self.comm, buffer.data(), bytes, MC_UINT8, 0, 0,
                                                   nullptr, &call));
                if (self.rank != late)
                    self.meet();
                ASSERT_OK(finish(request));
                EXPECT_TRUE(buffer.holds(bytes));
                EXPECT_LT(copied_bytes() - before, 8 * KiB); // a slow call's journals
            }
        }
    });
}

TEST(SharedConnections, AreNotBlockedByCallsThatThePeerHasNotMadeYet) {
    sharing(2).run([](Rank &self) {
        mc_comm *stalled = duplicate(self);
        // Far more than socket buffers hold, in short messages, long ones and a collective.
        std::deque<Buffer> buffers;
        for (int n = 0; n < (scaled_down() ? 200 : 2000); n++)
            buffers.emplace_back(n % 100 ? 16 * KiB : MiB);
        Trial trial(Case(C::broadcast, (scaled_down() ? 1 : 8) * MiB), stalled);
        std::vector<mc_request *> requests(buffers.size() + 1);
        const auto start_all = [&] {
            for (size_t n = 0; n < buffers.size(); n++) {
                Buffer &buffer = buffers[n];
                const mc_call call = with_request(&requests[n]);
                ASSERT_OK(self.rank == 0 ? mc_send(stalled, buffer.fill(n).data(), buffer.bytes(),
                                                   MC_UINT8, 1, 0, &call)
                                         : mc_recv(stalled, buffer.data(), buffer.bytes(), MC_UINT8,
                                                   0, 0, nullptr, &call));
            }
            ASSERT_OK(trial.start(with_request(&requests.back())));
        };
        if (self.rank == 0)
            start_all();
        self.meet();
        ASSERT_TRUE(all_work(self.comm, Case(C::barrier, 50021)));
        if (self.rank == 1)
            start_all();
        for (mc_request *request : requests)
            ASSERT_OK(finish(request));
        for (size_t n = 0; n < buffers.size(); n++)
            ASSERT_TRUE(buffers[n].holds(n));
        EXPECT_TRUE(trial.verify());
        EXPECT_OK(mc_comm_destroy(stalled));
    });
}

TEST(SharedConnections, LetShortCallsThroughAnEndlessStreamOfLongOnes) {
    sharing(2).run([](Rank &self) {
        mc_comm *busy = duplicate(self);
        std::thread stream([&] {
            // Two are always pending, so the connection never rests until the short calls are done.
            const Case spec(C::all_gather, (scaled_down() ? 256 : 1024) * KiB);
            Trial trials[] = {Trial(spec, busy), Trial(spec, busy)};
            mc_request *requests[2] = {};
            mc_status status = trials[0].start(with_request(&requests[0]));
            for (int n = 1; status == MC_OK; n = 1 - n, self.post(0)) {
                status = trials[n].start(with_request(&requests[n]));
                if (const mc_status earlier = finish(std::exchange(requests[1 - n], nullptr));
                    status == MC_OK)
                    status = earlier;
            }
            EXPECT_TRUE(fails(status, MC_ABORTED));
            for (mc_request *request : requests)
                if (request)
                    finish(request);
        });
        self.await(0, 2);
        for (int n = 0; n < (scaled_down() ? 10 : 100); n++)
            EXPECT_TRUE(works(self.comm, Case(C::all_reduce, 1 + n)));
        self.meet();
        EXPECT_OK(mc_comm_abort(busy, nullptr));
        stream.join();
        EXPECT_OK(mc_comm_destroy(busy));
    });
}

} // namespace
} // namespace mctest
