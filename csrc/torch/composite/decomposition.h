// Note [The decomposition]
//
// Any call, written with ATen's core operators alone: for programs that will never load this
// library, and for devices with no kernel here. It is one plain index_put of rows that are worked
// out beforehand, and makes nothing of the table's size:
//
//   last[p] = the last position that selects p's place, found by a sort
//   rows    = values, or for a reduction the old rows with every value reduced into row last[p]
//   table[places[p]] = rows[last[p]]
//
// All positions of a place write the same row, so it does not matter which of them wins. A skipped
// position repeats the first one that is not, so no size depends on the data and nothing is read
// back. If all are skipped, they write the first place's old row. A plain sum needs no sort, and
// adds its rows to the table itself.
#pragma once

#include "check/call.h"

namespace pypto {

// PyTorch's operator takes no uint16, uint32 or uint64, and wrapping sums do not mind the sign.
at::ScalarType signed_dtype(at::ScalarType dtype);

// For a checked call.
void decomposed_(const Arguments& arguments, const Arrangement& arrangement);

// With the arguments of _index_put_backward.
Tensor decomposed_backward(const Tensor& grad, const Indices& indices,
                           c10::SymIntArrayRef values_shape, bool accumulate, bool skip,
                           bool unique);

}  // namespace pypto
