// Jobs started by the launchers themselves, or with the variables that they set.
#include "host.hpp"

#include <fstream>
#include <set>
#include <sstream>

namespace {

using testing::Each;
using testing::IsEmpty;
using testing::StartsWith;

// Rank 1 of the first job and rank 0 of the second come first, so those two could meet.
void expect_two_jobs_apart(const Host &host, const Words &launcher, const std::string &rank) {
    const std::string script = "if [ $" + rank + " = $2 ]; then sleep 0.3; fi; \"$0\" --tag $1; :";
    const Started first = host.start(launcher + Words{"sh", "-c", script, RANK_PATH, "1", "0"});
    const Started second = host.start(launcher + Words{"sh", "-c", script, RANK_PATH, "2", "1"});
    for (Process *job : {first.get(), second.get()}) {
        const Outcome outcome = job->finish();
        EXPECT_EQ(sorted_lines(outcome.out), greetings(2, 1)) << outcome.err;
    }
}

Words mpi_settings() {
    return {"OMPI_ALLOW_RUN_AS_ROOT=1",
            "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1",
            "OMPI_MCA_rmaps_base_oversubscribe=1",
            "PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe",
            "OMPI_MCA_plm_rsh_agent=false",
            "OMPI_MCA_pml=ob1",
            "OMPI_MCA_btl=self,vader",
            "UCX_TLS=self,sm"};
}

struct Mpi {
    const char *name, *program, *rank;
};

class MpiLauncher : public OnHosts, public testing::WithParamInterface<Mpi> {
protected:
    void SetUp() override {
        if (!has_program(GetParam().program))
            GTEST_SKIP() << GetParam().program << " is not installed";
        OnHosts::SetUp();
    }

