// Work that must not grow with the length of a queue. It is counted, and never timed.
#include "growth_probe.h"
#include "harness/job.h"
#include "runner/child.h"
#include "runner/system.h"

#include <cmath>
#include <numeric>
#include <unistd.h>

namespace mctest {
namespace {

// A search of a whole queue takes at least kItems / 2 steps on average.
constexpr int kItems = 8000;
constexpr uint64_t kMaxSteps = 1000;

// Two ranks that this thread drives. It counts its calls, since it may have to poll.
class Pair {
public:
    explicit Pair(const char *transport) {
        setenv("MESHCOMMS_TRANSPORT", transport, 1);
        const mc_comm_options options{sizeof options, nullptr, INFINITY, 0};
        EXPECT_OK(mc_comm_create_local(2, &options, ranks));
    }
    Pair(const Pair &) = delete;
    Pair &operator=(const Pair &) = delete;
    ~Pair() {
        for (mc_comm *comm : ranks)
            EXPECT_OK(mc_comm_destroy(comm));
    }

    mc_request *start(mc_direction direction, std::vector<int> &data, int tag, int source = 0) {
        mc_request *request = nullptr;
        const mc_call call = with_request(&request);
        calls_++;
        EXPECT_OK(direction == MC_SEND
                      ? mc_send(ranks[0], data.data(), data.size(), MC_INT32, 1, tag, &call)
                      : mc_recv(ranks[1], data.data(), data.size(), MC_INT32, source, tag, nullptr,
                                &call));
        return request;
    }

    // `other` is a request of the other rank, which makes progress when it is tested.
    void complete(mc_request *request, mc_request *other) {
        for (; mc_request_test(request) == MC_PENDING; calls_ += 2) {
            mc_request_test(other);
            sched_yield();
        }
        EXPECT_OK(mc_request_test(request));
    }

    void transfer(mc_request *send, mc_request *receive) {
        complete(receive, send);
        complete(send, receive);
        mc_request_free(send);
        mc_request_free(receive);
    }

    uint64_t steps_per_call() const { return (steps_so_far() - first_step_) / calls_; }

