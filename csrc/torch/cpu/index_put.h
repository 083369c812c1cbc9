#pragma once

#include "check/call.h"
#include "core/cpu/machine.h"
#include "lower/problem.h"

namespace pypto::cpu {

int64_t count_mask(const Tensor& mask);

// Plans and runs a checked call. Returns false, with input as it was, if an index is bad.
bool run(const Arguments& arguments, Selection<int64_t>& selection);

// The problem as a run would plan it, having looked at the indices if they have data here.
core::Problem look_at_indices(const Arguments& arguments, Selection<int64_t> selection,
                              const Description& description, const core::Machine& machine);

}  // namespace pypto::cpu
