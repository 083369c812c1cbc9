// The form of call that the NPU's kernels take.
#pragma once

#include "check/call.h"

namespace pypto::npu {

PYPTO_API bool takes_dtype(at::ScalarType dtype, const core::Update& update);

// Refuses the reductions that an NPU lacks, and the dtypes that it cannot move or add.
void check_dtypes(const Arguments& arguments);

// values, or a dense copy in the selection's shape if its rows are not contiguous blocks at one
// distance from each other. With `shape_only` the copy is a meta tensor.
Tensor movable_values(const Tensor& values, const Selection<int64_t>& selection, bool shape_only);

}  // namespace pypto::npu
