// Weight sync that sends only what has changed.
#include "members.h"

#include "apps/sync/payoff.h"

#include <cstring>
#include <fstream>

#include <sys/mman.h>
#include <unistd.h>

namespace mctest {
namespace {

// Of 1,000 elements, about so many change on the way to a version.
using Rates = std::function<uint64_t(uint64_t version)>;

uint64_t two_percent(uint64_t) {
    return 20;
}

Values values_at(uint64_t version, mc_type type, const Rates &rates) {
    return [=](size_t index, int) {
        uint64_t last = version;
        while (last > 1 && Random(last << 40 | index).below(1000) >= rates(last))
            last--;
        return is_floating(type) ? values_of(last, type)(index, 0) : derive(last, index);
    };
}

// The trainers publish each version while the servers wait, and then wait for those.
struct Steps {
    std::vector<Weight> weights;
    uint64_t versions;
    Rates rates = two_percent;
    const char *setting = "on";
    std::function<void(Member &, uint64_t version)> after_publish = nullptr;

    void play(int trainers, int servers, const std::function<void(Member &, uint64_t)> &serve,
              bool together = false) const {
        run(
            trainers, servers, weights,
            [&](Member &trainer) {
                ASSERT_OK(trainer.open_publisher());
                for (uint64_t version = 1; version <= versions; version++) {
                    for (size_t i = 0; i < weights.size(); i++)
                        trainer.locals[i].fill(values_at(version, weights[i].trained, rates));
                    ASSERT_OK(mc_publish(trainer.publisher, version, trainer.views.data()));
                    if (after_publish)
                        after_publish(trainer, version);
                    trainer.self.meet();
                    trainer.self.meet();
                }
            },
            [&](Member &server) {
                server.cast = 1;
                ASSERT_OK(server.subscribe(together));
                for (uint64_t version = 1; version <= versions; version++) {
                    server.self.meet();
                    ASSERT_NO_FATAL_FAILURE(serve(server, version));
                    server.self.meet();
                }
            },
            nullptr, setting);
    }

