// The agreement of a shrink, in a simulated network that delays, reorders and loses stances, while
// ranks crash and are wrongly taken for silent.
extern "C" {
#include "leaves/agreement/agreement.h"
}

#include <gtest/gtest.h>

#include <cstdlib>
#include <cstring>
#include <map>
#include <random>
#include <set>
#include <vector>

namespace {

struct Weather {
    int crashes;
    bool false_alarms;
    uint64_t quorum = 0;
    bool firewall = false; // living ranks seem gone, to some ranks and for good
};

class Simulation {
public:
    Simulation(unsigned seed, Weather weather)
        : random_(seed), weather_(weather), size_(2 + below(5)), voters_(size_), ranks_(size_),
          has_crashed_(size_) {
        for (int rank = 0; rank < size_; rank++) {
            voters_[rank].resize(size_);
            ranks_[rank] = {rank, size_, true, 1000 * (rank + UINT64_C(1)), voters_[rank].data(),
                            {}};
            ranks_[rank].own.quorum = weather.quorum;
        }
    }

    // A storm of random events, and then calm, in which everything arrives.
    void run() {
        for (int events = below(60 * size_); events > 0; events--)
            random_event();
        for (int lap = 0; lap < 10 * size_; lap++)
            for (int rank = 0; rank < size_; rank++)
                calm_turn(rank);
    }

    // Also of ranks that have ended since: they may have written a checkpoint first.
    std::set<uint64_t> decisions() const {
        std::set<uint64_t> decided;
        for (int rank = 0; rank < size_; rank++)
            if (ranks_[rank].own.step == MC_DECIDED && !(has_crashed_[rank] && weather_.quorum))
                decided.insert(ranks_[rank].own.proposal);
        return decided;
    }

    void expect_a_sound_end(bool of_all_survivors) const {
        int half_votes = 0;
        for (int rank = 0; rank < size_; rank++)
            half_votes += has_crashed_[rank] ? 0 : rank == 0 ? 3 : 2;
        of_all_survivors &= weather_.quorum == 1 || half_votes > size_;
        for (int rank = 0; rank < size_; rank++) {
            const mc_agreement_state &last = ranks_[rank].own;
            if (has_crashed_[rank])
                continue;
            // Where ranks see each other one way only, the caller's deadline ends the shrink.
            ASSERT_TRUE(mc_agreement_is_final(&last) || weather_.firewall)
                << "rank " << rank << " never ends";
            if (of_all_survivors) {
                ASSERT_EQ(last.step, MC_DECIDED) << "rank " << rank;
            }
            for (int other = 0; other < size_ && last.step == MC_DECIDED; other++) {
                if (mc_ranks_has(&last.ranks, other))
                    ASSERT_TRUE(prepared_.count({other, last.proposal})) << "member " << other;
                else
                    ASSERT_TRUE(has_crashed_[other] || !of_all_survivors) << "left out: " << other;
            }
        }
    }

private:
    struct Letter {
        int from, to;
        mc_agreement_state state;
    };

    int below(int end) { return static_cast<int>(random_() % end); }

    void act(int rank) {
        mc_agreement_state &own = ranks_[rank].own;
        mc_agreement_advance(&ranks_[rank]);
        if (own.step == MC_PREPARING && below(2)) {
            own.step = MC_PREPARED;
            prepared_.insert({rank, own.proposal});
        }
        own.sequence++;
    }

    void random_event() {
        const int rank = below(size_), other = (rank + 1 + below(size_ - 1)) % size_;
        const int roll = below(100);
        if (has_crashed_[rank])
            return;
        if (roll < 2 && weather_.crashes > 0) {
            weather_.crashes--;
            has_crashed_[rank] = true;
        } else if (roll < 12) {
            voters_[rank][other].is_gone |= has_crashed_[other] || (weather_.firewall && roll < 6);
        } else if (roll < 22) {
            voters_[rank][other].is_silent = weather_.false_alarms && below(2);
        } else if (roll < 45) {
            act(rank);
            for (int to = 0; to < size_; to++)
                if (to != rank && below(4))
                    mail_.push_back({rank, to, ranks_[rank].own});
        } else {
            deliver_some();
        }
    }

    void deliver_some() {
        for (int count = below(3); count > 0 && !mail_.empty(); count--) {
            std::swap(mail_[below(static_cast<int>(mail_.size()))], mail_.back());
            mc_agreement_receive(&ranks_[mail_.back().to], mail_.back().from, &mail_.back().state);
            mail_.pop_back();
        }
    }

    void calm_turn(int rank) {
        if (has_crashed_[rank] || mc_agreement_is_final(&ranks_[rank].own))
            return;
        for (int other = 0; other < size_; other++) {
            voters_[rank][other].is_silent = false;
            voters_[rank][other].is_gone |= has_crashed_[other];
            if (other != rank && !has_crashed_[other])
                mc_agreement_receive(&ranks_[rank], other, &ranks_[other].own);
        }
        act(rank);
    }

    std::mt19937 random_;
    Weather weather_;
    int size_;
    std::vector<std::vector<mc_voter>> voters_;
    std::vector<mc_agreement> ranks_;
    std::vector<bool> has_crashed_;
    std::vector<Letter> mail_;
    std::set<std::pair<int, uint64_t>> prepared_;
};

// Returns in how many runs two survivors decided differently.
int count_splits(Weather weather, bool of_all_survivors) {
    const char *full = getenv("MC_TEST_FULL");
    const unsigned runs = full && strcmp(full, "1") == 0 ? 300000 : 3000;
    int splits = 0;
    for (unsigned seed = 0; seed < runs && !testing::Test::HasFailure(); seed++) {
        SCOPED_TRACE("seed " + std::to_string(seed));
        Simulation simulation(seed, weather);
        simulation.run();
        simulation.expect_a_sound_end(of_all_survivors);
        splits += simulation.decisions().size() > 1;
    }
    return splits;
}

TEST(Agreement, AMajorityDecidesAlikeWhoeverCrashesWhenever) {
    EXPECT_EQ(count_splits({4, false}, true), 0);
}

TEST(Agreement, WithAQuorumOfOneAllSurvivorsDecideAlike) {
    EXPECT_EQ(count_splits({4, false, 1}, true), 0);
}

TEST(Agreement, RefusedConnectionsNeverYieldTwoDecisions) {
    EXPECT_EQ(count_splits({0, false, 0, true}, false), 0);
    EXPECT_EQ(count_splits({3, true, 0, true}, false), 0);
}

TEST(Agreement, FalseAlarmsNeverYieldTwoDecisions) {
    EXPECT_EQ(count_splits({0, true}, false), 0);
    EXPECT_EQ(count_splits({3, true}, false), 0);
}

// Ranks 1 and 2 may have decided before rank 1 died, so rank 0 must not count itself as half.
TEST(Agreement, ADeadRanksVoteIsNotTakenFromTheCount) {
    mc_voter voters[3] = {};
    voters[1].is_gone = voters[2].is_silent = true;
    mc_agreement alone = {0, 3, true, 1, voters, {}};
    mc_agreement_advance(&alone);
    EXPECT_EQ(alone.own.step, MC_STRANDED);
}

TEST(Agreement, TheSimulationFindsTwoDecisionsWithoutTheMajorityRule) {
    EXPECT_GT(count_splits({0, true, 1}, false), 0);
    EXPECT_GT(count_splits({0, false, 1, true}, false), 0);
}

} // namespace
