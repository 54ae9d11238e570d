// Jobs in which most ranks must look addresses up.
#include "../harness/sandbox.h"
#include "../harness/trial.h"
#include "runner/system.h"

#include <meshcomms/trace.h>

#include <algorithm>
#include <mutex>
#include <set>

#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace {

// The ids of the addresses that this process has sent in the clear, if it records them.
std::atomic<bool> is_recording;
std::mutex sent_lock;
std::set<std::string> sent_ids;

void record_ids(const std::string &bytes) {
    const std::lock_guard guard(sent_lock);
    for (size_t at = 0; (at = bytes.find(':', at + 1)) != std::string::npos;)
        if (at >= 16 && bytes.size() > at + 33 && bytes[at + 33] == ';')
            sent_ids.insert(bytes.substr(at - 16, 16));
}

} // namespace

// The tcp provider's two ways to send.
extern "C" ssize_t send(int fd, const void *data, size_t bytes, int flags) {
    if (is_recording)
        record_ids(std::string(static_cast<const char *>(data), bytes));
    return syscall(SYS_sendto, fd, data, bytes, flags, nullptr, 0);
}

extern "C" ssize_t sendmsg(int fd, const msghdr *message, int flags) {
    std::string bytes;
    for (size_t i = 0; is_recording && i < message->msg_iovlen; i++)
        bytes.append(static_cast<const char *>(message->msg_iov[i].iov_base),
                     message->msg_iov[i].iov_len);
    if (!bytes.empty())
        record_ids(bytes);
    return syscall(SYS_sendmsg, fd, message, flags);
}

namespace mctest {
namespace {

constexpr int kMaxSize = 16;

bool are_neighbours(int one, int other, int size) {
    const auto is_power_of_two = [](int distance) { return (distance & (distance - 1)) == 0; };
    return is_power_of_two((one + size - other) % size) ||
           is_power_of_two((other + size - one) % size);
}

// Who is who in a job, which differs from run to run.
struct Cast {
    bool is_replica[kMaxSize];
    pid_t pids[kMaxSize];
    int sender, receiver; // clients that know nothing of each other
    int far_replica;      // of another block than the sender's, and not rank 0

