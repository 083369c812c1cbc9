// The form of call that the NPU's kernels take.
#pragma once

#include "check/call.h"
#include "core/plan/target.h"

namespace pypto::npu {

// With the thresholds that a test may have set.
core::Target find_target(std::string_view name, int64_t cores);

bool takes_dtype(at::ScalarType dtype, const Options& options);

// Refuses the dtypes that an NPU cannot move or compute with.
void check_dtypes(const Arguments& arguments);

// A masked fill is not counted: each entry of its mask is a position, which is skipped if false.
bool is_fill(const Arguments& arguments);

// Masks hold no bad index, so a call with nothing else need not wait for a verdict.
void skip_needless_check(Selection<int64_t>& selection);

// The same memory, read without a conjugate or negative view's flips.
Tensor unflagged(const Tensor& tensor);

// A view of `tensor` with the flips of `like` added. Storing it in unflagged(like) is storing
// `tensor` in `like`, which torch_npu's copy_ gets wrong.
Tensor flipped_like(const Tensor& tensor, const Tensor& like);

// A clone with the strides that the meta kernel gives. torch_npu's own may be contiguous.
Tensor clone_alike(const Tensor& tensor);

}  // namespace pypto::npu
