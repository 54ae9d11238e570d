// Option structs, settings, and the names that the library gives to things.
#include "harness/sandbox.h"
#include "harness/trial.h"

#include <algorithm>
#include <cmath>

namespace mctest {
namespace {

// An option struct as a later header might have it.
template <class Options>
struct Newer {
    explicit Newer(const Options &base) : known(base) { known.size = sizeof *this; }
    Options known;
    uint8_t unknown[16] = {};
};

TEST(CallOptions, BadFieldsAreRefusedByEveryKindOfCall) {
    Job(2).set("CUDA_VISIBLE_DEVICES", "").run([](Rank &self) {
        const auto attempt = [&](const mc_call &call, mc_status expected, const char *word) {
            SCOPED_TRACE(word);
            int value = 0;
            for (const Collective collective : kCollectives) {
                Trial trial(Case(collective, 4), self.comm);
                EXPECT_TRUE(fails(invoke(self.comm, collective, trial.arguments(), &call), expected,
                                  {word}));
                EXPECT_TRUE(trial.untouched());
            }
            EXPECT_TRUE(fails(mc_barrier(self.comm, &call), expected, {word}));
            EXPECT_TRUE(fails(mc_send(self.comm, &value, 1, MC_INT32, 0, 0, &call), expected));
            EXPECT_TRUE(
                fails(mc_recv(self.comm, &value, 1, MC_INT32, 0, 0, nullptr, &call), expected));
            EXPECT_TRUE(fails(mc_batch(self.comm, nullptr, 0, &call), expected));
        };
        if (self.rank == 0) {
            attempt(mc_call{}, MC_INVALID_ARGUMENT, "size");
            attempt(blocking(-1), MC_INVALID_ARGUMENT, "timeout");
            attempt(blocking(NAN), MC_INVALID_ARGUMENT, "timeout");
            mc_call call = blocking();
            call.reserved = 1;
            attempt(call, MC_INVALID_ARGUMENT, "reserved");
            call = blocking();
            call.memory = MC_MEMORY_DEVICE;
            attempt(call, MC_NOT_SUPPORTED, "device|MC_MEMORY_DEVICE");
        }
        EXPECT_TRUE(usable(self.comm));
    });
}

TEST(CallOptions, AnyLongTimeoutMeansWaiting) {
    Job(2).run([](Rank &self) {
        for (const double timeout : {double{INFINITY}, 1e300, 1e10}) {
            sleep_for(0.01 * self.rank);
            const mc_call call = blocking(timeout);
            EXPECT_OK(mc_barrier(self.comm, &call));
            mc_request *request = nullptr;
            const mc_call async = with_request(&request);
            ASSERT_OK(mc_barrier(self.comm, &async));
            EXPECT_OK(mc_request_wait_for(request, timeout));
            mc_request_free(request);
        }
    });
}

TEST(Options, FromANewerHeaderAreAcceptedOnlyIfTheUnknownFieldsAreZero) {
    Job(1).run([](Rank &self) {
        Newer<mc_call> call(blocking());
        Newer<mc_comm_options> options(comm_options("new"));
        Newer<mc_store> store(*self.store());
        mc_comm *comm = nullptr;
        EXPECT_OK(mc_barrier(self.comm, &call.known));
        ASSERT_OK(mc_comm_create(&store.known, 0, 1, &options.known, &comm));
        EXPECT_STREQ(mc_comm_name(comm), "new");
        EXPECT_OK(mc_comm_destroy(comm));

        const auto turned_down = [](mc_status status) {
            return status == MC_INVALID_ARGUMENT || status == MC_NOT_SUPPORTED;
        };
        call.unknown[15] = options.unknown[0] = store.unknown[7] = 1;
        EXPECT_TRUE(turned_down(mc_barrier(self.comm, &call.known)));
        EXPECT_TRUE(turned_down(mc_comm_create(self.store(), 0, 1, &options.known, &comm)));
        EXPECT_TRUE(turned_down(mc_comm_create(&store.known, 0, 1, nullptr, &comm)));
    });
}

TEST(CommOptions, BadFieldsAreRefusedByEveryWayToCreate) {
    Job(1).run([](Rank &self) {
        const auto attempt = [&](const mc_comm_options &options, const char *word) {
            mc_comm *comm = nullptr;
            EXPECT_TRUE(refused(mc_comm_create(self.store(), 0, 1, &options, &comm), {word}));
            EXPECT_TRUE(refused(mc_comm_from_env(&options, &comm), {word}));
            EXPECT_TRUE(refused(mc_comm_create_local(1, &options, &comm), {word}));
            EXPECT_TRUE(refused(mc_comm_split(self.comm, 0, 0, &options, &comm), {word}));
            EXPECT_EQ(comm, nullptr);
        };
        attempt(mc_comm_options{}, "size");
        attempt(comm_options(nullptr, -1), "timeout");
        attempt(comm_options(nullptr, NAN), "timeout");
        attempt(comm_options(std::string(MC_MAX_NAME + 1, 'n').c_str()), "name");
        EXPECT_TRUE(usable(self.comm));
    });
}

TEST(CommOptions, TheTimeoutComesFromTheSettingTheOptionsOrTheParent) {
    in_own_process([] {
        // A receive from oneself needs no peer, and waits for the whole timeout.
        const auto expect_brief_timeout = [](mc_comm *comm) {
            int value = 0;
            const double start = now();
            EXPECT_TRUE(
                fails(mc_recv(comm, &value, 1, MC_INT32, 0, 0, nullptr, nullptr), MC_TIMEOUT));
            EXPECT_GE(now() - start, 0.049);
            EXPECT_LT(now() - start, kLongTimeout / 3);
            EXPECT_OK(mc_comm_destroy(comm));
        };
        const mc_comm_options options = comm_options(nullptr, 0.05);
        mc_comm *comm = nullptr;
        mc_comm *child = nullptr;
        ASSERT_OK(mc_comm_from_env(&options, &comm));
        ASSERT_OK(mc_comm_split(comm, 0, 0, nullptr, &child));
        expect_brief_timeout(comm);
        expect_brief_timeout(child);
        setenv("MESHCOMMS_TIMEOUT", "0.05", 1);
        ASSERT_OK(mc_comm_from_env(nullptr, &comm));
        expect_brief_timeout(comm);
    });
}

TEST(CommOptions, NoTimeoutIsTooShortForACreationThatWaitsForNoPeer) {
    in_own_process([] {
        const mc_comm_options options = comm_options(nullptr, 1e-9);
        mc_comm *comms[4] = {};
        ASSERT_OK(mc_comm_from_env(&options, &comms[0]));
        ASSERT_OK(mc_comm_split(comms[0], 0, 0, nullptr, &comms[1]));
        ASSERT_OK(mc_comm_create_local(2, &options, &comms[2]));
        for (mc_comm *comm : comms)
            EXPECT_OK(mc_comm_destroy(comm));
    });
}

TEST(Settings, ABadValueIsRefusedByName) {
    const char *const rows[][2] = {
        {"MESHCOMMS_TIMEOUT", "soon"},      {"MESHCOMMS_TIMEOUT", "-1"},
        {"MESHCOMMS_TIMEOUT", "nan"},       {"MESHCOMMS_TRANSPORT", "pigeon"},
        {"MESHCOMMS_ISA", "sse9"},          {"MESHCOMMS_LOG", "loud"},
        {"MESHCOMMS_SINGLE_COPY", "maybe"}, {"MESHCOMMS_HUGE_PAGES", "maybe"},
        {"MESHCOMMS_ALGO", "spiral"}};
    for (const auto &row : rows)
        Job(1).set(row[0], row[1]).unjoined().run([&](Rank &self) {
            const char *isa = nullptr;
            EXPECT_TRUE(refused(self.join(), {row[0], row[1]}));
            EXPECT_TRUE(refused(mc_comm_create(self.store(), 0, 1, nullptr, &self.comm), {row[0]}));
            EXPECT_TRUE(refused(mc_comm_create_local(1, nullptr, &self.comm), {row[0]}));
            EXPECT_TRUE(refused(mc_instruction_set(&isa), {row[0]}));
            unsetenv(row[0]);
            ASSERT_OK(self.join());
            EXPECT_TRUE(usable(self.comm));
        });
}

TEST(Settings, RanksThatForceDifferentAlgorithmsAreRefused) {
    Job(3)
        .prepare([](int rank) { setenv("MESHCOMMS_ALGO", rank == 2 ? "ring" : "auto", 1); })
        .unjoined()
        .run([](Rank &self) {
            EXPECT_EQ(self.join(), MC_MISMATCH);
            EXPECT_TRUE(mentions(mc_last_error(), "MESHCOMMS_ALGO is ring on rank 2, and auto"));
        });
}

TEST(Settings, AMisspeltNameDrawsOneWarningWithTheRightName) {
    Job(1)
        .set("MESHCOMMS_TIMEOTU", "5")
        .set("MESHCOMMS_LOG", "warn")
        .unjoined()
        .run([](Rank &self) {
            Log log;
            for (int n = 0; n < 2; n++) {
                ASSERT_OK(self.join());
                self.leave();
            }
            const std::vector<std::string> lines = log.lines("MESHCOMMS_TIMEOTU");
            ASSERT_EQ(lines.size(), 1U);
            EXPECT_TRUE(mentions(lines[0], "MESHCOMMS_TIMEOUT")) << lines[0];
        });
}

TEST(Settings, AHealthyJobLogsNothingByDefault) {
    Job(2).prepare([](int) { unsetenv("MESHCOMMS_LOG"); }).unjoined().run([](Rank &self) {
        Log log;
        ASSERT_OK(self.join());
        EXPECT_TRUE(usable(self.comm));
        sleep_for(0.02 * self.rank);
        self.leave();
        EXPECT_EQ(log.lines(), std::vector<std::string>{});
    });
}

TEST(Names, CoverEveryTypeOperatorAndStatus) {
    const char *const types[] = {"bool",    "int8",        "uint8",       "int16",
                                 "uint16",  "int32",       "uint32",      "int64",
                                 "uint64",  "float16",     "bfloat16",    "float32",
                                 "float64", "float8_e4m3", "float8_e5m2", "unknown"};
    for (int t = 0; t <= kTypeCount; t++) {
        const auto type = static_cast<mc_type>(t);
        EXPECT_STREQ(mc_type_name(type), types[t]);
        EXPECT_EQ(mc_type_size(type), t < kTypeCount ? width_of(type) : 0);
    }
    const char *const ops[] = {"sum", "prod", "min", "max",        "avg",
                               "and", "or",   "xor", "premul_sum", "unknown"};
    for (int op = 0; op <= kOpCount; op++)
        EXPECT_STREQ(mc_op_name(static_cast<mc_op>(op)), ops[op]);
    const char *const statuses[] = {"MC_OK",
                                    "MC_PENDING",
                                    "MC_INVALID_ARGUMENT",
                                    "MC_NOT_SUPPORTED",
                                    "MC_OUT_OF_MEMORY",
                                    "MC_SYSTEM_ERROR",
                                    "MC_TIMEOUT",
                                    "MC_ABORTED",
                                    "MC_PEER_FAILED",
                                    "MC_MISMATCH",
                                    "MC_TRUNCATED"};
    for (int status = 0; status <= MC_TRUNCATED; status++)
        EXPECT_STREQ(mc_status_name(static_cast<mc_status>(status)), statuses[status]);
    EXPECT_STREQ(mc_status_name(MC_NOT_FOUND), "MC_NOT_FOUND");
    EXPECT_STREQ(mc_status_name(MC_DAMAGED), "MC_DAMAGED");
    EXPECT_NE(mc_status_name(static_cast<mc_status>(15)), nullptr);
}

TEST(Names, TheVersionHasThreeNumbers) {
    const std::string version = mc_version();
    EXPECT_EQ(version.find_first_not_of("0123456789."), std::string::npos) << version;
    EXPECT_EQ(std::count(version.begin(), version.end(), '.'), 2) << version;
}

TEST(Options, SetTimeoutServesLaterCalls) {
    Job(1).run([](Rank &self) {
        EXPECT_TRUE(refused(mc_comm_set_timeout(nullptr, 1), {"NULL"}));
        for (const double seconds : {0.0, -1.0, std::nan("")})
            EXPECT_TRUE(refused(mc_comm_set_timeout(self.comm, seconds), {"timeout"}));
        ASSERT_OK(mc_comm_set_timeout(self.comm, 0.003));
        EXPECT_TRUE(fails(mc_recv(self.comm, nullptr, 0, MC_INT8, 0, 0, nullptr, nullptr),
                          MC_TIMEOUT, {"0.003"}));
    });
}

} // namespace
} // namespace mctest
