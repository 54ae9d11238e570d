// Collectives that are recorded once and started many times.
#include "harness/trial.h"

#include <memory>

namespace mctest {
namespace {

using C = Collective;
using Recording = std::unique_ptr<mc_persistent, decltype(&mc_persistent_free)>;

mc_call recording_to(mc_persistent **persistent, double timeout = 0) {
    mc_call call = blocking(timeout);
    call.persistent = persistent;
    return call;
}

Recording record(Trial &trial, double timeout = 0) {
    mc_persistent *persistent = nullptr;
    EXPECT_OK(trial.start(recording_to(&persistent, timeout)));
    return {persistent, mc_persistent_free};
}

mc_status start_and_wait(mc_persistent *persistent, Completion completion) {
    if (completion == Completion::blocking)
        return mc_start(persistent, nullptr);
    Callback callback;
    mc_request *request = nullptr;
    const mc_call call =
        completion == Completion::request ? with_request(&request) : callback.call();
    if (const mc_status status = mc_start(persistent, &call); status != MC_OK)
        return status;
    return request ? finish(request) : callback.wait();
}

// `plain` says whether this rank makes that round's call in the ordinary way.
void check_restarts(const Rank &self, const std::function<bool(int round)> &plain) {
    int n = 0;
    for (const Collective collective : kCollectives)
        for (const size_t count : {3, 2003, 70001}) {
            Case spec(collective, count, MC_FLOAT32, ++n % 2 ? MC_SUM : MC_PREMUL_SUM);
            spec.seed = n;
            spec.root = n % self.size;
            spec.in_place = n / 2 % 2;
            spec.displaced = n / 4 % 2;
            spec.buffers = Buffers::any;
            Trial trial(spec, self.comm);
            const Recording recording = record(trial);
            ASSERT_TRUE(trial.untouched());
            for (int round = 0; round < 3; round++) {
                trial.refill(100 * n + round);
                const auto completion = static_cast<Completion>((round + self.rank) % 3);
                ASSERT_OK(plain(round) ? trial.run() : start_and_wait(recording.get(), completion))
                    << describe(spec);
                ASSERT_TRUE(trial.verify()) << "round " << round;
            }
        }
}

TEST(Persistent, EveryCollectiveRestartsWithNewContents) {
    for (const Job &job : {Job(1), Job(2), Job(3, Layout::threads), Job(5)})
        job.run([](Rank &self) { check_restarts(self, [](int) { return false; }); });
}

TEST(Persistent, PeersMayMakeTheSameCallPlainly) {
    Job(3).run(
        [](Rank &self) { check_restarts(self, [&](int round) { return round == self.rank; }); });
}

TEST(Persistent, ABarrierHoldsEachTime) {
    Job(3).run([](Rank &self) {
        Trial trial(Case(C::barrier, 0), self.comm);
        const Recording barrier = record(trial);
        for (int round = 1; round <= 20; round++) {
            sleep_for(round % self.size == self.rank ? 0.001 : 0);
            self.post(0);
            ASSERT_OK(mc_start(barrier.get(), nullptr));
            ASSERT_GE(self.posts(0), round * self.size);
        }
    });
}

TEST(Persistent, RecordingIsLocalAndStartingSetsTheOrder) {
    Job(2).run([](Rank &self) {
        Trial trials[] = {Trial(Case(C::all_reduce, 400009), self.comm),
                          Trial(Case(C::all_to_all, 7), self.comm)};
        if (self.rank == 1)
            self.await(0);
        const Recording one = record(trials[self.rank]);
        const Recording other = record(trials[1 - self.rank]);
        self.post(0);
        mc_request *requests[2] = {};
        for (int n = 0; n < 2; n++) {
            const mc_call call = with_request(&requests[n]);
            ASSERT_OK(mc_start((n == self.rank ? one : other).get(), &call));
        }
        for (int n = 1; n >= 0; n--) {
            EXPECT_OK(finish(requests[n]));
            EXPECT_TRUE(trials[n].verify());
        }
    });
}

TEST(Persistent, StartsMayOverlapAndOutliveTheRecording) {
    Job(2).run([](Rank &self) {
        int64_t value = self.rank + 1;
        mc_persistent *doubling = nullptr;
        const mc_call options = recording_to(&doubling);
        ASSERT_OK(mc_all_reduce(self.comm, &value, &value, 1, MC_INT64, MC_SUM, &options));
        if (self.rank == 1)
            self.await(0);
        mc_request *requests[20] = {};
        for (mc_request *&request : requests) {
            const mc_call call = with_request(&request);
            ASSERT_OK(mc_start(doubling, &call));
        }
        mc_persistent_free(doubling);
        self.post(0);
        for (mc_request *request : requests)
            EXPECT_OK(finish(request));
        EXPECT_EQ(value, int64_t{3} << 19);
    });
}

TEST(Persistent, CountsAndTheFactorAreCopied) {
    Job(2).run([](Rank &self) {
        const int in[4] = {1, 2, 3, 4};
        std::vector<int> out(2 * self.rank + 1);
        size_t counts[2] = {1, 3};
        size_t displs[2] = {3, 0};
        double factor = 10 + self.rank;
        mc_persistent *persistent = nullptr;
        mc_call call = recording_to(&persistent);
        call.factor = &factor;
        ASSERT_OK(mc_reduce_scatter_v(self.comm, in, counts, displs, out.data(), MC_INT32,
                                      MC_PREMUL_SUM, &call));
        counts[0] = counts[1] = displs[0] = displs[1] = 99;
        factor = 0;
        call.persistent = nullptr; // the factor of a start does not count
        EXPECT_OK(mc_start(persistent, &call));
        EXPECT_EQ(out, (self.rank ? std::vector<int>{21, 42, 63} : std::vector<int>{84}));
        mc_persistent_free(persistent);
    });
}

TEST(Persistent, TheTimeoutIsTheRecordedOneUnlessAStartGivesItsOwn) {
    for (const bool recorded : {true, false})
        Job(2).run([&](Rank &self) {
            Trial trial(Case(C::all_reduce, 5), self.comm);
            const Recording recording = record(trial, recorded ? 0.05 : 0);
            self.meet();
            if (self.rank == 0) {
                const mc_call call = blocking(recorded ? 0 : 0.05);
                const double start = now();
                EXPECT_TRUE(fails(mc_start(recording.get(), &call), MC_TIMEOUT, {"all_reduce"}));
                EXPECT_TRUE(blames({1}));
                EXPECT_LT(now() - start, kLongTimeout / 3);
                EXPECT_TRUE(fails(mc_start(recording.get(), nullptr), MC_TIMEOUT));
            }
            self.meet();
        });
}

TEST(Persistent, AMismatchIsCaughtWhenItStarts) {
    Job(2).run([](Rank &self) {
        Trial trial(Case(C::all_gather, 11 + self.rank), self.comm);
        const Recording recording = record(trial);
        ASSERT_TRUE(usable(self.comm));
        self.meet();
        EXPECT_TRUE(fails(mc_start(recording.get(), nullptr), MC_MISMATCH, {"11", "12"}));
        EXPECT_TRUE(trial.guarded());
    });
}

TEST(Persistent, BadInputIsRefusedAndRecordsNothing) {
    Job(2).run([](Rank &self) {
        int value = 0;
        mc_window *window = nullptr;
        ASSERT_OK(mc_window_create(self.comm, &value, sizeof value, &window));
        if (self.rank == 0) {
            mc_persistent *persistent = nullptr;
            const mc_call call = recording_to(&persistent);
            for (const Collective collective : kCollectives) {
                Case spec(collective, 8);
                spec.counts.assign(4, 8);
                const Trial trial(spec, self.comm);
                Arguments arguments = trial.arguments();
                arguments.in = nullptr;
                EXPECT_TRUE(refused(invoke(self.comm, collective, arguments, &call), {"NULL"}));
            }

            Callback callback;
            mc_request *request = nullptr;
            for (mc_call both : {with_request(&request), callback.call()}) {
                both.persistent = &persistent;
                EXPECT_TRUE(refused(mc_barrier(self.comm, &both), {"persistent"}));
            }
            const mc_message message = {MC_SEND, MC_INT32, &value, 1, 1, 0, nullptr};
            EXPECT_TRUE(
                refused(mc_send(self.comm, &value, 1, MC_INT32, 1, 0, &call), {"persistent"}));
            EXPECT_TRUE(refused(mc_recv(self.comm, &value, 1, MC_INT32, 1, 0, nullptr, &call),
                                {"persistent"}));
            EXPECT_TRUE(refused(mc_batch(self.comm, &message, 1, &call), {"persistent"}));
            EXPECT_TRUE(refused(mc_put(window, &value, 1, MC_INT32, 1, 0, &call), {"persistent"}));
            EXPECT_TRUE(refused(mc_signal(window, 1, &call), {"persistent"}));
            ASSERT_EQ(persistent, nullptr);

            EXPECT_TRUE(refused(mc_start(nullptr, nullptr), {"persistent"}));
            mc_persistent_free(nullptr);
            ASSERT_OK(mc_barrier(self.comm, &call));
            const mc_call sizeless{};
            const mc_call negative = blocking(-1);
            EXPECT_TRUE(refused(mc_start(persistent, &sizeless), {"size"}));
            EXPECT_TRUE(refused(mc_start(persistent, &negative), {"timeout"}));
            mc_persistent_free(persistent);
        }
        EXPECT_OK(mc_window_free(window));
        EXPECT_TRUE(usable(self.comm));
    });
}

} // namespace
} // namespace mctest
