// Forward mode. For a linear update, the tangent is the same call on the tangents.
#pragma once

#include <functional>

#include "ops.h"

namespace pypto::autograd {

Tensor tangent_of_result(const Arguments& arguments);

// For a call in place. This reads the operands and raises what the tangents would, so it comes
// before input is written. What it returns writes input's tangent afterwards.
std::function<void()> prepare_tangent_update(const Arguments& arguments);

}  // namespace pypto::autograd
