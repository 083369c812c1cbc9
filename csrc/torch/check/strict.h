// PyPTO's contract, as far as it needs no data.
#pragma once

#include "check/call.h"

namespace pypto {

// The rules on dtypes and shapes.
template <class Int>
void check_contract(const Arguments& arguments);

// Under `strict`, holds a given tile to the smallest unified buffer of the NPU targets. A plan for
// an NPU holds it to that NPU's own instead.
template <class Int>
void check_strict_tile(const Arguments& arguments, const Selection<Int>& selection);

}  // namespace pypto
