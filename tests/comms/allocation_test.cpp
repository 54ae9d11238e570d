// A buffer from mc_mem_alloc cannot be freed under a call, or changed by a child unasked.
#include "harness/buffer.h"
#include "harness/job.h"

#include <numeric>

namespace mctest {
namespace {

constexpr size_t kCount = 64 * KiB;

int *allocate(int first) {
    void *buffer = nullptr;
    EXPECT_OK(mc_mem_alloc(kCount * sizeof(int), &buffer));
    int *numbers = static_cast<int *>(buffer);
    std::iota(numbers, numbers + kCount, first);
    return numbers;
}

bool counts_from(const int *numbers, int first) {
    for (size_t i = 0; i < kCount; i++)
        if (numbers[i] != first + static_cast<int>(i))
            return false;
    return true;
}

TEST(Free, IsRefusedUnderPendingMessages) {
    Job(2).run([](Rank &self) {
        int *out = allocate(self.rank + 1), *in = allocate(0), peer = 1 - self.rank;
        const mc_message both[] = {{MC_SEND, MC_INT32, out, kCount, peer, 0, nullptr},
                                   {MC_RECV, MC_INT32, in, kCount, peer, 0, nullptr}};
        mc_request *request = nullptr;
        const mc_call call = with_request(&request);
        if (self.rank == 1)
            self.await(0);
        ASSERT_OK(mc_batch(self.comm, both, 2, &call));
        if (self.rank == 0) {
            EXPECT_TRUE(refused(mc_mem_free(out), {"pending"}));
            EXPECT_TRUE(refused(mc_mem_free(in), {"pending"}));
            self.post(0);
        }
        ASSERT_OK(finish(request));
        EXPECT_TRUE(counts_from(in, peer + 1));
        EXPECT_OK(mc_mem_free(out));
        EXPECT_OK(mc_mem_free(in));
    });
}

TEST(Free, IsRefusedUnderAPendingCollectiveButNotInItsGaps) {
    Job(2).run([](Rank &self) {
        int *first = allocate(0), *between = allocate(0), *second = allocate(0);
        int *own = allocate(self.rank + 1);
        ASSERT_TRUE(first < between && between < second);
        const size_t counts[] = {kCount, kCount};
        const size_t displs[] = {0, static_cast<size_t>(second - first)};
        mc_request *request = nullptr;
        const mc_call call = with_request(&request);
        if (self.rank == 1)
            self.await(0);
        ASSERT_OK(mc_all_gather_v(self.comm, own, first, counts, displs, MC_INT32, &call));
        EXPECT_OK(mc_mem_free(between));
        if (self.rank == 0) {
            for (int *used : {first, second, own})
                EXPECT_TRUE(refused(mc_mem_free(used), {"all_gather_v"}));
            self.post(0);
        }
        ASSERT_OK(finish(request));
        EXPECT_TRUE(counts_from(first, 1) && counts_from(second, 2));
        for (int *used : {first, second, own})
            EXPECT_OK(mc_mem_free(used));
    });
}

TEST(Free, IsRefusedUnderAWindow) {
    Job(2).run([](Rank &self) {
        int *exposed = allocate(self.rank), *got = allocate(7), peer = 1 - self.rank;
        mc_window *window = nullptr;
        ASSERT_OK(mc_window_create(self.comm, exposed, kCount * sizeof(int), &window));
        EXPECT_TRUE(refused(mc_mem_free(exposed), {"window"}));
        self.meet();
        ASSERT_OK(mc_get(window, got, kCount, MC_INT32, peer, 0, nullptr));
        EXPECT_TRUE(counts_from(got, peer));
        ASSERT_OK(mc_window_free(window));
        EXPECT_OK(mc_mem_free(exposed));
        EXPECT_OK(mc_mem_free(got));
    });
}

TEST(Free, EndsAPersistentCallOnThatBufferAlone) {
    Job(1).run([](Rank &self) {
        int *in = allocate(1), *out[] = {allocate(0), allocate(0)};
        mc_persistent *recorded[2];
        for (int i : {0, 1}) {
            mc_call call = blocking();
            call.persistent = &recorded[i];
            ASSERT_OK(mc_all_reduce(self.comm, in, out[i], kCount, MC_INT32, MC_SUM, &call));
        }
        ASSERT_OK(mc_mem_free(out[0]));
        int *successor = allocate(9);
        EXPECT_TRUE(refused(mc_start(recorded[0], nullptr), {"freed"}));
        EXPECT_OK(mc_start(recorded[1], nullptr));
        EXPECT_TRUE(counts_from(successor, 9) && counts_from(out[1], 1));
        for (mc_persistent *each : recorded)
            mc_persistent_free(each);
    });
}

TEST(PrivateOnFork, KeepsAChildsStoresFromItsParent) {
    in_own_process([] {
        int *kept = allocate(1), *gone = allocate(0);
        ASSERT_OK(mc_mem_private_on_fork(kept));
        ASSERT_OK(mc_mem_private_on_fork(gone));
        ASSERT_OK(mc_mem_free(gone));
        EXPECT_TRUE(refused(mc_mem_private_on_fork(gone), {"freed"}));
        int *shared = allocate(1);
        EXPECT_TRUE(exits_cleanly(fork_child([&] {
            EXPECT_TRUE(counts_from(kept, 1));
            std::iota(kept, kept + kCount, 2);
            std::iota(shared, shared + kCount, 2);
        })));
        EXPECT_TRUE(counts_from(kept, 1));
        EXPECT_TRUE(counts_from(shared, 2));
    });
}

char *from_pool(size_t bytes) {
    void *buffer = nullptr;
    EXPECT_OK(mc_mem_pool_alloc(bytes, &buffer));
    return static_cast<char *>(buffer);
}

// Writes `mark` into a buffer and frees it. Returns what was there: 0 unless it was reused.
char exchange_mark(size_t bytes, char mark) {
    char *buffer = from_pool(bytes), found = *buffer;
    *buffer = mark;
    EXPECT_OK(mc_mem_pool_free(buffer));
    return found;
}

TEST(Pool, ReusesBuffersOfOneSizeUpToItsLimitUntilItIsTrimmed) {
    in_own_process([] {
        EXPECT_EQ(exchange_mark(64 * KiB, 1), 0);
        EXPECT_EQ(exchange_mark(32 * KiB, 2), 0);
        EXPECT_EQ(exchange_mark(64 * KiB, 3), 1);
        EXPECT_EQ(exchange_mark(16 * KiB, 4), 0); // past the limit, so the oldest is evicted
        EXPECT_EQ(exchange_mark(64 * KiB, 5), 3);
        EXPECT_EQ(exchange_mark(32 * KiB, 6), 0);
        mc_mem_pool_trim();
        EXPECT_EQ(exchange_mark(32 * KiB, 7), 0);
    });
}

TEST(Pool, RefusesBadArgumentsAndASecondFree) {
    in_own_process([] {
        void *buffer = from_pool(KiB);
        EXPECT_OK(mc_mem_pool_free(buffer));
        EXPECT_TRUE(refused(mc_mem_pool_free(buffer), {"freed already"}));
        EXPECT_TRUE(refused(mc_mem_pool_free(&buffer), {"did not allocate"}));
        EXPECT_TRUE(refused(mc_mem_pool_alloc(1, nullptr), {"NULL"}));
        EXPECT_EQ(mc_mem_pool_alloc(SIZE_MAX, &buffer), MC_OUT_OF_MEMORY);
        EXPECT_EQ(buffer, nullptr);
        EXPECT_EQ(from_pool(0), nullptr);
        EXPECT_OK(mc_mem_pool_free(nullptr));
    });
}

TEST(Pool, AChildNeitherReusesNorChangesItsParentsBuffers) {
    in_own_process([] {
        char *held = from_pool(KiB);
        *held = 1;
        exchange_mark(KiB, 2);
        EXPECT_TRUE(exits_cleanly(fork_child([&] {
            *held = 3;
            EXPECT_OK(mc_mem_pool_free(held));
            EXPECT_EQ(exchange_mark(KiB, 4), 0);
        })));
        EXPECT_EQ(*held, 1);
        EXPECT_EQ(exchange_mark(KiB, 5), 2);
    });
}

} // namespace
} // namespace mctest
