// The flight recorder's dumps, and what meshcomms-trace makes of real jobs'.
#include "comms/harness/job.h"
#include "runner/command.h"

#include <meshcomms/trace.h>

#include <gmock/gmock.h>

#include <csignal>
#include <fstream>
#include <sstream>
#include <thread>

#include <dirent.h>
#include <sys/resource.h>
#include <unistd.h>

namespace mctest {
namespace {

using std::string;
using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;

::Words names_in(const string &folder) {
    ::Words names;
    DIR *listing = opendir(folder.c_str());
    while (const dirent *entry = listing ? readdir(listing) : nullptr)
        if (entry->d_name != string(".") && entry->d_name != string(".."))
            names.emplace_back(entry->d_name);
    if (listing)
        closedir(listing);
    return names;
}

size_t occurrences(const string &text, const string &piece) {
    size_t count = 0;
    for (size_t at = text.find(piece); at != string::npos; at = text.find(piece, at + 1))
        count++;
    return count;
}

mc_status sum(mc_comm *comm, size_t count = 4, double timeout = 0) {
    std::vector<float> values(count, 1);
    const mc_call call = blocking(timeout);
    return mc_all_reduce(comm, values.data(), values.data(), count, MC_FLOAT32, MC_SUM, &call);
}

// Rank `last` begins once `others` ranks are in the call, so that none of them can seem to be late.
mc_status sum_before(Rank &self, int last, int others, size_t count, double timeout = 0) {
    if (self.rank == last) {
        self.await(0, others);
        return sum(self.comm, count, timeout);
    }
    std::vector<float> values(count, 1);
    mc_request *request = nullptr;
    const mc_call call = with_request(&request);
    const mc_status status =
        mc_all_reduce(self.comm, values.data(), values.data(), count, MC_FLOAT32, MC_SUM, &call);
    self.post(0);
    return status == MC_OK ? finish(request) : status;
}

mc_comm *split(Rank &self, bool joins, const char *name) {
    const mc_comm_options options = comm_options(name);
    mc_comm *child = nullptr;
    EXPECT_OK(mc_comm_split(self.comm, joins ? 0 : MC_NO_COLOR, 0, &options, &child));
    return child;
}

class Dump : public testing::Test {
protected:
    void SetUp() override {
        ASSERT_NE(mkdtemp(scratch.data()), nullptr);
        folder = scratch + "/made/on demand";
    }
    void TearDown() override { ::run({"/bin/rm", "-rf", scratch}); }

    Job traced(int size) const { return Job(size).set("MESHCOMMS_TRACE_DIR", folder); }

    // "" if there is none.
    string dump_of(int rank, const string &name = "world") const {
        std::ostringstream text;
        for (const string &file : names_in(folder))
            if (file.rfind("meshcomms-" + name + "-", 0) == 0 &&
                file.find("-rank" + std::to_string(rank) + ".json") != string::npos)
                text << std::ifstream(folder + "/" + file).rdbuf();
        return text.str();
    }

    bool dump_has(int rank, const string &piece, const string &name = "world") const {
        return dump_of(rank, name).find(piece) != string::npos;
    }

