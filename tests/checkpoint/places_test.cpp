// Where a save goes: paths, numbered steps, and the disk even if the program ends.
#include "fixtures.h"

#include <csignal>
#include <cstring>

#include <fcntl.h>
#include <unistd.h>

namespace mctest {
namespace {

TEST(Paths, MeanWhatTheirUserMeantOrAreRefusedWithTheCure) {
    const Folder folder;
    in_own_process([&] {
        ASSERT_EQ(chdir(folder.top.c_str()), 0);
        setenv("HOME", (folder.top + "/home").c_str(), 1);
        State state(model(1), 0);
        uint64_t version = 0;
        for (const auto &[given, meant] : std::vector<std::pair<std::string, std::string>>{
                 {"~/run", "home/run"},
                 {"~", "home"},
                 {"file://" + folder.top + "/a%20b", "a b"},
                 {"FILE://localhost" + folder.top + "/100%", "100%"},
                 {"file:" + folder.top + "/c", "c"},
                 {"./s3:/bucket", "./s3:/bucket"},
                 {"12:30/costs 5$", "12:30/costs 5$"}}) {
            ASSERT_OK(state.save(nullptr, given, ++version));
            EXPECT_EQ(state.loaded_version(nullptr, meant), version);
            EXPECT_EQ(state.loaded_version(nullptr, given), version);
        }
        ASSERT_OK(state.save(nullptr, "./~/old", 1));
        for (const auto &[given, cure] :
             std::vector<std::pair<std::string, std::string>>{{"s3://bucket/run", "mount"},
                                                              {"gs:/bucket", "mount"},
                                                              {"simplecache::s3://bucket", "mount"},
                                                              {"file://host/run", "three slashes"},
                                                              {"~nobody here/run", "spell it out"},
                                                              {"~/old", "put ./ before it"},
                                                              {"$SCRATCH/run", "expand it"},
                                                              {"runs/${JOB}", "expand it"},
                                                              {"C:\\runs", "drive letter"},
                                                              {"run\r\n", "strip it"},
                                                              {"\"run\"", "strip it"}}) {
            EXPECT_TRUE(refused(state.save(nullptr, given, 9), {cure}));
            EXPECT_TRUE(refused(state.load(nullptr, given), {cure}));
        }
        ASSERT_EQ(mkdir("$SCRATCH", 0700), 0);
        EXPECT_OK(state.save(nullptr, "$SCRATCH/run", 9));
    });
}

std::vector<uint64_t> steps_in(const Folder &folder) {
    std::vector<uint64_t> steps(8);
    size_t count = 0;
    EXPECT_OK(mc_checkpoint_steps(folder.path.c_str(), steps.data(), steps.size(), &count));
    steps.resize(count);
    return steps;
}

mc_status save_step(mc_comm *comm, const Folder &folder, uint64_t step, uint32_t keep) {
    State state(model(comm ? 2 : 1), comm ? mc_rank(comm) : 0);
    state.options.has_step = 1;
    state.options.step = step;
    state.options.keep = keep;
    return state.save(comm, folder.path, step);
}

TEST(Steps, TheLatestLoadsAndOnlyTheLastFewStay) {
    const Folder folder;
    EXPECT_TRUE(steps_in(folder).empty());
    Job(2).run([&](Rank &self) {
        for (const uint64_t step : {9, 10, 100000000})
            ASSERT_OK(save_step(self.comm, folder, step, 0));
        EXPECT_EQ(State(model(2, 1), self.rank).loaded_version(self.comm, folder.path), 100000000U);
    });
    EXPECT_TRUE(refused(save_step(nullptr, folder, 11, 1), {"100000000", "instead of 11"}));
    EXPECT_TRUE(refused(State(model(1), 0).save(nullptr, folder.path, 1), {"numbered"}));
    EXPECT_EQ(steps_in(folder), (std::vector<uint64_t>{100000000, 10, 9}));

    mc_checkpoint *opened = nullptr;
    mc_checkpoint_options options = defaults();
    options.has_step = 1;
    EXPECT_TRUE(fails(mc_checkpoint_open(nullptr, folder.path.c_str(), &options, &opened),
                      MC_NOT_FOUND, {"no step 0", "100000000"}));
    options.step = 9;
    ASSERT_OK(mc_checkpoint_open(nullptr, folder.path.c_str(), &options, &opened));
    EXPECT_STREQ(mc_checkpoint_value_at(opened, 0)->text, "9");
    mc_checkpoint_close(opened);

    close(creat(folder.file("step-00000010/notes.txt").c_str(), 0600));
    ASSERT_OK(save_step(nullptr, folder, 100000001, 2));
    EXPECT_EQ(steps_in(folder), (std::vector<uint64_t>{100000001, 100000000}));
    EXPECT_EQ(folder.names(), (Names{"step-00000010", "step-100000000", "step-100000001"}));
    EXPECT_EQ(folder.bytes_in("step-00000010/notes.txt"), 0U);
}

TEST(Steps, AKillAtAnyMomentLeavesAWholeLatestAndTheNextSaveClearsUp) {
    int doomed = 0;
    for (bool has_struck = true; has_struck && !HasFailure(); doomed++) {
        const Folder folder;
        ASSERT_OK(save_step(nullptr, folder, 1, 1));
        const pid_t child = fork_child([&] {
            watch_steps([left = doomed](const std::string &, const std::string &) mutable {
                return left-- ? 0 : raise(SIGKILL);
            });
            save_step(nullptr, folder, 2, 1);
        });
        has_struck = wait_for(child).signal != 0;
        EXPECT_EQ(version_in(folder), steps_in(folder).at(0)) << doomed;
        ASSERT_OK(save_step(nullptr, folder, 3, 1));
        EXPECT_EQ(folder.names(), Names{"step-00000003"}) << doomed;
    }
    EXPECT_GE(doomed, 15);
}

TEST(Saver, AProgramThatEndsWaitsForItsSaveAndFailsIfThatDoes) {
    struct Ending {
        int error, given, expected;
        bool asks;
    };
    for (const Ending ending : {Ending{0, 0, 0, false},
                                {ENOSPC, 0, 1, false},
                                {ENOSPC, 7, 7, false},
                                {ENOSPC, 0, 0, true}}) {
        const Folder folder;
        const pid_t child = fork_child([&] {
            before_step = [](const char *, const char *) { return usleep(2000); };
            if (ending.error)
                before_step = [](const char *, const char *) { return ENOSPC; };
            static mc_saver *saver = nullptr;
            {
                State state(model(1), 0);
                ASSERT_OK(mc_saver_create(nullptr, &saver));
                ASSERT_OK(mc_saver_start(saver, folder.path.c_str(), state.filled(5), nullptr));
            }
            if (ending.asks)
                mc_saver_wait(saver, INFINITY);
            exit(ending.given);
        });
        EXPECT_EQ(wait_for(child).code, ending.expected);
        EXPECT_EQ(version_in(folder), ending.error ? 0U : 5U);
    }
}

} // namespace
} // namespace mctest
