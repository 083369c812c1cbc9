#pragma once

#include "core/cpu/job.h"

namespace pypto::core {

// Note [Widened tables]
//
// For accumulate_dtype on narrow rows, finding a place's slot would cost far more than its sum. So
// where the table is not much larger than the call, all of it is widened:
//
//   sums = float32(input); before = round(sums)
//   write every position into sums, and give up at a bad index
//   store the elements in which round(sums) differs from before
//
// As for Undo, there is no pass that checks, and no store to a place that is not selected.
bool with_widened_table(const Job& job);

}  // namespace pypto::core
