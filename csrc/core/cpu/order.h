// Finding out whether the indices arrive in order. See Note [Looking at the indices].
#pragma once

#include <vector>

#include "core/cpu/job.h"

namespace pypto::core {

// A guess, from a few positions.
Order sample_order(const Job& job);

// Cuts the positions into one range for each thread such that no two select the same place, as
// sorted indices allow. Empty if these do not, or if an index is bad.
std::vector<Range> disjoint_ranges(const Job& job);

}  // namespace pypto::core
