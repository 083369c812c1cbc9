// The way past the planner for a call of a few contiguous rows. See core/cpu/few_rows.h.
#pragma once

#include "ops.h"

namespace pypto::cpu {

// The entries of an integer index, one for each position.
struct IndexLine {
  const Tensor* tensor;
  int64_t stride;
};

// Runs a checked call whose indices are for the dimensions from `dim` on, and whose selection has
// this shape. The operands and the result are as for run_prepared. Nothing if it needs a plan.
std::optional<bool> try_few_rows(const Tensor& table, int64_t dim, c10::ArrayRef<IndexLine> indices,
                                 const Tensor& values, c10::IntArrayRef shape,
                                 const Options& options);

}  // namespace pypto::cpu
