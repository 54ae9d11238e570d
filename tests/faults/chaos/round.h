// Runs one round, and says how it went.
#pragma once

#include "plan.h"
#include "tally.h"

namespace mctest::chaos {

// Holds no pointer, so that it can come back through shared memory.
struct Verdict {
    Record record;
    int reruns; // after a stall
    bool is_skipped;
    char complaints[6000];
};

// The calling process is used up: it may start no other round.
void run_round(const Plan &plan, Verdict &verdict);

} // namespace mctest::chaos
