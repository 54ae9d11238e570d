// Weight sync.
#include "members.h"

#include <cmath>
#include <csignal>
#include <thread>

#include <sys/mman.h>
#include <unistd.h>

namespace mctest {
namespace {

// A subscriber has one timeout for all its calls, so this must outlast a stall in those that
// succeed.
constexpr double kShortTimeout = kSanitized ? 4 : 1.5;

TEST(Sync, EachServerReadsOnlyItsOwnRows) {
    run(2, 3, rows({12, 4}, 2, 3), publishing_once(3), [](Member &server) {
        ASSERT_OK(server.subscribe());
        ASSERT_OK(server.pull(1));
        EXPECT_TRUE(server.holds(1));
        EXPECT_EQ(server.result.version, 1);
        EXPECT_EQ(server.result.bytes, 192 / 3);
        std::vector<Shape> reads; // trainer, first row, rows
        for (const mc_move &move : moves_of(mc_subscriber_plan(server.subscriber)))
            reads.push_back({static_cast<size_t>(move.from), move.start[0], move.extent[0]});
        if (mc_rank(server.comm) == 1) {
            EXPECT_EQ(reads, (std::vector<Shape>{{0, 4, 2}, {1, 6, 2}}));
        }
        server.self.post(kDone);
    });
}

TEST(Sync, ALargeArrayIsReadInStripesFromItsReplicas) {
    if (across_hosts() && !forced_onto("tcp"))
        GTEST_SKIP() << "one replica may be nearer than the other";
    const Shape shape = {1, 1025, 1024};
    const Weight weight = {"w", shape, on_mesh(shape, {{2, MC_REPLICATED}}), on_mesh(shape, {})};
    run(2, 1, {weight}, publishing_once(1), [](Member &server) {
        ASSERT_OK(server.subscribe());
        ASSERT_OK(server.pull(1));
        EXPECT_TRUE(server.holds(1));
        const std::vector<mc_move> moves = moves_of(mc_subscriber_plan(server.subscriber));
        ASSERT_EQ(moves.size(), 2);
        EXPECT_NE(moves[0].from, moves[1].from);
        EXPECT_EQ(moves[0].extent[1], 513);
        server.self.post(kDone);
    });
}

TEST(Sync, RandomShardingsStridesAndCastsArrive) {
    for (uint64_t seed = 0; seed < (in_guest() ? 1 : full_run() ? 40 : 2); seed++) {
        SCOPED_TRACE("seed " + std::to_string(seed));
        Random random(seed);
        const int trainers = 2 + random.index(2), servers = 1 + random.index(3);
        std::vector<Weight> weights;
        for (int i = 0; i < 40; i++) {
            const Shape shape = random_shape(random, i == 7 && !in_guest() ? 400000 : 2000);
            const Sharding from = random_sharding(random, shape, trainers, false);
            Weight weight = {"layer " + std::to_string(i), shape, from,
                             random_sharding(random, shape, servers, false)};
            weight.served = random.one_in(2) ? MC_BFLOAT16 : MC_FLOAT32;
            weight.published = random.one_in(2) ? weight.served : MC_FLOAT32;
            weights.push_back(weight);
        }
        run(trainers, servers, weights, publishing_once(servers), [&](Member &server) {
            ASSERT_OK(server.subscribe(seed % 2));
            ASSERT_OK(server.pull(0));
            EXPECT_TRUE(server.holds(1));
            server.self.post(kDone);
        });
    }
}

TEST(Sync, APullWaitsForItsVersionAndTimesOutHarmlessly) {
    run(
        1, 1, rows({4, 4}, 1, 1),
        [](Member &trainer) {
            ASSERT_OK(trainer.open_publisher());
            trainer.self.await(kSubscribed);
            ASSERT_OK(trainer.publish(3));
            trainer.self.post(kPublished);
            trainer.self.await(kSubscribed, 2);
            ASSERT_OK(trainer.publish(7));
            trainer.self.await(kDone);
        },
        [](Member &server) {
            ASSERT_OK(server.subscribe());
            EXPECT_TRUE(fails(server.pull(0, 0), MC_TIMEOUT, {"published"}));
            EXPECT_EQ(mc_last_culprits(nullptr, 0), 0);
            EXPECT_FALSE(server.result.changed);
            EXPECT_TRUE(server.locals[0].untouched());
            server.self.post(kSubscribed);
            server.self.await(kPublished);
            ASSERT_OK(server.pull(0, 0));
            EXPECT_TRUE(server.holds(3));
            EXPECT_TRUE(fails(server.pull(4, 0.01), MC_TIMEOUT, {"3"}));
            server.self.post(kSubscribed);
            ASSERT_OK(server.pull(4));
            EXPECT_EQ(server.result.version, 7);
            EXPECT_TRUE(server.holds(7));
            server.self.post(kDone);
        });
}

// As fast as they can, with two sets of values in turn: odd versions have 1's, and even ones 2's.
Role publishing_until_done(const std::vector<Weight> &weights, int servers) {
    return [=](Member &trainer) {
        ASSERT_OK(trainer.open_publisher());
        Member twin(trainer.self, trainer.comm, weights, true, nullptr);
        trainer.train(1);
        twin.train(2);
        for (uint64_t version = 1;; version++) {
            ASSERT_OK(mc_publish(trainer.publisher, version,
                                 (version % 2 ? trainer : twin).views.data()));
            int is_done = trainer.self.posts(kDone) >= servers;
            ASSERT_OK(
                mc_all_reduce(trainer.comm, &is_done, &is_done, 1, MC_INT32, MC_MAX, nullptr));
            if (is_done)
                return;
        }
    };
}

void keep_pulling(Member &server, int pulls) {
    for (int i = 0; i < pulls; i++) {
        const uint64_t last = server.result.version;
        ASSERT_OK(server.pull(last + 1));
        ASSERT_GT(server.result.version, last);
        ASSERT_TRUE(server.holds(2 - server.result.version % 2));
    }
}

TEST(Sync, EveryServerKeepsGettingWholeVersionsWhileTrainersNeverPause) {
    const std::vector<Weight> weights = rows({128, 384}, 2, 3, 1);
    for (const bool together : {false, true})
        run(2, 3, weights, publishing_until_done(weights, 3), [&](Member &server) {
            ASSERT_OK(server.subscribe(together));
            keep_pulling(server, full_run() ? 300 : 15);
            uint64_t versions[3];
            ASSERT_OK(mc_all_gather(server.comm, &server.result.version, versions, 1, MC_UINT64,
                                    nullptr));
            EXPECT_TRUE(!together || (versions[0] == versions[1] && versions[1] == versions[2]));
            server.self.post(kDone);
        });
}

// A write to the protected array traps in mid-pull, with the lease in hand.
TEST(Sync, AServerThatStallsOrDiesInMidPullHoldsNobodyUpAndGetsNoMix) {
    static Rank *victim;
    static std::function<void()> *strike;
    const Shape shape = {64, 1024};
    std::vector<Weight> weights = {
        {"w", shape, on_mesh(shape, {{2, 0}}), on_mesh(shape, {{2, MC_REPLICATED}})}};
    weights[0].served = MC_BFLOAT16; // so that this thread does the writing
    // Each run waits for a lease to end.
    for (const bool dies :
         across_hosts() && !full_run() ? std::vector{false} : std::vector{true, false})
        run(2, 2, weights, publishing_until_done(weights, dies ? 1 : 2), [&](Member &server) {
            ASSERT_OK(server.subscribe());
            if (mc_rank(server.comm) == 1) {
                server.self.await(kStruck);
                keep_pulling(server, 5);
                return server.self.post(kDone);
            }
            const size_t bytes = shape[0] * shape[1] * 2;
            void *pages = map_shared(bytes);
            const mc_view view = mc_view_dense(pages, MC_BFLOAT16, 2, shape.data());
            std::function<void()> stall = [&] {
                victim->post(kStruck);
                if (dies)
                    victim->kill(victim->rank);
                while (!victim->posts(kDone)) // await allocates, which a signal handler must not
                    sleep_for(0.001);
                mprotect(pages, bytes, PROT_READ | PROT_WRITE);
            };
            victim = &server.self;
            strike = &stall;
            signal(SIGSEGV, [](int) { (*strike)(); });
            mprotect(pages, bytes, PROT_NONE);
            const mc_local local = {&view, 1};
            ASSERT_OK(mc_pull(server.subscriber, 1, kLongTimeout, &local, &server.result));
            EXPECT_GT(server.result.bytes, 2 * bytes) << "it must have started again";
            const Values expected = values_of(2 - server.result.version % 2, MC_BFLOAT16);
            for (size_t i = 0; i < bytes / 2; i++)
                ASSERT_EQ(static_cast<uint16_t *>(pages)[i], expected(i, 0)) << i;
            server.self.post(kDone);
        });
}

// Within a host, a dead trainer's memory can be read until the transport's thread has seen it go,
// which only the debug log tells.
void await_notice_of_death(Log &log) {
    EXPECT_TRUE(across_hosts() ||
                eventually([&] { return !log.lines("an endpoint broke").empty(); }));
}

TEST(Sync, ATrainerThatDiesInMidPullIsNamedAndTheShardsAreSaidToHaveChanged) {
    static std::atomic<bool> is_trapped, may_go_on;
    constexpr size_t kBytes = size_t{64} * 1024 * 2;
    std::vector<Weight> weights = rows({64, 1024}, 2, 1);
    weights[0].served = MC_BFLOAT16; // so that this thread does the writing
    run(
        2, 1, weights,
        [](Member &trainer) {
            ASSERT_OK(trainer.open_publisher());
            ASSERT_OK(trainer.publish(1));
            trainer.self.post(kPublished);
            if (trainer.self.rank == 0) {
                EXPECT_TRUE(fails(mc_barrier(trainer.comm, nullptr), MC_PEER_FAILED));
                trainer.self.post(kStruck);
            }
            trainer.self.await(kDone);
        },
        [&](Member &server) {
            ASSERT_OK(server.subscribe());
            server.self.await(kPublished, 2);
            void *pages = map_shared(kBytes);
            Log log;
            std::thread injector([&] {
                EXPECT_TRUE(eventually([] { return is_trapped.load(); }));
                server.self.kill(1);
                server.self.await(kStruck);
                await_notice_of_death(log);
                mprotect(pages, kBytes, PROT_READ | PROT_WRITE);
                may_go_on = true;
            });
            signal(SIGSEGV, [](int) {
                for (is_trapped = true; !may_go_on;)
                    sleep_for(0.001);
            });
            mprotect(pages, kBytes, PROT_NONE);
            const mc_view view = mc_view_dense(pages, MC_BFLOAT16, 2, weights[0].shape.data());
            const mc_local local = {&view, 1};
            EXPECT_TRUE(
                fails(mc_pull(server.subscriber, 1, 0, &local, &server.result), MC_PEER_FAILED));
            EXPECT_TRUE(blames({1}));
            EXPECT_TRUE(server.result.changed);
            injector.join();
            server.self.post(kDone);
        },
        "debug");
}

TEST(Sync, ADeadTrainerIsNamedBeforeAnythingIsWritten) {
    for (const int lost : {0, 1})
        for (const bool awaits_next : {false, true})
            run(
                2, 2, rows({8, 64}, 2, 2, 1),
                [&](Member &trainer) {
                    ASSERT_OK(trainer.open_publisher());
                    ASSERT_OK(trainer.publish(1));
                    trainer.self.meet();
                    if (trainer.self.rank == lost)
                        trainer.self.kill(lost);
                    EXPECT_TRUE(fails(mc_barrier(trainer.comm, nullptr), MC_PEER_FAILED));
                    trainer.self.post(kStruck);
                    trainer.self.await(kDone, 2);
                },
                [&](Member &server) {
                    ASSERT_OK(server.subscribe(awaits_next));
                    Log log;
                    server.self.meet();
                    server.self.await(kStruck);
                    await_notice_of_death(log);
                    // Or the other server might take this one's exit for it.
                    ASSERT_OK(mc_barrier(server.comm, nullptr));
                    for (int again = 0; again < 2; again++) {
                        EXPECT_TRUE(
                            fails(server.pull(1 + awaits_next), MC_PEER_FAILED, {"trainer"}));
                        EXPECT_TRUE(blames({lost}));
                        EXPECT_EQ(server.result.version, 0);
                        EXPECT_FALSE(server.result.changed);
                        EXPECT_TRUE(server.locals[0].untouched());
                    }
                    server.self.post(kDone);
                },
                "debug");
}

// Trainers that publish once, of which the servers stop one.
class Stoppable {
public:
    explicit Stoppable(int victim) : victim_(victim) {}

