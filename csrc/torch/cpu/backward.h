// The gradient of the values of a put, on the CPU.
#pragma once

#include "check/call.h"

namespace pypto::cpu {

// The kernel behind pypto::gather.
Tensor gather(const Tensor& table, const Tensor& index, core::Outside outside);

// grad[indices], with zeros where a position is skipped or overwritten, summed to `shape`. That has
// no more dimensions than the selection, which is not empty.
Tensor values_gradient(const Tensor& grad, const Indices& indices,
                       const Selection<int64_t>& selection, c10::IntArrayRef shape);

}  // namespace pypto::cpu