    // Two mpiruns that start together may trip over each other's session folders.
    static Words launcher(int ranks) {
        return mpi_settings() + Words{"sh",
                                      "-c",
                                      R"(TMPDIR=$(mktemp -d) exec "$0" "$@")",
                                      GetParam().program,
                                      "-n",
                                      std::to_string(ranks)};
    }
};

INSTANTIATE_TEST_SUITE_P(, MpiLauncher,
                         testing::Values(Mpi{"OpenMpi", "mpirun.openmpi", "OMPI_COMM_WORLD_RANK"},
                                         Mpi{"Mpich", "mpiexec.mpich", "PMI_RANK"}),
                         [](const auto &info) { return info.param.name; });

TEST_P(MpiLauncher, StartsAJobWithNoSetting) {
    const Outcome outcome = Host().run(launcher(3) + Words{RANK_PATH});
    EXPECT_EQ(sorted_lines(outcome.out), greetings(3, 1)) << outcome.err;
    EXPECT_EQ(outcome.code, 0);
}

TEST_P(MpiLauncher, KeepsTwoJobsOfOneHostApart) {
    expect_two_jobs_apart(Host(), launcher(2), GetParam().rank);
}

TEST_P(MpiLauncher, ALeftoverWorldSizeIsAContradiction) {
    const Outcome outcome =
        Host().run(Words{"RANK=0", "WORLD_SIZE=1"} + launcher(2) + Words{RANK_PATH});
    EXPECT_THAT(outcome.out, testing::ContainsRegex("WORLD_SIZE is 1, but [A-Z_]+SIZE is 2"));
}

using Hydra = OnHosts;

TEST_F(Hydra, ItsPortModeGivesNoSizeAndSoAsksForOne) {
    if (!has_program("mpiexec.mpich"))
        GTEST_SKIP() << "mpiexec.mpich is not installed";
    const Host host;
    const Words job = {"mpiexec.mpich", "-pmi-port", "-n", "2", RANK_PATH};
    EXPECT_THAT(host.run(job).out, testing::HasSubstr("set WORLD_SIZE"));
    EXPECT_EQ(sorted_lines(host.run(Words{"WORLD_SIZE=2"} + job).out), greetings(2, 1));
}

// mpirun reaches the second host through a stand-in for ssh, which passes it the command in a pipe.
TEST_P(MpiLauncher, SpansHostsGivenOnlyTheAddressOfRankZero) {
    const Host first("first", "10.0.0.2 second\n");
    const Host second("second", "10.0.0.1 first\n");
    first.link("eth0", "10.0.0.1/24", second, "10.0.0.2/24");
    const std::string pipe = first.folder().path() + "/command";
    const std::string ssh = first.folder().path() + "/remote";
    first.folder().write("remote", "#!/bin/sh\nwhile [ \"$1\" != second ]; do shift; done; shift\n"
                                   "echo \"$*\" >" +
                                       pipe + "\ncat " + pipe + ".done\n");
    ASSERT_EQ(run({"chmod", "+x", ssh}).code, 0);
    ASSERT_EQ(run({"mkfifo", pipe, pipe + ".done"}).code, 0);
    const Started remote =
        second.start({"sh", "-c", R"sh(sh -c "$(cat "$0")"; : >"$0.done")sh", pipe});
    const Words hosts =
        GetParam().name == std::string("Mpich")
            ? Words{"-launcher", "rsh", "-launcher-exec", ssh, "-hosts", "first:2,second:2"}
            : Words{"--mca", "plm_rsh_agent", ssh,      "--leave-session-attached",
                    "-x",    "MASTER_ADDR",   "--host", "first:2,second:2"};
    const Outcome outcome =
        first.run(Words{"MASTER_ADDR=first"} + launcher(4) + hosts + Words{RANK_PATH});
    EXPECT_EQ(sorted_lines(outcome.out), greetings(4, 2)) << outcome.err;
}

using Trainer = OnHosts;

TEST_F(Trainer, LearnsAndEndsWithTheSameWeightsOnEveryRank) {
#ifdef TRAINER_PATH
    // MPI keeps memory until the process ends.
    const Outcome outcome =
        Host().run(mpi_settings() +
                   Words{"ASAN_OPTIONS=detect_leaks=0", MPIEXEC_PATH, "-n", "3", TRAINER_PATH});
    ASSERT_EQ(outcome.code, 0) << outcome.out << outcome.err;
    const Words lines = sorted_lines(outcome.out);
    ASSERT_EQ(lines.size(), 3U) << outcome.out;
    std::set<std::string> checksums;
    for (const std::string &line : lines) {
        std::istringstream words(line.substr(line.find("loss")));
        std::string word;
        double before = 0;
        double after = 0;
        ASSERT_TRUE(words >> word >> before >> word >> after) << line;
        EXPECT_LT(after, before / 10) << line;
        checksums.insert(line.substr(line.find("weights")));
    }
    EXPECT_EQ(checksums.size(), 1U) << outcome.out;
#else
    GTEST_SKIP() << "the trainer was not built, since no MPI was found";
#endif
}

// A cluster of two nodes, whose key, settings and state lie in the first one's folder.
class Slurm : public OnHosts {
protected:
    void SetUp() override {
        for (const char *program : {"munged", "slurmctld", "slurmd", "srun"})
            if (!has_program(program))
                GTEST_SKIP() << program << " is not installed; the Variables tests stand in";
        OnHosts::SetUp();
        if (IsSkipped())
            return;
        host_ = std::make_unique<Host>("node1", "10.0.0.2 node2\n");
        neighbour_ = std::make_unique<Host>("node2", "10.0.0.1 node1\n");
        host_->link("eth0", "10.0.0.1/24", *neighbour_, "10.0.0.2/24");
        configure();
        Outcome outcome = host_->run(settings() + Words{"sh", "-e", path("start")});
        for (const Host *node : {host_.get(), neighbour_.get()})
            if (outcome.code == 0)
                outcome = node->run(settings() + Words{"sh", "-e", path("join"), path("log")});
        if (outcome.code != 0)
            GTEST_SKIP() << "Slurm cannot start here; the Variables tests stand in:\n"
                         << outcome.err << std::ifstream(path("log")).rdbuf();
    }

