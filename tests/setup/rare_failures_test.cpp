// Failures that the sweep meets only by chance, or only when it is run in full.
#include "injector.h"

#include "comms/harness/job.h"
#include "comms/harness/sandbox.h"

#include <cstring>
#include <thread>

namespace mctest {
namespace {

void run_short_of(resource what) {
    static injection plan;
    plan.has_fired = plan.lasts = true;
    plan.target.needs = what;
    injector_arm(&plan);
}

// The victim has yet to connect to the other host. No call of its own waits for the packets that
// it cannot send, so only the log can say why it is left out.
TEST(SetUp, ARankThatCannotSendDuringAShrinkLogsTheCauseOnce) {
    constexpr int kVictim = 2;
    Job(3).placed(Placement::on({0, 1, 0})).run([](Rank &self) {
        Log log;
        injector_hide_libraries();
        self.meet(); // a shrink would fail a peer's unfinished creation
        if (self.rank == kVictim)
            run_short_of(MAPPINGS);
        const mc_comm_options options = comm_options(nullptr, 1);
        mc_comm *shrunk = nullptr;
        const mc_status status = mc_comm_shrink(self.comm, nullptr, 0, &options, &shrunk);
        injector_arm(nullptr);
        if (self.rank == kVictim) {
            EXPECT_NE(status, MC_OK);
            const std::vector<std::string> lines = log.lines("a packet cannot leave this process");
            ASSERT_EQ(lines.size(), 1U) << mc_last_error();
            EXPECT_NE(lines[0].find("memory"), std::string::npos) << lines[0];
        }
        self.meet();
        EXPECT_OK(mc_comm_destroy(shrunk));
    });
}

// The job's store, in which receipts are lost, as they are in one that has run out of memory.
struct ForgetfulStore {
    const mc_store *inner;
    std::function<void()> at_receipt;

    bool loses(const char *key) const {
        const bool is_receipt = strstr(key, "receipt");
        if (is_receipt)
            at_receipt();
        return is_receipt;
    }

    mc_store handle() {
        const auto set = [](void *context, const char *key, const void *value, size_t bytes) {
            const auto &self = *static_cast<ForgetfulStore *>(context);
            return self.loses(key) ? MC_OK
                                   : self.inner->set(self.inner->context, key, value, bytes);
        };
        const auto get = [](void *context, const char *key, double timeout, void *value,
                            size_t capacity, size_t *bytes) {
            const auto &self = *static_cast<ForgetfulStore *>(context);
            return self.loses(key)
                       ? MC_TIMEOUT
                       : self.inner->get(self.inner->context, key, timeout, value, capacity, bytes);
        };
        return {sizeof(mc_store), this, set, get};
    }
};

// Rank 0 runs out of memory between the arrivals of ranks 1 and 2, and fails only when it has
// given up on their receipts. By then, rank 1 has long seen rank 2 leave.
TEST(SetUp, ARankThatTheLeaderTurnedAwayIsNotBlamed) {
    enum {
        kFirstIsIn,
        kLeaderIsShort
    };
    Job job(3);
    job.placed(Placement::on({0})).set("MESHCOMMS_LOG", "debug").unjoined().unless_stalled();
    job.run([](Rank &self) {
        Log log;
        injector_hide_libraries();
        ForgetfulStore store = {self.store(), [&] {
                                    if (self.rank == 0 && !self.posts(kLeaderIsShort)) {
                                        self.await(kFirstIsIn);
                                        run_short_of(HEAP);
                                        self.post(kLeaderIsShort);
                                    }
                                    if (self.rank == 2)
                                        self.await(kLeaderIsShort);
                                }};
        std::thread watcher([&] {
            const auto is_in = [&] { return log.lines("connected to peer").size() >= 3; };
            if (self.rank == 1 && eventually(is_in))
                self.post(kFirstIsIn);
        });
        const mc_store handle = store.handle();
        const mc_comm_options options = comm_options(nullptr, 5);
        const mc_status status = mc_comm_create(&handle, self.rank, 3, &options, &self.comm);
        injector_arm(nullptr);
        watcher.join();
        EXPECT_TRUE(fails(status, self.rank == 0 ? MC_OUT_OF_MEMORY : MC_PEER_FAILED));
        if (self.rank != 0) {
            EXPECT_TRUE(blames({0}));
        }
        self.meet();
    });
}

TEST(SetUp, ARankWhoseUcxCannotStartBlamesItself) {
    Job job(2);
    job.placed(Placement::over("ucx")).prepare([](int process) {
        if (process == 1)
            setenv("UCX_TLS", "pigeon", 1);
    });
    job.run([](Rank &self) {
        const mc_status status = mc_barrier(self.comm, nullptr);
        EXPECT_TRUE(fails(status, self.rank == 1 ? MC_SYSTEM_ERROR : MC_PEER_FAILED, {"UCX_TLS"}));
        EXPECT_TRUE(blames({1}));
        self.meet();
    });
}

} // namespace
} // namespace mctest
