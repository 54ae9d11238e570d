// meshcomms-run, with shell scripts for ranks.
#include "runner/command.h"
#include "runner/system.h"

#include <gmock/gmock.h>

#include <sched.h>

#include <csignal>
#include <set>

namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;

Words launch(int ranks, const std::string &script, const Words &options = {}) {
    Words command = {RUN_PATH, "-n", std::to_string(ranks)};
    command.insert(command.end(), options.begin(), options.end());
    command.insert(command.end(), {"sh", "-c", script});
    return command;
}

// `wait`, unlike a command in the foreground, lets the shell run its traps at once.
const std::string ready_then_idle = "sleep 600 & echo ready; while :; do wait; done";

bool ends(pid_t pid) {
    return mctest::eventually([&] { return mctest::has_ended(pid); }, 60);
}

TEST(Run, EachRankLearnsItsPlace) {
    Outcome outcome = run(launch(3, "echo $RANK $WORLD_SIZE $LOCAL_RANK $LOCAL_WORLD_SIZE"));
    EXPECT_EQ(outcome.code, 0);
    EXPECT_THAT(sorted_lines(outcome.out), ElementsAre("0 3 0 3", "1 3 1 3", "2 3 2 3"));
    EXPECT_EQ(outcome.err, "");
}

TEST(Run, RanksShareAJobIdThatIsFreshEachTime) {
    Words command = launch(2, "echo $MESHCOMMS_JOB_ID");
    command.insert(command.begin(), {"env", "MESHCOMMS_JOB_ID=inherited"});
    Words first = sorted_lines(run(command).out);
    Words second = sorted_lines(run(command).out);
    EXPECT_THAT(first, ElementsAre(testing::MatchesRegex("[0-9a-f]{32}"), first.at(0)));
    EXPECT_NE(first.at(0), second.at(0));
}

TEST(Run, FlagsAfterTheProgramAreItsOwn) {
    EXPECT_EQ(run({RUN_PATH, "-n", "1", "printf", "%s|", "-n", "a b", "--help"}).out,
              "-n|a b|--help|");
}

TEST(Run, RanksInheritNoBlockedSignalOrExtraDescriptor) {
    for (const Words &probe :
         {Words{"grep", "^Sig[BI]", "/proc/self/status"}, Words{"ls", "/proc/self/fd"}}) {
        Words launched = {RUN_PATH, "-n", "2"};
        launched.insert(launched.end(), probe.begin(), probe.end());
        std::string direct = run(probe).out;
        EXPECT_EQ(sorted_lines(run(launched).out), sorted_lines(direct + direct));
    }
}

TEST(Run, OnlyRankZeroReadsStandardInput) {
    for (auto input : {Process::Input::pipe, Process::Input::terminal}) {
        Process job(launch(3, "read -r line; echo $RANK:$line"), input);
        EXPECT_THAT(job.read_lines(2), ElementsAre("1:", "2:"));
        job.type("hello\n");
        EXPECT_EQ(job.finish().out, "0:hello\n");
    }
}

TEST(Run, AFailureEndsTheJobWithThatRanksCode) {
    Outcome outcome = run(launch(3, "[ $RANK = 1 ] && exit 7; exec sleep 600"));
    EXPECT_EQ(outcome.code, 7);
    EXPECT_EQ(outcome.err, "meshcomms-run: rank 1 exited with code 7\n"
                           "meshcomms-run: sending SIGTERM to 2 remaining ranks\n");
}

TEST(Run, AToleratedFailureEndsNothing) {
    Outcome outcome = run(
        launch(3, "[ $RANK = 1 ] && exit 7; sleep 0.3; echo done", {"--tolerate=1", "--grace=0"}));
    EXPECT_EQ(outcome.code, 0);
    EXPECT_EQ(outcome.out, "done\ndone\n");
    EXPECT_EQ(outcome.err, "meshcomms-run: rank 1 exited with code 7; going on without it\n");
}

TEST(Run, AJobThatNoRankFinishesFailsWhateverIsTolerated) {
    EXPECT_EQ(run(launch(2, "exit 7", {"--tolerate=5"})).code, 7);
}

