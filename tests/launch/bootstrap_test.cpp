// The bootstrap's protocol, among threads, over stores that behave as differently as they may.
#include <meshcomms/comms.h>
#include <rt/base.h>

extern "C" {
#include "api/bootstrap/records.h"
}

#include <gmock/gmock.h>

#include <atomic>
#include <condition_variable>
#include <cstring>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <thread>

namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class MemoryStore {
public:
    explicit MemoryStore(bool waits) : waits_(waits) {}

    const mc_store handle{sizeof(mc_store), this, set, get};
    std::atomic<long> calls{0};
    std::atomic<bool> closed{false};

    bool holds(const std::string &text) {
        const std::lock_guard guard(lock_);
        return std::any_of(slots_.begin(), slots_.end(), [&](const auto &slot) {
            return slot.second.value && slot.second.value->find(text) != std::string::npos;
        });
    }

private:
    static mc_status set(void *context, const char *key, const void *value, size_t bytes) {
        auto &self = *static_cast<MemoryStore *>(context);
        self.calls++;
        if (self.closed)
            return MC_SYSTEM_ERROR;
        const std::lock_guard guard(self.lock_);
        Slot &slot = self.slots_[key];
        slot.value = std::string(static_cast<const char *>(value), bytes);
        slot.filled.notify_all();
        return MC_OK;
    }

    static mc_status get(void *context, const char *key, double timeout, void *value,
                         size_t capacity, size_t *bytes) {
        auto &self = *static_cast<MemoryStore *>(context);
        self.calls++;
        std::unique_lock guard(self.lock_);
        Slot &slot = self.slots_[key];
        if (self.waits_ && timeout > 0)
            slot.filled.wait_for(guard, std::chrono::duration<double>(timeout),
                                 [&] { return slot.value.has_value(); });
        if (self.closed)
            return MC_SYSTEM_ERROR;
        if (!slot.value)
            return MC_TIMEOUT;
        *bytes = slot.value->size();
        slot.value->copy(static_cast<char *>(value), capacity);
        return MC_OK;
    }

    struct Slot {
        std::optional<std::string> value;
        std::condition_variable filled;
    };
    bool waits_;
    std::mutex lock_;
    std::map<std::string, Slot> slots_;
};

void on_threads(int count, const std::function<void(int)> &body) {
    std::vector<std::thread> threads(count);
    for (int index = 0; index < count; index++)
        threads[index] = std::thread(body, index);
    for (std::thread &thread : threads)
        thread.join();
}

std::vector<int> culprits() {
    std::vector<int> ranks(mc_last_culprits(nullptr, 0));
    mc_last_culprits(ranks.data(), ranks.size());
    return ranks;
}

// Ranks 0 and 1 have the shortest and the longest.
std::string card_of(int rank, int seed) {
    std::string info(rank == 1 ? MC_MAX_PEER_INFO_BYTES : rank % 50, ' ');
    for (size_t at = 0; at < info.size(); at++)
        info[at] = static_cast<char>(seed * 31 + rank * 7 + at);
    return info;
}

// Each rank gets the next one's peer info as its reply. Odd ranks get rank 1's as their table.
mc_status share_one(void *, const mc_peer_infos *infos, mc_shared_table *tables) {
    const size_t bytes = infos->offsets[2] - infos->offsets[1];
    tables[1] = {static_cast<char *>(malloc(bytes)), bytes};
    memcpy(tables[1].data, infos->data + infos->offsets[1], bytes);
    return MC_OK;
}

void pass_next(void *size, const mc_peer_infos *infos, int rank, mc_reply *reply) {
    const size_t *offsets = infos->offsets + (rank + 1) % *static_cast<int *>(size);
    reply->table = rank % 2;
    reply->bytes = offsets[1] - offsets[0];
    memcpy(reply->body, infos->data + offsets[0], reply->bytes);
}

// Returns the round's status, having checked what it has brought.
mc_status exchange(mc_bootstrap &bootstrap, int seed = 0, mc_status own = MC_OK) {
    const std::string info = card_of(bootstrap.rank, seed);
    mc_delivery delivery = {&bootstrap.size, share_one, pass_next};
    if (bootstrap.size == 1)
        delivery.decide = [](void *, const mc_peer_infos *, mc_shared_table *) { return MC_OK; };
    const auto reply = std::make_unique<mc_reply>();
    mc_shared_table table;
    const mc_status status = mc_bootstrap_round(&bootstrap, own, info.data(), info.size(),
                                                &delivery, reply.get(), &table);
    EXPECT_EQ(std::string(reply->body, reply->bytes),
              status == MC_OK ? card_of((bootstrap.rank + 1) % bootstrap.size, seed) : "");
    EXPECT_EQ(std::string(table.data, table.data + table.bytes),
              status == MC_OK && bootstrap.rank % 2 ? card_of(1, seed) : "");
    free(table.data);
    return status;
}

