// Turning a mask into an index.
#pragma once

#include "check/call.h"
#include "core/cpu/job.h"

namespace pypto::cpu {

using namespace core;

int64_t count_mask(const Tensor& mask);

// The offset in `input` of each true entry, in multiples of `unit` elements, as integers of
// `index_bytes` bytes. One list serves a mask of any rank, where nonzero() would make one for each
// dimension.
Runtime::Buffer mask_offsets(const Tensor& input, const Index& mask, int64_t unit,
                             int64_t index_bytes);

}  // namespace pypto::cpu