TEST(Run, OneFailureTooManyEndsTheJob) {
    Outcome outcome = run(launch(2, "[ $RANK = 0 ] && exec sleep 600; echo $RANK; exit 7",
                                 {"--tolerate=2", "--replace", "--grace=0"}));
    EXPECT_EQ(outcome.code, 7);
    EXPECT_EQ(outcome.out, "1\n1\n1\n");
    EXPECT_EQ(run(launch(1, "true", {"--replace"})).code, 2);
    EXPECT_EQ(run(launch(1, "true", {"--tolerate=-1"})).code, 2);
}

TEST(Run, TheSurvivorExampleTrainsOnThroughTwoKills) {
    for (const char *path : {"MESHCOMMS_TRANSPORT=auto", "MESHCOMMS_TRANSPORT=tcp"})
        for (const bool rejoins : {false, true}) {
            Outcome outcome = run({"env", path, "MESHCOMMS_SOCKET_IFNAME=lo", RUN_PATH, "-n", "4",
                                   "--tolerate=2", rejoins ? "--replace" : "--no-bind",
                                   SURVIVOR_PATH, rejoins ? "rejoin" : "shrink", "0", "2"});
            EXPECT_EQ(outcome.code, 0) << outcome.err;
            EXPECT_THAT(outcome.err, HasSubstr("rank 2 was killed by SIGKILL"));
            EXPECT_EQ(outcome.out, std::string("after 500 steps, on ") + (rejoins ? "4" : "2") +
                                       " ranks: y = 3.000000 x + 2.000000\n");
        }
}

TEST(Run, ACrashIsReportedByItsSignalsName) {
    Outcome outcome = run(launch(2, "[ $RANK = 0 ] || kill -SEGV $$"));
    EXPECT_EQ(outcome.code, 128 + SIGSEGV);
    EXPECT_THAT(outcome.err, HasSubstr("rank 1 was killed by SIGSEGV"));
}

TEST(Run, SurvivorsHaveTimeToReportTheirOwnErrors) {
    Process job(launch(2,
                       "[ $RANK = 1 ] && echo $$ && exit 7; "
                       "read -r go; sleep 0.2; echo last words; exit 1",
                       {"--grace=600"}));
    ASSERT_TRUE(ends(std::stoi(job.read_lines(1)[0])));
    job.type("go\n");
    Outcome outcome = job.finish();
    EXPECT_EQ(outcome.code, 7);
    EXPECT_EQ(outcome.out, "last words\n");
}

TEST(Run, ARankThatIgnoresSigtermIsKilled) {
    Process job(launch(2, "trap '' TERM; [ $RANK = 0 ] && read -r go && exit 3; " + ready_then_idle,
                       {"--grace=0", "--kill-after=0.1"}));
    job.read_lines(1);
    job.type("go\n");
    Outcome outcome = job.finish();
    EXPECT_EQ(outcome.code, 3);
    EXPECT_THAT(outcome.err, HasSubstr("sending SIGKILL to 1 remaining rank\n"));
}

// Rank 2 exits with 7, then rank 0 gets `second` (SIGUSR1 makes it exit with 1), all before the
// supervisor next runs, as on a busy machine.
Outcome two_failures_at_once(int second) {
    Process job(launch(3,
                       "trap 'exit $((RANK * 3 + 1))' USR1; sleep 600 & echo $RANK $$ $PPID; wait",
                       {"--grace=0"}));
    Words lines = job.read_lines(3);
    pid_t supervisor = std::stoi(lines[0].substr(lines[0].rfind(' ')));
    kill(supervisor, SIGSTOP);
    for (auto [rank, signal] : {std::pair{2, SIGUSR1}, std::pair{0, second}}) {
        pid_t pid = std::stoi(lines[rank].substr(2));
        kill(pid, signal);
        EXPECT_TRUE(ends(pid));
    }
    kill(supervisor, SIGCONT);
    return job.finish();
}

