#include "runner/command.h"

#include <meshcomms/transport.h>

#include <gmock/gmock.h>

namespace {

using testing::ContainsRegex;
using testing::HasSubstr;
using testing::StartsWith;

TEST(Info, ShowsTheVersionAndTheInstructionSet) {
    Outcome outcome = run({INFO_PATH});
    EXPECT_EQ(outcome.code, 0);
    EXPECT_EQ(outcome.err, "");
    EXPECT_THAT(outcome.out, StartsWith("meshcomms " VERSION "\n"));
    EXPECT_THAT(outcome.out, ContainsRegex("instruction set: (avx512|avx2|portable)\n"));
}

TEST(Info, SaysOfEachTransportThatItIsUsableOrWhyNot) {
    std::string out = run({INFO_PATH}).out;
    EXPECT_THAT(out, ContainsRegex("shm +usable\n"));
    for (std::string name : {"tcp", "verbs", "ucx"})
        EXPECT_THAT(out, ContainsRegex(name + " +(usable(: [^\n]+)?|not usable: [^\n]+)\n"));
}

TEST(Info, ShowsTheLimitOnLockedMemory) {
    EXPECT_THAT(run({"sh", "-c", "ulimit -l 32 && exec \"$0\"", INFO_PATH}).out,
                HasSubstr("locked memory (ulimit -l): 32 KiB\n"));
}

TEST(Info, ListsEverySettingWithItsDefaultAndHelp) {
    std::string out = run({INFO_PATH}).out;
    ASSERT_NE(rt_setting_at(0), nullptr);
    for (size_t i = 0; const rt_setting *setting = rt_setting_at(i); i++) {
        EXPECT_THAT(out, HasSubstr(std::string(setting->name) + "=" + setting->default_value));
        EXPECT_THAT(out, HasSubstr(setting->help));
    }
}

TEST(Info, ShowsASettingsValueAndItsEffect) {
    std::string out = run({"env", "MESHCOMMS_ISA=portable", INFO_PATH}).out;
    EXPECT_THAT(out, HasSubstr("MESHCOMMS_ISA=portable (default: auto)\n"));
    EXPECT_THAT(out, HasSubstr("instruction set: portable\n"));
}

TEST(Info, ShowsThatThereIsAJobSecretButNotWhich) {
    Outcome outcome = run({"env", "MESHCOMMS_JOB_SECRET=swordfish", INFO_PATH});
    EXPECT_THAT(outcome.out, HasSubstr("MESHCOMMS_JOB_SECRET=(hidden)"));
    EXPECT_THAT(outcome.out + outcome.err, testing::Not(HasSubstr("swordfish")));
}

TEST(Info, AMalformedSettingIsAnErrorThatNamesIt) {
    Outcome outcome = run({"env", "MESHCOMMS_TIMEOUT=soon", INFO_PATH});
    EXPECT_EQ(outcome.code, 1);
    EXPECT_THAT(outcome.err, ContainsRegex("meshcomms-info: .*MESHCOMMS_TIMEOUT.*soon"));
}

TEST(Info, WordsAndHexadecimalNumbersMayHaveCapitals) {
    Outcome outcome = run({"env", "MESHCOMMS_ALGO=Ring", "MESHCOMMS_VERBS_PKEY=0X800A", INFO_PATH});
    EXPECT_EQ(outcome.code, 0) << outcome.err;
}

TEST(Info, ANumberOutOfRangeIsRefusedWithTheRange) {
    EXPECT_THAT(run({"env", "MESHCOMMS_VERBS_QUEUE_PAIRS=0", INFO_PATH}).err,
                HasSubstr("must be a whole number from 1 to 4"));
    EXPECT_THAT(run({"env", "MESHCOMMS_TCP_SOCKETS=17", INFO_PATH}).err,
                HasSubstr("must be auto, or a whole number up to 16"));
}

TEST(Info, AMisspeltSettingDrawsAWarningWithTheNearestName) {
    Outcome outcome = run({"env", "MESHCOMMS_TIMEOUTT=5", INFO_PATH});
    EXPECT_EQ(outcome.code, 0);
    EXPECT_THAT(outcome.err, ContainsRegex("MESHCOMMS_TIMEOUTT.*MESHCOMMS_TIMEOUT[^T]"));
}

TEST(Info, AnUnknownArgumentIsNamed) {
    Outcome outcome = run({INFO_PATH, "--verbose"});
    EXPECT_EQ(outcome.code, 2);
    EXPECT_THAT(outcome.err, HasSubstr("'--verbose'"));
}

TEST(Info, HelpAndVersionSucceed) {
    Outcome help = run({INFO_PATH, "--help"});
    EXPECT_EQ(help.code, 0);
    EXPECT_THAT(help.out, StartsWith("usage: meshcomms-info"));
    EXPECT_EQ(run({INFO_PATH, "--version"}).out, "meshcomms-info " VERSION "\n");
}

} // namespace
