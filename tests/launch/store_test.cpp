// The built-in store as a caller sees it, and the variables that it refuses. No network is used.
#include <meshcomms/launcher.h>

#include "runner/command.h"
#include <rt/hmac.h>

extern "C" {
#include "leaves/store/launcher.h"
}

#include <gmock/gmock.h>

#include <unistd.h>

#include <cmath>
#include <csignal>
#include <numeric>
#include <thread>

namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::StartsWith;

TEST(Environment, ABadOneIsNamedAtOnce) {
    const Words plain = {"RANK=0", "WORLD_SIZE=4"};
    const Words open_mpi = {"OMPI_COMM_WORLD_RANK=0", "OMPI_COMM_WORLD_SIZE=4", "PMIX_NAMESPACE=7"};
    const Words slurm = {"SLURM_PROCID=0", "SLURM_STEP_NUM_TASKS=4", "SLURM_STEP_NUM_NODES=2"};
    const struct {
        Words base, more;
        const char *named;
    } rows[] = {
        {plain, {}, "neither MESHCOMMS_JOB_ID nor MASTER_PORT"},
        {plain, {"WORLD_SIZE=16385"}, "WORLD_SIZE is \"16385\""},
        {plain, {"LOCAL_WORLD_SIZE=5"}, "LOCAL_WORLD_SIZE is \"5\""},
        {plain, {"LOCAL_WORLD_SIZE=2"}, "MASTER_ADDR is not set"},
        {plain, {"MASTER_ADDR=localhost", "MASTER_PORT=65536"}, "MASTER_PORT is \"65536\""},
        {plain, {"MASTER_ADDR=localhost:29500"}, "without a port"},
        {plain, {"MESHCOMMS_STORE_PORT=http"}, "MESHCOMMS_STORE_PORT is \"http\""},
        {open_mpi, {"OMPI_COMM_WORLD_RANK=4"}, "OMPI_COMM_WORLD_RANK is \"4\""},
        {open_mpi, {"OMPI_COMM_WORLD_LOCAL_SIZE=2"}, "MASTER_ADDR is not set"},
        {open_mpi, {"WORLD_SIZE=2"}, "WORLD_SIZE is 2, but OMPI_COMM_WORLD_SIZE is 4"},
        {{"PMI_SIZE=4"}, {}, "PMI_RANK is not"},
        {{"PMI_SIZE=4", "PMI_RANK=0"}, {"MPI_LOCALNRANKS=1"}, "MASTER_ADDR is not set"},
        {slurm, {"MASTER_ADDR=127.0.0.1"}, "spans hosts, but MASTER_ADDR is \"127.0.0.1\""},
        {slurm, {"SLURM_STEP_NODELIST=node[1"}, "SLURM_STEP_NODELIST is"},
        {{"PALS_RANKID=1", "PMIX_RANK=1"}, {}, "set WORLD_SIZE"},
        {{"PALS_RANKID=0", "PMIX_RANK=0"}, {}, "set WORLD_SIZE"},
        {{"PMIX_RANK=0"}, {}, "set WORLD_SIZE"},
        {{"PMI_RANK=0"}, {}, "set WORLD_SIZE"},
        {{"JOB_COMPLETION_INDEX=0"}, {}, "set WORLD_SIZE"},
        {{"SLURM_PROCID=1"}, {}, "set WORLD_SIZE"},
        {{"FLUX_TASK_RANK=1", "FLUX_JOB_SIZE=2"}, {}, "nor FLUX_JOB_ID"},
        {{"FLUX_TASK_RANK=1", "FLUX_JOB_SIZE=2"}, {"FLUX_JOB_NNODES=2"}, "MASTER_ADDR is not set"},
        {{"JOB_COMPLETION_INDEX=1", "WORLD_SIZE=2"}, {}, "MASTER_ADDR is not set"},
        {{"PMIX_RANK=1", "WORLD_SIZE=2"}, {}, "set MASTER_ADDR"},
        {{"TORCHCOMM_RANK=1"}, {}, "TORCHCOMM_RANK is set, but"},
        {plain, {"TORCHCOMM_RANK=0", "TORCHCOMM_SIZE=1"}, "SIZE is 1, but WORLD_SIZE is 4"},
        {open_mpi, {"TORCHCOMM_RANK=0", "TORCHCOMM_SIZE=1"}, "TORCHCOMM_SIZE is 1, but OMPI"},
        {{"RANK=0", "WORLD_SIZE=1"}, {"JOB_COMPLETION_INDEX=3"}, "but JOB_COMPLETION_INDEX is 3"},
        {{"WORLD_SIZE=1"}, {"PALS_RANKID=0", "PALS_LOCAL_SIZE=4"}, "but PALS_LOCAL_SIZE is 4"},
        {{"SLURM_PROCID=0", "SLURM_STEP_NUM_TASKS=1"}, {"PMIX_RANK=2"}, "but PMIX_RANK is 2"},
        {slurm, {"SLURM_STEP_NODELIST=n[1-2]", "SLURMD_NODENAME=n2"}, "rank 0 is not on n1"},
        {slurm, {"SLURM_STEP_NODELIST=n[1-2]", "SLURM_NODEID=1"}, "rank 0 is not on n1"},
        {slurm,
         {"SLURM_STEP_NODELIST=n[1-2]", "SLURM_PROCID=1", "SLURM_NODEID=0", "SLURM_GTIDS=1,2"},
         "rank 0 is not on n1"},
        {slurm,
         {"SLURM_STEP_NODELIST=n[1-3]", "SLURM_PROCID=3", "SLURM_STEP_NUM_NODES=3",
          "SLURM_DISTRIBUTION=arbitrary"},
         "need not be on n1"},
    };
    for (const auto &row : rows) {
        Words command = {"env", "-i", "MESHCOMMS_TIMEOUT=20"};
        for (const Words &words : {row.base, row.more, Words{RANK_PATH}})
            command.insert(command.end(), words.begin(), words.end());
        EXPECT_THAT(run(command).out,
                    AllOf(StartsWith("MC_INVALID_ARGUMENT"), HasSubstr(row.named)))
            << row.named;
    }
}

