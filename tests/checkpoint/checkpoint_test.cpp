#include "comms/harness/sandbox.h"
#include "fixtures.h"

#ifdef WITH_DEVICES
#include "device/cuda.h"
#endif

#include <cfenv>
#include <cmath>
#include <cstring>

#include <dlfcn.h>
#include <fcntl.h>
#include <unistd.h>

namespace mctest {
namespace {

// ---- Shardings ----

std::vector<Array> random_arrays(uint64_t seed, int ranks) {
    Random shapes(seed), shardings(derive(seed, ranks));
    std::vector<Array> arrays;
    for (int i = 0; i < 12; i++) {
        const Shape shape = random_shape(shapes, i == 0 && !kSanitized ? 400000 : 1500);
        arrays.push_back({"layer " + std::to_string(i) + "/\"\u6743\u91cd\"\n", shape,
                          random_sharding(shardings, shape, ranks, false),
                          static_cast<mc_type>(shapes.index(kTypeCount))});
    }
    return arrays;
}

TEST(Checkpoint, RandomShardingsLoadIntoAnyOtherOnAnyNumberOfRanks) {
    const Folder folder;
    Job(4).run([&](Rank &self) {
        mc_comm *three = nullptr;
        mc_saver *saver = nullptr;
        ASSERT_OK(mc_comm_split(self.comm, self.rank < 3 ? 0 : MC_NO_COLOR, 0, nullptr, &three));
        ASSERT_OK(mc_saver_create(self.comm, &saver));
        for (uint64_t seed = 1; seed <= (full_run() ? 600 : 12); seed++) {
            SCOPED_TRACE("seed " + std::to_string(seed));
            Random strides(derive(seed, self.rank));
            State saved(random_arrays(seed, 4), self.rank, &strides);
            saved.options.block_bytes = seed % 3 ? 0 : 8 * (1 + Random(seed).below(40));
            if (seed % 2) {
                ASSERT_OK(saved.save(self.comm, folder.path, seed));
            } else {
                ASSERT_OK(
                    mc_saver_start(saver, folder.path.c_str(), saved.filled(seed), &saved.options));
                ASSERT_OK(mc_saver_wait(saver, INFINITY));
            }
            std::vector<Array> wanted = random_arrays(seed, three ? 3 : 1);
            wanted.resize(wanted.size() - self.rank);
            ASSERT_EQ(
                State(wanted, three ? self.rank : 0, &strides).loaded_version(three, folder.path),
                seed);
        }
        EXPECT_OK(mc_saver_close(saver));
        mc_comm_destroy(three);
    });
    EXPECT_EQ(folder.names().size(), 5U);
}

TEST(Checkpoint, ReplicasAreWrittenOnceAndShareTheWork) {
    const Folder folder;
    std::vector<Array> arrays = {split("large", {3072, 1024}, 3, MC_REPLICATED, MC_UINT64),
                                 {"rank 1's", {MiB / 2}, on_mesh({MiB / 2}, {}, {1}), MC_UINT64}};
    for (int i = 0; i < 32; i++)
        arrays.push_back(split(std::to_string(i), {8 * KiB}, 3, MC_REPLICATED, MC_UINT64));
    Job(3).run([&](Rank &self) {
        State state(arrays, self.rank);
        const mc_state blank = {state.arrays.data(), state.arrays.size(), nullptr, 0};
        ASSERT_OK(mc_checkpoint_save(self.comm, folder.path.c_str(), &blank, nullptr));
    });
    size_t total = 0;
    for (int rank = 0; rank < 3; rank++) {
        const size_t bytes = folder.bytes_in(folder.names().at(rank));
        EXPECT_NEAR(bytes, 10.0 * MiB, 1.0 * MiB) << rank;
        total += bytes;
    }
    EXPECT_NEAR(total, 30.0 * MiB, 64.0 * KiB); // headers and checksums
}

TEST(Checkpoint, ALoadByRowsReadsAtMostATenthMoreThanItNeeds) {
    for (const Shape &shape :
         {Shape{768, 512}, Shape{50257, 9}, Shape{500009}, Shape{7, 300, 200}}) {
        const Folder folder;
        save_on_two(folder, 1, {split("w", shape, 2, shape.size() == 3)});
        for (const int ranks : {3, 7, 48}) {
            const Array wanted = split("w", shape, ranks, 0);
            mc_checkpoint *checkpoint = nullptr;
            ASSERT_OK(mc_checkpoint_open(nullptr, folder.path.c_str(), nullptr, &checkpoint));
            for (int rank = 0; rank < ranks - 1; rank++) {
                State state({wanted}, rank);
                const size_t needed = state.locals[0].views[0].shape[0] *
                                      static_cast<size_t>(state.locals[0].views[0].strides[0]);
                bytes_read = 0;
                ASSERT_OK(mc_checkpoint_load(checkpoint, state.arrays.data(), 1, &state.options));
                EXPECT_GE(bytes_read, needed);
                EXPECT_LE(bytes_read, needed + needed / 10) << shape[0] << " rows on " << ranks;
            }
            mc_checkpoint_close(checkpoint);
        }
    }
}

TEST(Checkpoint, EveryCastRoundsOnceToNearestEvenAndKeepsNaNs) {
    const Folder folder;
    const Shape shape = {3, 23000};
    const Sharding whole = on_mesh(shape, {{1, 0}});
    // Every pattern of the narrow types; of the wide ones, ties and their neighbours too.
    auto bits_of = [](mc_type type, size_t index) -> uint64_t {
        const uint64_t bits = derive(1, index), tie = encode(decode(bits, MC_FLOAT16) * 1.5, type);
        return width_of(type) <= 2 ? index
               : index < 2         ? ~uint64_t{0} >> (64 - 8 * width_of(type) + index)
               : index % 4         ? tie + index % 4 - 2
                                   : bits;
    };
    auto floats = [](mc_type type) { return type <= MC_FLOAT8_E5M2; };
    for (mc_type from = MC_FLOAT16; floats(from); from = static_cast<mc_type>(from + 1)) {
        State saved({{"w", shape, whole, from}}, 0);
        const mc_state *state = saved.filled(1);
        saved.locals[0].fill([&](size_t index, int) { return bits_of(from, index); });
        const auto *original = static_cast<const uint8_t *>(saved.locals[0].views[0].data);
        ASSERT_OK(mc_checkpoint_save(nullptr, folder.path.c_str(), state, nullptr));
        for (mc_type to = MC_FLOAT16; floats(to); to = static_cast<mc_type>(to + 1)) {
            Random strides(from * to);
            State loaded({{"w", shape, whole, to}}, 0, &strides);
            loaded.options.cast = 1;
            std::fesetround(FE_UPWARD);
            const mc_status status = loaded.load(nullptr, folder.path);
            std::fesetround(FE_TONEAREST);
            ASSERT_OK(status);
            size_t wrong = 0;
            loaded.locals[0].each([&](const uint8_t *at, size_t index, int) {
                const double value = decode(load(original + index * width_of(from), from), from);
                wrong += std::isnan(value) ? !std::isnan(decode(load(at, to), to))
                                           : load(at, to) != encode(value, to);
            });
            EXPECT_EQ(wrong, 0U) << mc_type_name(from) << " to " << mc_type_name(to);
        }
    }
}

// Never make it anew: every release must read what format 1 wrote.
TEST(Checkpoint, TheKeptOneOfFormatOneLoads) {
    State state({split("embedding/\u8bcd", {5, 6}, 2, 1, MC_FLOAT32),
                 split("layer 0.bias", {3}, 2, MC_REPLICATED, MC_BFLOAT16),
                 split("count", {}, 2, MC_REPLICATED, MC_INT64)},
                1);
    ASSERT_OK(state.load(nullptr, KEPT "/version1"));
    EXPECT_TRUE(state.locals[0].holds([](size_t i, int) { return encode(i / 4.0, MC_FLOAT32); }));
    EXPECT_TRUE(state.locals[1].holds([](size_t i, int) { return encode(i - 1.0, MC_BFLOAT16); }));
    EXPECT_TRUE(state.locals[2].holds([](size_t, int) { return (uint64_t{1} << 40) + 7; }));
    EXPECT_EQ(state.step, "1200");
}

// ---- Crashes and errors ----

TEST(Commit, DataThenIndexThenFolderAreSyncedBeforeTheOldFilesGo) {
    const Folder folder;
    struct Journal {
        std::atomic<int> count;
        char steps[100][32];
    };
    const Shared<Journal> journal;
    Job(2).run([&](Rank &self) {
        watch_steps([&](const std::string &step, const std::string &name) {
            const char *kind = name.find(".safetensors") != std::string::npos ? "data"
                               : name.find("index") != std::string::npos      ? "index"
                                                                              : "folder";
            if (step != "write" && !(step == "create" && *kind == 'd') &&
                name.find("-probe") == std::string::npos)
                snprintf(journal->steps[journal->count++], 32, "%s %s", step.c_str(), kind);
            return 0;
        });
        for (const uint64_t version : {1, 2})
            ASSERT_OK(State(model(2), self.rank).save(self.comm, folder.path, version));
    });
    const Names save = {"sync data",   "sync data",    "create index", "sync index",
                        "sync folder", "rename index", "sync folder"};
    Names expected = {"mkdir folder", "sync folder", "mkdir folder", "sync folder"};
    for (const Names &more : {save, save, Names{"unlink data", "unlink data"}})
        expected.insert(expected.end(), more.begin(), more.end());
    EXPECT_EQ(Names(journal->steps, journal->steps + journal->count), expected);
}

struct Strike {
    bool has_struck, has_renamed;
    char step[16];
};

// Strikes each rank at each of its steps, over an old checkpoint and in a new folder.
void at_each_step(const std::function<int(Rank &)> &strike,
                  const std::function<void(Rank &, mc_status, int victim, const Strike &)> &on_rank,
                  const std::function<void(const Folder &, const Strike &, bool had_one)> &after) {
    for (const bool had_one : {true, false}) {
        for (const int victim : {0, 1}) {
            int doomed = 0;
            for (bool has_struck = true; has_struck && !testing::Test::HasFailure(); doomed++) {
                SCOPED_TRACE("step " + std::to_string(doomed) + " of rank " +
                             std::to_string(victim));
                const Folder folder;
                const Shared<Strike> seen;
                if (had_one) {
                    ASSERT_OK(State(model(1), 0).save(nullptr, folder.path, 1));
                }
                Job(2).run([&](Rank &self) {
                    int steps = 0;
                    watch_steps([&](const std::string &step, const std::string &name) {
                        if (self.rank == victim && steps++ == doomed) {
                            seen->has_struck = true;
                            snprintf(seen->step, sizeof seen->step, "%s", step.c_str());
                            return strike(self);
                        }
                        if (step == "rename" && name == kIndex)
                            seen->has_renamed = true;
                        return 0;
                    });
                    on_rank(self, State(model(2), self.rank).save(self.comm, folder.path, 2),
                            victim, *seen);
                });
                has_struck = seen->has_struck;
                EXPECT_EQ(version_in(folder), seen->has_renamed ? 2U : had_one ? 1U : 0U);
                after(folder, *seen, had_one);
                ASSERT_OK(State(model(1), 0).save(nullptr, folder.path, 3));
                EXPECT_EQ(version_in(folder), 3U);
                EXPECT_EQ(folder.names().size(), 2U);
            }
            EXPECT_GE(doomed, victim == 0 ? 11 : 5);
        }
    }
}

TEST(Commit, KillingAWriterAtEachStepLeavesTheOldOrTheNewWhole) {
    at_each_step(
        [](Rank &self) {
            self.kill(self.rank);
            return 0;
        },
        [](Rank &, mc_status status, int, const Strike &seen) {
            EXPECT_EQ(status, seen.has_struck ? MC_PEER_FAILED : MC_OK) << mc_last_error();
        },
        [](const Folder &, const Strike &, bool) {});
}

TEST(Commit, AnErrorAtEachStepFailsEveryRankAndLeavesNothingOfItsOwn) {
    at_each_step([](Rank &) { return ENOSPC; },
                 [](Rank &self, mc_status status, int victim, const Strike &seen) {
                     if (!seen.has_struck || strcmp(seen.step, "unlink") == 0) {
                         EXPECT_OK(status);
                     } else {
                         EXPECT_TRUE(fails(status, MC_SYSTEM_ERROR, {"No space left on device"}));
                         EXPECT_TRUE(blames({victim}));
                     }
                     EXPECT_OK(mc_barrier(self.comm, nullptr));
                 },
                 [](const Folder &folder, const Strike &seen, bool had_one) {
                     if (!seen.has_renamed) {
                         EXPECT_EQ(folder.names().size(), had_one ? 2U : 0U);
                     }
                 });
}

TEST(Commit, AFullDiskKeepsTheOldOneAndWhatCrashesLeftMakesRoom) {
    const Folder folder;
    in_own_process([&] {
        if (!mount_tiny_folders({folder.top.c_str()}))
            GTEST_SKIP() << "cannot mount a tmpfs: " << strerror(errno);
        save_on_two(folder, 1);
        Job(2).run([&](Rank &self) {
            // Rank 0's header must be on the disk before rank 1 fills that.
            watch_steps([&](const std::string &step, const std::string &name) {
                if (self.rank == 0 && step == "sync" && name.find(".safetensors") != name.npos)
                    self.post(0);
                if (self.rank == 1 && step == "write")
                    self.await(0);
                return 0;
            });
            const Shape shape = {MiB};
            State large({{"huge", shape, on_mesh(shape, {}, {1}), MC_INT8}}, self.rank);
            EXPECT_TRUE(fails(large.save(self.comm, folder.path, 2), MC_SYSTEM_ERROR,
                              {"rank 1", "\"huge\"", "No space left on device"}));
        });
        EXPECT_EQ(version_in(folder), 1U);
        const int left =
            creat(folder.file("meshcomms-0123456789abcdef-00007.safetensors").c_str(), 0600);
        ASSERT_EQ(posix_fallocate(left, 0, 600 * KiB), 0);
        close(left);
        close(creat(folder.file("meshcomms-notes.safetensors").c_str(), 0600));
        save_on_two(folder, 3);
        EXPECT_EQ(version_in(folder), 3U);
        EXPECT_EQ(folder.names().size(), 4U);
    });
}

TEST(Commit, ASecondSaveToTheFolderIsRefusedAndAnOpenOneNeverMixes) {
    const Folder folder;
    State state(model(1), 0);
    ASSERT_OK(state.save(nullptr, folder.path, 1));
    mc_checkpoint *opened = nullptr;
    ASSERT_OK(mc_checkpoint_open(nullptr, folder.path.c_str(), nullptr, &opened));
    state.options.context = const_cast<Folder *>(&folder);
    state.options.progress = [](void *context, uint64_t, uint64_t) {
        const Folder &same = *static_cast<Folder *>(context);
        EXPECT_TRUE(fails(State(model(1), 0).save(nullptr, same.path, 3), MC_SYSTEM_ERROR,
                          {"another save"}));
        EXPECT_EQ(version_in(same), 1U);
        return 0;
    };
    ASSERT_OK(state.save(nullptr, folder.path, 2));
    EXPECT_EQ(version_in(folder), 2U);
    EXPECT_TRUE(fails(mc_checkpoint_verify(opened, nullptr, nullptr), MC_DAMAGED, {"missing"}));
    mc_checkpoint_close(opened);

    state.options.progress = [](void *, uint64_t done, uint64_t total) {
        return int{done == total};
    };
    EXPECT_EQ(state.save(nullptr, folder.path, 4), MC_ABORTED);
    EXPECT_EQ(version_in(folder), 2U);
}

TEST(Checkpoint, RanksThatDisagreeOrRefuseAllHearWhyAndNothingChanges) {
    const Folder folder, elsewhere;
    save_on_two(folder, 1);
    Job(3).run([&](Rank &self) {
        const bool is_odd = self.rank == 2;
        auto save = [&](const std::function<void(State &)> &change,
                        std::vector<Array> odd = model(3)) {
            State state(is_odd ? odd : model(3), self.rank);
            const mc_state *listed = state.filled(2);
            if (is_odd)
                change(state);
            return mc_checkpoint_save(self.comm, folder.path.c_str(), listed, &state.options);
        };
        auto same = [](State &) {};
        EXPECT_TRUE(fails(save(same, model(3, 1)), MC_MISMATCH, {"\"w\"", "sharding"}));
        EXPECT_TRUE(blames({2}));
        EXPECT_TRUE(fails(save(same, {model(3)[1]}), MC_MISMATCH, {"\"w\"", "lacks it"}));
        EXPECT_TRUE(blames({2}));
        EXPECT_TRUE(fails(save([](State &s) { s.options.block_bytes = 64; }), MC_MISMATCH,
                          {"block_bytes"}));
        EXPECT_TRUE(fails(save([](State &s) { s.options.has_step = 1; }), MC_MISMATCH, {"steps"}));
        EXPECT_TRUE(refused(save([](State &s) { s.options.block_bytes = 12; }), {"block_bytes"}));
        EXPECT_TRUE(refused(save([](State &s) { s.arrays[1].name = "w"; }), {"\"w\"", "twice"}));
        EXPECT_TRUE(refused(save([](State &s) { s.arrays[1].name = "\xff"; }), {"UTF-8"}));
        EXPECT_TRUE(refused(save([](State &s) { s.step[0] = '\xff'; }), {"\"step\"", "UTF-8"}));
        EXPECT_TRUE(
            refused(save([](State &s) { s.arrays[0].type = MC_INT32; }), {"\"w\"", "int32"}));
        EXPECT_TRUE(refused(save(same, model(4)), {"\"w\"", "rank 3"}));
        EXPECT_TRUE(refused(save(same, {split("p", {4}, 3, MC_PARTIAL)}), {"\"p\"", "pending"}));
        EXPECT_TRUE(
            fails(State(model(3), self.rank).save(self.comm, (is_odd ? elsewhere : folder).path, 2),
                  MC_SYSTEM_ERROR, {"rank 2", "share"}));

        auto load = [&](const Array &odd) {
            State state({model(3)[1], is_odd ? odd : model(3)[0]}, self.rank);
            const mc_status status = state.load(self.comm, folder.path);
            EXPECT_TRUE(state.locals[0].untouched());
            return status;
        };
        EXPECT_TRUE(fails(load(split("x", {4}, 3, 0)), MC_NOT_FOUND, {"\"x\"", "rank 2"}));
        EXPECT_TRUE(fails(load(split("w", {2001, 40}, 3, 0)), MC_MISMATCH,
                          {"\"w\"", "(40, 2001)", "(2001, 40)"}));
        EXPECT_TRUE(fails(load(split("w", {40, 2001}, 3, 0, MC_FLOAT16)), MC_MISMATCH,
                          {"\"w\"", "float16", "cast"}));
        EXPECT_EQ(State(model(3, 1), self.rank).loaded_version(self.comm, folder.path), 1U);
    });
    EXPECT_EQ(folder.names().size(), 3U);
    EXPECT_EQ(elsewhere.names(), Names{});
}

TEST(Checkpoint, NullArgumentsAreRefused) {
    const mc_state nothing{};
    mc_checkpoint *opened = nullptr;
    for (const mc_status status :
         {mc_checkpoint_save(nullptr, nullptr, &nothing, nullptr),
          mc_checkpoint_save(nullptr, "", &nothing, nullptr),
          mc_checkpoint_save(nullptr, "unused", nullptr, nullptr),
          mc_checkpoint_open(nullptr, nullptr, nullptr, &opened),
          mc_checkpoint_open(nullptr, KEPT "/version1", nullptr, nullptr),
          mc_checkpoint_load(nullptr, nullptr, 0, nullptr),
          mc_checkpoint_verify(nullptr, "w", nullptr),
          mc_checkpoint_export(nullptr, "", "unused", nullptr),
          mc_checkpoint_steps("unused", nullptr, 0, nullptr),
          mc_checkpoint_preview(0, &nothing, nullptr, nullptr),
          mc_checkpoint_merge(nullptr, "unused", nullptr), mc_saver_create(nullptr, nullptr),
          mc_saver_start(nullptr, "unused", &nothing, nullptr), mc_saver_wait(nullptr, 0)})
        EXPECT_EQ(status, MC_INVALID_ARGUMENT);
    EXPECT_EQ(mc_checkpoint_describe(nullptr), nullptr);
    EXPECT_OK(mc_saver_close(nullptr));
}

TEST(Damage, AFlipInAnyByteOfAnyFileAndEveryTruncationIsFoundAndNamed) {
    const Folder folder;
    auto arrays = [](int ranks) {
        return std::vector<Array>{split("w", {6, 70}, ranks, 0),
                                  split("b", {4}, ranks, 0, MC_INT8)};
    };
    save_on_two(folder, 1, arrays(2));
    State state(arrays(1), 0);
    for (const std::string &name : folder.names()) {
        const off_t length = static_cast<off_t>(folder.bytes_in(name));
        auto is_found = [&](const char *array) {
            const mc_status status = state.load(nullptr, folder.path);
            const std::string error = mc_last_error();
            return (status == MC_DAMAGED || (name == kIndex && status == MC_NOT_SUPPORTED)) &&
                   error.find(folder.file(name)) != std::string::npos &&
                   (name == kIndex || mentions(error, array));
        };
        const int fd = open(folder.file(name).c_str(), O_RDWR);
        Bytes whole(length);
        ASSERT_EQ(read(fd, whole.data(), length), length);
        for (off_t at = 0; at < length; at++) {
            for (int bit = name == kIndex && full_run() ? 0 : 7; bit < 8; bit++) {
                const uint8_t flipped = whole[at] ^ 1 << (at + bit) % 8;
                ASSERT_EQ(pwrite(fd, &flipped, 1, at), 1);
                // The file ends with b's 2 bytes, the checksum of w, and that of b.
                const bool is_bs = at >= length - 8 || (at >= length - 18 && at < length - 16);
                ASSERT_TRUE(is_found(is_bs ? "\"b\"" : "\"w\""))
                    << name << " " << at << ": " << mc_last_error();
            }
            ASSERT_EQ(pwrite(fd, &whole[at], 1, at), 1);
        }
        for (off_t left = length - 1; left >= 0; left--) {
            ASSERT_EQ(ftruncate(fd, left), 0);
            ASSERT_TRUE(is_found("\"w\"")) << name << " " << left << ": " << mc_last_error();
        }
        ASSERT_EQ(pwrite(fd, whole.data(), length, 0), length);
        close(fd);
        EXPECT_EQ(state.loaded_version(nullptr, folder.path), 1U);
    }
    const std::string lost = folder.file(folder.names()[1]);
    ASSERT_EQ(unlink(lost.c_str()), 0);
    EXPECT_TRUE(fails(state.load(nullptr, folder.path), MC_DAMAGED, {"\"w\"", lost, "missing"}));
    EXPECT_TRUE(state.locals[0].untouched());
}

// A program that took it for damage would fall back on an older checkpoint.
TEST(Damage, RunningOutOfMemoryForJsonIsNotTakenForIt) {
    const Folder folder;
    in_own_process([&] {
        static long left = -1; // allocations that will succeed; all, if negative
        static long held = 0;
        void *(*const allocate)(size_t) = [](size_t bytes) -> void * {
            if (left == 0) {
                errno = ENOMEM;
                return nullptr;
            }
            left--;
            held++;
            return malloc(bytes);
        };
        void (*const release)(void *) = [](void *block) {
            held--;
            free(block);
        };
        using SetAllocator = void(void *(*)(size_t), void (*)(void *));
        void *jansson = dlopen("libjansson.so.4", RTLD_NOW);
        ASSERT_TRUE(jansson);
        reinterpret_cast<SetAllocator *>(dlsym(jansson, "json_set_alloc_funcs"))(allocate, release);

        State state({split("w", {3}, 1, 0)}, 0);
        ASSERT_OK(state.save(nullptr, folder.path, 1));
        const auto sweep = [&](const std::function<mc_status()> &call) {
            for (long given = 0; !testing::Test::HasFailure(); given++) {
                left = given;
                const mc_status status = call();
                left = -1;
                EXPECT_EQ(held, 0) << given;
                if (status == MC_OK) {
                    EXPECT_GT(given, 10);
                    return;
                }
                EXPECT_TRUE(fails(status, MC_OUT_OF_MEMORY)) << given;
                EXPECT_EQ(state.loaded_version(nullptr, folder.path), 1U);
                EXPECT_EQ(folder.names().size(), 2U);
            }
        };
        sweep([&] { return state.load(nullptr, folder.path); });
        sweep([&] { return state.save(nullptr, folder.path, 2); });
        EXPECT_EQ(state.loaded_version(nullptr, folder.path), 2U);
    });
}

// ---- In the background ----

TEST(Saver, WaitsForNoPeerAndNoDiskAndLeavesTheCommunicatorToItsCaller) {
    const Folder folder;
    Job(2).run([&](Rank &self) {
        enum {
            kStarted,
            kWriting,
            kMayWrite
        };
        watch_steps([&](const std::string &step, const std::string &name) {
            if (step == "write" && name.find(".safetensors") != std::string::npos) {
                self.post(kWriting);
                self.await(kMayWrite);
            }
            return 0;
        });
        mc_saver *saver = nullptr;
        State state(model(2), self.rank);
        ASSERT_OK(mc_saver_create(self.comm, &saver));
        ASSERT_OK(mc_saver_reserve(saver, state.filled(1)));
        if (self.rank == 1)
            self.await(kStarted);
        ASSERT_EQ(chdir(folder.top.c_str()), 0);
        ASSERT_OK(
            mc_saver_start(saver, &folder.path[folder.top.size() + 1], state.filled(1), nullptr));
        ASSERT_EQ(chdir((folder.top + "/..").c_str()), 0);
        state.filled(2);
        self.post(kStarted);
        self.await(kWriting, 2);
        EXPECT_EQ(mc_saver_wait(saver, 0), MC_PENDING);
        EXPECT_EQ(mc_saver_wait(saver, 0.001), MC_PENDING);
        self.meet();
        self.post(kMayWrite);
        for (int32_t call = 0, sum; call < 200; call++) {
            ASSERT_OK(mc_all_reduce(self.comm, &call, &sum, 1, MC_INT32, MC_SUM, nullptr));
            ASSERT_EQ(sum, 2 * call);
        }
        self.leave();
        EXPECT_OK(mc_saver_close(saver));
    });
    EXPECT_EQ(version_in(folder), 1U);
}

TEST(Saver, OneRanksFailureReachesAllOnceAndTheNextSaveWorks) {
    const Folder folder;
    Job(2).run([&](Rank &self) {
        mc_saver *saver = nullptr;
        State state(model(2), self.rank);
        const char *path = folder.path.c_str();
        ASSERT_OK(mc_saver_create(self.comm, &saver));
        EXPECT_EQ(mc_saver_start(saver, path, self.rank ? nullptr : state.filled(1), nullptr),
                  self.rank ? MC_INVALID_ARGUMENT : MC_OK);
        ASSERT_OK(mc_saver_start(saver, path, state.filled(2), nullptr));
        EXPECT_TRUE(refused(mc_saver_wait(saver, INFINITY), {"rank 1", "NULL"}));
        EXPECT_OK(mc_saver_wait(saver, 0));

        ASSERT_OK(self.rank ? mc_saver_start(saver, path, state.filled(3), nullptr)
                            : mc_saver_decline(saver, "no state today"));
        EXPECT_TRUE(refused(mc_saver_wait(saver, INFINITY), {"rank 0", "no state today"}));

        self.meet();
        if (self.rank == 0) {
            ASSERT_OK(mc_saver_start(saver, path, state.filled(4), nullptr));
            mc_saver_abort(saver);
            EXPECT_EQ(mc_saver_wait(saver, INFINITY), MC_ABORTED);
        }
        EXPECT_OK(mc_barrier(self.comm, nullptr));
        EXPECT_OK(mc_saver_close(saver));
    });
    EXPECT_EQ(version_in(folder), 2U);
}

#ifdef WITH_DEVICES

TEST(DeviceCheckpoint, ShardsOnADeviceAreSavedAndLoadedBesideThoseOnTheHost) {
    const Folder folder;
    on_devices(Job(2), [&](Rank &self, Cuda &cuda) {
        mc_saver *saver = nullptr;
        ASSERT_OK(mc_saver_create(self.comm, &saver));
        for (uint64_t seed = 1; seed <= 4; seed++) {
            Random strides(derive(seed, self.rank));
            State saved(random_arrays(seed, 2), self.rank, &strides);
            State loaded(random_arrays(seed, 1), 0, &strides);
            const mc_state *state = saved.filled(seed);
            Mirror before(cuda), after(cuda);
            std::deque<std::vector<mc_view>> views;
            for (auto [side, mirror] : {std::pair{&saved, &before}, std::pair{&loaded, &after}}) {
                side->options.stream = cuda.stream;
                for (size_t i = 1; i < side->arrays.size(); i++) {
                    side->arrays[i].memory = MC_MEMORY_DEVICE;
                    side->arrays[i].local.parts =
                        views.emplace_back(mirror->add(side->locals[i].views)).data();
                }
            }
            const char *path = folder.path.c_str();
            ASSERT_OK(seed % 2 ? mc_checkpoint_save(self.comm, path, state, &saved.options)
                               : mc_saver_start(saver, path, state, &saved.options));
            ASSERT_OK(mc_saver_wait(saver, INFINITY));
            ASSERT_OK(loaded.load(nullptr, folder.path));
            EXPECT_TRUE(loaded.locals[1].untouched());
            after.bring_back();
            loaded.expect_version(seed);
            self.meet();
        }
        EXPECT_OK(mc_saver_close(saver));

        State on_host(model(2), self.rank);
        on_host.arrays[0].memory = MC_MEMORY_DEVICE;
        EXPECT_TRUE(refused(on_host.save(self.comm, folder.path, 5), {"\"w\""}));
    });
}

#endif

} // namespace
} // namespace mctest
