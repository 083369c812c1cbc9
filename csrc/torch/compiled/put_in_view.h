#pragma once

#include "ops.h"

namespace pypto {

// A copy of `base` after the call, whose input is a view of it. The sizes may be symbolic.
Tensor put_in_view(const Tensor& base, const Arguments& arguments);

// index_put_ as compiled code needs it. An index that does not wrap refuses negative entries, and
// needs the CPU.
void put_for_compiler_(const Arguments& arguments, bool wraps, bool values_wrap);

}  // namespace pypto