    std::string path(const std::string &name) const { return host_->folder().path() + "/" + name; }
    Words settings() const { return {"SLURM_CONF=" + path("slurm.conf")}; }
    Words srun(int tasks, int nodes = 1) const {
        return settings() + Words{"srun", "--overcommit",       "-n", std::to_string(tasks),
                                  "-N",   std::to_string(nodes)};
    }
    const Host &host() const { return *host_; }

private:
    void configure() const {
        std::ostringstream text;
        text << "ClusterName=test\nSlurmctldHost=node1(10.0.0.1)\nSlurmUser=root\n"
             << "AuthInfo=socket=" << path("munge") << "\nStateSaveLocation=" << path("state")
             << "\nSlurmdSpoolDir=" << path("spool-%n") << "\nSlurmctldPidFile=" << path("ctld.pid")
             << "\nSlurmdPidFile=" << path("%n.pid") << "\nMailProg=/bin/true\n"
             << "ProctrackType=proctrack/pgid\nTaskPlugin=task/none\nMpiDefault=none\n"
             << "SelectType=select/linear\nSlurmdParameters=config_overrides\n"
             << "NodeName=node1 NodeAddr=10.0.0.1 CPUs=4\nNodeName=node2 NodeAddr=10.0.0.2 CPUs=4\n"
             << "PartitionName=all Nodes=node[1-2] Default=YES OverSubscribe=FORCE\n";
        host_->folder().write("slurm.conf", text.str());
        host_->folder().write("start", R"sh(cd "$HOME"
mkdir state spool-node1 spool-node2
(umask 077; head -c 128 /dev/urandom >key)
munged --force --key-file="$PWD/key" --socket="$PWD/munge" --pid-file="$PWD/munge.pid" \
    --seed-file="$PWD/seed" --log-file="$PWD/munge.log"
slurmctld -D >>log 2>&1 &
for try in $(seq 100); do grep -q 'Running as primary' log && break; sleep 0.05; done
)sh");
        host_->folder().write("join", R"sh(node=$(uname -n)
slurmd -D >>"$1" 2>&1 &
for try in $(seq 100); do
    [ "$(timeout 2 sinfo -h -n $node -o %t)" = idle ] && exec timeout 20 srun -w $node true
    kill -0 $!
    sleep 0.1
done
exit 1
)sh");
    }

    std::unique_ptr<Host> host_, neighbour_;
};

TEST_F(Slurm, StartsJobsWithNoSettingAndKeepsThemApart) {
    for (const char *mpi : {"--mpi=none", "--mpi=pmi2"}) {
        const Outcome outcome = host().run(srun(3) + Words{mpi, RANK_PATH});
        EXPECT_EQ(sorted_lines(outcome.out), greetings(3, 1)) << mpi << outcome.err;
    }
    expect_two_jobs_apart(host(), srun(2), "SLURM_PROCID");

    // Scripts written for PyTorch copy the variables, and all use one port.
    const Words copy = {"sh", "-c",
                        R"(RANK=$SLURM_PROCID WORLD_SIZE=$SLURM_NTASKS exec "$0" "$@")"};
    expect_two_jobs_apart(host(), Words{"MASTER_ADDR=node1", "MASTER_PORT=29500"} + srun(2) + copy,
                          "RANK");

    Outcome outcome = host().run(srun(4, 2) + Words{RANK_PATH});
    EXPECT_EQ(sorted_lines(outcome.out), greetings(4, 2)) << outcome.err;

    // Rank 0 on the second node needs MASTER_ADDR, and every rank says so.
    const Words reversed =
        settings() +
        Words{"srun", "-n", "3", "-m", "arbitrary", "-w", "node2,node1,node2", RANK_PATH};
    outcome = host().run(reversed);
    EXPECT_THAT(
        sorted_lines(outcome.out),
        testing::AllOf(testing::SizeIs(3), Each(testing::HasSubstr("rank 0 is not on node1"))))
        << outcome.err;
    outcome = host().run(Words{"MASTER_ADDR=node2"} + reversed);
    EXPECT_EQ(sorted_lines(outcome.out), greetings(3, 2)) << outcome.err;
}

using Variables = OnHosts;

Words torchrun(int rank, int local_size, const std::string &address, const std::string &run_id,
               int restarts = 0) {
    return place(rank, 2, address) +
           Words{"LOCAL_WORLD_SIZE=" + std::to_string(local_size), "TORCHELASTIC_RUN_ID=" + run_id,
                 "TORCHELASTIC_RESTART_COUNT=" + std::to_string(restarts)};
}

TEST_F(Variables, TorchrunOnOneHostListensOnNoPort) {
    const Host host("first");
    std::vector<Started> ranks;
    ranks.push_back(host.start(torchrun(0, 2, "first", "none") + Words{RANK_PATH, "--hold-store"}));
    ranks[0]->read_lines(1);
    EXPECT_THAT(host.listeners(), IsEmpty());
    ranks.push_back(host.start(torchrun(1, 2, "first", "none") + Words{RANK_PATH}));
    EXPECT_EQ(finish_all(ranks), greetings(2, 1));
}

TEST_F(Variables, TorchrunsRestartPassesOverALeftoverRankZero) {
    const Host host;
    const Started leftover =
        host.start(torchrun(0, 2, "localhost", "none", 0) + Words{RANK_PATH, "--hold-store"});
    leftover->read_lines(1);
    std::vector<Started> ranks(2);
    for (const int rank : {0, 1})
        ranks[rank] = host.start(torchrun(rank, 2, "localhost", "none", 1) + Words{RANK_PATH});
    EXPECT_EQ(finish_all(ranks), greetings(2, 1));
}

class VariablesOnTwoHosts : public OnHosts {
protected:
    void SetUp() override {
        OnHosts::SetUp();
        if (IsSkipped())
            return;
        hosts[0] = std::make_unique<Host>("node07");
        hosts[1] = std::make_unique<Host>("node09", "10.0.0.1 node07\n");
        hosts[0]->link("eth0", "10.0.0.1/24", *hosts[1], "10.0.0.2/24");
    }

