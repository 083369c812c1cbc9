#pragma once

#include "ops.h"

namespace pypto {

// table[index], for a vector that has been checked. With Outside::Skip, an entry of -1 gives zeros.
// It has derivatives, and can be traced.
Tensor gather(const Tensor& table, const Tensor& index, core::Outside outside);

}  // namespace pypto
