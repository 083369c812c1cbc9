#pragma once

#include <typeinfo>

#include "ops.h"

namespace pypto::autograd {

// The class of the node that both operators leave in a tensor's history.
PYPTO_API const std::type_info& node_type();

}  // namespace pypto::autograd
