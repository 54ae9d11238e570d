// Any collective call as data: a Case describes it for all ranks, and a Trial is one rank's part,
// with its buffers and the result that it must get.
#pragma once

#include "buffer.h"
#include "job.h"

#include <optional>

namespace mctest {

enum class Collective {
    all_reduce,
    reduce,
    broadcast,
    all_gather,
    reduce_scatter,
    all_to_all,
    gather,
    scatter,
    all_gather_v,
    reduce_scatter_v,
    all_to_all_v,
    gather_v,
    scatter_v,
    barrier,
};

// All but the barrier.
extern const std::vector<Collective> kCollectives;
extern const std::vector<Collective> kReductions;

const char *name_of(Collective collective);
bool reduces(Collective collective);
bool is_rooted(Collective collective);
bool is_variable(Collective collective);

enum class Buffers {
    heap,
    library,
    any, // each buffer of each rank draws its own kind
};

enum class Completion {
    blocking,
    request,
    callback,
};

struct Case {
    Case(Collective which, size_t elements, mc_type of = MC_FLOAT32, mc_op by = MC_SUM)
        : collective(which), count(elements), type(of), op(by) {}

    Collective collective;
    size_t count; // of a block. Variable forms draw counts up to it, unless `counts` gives them
    mc_type type;
    mc_op op;
    int root = 0;
    bool in_place = false;
    std::vector<size_t> counts; // by rank; for all_to_all_v, at [sender * size + receiver]
    bool displaced = false;     // variable forms: blocks in reverse order, with gaps
    Buffers buffers = Buffers::heap;
    bool misaligned = false; // each buffer of each rank draws its own offset
    Completion completion = Completion::blocking;
    uint64_t seed = 1;
};

std::string describe(const Case &spec);

// What any collective takes. One with a single array of counts uses that of the side it describes.
struct Arguments {
    const void *in = nullptr;
    void *out = nullptr;
    size_t count = 0;
    const size_t *in_counts = nullptr;
    const size_t *in_displs = nullptr;
    const size_t *out_counts = nullptr;
    const size_t *out_displs = nullptr;
    mc_type type = MC_FLOAT32;
    mc_op op = MC_SUM;
    int root = 0;
};

mc_status invoke(mc_comm *comm, Collective collective, const Arguments &arguments,
                 const mc_call *call);

class Trial {
public:
    Trial(const Case &spec, mc_comm *comm);

    // Makes the call with these options, adding this rank's factor if the operator needs one.
    mc_status start(mc_call call = blocking());
    // Makes the call and waits for it, in the way that the case says.
    mc_status run();

    // The outputs are right, and no other byte has changed. It erases the buffers.
    AssertionResult verify();
    // No byte has changed. It erases the buffers.
    AssertionResult untouched();
    AssertionResult guarded() const;
    AssertionResult still_erased() const;

    // Writes other inputs into erased buffers, for another call with the same arguments.
    void refill(uint64_t seed);

    // Reuses the buffers, as their owner may once a call has completed.
    void scribble();
    AssertionResult still_scribbled() const;

    // Whether this rank's result depends on that rank's call.
    bool hears(int source) const;

    // The blocks of the output that depend on other ranks.
    std::vector<Stretch> inflow() const;

    const Arguments &arguments() const { return arguments_; }

private:
    static constexpr int kAllRanks = -1;

    struct Block {
        size_t count;
        int source; // kAllRanks for a reduction's result
        int slot;   // tells apart the blocks that one source sends to different ranks
        size_t offset = 0;
    };
    struct Side {
        std::vector<Block> blocks;
        std::vector<size_t> counts;
        std::vector<size_t> displs;
        size_t extent = 0;
        Buffer *buffer = nullptr;
    };

    size_t count_between(int sender, int receiver) const;
    void list_blocks();
    void lay_out(Side &side, bool per_rank) const;
    void allocate();
    double factor_of(int rank) const;
    Bytes pattern_of(const Block &block) const;
    AssertionResult check_and_erase(const Side &side, const Block &block, const char *what) const;
    AssertionResult check_rest(bool outputs_written);

    Case spec_;
    mc_comm *comm_;
    int rank_;
    int size_;
    std::vector<int> hosts_;
    double factor_;
    uint64_t data_seed_ = 0;
    Side in_;
    Side out_;
    std::optional<Buffer> buffers_[2];
    Arguments arguments_;
};

// Runs the case on this rank and verifies it.
AssertionResult works(mc_comm *comm, const Case &spec);

// Runs `spec` as every collective, out of place and in place, with changing roots and data.
AssertionResult all_work(mc_comm *comm, Case spec);

// A small and a large all-reduce give the right sums.
AssertionResult usable(mc_comm *comm);

} // namespace mctest
