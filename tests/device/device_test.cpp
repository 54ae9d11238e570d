// Black-box tests of comms on device memory.
#include "cuda.h"

#include "shard/arrays.h"

#include <meshcomms/checkpoint.h>
#include <meshcomms/extend.h>
#include <meshcomms/trace.h>
#include <meshcomms/transport.h>

#include <cmath>
#include <filesystem>
#include <fstream>
#include <map>
#include <numeric>

#include <unistd.h>

namespace mctest {
namespace {

using C = Collective;
using Ints = std::vector<int32_t>;
constexpr bool kBreaksRules = true;

#define NEEDS_STANDIN                                                                              \
    if (!on_stand_in())                                                                            \
    GTEST_SKIP() << "only the stand-in can be made to fail"

void fail_function(const char *name, long nth) {
    if (auto *fail = standin<void(const char *, long)>("standin_fail_function"))
        fail(name, nth);
}

size_t extent_of(const size_t *counts, const size_t *displs, size_t otherwise, int ranks) {
    size_t end = 0;
    for (int rank = 0; counts && rank < ranks; rank++)
        end = std::max(end, (displs ? displs[rank] : end) + counts[rank]);
    return counts ? end : otherwise;
}

// A Trial whose call is made on copies of its buffers on the device.
AssertionResult works_on(Cuda &cuda, mc_comm *comm, const Case &spec) {
    Trial trial(spec, comm);
    auto &a = const_cast<Arguments &>(trial.arguments());
    const C kind = spec.collective;
    const int ranks = mc_size(comm);
    const bool deals = kind == C::reduce_scatter || kind == C::all_to_all || kind == C::scatter;
    const bool collects = kind == C::all_gather || kind == C::all_to_all || kind == C::gather;
    const size_t in = extent_of(a.in_counts, a.in_displs, a.count * (deals ? ranks : 1), ranks);
    const size_t out =
        extent_of(a.out_counts, a.out_displs, a.count * (collects ? ranks : 1), ranks);
    Mirror mirror(cuda);
    const auto move = [&](auto *&buffer, size_t count) {
        buffer = buffer ? mirror.add(buffer, count * width_of(spec.type)) : nullptr;
    };
    if (in > out)
        move(a.in, in);
    move(a.out, out);
    if (in <= out)
        move(a.in, in);

    mc_request *request = nullptr;
    Callback callback;
    mc_call call = cuda.call(spec.completion == Completion::request    ? with_request(&request)
                             : spec.completion == Completion::callback ? callback.call()
                                                                       : blocking());
    call.timeout = kLongTimeout;
    mc_status status = trial.start(call);
    if (status == MC_OK && spec.completion != Completion::blocking)
        status = request ? finish(request) : callback.wait();
    if (AssertionResult result = succeeded(status); !result)
        return result << " in " << describe(spec);
    mirror.bring_back();
    return trial.verify();
}

AssertionResult usable_on(Cuda &cuda, mc_comm *comm) {
    return works_on(cuda, comm, Case(C::all_reduce, 5, MC_INT32));
}

mc_status attach(mc_comm *comm, int device, uint32_t reproducible = 0) {
    const mc_device_options options = {sizeof options, 0, reproducible, 0};
    return mc_comm_attach_device(comm, device, &options);
}

mc_status sum(mc_comm *comm, int32_t *values, size_t count, const mc_call &call) {
    return mc_all_reduce(comm, values, values, count, MC_INT32, MC_SUM, &call);
}

// ---- Results ----

void run_every_collective(Rank &self, Cuda &cuda) {
    uint64_t seed = 0;
    for (const C collective : kCollectives)
        for (const size_t count : {1031, 0, 3})
            for (const bool in_place : {false, true}) {
                Case spec(collective, count, seed % 3 ? MC_INT32 : MC_INT16);
                spec.seed = ++seed;
                spec.root = static_cast<int>(seed % self.size);
                // Peers need not be in place together, unless that shapes their counts.
                spec.in_place = in_place && (is_variable(collective) || self.rank != 1);
                spec.displaced = seed / 2 % 2;
                spec.misaligned = !reduces(collective);
                spec.completion = static_cast<Completion>((seed + self.rank) % 3);
                ASSERT_TRUE(works_on(cuda, self.comm, spec));
            }
    EXPECT_EQ(mc_comm_device(self.comm), cuda.device);
    EXPECT_TRUE(works_on(cuda, self.comm, Case(C::barrier, 0)));
    EXPECT_TRUE(usable(self.comm));
    int current = -1;
    cuda.check(cuda.api.cudaGetDevice(&current));
    EXPECT_EQ(current, cuda.elsewhere());
}

TEST(DeviceCollectives, AllWorkOnOneHost) {
    for (const int ranks : {1, 2, 5})
        on_devices(Job(ranks), run_every_collective);
}

TEST(DeviceCollectives, AllWorkOnThreads) {
    on_devices(Job(2, Layout::threads), [](Rank &self, Cuda &cuda) {
        if (cuda.api.devices < 2)
            GTEST_SKIP() << "ranks of one process need a GPU each";
        run_every_collective(self, cuda);
    });
}

TEST(DeviceCollectives, AllWorkAcrossHosts) {
    on_devices(Job::on({0, 1, 0}), run_every_collective);
}

TEST(DeviceCollectives, GiveTheHostsBitsUnlessNcclSumsFloats) {
    on_devices(Job(3), [](Rank &self, Cuda &cuda) {
        mc_comm *parent = nullptr, *exact = nullptr;
        ASSERT_OK(mc_comm_split(self.comm, 0, 0, nullptr, &parent));
        ASSERT_OK(attach(parent, cuda.device, 1));
        ASSERT_OK(mc_comm_split(parent, 0, -self.rank, nullptr, &exact));
        EXPECT_OK(mc_comm_destroy(parent));
        EXPECT_EQ(mc_comm_device(exact), -1);
        for (int i = 0; i < kTypeCount * kOpCount; i++) {
            Case spec(kReductions[i % 4], 67, mc_type(i / kOpCount), mc_op(i % kOpCount));
            spec.seed = i;
            const bool is_nccls = spec.type >= MC_FLOAT16 && spec.type <= MC_FLOAT64 &&
                                  (spec.op == MC_SUM || spec.op == MC_PROD || spec.op == MC_AVG ||
                                   (spec.op == MC_PREMUL_SUM && spec.type != MC_FLOAT16));
            if (applies(spec.op, spec.type)) {
                ASSERT_TRUE(works_on(cuda, is_nccls ? exact : self.comm, spec));
            }
        }
        EXPECT_OK(mc_comm_destroy(exact));
    });
}

TEST(DeviceCollectives, NcclReducesEachWiderFloatingType) {
    on_devices(Job(3), [](Rank &self, Cuda &cuda) {
        const mc_call call = cuda.call();
        for (const mc_type type : {MC_FLOAT16, MC_BFLOAT16, MC_FLOAT32, MC_FLOAT64})
            for (const auto &[op, result] :
                 {std::pair(MC_SUM, 7.0), std::pair(MC_PROD, 8.0), std::pair(MC_AVG, 7.0 / 3)}) {
                Bytes value(width_of(type));
                store(value.data(), type, encode(1 << self.rank, type));
                uint8_t *data = cuda.upload(value);
                ASSERT_OK(mc_all_reduce(self.comm, data, data, 1, type, op, &call));
                EXPECT_NEAR(decode(load(cuda.download(data, value.size()).data(), type), type),
                            result, op == MC_AVG ? 0.04 : 0)
                    << mc_type_name(type) << " " << mc_op_name(op);
            }
    });
}

long enqueued(const char *function) {
    return standin<long(const char *)>("standin_count")(function);
}

TEST(DeviceCollectives, NcclScalesEachRanksTermByItsOwnFactor) {
    for (const int ranks : {1, 2})
        on_devices(Job(ranks), [](Rank &self, Cuda &cuda) {
            const double factor = self.rank ? -0.25 : 1.5;
            mc_call call = cuda.call();
            call.factor = &factor;
            constexpr size_t kCount = 8193; // where one rank's kernel would miss the last
            for (const mc_type type : {MC_BFLOAT16, MC_FLOAT32, MC_FLOAT64}) {
                const size_t width = width_of(type);
                Bytes values(kCount * width), wanted(values.size());
                for (size_t i = 0; i < kCount; i++) {
                    const double term = static_cast<double>(i % 7 + 1);
                    store(&values[i * width], type, encode(term * (self.rank + 1), type));
                    store(&wanted[i * width], type,
                          encode(term * (self.size == 1 ? 1.5 : 1), type));
                }
                uint8_t *data = cuda.upload(values);
                ASSERT_OK(mc_all_reduce(self.comm, data, data, kCount, type, MC_PREMUL_SUM, &call));
                EXPECT_TRUE(cuda.download(data, values.size()) == wanted) << mc_type_name(type);
            }
            EXPECT_TRUE(!on_stand_in() || enqueued("ncclAllReduce") == 3 * (self.size - 1));
        });
}

TEST(DeviceCollectives, ListsConnectNoPairsAndEqualOnesAreOneCallOfNccl) {
    on_devices(Job(3), [](Rank &self, Cuda &cuda) {
        const mc_call call = cuda.call();
        const size_t equal[] = {2, 2, 2}, unequal[] = {2, 0, 1};
        // Only rank 1's blocks do not lie end to end.
        const size_t packed[] = {1, 3, 5}, scattered[] = {6, 0, 3};
        const size_t *displs = self.rank == 1 ? scattered : packed;
        for (const size_t *counts : {equal, unequal}) {
            int32_t *own = cuda.upload(Ints{10 * self.rank, 10 * self.rank + 1});
            int32_t *all = cuda.upload(Ints(8, -1));
            ASSERT_OK(mc_all_gather_v(self.comm, own, all, counts, displs, MC_INT32, &call));
            ASSERT_OK(
                mc_reduce_scatter_v(self.comm, all, counts, displs, own, MC_INT32, MC_SUM, &call));
            Ints gathered(8, -1), summed;
            for (int rank = 0; rank < 3; rank++)
                for (int i = 0; i < static_cast<int>(counts[rank]); i++) {
                    gathered[displs[rank] + i] = 10 * rank + i;
                    if (rank == self.rank)
                        summed.push_back(3 * (10 * rank + i));
                }
            EXPECT_EQ(cuda.download(all, 8), gathered);
            EXPECT_EQ(cuda.download(own, summed.size()), summed);
        }
        if (on_stand_in()) {
            EXPECT_EQ((std::vector{enqueued("ncclAllGather"), enqueued("ncclReduceScatter"),
                                   enqueued("ncclSend"), enqueued("launch")}),
                      (std::vector<long>{1, 1, 0, 4}));
        }
    });
}

TEST(DeviceCollectives, NcclGetsTheConfigurationAndScratchMemoryASecondTry) {
    NEEDS_STANDIN;
    on_devices(Job(1), [](Rank &self, Cuda &cuda) {
        ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
        config.maxCTAs = 5;
        config.blocking = 0;
        ASSERT_OK(mc_comm_attach_device_with(self.comm, cuda.device, nullptr, &config));
        config = standin<ncclConfig_t()>("standin_config")();
        EXPECT_EQ(std::pair(config.maxCTAs, config.blocking), std::pair(5, 1));

        static int reclaims;
        mc_set_device_memory_reclaimer([] { reclaims++; });
        fail_function("cudaMalloc", 1);
        const mc_call call = cuda.call();
        EXPECT_OK(mc_barrier(self.comm, &call));
        EXPECT_EQ(reclaims, 1);
    });
}

TEST(DeviceCollectives, AnAverageOnOneRankWritesEveryElement) {
    on_devices(Job(1), [](Rank &self, Cuda &cuda) {
        std::vector<float> values(4097);
        std::iota(values.begin(), values.end(), 1);
        float *in = cuda.upload(values), *out = cuda.upload(std::vector<float>(values.size()));
        const mc_call call = cuda.call();
        ASSERT_OK(mc_all_reduce(self.comm, in, out, values.size(), MC_FLOAT32, MC_AVG, &call));
        EXPECT_EQ(cuda.download(out, values.size()), values);
    });
}

// ---- Streams ----

TEST(DeviceStreams, CallsReturnOnceEnqueuedAndCompleteOnceRun) {
    on_devices(Job(2), [](Rank &self, Cuda &cuda) {
        int32_t *first = cuda.upload(Ints{self.rank + 1, 10}), *data = cuda.upload(Ints(2));
        ASSERT_TRUE(usable_on(cuda, self.comm));
        cuda.hold();
        cuda.on_device([&] {
            cuda.check(cuda.api.cudaMemcpyAsync(data, first, 8, cudaMemcpyDefault, cuda.stream));
        });
        mc_request *request = nullptr;
        Callback callback;
        ASSERT_OK(sum(self.comm, data, 2, cuda.call(with_request(&request))));
        ASSERT_OK(sum(self.comm, data, 2, cuda.call(callback.call())));
        EXPECT_TRUE(usable(self.comm)) << "a host call need not wait for a stream";
        EXPECT_EQ(mc_request_wait_for(request, 0.01), MC_PENDING);
        EXPECT_EQ(callback.runs(), 0);
        self.meet();
        cuda.release();
        EXPECT_EQ(callback.wait(), MC_OK);
        EXPECT_OK(finish(request));
        EXPECT_EQ(cuda.download(data, 2), (Ints{6, 40}));
    });
}

TEST(DeviceStreams, ARankMayLeaveOnceItsStreamHasRunCallsThatItOnlyEnqueued) {
    for (const Job &job : {Job(2), Job::on({0, 1})})
        on_devices(job, [](Rank &self, Cuda &cuda) {
            int32_t *data = cuda.upload(Ints{1});
            for (int i = 0; i < 20; i++) {
                mc_request *request = nullptr;
                ASSERT_OK(sum(self.comm, data, 1, cuda.call(with_request(&request))));
                mc_request_free(request);
            }
            EXPECT_EQ(cuda.download(data, 1), Ints{1 << 20});
            if (self.rank == 0)
                self.leave();
            self.meet();
            EXPECT_TRUE(self.rank == 0 || mc_comm_status(self.comm) == MC_OK) << mc_last_error();
        });
}

TEST(DeviceStreams, PersistentCallsRunAgainAndGraphsReplayThem) {
    on_devices(Job(2), [](Rank &self, Cuda &cuda) {
        const ncclx_table &api = cuda.api;
        int32_t *data = cuda.upload(Ints{self.rank, 1});
        mc_persistent *recorded = nullptr;
        mc_call call = cuda.call();
        const double factor = 3;
        call.persistent = &recorded;
        call.factor = &factor;
        ASSERT_OK(mc_all_reduce(self.comm, data, data, 2, MC_INT32, MC_PREMUL_SUM, &call));
        EXPECT_EQ(mc_comm_device(self.comm), -1) << "recording is local";
        ASSERT_OK(mc_start(recorded, nullptr));
        EXPECT_EQ(cuda.download(data, 2), (Ints{3, 6}));

        cudaGraph_t graph = nullptr;
        cudaGraphExec_t runnable = nullptr;
        cuda.on_device([&] {
            cuda.check(api.cudaStreamBeginCapture(cuda.stream, cudaStreamCaptureModeGlobal));
            EXPECT_OK(mc_start(recorded, nullptr));
            EXPECT_OK(sum(self.comm, data, 2, cuda.call()));
            cuda.check(api.cudaStreamEndCapture(cuda.stream, &graph));
            cuda.check(api.cudaGraphInstantiateWithFlags(&runnable, graph, 0));
            cuda.check(api.cudaGraphLaunch(runnable, cuda.stream));
            cuda.check(api.cudaGraphLaunch(runnable, cuda.stream));
        });
        EXPECT_EQ(cuda.download(data, 2), (Ints{3 * 144, 6 * 144}));
        cuda.check(api.cudaGraphExecDestroy(runnable));
        cuda.check(api.cudaGraphDestroy(graph));
        mc_persistent_free(recorded);
    });
}

// What `calls` put on the stream, as a graph.
cudaGraphExec_t capture(Cuda &cuda, const std::function<void()> &calls) {
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t runnable = nullptr;
    cuda.on_device([&] {
        cuda.check(cuda.api.cudaStreamBeginCapture(cuda.stream, cudaStreamCaptureModeGlobal));
        calls();
        cuda.check(cuda.api.cudaStreamEndCapture(cuda.stream, &graph));
        cuda.check(cuda.api.cudaGraphInstantiateWithFlags(&runnable, graph, 0));
        cuda.check(cuda.api.cudaGraphDestroy(graph));
    });
    return runnable;
}

TEST(DeviceStreams, TheFirstCallWithAKernelDoesNotWaitForTheDevice) {
    on_devices(Job(1), [](Rank &self, Cuda &cuda) {
        float *data = cuda.upload(std::vector<float>{1, 2});
        ASSERT_OK(attach(self.comm, cuda.device));
        cuda.hold();
        mc_request *request = nullptr;
        const mc_call call = cuda.call(with_request(&request));
        ASSERT_OK(mc_all_reduce(self.comm, data, data, 2, MC_FLOAT32, MC_MAX, &call));
        EXPECT_EQ(cuda.api.cudaStreamQuery(cuda.stream), cudaErrorNotReady);
        cuda.release();
        EXPECT_OK(finish(request));
    });
}

TEST(DeviceStreams, ACaptureMayBeginWhileAnEarlierCallIsPending) {
    on_devices(Job(1), [](Rank &self, Cuda &cuda) {
        int32_t *data = cuda.upload(Ints{3});
        ASSERT_TRUE(usable_on(cuda, self.comm));
        cuda.hold();
        mc_request *request = nullptr;
        ASSERT_OK(sum(self.comm, data, 1, cuda.call(with_request(&request))));
        cudaGraphExec_t graph = capture(cuda, [&] {
            cuda.release();
            EXPECT_OK(sum(self.comm, data, 1, cuda.call()));
        });
        EXPECT_OK(finish(request));
        cuda.check(cuda.api.cudaGraphExecDestroy(graph));
    });
}

TEST(DeviceStreams, ACallFromANewThreadMakesNoContextOnAnotherDevice) {
    NEEDS_STANDIN;
    Job(1).set("MC_STANDIN_DEVICES", "8").run([](Rank &self) {
        const ncclx_table *api = nullptr;
        void *data = nullptr;
        ASSERT_EQ(ncclx_load(&api), ncclSuccess);
        ASSERT_EQ(api->cudaSetDevice(3), cudaSuccess);
        ASSERT_EQ(api->cudaMalloc(&data, 4), cudaSuccess);
        mc_call call = blocking();
        call.memory = MC_MEMORY_DEVICE;
        std::thread([&] {
            EXPECT_OK(sum(self.comm, static_cast<int32_t *>(data), 1, call));
        }).join();
        EXPECT_EQ(api->cudaFree(data), cudaSuccess);
        self.leave();
        EXPECT_EQ(standin<unsigned()>("standin_contexts")(), 1U << 3);
    });
}

TEST(DeviceMessages, MatchInOrderAndMayBeTheFirstCall) {
    on_devices(Job(3), [](Rank &self, Cuda &cuda) {
        const mc_call call = cuda.call();
        const int rank = self.rank, next = (rank + 1) % 3, last = (rank + 2) % 3;
        int32_t *data = cuda.upload(Ints{rank, 10 + rank, 20 + rank, -1, -1, -1, 7 * !rank});
        mc_message_info info = {};
        if (rank > 0) {
            ASSERT_OK(mc_recv(self.comm, data + 6, 1, MC_INT32, last, 0, &info, &call));
            EXPECT_EQ(std::pair(info.source, info.count), std::pair(last, size_t{1}));
        }
        if (rank < 2) {
            ASSERT_OK(mc_send(self.comm, data + 6, 1, MC_INT32, next, 0, &call));
        }
        const mc_message batch[] = {{MC_RECV, MC_INT32, data + 4, 1, last, 0, nullptr},
                                    {MC_RECV, MC_INT32, data + 5, 1, rank, 0, nullptr},
                                    {MC_RECV, MC_INT32, nullptr, 0, last, 0, nullptr},
                                    {MC_RECV, MC_INT32, data + 3, 1, last, 0, nullptr},
                                    {MC_SEND, MC_INT32, data, 1, next, 0, nullptr},
                                    {MC_SEND, MC_INT32, nullptr, 0, next, 0, nullptr},
                                    {MC_SEND, MC_INT32, data + 1, 1, next, 0, nullptr},
                                    {MC_SEND, MC_INT32, data + 2, 1, rank, 0, nullptr}};
        ASSERT_OK(mc_batch(self.comm, batch, std::size(batch), &call));
        EXPECT_EQ(cuda.download(data + 3, 4), (Ints{10 + last, last, 20 + rank, 7}));
    });
}

// ---- Bad input ----

TEST(DeviceInput, IsRefusedByNameAndHarmsNothing) {
    on_devices(Job(2), [](Rank &self, Cuda &cuda) {
        mc_comm *comm = self.comm;
        cuda.on_device([&] {
            const mc_call captured = cuda.call();
            cudaGraph_t graph = nullptr;
            cuda.check(cuda.api.cudaStreamBeginCapture(cuda.stream, cudaStreamCaptureModeGlobal));
            EXPECT_TRUE(
                fails(mc_barrier(comm, &captured), MC_NOT_SUPPORTED, {"first", "captured"}));
            cuda.check(cuda.api.cudaStreamEndCapture(cuda.stream, &graph));
            cuda.check(cuda.api.cudaGraphDestroy(graph));
        });
        EXPECT_TRUE(refused(attach(comm, self.rank ? 99 : cuda.device), {"rank 1", "device 99"}));
        EXPECT_TRUE(fails(attach(comm, cuda.device, self.rank), MC_MISMATCH, {"reproducible"}));
        ASSERT_OK(attach(comm, cuda.device));
        EXPECT_TRUE(refused(attach(comm, cuda.device, 1), {"already"}));

        const mc_call call = cuda.call();
        int32_t host[4] = {}, *data = cuda.upload(Ints(4));
        auto *odd = reinterpret_cast<int32_t *>(reinterpret_cast<char *>(data) + 1);
        const int peer = 1 - self.rank;
        const auto unsupported = [](mc_status status, const char *word) {
            return fails(status, MC_NOT_SUPPORTED, {word});
        };
        EXPECT_TRUE(refused(sum(comm, host, 4, call), {"in", "host memory"}));
        EXPECT_TRUE(refused(mc_recv(comm, host, 4, MC_INT32, peer, 0, nullptr, &call), {"out"}));
        const char *const on_device = "does not say MC_MEMORY_DEVICE";
        EXPECT_TRUE(refused(sum(comm, data, 4, blocking()), {"in", on_device}));
        EXPECT_TRUE(
            refused(mc_all_gather(comm, host, data, 1, MC_INT32, nullptr), {"out", on_device}));
        EXPECT_TRUE(refused(mc_send(comm, data, 1, MC_INT32, peer, 0, nullptr), {on_device}));
        EXPECT_TRUE(refused(sum(comm, odd, 2, call), {"aligned"}));
        EXPECT_TRUE(refused(sum(comm, data, size_t{1} << 40, call), {"ends"}));
        EXPECT_TRUE(refused(mc_send(comm, data, 1, MC_INT32, self.rank, 0, &call), {"itself"}));
        EXPECT_TRUE(unsupported(mc_send(comm, data, 1, MC_INT32, peer, 5, &call), "tag 5"));
        EXPECT_TRUE(unsupported(mc_recv(comm, data, 1, MC_INT32, peer, MC_ANY_TAG, nullptr, &call),
                                "MC_ANY_TAG"));
        EXPECT_TRUE(unsupported(mc_recv(comm, data, 1, MC_INT32, MC_ANY_SOURCE, 0, nullptr, &call),
                                "MC_ANY_SOURCE"));
        if (cuda.api.devices > 1) {
            Cuda other(&cuda.api, cuda.device + 1);
            EXPECT_TRUE(refused(sum(comm, other.upload(Ints(4)), 4, call), {"lies on device"}));
        }
        mc_persistent *recorded = nullptr;
        mc_call record = blocking();
        record.persistent = &recorded;
        ASSERT_OK(sum(comm, host, 4, record));
        EXPECT_TRUE(refused(mc_start(recorded, &call), {"recorded on host memory"}));
        mc_persistent_free(recorded);
        mc_window *window = nullptr;
        ASSERT_OK(mc_window_create(comm, host, sizeof host, &window));
        EXPECT_TRUE(unsupported(mc_put(window, data, 1, MC_INT32, peer, 0, &call), "host memory"));
        EXPECT_OK(mc_window_free(window));
        EXPECT_TRUE(usable_on(cuda, comm));
    });
}

TEST(DeviceInput, NoGpuNoNcclAndAnOldNcclAreNamed) {
    NEEDS_STANDIN;
    const char *const cases[][3] = {{"MC_STANDIN_DEVICES", "0", "GPU"},
                                    {"MESHCOMMS_NCCL_LIBRARY", "/missing/libnccl.so", "NCCL"},
                                    {"MC_STANDIN_NCCL_VERSION", "22707", "2.27.7"}};
    for (const auto &entry : cases)
        Job(1).set(entry[0], entry[1]).run([&](Rank &self) {
            mc_call call = blocking();
            call.memory = MC_MEMORY_DEVICE;
            const char *description = nullptr;
            EXPECT_TRUE(fails(mc_barrier(self.comm, &call), MC_NOT_SUPPORTED, {entry[2]}));
            EXPECT_TRUE(fails(attach(self.comm, 0), MC_NOT_SUPPORTED, {entry[2]}));
            EXPECT_TRUE(fails(mc_device_backend(&description), MC_NOT_SUPPORTED, {entry[2]}));
            EXPECT_TRUE(usable(self.comm));
        });
}

// ---- Faults ----

// Three ranks that NCCL has connected, with 8 elements each.
void with_fault(const Job &job, const std::function<void(Rank &, Cuda &, int32_t *)> &body) {
    const auto connected = [&](Rank &self, Cuda &cuda) {
        ASSERT_TRUE(usable_on(cuda, self.comm));
        int32_t *data = cuda.upload(Ints(8));
        self.meet();
        body(self, cuda, data);
    };
    on_devices(job, connected, kBreaksRules);
}

void expect_sticky(Rank &self, mc_status status, mc_status expected, Words words,
                   const std::vector<int> &culprits) {
    EXPECT_TRUE(fails(status, expected, words));
    EXPECT_TRUE(blames(culprits));
    EXPECT_TRUE(fails(mc_barrier(self.comm, nullptr), expected, words));
}

TEST(DeviceFaults, AnotherCountOrMemoryKindIsAMismatch) {
    for (const Job &job : {Job(3), Job::on({0, 1, 2}).unless_stalled()})
        with_fault(job, [](Rank &self, Cuda &cuda, int32_t *data) {
            expect_sticky(self, sum(self.comm, data, self.rank == 2 ? 6 : 8, cuda.call()),
                          MC_MISMATCH, {"all_reduce", "6", "8", "count"}, {2});
        });
    // The odd rank is the last, since it then also loses the tie that a late rank leaves.
    with_fault(Job(3), [](Rank &self, Cuda &cuda, int32_t *data) {
        int32_t host[8] = {};
        const mc_status status = self.rank == 2 ? sum(self.comm, host, 8, blocking())
                                                : sum(self.comm, data, 8, cuda.call());
        expect_sticky(self, status, MC_MISMATCH, {"host memory", "device memory"}, {2});
    });
}

TEST(DeviceFaults, CountsAndMessagesAreCheckedPairByPair) {
    with_fault(Job(3), [](Rank &self, Cuda &cuda, int32_t *data) {
        const size_t sent[] = {1, 1, 1}, expected[] = {1, 1, self.rank ? 1U : 2U};
        const mc_call call = cuda.call();
        mc_status status = mc_all_to_all_v(self.comm, data, sent, nullptr, data + 4, expected,
                                           nullptr, MC_INT32, &call);
        status = self.rank && status == MC_OK ? mc_barrier(self.comm, nullptr) : status;
        expect_sticky(self, status, MC_MISMATCH, {"expects 2", "sends it 1"}, {0, 2});
    });
    with_fault(Job(2), [](Rank &self, Cuda &cuda, int32_t *data) {
        const mc_call call = cuda.call();
        mc_status status = self.rank ? mc_send(self.comm, data, 2, MC_FLOAT32, 0, 0, &call)
                                     : mc_recv(self.comm, data, 2, MC_INT32, 1, 0, nullptr, &call);
        status = self.rank && status == MC_OK ? mc_barrier(self.comm, nullptr) : status;
        expect_sticky(self, status, MC_MISMATCH, {"2 int32", "2 float32"}, {0, 1});
    });
}

TEST(DeviceFaults, ATimeoutNamesTheRankThatNeverCalled) {
    // The receive is stuck inside NCCL, which waits to connect.
    for (const bool receives : {false, true})
        with_fault(Job(2), [&](Rank &self, Cuda &cuda, int32_t *data) {
            const mc_call call = cuda.call(blocking(0.1));
            if (self.rank == 0)
                expect_sticky(self,
                              receives ? mc_recv(self.comm, data, 8, MC_INT32, 1, 0, nullptr, &call)
                                       : sum(self.comm, data, 8, call),
                              MC_TIMEOUT, {receives ? "recv" : "all_reduce"}, {1});
            self.meet();
            EXPECT_EQ(mc_comm_status(self.comm), MC_TIMEOUT);
        });
}

TEST(DeviceFaults, AFirstSendNamesTheRankThatMakesNoDeviceCall) {
    on_devices(Job(2), [](Rank &self, Cuda &cuda) {
        const mc_call call = cuda.call(blocking(0.1));
        if (self.rank == 0)
            expect_sticky(self, mc_send(self.comm, cuda.upload(Ints(1)), 1, MC_INT32, 1, 0, &call),
                          MC_TIMEOUT, {"attach_device"}, {1});
        self.meet();
    });
}

TEST(DeviceFaults, ATimeoutNamesTheRankWhoseStreamIsStuck) {
    with_fault(Job(3), [](Rank &self, Cuda &cuda, int32_t *data) {
        if (self.rank == 1)
            cuda.hold();
        mc_request *request = nullptr;
        mc_call call = cuda.call(with_request(&request));
        // Rank 1 comes last, so that its deadline cannot find a peer missing.
        call.timeout = self.rank == 1 ? 0.1 : kLongTimeout;
        if (self.rank == 1)
            self.await(0, 2);
        ASSERT_OK(sum(self.comm, data, 8, call));
        self.post(0);
        expect_sticky(self, finish(request), MC_TIMEOUT, {"stream of rank 1"}, {1});
    });
}

TEST(DeviceFaults, AbortEndsPendingCallsAndFreesTheStream) {
    with_fault(Job(2), [](Rank &self, Cuda &cuda, int32_t *data) {
        if (self.rank == 1) {
            self.await(0);
            EXPECT_OK(mc_comm_abort(self.comm, "enough"));
            return;
        }
        Callback callback;
        ASSERT_OK(sum(self.comm, data, 8, cuda.call(callback.call())));
        self.post(0);
        EXPECT_EQ(callback.wait(), MC_ABORTED);
        cuda.check(cuda.api.cudaStreamSynchronize(cuda.stream));
        expect_sticky(self, sum(self.comm, data, 8, cuda.call()), MC_ABORTED, {"enough"}, {1});
    });
}

TEST(DeviceFaults, ATimeoutAndAnAbortGetThroughWhileCudaAnswersNoQuery) {
    NEEDS_STANDIN;
    for (const bool aborts : {false, true})
        with_fault(Job(2), [=](Rank &self, Cuda &cuda, int32_t *data) {
            if (self.rank == 0) {
                mc_request *request = nullptr;
                mc_call call = cuda.call(with_request(&request));
                call.timeout = aborts ? kLongTimeout : 0.5;
                const mc_status status = sum(self.comm, data, 8, call);
                self.post(0);
                cuda.on_device(standin<void()>("standin_load_kernel"));
                EXPECT_TRUE(fails(status == MC_OK ? finish(request) : status,
                                  aborts ? MC_ABORTED : MC_TIMEOUT));
            } else if (aborts) {
                self.await(0);
                // Less would only make this easier to pass.
                std::this_thread::sleep_for(std::chrono::milliseconds(100));
                EXPECT_OK(mc_comm_abort(self.comm, "enough"));
            }
            self.meet();
        });
}

TEST(DeviceFaults, AGraphThatIsReplayedAfterAFaultEnds) {
    with_fault(Job(2), [](Rank &self, Cuda &cuda, int32_t *data) {
        cudaGraphExec_t graph =
            capture(cuda, [&] { EXPECT_OK(sum(self.comm, data, 8, cuda.call())); });
        self.meet();
        if (self.rank == 0) {
            // The first replay waits for its peer until the abort has reached NCCL.
            for (int replay = 0; replay < 4; replay++) {
                cuda.on_device([&] { cuda.check(cuda.api.cudaGraphLaunch(graph, cuda.stream)); });
                mc_comm_abort(self.comm, "enough");
                cuda.check(cuda.api.cudaStreamSynchronize(cuda.stream));
                // For the abort to end. Less would only make this easier to pass.
                std::this_thread::sleep_for(std::chrono::milliseconds(20));
            }
        }
        self.meet();
        cuda.check(cuda.api.cudaGraphExecDestroy(graph));
        self.leave();
        EXPECT_TRUE(!on_stand_in() || standin<int()>("standin_misuses")() == 0);
    });
}

TEST(DeviceFaults, AProgramThatDoesNotAskIsToldBeforeItsStreamGoesOn) {
    struct Told {
        Cuda &cuda;
        std::atomic<int> times{0};
    };
    const auto tell = [](void *context) {
        auto &told = *static_cast<Told *>(context);
        EXPECT_TRUE(mentions(mc_last_error(), "enough"));
        EXPECT_EQ(told.cuda.api.cudaStreamQuery(told.cuda.stream), cudaErrorNotReady);
        told.times++;
    };
    for (const bool replays : {false, true})
        with_fault(Job(2), [&](Rank &self, Cuda &cuda, int32_t *data) {
            Told told{cuda};
            ASSERT_OK(mc_comm_on_device_fault(self.comm, tell, &told));
            mc_request *request = nullptr;
            cudaGraphExec_t graph = nullptr;
            const auto call = [&] {
                EXPECT_OK(sum(self.comm, data, 8, cuda.call(with_request(&request))));
            };
            if (self.rank == 0 && replays) {
                graph = capture(cuda, call);
                cuda.on_device([&] { cuda.check(cuda.api.cudaGraphLaunch(graph, cuda.stream)); });
            } else if (self.rank == 0) {
                call();
            }
            self.meet();
            if (self.rank == 1) {
                EXPECT_OK(mc_comm_abort(self.comm, "enough"));
            }
            cuda.check(cuda.api.cudaStreamSynchronize(cuda.stream));
            self.meet();
            mc_request_free(request);
            if (graph)
                cuda.check(cuda.api.cudaGraphExecDestroy(graph));
            self.leave();
            EXPECT_EQ(told.times, self.rank == 0) << "rank 1 has nothing on its stream";
        });
}

TEST(DeviceFaults, ARankThatDiesInMidCallIsNamedAndSurvivorsGoOn) {
    with_fault(Job(3), [](Rank &self, Cuda &cuda, int32_t *data) {
        if (self.rank == 2)
            cuda.hold();
        mc_request *request = nullptr;
        ASSERT_OK(sum(self.comm, data, 8, cuda.call(with_request(&request))));
        // So the hosts have agreed on the call, and only the devices are left to wait for.
        EXPECT_OK(mc_barrier(self.comm, nullptr));
        self.meet();
        if (self.rank == 2)
            self.exit();
        expect_sticky(self, finish(request), MC_PEER_FAILED, {}, {2});
        mc_comm *rest = nullptr;
        ASSERT_OK(mc_comm_shrink(self.comm, nullptr, 0, nullptr, &rest));
        EXPECT_TRUE(usable_on(cuda, rest));
        EXPECT_OK(mc_comm_destroy(rest));
    });
}

TEST(DeviceFaults, AStreamOfAnotherDeviceIsNamed) {
    with_fault(Job(1), [](Rank &self, Cuda &cuda, int32_t *data) {
        if (cuda.api.devices == 1)
            GTEST_SKIP() << "needs two devices";
        const Cuda other(&cuda.api, 1);
        expect_sticky(self, sum(self.comm, data, 8, other.call()), MC_SYSTEM_ERROR,
                      {"stream must be one of device 0"}, {0});
    });
}

TEST(DeviceFaults, AFailureOfNcclReachesEveryRank) {
    NEEDS_STANDIN;
    for (const char *function : {"ncclAllReduce", "ncclCommGetAsyncError"})
        with_fault(Job(2), [&](Rank &self, Cuda &cuda, int32_t *data) {
            if (self.rank == 1) {
                fail_function(function, 1);
                if (function[4] == 'C')
                    eventually([&] { return mc_comm_status(self.comm) != MC_OK; });
            }
            expect_sticky(self, sum(self.comm, data, 8, cuda.call()), MC_SYSTEM_ERROR, {function},
                          {1});
            self.meet();
        });
}

TEST(DeviceFaults, ACallWhoseKernelWasAbortedNeverSucceeds) {
    NEEDS_STANDIN;
    with_fault(Job(2), [](Rank &self, Cuda &cuda, int32_t *data) {
        if (self.rank == 0)
            cuda.hold();
        mc_request *first = nullptr;
        ASSERT_OK(sum(self.comm, data, 8, cuda.call(with_request(&first))));
        EXPECT_OK(mc_barrier(self.comm, nullptr));
        self.meet();
        if (self.rank == 1) {
            fail_function("ncclAllReduce", 1);
            EXPECT_TRUE(fails(sum(self.comm, data, 8, cuda.call()), MC_SYSTEM_ERROR));
            self.post(0);
        }
        self.await(0);
        cuda.release();
        expect_sticky(self, finish(first), MC_SYSTEM_ERROR, {"ncclAllReduce"}, {1});
    });
}

TEST(DeviceFaults, EachCallOfCudaOrNcclMayFail) {
    NEEDS_STANDIN;
    on_devices(Job(1), [](Rank &self, Cuda &cuda) {
        const Shape shape = {3, 2};
        const Sharding whole = on_mesh(shape, {{1, MC_REPLICATED}});
        int32_t *in = cuda.upload(Ints{1, 2, 3, 4, 5, 6}), *out = cuda.upload(Ints(6));
        const mc_view from = mc_view_dense(in, MC_INT32, 2, shape.data());
        const mc_view to = mc_view_dense(out, MC_INT32, 2, shape.data());
        const mc_local source = {&from, 1}, target = {&to, 1};
        const Plan plan = plan_for(self.comm, {{"w", MC_INT32, whole.get(), whole.get()}});
        const mc_call call = cuda.call();
        int errors = 0;
        for (long nth = 1;; nth++) {
            mc_comm *comm = nullptr;
            ASSERT_OK(mc_comm_create_local(1, nullptr, &comm));
            cuda.copy(out, Ints(6).data(), 24);
            standin<void(long)>("standin_fail_call")(nth);
            mc_status status = mc_reshard(comm, plan.get(), &source, &target, &call);
            if (status == MC_OK)
                status = mc_all_reduce(comm, out, out, 6, MC_INT32, MC_AVG, &call);
            const std::string message = mc_last_error();
            const char *failed = standin<const char *()>("standin_failed_call")();
            standin<void(long)>("standin_fail_call")(0);
            EXPECT_OK(mc_comm_destroy(comm));
            errors += status != MC_OK;
            if (status == MC_OK)
                EXPECT_EQ(cuda.download(out, 6), (Ints{1, 2, 3, 4, 5, 6})) << nth;
            else
                EXPECT_TRUE(failed && (mentions(message, failed) || status == MC_OUT_OF_MEMORY))
                    << nth << ": " << message;
            if (!failed)
                break;
        }
        EXPECT_GT(errors, 20);
    });
}

// ---- Groups ----

// Records calls, to start them as one.
class Group {
public:
    explicit Group(const Cuda &cuda) : options_(cuda.call()) {}
    ~Group() { std::for_each(calls.begin(), calls.end(), mc_persistent_free); }

