// The gradient of a scale that a run of each row shares.
#pragma once

#include "autograd/flat.h"

namespace pypto::autograd {

// For each position, the sum of one[places] * other[rows] over the dimensions in which `scale` has
// size 1. It can be differentiated in reverse mode. Undefined if the kernel cannot take the call.
Tensor dots_like(const Tensor& scale, const Tensor& one, const Places& places, const Tensor& other,
                 const Places& rows);

}  // namespace pypto::autograd
