// Runs a *_perf binary, and reads its table as a script would.
#pragma once

#include "runner/command.h"

#include <iterator>
#include <sstream>

inline Words words_of(const std::string &text) {
    std::istringstream stream(text);
    return {std::istream_iterator<std::string>(stream), {}};
}

enum Column {
    size_column,
    count_column,
    type_column,
    op_column,
    root_column,
    time_column,
    algbw_column,
    busbw_column,
    wrong_column,
    in_place_time_column,
    in_place_algbw_column,
    in_place_busbw_column,
    in_place_wrong_column,
    column_count
};

struct Report : Outcome {
    std::vector<Words> rows;

    explicit Report(const Outcome &outcome) : Outcome(outcome) {
        std::istringstream lines(out);
        for (std::string line; std::getline(lines, line);)
            if (line[0] != '#')
                rows.push_back(words_of(line));
    }

    Words column(Column which) const {
        Words cells;
        for (const Words &row : rows)
            cells.push_back(row.at(which));
        return cells;
    }
};

// `prefix` goes before the binary: a launcher, or env.
inline Report benchmark(const std::string &name, const std::string &flags, Words prefix = {}) {
    prefix.push_back(BIN_PATH "/" + name + "_perf");
    for (const std::string &word : words_of(flags))
        prefix.push_back(word);
    return Report(run(prefix));
}

inline Words launched(int processes, Words prefix = {}) {
    prefix.insert(prefix.begin(), {BIN_PATH "/meshcomms-run", "-n", std::to_string(processes)});
    return prefix;
}

inline Words with_fault(const std::string &fault) {
    return {"/usr/bin/env", "LD_PRELOAD=" FAULTS_PATH, "PERF_TEST_FAULT=" + fault};
}
