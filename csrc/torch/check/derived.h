// The checks on values_index and values_scale.
#pragma once

#include "check/call.h"

namespace pypto {

// Checks both against the selection, and enters them there.
template <class Int>
void check_derivation(const Arguments& arguments, Selection<Int>& selection);

// The shape of values once it is gathered along `dim`.
template <class Int>
c10::SmallVector<Int, 6> gathered_shape(const Arguments& a, int64_t dim) {
  const auto sizes = sizes_of<Int>(a.values);
  c10::SmallVector<Int, 6> shape(sizes.begin(), sizes.end());
  const Tensor* const index = a.options.values_index;
  if (index && index->dim() == 1 && dim < a.values.dim()) shape[dim] = sizes_of<Int>(*index)[0];
  return shape;
}

}  // namespace pypto