    Role training(int servers) const {
        return [this, servers](Member &trainer) {
            if (trainer.self.rank == victim_)
                *pid_ = getpid();
            publishing_once(servers)(trainer);
        };
    }
    void stop(const Rank &self) const {
        self.stop(victim_);
        EXPECT_TRUE(eventually([&] { return is_stopped(*pid_); }));
    }

private:
    int victim_;
    Shared<pid_t> pid_;
};

TEST(Sync, AStoppedTrainerIsNamedAtTheTimeout) {
    const Stoppable trainers(0);
    run(1, 2, rows({4, 4}, 1, 2), trainers.training(2), [&](Member &server) {
        server.self.await(kPublished);
        ASSERT_OK(server.subscribe(false, kShortTimeout));
        ASSERT_OK(server.pull(1));
        ASSERT_OK(mc_barrier(server.comm, nullptr));
        // The second has most likely had answers by the time of the stop, and would wait for ever.
        if (mc_rank(server.comm) == 0) {
            sleep_for(0.1);
            trainers.stop(server.self);
        }
        EXPECT_TRUE(
            fails(server.pull(2, mc_rank(server.comm) ? INFINITY : 0), MC_TIMEOUT, {"trainer"}));
        EXPECT_TRUE(blames({0}));
        ASSERT_OK(mc_barrier(server.comm, nullptr));
        server.self.resume(0);
        server.self.post(kDone);
    });
}

TEST(Sync, AServerThatWaitsForAStoppedTrainerIsNotBlamedByTheOthers) {
    if (!forced_onto("tcp"))
        GTEST_SKIP() << "only on tcp does a read need its trainer to run";
    const Stoppable trainers(1);
    run(2, 2, rows({4, 4}, 2, 2), trainers.training(2), [&](Member &server) {
        const mc_comm_options options = {sizeof options, nullptr, kShortTimeout, 0};
        server.self.await(kPublished, 2);
        ASSERT_OK(mc_barrier(server.self.comm, nullptr));
        ASSERT_OK(mc_comm_split(server.self.comm, 0, 0, &options, &server.comm));
        ASSERT_OK(server.subscribe(true, kShortTimeout + 0.5));
        ASSERT_OK(mc_barrier(server.self.comm, nullptr));
        ASSERT_OK(server.pull(1));
        trainers.stop(server.self);
        EXPECT_TRUE(fails(server.pull(1), MC_TIMEOUT, {"trainer"}));
        EXPECT_TRUE(blames({1}));
        EXPECT_OK(mc_comm_status(server.comm));
        ASSERT_OK(mc_barrier(server.self.comm, nullptr));
        server.self.resume(1);
        mc_subscriber_close(std::exchange(server.subscriber, nullptr));
        mc_comm_destroy(server.comm);
        server.self.post(kDone);
    });
}

void expect_aborted_pull(Member &server, bool aborts) {
    std::thread aborter([&] {
        sleep_for(0.1);
        mc_subscriber_abort(aborts ? server.subscriber : nullptr);
    });
    EXPECT_TRUE(fails(server.pull(2, INFINITY), MC_ABORTED, {"subscriber was aborted"}));
    EXPECT_FALSE(server.result.changed);
    aborter.join();
    EXPECT_TRUE(fails(server.pull(1), MC_ABORTED));
    EXPECT_TRUE(server.locals[0].untouched());
}

TEST(Sync, AnAbortEndsAPullThatWaitsForAStoppedTrainer) {
    run(
        1, 1, rows({4, 4}, 1, 1),
        [](Member &trainer) {
            ASSERT_OK(trainer.open_publisher());
            trainer.self.await(kDone);
        },
        [](Member &server) {
            ASSERT_OK(server.subscribe(false, INFINITY));
            server.self.stop(0);
            expect_aborted_pull(server, true);
            EXPECT_EQ(mc_last_culprits(nullptr, 0), 0);
            server.self.resume(0);
            server.self.post(kDone);
        });
}

TEST(Sync, OneServersAbortEndsThePullOfAllInItsCommunicator) {
    for (const int aborter : {0, 1})
        run(1, 2, rows({4, 4}, 1, 2), publishing_once(2), [&](Member &server) {
            ASSERT_OK(server.subscribe(true));
            server.self.post(kSubscribed);
            server.self.await(kSubscribed, 2);
            expect_aborted_pull(server, mc_rank(server.comm) == aborter);
            server.self.post(kDone);
        });
}

TEST(Sync, ServersInACommunicatorWaitAsLongAsTheMostPatient) {
    run(
        1, 2, rows({4, 4}, 1, 2),
        [](Member &trainer) {
            ASSERT_OK(trainer.open_publisher());
            trainer.self.await(kSubscribed, 2);
            sleep_for(0.1);
            ASSERT_OK(trainer.publish(1));
            trainer.self.await(kDone, 2);
        },
        [](Member &server) {
            ASSERT_OK(server.subscribe(true));
            server.self.post(kSubscribed);
            EXPECT_OK(server.pull(1, mc_rank(server.comm) * kLongTimeout));
            EXPECT_TRUE(server.holds(1));
            server.self.post(kDone);
        });
}

TEST(Sync, ServersInACommunicatorCannotFollowDifferentPublishers) {
    const std::vector<Weight> weights = rows({4, 4}, 1, 2);
    Job(2).run([&](Rank &self) {
        mc_comm *alone = nullptr;
        ASSERT_OK(mc_comm_split(self.comm, self.rank, 0, nullptr, &alone));
        {
            char address[Member::kAddressBytes];
            Member trainer(self, alone, weights, true, address);
            Member server(self, self.comm, weights, false, address);
            ASSERT_OK(trainer.open_publisher());
            ASSERT_OK(trainer.publish(1));
            ASSERT_OK(server.subscribe(true));
            EXPECT_TRUE(fails(server.pull(1), MC_MISMATCH, {"different publishers"}));
            EXPECT_TRUE(server.locals[0].untouched());
            EXPECT_OK(mc_barrier(self.comm, nullptr));
        }
        mc_comm_destroy(alone);
    });
}

TEST(Sync, ASubscribersPlanIsNoPlanForAReshard) {
    run(1, 1, rows({4, 4}, 1, 1), publishing_once(1), [](Member &server) {
        ASSERT_OK(server.subscribe());
        ASSERT_OK(server.pull(1));
        EXPECT_TRUE(refused(mc_reshard(server.comm, mc_subscriber_plan(server.subscriber), nullptr,
                                       nullptr, nullptr),
                            {"subscriber"}));
        server.self.post(kDone);
    });
}

TEST(Sync, ReplicasThatDifferAreNeverMixed) {
    const Shape shape = {64, 1024};
    const Sharding everywhere = on_mesh(shape, {{2, MC_REPLICATED}}), one = on_mesh(shape, {});
    run(
        2, 1, {{"buffer", shape, everywhere, one}, {"w", shape, everywhere, one}},
        [&](Member &trainer) {
            trainer.traits = {{nullptr, nullptr, true, 0}, {}};
            ASSERT_OK(trainer.open_publisher());
            for (const size_t odd : {0, 1}) {
                trainer.train(1 + odd);
                if (trainer.self.rank == 1)
                    *static_cast<uint8_t *>(trainer.locals[odd].views[0].data) ^= 1;
                const mc_status status =
                    mc_publish(trainer.publisher, 1 + odd, trainer.views.data());
                EXPECT_TRUE(odd ? fails(status, MC_MISMATCH, {"\"w\"", "replicas"})
                                : succeeded(status));
            }
            trainer.self.post(kPublished);
            trainer.self.await(kDone);
        },
        [&](Member &server) {
            ASSERT_OK(server.subscribe());
            server.self.await(kPublished, 2);
            ASSERT_OK(server.pull(1));
            EXPECT_TRUE(server.holds(1));
            server.self.post(kDone);
        });
}

TEST(Sync, StagesPublishTheirOwnNamesAndAServerListsAndWidensThem) {
    const Shape shape = {5, 40000};
    const Sharding one = on_mesh(shape, {});
    run(
        3, 1,
        {{"first", shape, on_mesh(shape, {{2, 0}}, {2, 0}), one, MC_FLOAT16, MC_FLOAT16,
          MC_FLOAT64},
         {"last", shape, on_mesh(shape, {}, {1}), one, MC_FLOAT16, MC_FLOAT16, MC_FLOAT64}},
        [&](Member &trainer) {
            const int own = trainer.self.rank == 1;
            trainer.listed = {trainer.listed[own], trainer.listed[own]};
            trainer.listed[1].name = own ? "tied to last" : "tied to first";
            trainer.views = {trainer.views[own], trainer.views[own]};
            trainer.traits = {{}, {nullptr, trainer.listed[0].name, false, 0}};
            ASSERT_OK(trainer.open_publisher());
            ASSERT_OK(trainer.publish(1));
            trainer.self.await(kDone);
        },
        [&](Member &server) {
            server.cast = 1;
            server.listed[1].name = "tied to last";
            ASSERT_OK(server.subscribe());
            ASSERT_OK(server.pull(1));
            for (const Local &local : server.locals)
                EXPECT_TRUE(local.holds([](size_t index, int) {
                    return encode(decode(values_of(1, MC_FLOAT16)(index, 0), MC_FLOAT16),
                                  MC_FLOAT64);
                }));
            EXPECT_STREQ(mc_subscriber_published(server.subscriber, 3)->traits.same_as, "last");
            EXPECT_EQ(mc_subscriber_published(server.subscriber, 4), nullptr);
            server.self.post(kDone);
        });
}

TEST(Sync, BadInputNamesTheArrayAndChangesNothing) {
    const Shape shape = {4, 4};
    const Sharding wide = on_mesh({4, 5}, {}), partial = on_mesh(shape, {{2, MC_PARTIAL}});
    run(
        2, 1, rows(shape, 2, 1),
        [&](Member &trainer) {
            const mc_weight good = trainer.listed[0];
            const bool is_odd = trainer.self.rank == 1;
            trainer.listed[0].type = is_odd ? MC_BFLOAT16 : MC_FLOAT32;
            EXPECT_TRUE(fails(trainer.open_publisher(), MC_MISMATCH, {"w", "bfloat16"}));
            trainer.listed = {good, good};
            EXPECT_TRUE(refused(trainer.open_publisher(), {"w", "twice"}));
            trainer.listed = {{"w", MC_FLOAT32, partial.get()}};
            EXPECT_TRUE(refused(trainer.open_publisher(), {"w", "pending"}));
            trainer.listed = {good};
            ASSERT_OK(trainer.open_publisher());
            ASSERT_OK(trainer.publish(5));
            EXPECT_TRUE(refused(trainer.publish(5), {"version 5"}));
            EXPECT_TRUE(
                fails(trainer.publish(6 + is_odd), MC_MISMATCH, {"version 6", "version 7"}));
            trainer.train(6);
            trainer.locals[0].views[0].shape[0] += is_odd;
            EXPECT_TRUE(
                refused(mc_publish(trainer.publisher, 6, trainer.views.data()), {"w", "shape"}));
            EXPECT_TRUE(blames({1}));
            trainer.self.post(kPublished);
            trainer.self.await(kDone);
        },
        [&](Member &server) {
            const mc_weight good = server.listed[0];
            for (const char *address : {"", "weights:00", static_cast<const char *>(nullptr)})
                EXPECT_TRUE(
                    refused(mc_subscriber_create(address, &good, 1, nullptr, &server.subscriber),
                            {"address"}));
            server.listed = {{"bias", MC_FLOAT32, good.sharding}};
            EXPECT_TRUE(refused(server.subscribe(), {"bias", "publish"}));
            server.listed = {{"w", MC_FLOAT16, good.sharding}};
            EXPECT_TRUE(fails(server.subscribe(), MC_MISMATCH, {"w", "float16", "cast"}));
            server.listed = {{"w", MC_FLOAT32, wide.get()}};
            EXPECT_TRUE(refused(server.subscribe(), {"w", "(4, 5)"}));
            server.listed = {good};
            ASSERT_OK(server.subscribe());
            server.self.await(kPublished, 2);
            EXPECT_TRUE(
                refused(mc_pull(server.subscriber, 1, 0, nullptr, nullptr), {"w", "outputs"}));
            ASSERT_OK(server.pull(1));
            EXPECT_TRUE(server.holds(5));
            server.self.post(kDone);
        });
}

} // namespace
} // namespace mctest
