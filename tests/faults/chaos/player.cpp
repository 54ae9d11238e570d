#include "player.h"

#include "runner.h"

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
Lane lane_of(const mc_comm *child, const Lane &parent) {
    Lane lane;
    for (int rank = 0; rank < mc_size(child); rank++)
        lane.members.push_back(parent.members.at(mc_parent_rank(child, rank)));
    return lane;
}

Processes set_of(const Lane &lane) {
    Processes processes = 0;
    for (const int process : lane.members)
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
    const int tie_breaker = voters & only(plan.lanes[plan.target].members[0]) ? 1 : 0;
    return plan.setting.provider == Provider::shm || quorum_of(plan) ||
           2 * __builtin_popcount(voters) + tie_breaker > plan.size;
}

bool must_get_a_child(const Scene &scene) {
    const Plan &plan = scene.plan;
    return !scene.is_lost() && may_go_on(plan, plan.everyone() & ~plan.lost & ~killed_in(plan));
}

void die_while_shrinking(const Scene &scene) {
    sleep_for(3 * scene.plan.delay);
    scene.self.kill(scene.process());
}

void shrink_and_go_on(const Scene &scene, const Runner &broken) {
    const Plan &plan = scene.plan;
    const bool is_doomed = scene.process() == plan.second_victim;
    std::thread killer(
        is_doomed ? die_while_shrinking : [](const Scene &) {}, std::cref(scene));
    mc_comm_options options =
        comm_options("survivors", plan.needs_deadline() ? plan.setting.timeout : 0);
    options.quorum = quorum_of(plan);
    mc_comm *child = nullptr;
    mc_status status = mc_comm_shrink(broken.comm(), broken.culprits().data(),
                                      broken.culprits().size(), &options, &child);
    Lane lane = lane_of(child, plan.lanes[plan.target]);
    scene.ledger.members[scene.process()] =
        set_of(lane) ^ (scene.plants(Plant::other_members) ? plan.lost : 0);
    killer.join();
    if (status != MC_OK) {
        EXPECT_FALSE(must_get_a_child(scene)) << "the shrink failed: " << mc_last_error();
        EXPECT_TRUE(status == MC_ABORTED || status == MC_TIMEOUT) << mc_last_error();
        return;
    }
    const Processes absent = plan.fault <= Fault::cut ? plan.lost : 0;
    const Processes voters = scene.is_lost() && absent ? absent : plan.everyone() & ~absent;
    EXPECT_TRUE(may_go_on(plan, voters)) << "a minority went on";
    const Case sum(Collective::all_reduce, 1 + plan.seed % 3000);
    if (const int doomed = lane.rank_of(plan.second_victim); doomed >= 0) {
        Trial trial(sum, child);
        EXPECT_TRUE(fails(trial.start(blocking(kPatience)), MC_PEER_FAILED));
        EXPECT_TRUE(blames({doomed}));
        mc_comm *parent = std::exchange(child, nullptr);
        options.quorum = lane.members.size() - 1;
        ASSERT_OK(mc_comm_shrink(parent, &doomed, 1, &options, &child));
        EXPECT_OK(mc_comm_destroy(parent));
        lane = lane_of(child, lane);
    }
    // Behind a cut link, the victim's side may be the one that goes on.
    const Processes side = scene.is_lost() ? plan.lost : plan.everyone() & ~plan.lost;
    EXPECT_EQ(set_of(lane), side & ~killed_in(plan)) << "the wrong members after a shrink";
    Trial trial(sum, child);
    ASSERT_OK(trial.start(blocking(kPatience)));
    EXPECT_TRUE(trial.verify()) << "wrong sums after a shrink";
    EXPECT_OK(mc_comm_destroy(child));
}

// ---- What is left behind ----

// The process's descriptors, sockets among them, its shared mappings, and its threads.
std::multiset<std::string> belongings() {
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

void plant_leftovers(const Scene &scene) {
    if (scene.plants(Plant::descriptor)) {
        ASSERT_GE(dup(STDERR_FILENO), 0);
    }
    if (scene.plants(Plant::mapping))
        map_shared(1);
    if (scene.plants(Plant::thread))
        std::thread(pause).detach();
    if (scene.plants(Plant::shm_file))
        std::ofstream("/dev/shm/planted");
    if (scene.plants(Plant::process))
        fork_child([] {});
}

void check_leftovers(const std::multiset<std::string> &before, double seconds) {
    std::string left;
    // A thread that has been joined may still be listed for a moment.
    eventually(
        [&] {
            left.clear();
            const std::multiset<std::string> after = belongings();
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

void run_lanes(const Scene &scene, Saboteur &saboteur, std::deque<Runner> &runners) {
    const Plan &plan = scene.plan;
    std::vector<std::thread> threads;
    if (scene.process() == plan.witness && plan.fault != Fault::mismatch &&
        plan.fault != Fault::absent)
        in_thread(threads, [&] { saboteur.run(runners[plan.target].comm()); });
    for (size_t number = 1; number < runners.size(); number++)
        if (runners[number].comm())
            in_thread(threads, [&, number] { runners[number].run(); });
    catching([&] { runners[0].run(); });
    for (std::thread &thread : threads)
        thread.join();
}

void play_round(const Scene &scene, mc_comm *world) {
    const Plan &plan = scene.plan;
    Ledger &ledger = scene.ledger;
    const int process = scene.process();
    Saboteur saboteur(scene);
    std::deque<Runner> runners;
    for (int number = 0; number < static_cast<int>(plan.lanes.size()); number++)
        runners.emplace_back(scene, number, world, saboteur);
    ledger.add(ledger.ready, process);
    ledger.await("the others to be ready", ledger.ready, plan.everyone());

    run_lanes(scene, saboteur, runners);
    ledger.add(ledger.settled, process);
    const Processes active = plan.everyone() & ~(plan.fault <= Fault::absent ? plan.lost : 0);
    const Processes lasting = plan.everyone() & ~killed_in(plan);
    if (active & only(process)) {
        ledger.await("the others' errors", ledger.settled, active);
        for (Runner &runner : runners)
            runner.check_health();
        ledger.add(ledger.checked, process);
        ledger.await("the others' checks", ledger.checked, active);
        if (plan.shrinks)
            shrink_and_go_on(scene, runners[plan.target]);
        ledger.add(ledger.shrunk, process);
    }
    // The first that stays: the witness itself may be gone.
    if (process == __builtin_ctz(active & lasting)) {
        ledger.await("the others to shrink", ledger.shrunk, active & lasting);
        saboteur.release();
    }
    ledger.await("the release", [&] { return ledger.is_released.load(); });

    for (Runner &runner : runners)
        runner.close();
    ledger.add(ledger.finished, process);
    ledger.await("the others to finish", ledger.finished, lasting);
    for (const Runner &runner : runners)
        runner.check_buffers();
}

} // namespace

void play(const Rank &self, const Plan &plan, Ledger &ledger, const Cable *cable) {
    const Scene scene{plan, ledger, self, cable};
    // A sanitizer's own thread starts with the process's second.
    if (kSanitized)
        std::thread([] {}).join();
    const std::multiset<std::string> before = belongings();
    const mc_comm_options options = comm_options("lane 0");
    mc_comm *world = nullptr;
    ASSERT_OK(mc_comm_create(self.store(), self.rank, self.size, &options, &world));
    play_round(scene, world);
    plant_leftovers(scene);
    check_leftovers(before, plan.setting.slack);
}

} // namespace mctest::chaos