class Bootstrap : public testing::TestWithParam<bool> {
protected:
    mc_bootstrap bootstrap_for(int rank, int size, double timeout = 60) {
        return {&store.handle, "world", rank, size, timeout, rt_deadline(timeout), nullptr, 0, 0};
    }

    mc_status meet(int rank, int size, double timeout = 60) {
        mc_bootstrap bootstrap = bootstrap_for(rank, size, timeout);
        return exchange(bootstrap);
    }

    MemoryStore store{GetParam()};
};

INSTANTIATE_TEST_SUITE_P(, Bootstrap, testing::Bool(),
                         [](const auto &info) { return info.param ? "GetWaits" : "GetReturns"; });

TEST_P(Bootstrap, OneRankLeavesTheStoreAlone) {
    EXPECT_EQ(meet(0, 1), MC_OK);
    EXPECT_EQ(store.calls, 0);
}

TEST_P(Bootstrap, RepeatsUnderOneNameWithFreshPeerInfosAndEpochs) {
    constexpr int size = 4;
    std::vector<uint64_t> epochs[size];
    on_threads(size, [&](int rank) {
        for (int turn = 0; turn < 100; turn++) {
            mc_bootstrap bootstrap = bootstrap_for(rank, size);
            for (int round = 0; round <= turn % 3; round++)
                ASSERT_EQ(exchange(bootstrap, 3 * turn + round), MC_OK) << mc_last_error();
            epochs[rank].push_back(bootstrap.epoch);
        }
    });
    EXPECT_THAT(epochs, testing::Each(epochs[0]));
    EXPECT_EQ(std::set(epochs[0].begin(), epochs[0].end()).size(), 100U);
}

TEST_P(Bootstrap, TheStoreMayCloseAsSoonAsRankZeroReturns) {
    for (const mc_status failure : {MC_OK, MC_OUT_OF_MEMORY}) {
        store.closed = false;
        on_threads(8, [&](int rank) {
            mc_bootstrap bootstrap = bootstrap_for(rank, 8);
            EXPECT_EQ(exchange(bootstrap, 0, rank == 0 ? failure : MC_OK), failure);
            if (rank == 0)
                store.closed = true;
        });
    }
}

TEST_P(Bootstrap, AFailureReachesEveryRankEvenOneThatComesLater) {
    for (const int failing : {0, 1})
        on_threads(3, [&](int rank) {
            std::this_thread::sleep_for(std::chrono::milliseconds(rank == 2 ? 50 : 0));
            mc_bootstrap bootstrap = bootstrap_for(rank, 3);
            const mc_status own = rank == failing ? mc_fail(MC_NOT_SUPPORTED, "no luck") : MC_OK;
            EXPECT_EQ(exchange(bootstrap, 0, own), MC_NOT_SUPPORTED);
            EXPECT_THAT(mc_last_error(), HasSubstr("failed: no luck"));
            EXPECT_THAT(culprits(), ElementsAre(failing));
        });
}

TEST_P(Bootstrap, ARankThatMissesALaterRoundIsNamed) {
    on_threads(3, [&](int rank) {
        mc_bootstrap bootstrap = bootstrap_for(rank, 3);
        ASSERT_EQ(exchange(bootstrap), MC_OK);
        if (rank == 1)
            return;
        bootstrap.deadline = rt_deadline(rank == 2 ? 0.2 : 60);
        EXPECT_EQ(exchange(bootstrap), MC_TIMEOUT);
        EXPECT_THAT(culprits(), ElementsAre(1));
    });
}

TEST_P(Bootstrap, AnEpochThatNobodyKeepsIsPassedOver) {
    const mc_epoch_record stale{MC_WIRE_VERSION + 1, 9, 42};
    store.handle.set(&store, "meshcomms/world/invitation", &stale, sizeof stale);
    EXPECT_EQ(meet(1, 2, 0.05), MC_TIMEOUT);
    EXPECT_THAT(mc_last_error(), HasSubstr("wire version"));
    on_threads(2, [&](int rank) {
        std::this_thread::sleep_for(std::chrono::milliseconds(rank == 0 ? 20 : 0));
        EXPECT_EQ(meet(rank, 2), MC_OK) << mc_last_error();
    });
}

TEST_P(Bootstrap, RanksOfTwoVersionsBothSaySo) {
    // Rank 1 reads the epoch record as if another release had written it.
    mc_store altered = store.handle;
    altered.get = [](void *context, const char *key, double timeout, void *value, size_t capacity,
                     size_t *bytes) {
        const mc_status status = static_cast<MemoryStore *>(context)->handle.get(
            context, key, timeout, value, capacity, bytes);
        if (status == MC_OK && strstr(key, "invitation") && capacity == sizeof(mc_epoch_record))
            static_cast<mc_epoch_record *>(value)->version = 77;
        return status;
    };
    on_threads(2, [&](int rank) {
        mc_bootstrap bootstrap = bootstrap_for(rank, 2);
        bootstrap.store = rank == 1 ? &altered : bootstrap.store;
        EXPECT_EQ(exchange(bootstrap), MC_MISMATCH);
        EXPECT_THAT(mc_last_error(), HasSubstr("rank 0 has wire version 77"));
    });
}

