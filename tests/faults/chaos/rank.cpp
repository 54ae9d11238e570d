#include "rank.h"

#include "driver.h"

#include <filesystem>
#include <fstream>
#include <set>
#include <thread>

#include <sys/mman.h>
#include <sys/wait.h>

namespace mctest::chaos {
namespace {

namespace fs = std::filesystem;

// ---- Shrinking ----

// The processes of a child, given those of its parent.
Workload workload_of(const mc_comm *child, const Workload &parent) {
    Workload workload;
    for (int rank = 0; rank < mc_size(child); rank++)
        workload.members.push_back(parent.members.at(mc_parent_rank(child, rank)));
    return workload;
}

Processes set_of(const Workload &workload) {
    Processes processes = 0;
    for (const int process : workload.members)
        processes |= only(process);
    return processes;
}

Processes killed_in(const Plan &plan) {
    return (plan.fault == Fault::kill ? plan.lost : 0) |
           (plan.second_victim >= 0 ? only(plan.second_victim) : 0);
}

// A minority may go on after some kills, since the run knows that those ranks are dead.
size_t quorum_of(const Plan &plan) {
    return plan.fault == Fault::kill && plan.seed % 4 == 0 ? 1 : 0;
}

// Across hosts, only a majority may go on.
bool may_go_on(const Plan &plan, Processes voters) {
    const int tie_breaker = voters & only(plan.workloads[plan.target].members[0]) ? 1 : 0;
    return plan.setting.provider == Provider::shm || quorum_of(plan) ||
           2 * __builtin_popcount(voters) + tie_breaker > plan.size;
}

bool must_get_a_child(const Context &context) {
    const Plan &plan = context.plan;
    return !context.is_lost() && may_go_on(plan, plan.everyone() & ~plan.lost & ~killed_in(plan));
}

void die_while_shrinking(const Context &context) {
    sleep_for(3 * context.plan.delay);
    context.self.kill(context.process());
}

void shrink_and_go_on(const Context &context, const Driver &broken) {
    const Plan &plan = context.plan;
    const bool is_second_victim = context.process() == plan.second_victim;
    std::thread killer(
        is_second_victim ? die_while_shrinking : [](const Context &) {}, std::cref(context));
    mc_comm_options options =
        comm_options("survivors", plan.needs_deadline() ? plan.setting.timeout : 0);
    options.quorum = quorum_of(plan);
    mc_comm *child = nullptr;
    mc_status status = mc_comm_shrink(broken.comm(), broken.culprits().data(),
                                      broken.culprits().size(), &options, &child);
    Workload workload = workload_of(child, plan.workloads[plan.target]);
    context.shared.members[context.process()] =
        set_of(workload) ^ (context.plants(Plant::other_members) ? plan.lost : 0);
    killer.join();
    if (status != MC_OK) {
        EXPECT_FALSE(must_get_a_child(context)) << "the shrink failed: " << mc_last_error();
        EXPECT_TRUE(status == MC_ABORTED || status == MC_TIMEOUT) << mc_last_error();
        return;
    }
    const Processes absent = plan.fault <= Fault::cut ? plan.lost : 0;
    const Processes voters = context.is_lost() && absent ? absent : plan.everyone() & ~absent;
    EXPECT_TRUE(may_go_on(plan, voters)) << "a minority went on";
    const Case sum(Collective::all_reduce, 1 + plan.seed % 3000);
    if (const int second = workload.rank_of(plan.second_victim); second >= 0) {
        Trial trial(sum, child);
        EXPECT_TRUE(fails(trial.start(blocking(kLongTimeout)), MC_PEER_FAILED));
        EXPECT_TRUE(blames({second}));
        mc_comm *parent = std::exchange(child, nullptr);
        options.quorum = workload.members.size() - 1;
        ASSERT_OK(mc_comm_shrink(parent, &second, 1, &options, &child));
        EXPECT_OK(mc_comm_destroy(parent));
        workload = workload_of(child, workload);
    }
    // Behind a cut link, the victim's side may be the one that goes on.
    const Processes side = context.is_lost() ? plan.lost : plan.everyone() & ~plan.lost;
    EXPECT_EQ(set_of(workload), side & ~killed_in(plan)) << "the wrong members after a shrink";
    Trial trial(sum, child);
    ASSERT_OK(trial.start(blocking(kLongTimeout)));
    EXPECT_TRUE(trial.verify()) << "wrong sums after a shrink";
    EXPECT_OK(mc_comm_destroy(child));
}

// ---- What is left behind ----

// The process's descriptors, sockets among them, its shared mappings, and its threads.
std::multiset<std::string> resources() {
    std::multiset<std::string> found;
    std::error_code vanished;
    for (const fs::directory_entry &entry : fs::directory_iterator("/proc/self/fd"))
        found.insert("descriptor " + fs::read_symlink(entry, vanished).string());
    for (const fs::directory_entry &entry : fs::directory_iterator("/proc/self/task"))
        found.insert("thread " + entry.path().filename().string());
    std::ifstream maps("/proc/self/maps");
    for (std::string line; std::getline(maps, line);)
        if (line.at(line.find(' ') + 4) == 's')
            found.insert("mapping " + line.substr(line.find(' ')));
    return found;
}

void plant_leftovers(const Context &context) {
    if (context.plants(Plant::descriptor)) {
        ASSERT_GE(dup(STDERR_FILENO), 0);
    }
    if (context.plants(Plant::mapping))
        map_shared(1);
    if (context.plants(Plant::thread))
        std::thread(pause).detach();
    if (context.plants(Plant::shm_file))
        std::ofstream("/dev/shm/planted");
    if (context.plants(Plant::process))
        fork_child([] {});
}

void check_leftovers(const std::multiset<std::string> &before, double seconds) {
    std::string left;
    // A thread that has been joined may still be listed for a moment.
    eventually(
        [&] {
            left.clear();
            const std::multiset<std::string> after = resources();
            for (const std::string &item : after)
                // mc_mem_alloc's one file is kept for the life of the process.
                if (after.count(item) > before.count(item) && !mentions(item, "meshcomms-arena"))
                    left += "\nleft behind: a " + item;
            return left.empty();
        },
        seconds);
    EXPECT_TRUE(left.empty()) << left;
    EXPECT_EQ(waitpid(-1, nullptr, WNOHANG), -1) << "left behind: a process";
}

// ---- The round ----

void in_thread(std::vector<std::thread> &threads, std::function<void()> body) {
    threads.emplace_back([body = std::move(body)] { catching(body); });
}

void run_workloads(const Context &context, Injector &injector, std::deque<Driver> &drivers) {
    const Plan &plan = context.plan;
    std::vector<std::thread> threads;
    if (context.process() == plan.observer && plan.fault != Fault::mismatch &&
        plan.fault != Fault::absent)
        in_thread(threads, [&] { injector.run(drivers[plan.target].comm()); });
    for (size_t number = 1; number < drivers.size(); number++)
        if (drivers[number].comm())
            in_thread(threads, [&, number] { drivers[number].run(); });
    catching([&] { drivers[0].run(); });
    for (std::thread &thread : threads)
        thread.join();
}

void play_round(const Context &context, mc_comm *world) {
    const Plan &plan = context.plan;
    SharedState &shared = context.shared;
    const int process = context.process();
    Injector injector(context);
    std::deque<Driver> drivers;
    for (int number = 0; number < static_cast<int>(plan.workloads.size()); number++)
        drivers.emplace_back(context, number, world, injector);
    shared.add(shared.ready, process);
    shared.await("the others to be ready", shared.ready, plan.everyone());

    run_workloads(context, injector, drivers);
    shared.add(shared.settled, process);
    const Processes active = plan.everyone() & ~(plan.fault <= Fault::absent ? plan.lost : 0);
    const Processes lasting = plan.everyone() & ~killed_in(plan);
    if (active & only(process)) {
        shared.await("the others' errors", shared.settled, active);
        for (Driver &driver : drivers)
            driver.check_health();
        shared.add(shared.checked, process);
        shared.await("the others' checks", shared.checked, active);
        if (plan.shrinks)
            shrink_and_go_on(context, drivers[plan.target]);
        shared.add(shared.shrunk, process);
    }
    // The first that stays: the observer itself may be gone.
    if (process == __builtin_ctz(active & lasting)) {
        shared.await("the others to shrink", shared.shrunk, active & lasting);
        injector.release();
    }
    shared.await("the release", [&] { return shared.is_released.load(); });

    for (Driver &driver : drivers)
        driver.close();
    shared.add(shared.finished, process);
    shared.await("the others to finish", shared.finished, lasting);
    for (const Driver &driver : drivers)
        driver.check_buffers();
}

} // namespace

void run_rank(const Rank &self, const Plan &plan, SharedState &shared, const Cable *cable) {
    const Context context{plan, shared, self, cable};
    // A sanitizer's own thread starts with the process's second.
    if (kSanitized)
        std::thread([] {}).join();
    const std::multiset<std::string> before = resources();
    const mc_comm_options options = comm_options("workload 0");
    mc_comm *world = nullptr;
    ASSERT_OK(mc_comm_create(self.store(), self.rank, self.size, &options, &world));
    play_round(context, world);
    plant_leftovers(context);
    check_leftovers(before, plan.setting.slack);
}

} // namespace mctest::chaos
