// Each allocation and system call of set-up fails in turn, on one victim rank. A run without a
// failure finds the points, and what a process holds once it has closed everything.
#include "injector.h"
#include "program.h"

#include "comms/harness/job.h"
#include "comms/harness/random.h"
#include "comms/harness/sandbox.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <fstream>
#include <list>
#include <map>
#include <thread>

#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>

namespace mctest {
namespace {

constexpr int kMaxRanks = 6;
constexpr unsigned kMaxVisits = 24; // of one site in one step: more are rounds of polling
constexpr size_t kSample = 100;
constexpr size_t kMaxCasesAtOnce = 40;

// Only a rank that can tell nobody makes its peers wait this long.
double timeout() {
    return kSanitized ? 10 : 5;
}

enum class Creation {
    from_env,
    own_store,
    handles,
    local
};

struct Scenario {
    Creation creation;
    Placement placement;
    int victim; // with Creation::local, every rank is
    int ranks;
};

struct Outcome {
    mc_status status;
    int step;
    bool is_on_world;
    bool blames[kMaxRanks];
    char text[1024];
};

struct Holdings {
    size_t blocks, mapped_bytes, descriptors, threads;
};

// What the processes of one case tell the sweep.
struct Record {
    injection plan;
    pthread_barrier_t barrier; // Rank::meet polls, which so many cases at once cannot afford
    Outcome outcomes[kMaxRanks];
    Holdings holdings[kMaxRanks];
    char log[1024];      // the victim's
    bool has_left_store; // the victim, before its failure; known only of the caller's store
    char handles[kMaxRanks][4096];
};

Holdings holdings() {
    return {injector_held_blocks(), injector_mapped_bytes(), open_descriptors(), thread_count()};
}

// ---- Judging the ranks' errors ----

bool names_cause(const char *text, int error) {
    return strstr(text, strerror(error)) || (error == ENOMEM && strcasestr(text, "memory")) ||
           (error == ENOENT && strstr(text, "undefined symbol"));
}

// A rank that fails on one communicator leaves the others too, and is rightly blamed for that.
bool blames_rightly(const Record &record, int rank, int victim) {
    const Outcome &outcome = record.outcomes[rank];
    bool blames_any = false;
    for (int culprit = 0; culprit < kMaxRanks; culprit++) {
        const Outcome &its = record.outcomes[culprit];
        const bool has_left = its.status != MC_OK && its.is_on_world != outcome.is_on_world;
        if (outcome.blames[culprit] && culprit != victim && !has_left)
            return false;
        blames_any |= outcome.blames[culprit];
    }
    return blames_any || rank == victim;
}

// A victim that stays short may be unable to tell anybody, and one that has dropped a connection
// cannot know whose packets were on it.
bool may_be_mute(const Record &record) {
    return record.plan.lasts || strstr(record.log, "lost the connection");
}

bool may_guess(const Record &record) {
    return may_be_mute(record) &&
           std::any_of(record.outcomes, record.outcomes + kMaxRanks,
                       [](const Outcome &outcome) { return outcome.status == MC_TIMEOUT; });
}

bool all_blame_rightly(const Scenario &scenario, const Record &record) {
    for (int rank = 0; rank < scenario.ranks && scenario.creation != Creation::local; rank++)
        if (record.outcomes[rank].status != MC_OK && !blames_rightly(record, rank, scenario.victim))
            return false;
    return true;
}

// One rank may finish a call that fails on the others, and come to the shrink alone. Across hosts
// it is then no majority, which is MC_TIMEOUT too.
bool is_rightly_stranded(const Scenario &scenario, const Record &record, const Outcome &outcome) {
    const auto has_left = [&](const Outcome &other) {
        return other.status != MC_OK && other.step < outcome.step;
    };
    return strstr(outcome.text, "no majority") &&
           std::count_if(record.outcomes, record.outcomes + kMaxRanks, has_left) >=
               (scenario.ranks + 1) / 2;
}

// What is wrong with the ranks' errors, or null.
const char *fault_in(const Scenario &scenario, const Record &record) {
    bool any_failed = false, is_explained = names_cause(record.log, record.plan.target.error);
    for (const Outcome &outcome : record.outcomes) {
        if (outcome.status == MC_OK)
            continue;
        any_failed = true;
        is_explained |= names_cause(outcome.text, record.plan.target.error);
        if (!record.plan.has_fired)
            return "a call failed by itself";
        if (outcome.status == MC_INVALID_ARGUMENT || outcome.status == MC_MISMATCH)
            return "the caller is blamed";
        if (outcome.status == MC_TIMEOUT && (outcome.step > 0 || record.has_left_store) &&
            !may_be_mute(record) && !is_rightly_stranded(scenario, record, outcome))
            return "a rank that has met the others was not told, and timed out";
    }
    if (!all_blame_rightly(scenario, record) && !may_guess(record))
        return "the blame is not the victim's alone";
    return any_failed && !is_explained ? "neither an error nor the victim's log gives the cause"
                                       : nullptr;
}

// ---- One rank ----

Outcome outcome_of(mc_status status, int step, const program &state) {
    Outcome outcome = {status, step, !state.last_used, {}, ""};
    if (status == MC_OK)
        return outcome;
    snprintf(outcome.text, sizeof outcome.text, "%s", mc_last_error());
    int culprits[kMaxRanks];
    for (size_t i = 0, count = mc_last_culprits(culprits, kMaxRanks); i < count; i++)
        outcome.blames[program_world_rank(&state, culprits[i])] = true;
    return outcome;
}

Outcome run_steps(program &state, int victim) {
    const int rank = mc_rank(state.world);
    for (int step = 1; step < program_step_count; step++) {
        if (rank == victim)
            injector_enter_step(step);
        const mc_status status = program_steps[step].run(&state);
        EXPECT_FALSE(state.has_wrong_data) << "in " << program_steps[step].name;
        if (status != MC_OK)
            return outcome_of(status, step, state);
    }
    return {};
}

// A rank's handle, which is made before any failure, since its peers could not go on without it.
struct Handle {
    mc_handle *own = nullptr;
    const char *all[kMaxRanks] = {};
    uint64_t next_id = 0;
};

// The job's store, which notes when the victim acknowledges the last round across hosts.
struct WatchedStore {
    const mc_store *inner;
    Record *record; // null on other ranks
    mc_store handle{sizeof(mc_store), this, set, get};

