// Derivatives of the mean, the extremes and the product. They are written with differentiable
// operators, and so have derivatives themselves.
#pragma once

#include "ops.h"

namespace pypto::autograd {

// A linear update's tangent is the same update of the tangents, and its gradient needs no operand.
inline bool is_linear(const core::Update& update) {
  return update.overwrites() || update.combine == core::Combine::Sum || update.averages();
}

// For a mean: the gradient of the sums that it divided.
Tensor divided_by_counts(const Tensor& grad, const Indices& indices, const core::Update& update);

// For an update that is not linear. Without include_self, only the shape of `self` matters.
std::tuple<Tensor, Tensor> reduction_gradients(const Tensor& grad, const Arguments& arguments);
Tensor reduction_tangent(const Arguments& primals, const Tensor& of_self, const Tensor& of_values);

}  // namespace pypto::autograd
