// What each extension computes, beside a plain reference.
#include "harness.hpp"

#include "kernels/reference.hpp"

#include <kernels/kernels.h>
#include <ncclx/call.h>
#include <ncclx/local.h>

#include <cmath>
#include <numeric>

namespace {

using Bytes = std::vector<uint8_t>;
using Ints = std::vector<int32_t>;

// ---- All-to-all ----

// Some are zero.
size_t count_between(int from, int to, int round) {
    return noise(from * 8 + to, round) % 5 * (round + 1) * 3;
}

Ints block_between(int from, int to, int round) {
    return tabulate<int32_t>(count_between(from, to, round), [=](size_t i) {
        return from * 100000 + to * 10000 + round * 500 + i;
    });
}

struct Traffic {
    Counts sendcounts, recvcounts;
    Ints sent, received;
    explicit Traffic(int round) {
        for (int peer = 0; peer < self.size; peer++) {
            Ints out = block_between(self.rank, peer, round),
                 in = block_between(peer, self.rank, round);
            sendcounts.push_back(int64_t(out.size()));
            recvcounts.push_back(int64_t(in.size()));
            sent.insert(sent.end(), out.begin(), out.end());
            received.insert(received.end(), in.begin(), in.end());
        }
    }
};

template <class T>
std::vector<T> padded(std::vector<T> values, size_t length, T filler) {
    values.resize(length, filler);
    return values;
}

TEST(AllToAllv, BlocksArrivePackedOrAtTheirDisplacements) {
    run_on_every_size([] {
        Traffic traffic(1);
        std::vector<size_t> sendcounts(traffic.sendcounts.begin(), traffic.sendcounts.end());
        std::vector<size_t> recvcounts(traffic.recvcounts.begin(), traffic.recvcounts.end());
        Buffer<int32_t> in(traffic.sent), packed(traffic.received.size(), -1);
        OK(ncclxAllToAllv(in, sendcounts.data(), nullptr, packed, recvcounts.data(), nullptr,
                          ncclInt32, self.comm, self.stream));
        SAME(packed.get(), traffic.received);

        constexpr size_t pitch = 31; // backwards, with gaps
        Ints wanted(self.size * pitch, -1);
        Buffer<int32_t> spread(wanted);
        auto displs =
            tabulate<size_t>(self.size, [](int r) { return (self.size - 1 - r) * pitch; });
        for (int peer = 0; peer < self.size; peer++)
            std::copy_n(block_between(peer, self.rank, 1).begin(), recvcounts[peer],
                        &wanted[displs[peer]]);
        OK(ncclxAllToAllv(in, sendcounts.data(), nullptr, spread, recvcounts.data(), displs.data(),
                          ncclInt32, self.comm, self.stream));
        SAME(spread.get(), wanted);

        std::vector<size_t> none(self.size);
        OK(ncclxAllToAllv(nullptr, none.data(), nullptr, nullptr, none.data(), nullptr, ncclInt32,
                          self.comm, self.stream));
    });
}

TEST(DeviceAllToAllv, CountsAreReadWhenTheCallRuns) {
    run_on_every_size([] {
        constexpr size_t most = 48;
        size_t length = most * self.size;
        Buffer<int32_t> in(length, 0), out(length, 0);
        Buffer<int64_t> sendcounts(self.size, 0), recvcounts(self.size, 0);
        auto call = [&](size_t maxcount) {
            OK(ncclxDeviceAllToAllv(in, length, sendcounts, out, length, recvcounts, maxcount,
                                    ncclInt32, self.comm, self.stream));
        };
        cudaGraphExec_t graph = self.capture([&] { call(most); });
        for (int round = 0; round < 4; round++) {
            Traffic traffic(round);
            in.set(traffic.sent);
            out.set(Ints(length, -1));
            sendcounts.set(traffic.sendcounts);
            recvcounts.set(traffic.recvcounts);
            if (round < 2)
                call(round == 0 ? 0 : most);
            else
                OK(api->cudaGraphLaunch(graph, self.stream));
            OK(self.wait());
            SAME(out.get(), padded(traffic.received, length, -1));
        }
        OK(api->cudaGraphExecDestroy(graph));
    });
}

// ---- Mixture of experts ----

constexpr size_t tokens_held = 6, top_k = 3, most_rows = tokens_held * top_k;

// A token may go nowhere, or twice to one rank. Lists are not sorted.
Counts tokens_for(int from, int to, int round) {
    Counts list;
    for (size_t k = 0; k < top_k; k++)
        for (size_t token = 0; token < tokens_held; token++)
            if (noise(from * 64 + round, token * top_k + k) % (self.size + 2) == size_t(to))
                list.push_back(int64_t(token));
    return list;
}

double token_value(int rank, int64_t token, size_t column) {
    return std::ldexp(double(noise(rank, token * 100 + column) % 255) - 127, int(token) * 3 - 8);
}

void route_tokens(mc_type type, ncclDataType_t datatype, size_t length) {
    size_t size = reference::size_of(type), row = length * size, room = most_rows * self.size;
    auto append = [&](Bytes &bytes, double value) {
        reference::Bits bits = reference::encode(type, value);
        bytes.insert(bytes.end(), (uint8_t *)&bits, (uint8_t *)&bits + size);
    };
    auto held = [&](int rank, int64_t token, size_t column) {
        return reference::decode(type, reference::encode(type, token_value(rank, token, column)));
    };
    Bytes own;
    for (size_t i = 0; i < tokens_held * length; i++)
        append(own, token_value(self.rank, int64_t(i / length), i % length));
    Floats factors = tabulate<float>(most_rows, [](size_t i) { return 1 / (3.0 + double(i)); });
    Buffer<uint8_t> tokens(own), experts(room * row, 0), combined(own.size(), 0xff);
    Buffer<int64_t> indices(most_rows, 0), sendcounts(self.size, 0), recvcounts(self.size, -1);
    Buffer<float> weights(factors);
    ncclxRoute route{sizeof route, length,    most_rows, tokens_held, room,
                     top_k,        most_rows, indices,   sendcounts,  recvcounts};
    auto layer = [&](const float *by) {
        OK(ncclxDispatch(tokens, experts, &route, datatype, self.comm, self.stream));
        OK(ncclxCombine(experts, combined, by, &route, datatype, self.comm, self.stream));
    };
    cudaGraphExec_t graph = self.capture([&] { layer(weights); });
    for (int round = 0; round < 4; round++) {
        Counts list, out_counts, in_counts;
        Bytes arrivals, sums;
        for (int peer = 0; peer < self.size; peer++) {
            Counts out = tokens_for(self.rank, peer, round),
                   in = tokens_for(peer, self.rank, round);
            list.insert(list.end(), out.begin(), out.end());
            out_counts.push_back(int64_t(out.size()));
            in_counts.push_back(int64_t(in.size()));
            for (size_t i = 0; i < in.size() * length; i++)
                append(arrivals, held(peer, in[i / length], i % length));
        }
        for (size_t i = 0; i < tokens_held * length; i++) {
            double sum = 0, value = held(self.rank, int64_t(i / length), i % length);
            for (size_t entry = 0; entry < list.size(); entry++) {
                float weight = round == 0 ? 1 : factors[entry];
                if (list[entry] == int64_t(i / length))
                    sum = size == 8 ? sum + value * weight : float(sum) + float(value) * weight;
            }
            append(sums, sum);
        }
        indices.set(list);
        sendcounts.set(out_counts);
        experts.set({});
        route.maxRows = round == 3 ? 0 : most_rows;
        if (round == 0 || round == 3)
            layer(round ? static_cast<float *>(weights) : nullptr);
        else
            OK(api->cudaGraphLaunch(graph, self.stream));
        OK(self.wait());
        SAME(recvcounts.get(), in_counts);
        SAME(experts.get(), padded<uint8_t>(arrivals, room * row, 0));
        SAME(combined.get(), sums);
    }
    OK(api->cudaGraphExecDestroy(graph));
}

TEST(StandInExperts, WithoutMaxRowsOnlyTheListedRowsTravel) {
    run(2, [] {
        constexpr size_t length = 256, rows = 64;
        Buffer<float> tokens(rows * length, float(self.rank)), experts(rows * length, -1);
        Buffer<int64_t> indices(rows, 0), sendcounts(2, 0), recvcounts(2, 9);
        ncclxRoute route{sizeof route, length,  0,          rows,      rows, 1,
                         rows,         indices, sendcounts, recvcounts};
        sendcounts.set(self.rank ? Counts{1, 60} : Counts{2, 3});
        OK(ncclxDispatch(tokens, experts, &route, ncclFloat32, self.comm, self.stream));
        OK(self.wait());
        SAME(recvcounts.get(), (self.rank ? Counts{3, 60} : Counts{2, 1}));
        // The rows, their header and a count.
        EXPECT_EQ(STAND_IN(bytes_sent)(self.comm), (self.rank ? 1 : 3) * length * 4 + 16 + 8);

        sendcounts.set({1, self.rank ? -1 : 1});
        OK(ncclxDispatch(tokens, experts, &route, ncclFloat32, self.comm, self.stream));
        FAILS(self.wait(), Argument, self.rank ? "-1" : "rank 1 passed a bad");
        OK(api->cudaGraphExecDestroy(self.capture([&] {
            FAILS(ncclxDispatch(tokens, experts, &route, ncclFloat32, self.comm, self.stream),
                  Argument, "a graph needs a maxRows");
        })));
    });
}

TEST(Experts, AGraphDispatchesAndCombinesByEachNewRoute) {
    run_on_every_size([] {
        route_tokens(MC_FLOAT32, ncclFloat32, 8);
        route_tokens(MC_BFLOAT16, ncclBfloat16, 11);
        route_tokens(MC_FLOAT64, ncclFloat64, 3);
    });
}

// ---- Reproducible reductions ----

// Any bits at all, among values that are close enough for the order of a sum to matter.
Bytes input_of(int rank, mc_type type, size_t count) {
    size_t size = reference::size_of(type);
    const double special[] = {0.0, -0.0, INFINITY, -INFINITY, 448, 57344, 1e-40, 6e-8};
    Bytes bytes(count * size);
    for (size_t i = 0; i < count; i++) {
        uint64_t bits = noise(rank, i);
        if (reference::is_floating(type) && i % 4 != 0)
            bits = reference::encode(type, i % 4 == 1
                                               ? special[bits % 8]
                                               : double(int64_t(bits)) / 0x1p61 / (1 + bits % 9));
        else if (type == MC_BOOL && bits & 256)
            bits = 0;
        memcpy(&bytes[i * size], &bits, size);
    }
    return bytes;
}

double factor_of(int rank, mc_type type) {
    return reference::is_floating(type) ? 0.3 * rank - 1.1 : 2 * rank - 3;
}

// Every NaN becomes the same one.
Bytes canonical(Bytes bytes, mc_type type) {
    size_t size = reference::size_of(type);
    for (size_t at = 0; at < bytes.size() && reference::is_floating(type); at += size) {
        reference::Bits bits = 0;
        memcpy(&bits, &bytes[at], size);
        if (std::isnan(reference::decode(type, bits)))
            memset(&bytes[at], 0xff, size);
    }
    return bytes;
}

// What comms gives on one host.
class Host {
public:
    Host() : comms(self.size) { OK(mc_comm_create_local(self.size, nullptr, comms.data())); }
    ~Host() { std::for_each(comms.begin(), comms.end(), mc_comm_destroy); }

