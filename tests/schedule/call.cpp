#include "call.hpp"

#include <algorithm>
#include <cstdlib>
#include <set>

namespace schedule {

uint64_t mix(uint64_t a, uint64_t b, uint64_t c) {
    uint64_t hash = 1;
    for (uint64_t word : {a, b, c}) {
        hash = (hash ^ word) * 0x9e3779b97f4a7c15;
        hash ^= hash >> 31;
    }
    return hash;
}

bool is_full_run() {
    const char *setting = std::getenv("MC_TEST_FULL");
    return setting && std::string(setting) == "1";
}

Placement::Placement(std::string name, const std::vector<uint64_t> &host_ids)
    : name_(std::move(name)) {
    mc_topology topology;
    if (!mc_topology_init(&topology, static_cast<int>(host_ids.size()), host_ids.data()))
        throw std::bad_alloc();
    topology_.reset(new mc_topology(topology), [](mc_topology *owned) {
        mc_topology_free(owned);
        delete owned;
    });
}

namespace {

std::vector<uint64_t> host_ids(int ranks, const std::function<uint64_t(int)> &host_of) {
    std::vector<uint64_t> ids;
    for (int rank = 0; rank < ranks; rank++)
        ids.push_back(host_of(rank));
    return ids;
}

bool among(mc_kind kind, std::initializer_list<mc_kind> kinds) {
    return std::find(kinds.begin(), kinds.end(), kind) != kinds.end();
}

// Odd ranks lay their blocks out backwards, and two ranks in three leave gaps.
mc_blocks lay_out(const Call &call, int rank, const std::function<size_t(int)> &bytes_of,
                  std::vector<mc_span> &spans) {
    spans.resize(call.ranks());
    size_t end = 0;
    for (int i = 0; i < call.ranks(); i++) {
        int block = rank % 2 ? call.ranks() - 1 - i : i;
        if (size_t bytes = bytes_of(block)) {
            spans[block] = {end + rank % 3 * call.element, bytes};
            end = spans[block].offset + bytes;
        }
    }
    return {nullptr, end, 0, spans.data()};
}

bool crosses(const mc_step &step, int rank) {
    return step.kind != MC_STEP_COPY && step.kind != MC_STEP_HOST && step.peer != rank;
}

// What must enter or leave some host, whatever the algorithm.
size_t least_on_busiest_link(const Call &call) {
    const mc_topology *topology = call.placement.topology();
    size_t hosts = topology->hosts, busiest = 0;
    if (call.kind == MC_ALL_REDUCE)
        return 2 * call.bytes * (hosts - 1) / hosts;
    if (call.kind == MC_REDUCE || call.kind == MC_BROADCAST)
        return call.bytes;
    std::vector<size_t> in(hosts), out(hosts);
    for (int source = 0; source < call.ranks(); source++) {
        for (int reader = 0; call.is_source(source) && reader < call.ranks(); reader++) {
            int from = topology->host_of[source], to = topology->host_of[reader];
            if (from == to || !call.is_reader(reader))
                continue;
            size_t bytes = call.is_variable() ? call.offered(source, reader) : call.bytes;
            // A host's terms leave it as one sum, and a block for all its members enters it once.
            bool is_shared = !call.is_per_peer() && call.is_reader((call.root + 1) % call.ranks());
            if (!is_shared && (!call.reduces() || topology->local_of[source] == 0))
                out[from] += bytes;
            if (!call.reduces() && (!is_shared || topology->local_of[reader] == 0))
                in[to] += bytes;
            busiest = std::max({busiest, out[from], in[to]});
        }
    }
    return busiest;
}

mc_blocks equal_blocks(const Call &call, bool for_each_rank) {
    if (for_each_rank)
        return {nullptr, call.bytes * call.ranks(), call.bytes, nullptr};
    return {nullptr, call.bytes, 0, nullptr};
}

} // namespace

Placement Placement::equal(int ranks, int ranks_a_host) {
    return {std::to_string(ranks_a_host) + " a host",
            host_ids(ranks, [&](int rank) { return rank / ranks_a_host; })};
}

Placement Placement::dealt(int ranks, int hosts) {
    return {"dealt to " + std::to_string(hosts) + " hosts",
            host_ids(ranks, [&](int rank) { return rank % hosts; })};
}

Placement Placement::shuffled(int ranks, int hosts, uint64_t seed) {
    auto ids =
        host_ids(ranks, [&](int rank) { return rank < hosts ? rank : mix(seed, rank) % hosts; });
    for (int rank = 1; rank < ranks; rank++)
        std::swap(ids[rank], ids[mix(seed, rank, 1) % (rank + 1)]);
    return {"shuffled over " + std::to_string(hosts) + " hosts by seed " + std::to_string(seed),
            ids};
}

Placement Placement::with(const mc_topology &changed) const {
    Placement copy = *this;
    // The copy shares the arrays, and so keeps their owner alive.
    copy.topology_.reset(new mc_topology(changed),
                         [owner = topology_](mc_topology *own) { delete own; });
    return copy;
}

Placement Placement::forcing(const std::string &algorithm) const {
    mc_topology changed = *topology_;
    changed.algorithm = mc_algorithm_number(algorithm.c_str());
    return with(changed);
}

Placement Placement::linked_by(mc_fabric link) const {
    mc_topology changed = *topology_;
    changed.link = link;
    return with(changed);
}

bool Call::reduces() const {
    return among(kind, {MC_ALL_REDUCE, MC_REDUCE, MC_REDUCE_SCATTER, MC_REDUCE_SCATTER_V});
}

bool Call::is_per_peer() const {
    return among(kind, {MC_REDUCE_SCATTER, MC_REDUCE_SCATTER_V, MC_ALL_TO_ALL, MC_ALL_TO_ALL_V,
                        MC_SCATTER, MC_SCATTER_V});
}

bool Call::collects() const {
    return kind > MC_SCATTER_V || among(kind, {MC_ALL_GATHER, MC_ALL_GATHER_V, MC_ALL_TO_ALL,
                                               MC_ALL_TO_ALL_V, MC_GATHER, MC_GATHER_V});
}

bool Call::is_source(int rank) const {
    return rank == root || !among(kind, {MC_BROADCAST, MC_SCATTER, MC_SCATTER_V});
}

bool Call::is_reader(int rank) const {
    return rank == root || !among(kind, {MC_REDUCE, MC_GATHER, MC_GATHER_V});
}

const char *name_of(mc_kind kind) {
    static const char *const names[] = {
        "barrier",          "all_reduce",   "reduce",   "broadcast", "all_gather",
        "reduce_scatter",   "all_to_all",   "gather",   "scatter",   "all_gather_v",
        "reduce_scatter_v", "all_to_all_v", "gather_v", "scatter_v", "split",
        "window_create",    "window_free"};
    return names[kind];
}

std::string Call::describe() const {
    std::string text = std::string(name_of(kind)) + " by " + algorithm_of(*this)->name + " on " +
                       std::to_string(ranks()) + " ranks, " + placement.name() + ": " +
                       std::to_string(bytes) + " bytes, element " + std::to_string(element) +
                       ", growth " + std::to_string(growth) + ", root " + std::to_string(root) +
                       ", in place ";
    for (int rank = 0; rank < std::min(ranks(), 65); rank++)
        text += in_place(rank) ? '1' : '0';
    return text;
}

Task::Task(const Call &call, int rank) : task_{} {
    task_.topology = call.placement.topology();
    task_.kind = call.kind;
    task_.rank = rank;
    task_.root = call.root;
    task_.element = call.element;
    task_.growth = call.growth;
    task_.repeats = call.repeats;
    task_.in_place = call.in_place(rank) && call.is_source(rank) && call.is_reader(rank);
    if (!call.is_variable()) {
        task_.in = equal_blocks(call, call.is_per_peer());
        task_.out = equal_blocks(call, call.collects());
        return;
    }
    const auto &expected = call.expected ? call.expected : call.offered;
    if (call.is_source(rank) && call.is_per_peer())
        task_.in = lay_out(
            call, rank, [&](int reader) { return call.offered(rank, reader); }, in_);
    else if (call.is_source(rank))
        task_.in.extent = call.offered(rank, call.root);
    if (call.is_reader(rank) && call.collects())
        task_.out = lay_out(
            call, rank, [&](int source) { return expected(source, rank); }, out_);
    else if (call.is_reader(rank))
        task_.out.extent = expected(call.root, rank);
}

bool RoundReader::next(mc_schedule &schedule, Round &round) {
    if (!mc_schedule_next(&schedule, &round_))
        return false;
    if (round_.out_of_memory)
        throw std::bad_alloc();
    round.steps.assign(round_.steps, round_.steps + round_.step_count);
    round.spans.assign(round_.spans, round_.spans + round_.span_count);
    return true;
}

size_t RoundReader::bytes_held() const {
    return round_.step_capacity * sizeof(mc_step) + round_.span_capacity * sizeof(mc_span);
}

mc_schedule begin(const Task &task) {
    mc_schedule schedule{};
    mc_schedule_begin(&schedule, task.get());
    return schedule;
}

const mc_algorithm *algorithm_of(const Call &call) {
    return begin(Task(call, 0)).algorithm;
}

std::vector<const mc_algorithm *> algorithms_for(mc_kind kind) {
    std::vector<const mc_algorithm *> found;
    for (const mc_algorithm *const *each = mc_algorithms; *each; each++) {
        if ((*each)->kinds >> kind & 1)
            found.push_back(*each);
    }
    return found;
}

Rounds rounds_of(const Call &call, int rank) {
    Task task(call, rank);
    mc_schedule schedule = begin(task);
    RoundReader reader;
    Rounds rounds;
    for (Round round; reader.next(schedule, round);)
        rounds.push_back(round);
    return rounds;
}

Cost cost_of(const Call &call, int rank) {
    Task task(call, rank);
    mc_schedule schedule = begin(task);
    RoundReader reader;
    Cost cost;
    std::set<int> peers;
    size_t scale = std::max<size_t>(call.growth, 1);
    for (Round round; reader.next(schedule, round); cost.rounds++) {
        for (const mc_step &step : round.steps) {
            if (step.kind == MC_STEP_COPY)
                cost.bytes_copied += step.bytes;
            if (!crosses(step, rank))
                continue;
            peers.insert(step.peer);
            cost.messages += step.kind == MC_STEP_SEND;
            cost.bytes_sent += step.kind == MC_STEP_SEND ? step.bytes * scale : 0;
        }
    }
    cost.algorithm = schedule.algorithm->name;
    cost.peers = peers.size();
    cost.scratch_bytes = schedule.scratch_bytes * scale;
    cost.step_bytes = reader.bytes_held();
    return cost;
}

Traffic traffic_of(const Call &call, int stride) {
    const mc_topology *topology = call.placement.topology();
    std::vector<size_t> links(2 * static_cast<size_t>(topology->hosts));
    Traffic traffic;
    RoundReader reader;
    Round round;
    for (int rank = 0; rank < call.ranks(); rank++) {
        int host = topology->host_of[rank];
        if (host % stride && host != topology->host_of[call.root])
            continue;
        Task task(call, rank);
        mc_schedule schedule = begin(task);
        std::vector<bool> is_peer(call.ranks());
        while (reader.next(schedule, round)) {
            for (const mc_step &step : round.steps) {
                if (!crosses(step, rank) || topology->host_of[step.peer] == host)
                    continue;
                links[2 * host + (step.kind == MC_STEP_SEND)] += step.bytes;
                is_peer[step.peer] = true;
            }
        }
        traffic.most_peers =
            std::max<size_t>(traffic.most_peers, std::count(is_peer.begin(), is_peer.end(), true));
    }
    traffic.busiest_link = *std::max_element(links.begin(), links.end());
    traffic.least_possible = least_on_busiest_link(call);
    return traffic;
}

} // namespace schedule