    // For the next call.
    const mc_call *next(double factor = 1) {
        factor_ = factor;
        options_.factor = &factor_;
        options_.persistent = &calls.emplace_back();
        return &options_;
    }
    mc_status start() const { return mc_start_all(calls.data(), calls.size(), nullptr); }

    std::vector<mc_persistent *> calls;

private:
    mc_call options_;
    double factor_ = 1;
};

TEST(DeviceGroups, AreOneLaunchAndOneComparisonAndGraphsReplayThem) {
    for (const Job &job : {Job(3), Job::on({0, 1, 0})})
        on_devices(job, [](Rank &self, Cuda &cuda) {
            mc_comm *comm = self.comm;
            const int r = self.rank;
            ASSERT_OK(attach(comm, cuda.device));
            const size_t ones[] = {1, 1, 1}, backwards[] = {2, 1, 0};
            int32_t *in = cuda.upload(Ints{r, 10 + r, 20 + r}), *out = cuda.upload(Ints(16, -1));
            int32_t *swapped = cuda.upload(Ints{r, 10 + r, 20 + r});
            float *real = cuda.upload(std::vector<float>{r + 1.0F, 0, 0, 0});
            Group group(cuda);
            ASSERT_OK(mc_all_reduce(comm, in, out, 3, MC_INT32, MC_SUM, group.next()));
            // These three need scratch memory at once.
            ASSERT_OK(mc_all_gather_v(comm, in, out + 3, ones, backwards, MC_INT32, group.next()));
            ASSERT_OK(mc_reduce_scatter_v(comm, in, ones, backwards, out + 6, MC_INT32, MC_MAX,
                                          group.next()));
            ASSERT_OK(mc_all_to_all(comm, swapped, swapped, 1, MC_INT32, group.next()));
            ASSERT_OK(mc_all_to_all_v(comm, in, ones, nullptr, out + 7, ones, backwards, MC_INT32,
                                      group.next()));
            ASSERT_OK(mc_broadcast(comm, in, out + 10, 2, MC_INT32, 1, group.next()));
            ASSERT_OK(mc_all_gather(comm, in + 1, out + 12, 1, MC_INT32, group.next()));
            ASSERT_OK(mc_barrier(comm, group.next()));
            for (const int i : {1, 2})
                ASSERT_OK(mc_all_reduce(comm, real, real + i, 1, MC_FLOAT32, MC_PREMUL_SUM,
                                        group.next(i * 2)));
            mc_counters before = {}, after = {};
            before.size = after.size = sizeof before;
            ASSERT_OK(mc_comm_counters(comm, &before));
            ASSERT_OK(group.start());
            ASSERT_OK(mc_comm_counters(comm, &after));
            EXPECT_EQ(after.collectives - before.collectives, 1U);
            EXPECT_TRUE(!on_stand_in() || enqueued("launch") == 1);
            const int at = 10 * r;
            const Ints wanted = {3,      33, 63, 2,  1,  0,  22 - at, at + 2,
                                 at + 1, at, 1,  11, 10, 11, 12,      -1};
            EXPECT_EQ(cuda.download(out, 16), wanted);
            EXPECT_EQ(cuda.download(swapped, 3), (Ints{at, at + 1, at + 2}));

            // NCCL lacks this one, which follows the group.
            ASSERT_OK(mc_all_reduce(comm, real, real + 3, 1, MC_FLOAT32, MC_MAX, group.next()));
            ASSERT_OK(group.start());
            EXPECT_EQ(cuda.download(real + 1, 3), (std::vector<float>{12, 24, 3}));
            cuda.copy(out, Ints(16, -1).data(), 64);
            cudaGraphExec_t graph = capture(cuda, [&] { EXPECT_OK(group.start()); });
            cuda.on_device([&] { cuda.check(cuda.api.cudaGraphLaunch(graph, cuda.stream)); });
            EXPECT_EQ(cuda.download(out, 16), wanted);
            cuda.check(cuda.api.cudaGraphExecDestroy(graph));
        });
}

TEST(DeviceGroups, BadListsAreRefusedAndHooksSeeEveryBuffer) {
    on_devices(Job(1), [](Rank &self, Cuda &cuda) {
        int32_t host = 0, *data = cuda.upload(Ints(4));
        Group group(cuda);
        ASSERT_OK(sum(self.comm, data, 2, *group.next()));
        ASSERT_OK(sum(self.comm, data + 2, 2, *group.next()));
        ASSERT_OK(sum(self.comm, data + 1, 1, *group.next()));
        EXPECT_TRUE(refused(group.start(), {"calls 0 and 2", "writes"}));
        EXPECT_TRUE(refused(mc_start_all(group.calls.data(), 0, nullptr), {"empty"}));
        mc_persistent_free(std::exchange(group.calls[2], nullptr));
        EXPECT_TRUE(refused(group.start(), {"call 2 is NULL"}));
        mc_call on_host = blocking();
        on_host.persistent = &group.calls[2];
        ASSERT_OK(sum(self.comm, &host, 1, on_host));
        EXPECT_TRUE(refused(group.start(), {"host memory"}));

        ASSERT_OK(attach(self.comm, cuda.device));
        std::string seen;
        mc_hooks hooks = {sizeof hooks, &seen, nullptr, nullptr, nullptr, nullptr};
        hooks.before = [](void *to, const mc_event *event) {
            *static_cast<std::string *>(to) += event->function + std::to_string(event->input_count);
        };
        uint64_t id = 0;
        ASSERT_OK(mc_comm_add_hooks(self.comm, &hooks, &id));
        EXPECT_OK(mc_start_all(group.calls.data(), 2, nullptr));
        EXPECT_OK(mc_start_all(group.calls.data(), 1, nullptr));
        EXPECT_EQ(seen, "coalesced2all_reduce1");
        EXPECT_OK(mc_comm_remove_hooks(self.comm, id));
    });
}

TEST(DeviceGroups, AnotherListOrCountIsAMismatch) {
    with_fault(Job(3), [](Rank &self, Cuda &cuda, int32_t *data) {
        const size_t first = self.rank == 2 ? 3 : 4; // the totals are equal
        Group group(cuda);
        ASSERT_OK(sum(self.comm, data, first, *group.next()));
        ASSERT_OK(sum(self.comm, data + first, 8 - first, *group.next()));
        expect_sticky(self, group.start(), MC_MISMATCH, {"coalesced", "list of calls"}, {2});
    });
    with_fault(Job(2), [](Rank &self, Cuda &cuda, int32_t *data) {
        const size_t sent[] = {1, 1}, expected[] = {1, self.rank ? 1U : 2U};
        Group group(cuda);
        ASSERT_OK(sum(self.comm, data + 7, 1, *group.next()));
        ASSERT_OK(mc_all_to_all_v(self.comm, data, sent, nullptr, data + 2, expected, nullptr,
                                  MC_INT32, group.next()));
        mc_status status = group.start();
        status = self.rank && status == MC_OK ? mc_barrier(self.comm, nullptr) : status;
        expect_sticky(self, status, MC_MISMATCH, {"rank 0 expects another count"}, {0, 1});
    });
}

// ---- Children ----

// How often this process has started NCCL anew, split it and shrunk it.
AssertionResult has_made(long anew, long splits, long shrinks) {
    if (!on_stand_in())
        return testing::AssertionSuccess();
    const std::vector made{enqueued("ncclCommInitRankConfig"), enqueued("ncclCommSplit"),
                           enqueued("ncclCommShrink")};
    return AssertionResult(made == std::vector{anew, splits, shrinks})
           << testing::PrintToString(made);
}

using Owned = std::unique_ptr<mc_comm, decltype(&mc_comm_destroy)>;

Owned child_of(mc_comm *parent, int color, int key = 0) {
    mc_comm *child = nullptr;
    EXPECT_OK(mc_comm_split(parent, color, key, nullptr, &child));
    return {child, mc_comm_destroy};
}

TEST(DeviceChildren, AttachedTogetherAreOneSplitAndStayIndependent) {
    on_devices(Job(4), [](Rank &self, Cuda &cuda) {
        const Owned child =
            child_of(self.comm, self.rank == 3 ? MC_NO_COLOR : self.rank % 2, -self.rank);
        EXPECT_TRUE(refused(mc_comm_attach_children(self.comm, child.get(), nullptr, nullptr),
                            {"not attached"}));
        ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
        config.splitShare = 1;
        ASSERT_OK(mc_comm_attach_device_with(self.comm, cuda.device, nullptr, &config));
        const Owned late =
            child_of(self.comm, self.rank == 3 ? MC_NO_COLOR : self.rank % 2, -self.rank);
        ASSERT_OK(mc_comm_attach_children(self.comm, late.get(), nullptr, &config));
        EXPECT_TRUE(has_made(1, 1, 0));
        EXPECT_EQ(mc_comm_device(late.get()), late ? cuda.device : -1);
        // It is older than its parent's NCCL.
        ASSERT_OK(mc_comm_attach_children(self.comm, child.get(), nullptr, nullptr));
        EXPECT_TRUE(has_made(child ? 2 : 1, 1, 0));
        if (late) {
            EXPECT_TRUE(works_on(cuda, late.get(), Case(C::all_gather, 3, MC_INT32)));
            EXPECT_TRUE(usable_on(cuda, child.get()));
            EXPECT_TRUE(refused(mc_comm_attach_children(self.comm, late.get(), nullptr, nullptr),
                                {"attached already"}));
        }
        self.meet();
        {
            Owned aborted = child_of(self.comm, 0);
            ASSERT_OK(mc_comm_attach_children(self.comm, aborted.get(), nullptr, nullptr));
            self.meet();
            EXPECT_OK(mc_comm_abort(aborted.get(), nullptr));
        }
        EXPECT_TRUE(usable_on(cuda, self.comm));
    });
}

TEST(DeviceChildren, AChildThatIsRefusedLeavesItsSiblingsAlone) {
    on_devices(Job(3), [](Rank &self, Cuda &cuda) {
        ASSERT_OK(attach(self.comm, cuda.device));
        const Owned child = child_of(self.comm, self.rank / 2);
        const mc_device_options options = {sizeof options, 0, self.rank == 1, 0};
        const mc_status status = mc_comm_attach_children(self.comm, child.get(), &options, nullptr);
        EXPECT_TRUE(self.rank == 2 ? succeeded(status)
                                   : fails(status, MC_MISMATCH, {"reproducible"}));
        EXPECT_TRUE(has_made(1, 1, 0));
        EXPECT_TRUE(usable_on(cuda, child.get()));
        EXPECT_TRUE(usable_on(cuda, self.comm));
    });
}

TEST(DeviceChildren, AttachedAloneUseTheParentWhereNcclAllows) {
    on_devices(Job(3), [](Rank &self, Cuda &cuda) {
        ASSERT_TRUE(usable_on(cuda, self.comm));
        const auto try_child = [&](int color, int key) {
            const Owned child = child_of(self.comm, color, key);
            EXPECT_TRUE(!child || works_on(cuda, child.get(), Case(C::all_gather, 3, MC_INT32)));
        };
        const bool is_member = self.rank != 1;
        const int color = is_member ? 0 : MC_NO_COLOR;
        try_child(0, -self.rank);
        EXPECT_TRUE(has_made(1, 1, 0)) << "all ranks, in any order";
        try_child(color, -self.rank);
        EXPECT_TRUE(has_made(1 + is_member, 1, 0)) << "some, in another order";
        try_child(color, 0);
        EXPECT_TRUE(has_made(1 + is_member, 1, is_member));
        try_child(color, 0);
        EXPECT_TRUE(has_made(1 + 2 * is_member, 1, is_member)) << "a second shrink";

        Owned parent = child_of(self.comm, 0);
        ASSERT_OK(attach(parent.get(), cuda.device));
        const Owned orphan = child_of(parent.get(), 0);
        if (self.rank == 0)
            parent.reset();
        EXPECT_TRUE(usable_on(cuda, orphan.get()));
        EXPECT_TRUE(has_made(2 + 2 * is_member, 2, is_member)) << "one rank has no parent left";
        EXPECT_TRUE(usable_on(cuda, self.comm));
    });
}

TEST(DeviceChildren, StartAnewIfTheParentIsBusyOrWouldShareItsAbort) {
    NEEDS_STANDIN; // where creating a communicator does not wait for a stream that is held
    on_devices(Job(2), [](Rank &self, Cuda &cuda) {
        ASSERT_TRUE(usable_on(cuda, self.comm));
        int32_t *data = cuda.upload(Ints{1});
        cuda.hold();
        mc_request *request = nullptr;
        ASSERT_OK(sum(self.comm, data, 1, cuda.call(with_request(&request))));
        const Owned child = child_of(self.comm, 0);
        ASSERT_OK(mc_comm_attach_children(self.comm, child.get(), nullptr, nullptr));
        EXPECT_TRUE(has_made(2, 0, 0));
        self.meet();
        cuda.release();
        EXPECT_OK(finish(request));
    });
    on_devices(Job(2).set("NCCL_COMM_SPLIT_SHARE_RESOURCES", "1"), [](Rank &self, Cuda &cuda) {
        ASSERT_OK(attach(self.comm, cuda.device));
        EXPECT_TRUE(usable_on(cuda, child_of(self.comm, 0).get()));
        EXPECT_TRUE(has_made(2, 0, 0));
    });
}

TEST(DeviceChildren, SurvivorsShrinkTheirRevokedParent) {
    for (const int lost : {1, -1})
        on_devices(Job(3), [=](Rank &self, Cuda &cuda) {
            ASSERT_TRUE(usable_on(cuda, self.comm));
            self.meet();
            // It stays, since NCCL refuses a parent that has seen a connection end.
            if (self.rank != lost) {
                mc_comm *rest = nullptr;
                ASSERT_OK(mc_comm_shrink(self.comm, &lost, lost >= 0, nullptr, &rest));
                EXPECT_TRUE(usable_on(cuda, rest));
                EXPECT_TRUE(has_made(1, lost < 0, lost >= 0));
                EXPECT_OK(mc_comm_destroy(rest));
            }
            self.meet();
        });
}

// At an exit, ThreadSanitizer would report the watchdog that nobody has joined.
[[noreturn]] void die(const Rank &self) {
    self.kill(self.rank);
    for (;;)
        pause();
}

// Rank 2 dies inside NCCL, once that many others are in there too.
void lose_a_rank_in_child_creation(const Rank &self, int others) {
    static const Rank *rank;
    static int awaited;
    rank = &self;
    awaited = others;
    standin<void(void (*)())>("standin_in_child_creation")([] {
        if (rank->rank != 2)
            return rank->post(1);
        rank->await(1, awaited);
        die(*rank);
    });
}

TEST(DeviceChildren, ARankThatDiesInASplitOrShrinkIsNamed) {
    NEEDS_STANDIN;
    // Rank 2 dies. Rank 1 is in no child.
    for (const bool together : {true, false})
        on_devices(Job(3), [=](Rank &self, Cuda &cuda) {
            ASSERT_OK(attach(self.comm, cuda.device));
            const Owned child = child_of(self.comm, self.rank == 1 ? MC_NO_COLOR : 0);
            lose_a_rank_in_child_creation(self, together ? 2 : 1);
            if (together || child) {
                EXPECT_TRUE(fails(
                    together ? mc_comm_attach_children(self.comm, child.get(), nullptr, nullptr)
                             : attach(child.get(), cuda.device),
                    MC_PEER_FAILED));
                EXPECT_TRUE(blames({child ? 1 : 2}));
                EXPECT_TRUE(fails(mc_comm_status(self.comm), MC_PEER_FAILED));
                EXPECT_TRUE(blames({2}));
                self.post(0);
            }
            self.await(0, together ? 2 : 1);
            mc_comm *rest = nullptr;
            ASSERT_OK(mc_comm_shrink(self.comm, nullptr, 0, nullptr, &rest));
            EXPECT_TRUE(usable_on(cuda, rest));
            EXPECT_OK(mc_comm_destroy(rest));
        });
}

// The parent is revoked already, so no revoke ends NCCL's wait.
TEST(DeviceChildren, ASecondDeathInAShrinkIsNamedAndTheRestGoOn) {
    NEEDS_STANDIN;
    on_devices(Job(3), [](Rank &self, Cuda &cuda) {
        ASSERT_OK(attach(self.comm, cuda.device));
        self.meet();
        if (self.rank == 1)
            die(self);
        lose_a_rank_in_child_creation(self, 1);
        mc_comm *two = nullptr, *one = nullptr;
        ASSERT_OK(mc_comm_shrink(self.comm, nullptr, 0, nullptr, &two));
        const mc_status status = attach(two, cuda.device);
        if (self.rank == 2) // on a slow machine, the revoke may have come too late for a shrink
            die(self);
        EXPECT_TRUE(fails(status == MC_OK ? mc_barrier(two, nullptr) : status, MC_PEER_FAILED));
        EXPECT_TRUE(blames({1}));
        ASSERT_OK(mc_comm_shrink(two, nullptr, 0, nullptr, &one));
        EXPECT_TRUE(usable_on(cuda, one));
        EXPECT_OK(mc_comm_destroy(one));
        EXPECT_OK(mc_comm_destroy(two));
    });
}

// ---- Registered memory ----

AssertionResult is_registered_as(const void *address, int ways) {
    auto *ask = standin<int(const void *)>("standin_registered");
    return AssertionResult(!ask || ask(address) == ways) << "it is " << (ask ? ask(address) : ways);
}

TEST(DeviceMemory, IsRegisteredUntilItsCallsHaveRun) {
    const auto job = [](const char *version, const char *windows) {
        return Job(2).set("MC_STANDIN_NCCL_VERSION", version).set("NCCL_WIN_ENABLE", windows);
    };
    const std::pair<Job, bool> cases[] = {
        {job("22907", "1"), true}, {job("22907", "0"), false}, {job("22809", "1"), false}};
    for (const auto &each : cases)
        on_devices(each.first, [has_windows = each.second](Rank &self, Cuda &cuda) {
            constexpr size_t kBytes = 8192;
            void *block = nullptr;
            ASSERT_OK(mc_device_mem_alloc(cuda.device, kBytes, &block));
            EXPECT_TRUE(refused(mc_comm_register(self.comm, block, kBytes, 0), {"not attached"}));
            ASSERT_TRUE(usable_on(cuda, self.comm));
            auto *data = static_cast<int32_t *>(block);
            for (const uint32_t flags : {0, MC_REGISTER_SYMMETRIC}) {
                ASSERT_OK(mc_comm_register(self.comm, block, kBytes, flags));
                EXPECT_TRUE(is_registered_as(block, flags && has_windows ? 2 : 1));
                EXPECT_TRUE(
                    refused(mc_comm_register(self.comm, block, kBytes, flags), {"already"}));
                cuda.copy(data, Ints{self.rank, 5}.data(), 8);
                mc_request *request = nullptr;
                ASSERT_OK(sum(self.comm, data, 2, cuda.call(with_request(&request))));
                ASSERT_OK(mc_comm_deregister(self.comm, block));
                EXPECT_EQ(cuda.api.cudaStreamQuery(cuda.stream), cudaSuccess);
                EXPECT_TRUE(is_registered_as(block, 0));
                EXPECT_OK(finish(request));
                EXPECT_EQ(cuda.download(data, 2), (Ints{1, 10}));
            }
            int32_t host = 0;
            void *none = nullptr;
            EXPECT_TRUE(refused(mc_comm_deregister(self.comm, block), {"not registered"}));
            EXPECT_TRUE(refused(mc_comm_register(self.comm, &host, 4, 0), {"host memory"}));
            EXPECT_TRUE(refused(mc_comm_register(self.comm, block, 0, 0), {"empty"}));
            if (on_stand_in()) { // where more is reserved than mapped
                EXPECT_TRUE(refused(mc_comm_register(self.comm, block, kBytes + 8, 0), {"ends"}));
            }
            EXPECT_TRUE(refused(mc_comm_register(self.comm, block, 4, 2), {"flags"}));
            EXPECT_TRUE(refused(mc_comm_register(self.comm, data + 1, 4, 1), {"aligned"}));
            EXPECT_TRUE(refused(mc_device_mem_alloc(99, 4, &none), {"device 99"}));
            EXPECT_TRUE(refused(mc_device_mem_free(&host), {"not a device's"}));
            EXPECT_OK(mc_comm_register(self.comm, block, kBytes, 0));
            self.meet();
            self.leave();
            EXPECT_OK(mc_device_mem_free(block));
        });
}

TEST(DeviceMemory, ASymmetricRegistrationNamesARankThatDiffersOrDies) {
    for (const bool dies : {false, true})
        with_fault(Job(3).set("MC_STANDIN_NCCL_VERSION", "22907"), [=](Rank &self, Cuda &cuda,
                                                                       int32_t *) {
            if (dies && self.rank == 2)
                self.exit();
            void *block = nullptr;
            ASSERT_OK(mc_device_mem_alloc(cuda.device, 8192, &block));
            const size_t bytes = self.rank == 2 ? 4096 : 8192;
            expect_sticky(self, mc_comm_register(self.comm, block, bytes, MC_REGISTER_SYMMETRIC),
                          dies ? MC_PEER_FAILED : MC_MISMATCH, {}, {2});
            self.leave();
            EXPECT_OK(mc_device_mem_free(block));
        });
}

// ---- The cost of a call ----

TEST(DeviceStreams, ACallLooksEachAllocationUpOnceAndIsQueriedLessAsItAges) {
    NEEDS_STANDIN;
    on_devices(Job(1), [](Rank &self, Cuda &cuda) {
        int32_t *data = cuda.upload(Ints(4));
        ASSERT_TRUE(usable_on(cuda, self.comm));
        cuda.hold();
        Callback callback;
        const long look_ups = enqueued("cuPointerGetAttributes");
        ASSERT_OK(sum(self.comm, data, 4, cuda.call(callback.call())));
        EXPECT_EQ(enqueued("cuPointerGetAttributes") - look_ups, 1);

        using namespace std::chrono_literals;
        std::this_thread::sleep_for(100ms);
        const auto start = std::chrono::steady_clock::now();
        const long earlier = enqueued("cudaEventQuery");
        std::this_thread::sleep_for(100ms);
        const long queries = enqueued("cudaEventQuery") - earlier;
        // Two in each 10 ms at most, however slow the machine is.
        EXPECT_LE(queries, (std::chrono::steady_clock::now() - start) / 5ms + 4);
        cuda.release();
        EXPECT_EQ(callback.wait(), MC_OK);
    });
}

// ---- Watching ----

TEST(DeviceTrace, HooksAndTheRecorderSeeDeviceCallsAndSoDoesTheNanCheck) {
    on_devices(Job(1), [](Rank &self, Cuda &cuda) {
        ASSERT_OK(attach(self.comm, cuda.device));
        mc_event seen = {};
        mc_hooks hooks = {sizeof hooks, &seen, nullptr, nullptr, nullptr, nullptr};
        hooks.after = [](void *to, const mc_event *event, mc_status) {
            *static_cast<mc_event *>(to) = *event;
        };
        uint64_t id = 0;
        ASSERT_OK(mc_comm_add_hooks(self.comm, &hooks, &id));
        ASSERT_OK(mc_comm_check_nan(self.comm, 1));
        float *data = cuda.upload(std::vector<float>{1, 2, NAN});
        const mc_call call = cuda.call();
        ASSERT_OK(mc_all_reduce(self.comm, data, data, 2, MC_FLOAT32, MC_MAX, &call));
        EXPECT_EQ(std::tuple(seen.memory, seen.stream, seen.op),
                  std::tuple(MC_MEMORY_DEVICE, call.stream, int{MC_MAX}));
        EXPECT_TRUE(fails(mc_all_reduce(self.comm, data, data, 3, MC_FLOAT32, MC_MAX, &call),
                          MC_ABORTED, {"element 2", "NaN"}));
        EXPECT_OK(mc_comm_remove_hooks(self.comm, id));

        std::string folder = testing::TempDir() + "meshcomms-XXXXXX";
        ASSERT_TRUE(mkdtemp(folder.data()));
        ASSERT_OK(mc_comm_dump(self.comm, folder.c_str()));
        std::string dump;
        std::getline(std::ifstream(std::filesystem::directory_iterator(folder)->path()), dump,
                     '\0');
        std::filesystem::remove_all(folder);
        EXPECT_NE(dump.find(R"("count": 2, "type": "float32", "op": "max", "memory": "device", )"
                            R"("input_bytes": 8, "output_bytes": 8, "status": "MC_OK")"),
                  std::string::npos)
            << dump;
    });
}

// ---- Shards ----

uint64_t value_at(size_t index, int term) {
    return derive(index, term) % 1000;
}

TEST(DeviceReshard, GivesWhatTheHostGives) {
    on_devices(Job(4), [](Rank &self, Cuda &cuda) {
        const mc_call call = cuda.call();
        for (uint64_t seed = 0; seed < 24; seed++) {
            SCOPED_TRACE(seed);
            Random shared(seed), own(derive(seed, self.rank));
            Mirror mirror(cuda);
            std::deque<Local> arrays;
            std::vector<Sharding> shardings;
            std::vector<mc_change> changes;
            std::deque<std::vector<mc_view>> views;
            std::vector<mc_local> in, out, host_in, host_out;
            for (const mc_type type : {MC_UINT8, MC_INT64, MC_FLOAT16}) {
                const Shape shape = random_shape(shared, 600);
                const Sharding from =
                    shardings.emplace_back(random_sharding(shared, shape, 4, true));
                const Sharding to = shardings.emplace_back(random_sharding(shared, shape, 4, true));
                changes.push_back({nullptr, type, from.get(), to.get()});
                const Local &source = arrays.emplace_back(from, shape, self.rank, type, &own);
                source.fill(value_at);
                const Local &target = arrays.emplace_back(to, shape, self.rank, type, &own);
                host_in.push_back(source.get());
                host_out.push_back(arrays.emplace_back(to, shape, self.rank, type).get());
                in.push_back(
                    {views.emplace_back(mirror.add(source.views)).data(), source.views.size()});
                out.push_back(
                    {views.emplace_back(mirror.add(target.views)).data(), target.views.size()});
            }
            const Plan plan = plan_for(self.comm, changes);
            ASSERT_OK(mc_reshard(self.comm, plan.get(), in.data(), out.data(), &call));
            ASSERT_OK(mc_reshard(self.comm, plan.get(), host_in.data(), host_out.data(), nullptr));
            mirror.bring_back();
            for (size_t i = 0; i < changes.size(); i++) {
                std::map<std::pair<size_t, int>, uint64_t> wanted;
                arrays[3 * i + 2].each([&](uint8_t *at, size_t index, int term) {
                    wanted[{index, term}] = load(at, changes[i].type);
                });
                ASSERT_TRUE(arrays[3 * i].holds(value_at));
                ASSERT_TRUE(arrays[3 * i + 1].holds([&](size_t index, int term) {
                    return wanted[{index, term}];
                }));
            }
        }
    });
}

TEST(DeviceReshard, GoesInStepsAndSharesARefusal) {
    on_devices(Job(2), [](Rank &self, Cuda &cuda) {
        // Each half of the sum is longer than a step, unless sanitizers would make that slow.
        const size_t half = kSanitized ? 5 : (size_t{16} << 20) / sizeof(int64_t) + 5;
        const size_t both = 2 * half;
        const Sharding terms = on_mesh({both}, {{2, MC_PARTIAL}}),
                       halves = on_mesh({both}, {{2, 0}});
        const Plan plan = plan_for(self.comm, {{"w", MC_INT64, terms.get(), halves.get()}});
        std::vector<int64_t> values(both);
        std::iota(values.begin(), values.end(), self.rank);
        int64_t *result = cuda.upload(values.data(), half);
        mc_view from = mc_view_dense(cuda.upload(values), MC_INT64, 1, &both);
        const mc_view to = mc_view_dense(result, MC_INT64, 1, &half);
        const mc_local in = {&from, 1}, out = {&to, 1};
        const mc_call call = cuda.call();
        ASSERT_OK(mc_reshard(self.comm, plan.get(), &in, &out, &call));
        const std::vector<int64_t> sums = cuda.download(result, half);
        for (size_t i = 0; i < half; i++)
            if (sums[i] != static_cast<int64_t>(2 * (self.rank * half + i) + 1))
                FAIL() << "element " << i << " is " << sums[i];

        EXPECT_TRUE(
            refused(mc_reshard(self.comm, plan.get(), &in, &out, self.rank ? &call : nullptr),
                    {"rank 0", "device's memory"}));
        std::vector<int64_t> other(half);
        const mc_view host_views[] = {mc_view_dense(values.data(), MC_INT64, 1, &both),
                                      mc_view_dense(other.data(), MC_INT64, 1, &half)};
        const mc_local host_in = {&host_views[0], 1}, host_out = {&host_views[1], 1};
        EXPECT_TRUE(fails(self.rank
                              ? mc_reshard(self.comm, plan.get(), &in, &out, &call)
                              : mc_reshard(self.comm, plan.get(), &host_in, &host_out, nullptr),
                          MC_MISMATCH, {"rank 1 passed device memory"}));
        from.data = self.rank ? values.data() : from.data;
        EXPECT_TRUE(refused(mc_reshard(self.comm, plan.get(), &in, &out, &call),
                            {"rank 1", "w", "host memory"}));
        EXPECT_TRUE(usable_on(cuda, self.comm));
    });
}

// Within a process, ThreadSanitizer sees a one-sided read, which races by design.
Job sync_job(int ranks) {
    return kSanitized ? Job(ranks).placed(Placement::over("tcp")) : Job(ranks);
}

// Each rank is a trainer and a server. Weight 0 is cast as it is published, and weight 1 as it is
// pulled; weight 2 stays in host memory where the snapshots allow that.
void sync_weights(Rank &self, Cuda &cuda, mc_memory_kind snapshots, uint64_t seeds) {
    const mc_type given[] = {MC_FLOAT32, MC_FLOAT32, MC_INT16, MC_INT64};
    const mc_type published[] = {MC_BFLOAT16, MC_FLOAT32, MC_INT16, MC_INT64};
    const mc_type held[] = {MC_BFLOAT16, MC_BFLOAT16, MC_INT16, MC_INT64};
    const char *const names[] = {"a", "b", "c", "d"};
    const auto values = [](mc_type type) {
        return [type](size_t index, int) {
            const uint64_t whole = value_at(index, 0);
            return is_floating(type) ? encode(static_cast<double>(whole), type) : whole;
        };
    };
    const mc_call call = cuda.call();
    for (uint64_t seed = 0; seed < seeds; seed++) {
        SCOPED_TRACE(seed);
        Random shared(seed), own(derive(seed, self.rank));
        Mirror mirror(cuda);
        std::deque<Local> arrays;
        std::deque<std::vector<mc_view>> views;
        std::vector<Sharding> shardings;
        std::vector<mc_weight> weights[2];
        std::vector<mc_local> locals[2];
        for (int i = 0; i < 8; i++) {
            const int weight = i / 2, serves = i % 2;
            Random same(derive(seed, 100 + weight));
            const Shape shape = random_shape(same, 3000);
            const Sharding &sharding =
                shardings.emplace_back(random_sharding(shared, shape, self.size, false));
            weights[serves].push_back(
                {names[weight], (serves ? held : published)[weight], sharding.get()});
            const Local &array = arrays.emplace_back(
                sharding, shape, self.rank, (serves ? held : given)[weight], seed ? &own : nullptr);
            if (!serves)
                array.fill(values(given[weight]));
            const bool is_on_host = weight == 2 && (serves || snapshots == MC_MEMORY_HOST);
            views.push_back(is_on_host ? array.views : mirror.add(array.views));
            locals[serves].push_back({views.back().data(), views.back().size()});
        }
        const mc_publisher_options options = {sizeof options, snapshots, cuda.device, nullptr};
        mc_publisher *publisher = nullptr;
        mc_subscriber *subscriber = nullptr;
        const mc_subscriber_options server = {sizeof server, self.comm, 0, 0, 0, nullptr, 0, 0};
        ASSERT_OK(mc_publisher_create_with(self.comm, weights[0].data(), 4, &options, &publisher));
        ASSERT_OK(mc_publish_with(publisher, 7, locals[0].data(), &call));
        ASSERT_OK(mc_subscriber_create(mc_publisher_address(publisher), weights[1].data(), 4,
                                       &server, &subscriber));
        mc_pull_result result;
        ASSERT_OK(mc_pull_with(subscriber, 7, kLongTimeout, locals[1].data(), &result, &call));
        mirror.bring_back();
        for (int weight = 0; weight < 4; weight++)
            EXPECT_TRUE(arrays[2 * weight + 1].holds(values(held[weight]))) << names[weight];
        mc_subscriber_close(subscriber);
        self.meet();
        mc_publisher_close(publisher);
    }
    EXPECT_EQ(mc_comm_device(self.comm), -1) << "NCCL takes no part";
}

TEST(DeviceSync, ShardsAreStagedThroughHostMemory) {
    on_devices(sync_job(2),
               [](Rank &self, Cuda &cuda) { sync_weights(self, cuda, MC_MEMORY_HOST, 8); });
}

// A rank that serves one short weight to itself.
struct OneWeight {
    explicit OneWeight(Cuda &cuda)
        : call(cuda.call()), pulled(cuda.upload(Ints(4))),
          from(mc_view_dense(cuda.upload(Ints{4, 5, 6}), MC_INT32, 1, &length)),
          to(mc_view_dense(pulled, MC_INT32, 1, &length)), device(cuda.device) {}
    ~OneWeight() {
        mc_subscriber_close(subscriber);
        mc_publisher_close(publisher);
    }
    mc_status subscribe(mc_comm *comm, mc_memory_kind snapshots) {
        const mc_publisher_options options = {sizeof options, snapshots, device, nullptr};
        mc_status status = mc_publisher_create_with(comm, &weight, 1, &options, &publisher);
        status = status == MC_OK ? publish(1) : status;
        return status == MC_OK ? mc_subscriber_create(mc_publisher_address(publisher), &weight, 1,
                                                      nullptr, &subscriber)
                               : status;
    }
    mc_status publish(uint64_t version) const {
        return mc_publish_with(publisher, version, &source, &call);
    }
    mc_status pull() const {
        return mc_pull_with(subscriber, 1, kLongTimeout, &target, nullptr, &call);
    }