    // Pulls, and checks every element. Returns the share of a whole pull's bytes that travelled.
    double pull(Member &server, uint64_t version, const Member *into = nullptr) const {
        into = into ? into : &server;
        EXPECT_OK(mc_pull(server.subscriber, version, 0, into->views.data(), &server.result));
        for (size_t i = 0; i < weights.size(); i++) {
            const Values values = values_at(version, weights[i].served, rates);
            EXPECT_TRUE(into->locals[i].holds(values)) << "weight " << i << ", version " << version;
            into->locals[i].fill(values); // which that has erased
        }
        size_t whole = 1;
        for (const mc_move &move : moves_of(mc_subscriber_plan(server.subscriber)))
            whole += move.bytes;
        return static_cast<double>(server.result.bytes + 1) / static_cast<double>(whole);
    }
};

std::vector<Weight> as(mc_type type, std::vector<Weight> weights) {
    for (Weight &weight : weights)
        weight.trained = weight.published = weight.served = type;
    return weights;
}

TEST(Delta, TwoPercentOfBfloat16TakeATwentiethOfTheBytesInRowsOrColumns) {
    for (const int served_by : in_guest() ? std::vector{1} : std::vector{0, 1}) {
        const Steps steps = {as(MC_BFLOAT16, rows({512, 512}, 2, 2, served_by)), 2};
        steps.play(2, 2, [&](Member &server, uint64_t version) {
            const double share = steps.pull(server, version);
            EXPECT_TRUE(version == 1 ? share == 1 : share < 0.05) << share;
        });
    }
}

TEST(Delta, RandomShardingsStridesCastsAndRatesGiveTheBitsOfAWholePull) {
    const mc_type kinds[][3] = {
        {MC_UINT8, MC_UINT8, MC_UINT8},         {MC_BFLOAT16, MC_BFLOAT16, MC_BFLOAT16},
        {MC_FLOAT32, MC_BFLOAT16, MC_BFLOAT16}, {MC_FLOAT32, MC_FLOAT32, MC_BFLOAT16},
        {MC_FLOAT32, MC_FLOAT32, MC_FLOAT16},   {MC_INT64, MC_INT64, MC_INT64}};
    for (uint64_t seed = 0; seed < (full_run() ? 60 : kSanitized ? 1 : 2); seed++) {
        SCOPED_TRACE("seed " + std::to_string(seed));
        Random random(seed);
        const int trainers = 1 + random.index(2), servers = 1 + random.index(3);
        Steps steps = {{}, 6, [](uint64_t version) {
                           return std::array{0, 0, 20, 1, 60, 900, 10}.at(version);
                       }};
        for (const auto &[trained, published, served] : kinds) {
            const Shape shape = random_shape(random, random.one_in(8) ? 300000 : 30000);
            const Sharding from = random_sharding(random, shape, trainers, false);
            steps.weights.push_back({std::to_string(steps.weights.size()), shape, from,
                                     random_sharding(random, shape, servers, false), trained,
                                     published, served});
        }
        const Shared<std::atomic<int>> short_pulls;
        steps.play(
            trainers, servers,
            [&](Member &server, uint64_t version) {
                if (version != 3 && steps.pull(server, version) < 0.9)
                    ++*short_pulls;
            },
            seed % 2);
        EXPECT_TRUE(seed >= 2 || *short_pulls > 0) << "no delta was used";
    }
}

TEST(Delta, AServerThatHasChangedDroppedOrMissedSomethingReadsJustThatWhole) {
    // Panels of 64-bit elements have 65,536, so this has two.
    const Steps steps = {as(MC_INT64, rows({1025, 64}, 1, 1)), 8};
    steps.play(1, 1, [&](Member &server, uint64_t version) {
        if (version == 2)
            server.locals[0].each([](uint8_t *at, size_t index, int) { *at ^= index == 65599; });
        if (version == 3)
            server.locals[0].each([](uint8_t *at, size_t index, int) { at[7] ^= index == 999; });
        if (version == 4)
            server.locals[0].fill([](size_t, int) { return 0; });
        if (version == 5 || version == 6)
            return;
        const double share = steps.pull(server, version);
        EXPECT_EQ(share > 0.9, version == 1 || version == 3 || version == 4) << share;
        EXPECT_LT(steps.pull(server, version), 0.01) << "it holds this version already";
        EXPECT_FALSE(server.result.changed);
    });
}

TEST(Delta, AServerThatIsFurtherBehindThanTheHistoryOrHasJustJoinedReadsEverything) {
    // At 2% the ring has no room for 12 versions, and at 0.1% the list has none for 17.
    for (const auto &[rate, missed] : {std::pair{20, 12}, std::pair{1, 17}}) {
        const uint64_t back = 1 + missed;
        const Steps steps = {as(MC_INT32, rows({96, 128}, 1, 1)), back + 2,
                             [each = rate](uint64_t) { return each; }};
        steps.play(1, 1, [&](Member &server, uint64_t version) {
            if (version > 1 && version < back)
                return;
            if (version == back + 2) {
                mc_subscriber_close(server.subscriber);
                ASSERT_OK(server.subscribe());
            }
            EXPECT_EQ(steps.pull(server, version) < 0.2, version == back + 1) << version;
        });
    }
}

TEST(Delta, TwoSetsOfShardsMayTakeTurns) {
    const Steps steps = {as(MC_INT32, rows({256, 128}, 1, 1)), 6};
    std::unique_ptr<Member> twin;
    steps.play(1, 1, [&](Member &server, uint64_t version) {
        if (version == 1)
            twin =
                std::make_unique<Member>(server.self, server.comm, steps.weights, false, nullptr);
        EXPECT_EQ(steps.pull(server, version, version % 2 ? &server : twin.get()) < 0.2,
                  version > 2);
    });
}

TEST(Delta, ByDefaultTheyServeOnlyAcrossHosts) {
    if (across_hosts() && !forced_onto("tcp"))
        GTEST_SKIP() << "the server may share the trainer's host";
    for (const char *setting : {"auto", "off"}) {
        const Steps steps = {as(MC_INT64, rows({512, 256}, 1, 1)), 2, two_percent, setting};
        steps.play(1, 1, [&](Member &server, uint64_t version) {
            const double share = steps.pull(server, version);
            const bool uses = version == 2 && across_hosts() && strcmp(setting, "auto") == 0;
            EXPECT_TRUE(uses ? share < 0.05 : share == 1) << share;
        });
    }
}

// Odd and even versions differ in a tenth of the elements, so each delta overwrites part of the
// last.
TEST(Delta, ServersGetWholeVersionsWhileTrainersNeverPause) {
    const std::vector<Weight> weights = as(MC_INT32, rows({256, 256}, 2, 2, 1));
    const auto values = [](uint64_t version) {
        return values_at(2 - version % 2, MC_INT32, [](uint64_t) { return 100; });
    };
    run(
        2, 2, weights,
        [&](Member &trainer) {
            ASSERT_OK(trainer.open_publisher());
            for (int version = 1, is_done = 0; !is_done; version++) {
                trainer.locals[0].fill(values(version));
                ASSERT_OK(mc_publish(trainer.publisher, version, trainer.views.data()));
                is_done = trainer.self.posts(kDone) == 2;
                ASSERT_OK(
                    mc_all_reduce(trainer.comm, &is_done, &is_done, 1, MC_INT32, MC_MAX, nullptr));
            }
        },
        [&](Member &server) {
            ASSERT_OK(server.subscribe());
            Log log;
            for (int i = 0; i < (full_run() ? 300 : 15); i++) {
                ASSERT_OK(server.pull(server.result.version + 1));
                ASSERT_TRUE(server.locals[0].holds(values(server.result.version)));
                server.locals[0].fill(values(server.result.version));
            }
            EXPECT_TRUE(log.lines("damaged").empty());
            server.self.post(kDone);
        },
        nullptr, "on");
}

// The search for the delta reads memory that other threads write.
#ifndef __SANITIZE_THREAD__

// Flips a bit of each unaligned copy of `word` in this process's shared memory.
size_t damage(uint64_t word) {
    const size_t page = getpagesize();
    std::ifstream maps("/proc/self/maps");
    size_t count = 0;
    for (std::string line; getline(maps, line);) {
        char *first, *end;
        if (line.find(" rw-s ") == line.npos || line.find("memfd") == line.npos ||
            sscanf(line.c_str(), "%p-%p", reinterpret_cast<void **>(&first),
                   reinterpret_cast<void **>(&end)) != 2)
            continue;
        std::vector<unsigned char> resident((end - first) / page);
        if (mincore(first, end - first, resident.data()) != 0)
            continue;
        for (size_t i = 0; i < resident.size(); i++) {
            auto *found = static_cast<char *>(
                resident[i] & 1 ? memmem(first + i * page, page, &word, sizeof word) : nullptr);
            if (found && (found - first) % sizeof word) {
                *found ^= 1;
                count++;
            }
        }
    }
    return count;
}

TEST(Delta, ADamagedOneIsReportedAndItsPanelIsReadWhole) {
    Steps steps = {as(MC_INT64, rows({64, 128}, 1, 1)), 3};
    steps.after_publish = [](Member &, uint64_t version) {
        size_t damaged = 0;
        for (size_t index = 0; version == 2 && index < 4096 && !damaged; index++)
            if (values_at(2, MC_INT64, two_percent)(index, 0) == derive(2, index))
                damaged = damage(derive(2, index));
        EXPECT_EQ(damaged, version == 2);
    };
    steps.play(1, 1, [&](Member &server, uint64_t version) {
        Log log;
        EXPECT_EQ(steps.pull(server, version) >= 1, version < 3);
        EXPECT_EQ(log.lines("trainer 0, version 2, array \"w\": a delta is damaged").size(),
                  version == 2);
    });
}

#endif

// The time of 1,000 pulls, over that with no deltas. `overhead` is in whole pulls.
double relative_time(double share, double overhead, double first_pull = 1) {
    mc_payoff payoff = {};
    double total = 0;
    bool has_digests = false;
    for (int pull = 0; pull < 1000; pull++) {
        const double read = has_digests && !payoff.is_off && !payoff.wants_whole_pull ? share : 1;
        const double spent = payoff.is_off ? 0 : overhead;
        has_digests = !payoff.is_off;
        mc_payoff_record(&payoff, read, (pull ? read : first_pull) + spent, spent);
        total += read + spent;
    }
    return total / 1000;
}

TEST(Delta, TheyStayOnWhereTheyGainAndLoseLittleElsewhere) {
    EXPECT_LT(relative_time(0.03, 0.01), 0.042) << "a slow link";
    EXPECT_LT(relative_time(0.03, 0.5), 0.54) << "a fast one";
    EXPECT_LT(relative_time(0.03, 3), 1.05) << "one that is faster than the digests";
    EXPECT_LT(relative_time(0.03, 3, 10), 1.05) << "which the first pull hides";
    EXPECT_LT(relative_time(1, 0.3), 1.05) << "everything changes";
}

} // namespace
} // namespace mctest
