// Races whose windows are too narrow to be hit by chance. This program stands in for a function of
// the transport, to hold a rank up in the middle of one.
#include "comms/harness/trial.h"

#include <meshcomms/transport.h>

#include <dlfcn.h>

namespace {

thread_local bool looks_slowly = false;
thread_local int slow_looks = 0;

} // namespace

// A rank calls this to see whether a peer on its host has gone.
extern "C" rt_status rt_endpoint_status(rt_endpoint *endpoint) {
    static const auto real =
        reinterpret_cast<decltype(&rt_endpoint_status)>(dlsym(RTLD_NEXT, "rt_endpoint_status"));
    if (looks_slowly) {
        slow_looks++;
        mctest::sleep_for(0.01);
    }
    return real(endpoint);
}

namespace mctest {
namespace {

// Rank 0 finds that rank 1 has yet to join. By its next look, rank 1 has joined and left.
TEST(Split, ARankMayDestroyItsChildAtOnce) {
    Job::on({0, 0}).run([](Rank &self) {
        looks_slowly = self.rank == 0;
        for (int round = 0; round < 20; round++) {
            mc_comm *child = nullptr;
            ASSERT_OK(mc_comm_split(self.comm, 0, 0, nullptr, &child));
            ASSERT_OK(mc_comm_destroy(child));
        }
        looks_slowly = false;
        EXPECT_TRUE(self.rank != 0 || slow_looks > 0) << "rank 0 was never held up";
    });
}

} // namespace
} // namespace mctest