TEST_P(Bootstrap, OutlastsAStoreThatIsOutOfReachForAMoment) {
    mc_store fitful = store.handle;
    fitful.set = [](void *context, const char *key, const void *value, size_t bytes) {
        thread_local bool fails = false;
        fails = !fails && !strstr(key, "receipt");
        return fails ? MC_TIMEOUT
                     : static_cast<MemoryStore *>(context)->handle.set(context, key, value, bytes);
    };
    on_threads(2, [&](int rank) {
        mc_bootstrap bootstrap = bootstrap_for(rank, 2);
        bootstrap.store = &fitful;
        EXPECT_EQ(exchange(bootstrap), MC_OK) << mc_last_error();
    });
}

TEST_P(Bootstrap, TwoRankZerosBothSaySo) {
    on_threads(2, [&](int) {
        EXPECT_EQ(meet(0, 2), MC_MISMATCH);
        EXPECT_THAT(mc_last_error(), HasSubstr("rank 0 is a duplicate"));
    });
}

TEST_P(Bootstrap, ARankClaimedTwiceFailsEveryRankThoughItsFirstClaimantHasLeft) {
    // The first rank 1 leaves as soon as its peer info is in the store.
    mc_store fleeting = store.handle;
    fleeting.set = [](void *context, const char *key, const void *value, size_t bytes) {
        static_cast<MemoryStore *>(context)->handle.set(context, key, value, bytes);
        return MC_ABORTED;
    };
    std::thread leader([&] { EXPECT_EQ(meet(0, 3), MC_MISMATCH); });
    mc_bootstrap first = bootstrap_for(1, 3);
    first.store = &fleeting;
    EXPECT_EQ(exchange(first), MC_ABORTED);
    EXPECT_EQ(meet(1, 3, 5), MC_MISMATCH);
    EXPECT_THAT(mc_last_error(), HasSubstr("rank 1 is a duplicate"));
    EXPECT_EQ(meet(2, 3, 5), MC_MISMATCH);
    EXPECT_THAT(culprits(), ElementsAre(1));
    leader.join();
}

TEST_P(Bootstrap, WithASecretTheStoreHoldsNoPeerInfoInTheClear) {
    for (const char *secret : {"swordfish", ""}) {
        on_threads(3, [&](int rank) {
            mc_bootstrap bootstrap = bootstrap_for(rank, 3);
            bootstrap.secret = secret;
            for (int round = 0; round < 2; round++)
                EXPECT_EQ(exchange(bootstrap), MC_OK) << mc_last_error();
        });
        for (const size_t at : {0, 1000, MC_MAX_PEER_INFO_BYTES - 16})
            EXPECT_EQ(store.holds(card_of(1, 0).substr(at, 16)), !secret[0]);
    }
}

TEST_P(Bootstrap, ALaterRoundLeavesNoPeerInfoInTheStore) {
    on_threads(3, [&](int rank) {
        mc_bootstrap bootstrap = bootstrap_for(rank, 3);
        for (const int round : {0, 1})
            EXPECT_EQ(exchange(bootstrap, round), MC_OK) << mc_last_error();
    });
    EXPECT_TRUE(store.holds(card_of(1, 0)));
    EXPECT_FALSE(store.holds(card_of(1, 1)));
}

TEST_P(Bootstrap, ARankWithAnotherSecretIsNamedToAll) {
    const char *const pairs[][2] = {{"swordfish", "marlin"}, {"swordfish", ""}, {"", "marlin"}};
    for (const auto &secrets : pairs)
        on_threads(3, [&](int rank) {
            mc_bootstrap bootstrap = bootstrap_for(rank, 3);
            bootstrap.secret = secrets[rank == 2 ? 1 : 0];
            EXPECT_EQ(exchange(bootstrap), MC_MISMATCH);
            EXPECT_THAT(mc_last_error(), HasSubstr("MESHCOMMS_JOB_SECRET"));
            EXPECT_THAT(culprits(), ElementsAre(2));
        });
}

TEST_P(Bootstrap, AThousandRanksAskTheStoreAtABoundedRate) {
    constexpr int size = 1000;
    const int64_t began = rt_now();
    on_threads(size, [&](int rank) {
        std::this_thread::sleep_for(std::chrono::milliseconds(rank == size / 2 ? 500 : 0));
        EXPECT_EQ(meet(rank, size), MC_OK) << mc_last_error();
    });
    const double seconds = static_cast<double>(rt_now() - began) / 1e9;
    EXPECT_LT(store.calls, 30 * size + 150000 * seconds);
}

} // namespace
