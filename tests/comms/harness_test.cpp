// What a stalled processor may excuse. The other tests rely on this to see faults.
#include "harness/job.h"

#include <csignal>

#include <unistd.h>

namespace mctest {
namespace {

struct JobResult {
    std::atomic<int> runs;
    bool has_failed, is_skipped;
};

// In its first `stalled_runs` runs, a job of two ranks stalls, and rank 0 names a wrong culprit.
// `second_failure`, if not null, is then rank 1's.
void expect_result(int stalled_runs, const char *second_failure, int runs, bool fails) {
    const Shared<JobResult> result;
    // A process of its own keeps the job's failures from this test.
    ASSERT_TRUE(exits_cleanly(fork_child([&] {
        silence_results();
        Job(2).unjoined().unless_stalled().run([&](Rank &self) {
            if (self.rank == 0 && result->runs++ < stalled_runs) {
                kill(getppid(), SIGSTOP);
                sleep_for(0.3);
                kill(getppid(), SIGCONT);
                ADD_FAILURE() << "the culprits are { 0 }";
            }
            self.meet();
            if (self.rank == 1 && second_failure && result->runs <= stalled_runs)
                ADD_FAILURE() << second_failure;
        });
        result->has_failed = testing::Test::HasFailure();
        result->is_skipped = testing::Test::IsSkipped();
        _exit(0);
    })));
    EXPECT_EQ(result->runs, runs);
    EXPECT_EQ(result->has_failed, fails);
    EXPECT_FALSE(result->is_skipped);
}

TEST(StalledJob, IsRunAgain) {
    expect_result(1, "MC_TIMEOUT: too late", 2, false);
}

TEST(StalledJob, FailsForAnotherRanksWrongValue) {
    expect_result(1, "element 3 is 7, not 8", 1, true);
}

TEST(StalledJob, FailsIfItsCulpritsAreWrongEveryTime) {
    expect_result(100, nullptr, Job::kMaxRuns, true);
}

} // namespace
} // namespace mctest
