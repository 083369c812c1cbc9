#pragma once

#include "ops.h"

namespace pypto {

// Hands the call to PyTorch's operator, for a device that has no kernel here.
void index_put_foreign_(const Arguments& arguments);

}  // namespace pypto
