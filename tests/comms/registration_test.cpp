// Registered memory gives the results that any other gives, whatever becomes of its pages. Only on
// verbs can a stale registration show, so the guest runs these too.
#include "harness/buffer.h"
#include "harness/job.h"

#include <meshcomms/trace.h>

#include <cstring>
#include <numeric>
#include <sys/mman.h>

namespace mctest {
namespace {

constexpr size_t kCount = 64 * KiB, kBytes = kCount * sizeof(int);

// With an address, the memory there gets other pages.
int *map_pages(void *address = nullptr, size_t bytes = kBytes) {
    void *pages = mmap(address, bytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | (address ? MAP_FIXED : 0), -1, 0);
    EXPECT_NE(pages, MAP_FAILED);
    return static_cast<int *>(pages);
}

mc_registration *registered(void *buffer, size_t bytes = kBytes) {
    mc_registration *made = nullptr;
    EXPECT_OK(mc_mem_register(buffer, bytes, &made));
    return made;
}

int first_value(int rank, int round) {
    return (2 * round + rank) * 1000003;
}

bool counts_from(const int *numbers, int first) {
    for (size_t i = 0; i < kCount; i++)
        if (numbers[i] != first + static_cast<int>(i))
            return false;
    return true;
}

mc_status start_swap(Rank &self, int *out, int *in, int round, const mc_call *call = nullptr) {
    std::iota(out, out + kCount, first_value(self.rank, round));
    const mc_message both[] = {{MC_RECV, MC_INT32, in, kCount, 1 - self.rank, 0, nullptr},
                               {MC_SEND, MC_INT32, out, kCount, 1 - self.rank, 0, nullptr}};
    return mc_batch(self.comm, both, 2, call);
}

bool swaps(Rank &self, int *out, int *in, int round) {
    EXPECT_OK(start_swap(self, out, in, round));
    return counts_from(in, first_value(1 - self.rank, round));
}

uint64_t counter(const char *wanted) {
    uint64_t value = 0;
    for (size_t i = 0; const char *name = mc_counter_at(i, &value); i++)
        if (std::strcmp(name, wanted) == 0)
            return value;
    ADD_FAILURE() << "there is no counter " << wanted;
    return 0;
}

// On verbs, it also checks that the payload was not copied.
bool swaps_in_place(Rank &self, int *out, int *in, int round) {
    const uint64_t copied = counter("copied_bytes");
    const bool is_right = swaps(self, out, in, round);
    if (counter("verbs.sent_bytes") + counter("verbs.read_bytes") > 0) {
        EXPECT_LT(counter("copied_bytes") - copied, kBytes / 16) << "in round " << round;
    }
    return is_right;
}

TEST(Registration, RefusesBadArguments) {
    in_own_process([] {
        int *pages = map_pages(nullptr, 2 * kBytes);
        munmap(pages + kCount, kBytes);
        mc_registration *made = registered(pages);
        EXPECT_OK(mc_mem_deregister(made));
        EXPECT_TRUE(refused(mc_mem_register(pages, kBytes, nullptr), {"NULL"}));
        EXPECT_TRUE(refused(mc_mem_register(nullptr, 1, &made), {"NULL"}));
        EXPECT_EQ(made, nullptr);
        EXPECT_TRUE(refused(mc_mem_register(pages, kBytes + 1, &made), {"mapped"}));
        EXPECT_TRUE(refused(mc_mem_register(pages, SIZE_MAX, &made), {"wrap"}));
        EXPECT_EQ(registered(nullptr, 0), nullptr);
        EXPECT_OK(mc_mem_deregister(nullptr));
    });
}

TEST(Registration, KeepsALibraryBufferFromBeingFreed) {
    in_own_process([] {
        void *buffer = nullptr;
        ASSERT_OK(mc_mem_alloc(kBytes, &buffer));
        mc_registration *made = registered(static_cast<char *>(buffer) + 8, 8);
        EXPECT_TRUE(refused(mc_mem_free(buffer), {"deregister"}));
        EXPECT_OK(mc_mem_deregister(made));
        EXPECT_OK(mc_mem_free(buffer));
        EXPECT_TRUE(refused(mc_mem_register(buffer, 8, &made), {"freed"}));
    });
}

TEST(Registration, CannotEndUnderAPendingCall) {
    Job(2).run([](Rank &self) {
        int *out = map_pages(), *in = map_pages();
        mc_registration *both[] = {registered(out), registered(in)};
        mc_request *request = nullptr;
        const mc_call call = with_request(&request);
        if (self.rank == 1)
            self.await(0);
        ASSERT_OK(start_swap(self, out, in, 0, &call));
        if (self.rank == 0) {
            for (mc_registration *each : both)
                EXPECT_TRUE(refused(mc_mem_deregister(each), {"pending"}));
            self.post(0);
        }
        ASSERT_OK(finish(request));
        EXPECT_TRUE(counts_from(in, first_value(1 - self.rank, 0)));
        EXPECT_TRUE(swaps_in_place(self, out, in, 1));
        for (mc_registration *each : both)
            EXPECT_OK(mc_mem_deregister(each));
    });
}

TEST(Registration, IsForgottenOnceItHasEnded) {
    Job(2).run([](Rank &self) {
        int *out = map_pages(), *in = map_pages();
        for (int round = 0; round < 4; round += 2) {
            mc_registration *both[] = {registered(out), registered(in)};
            EXPECT_TRUE(swaps_in_place(self, out, in, round));
            for (mc_registration *each : both)
                EXPECT_OK(mc_mem_deregister(each));
            EXPECT_TRUE(swaps(self, map_pages(out), map_pages(in), round + 1));
        }
    });
}

TEST(Registration, RangesMayOverlapAndEndInAnyOrder) {
    Job(2).run([](Rank &self) {
        int *all = map_pages(nullptr, 4 * kBytes), *out = all + kCount, *in = all + 2 * kCount;
        mc_registration *whole = registered(all, 4 * kBytes), *shorter = registered(out, 4);
        mc_registration *middle = registered(out - 1, 2 * kBytes + 4);
        EXPECT_TRUE(swaps_in_place(self, out, in, 0));
        EXPECT_OK(mc_mem_deregister(whole));
        EXPECT_TRUE(swaps_in_place(self, out, in, 1));
        EXPECT_TRUE(swaps(self, all, in + 1, 2)); // each lies partly outside
        EXPECT_OK(mc_mem_deregister(middle));
        EXPECT_TRUE(swaps(self, out, map_pages(in), 3));
        EXPECT_OK(mc_mem_deregister(shorter));
    });
}

TEST(Registration, OfALibraryBufferEndsWithIt) {
    Job(2).run([](Rank &self) {
        for (int round = 0; round < 3; round++) {
            void *buffer = nullptr; // at the same address each time, with other pages
            ASSERT_OK(mc_mem_alloc(2 * kBytes, &buffer));
            int *out = static_cast<int *>(buffer);
            EXPECT_TRUE(swaps_in_place(self, out, out + kCount, round));
            EXPECT_OK(mc_mem_free(buffer));
        }
    });
}

TEST(Registration, OfAWindowEndsWithIt) {
    Job(2).run([](Rank &self) {
        int *out = map_pages(nullptr, 2 * kBytes);
        mc_window *window = nullptr;
        ASSERT_OK(mc_window_create(self.comm, out, 2 * kBytes, &window));
        EXPECT_TRUE(swaps_in_place(self, out, out + kCount, 0));
        ASSERT_OK(mc_window_free(window));
        EXPECT_TRUE(swaps(self, map_pages(out, 2 * kBytes), out + kCount, 1));
    });
}

TEST(Registration, OfAWindowEndsWithItsCommunicatorAndOutlastsOtherCalls) {
    Job(2).run([](Rank &self) {
        int *out = map_pages(nullptr, 2 * kBytes), *in = out + kCount;
        mc_comm *child = nullptr;
        mc_window *window = nullptr;
        ASSERT_OK(mc_comm_split(self.comm, 0, 0, nullptr, &child));
        ASSERT_OK(mc_window_create(child, out, 2 * kBytes, &window));
        EXPECT_TRUE(swaps_in_place(self, out, in, 0));
        mc_request *request = nullptr;
        const mc_call call = with_request(&request);
        self.meet();
        if (self.rank == 1)
            self.await(0);
        ASSERT_OK(start_swap(self, out, in, 1, &call));
        EXPECT_OK(mc_comm_destroy(child));
        self.post(0);
        ASSERT_OK(finish(request));
        EXPECT_TRUE(counts_from(in, first_value(1 - self.rank, 1)));
        EXPECT_TRUE(swaps(self, map_pages(out, 2 * kBytes), in, 2));
    });
}

TEST(Registration, OfAPersistentCallServesNoLaterCall) {
    Job(2).run([](Rank &self) {
        int *all = map_pages(nullptr, 2 * kBytes), *own = all + self.rank * kCount;
        const int *theirs = all + (1 - self.rank) * kCount;
        mc_persistent *recorded[2] = {};
        for (mc_persistent *&each : recorded) {
            mc_call call = blocking();
            call.persistent = &each;
            ASSERT_OK(mc_all_gather(self.comm, own, all, kCount, MC_INT32, &call));
        }
        std::iota(own, own + kCount, first_value(self.rank, 0));
        ASSERT_OK(mc_start(recorded[0], nullptr));
        EXPECT_TRUE(counts_from(theirs, first_value(1 - self.rank, 0)));

        std::iota(own, own + kCount, first_value(self.rank, 1));
        mc_request *request = nullptr;
        const mc_call call = with_request(&request);
        ASSERT_OK(mc_start(recorded[1], &call));
        mc_persistent_free(recorded[1]);
        ASSERT_OK(finish(request));
        EXPECT_TRUE(counts_from(theirs, first_value(1 - self.rank, 1)));

        EXPECT_TRUE(swaps(self, map_pages(all, 2 * kBytes), all + kCount, 2));
        mc_persistent_free(recorded[0]);
    });
}

TEST(Registration, SurvivesAForkAndIsNotTheChilds) {
    Job(2).run([](Rank &self) {
        int *out = map_pages();
        void *pooled = nullptr;
        ASSERT_OK(mc_mem_pool_alloc(kBytes, &pooled));
        int *in = static_cast<int *>(pooled);
        mc_registration *made = registered(out);
        EXPECT_TRUE(swaps_in_place(self, out, in, 0));
        const auto child = fork_child([&] {
            EXPECT_TRUE(refused(mc_mem_deregister(made), {"fork"}));
            self.await(self.rank);
            std::iota(in, in + kCount, 0);
        });
        // These stores come while the child shares the pages.
        EXPECT_TRUE(swaps_in_place(self, out, in, 1));
        self.post(self.rank);
        EXPECT_TRUE(exits_cleanly(child));
        EXPECT_TRUE(counts_from(in, first_value(1 - self.rank, 1)));
        EXPECT_OK(mc_mem_deregister(made));
        EXPECT_OK(mc_mem_pool_free(pooled));
    });
}

TEST(Counters, CountPayloadByProvider) {
    Job(2).placed(Placement::over("tcp")).run([](Rank &self) {
        const uint64_t sent = counter("tcp.sent_bytes"), received = counter("tcp.received_bytes");
        EXPECT_TRUE(swaps(self, map_pages(), map_pages(), 0));
        EXPECT_NEAR(counter("tcp.sent_bytes") - sent, kBytes, 1024);
        EXPECT_NEAR(counter("tcp.received_bytes") - received, kBytes, 1024);
        EXPECT_EQ(counter("verbs.read_bytes"), 0U);
    });
}

} // namespace
} // namespace mctest