TEST(Environment, AProcessThatIsAloneOrSaysSoIsAJobOfOneRank) {
    const Words rows[] = {
        {"SLURM_PROCID=0", "SLURM_NTASKS=8"},      // a batch script
        {"PMIX_RANK=0", "OMPI_MCA_ess=singleton"}, // after MPI_Init with no launcher
        {"FLUX_TASK_RANK=0", "FLUX_JOB_SIZE=1"},
        {"PALS_RANKID=0", "PALS_LOCAL_SIZE=1", "WORLD_SIZE=1"},
        {"JOB_COMPLETION_INDEX=3", "RANK=0", "WORLD_SIZE=1", "MESHCOMMS_JOB_ID=sweep-3"},
        // mpirun -n 1, whose daemons srun has started
        {"OMPI_COMM_WORLD_RANK=0", "OMPI_COMM_WORLD_SIZE=1", "SLURM_PROCID=1",
         "SLURM_STEP_NUM_TASKS=2", "PMI_RANK=1", "PMI_SIZE=2"},
    };
    for (Words command : rows) {
        command.insert(command.begin(), {"env", "-i"});
        command.emplace_back(RANK_PATH);
        EXPECT_EQ(run(command).out, "rank 0 of 1, 1 hosts\n") << command[2];
    }
}

TEST(Environment, TheFirstHostOfASlurmListKeepsItsZeros) {
    const std::pair<const char *, const char *> rows[] = {
        {"a", "a"},
        {"a,b[1-2]", "a"},
        {"node[007-010,3],login", "node007"},
        {"rack[2,4]-n[08-16].ib", "rack2-n08.ib"},
        {"", nullptr},
        {"node[]", nullptr},
        {"node]", nullptr},
    };
    for (const auto &[list, first] : rows) {
        char host[MC_HOST_NAME_BYTES];
        EXPECT_STREQ(mc_slurm_first_host(list, host) ? host : nullptr, first) << list;
    }
}

std::string hmac_of(const std::string &key, const std::string &message) {
    std::string hex;
    for (const uint8_t byte : rt_hmac(key.data(), key.size(), message.data(), message.size()).bytes)
        hex += {"0123456789abcdef"[byte / 16], "0123456789abcdef"[byte % 16]};
    return hex;
}

