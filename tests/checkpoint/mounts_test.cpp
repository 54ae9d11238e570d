// Folders on NFS, and on mounts of object stores, as steps.c imitates them.
#include "fixtures.h"

#include <csignal>
#include <filesystem>
#include <fstream>

namespace mctest {
namespace {

namespace fs = std::filesystem;

bool has(const std::string &text, const char *part) {
    return text.find(part) != std::string::npos;
}

mc_status save_step(mc_comm *comm, const Folder &folder, uint64_t step) {
    State state(model(comm ? 2 : 1), comm ? mc_rank(comm) : 0);
    state.options.has_step = 1;
    state.options.step = step;
    state.options.keep = 1;
    return state.save(comm, folder.path, step);
}

// ---- NFS ----

TEST(Nfs, ASaveSeesTheFilesOfOtherHostsThroughItsCaches) {
    const Folder folder;
    Job(2).run([&](Rank &self) {
        caches_lengths = true;
        watch_steps([&](const std::string &step, const std::string &name) {
            if (step == "sync" && has(name, "-00000.safetensors"))
                cached_as_missing = "-00001.safetensors";
            return 0;
        });
        ASSERT_OK(State(model(2), self.rank).save(self.comm, folder.path, 1));
    });
    EXPECT_EQ(version_in(folder), 1U);
}

TEST(Nfs, NoNameThatIsCachedAsMissingHidesACheckpointFromAnyRank) {
    const Folder folder;
    Job(2).run([&](Rank &self) {
        ASSERT_OK(save_step(self.comm, folder, 7));
        for (const char *name : {"tape", "step-00000007", kIndex.c_str(), ".safetensors"}) {
            cached_as_missing = name;
            EXPECT_EQ(State(model(2), self.rank).loaded_version(self.comm, folder.path), 7U)
                << name;
            cached_as_missing = name;
            size_t steps = 0;
            EXPECT_OK(mc_checkpoint_steps(folder.path.c_str(), nullptr, 0, &steps));
            EXPECT_EQ(steps, 1U) << name;
        }
    });
}

TEST(Nfs, ACheckpointIsNotTakenForLeftoversWhenItsIndexIsCachedAsMissingOrIsAnOldOne) {
    const Folder folder;
    const std::string index = folder.file(kIndex), old = folder.top + "/old", now = old + "2";
    save_on_two(folder, 1);
    fs::copy(index, old);
    save_on_two(folder, 2);
    fs::copy(index, now);
    auto fail_to_save = [&](const char *missing) {
        in_own_process([&] {
            cached_as_missing = missing;
            watch_steps([](const std::string &step, const std::string &) {
                return step == "create" ? ENOSPC : 0;
            });
            EXPECT_EQ(State(model(1), 0).save(nullptr, folder.path, 3), MC_SYSTEM_ERROR);
        });
    };
    fail_to_save(kIndex.c_str());
    EXPECT_EQ(version_in(folder), 2U);

    std::ofstream(folder.file("meshcomms-0123456789abcdef-00000.safetensors")) << "left over";
    fs::rename(old, index);
    fail_to_save(nullptr);
    fs::rename(now, index);
    EXPECT_EQ(version_in(folder), 2U);
}

// ---- Object stores ----

struct Store {
    bool deletes = true;
    int rename_error = ENOSYS;
    int files_of_data = 0;
    std::function<int()> at_each_step = [] { return 0; };

