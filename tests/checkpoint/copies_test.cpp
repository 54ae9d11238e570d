// Ranks that differ: in their names, their values, or their replicas. And how large a save may be.
#include "fixtures.h"

#include <cmath>

namespace mctest {
namespace {

Array own_array(const std::string &name, const Shape &shape, int rank) {
    return {name, shape, on_mesh(shape, {}, {rank})};
}

size_t bytes_of_all(const Folder &folder) {
    size_t bytes = 0;
    for (const std::string &name : folder.names())
        bytes += folder.bytes_in(name);
    return bytes;
}

TEST(Copies, EachRankGetsItsOwnAndAnotherJobMustSayWhoseItWants) {
    const Folder folder;
    auto arrays = [](int rank) {
        return std::vector<Array>{split("replicated", {2048, 256}, 3, MC_REPLICATED),
                                  own_array("own", {5, static_cast<size_t>(1 + rank / 2)}, rank)};
    };
    Job(3).run([&](Rank &self) {
        const uint64_t version = 1 + self.rank / 2;
        mc_saver *saver = nullptr;
        ASSERT_OK(mc_saver_create(self.comm, &saver));
        for (const bool in_background : {false, true}) {
            Random strides(self.rank);
            State saved(arrays(self.rank), self.rank, &strides),
                loaded(arrays(self.rank), self.rank);
            ASSERT_OK(in_background ? mc_saver_start(saver, folder.path.c_str(),
                                                     saved.filled(version), nullptr)
                                    : saved.save(self.comm, folder.path, version));
            saved.filled(9);
            ASSERT_OK(mc_saver_wait(saver, INFINITY));
            EXPECT_EQ(loaded.loaded_version(self.comm, folder.path), version);
        }
        EXPECT_OK(mc_saver_close(saver));
    });
    mc_checkpoint *opened = nullptr;
    ASSERT_OK(mc_checkpoint_open(nullptr, folder.path.c_str(), nullptr, &opened));
    const mc_checkpoint_entry *own = mc_checkpoint_entry_at(opened, 0);
    EXPECT_EQ(std::vector<int>(own->ranks, own->ranks + own->rank_count), (std::vector<int>{0, 1}));
    EXPECT_EQ(own->next->shape[1], 2U);
    EXPECT_STREQ(mc_checkpoint_text_at(opened, 0)->next->text, "2");
    EXPECT_EQ(mc_checkpoint_value_at(opened, 0)->text, nullptr);
    EXPECT_TRUE(mentions(mc_last_error(), "\"step\""));
    EXPECT_OK(mc_checkpoint_verify(opened, nullptr, nullptr));

    State first(arrays(0), 0), last(arrays(2), 2);
    EXPECT_TRUE(fails(mc_checkpoint_load(opened, first.arrays.data(), 2, nullptr), MC_MISMATCH,
                      {"\"own\"", "3, not 1", "use_first"}));
    EXPECT_TRUE(first.locals[0].untouched());
    EXPECT_TRUE(
        fails(mc_checkpoint_merge(opened, folder.file("all").c_str(), nullptr), MC_MISMATCH));
    first.options.use_first = 1;
    last.options.ranks = 3;
    for (State *state : {&first, &last}) {
        ASSERT_OK(mc_checkpoint_load(opened, state->arrays.data(), 2, &state->options));
        state->expect_version(state == &first ? 1 : 2);
    }
    mc_checkpoint_close(opened);
}

TEST(Copies, ShardsWhoseReplicasDifferComeBackOnlyAsTheyWereSharded) {
    const Folder folder;
    const Shape shape = {6, 10};
    const std::vector<Array> hybrid = {{"w", shape, on_mesh(shape, {{2, MC_REPLICATED}, {2, 0}})}};
    Job(4).run([&](Rank &self) {
        const uint64_t version = 1 + self.rank / 2;
        ASSERT_OK(State(hybrid, self.rank).save(self.comm, folder.path, version));
        EXPECT_EQ(State(hybrid, self.rank).loaded_version(self.comm, folder.path), version);
        EXPECT_TRUE(fails(State({split("w", shape, 4, 1)}, self.rank).load(self.comm, folder.path),
                          MC_MISMATCH, {"\"w\"", "as it was saved"}));
    });
    State whole({split("w", shape, 1, 0)}, 0);
    const mc_traits as_a_buffer = {nullptr, nullptr, true, 0};
    whole.options.traits = &as_a_buffer;
    ASSERT_OK(whole.load(nullptr, folder.path));
    whole.expect_version(1);
}

TEST(Copies, StagesAndGroupsWithTheirOwnNamesMakeOneCheckpointWithEachArrayOnce) {
    const Folder folder;
    const Shape shape = {512, 512};
    Job(4).run([&](Rank &self) {
        const int stage = self.rank % 2;
        const Sharding in_stage = on_mesh(shape, {{2, stage}}, {stage, stage + 2});
        const std::string layer = "layer " + std::to_string(stage);
        State state({{layer, shape, in_stage},
                     {"in both", shape, in_stage},
                     own_array("expert " + std::to_string(self.rank), shape, self.rank),
                     own_array("norm of " + layer, shape, self.rank),
                     {"tied to " + layer, shape, in_stage}},
                    self.rank);
        const mc_state *listed = state.filled(1);
        std::vector<mc_traits> traits(5);
        traits[4].same_as = layer.c_str();
        state.options.traits = traits.data();
        EXPECT_TRUE(
            refused(mc_checkpoint_save(self.comm, folder.path.c_str(), listed, &state.options),
                    {"tied to layer 0", "elsewhere"}));
        state.arrays[4].local = state.arrays[0].local;
        ASSERT_OK(mc_checkpoint_save(self.comm, folder.path.c_str(), listed, &state.options));
    });
    std::vector<Array> all;
    for (const char *name : {"layer 0", "layer 1", "in both", "expert 0", "expert 1", "expert 2",
                             "expert 3", "norm of layer 0", "norm of layer 1"})
        all.push_back(own_array(name, shape, 0));
    State state(all, 0);
    state.arrays[1].name = "tied to layer 1";
    EXPECT_EQ(state.loaded_version(nullptr, folder.path), 1U);
    EXPECT_NEAR(bytes_of_all(folder), 9.0 * MiB, 0.1 * MiB);
}

// Never make it anew: every release must read what format 2 wrote.
TEST(Copies, TheKeptOneOfFormatTwoLoads) {
    State state({split("embedding", {5, 6}, 2, 1), split("head", {5, 6}, 2, MC_REPLICATED),
                 split("fnuz", {3}, 2, MC_REPLICATED), own_array("own", {2}, 1)},
                1);
    state.options.ranks = 2;
    state.options.cast = 1;
    ASSERT_OK(state.load(nullptr, KEPT "/version2"));
    for (const int i : {0, 1})
        EXPECT_TRUE(
            state.locals[i].holds([](size_t at, int) { return encode(at / 4.0, MC_FLOAT32); }));
    for (const int i : {2, 3})
        EXPECT_TRUE(
            state.locals[i].holds([](size_t at, int) { return encode(at + 1.0, MC_FLOAT32); }));
}

// ---- Scale ----

struct Many {
    Many(size_t count, const std::vector<Sharding> &shardings) {
        for (size_t i = 0; i < count; i++) {
            names.push_back("model.layers." + std::to_string(i / 10) +
                            ".self_attention.projection_" + std::to_string(i % 10) + ".weight");
            arrays.push_back({names.back().c_str(),
                              MC_FLOAT32,
                              MC_MEMORY_HOST,
                              shardings[i % shardings.size()].get(),
                              {}});
        }
        state = {arrays.data(), count, nullptr, 0};
    }

