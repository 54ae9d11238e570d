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

std::string condition_text(mc_condition condition) {
    switch (condition) {
    case MC_TWO_RANKS:
        return "2 ranks, no wire type";
    case MC_TWO_CORNERS:
        return "2 or 3 hosts";
    case MC_FEW_LONE_RANKS:
        return "up to " + std::to_string(MC_BATCH) + " ranks, one a host";
    case MC_MANY_SMALL_PEERS:
        return "over " + std::to_string(MC_BATCH) + " remote peers, buffer up to " +
               size_text(MC_MAX_SCRATCH / 2);
    case MC_ALWAYS:
        break;
    }
    return "any";
}

std::string choice_table() {
    std::string table = heading({"collectives", "job", "size up to", "algorithm", "rails"});
    for (size_t index = 0; index < mc_choice_count; index++) {
        const mc_choice &choice = mc_choices[index];
        std::string kinds;
        for (int kind = MC_BARRIER; kind <= MC_SCATTER_V; kind++) {
            if (choice.kinds >> kind & 1)
                kinds += (kinds.empty() ? "" : ", ") + std::string(name_of(mc_kind(kind)));
        }
        const mc_algorithm *algorithm = choice.algorithm;
        bool has_rails =
            algorithm == &mc_tree || algorithm == &mc_halving || algorithm == &mc_packed;
        table += row({kinds, condition_text(choice.condition),
                      choice.most_bytes == SIZE_MAX ? "any" : size_text(choice.most_bytes),
                      algorithm->name,
                      !has_rails         ? "-"
                      : choice.all_rails ? "all"
                                         : "one"});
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
