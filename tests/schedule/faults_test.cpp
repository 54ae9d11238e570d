// The checker is only as good as the faults that it finds, so these are planted in real schedules.
#include "checker.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <set>

namespace schedule {
namespace {

using Script = std::vector<Rounds>;
using Steps = std::vector<mc_step>;

Script record(const Call &call) {
    Script script;
    for (int rank = 0; rank < call.ranks(); rank++)
        script.push_back(rounds_of(call, rank));
    return script;
}

// Every algorithm, on hosts that pair up, and that have more ranks than rails.
std::vector<Call> specimens() {
    Placement uneven("uneven", {0, 1, 2, 0, 3, 4, 1, 2, 3, 4, 0, 2});
    auto by = [&](const char *algorithm) { return uneven.forcing(algorithm); };
    return {{by("tree"), MC_ALL_REDUCE, 64},
            {by("halving"), MC_ALL_REDUCE, 64 * MC_KIB, 0, 2, 2},
            {by("direct"), MC_ALL_REDUCE, 64},
            {by("slices"), MC_ALL_REDUCE, 256 * MC_KIB, 0, 2, 2},
            {by("tree"), MC_REDUCE, 64, 6},
            {by("halving"), MC_REDUCE, 2 * MC_MIB, 6},
            {by("slices"), MC_REDUCE, 16 * MC_KIB, 6},
            {by("rotation"), MC_REDUCE, 64, 6},
            {by("rotation"), MC_REDUCE_SCATTER, 8 * MC_KIB},
            {by("tree"), MC_BROADCAST, 64, 6},
            {by("halving"), MC_BROADCAST, 64 * MC_KIB, 6},
            {by("direct"), MC_BROADCAST, 64, 6},
            {by("ring"), MC_BROADCAST, 64 * MC_KIB, 6},
            {by("packed"), MC_ALL_GATHER, 8 * MC_KIB},
            {by("ring"), MC_ALL_GATHER, 8 * MC_KIB},
            {by("packed"), MC_REDUCE_SCATTER, 8 * MC_KIB},
            {by("pat"), MC_REDUCE_SCATTER, 8 * MC_KIB},
            {Placement::equal(2, 1), MC_REDUCE_SCATTER, 64},
            {by("bruck"), MC_ALL_TO_ALL, 64},
            {by("pairwise"), MC_ALL_TO_ALL, 8 * MC_KIB},
            {by("binomial"), MC_GATHER, 64, 5},
            {by("binomial"), MC_SCATTER, 64, 5}};
}

// Plants a fault in each step of each specimen in turn. `plant` is false where it does not apply.
void expect_caught_everywhere(const std::function<bool(Steps &, Steps::iterator)> &plant) {
    int planted = 0;
    for (const Call &call : specimens()) {
        const Script sound = record(call);
        for (int rank = 0; rank < call.ranks(); rank++) {
            for (size_t round = 0; round < sound[rank].size(); round++) {
                for (size_t step = 0; step < sound[rank][round].steps.size(); step++) {
                    Script script = sound;
                    Steps &steps = script[rank][round].steps;
                    if (!plant(steps, steps.begin() + static_cast<ptrdiff_t>(step)))
                        continue;
                    planted++;
                    ASSERT_NE(check(call, script).fault, Fault::None)
                        << call.describe() << ": rank " << rank << ", round " << round << ", step "
                        << step;
                }
            }
        }
    }
    EXPECT_GT(planted, 10);
}

mc_step &find(Round &round, mc_step_kind kind) {
    auto step = std::find_if(round.steps.begin(), round.steps.end(),
                             [&](const mc_step &each) { return each.kind == kind; });
    return round.steps.at(step - round.steps.begin());
}

Call lone_ranks(int ranks, mc_kind kind, size_t bytes, const char *algorithm = "tree") {
    return {Placement::equal(ranks, 1).forcing(algorithm), kind, bytes};
}

TEST(Checker, PassesTheSpecimensOfEveryAlgorithmUntouched) {
    std::set<const mc_algorithm *> used;
    for (const Call &call : specimens()) {
        EXPECT_EQ(check(call, record(call)).text, "");
        used.insert(algorithm_of(call));
    }
    for (const mc_algorithm *const *each = mc_algorithms; *each; each++)
        EXPECT_TRUE(used.count(*each)) << (*each)->name;
}

TEST(Checker, CatchesAnyDroppedStep) {
    expect_caught_everywhere([](Steps &steps, Steps::iterator step) {
        steps.erase(step);
        return true;
    });
}

TEST(Checker, CatchesAnyDuplicatedMessageOrHostStep) {
    expect_caught_everywhere([](Steps &steps, Steps::iterator step) {
        if (step->kind == MC_STEP_COPY)
            return false;
        steps.push_back(mc_step(*step));
        return true;
    });
}

TEST(Checker, CatchesAnyMisplacedSourceOrTarget) {
    expect_caught_everywhere([](Steps &, Steps::iterator step) {
        step->from.offset += 4;
        return step->kind != MC_STEP_RECEIVE && step->kind != MC_STEP_HOST;
    });
    expect_caught_everywhere([](Steps &, Steps::iterator step) {
        step->to.offset += 4;
        return step->kind != MC_STEP_SEND && step->kind != MC_STEP_HOST;
    });
}

TEST(Checker, CatchesAnySwappedOperands) {
    expect_caught_everywhere([](Steps &, Steps::iterator step) {
        step->peer_first = !step->peer_first;
        return step->kind == MC_STEP_REDUCE;
    });
}

TEST(Checker, CatchesAnyWrongPeer) {
    expect_caught_everywhere([](Steps &, Steps::iterator step) {
        step->peer ^= 1;
        return step->kind != MC_STEP_COPY && step->kind != MC_STEP_HOST;
    });
}

TEST(Checker, CatchesAMisplacedSpanOfAHostStep) {
    Call call{Placement::equal(4, 2), MC_ALL_TO_ALL, 64};
    Script script = record(call);
    Round &round = script[0][0];
    size_t out = find(round, MC_STEP_HOST).host.out;
    std::swap(round.spans[out], round.spans[out + 1]);
    EXPECT_EQ(check(call, script).fault, Fault::WrongResult);
}

TEST(Checker, CatchesMessagesInAnotherOrderThanTheirReceives) {
    Call call = lone_ranks(2, MC_BROADCAST, 2 * MC_MIB);
    Script script = record(call);
    Round all;
    for (const Round &round : script[0])
        all.steps.insert(all.steps.end(), round.steps.begin(), round.steps.end());
    script[0] = {all};
    ASSERT_EQ(check(call, script).text, "");
    std::reverse(script[0][0].steps.begin(), script[0][0].steps.end());
    EXPECT_EQ(check(call, script).fault, Fault::WrongResult);
}

TEST(Checker, CatchesAContributionThatNeverArrives) {
    Call call = lone_ranks(2, MC_ALL_REDUCE, 64);
    Script script = record(call);
    find(script[1][0], MC_STEP_REDUCE).kind = MC_STEP_RECEIVE;
    EXPECT_EQ(check(call, script).fault, Fault::WrongResult);
}

TEST(Checker, CatchesAContributionThatArrivesTwice) {
    Call call = lone_ranks(2, MC_REDUCE, 64);
    Script script = record(call);
    for (Rounds &rounds : script)
        rounds.push_back(Round(rounds[0]));
    find(script[0][1], MC_STEP_REDUCE).from = {MC_OUT, 0};
    EXPECT_EQ(check(call, script).fault, Fault::WrongResult);
}

TEST(Checker, CatchesTheRightOperandsInTheWrongTree) {
    // ((x0 x1) x2) x3, where comms.h promises (x0 x1) (x2 x3).
    Call call = lone_ranks(4, MC_REDUCE, 64);
    Script script = record(call);
    Round send = script[1][0], reduce = script[0][1];
    script[0].pop_back();
    for (int rank : {2, 3}) {
        script[rank] = {send};
        find(reduce, MC_STEP_REDUCE).peer = rank;
        script[0].push_back(reduce);
    }
    EXPECT_EQ(check(call, script).fault, Fault::WrongResult);
}

TEST(Checker, CatchesACyclicWait) {
    // Bruck's first round is a ring. Here every rank sends before it receives.
    Call call = lone_ranks(12, MC_ALL_TO_ALL, 64, "bruck");
    Script script = record(call);
    auto send_first = [](Rounds &rounds) {
        Round receive{{rounds[0].steps.back()}, {}};
        rounds[0].steps.pop_back();
        rounds.insert(rounds.begin() + 1, receive);
    };
    std::for_each(script.begin() + 1, script.end(), send_first);
    ASSERT_EQ(check(call, script).text, "");
    send_first(script[0]);
    EXPECT_EQ(check(call, script).fault, Fault::Deadlock);
}

TEST(Checker, CatchesABarrierThatSkipsALevel) {
    Call call = lone_ranks(8, MC_BARRIER, 0);
    Script script = record(call);
    for (Rounds &rounds : script)
        rounds.pop_back();
    EXPECT_EQ(check(call, script).fault, Fault::WrongResult);
}

TEST(Checker, CatchesAHazardThatExistsOnlyInPlace) {
    for (mc_kind kind : {MC_ALL_REDUCE, MC_ALL_TO_ALL}) {
        Call call = lone_ranks(2, kind, 64);
        Script script = record(call);
        call.in_place = [](int rank) { return rank == 1; };
        EXPECT_EQ(check(call, script).fault, Fault::Hazard) << name_of(kind);
    }
}

TEST(Checker, CatchesRoundsThatRunTogether) {
    Call call = lone_ranks(4, MC_ALL_REDUCE, 64);
    Script script = record(call);
    Rounds &rounds = script[2];
    rounds[0].steps.insert(rounds[0].steps.end(), rounds[1].steps.begin(), rounds[1].steps.end());
    rounds.pop_back();
    EXPECT_EQ(check(call, script).fault, Fault::Hazard);
}

TEST(Checker, CatchesAStrayCopyThatLeavesTheResultRight) {
    Call call = lone_ranks(2, MC_ALL_GATHER_V, 0);
    call.offered = [](int, int) { return 16; };
    auto fault_of = [&](mc_place from, mc_place to) {
        Script script = record(call);
        mc_step stray{};
        stray.kind = MC_STEP_COPY;
        stray.from = from;
        stray.to = to;
        stray.bytes = 4;
        Steps &steps = script[1][0].steps;
        steps.insert(steps.begin(), stray);
        return check(call, script).fault;
    };
    // Rank 1 has a gap of 4 bytes before each block.
    EXPECT_EQ(fault_of({MC_IN, 0}, {MC_OUT, 4}), Fault::None);
    EXPECT_EQ(fault_of({MC_IN, 0}, {MC_OUT, 0}), Fault::OutOfBounds);
    EXPECT_EQ(fault_of({MC_IN, 0}, {MC_OUT, 37}), Fault::OutOfBounds);
    EXPECT_EQ(fault_of({MC_IN, 0}, {MC_SCRATCH, 0}), Fault::OutOfBounds);
    EXPECT_EQ(fault_of({MC_OUT, 4}, {MC_OUT, 8}), Fault::Unwritten);
    EXPECT_EQ(fault_of({MC_IN, 0}, {MC_IN, 4}), Fault::Malformed);
}

TEST(Checker, CatchesAFoldThatSkipsTheConversion) {
    Call call = lone_ranks(2, MC_ALL_REDUCE, 64);
    Script script = record(call);
    call.growth = 2;
    EXPECT_EQ(check(call, script).fault, Fault::Malformed);
}

} // namespace
} // namespace schedule