    Bytes all_reduce(mc_type type, mc_op op, size_t count) {
        std::vector<Bytes> data;
        std::vector<mc_request *> requests(self.size);
        for (int rank = 0; rank < self.size; rank++) {
            data.push_back(input_of(rank, type, count));
            double factor = factor_of(rank, type);
            mc_call call{};
            call.size = sizeof call;
            call.request = &requests[rank];
            call.factor = op == MC_PREMUL_SUM ? &factor : nullptr;
            OK(mc_all_reduce(comms[rank], data[rank].data(), data[rank].data(), count, type, op,
                             &call));
        }
        for (bool pending = true; pending;)
            pending = std::count_if(requests.begin(), requests.end(), [](mc_request *request) {
                return mc_request_test(request) == MC_PENDING;
            });
        for (mc_request *request : requests) {
            OK(mc_request_wait(request));
            mc_request_free(request);
        }
        return canonical(data[0], type);
    }

private:
    std::vector<mc_comm *> comms;
};

const mc_type types_of_nccl[] = {MC_INT8,    MC_UINT8,    MC_INT32,       MC_UINT32,
                                 MC_INT64,   MC_UINT64,   MC_FLOAT16,     MC_FLOAT32,
                                 MC_FLOAT64, MC_BFLOAT16, MC_FLOAT8_E4M3, MC_FLOAT8_E5M2};
const mc_op ops_of_nccl[] = {MC_SUM, MC_PROD, MC_MAX, MC_MIN, MC_AVG};

TEST(Reproducible, TheSameBitsAsCommsAtEverySize) {
    run_on_every_size([] {
        Host host;
        constexpr size_t longest = 1024;
        for (ncclDataType_t datatype : {ncclFloat32, ncclBfloat16}) {
            mc_type type = types_of_nccl[datatype];
            Bytes all = host.all_reduce(type, MC_SUM, longest);
            // In one shot, in slices, and in slices that take several rounds.
            for (auto [count, chunk] : {std::pair<size_t, int>{0, 1024},
                                        {1, 1024},
                                        {longest, 1 << 20},
                                        {999, 4096},
                                        {longest, 1024},
                                        {257, 1024}}) {
                context = mc_type_name(type) + (" " + std::to_string(count));
                self.hint("chunk_bytes", std::to_string(chunk));
                Buffer<uint8_t> in(input_of(self.rank, type, count)), out(in.size(), 0);
                for (uint8_t *to : {&out[0], &in[0]})
                    OK(ncclxAllReduceReproducible(in, to, count, datatype, ncclSum, self.comm,
                                                  self.stream));
                SAME(canonical(out.get(), type), Bytes(all.begin(), all.begin() + in.size()));
                SAME(in.get(), out.get());
            }
        }
    });
}

TEST(Reproducible, EveryTypeAndOperatorOfNcclIsThatOfComms) {
    run(on_stand_in() ? 3 : 2, [] {
        Host host;
        constexpr size_t count = 200;
        for (int datatype = 0; datatype < 12; datatype++) {
            mc_type type = types_of_nccl[datatype];
            Buffer<uint8_t> in(input_of(self.rank, type, count)), out(in.size(), 0);
            for (int op = 0; op < 5; op++) {
                context = mc_type_name(type) + std::string(" ") + mc_op_name(ops_of_nccl[op]);
                OK(ncclxAllReduceReproducible(in, out, count, ncclDataType_t(datatype),
                                              ncclRedOp_t(op), self.comm, self.stream));
                SAME(canonical(out.get(), type), host.all_reduce(type, ops_of_nccl[op], count));
            }
        }
    });
}

void reduce_for_comms(mc_type type, mc_op op, Host &host) {
    context = mc_type_name(type) + std::string(" ") + mc_op_name(op);
    constexpr size_t each = 70;
    size_t count = each * self.size, size = reference::size_of(type);
    Bytes wanted = host.all_reduce(type, op, count), input = input_of(self.rank, type, count);
    auto part = [&](size_t start, size_t length) {
        return Bytes(wanted.begin() + start * size, wanted.begin() + (start + length) * size);
    };
    auto counts = tabulate<size_t>(self.size, [](size_t rank) { return rank * 35; });
    auto displs =
        tabulate<size_t>(self.size, [&](size_t rank) { return count - (rank + 1) * each; });
    int root = (type + op) % self.size;
    Buffer<uint8_t> in(input, 1), all(Bytes(input.size()), 3), rooted(input, 1);
    Buffer<uint8_t> even(Bytes(each * size), 5), uneven(Bytes(counts[self.rank] * size), 7);
    ncclx_reduction how{ncclx_type(type), ncclx_op(op), factor_of(self.rank, type)};
    ncclx_call call;
    ncclx_begin(&call, "reductions", self.comm, self.stream, 0);
    ncclx_all_reduce(&call, in, all, count, how);
    ncclx_reduce(&call, rooted, self.rank == root ? &rooted[0] : nullptr, count, how, root);
    ncclx_reduce_scatter(&call, in, even, each, nullptr, nullptr, how);
    ncclx_reduce_scatter(&call, in, uneven, 0, counts.data(), displs.data(), how);
    OK(ncclx_end(&call));
    SAME(canonical(all.get(), type), wanted);
    SAME(canonical(rooted.get(), type), self.rank == root ? wanted : canonical(input, type));
    SAME(canonical(even.get(), type), part(self.rank * each, each));
    SAME(canonical(uneven.get(), type), part(displs[self.rank], counts[self.rank]));
}

TEST(Reproducible, EveryReductionOfCommsWorksOnMisalignedBuffers) {
    run(on_stand_in() ? 3 : 2, [] {
        Host host;
        self.hint("chunk_bytes", "1024");
        for (int type = MC_BOOL; type <= MC_FLOAT8_E5M2; type++)
            for (int op = MC_SUM; op <= MC_PREMUL_SUM; op++)
                if (reference::applies(mc_type(type), mc_op(op)))
                    reduce_for_comms(mc_type(type), mc_op(op), host);
    });
}

// ---- Sparse blocks ----

// Apart on each rank, in no order, and not on a grid; those of different ranks meet.
Counts starts_of(int rank, size_t blocks, size_t length, size_t total) {
    size_t room = total / std::max<size_t>(blocks, 1);
    return tabulate<int64_t>(blocks, [=](size_t i) {
        return (i + rank) % blocks * room + noise(rank, i) % (room - length + 1);
    });
}

template <class T>
struct SparseCase {
    size_t blocks, length;
    std::vector<T> wanted;
    Buffer<T> values, out;
    Buffer<int64_t> starts;

