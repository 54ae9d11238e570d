// mc_reshard, against values worked out element by element.
#include "arrays.h"
#include "comms/harness/trial.h"

#include <meshcomms/trace.h>

#include <algorithm>

namespace mctest {
namespace {

uint64_t any_bits(size_t index, int term) {
    return derive(index, term);
}

int terms_of(const Sharding &sharding) {
    int terms = 1;
    for (const mc_shard &shard : shards_of(sharding))
        terms = std::max(terms, shard.term + 1);
    return terms;
}

// One array of a reshard, on one rank.
struct Array {
    Array(int rank, const Shape &shape, mc_type element, Sharding source, Sharding target,
          Random *strides = nullptr)
        : type(element), from(std::move(source)), to(std::move(target)),
          in(from, shape, rank, type, strides), out(to, shape, rank, type, strides) {
        in.fill(any_bits);
    }

    mc_type type;
    Sharding from, to;
    Local in, out;
    std::string name = "w";
};

mc_status reshard(mc_comm *comm, const std::deque<Array> &arrays, double timeout = 0) {
    std::vector<mc_change> changes;
    std::vector<mc_local> in, out;
    for (const Array &array : arrays) {
        changes.push_back({array.name.c_str(), array.type, array.from.get(), array.to.get()});
        in.push_back(array.in.get());
        out.push_back(array.out.get());
    }
    const mc_call call = blocking(timeout);
    return mc_reshard(comm, plan_for(comm, changes).get(), in.data(), out.data(), &call);
}

// Gives each term operands, and returns what the target must hold.
Values prepare_terms(Array &array, mc_op op, uint64_t seed) {
    const int terms = terms_of(array.from), target_terms = terms_of(array.to);
    if (terms == 1 && target_terms == 1)
        return any_bits;
    const mc_type type = array.type;
    std::vector<Bytes> inputs;
    for (int term = 0; term < terms; term++)
        inputs.push_back(operands(seed, term, kPeriod, type));
    // A NaN's payload is not promised.
    const auto is_nan = [&](const Bytes &bytes, size_t at) {
        const double value = is_floating(type) ? decode(load(&bytes[at], type), type) : 0;
        return value != value;
    };
    const auto fold = [&] {
        return terms == 1
                   ? inputs[0]
                   : reduce(inputs, std::vector<double>(terms), std::vector<int>(terms), type, op);
    };
    const Bytes first_try = fold();
    for (size_t at = 0; at < first_try.size(); at += width_of(type))
        for (Bytes &input : inputs)
            if (is_nan(first_try, at))
                store(&input[at], type, 0);
    const auto pick = [type](const Bytes &bytes, size_t index) {
        return load(&bytes[index % kPeriod * width_of(type)], type);
    };
    const Values given = [=](size_t index, int term) { return pick(inputs[term], index); };
    array.in.fill(given);
    if (terms == target_terms)
        return given;
    return [=, result = fold()](size_t index, int term) {
        return term > 0 && op == MC_SUM ? 0 : pick(result, index);
    };
}

TEST(Reshard, ReplicasThatDifferInOneBitAreRefusedWhateverTheirStrides) {
    const Shape shape = {300, 70};
    Job(4).run([&](Rank &self) {
        Random strides(self.rank);
        std::deque<Array> arrays;
        for (const char *name : {"b", "w"})
            arrays
                .emplace_back(self.rank, shape, MC_INT64,
                              on_mesh(shape, {{2, MC_REPLICATED}, {2, 1}}),
                              on_mesh(shape, {{4, 0}}), &strides)
                .name = name;
        for (const size_t odd : {size_t{35}, shape[0] * shape[1] - 1}) {
            arrays[1].in.fill(
                [&](size_t i, int) { return any_bits(i, 0) ^ (self.rank == 3 && i == odd); });
            EXPECT_TRUE(fails(reshard(self.comm, arrays), MC_MISMATCH, {"\"w\"", "replicas"}));
            EXPECT_TRUE(arrays[0].out.untouched());
        }
        arrays[1].in.fill(any_bits);
        ASSERT_OK(reshard(self.comm, arrays));
        EXPECT_TRUE(arrays[1].out.holds(any_bits));
    });
}

TEST(Reshard, TiedOutputsMayBeReadFromDifferentReplicas) {
    const Shape shape = {64};
    const auto on = [&](int rank) { return of_shards(shape, {box(rank, {0}, shape)}); };
    Job(3).run([&](Rank &self) {
        std::deque<Array> arrays;
        for (const int source : {0, 1})
            arrays.emplace_back(self.rank, shape, MC_INT32, on(source), on(2));
        arrays[1].out.views = arrays[0].out.views;
        ASSERT_OK(reshard(self.comm, arrays));
        EXPECT_TRUE(arrays[0].out.holds(any_bits));
    });
}

TEST(Reshard, RandomPairsOfShardingsGiveTheRightElements) {
    const uint64_t rounds = full_run() && !in_guest() ? 1000
                            : in_guest()              ? 6
                            : scaled_down()           ? 15
                                                      : 40;
    for (const int size : in_guest() ? std::vector<int>{4} : std::vector<int>{1, 2, 4, 6})
        Job(size).run([&](Rank &self) {
            for (uint64_t round = 0; round < rounds; round++) {
                SCOPED_TRACE("round " + std::to_string(round));
                Random random(derive(size, round)), strides(derive(round, 100 + self.rank));
                std::deque<Array> arrays;
                std::vector<Values> expected;
                for (int count = random.index(4); count > 0; count--) {
                    const Shape shape =
                        random_shape(random, random.one_in(25) && !in_guest() ? 400000 : 500);
                    const auto type = static_cast<mc_type>(1 + random.index(kTypeCount - 1));
                    const mc_op op =
                        std::vector<mc_op>{MC_SUM, MC_SUM, MC_AVG, MC_MAX}[random.below(4)];
                    const Sharding from = random_sharding(random, shape, size, true, op);
                    const Sharding to = random_sharding(random, shape, size, random.one_in(3), op);
                    expected.push_back(prepare_terms(
                        arrays.emplace_back(self.rank, shape, type, from, to, &strides), op,
                        round));
                }
                ASSERT_OK(reshard(self.comm, arrays));
                for (size_t i = 0; i < arrays.size(); i++)
                    ASSERT_TRUE(arrays[i].out.holds(expected[i])) << "array " << i;
            }
        });
}

// As FSDP over tensor parallelism makes them: two boxes end to end in one local array.
TEST(Reshard, ShardsMayShareALocalArray) {
    Job(2).run([](Rank &self) {
        std::vector<mc_shard> combs;
        for (size_t tooth = 0; tooth < 4; tooth++) {
            combs.push_back(box(static_cast<int>(tooth % 2), {2 * tooth, 0}, {2, 3}));
            combs.back().local_start[0] = tooth / 2 * 2;
        }
        const Shape shape = {8, 3};
        std::deque<Array> arrays;
        arrays.emplace_back(self.rank, shape, MC_INT32, of_shards(shape, combs),
                            on_mesh(shape, {{2, 1}}));
        arrays.emplace_back(self.rank, shape, MC_INT32, on_mesh(shape, {{2, 0}}),
                            of_shards(shape, combs));
        ASSERT_EQ(arrays[0].in.views.size(), 1);
        ASSERT_OK(reshard(self.comm, arrays));
        EXPECT_TRUE(arrays[0].out.holds(any_bits));
        EXPECT_TRUE(arrays[1].out.holds(any_bits));
    });
}

TEST(Reshard, LongPendingSumsAreReducedInChunks) {
    Job(3).run([](Rank &self) {
        const Shape shape = {scaled_down() ? size_t{701} : 1501, 601};
        std::deque<Array> arrays;
        const Values sums = prepare_terms(arrays.emplace_back(self.rank, shape, MC_BFLOAT16,
                                                              on_mesh(shape, {{3, MC_PARTIAL}}),
                                                              on_mesh(shape, {{2, 1}}, {2, 0})),
                                          MC_SUM, 1);
        ASSERT_OK(reshard(self.comm, arrays));
        EXPECT_TRUE(arrays[0].out.holds(sums));
    });
}

uint64_t output_bytes(mc_comm *comm) {
    mc_counters counters = {};
    counters.size = sizeof counters;
    EXPECT_OK(mc_comm_counters(comm, &counters));
    return counters.output_bytes;
}

// From (y, None, x) to (None, (x, y), None): a quarter of each rank's 512 bytes is there already.
TEST(Reshard, MovesEachByteThatARankLacksOnce) {
    Job(4).run([](Rank &self) {
        const Shape shape = {8, 8, 8};
        std::deque<Array> arrays;
        arrays.emplace_back(self.rank, shape, MC_FLOAT32, on_mesh(shape, {{2, 2}, {2, 0}}),
                            on_mesh(shape, {{2, 1}, {2, 1}}));
        const uint64_t before = output_bytes(self.comm);
        ASSERT_OK(reshard(self.comm, arrays));
        EXPECT_EQ(output_bytes(self.comm) - before, 384);
        EXPECT_TRUE(arrays[0].out.holds(any_bits));
    });
}

TEST(Reshard, PutsLittleMoreThanTheLackingBytesOnTheWire) {
    if (across_hosts())
        GTEST_SKIP() << "it chooses its own hosts";
    Network::with(2, [](const Network &network) {
        Job::on({0, 1}, &network).run([](Rank &self) {
            const Shape shape = {2048, 4096}; // so that a few resent segments hardly count
            std::deque<Array> arrays;
            arrays.emplace_back(self.rank, shape, MC_FLOAT32, on_mesh(shape, {{2, 0}}),
                                on_mesh(shape, {{2, 1}}));
            ASSERT_TRUE(usable(self.comm));
            self.meet();
            const uint64_t before = Network::bytes_sent();
            ASSERT_OK(reshard(self.comm, arrays));
            self.meet();
            EXPECT_GE(Network::bytes_sent() - before, 8 * MiB);
            EXPECT_LE(Network::bytes_sent() - before, 8 * MiB * 11 / 10);
            EXPECT_TRUE(arrays[0].out.holds(any_bits));
        });
    });
}

// Rank 2 spoils its second array.
void expect_refusal(mc_status expected, Words words,
                    const std::function<void(std::deque<Array> &)> &spoil) {
    Job(3).run([&](Rank &self) {
        const Shape shape = {6, 6};
        std::deque<Array> arrays;
        for (const char *name : {"wte", "wpe"})
            arrays
                .emplace_back(self.rank, shape, MC_FLOAT32, on_mesh(shape, {{3, 0}}),
                              on_mesh(shape, {{3, 1}}))
                .name = name;
        if (self.rank == 2)
            spoil(arrays);
        EXPECT_TRUE(fails(reshard(self.comm, arrays), expected, words));
        EXPECT_TRUE(blames({2}));
        EXPECT_TRUE(arrays[0].out.untouched());
        EXPECT_TRUE(usable(self.comm));
    });
}

TEST(Reshard, OneRanksBadViewFailsEveryRankBeforeAByteMoves) {
    const auto refuses = [](Words words, const std::function<void(Array &)> &spoil) {
        expect_refusal(MC_INVALID_ARGUMENT, words,
                       [&](std::deque<Array> &arrays) { spoil(arrays[1]); });
    };
    refuses({"wpe", "(3, 6)", "(2, 6)"}, [](Array &array) { array.in.views[0].shape[0] = 3; });
    refuses({"wpe", "int32"}, [](Array &array) { array.out.views[0].type = MC_INT32; });
    refuses({"wpe", "NULL"}, [](Array &array) { array.out.views[0].data = nullptr; });
    refuses({"wpe", "stride"}, [](Array &array) { array.out.views[0].strides[1] = 0; });
    refuses({"wpe", "elements overlap"},
            [](Array &array) { array.out.views[0].strides[0] = array.out.views[0].strides[1]; });
    refuses({"wpe", "overflow"}, [](Array &array) { array.in.views[0].strides[1] = PTRDIFF_MAX; });
    refuses({"wpe", "outputs"}, [](Array &array) { array.out.views.clear(); });
    refuses({"wpe", "overlap"},
            [](Array &array) { array.out.views[0].data = array.in.views[0].data; });
}

TEST(Reshard, RanksThatDisagreeLearnOnWhichArrayAndHow) {
    const auto replace = [](const Shape &shape, mc_type type, const std::vector<int> &order) {
        return [=](std::deque<Array> &arrays) {
            arrays.pop_back();
            arrays
                .emplace_back(2, shape, type, on_mesh(shape, {{3, 0}}),
                              on_mesh(shape, {{3, 1}}, order))
                .name = "wpe";
        };
    };
    expect_refusal(MC_MISMATCH, {"wpe", "(6, 7)", "(6, 6)"}, replace({6, 7}, MC_FLOAT32, {}));
    expect_refusal(MC_MISMATCH, {"wpe", "int32", "float32"}, replace({6, 6}, MC_INT32, {}));
    expect_refusal(MC_MISMATCH, {"wpe", "target"}, replace({6, 6}, MC_FLOAT32, {2, 1, 0}));
    expect_refusal(MC_MISMATCH, {"wpe", "bias"}, [](auto &arrays) { arrays[1].name = "bias"; });
    expect_refusal(MC_MISMATCH, {"wpe", "no more"}, [](auto &arrays) { arrays.pop_back(); });
}

// The hook runs before each step, so the fault strikes between two chunks.
TEST(Reshard, ARankThatFailsHalfWayIsNamed) {
    for (const bool dies : {true, false})
        Job(2).run([&](Rank &self) {
            const Shape shape = {1024, 1024};
            std::deque<Array> arrays;
            arrays.emplace_back(self.rank, shape, MC_FLOAT32, on_mesh(shape, {}, {1}),
                                on_mesh(shape, {}, {0}));
            std::function<void()> strike = [&, steps = 0]() mutable {
                if (++steps == 3)
                    dies ? self.kill(1) : self.await(0);
            };
            mc_hooks hooks = {};
            hooks.size = sizeof hooks;
            hooks.context = &strike;
            hooks.before = [](void *context, const mc_event *) {
                (*static_cast<std::function<void()> *>(context))();
            };
            if (self.rank == 1) {
                ASSERT_OK(mc_comm_add_hooks(self.comm, &hooks, nullptr));
            }
            self.meet();
            EXPECT_TRUE(fails(reshard(self.comm, arrays, dies || self.rank ? 0 : 1),
                              dies ? MC_PEER_FAILED : MC_TIMEOUT, {"reshard"}));
            EXPECT_TRUE(blames({1}));
            EXPECT_NE(mc_comm_status(self.comm), MC_OK);
            self.post(0);
        });
}

} // namespace
} // namespace mctest
