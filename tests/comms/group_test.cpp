// Children that only their members create.
#include "harness/trial.h"
#include "runner/system.h"

#include <cmath>
#include <thread>

namespace mctest {
namespace {

mc_status create_group(const Rank &self, const std::vector<int> &ranks, uint64_t tag,
                       mc_comm **group, double timeout = 0) {
    const mc_comm_options options = comm_options(nullptr, timeout);
    return mc_comm_create_group(self.comm, ranks.data(), static_cast<int>(ranks.size()), tag,
                                &options, group);
}

// Does nothing on other ranks.
void form_and_use(const Rank &self, const std::vector<int> &ranks, uint64_t tag) {
    if (std::find(ranks.begin(), ranks.end(), self.rank) == ranks.end())
        return;
    mc_comm *group = nullptr;
    ASSERT_OK(create_group(self, ranks, tag, &group));
    EXPECT_EQ(mc_comm_name(group), "world/" + std::to_string(tag));
    std::vector<int> found(ranks.size());
    EXPECT_OK(mc_all_gather(group, &self.rank, found.data(), 1, MC_INT32, nullptr));
    EXPECT_EQ(found, ranks);
    EXPECT_EQ(mc_parent_rank(group, mc_rank(group)), self.rank);
    EXPECT_OK(mc_comm_destroy(group));
}

TEST(Group, NeedsOnlyItsMembersAndMayRepeatItsTag) {
    const std::vector<std::vector<int>> lists = {{4, 0, 2}, {1, 3}, {2}, {3, 1, 4, 0, 2}};
    for (const Layout layout : kLayouts)
        Job(5, layout).run([&](Rank &self) {
            for (size_t turn = 0; turn < 5 * lists.size(); turn++) {
                sleep_for(static_cast<int>(turn % 7) == self.rank ? 0.005 : 0);
                form_and_use(self, lists[turn % lists.size()], 9);
            }
            EXPECT_TRUE(usable(self.comm));
        });
}

TEST(Group, OverlapsWithOthersAndWithTheParentsCalls) {
    Job(3).run([](Rank &self) {
        std::thread one([&] { form_and_use(self, {0, 1, 2}, 1); });
        std::thread other([&] { form_and_use(self, {0, 1, 2}, 2); });
        EXPECT_TRUE(usable(self.comm));
        one.join();
        other.join();
    });
}

TEST(Group, NamesADeadMemberAndGoesOnWithoutItThoughTheParentIsBroken) {
    for (const int dead : {0, 2})
        Job(3).run([&](Rank &self) {
            self.meet();
            if (self.rank == dead)
                self.kill(dead);
            EXPECT_TRUE(fails(mc_barrier(self.comm, nullptr), MC_PEER_FAILED));
            mc_comm *group = nullptr;
            EXPECT_TRUE(fails(create_group(self, {2, 1, 0}, 0, &group, INFINITY), MC_PEER_FAILED));
            EXPECT_TRUE(blames({2 - dead}));
            form_and_use(self, {1, 2 - dead}, 0);
        });
}

TEST(Group, NamesAnAbsentMemberAndLeavesTheParentWorking) {
    Job(3).unless_stalled().run([](Rank &self) {
        mc_comm *group = nullptr;
        self.meet();
        if (self.rank != 0) {
            EXPECT_TRUE(fails(create_group(self, {2, 1, 0}, 0, &group, 0.5), MC_TIMEOUT));
            EXPECT_TRUE(blames({2}));
        }
        EXPECT_TRUE(usable(self.comm));
        form_and_use(self, {2, 1, 0}, 1);
    });
}

TEST(Group, IsEndedByAnAbortOfTheParent) {
    for (const int caller : {0, 1})
        Job(2).run([&](Rank &self) {
            self.meet();
            if (self.rank == caller) {
                std::thread aborter([&] {
                    eventually([&] {
                        mc_comm_abort(self.comm, nullptr);
                        return self.posts(0) > 0;
                    });
                });
                mc_comm *group = nullptr;
                EXPECT_TRUE(fails(create_group(self, {0, 1}, 0, &group, INFINITY), MC_ABORTED));
                self.post(0);
                aborter.join();
            }
            self.meet();
        });
}

TEST(Group, RefusesBadLists) {
    Job(2).run([](Rank &self) {
        mc_comm *group = nullptr;
        EXPECT_TRUE(refused(create_group(self, {}, 0, &group), {"size"}));
        EXPECT_TRUE(refused(create_group(self, {0, 1, 1}, 0, &group), {"size"}));
        EXPECT_TRUE(refused(create_group(self, {self.rank, 2}, 0, &group), {"2"}));
        EXPECT_TRUE(refused(create_group(self, {self.rank, -1}, 0, &group), {"-1"}));
        EXPECT_TRUE(refused(create_group(self, {self.rank, self.rank}, 0, &group), {"twice"}));
        EXPECT_TRUE(refused(create_group(self, {1 - self.rank}, 0, &group), {"members"}));
        EXPECT_TRUE(refused(create_group(self, {self.rank}, 0, nullptr), {"child"}));
        EXPECT_TRUE(
            refused(mc_comm_create_group(self.comm, nullptr, 1, 0, nullptr, &group), {"ranks"}));
        form_and_use(self, {0, 1}, 0);
    });
}

} // namespace
} // namespace mctest