    void mount() {
        only_appends = true;
        watch_steps([this](const std::string &step, const std::string &name) {
            files_of_data += step == "create" && has(name, ".safetensors");
            return step == "rename"               ? rename_error
                   : step == "unlink" && !deletes ? EPERM
                                                  : at_each_step();
        });
    }
};

TEST(ObjectStore, NumberedCheckpointsAreSavedWithNoRenameAndEvenWithNoDelete) {
    for (const bool deletes : {true, false}) {
        const Folder folder;
        Job(2).run([&](Rank &self) {
            Store store{deletes};
            store.mount();
            for (const uint64_t step : {1, 2}) {
                ASSERT_OK(save_step(self.comm, folder, step));
                EXPECT_EQ(State(model(2, 1), self.rank).loaded_version(self.comm, folder.path),
                          step);
            }
        });
        EXPECT_EQ(folder.names().size(), deletes ? 1U : 2U);
    }
}

TEST(ObjectStore, ASaveOverACheckpointIsRefusedBeforeAnyDataIsWritten) {
    for (const int error : {ENOSYS, EOPNOTSUPP, EPERM}) {
        const Folder folder;
        Job(2).run([&](Rank &self) {
            Store store{true, error};
            store.mount();
            State state(model(2), self.rank);
            state.options.block_bytes = 8;
            ASSERT_OK(state.save(self.comm, folder.path, 1));
            EXPECT_TRUE(fails(state.save(self.comm, folder.path, 2), MC_NOT_SUPPORTED,
                              {"rename", "a new step"}));
            EXPECT_EQ(store.files_of_data, 1);
        });
        EXPECT_EQ(version_in(folder), 1U);
        EXPECT_EQ(folder.names().size(), 3U);
    }
}

TEST(ObjectStore, AKillOrAnErrorAtEachStepLeavesAWholeLatestAndTheStepCanBeSavedAgain) {
    for (const bool kills : {true, false}) {
        int doomed = 0;
        for (bool has_struck = true; has_struck && !HasFailure(); doomed++) {
            SCOPED_TRACE(doomed);
            const Folder folder;
            const Shared<int> steps;
            ASSERT_OK(save_step(nullptr, folder, 1));
            Store store;
            wait_for(fork_child([&] {
                store.at_each_step = [&] {
                    return (*steps)++ != doomed ? 0 : kills ? raise(SIGKILL) : EIO;
                };
                store.mount();
                save_step(nullptr, folder, 2);
            }));
            has_struck = *steps > doomed;
            const uint64_t latest = version_in(folder);
            ASSERT_GE(latest, has_struck ? 1U : 2U);
            in_own_process([&] {
                store.mount();
                ASSERT_OK(save_step(nullptr, folder, latest + 1));
            });
            EXPECT_EQ(version_in(folder), latest + 1);
            EXPECT_EQ(folder.names().size(), 1U);
        }
        EXPECT_GE(doomed, 20);
    }
}

TEST(ObjectStore, OnlyAnIndexThatIsTheStartOfItsDraftCountsAsNone) {
    const Folder folder;
    Store store{false};
    in_own_process([&] {
        store.mount();
        ASSERT_OK(save_step(nullptr, folder, 1));
    });
    const std::string step = folder.file("step-00000001/");
    const std::string index = step + kIndex, draft = step + "meshcomms.index.draft";
    EXPECT_EQ(version_in(folder), 1U);
    fs::resize_file(index, fs::file_size(index) / 2);
    EXPECT_EQ(version_in(folder), 0U);
    std::fstream(draft) << "another";
    EXPECT_EQ(State(model(1), 0).load(nullptr, folder.path), MC_DAMAGED);

    fs::remove(index);
    in_own_process([&] {
        store.mount();
        EXPECT_TRUE(fails(save_step(nullptr, folder, 1), MC_NOT_SUPPORTED, {"draft", "delete"}));
        EXPECT_EQ(store.files_of_data, 0);
    });
}

TEST(ObjectStore, ARenameThatFailsAfterItHasCopiedLeavesTheNewFiles) {
    const Folder folder;
    save_on_two(folder, 1);
    Job(2).run([&](Rank &self) {
        watch_steps([&](const std::string &step, const std::string &name) {
            if (step != "rename" || name != kIndex)
                return 0;
            for (const std::string &each : folder.names())
                if (has(each, "-index.partial"))
                    fs::copy(folder.file(each), folder.file(kIndex),
                             fs::copy_options::overwrite_existing);
            return EIO;
        });
        EXPECT_TRUE(fails(State(model(2), self.rank).save(self.comm, folder.path, 2),
                          MC_SYSTEM_ERROR, {"cannot replace"}));
    });
    EXPECT_EQ(version_in(folder), 2U);
}

TEST(ObjectStore, AMergeWritesANewFileAndRefusesToReplaceOne) {
    const Folder folder;
    const std::string merged = folder.top + "/merged.safetensors";
    save_on_two(folder, 1);
    in_own_process([&] {
        Store store;
        store.mount();
        mc_checkpoint *opened = nullptr;
        ASSERT_OK(mc_checkpoint_open(nullptr, folder.path.c_str(), nullptr, &opened));
        EXPECT_OK(mc_checkpoint_merge(opened, merged.c_str(), nullptr));
        EXPECT_TRUE(fails(mc_checkpoint_merge(opened, merged.c_str(), nullptr), MC_NOT_SUPPORTED,
                          {"rename", "remove it first"}));
        mc_checkpoint_close(opened);
    });
    State state(model(1), 0);
    ASSERT_OK(state.load(nullptr, merged));
    state.expect_version(1);
}

} // namespace
} // namespace mctest
