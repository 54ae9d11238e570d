// Communicators made from communicators.
#include "harness/trial.h"

#include <climits>
#include <thread>

namespace mctest {
namespace {

// The world ranks of the communicator's members, in its own order.
std::vector<int> members(mc_comm *comm, const Rank &self) {
    std::vector<int> ranks(mc_size(comm));
    EXPECT_OK(mc_all_gather(comm, &self.rank, ranks.data(), 1, MC_INT32, nullptr));
    EXPECT_EQ(ranks.at(mc_rank(comm)), self.rank);
    return ranks;
}

TEST(Split, GroupsByColorAndOrdersByKeyThenRank) {
    for (const Layout layout : kLayouts)
        Job(7, layout).run([](Rank &self) {
            const int colors[] = {INT_MAX, 0, INT_MAX, MC_NO_COLOR, INT_MAX, 5, INT_MAX};
            const int keys[] = {INT_MAX, 0, 3, 0, INT_MIN, 9, 3};
            mc_comm *child = self.comm;
            ASSERT_OK(
                mc_comm_split(self.comm, colors[self.rank], keys[self.rank], nullptr, &child));
            if (colors[self.rank] == MC_NO_COLOR) {
                EXPECT_EQ(child, nullptr);
            } else {
                const std::vector<int> group = {4, 2, 6, 0};
                EXPECT_EQ(members(child, self),
                          self.rank % 2 == 0 ? group : std::vector<int>{self.rank});
                EXPECT_TRUE(usable(child));
            }
            EXPECT_TRUE(usable(self.comm));
            EXPECT_OK(mc_comm_destroy(child));
        });
}

TEST(Split, MayMakeNoChildAtAll) {
    for (const int size : {1, 3})
        Job(size).run([](Rank &self) {
            mc_comm *child = self.comm;
            ASSERT_OK(mc_comm_split(self.comm, MC_NO_COLOR, 0, nullptr, &child));
            EXPECT_EQ(child, nullptr);
            EXPECT_TRUE(usable(self.comm));
        });
}

TEST(Split, NestsAndOutlivesItsParent) {
    Job(8).run([](Rank &self) {
        for (int stride = 2; stride <= 8; stride *= 2) {
            mc_comm *child = nullptr;
            ASSERT_OK(mc_comm_split(self.comm, mc_rank(self.comm) % 2, 0, nullptr, &child));
            self.leave();
            self.comm = child;
            std::vector<int> expected;
            for (int rank = self.rank % stride; rank < 8; rank += stride)
                expected.push_back(rank);
            EXPECT_EQ(members(child, self), expected);
            EXPECT_TRUE(usable(child));
        }
    });
}

TEST(Split, TakesItsTurnAfterPendingCollectives) {
    Job(3).run([](Rank &self) {
        Trial trial(Case(Collective::all_reduce, 400009), self.comm);
        mc_request *request = nullptr;
        ASSERT_OK(trial.start(with_request(&request)));
        mc_comm *child = nullptr;
        EXPECT_OK(mc_comm_split(self.comm, 0, -self.rank, nullptr, &child));
        ASSERT_OK(finish(request));
        EXPECT_TRUE(trial.verify());
        EXPECT_EQ(members(child, self), (std::vector<int>{2, 1, 0}));
        EXPECT_OK(mc_comm_destroy(child));
    });
}

TEST(Split, RowsAndColumnsRunAtOnceOnTheirOwnThreads) {
    Job(4).run([](Rank &self) {
        std::thread threads[2];
        for (int axis = 0; axis < 2; axis++) {
            mc_comm *child = nullptr;
            EXPECT_OK(mc_comm_split(self.comm, self.rank >> axis & 1, 0, nullptr, &child));
            threads[axis] = std::thread([child] {
                for (const Collective collective : kCollectives)
                    EXPECT_TRUE(works(child, Case(collective, 20011)));
                EXPECT_OK(mc_comm_destroy(child));
            });
        }
        for (std::thread &thread : threads)
            thread.join();
    });
}

TEST(Split, IsNamedAfterItsParentAndColorUnlessGivenAName) {
    const std::string longest(MC_MAX_NAME, 'n');
    for (const std::string &parent : {std::string("dp"), longest})
        Job(2).named(parent.c_str()).run([&](Rank &self) {
            mc_comm *plain = nullptr;
            mc_comm *named = nullptr;
            const mc_comm_options options = comm_options("tp");
            ASSERT_OK(mc_comm_split(self.comm, 47, 0, nullptr, &plain));
            ASSERT_OK(mc_comm_split(self.comm, 47, 0, &options, &named));
            const std::string name = mc_comm_name(plain);
            EXPECT_LE(name.size(), size_t{MC_MAX_NAME});
            EXPECT_EQ(name.substr(0, 2), parent.substr(0, 2));
            EXPECT_TRUE(parent == longest || mentions(name, "47")) << name;
            EXPECT_STREQ(mc_comm_name(named), "tp");
            EXPECT_OK(mc_comm_destroy(plain));
            EXPECT_OK(mc_comm_destroy(named));
        });
}

TEST(Split, ParentAndChildBreakSeparately) {
    for (const int broken : {0, 1})
        Job(3).run([&](Rank &self) {
            mc_comm *comms[2] = {self.comm, nullptr};
            ASSERT_OK(mc_comm_split(self.comm, 0, 0, nullptr, &comms[1]));
            self.meet();
            if (self.rank == 1) {
                ASSERT_OK(mc_comm_abort(comms[broken], nullptr));
            }
            EXPECT_TRUE(fails(mc_barrier(comms[broken], nullptr), MC_ABORTED));
            EXPECT_TRUE(usable(comms[1 - broken]));
            EXPECT_OK(mc_comm_destroy(comms[1]));
        });
}

TEST(Split, ADeathBeforeTheFirstCallBreaksOnlyTheGroupsOfThatRank) {
    Job(5).run([](Rank &self) {
        mc_comm *child = nullptr;
        ASSERT_OK(mc_comm_split(self.comm, self.rank % 2, 0, nullptr, &child));
        self.meet();
        if (self.rank == 4)
            self.exit();
        EXPECT_TRUE(fails(mc_barrier(self.comm, nullptr), MC_PEER_FAILED));
        EXPECT_TRUE(blames({4}));
        if (self.rank % 2 == 0) {
            EXPECT_TRUE(fails(mc_barrier(child, nullptr), MC_PEER_FAILED));
            EXPECT_TRUE(blames({2}));
        } else {
            EXPECT_TRUE(usable(child));
        }
        EXPECT_OK(mc_comm_destroy(child));
    });
}

TEST(Split, NamesARankThatDiedInsteadOfJoining) {
    Job(3).run([](Rank &self) {
        self.meet();
        if (self.rank == 0)
            self.kill(0);
        mc_comm *child = nullptr;
        EXPECT_TRUE(fails(mc_comm_split(self.comm, 0, 0, nullptr, &child), MC_PEER_FAILED));
        EXPECT_TRUE(blames({0}));
        EXPECT_EQ(child, nullptr);
    });
}

} // namespace
} // namespace mctest
