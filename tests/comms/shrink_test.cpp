// Going on after a failure: by shrinking, or with a replacement.
#include "events.h"
#include "harness/random.h"
#include "harness/trial.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <thread>

namespace mctest {
namespace {

using Ranks = std::vector<int>;

Ranks all_but(int size, const Ranks &lost) {
    Ranks ranks;
    for (int rank = 0; rank < size; rank++)
        if (std::count(lost.begin(), lost.end(), rank) == 0)
            ranks.push_back(rank);
    return ranks;
}

Ranks culprits() {
    Ranks ranks(mc_last_culprits(nullptr, 0));
    mc_last_culprits(ranks.data(), ranks.size());
    return ranks;
}

Ranks parent_ranks(const mc_comm *comm) {
    Ranks ranks;
    for (int rank = 0; rank < mc_size(comm); rank++)
        ranks.push_back(mc_parent_rank(comm, rank));
    return ranks;
}

// On success, the child takes the place of self.comm.
mc_status shrink(Rank &self, const Ranks &excluded = {}, double timeout = 0, size_t quorum = 0) {
    mc_comm_options options = comm_options(nullptr, timeout);
    options.quorum = quorum;
    mc_comm *child = nullptr;
    const mc_status status =
        mc_comm_shrink(self.comm, excluded.data(), excluded.size(), &options, &child);
    if (status == MC_OK) {
        self.leave();
        self.comm = child;
    }
    return status;
}

// Where a minority may be left, which on one host needs no quorum.
mc_status shrink_to_any(Rank &self) {
    return shrink(self, {}, 0, across_hosts() ? 1 : 0);
}

// With patience, whatever timeout the shrink had.
void expect_members(const Rank &self, const Ranks &members) {
    ASSERT_EQ(parent_ranks(self.comm), members);
    EXPECT_EQ(members.at(mc_rank(self.comm)), self.rank);
    int sum = self.rank;
    const mc_call call = blocking(kLongTimeout);
    ASSERT_OK(mc_all_reduce(self.comm, &sum, &sum, 1, MC_INT32, MC_SUM, &call));
    EXPECT_EQ(sum, std::accumulate(members.begin(), members.end(), 0));
}

// Long enough for a rank on a loaded machine to answer.
constexpr double kSilence = kSanitized ? 4 : 2;

TEST(Shrink, AfterAnyRankIsKilledTheOthersGoOn) {
    for (const auto &[size, lost] : {std::pair<int, Ranks>{2, {0}}, {3, {2}}, {5, {0, 1, 3}}})
        Job(size).named("dp").run([&, size = size, lost = lost](Rank &self) {
            ASSERT_TRUE(usable(self.comm));
            self.meet();
            if (std::count(lost.begin(), lost.end(), self.rank))
                self.kill(self.rank);
            EXPECT_TRUE(fails(mc_barrier(self.comm, nullptr), MC_PEER_FAILED));
            ASSERT_OK(shrink_to_any(self));
            EXPECT_STREQ(mc_comm_name(self.comm), "dp");
            expect_members(self, all_but(size, lost));
            EXPECT_TRUE(usable(self.comm));
        });
}

TEST(Shrink, KeepsEverybodyAfterAMismatchAndEndsCallsThatWait) {
    for (const Layout layout : kLayouts)
        Job(4, layout).run([](Rank &self) {
            int values[2] = {};
            EXPECT_TRUE(fails(mc_all_reduce(self.comm, values, values, 1 + (self.rank == 3),
                                            MC_INT32, MC_SUM, nullptr),
                              MC_MISMATCH));
            ASSERT_OK(shrink(self));
            expect_members(self, {0, 1, 2, 3});
            self.meet();
            if (self.rank != 1) {
                EXPECT_TRUE(fails(mc_barrier(self.comm, nullptr), MC_ABORTED, {"shrinking"}));
            }
            ASSERT_OK(shrink(self));
            EXPECT_TRUE(usable(self.comm));
        });
}

TEST(Shrink, LeavesOutThoseWhoDestroyAndThoseExcluded) {
    for (const Layout layout : {Layout::processes, Layout::threads})
        Job(5, layout).run([](Rank &self) {
            self.meet();
            if (self.rank == 1)
                return self.leave();
            // Rank 0 knows that it is not wanted, and rank 4 does not.
            const mc_status status = shrink(self, self.rank == 4 ? Ranks{} : Ranks{0, 4});
            if (self.rank == 2 || self.rank == 3) {
                ASSERT_OK(status);
                expect_members(self, {2, 3});
            } else {
                EXPECT_TRUE(fails(status, MC_ABORTED, {"left out"}));
                EXPECT_TRUE(blames({self.rank}));
            }
            self.post(kDone);
            self.await(kDone, 4);
        });
}

TEST(Shrink, WaitsForARankThatIsOnlyLate) {
    for (const int late : {0, 2})
        Job(3).run([&](Rank &self) {
            self.meet();
            if (self.rank == late) {
                self.await(kBegun, 2);
                sleep_for(0.2);
            }
            self.post(kBegun);
            ASSERT_OK(shrink(self));
            expect_members(self, {0, 1, 2});
        });
}

// Excluded, it is not waited for: the timeout would outlast the test.
TEST(Shrink, AStoppedRankIsLeftOutAndLearnsItWhenItWakes) {
    for (const bool is_excluded : {true, false})
        Job(3).unless_stalled(!is_excluded).run([&](Rank &self) {
            ASSERT_TRUE(usable(self.comm));
            self.meet();
            if (self.rank == 0) {
                self.await(kDone, 2);
                EXPECT_TRUE(fails(shrink(self), MC_ABORTED, {"left out"}));
                return self.post(kFailed);
            }
            self.stop(0);
            const mc_call brief = blocking(0.05);
            EXPECT_TRUE(fails(mc_barrier(self.comm, &brief), MC_TIMEOUT));
            ASSERT_OK(is_excluded ? shrink(self, {0}, 100 * kLongTimeout)
                                  : shrink(self, {}, kSilence));
            expect_members(self, {1, 2});
            self.post(kDone);
            self.await(kDone, 2);
            self.resume(0);
            self.await(kFailed);
        });
}

// Each victim dies a moment into the shrink, so it may be leading it, or be a member of the result.
TEST(Shrink, SurvivorsAgreeThoughMoreRanksDieMeanwhile) {
    constexpr int kSize = 6;
    for (uint64_t seed = 0; seed < (full_run() ? 100 : across_hosts() ? 3 : 10); seed++) {
        SCOPED_TRACE("seed " + std::to_string(seed));
        Random random(seed);
        const Ranks lost = {0, 1 + static_cast<int>(random.below(2)),
                            3 + static_cast<int>(random.below(3))};
        const double delay =
            1e-6 * static_cast<double>(random.below(across_hosts() ? 30000 : 2000));
        const Shared<std::atomic<uint64_t>> first_members;
        Job(kSize).run([&](Rank &self) {
            self.meet();
            if (self.rank == lost[seed % 2])
                self.kill(self.rank);
            if (std::count(lost.begin(), lost.end(), self.rank)) {
                std::thread([&] {
                    sleep_for(delay * (self.rank < 3 ? 1 : 2));
                    self.kill(self.rank);
                }).detach();
                shrink_to_any(self);
                self.await(kFailed);
            }
            ASSERT_OK(shrink_to_any(self));
            Ranks origins = parent_ranks(self.comm);
            uint64_t members = 0, earlier = 0;
            for (const int rank : origins)
                members |= uint64_t{1} << rank;
            if (!first_members->compare_exchange_strong(earlier, members)) {
                ASSERT_EQ(members, earlier);
            }
            while (mc_barrier(self.comm, nullptr) != MC_OK) {
                ASSERT_OK(shrink_to_any(self));
                Ranks next = parent_ranks(self.comm);
                for (int &rank : next)
                    rank = origins[rank];
                origins = next;
            }
            EXPECT_EQ(origins, all_but(kSize, lost));
            EXPECT_TRUE(usable(self.comm));
        });
    }
}

TEST(Shrink, CanBeAbortedFromAnotherThread) {
    Job(2).run([](Rank &self) {
        self.meet();
        if (self.rank == 1) {
            self.await(kDone);
            ASSERT_OK(shrink_to_any(self));
            expect_members(self, {1});
            return self.post(kDone);
        }
        std::thread aborter([&] {
            eventually([&] { return mc_comm_status(self.comm) != MC_OK; });
            EXPECT_OK(mc_comm_abort(self.comm, nullptr));
        });
        EXPECT_TRUE(fails(shrink(self, {}, 100 * kLongTimeout), MC_ABORTED, {"shrink", "aborted"}));
        aborter.join();
        EXPECT_TRUE(refused(shrink(self), {"before"}));
        self.post(kDone);
        self.await(kDone, 2);
    });
}

TEST(Shrink, BadArgumentsAreRefusedAndBreakNothing) {
    Job(2).run([](Rank &self) {
        mc_comm *child = nullptr;
        EXPECT_TRUE(refused(mc_comm_shrink(nullptr, nullptr, 0, nullptr, &child), {"comm"}));
        EXPECT_TRUE(refused(mc_comm_shrink(self.comm, nullptr, 0, nullptr, nullptr), {"child"}));
        EXPECT_TRUE(refused(mc_comm_shrink(self.comm, nullptr, 1, nullptr, &child), {"excluded"}));
        EXPECT_TRUE(refused(shrink(self, {0, 2}), {"excluded", "2"}));
        EXPECT_TRUE(refused(shrink(self, Ranks(MC_MAX_RANKS + 1)), {"count"}));
        EXPECT_TRUE(refused(shrink(self, {}, -1), {"timeout"}));
        EXPECT_EQ(mc_parent_rank(self.comm, 0), -1);
        EXPECT_TRUE(usable(self.comm));
        ASSERT_OK(mc_comm_split(self.comm, 0, -self.rank, nullptr, &child));
        EXPECT_EQ(parent_ranks(child), (Ranks{1, 0}));
        EXPECT_EQ(mc_parent_rank(child, 2), -1);
        EXPECT_OK(mc_comm_destroy(child));
    });
}

// Hosts 0 and 1 hold two ranks each, and the last one rank. The cut falls around the leader.
TEST(Shrink, OnlyTheLargerSideOfACutLinkGoesOn) {
    if (across_hosts())
        GTEST_SKIP() << "it chooses its own hosts";
    Network::with(3, [](const Network &network) {
        Job::on({0, 0, 1, 1, 2}, &network).unless_stalled().run([](Rank &self) {
            ASSERT_TRUE(usable(self.comm));
            self.meet();
            if (self.rank == 0) {
                shell("ip link set eth0 down");
            }
            self.meet();
            const mc_status status = shrink(self, {}, kSilence);
            if (self.rank < 2) {
                EXPECT_TRUE(fails(status, MC_TIMEOUT, {"cut"}));
                EXPECT_EQ(culprits(), (Ranks{2, 3, 4}));
            } else {
                ASSERT_OK(status);
                expect_members(self, {2, 3, 4});
            }
            self.meet();
        });
    });
}

// To the last host, the others look dead, and it to them.
TEST(Shrink, OnlyTheLargerSideOfAFirewallThatRejectsGoesOn) {
    if (across_hosts())
        GTEST_SKIP() << "it chooses its own hosts";
    Network::with(3, [](const Network &network) {
        Job::on({0, 1, 2}, &network).run([](Rank &self) {
            ASSERT_TRUE(usable(self.comm));
            self.meet();
            const std::string peers = self.rank == 2 ? "{ 192.0.2.1, 192.0.2.2 }" : "192.0.2.3";
            if (!Network::reject(peers))
                GTEST_SKIP() << "needs nftables, and a kernel that can reject packets";
            self.meet();
            const mc_status status = shrink(self);
            if (self.rank == 2) {
                EXPECT_TRUE(fails(status, MC_TIMEOUT, {"majority", "quorum"}));
                EXPECT_EQ(culprits(), (Ranks{0, 1}));
            } else {
                ASSERT_OK(status);
                expect_members(self, {0, 1});
            }
            self.meet();
        });
    });
}

// It would go on from an older step, and overwrite the others' checkpoint.
TEST(Shrink, ARankThatComesAfterTheOthersHaveFinishedDoesNotGoOn) {
    Job(4).run([](Rank &self) {
        ASSERT_TRUE(usable(self.comm));
        self.meet();
        if (self.rank == 3)
            self.kill(3);
        if (self.rank == 2) {
            self.await(kDone, 2);
            const mc_status status = shrink(self);
            EXPECT_TRUE(across_hosts() ? fails(status, MC_TIMEOUT, {"majority"})
                                       : fails(status, MC_ABORTED, {"left out"}));
            return;
        }
        ASSERT_OK(shrink(self, {2, 3}));
        expect_members(self, {0, 1});
        self.leave();
        self.post(kDone);
    });
}

TEST(Shrink, AMinorityAcrossHostsGoesOnOnlyIfEachOfItsRanksAcceptsThat) {
    using Quorums = std::array<size_t, 2>;
    for (const Quorums quorums : {Quorums{0, 0}, {1, 0}, {0, 1}, {2, 3}, {2, 1}})
        Job(4).run([&](Rank &self) {
            self.meet();
            if (self.rank < 2)
                self.kill(self.rank);
            EXPECT_TRUE(fails(mc_barrier(self.comm, nullptr), MC_PEER_FAILED));
            const mc_status status = shrink(self, {0, 1}, 0, quorums[self.rank - 2]);
            if (!across_hosts() || quorums == Quorums{2, 1}) {
                ASSERT_OK(status);
                return expect_members(self, {2, 3});
            }
            EXPECT_TRUE(fails(status, MC_TIMEOUT, {"majority", "quorum"}));
            EXPECT_EQ(culprits(), (Ranks{0, 1}));
            self.post(kDone);
            self.await(kDone, 2);
        });
}

// With rank 0, the built-in store dies too.
TEST(Replacement, JoinsByANewRendezvousWhileTheOthersKeepRunning) {
    for (const int lost : {0, 2})
        Job(3).unjoined().run([&](Rank &self) {
            const auto rejoin = [&] {
                ASSERT_OK(self.join());
                EXPECT_TRUE(usable(self.comm));
                self.post(kDone);
                self.await(kDone, 3);
                self.leave();
            };
            if (self.rank == lost)
                fork_child([&] {
                    self.await(kFailed);
                    rejoin();
                });
            ASSERT_OK(self.join());
            ASSERT_TRUE(usable(self.comm));
            self.meet();
            if (self.rank == lost)
                self.kill(lost);
            EXPECT_TRUE(fails(mc_barrier(self.comm, nullptr), MC_PEER_FAILED));
            self.post(kFailed);
            // One keeps its connections meanwhile, and one starts afresh.
            mc_comm *broken = self.comm;
            if (self.rank == 1)
                mc_comm_destroy(std::exchange(broken, nullptr));
            rejoin();
            mc_comm_destroy(broken);
        });
}

} // namespace
} // namespace mctest
