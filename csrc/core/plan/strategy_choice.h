#pragma once

#include "core/plan/load.h"

namespace pypto::core {

// Sets the strategy and what goes with it, and lowers `threads` to what that strategy can use.
void choose_strategy(const Problem& problem, const Load& load, const Target& target,
                     CpuSchedule& schedule);

}  // namespace pypto::core
