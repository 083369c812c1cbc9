#pragma once

#include "ops.h"

namespace pypto {

// Makes the call with PyTorch's operators, for a device that has no kernel here.
void index_put_foreign_(const Arguments& arguments);

}  // namespace pypto