    static T value_at(int rank, size_t i) { return T(noise(rank, i) % 100) - 20; }

    SparseCase(size_t (*blocks_of)(int), size_t length, size_t total)
        : blocks(blocks_of(self.rank)), length(length), wanted(total),
          values(tabulate<T>(blocks * length, [](size_t i) { return value_at(self.rank, i); })),
          out(total, 77), starts(starts_of(self.rank, blocks, length, total)) {
        for (int rank = 0; rank < self.size; rank++) {
            Counts theirs = starts_of(rank, blocks_of(rank), length, total);
            for (size_t i = 0; i < theirs.size() * length; i++)
                wanted[theirs[i / length] + i % length] += value_at(rank, i);
        }
    }
    void call(ncclDataType_t datatype) {
        OK(ncclxAllReduceSparseBlock(values, starts, blocks, length, out, out.size(), datatype,
                                     ncclSum, self.comm, self.stream));
    }
    void verify() {
        OK(self.wait());
        SAME(out.get(), wanted);
        out.set(std::vector<T>(out.size(), 77));
    }
};

TEST(SparseBlock, EveryWayGivesTheDenseSum) {
    run_on_every_size([] {
        auto uneven = [](int rank) -> size_t { return (rank * 3 + 5) % 8; };
        SparseCase<float> few(uneven, 5, 1000), none([](int) -> size_t { return 0; }, 5, 3);
        SparseCase<int8_t> many(uneven, 3, 23);
        SparseCase<double> full([](int) -> size_t { return 4; }, 2, 8);
        for (auto [way, bound] : {std::pair{"auto", "0"},
                                  {"auto", "7"},
                                  {"gather", "0"},
                                  {"gather", "100"},
                                  {"dense", "0"}}) {
            context = way + std::string(" ") + bound;
            self.hint("sparse", way);
            self.hint("sparse_max_blocks", bound);
            few.call(ncclFloat32), none.call(ncclFloat32), many.call(ncclInt8),
                full.call(ncclFloat64);
            few.verify(), none.verify(), many.verify(), full.verify();
            cudaGraphExec_t graph = self.capture([&] { few.call(ncclFloat32); });
            OK(api->cudaGraphLaunch(graph, self.stream));
            few.verify();
            OK(api->cudaGraphExecDestroy(graph));
        }
    });
}

TEST(StandInTraffic, SparseBlocksSendUnderATenthAtOnePercentAndNeverMuchMoreThanDense) {
    run(4, [] {
        constexpr size_t total = 64000, dense = total * sizeof(float);
        auto sent_by = [](SparseCase<float> &&sparse) {
            size_t before = STAND_IN(bytes_sent)(self.comm);
            sparse.call(ncclFloat32);
            sparse.verify();
            return STAND_IN(bytes_sent)(self.comm) - before;
        };
        size_t rows = sent_by({[](int) -> size_t { return 10; }, 64, total});
        size_t singles = sent_by({[](int) -> size_t { return 640; }, 1, total});
        size_t crowded = sent_by({[](int) -> size_t { return 900; }, 64, total});
        if (self.rank == 0)
            printf("of %zu dense bytes, a rank sent %zu, %zu and %zu\n", dense, rows, singles,
                   crowded);
        CHECK(rows < dense / 10 && singles < dense / 10);
        CHECK(crowded < dense * 3 / 2 + 1000); // what NCCL's ring sends
    });
}

// ---- Quantized reduce-scatter ----

float term_of(int rank, size_t i) {
    return float(int64_t(noise(rank, i))) * 0x1p-63F;
}

TEST(Quantize, EachTermIsOffByLessThanOneStepAndTheSeedDecides) {
    run_on_every_size([] {
        constexpr size_t count = 301;
        Floats input =
            tabulate<float>(count * self.size, [](size_t i) { return term_of(self.rank, i); });
        Buffer<float> in(input), out(count, 0);
        Buffer<uint64_t> seed(1, 7);
        auto reduce = [&](float *to, ncclRedOp_t op) {
            OK(ncclxReduceScatterQuantize(in, to, count, ncclFloat32, ncclBfloat16, op, seed,
                                          self.comm, self.stream));
        };
        reduce(out, ncclSum);
        Floats sums = out.get();
        for (size_t i = 0; i < count; i++) {
            double exact = 0, slack = self.size > 1 ? 1e-6 : 0;
            for (int rank = 0; rank < self.size; rank++) {
                float term = term_of(rank, self.rank * count + i);
                exact += term;
                slack += rank == self.rank ? 0 : std::ldexp(1, std::ilogb(term) - 7);
            }
            CHECK(std::abs(sums[i] - exact) <= slack);
        }

        self.hint("chunk_bytes", "1024");
        cudaGraphExec_t graph = self.capture([&] { reduce(out, ncclSum); });
        for (uint64_t value : {8, 7}) {
            seed.set({value});
            OK(api->cudaGraphLaunch(graph, self.stream));
            CHECK((out.get() == sums) == (value == 7 || self.size == 1));
        }
        OK(api->cudaGraphExecDestroy(graph));

        reduce(&in[self.rank * count], ncclAvg);
        for (size_t i = 0; i < count; i++)
            input[self.rank * count + i] = sums[i] / float(self.size);
        SAME(in.get(), input);
    });
}

// Rounding to nearest would lose the whole fraction, at every element and on every rank.
TEST(Quantize, ErrorsAverageOutOverPositionsAndRanks) {
    run(on_stand_in() ? 3 : 2, [] {
        constexpr size_t count = 40000;
        constexpr float step = 0x1p-7F, value = 1 + step / 4;
        Buffer<float> in(count * self.size, value), out(count, 0);
        Buffer<uint64_t> seed(1, 1);
        OK(ncclxReduceScatterQuantize(in, out, count, ncclFloat32, ncclBfloat16, ncclSum, seed,
                                      self.comm, self.stream));
        double mean = 0, variance = 0, expected = (self.size - 1) * 0.25 * 0.75;
        for (float sum : out.get()) {
            double error = (sum - self.size * double(value)) / step;
            mean += error / count;
            variance += error * error / count;
        }
        CHECK(std::abs(mean) < 4 * std::sqrt(expected / count));
        CHECK(std::abs(variance / expected - 1) < 0.05); // twice that, if ranks drew alike
    });
}

// ---- Persistent collectives and windows ----

TEST(Persistent, RunsTakeNewDataAndCounts) {
    run_on_every_size([] {
        constexpr size_t most = 9;
        size_t length = most * self.size;
        Buffer<int32_t> in(length, 0), gathered(length, -1), exchanged(length, -1);
        ncclxHints *hints;
        OK(ncclxHintsCreate(&hints));
        OK(ncclxHintsSet(hints, "register", "off"));
        ncclxRequest *gather, *exchange;
        OK(ncclxAllGatherInit(gathered, length, nullptr, ncclInt32, self.comm, self.stream,
                              &gather));
        OK(ncclxAllToAllInit(exchanged, length, hints, ncclInt32, self.comm, self.stream,
                             &exchange));
        ncclxHintsFree(hints);
        for (size_t count : {size_t{0}, size_t{4}, most}) {
            auto value = [=](size_t rank, size_t i) { return count * 10000 + rank * 100 + i; };
            in.set(tabulate<int32_t>(length, [&](size_t i) { return value(self.rank, i); }));
            OK(ncclxAllGatherExec(in, count, ncclInt32, gather));
            OK(ncclxAllToAllExec(in, count, exchange));
            auto from = [&](size_t start) {
                auto at = [&](size_t i) { return value(i / count, start + i % count); };
                return padded(tabulate<int32_t>(count * self.size, at), length, -1);
            };
            SAME(gathered.get(), from(0));
            SAME(exchanged.get(), from(self.rank * count));
        }
        gathered.set(Ints(length, self.rank));
        OK(ncclxAllGatherExec(&gathered[self.rank * most], most, ncclInt32, gather));
        OK(ncclxPFree(gather));
        OK(ncclxPFree(exchange));
        SAME(gathered.get(), tabulate<int32_t>(length, [](size_t i) { return i / most; }));
    });
}

TEST(Window, PutsArriveBeforeTheirSignalsOrTheVersionNeededIsNamed) {
    run_on_every_size([] {
        constexpr size_t count = 1024, bytes = 2 * count * sizeof(int32_t);
        int32_t *memory;
        OK(ncclxMemAlloc(self.device, bytes, reinterpret_cast<void **>(&memory)));
        ncclxWindow *window;
        ncclResult_t result = ncclxWinRegister(memory, bytes, self.comm, &window);
        if (api->nccl_version < 22900) {
            FAILS(result, NotSupported, "not supported by NCCL 2.28.9: they need 2.29");
            OK(ncclxMemFree(memory));
            return;
        }
        if (result != ncclSuccess && ncclxLastCause() == ncclxCauseNotSupported && !on_stand_in())
            skip(ncclxLastError());
        OK(result);
        int next = (self.rank + 1) % self.size, previous = (self.rank + self.size - 1) % self.size;
        for (int round = 0; round < 3; round++) {
            auto data_of = [=](int rank) {
                return tabulate<int32_t>(count,
                                         [=](size_t i) { return noise(rank * 9 + round, i); });
            };
            Ints got(count);
            OK(api->cudaMemcpyAsync(memory, data_of(self.rank).data(), bytes / 2, cudaMemcpyDefault,
                                    self.stream));
            result = ncclxPutSignal(nullptr, 0, ncclInt32, next, 0, window, self.stream);
            if (result != ncclSuccess && ncclxLastCause() == ncclxCauseNotSupported &&
                !on_stand_in())
                skip(ncclxLastError());
            OK(result);
            OK(ncclxPutSignal(memory, 24, ncclInt32, next, count, window, self.stream));
            OK(ncclxPutSignal(memory + 24, count - 24, ncclInt32, next, count + 24, window,
                              self.stream));
            OK(ncclxWaitSignal(previous, 3, window, self.stream));
            OK(api->cudaMemcpyAsync(got.data(), memory + count, bytes / 2, cudaMemcpyDefault,
                                    self.stream));
            OK(self.wait());
            SAME(got, data_of(previous));
            OK(ncclxSignal(previous, window, self.stream)); // it may write again
            OK(ncclxWaitSignal(next, 1, window, self.stream));
            OK(self.wait());
            self.barrier(); // with two ranks, the two kinds of signal must not mix
        }
        OK(ncclxWinFree(window));
        OK(ncclxMemFree(memory));
    });
}

// ---- Scratch memory ----

TEST(Scratch, CallsOnOtherStreamsAndInGraphsDoNotDisturbEachOther) {
    run(2, [] {
        cudaStream_t other;
        OK(api->cudaStreamCreateWithFlags(&other, cudaStreamNonBlocking));
        constexpr size_t count = 3000;
        Buffer<float> a(count, 1), b(count, 100), c(count, 10000);
        OK(self.wait());
        auto sum = [](float *data, cudaStream_t stream) {
            OK(ncclxAllReduceReproducible(data, data, count, ncclFloat32, ncclSum, self.comm,
                                          stream));
        };
        cudaGraphExec_t graph = self.capture([&] { sum(c, self.stream); });
        for (int round = 0; round < 10; round++) {
            sum(a, self.stream);
            sum(b, other);
            OK(api->cudaGraphLaunch(graph, self.stream));
        }
        OK(ncclxStreamSynchronize(self.comm, other));
        SAME(a.get(), Floats(count, 1024));
        SAME(b.get(), Floats(count, 102400));
        SAME(c.get(), Floats(count, 10240000));
        OK(api->cudaGraphExecDestroy(graph));
        OK(api->cudaStreamDestroy(other));
    });
}

TEST(StandInScratch, AGraphKeepsItsMemoryAndLeavesItToTheNext) {
    run(1, [] {
        Buffer<float> data(256, 1);
        auto capture = [&] {
            return self.capture([&] {
                for (int layer = 0; layer < 3; layer++)
                    OK(ncclxAllReduceReproducible(data, data, 256, ncclFloat32, ncclSum, self.comm,
                                                  self.stream));
            });
        };
        cudaGraphExec_t first = capture();
        CHECK(contains(self.dump(), "\"scratch_bytes\": 1280,"));
        cudaGraphExec_t second = capture();
        CHECK(contains(self.dump(), "\"scratch_bytes\": 2560,"));
        OK(api->cudaGraphExecDestroy(first));
        first = capture();
        CHECK(contains(self.dump(), "\"scratch_bytes\": 2560,"));
        OK(ncclxCommRelease(self.comm)); // the graphs may go later
        OK(api->cudaGraphExecDestroy(first));
        OK(api->cudaGraphExecDestroy(second));
    });
}

// ---- Kernels without a communicator, and their logic ----

TEST(BoxCopy, FollowsAnyStridesAndNarrows) {
    run(1, [] {
        // Elements 5 to 22 of a 2x3x4 box: one dimension reversed, and one repeated.
        Floats source = tabulate<float>(12, [](size_t i) { return 1 + double(i) / 300; });
        Buffer<float> from(source), wide(18, 0);
        Buffer<uint8_t> narrow(Bytes(36), 1);
        ncclx_box_copy copy{
            {wide, -20, {48, 16, 4}}, {from, 8, {0, -4, 12}}, {2, 3, 4}, 4, 5, 18, 3, false};
        OK(ncclx_launch_box_copy(&copy, self.stream));
        copy.to = {narrow, -10, {24, 8, 2}};
        copy.narrow = true;
        OK(ncclx_launch_box_copy(&copy, self.stream));
        Floats wanted = tabulate<float>(
            18, [&](size_t i) { return source[2 - (i + 5) / 4 % 3 + (i + 5) % 4 * 3]; });
        SAME(wide.get(), wanted);
        SAME(narrow.get(), tabulate<uint8_t>(36, [&](size_t i) {
                 return reference::encode(MC_BFLOAT16, wanted[i / 2]) >> i % 2 * 8;
             }));

        // More items than the largest grid has threads, from a scalar.
        Buffer<uint8_t> filled(NCCLX_THREADS * NCCLX_MAX_BLOCKS + 77, 0), scalar(1, 42);
        copy = {{filled, 0, {1}}, {scalar, 0, {0}}, {filled.size()}, 1, 0, filled.size(), 1, false};
        OK(ncclx_launch_box_copy(&copy, self.stream));
        CHECK(filled.get() == Bytes(filled.size(), 42));
    });
}

TEST(BoxCopy, RowsWithoutGapsGoInPiecesFromAnyElementToAny) {
    run(1, [] {
        // A 2x3x21 box of float32 whose rows lie 24 apart, packed as it is and as bfloat16.
        Floats source = tabulate<float>(144, [](size_t i) { return i; });
        Buffer<float> from(source);
        for (uint64_t seed = 0; seed < 40; seed++) {
            context = "seed " + std::to_string(seed);
            size_t first = noise(seed, 0) % 126, count = 1 + noise(seed, 1) % (126 - first);
            ptrdiff_t width = seed % 2 ? 2 : 4;
            Buffer<uint8_t> packed(Bytes(count * width), seed % 8 < 6 ? 0 : seed % 8 - 5);
            ncclx_box_copy copy{
                {packed, -ptrdiff_t(first) * width, {63 * width, 21 * width, width}},
                {from, 0, {288, 96, 4}},
                {2, 3, 21},
                4,
                first,
                count,
                3,
                width == 2};
            OK(ncclx_launch_box_copy(&copy, self.stream));
            SAME(packed.get(), tabulate<uint8_t>(count * width, [&](size_t i) {
                     size_t element = first + i / width;
                     return reference::encode(width == 2 ? MC_BFLOAT16 : MC_FLOAT32,
                                              source[element / 21 * 24 + element % 21]) >>
                            i % width * 8;
                 }));
        }
    });
}

TEST(Logic, DividingByAMultiplicationIsExact) {
    for (uint64_t seed = 0; seed < 20000; seed++) {
        uint64_t by = seed < 200 ? (uint64_t{1} << seed / 4) + seed % 4 - (seed > 3)
                                 : 1 + (noise(seed, 0) >> (2 + seed % 62));
        ncclx_divisor divisor = ncclx_divisor_of(by);
        uint64_t any = noise(seed, 1) >> (1 + noise(seed, 2) % 63);
        for (uint64_t number : {any, any / by * by, by - 1, by, uint64_t{INT64_MAX}}) {
            size_t rest = number, quotient = ncclx_divide(&rest, &divisor);
            ASSERT_TRUE(quotient == number / by && rest == number % by) << number << " / " << by;
        }
    }
}

TEST(Logic, NarrowFloatsWidenExactlyAndRoundToNearestEven) {
    for (mc_type type : {MC_FLOAT16, MC_BFLOAT16, MC_FLOAT8_E4M3, MC_FLOAT8_E5M2}) {
        for (uint32_t bits = 0; bits >> 8 * reference::size_of(type) == 0; bits++) {
            float value = ncclx_widen(ncclx_type(type), bits);
            ASSERT_TRUE(reference::same(MC_FLOAT32, ncclx_bits_of_float(value),
                                        ncclx_bits_of_float(float(reference::decode(type, bits)))))
                << type << " " << bits;
            // Each value, the tie above it with both neighbours, the extremes, and a GPU's NaN.
            uint32_t tie =
                ncclx_bits_of_float(float((value + reference::decode(type, bits + 1)) / 2));
            for (uint32_t wide : {ncclx_bits_of_float(value), tie - 1, tie, tie + 1,
                                  ncclx_bits_of_float(value * 1.1F), bits << 24 | 0xffffff})
                ASSERT_TRUE(reference::same(type,
                                            ncclx_narrow(ncclx_type(type), ncclx_float_of(wide)),
                                            reference::encode(type, ncclx_float_of(wide))))
                    << type << " " << wide;
        }
    }
}

TEST(Logic, StochasticRoundingIsExactOnAverageAndNeverOverflows) {
    auto round = [](float value, uint32_t draw) {
        return ncclx_widen(NCCLX_BFLOAT16, ncclx_narrow_at_random(value, uint16_t(draw)));
    };
    for (float value : {1.0F, 1.001F, -3.14159F, 1.9999999F, 1e-40F, -0.0F, 3.3e38F}) {
        double sum = 0;
        for (uint32_t draw = 0; draw < 65536; draw++)
            sum += round(value, draw);
        EXPECT_EQ(sum / 65536, value);
    }
    EXPECT_TRUE(std::isfinite(round(3.4028235e38F, 65535)) && round(-INFINITY, 65535) == -INFINITY);
    EXPECT_TRUE(std::isnan(round(ncclx_float_of(0x7f800001), 0)) &&
                std::isnan(round(ncclx_float_of(0x7fffffff), 65535)));
}

} // namespace