TEST(Run, TheFirstToFailIsBlamedAndNotTheLowestRank) {
    for (int reaction : {SIGUSR1, SIGABRT}) {
        Outcome outcome = two_failures_at_once(reaction);
        EXPECT_EQ(outcome.code, 7);
        EXPECT_THAT(outcome.err, HasSubstr("rank 2 exited with code 7"));
        EXPECT_THAT(outcome.err, Not(HasSubstr("rank 0")));
    }
}

TEST(Run, ACrashIsBlamedOverAnExitAtTheSameMoment) {
    Outcome outcome = two_failures_at_once(SIGKILL);
    EXPECT_EQ(outcome.code, 128 + SIGKILL);
    EXPECT_THAT(outcome.err, HasSubstr("rank 0 was killed by SIGKILL"));
}

TEST(Run, EndingSignalsReachEveryRank) {
    for (int signal : {SIGHUP, SIGINT, SIGQUIT, SIGTERM}) {
        Process job(
            launch(2, "trap 'echo $RANK; exit' " + std::to_string(signal) + "; " + ready_then_idle,
                   {"--kill-after=600"}));
        job.read_lines(2);
        job.send(signal);
        EXPECT_THAT(sorted_lines(job.finish().out), ElementsAre("0", "1")) << "signal " << signal;
    }
}

TEST(Run, UserSignalsArePassedOnAndTheJobGoesOn) {
    Process job(launch(2, "trap 'echo one' USR1; trap 'echo two; exit 0' USR2; " + ready_then_idle,
                       {"--kill-after=0"}));
    job.read_lines(2);
    job.send(SIGUSR1);
    EXPECT_THAT(job.read_lines(2), ElementsAre("one", "one"));
    job.send(SIGUSR2);
    Outcome outcome = job.finish();
    EXPECT_EQ(outcome.out, "two\ntwo\n");
    EXPECT_EQ(outcome.code, 0);
}

TEST(Run, RanksThatDieOfTheUsersSignalAreNotBlamed) {
    Process job(launch(2, ready_then_idle));
    job.read_lines(2);
    job.send(SIGTERM);
    Outcome outcome = job.finish();
    EXPECT_EQ(outcome.code, 128 + SIGTERM);
    EXPECT_EQ(outcome.err, "meshcomms-run: received SIGTERM; ending the job\n");
}

TEST(Run, AHangUpIsIgnoredUnderNohup) {
    Words command = launch(1, ready_then_idle);
    command.insert(command.begin(), "nohup");
    Process job(command);
    job.read_lines(1);
    job.send(SIGHUP);
    job.send(SIGTERM);
    EXPECT_THAT(job.finish().err, StartsWith("meshcomms-run: received SIGTERM"));
}

TEST(Run, CtrlCEndsTheJobAndTheScriptAroundIt) {
    Process job(launch(2, ready_then_idle), Process::Input::terminal);
    job.read_lines(2);
    job.type("\x03");
    Outcome outcome = job.finish();
    EXPECT_EQ(outcome.signal, SIGINT);
    EXPECT_THAT(outcome.err, Not(HasSubstr("rank")));
}

TEST(Run, CtrlCReachesEachRankOnce) {
    Process job(launch(2, "trap 'echo interrupted' INT; trap 'exit 0' TERM; " + ready_then_idle,
                       {"--kill-after=600"}),
                Process::Input::terminal);
    job.read_lines(2);
    job.type("\x03");
    EXPECT_THAT(job.read_lines(2), ElementsAre("interrupted", "interrupted"));
    job.send(SIGTERM); // it follows any second SIGINT through the launcher
    EXPECT_EQ(job.finish().out, "");
}

// Each rank prints its pid, a child's, and that of a grandchild in a session of its own.
const std::string family = "echo $$; sh -c 'echo $$; setsid sleep 600 & echo $!; wait' & ";

TEST(Run, KillingTheLauncherLeavesNoDescendant) {
    Process job(launch(2, family + "wait"));
    Words pids = job.read_lines(6);
    job.send(SIGKILL);
    for (const std::string &pid : pids)
        EXPECT_TRUE(ends(std::stoi(pid)));
}

TEST(Run, AJobThatSucceedsLeavesNoDescendant) {
    Process job(launch(1, family + "read -r go; exit 0"));
    Words pids = job.read_lines(3);
    EXPECT_EQ(job.finish().code, 0);
    for (const std::string &pid : pids)
        EXPECT_EQ(kill(std::stoi(pid), 0), -1);
}