    bool is_pair(int rank) const { return rank == sender || rank == receiver; }
};

void choose_pair(Cast &cast, int size, int replicas) {
    for (int one = 0; one < size; one++)
        for (int other = 0; other < size; other++)
            if (!cast.is_replica[one] && !cast.is_replica[other] &&
                !are_neighbours(one, other, size)) {
                cast.sender = one;
                cast.receiver = other;
            }
    for (int rank = 1; rank < size; rank++)
        if (cast.is_replica[rank] && rank * replicas / size != cast.sender * replicas / size)
            cast.far_replica = rank;
}

// Nothing has been sent when the body starts.
void run_with_replicas(Job job, int replicas,
                       const std::function<void(Rank &, const Cast &, Log &)> &body) {
    const Shared<Cast> cast;
    job.set("MESHCOMMS_ADDRESS_REPLICAS", std::to_string(replicas)).set("MESHCOMMS_LOG", "info");
    job.unjoined().run([&](Rank &self) {
        Log log;
        ASSERT_OK(self.join());
        cast->is_replica[self.rank] = !log.lines("holds all addresses").empty();
        cast->pids[self.rank] = getpid();
        self.meet();
        if (self.rank == 0) {
            ASSERT_EQ(std::count(cast->is_replica, cast->is_replica + self.size, true), replicas);
            choose_pair(*cast, self.size, replicas);
        }
        self.meet();
        body(self, *cast, log);
    });
}

Job over_tcp(int size = 12) {
    return Job(size).placed(Placement::over("tcp"));
}

// The receiver looks nothing up, since it waits for the sender to have sent.
void pass_a_message(Rank &self, const Cast &cast) {
    constexpr int kSent = 15;
    int value = 4711;
    if (self.rank == cast.sender) {
        ASSERT_OK(mc_send(self.comm, &value, 1, MC_INT32, cast.receiver, 0, nullptr));
        self.post(kSent);
        return;
    }
    self.await(kSent);
    value = 0;
    ASSERT_OK(mc_recv(self.comm, &value, 1, MC_INT32, cast.sender, 0, nullptr, nullptr));
    EXPECT_EQ(value, 4711);
}

// Waits until the ranks that `which` selects are in that state.
void await_ranks(const Rank &self, const Cast &cast, bool (*state)(pid_t),
                 const std::function<bool(int)> &which) {
    for (int rank = 0; rank < self.size; rank++)
        ASSERT_TRUE(!which(rank) || eventually([&] { return state(cast.pids[rank]); }));
}

TEST(Directory, StrangersMeetWhileAllButOneOtherRankAreStoppedOrDead) {
    for (const bool kills : {false, true})
        run_with_replicas(over_tcp(), 3, [&](Rank &self, const Cast &cast, Log &) {
            const auto is_victim = [&](int rank) {
                return !cast.is_pair(rank) && rank != cast.far_replica;
            };
            for (int rank = 0; self.rank == cast.sender && rank < self.size; rank++)
                if (is_victim(rank))
                    kills ? self.kill(rank) : self.stop(rank);
            if (self.rank == cast.sender)
                await_ranks(self, cast, kills ? has_ended : is_stopped, is_victim);
            if (cast.is_pair(self.rank)) {
                pass_a_message(self, cast);
                self.post(0);
            }
            self.await(0, 2);
            for (int rank = 0; self.rank == cast.sender && !kills && rank < self.size; rank++)
                if (is_victim(rank))
                    self.resume(rank);
        });
}

TEST(Directory, StrangersMeetAndFormAGroupAfterAllOthersHaveLeft) {
    for (const bool destroys : {true, false})
        run_with_replicas(over_tcp().unless_stalled(), 3, [&](Rank &self, const Cast &cast, Log &) {
            if (!cast.is_pair(self.rank) && !destroys)
                self.return_from_main(0);
            if (!cast.is_pair(self.rank))
                return;
            await_ranks(self, cast, has_ended, [&](int rank) { return !cast.is_pair(rank); });
            pass_a_message(self, cast);
            const int pair[] = {cast.receiver, cast.sender};
            mc_comm *group = nullptr;
            ASSERT_OK(mc_comm_create_group(self.comm, pair, 2, 0, nullptr, &group));
            EXPECT_TRUE(usable(group));
            EXPECT_OK(mc_comm_destroy(group));
        });
}

TEST(Directory, AReplicaHandsNothingToClientsThatHaveLeft) {
    run_with_replicas(over_tcp().unless_stalled(true, "hands"), 3,
                      [](Rank &self, const Cast &cast, Log &log) {
                          if (!cast.is_replica[self.rank])
                              self.leave();
                          self.meet();
                          self.leave();
                          EXPECT_EQ(log.lines("hands its addresses").size(), 0U);
                      });
}

TEST(Directory, CallsSayWhyTheyFailOnceEveryReplicaIsDead) {
    run_with_replicas(over_tcp(), 3, [](Rank &self, const Cast &cast, Log &) {
        if (cast.is_replica[self.rank])
            self.exit();
        if (self.rank != cast.sender)
            return self.await(0);
        await_ranks(self, cast, has_ended, [&](int rank) { return cast.is_replica[rank]; });
        const int pair[] = {cast.sender, cast.receiver};
        mc_comm *group = nullptr;
        EXPECT_TRUE(fails(mc_comm_create_group(self.comm, pair, 2, 0, nullptr, &group),
                          MC_PEER_FAILED, {"MESHCOMMS_ADDRESS_REPLICAS"}));
        EXPECT_TRUE(fails(mc_send(self.comm, pair, 1, MC_INT32, cast.receiver, 0, nullptr),
                          MC_PEER_FAILED, {"MESHCOMMS_ADDRESS_REPLICAS"}));
        EXPECT_TRUE(blames({cast.receiver}));
        self.post(0);
    });
}

void shrink_without(Rank &self, const std::function<bool(int)> &is_victim) {
    if (is_victim(self.rank))
        self.exit();
    std::vector<int> survivors;
    for (int rank = 0; rank < self.size; rank++)
        if (!is_victim(rank))
            survivors.push_back(rank);
    mc_comm *shrunk = nullptr;
    ASSERT_OK(mc_comm_shrink(self.comm, nullptr, 0, nullptr, &shrunk));
    self.leave();
    self.comm = shrunk;
    ASSERT_EQ(mc_size(shrunk), survivors.size());
    EXPECT_EQ(survivors[mc_rank(shrunk)], self.rank);
    EXPECT_TRUE(works(shrunk, Case(Collective::all_to_all, 9)));
}

TEST(Directory, AShrinkKeepsARankWhoseNeighboursAllDiedAtTheStart) {
    run_with_replicas(over_tcp(16), 8, [](Rank &self, const Cast &cast, Log &) {
        shrink_without(self, [&](int rank) {
            return rank != cast.sender && are_neighbours(rank, cast.sender, self.size);
        });
    });
}

TEST(Directory, AShrinkNeedsOnlyOneReplicaAndNotRankZero) {
    for (const Job &job : {over_tcp(), Job(12).placed(Placement::on({0, 1, 2, 1}))})
        run_with_replicas(job, 3, [](Rank &self, const Cast &cast, Log &) {
            shrink_without(self, [&](int rank) {
                return rank != cast.far_replica && (cast.is_replica[rank] || rank == 1);
            });
        });
}

TEST(Directory, AStoppedReplicaIsNamedAlone) {
    run_with_replicas(over_tcp().unless_stalled(), 3, [](Rank &self, const Cast &cast, Log &) {
        if (self.rank == cast.far_replica) {
            self.stop(self.rank);
            return self.await(0, self.size - 1);
        }
        await_ranks(self, cast, is_stopped, [&](int rank) { return rank == cast.far_replica; });
        const mc_call call = blocking(self.rank == cast.sender ? 1 : 0);
        EXPECT_TRUE(fails(mc_barrier(self.comm, &call), MC_TIMEOUT));
        EXPECT_TRUE(blames({cast.far_replica}));
        self.post(0);
        self.await(0, self.size - 1);
        if (self.rank == cast.sender)
            self.resume(cast.far_replica);
    });
}

TEST(Directory, AWindowReachesAStranger) {
    run_with_replicas(over_tcp(16), 2, [](Rank &self, const Cast &, Log &) {
        std::vector<int> exposed(self.size, -1);
        mc_window *window = nullptr;
        ASSERT_OK(mc_window_create(self.comm, exposed.data(), self.size * sizeof(int), &window));
        for (int peer = 0; peer < self.size; peer++)
            ASSERT_OK(mc_put(window, &self.rank, 1, MC_INT32, peer, self.rank, nullptr));
        ASSERT_OK(mc_window_free(window));
        for (int rank = 0; rank < self.size; rank++)
            EXPECT_EQ(exposed[rank], rank);
    });
}

TEST(Directory, ChildrenOfAnyShapeOutliveTheirParent) {
    using Choice = std::pair<int, int>; // a color and a key
    const std::function<Choice(int)> shapes[] = {
        [](int rank) { return Choice(rank % 2, -rank); },
        [](int rank) { return Choice(rank < 3 ? MC_NO_COLOR : 7, rank % 3); },
        [](int rank) { return Choice(rank == 5, rank * rank % 7); }};
    for (const Job &job : {over_tcp(), Job(12).placed(Placement::on({0, 1, 2, 3, 4, 5, 6, 0}))})
        run_with_replicas(job, 2, [&](Rank &self, const Cast &, Log &) {
            std::vector<mc_comm *> children;
            static int all_gathers;
            mc_hooks hooks = {};
            hooks.size = sizeof hooks;
            hooks.before = [](void *, const mc_event *event) {
                all_gathers += std::string(event->function) == "split";
            };
            uint64_t id;
            ASSERT_OK(mc_comm_add_hooks(self.comm, &hooks, &id));
            for (const auto &shape : shapes) {
                const auto [color, key] = shape(self.rank);
                mc_comm *child = nullptr, *group = nullptr;
                ASSERT_OK(mc_comm_split(self.comm, color, key, nullptr, &child));
                EXPECT_EQ(all_gathers, &shape == &shapes[2]) << "only that is no slice of a mesh";
                ASSERT_EQ(child == nullptr, color == MC_NO_COLOR);
                if (!child)
                    continue;
                std::vector<int> members;
                for (int rank = 0; rank < self.size; rank++)
                    if (shape(rank).first == color)
                        members.push_back(rank);
                std::stable_sort(members.begin(), members.end(),
                                 [&](int one, int other) { return shape(one) < shape(other); });
                ASSERT_EQ(mc_size(child), members.size());
                for (int rank = 0; rank < mc_size(child); rank++)
                    EXPECT_EQ(mc_parent_rank(child, rank), members[rank]);
                ASSERT_OK(mc_comm_create_group(self.comm, members.data(), mc_size(child), 0,
                                               nullptr, &group));
                children.insert(children.end(), {child, group});
            }
            self.leave();
            for (mc_comm *child : children) {
                EXPECT_TRUE(works(child, Case(Collective::all_to_all, 9)));
                EXPECT_OK(mc_comm_destroy(child));
            }
        });
}

// Rank 0 answers a lookup, and then hands its table over.
TEST(Directory, WithAJobSecretNoRankSendsAnothersAddressInTheClear) {
    for (const std::string secret : {"", "swordfish"})
        run_with_replicas(over_tcp(8).set("MESHCOMMS_JOB_SECRET", secret), 1,
                          [&](Rank &self, const Cast &cast, Log &) {
                              is_recording = true;
                              self.meet();
                              if (cast.is_pair(self.rank))
                                  pass_a_message(self, cast);
                              self.meet();
                              if (self.rank == 0)
                                  self.leave();
                              self.meet();
                              const std::lock_guard guard(sent_lock);
                              if (self.rank == 0) {
                                  EXPECT_EQ(sent_ids.size() > 1, secret.empty());
                              }
                          });
}

} // namespace
} // namespace mctest
