// A collective as all of its ranks make it, and the rounds that the library gives each of them.
#pragma once

#include "leaves/schedule/algorithm.h"

#include <functional>
#include <memory>
#include <string>
#include <vector>

namespace schedule {

class Placement {
public:
    Placement(std::string name, const std::vector<uint64_t> &host_ids);

    static Placement equal(int ranks, int ranks_a_host);            // the last host may have fewer
    static Placement dealt(int ranks, int hosts);                   // round robin
    static Placement shuffled(int ranks, int hosts, uint64_t seed); // and unequal

    Placement forcing(const std::string &algorithm) const;
    Placement linked_by(mc_fabric link) const;

    const std::string &name() const { return name_; }
    const mc_topology *operator->() const { return topology_.get(); }
    const mc_topology *topology() const { return topology_.get(); }

private:
    Placement with(const mc_topology &changed) const;

    std::string name_;
    std::shared_ptr<mc_topology> topology_;
};

constexpr mc_fabric slow_link{50'000, 10'000, 50, 0};   // 400 Mbit/s
constexpr mc_fabric far_link{1'000'000, 10'000, 50, 0}; // with 1 ms of delay
constexpr mc_fabric fast_link{3'000, 1'000, 12'500, 0}; // RDMA at 100 Gb/s
constexpr mc_fabric shared_link{500, 500, 50, 7'000};   // between containers on a few cores

struct Call {
    Placement placement;
    mc_kind kind;
    size_t bytes; // of a block
    int root = 0;
    size_t element = 4, growth = 0;
    std::function<bool(int rank)> in_place = [](int) { return false; };
    // For the variable forms: the bytes that `source` offers and, unless `expected` is set, that
    // `reader` expects. The blocks then lie in an order, and with gaps, that differ by rank.
    std::function<size_t(int source, int reader)> offered = nullptr, expected = nullptr;
    size_t repeats = 0;

    int ranks() const { return placement->size; }
    bool reduces() const;
    bool is_variable() const { return kind >= MC_ALL_GATHER_V && kind <= MC_SCATTER_V; }
    bool is_per_peer() const; // `in` has a block for each rank
    bool collects() const;    // `out` has
    bool is_source(int rank) const;
    bool is_reader(int rank) const;
    std::string describe() const;
};

const char *name_of(mc_kind kind);

// One rank's task, with the spans that it points to.
class Task {
public:
    Task(const Call &call, int rank);
    Task(Task &&) = default;

    const mc_task *get() const { return &task_; }
    const mc_task *operator->() const { return &task_; }

private:
    std::vector<mc_span> in_, out_;
    mc_task task_;
};

struct Round {
    std::vector<mc_step> steps;
    std::vector<mc_span> spans;
};

// Keeps an mc_round between uses, as the executor does.
class RoundReader {
public:
    RoundReader() = default;
    RoundReader(const RoundReader &) = delete;
    ~RoundReader() { mc_round_free(&round_); }

    bool next(mc_schedule &schedule, Round &round);
    size_t bytes_held() const;

private:
    mc_round round_{};
};

mc_schedule begin(const Task &task);
const mc_algorithm *algorithm_of(const Call &call);
std::vector<const mc_algorithm *> algorithms_for(mc_kind kind);

using Rounds = std::vector<Round>;
Rounds rounds_of(const Call &call, int rank);

struct Cost {
    std::string algorithm;
    size_t rounds = 0, messages = 0, bytes_sent = 0, bytes_copied = 0, peers = 0;
    size_t scratch_bytes = 0, step_bytes = 0;
};

Cost cost_of(const Call &call, int rank);

// Of all ranks together. A link is one host's, in one direction.
struct Traffic {
    size_t busiest_link = 0, most_peers = 0;
    size_t least_possible = 0; // on the busiest link, for any algorithm
};

// Of the root's host and every `stride`-th.
Traffic traffic_of(const Call &call, int stride = 1);

bool is_full_run();

// A hash, for choices that must look random and be repeatable.
uint64_t mix(uint64_t a, uint64_t b = 0, uint64_t c = 0);

} // namespace schedule