TEST(Run, KillingTheSupervisorLeavesNoRank) {
    Process job(launch(2, "echo $PPID; exec sleep 600"));
    kill(std::stoi(job.read_lines(2)[0]), SIGKILL);
    Outcome outcome = job.finish(); // which waits for the ranks to close their output
    EXPECT_EQ(outcome.code, 128 + SIGKILL);
    EXPECT_THAT(outcome.err, HasSubstr("supervisor was killed by SIGKILL"));
}

int allowed_cpu_count() {
    cpu_set_t allowed;
    return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 0;
}

const std::string print_cpus = "grep Cpus_allowed_list /proc/self/status";

TEST(Run, RanksThatFitAreBoundToCpusOfTheirOwn) {
    int ranks = allowed_cpu_count();
    Words lists = sorted_lines(run(launch(ranks, print_cpus)).out);
    EXPECT_EQ(std::set(lists.begin(), lists.end()).size(), static_cast<size_t>(ranks));
    EXPECT_THAT(lists, testing::Each(testing::MatchesRegex("Cpus_allowed_list:\t[0-9]+")));
}

TEST(Run, RanksAreUnboundOnRequestOrWhenTheyDoNotFit) {
    std::string all = sorted_lines(run({"sh", "-c", print_cpus}).out).at(0);
    int too_many = allowed_cpu_count() + 1;
    EXPECT_EQ(sorted_lines(run(launch(2, print_cpus, {"--no-bind"})).out), Words(2, all));
    EXPECT_EQ(sorted_lines(run(launch(too_many, print_cpus)).out), Words(too_many, all));
}

TEST(Run, AProgramThatCannotRunIsReportedOnce) {
    Outcome missing = run({RUN_PATH, "-n", "4", "./no-such-program"});
    EXPECT_EQ(missing.code, 127);
    EXPECT_EQ(missing.err,
              "meshcomms-run: cannot run './no-such-program': No such file or directory\n");
    Outcome folder = run({RUN_PATH, "-n", "4", "/"});
    EXPECT_EQ(folder.code, 126);
    EXPECT_EQ(folder.err, "meshcomms-run: cannot run '/': Permission denied\n");
}

TEST(Run, ABadCommandLineIsNamedAndNothingRuns) {
    const std::pair<Words, const char *> mistakes[] = {
        {{}, "-n is required"},
        {{"echo", "-n", "2"}, "-n is required"},
        {{"-n"}, "-n needs a value"},
        {{"-n", "2"}, "no program"},
        {{"-n", "0", "echo"}, "from 1 to 1024, not '0'"},
        {{"-n", "1025", "echo"}, "not '1025'"},
        {{"-n", "2x", "echo"}, "not '2x'"},
        {{"-n", "", "echo"}, "not ''"},
        {{"-n", "99999999999999999999", "echo"}, "not '99999999999999999999'"},
        {{"-n", "2", "--grace", "-1", "echo"}, "--grace needs a number of seconds"},
        {{"-n", "2", "--kill-after=nan", "echo"}, "--kill-after needs a number of seconds"},
        {{"-n", "2", "--bind-to", "echo"}, "unknown option '--bind-to'"},
        {{"-xy", "-n", "2", "echo"}, "unknown option '-xy'"},
    };
    for (auto [command, message] : mistakes) {
        command.insert(command.begin(), RUN_PATH);
        Outcome outcome = run(command);
        EXPECT_EQ(outcome.code, 2) << message;
        EXPECT_EQ(outcome.out, "") << message;
        EXPECT_THAT(outcome.err, HasSubstr(message));
    }
}

TEST(Run, HelpAndVersionNeedNoProgram) {
    Outcome help = run({RUN_PATH, "--help"});
    EXPECT_EQ(help.code, 0);
    EXPECT_THAT(help.out, StartsWith("usage: meshcomms-run -n N"));
    EXPECT_EQ(run({RUN_PATH, "--version"}).out, "meshcomms-run " VERSION "\n");
}

} // namespace
