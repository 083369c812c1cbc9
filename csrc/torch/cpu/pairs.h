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

}  // namespace pypto::cpu
