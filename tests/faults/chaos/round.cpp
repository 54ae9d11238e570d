#include "round.h"

#include "comms/harness/sandbox.h"
#include "rank.h"

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <sstream>

#include <fcntl.h>
#include <sys/file.h>

namespace mctest::chaos {
namespace {

class Collector : public testing::EmptyTestEventListener {
public:
    explicit Collector(Verdict &verdict) : verdict_(verdict) {}

private:
    void OnTestPartResult(const testing::TestPartResult &result) override {
        if (result.passed() || getpid() != owner_)
            return;
        verdict_.is_skipped |= result.skipped();
        std::istringstream lines(result.message());
        for (std::string line; std::getline(lines, line);) {
            const size_t used = strlen(verdict_.complaints);
            if (line != "Failed" && !mentions(line, "Google Test trace|harness/job.cpp"))
                snprintf(verdict_.complaints + used, sizeof verdict_.complaints - used, "  %s\n",
                         line.c_str());
        }
    }

    Verdict &verdict_;
    const pid_t owner_ = getpid();
};

bool check_agreement(const SharedState &shared) {
    Processes agreed = 0;
    for (const Processes members : shared.members) {
        EXPECT_TRUE(!members || !agreed || members == agreed)
            << "a shrink gave different members: " << members << " and " << agreed;
        agreed = members ? members : agreed;
    }
    return agreed != 0;
}

void run_job(Job job, const Plan &plan, SharedState &shared, const Cable *cable = nullptr) {
    // Only a death is told from a stall without a clock.
    job.unless_stalled(plan.fault != Fault::kill,
                       "the wrong culprits|the wrong members|the shrink failed|"
                       "an error before the fault");
    job.before_rerun([&] {
        check_agreement(shared);
        const int reruns = shared.reruns;
        new (&shared) SharedState();
        shared.reruns = reruns + 1;
        if (cable)
            cable->plug();
    });
    job.unjoined().set("MESHCOMMS_SINGLE_COPY", plan.single_copy ? "on" : "auto");
    job.run([&](Rank &self) { run_rank(self, plan, shared, cable); });
}

// The guest has two NICs, and only the victim of a cut uses the second.
void run_on_nics(const Plan &plan, SharedState &shared) {
    Job job = Job(plan.size).placed(Placement::over("verbs")).prepare([&](int process) {
        const bool is_apart = plan.fault == Fault::cut && process == plan.victim;
        setenv("MESHCOMMS_VERBS_DEVICES", is_apart ? "rxe1" : "rxe0", 1);
    });
    if (plan.fault != Fault::cut || !in_guest())
        return run_job(job, plan, shared);
    const int turn = open("/run/chaos-cable", O_CREAT | O_RDWR | O_CLOEXEC, 0600);
    ASSERT_EQ(flock(turn, LOCK_EX), 0) << strerror(errno);
    const Cable cable(1);
    run_job(job, plan, shared, &cable);
    cable.plug();
}

void run_in_namespaces(const Plan &plan, SharedState &shared) {
    const int hosts = 1 + *std::max_element(plan.hosts.begin(), plan.hosts.end());
    Network::with(hosts, [&](const Network &network) {
        const Cable cable(plan.hosts[plan.victim]);
        Job job = Job::on(plan.hosts, &network);
        if (plan.setting.provider == Provider::ucx)
            job.set("MESHCOMMS_TRANSPORT", "ucx").set("UCX_TLS", "tcp,self");
        run_job(job, plan, shared, &cable);
    });
}

void run_anywhere(const Plan &plan, SharedState &shared) {
    const Provider provider = plan.setting.provider;
    // Skips the round where UCX is missing, which a job in namespaces would not.
    if (provider == Provider::ucx && plan.fault == Fault::cut)
        Job(1).placed(Placement::over("ucx")).unjoined().run([](Rank &) {});
    if (provider == Provider::verbs)
        run_on_nics(plan, shared);
    else if (plan.fault == Fault::cut)
        run_in_namespaces(plan, shared);
    else if (provider == Provider::shm || provider == Provider::mixed)
        run_job(Job::on(provider == Provider::shm ? std::vector(plan.size, 0) : plan.hosts), plan,
                shared);
    else
        run_job(Job(plan.size).placed(Placement::over(kProviderNames[static_cast<int>(provider)])),
                plan, shared);
}

// From the fault, or the deadline that follows it, to the last survivor's error.
double detection_time(const Plan &plan, const SharedState &shared) {
    double last = 0;
    for (const auto &workload : shared.first_error)
        for (int process = 0; process < plan.size; process++)
            if (process != plan.victim || plan.fault > Fault::absent)
                last = std::max(last, workload[process].load());
    return last - shared.injected_at - (plan.needs_deadline() ? plan.setting.timeout : 0);
}

} // namespace

void run_round(const Plan &plan, Verdict &verdict) {
    silence_results();
    testing::UnitTest::GetInstance()->listeners().Append(new Collector(verdict));
    // Without the right to mount, other programs' files could not be told from ours.
    const bool has_own_shm = mount_tiny_folders({"/dev/shm"});
    if (!has_own_shm && plan.setting.plant == Plant::shm_file)
        GTEST_SKIP() << "cannot mount a /dev/shm of its own: " << strerror(errno);

    const Shared<SharedState> shared;
    catching([&] { run_anywhere(plan, *shared); });
    Record &record = verdict.record;
    if (!testing::Test::HasFailure() && !verdict.is_skipped) {
        record.seconds = detection_time(plan, *shared);
        EXPECT_LT(record.seconds, plan.bound() + plan.setting.slack) << "an error came late";
        record.has_shrunk = check_agreement(*shared);
        EXPECT_TRUE(!has_own_shm || std::filesystem::is_empty("/dev/shm"))
            << "left behind: a file in /dev/shm";
    }
    // The transfer must not have ended between the observer's look and the fault.
    record.is_mid_transfer =
        shared->was_still_half_done ||
        (shared->half_done && (shared->failed_steps >> (shared->half_done - 1) & 1));
    record.has_second_kill = record.has_shrunk && plan.second_victim >= 0;
    record.steps = shared->steps;
    verdict.reruns = shared->reruns;
    record.has_passed = !testing::Test::HasFailure();
}

} // namespace mctest::chaos
