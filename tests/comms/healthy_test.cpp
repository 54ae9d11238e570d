// A job in which nothing goes wrong does not fail: its ranks may exit, or be suspended together.
#include "events.h"
#include "harness/trial.h"

namespace mctest {
namespace {

// Rank 1 keeps sending credit, which resets a connection that the root has closed.
TEST(Exit, PeersStillGetWhatARankHasSentOverASlowLink) {
    if (across_hosts())
        GTEST_SKIP() << "it chooses its own hosts";
    for (const bool destroys : {false, true})
        Network::with(2, [&](const Network &network) {
            Job::on({0, 1}, &network).run([&](Rank &self) {
                ASSERT_TRUE(usable(self.comm));
                if (!Network::limit_rate(destroys ? 30 : 100))
                    GTEST_SKIP() << "needs tc (from iproute2), and a kernel with its tbf";
                self.meet();
                ASSERT_TRUE(works(self.comm, Case(Collective::broadcast, 500000)));
                if (self.rank == 0 && !destroys)
                    self.return_from_main(0);
            });
        });
}

TEST(Exit, FailsAReceiveFromAnySourceOnlyIfItsStatusIsAFailure) {
    for (const int exit_status : {0, 1})
        Job(3).run([&](Rank &self) {
            int value = self.rank;
            const auto receive = [&](const mc_call &call) {
                return mc_recv(self.comm, &value, 1, MC_INT32, MC_ANY_SOURCE, 0, nullptr, &call);
            };
            if (self.rank != 0) {
                self.await(kReady, self.rank);
                if (exit_status && self.rank == 2)
                    return;
                ASSERT_OK(mc_send(self.comm, &value, 1, MC_INT32, 0, 0, nullptr));
                self.return_from_main(exit_status);
            }
            self.post(kReady);
            ASSERT_OK(receive(blocking()));
            EXPECT_EQ(value, 1);
            if (exit_status) {
                EXPECT_TRUE(fails(receive(blocking()), MC_PEER_FAILED));
                EXPECT_TRUE(blames({1}));
                return self.post(kReady);
            }
            // Long enough for rank 1 to count as gone.
            EXPECT_TRUE(fails(receive(blocking(0.6)), MC_TIMEOUT));
            self.post(kReady);
            ASSERT_OK(receive(blocking()));
            EXPECT_EQ(value, 2);
            EXPECT_TRUE(fails(receive(blocking()), MC_PEER_FAILED));
            EXPECT_TRUE(blames({1, 2}));
        });
}

// Across hosts, rank 0 never hears of those that have exited: their ports just refuse it.
TEST(Exit, BeforeAnyMessageDoesNotFailAReceiveFromAnySource) {
    Job(4).run([](Rank &self) {
        int value = self.rank;
        if (self.rank >= 2) {
            if (self.rank == 2)
                self.leave();
            self.post(kDone);
            self.return_from_main(0);
        }
        if (self.rank == 1) {
            self.await(kReady);
            ASSERT_OK(mc_send(self.comm, &value, 1, MC_INT32, 0, 0, nullptr));
            return;
        }
        const auto receive = [&](const mc_call &call) {
            return mc_recv(self.comm, &value, 1, MC_INT32, MC_ANY_SOURCE, 0, nullptr, &call);
        };
        self.await(kDone, 2);
        sleep_for(0.1);
        EXPECT_TRUE(fails(receive(blocking(0.6)), MC_TIMEOUT));
        self.post(kReady);
        ASSERT_OK(receive(blocking()));
        EXPECT_EQ(value, 1);
    });
}

constexpr double kSuspendedTimeout = kSanitized ? 3 : 1.5;

// Rank 2 stands for the scheduler, and is no part of the job. It stops ranks 0 and 1 for longer
// than the timeout, while rank 0 waits in `call`. Rank 1 makes its own once it has been resumed.
void suspend_during(const std::function<void(Rank &, mc_comm *pair)> &call) {
    Job(3).unless_stalled().run([&](Rank &self) {
        const mc_comm_options options = comm_options("pair", kSuspendedTimeout);
        mc_comm *pair = nullptr;
        ASSERT_OK(mc_comm_split(self.comm, self.rank < 2 ? 0 : MC_NO_COLOR, 0, &options, &pair));
        self.meet();
        if (self.rank == 2) {
            self.await(kBegun);
            sleep_for(0.05);
            self.stop(0);
            self.stop(1);
            sleep_for(kSuspendedTimeout + 0.2);
            self.resume(0);
            self.resume(1);
            sleep_for(0.1);
            return self.post(kReady);
        }
        if (self.rank == 0)
            self.post(kBegun);
        else
            self.await(kReady);
        call(self, pair);
        self.post(kDone);
        self.await(kDone, 2);
        EXPECT_OK(mc_comm_destroy(pair));
    });
}

TEST(Suspension, DoesNotCountAgainstCallsThatWait) {
    suspend_during([](Rank &self, mc_comm *pair) {
        int sent = 40 + self.rank, received = 0;
        Callback callback;
        const mc_call call = callback.call();
        ASSERT_OK(mc_recv(pair, &received, 1, MC_INT32, 1 - self.rank, 0, nullptr, &call));
        ASSERT_TRUE(works(pair, Case(Collective::all_reduce, 1000)));
        ASSERT_OK(mc_send(pair, &sent, 1, MC_INT32, 1 - self.rank, 0, nullptr));
        ASSERT_OK(callback.wait());
        EXPECT_EQ(received, 41 - self.rank);
    });
}

TEST(Suspension, DoesNotCountAgainstACreation) {
    suspend_during([](Rank &self, mc_comm *) {
        const mc_comm_options options = comm_options("another", kSuspendedTimeout);
        mc_comm *another = nullptr;
        ASSERT_OK(mc_comm_create(self.store(), self.rank, 2, &options, &another));
        EXPECT_TRUE(usable(another));
        EXPECT_OK(mc_comm_destroy(another));
    });
}

TEST(Suspension, LeavesNoRankOutOfAShrink) {
    suspend_during([](Rank &, mc_comm *pair) {
        mc_comm *child = nullptr;
        ASSERT_OK(mc_comm_shrink(pair, nullptr, 0, nullptr, &child));
        EXPECT_EQ(mc_size(child), 2);
        EXPECT_OK(mc_comm_destroy(child));
    });
}

// Rank 0's clock is then behind rank 1's, and it must still be seen to wait.
TEST(Suspension, LeavesLaterDeadlinesAndTheirCulpritsRight) {
    Job(3).unless_stalled().run([](Rank &self) {
        ASSERT_TRUE(works(self.comm, Case(Collective::all_to_all, 1)));
        self.meet();
        if (self.rank == 1) {
            self.stop(0);
            sleep_for(1);
            self.resume(0);
        }
        self.meet();
        char byte = 0;
        if (self.rank == 0) {
            const mc_call call = blocking(1.5);
            const double start = now();
            EXPECT_TRUE(
                fails(mc_recv(self.comm, &byte, 1, MC_UINT8, 2, 0, nullptr, &call), MC_TIMEOUT));
            EXPECT_GE(now() - start, 1.499);
        } else if (self.rank == 1) {
            const mc_call call = blocking(0.6);
            EXPECT_TRUE(
                fails(mc_recv(self.comm, &byte, 1, MC_UINT8, 0, 0, nullptr, &call), MC_TIMEOUT));
            EXPECT_TRUE(blames({2}));
        }
        self.meet();
    });
}

} // namespace
} // namespace mctest