    std::deque<std::string> names;
    std::vector<mc_checkpoint_array> arrays;
    mc_state state{};
};

TEST(Scale, ManyTensorsAndManyRanksFitTheDefaults) {
    const size_t part = kSanitized ? 20 : 1;
    const Sharding one_mib = on_mesh({512, 512}, {});
    size_t bytes = 0;
    const Many tensors(200000 / part, {one_mib});
    ASSERT_OK(mc_checkpoint_preview(1, &tensors.state, nullptr, &bytes));
    EXPECT_LT(bytes, 16 * MiB / part);
    printf("200,000 tensors: an index of %zu bytes\n", bytes * part);

    std::vector<Sharding> shardings;
    for (size_t i = 1; i <= 15; i++) {
        shardings.push_back(on_mesh({8192 * i, 8192}, {{1024, 0}}));
        shardings.push_back(on_mesh({8192, 8192 * i}, {{8, MC_REPLICATED}, {16, 0}, {8, 1}}));
    }
    const Many sharded(3000 / part, shardings);
    ASSERT_OK(mc_checkpoint_preview(1024, &sharded.state, nullptr, &bytes));
    EXPECT_LT(bytes, 4 * MiB);
    printf("1,024 ranks: an index of %zu bytes\n", bytes);
}

TEST(Scale, AHeaderPastItsLimitIsRefusedBeforeAnythingIsMade) {
    if (kSanitized && !full_run())
        GTEST_SKIP() << "it takes long under a sanitizer, and so needs MC_TEST_FULL=1";
    const Folder folder;
    const Sharding scalar = on_mesh({}, {});
    float element = 0;
    const mc_view view = mc_view_dense(&element, MC_FLOAT32, 0, nullptr);
    Many many(95000, {scalar});
    for (size_t i = 0; i < many.arrays.size(); i++) {
        many.names[i].resize(MC_MAX_ARRAY_NAME, '_');
        many.arrays[i].name = many.names[i].c_str();
        many.arrays[i].local = {&view, 1};
    }
    EXPECT_TRUE(refused(mc_checkpoint_save(nullptr, folder.path.c_str(), &many.state, nullptr),
                        {"header", "more than 100000000"}));
    EXPECT_NE(access(folder.path.c_str(), F_OK), 0);
}

// Each is a view of one buffer from another place, so that the test needs little memory.
TEST(Scale, SeventeenThousandTensorsAreSavedAndLoad) {
    const size_t count = 17000, length = full_run() ? MiB / sizeof(float) : 16;
    const Folder folder;
    const Sharding whole = on_mesh({length}, {});
    std::vector<float> all(count + length), loaded(length);
    for (size_t i = 0; i < all.size(); i++)
        all[i] = static_cast<float>(i);
    Many many(count, {whole});
    std::deque<mc_view> views;
    for (size_t i = 0; i < count; i++)
        many.arrays[i].local = {&views.emplace_back(mc_view_dense(&all[i], MC_FLOAT32, 1, &length)),
                                1};
    ASSERT_OK(mc_checkpoint_save(nullptr, folder.path.c_str(), &many.state, nullptr));
    mc_checkpoint *opened = nullptr;
    ASSERT_OK(mc_checkpoint_open(nullptr, folder.path.c_str(), nullptr, &opened));
    EXPECT_EQ(mc_checkpoint_describe(opened)->bytes, count * length * sizeof(float));
    EXPECT_OK(mc_checkpoint_verify(opened, nullptr, nullptr));
    for (const size_t i : {count - 1, size_t{0}, size_t{9876}}) {
        views[i].data = loaded.data();
        ASSERT_OK(mc_checkpoint_load(opened, &many.arrays[i], 1, nullptr));
        EXPECT_TRUE(std::equal(loaded.begin(), loaded.end(), &all[i])) << i;
    }
    mc_checkpoint_close(opened);
}

} // namespace
} // namespace mctest
