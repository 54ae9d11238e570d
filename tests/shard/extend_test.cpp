// The calls that reshard, weight sync and checkpoints are built on, as another library uses them.
#include "shard/arrays.h"

#include <meshcomms/extend.h>

namespace mctest {
namespace {

TEST(Extend, AllRanksGetTheVotesAndTheFirstFailureAndGoOn) {
    Job(3).run([](Rank &self) {
        mc_vote votes[3];
        const uint64_t own = 10 + self.rank;
        ASSERT_OK(mc_agree(self.comm, "index", {MC_OK, {0, 0, 0, 0, own}}, nullptr, votes, 0));
        EXPECT_EQ(votes[2].values[4], 12U);

        const uint64_t status = self.rank == 0 ? MC_OK : self.rank == 1 ? MC_DAMAGED : MC_TIMEOUT;
        EXPECT_TRUE(fails(mc_agree(self.comm, "index", {status, {}}, "no page", nullptr, 0),
                          MC_DAMAGED, {"index on \"world\": rank 1: no page"}));
        int culprit = -1;
        EXPECT_EQ(mc_last_culprits(&culprit, 1), 1U);
        EXPECT_EQ(culprit, 1);
        EXPECT_EQ(mc_agree(self.comm, "index", {MC_PENDING, {}}, "", nullptr, 0),
                  MC_INVALID_ARGUMENT);
        EXPECT_OK(mc_barrier(self.comm, nullptr));
    });
}

TEST(Extend, ARankThatFailsEndsItsPeersWaitWithItsStatus) {
    Job(2).run([](Rank &self) {
        const mc_status status = self.rank
                                     ? mc_comm_fail(self.comm, "index", MC_OUT_OF_MEMORY, "no room")
                                     : mc_barrier(self.comm, nullptr);
        EXPECT_TRUE(fails(status, MC_OUT_OF_MEMORY, {"index on \"world\"", "rank 1", "no room"}));
    });
}

TEST(Extend, AnAttributeLastsAsLongAsItsCommunicator) {
    static int released, other_key;
    const mc_comm_options options = {sizeof options, nullptr, 7, 0};
    mc_comm *comm = nullptr;
    ASSERT_OK(mc_comm_create_local(1, &options, &comm));
    double timeout = 0;
    ASSERT_OK(mc_comm_settings(comm, "index", &timeout, nullptr));
    EXPECT_EQ(timeout, 7);
    EXPECT_EQ(mc_comm_has_rdma(nullptr), 0);
    EXPECT_TRUE(across_hosts() || mc_comm_has_rdma(comm) == 0);
    EXPECT_TRUE(fails(mc_comm_settings(nullptr, "index", &timeout, nullptr), MC_INVALID_ARGUMENT,
                      {"index: comm is NULL"}));

    auto release = [](void *attribute) { released += *static_cast<int *>(attribute); };
    for (const int *key : {&released, &other_key, &released}) {
        void *attribute = nullptr;
        ASSERT_OK(mc_comm_attribute(comm, key, sizeof(int), release, &attribute));
        int &value = *static_cast<int *>(attribute);
        value = 10 * value + 1;
    }
    released = 0;
    ASSERT_OK(mc_comm_destroy(comm));
    EXPECT_EQ(released, 11 + 1);
}

} // namespace
} // namespace mctest
