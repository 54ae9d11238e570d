// What it costs to start many ranks, to make their children and to shrink them. All is counted.
#include "../harness/sandbox.h"
#include "../harness/trial.h"
#include "runner/system.h"

#include <meshcomms/transport.h>

#include <cmath>
#include <cstring>
#include <map>
#include <numeric>
#include <set>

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
        return self.inner_->set(self.inner_->context, key, value, bytes);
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

struct Totals {
    std::atomic<size_t> store, connections;
};

constexpr int kUsualReplicas = 32;

void count_a_start(int hosts, int ranks_a_host, int replicas, const Placement &placement) {
    const int size = hosts * ranks_a_host;
    const Shared<Totals> totals;
    Job job(size);
    if (replicas != kUsualReplicas)
        job.set("MESHCOMMS_ADDRESS_REPLICAS", std::to_string(replicas));
    job.placed(placement).unjoined().run([&](Rank &self) {
        CountingStore store(self);
        ASSERT_OK(mc_comm_create(&store.handle, self.rank, size, nullptr, &self.comm));
        EXPECT_EQ(hosts_of(self.comm), placement.hosts_of_ranks(size, 1));
        totals->store += store.bytes();
        self.meet();
        EXPECT_EQ(counter("tcp.sent_bytes") + counter("shm.sent_bytes"), 0U);
        self.meet();
        EXPECT_TRUE(usable(self.comm));
    });
    // Replicas read all addresses, and the others theirs. Neighbours' are written, and then read.
    const double addresses = hosts == 1 ? 0 : 2 * replicas + 4 * std::log2(size);
    EXPECT_LE(totals->store, size * (2000 + 150 * addresses));
    printf("%d hosts of %d, %d replicas: %zu bytes through the store\n", hosts, ranks_a_host,
           replicas, totals->store.load());
    fflush(stdout);
}

// With two replicas, even 64 ranks would exceed the bound if each got every address.
TEST(StartUp, GivesEachRankFewAddresses) {
    count_a_start(1, 32, kUsualReplicas, Placement::on({0}));
    count_a_start(64, 1, 2, Placement::over("tcp"));
    for (int size = 32; full_run() && size <= 128; size *= 2)
        for (const int replicas : std::set{8, kUsualReplicas, size})
            count_a_start(size, 1, replicas, Placement::over("tcp"));
}

TEST(StartUp, GivesEachRankFewAddressesOnHostsOfEight) {
    for (int hosts = 4; hosts <= (full_run() ? 16 : 4); hosts *= 2)
        Network::with(hosts, [&](const Network &network) {
            count_a_start(hosts, 8, full_run() ? kUsualReplicas : 2,
                          Placement::on(hosts_of_sizes(std::vector<int>(hosts, 8)), &network));
        });
}

// Flips the lowest bit of one byte in the values whose keys have that part.
struct Damage {
    std::string key_part;
    size_t byte;
    const mc_store *inner = nullptr;

    static mc_status set(void *context, const char *key, const void *value, size_t bytes) {
        const mc_store *store = static_cast<Damage *>(context)->inner;
        return store->set(store->context, key, value, bytes);
    }

    static mc_status get(void *context, const char *key, double timeout, void *value,
                         size_t capacity, size_t *bytes) {
        const auto &self = *static_cast<Damage *>(context);
        const mc_status status =
            self.inner->get(self.inner->context, key, timeout, value, capacity, bytes);
        if (status == MC_OK && strstr(key, self.key_part.c_str()) &&
            self.byte < std::min(capacity, *bytes))
            static_cast<char *>(value)[self.byte] ^= 1;
        return status;
    }
};

TEST(StartUp, RefusesAPlaceThatTheStoreHasDamaged) {
    constexpr size_t kSecondHost = 2, kLeadersTop = 35, kMembersMiddle = 37;
    for (Damage damage : {Damage{"/0/table/0", kSecondHost}, Damage{"/0/reply/1", kLeadersTop},
                          Damage{"/0/reply/1", kMembersMiddle}, Damage{"/1/reply/1", kLeadersTop}})
        Job(2).placed(Placement::over("tcp")).unjoined().run([&](Rank &self) {
            damage.inner = self.store();
            const mc_store store{sizeof store, &damage, Damage::set, Damage::get};
            const mc_status status = mc_comm_create(&store, self.rank, 2, nullptr, &self.comm);
            if (self.rank == 1 || damage.key_part[1] == '0') {
                EXPECT_TRUE(fails(status, MC_SYSTEM_ERROR, {"the store has damaged"}));
            }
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