    string scratch = testing::TempDir() + "meshcomms-dumps-XXXXXX", folder;
};

TEST_F(Dump, GivesGlobalRanksThroughEverySplit) {
    Job(3).run([&](Rank &self) {
        const int numbers[] = {10, 20, 30}, negative[] = {0, -1, 2};
        EXPECT_TRUE(refused(mc_comm_set_global_ranks(self.comm, negative), {"-1"}));
        mc_comm *plain = split(self, self.rank > 0, "plain");
        ASSERT_OK(mc_comm_set_global_ranks(self.comm, numbers));
        mc_comm *renumbered = split(self, self.rank != 1, "renumbered");
        ASSERT_OK(mc_comm_set_global_ranks(self.comm, nullptr));
        for (mc_comm *comm : {self.comm, plain, renumbered})
            EXPECT_OK(comm ? mc_comm_dump(comm, folder.c_str()) : MC_OK);
        self.meet();
        mc_comm_destroy(plain);
        mc_comm_destroy(renumbered);
    });
    EXPECT_THAT(dump_of(0, "plain"), HasSubstr(R"("global_ranks": [1, 2])"));
    EXPECT_THAT(dump_of(0, "renumbered"), HasSubstr(R"("global_ranks": [10, 30])"));
    EXPECT_THAT(dump_of(0), Not(HasSubstr("global_ranks")));
}

TEST_F(Dump, HoldsEveryKindOfCall) {
    Job(2).run([&](Rank &self) {
        const int other = 1 - self.rank;
        int16_t exposed[8] = {}, mine[3] = {}, theirs[3];
        mc_window *window;
        ASSERT_OK(sum(self.comm, 5));
        ASSERT_OK(mc_broadcast(self.comm, mine, mine, 3, MC_INT16, 1, nullptr));
        mc_request *pending;
        const mc_call later = with_request(&pending);
        ASSERT_OK(mc_recv(self.comm, theirs, 3, MC_INT16, other, 9, nullptr, &later));
        ASSERT_OK(mc_window_create(self.comm, exposed, sizeof exposed, &window));
        ASSERT_OK(mc_put(window, mine, 2, MC_INT16, other, 0, nullptr));
        ASSERT_OK(mc_get(window, mine, 3, MC_INT16, other, 4, nullptr));
        ASSERT_OK(mc_signal(window, other, nullptr));
        ASSERT_OK(mc_wait_signal(window, other, nullptr));
        const mc_message swap[] = {{MC_SEND, MC_INT16, &mine[0], 1, other, 0, nullptr},
                                   {MC_RECV, MC_INT16, &mine[1], 1, other, 0, nullptr}};
        ASSERT_OK(mc_batch(self.comm, swap, 2, nullptr));
        ASSERT_OK(mc_comm_dump(self.comm, folder.c_str()));
        self.meet();
        ASSERT_OK(mc_send(self.comm, mine, 3, MC_INT16, other, 9, nullptr));
        ASSERT_OK(finish(pending));
        ASSERT_OK(mc_window_free(window));
    });
    const string text = dump_of(0);
    for (const char *piece : {
             R"("reason": "request")",
             R"("rank": 0, "size": 2)",
             R"("all_reduce", "collective": 1, "count": 5, "type": "float32", "op": "sum", )",
             R"("input_bytes": 20, "output_bytes": 20, "status": "MC_OK")",
             R"("broadcast", "collective": 2, "count": 3, "type": "int16", "peer": 1, )",
             R"("input_bytes": 0, "output_bytes": 6)",
             R"("window_create", "collective": 3)",
             R"("put", "count": 2, "type": "int16", "peer": 1, "input_bytes": 4)",
             R"("get", "count": 3, "type": "int16", "peer": 1, "input_bytes": 0)",
             R"("signal", "peer": 1)",
             R"("wait_signal", "peer": 1)",
             R"("batch", "count": 2, "input_bytes": 2, "output_bytes": 2)",
             R"("recv", "count": 3, "type": "int16", "peer": 1, "tag": 9, "asynchronous": true)",
             R"("waiting_for": [1])",
         })
        EXPECT_THAT(text, HasSubstr(piece));
    EXPECT_EQ(occurrences(text, "MC_PENDING"), 1U);
    EXPECT_EQ(names_in(folder).size(), 2U);
}

TEST_F(Dump, KeepsExactlyTheNewestCalls) {
    Job(2).run([&](Rank &self) {
        for (int i = 0; i < 600; i++)
            ASSERT_OK(mc_barrier(self.comm, nullptr));
        ASSERT_OK(mc_comm_dump(self.comm, folder.c_str()));
    });
    const string text = dump_of(1).substr(dump_of(1).rfind("\"calls\": ["));
    EXPECT_EQ(occurrences(text, "\"start_ns\""), size_t{MC_RECORDED_CALLS});
    EXPECT_THAT(text, HasSubstr("[\n  {\"function\": \"barrier\", \"collective\": 345,"));
    EXPECT_THAT(text, HasSubstr("\"collective\": 600,"));
}

TEST_F(Dump, GivesTheTimeOfDayOfEachCall) {
    Job(1).run([&](Rank &self) {
        const auto wall = [] {
            return std::chrono::duration<double>(
                       std::chrono::system_clock::now().time_since_epoch())
                .count();
        };
        char byte;
        const mc_call brief = blocking(0.1);
        sleep_for(0.1);
        const double before = wall();
        ASSERT_TRUE(
            fails(mc_recv(self.comm, &byte, 1, MC_UINT8, 0, 0, nullptr, &brief), MC_TIMEOUT));
        const double after = wall();
        sleep_for(0.1);
        ASSERT_OK(mc_comm_dump(self.comm, folder.c_str()));
        const string text = dump_of(0);
        const double start = std::stod(text.substr(text.find("start_ns") + 10)) / 1e9;
        const double end = std::stod(text.substr(text.find("end_ns") + 8)) / 1e9;
        EXPECT_GT(start, before - 0.02);
        EXPECT_GT(end - start, 0.08);
        EXPECT_LT(end, after + 0.02);
        EXPECT_THAT(text, HasSubstr("MC_TIMEOUT"));
    });
}

TEST_F(Dump, IsCompleteBeforeAnyKindOfCallReturnsTheError) {
    traced(5).set("MESHCOMMS_JOB_SECRET", "hunter2").run([&](Rank &self) {
        mc_request *request;
        const mc_call later = with_request(&request);
        Callback callback;
        const mc_call notifying = callback.call();
        if (self.rank == 2 || self.rank == 3) {
            ASSERT_OK(mc_barrier(self.comm, self.rank == 2 ? &later : &notifying));
        }
        self.meet();
        if (self.rank == 0)
            ASSERT_OK(mc_comm_abort(self.comm, "enough"));
        else if (self.rank == 1)
            ASSERT_EQ(mc_barrier(self.comm, nullptr), MC_ABORTED);
        else if (self.rank == 2)
            ASSERT_EQ(finish(request), MC_ABORTED);
        else if (self.rank == 3)
            ASSERT_EQ(callback.wait(), MC_ABORTED);
        else
            ASSERT_TRUE(eventually([&] { return mc_comm_status(self.comm) == MC_ABORTED; }));
        const string text = dump_of(self.rank);
        EXPECT_THAT(text, HasSubstr(R"("error": {"status": "MC_ABORTED", "culprits": [0])"));
        EXPECT_THAT(text, testing::EndsWith("]}\n"));
        EXPECT_THAT(text, Not(HasSubstr("hunter2")));
        EXPECT_TRUE(fails(sum(self.comm), MC_ABORTED, {"enough"}));
        EXPECT_EQ(dump_of(self.rank), text) << "it was written twice";
    });
}

TEST_F(Dump, AHealthyJobWritesNone) {
    traced(2).run([](Rank &self) { ASSERT_OK(sum(self.comm)); });
    EXPECT_THAT(names_in(scratch), testing::IsEmpty());
}

TEST_F(Dump, ThatCannotBeWrittenIsAWarningAndChangesNoResult) {
    std::ofstream(scratch + "/made") << "a file where the folder should be";
    traced(1).run([&](Rank &self) {
        string log;
        mc_set_log_sink(
            [](void *context, mc_log_level level, const char *line) {
                *static_cast<string *>(context) += std::to_string(level) + " " + line + "\n";
            },
            &log);
        EXPECT_TRUE(fails(mc_comm_dump(self.comm, nullptr), MC_SYSTEM_ERROR, {"cannot", folder}));
        ASSERT_OK(mc_comm_abort(self.comm, "enough"));
        EXPECT_TRUE(fails(sum(self.comm), MC_ABORTED, {"enough"}));
        mc_set_log_sink(nullptr, nullptr);
        EXPECT_EQ(occurrences(log, "2 cannot write the dump of \"world\""), 1U) << log;
    });
}

TEST_F(Dump, PastTheFileSizeLimitIsAnErrorThatLeavesTheEarlierOne) {
    Job(1).run([&](Rank &self) {
        ASSERT_OK(mc_comm_dump(self.comm, folder.c_str()));
        const string earlier = dump_of(0);
        rlimit usual, tight;
        getrlimit(RLIMIT_FSIZE, &usual);
        tight = {100, usual.rlim_max};
        setrlimit(RLIMIT_FSIZE, &tight);
        const mc_status status = mc_comm_dump(self.comm, folder.c_str());
        setrlimit(RLIMIT_FSIZE, &usual);
        EXPECT_TRUE(fails(status, MC_SYSTEM_ERROR, {"large"}));
        EXPECT_EQ(dump_of(0), earlier);
        EXPECT_EQ(names_in(folder).size(), 1U);
    });
}

TEST_F(Dump, BadArgumentsAndSettingsAreRefused) {
    Job(1).run([](Rank &self) {
        EXPECT_TRUE(refused(mc_comm_dump(nullptr, "."), {"NULL"}));
        EXPECT_TRUE(refused(mc_comm_dump(self.comm, ""), {"empty"}));
        EXPECT_TRUE(refused(mc_comm_dump(self.comm, nullptr), {"MESHCOMMS_TRACE_DIR"}));
        EXPECT_TRUE(fails(mc_comm_dump(self.comm, string(5000, 'x').c_str()), MC_SYSTEM_ERROR));
    });
    for (const char *name :
         {"MESHCOMMS_TRACE_DIR", "MESHCOMMS_TRACE_SIGNAL", "MESHCOMMS_CHECK_NAN"})
        Job(1).unjoined().set(name, string(3000, 'x')).run([&](Rank &self) {
            EXPECT_TRUE(refused(self.join(), {name}));
        });
}

sighandler_t handler_of(int number) {
    struct sigaction action;
    sigaction(number, nullptr, &action);
    return action.sa_handler;
}

TEST_F(Dump, TheSignalIsLeftAloneUnlessItIsWantedAndFree) {
    Job(1).run([](Rank &) { EXPECT_EQ(handler_of(SIGUSR1), SIG_DFL); });
    traced(1).set("MESHCOMMS_TRACE_SIGNAL", "off").run([](Rank &) {
        EXPECT_EQ(handler_of(SIGUSR1), SIG_DFL);
    });
    const sighandler_t own = [](int) {};
    traced(1)
        .set("MESHCOMMS_LOG", "off")
        .prepare([&](int) { signal(SIGUSR1, own); })
        .run([&](Rank &) { EXPECT_EQ(handler_of(SIGUSR1), own); });
    traced(1).set("MESHCOMMS_TRACE_SIGNAL", "usr2").run([&](Rank &self) {
        EXPECT_EQ(handler_of(SIGUSR1), SIG_DFL);
        raise(SIGUSR2);
        EXPECT_TRUE(eventually([&] { return dump_has(0, R"("reason": "signal")"); }));
        self.leave();
        raise(SIGUSR2);
    });
}

TEST_F(Dump, AForkedChildDumpsOnlyItsOwnCommunicators) {
    if (kThreadSanitizer)
        GTEST_SKIP() << "the sanitizer allows no threads after a fork";
    traced(1).run([&](Rank &self) {
        EXPECT_TRUE(exits_cleanly(fork_child([&] {
            raise(SIGUSR1);
            EXPECT_TRUE(refused(mc_comm_dump(self.comm, nullptr), {"fork"}));
            const mc_comm_options options = comm_options("child");
            mc_comm *own;
            ASSERT_OK(mc_comm_create_local(1, &options, &own));
            raise(SIGUSR1);
            EXPECT_TRUE(eventually([&] { return dump_has(0, "signal", "child"); }));
            mc_comm_destroy(own);
        })));
        EXPECT_EQ(dump_of(0), "");
    });
}

class Verdict : public Dump {
protected:
    void SetUp() override {
        Dump::SetUp();
        if (string(TRACE_PATH).empty())
            GTEST_SKIP() << "meshcomms-trace was not built: it needs jansson";
    }

