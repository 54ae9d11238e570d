// What it costs to start many ranks, to make their children and to shrink them. All is counted.
#include "../harness/sandbox.h"
#include "../harness/trial.h"
#include "runner/system.h"

#include <meshcomms/transport.h>

#include <cmath>
#include <cstring>
#include <map>
#include <numeric>

#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace mctest {
namespace {

// The job's store, as one rank uses it. A value counts in full, as torch's stores send it, but only
// once, since how often a rank polls depends on its peers' speed.
class CountingStore {
public:
    explicit CountingStore(const Rank &self) : inner_(self.store()) {}

    const mc_store handle{sizeof(mc_store), this, set, get};
    std::function<void(const char *key)> after_set;

    size_t bytes() const {
        size_t sum = written_;
        for (const auto &[key, bytes] : read_)
            sum += bytes;
        return sum;
    }

private:
    static mc_status set(void *context, const char *key, const void *value, size_t bytes) {
        auto &self = *static_cast<CountingStore *>(context);
        self.written_ += bytes;
        const mc_status status = self.inner_->set(self.inner_->context, key, value, bytes);
        if (self.after_set)
            self.after_set(key);
        return status;
    }

    static mc_status get(void *context, const char *key, double timeout, void *value,
                         size_t capacity, size_t *bytes) {
        auto &self = *static_cast<CountingStore *>(context);
        const mc_status status =
            self.inner_->get(self.inner_->context, key, timeout, value, capacity, bytes);
        if (status == MC_OK)
            self.read_[key] = std::max(self.read_[key], *bytes);
        return status;
    }

