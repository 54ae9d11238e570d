#include "scaling.hpp"

#include <algorithm>
#include <cstdio>

namespace schedule {

namespace {

using Cells = std::vector<std::string>;

std::string row(const Cells &cells) {
    std::string text = "|";
    for (const std::string &cell : cells)
        text += " " + cell + " |";
    return text + "\n";
}

std::string heading(const Cells &cells) {
    return row(cells) + row(Cells(cells.size(), "---"));
}

std::string size_text(size_t bytes) {
    static const char *const units[] = {"B", "KiB", "MiB", "GiB"};
    size_t unit = 0;
    auto value = static_cast<double>(bytes);
    for (; value >= 1024 && unit + 1 < std::size(units); unit++)
        value /= 1024;
    char text[32];
    std::snprintf(text, sizeof text, value >= 1000 ? "%.0f %s" : "%.3g %s", value, units[unit]);
    return text;
}

// The algorithms from 64 bytes to 1 GiB in the larger buffer, each with the size where it starts.
std::string choices_text(const Placement &placement, mc_kind kind) {
    std::string text, last;
    for (size_t bytes = 64; bytes <= 1024 * MC_MIB; bytes *= 2) {
        Call call{placement, kind, bytes};
        if (call.is_per_peer() || call.collects())
            call.bytes = mc_round_up(bytes / placement->size, call.element);
        std::string name = algorithm_of(call)->name;
        if (name != last)
            text += last.empty() ? name : ", " + name + " from " + size_text(bytes);
        last = name;
    }
    return text;
}

std::string choice_table() {
    std::string table =
        heading({"collective", "4 hosts of 1 rank", "6 hosts of 2", "125 hosts of 8"});
    for (int kind = MC_ALL_REDUCE; kind <= MC_SCATTER; kind++) {
        Cells cells = {name_of(mc_kind(kind))};
        for (auto [hosts, members] : {std::pair{4, 1}, {6, 2}, {125, 8}})
            cells.push_back(
                choices_text(Placement::equal(hosts * members, members), mc_kind(kind)));
        table += row(cells);
    }
    return table;
}

struct Workload {
    mc_kind kind;
    size_t bytes;
    bool in_all; // the size of all blocks together, not of each
};

std::string cost_table(const std::vector<Workload> &workloads) {
    std::vector<Placement> placements;
    for (int ranks : {8, 512, 16384})
        placements.push_back(Placement::equal(ranks, std::min(ranks / 2, 8)));
    std::string table = heading({"collective", "ranks", "algorithm", "rounds", "messages", "sent",
                                 "connections", "scratch", "steps"});
    for (const Workload &workload : workloads) {
        std::string name = name_of(workload.kind);
        for (const Placement &placement : placements) {
            size_t block = workload.bytes / (workload.in_all ? placement->size : 1);
            Cost cost = cost_of({placement, workload.kind, block}, 0);
            table += row({name, std::to_string(placement->size), cost.algorithm,
                          std::to_string(cost.rounds), std::to_string(cost.messages),
                          size_text(cost.bytes_sent), std::to_string(cost.peers),
                          size_text(cost.scratch_bytes), size_text(cost.step_bytes)});
            name.clear();
        }
    }
    return table;
}

} // namespace

std::vector<std::string> scaling_tables() {
    std::vector<Workload> small, large;
    for (mc_kind kind : {MC_ALL_REDUCE, MC_BROADCAST, MC_ALL_GATHER, MC_REDUCE_SCATTER,
                         MC_ALL_TO_ALL, MC_SCATTER}) {
        small.push_back({kind, 8, false});
        large.push_back({kind, 256 * MC_MIB, kind != MC_ALL_REDUCE && kind != MC_BROADCAST});
    }
    return {choice_table(), cost_table(small), cost_table(large)};
}

} // namespace schedule
