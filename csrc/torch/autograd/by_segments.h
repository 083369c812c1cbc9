// The gradients of an extreme or a product, by the CPU's kernel.
#pragma once

#include <array>

#include "autograd/flat.h"

namespace pypto::autograd {

// Those of input, values and the scale, in the flat form. Nothing for a call that the kernel does
// not take. With `self_is_spare`, input is a copy of `grad` but for the selected places, and may
// become its own gradient.
std::optional<std::array<Tensor, 3>> gradients_by_segments(const Tensor& grad,
                                                           const Arguments& arguments,
                                                           const FlatCall& call, bool self_is_spare,
                                                           std::array<bool, 3> wanted);

}  // namespace pypto::autograd
