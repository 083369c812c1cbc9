#pragma once

#include "core/arithmetic.h"
#include "core/problem.h"

namespace pypto::core {

// A tensor's shape, and its strides in elements.
struct Strided {
  Sizes sizes;
  Sizes strides;

  // The stride along dimension `dim` once the tensor is broadcast to `rank` dimensions.
  int64_t broadcast_stride(int64_t rank, int64_t dim) const {
    const int64_t own = dim - rank + std::ssize(sizes);
    return own < 0 || sizes[own] == 1 ? 0 : strides[own];
  }

  int64_t count() const {
    int64_t entries = 1;
    for (const int64_t size : sizes) entries = times(entries, size);
    return entries;
  }
};

}  // namespace pypto::core
