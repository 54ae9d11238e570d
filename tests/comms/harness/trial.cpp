#include "trial.h"

#include "random.h"

#include <algorithm>
#include <cmath>
#include <sstream>

namespace mctest {

using C = Collective;
using testing::AssertionFailure;
using testing::AssertionSuccess;

const std::vector<Collective> kCollectives = {
    C::all_reduce,   C::reduce,   C::broadcast, C::all_gather,   C::reduce_scatter,
    C::all_to_all,   C::gather,   C::scatter,   C::all_gather_v, C::reduce_scatter_v,
    C::all_to_all_v, C::gather_v, C::scatter_v};
const std::vector<Collective> kReductions = {C::all_reduce, C::reduce, C::reduce_scatter,
                                             C::reduce_scatter_v};

namespace {

constexpr uint64_t kScribbleSeed = 0xdead;

// The fixed-count form of a variable-count collective.
Collective shape_of(Collective collective) {
    constexpr Collective shapes[] = {C::all_gather, C::reduce_scatter, C::all_to_all, C::gather,
                                     C::scatter};
    const int index = static_cast<int>(collective) - static_cast<int>(C::all_gather_v);
    return is_variable(collective) ? shapes[index] : collective;
}

bool sends_block_per_rank(Collective shape) {
    return shape == C::reduce_scatter || shape == C::all_to_all || shape == C::scatter;
}

bool receives_block_per_rank(Collective shape) {
    return shape == C::all_gather || shape == C::all_to_all || shape == C::gather;
}

} // namespace

const char *name_of(Collective collective) {
    constexpr const char *names[] = {
        "all_reduce",   "reduce",   "broadcast", "all_gather",   "reduce_scatter",
        "all_to_all",   "gather",   "scatter",   "all_gather_v", "reduce_scatter_v",
        "all_to_all_v", "gather_v", "scatter_v", "barrier"};
    return names[static_cast<int>(collective)];
}

bool reduces(Collective collective) {
    const Collective shape = shape_of(collective);
    return shape == C::all_reduce || shape == C::reduce || shape == C::reduce_scatter;
}

bool is_rooted(Collective collective) {
    const Collective shape = shape_of(collective);
    return shape == C::reduce || shape == C::broadcast || shape == C::gather || shape == C::scatter;
}

bool is_variable(Collective collective) {
    return collective >= C::all_gather_v && collective <= C::scatter_v;
}

std::string describe(const Case &spec) {
    constexpr const char *buffers[] = {"heap", "library", "any"};
    constexpr const char *completions[] = {"blocking", "request", "callback"};
    std::ostringstream text;
    text << name_of(spec.collective) << " of " << spec.count << " " << mc_type_name(spec.type);
    if (reduces(spec.collective))
        text << ", " << mc_op_name(spec.op);
    if (is_rooted(spec.collective))
        text << ", root " << spec.root;
    text << (spec.in_place ? ", in place" : "") << (spec.displaced ? ", displaced" : "")
         << (spec.misaligned ? ", misaligned" : "") << ", "
         << buffers[static_cast<int>(spec.buffers)] << " buffers, "
         << completions[static_cast<int>(spec.completion)] << ", data seed " << spec.seed;
    return text.str();
}

mc_status invoke(mc_comm *comm, Collective collective, const Arguments &a, const mc_call *call) {
    switch (collective) {
    case C::all_reduce:
        return mc_all_reduce(comm, a.in, a.out, a.count, a.type, a.op, call);
    case C::reduce:
        return mc_reduce(comm, a.in, a.out, a.count, a.type, a.op, a.root, call);
    case C::broadcast:
        return mc_broadcast(comm, a.in, a.out, a.count, a.type, a.root, call);
    case C::all_gather:
        return mc_all_gather(comm, a.in, a.out, a.count, a.type, call);
    case C::reduce_scatter:
        return mc_reduce_scatter(comm, a.in, a.out, a.count, a.type, a.op, call);
    case C::all_to_all:
        return mc_all_to_all(comm, a.in, a.out, a.count, a.type, call);
    case C::gather:
        return mc_gather(comm, a.in, a.out, a.count, a.type, a.root, call);
    case C::scatter:
        return mc_scatter(comm, a.in, a.out, a.count, a.type, a.root, call);
    case C::all_gather_v:
        return mc_all_gather_v(comm, a.in, a.out, a.out_counts, a.out_displs, a.type, call);
    case C::reduce_scatter_v:
        return mc_reduce_scatter_v(comm, a.in, a.in_counts, a.in_displs, a.out, a.type, a.op, call);
    case C::all_to_all_v:
        return mc_all_to_all_v(comm, a.in, a.in_counts, a.in_displs, a.out, a.out_counts,
                               a.out_displs, a.type, call);
    case C::gather_v:
        return mc_gather_v(comm, a.in, a.count, a.out, a.out_counts, a.out_displs, a.type, a.root,
                           call);
    case C::scatter_v:
        return mc_scatter_v(comm, a.in, a.in_counts, a.in_displs, a.out, a.count, a.type, a.root,
                            call);
    case C::barrier:
        break;
    }
    return mc_barrier(comm, call);
}

Trial::Trial(const Case &spec, mc_comm *comm)
    : spec_(spec), comm_(comm), rank_(mc_rank(comm)), size_(mc_size(comm)), hosts_(hosts_of(comm)),
      factor_(factor_of(rank_)) {
    const Collective shape = shape_of(spec.collective);
    list_blocks();
    lay_out(in_, sends_block_per_rank(shape));
    lay_out(out_, receives_block_per_rank(shape));
    allocate();
    refill(spec.seed);

    const size_t width = width_of(spec.type);

    // A side that this rank lacks stays NULL, with its counts.
    const auto address = [&](const Side &side, bool per_rank) -> uint8_t * {
        if (side.blocks.empty())
            return nullptr;
        return side.buffer->data() + (per_rank ? 0 : side.blocks[0].offset * width);
    };
    const auto array = [](const std::vector<size_t> &v) { return v.empty() ? nullptr : v.data(); };
    arguments_ = {address(in_, sends_block_per_rank(shape)),
                  address(out_, receives_block_per_rank(shape)),
                  shape == C::all_to_all ? spec.count : count_between(rank_, rank_),
                  array(in_.counts),
                  array(in_.displs),
                  array(out_.counts),
                  array(out_.displs),
                  spec.type,
                  spec.op,
                  spec.root};
}

void Trial::refill(uint64_t seed) {
    data_seed_ = seed;
    const size_t width = width_of(spec_.type);
    for (const Block &block : in_.blocks)
        tile(in_.buffer->data() + block.offset * width, block.count * width, pattern_of(block));
}

size_t Trial::count_between(int sender, int receiver) const {
    if (!is_variable(spec_.collective))
        return spec_.count;
    const Collective shape = shape_of(spec_.collective);
    int index = receives_block_per_rank(shape) ? sender : receiver;
    if (shape == C::all_to_all) {
        // In place, a rank receives from each peer as much as it sends there.
        if (spec_.in_place && sender > receiver)
            std::swap(sender, receiver);
        index = sender * size_ + receiver;
    }
    if (!spec_.counts.empty())
        return spec_.counts[index];
    // Empty, tiny and full blocks side by side make the ranks choose different paths.
    Random random(derive(spec_.seed, 1000 + index));
    const size_t choices[] = {0, std::min<size_t>(3, spec_.count), spec_.count,
                              random.below(spec_.count + 1), random.below(spec_.count + 1)};
    return choices[random.below(5)];
}

void Trial::list_blocks() {
    const Collective shape = shape_of(spec_.collective);
    if (shape == C::barrier)
        return;
    const bool from_root = shape == C::broadcast || shape == C::scatter;
    const bool to_root = shape == C::reduce || shape == C::gather;
    const bool per_peer = sends_block_per_rank(shape);

    if (!from_root || rank_ == spec_.root)
        for (int slot = 0; slot < (per_peer ? size_ : 1); slot++)
            in_.blocks.push_back({count_between(rank_, slot), rank_, slot});
    if (to_root && rank_ != spec_.root)
        return;
    const int slot = per_peer ? rank_ : 0;
    if (receives_block_per_rank(shape))
        for (int source = 0; source < size_; source++)
            out_.blocks.push_back({count_between(source, rank_), source, slot});
    else
        out_.blocks.push_back({count_between(0, rank_), from_root ? spec_.root : kAllRanks, slot});
}

void Trial::lay_out(Side &side, bool per_rank) const {
    const bool variable = per_rank && is_variable(spec_.collective);
    const bool displaced = variable && spec_.displaced;
    const size_t blocks = side.blocks.size();
    for (size_t i = 0; i < blocks; i++) {
        Block &block = side.blocks[displaced ? blocks - 1 - i : i];
        block.offset = side.extent + (displaced ? (i + rank_) % 4 : 0);
        side.extent = block.offset + block.count;
    }
    for (const Block &block : side.blocks) {
        if (variable)
            side.counts.push_back(block.count);
        if (displaced)
            side.displs.push_back(block.offset);
    }
}

void Trial::allocate() {
    Random random(derive(spec_.seed, 500 + rank_));
    const auto make = [&](int index, size_t elements) {
        const bool library =
            spec_.buffers == Buffers::any ? random.one_in(2) : spec_.buffers == Buffers::library;
        return &buffers_[index].emplace(elements * width_of(spec_.type),
                                        library ? Memory::library : Memory::heap,
                                        spec_.misaligned ? random.below(64) : 0);
    };
    if (!spec_.in_place || in_.blocks.empty() || out_.blocks.empty()) {
        in_.buffer = make(0, in_.extent);
        out_.buffer = make(1, out_.extent);
        return;
    }
    in_.buffer = out_.buffer = make(0, std::max(in_.extent, out_.extent));
    const Collective shape = shape_of(spec_.collective);
    if (receives_block_per_rank(shape) && !sends_block_per_rank(shape))
        in_.blocks[0].offset = out_.blocks[rank_].offset;
    if (sends_block_per_rank(shape) && !receives_block_per_rank(shape))
        out_.blocks[0].offset = in_.blocks[rank_].offset;
}

double Trial::factor_of(int rank) const {
    const double whole = Random(derive(spec_.seed, 700 + rank)).index(13) - 4;
    return is_floating(spec_.type) ? whole / 3 + 0.1 : whole;
}

Bytes Trial::pattern_of(const Block &block) const {
    const size_t count = std::min(block.count, kPeriod);
    const uint64_t seed = derive(data_seed_, block.slot);
    if (!reduces(spec_.collective))
        return random_bytes(derive(seed, block.source), count * width_of(spec_.type));
    if (block.source != kAllRanks)
        return operands(seed, block.source, count, spec_.type);
    std::vector<Bytes> inputs;
    std::vector<double> factors;
    for (int rank = 0; rank < size_; rank++) {
        inputs.push_back(operands(seed, rank, count, spec_.type));
        factors.push_back(factor_of(rank));
    }
    return reduce(inputs, factors, hosts_, spec_.type, spec_.op);
}

mc_status Trial::start(mc_call call) {
    if (spec_.op == MC_PREMUL_SUM)
        call.factor = &factor_;
    const bool plain =
        !call.request && !call.callback && !call.persistent && !call.factor && call.timeout == 0;
    return invoke(comm_, spec_.collective, arguments_, plain ? nullptr : &call);
}

mc_status Trial::run() {
    if (spec_.completion == Completion::request) {
        mc_request *request = nullptr;
        const mc_status status = start(with_request(&request));
        return status == MC_OK ? finish(request) : status;
    }
    if (spec_.completion == Completion::callback) {
        Callback callback;
        if (const mc_status status = start(callback.call()); status != MC_OK)
            return status;
        const mc_status status = callback.wait();
        // The callback may have run on another thread; this makes its error the last of this one.
        if (status != MC_OK) {
            EXPECT_EQ(mc_comm_status(comm_), status) << callback.message();
        }
        return status;
    }
    return start();
}

AssertionResult Trial::check_and_erase(const Side &side, const Block &block,
                                       const char *what) const {
    const mc_type type = spec_.type;
    const size_t width = width_of(type);
    const size_t bytes = block.count * width;
    const uint8_t *data = side.buffer->data() + block.offset * width;
    Bytes pattern = pattern_of(block);
    for (size_t at = 0; (at = first_difference(data, bytes, pattern, at)) < bytes; at += width) {
        at -= at % width;
        uint8_t *expected = &pattern[at % pattern.size()];
        const uint64_t got = load(data + at, type);
        const uint64_t wanted = load(expected, type);
        if (block.source != kAllRanks || !is_floating(type) || !std::isnan(decode(got, type)) ||
            !std::isnan(decode(wanted, type))) {
            std::ostringstream text;
            text << what << " block " << &block - side.blocks.data() << ", element " << at / width
                 << " of " << block.count << std::hex << ": 0x" << got << ", not 0x" << wanted;
            return AssertionFailure() << text.str() << " in " << describe(spec_);
        }
        // Any NaN will do, and the next period most likely has the same one.
        store(expected, type, got);
    }
    side.buffer->erase(block.offset * width, bytes);
    return AssertionSuccess();
}

AssertionResult Trial::check_rest(bool outputs_written) {
    for (const Block &block : in_.blocks) {
        const auto replaces = [&](const Block &output) {
            return output.offset == block.offset && output.count == block.count;
        };
        if (outputs_written && in_.buffer == out_.buffer &&
            std::any_of(out_.blocks.begin(), out_.blocks.end(), replaces))
            continue;
        if (AssertionResult result = check_and_erase(in_, block, "input"); !result)
            return result;
    }
    if (AssertionResult result = in_.buffer->blank(); !result)
        return result << " round the input of " << describe(spec_);
    if (AssertionResult result = out_.buffer->blank(); !result)
        return result << " round the output of " << describe(spec_);
    return AssertionSuccess();
}

AssertionResult Trial::verify() {
    for (const Block &block : out_.blocks)
        if (AssertionResult result = check_and_erase(out_, block, "output"); !result)
            return result;
    return check_rest(true);
}

AssertionResult Trial::untouched() {
    return check_rest(false);
}

AssertionResult Trial::guarded() const {
    const AssertionResult result = in_.buffer->guarded();
    return result ? out_.buffer->guarded() : result;
}

AssertionResult Trial::still_erased() const {
    const AssertionResult result = in_.buffer->blank();
    return result ? out_.buffer->blank() : result;
}

void Trial::scribble() {
    in_.buffer->fill(kScribbleSeed);
    out_.buffer->fill(kScribbleSeed);
}

AssertionResult Trial::still_scribbled() const {
    const AssertionResult result = in_.buffer->holds(kScribbleSeed);
    return result ? out_.buffer->holds(kScribbleSeed) : result;
}

bool Trial::hears(int source) const {
    return spec_.collective == C::barrier ||
           std::any_of(out_.blocks.begin(), out_.blocks.end(), [&](const Block &block) {
               return block.count > 0 && (block.source == source || block.source == kAllRanks);
           });
}

std::vector<Stretch> Trial::inflow() const {
    const size_t width = width_of(spec_.type);
    std::vector<Stretch> stretches;
    for (const Block &block : out_.blocks)
        if (block.source != rank_)
            stretches.push_back({out_.buffer->data() + block.offset * width, block.count * width});
    return stretches;
}

AssertionResult works(mc_comm *comm, const Case &spec) {
    Trial trial(spec, comm);
    if (AssertionResult result = succeeded(trial.run()); !result)
        return result << " in " << describe(spec);
    return trial.verify();
}

AssertionResult all_work(mc_comm *comm, Case spec) {
    for (const Collective collective : kCollectives)
        for (const bool in_place : {false, true}) {
            spec.collective = collective;
            spec.in_place = in_place;
            spec.seed += spec.count + 1;
            spec.root = static_cast<int>(spec.seed / 3 % mc_size(comm));
            spec.displaced = spec.seed / 2 % 2;
            if (AssertionResult result = works(comm, spec); !result)
                return result;
        }
    return AssertionSuccess();
}

AssertionResult usable(mc_comm *comm) {
    const AssertionResult result = works(comm, Case(C::all_reduce, 5));
    return result ? works(comm, Case(C::all_reduce, 30011)) : result;
}

} // namespace mctest
