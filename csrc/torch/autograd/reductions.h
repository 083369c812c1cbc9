// Derivatives of the updates that need their operands: the extremes, the product, and any whose
// values are gathered or scaled.
#pragma once

#include <array>

#include "ops.h"

namespace pypto::autograd {

// For a mean: the gradient of the sums that it divided.
Tensor divided_by_counts(const Tensor& grad, const Indices& indices, const core::Update& update);

// Those of input, values and values_scale; undefined where not wanted. Of an operand that none of
// them depends on, only the shape matters. See gradients_by_segments for `self_is_spare`.
std::array<Tensor, 3> operand_gradients(const Tensor& grad, const Arguments& arguments,
                                        bool self_is_spare, std::array<bool, 3> wanted);

// For an update that is not linear. Each tangent has its operand's shape; the last may be
// undefined.
Tensor reduction_tangent(const Arguments& primals, const Tensor& of_self, const Tensor& of_values,
                         const Tensor& of_scale);

}  // namespace pypto::autograd
