// What the indices look like. See Note [Planning a call].
#pragma once

#include <vector>

#include "core/cpu/job.h"

namespace pypto::core {

// A guess, from a few windows of positions spread over the call.
Sample sample_indices(const Job& job);

// Reads every index, and cuts the positions into a list of stretches for each thread. Empty if an
// index is bad.
std::vector<Stretches> survey(const Job& job, const Survey& how);

// Whether no place is in the stretches of two threads.
bool lie_apart(std::span<const Stretches> shares);

}  // namespace pypto::core
