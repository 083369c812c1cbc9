#pragma once

#include "check/call.h"
#include "core/plan/target.h"

namespace pypto::npu {

// The NPU that holds this tensor, or nothing if our kernel cannot run there: another vendor's
// device, or an Ascend card without Triton-Ascend.
PYPTO_API std::optional<core::Target> target_of(const Tensor& tensor);

// Plans and launches a checked call. Returns false, with input as it was, if an index is bad.
PYPTO_API bool run(const Arguments& arguments, Selection<int64_t>& selection,
                   const core::Target& target);

}  // namespace pypto::npu