    string report() const {
        const Outcome outcome = ::run({TRACE_PATH, folder});
        EXPECT_EQ(outcome.err, "");
        EXPECT_EQ(outcome.code, 0);
        return outcome.out;
    }

    // Signals its own process until the rank has been blocked for long enough to count as stuck.
    void dump_when_stuck(int rank, const string &name) const {
        const auto signal_and_look = [&] {
            kill(getpid(), SIGUSR1);
            sleep_for(0.02);
            return dump_has(rank, "MC_PENDING", name);
        };
        EXPECT_TRUE(eventually(signal_and_look));
        sleep_for(0.15);
        const string early = dump_of(rank, name);
        // The second new one was begun after the sleep.
        EXPECT_TRUE(eventually([&] { return signal_and_look() && dump_of(rank, name) != early; }));
        const string later = dump_of(rank, name);
        EXPECT_TRUE(eventually([&] { return signal_and_look() && dump_of(rank, name) != later; }));
    }
};

TEST_F(Verdict, NamesTheRankThatWasDifferent) {
    traced(4).named("dp").run([](Rank &self) {
        ASSERT_OK(mc_barrier(self.comm, nullptr));
        self.meet();
        ASSERT_TRUE(fails(sum_before(self, 2, 3, self.rank == 2 ? 1022 : 1024), MC_MISMATCH));
    });
    EXPECT_THAT(report(),
                ContainsRegex("^Rank 2 of \"dp\" \\(.*, pid [0-9]+\\) was different at all_reduce "
                              "#2: it called all_reduce of 1022 float32 with operator sum, but "
                              "ranks? [-0-9, ]+ called all_reduce of 1024 float32"));
}

TEST_F(Verdict, NamesALateRankThatIsInNoCall) {
    const auto forget_dumps = [&] { ::run({"/bin/rm", "-rf", folder}); };
    traced(3).unless_stalled(across_hosts()).before_rerun(forget_dumps).run([&](Rank &self) {
        ASSERT_OK(mc_barrier(self.comm, nullptr));
        self.meet();
        if (self.rank == 1) {
            ASSERT_TRUE(eventually([&] { return dump_has(1, "MC_TIMEOUT"); }));
        } else {
            ASSERT_TRUE(fails(sum_before(self, 0, 1, 4, 0.2), MC_TIMEOUT));
            EXPECT_TRUE(blames({1}));
        }
        self.meet();
    });
    EXPECT_THAT(report(),
                ContainsRegex("^Rank 1 of \"world\" .* was late for all_reduce #2, .*: it "
                              "was in no call, and its last one there was barrier #1"));
}

TEST_F(Verdict, NamesARankThatWasKilled) {
    traced(3).run([&](Rank &self) {
        ASSERT_OK(mc_barrier(self.comm, nullptr));
        self.meet();
        if (self.rank == 2)
            self.kill(2);
        ASSERT_TRUE(fails(sum(self.comm), MC_PEER_FAILED));
    });
    EXPECT_THAT(report(),
                ContainsRegex("^Rank 2 of \"world\" was missing at all_reduce #2: it (had "
                              "begun 1 collective, and )?died or exited"));
}

TEST_F(Verdict, FollowsATimeoutToItsCauseOnAnotherCommunicator) {
    traced(3).run([&](Rank &self) {
        mc_comm *dp = split(self, self.rank < 2, "dp"), *tp = split(self, self.rank > 0, "tp");
        mc_request *request;
        const mc_call later = with_request(&request);
        if (self.rank == 1) {
            ASSERT_OK(mc_barrier(tp, &later));
        }
        self.meet();
        if (self.rank == 0) {
            ASSERT_TRUE(fails(sum(dp, 4, 0.2), MC_TIMEOUT));
        }
        ASSERT_TRUE(eventually([&] { return dump_has(0, "other_error", "tp"); }));
        if (self.rank == 2) {
            ASSERT_OK(mc_comm_dump(tp, nullptr));
            ASSERT_OK(mc_barrier(tp, nullptr));
        } else if (self.rank == 1) {
            ASSERT_OK(finish(request));
        }
        mc_comm_destroy(dp);
        mc_comm_destroy(tp);
    });
    EXPECT_THAT(report(), ContainsRegex("^Rank 1 of \"tp\" .* was late for barrier #1, .*\n  That "
                                        "held up all_reduce #1 on \"dp\", where rank 0 waited .* "
                                        "for rank 1, which is rank 0 of \"tp\""));
}

TEST_F(Verdict, FindsADeadlockInDumpsThatASignalAskedFor) {
    traced(2).run([&](Rank &self) {
        mc_comm *a = split(self, true, "a"), *b = split(self, true, "b");
        std::thread caller([&] { EXPECT_EQ(mc_barrier(self.rank ? b : a, nullptr), MC_OK); });
        dump_when_stuck(self.rank, self.rank ? "b" : "a");
        self.meet();
        if (self.rank == 0) {
            EXPECT_EQ(rename(folder.c_str(), (scratch + "/kept").c_str()), 0);
        }
        self.meet();
        EXPECT_OK(mc_barrier(self.rank ? a : b, nullptr));
        caller.join();
        mc_comm_destroy(a);
        mc_comm_destroy(b);
    });
    folder = scratch + "/kept";
    const string text = report();
    EXPECT_EQ(occurrences(text, "A deadlock: rank "), 1U) << text;
    EXPECT_THAT(text, HasSubstr("waits in barrier #1 on \"a\" for rank 1"));
    EXPECT_THAT(text, HasSubstr("waits in barrier #1 on \"b\" for rank 0"));
}

TEST_F(Verdict, NamesASteadyStragglerInAHealthyJob) {
    Job(3).run([&](Rank &self) {
        for (int step = 0; step < 8; step++) {
            sleep_for(self.rank == 1 ? 0.06 : 0);
            ASSERT_OK(sum(self.comm));
        }
        ASSERT_OK(mc_comm_dump(self.comm, folder.c_str()));
    });
    EXPECT_THAT(report(), ContainsRegex("^Rank 1 of \"world\" .* is a straggler: it came late to "
                                        "[5-8] of the last 8 collectives"));
}

TEST_F(Verdict, AnyNameStaysPlainText) {
    const char *name = "../<b>\"x\\\n\x1b[2J\xff\xed\xa0\x80\xc2\x9b\xc3\xa9%s";
    traced(1).named(name).run(
        [](Rank &self) { ASSERT_OK(mc_comm_abort(self.comm, "\r\x1b]0;title\a")); });
    EXPECT_THAT(names_in(folder), testing::ElementsAre(testing::MatchesRegex(
                                      "meshcomms-[_a-zA-Z0-9]+-[0-9a-f]{16}-rank0\\.json")));
    const string text = report(), lost = "\xef\xbf\xbd";
    EXPECT_THAT(text, HasSubstr(R"(Rank 0 of "../<b>\"x\\\x0a\x1b[2J)" + lost + lost + lost + lost +
                                "\\u009b\xc3\xa9%s\" ("));
    EXPECT_THAT(text, HasSubstr(R"(rank 0: \x0d\x1b]0;title\x07)"));
    EXPECT_EQ(text.find('\x1b'), string::npos);
}

} // namespace
} // namespace mctest
