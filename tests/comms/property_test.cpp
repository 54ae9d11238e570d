// Random sequences of collectives agree with the reference. MC_TEST_SEED=N replays one seed.
#include "harness/random.h"
#include "harness/sequence.h"

namespace mctest {
namespace {

void check_seed(uint64_t seed) {
    const int size = 1 + static_cast<int>(seed % 9);
    const Layout layout = kLayouts[seed / 9 % 3];
    // More than 8 ranks wait for each other in a tree. Two threads of one process are then ordered
    // through other processes, which a race detector cannot see.
    const bool hides_order = layout == Layout::mixed && size > 8;
    Job(size, kSanitized && hides_order ? Layout::processes : layout)
        .prepare([&](int process) {
            const char *choices[] = {"auto", "on", "off"};
            Random random(derive(seed, 100 + process));
            setenv("MESHCOMMS_SINGLE_COPY", choices[random.below(3)], 1);
            setenv("MESHCOMMS_ISA", random.one_in(4) ? "portable" : "auto", 1);
        })
        .run([&](Rank &self) { run_sequence(self, seed); });
}

// 27 seeds in a row cover each rank count in each layout.
TEST(Property, RandomCollectivesMatchTheReference) {
    for_seeds(0, scaled_down() || across_hosts() ? 27 : 54, check_seed);
}

TEST(Property, ManyMoreRandomCollectivesMatchTheReference) {
    if (!full_run())
        GTEST_SKIP() << "a long sweep: set MC_TEST_FULL=1";
    for_seeds(54, in_guest() ? 9 : kSanitized || across_hosts() ? 108 : 1080, check_seed);
}

} // namespace
} // namespace mctest
