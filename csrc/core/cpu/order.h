// What the indices look like. See Note [Planning a call].
#pragma once

#include "core/cpu/job.h"

namespace pypto::core {

// A guess at the indices, from a few windows of positions spread over the call. Only `lines_apart`
// is checked in full.
Sample sample_indices(const Job& job);

}  // namespace pypto::core