TEST(Hmac, GivesTheValuesOfRfc4231) {
    EXPECT_EQ(hmac_of("Jefe", "what do ya want for nothing?"),
              "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843");
    EXPECT_EQ(
        hmac_of(std::string(131, '\xaa'), "Test Using Larger Than Block-Size Key - Hash Key First"),
        "60e431591ee0b67f0d8a26aacbf5b77f8e0bc6213728c5140546040f0ee37f54");
}

// Both processes of a job of two, in this one.
class Store : public testing::Test {
protected:
    void SetUp() override {
        setenv("MESHCOMMS_JOB_ID", ("store-test-" + std::to_string(getpid())).c_str(), 1);
        setenv("WORLD_SIZE", "2", 1);
        setenv("LOCAL_WORLD_SIZE", "2", 1);
        ASSERT_EQ(open("0", &server), MC_OK) << mc_last_error();
        ASSERT_EQ(open("1", &client), MC_OK) << mc_last_error();
    }

    void TearDown() override {
        mc_store_close(server);
        mc_store_close(client);
        for (const char *name : {"MESHCOMMS_JOB_ID", "RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"})
            unsetenv(name);
    }

    static mc_status open(const char *rank, mc_store **store) {
        setenv("RANK", rank, 1);
        int process = 0;
        int processes = 0;
        return mc_store_from_env(store, &process, &processes);
    }

    mc_status get(double timeout, void *value, size_t capacity) {
        return client->get(client->context, "key", timeout, value, capacity, &bytes);
    }

    mc_store *server = nullptr, *client = nullptr;
    size_t bytes = 0;
};

TEST_F(Store, KeepsValuesOfAnyLengthAndGivesAsMuchAsFits) {
    for (const size_t count : {5000000, 0, 1, 1025}) {
        std::vector<uint32_t> value(count);
        std::iota(value.begin(), value.end(), count);
        ASSERT_EQ(server->set(server->context, "key", value.data(), 4 * count), MC_OK);
        for (const size_t room : {count, count / 2}) {
            std::vector<uint32_t> got(room + 1, 0);
            ASSERT_EQ(get(0, got.data(), 4 * room), MC_OK);
            EXPECT_EQ(bytes, 4 * count);
            EXPECT_TRUE(std::equal(got.begin(), got.end() - 1, value.begin()));
            EXPECT_EQ(got.back(), 0U);
        }
    }
}

TEST_F(Store, AGetWaitsForItsKeyOrItsTimeout) {
    char value = 0;
    EXPECT_EQ(get(0, &value, 1), MC_TIMEOUT);
    EXPECT_EQ(get(0.01, &value, 1), MC_TIMEOUT);
    std::thread setter([&] {
        usleep(20000);
        EXPECT_EQ(server->set(server->context, "key", "x", 1), MC_OK);
    });
    EXPECT_EQ(get(INFINITY, &value, 1), MC_OK);
    EXPECT_EQ(value, 'x');
    setter.join();
}

TEST_F(Store, TheRankAndSizeCanBeReadAlone) {
    int rank = -1;
    int size = -1;
    EXPECT_EQ(mc_rank_from_env(nullptr, &size), MC_INVALID_ARGUMENT);
    EXPECT_EQ(mc_rank_from_env(&rank, &size), MC_OK);
    EXPECT_EQ(std::pair(rank, size), std::pair(1, 2));
}

TEST_F(Store, AForkedChildNeitherUsesItNorKeepsItAlive) {
    char value = 0;
    ASSERT_EQ(get(0, &value, 1), MC_TIMEOUT);
    int report[2];
    ASSERT_EQ(pipe(report), 0);
    const mctest::Child child([&] {
        value = static_cast<char>(get(0, &value, 1));
        if (write(report[1], &value, 1) == 1)
            pause();
    });
    EXPECT_EQ(read(report[0], &value, 1), 1);
    EXPECT_EQ(value, MC_INVALID_ARGUMENT);
    mc_store_close(server);
    server = nullptr;
    EXPECT_EQ(get(20, &value, 1), MC_PEER_FAILED);
    EXPECT_EQ(open("0", &server), MC_OK) << mc_last_error();
    close(report[0]);
    close(report[1]);
}

} // namespace