    std::unique_ptr<Host> hosts[2];
};

// A host that joins an elastic job has counted no restarts.
TEST_F(VariablesOnTwoHosts, TorchrunLeavesMasterPortToItsOwnStore) {
    const Socket torch_store(*hosts[0], Socket::listens, "10.0.0.1", 29500);
    std::vector<Started> ranks(2);
    for (const int rank : {0, 1})
        ranks[rank] =
            hosts[rank]->start(torchrun(rank, 1, "node07", "none", 1 - rank) + Words{RANK_PATH});
    EXPECT_EQ(finish_all(ranks), greetings(2, 2));
    EXPECT_FALSE(torch_store.has_client());
}

TEST_F(VariablesOnTwoHosts, AJobWhoseDerivedPortIsTakenMovesToTheNext) {
    const auto start = [&](int rank, const Words &command) {
        return hosts[rank]->start(torchrun(rank, 1, "node07", "run") + command);
    };
    const Started scout = start(0, {"MESHCOMMS_TIMEOUT=0.01", RANK_PATH, "--hold-store"});
    scout->read_lines(1);
    const std::string address = hosts[0]->listeners().at(0);
    const int port = std::stoi(address.substr(address.rfind(':') + 1));
    scout->finish();

    // The store of another job, which has been told to use that very port.
    const Started other =
        hosts[0]->start(place(0, 2, "node07", port) + Words{RANK_PATH, "--hold-store"});
    ASSERT_EQ(other->read_lines(1), Words{"store"});
    std::vector<Started> ranks(2);
    for (const int rank : {1, 0})
        ranks[rank] = start(rank, {RANK_PATH});
    EXPECT_EQ(finish_all(ranks), greetings(2, 2));
}

TEST_F(VariablesOnTwoHosts, SrunNeedsNoAddress) {
    std::vector<Started> ranks(2);
    for (const int rank : {0, 1})
        ranks[rank] =
            hosts[rank]->start({"SLURM_PROCID=" + std::to_string(rank), "SLURM_STEP_NUM_TASKS=2",
                                "SLURM_STEP_NUM_NODES=2", "SLURM_STEP_NODELIST=node[07,09]",
                                "SLURM_JOB_ID=41", "SLURM_STEP_ID=0", RANK_PATH});
    EXPECT_EQ(finish_all(ranks), greetings(2, 2));
}

TEST_F(VariablesOnTwoHosts, EveryLaunchersProcessesAreOneJob) {
    const std::pair<std::string, Words> launchers[] = {
        {"PALS_RANKID", {"PALS_LOCAL_SIZE=1", "PALS_APID=a1", "WORLD_SIZE=2"}},
        {"PALS_RANKID", {"PALS_LOCAL_SIZE=1", "PALS_APID=a1", "PMI_SIZE=2"}},
        {"FLUX_TASK_RANK", {"FLUX_JOB_SIZE=2", "FLUX_JOB_NNODES=2", "FLUX_JOB_ID=f1"}},
        {"PMIX_RANK", {"PMIX_NAMESPACE=prterun@1", "WORLD_SIZE=2"}},
        {"MV2_COMM_WORLD_RANK", {"MV2_COMM_WORLD_SIZE=2", "MV2_COMM_WORLD_LOCAL_SIZE=1"}},
        {"JOB_COMPLETION_INDEX", {"WORLD_SIZE=2"}},
        {"TORCHCOMM_RANK", {"TORCHCOMM_SIZE=2", "MASTER_PORT=29500"}},
    };
    for (const auto &[variable, others] : launchers) {
        std::vector<Started> ranks(2);
        for (const int rank : {0, 1})
            ranks[rank] = hosts[rank]->start(others + Words{variable + "=" + std::to_string(rank),
                                                            "MASTER_ADDR=node07", RANK_PATH});
        EXPECT_EQ(finish_all(ranks), greetings(2, 2)) << variable;
    }
}

TEST_F(Variables, FluxAndPalsOnOneHostNeedNoAddress) {
    const Host host;
    const std::pair<std::string, Words> launchers[] = {
        {"PALS_RANKID", {"PALS_LOCAL_SIZE=2", "PALS_APID=a1", "WORLD_SIZE=2"}},
        {"FLUX_TASK_RANK",
         {"FLUX_JOB_SIZE=2", "FLUX_JOB_NNODES=1", "FLUX_JOB_ID=f1", "PMI_SIZE=2"}},
    };
    for (const auto &[variable, others] : launchers) {
        std::vector<Started> ranks(2);
        for (const int rank : {0, 1})
            ranks[rank] =
                host.start(others + Words{variable + "=" + std::to_string(rank), RANK_PATH});
        EXPECT_EQ(finish_all(ranks), greetings(2, 1)) << variable;
    }
}

TEST_F(VariablesOnTwoHosts, TheLaunchersSecretKeepsOthersOut) {
    const Words launchers[] = {
        {"OMPI_COMM_WORLD_RANK=", "OMPI_MCA_orte_precondition_transports=",
         "OMPI_COMM_WORLD_SIZE=2"},
        {"PALS_RANKID=", "PMI_SHARED_SECRET=", "WORLD_SIZE=2"},
    };
    for (const Words &names : launchers) {
        const auto start = [&](int rank, const std::string &secret) {
            return hosts[rank]->start({names[0] + std::to_string(rank), names[1] + secret, names[2],
                                       "MASTER_ADDR=node07", RANK_PATH});
        };
        const Started zero = start(0, "8215");
        for (const char *wrong : {"", "4077"})
            EXPECT_THAT(start(1, wrong)->finish().out,
                        testing::AllOf(StartsWith("MC_MISMATCH"), testing::HasSubstr("secret")));
        EXPECT_EQ(start(1, "8215")->finish().out, "rank 1 of 2, 2 hosts\n");
    }
}

TEST_F(Variables, MeshcommsRunIgnoresThoseThatItInherits) {
    const Outcome outcome =
        Host().run(place(5, 9, "elsewhere") + Words{"SLURM_PROCID=3", "SLURM_STEP_NUM_TASKS=4",
                                                    "TORCHCOMM_RANK=5", "TORCHCOMM_SIZE=9",
                                                    RUN_PATH, "-n", "3", RANK_PATH});
    EXPECT_EQ(sorted_lines(outcome.out), greetings(3, 1)) << outcome.err;
}

TEST_F(Variables, PlainJobsOnLoopbackAreKeptApartByTheirPorts) {
    const Host host;
    std::vector<Started> jobs[2];
    for (const int process : {0, 3, 1, 2})
        jobs[process / 2].push_back(
            host.start(place(process % 2, 2, "127.0.0.1", 29500 + process / 2) +
                       Words{RANK_PATH, "--tag", std::to_string(process / 2)}));
    EXPECT_EQ(finish_all(jobs[0]), greetings(2, 1));
    EXPECT_EQ(finish_all(jobs[1]), greetings(2, 1));
}

TEST_F(Variables, AOneHostJobOnTcpListensOnLoopbackOnly) {
    const Host host("first");
    const Host neighbour("second");
    host.link("eth0", "10.0.0.1/24", neighbour, "10.0.0.2/24");
    std::vector<Started> ranks(2);
    for (const int rank : {0, 1})
        ranks[rank] = host.start(torchrun(rank, 2, "10.0.0.1", "none") +
                                 Words{"MESHCOMMS_TRANSPORT=tcp", RANK_PATH, "--hold"});
    EXPECT_EQ(ranks[0]->read_lines(1) + ranks[1]->read_lines(1), greetings(2, 2));
    EXPECT_THAT(host.listeners(),
                testing::AllOf(testing::SizeIs(2), Each(StartsWith("127.0.0.1:"))));
}

} // namespace
