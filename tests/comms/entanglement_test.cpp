// One call, or one failure, must not be taken for another or hold it up.
#include "harness/placement.h"
#include "harness/trial.h"

#include <chrono>
#include <thread>

#include <sys/resource.h>

namespace mctest {
namespace {

TEST(Async, ACallbackMayWaitForItsOwnRequest) {
    Job(2).run([](Rank &self) {
        struct Own {
            mc_request *request = nullptr;
            std::atomic<mc_status> seen{MC_PENDING};
        } own;
        mc_call call = with_request(&own.request);
        call.context = &own;
        call.callback = [](void *context, mc_status) {
            auto *mine = static_cast<Own *>(context);
            mine->seen = mc_request_wait_for(mine->request, kLongTimeout);
        };
        ASSERT_OK(mc_barrier(self.comm, &call));
        EXPECT_OK(finish(own.request));
        EXPECT_EQ(own.seen, MC_OK);
    });
}

TEST(Async, ACallbackMaySleepInABlockingCall) {
    Job(2).run([](Rank &self) {
        if (self.rank == 1) {
            const int64_t sent = 41;
            self.await(0);
            std::this_thread::sleep_for(std::chrono::microseconds(200));
            ASSERT_OK(mc_barrier(self.comm, nullptr));
            self.await(1);
            std::this_thread::sleep_for(std::chrono::milliseconds(30));
            ASSERT_OK(mc_send(self.comm, &sent, 1, MC_INT64, 0, 0, nullptr));
            return self.meet();
        }
        struct Nested {
            Rank &self;
            int64_t received = 0;
        } nested{self};
        mc_request *request = nullptr;
        ASSERT_OK(mc_send(self.comm, nullptr, 0, MC_INT64, 1, 9, nullptr)); // connects
        mc_call call = with_request(&request);
        call.context = &nested;
        call.callback = [](void *context, mc_status) {
            auto *mine = static_cast<Nested *>(context);
            mine->self.post(1);
            EXPECT_OK(
                mc_recv(mine->self.comm, &mine->received, 1, MC_INT64, 1, 0, nullptr, nullptr));
        };
        ASSERT_OK(mc_barrier(self.comm, &call));
        self.post(0);
        EXPECT_OK(finish(request));
        EXPECT_EQ(nested.received, 41);
        self.meet();
    });
}

TEST(StickyError, ACollectiveThatCannotStartIsNotPairedWithTheNext) {
    if (kSanitized)
        GTEST_SKIP() << "a sanitizer cannot run without address space";
    SKIP_ACROSS_HOSTS("telling other hosts needs memory too");
    Job(2).run([](Rank &self) {
        int32_t in = 1, out = 0;
        if (self.rank == 1) {
            // The first asynchronous call needs a thread, whose stack cannot be mapped now.
            rlimit before{};
            ASSERT_EQ(getrlimit(RLIMIT_AS, &before), 0);
            const rlimit none{MiB, before.rlim_max};
            mc_request *request = nullptr;
            const mc_call call = with_request(&request);
            pthread_attr_t huge;
            pthread_attr_init(&huge);
            pthread_attr_setstacksize(&huge, 256 * MiB); // larger than any cached stack
            ASSERT_EQ(pthread_setattr_default_np(&huge), 0);
            ASSERT_EQ(setrlimit(RLIMIT_AS, &none), 0);
            const mc_status status =
                mc_all_reduce(self.comm, &in, &out, 1, MC_INT32, MC_SUM, &call);
            ASSERT_EQ(setrlimit(RLIMIT_AS, &before), 0);
            ASSERT_NE(status, MC_OK);
        }
        EXPECT_NE(mc_all_reduce(self.comm, &in, &out, 1, MC_INT32, MC_SUM, nullptr), MC_OK);
        EXPECT_TRUE(blames({1}));
    });
}

TEST(Timeout, BlamesAHungRankAndNotOneThatWaitsForItElsewhere) {
    Job(3).unless_stalled().run([](Rank &self) {
        mc_comm *other = nullptr;
        ASSERT_OK(mc_comm_split(self.comm, 0, 0, nullptr, &other));
        char byte = 0;
        self.meet();
        if (self.rank == 0) {
            self.await(1, 2);
            const mc_call call = blocking(1);
            EXPECT_TRUE(fails(mc_barrier(self.comm, &call), MC_TIMEOUT));
            EXPECT_TRUE(blames({2}));
            self.post(0);
        } else if (self.rank == 1) {
            self.post(1);
            EXPECT_OK(mc_recv(other, &byte, 1, MC_UINT8, 2, 0, nullptr, nullptr));
        } else {
            // A standing receive must not make it look as if it were waiting.
            mc_request *standing = nullptr;
            const mc_call call = with_request(&standing);
            ASSERT_OK(mc_recv(self.comm, &byte, 1, MC_UINT8, 0, 9, nullptr, &call));
            self.post(1);
            self.await(0);
            EXPECT_EQ(finish(standing), MC_TIMEOUT);
            EXPECT_OK(mc_send(other, &byte, 1, MC_UINT8, 1, 0, nullptr));
        }
        self.meet();
        EXPECT_OK(mc_comm_destroy(other));
    });
}

TEST(Messages, AShortOneIsBufferedBehindLongOnes) {
    for (const size_t bytes : {100, 32768, 65536})
        Job(2).run([=](Rank &self) {
            const Buffer buffer(bytes);
            const int longs = MC_BUFFERED_MESSAGES - 1;
            int64_t value = self.rank == 0 ? 7 : 0;
            if (self.rank == 1) {
                self.await(0);
                for (int i = 0; i < longs; i++)
                    ASSERT_OK(
                        mc_recv(self.comm, buffer.data(), bytes, MC_UINT8, 0, 0, nullptr, nullptr));
                ASSERT_OK(mc_recv(self.comm, &value, 1, MC_INT64, 0, 1, nullptr, nullptr));
                EXPECT_EQ(value, 7);
                return;
            }
            std::vector<mc_request *> requests(longs);
            for (mc_request *&request : requests) {
                const mc_call call = with_request(&request);
                ASSERT_OK(mc_send(self.comm, buffer.data(), bytes, MC_UINT8, 1, 0, &call));
            }
            EXPECT_OK(mc_send(self.comm, &value, 1, MC_INT64, 1, 1, nullptr));
            self.post(0);
            for (mc_request *request : requests)
                EXPECT_OK(finish(request));
        });
}

TEST(Window, FreeingDifferentOnesIsAMismatch) {
    Job(2).run([](Rank &self) {
        int64_t cells[2] = {};
        mc_window *windows[2] = {};
        for (int i = 0; i < 2; i++)
            ASSERT_OK(mc_window_create(self.comm, &cells[i], sizeof cells[i], &windows[i]));
        EXPECT_TRUE(fails(mc_window_free(windows[self.rank]), MC_MISMATCH, {"window"}));
        EXPECT_EQ(mc_window_free(windows[1 - self.rank]), MC_MISMATCH);
    });
}

} // namespace
} // namespace mctest
