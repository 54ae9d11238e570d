// No silent hang: a rank that dies, leaves, stalls or aborts is named on every other rank.
// And complete means finished: after such an error, a call's buffers are its owner's again.
#include "events.h"
#include "harness/random.h"
#include "harness/trial.h"

#include <algorithm>
#include <deque>
#include <thread>

namespace mctest {
namespace {

using C = Collective;

// Across hosts each fault takes a moment to spread, so a default run tries one in five.
bool is_sampled(uint64_t n) {
    return !across_hosts() || full_run() || n % 5 == 2;
}

// A rank whose result does not depend on the lost one may succeed, and then learns at a barrier.
void expect_loss(const Rank &self, const Case &spec, int lost) {
    SCOPED_TRACE(describe(spec));
    Trial trial(spec, self.comm);
    mc_status status = trial.run();
    if (status == MC_OK) {
        EXPECT_FALSE(trial.hears(lost));
        EXPECT_TRUE(trial.verify());
        status = mc_barrier(self.comm, nullptr);
    }
    EXPECT_TRUE(fails(status, MC_PEER_FAILED, {"dp"}));
    EXPECT_TRUE(blames({lost}));
    EXPECT_TRUE(trial.guarded());
}

// Survivors leave as soon as they have failed, which must not draw the blame onto them.
void check_loss(Layout layout, const std::function<void(Rank &)> &vanish) {
    int n = 0;
    for (const Collective collective : kCollectives)
        for (const size_t count : {4, 100003}) {
            if (!is_sampled(++n))
                continue;
            Case spec(collective, count);
            const int size = 2 + n % 3;
            const int lost = n / 3 % 2 ? 0 : size - 1;
            spec.completion = static_cast<Completion>(n / 2 % 3);
            spec.buffers = Buffers::any;
            spec.seed = n;
            Job(size, layout).named("dp").unless_stalled(across_hosts()).run([&](Rank &self) {
                self.meet();
                if (self.rank != lost)
                    return expect_loss(self, spec, lost);
                sleep_for(n % 4 < 2 ? 0.01 : 0); // the others are asleep by then
                vanish(self);
            });
        }
}

TEST(LostRank, KilledIsNamedOnEverySurvivor) {
    check_loss(Layout::processes, [](Rank &self) { self.kill(self.rank); });
}

TEST(LostRank, ExitedIsNamedOnEverySurvivor) {
    check_loss(Layout::processes, [](Rank &self) { self.exit(); });
}

TEST(LostRank, DestroyedIsNamedOnEverySurvivor) {
    for (const Layout layout : {Layout::processes, Layout::threads})
        check_loss(layout, [](Rank &self) { self.leave(); });
}

TEST(LostRank, IsNamedAlthoughItsForkedChildLives) {
    Job(3).named("dp").run([](Rank &self) {
        ASSERT_TRUE(usable(self.comm));
        self.meet();
        if (self.rank == 1) {
            fork_child([&] { self.await(kDone, 2); });
            self.kill(1);
        }
        expect_loss(self, Case(C::barrier, 0), 1);
        self.post(kDone);
    });
}

TEST(LostRank, FailsSendsAndReceivesThatNeedIt) {
    for (const bool killed : {true, false})
        for (const int source : {1, MC_ANY_SOURCE, 0 /* send instead */})
            Job(2).run([&](Rank &self) {
                self.meet();
                if (self.rank == 1) {
                    sleep_for(0.01);
                    return killed ? self.kill(1) : self.leave();
                }
                const Buffer buffer(8 * MiB);
                const size_t count = buffer.bytes();
                const mc_status status =
                    source == 0 ? mc_send(self.comm, buffer.data(), count, MC_UINT8, 1, 0, nullptr)
                                : mc_recv(self.comm, buffer.data(), count, MC_UINT8, source, 0,
                                          nullptr, nullptr);
                EXPECT_TRUE(fails(status, MC_PEER_FAILED));
                EXPECT_TRUE(blames({1}));
                EXPECT_TRUE(fails(mc_comm_status(self.comm), MC_PEER_FAILED));
            });
}

TEST(LostRank, FailsAReceiveFromAnySourceThoughOthersLive) {
    Job(3).run([](Rank &self) {
        // Across hosts, a rank that was never heard from may just have finished.
        ASSERT_TRUE(works(self.comm, Case(C::all_to_all, 1)));
        self.meet();
        if (self.rank == 2)
            self.kill(2);
        int value = 0;
        EXPECT_TRUE(fails(
            mc_recv(self.comm, &value, 1, MC_INT32, MC_ANY_SOURCE, MC_ANY_TAG, nullptr, nullptr),
            MC_PEER_FAILED));
        EXPECT_TRUE(blames({2}));
    });
}

TEST(Destroy, PeersStillFinishWhatThisRankHasCompleted) {
    for (const Layout layout : {Layout::processes, Layout::threads})
        for (const size_t count : {3, 20000})
            Job(3, layout).run([&](Rank &self) {
                // Late, if rank 0 can finish and leave without us.
                if (self.rank != 0)
                    eventually([&] { return self.posts(kDone) > 0; }, 0.05);
                Case spec(C::broadcast, count);
                for (spec.seed = 0; spec.seed < 4; spec.seed++)
                    ASSERT_TRUE(works(self.comm, spec));
                int value = self.rank == 0 ? 42 : 0;
                if (self.rank == 0) {
                    ASSERT_OK(mc_send(self.comm, &value, 1, MC_INT32, 2, 0, nullptr));
                    self.leave();
                    self.post(kDone);
                    if (layout == Layout::processes)
                        self.exit();
                } else if (self.rank == 2) {
                    self.await(kDone);
                    sleep_for(0.01);
                    ASSERT_OK(mc_recv(self.comm, &value, 1, MC_INT32, 0, 0, nullptr, nullptr));
                    EXPECT_EQ(value, 42);
                }
            });
}

TEST(Destroy, AbortsPendingCallsOnEveryRank) {
    Job(3).unless_stalled(across_hosts()).run([](Rank &self) {
        self.meet();
        Callback callback;
        const mc_call call = callback.call();
        if (self.rank == 1) {
            ASSERT_OK(mc_barrier(self.comm, &call));
            self.leave();
            EXPECT_EQ(callback.wait(), MC_ABORTED);
        } else if (self.rank == 0) {
            EXPECT_TRUE(fails(mc_barrier(self.comm, nullptr), MC_ABORTED));
            EXPECT_TRUE(blames({1}));
        }
        self.meet();
    });
}

// Only the last rank to call has a short deadline, so a slow machine cannot add culprits.
void check_absence(Layout layout, const Case &spec, const std::vector<int> &absent, bool stopped) {
    Job(5, layout).named("dp").unless_stalled(across_hosts()).run([&](Rank &self) {
        const int present = self.size - static_cast<int>(absent.size());
        // On a loaded machine, these take longer to connect than a roll call lasts.
        if (forced_onto("ucx") || forced_onto("verbs")) {
            ASSERT_TRUE(works(self.comm, Case(C::all_to_all, 1)));
        }
        self.meet();
        if (std::count(absent.begin(), absent.end(), self.rank)) {
            self.await(kDone, present);
            // A call that beat the news could succeed with what the others had sent, or mismatch.
            EXPECT_TRUE(!across_hosts() ||
                        eventually([&] { return mc_comm_status(self.comm) != MC_OK; }));
            EXPECT_TRUE(fails(mc_barrier(self.comm, nullptr), MC_TIMEOUT));
            return;
        }
        Trial trial(spec, self.comm);
        if (self.rank == 1) {
            self.await(kReady, present - 1);
            if (stopped)
                self.stop(absent[0]);
            const double start = now();
            EXPECT_TRUE(fails(trial.start(blocking(0.2)), MC_TIMEOUT, {name_of(spec.collective)}));
            EXPECT_GE(now() - start, 0.199);
        } else {
            mc_request *request = nullptr;
            ASSERT_OK(trial.start(with_request(&request)));
            self.post(kReady);
            EXPECT_TRUE(fails(finish(request), MC_TIMEOUT, {"dp"}));
        }
        EXPECT_TRUE(blames(absent));
        self.post(kDone);
        if (stopped && self.rank == 1) {
            self.await(kDone, present);
            self.resume(absent[0]);
        }
    });
}

TEST(Timeout, NamesTheAbsentRankOnEveryRank) {
    check_absence(Layout::processes, Case(C::barrier, 0), {0}, false);
    check_absence(Layout::processes, Case(C::all_reduce, 300007), {3}, false);
    check_absence(Layout::threads, Case(C::all_to_all, 10), {4}, false);
}

TEST(Timeout, NamesEveryAbsentRank) {
    check_absence(Layout::processes, Case(C::all_gather, 5000), {0, 3}, false);
}

TEST(Timeout, NamesAStoppedRank) {
    check_absence(Layout::processes, Case(C::all_reduce, 5), {0}, true);
    check_absence(Layout::processes, Case(C::reduce_scatter, 50000), {2}, true);
}

TEST(Timeout, EndsACallThatNobodyWaitsFor) {
    Job(2).run([](Rank &self) {
        self.meet();
        if (self.rank == 0) {
            Callback callback;
            mc_call call = callback.call();
            call.timeout = 0.05;
            ASSERT_OK(mc_barrier(self.comm, &call));
            EXPECT_EQ(callback.wait(), MC_TIMEOUT);
            EXPECT_TRUE(mentions(callback.message(), "rank 1")) << callback.message();
        }
        self.meet();
    });
}

TEST(Timeout, OfASendIsSticky) {
    Job(2).run([](Rank &self) {
        self.meet();
        const Buffer buffer(8 * MiB);
        const size_t count = buffer.bytes();
        if (self.rank == 0) {
            const mc_call call = blocking(0.05);
            EXPECT_TRUE(
                fails(mc_send(self.comm, buffer.data(), count, MC_UINT8, 1, 0, &call), MC_TIMEOUT));
            EXPECT_TRUE(blames({1}));
        }
        self.meet();
        EXPECT_TRUE(
            fails(mc_recv(self.comm, buffer.data(), count, MC_UINT8, 0, 0, nullptr, nullptr),
                  MC_TIMEOUT));
        EXPECT_TRUE(fails(mc_comm_status(self.comm), MC_TIMEOUT));
    });
}

TEST(Abort, FromAnotherThreadEndsABlockedCallAndANewCommunicatorWorks) {
    for (const Layout layout : {Layout::processes, Layout::mixed})
        Job(3, layout).run([](Rank &self) {
            self.meet();
            // Rank 0 never comes.
            if (self.rank != 0) {
                std::thread watchdog([&] {
                    sleep_for(0.02);
                    if (self.rank == 2) {
                        EXPECT_OK(mc_comm_abort(self.comm, "the loss is 100%s NaN"));
                    }
                });
                Trial trial(Case(C::all_reduce, 100003), self.comm);
                EXPECT_TRUE(fails(trial.start(), MC_ABORTED, {"the loss is 100%s NaN"}));
                EXPECT_TRUE(blames({2}));
                watchdog.join();
            }
            self.meet();
            self.leave();
            ASSERT_OK(self.join());
            EXPECT_TRUE(usable(self.comm));
        });
}

TEST(Abort, NeedsNoHelpFromAStoppedPeer) {
    Job(2).run([](Rank &self) {
        // A stopped process accepts no connection, so without one it could only find rank 0 gone.
        if (across_hosts()) {
            ASSERT_TRUE(usable(self.comm));
        }
        self.meet();
        if (self.rank == 0) {
            self.stop(1);
            int value = 0;
            mc_request *request = nullptr;
            const mc_call call = with_request(&request);
            ASSERT_OK(mc_recv(self.comm, &value, 1, MC_INT32, 1, 0, nullptr, &call));
            const double start = now();
            EXPECT_OK(mc_comm_abort(self.comm, std::string(5000, 'x').c_str()));
            EXPECT_TRUE(fails(finish(request), MC_ABORTED));
            self.leave();
            EXPECT_LT(now() - start, kLongTimeout / 3);
            self.resume(1);
        }
        self.meet();
        if (self.rank == 1) {
            EXPECT_TRUE(fails(mc_barrier(self.comm, nullptr), MC_ABORTED));
            EXPECT_TRUE(blames({0}));
        }
    });
}

TEST(StickyError, FailsEveryPendingAndLaterCallWithTheFirstError) {
    for (const int size : {1, 3})
        Job(size).run([](Rank &self) {
            std::deque<Trial> trials;
            std::vector<mc_request *> requests(self.rank == 0 ? 0 : 40);
            for (mc_request *&request : requests)
                ASSERT_OK(
                    trials.emplace_back(Case(C::all_reduce, 1 + 500 * trials.size()), self.comm)
                        .start(with_request(&request)));
            self.meet();
            if (self.rank == 0) {
                ASSERT_OK(mc_comm_abort(self.comm, "first"));
            }
            for (mc_request *request : requests)
                EXPECT_TRUE(fails(finish(request), MC_ABORTED, {"first"}));
            EXPECT_OK(mc_comm_abort(self.comm, "second"));

            EXPECT_TRUE(fails(mc_comm_status(self.comm), MC_ABORTED, {"first"}));
            EXPECT_TRUE(blames({0}));
            for (const Collective collective : kCollectives)
                for (const size_t count : {0, 7})
                    EXPECT_TRUE(fails(Trial(Case(collective, count), self.comm).run(), MC_ABORTED,
                                      {"first"}))
                        << name_of(collective) << " of " << count;
            int value = 0;
            mc_comm *child = nullptr;
            EXPECT_TRUE(fails(mc_send(self.comm, &value, 1, MC_INT32, 0, 0, nullptr), MC_ABORTED));
            EXPECT_TRUE(
                fails(mc_recv(self.comm, &value, 1, MC_INT32, 0, 0, nullptr, nullptr), MC_ABORTED));
            EXPECT_TRUE(fails(mc_comm_split(self.comm, 0, 0, nullptr, &child), MC_ABORTED));

            Callback callback;
            mc_request *request = nullptr;
            mc_call call = callback.call();
            call.request = &request;
            EXPECT_TRUE(fails(mc_barrier(self.comm, &call), MC_ABORTED));
            self.leave();
            EXPECT_EQ(request, nullptr);
            EXPECT_EQ(callback.runs(), 0);
        });
}

TEST(StickyError, BelongsToTheThreadThatMetIt) {
    Job(1).run([](Rank &self) {
        ASSERT_OK(mc_comm_abort(self.comm, "mine"));
        ASSERT_EQ(mc_comm_status(self.comm), MC_ABORTED);
        std::thread([] {
            EXPECT_TRUE(refused(mc_barrier(nullptr, nullptr), {"comm"}));
            EXPECT_TRUE(blames({}));
        }).join();
        EXPECT_TRUE(mentions(mc_last_error(), "mine")) << mc_last_error();
        EXPECT_TRUE(blames({0}));
    });
}

enum class Fault {
    kill,
    abort,
    stop_then_abort, // the stopped rank wakes in mid-read, to find its peers' buffers reused
    stop_until_timeout,
};

// Ranks repeat one large call until a fault strikes at a random moment, and then reuse the buffers.
void check_fault_in_mid_transfer(Fault fault, uint64_t seed) {
    Random random(seed);
    const int size = 2 + random.index(3);
    const int victim = random.index(size);
    const int injecting_rank = (victim + 1) % size;
    const double delay = 1e-6 * random.index(5000);
    Case spec(kCollectives[seed % kCollectives.size()], (scaled_down() ? 200 : 500) * KiB / size);
    spec.root = random.index(size);
    spec.buffers = static_cast<Buffers>(random.index(3));
    spec.completion = random.one_in(3) ? Completion::request : Completion::blocking;
    spec.counts.assign(static_cast<size_t>(size) * size, spec.count);
    spec.seed = seed;
    SCOPED_TRACE(describe(spec) + ", victim " + std::to_string(victim));
    const bool stops = fault == Fault::stop_then_abort || fault == Fault::stop_until_timeout;

    Job job(size);
    job.set("MESHCOMMS_SINGLE_COPY", random.one_in(2) ? "on" : "off");
    job.unless_stalled(across_hosts() || fault == Fault::stop_until_timeout).run([&](Rank &self) {
        Trial trial(spec, self.comm);
        self.meet();
        std::thread injector([&] {
            if (self.rank != injecting_rank)
                return;
            sleep_for(delay);
            if (fault == Fault::kill)
                return self.kill(victim);
            if (stops)
                self.stop(victim);
            if (fault != Fault::stop_until_timeout) {
                sleep_for(stops ? 0.002 : 0);
                EXPECT_OK(mc_comm_abort(self.comm, nullptr));
            }
            if (stops) {
                self.await(kScribbled, size - 1);
                self.resume(victim);
            }
        });

        mc_status status = MC_OK;
        do
            status = fault == Fault::stop_until_timeout
                         ? trial.start(blocking(scaled_down() ? 3 : 1))
                         : trial.run();
        while (status == MC_OK && self.posts(kScribbled) == 0);
        if (status == MC_OK) {
            EXPECT_TRUE(trial.verify()) << "succeeded with data from a failed call";
            // Peers may have begun the next call, so a barrier that beat the news would mismatch.
            EXPECT_TRUE(!across_hosts() ||
                        eventually([&] { return mc_comm_status(self.comm) != MC_OK; }));
            status = mc_barrier(self.comm, nullptr);
        }
        const bool aborted = fault == Fault::abort || fault == Fault::stop_then_abort;
        EXPECT_TRUE(fails(status, aborted ? MC_ABORTED : stops ? MC_TIMEOUT : MC_PEER_FAILED));
        EXPECT_TRUE(blames({aborted ? injecting_rank : victim}));
        trial.scribble();
        self.post(kScribbled);
        injector.join();
        self.await(kScribbled, fault == Fault::kill ? size - 1 : size);
        self.leave();
        EXPECT_TRUE(trial.still_scribbled());
    });
}

void check_faults_in_mid_transfer(Fault fault, uint64_t rounds) {
    for (uint64_t seed = 0; seed < (full_run() && !across_hosts() ? 20 : 1) * rounds; seed++)
        if (is_sampled(seed))
            check_fault_in_mid_transfer(fault, seed);
}

TEST(MidTransfer, AKilledRankIsNamedAndBuffersAreLeftAlone) {
    check_faults_in_mid_transfer(Fault::kill, 26);
}

TEST(MidTransfer, AnAbortingRankIsNamedAndBuffersAreLeftAlone) {
    check_faults_in_mid_transfer(Fault::abort, 26);
}

TEST(MidTransfer, ARankThatWakesLateNeverSucceedsWithReusedBuffers) {
    check_faults_in_mid_transfer(Fault::stop_then_abort, 39);
}

TEST(MidTransfer, AStoppedRankIsNamedRatherThanThoseItHoldsUp) {
    check_faults_in_mid_transfer(Fault::stop_until_timeout, 3);
}

TEST(MidTransfer, AReceiverThatWakesLateNeverSucceedsWithAReusedBuffer) {
    for (int round = 0; round < 12; round++)
        Job(2).set("MESHCOMMS_SINGLE_COPY", round % 3 ? "on" : "off").run([&](Rank &self) {
            Buffer buffer(4 * MiB, round % 2 ? Memory::library : Memory::heap);
            uint8_t *data = buffer.fill(1).data();
            const size_t count = buffer.bytes();
            self.meet();
            mc_status status = MC_OK;
            if (self.rank == 1) {
                while ((status = mc_recv(self.comm, data, count, MC_UINT8, 0, 0, nullptr,
                                         nullptr)) == MC_OK)
                    if (self.posts(kScribbled) > 0) {
                        ASSERT_TRUE(buffer.holds(1));
                    }
            } else {
                std::thread injector([&] {
                    sleep_for(0.002 + 0.0003 * round);
                    self.stop(1);
                    sleep_for(0.002);
                    EXPECT_OK(mc_comm_abort(self.comm, nullptr));
                });
                while (status == MC_OK)
                    status = mc_send(self.comm, data, count, MC_UINT8, 1, 0, nullptr);
                buffer.fill(2);
                self.post(kScribbled);
                injector.join();
                self.resume(1);
            }
            EXPECT_TRUE(fails(status, MC_ABORTED));
            self.meet();
        });
}

} // namespace
} // namespace mctest
