// Communicators that are made from handles, with no store.
#include "harness/trial.h"
#include "runner/system.h"

#include <cmath>
#include <thread>

namespace mctest {
namespace {

struct Texts {
    char of[8][4096];
};

// A process's handle. The job's processes publish their texts in memory that they share.
class Member {
public:
    Member(Rank &self, Texts &texts) : self_(self), texts_(texts) {
        EXPECT_OK(mc_handle_create(&handle));
        snprintf(texts.of[self.rank], sizeof texts.of[0], "%s", mc_handle_text(handle));
        self.meet();
    }
    ~Member() { mc_handle_free(handle); }
    Member(const Member &) = delete;
    Member &operator=(const Member &) = delete;

    // In place of this rank's communicator.
    mc_status form(const std::vector<int> &members, uint64_t id, double timeout = 0) {
        self_.leave();
        std::vector<const char *> list(members.size());
        for (size_t at = 0; at < list.size(); at++)
            list[at] = texts_.of[members[at]];
        const mc_comm_options options = comm_options(nullptr, timeout);
        return mc_comm_create_from_handles(handle, list.data(), static_cast<int>(list.size()), id,
                                           &options, &self_.comm);
    }

    mc_handle *handle = nullptr;

private:
    Rank &self_;
    Texts &texts_;
};

void with_handles(Job job, const std::function<void(Rank &, Member &)> &body) {
    const Shared<Texts> texts;
    job.unjoined().run([&](Rank &self) {
        Member member(self, *texts);
        body(self, member);
    });
}

TEST(Handles, LetRanksLeaveAndJoinInAnyOrder) {
    const std::vector<std::vector<int>> lists = {{0, 1, 2}, {4, 2, 0, 3}, {3}, {1, 3, 0, 4, 2}};
    for (const Layout layout : {Layout::processes, Layout::mixed})
        with_handles(Job(5, layout), [&](Rank &self, Member &member) {
            for (uint64_t id = 0; id < 3 * lists.size(); id++) {
                const std::vector<int> &list = lists[id % lists.size()];
                const auto own = std::find(list.begin(), list.end(), self.rank);
                if (own == list.end())
                    continue;
                sleep_for(static_cast<int>(id % 5) == self.rank ? 0.01 : 0);
                ASSERT_OK(member.form(list, id));
                EXPECT_EQ(mc_rank(self.comm), own - list.begin());
                std::vector<int> found(list.size());
                ASSERT_OK(mc_all_gather(self.comm, &self.rank, found.data(), 1, MC_INT32, nullptr));
                EXPECT_EQ(found, list);
            }
        });
}

TEST(Handles, MayBeFreedBeforeTheCommunicator) {
    with_handles(Job(3), [](Rank &self, Member &member) {
        ASSERT_OK(member.form({0, 1, 2}, 7));
        mc_handle_free(std::exchange(member.handle, nullptr));
        EXPECT_TRUE(all_work(self.comm, Case(Collective::barrier, 5003)));
    });
}

TEST(Handles, ReplaceARankThatDied) {
    with_handles(Job(4), [](Rank &self, Member &member) {
        if (self.rank < 3) {
            ASSERT_OK(member.form({0, 1, 2}, 1));
            self.post(0);
            self.await(0, 3);
            if (self.rank == 0)
                self.kill(0);
            EXPECT_TRUE(fails(mc_barrier(self.comm, nullptr), MC_PEER_FAILED));
        }
        ASSERT_OK(member.form({3, 1, 2}, 2));
        EXPECT_TRUE(usable(self.comm));
    });
}

// Rank 3 comes only when the others have given up.
TEST(Handles, NameADeadRankWithoutWaitingEvenToARankThatComesLate) {
    for (const int dead : {0, 1, 2})
        with_handles(Job(4), [&](Rank &self, Member &member) {
            if (self.rank == dead)
                self.kill(dead);
            if (self.rank == 3)
                self.await(0);
            EXPECT_TRUE(fails(member.form({0, 1, 2, 3}, 1, INFINITY), MC_PEER_FAILED));
            EXPECT_TRUE(blames({dead}));
            self.post(0);
            self.await(0, 3);
        });
}

TEST(Handles, NameAnAbsentRankOnEveryRankAndServeAgain) {
    for (const int absent : {0, 3})
        with_handles(Job(4).unless_stalled(), [&](Rank &self, Member &member) {
            if (self.rank != absent) {
                EXPECT_TRUE(fails(member.form({0, 1, 2, 3}, 1, 0.5), MC_TIMEOUT));
                EXPECT_TRUE(blames({absent}));
                EXPECT_EQ(self.comm, nullptr);
            }
            self.meet();
            ASSERT_OK(member.form({0, 1, 2, 3}, 2));
            EXPECT_TRUE(usable(self.comm));
        });
}

TEST(Handles, AnAbortEndsTheCreationAndALateRankLearnsOfIt) {
    with_handles(Job(2), [](Rank &self, Member &member) {
        std::thread aborter([&] {
            eventually([&] {
                mc_handle_abort(self.rank == 0 ? member.handle : nullptr);
                return self.posts(0) > 0;
            });
        });
        if (self.rank == 1)
            self.await(0);
        EXPECT_TRUE(fails(member.form({0, 1}, 1, INFINITY), MC_ABORTED));
        EXPECT_TRUE(blames({0}));
        self.post(0);
        aborter.join();
        self.meet();
        ASSERT_OK(member.form({0, 1}, 2));
    });
}

TEST(Handles, NameARankWithOtherSettings) {
    for (const char *variable : {"MESHCOMMS_ALGO", "MESHCOMMS_JOB_SECRET"}) {
        Job job(2);
        job.prepare([&](int process) { setenv(variable, process ? "ring" : "tree", 1); });
        with_handles(job, [&](Rank &, Member &member) {
            EXPECT_TRUE(fails(member.form({0, 1}, 1), MC_MISMATCH, {variable}));
        });
    }
}

TEST(Handles, WithASecretShowNoAddress) {
    for (const char *secret : {"", "swordfish"})
        with_handles(Job(2).set("MESHCOMMS_JOB_SECRET", secret), [&](Rank &, Member &member) {
            const std::string text = mc_handle_text(member.handle);
            EXPECT_EQ(text.find("3b73686d3d") == std::string::npos, secret[0] != 0); // ";shm="
            EXPECT_OK(member.form({0, 1}, 1));
        });
}

TEST(Handles, RefuseBadListsAndAnIdThatWasUsed) {
    with_handles(Job(1), [](Rank &self, Member &member) {
        const std::string own = mc_handle_text(member.handle);
        const auto with = [&](const char *other) {
            const char *list[] = {own.c_str(), other};
            return mc_comm_create_from_handles(member.handle, list, 2, 1, nullptr, &self.comm);
        };
        EXPECT_TRUE(refused(with(nullptr), {"NULL"}));
        EXPECT_TRUE(refused(with(own.c_str()), {"twice"}));
        for (size_t length = 0; length < own.size(); length++)
            ASSERT_NE(with(own.substr(0, length).c_str()), MC_OK) << length;
        for (const std::string &bad : {own + "x", own + std::string(9000, 'a'), "x" + own})
            EXPECT_TRUE(refused(with(bad.c_str()), {"handles"}));
        EXPECT_TRUE(fails(with(("mc999" + own.substr(own.find(':'))).c_str()), MC_MISMATCH,
                          {"wire version 999"}));
        const char *stranger = "mc";
        EXPECT_TRUE(refused(
            mc_comm_create_from_handles(member.handle, &stranger, 1, 1, nullptr, &self.comm),
            {"own"}));
        EXPECT_TRUE(refused(
            mc_comm_create_from_handles(nullptr, &stranger, 1, 1, nullptr, &self.comm), {"NULL"}));
        EXPECT_TRUE(refused(mc_handle_create(nullptr), {"NULL"}));
        ASSERT_OK(member.form({0}, 1));
        EXPECT_TRUE(refused(member.form({0}, 1), {"used"}));
    });
}

} // namespace
} // namespace mctest
