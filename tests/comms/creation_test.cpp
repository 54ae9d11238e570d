// How ranks find each other, and what happens when they cannot.
#include "harness/trial.h"

#include <cmath>
#include <thread>

namespace mctest {
namespace {

void use_and_destroy(mc_comm *comm, int rank, int size) {
    EXPECT_EQ(mc_rank(comm), rank);
    EXPECT_EQ(mc_size(comm), size);
    EXPECT_TRUE(usable(comm));
    EXPECT_OK(mc_comm_destroy(comm));
}

TEST(Create, GivesEachRankItsPlaceAndTheName) {
    for (const Layout layout : kLayouts)
        for (const char *name : {static_cast<const char *>(nullptr), "a/b %s \"c\""})
            Job(3, layout).named(name).run([&](Rank &self) {
                EXPECT_EQ(mc_rank(self.comm), self.rank);
                EXPECT_EQ(mc_size(self.comm), 3);
                EXPECT_STREQ(mc_comm_name(self.comm), name ? name : "world");
                EXPECT_OK(mc_comm_status(self.comm));
            });
}

TEST(Create, WithoutALauncherGivesOneRank) {
    in_own_process([] {
        mc_comm *comm = nullptr;
        ASSERT_OK(mc_comm_from_env(nullptr, &comm));
        use_and_destroy(comm, 0, 1);
    });
}

TEST(Create, WaitsWithoutLimitForALateRank) {
    for (const Layout layout : {Layout::processes, Layout::mixed})
        for (const int late : {0, 2})
            Job(3, layout).unjoined().run([&](Rank &self) {
                const mc_comm_options options = comm_options(nullptr, INFINITY);
                sleep_for(self.rank == late ? 0.05 : 0);
                self.post(0);
                ASSERT_OK(self.join(&options));
                EXPECT_EQ(self.posts(0), 3);
                EXPECT_TRUE(usable(self.comm));
            });
}

TEST(Create, RepeatsUnderOneNameDespiteStaleKeys) {
    for (const Layout layout : {Layout::processes, Layout::mixed})
        Job(3, layout).unjoined().run([](Rank &self) {
            for (int round = 0; round < 15; round++) {
                // The early ranks find what the late one left last time.
                sleep_for(round % 4 == self.rank ? 0.01 : 0);
                ASSERT_OK(self.join()) << "round " << round;
                ASSERT_TRUE(usable(self.comm));
                self.leave();
            }
        });
}

TEST(Create, IgnoresKeysOfALiveCommunicatorOfAnotherSize) {
    Job(4).unjoined().run([](Rank &self) {
        ASSERT_OK(mc_comm_create(self.store(), self.rank, 4, nullptr, &self.comm));
        self.meet();
        if (self.rank > 0) {
            sleep_for(self.rank == 3 ? 0.02 : 0);
            mc_comm *second = nullptr;
            ASSERT_OK(mc_comm_create(self.store(), 3 - self.rank, 3, nullptr, &second));
            use_and_destroy(second, 3 - self.rank, 3);
        }
        EXPECT_TRUE(usable(self.comm));
    });
}

TEST(Create, IgnoresKeysOfDeadProcesses) {
    Job(4).unjoined().run([](Rank &self) {
        if (self.rank >= 2)
            self.await(0, 2);
        sleep_for(self.rank == 2 ? 0.02 : 0);
        ASSERT_OK(mc_comm_create(self.store(), self.rank % 2, 2, nullptr, &self.comm));
        ASSERT_TRUE(usable(self.comm));
        if (self.rank < 2) {
            self.post(0);
            self.await(0, 2);
            self.kill(self.rank);
        }
    });
}

TEST(Create, OverlapsInTimeUnderDifferentNames) {
    for (const Layout layout : {Layout::processes, Layout::mixed})
        Job(3, layout).unjoined().run([&](Rank &self) {
            const auto create = [&](const char *name) {
                const mc_comm_options options = comm_options(name);
                mc_comm *comm = nullptr;
                ASSERT_OK(layout == Layout::processes
                              ? mc_comm_from_env(&options, &comm)
                              : mc_comm_create(self.store(), self.rank, 3, &options, &comm));
                EXPECT_STREQ(mc_comm_name(comm), name);
                use_and_destroy(comm, self.rank, 3);
            };
            std::thread other(create, "left");
            create("right");
            other.join();
        });
}

TEST(Create, TwoJobsOnOneHostDoNotMeet) {
    Job(4).unjoined().run([](Rank &self) {
        const char *id = getenv("MESHCOMMS_JOB_ID");
        ASSERT_NE(id, nullptr);
        setenv("MESHCOMMS_JOB_ID", (id + std::to_string(self.rank % 2)).c_str(), 1);
        setenv("RANK", std::to_string(self.rank / 2).c_str(), 1);
        setenv("WORLD_SIZE", "2", 1);
        // The first to come are rank 0 of one job and rank 1 of the other.
        sleep_for(self.rank == 1 || self.rank == 2 ? 0.05 : 0);
        ASSERT_OK(mc_comm_from_env(nullptr, &self.comm));
        std::vector<int> members(2);
        ASSERT_OK(mc_all_gather(self.comm, &self.rank, members.data(), 1, MC_INT32, nullptr));
        EXPECT_EQ(members, (std::vector<int>{self.rank % 2, self.rank % 2 + 2}));
    });
}

TEST(Create, TheBuiltInStoreJoinsSeveralRanksOfEachProcess) {
    Job(3).unjoined().run([](Rank &self) {
        mc_store *store = nullptr;
        int process = -1;
        int processes = -1;
        ASSERT_OK(mc_store_from_env(&store, &process, &processes));
        EXPECT_EQ(process, self.rank);
        EXPECT_EQ(processes, 3);
        mc_comm *comms[2] = {};
        const auto on_two_threads = [](const std::function<void(int)> &step) {
            std::thread other(step, 1);
            step(0);
            other.join();
        };
        on_two_threads([&](int t) {
            EXPECT_OK(mc_comm_create(store, 3 * t + process, 6, nullptr, &comms[t]));
        });
        mc_store_close(store);
        ASSERT_TRUE(comms[0] && comms[1]);
        on_two_threads([&](int t) { use_and_destroy(comms[t], 3 * t + process, 6); });
    });
}

TEST(Create, NamesAnAbsentRankAtTheTimeoutAndCanBeTriedAgain) {
    for (const Layout layout : {Layout::processes, Layout::mixed})
        for (const int absent : {0, 1})
            Job(2, layout).unjoined().run([&](Rank &self) {
                if (self.rank != absent) {
                    const mc_comm_options options = comm_options(nullptr, 0.1);
                    const double start = now();
                    EXPECT_TRUE(fails(self.join(&options), MC_TIMEOUT));
                    EXPECT_TRUE(blames({absent}));
                    EXPECT_GE(now() - start, 0.099);
                    EXPECT_EQ(self.comm, nullptr);
                }
                self.meet();
                ASSERT_OK(self.join());
                EXPECT_TRUE(usable(self.comm));
            });
}

// Rank 0 has the short timeout, and its store answers only once the others have spoken there.
TEST(Create, EveryPresentRankNamesTheAbsentOne) {
    Job(4).unjoined().run([](Rank &self) {
        if (self.rank == 2)
            return;
        const auto set = [](void *context, const char *key, const void *value, size_t bytes) {
            const Rank &own = *static_cast<Rank *>(context);
            const mc_status status = own.store()->set(own.store()->context, key, value, bytes);
            if (own.rank != 0)
                own.post(0);
            return status;
        };
        const auto get = [](void *context, const char *key, double timeout, void *value,
                            size_t capacity, size_t *bytes) {
            const Rank &own = *static_cast<Rank *>(context);
            if (own.rank == 0)
                own.await(0, 2);
            return own.store()->get(own.store()->context, key, timeout, value, capacity, bytes);
        };
        const mc_store store = {sizeof store, &self, set, get};
        const mc_comm_options options = comm_options(nullptr, self.rank == 0 ? 0.05 : 0);
        EXPECT_TRUE(fails(mc_comm_create(&store, self.rank, 4, &options, &self.comm), MC_TIMEOUT));
        EXPECT_TRUE(blames({2}));
    });
}

// Process p claims to be ranks[p] of sizes[p]. All must fail, and at least one must say why.
// The first keeps its store open throughout, so that none can come too late to find it.
void check_contradiction(const std::vector<int> &ranks, const std::vector<int> &sizes,
                         double timeout, const std::function<bool()> &explains) {
    Job(static_cast<int>(ranks.size())).unjoined().run([&](Rank &self) {
        setenv("RANK", std::to_string(ranks[self.rank]).c_str(), 1);
        setenv("WORLD_SIZE", std::to_string(sizes[self.rank]).c_str(), 1);
        mc_store *store = nullptr;
        int process = 0;
        int processes = 0;
        if (self.rank == 0) {
            ASSERT_OK(mc_store_from_env(&store, &process, &processes));
        }
        const mc_comm_options options = comm_options(nullptr, timeout);
        self.meet();
        const mc_status status = self.join(&options);
        ASSERT_NE(status, MC_OK);
        if (status != MC_TIMEOUT && explains())
            self.post(0);
        self.meet();
        EXPECT_GT(self.posts(0), 0) << mc_status_name(status) << ": " << mc_last_error();
        mc_store_close(store);
    });
}

TEST(Create, NamesADuplicateRank) {
    // A second rank 0 is turned away unheard, so the others fail only at their deadline.
    for (const int twice : {0, 1})
        check_contradiction({0, 1, twice}, {3, 3, 3}, twice == 0 ? 0.1 : kLongTimeout, [&] {
            return mentions(mc_last_error(), "rank " + std::to_string(twice) + "|RANK");
        });
}

TEST(Create, NamesSizesThatDisagree) {
    check_contradiction({0, 1, 2}, {3, 3, 7}, kLongTimeout, [] {
        return mentions(mc_last_error(), "3") && mentions(mc_last_error(), "7");
    });
}

TEST(Create, PassesOnAFailureOfTheStore) {
    for (const bool in_set : {true, false})
        Job(1).unjoined().run([&](Rank &self) {
            mc_store store = *self.store();
            if (in_set)
                store.set = [](void *, const char *, const void *, size_t) {
                    return MC_SYSTEM_ERROR;
                };
            else
                store.get = [](void *, const char *, double, void *, size_t, size_t *) {
                    return MC_SYSTEM_ERROR;
                };
            // A rank need not use both functions, so its peer runs too.
            const mc_comm_options options = comm_options(nullptr, 0.3);
            bool explained[2] = {};
            const auto create = [&](int r) {
                mc_comm *comm = nullptr;
                const mc_status status = mc_comm_create(&store, r, 2, &options, &comm);
                EXPECT_NE(status, MC_OK);
                EXPECT_EQ(comm, nullptr);
                explained[r] = fails(status, MC_SYSTEM_ERROR, {"store"});
            };
            std::thread peer(create, 1);
            create(0);
            peer.join();
            EXPECT_TRUE(explained[0] || explained[1]) << mc_last_error();
        });
}

TEST(Create, NamesABadLauncherVariable) {
    const struct {
        const char *rank;
        const char *size;
        const char *named;
    } rows[] = {
        {"x", "2", "RANK"},
        {"1x", "2", "RANK"},
        {"-1", "2", "RANK"},
        {"2", "2", "RANK"},
        {"4294967296", "2", "RANK"},
        {nullptr, "2", "RANK"},
        {"0", "0", "WORLD_SIZE"},
        {"0", "two", "WORLD_SIZE"},
        {"0", "4294967298", "WORLD_SIZE"},
        {"1", nullptr, "WORLD_SIZE"},
    };
    for (const auto &row : rows)
        in_own_process([&] {
            if (row.rank)
                setenv("RANK", row.rank, 1);
            if (row.size)
                setenv("WORLD_SIZE", row.size, 1);
            mc_comm *comm = nullptr;
            EXPECT_TRUE(refused(mc_comm_from_env(nullptr, &comm), {row.named}));
            mc_store *store = nullptr;
            int process = 0;
            int processes = 0;
            EXPECT_TRUE(refused(mc_store_from_env(&store, &process, &processes), {row.named}));
        });
}

TEST(Fork, LeavesTheParentsCommunicatorWorkingAndRefusesItToTheChild) {
    Job(2).run([](Rank &self) {
        ASSERT_TRUE(usable(self.comm));
        EXPECT_TRUE(exits_cleanly(fork_child([&] {
            EXPECT_TRUE(refused(mc_barrier(self.comm, nullptr), {"fork|forked"}));
            // As a destructor in the child would; whatever it answers, the parent must not notice.
            mc_comm_destroy(self.comm);
        })));
        EXPECT_TRUE(usable(self.comm));
    });
}

TEST(Fork, ChildrenMayCreateTheirOwnCommunicator) {
    if (kSanitized)
        GTEST_SKIP() << "sanitizers cannot start threads after a fork of several threads";
    if (forced_onto("ucx"))
        GTEST_SKIP() << "UCX does not survive a fork, and the provider says so";
    Job(2).run([](Rank &self) {
        Case spec(Collective::all_reduce, 100003);
        spec.buffers = Buffers::library;
        spec.completion = Completion::callback;
        ASSERT_TRUE(works(self.comm, spec));
        const pid_t child = fork_child([&] {
            mc_comm *comm = nullptr;
            ASSERT_OK(mc_comm_create(self.store(), self.rank, 2, nullptr, &comm));
            spec.seed++;
            EXPECT_TRUE(works(comm, spec));
            use_and_destroy(comm, self.rank, 2);
        });
        for (int n = 0; n < 10; n++)
            EXPECT_TRUE(works(self.comm, spec));
        EXPECT_TRUE(exits_cleanly(child));
    });
}

} // namespace
} // namespace mctest