    static mc_status set(void *context, const char *key, const void *value, size_t bytes) {
        const auto &self = *static_cast<WatchedStore *>(context);
        if (self.record && strstr(key, "/1/receipt") && !self.record->plan.has_fired)
            self.record->has_left_store = true;
        return self.inner->set(self.inner->context, key, value, bytes);
    }

    static mc_status get(void *context, const char *key, double timeout, void *value,
                         size_t capacity, size_t *bytes) {
        const mc_store *inner = static_cast<WatchedStore *>(context)->inner;
        return inner->get(inner->context, key, timeout, value, capacity, bytes);
    }
};

// `then` runs before anything is closed. Returns the outcomes of this process's ranks.
std::vector<Outcome> run_program(Rank &self, const Scenario &scenario, const mc_store *store,
                                 Handle &handle, double seconds,
                                 const std::function<void()> &then) {
    const mc_comm_options options = comm_options(nullptr, seconds);
    std::vector<mc_comm *> comms(scenario.creation == Creation::local ? scenario.ranks : 1);
    const mc_status status =
        scenario.creation == Creation::local
            ? mc_comm_create_local(scenario.ranks, &options, comms.data())
        : scenario.creation == Creation::handles
            ? mc_comm_create_from_handles(handle.own, handle.all, scenario.ranks, handle.next_id++,
                                          &options, comms.data())
        : scenario.creation == Creation::from_env
            ? mc_comm_from_env(&options, comms.data())
            : mc_comm_create(store, self.rank, scenario.ranks, &options, comms.data());
    std::vector<Outcome> outcomes(comms.size(), outcome_of(status, 0, {}));
    const auto run_rank = [&](size_t index) {
        program state = {};
        state.world = comms[index];
        if (status == MC_OK)
            outcomes[index] = run_steps(state, scenario.victim);
        if (index == 0)
            then();
        EXPECT_OK(program_close(&state));
    };
    std::vector<std::thread> threads;
    for (size_t index = 1; index < comms.size(); index++)
        threads.emplace_back(run_rank, index);
    run_rank(0);
    for (std::thread &thread : threads)
        thread.join();
    return outcomes;
}

void expect_no_more_than(const Holdings &usual) {
    const Holdings held = holdings();
    EXPECT_LE(held.blocks, usual.blocks);
    EXPECT_LE(held.mapped_bytes, usual.mapped_bytes);
    EXPECT_LE(held.descriptors, usual.descriptors);
    // A thread stays listed for a moment after it has been joined.
    EXPECT_TRUE(eventually([&] { return holdings().threads <= usual.threads; }));
}

// `usual` is null in the run without a failure.
void live_through(Rank &self, const Scenario &scenario, Record &record, const Record *usual) {
    Log log;
    // A connection that failed would go on to load UCX, which would pass for a leak.
    if (!getenv("MESHCOMMS_TRANSPORT"))
        injector_hide_libraries();
    const bool is_victim = self.rank == scenario.victim;
    const size_t threads_before = holdings().threads;
    Handle handle;
    if (scenario.creation == Creation::handles) {
        EXPECT_OK(mc_handle_create(&handle.own));
        snprintf(record.handles[self.rank], sizeof record.handles[0], "%s",
                 mc_handle_text(handle.own));
        std::copy_n(record.handles, scenario.ranks, handle.all);
    }
    pthread_barrier_wait(&record.barrier);
    if (is_victim)
        injector_arm(&record.plan);
    WatchedStore store = {self.store(), is_victim ? &record : nullptr};
    // It keeps the process's connections and threads, so that lasting damage to them shows.
    mc_comm *bystander = nullptr;
    const std::vector<Outcome> outcomes =
        run_program(self, scenario, &store.handle, handle, usual ? timeout() : kLongTimeout, [&] {
            injector_arm(nullptr);
            EXPECT_OK(mc_comm_create_local(1, nullptr, &bystander));
        });
    std::copy(outcomes.begin(), outcomes.end(), record.outcomes + self.rank);
    for (const std::string &line : is_victim ? log.lines() : std::vector<std::string>())
        strncat(record.log, line.c_str(), sizeof record.log - strlen(record.log) - 1);

    pthread_barrier_wait(&record.barrier);
    if (const char *fault = self.rank == 0 ? fault_in(scenario, record) : nullptr)
        ADD_FAILURE() << fault;
    for (const Outcome &again :
         run_program(self, scenario, self.store(), handle, kLongTimeout, [] {}))
        EXPECT_EQ(again.status, MC_OK) << "in a new communicator: " << again.text;
    pthread_barrier_wait(&record.barrier);
    EXPECT_OK(mc_comm_destroy(bystander));
    mc_handle_free(handle.own);
    if (usual)
        return expect_no_more_than(usual->holdings[self.rank]);
    // UCX and the sanitizers keep threads of their own.
    eventually([&] { return holdings().threads <= threads_before; }, 0.2);
    record.holdings[self.rank] = holdings();
}

// ---- One case ----

std::string describe(const injection &plan) {
    Dl_info library;
    dladdr(plan.target.address, &library);
    std::ostringstream text, command;
    text << plan.target.function << " failed" << (plan.lasts ? " from" : " at") << " visit "
         << plan.target.visits << " in " << program_steps[plan.target.step].name << ", under";
    command << "addr2line -s -e '" << library.dli_fname << "'" << std::hex;
    for (int i = 0; i < plan.frame_count; i++) {
        Dl_info frame;
        if (dladdr(plan.frames[i], &frame) && frame.dli_fbase == library.dli_fbase)
            command << " "
                    << static_cast<char *>(plan.frames[i]) - static_cast<char *>(frame.dli_fbase) -
                           1;
    }
    FILE *lines = popen((command.str() + " </dev/null").c_str(), "r");
    for (char line[256]; lines && fscanf(lines, "%255s%*[^\n]", line) == 1;)
        if (!strstr(line, "injector"))
            text << " " << line;
    if (lines)
        pclose(lines);
    return text.str();
}

void run_case(const Scenario &scenario, Record &record, const Record *usual) {
    const int processes = scenario.creation == Creation::local ? 1 : scenario.ranks;
    pthread_barrierattr_t shared;
    pthread_barrierattr_init(&shared);
    pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
    pthread_barrier_init(&record.barrier, &shared, processes);
    Job job(processes);
    if (scenario.placement.has_network())
        job.set("MASTER_ADDR", "192.0.2.1")
            .set("MASTER_PORT", std::to_string(10000 + getpid() % 20000));
    // A rank that has failed stays for no more than a second to tell its peers why.
    job.unless_stalled(usual != nullptr, "the blame is not|was not told");
    job.before_rerun([&, untouched = record] {
        record = untouched;
        pthread_barrier_init(&record.barrier, &shared, processes);
    });
    job.placed(scenario.placement).unjoined().run([&](Rank &self) {
        live_through(self, scenario, record, usual);
    });
    if (!testing::Test::HasFailure())
        return;
    std::ostringstream story;
    story << "on rank " << scenario.victim << ", "
          << (record.plan.has_fired ? describe(record.plan) : "nothing failed");
    for (int rank = 0; rank < scenario.ranks; rank++)
        story << "\nrank " << rank << ": " << mc_status_name(record.outcomes[rank].status) << " "
              << record.outcomes[rank].text;
    ADD_FAILURE() << story.str() << "\nthe victim's log: " << record.log;
}

// ---- The sweep ----

struct Point {
    const Scenario *scenario;
    const Record *usual;
    call_site site;
    bool lasts;
    uint64_t name; // outlasts a new build, and the varying counts of visits
};

// From its function, its step, and its place among that step's calls of that function.
uint64_t name_of(const call_site &site, const injection &plan) {
    const auto precedes = [&](const call_site &other) {
        return other.step == site.step && strcmp(other.function, site.function) == 0 &&
               other.address < site.address;
    };
    uint64_t name =
        derive(site.step, std::count_if(plan.sites, plan.sites + plan.site_count, precedes));
    for (const char *letter = site.function; *letter; letter++)
        name = derive(name, *letter);
    return name;
}

void add_points(const Scenario &scenario, const Record &usual, std::vector<Point> &points) {
    for (size_t index = 0; index < usual.plan.site_count; index++) {
        call_site site = usual.plan.sites[index];
        const uint64_t name = derive(name_of(site, usual.plan), scenario.victim);
        for (site.visits = std::min(site.visits, kMaxVisits); site.visits > 0; site.visits--) {
            points.push_back({&scenario, &usual, site, false, derive(name, site.visits)});
            if (site.needs != NO_RESOURCE)
                points.push_back({&scenario, &usual, site, true, derive(~name, site.visits)});
        }
    }
}

// A point that comes or goes with the scheduling displaces only one other.
void take_sample(std::vector<Point> &points) {
    const char *setting = getenv("MC_TEST_SEED");
    const uint64_t seed = setting ? std::stoull(setting) : 1;
    std::sort(points.begin(), points.end(), [&](const Point &one, const Point &other) {
        return derive(seed, one.name) < derive(seed, other.name);
    });
    points.resize(std::min(points.size(), kSanitized ? kSample / 3 : kSample));
}

// By address, since a name shifts when a site beside it is not reached, and no point may be missed.
void take_part(std::vector<Point> &points) {
    unsigned part = 1, parts = 1;
    const char *setting = getenv("MC_TEST_PART");
    ASSERT_TRUE(!setting || (sscanf(setting, "%u/%u", &part, &parts) == 2 && part - 1 < parts));
    const char *step = getenv("MC_TEST_STEP");
    const auto is_in_another = [&](const Point &point) {
        if (step && point.site.step != std::stoi(step))
            return true;
        const uintptr_t offset = reinterpret_cast<uintptr_t>(point.site.address) % 4096;
        return derive(offset, point.site.visits + 100 * point.site.step) % parts != part - 1;
    };
    points.erase(std::remove_if(points.begin(), points.end(), is_in_another), points.end());
}

// A case's exit status.
enum Verdict {
    kWrong = 1,
    kNotReached,
    kHarmless,
    kTold,
    kTimedOut,
    kGuessedWrong
};

Verdict try_point(const Point &point) {
    const Scenario &scenario = *point.scenario;
    const Shared<Record> record;
    record->plan.target = point.site;
    record->plan.lasts = point.lasts;
    run_case(scenario, *record, point.usual);
    fflush(nullptr);
    Verdict verdict = record->plan.has_fired ? kHarmless : kNotReached;
    for (const Outcome &outcome : record->outcomes)
        if (outcome.status != MC_OK)
            verdict = std::max(verdict, outcome.status == MC_TIMEOUT ? kTimedOut : kTold);
    if (!all_blame_rightly(scenario, *record))
        verdict = kGuessedWrong;
    return testing::Test::HasFailure() ? kWrong : verdict;
}

size_t runnable_threads() {
    std::ifstream file("/proc/loadavg");
    double average;
    size_t count = 0;
    file >> average >> average >> average >> count;
    return count;
}

// Cases that wait for a deadline overlap, while only a few at a time compete for the cores.
std::map<int, size_t> try_side_by_side(const std::vector<Point> &points, double seconds_a_case) {
    std::map<int, size_t> verdicts;
    struct Case {
        explicit Case(const Point &point) : child([&] { _exit(try_point(point)); }) {}
        Child child;
        double start = now();
    };
    std::list<Case> started;
    const auto reap = [&] {
        started.remove_if([&](Case &each) {
            if (!each.child.has_ended())
                return false;
            verdicts[std::max<int>(each.child.wait().code, kWrong)]++;
            return true;
        });
        return started.size();
    };
    const auto has_room = [&] {
        const size_t cores = std::thread::hardware_concurrency(), cases = reap();
        const size_t young = std::count_if(started.begin(), started.end(), [&](const Case &each) {
            return now() < each.start + 4 * seconds_a_case;
        });
        return cases < kMaxCasesAtOnce && young <= (runnable_threads() > 8 * cores ? 0 : cores);
    };
    for (const Point &point : points) {
        eventually(has_room, INFINITY);
        started.emplace_back(point);
    }
    eventually([&] { return reap() == 0; }, INFINITY);
    return verdicts;
}

void sweep(Creation creation, const Placement &placement, int ranks = 3, int second_victim = 2) {
    const Scenario scenarios[] = {{creation, placement, 0, ranks},
                                  {creation, placement, second_victim, ranks}};
    const Shared<Record> usual[2];
    std::vector<Point> points;
    double seconds_a_case = timeout() / 20;
    for (int i = 0; i < (creation == Creation::local ? 1 : 2); i++) {
        const double start = now();
        run_case(scenarios[i], *usual[i], nullptr);
        if (testing::Test::HasFailure() || testing::Test::IsSkipped())
            return;
        seconds_a_case = std::min(seconds_a_case, now() - start);
        add_points(scenarios[i], *usual[i], points);
    }
    const size_t all = points.size();
    full_run() ? take_part(points) : take_sample(points);
    std::map<int, size_t> verdicts = try_side_by_side(points, seconds_a_case);
    printf("%zu of %zu points: %zu harmless, %zu errors at once, %zu at the deadline, %zu there "
           "with another culprit, %zu not reached, %zu wrong\n",
           points.size(), all, verdicts[kHarmless], verdicts[kTold], verdicts[kTimedOut],
           verdicts[kGuessedWrong], verdicts[kNotReached], verdicts[kWrong]);
    fflush(stdout);
    EXPECT_EQ(verdicts[kWrong], 0U);
    EXPECT_GT(verdicts[kTold], 0U) << "the injector has no effect";
    EXPECT_LT(verdicts[kNotReached], points.size() / 2);
}

TEST(SetUp, FailsCleanlyOnOneHost) {
    sweep(Creation::from_env, Placement::on({0}));
}

TEST(SetUp, FailsCleanlyOnTwoHostsWithTheCallersStore) {
    sweep(Creation::own_store, Placement::on({0, 1, 0}));
}

TEST(SetUp, FailsCleanlyOnTwoHostsWithHandles) {
    if (!full_run())
        GTEST_SKIP() << "a long sweep: set MC_TEST_FULL=1";
    sweep(Creation::handles, Placement::on({0, 1, 0}));
}

TEST(SetUp, FailsCleanlyInNetworkNamespaces) {
    Network::with(2, [](const Network &network) {
        sweep(Creation::from_env, Placement::on({0, 1, 1}, &network));
    });
}

TEST(SetUp, FailsCleanlyOverTcp) {
    sweep(Creation::from_env, Placement::over("tcp"));
}

// Rank 0 is a replica, and rank 1 its client. With fewer ranks, each is a neighbour of all.
TEST(SetUp, FailsCleanlyWhereAddressesAreLookedUp) {
    if (!full_run())
        GTEST_SKIP() << "a long sweep: set MC_TEST_FULL=1";
    setenv("MESHCOMMS_ADDRESS_REPLICAS", "2", 1);
    sweep(Creation::own_store, Placement::over("tcp"), kMaxRanks, 1);
    unsetenv("MESHCOMMS_ADDRESS_REPLICAS");
}

TEST(SetUp, FailsCleanlyOverUcx) {
    if (!full_run())
        GTEST_SKIP() << "a long sweep: set MC_TEST_FULL=1";
    sweep(Creation::from_env, Placement::over("ucx"));
}

TEST(SetUp, FailsCleanlyAmongThreads) {
    sweep(Creation::local, Placement::on({0}));
}

TEST(SetUp, FailsCleanlyAmongThreadsOverTcp) {
    if (!full_run())
        GTEST_SKIP() << "a long sweep: set MC_TEST_FULL=1";
    sweep(Creation::local, Placement::over("tcp"));
}

} // namespace
} // namespace mctest
