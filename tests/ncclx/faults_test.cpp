// Bad input, failures, the watchdog and the trace; and that the stand-in is as strict as it says.
#include "harness.hpp"

#include <ncclx/call.h>
#include <ncclx/local.h>

#include <dlfcn.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <set>
#include <thread>

namespace {

ncclResult_t sum(float *data, size_t count = 4) {
    return ncclxAllReduceReproducible(data, data, count, ncclFloat32, ncclSum, self.comm,
                                      self.stream);
}

void expect_a_working_communicator() {
    Buffer<float> data(4, 1);
    OK(sum(data));
    OK(self.wait());
    SAME(data.get(), Floats(4, float(self.size)));
}

void destroy_comm() {
    OK(ncclxCommDestroy(self.comm));
    self.comm = nullptr;
}

// The numbers that follow a key in a dump.
Counts numbers_of(const std::string &dump, const std::string &key) {
    Counts numbers;
    for (size_t at = 0; (at = dump.find('"' + key + "\": ", at)) != std::string::npos;)
        numbers.push_back(atoll(&dump[at += key.size() + 4]));
    return numbers;
}

std::string section_of(const std::string &dump, const std::string &key) {
    size_t start = dump.find("\n \"" + key + '"');
    return dump.substr(start, dump.find("\n \"", start + 1) - start);
}

// ---- Loading ----

TEST(StandInLoader, SaysWhatIsMissingOrTooOldAndTriesAgain) {
    const char *const cases[][3] = {
        {"MC_STANDIN_DEVICES", "0", "no GPU can be used: CUDA says \"no CUDA-capable device"},
        {"MC_STANDIN_NCCL_VERSION", "22707", "NCCL 2.27.7 is too old: 2.28.9 or later is needed"},
        {"MC_STANDIN_NCCL_VERSION", "2708", "NCCL 2.7.8 is too old"},
        {"MC_STANDIN_CUDA_VERSION", "12040", "the CUDA runtime 12.4 is too old: 12.8 or later"},
        {"MC_STANDIN_CUDA_VERSION", "12080", "lacks cudaStreamGetCaptureInfo_v3"},
        {"MESHCOMMS_NCCL_LIBRARY", "/no/such.so", "cannot load NCCL from MESHCOMMS_NCCL_LIBRARY"},
        {"MESHCOMMS_CUDA_LIBRARY", "libm.so.6",
         "CUDA runtime lacks a working cudaRuntimeGetVersion"}};
    for (const auto &bad : cases) {
        run_bare([&] {
            std::string before = getenv(bad[0]) ? getenv(bad[0]) : "";
            setenv(bad[0], bad[1], 1);
            ncclxInfo info{};
            FAILS(ncclxGetInfo(&info), Argument, "info->size");
            info.size = sizeof info;
            FAILS(ncclxGetInfo(&info), NotSupported, bad[2]);
            FAILS(sum(nullptr), NotSupported, bad[2]);
            CHECK((ncclx_load_cuda(&api) == ncclSuccess) == contains(bad[0], "NCCL"));
            setenv(bad[0], before.c_str(), 1);
            OK(ncclxGetInfo(&info));
            CHECK(info.devices == 8 && info.cudaVersion == 13000);
            CHECK(info.windows == (info.ncclVersion >= 22900));
        });
    }
}

TEST(StandInLoader, TakesTheLibraryThatTheProcessHas) {
    run_bare([] {
        unsetenv("MESHCOMMS_NCCL_LIBRARY");
        unsetenv("MESHCOMMS_CUDA_LIBRARY");
        void *own = dlopen(STANDIN_2_28, RTLD_NOW | RTLD_GLOBAL);
        OK(ncclx_load(&api));
        CHECK(reinterpret_cast<void *>(api->ncclSend) == dlsym(own, "ncclSend"));
        CHECK(reinterpret_cast<void *>(api->cudaFree) == dlsym(own, "cudaFree"));
    });
}

TEST(StandInMemory, ADmaBufCoversWholePagesWhereTheDriverHasOne) {
    run(1, [] {
        Buffer<char> memory(10000, 0);
        int file;
        size_t offset;
        FAILS(ncclx_dma_buf(memory, 4000, &file, &offset), NotSupported, "gave error 801");
        setenv("MC_STANDIN_DMA_BUF", "1", 1);
        OK(ncclx_dma_buf(memory, 4000, &file, &offset));
        struct stat status;
        CHECK(fstat(file, &status) == 0 && status.st_size == 8192 && offset == 256);
    });
}

TEST(StandInMemory, FreesWaitForTheDeviceAndHarmNoCaptureAndNoOtherDevice) {
    run_bare([] {
        void *memory;
        OK(ncclx_load(&api));
        OK(api->cudaSetDevice(3));
        OK(api->cudaStreamCreateWithFlags(&self.stream, cudaStreamNonBlocking));
        OK(ncclxMemAlloc(3, 64, &memory));
        ncclUniqueId id;
        ncclxRequest *request;
        OK(ncclxGetUniqueId(&id));
        OK(ncclxCommCreate(1, &id, 0, 3, nullptr, &self.comm));
        OK(ncclxAllGatherInit(memory, 4, nullptr, ncclInt8, self.comm, nullptr, &request));
        OK(api->cudaGraphExecDestroy(
            self.capture([=] { std::thread([=] { OK(ncclxPFree(request)); }).join(); })));
        OK(ncclxCommDestroy(self.comm));
        {
            Gate gate(self.stream);
            OK(api->cudaMemsetAsync(memory, 0, 64, self.stream));
            std::thread freeing([=] { OK(ncclxMemFree(memory)); });
            usleep(20000); // less would only make this easier to pass
            gate.open();
            freeing.join();
        }
        CHECK(STAND_IN(contexts)() == 1U << 3 && STAND_IN(misuses)() == 0);
    });
}

// ---- Bad input ----

TEST(BadInput, OnTheHostIsRefusedByNameAndChangesNothing) {
    run(2, [] {
        Floats host(16);
        Buffer<float> in(16, 1), out(16, -1);
        Buffer<int64_t> list(2, 0), learned(2, 0);
        Buffer<uint64_t> seed(1, 0);
        ncclComm_t comm = self.comm;
        cudaStream_t on = self.stream;
        auto reduce = [&](const void *from, void *to, size_t count, int type = ncclFloat32,
                          int op = 0) {
            return ncclxAllReduceReproducible(from, to, count, ncclDataType_t(type),
                                              ncclRedOp_t(op), comm, on);
        };
        FAILS(reduce(host.data(), out, 4), Argument,
              "sendbuff is host memory, but must be memory of device");
        FAILS(reduce(in, host.data(), 4), Argument, "recvbuff is host memory");
        FAILS(reduce(in, nullptr, 4), Argument, "recvbuff is NULL");
        FAILS(reduce(in, (char *)&out[0] + 1, 4), Argument, "recvbuff is not aligned");
        FAILS(reduce(out, out + 1, 4), Argument, "sendbuff and recvbuff overlap");
        FAILS(reduce(out, out, SIZE_MAX / 2), Argument, "past the maximum of 2^44");
        FAILS(reduce(out, out, size_t{1} << 41), Argument, "recvbuff is shorter than");
        FAILS(reduce(in, out, 4, 12), Argument, "12 is not a datatype");
        FAILS(reduce(in, out, 4, ncclFloat32, 5), Argument, "op 5 is not");
        FAILS(ncclxSignal(0, nullptr, on), Argument, "window is NULL");
        FAILS(ncclxCommGetAsyncError(nullptr), Argument, "comm is NULL");

        const size_t two[] = {2, 2}, huge[] = {2, SIZE_MAX}, clash[] = {1, 0}, ones[] = {1, 1};
        auto exchange = [&](float *from, const size_t *counts, const size_t *displs) {
            return ncclxAllToAllv(from, two, nullptr, out, counts, displs, ncclFloat32, comm, on);
        };
        FAILS(exchange(host.data(), two, nullptr), Argument, "sendbuff is host memory");
        FAILS(exchange(in, huge, nullptr), Argument, "block 1 of recvbuff");
        FAILS(exchange(in, two, huge), Argument, "ends past the maximum");
        FAILS(exchange(in, two, clash), Argument,
              "block 1 of recvbuff overlaps block 0 of recvbuff");
        FAILS(exchange(out + 3, two, nullptr), Argument,
              "block 0 of sendbuff overlaps block 1 of recvbuff");
        FAILS(exchange(in, ones, nullptr), Argument, "sends itself 2 elements, but expects 1");
        FAILS(exchange(in, nullptr, nullptr), Argument, "recvcounts is NULL");

        auto on_device = [&](const int64_t *counts, size_t most) {
            return ncclxDeviceAllToAllv(in, 16, counts, out, 16, list, most, ncclFloat32, comm, on);
        };
        FAILS(on_device(Counts(2).data(), 8), Argument, "sendcounts is host memory");
        FAILS(on_device(list, SIZE_MAX), Argument, "past the maximum");
        FAILS(on_device(list, size_t{1} << 40), Memory, "has no room for");
        OK(api->cudaGraphExecDestroy(self.capture([&] {
            FAILS(on_device(list, 0), Argument, "a graph needs a maxcount");
            FAILS(self.wait(), Argument, "capturing a graph");
        })));

        ncclxRoute good{sizeof good, 4, 2, 4, 4, 1, 2, list, list, learned}, route = good;
        route.size = 8;
        FAILS(ncclxDispatch(in, out, &route, ncclFloat32, comm, on), Argument,
              "must start with its size");
        (route = good).rowLength = 0;
        FAILS(ncclxDispatch(in, out, &route, ncclFloat32, comm, on), Argument, "at least 1");
        (route = good).recvcounts = list;
        FAILS(ncclxDispatch(in, out, &route, ncclFloat32, comm, on), Argument,
              "and recvcounts overlap");
        (route = good).maxCopies = 257;
        FAILS(ncclxCombine(in, out, nullptr, &route, ncclFloat32, comm, on), Argument, "1 to 256");
        FAILS(ncclxCombine(in, out, nullptr, &good, ncclInt32, comm, on), Argument, "floating");
        FAILS(ncclxCombine(in, out, host.data(), &good, ncclFloat32, comm, on), Argument,
              "weights is host");

        auto sparse = [&](size_t blocks, size_t length, ncclRedOp_t op = ncclSum) {
            return ncclxAllReduceSparseBlock(in, list, blocks, length, out, 16, ncclFloat32, op,
                                             comm, on);
        };
        FAILS(sparse(2, 9), Argument, "2 blocks of 9 elements do not fit in a recvCount of 16");
        FAILS(sparse(2, 0), Argument, "blockLength is 0");
        FAILS(sparse(2, 4, ncclMax), Argument, "op must be ncclSum");
        self.hint("sparse_max_blocks", "1");
        FAILS(sparse(2, 4), Argument, "blockCount is 2, past the sparse_max_blocks of 1");
        FAILS(ncclxReduceScatterQuantize(in, out, 8, ncclFloat32, ncclFloat16, ncclSum, seed, comm,
                                         on),
              Argument, "transportType ncclBfloat16");
        FAILS(ncclxReduceScatterQuantize(in, out, 8, ncclFloat32, ncclBfloat16, ncclSum, nullptr,
                                         comm, on),
              Argument, "seedPtr is NULL");

        ncclxRequest *request;
        FAILS(ncclxAllToAllInit(host.data(), 16, nullptr, ncclFloat32, comm, on, &request),
              Argument, "host memory");
        OK(ncclxAllToAllInit(out, 16, nullptr, ncclFloat32, comm, on, &request));
        FAILS(ncclxAllToAllExec(in, 9, request), Argument,
              "9 elements from each of 2 ranks are more than the maxRecvCount of 16");
        FAILS(ncclxAllToAllExec(out, 8, request), Argument, "overlap");
        FAILS(ncclxAllGatherExec(in, 8, ncclFloat32, request), Argument,
              "must come from ncclxAllGatherInit");
        CHECK(numbers_of(self.dump(), "calls") == Counts{1});
        OK(ncclxCommRelease(comm));
        FAILS(ncclxAllToAllExec(in, 8, request), Argument, "its communicator has been released");
        OK(ncclxPFree(request));

        ncclUniqueId id{};
        FAILS(ncclxCommCreate(2, &id, 2, 0, nullptr, &comm), Argument, "there is no rank 2 of 2");
        FAILS(ncclxCommCreate(2, &id, 0, 4096, nullptr, &comm), Argument,
              "there is no device 4096");
        SAME(out.get(), Floats(16, -1));
        expect_a_working_communicator();
    });
}

TEST(BadInput, CountsOnTheDeviceAreReportedOnceAndWriteNothing) {
    run(2, [] {
        Buffer<float> in(8, 1), out(6, -1);
        Buffer<int64_t> sendcounts(2, 0), recvcounts(2, 0);
        struct {
            Counts of_rank_0, expected_by_1;
            const char *errors[2];
        } cases[] = {
            {{2, 6},
             {6, 0},
             {"the count for rank 1 is 6: negative, or past the stated maximum",
              "rank 0 passed a bad count"}},
            {{-1, 2}, {2, 2}, {"the count for rank 0 is -1", "rank 0 passed a bad count"}},
            {{2, INT64_MAX}, {2, 2}, {"is 2147483647 or more", "rank 0 passed a bad count"}},
            {{4, 5},
             {5, 2},
             {"the counts for ranks 0 to 1 add up to 9", "rank 0 passed a bad count"}},
            {{2, 3},
             {4, 2},
             {nullptr, "rank 0 sent a count of 3, which is not what this rank expects"}},
            {{2, 5}, {5, 2}, {nullptr, "add up to 7: more than this rank can hold"}}};
        for (const auto &bad : cases) {
            out.set(Floats(6, -1));
            sendcounts.set(self.rank == 0 ? bad.of_rank_0 : Counts{2, 2});
            recvcounts.set(self.rank == 0 ? Counts{2, 2} : bad.expected_by_1);
            OK(ncclxDeviceAllToAllv(in, 8, sendcounts, out, 6, recvcounts, 5, ncclFloat32,
                                    self.comm, self.stream));
            if (const char *error = bad.errors[self.rank])
                FAILS(self.wait(), Argument, error);
            OK(self.wait());
            SAME(out.get(), bad.errors[self.rank] ? Floats(6, -1) : Floats{1, 1, 1, 1, -1, -1});
        }
        recvcounts.set({4, 3});
        FAILS(ncclxDeviceAllToAllv(in, 8, sendcounts, out, 6, recvcounts, 0, ncclFloat32, self.comm,
                                   self.stream),
              Argument, "recvcounts[1] is 3, and the buffer has 2 elements left");
        expect_a_working_communicator();
    });
}

TEST(BadInput, RoutesOnTheDeviceAreChecked) {
    run(2, [] {
        Buffer<float> tokens(3, 1), experts(4, -1);
        Buffer<int64_t> indices(4, 0), sendcounts(2, 2), recvcounts(2, 9);
        ncclxRoute route{sizeof route, 1, 2, 3, 4, 2, 4, indices, sendcounts, recvcounts};
        for (int64_t index : {int64_t{3}, int64_t{-1}}) {
            indices.set({0, 1, 2, self.rank == 0 ? index : 0});
            OK(ncclxDispatch(tokens, experts, &route, ncclFloat32, self.comm, self.stream));
            FAILS(self.wait(), Argument,
                  self.rank == 0 ? "ncclxDispatch: index 3 is " + std::to_string(index)
                                 : "rank 0 passed a bad");
            SAME(recvcounts.get(), Counts(2, self.rank == 0 ? 2 : 0));
            SAME(experts.get(), Floats(4, self.rank == 0 ? 1 : -1));
        }
        recvcounts.set({2, 2});
        for (auto [list, error] :
             {std::pair{Counts{1, 1, 0, 1}, "token 1 is listed more than maxCopies"},
              {Counts{1, 7, 0, 1}, "ncclxCombine: index 1 is 7"}}) {
            indices.set(list);
            OK(ncclxCombine(experts, tokens, nullptr, &route, ncclFloat32, self.comm, self.stream));
            SAME(tokens.get(), Floats(3, 1));
            FAILS(ncclxCommGetAsyncError(self.comm), Argument, error);
        }
        expect_a_working_communicator();
    });
}

TEST(BadInput, SparseBlocksOutOfPlaceFailOnEveryRank) {
    run(2, [] {
        Buffer<float> values(8, 1), out(22, -1);
        Buffer<int64_t> starts(2, 0);
        auto call = [&](size_t length) {
            return ncclxAllReduceSparseBlock(values, starts, 2, length, out, 22, ncclFloat32,
                                             ncclSum, self.comm, self.stream);
        };
        FAILS((starts.set({0, 8}), call(3 + self.rank)), Argument,
              "ranks 0 and 1 differ in blockLength");
        for (std::string way : {"auto", "dense", "gather"}) {
            self.hint("sparse", way);
            self.hint("sparse_max_blocks", way == "gather" ? "2" : "0");
            for (auto [bad, error] : {std::pair{Counts{0, 19}, "index 1 is 19"},
                                      {Counts{-4, 0}, "index 0 is -4"},
                                      {Counts{5, 5}, "blocks 0 and 1 overlap"},
                                      {Counts{18, 15}, "blocks 0 and 1 overlap"}}) {
                starts.set(self.rank == 1 ? bad : Counts{18, 14});
                ncclResult_t result = call(4);
                CHECK((result == ncclSuccess) == (way != "auto"));
                FAILS(result ? result : self.wait(), Argument,
                      self.rank == 1 ? error : "rank 1 passed a bad");
                SAME(out.get(), Floats(22, way == "auto" ? -1 : 0));
            }
        }
        expect_a_working_communicator();
    });
}

TEST(StandInBadInput, WindowsAndOtherDevicesAreChecked) {
    run(2, [] {
        OK(api->cudaSetDevice(5));
        Buffer<float> foreign(4, 0);
        FAILS(sum(foreign), Argument, "sendbuff is another device's memory");
        int device;
        CHECK(api->cudaGetDevice(&device) == cudaSuccess && device == 5);
        std::thread([&] { // going back to device 0 would make a context there
            FAILS(sum(foreign), Argument, "another device's");
            CHECK(api->cudaGetDevice(&device) == cudaSuccess && device == self.device);
        })
            .join();
        OK(api->cudaStreamSynchronize(self.stream));
        OK(api->cudaSetDevice(self.device));
        if (api->nccl_version < 22900)
            return;
        char *memory;
        OK(ncclxMemAlloc(self.device, 8192, reinterpret_cast<void **>(&memory)));
        ncclxWindow *window;
        FAILS(ncclxWinRegister(memory + 8, 64, self.comm, &window), Argument, "aligned to 4096");
        FAILS(ncclxWinRegister(&device, 4, self.comm, &window), Argument, "buffer is host memory");
        FAILS(ncclxWinRegister(memory, 64 << self.rank, self.comm, &window), Argument,
              "rank 1 exposes 128 bytes, and rank 0 64");
        setenv("NCCL_WIN_ENABLE", "0", 1);
        FAILS(ncclxWinRegister(memory, 64, self.comm, &window), NotSupported, "symmetric memory");
        setenv("NCCL_WIN_ENABLE", "1", 1);
        OK(ncclxWinRegister(memory, 64, self.comm, &window));
        auto put = [&](const void *from, size_t count, int peer, size_t offset) {
            return ncclxPutSignal(from, count, ncclInt32, peer, offset, window, self.stream);
        };
        FAILS(put(memory, 8, 0, 9), Argument, "8 elements from 9 on do not fit in a window of 16");
        FAILS(put(memory, 2, 0, SIZE_MAX), Argument, "do not fit");
        FAILS(put(memory + 60, 2, 0, 0), Argument, "inside a window");
        FAILS(put(&device, 1, 0, 0), Argument, "inside a window");
        FAILS(put(memory, 1, 2, 0), Argument, "there is no rank 2 of 2");
        FAILS(ncclxWaitSignal(0, -1, window, self.stream), Argument, "count is -1");
        expect_a_working_communicator();
        destroy_comm();
        FAILS(ncclxSignal(0, window, self.stream), Argument, "has been released");
        OK(ncclxWinFree(window));
        OK(ncclxMemFree(memory));
    });
}

// ---- Hints and the trace ----

TEST(Hints, AreCheckedAndACallsComeBeforeItsCommunicators) {
    run(1, [] {
        setenv("MESHCOMMS_TIMEOUT", "soon", 1);
        char value[NCCLX_MAX_HINT];
        FAILS(ncclxCommGetHint(self.comm, "timeout", value), Argument,
              "MESHCOMMS_TIMEOUT is \"soon\"");
        setenv("MESHCOMMS_TIMEOUT", "99.5", 1);
        FAILS(ncclxCommSetHint(self.comm, "time", "1"), Argument, "\"time\" is not a hint");
        FAILS(ncclxCommSetHint(self.comm, "label", std::string(64, 'x').c_str()), Argument,
              "at most 63 bytes");
        for (auto [key, bad] : {std::pair{"timeout", "0"},
                                {"timeout", "nan"},
                                {"trace", "yes"},
                                {"chunk_bytes", "1023"},
                                {"sparse_max_blocks", "-1"},
                                {"sparse_max_blocks", "99999999999999999999"}})
            FAILS(ncclxCommSetHint(self.comm, key, bad), Argument,
                  key + std::string(" is \"") + bad);
        OK(ncclxCommGetHint(self.comm, "timeout", value));
        CHECK(value == std::string("99.5"));

        Buffer<float> data(4, 1);
        ncclxHints *hints;
        ncclxRequest *request;
        self.hint("label", "of the communicator");
        OK(ncclxHintsCreate(&hints));
        OK(ncclxHintsSet(hints, "label", "of the request"));
        OK(ncclxAllGatherInit(data, 4, hints, ncclFloat32, self.comm, self.stream, &request));
        OK(ncclxHintsSet(hints, "label", "\"a\\\n\xc3\xa9\xff\xed\xa0\x80"));
        ncclxHintsUse(hints);
        ncclxHintsFree(hints);
        OK(ncclxAllGatherExec(data, 4, ncclFloat32, request));
        ncclxHintsUse(nullptr);
        OK(ncclxAllGatherExec(data, 4, ncclFloat32, request));
        OK(sum(data));
        self.hint("trace", "off");
        OK(sum(data));
        OK(ncclxPFree(request));
        std::string past = section_of(self.dump(), "past");
        CHECK(contains(past, "1, \"name\": \"ncclxAllGatherExec\", \"label\": "
                             "\"\\\"a\\\\\\u000a\xc3\xa9\\ufffd\\ufffd\\ufffd\\ufffd\""));
        CHECK(contains(past, "2, \"name\": \"ncclxAllGatherExec\", \"label\": \"of the request\""));
        CHECK(contains(
            past,
            "3, \"name\": \"ncclxAllReduceReproducible\", \"label\": \"of the communicator\""));
        SAME(numbers_of(past, "number"), Counts{0, 1, 2, 3});
    });
}

TEST(Trace, ShowsPastCurrentAndPendingCallsWithTheirTimes) {
    run(1, [] {
        Buffer<float> data(64, 1);
        self.hint("trace", "timed");
        OK(sum(data, 64));
        OK(self.wait());
        {
            Gate gate(self.stream);
            for (size_t count : {1, 2, 3})
                OK(sum(data, count));
            std::string dump = self.dump();
            SAME(numbers_of(section_of(dump, "past"), "bytes"), Counts{256});
            SAME(numbers_of(section_of(dump, "current"), "bytes"), Counts{4});
            SAME(numbers_of(section_of(dump, "pending"), "bytes"), Counts{8, 12});
            CHECK(contains(section_of(dump, "current"), "\"ended_us\": null"));
            CHECK(contains(dump, "\"error\": null"));
            usleep(20000);
        }
        std::string dump = self.dump();
        Counts made = numbers_of(dump, "enqueued_us"), started = numbers_of(dump, "started_us");
        Counts ended = numbers_of(dump, "ended_us");
        CHECK(contains(dump, "\"current\": null") && ended.size() == 4);
        CHECK(std::abs(made[0] / 1000000 - time(nullptr)) < 600);
        for (size_t i = 0; i < 4; i++)
            CHECK(made[i] <= started[i] && started[i] <= ended[i]);
        CHECK(started[1] >= ended[0] + 19000); // it waited at the gate
    });
}

TEST(Trace, KeepsTheLatestOfManyCallsFromManyThreads) {
    run(1, [] {
        Buffer<float> data(4, 1);
        std::thread threads[3];
        for (std::thread &thread : threads)
            thread = std::thread([&] {
                for (int i = 0; i < 800; i++)
                    OK(sum(data));
            });
        for (std::thread &thread : threads)
            thread.join();
        OK(self.wait());
        SAME(numbers_of(self.dump(), "number"),
             tabulate<int64_t>(256, [](size_t i) { return 2144 + i; }));
    });
}

// ---- The watchdog ----

// Rank 1 stays away. A first call hangs on the host, where NCCL connects, and a later one on the
// stream. The thread that hangs is in a plain CUDA or NCCL call, so only the watchdog can free it.
void hang(bool blocking, bool connected) {
    destroy_comm();
    self.comm = self.new_comm(blocking);
    if (connected)
        expect_a_working_communicator();
    Buffer<float> data(4, 1);
    if (self.rank == 0) {
        self.hint("timeout", "0.1");
        self.hint("label", "step 7");
        ncclResult_t result = sum(data);
        if (result != ncclSuccess)
            FAILS(result, Timeout, "within 0.1 s: a peer has not made this call");
        OK(api->cudaStreamSynchronize(self.stream));
        FAILS(ncclxCommGetAsyncError(self.comm), Timeout,
              connected && !result ? "ncclxAllReduceReproducible #1 (step 7) did not" : "0.1 s");
        FAILS(sum(data), Timeout, "rank 0's communicator was aborted by");
        std::string dump = self.dump();
        CHECK(contains(section_of(dump, "error"), "0.1 s") &&
              contains(dump.substr(dump.find("\"current\"")), "step 7"));
        // The program's own calls fail too, and on a handle that is still there.
        ncclResult_t state = ncclInProgress;
        while (state == ncclInProgress)
            OK(api->ncclCommGetAsyncError(self.comm, &state));
        if (result == ncclSuccess) // then only the abort can have freed the stream
            CHECK(api->ncclAllReduce(data, data, 4, ncclFloat32, ncclSum, self.comm, self.stream));
    }
    self.barrier();
    OK(ncclxCommAbort(self.comm, nullptr));
    destroy_comm();
    self.comm = self.new_comm(blocking);
    expect_a_working_communicator();
    destroy_comm();
}

TEST(Watchdog, TurnsAHangIntoAnAbortAndAnError) {
    for (int variant = 0; variant < 4; variant++)
        run(2, [=] {
            context = "variant " + std::to_string(variant);
            hang(variant & 1, variant & 2);
        });
}

TEST(Watchdog, SynchronizeGuardsAGraph) {
    run(2, [] {
        expect_a_working_communicator();
        Buffer<float> data(4, 1);
        cudaGraphExec_t graph = self.capture([&] {
            OK(sum(data));
            self.dump(); // its queries must not spoil the capture
        });
        self.hint("timeout", "0.1");
        if (self.rank == 0) {
            OK(api->cudaGraphLaunch(graph, self.stream));
            FAILS(self.wait(), Timeout, "the stream did not finish within 0.1 s");
            OK(api->cudaStreamQuery(self.stream));
        }
        self.barrier();
        OK(api->cudaGraphExecDestroy(graph));
        OK(ncclxCommAbort(self.comm, nullptr));
        destroy_comm();
    });
}

TEST(Watchdog, AnAbortFromAnotherThreadFreesABlockedCall) {
    run(2, [] {
        self.hint("timeout", "inf");
        Buffer<float> data(4, 1);
        if (self.rank == 0) {
            std::thread aborter([] {
                while (contains(self.dump(), "\"current\": null"))
                    usleep(1000);
                OK(ncclxCommAbort(self.comm, "the user gave up"));
            });
            ncclResult_t result = sum(data);
            FAILS(result ? result : self.wait(), Aborted, "the user gave up");
            aborter.join();
        }
        self.barrier();
        OK(ncclxCommAbort(self.comm, nullptr));
        destroy_comm();
    });
}

TEST(StandInWatchdog, TurnsAnAsynchronousErrorIntoAnAbortAndPeersLearn) {
    run(2, [] {
        expect_a_working_communicator();
        self.hint("timeout", "inf");
        Buffer<float> data(4, 1);
        {
            Gate gate(self.stream);
            OK(sum(data));
            OK(sum(data)); // rank 1 waits here until rank 0 is gone
            self.barrier();
            if (self.rank == 0)
                STAND_IN(break)(self.comm, ncclSystemError);
        }
        ncclResult_t result = ncclxCommGetAsyncError(self.comm);
        FAILS(result, Nccl, "aborted by the watchdog: ncclCommGetAsyncError gave");
        CHECK(result == (self.rank == 0 ? ncclSystemError : ncclRemoteError));
        destroy_comm();
    });
}

TEST(StandInWatchdog, LeavesAloneACaptureAndACallThatIsNotWatched) {
    run(1, [] {
        expect_a_working_communicator();
        Buffer<float> data(4, 1);
        cudaStream_t held = self.stream;
        OK(api->cudaStreamCreateWithFlags(&self.stream, cudaStreamNonBlocking));
        {
            Gate gate(held);
            self.hint("watchdog", "off");
            self.hint("timeout", "0.001");
            OK(ncclxAllReduceReproducible(data, data, 4, ncclFloat32, ncclSum, self.comm, held));
            self.hint("watchdog", "on");
            self.hint("timeout", "inf");
            OK(api->cudaGraphExecDestroy(self.capture([&] {
                OK(sum(data));
                usleep(100000); // several of its rounds; fewer would only make this easier to pass
            })));
        }
        OK(api->cudaStreamDestroy(held));
    });
}

TEST(StandInWatchdog, ATimeoutAndAnAbortGetThroughWhileCudaAnswersNoQuery) {
    for (bool aborts : {false, true})
        run(2, [=] {
            expect_a_working_communicator();
            Buffer<float> data(4, 1);
            if (self.rank == 0) {
                self.hint("timeout", aborts ? "inf" : "0.5");
                ncclResult_t result = sum(data);
                CHECK(result == ncclSuccess || ncclxLastCause() == ncclxCauseTimeout);
                std::thread aborter([=] {
                    if (aborts && usleep(100000) == 0) // sooner would only be easier to pass
                        OK(ncclxCommAbort(self.comm, "enough"));
                });
                STAND_IN(load_kernel)();
                aborter.join();
                CHECK(self.wait() == (aborts ? ncclInvalidUsage : ncclRemoteError));
            }
            self.barrier();
            OK(ncclxCommAbort(self.comm, nullptr));
            destroy_comm();
        });
}

TEST(StandInWatchdog, NoKernelIsLoadedBehindACallThatWaitsForAPeer) {
    run(1, [] {
        expect_a_working_communicator();
        Buffer<float> in(4, 1), out(4, 0);
        Buffer<uint64_t> seed(1, 0);
        Gate gate(self.stream);
        OK(ncclxReduceScatterQuantize(in, out, 4, ncclFloat32, ncclBfloat16, ncclSum, seed,
                                      self.comm, self.stream));
    });
}

TEST(StandInWatchdog, ARevokedCommunicatorIsNotFreedUnderItsGraph) {
    run(1, [] {
        expect_a_working_communicator();
        Buffer<float> data(4, 1);
        cudaGraphExec_t graph = self.capture([&] { OK(sum(data)); });
        OK(ncclxCommAbort(self.comm, nullptr));
        std::thread destroyer(destroy_comm);
        usleep(100000); // less would only make this easier to pass
        OK(api->cudaGraphExecDestroy(graph));
        destroyer.join();
    });
}

// Returns once the revoke has begun.
void abort_comm(ncclComm_t comm) {
    OK(ncclxCommAbort(comm, "enough"));
    for (int rank; api->ncclCommUserRank(comm, &rank) == ncclSuccess;)
        usleep(1000);
}

// Ranks that share a GPU talk through NCCL's proxy, whose memory a revoke unmaps under the replay.
TEST(StandInWatchdog, AGraphThatIsReplayedAfterAnAbortEnds) {
    run(2, [] {
        expect_a_working_communicator();
        Buffer<float> data(4, 1);
        cudaGraphExec_t graph = self.capture([&] { OK(sum(data)); });
        self.barrier();
        abort_comm(self.comm);
        for (int replays = 1; replays <= 3; replays++) {
            usleep(20000); // for the flag to be lowered; less would only be easier to pass
            for (int i = 0; i < replays; i++)
                OK(api->cudaGraphLaunch(graph, self.stream));
            OK(api->cudaStreamSynchronize(self.stream));
        }
        FAILS(self.wait(), Aborted, "enough");
        Gate gate(self.stream); // this replay begins only while the communicator is being destroyed
        OK(api->cudaGraphLaunch(graph, self.stream));
        OK(api->cudaGraphExecDestroy(graph));
        std::thread destroyer(destroy_comm);
        usleep(50000); // likewise
        gate.open();
        destroyer.join();
    });
}

TEST(StandInWatchdog, AnAbortSpoilsNoCaptureAndMakesNoContextOnAnotherDevice) {
    run_bare([] {
        ncclUniqueId id;
        OK(ncclx_load(&api));
        OK(api->cudaSetDevice(3));
        OK(api->cudaStreamCreateWithFlags(&self.stream, cudaStreamNonBlocking));
        OK(ncclxGetUniqueId(&id));
        OK(ncclxCommCreate(1, &id, 0, 3, nullptr, &self.comm));
        OK(api->cudaGraphExecDestroy(self.capture([] {
            abort_comm(self.comm);
            OK(ncclxCommRelease(self.comm));
        })));
        OK(api->ncclCommAbort(self.comm));
        CHECK(STAND_IN(contexts)() == 1U << 3 && STAND_IN(misuses)() == 0);
    });
}

TEST(Watchdog, ACommunicatorThatItsOwnerHasFreedIsAbandonedUntouched) {
    run(1, [] {
        self.hint("watchdog", "off");
        Buffer<float> data(4, 1);
        ncclxRequest *request;
        OK(ncclxAllGatherInit(data, 4, nullptr, ncclFloat32, self.comm, self.stream, &request));
        OK(sum(data));
        OK(api->ncclCommAbort(self.comm));
        OK(ncclxCommAbandon(self.comm));
        OK(ncclxCommAbandon(self.comm));
        self.comm = nullptr;
        FAILS(ncclxAllGatherExec(data, 4, ncclFloat32, request), Argument, "has been released");
        OK(ncclxPFree(request));
    });
}

// ---- Windows ----

// Runs `body` with a window of 16 integers, on a new communicator.
void with_window(int size, bool blocking,
                 const std::function<void(ncclxWindow *, int32_t *)> &body) {
    run(size, [&] {
        if (api->nccl_version < 22900)
            return;
        destroy_comm();
        self.comm = self.new_comm(blocking);
        int32_t *memory;
        ncclxWindow *window;
        OK(ncclxMemAlloc(self.device, 64, reinterpret_cast<void **>(&memory)));
        ncclResult_t result = ncclxWinRegister(memory, 64, self.comm, &window);
        if (result != ncclSuccess && ncclxLastCause() == ncclxCauseNotSupported && !on_stand_in())
            skip(ncclxLastError());
        OK(result);
        body(window, memory);
        self.barrier();
        OK(ncclxWinFree(window));
        destroy_comm();
        OK(ncclxMemFree(memory));
    });
}

int32_t read_int(const int32_t *at) {
    int32_t value = 0;
    OK(api->cudaMemcpyAsync(&value, at, 4, cudaMemcpyDefault, self.stream));
    OK(self.wait());
    return value;
}

TEST(Window, TwoOfThreeRanksMayMakeTheFirstPutOnAnyCommunicator) {
    for (bool blocking : {true, false})
        with_window(3, blocking, [](ncclxWindow *window, int32_t *memory) {
            const int32_t value = 70 + self.rank;
            OK(api->cudaMemcpyAsync(memory, &value, 4, cudaMemcpyDefault, self.stream));
            if (self.rank == 0)
                OK(ncclxPutSignal(memory, 1, ncclInt32, 1, 5, window, self.stream));
            if (self.rank == 1)
                OK(ncclxWaitSignal(0, 1, window, self.stream));
            CHECK(read_int(memory + (self.rank == 1 ? 5 : 0)) == (self.rank == 2 ? 72 : 70));
        });
}

TEST(Window, AWaitForASignalThatNeverComesEndsAtTheTimeout) {
    with_window(2, true, [](ncclxWindow *window, int32_t *) {
        OK(ncclxSignal(self.rank, window, self.stream));
        OK(self.wait());
        if (self.rank == 0) {
            self.hint("timeout", "0.1");
            ncclResult_t result = ncclxWaitSignal(1, 1, window, self.stream);
            OK(api->cudaStreamSynchronize(self.stream));
            FAILS(result ? result : self.wait(), Timeout, "");
        }
        self.barrier();
        OK(ncclxCommAbort(self.comm, nullptr));
    });
}

TEST(StandInWindow, ItsSignalsDoNotEndTheProgramsOwnWaits) {
    with_window(1, true, [](ncclxWindow *window, int32_t *memory) {
        ncclWindow_t own;
        OK(api->ncclCommWindowRegister(self.comm, memory, 64, &own, NCCL_WIN_COLL_SYMMETRIC));
        OK(ncclxSignal(0, window, self.stream));
        OK(self.wait());
        ncclWaitSignalDesc_t wanted{1, 0, 0, 0};
        OK(api->ncclWaitSignal(1, &wanted, self.comm, self.stream));
        usleep(20000); // less would only make this easier to pass
        CHECK(api->cudaStreamQuery(self.stream) == cudaErrorNotReady);
        end_rank(); // nothing ends that wait
    });
}

void put_from_a_graph(ncclxWindow *window, int32_t *memory) {
    const auto exchange = [&] {
        return self.rank == 0 ? ncclxPutSignal(memory, 1, ncclInt32, 1, 0, window, self.stream)
                              : ncclxWaitSignal(0, 1, window, self.stream);
    };
    cudaGraphExec_t graph = self.capture([&] {
        if (api->nccl_version < 23000)
            FAILS(exchange(), NotSupported, "a graph needs NCCL 2.30");
        else
            OK(exchange());
    });
    for (int32_t round = 1; round <= 3 && api->nccl_version >= 23000; round++) {
        if (self.rank == 0)
            OK(api->cudaMemcpyAsync(memory, &round, 4, cudaMemcpyDefault, self.stream));
        OK(api->cudaGraphLaunch(graph, self.stream));
        CHECK(read_int(memory) == round);
        self.barrier();
    }
    OK(api->cudaGraphExecDestroy(graph));
}

TEST(Window, EachReplayOfAGraphWaitsOrItsCaptureIsRefused) {
    with_window(2, true, put_from_a_graph);
    if (on_stand_in() && !getenv("MC_TEST_NCCL")) {
        setenv("MC_STANDIN_NCCL_VERSION", "22907", 1);
        with_window(2, true, put_from_a_graph);
        unsetenv("MC_STANDIN_NCCL_VERSION");
    }
}

TEST(StandInBadInput, ANonBlockingCommunicatorRefusesTheThreadsOwnStream) {
    run(1, [] {
        destroy_comm();
        self.comm = self.new_comm(false);
        Buffer<float> data(4, 1);
        OK(self.wait());
        FAILS(ncclxAllReduceReproducible(data, data, 4, ncclFloat32, ncclSum, self.comm,
                                         cudaStreamPerThread),
              Argument, "cannot use cudaStreamPerThread");
        destroy_comm();
    });
}

// ---- Creation ----

TEST(StandInCreate, GivesUpOnAMissingPeer) {
    run_bare([] {
        ncclUniqueId id;
        ncclComm_t comm;
        ncclxHints *hints;
        OK(ncclxHintsCreate(&hints));
        OK(ncclxHintsSet(hints, "timeout", "0.05"));
        OK(ncclxGetUniqueId(&id));
        FAILS(ncclxCommCreate(2, &id, 0, 0, hints, &comm), Timeout, "not all 2 ranks have joined");
        ncclxHintsFree(hints);
        // The late peer meets the thread that was left behind, which then cleans up.
        ncclResult_t late = ncclxCommCreate(2, &id, 1, 1, nullptr, &comm);
        if (late == ncclSuccess)
            ncclxCommDestroy(comm);
        while (STAND_IN(resources)() > 0)
            usleep(1000);
        OK(ncclxGetUniqueId(&id));
        const ncclx_owner impatient{
            [](void *) { return true; }, nullptr, nullptr, nullptr, nullptr, nullptr, 0};
        FAILS(ncclx_create(2, &id, 1, 0, nullptr, &impatient, &comm), Aborted, "gave up");
        CHECK(!comm);
        end_rank(); // that thread still waits
    });
}

TEST(StandInCreate, RanksMayBeThreads) {
    run_bare([] {
        ncclUniqueId id;
        OK(ncclxGetUniqueId(&id));
        OK(ncclx_load(&api));
        std::thread ranks[4];
        for (int rank = 0; rank < 4; rank++)
            ranks[rank] = std::thread([=] {
                ncclComm_t comm;
                int *data, value = 0, place[3];
                OK(ncclxCommCreate(4, &id, rank, rank + 1, nullptr, &comm));
                OK(ncclxCommPlace(comm, &place[0], &place[1], &place[2]));
                CHECK(place[0] == rank && place[1] == 4 && place[2] == rank + 1);
                OK(ncclxMemAlloc(rank + 1, 4, reinterpret_cast<void **>(&data)));
                OK(api->cudaMemcpy(data, &place[2], 4, cudaMemcpyDefault));
                OK(ncclxAllReduceReproducible(data, data, 1, ncclInt32, ncclProd, comm, nullptr));
                OK(ncclxCommDestroy(comm)); // which waits for the call
                OK(api->cudaMemcpy(&value, data, 4, cudaMemcpyDefault));
                CHECK(value == 24);
                OK(ncclxMemFree(data));
            });
        for (std::thread &rank : ranks)
            rank.join();
        CHECK(STAND_IN(resources)() == 0 && STAND_IN(misuses)() == 0);
    });
}

// ---- Every call made to fail ----

std::set<std::string> failed_functions;
long turn;
bool injected;

// Makes a call, in which rank 0's `turn`-th NCCL or CUDA call fails. What is refused must work when
// it is tried again, and what is not must abort the communicator. False if that has happened.
bool attempt(const std::function<ncclResult_t()> &call, bool only_once = false) {
    STAND_IN(fail_call)(self.rank == 0 ? turn : 0);
    ncclResult_t result = call();
    const char *function = STAND_IN(failed_call)();
    STAND_IN(fail_call)(0);
    injected = function;
    CHECK(api->cudaGetLastError() == cudaSuccess);
    if (function)
        failed_functions.insert(function);
    if (result == ncclSuccess || self.rank != 0)
        return result == ncclSuccess;
    context += std::string(": ") + ncclxLastError();
    CHECK(function &&
          (contains(ncclxLastError(), function) || ncclxLastCause() == ncclxCauseMemory ||
           contains(ncclxLastError(), "cannot load the kernels")));
    if (only_once || ncclxCommGetAsyncError(self.comm) != ncclSuccess)
        return false;
    OK(call());
    return true;
}

// Until rank 0 gets through a scenario with no call left to fail.
void sweep(const std::string &name, const std::function<void()> &scenario) {
    ncclComm_t lasting = self.comm;
    Buffer<int32_t> more(1, 1);
    for (turn = -4; more.get()[0]; turn++) {
        context = name + " " + std::to_string(turn);
        self.comm = self.new_comm();
        scenario();
        ncclxCommDestroy(self.comm);
        OK(api->cudaSetDevice(self.device));
        cudaStreamCaptureMode mode = cudaStreamCaptureModeGlobal;
        OK(api->cudaThreadExchangeStreamCaptureMode(&mode));
        more.set({injected || turn <= 0});
        OK(api->ncclBroadcast(more, more, 1, ncclInt32, 0, lasting, self.stream));
    }
    self.comm = lasting;
}

void sweep_collectives() {
    Buffer<float> in(Floats{1, 2, 3, 4}), out(4, 0), long_data(300, 0);
    Buffer<int64_t> twos(2, 2), list(Counts{0, 2, 1, 3}), learned(2, 2);
    Buffer<uint64_t> seed(1, 0);
    const size_t counts[] = {2, 2};
    ncclxRoute route{sizeof route, 1, 2, 4, 4, 1, 4, list, twos, learned};
    cudaStream_t on = self.stream;
    auto each = [&](const char *name, const Floats &wanted,
                    const std::function<ncclResult_t()> &call) {
        sweep(name, [&] {
            out.set({});
            OK(api->cudaSetDevice(7));
            if (attempt(call) && self.wait() == ncclSuccess && self.rank == 0)
                SAME(out.get(), wanted);
        });
    };
    auto reduce = [&] {
        return ncclxAllReduceReproducible(in, out, 4, ncclFloat32, ncclSum, self.comm, on);
    };
    each("reproducible", {2, 4, 6, 8}, reduce);
    each("all-to-all", {1, 2, 1, 2}, [&] {
        return ncclxAllToAllv(in, counts, nullptr, out, counts, nullptr, ncclFloat32, self.comm,
                              on);
    });
    for (size_t most : {0, 2})
        each("counts on the device", {1, 2, 1, 2}, [&] {
            return ncclxDeviceAllToAllv(in, 4, twos, out, 4, twos, most, ncclFloat32, self.comm,
                                        on);
        });
    each("dispatch", {1, 3, 1, 3},
         [&] { return ncclxDispatch(in, out, &route, ncclFloat32, self.comm, on); });
    each("combine", {1, 1, 2, 2},
         [&] { return ncclxCombine(in, out, nullptr, &route, ncclFloat32, self.comm, on); });
    each("quantize", {2, 4, 0, 0}, [&] {
        return ncclxReduceScatterQuantize(in, out, 2, ncclFloat32, ncclBfloat16, ncclSum, seed,
                                          self.comm, on);
    });
    ncclxHints *hints;
    OK(ncclxHintsCreate(&hints));
    for (const char *way : {"gather", "dense"}) {
        OK(ncclxHintsSet(hints, "sparse", way));
        ncclxHintsUse(hints);
        each(way, {2, 0, 4, 0}, [&] {
            return ncclxAllReduceSparseBlock(in, list, 2, 1, out, 4, ncclFloat32, ncclSum,
                                             self.comm, on);
        });
    }
    OK(ncclxHintsSet(hints, "chunk_bytes", "1024"));
    OK(ncclxHintsSet(hints, "trace", "timed"));
    ncclxHintsUse(hints);
    sweep("slices", [&] {
        OK(sum(long_data, 300));
        OK(self.wait());
        if (attempt([&] { return sum(long_data, 299); }))
            self.wait();
    });
    sweep("trace", [&] {
        self.hint("watchdog", "off"); // or it might make the queries first
        OK(sum(long_data));
        OK(api->cudaStreamSynchronize(on));
        attempt([&] { return self.dump(), ncclxCommGetAsyncError(self.comm); });
    });
    ncclxHintsUse(nullptr);
    ncclxHintsFree(hints);
    sweep("graph", [&] {
        bool whole = false;
        cudaGraphExec_t graph = self.capture([&] { whole = attempt(reduce); });
        if (whole && api->cudaGraphLaunch(graph, on) == cudaSuccess)
            self.wait();
        OK(api->cudaGraphExecDestroy(graph));
    });
    sweep("synchronize", [&] { attempt([] { return self.wait(); }); });
    sweep("destroy", [&] {
        OK(ncclxDispatch(in, out, &route, ncclFloat32, self.comm, on));
        OK(self.wait());
        attempt([] { return ncclxCommDestroy(self.comm); }, true);
        self.comm = nullptr;
    });
}

void sweep_handles() {
    float *memory;
    OK(ncclxMemAlloc(self.device, 64, reinterpret_cast<void **>(&memory)));
    for (int armed = 0; armed < 3; armed++) {
        auto step = [&](int number, const std::function<ncclResult_t()> &call) {
            return number == armed ? attempt(call, number == 2) : call() == ncclSuccess;
        };
        sweep("request", [&] {
            ncclxRequest *request = nullptr;
            if (step(0, [&] {
                    return ncclxAllGatherInit(memory, 4, nullptr, ncclFloat32, self.comm,
                                              self.stream, &request);
                }))
                step(1, [&] { return ncclxAllGatherExec(memory + 8, 2, ncclFloat32, request); });
            step(2, [&] { return ncclxPFree(request); });
        });
        if (api->nccl_version < 22900)
            continue;
        sweep("window", [&] {
            ncclxWindow *window = nullptr;
            if (step(0, [&] { return ncclxWinRegister(memory, 64, self.comm, &window); }) &&
                step(1, [&] {
                    ncclResult_t result =
                        ncclxPutSignal(memory, 2, ncclFloat32, self.rank, 2, window, self.stream);
                    result = result ? result : ncclxSignal(self.rank, window, self.stream);
                    return result ? result : ncclxWaitSignal(self.rank, 2, window, self.stream);
                }))
                self.wait();
            step(2, [&] { return ncclxWinFree(window); });
        });
    }
    if (api->nccl_version >= 23000)
        sweep("window in a graph", [&] {
            ncclxWindow *window = nullptr;
            OK(ncclxWinRegister(memory, 64, self.comm, &window));
            self.barrier();
            OK(api->cudaGraphExecDestroy(self.capture([&] {
                attempt([&] { return ncclxWaitSignal(self.rank, 1, window, self.stream); });
            })));
            ncclxWinFree(window);
        });
    OK(ncclxMemFree(memory));
}

// Those that are called on other threads, or without a communicator.
void fail_by_name() {
    auto failing = [](const char *function) {
        STAND_IN(fail_function)(function, 1);
        failed_functions.insert(function);
        return function;
    };
    ncclUniqueId id;
    ncclComm_t comm;
    void *memory;
    int file;
    size_t offset;
    const char *name = failing("ncclGetUniqueId");
    FAILS(ncclxGetUniqueId(&id), Nccl, name);
    OK(ncclxGetUniqueId(&id));
    for (const char *function : {"cudaSetDevice", "ncclCommInitRankConfig", "ncclCommCount"}) {
        name = failing(function);
        CHECK(ncclxCommCreate(1, &id, 0, 0, nullptr, &comm) != ncclSuccess &&
              contains(ncclxLastError(), name));
    }
    OK(ncclxCommCreate(1, &id, 0, 0, nullptr, &comm));
    failing("ncclCommRevoke");
    OK(ncclxCommAbort(comm, nullptr));
    for (int rank; api->ncclCommUserRank(comm, &rank) == ncclSuccess;) // until it has tried again
        usleep(1000);
    name = failing("ncclCommAbort");
    FAILS(ncclxCommDestroy(comm), Nccl, name);
    name = failing("ncclMemAlloc");
    FAILS(ncclxMemAlloc(0, 8, &memory), Nccl, name);
    OK(ncclxMemAlloc(0, 8, &memory));
    failing("cudaGetDriverEntryPointByVersion");
    FAILS(ncclx_dma_buf(memory, 8, &file, &offset), NotSupported, "the driver lacks");
    name = failing("ncclMemFree");
    FAILS(ncclxMemFree(memory), Nccl, name);
}

TEST(StandInFailures, EveryCallMayFailAndLeavesNothingBehind) {
    for (const char *function : {"ncclGetVersion", "cudaRuntimeGetVersion", "cudaGetDeviceCount"}) {
        failed_functions.insert(function);
        run_bare([=] {
            STAND_IN(fail_function)(function, 1);
            FAILS(ncclx_load(&api), NotSupported, "ncclx: ");
            OK(ncclx_load(&api));
        });
    }
    run(2, [] {
        // A communicator's first call tries to load them, whether or not it needs them.
        const size_t none[] = {0, 0};
        STAND_IN(fail_function)("cudaLibraryLoadData", 1);
        OK(ncclxAllToAllv(nullptr, none, nullptr, nullptr, none, nullptr, ncclInt8, self.comm,
                          self.stream));
        for (const char *function :
             {"cudaLibraryLoadData", "cudaLibraryGetKernel", "cudaFuncGetAttributes"}) {
            failed_functions.insert(function);
            STAND_IN(fail_function)(function, 1);
            Buffer<float> data(4, 1);
            FAILS(sum(data), NotSupported, "cannot load the kernels");
        }
        expect_a_working_communicator();
        sweep_collectives();
        sweep_handles();
        if (self.rank != 0)
            return;
        fail_by_name();
        // Those that cannot fail, that only follow a failure, or that only comms and perf call.
        std::string others =
            " ncclGetErrorString ncclGetLastError cudaGetErrorString cudaGetLastError"
            " cudaUserObjectRelease ncclReduce ncclReduceScatter ncclBroadcast"
            " ncclGather ncclScatter cudaDeviceSynchronize cudaMallocAsync cudaFreeAsync cudaMemcpy"
            " cudaMemcpy2DAsync cudaStreamSynchronize cudaPointerGetAttributes"
            " ncclRedOpCreatePreMulSum ncclRedOpDestroy ncclCommShrink"
            " cudaLaunchHostFunc cudaEventSynchronize cudaStreamBeginCapture cudaStreamEndCapture"
            " cudaGraphInstantiateWithFlags cudaGraphLaunch cudaGraphExecDestroy cudaGraphDestroy ";
        if (api->nccl_version < 22900)
            others += "ncclCommWindowRegister ncclCommWindowDeregister ncclPutSignal ncclSignal "
                      "ncclCommSplit ncclWaitSignal cudaStreamCreateWithFlags cudaStreamDestroy ";
#define NAME(result, name, ...) #name,
        for (std::string function : {NCCLX_FUNCTIONS(NAME)}) {
            context = function;
            CHECK(failed_functions.count(function) != contains(others, " " + function + " "));
        }
    });
}

// ---- The stand-in's own rules ----

TEST(StandInRules, CallsThatDisagreeOrDeadlockNeverComplete) {
    run(2, [] {
        Buffer<float> a(8, 1), b(8, 0);
        ncclComm_t comm;
        cudaStream_t on = self.stream;
        int peer = 1 - self.rank;
        auto pair = [&](size_t sent) {
            OK(api->ncclGroupStart());
            OK(api->ncclSend(a, sent, ncclFloat32, peer, comm, on));
            OK(api->ncclRecv(b, 4, ncclFloat32, peer, comm, on));
            OK(api->cudaStreamSynchronize(on)); // nothing starts before the end
            OK(api->ncclGroupEnd());
        };
        const std::function<void()> mistakes[] = {
            [&] { pair(5); },
            [&] { OK(api->ncclAllReduce(a, b, 4 + self.rank, ncclFloat32, ncclSum, comm, on)); },
            [&] { OK(api->ncclBroadcast(a, b, 4, ncclFloat32, self.rank, comm, on)); },
            [&] {
                OK(api->ncclSend(a, 4, ncclFloat32, peer, comm, on));
                OK(api->ncclRecv(b, 4, ncclFloat32, peer, comm, on));
            }};
        for (const auto &mistake : mistakes) {
            bool deadlocks = &mistake == &mistakes[3];
            OK(api->ncclCommSplit(self.comm, 0, self.rank, &comm, nullptr));
            pair(4);
            SAME(b.get(), Floats{1, 1, 1, 1, 0, 0, 0, 0});
            mistake();
            OK(ncclxCommSetHint(comm, "timeout", deadlocks ? "0.05" : "inf"));
            CHECK(ncclxStreamSynchronize(comm, on) ==
                  (deadlocks ? ncclRemoteError : ncclInvalidUsage));
            self.misuses += !deadlocks;
            self.barrier();
            OK(ncclxCommDestroy(comm));
        }
    });
}

TEST(StandInRules, BadCallsAreRefusedAndDeviceMemoryFaults) {
    run(1, [] {
        Buffer<float> data(8, 1);
        Floats host(8);
        cudaStream_t on = self.stream;
        CHECK(api->ncclAllReduce(host.data(), data, 4, ncclFloat32, ncclSum, self.comm, on));
        CHECK(api->ncclAllReduce(data, data, 400, ncclFloat32, ncclSum, self.comm, on));
        CHECK(api->ncclAllReduce(data, data + 1, 4, ncclFloat32, ncclSum, self.comm, on));
        CHECK(api->ncclAlltoAll(data, data, 4, ncclFloat32, self.comm, on));
        CHECK(api->ncclSend(data, 4, ncclFloat32, 0, self.comm, on));
        CHECK(api->ncclGroupEnd());
        cudaGraph_t graph;
        void *memory;
        OK(api->cudaStreamBeginCapture(on, cudaStreamCaptureModeGlobal));
        std::thread([&] { CHECK(api->cudaMalloc(&memory, 8)); }).join();
        FAILS(sum(data), Argument, "the stream's capture has failed");
        CHECK(api->cudaStreamEndCapture(on, &graph) == cudaErrorStreamCaptureInvalidated);
        self.misuses = 7;
        int ends[2];
        CHECK(pipe(ends) == 0 && syscall(SYS_write, ends[1], &data[0], 4) < 0 && errno == EFAULT);
    });
}

} // namespace