    const size_t length = 3;
    const Sharding whole = on_mesh({length}, {{1, MC_REPLICATED}});
    const mc_weight weight = {"w", MC_INT32, whole.get()};
    mc_call call;
    int32_t *pulled;
    const mc_view from, to;
    const mc_local source = {&from, 1}, target = {&to, 1};
    const int device;
    mc_publisher *publisher = nullptr;
    mc_subscriber *subscriber = nullptr;
};

TEST(DeviceSync, DeviceSnapshotsAreReadDirectlyOverVerbsOrRefusedWithoutACard) {
    on_devices(Job(1).set("MC_STANDIN_VISIBLE", "1"), [](Rank &self, Cuda &cuda) {
        OneWeight weight(cuda);
        if (rt_provider_check(RT_PROVIDER_VERBS) != RT_OK) {
            EXPECT_TRUE(fails(weight.subscribe(self.comm, MC_MEMORY_DEVICE), MC_NOT_SUPPORTED,
                              {"RDMA NIC"}));
            return;
        }
        setenv("MESHCOMMS_TRANSPORT", "verbs", 1);
        ASSERT_OK(weight.subscribe(self.comm, MC_MEMORY_DEVICE));
        fail_function("cudaMemcpyAsync", 1); // which a pull that staged its shard would need
        EXPECT_OK(weight.pull());
        fail_function("cudaMemcpyAsync", 0);
        EXPECT_EQ(cuda.download(weight.pulled, 4), (Ints{4, 5, 6, 0}));
        if (getenv("MC_TEST_FULL"))
            sync_weights(self, cuda, MC_MEMORY_DEVICE, 8);
    });
}

TEST(DeviceSync, DeltasLeaveAndReachShardsOnADevice) {
    on_devices(sync_job(1).set("MESHCOMMS_DELTAS", "on"), [](Rank &self, Cuda &cuda) {
        const size_t shape[] = {100, 200}, count = shape[0] * shape[1];
        const Sharding whole = on_mesh({shape[0], shape[1]}, {});
        const mc_weight weight = {"w", MC_INT32, whole.get()};
        Ints values(count);
        int32_t *trained = cuda.upload(values), *served = cuda.upload(values);
        const mc_view from = mc_view_dense(trained, MC_INT32, 2, shape);
        const mc_view to = mc_view_dense(served, MC_INT32, 2, shape);
        const mc_local source = {&from, 1}, target = {&to, 1};
        const mc_call call = cuda.call();
        mc_publisher *publisher = nullptr;
        mc_subscriber *subscriber = nullptr;
        ASSERT_OK(mc_publisher_create(self.comm, &weight, 1, &publisher));
        ASSERT_OK(mc_subscriber_create(mc_publisher_address(publisher), &weight, 1, nullptr,
                                       &subscriber));
        for (uint64_t version = 1; version <= 3; version++) {
            for (size_t i = version; i < count; i += 97)
                values[i] = static_cast<int32_t>(i + version);
            cuda.copy(trained, values.data(), count * sizeof(int32_t));
            if (version == 3) // the server has changed its copy
                cuda.copy(served, &values[3], sizeof(int32_t));
            mc_pull_result result;
            ASSERT_OK(mc_publish_with(publisher, version, &source, &call));
            ASSERT_OK(mc_pull_with(subscriber, version, 0, &target, &result, &call));
            EXPECT_EQ(cuda.download(served, count), values);
            EXPECT_EQ(result.bytes < count, version == 2) << result.bytes;
            // Its answer shows ThreadSanitizer that the transport's thread has done its reads.
            EXPECT_EQ(mc_pull_with(subscriber, 9, 0, &target, &result, &call), MC_TIMEOUT);
        }
        mc_subscriber_close(subscriber);
        mc_publisher_close(publisher);
    });
}

TEST(DeviceSync, AFailureOfTheDeviceInMidPullBlamesNoTrainer) {
    NEEDS_STANDIN;
    on_devices(sync_job(1), [](Rank &self, Cuda &cuda) {
        OneWeight weight(cuda);
        ASSERT_OK(weight.subscribe(self.comm, MC_MEMORY_HOST));
        fail_function("cudaMemcpyAsync", 1);
        EXPECT_TRUE(fails(weight.pull(), MC_SYSTEM_ERROR, {"server 0", "cudaMemcpyAsync"}));
        EXPECT_EQ(mc_last_culprits(nullptr, 0), 0U);
    });
}

TEST(DeviceSync, LongArraysPassThroughBothPinnedBuffers) {
    on_devices(sync_job(1), [](Rank &self, Cuda &cuda) {
        const size_t length = 70001; // five pieces
        Ints values(length);
        std::iota(values.begin(), values.end(), 9);
        const Sharding whole = on_mesh({length}, {{1, MC_REPLICATED}});
        const mc_weight weight = {"w", MC_INT32, whole.get()};
        int32_t *pulled = cuda.upload(Ints(length));
        const mc_view from = mc_view_dense(cuda.upload(values), MC_INT32, 1, &length);
        mc_view backwards = mc_view_dense(pulled + length - 1, MC_INT32, 1, &length);
        backwards.strides[0] = -4;
        const mc_local source = {&from, 1}, target = {&backwards, 1};
        const mc_call call = cuda.call();
        mc_publisher *publisher = nullptr;
        mc_subscriber *subscriber = nullptr;
        ASSERT_OK(mc_publisher_create_with(self.comm, &weight, 1, nullptr, &publisher));
        EXPECT_TRUE(refused(mc_publish_with(publisher, 1, &source, nullptr), {"device's memory"}));
        ASSERT_OK(mc_publish_with(publisher, 1, &source, &call));
        ASSERT_OK(mc_subscriber_create(mc_publisher_address(publisher), &weight, 1, nullptr,
                                       &subscriber));
        EXPECT_OK(mc_pull_with(subscriber, 1, kLongTimeout, &target, nullptr, &call));
        EXPECT_TRUE(cuda.download(pulled, length) == Ints(values.rbegin(), values.rend()));
        mc_subscriber_close(subscriber);
        mc_publisher_close(publisher);
    });
}

TEST(DeviceSync, NothingIsSavedOrPublishedAfterAFailedCallUntilItsCommunicatorIsDestroyed) {
    on_devices(sync_job(2), [](Rank &self, Cuda &cuda) {
        mc_comm *training = nullptr, *alone = nullptr;
        ASSERT_OK(mc_comm_split(self.comm, 0, 0, nullptr, &training));
        ASSERT_OK(mc_comm_split(self.comm, self.rank, 0, nullptr, &alone));
        ASSERT_TRUE(usable_on(cuda, training));
        self.meet();
        if (self.rank == 0) {
            OneWeight weight(cuda);
            ASSERT_OK(weight.subscribe(alone, MC_MEMORY_HOST));
            mc_request *request = nullptr;
            ASSERT_OK(sum(training, static_cast<int32_t *>(weight.from.data), 3,
                          cuda.call(with_request(&request))));
            mc_request_free(request);
            self.post(0);
            // It waits for the stream, which only the peer's abort frees.
            EXPECT_TRUE(fails(weight.publish(2), MC_ABORTED, {"garbage", "enough"}));
            const std::string path =
                testing::TempDir() + "meshcomms-never-" + std::to_string(getpid());
            const mc_state nothing = {};
            EXPECT_TRUE(fails(mc_checkpoint_save(alone, path.c_str(), &nothing, nullptr),
                              MC_ABORTED, {"garbage"}));
            EXPECT_FALSE(std::filesystem::exists(path));
            EXPECT_OK(mc_comm_destroy(std::exchange(training, nullptr)));
            EXPECT_OK(weight.publish(2));
        } else {
            self.await(0);
            EXPECT_OK(mc_comm_abort(training, "enough"));
        }
        self.meet();
        EXPECT_OK(mc_comm_destroy(training));
        EXPECT_OK(mc_comm_destroy(alone));
    });
}

TEST(DeviceSync, NorAfterAFailedCallOfNcclxUntilItsCommunicatorIsReleased) {
    on_devices(sync_job(1), [](Rank &self, Cuda &cuda) {
        OneWeight weight(cuda);
        ncclUniqueId id;
        ncclComm_t comm = nullptr;
        ASSERT_EQ(ncclxGetUniqueId(&id), ncclSuccess);
        ASSERT_EQ(ncclxCommCreate(1, &id, 0, cuda.device, nullptr, &comm), ncclSuccess);
        EXPECT_EQ(ncclxAllReduceReproducible(weight.from.data, weight.from.data, 3, ncclInt32,
                                             ncclSum, comm, cuda.stream),
                  ncclSuccess);
        ASSERT_OK(weight.subscribe(self.comm, MC_MEMORY_HOST));
        EXPECT_EQ(ncclxCommAbort(comm, "enough"), ncclSuccess);
        EXPECT_TRUE(fails(weight.publish(2), MC_ABORTED, {"garbage", "ncclx", "enough"}));
        EXPECT_EQ(ncclxCommDestroy(comm), ncclSuccess);
        EXPECT_OK(weight.publish(2));
    });
}

TEST(DeviceSync, LeavesAnotherStreamsCaptureAlone) {
    on_devices(sync_job(1), [](Rank &self, Cuda &cuda) {
        OneWeight weight(cuda);
        Cuda other(&cuda.api, cuda.device);
        cudaGraphExec_t graph = capture(other, [&] {
            ASSERT_OK(weight.subscribe(self.comm, MC_MEMORY_HOST));
            EXPECT_OK(weight.pull());
        });
        cuda.check(cuda.api.cudaGraphExecDestroy(graph));
        EXPECT_EQ(cuda.download(weight.pulled, 4), (Ints{4, 5, 6, 0}));
    });
}

TEST(DeviceSync, StagingDoesNotWaitForWhatComesLaterOnTheStream) {
    on_devices(sync_job(1), [](Rank &self, Cuda &cuda) {
        OneWeight weight(cuda);
        ASSERT_OK(weight.subscribe(self.comm, MC_MEMORY_HOST));
        // A publish waits for the stream first, then agrees with its peers, and then copies.
        struct Later {
            Cuda *cuda;
            bool is_held;
        } later = {&cuda, false};
        mc_hooks hooks = {sizeof hooks, &later, nullptr, nullptr, nullptr, nullptr};
        hooks.before = [](void *context, const mc_event *) {
            auto &[held, is_held] = *static_cast<Later *>(context);
            if (!std::exchange(is_held, true))
                held->hold();
        };
        uint64_t id = 0;
        cuda.copy(weight.from.data, Ints{7, 8, 9}.data(), 12);
        ASSERT_OK(mc_comm_add_hooks(self.comm, &hooks, &id));
        EXPECT_OK(weight.publish(2));
        EXPECT_OK(mc_comm_remove_hooks(self.comm, id));
        EXPECT_EQ(cuda.api.cudaStreamQuery(cuda.stream), cudaErrorNotReady);
        cuda.release();
        EXPECT_OK(mc_pull_with(weight.subscriber, 2, kLongTimeout, &weight.target, nullptr,
                               &weight.call));
        EXPECT_EQ(cuda.download(weight.pulled, 4), (Ints{7, 8, 9, 0}));
    });
}

TEST(DeviceSync, WaitsForTheStreamWithinItsTimeout) {
    on_devices(sync_job(1), [](Rank &self, Cuda &cuda) {
        OneWeight weight(cuda);
        ASSERT_OK(weight.subscribe(self.comm, MC_MEMORY_HOST));
        weight.call.timeout = 0.02;
        cuda.hold();
        EXPECT_TRUE(fails(weight.publish(2), MC_TIMEOUT, {"stream"}));
        EXPECT_TRUE(fails(weight.pull(), MC_TIMEOUT, {"stream"}));
        cuda.release();
        weight.call.timeout = 0;
        EXPECT_OK(weight.publish(2));
        EXPECT_OK(weight.pull());
        EXPECT_EQ(cuda.download(weight.pulled, 4), (Ints{4, 5, 6, 0}));
    });
}

} // namespace
} // namespace mctest
