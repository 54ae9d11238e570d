// The promises hold where ranks are grouped: many of them, or on several sockets.
#include "../comms/harness/sequence.h"
#include "../comms/harness/trial.h"
#include "made_up_host.h"
#include "probe.h"

#include <numeric>
#include <random>

#include <unistd.h>

namespace mctest {
namespace {

using C = Collective;

// The processor of each rank, on a made-up host.
struct Machine {
    host_shape shape;
    std::vector<int> cpus;

    int size() const { return static_cast<int>(cpus.size()); }

    Job job(const std::function<void(int rank)> &change = {}) const {
        Job job(size());
        job.placed(Placement()).prepare([*this, change](int rank) {
            made_up.shape = shape;
            made_up.cpu = cpus[rank];
            if (change)
                change(rank);
        });
        return job;
    }
};

Machine filled(host_shape shape) {
    Machine machine{shape, std::vector<int>(cores_of(shape))};
    std::iota(machine.cpus.begin(), machine.cpus.end(), 0);
    return machine;
}

const Machine kTwoSockets = filled({2, 1, 2, 3});
const Machine kThreeSockets = filled({3, 1, 1, 2});
const Machine kOneSocket = filled({1, 2, 1, 5});
const Machine kInterleaved{{2, 1, 1, 8}, {0, 8, 1, 9, 2, 10, 3, 11, 4}};
const Machine kLopsided{{2, 2, 1, 4}, {15, 0, 1, 2, 3, 4, 5, 6, 7}};
const Machine kTwoLaps{{2, 1, 2, 4}, {0, 1, 2, 3, 8, 9, 10, 11, 4, 5, 6, 7, 12, 13, 14, 15}};
const Machine kSharedCores{{1, 1, 1, 2}, {0, 1, 0, 1, 0, 1, 0, 1, 0, 1, 0}};

// Of a block, so that the larger buffer is just long enough to cross the sockets once.
size_t long_count(const Machine &machine, Collective collective, mc_type type = MC_FLOAT32) {
    const bool is_whole =
        collective == C::all_reduce || collective == C::reduce || collective == C::broadcast;
    return MiB / machine.size() / (is_whole ? 1 : machine.size()) / width_of(type) + 37;
}

// Counts that total `sum`. A third are 0 or 1, and one rank has half of the rest.
std::vector<size_t> uneven_counts(int size, size_t sum, int heaviest) {
    std::vector<size_t> counts(size);
    size_t left = sum;
    for (int rank = 0; rank < size; rank++)
        left -= counts[rank] =
            std::min<size_t>(left, rank % 3 == 1 ? rank % 2 : sum / size * 3 / 4);
    counts[heaviest] += left;
    return counts;
}

// Sums of bytes for the tree, with a result on the release's line and after it; for lockstep by
// one team and by socket, in one piece and in several; and for the pipeline.
void check_shared_counts(const Rank &self) {
    uint64_t seed = 0;
    for (const size_t bytes : {size_t{56}, 2 * KiB, 9 * KiB, 70 * KiB, 300 * KiB})
        for (const C collective : {C::all_gather_v, C::reduce_scatter_v})
            for (const bool in_place : {false, true}) {
                Case spec(collective, 0);
                spec.seed = ++seed;
                spec.counts =
                    uneven_counts(self.size, bytes / 4, static_cast<int>(seed % self.size));
                spec.in_place = in_place;
                spec.displaced = spec.misaligned = seed % 3 != 0;
                spec.buffers = Buffers::any;
                ASSERT_TRUE(works(self.comm, spec));
            }
}

void check_every_collective(const Machine &machine, int teams) {
    machine.job().run([&](Rank &self) {
        ASSERT_GT(arrangement_of(self.comm).levels, 0);
        ASSERT_EQ(arrangement_of(self.comm).teams, teams);
        for (const size_t count : {0, 1, 7, 13, 100})
            ASSERT_TRUE(all_work(self.comm, Case(C::barrier, count)));
        for (const C collective :
             {C::all_reduce, C::broadcast, C::reduce, C::all_gather, C::reduce_scatter})
            for (const bool in_place : {false, true}) {
                Case spec(collective, long_count(machine, collective));
                spec.in_place = in_place;
                spec.root = in_place ? self.size - 1 : 1;
                spec.buffers = Buffers::any;
                spec.misaligned = true;
                ASSERT_TRUE(works(self.comm, spec));
                // The pipeline has the same rings.
                if (in_place) {
                    ASSERT_TRUE(works(self.comm, Case(C::all_to_all, 700)));
                }
            }
        const size_t barriers = arrangement_of(self.comm).lockstep_barriers;
        EXPECT_GT(barriers, 0U);
        check_shared_counts(self);
        EXPECT_EQ(arrangement_of(self.comm).lockstep_barriers > barriers,
                  machine.shape.sockets > 1);
    });
}

TEST(ManyRanks, VariableCountsWorkOnOneSocketAndAmongFewRanksOnSeveral) {
    for (const Machine &machine : {kOneSocket, kThreeSockets})
        machine.job().run(check_shared_counts);
}

// The thread sanitizer sees only the part of the tree that is in one process.
TEST(ManyRanks, WorkWithSeveralInEachProcess) {
    Job(12, Layout::mixed).placed(Placement()).run([](Rank &self) {
        for (const size_t count : {1, 13, 100, 1500})
            ASSERT_TRUE(all_work(self.comm, Case(C::barrier, count)));
    });
}

TEST(ManyRanks, WorkOnTwoSockets) {
    check_every_collective(kTwoSockets, 2);
}

TEST(ManyRanks, WorkIfRanksAlternateBetweenSockets) {
    check_every_collective(kInterleaved, 1);
}

TEST(ManyRanks, WorkIfASocketHasOneRank) {
    check_every_collective(kLopsided, 2);
}

TEST(ManyRanks, WorkIfEachSocketHasTwoRunsOfRanks) {
    check_every_collective(kTwoLaps, 4);
}

TEST(ManyRanks, WorkOnSharedCores) {
    check_every_collective(kSharedCores, 1);
}

void check_every_type_and_operator(const Machine &machine, C collective, size_t short_count) {
    machine.job().run([&](Rank &self) {
        uint64_t seed = 0;
        for (int type = 0; type < kTypeCount; type++)
            for (int op = 0; op < kOpCount; op++) {
                Case spec(collective, short_count, static_cast<mc_type>(type),
                          static_cast<mc_op>(op));
                if (!short_count)
                    spec.count = long_count(machine, collective, spec.type);
                if (is_variable(collective))
                    spec.counts = uneven_counts(self.size, spec.count * self.size, op);
                spec.seed = ++seed;
                spec.in_place = seed % 2;
                const bool is_sampled = short_count || !scaled_down() || seed % 7 == 0;
                if (is_sampled && applies(spec.op, spec.type)) {
                    ASSERT_TRUE(works(self.comm, spec));
                }
            }
    });
}

TEST(ManyRanks, PartialResultsKeepTheBitsOfEveryTypeAndOperator) {
    const Machine machine = filled({3, 1, 1, 4});
    check_every_type_and_operator(machine, C::reduce_scatter, 0);
    if (full_run())
        check_every_type_and_operator(machine, C::all_reduce, 0);
    check_every_type_and_operator(machine, C::reduce_scatter_v, 0);
}

TEST(ManyRanks, ShortReductionsKeepTheBitsOfEveryTypeAndOperator) {
    check_every_type_and_operator(kOneSocket, C::all_reduce, 5);
    check_every_type_and_operator(kOneSocket, C::all_reduce, 600);
    check_every_type_and_operator(kOneSocket, C::reduce_scatter, 5);
    check_every_type_and_operator(kOneSocket, C::reduce_scatter_v, 5);
}

TEST(ManyRanks, RandomSequencesWork) {
    const Machine machines[] = {kThreeSockets, kLopsided,    kTwoSockets, kInterleaved,
                                kOneSocket,    kSharedCores, kTwoLaps};
    for_seeds(0, full_run() ? 21 : 1, [&](uint64_t seed) {
        machines[seed % std::size(machines)].job().run(
            [&](Rank &self) { run_sequence(self, seed); });
    });
}

TEST(ManyRanks, WorkAcrossHostsThatEachHaveMany) {
    Job::on(hosts_of_sizes({9, 2})).run([](Rank &self) {
        for (const size_t count : {1, 3000})
            ASSERT_TRUE(all_work(self.comm, Case(C::barrier, count)));
    });
}

// With a second host of one rank, the first has one rail, and its steps have a root.
TEST(ManyRanks, HostStepsKeepTheBitsOnSeveralSockets) {
    for (const char *algorithm : {"auto", "halving", "packed"}) {
        Job job = Job::on(hosts_of_sizes({9, algorithm[0] == 'h' ? 1 : 2}));
        job.set("MESHCOMMS_ALGO", algorithm).prepare([](int rank) {
            made_up.shape = kLopsided.shape;
            made_up.cpu = rank < 9 ? 4 + rank : rank - 9;
        });
        job.run([](Rank &self) {
            uint64_t seed = 0;
            for (const C collective : {C::all_reduce, C::reduce, C::broadcast, C::all_gather,
                                       C::reduce_scatter, C::all_gather_v, C::reduce_scatter_v})
                for (const size_t times : {0, 4}) {
                    seed++;
                    Case spec(collective, 0, seed % 3 ? MC_BFLOAT16 : MC_FLOAT32,
                              reduces(collective) && seed % 4 == 0 ? MC_AVG : MC_SUM);
                    spec.count = times * long_count(kLopsided, collective, spec.type) + 300;
                    spec.seed = seed;
                    spec.root = static_cast<int>(seed % self.size);
                    spec.in_place = seed / 2 % 2;
                    ASSERT_TRUE(works(self.comm, spec));
                }
            if (self.rank < 9) {
                EXPECT_EQ(arrangement_of(self.comm).teams, 2);
                EXPECT_GT(arrangement_of(self.comm).lockstep_barriers, 0U);
            }
        });
    }
}

TEST(ManyRanks, ARootRunsAheadAndThenWaitsForASlot) {
    kOneSocket.job().run([](Rank &self) {
        if (self.rank != 0)
            self.await(0);
        for (int call = 0; call < 600; call++) { // past the wrap of the calls' 32-bit numbers
            int value = self.rank == 0 ? call : -1;
            ASSERT_OK(mc_broadcast(self.comm, &value, &value, 1, MC_INT32, 0, nullptr));
            ASSERT_EQ(value, call);
            if (self.rank == 0 && call == 31)
                self.post(0);
        }
    });
}

// ---- Faults ----

const Case kShort(C::all_reduce, 3);
const Case kLong(C::all_reduce, long_count(kLopsided, C::all_reduce));

TEST(ManyRanks, AMismatchNamesTheRankWhateverMethodsTheCallsChoose) {
    const std::pair<Case, Case> pairs[] = {
        {kShort, Case(C::all_reduce, 4)}, {kShort, kLong}, {kLong, Case(C::gather, 3)}};
    int odd = 0; // first alone on its socket, and then in a group
    for (const auto &pair : pairs) {
        kLopsided.job().unless_stalled().run([&](Rank &self) {
            Trial trial(self.rank == odd ? pair.second : pair.first, self.comm);
            self.meet();
            mc_status status = trial.run();
            if (status == MC_OK && self.rank == odd && pair.second.collective == C::gather)
                status = mc_barrier(self.comm, nullptr);
            EXPECT_TRUE(fails(status, MC_MISMATCH, {"all_reduce"}));
            EXPECT_TRUE(blames({odd}));
            EXPECT_TRUE(trial.guarded());
        });
        odd += 4;
    }
}

// Rank 4 differs on rank 2's count, by enough to choose another method in all but the first row.
TEST(ManyRanks, AVariableCountThatDiffersNamesAPair) {
    const struct {
        const Machine &machine;
        size_t usual, odd;
    } rows[] = {{kLopsided, 17, 18},
                {kLopsided, 17, 70001},
                {kOneSocket, 70001, 0},
                {kThreeSockets, 70001, 17}};
    for (const C collective : {C::all_gather_v, C::reduce_scatter_v})
        for (const auto &row : rows)
            row.machine.job().run([&](Rank &self) {
                Case spec(collective, 0);
                spec.counts.assign(self.size, 5);
                spec.counts[2] = self.rank == 4 ? row.odd : row.usual;
                Trial trial(spec, self.comm);
                self.meet();
                EXPECT_TRUE(fails(trial.run(), MC_MISMATCH,
                                  {std::to_string(row.usual), std::to_string(row.odd), "expects"}));
                EXPECT_TRUE(blames({2, 4}));
                EXPECT_TRUE(trial.guarded());
            });
}

// Rank 4 is known to differ long before rank 5 can say which of the two counts it sends.
TEST(ManyRanks, AVariableCountThatDiffersIsNamedEvenIfItsOwnerIsLate) {
    kThreeSockets.job().run([](Rank &self) {
        Case spec(C::all_gather_v, 0);
        spec.counts.assign(self.size, 5);
        spec.counts[5] = self.rank == 4 ? 18 : 17;
        Trial trial(spec, self.comm);
        self.meet();
        if (self.rank == 5)
            sleep_for(0.6);
        EXPECT_TRUE(fails(trial.run(), MC_MISMATCH, {"rank 4 expects 18"}));
        EXPECT_TRUE(blames({4, 5}));
    });
}

TEST(ManyRanks, AMismatchAmongRanksThatOnlySendIsCaught) {
    kOneSocket.job().unless_stalled().run([](Rank &self) {
        self.meet();
        mc_status status = MC_OK;
        for (int call = 0, value = 0; call < 100 && status == MC_OK; call++)
            status = mc_broadcast(self.comm, &value, &value, 1, MC_INT32, self.rank == 7 ? 7 : 0,
                                  nullptr);
        EXPECT_TRUE(fails(status, MC_MISMATCH, {"root", "#1"}));
        EXPECT_TRUE(blames({7}));
    });
}

TEST(ManyRanks, ADeadRankIsNamedAndTheRestShrinkIntoNewGroups) {
    for (const Case &spec : {kShort, kLong})
        kTwoSockets.job().run([&](Rank &self) {
            ASSERT_TRUE(works(self.comm, kShort));
            self.meet();
            if (self.rank == 6)
                self.kill(6);
            Trial trial(spec, self.comm);
            EXPECT_TRUE(fails(trial.run(), MC_PEER_FAILED));
            EXPECT_TRUE(blames({6}));
            mc_comm *child = nullptr;
            ASSERT_OK(mc_comm_shrink(self.comm, nullptr, 0, nullptr, &child));
            EXPECT_EQ(mc_size(child), 11);
            EXPECT_EQ(arrangement_of(child).teams, 2);
            EXPECT_TRUE(works(child, spec));
            mc_comm_destroy(child);
        });
}

// Rank 3 begins the call and stops. Only then do the others begin, and rank 0 resumes it after.
void with_a_stopped_rank(const Case &spec, double timeout,
                         const std::function<void(Trial &, mc_status)> &check) {
    kLopsided.job().unless_stalled().run([&](Rank &self) {
        pid_t pid = getpid();
        ASSERT_OK(mc_broadcast(self.comm, &pid, &pid, sizeof pid, MC_UINT8, 3, nullptr));
        Trial trial(spec, self.comm);
        self.meet();
        if (self.rank == 3) {
            mc_request *request = nullptr;
            ASSERT_OK(trial.start(with_request(&request)));
            self.stop(3);
            return check(trial, finish(request));
        }
        ASSERT_TRUE(eventually([&] { return is_stopped(pid); }));
        self.post(0);
        self.await(0, self.size - 1);
        check(trial, trial.start(blocking(self.rank == 0 ? timeout : 0)));
        if (self.rank == 0)
            self.resume(3);
    });
}

TEST(ManyRanks, ARankThatStopsAfterItsFirstStepIsBlamedForTheTimeout) {
    with_a_stopped_rank(kLong, 1, [](Trial &, mc_status status) {
        EXPECT_TRUE(fails(status, MC_TIMEOUT));
        EXPECT_TRUE(blames({3}));
    });
}

TEST(ManyRanks, AShortCallNeedsNothingMoreOfARankThatHasArrived) {
    with_a_stopped_rank(kShort, 0, [](Trial &trial, mc_status status) {
        EXPECT_OK(status);
        EXPECT_TRUE(trial.verify());
    });
}

TEST(ManyRanks, ACallThatOneRankHasCompletedSurvivesItsAbort) {
    for (const Case &spec : {kShort, kLong})
        kLopsided.job().run([&](Rank &self) {
            Trial trial(spec, self.comm);
            EXPECT_OK(trial.run());
            mc_comm_abort(self.comm, "done");
            EXPECT_TRUE(trial.verify());
        });
}

// ---- What the library makes of a host ----

TEST(Location, EachRankPlacesItsPartsOnItsNodeUnlessItHasAPolicy) {
    const Machine machine{{2, 2, 1, 2}, {0, 3, 5, 6}};
    machine.job([](int rank) { made_up.has_memory_policy = rank == 3; }).run([&](Rank &self) {
        const arrangement own = arrangement_of(self.comm);
        const size_t parts[] = {own.slots, own.ring, own.links};
        ASSERT_EQ(made_up.placed_count, self.rank == 3 ? 0 : 3);
        for (int part = 0; part < made_up.placed_count; part++) {
            EXPECT_EQ(made_up.placed[part].node, machine.cpus[self.rank] / 2);
            EXPECT_LT(parts[part] - made_up.placed[part].start, made_up.placed[part].bytes);
            EXPECT_LE(made_up.placed[part].bytes, 2 * MiB);
        }
    });
}

TEST(Location, ARankThatMayRunOnAnySocketLeavesSocketsOut) {
    // Six ranks have a whole socket each to move on, and then one has both.
    const Machine machine{{2, 2, 1, 4}, {0, 0, 0, 8, 8, 8}};
    for (const int first_has : {8, 16})
        machine.job([&](int rank) { made_up.cpus = rank == 0 ? first_has : 8; })
            .run([&](Rank &self) {
                EXPECT_EQ(arrangement_of(self.comm).spans_sockets, first_has == 8);
                EXPECT_FALSE(arrangement_of(self.comm).shares_cache);
                EXPECT_EQ(made_up.placed_count, 0);
            });
}

TEST(Location, ThresholdsFollowTheCachesAndPiecesTheSmallest) {
    const struct {
        int l2_kib[2], l3_kib;
        size_t piece, streaming;
    } hosts[] = {{{512, 512}, 24576, 32 * KiB, 8 * MiB},
                 {{2048, 2048}, 107520, 128 * KiB, 12 * MiB},
                 {{2048, 1024}, 3072, 64 * KiB, 2 * MiB},
                 {{0, 0}, 0, 64 * KiB, 8 * MiB}};
    for (const auto &host : hosts)
        filled({1, 1, 1, 2})
            .job([&](int rank) {
                made_up.l2_kib = host.l2_kib[rank];
                made_up.l3_kib = host.l3_kib;
            })
            .run([&](Rank &self) {
                const arrangement own = arrangement_of(self.comm);
                EXPECT_TRUE(own.shares_cache);
                EXPECT_EQ(own.longest_piece, host.piece);
                EXPECT_EQ(own.streaming_bytes, host.streaming);
                for (const C collective : {C::all_reduce, C::all_to_all})
                    EXPECT_TRUE(works(self.comm, Case(collective, 170001)));
            });
}

// With these caches, blocks of 64 KiB are long, and outputs of 1 MiB are written past them.
TEST(Location, TwoRanksWithSmallCachesRefillEachOthersChunks) {
    filled({1, 1, 1, 2})
        .job([](int) {
            made_up.l2_kib = 64;
            made_up.l3_kib = 3072;
        })
        .run([](Rank &self) {
            uint64_t seed = 0;
            for (const C collective : {C::all_gather, C::all_to_all})
                for (const size_t bytes : {64 * KiB, 96 * KiB, 96 * KiB + 1, 200 * KiB, 544 * KiB})
                    for (int way = 0; way < 6; way++) {
                        Case spec(collective, bytes, MC_UINT8);
                        spec.seed = ++seed;
                        spec.in_place = way % 2;
                        spec.misaligned = way / 2 == 1;
                        spec.buffers = way / 2 == 2 ? Buffers::any : Buffers::heap;
                        ASSERT_TRUE(works(self.comm, spec));
                        ASSERT_TRUE(works(self.comm, Case(kCollectives[seed % 6], 9000)));
                    }
        });
}

// A refill pays for only one of them: it is in place, or has the larger cache.
TEST(Location, TwoRanksAgreeOnWhetherToRefill) {
    for (const bool caches_differ : {false, true})
        filled({1, 1, 1, 2})
            .job([&](int rank) {
                made_up.l2_kib = 64;
                made_up.l3_kib = caches_differ && rank ? 24576 : 3072;
            })
            .run([&](Rank &self) {
                Case spec(caches_differ ? C::all_gather : C::all_to_all, 400 * KiB, MC_UINT8);
                for (spec.seed = 1; spec.seed <= 2; spec.seed++) {
                    spec.in_place = static_cast<int>(spec.seed % 2) == self.rank;
                    ASSERT_TRUE(works(self.comm, spec));
                }
            });
}

// Whatever a rank decides by itself must not need its peers to decide alike. The caches are small,
// so that short buffers lie on both sides of every threshold.
TEST(Location, RanksThatDifferInCachesAndBuffersGetTheSameValues) {
    for_seeds(1, scaled_down() ? 2 : 15, [](uint64_t seed) {
        const host_shape shapes[] = {
            {1, 1, 1, 2}, {1, 1, 2, 1}, {1, 1, 1, 2}, {1, 1, 1, 3}, {2, 1, 1, 3}};
        filled(shapes[seed % std::size(shapes)])
            .job([&](int rank) {
                std::mt19937_64 own(seed * 8 + rank);
                made_up.l2_kib = 64 << own() % 3;
                made_up.l3_kib = 768 << own() % 6;
            })
            .run([&](Rank &self) {
                std::mt19937_64 common(seed), own(seed * 8 + 4 + self.rank);
                for (int call = 0; call < 40; call++) {
                    const C kinds[] = {C::all_reduce, C::all_gather, C::reduce_scatter,
                                       C::all_to_all, C::broadcast,  C::reduce};
                    const size_t least = size_t{2048} << common() % 7;
                    Case spec(kinds[common() % std::size(kinds)], least);
                    spec.count += common() % least;
                    spec.root = static_cast<int>(common() % self.size);
                    spec.seed = common();
                    spec.in_place = own() % 2;
                    spec.buffers = own() % 3 ? Buffers::heap : Buffers::any;
                    ASSERT_TRUE(works(self.comm, spec));
                }
            });
    });
}

// Each rank's input takes its own way, and calls with a root use other slots in between.
TEST(Location, TwoRanksTradeSlotsAndChunksWhoeverIsLate) {
    filled({1, 1, 1, 2}).job().run([](Rank &self) {
        uint64_t seed = 0;
        for (const size_t bytes : {48, 52, 4096, 4100, 16384, 131072, 131076})
            for (const C collective :
                 {C::all_reduce, C::all_gather, C::reduce_scatter, C::all_to_all})
                for (int way = 0; way < 6; way++) {
                    Case spec(collective, bytes / 4);
                    spec.seed = ++seed;
                    spec.in_place = way % 2;
                    spec.buffers = way < 4 ? Buffers::heap : Buffers::any;
                    Trial trial(spec, self.comm);
                    // With a request, a rank takes the general path, and is sure to post first.
                    const bool is_early = way / 2 == self.rank;
                    mc_request *request = nullptr;
                    ASSERT_OK(is_early ? trial.start(with_request(&request)) : MC_OK);
                    self.meet();
                    ASSERT_OK(is_early ? finish(request) : trial.run());
                    ASSERT_TRUE(trial.verify());
                    if (seed % 5 < 2) {
                        Case rooted(seed % 5 ? C::broadcast : C::reduce, bytes / 4);
                        rooted.root = static_cast<int>(seed % 2);
                        ASSERT_TRUE(works(self.comm, rooted));
                    }
                }
    });
}

TEST(Location, ARewrittenInputIsReadInPlaceOnlyFromNearby) {
    filled({1, 1, 1, 2}).job([](int) { made_up.l2_kib = 256; }).run([](Rank &self) {
        Case spec(C::all_reduce, 70001);
        spec.buffers = Buffers::library;
        Trial trial(spec, self.comm);
        // The first call is the one that its input is later compared with.
        for (int call = 0; call < 9; call++) {
            const bool is_far = call == 0 || (call >> (1 + self.rank) & 1);
            self.meet();
            set_distance(self.comm, is_far);
            ASSERT_OK(trial.run());
            ASSERT_TRUE(trial.verify());
            EXPECT_EQ(arrangement_of(self.comm).was_read_in_place, call == 0 || !is_far) << call;
            trial.refill(100 + call);
        }
    });
}

} // namespace
} // namespace mctest
