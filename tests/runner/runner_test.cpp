// Whatever goes wrong in a forked process must fail the test. Every other suite relies on this.
#include "group.h"

#include <csignal>

#include <unistd.h>

namespace mctest {
namespace {

enum Result {
    kPassed,
    kFailed,
    kSkipped
};

// A process of its own keeps the failures from this test.
int result_of(const std::function<void()> &test) {
    Child child([&] {
        silence_results();
        test();
        _exit(testing::Test::HasFailure()  ? kFailed
              : testing::Test::IsSkipped() ? kSkipped
                                           : kPassed);
    });
    return child.wait().code;
}

// Process 1 runs `body`. Process 0 returns at once, or never.
int result_in_group(const std::function<void(const ProcessGroup &)> &body, bool peer_waits = false,
                    double seconds = kLongTimeout) {
    return result_of([&] {
        ProcessGroup group;
        group.run(
            2,
            [&](int process) {
                if (process == 1)
                    body(group);
                else if (peer_waits)
                    pause();
            },
            seconds);
        group.report();
    });
}

const std::function<void()> kFaults[] = {
    [] { ADD_FAILURE(); },
    [] { throw std::runtime_error("thrown"); },
    [] { _exit(3); },
    [] { raise(SIGKILL); },
};

TEST(Runner, AChildsFaultFailsTheTest) {
    EXPECT_EQ(result_of([] { in_child([] {}); }), kPassed);
    for (const auto &fault : kFaults) {
        EXPECT_EQ(result_of([&] { in_child(fault); }), kFailed);
        EXPECT_EQ(result_of([&] { EXPECT_TRUE(exits_cleanly(fork_child(fault))); }), kFailed);
    }
}

TEST(Runner, AFaultInAGroupFailsTheTest) {
    EXPECT_EQ(result_in_group([](auto &) {}), kPassed);
    for (const auto &fault : kFaults)
        EXPECT_EQ(result_in_group([&](auto &) { fault(); }), kFailed);
    EXPECT_EQ(result_in_group([](auto &) { _exit(0); }), kFailed);
    EXPECT_EQ(result_in_group([](auto &) {}, true, 0.05), kFailed);
}

TEST(Runner, ASkipEndsThePeersAndSkipsTheTest) {
    EXPECT_EQ(result_in_group([](auto &) { GTEST_SKIP(); }, true), kSkipped);
}

TEST(Runner, OnlyTheExpectedEndPasses) {
    const auto ending_with = [](const std::function<void()> &end) {
        return result_in_group([&](const ProcessGroup &group) {
            group.expect_end(1, 3);
            end();
        });
    };
    EXPECT_EQ(ending_with([] { _exit(3); }), kPassed);
    EXPECT_EQ(ending_with([] { raise(SIGKILL); }), kPassed);
    EXPECT_EQ(ending_with([] { _exit(4); }), kFailed);
    EXPECT_EQ(ending_with([] { raise(SIGUSR1); }), kFailed);
}

TEST(Runner, SeesAProcessSleepStopAndEnd) {
    Child child(pause);
    EXPECT_TRUE(eventually([&] { return is_asleep(child.pid()); }));
    EXPECT_FALSE(is_stopped(child.pid()) || has_ended(child.pid()));
    child.send(SIGSTOP);
    EXPECT_TRUE(child.await_stop() && is_stopped(child.pid()) && !is_asleep(child.pid()));
    child.send(SIGKILL);
    child.await_end();
    EXPECT_TRUE(has_ended(child.pid()));
    EXPECT_EQ(child.wait().signal, SIGKILL);
    EXPECT_TRUE(has_ended(child.pid()));
}

} // namespace
} // namespace mctest
