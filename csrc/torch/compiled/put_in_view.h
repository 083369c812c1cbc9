#pragma once

#include "ops.h"

namespace pypto {

// A copy of `base` after the call, whose input is a view of it. The sizes may be symbolic.
Tensor put_in_view(const Tensor& base, const Arguments& arguments);

}  // namespace pypto