    const mc_store *inner_;
    size_t written_ = 0;
    std::map<std::string, size_t> read_;
};

uint64_t counter(const std::string &wanted) {
    uint64_t value = 0;
    for (size_t i = 0; const char *name = rt_counter_at(i, &value); i++)
        if (name == wanted)
            return value;
    ADD_FAILURE() << "there is no counter " << wanted;
    return 0;
}

constexpr const char *kFallback = "reads them from the store";

struct Totals {
    std::atomic<size_t> store, network, local, busiest, fallbacks, connections;
};

void count_a_start(int hosts, int ranks_a_host, const Placement &placement) {
    const int size = hosts * ranks_a_host;
    const Shared<Totals> totals;
    Job job(size);
    job.placed(placement).set("MESHCOMMS_LOG", "info").unjoined().run([&](Rank &self) {
        Log log;
        CountingStore store(self);
        self.meet();
        const double start = now();
        ASSERT_OK(mc_comm_create(&store.handle, self.rank, size, nullptr, &self.comm));
        // A rank turns to the store only if its peers have kept it waiting for 2 s.
        const bool fell_back = !log.lines(kFallback).empty();
        EXPECT_TRUE(!fell_back || now() - start >= 2);
        totals->fallbacks += fell_back;
        if (!fell_back) {
            EXPECT_LE(store.bytes(), self.rank == 0 ? 2000U * size : 1500U);
        }
        self.meet();
        totals->store += store.bytes();
        totals->network += counter("tcp.sent_bytes");
        totals->local += counter("shm.sent_bytes");
        if (self.rank == 0)
            totals->busiest = counter("tcp.sent_bytes");
        self.meet();
        EXPECT_TRUE(usable(self.comm));
    });
    // The table of at most 400 bytes a rank enters each host once, beside a hello each way.
    const size_t table = 400 * size + 1000;
    EXPECT_LE(totals->network, (hosts - 1) * table);
    EXPECT_TRUE(totals->fallbacks > 0 || totals->network >= (hosts - 1) * 100U * size);
    EXPECT_LE(totals->busiest, std::ceil(std::log2(hosts)) * table);
    printf("%d hosts of %d: %zu bytes through the store, %zu between hosts (%zu from rank 0), %zu "
           "within them; %zu ranks read the table from the store\n",
           hosts, ranks_a_host, totals->store.load(), totals->network.load(),
           totals->busiest.load(), totals->local.load(), totals->fallbacks.load());
    fflush(stdout);
}

TEST(StartUp, MovesAConstantForEachRankThroughTheStore) {
    count_a_start(1, 32, Placement::on({0}));
    for (int size = 32; size <= (full_run() ? 128 : 64); size *= 2)
        count_a_start(size, 1, Placement::over("tcp"));
}

TEST(StartUp, SendsTheAddressesIntoEachHostOnce) {
    for (int hosts = 4; hosts <= (full_run() ? 16 : 4); hosts *= 2)
        Network::with(hosts, [&](const Network &network) {
            count_a_start(hosts, 8,
                          Placement::on(hosts_of_sizes(std::vector<int>(hosts, 8)), &network));
        });
}

// Rank 16 should relay the table to ranks 17 and 18, but stalls once it has given its own address.
TEST(StartUp, DoesNotDependOnTheRankThatRelays) {
    Job job(20);
    job.placed(Placement::over("tcp")).set("MESHCOMMS_LOG", "info").unjoined().run([](Rank &self) {
        Log log;
        CountingStore store(self);
        store.after_set = [&](const char *key) {
            if (strstr(key, "/1/card/16"))
                self.await(0, 2);
        };
        ASSERT_OK(mc_comm_create(&store.handle, self.rank, self.size, nullptr, &self.comm));
        if (self.rank == 17 || self.rank == 18) {
            EXPECT_EQ(log.lines(kFallback).size(), 1U);
            self.post(0);
        }
        EXPECT_TRUE(usable(self.comm));
    });
}

size_t settled_connections(Rank &self) {
    self.meet();
    const size_t count = tcp_connections();
    self.meet();
    return count;
}

void make_calls(mc_comm *comm) {
    for (int n = 0; n < 20; n++)
        ASSERT_TRUE(works(comm, Case(n % 2 ? Collective::all_reduce : Collective::all_to_all, 9)));
}

TEST(Children, AddNoConnectionAndNoMeasurement) {
    Job(6).placed(Placement::over("tcp")).set("MESHCOMMS_LOG", "info").run([](Rank &self) {
        Log log;
        make_calls(self.comm);
        for (int peer = 1; peer < self.size; peer++) {
            int in = 0, out = 0;
            const mc_message pair[] = {
                {MC_SEND, MC_INT32, &in, 1, (self.rank + peer) % 6, 0, nullptr},
                {MC_RECV, MC_INT32, &out, 1, (self.rank + 6 - peer) % 6, 0, nullptr}};
            ASSERT_OK(mc_batch(self.comm, pair, 2, nullptr));
        }
        ASSERT_EQ(log.lines("has measured").size(), 1U);
        const size_t before = settled_connections(self);
        const int same_parity[] = {self.rank % 2 + 4, self.rank % 2, self.rank % 2 + 2};
        mc_comm *children[2] = {};
        ASSERT_OK(mc_comm_split(self.comm, self.rank / 3, 0, nullptr, &children[0]));
        ASSERT_OK(mc_comm_create_group(self.comm, same_parity, 3, 0, nullptr, &children[1]));
        for (mc_comm *child : children)
            make_calls(child);
        EXPECT_LE(settled_connections(self), before);
        EXPECT_EQ(log.lines("has measured").size(), 1U);
        for (mc_comm *child : children)
            EXPECT_OK(mc_comm_destroy(child));
    });
}

// The leader and its first successors come late, which must not make every rank ask all of them.
TEST(Shrinking, OpensFewConnectionsThoughItsLeadersAreLate) {
    for (int size = 32; size <= (full_run() ? 128 : 32); size *= 2) {
        const Shared<Totals> totals;
        Job(size).placed(Placement::over("tcp")).run([&](Rank &self) {
            self.meet();
            if (self.rank == 0) {
                ASSERT_OK(mc_comm_abort(self.comm, nullptr));
            }
            ASSERT_TRUE(eventually([&] { return mc_comm_status(self.comm) != MC_OK; }));
            self.meet();
            sleep_for(self.rank < size / 2 ? 0.5 : 0);
            const mc_comm_options options = comm_options(nullptr, 3600);
            mc_comm *shrunk = nullptr;
            ASSERT_OK(mc_comm_shrink(self.comm, nullptr, 0, &options, &shrunk));
            // Passing the fault on takes 2 log n. Both ends may have connected at once.
            const size_t count = settled_connections(self);
            totals->connections += count;
            self.meet();
            EXPECT_TRUE(usable(shrunk));
            EXPECT_OK(mc_comm_destroy(shrunk));
        });
        EXPECT_LE(totals->connections / 2, size * (std::log2(size) + 2));
        printf("%d ranks: %zu connections\n", size, totals->connections / 2);
    }
}

// ---- Many ranks on one host ----

// Where it cannot, the library connects every pair of processes by sockets.
bool can_attach() {
    const long pidfd = syscall(SYS_pidfd_open, getppid(), 0);
    char self[16] = "";
    return pidfd >= 0 && close(static_cast<int>(pidfd)) == 0 &&
           readlink("/proc/self", self, sizeof self - 1) > 0 && self == std::to_string(getpid()) &&
           access(("/proc/" + std::to_string(getppid()) + "/fd/1").c_str(), F_OK) == 0;
}

Job on_one_host(int size) {
    return Job(size).placed(Placement::on({0}));
}

TEST(ManyRanks, NeedTwoDescriptorsForEachPeerAndFitFourInAll) {
    const int size = full_run() ? 128 : 48;
    on_one_host(size).unjoined().run([&](Rank &self) {
        const size_t before = open_descriptors();
        const rlimit limit = {4U * size, 4U * size};
        ASSERT_TRUE(!can_attach() || setrlimit(RLIMIT_NOFILE, &limit) == 0);
        ASSERT_OK(self.join());
        EXPECT_LE(open_descriptors() - before, (can_attach() ? 2U : 4U) * size + 16);
        self.meet();
        mc_comm *child = nullptr;
        ASSERT_OK(mc_comm_split(self.comm, 0, 0, nullptr, &child));
        EXPECT_TRUE(usable(child));
        EXPECT_OK(mc_comm_destroy(child));
    });
}

TEST(ManyRanks, ReadEachOthersBuffersFormGroupsAndOutliveADeath) {
    // With single copies off, ranks attach through /proc.
    for (const char *single_copy : {"auto", "off"})
        on_one_host(18).set("MESHCOMMS_SINGLE_COPY", single_copy).run([](Rank &self) {
            for (const Buffers buffers : {Buffers::library, Buffers::heap}) {
                Case spec(Collective::broadcast, 600011);
                spec.buffers = buffers;
                spec.completion = Completion::callback;
                ASSERT_TRUE(works(self.comm, spec));
            }
            std::vector<int> backwards(self.size);
            std::iota(backwards.rbegin(), backwards.rend(), 0);
            mc_comm *group = nullptr, *shrunk = nullptr;
            ASSERT_OK(
                mc_comm_create_group(self.comm, backwards.data(), self.size, 0, nullptr, &group));
            ASSERT_TRUE(usable(group));
            EXPECT_OK(mc_comm_destroy(group));
            self.meet();
            if (self.rank == 0)
                self.kill(0);
            EXPECT_TRUE(fails(mc_barrier(self.comm, nullptr), MC_PEER_FAILED));
            EXPECT_TRUE(blames({0}));
            ASSERT_OK(mc_comm_shrink(self.comm, nullptr, 0, nullptr, &shrunk));
            EXPECT_EQ(mc_size(shrunk), self.size - 1);
            EXPECT_TRUE(usable(shrunk));
            EXPECT_OK(mc_comm_destroy(shrunk));
        });
}

// Its process lives on, so only its control block shows that it has gone.
TEST(ManyRanks, NameOneThatFreesItsHandleInsteadOfJoining) {
    constexpr int kSize = 18, kQuitter = 5;
    struct Texts {
        char of[kSize][4096];
    };
    const Shared<Texts> texts;
    on_one_host(kSize).unjoined().run([&](Rank &self) {
        mc_handle *handle = nullptr;
        ASSERT_OK(mc_handle_create(&handle));
        snprintf(texts->of[self.rank], sizeof texts->of[0], "%s", mc_handle_text(handle));
        self.meet();
        const std::vector<const char *> list(std::begin(texts->of), std::end(texts->of));
        mc_comm *first = nullptr;
        ASSERT_OK(mc_comm_create_from_handles(handle, list.data(), kSize, 1, nullptr, &first));
        if (self.rank == kQuitter) {
            sleep_for(0.05);
            EXPECT_OK(mc_comm_destroy(std::exchange(first, nullptr)));
            mc_handle_free(std::exchange(handle, nullptr));
        } else {
            EXPECT_TRUE(fails(
                mc_comm_create_from_handles(handle, list.data(), kSize, 2, nullptr, &self.comm),
                MC_PEER_FAILED));
            EXPECT_TRUE(blames({kQuitter}));
        }
        self.meet();
        EXPECT_OK(mc_comm_destroy(first));
        mc_handle_free(handle);
    });
}

} // namespace
} // namespace mctest
