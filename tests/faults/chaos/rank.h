// One process's part in a round, from joining the job to checking that nothing is left of it.
#pragma once

#include "injector.h"

namespace mctest::chaos {

void run_rank(const Rank &self, const Plan &plan, SharedState &shared, const Cable *cable);

} // namespace mctest::chaos
