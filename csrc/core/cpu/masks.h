// Turning a mask into an index.
#pragma once

#include "core/cpu/machine.h"
#include "core/strided.h"

namespace pypto::core {

struct Mask {
  const uint8_t* data;
  Strided shape;
};

int64_t count_mask(const Mask& mask, const Machine& machine);

// The offsets of the mask's `count` true entries, as integers of `type`, where its dimensions have
// the given strides, in multiples of `unit`. One list serves a mask of any rank, where nonzero()
// would make one for each dimension.
Runtime::Buffer mask_offsets(const Mask& mask, int64_t count, Sizes input_strides, int64_t unit,
                             Number type, const Machine& machine);

// Stores the value at each true entry, a line at a time. The mask's and input's last strides are 1.
void fill_lines(const Mask& mask, char* input, Sizes input_strides, const char* value,
                int64_t element_bytes, int64_t threads, const Machine& machine);

}  // namespace pypto::core
