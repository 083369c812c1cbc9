// Work on pairs of rows from two tables, which the gradients of gathered values need. The tables
// are on the CPU, of one plain float and of one shape beyond their first dimension.
#pragma once

#include "ops.h"

namespace pypto::cpu {

// table[index], which is never made. The index is 1-D.
struct Gathered {
  Tensor table;
  Tensor index;
  core::Outside outside;
};

// For each position, the dot product of each span of the two rows. A span is all the dimensions
// from `dim` on. The result has the dimensions before that.
Tensor row_dots(const Gathered& one, const Gathered& other, int64_t dim);

//   sums[keys.index] += (keys == value_keys) * values[value_keys.index]
//
// `sums` is contiguous and has the shape of its keys, as `values` has. If that is undefined, the
// ties are counted.
void add_ties_(const Tensor& sums, const Gathered& keys, const Tensor& values,
               const Gathered& value_keys);

}  // namespace pypto::cpu