    mc_comm *ranks[2] = {};

private:
    uint64_t calls_ = 0, first_step_ = steps_so_far();
};

// The first starts the calls' timers, and any passes over those that the scheduler made it miss.
uint64_t steps_of_the_best_tick(mc_comm *comm) {
    uint64_t steps = UINT64_MAX;
    for (int tick = 0; tick < 6; tick++)
        steps = std::min(steps, steps_of_an_idle_tick(comm));
    return steps;
}

class Growth : public testing::TestWithParam<const char *> {};

// Credit runs out early, so most of these go by rendezvous.
TEST_P(Growth, WaitingMessagesAreReceivedInAnyOrderWithoutASearch) {
    in_own_process([] {
        Pair pair(GetParam());
        std::vector<std::vector<int>> sent(kItems + 1);
        std::vector<mc_request *> sends(kItems + 1);
        for (int tag = 0; tag <= kItems; tag++) {
            sent[tag].assign(128, tag);
            sends[tag] = pair.start(MC_SEND, sent[tag], tag);
        }
        std::vector<int> got(128);
        for (int tag = kItems; tag >= 0; tag--) {
            pair.transfer(sends[tag], pair.start(MC_RECV, got, tag, tag % 2 ? 0 : MC_ANY_SOURCE));
            ASSERT_EQ(got, sent[tag]);
        }
        EXPECT_LT(pair.steps_per_call(), kMaxSteps);
    });
}

TEST_P(Growth, PostedReceivesAreMatchedInAnyOrderWithoutASearch) {
    in_own_process([] {
        Pair pair(GetParam());
        std::vector<std::vector<int>> got(kItems, {-1});
        std::vector<mc_request *> receives(kItems);
        for (int tag = 0; tag < kItems; tag++)
            receives[tag] = pair.start(MC_RECV, got[tag], tag, tag % 2 ? 0 : MC_ANY_SOURCE);
        for (int tag = kItems - 1; tag >= 0; tag--) {
            std::vector<int> sent{tag};
            pair.transfer(pair.start(MC_SEND, sent, tag), receives[tag]);
            ASSERT_EQ(got[tag], sent);
        }
        EXPECT_LT(pair.steps_per_call(), kMaxSteps);
    });
}

TEST_P(Growth, IdleCallsCostATickNothing) {
    in_own_process([] {
        std::vector<int> got(2 * size_t{kItems});
        Pair pair(GetParam());
        std::vector<mc_message> batch;
        mc_request *request = nullptr;
        mc_call call = with_request(&request);
        call.timeout = 3600;
        for (int tag = 0; tag < kItems; tag++) {
            ASSERT_OK(mc_recv(pair.ranks[1], &got[tag], 1, MC_INT32, tag % 2 ? 0 : MC_ANY_SOURCE,
                              tag, nullptr, &call));
            mc_request_free(request);
            ASSERT_OK(mc_barrier(pair.ranks[1], &call));
            mc_request_free(request);
            batch.push_back({MC_RECV, MC_INT32, &got[kItems + tag], 1, 0, tag, nullptr});
        }
        ASSERT_OK(mc_batch(pair.ranks[1], batch.data(), batch.size(), &call));
        mc_request_free(request);
        const uint64_t steps = steps_of_the_best_tick(pair.ranks[1]);
        EXPECT_GT(steps, 0U);
        EXPECT_LT(steps, kMaxSteps);
    });
}

INSTANTIATE_TEST_SUITE_P(, Growth, testing::Values("auto", "tcp"),
                         [](const auto &info) { return std::string(info.param); });

// Each buffer is refused while its receive is pending, whichever scale the receive has.
TEST(Searches, AFreeLooksOnlyAtThePendingCallsNearItsBuffer) {
    in_own_process([] {
        constexpr int kBuffers = kItems / 2;
        Pair pair("auto");
        std::vector<void *> buffers(kBuffers);
        std::vector<mc_request *> receives(kBuffers);
        std::vector<mc_message_info> infos(kBuffers);
        for (int tag = 0; tag < kBuffers; tag++) {
            const size_t bytes = size_t{1000} << tag % 7, skipped = tag % 3 * bytes / 12 * 4;
            ASSERT_OK(mc_mem_alloc(bytes, &buffers[tag]));
            const mc_call call = with_request(&receives[tag]);
            ASSERT_OK(mc_recv(pair.ranks[1], static_cast<char *>(buffers[tag]) + skipped,
                              (bytes - skipped) / 4, MC_INT32, 0, tag, &infos[tag], &call));
        }
        uint64_t steps = 0;
        for (int tag = kBuffers - 1; tag >= 0; tag--) {
            ASSERT_TRUE(fails(mc_mem_free(buffers[tag]), MC_INVALID_ARGUMENT, {"pending recv"}));
            std::vector<int> sent{tag};
            pair.transfer(pair.start(MC_SEND, sent, tag), receives[tag]);
            const uint64_t before = steps_so_far();
            ASSERT_OK(mc_mem_free(buffers[tag]));
            steps += steps_so_far() - before;
        }
        EXPECT_LT(steps / kBuffers, kMaxSteps);
    });
}

TEST(Searches, AFreeMarksOnlyThePersistentCallsOfItsBuffer) {
    in_own_process([] {
        mc_comm *comm = nullptr;
        ASSERT_OK(mc_comm_create_local(1, nullptr, &comm));
        std::vector<void *> buffers(kItems / 2);
        std::vector<mc_persistent *> calls(kItems);
        for (int i = 0; i < kItems; i++) {
            if (i % 2 == 0) {
                ASSERT_OK(mc_mem_alloc(8, &buffers[i / 2]));
            }
            mc_call call = blocking();
            call.persistent = &calls[i];
            int *value = static_cast<int *>(buffers[i / 2]) + i % 2;
            ASSERT_OK(mc_all_reduce(comm, value, value, 1, MC_INT32, MC_SUM, &call));
        }
        const uint64_t before = steps_so_far();
        for (size_t i = 0; i < buffers.size(); i += 2)
            ASSERT_OK(mc_mem_free(buffers[i]));
        EXPECT_LT((steps_so_far() - before) / (buffers.size() / 2), kMaxSteps);
        for (int i = 0; i < kItems; i++) {
            ASSERT_EQ(mc_start(calls[i], nullptr), i / 2 % 2 ? MC_OK : MC_INVALID_ARGUMENT) << i;
            mc_persistent_free(calls[i]);
        }
        EXPECT_OK(mc_comm_destroy(comm));
    });
}

TEST(Searches, ThePoolFindsABlockOfAnySizeAtOnce) {
    in_own_process([] {
        std::vector<void *> blocks(kItems);
        for (int i = 0; i < kItems; i++)
            ASSERT_OK(mc_mem_pool_alloc(1 + i, &blocks[i]));
        for (void *block : blocks)
            ASSERT_OK(mc_mem_pool_free(block));
        const uint64_t before = steps_so_far();
        for (int i = 0; i < kItems; i++) {
            void *again = nullptr;
            ASSERT_OK(mc_mem_pool_alloc(1 + i, &again));
            ASSERT_EQ(again, blocks[i]);
        }
        EXPECT_LT((steps_so_far() - before) / kItems, kMaxSteps);
    });
}

// Over TCP, nothing completes while the target is stopped.
TEST(Searches, PendingTransfersCostANewOneAndATickNothing) {
    Job(2).placed(Placement::over("tcp")).run([](Rank &self) {
        std::vector<int> exposed(kItems, -1), values(kItems);
        std::iota(values.begin(), values.end(), 0);
        mc_window *window = nullptr;
        ASSERT_OK(mc_window_create(self.comm, exposed.data(), kItems * sizeof(int), &window));
        pid_t pid = getpid();
        ASSERT_OK(mc_broadcast(self.comm, &pid, &pid, sizeof pid, MC_UINT8, 1, nullptr));
        if (self.rank == 0) {
            ASSERT_OK(mc_put(window, values.data(), 1, MC_INT32, 1, 0, nullptr)); // connects
            self.stop(1);
            ASSERT_TRUE(eventually([&] { return is_stopped(pid); }));
            const uint64_t before = steps_so_far();
            mc_request *request = nullptr;
            const mc_call call = with_request(&request);
            for (int i = 0; i < kItems; i++) {
                mc_request_free(request);
                ASSERT_OK(mc_put(window, &values[i], 1, MC_INT32, 1, i, &call));
            }
            EXPECT_LT((steps_so_far() - before) / kItems, kMaxSteps);
            EXPECT_LT(steps_of_the_best_tick(self.comm), kMaxSteps);
            EXPECT_EQ(mc_request_test(request), MC_PENDING);
            mc_request_free(request);
            self.resume(1);
            EXPECT_OK(mc_signal(window, 1, nullptr));
        } else {
            ASSERT_OK(mc_wait_signal(window, 0, nullptr));
            EXPECT_EQ(exposed, values);
        }
        EXPECT_OK(mc_window_free(window));
    });
}

std::vector<char *> leave_holes(size_t count, size_t hole_bytes) {
    std::vector<char *> kept(count);
    std::vector<void *> freed(count);
    for (size_t i = 0; i < count; i++) {
        void *buffer = nullptr;
        EXPECT_OK(mc_mem_alloc(1, &buffer));
        kept[i] = static_cast<char *>(buffer);
        EXPECT_OK(mc_mem_alloc(hole_bytes, &freed[i]));
    }
    for (void *buffer : freed)
        EXPECT_OK(mc_mem_free(buffer));
    return kept;
}

TEST(Holes, TakeNoMappingsAndAreNotSearched) {
    in_own_process([] {
        const size_t before = mappings(), page = sysconf(_SC_PAGESIZE), count = 16 * MiB / page;
        const std::vector<char *> kept = leave_holes(count, page);
        for (size_t i = 0; i < count; i++) {
            void *too_long_for_them = nullptr;
            ASSERT_OK(mc_mem_alloc(2 * page, &too_long_for_them));
            ASSERT_OK(mc_mem_free(too_long_for_them));
        }
        EXPECT_LT(steps_so_far() / (5 * count), kMaxSteps);
        EXPECT_LT(mappings(), before + 50);

        for (char *buffer : kept)
            ASSERT_OK(mc_mem_private_on_fork(buffer));
        EXPECT_TRUE(exits_cleanly(fork_child([&] {
            EXPECT_LT(mappings(), before + 50);
            for (char *buffer : kept)
                *buffer = 1;
        })));
        for (const char *buffer : kept)
            ASSERT_EQ(*buffer, 0);
    });
}

// Each is left out of core dumps, which takes two mappings, until there are too many.
TEST(Holes, LargeOnesTakeABoundedNumberOfMappings) {
    in_own_process([] {
        setenv("MESHCOMMS_HUGE_PAGES", "off", 1);
        const size_t before = mappings();
        leave_holes(320, 2 * MiB);
        EXPECT_LT(mappings(), before + 560);
    });
}

} // namespace
} // namespace mctest
