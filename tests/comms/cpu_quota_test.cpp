#include "cpu_quota_probe.h"
#include "harness/job.h"

#include <filesystem>
#include <fstream>
#include <map>

#include <unistd.h>

namespace mctest {
namespace {

using Files = std::map<std::string, std::string>;

// The cgroups of a host, in a folder for which "@" stands, and a rank for each list of memberships.
class Host {
public:
    Host(std::string mounts, const Files &files, const std::vector<std::string> &memberships)
        : top_(testing::TempDir() + "meshcomms-XXXXXX"), ranks_(memberships.size()) {
        EXPECT_TRUE(mkdtemp(top_.data()));
        for (size_t at; (at = mounts.find('@')) != std::string::npos;)
            mounts.replace(at, 1, top_);
        for (const auto &[name, text] : files)
            write(name, text);
        for (size_t rank = 0; rank < ranks_; rank++) {
            write(std::to_string(rank) + "/cgroup", memberships[rank]);
            write(std::to_string(rank) + "/mountinfo", "1 0 8:1 / / rw - ext4 disk rw\n" + mounts);
        }
    }
    Host(const Host &) = delete;
    ~Host() { std::filesystem::remove_all(top_); }

    void run(const Job::Body &body) const {
        std::string proc;
        Job(static_cast<int>(ranks_))
            .placed(Placement())
            .prepare([&](int rank) {
                proc = top_ + "/" + std::to_string(rank);
                made_up_proc = proc.c_str();
            })
            .run(body);
    }

    // All ranks must choose the same algorithms, so one rank's quota makes all oversubscribed.
    void expect_over(const std::vector<bool> &over) const {
        run([&](Rank &self) {
            EXPECT_EQ(is_over_quota(self.comm), over[self.rank]) << "rank " << self.rank;
            if (over != std::vector<bool>(ranks_)) {
                EXPECT_TRUE(is_oversubscribed(self.comm));
            }
        });
    }

private:
    void write(const std::string &name, const std::string &text) const {
        const std::filesystem::path path = top_ + "/" + name;
        std::filesystem::create_directories(path.parent_path());
        std::ofstream(path) << text << "\n";
    }

    std::string top_;
    size_t ranks_;
};

const std::string kVersion2 = "30 1 0:26 / @/v2 rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate";

TEST(CpuQuota, RanksThatShareOneAreOverItOnceTheyOutnumberItsCores) {
    const std::pair<const char *, bool> limits[] = {
        {"199000 100000", true}, {"200000 100000", false}, {"50000 25000", false},
        {"max 100000", false},   {"100000 0", false},      {"", false}};
    for (const auto &[limit, over] : limits) {
        SCOPED_TRACE(limit);
        Host(kVersion2, {{"v2/cpu.max", limit}}, {"0::/", "0::/"}).expect_over({over, over});
    }
}

TEST(CpuQuota, EachCgroupAboveARankCountsTheRanksBelowIt) {
    const std::vector<std::string> ranks = {"0::/job/a/task", "0::/job/b", "0::/other"};
    Files files = {{"v2/job/a/task/cpu.max", "max 100000"},
                   {"v2/job/a/cpu.max", "100000 100000"},
                   {"v2/job/b/cpu.max", "100000 100000"},
                   {"v2/job/cpu.max", "200000 100000"},
                   {"v2/other/cpu.max", "100000 100000"}};
    Host(kVersion2, files, ranks).expect_over({false, false, false});
    files["v2/job/a/cpu.max"] = "50000 100000";
    Host(kVersion2, files, ranks).expect_over({true, false, false});
    files["v2/job/cpu.max"] = "150000 100000";
    Host(kVersion2, files, ranks).expect_over({true, true, false});
}

TEST(CpuQuota, VersionOneIsFoundBesideVersionTwoAndInAContainersMount) {
    const std::string mounts =
        kVersion2 + "\n31 1 0:27 / @/set rw - cgroup cgroup rw,cpuset\n"
                    "32 1 0:28 /pods/a @/wrong rw - cgroup cgroup rw,cpu,cpuacct\n"
                    "33 1 0:28 /pods/a\\134x2db @/cpu\\040time rw - cgroup cgroup rw,cpu,cpuacct";
    const std::string rank = "5:cpuset:/\n4:cpu,cpuacct:/pods/a\\x2db/c:d\n0::/";
    for (const bool over : {true, false})
        Host(mounts,
             {{"v2/cpu.max", "1000 100000"},
              {"cpu.cfs_quota_us", "1000"},
              {"cpu.cfs_period_us", "100000"},
              {"cpu time/cpu.cfs_quota_us", over ? "75000" : "100000"},
              {"cpu time/cpu.cfs_period_us", "50000"},
              {"cpu time/c:d/cpu.cfs_quota_us", "-1"},
              {"cpu time/c:d/cpu.cfs_period_us", "100000"}},
             {rank, rank})
            .expect_over({over, over});
}

TEST(CpuQuota, WhatCannotBeReadIsNoLimit) {
    const Files files = {{"v2/cpu.max", "1000 100000"}};
    Host(kVersion2, files, {"", "nonsense", "0::/../outside"}).expect_over({false, false, false});
    Host("- cgroup2\n1 - cgroup2 x", files, {"0::/"}).expect_over({false});
}

// Load on the machine can only lower the count. Staying awake for 500 microseconds gives about 200
// yields for each wait.
TEST(CpuQuota, AWaiterOverItSleepsInsteadOfYieldingAndSoDoesOneOfASubgroup) {
    Host(kVersion2, {{"v2/cpu.max", "200000 100000"}}, {"0::/", "0::/", "0::/"})
        .run([](Rank &self) {
            mc_comm *pair = nullptr;
            ASSERT_OK(mc_comm_split(self.comm, self.rank / 2, self.rank, nullptr, &pair));
            constexpr int kWaits = 10;
            yields = 0;
            for (int i = 0; i < kWaits; i++) {
                if (self.rank == 1)
                    usleep(3000);
                ASSERT_OK(mc_barrier(pair, nullptr));
            }
            EXPECT_LE(yields, kWaits * 60);
            self.meet();
            mc_comm_destroy(pair);
        });
}

} // namespace
} // namespace mctest
