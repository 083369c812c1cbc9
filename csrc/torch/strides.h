// What a tensor's strides say of its memory.
#pragma once

#include "check/sizes.h"
#include "core/strided.h"

namespace pypto {

inline core::Strided strided(const at::Tensor& tensor) {
  const auto sizes = tensor.sizes(), strides = tensor.strides();
  return {.sizes = {sizes.data(), sizes.size()}, .strides = {strides.data(), strides.size()}};
}

// The tensor without the repetitions that expand() made.
inline at::Tensor unexpanded(at::Tensor tensor) {
  for (int64_t dim = 0; dim < tensor.dim(); ++dim) {
    if (tensor.stride(dim) == 0 && tensor.size(dim) > 1) tensor = tensor.narrow(dim, 0, 1);
  }
  return tensor;
}

// False proves that no two elements share an address. PyTorch holds a tensor's reach below 2^63.
template <class Int>
bool may_overlap_itself(c10::ArrayRef<Int> sizes, c10::ArrayRef<Int> strides) {
  c10::SmallVector<size_t, 6> dims;
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    if (!known(sizes[dim]) || !known(strides[dim])) return true;
    if (sizes[dim] > 1) dims.push_back(dim);
  }
  std::sort(dims.begin(), dims.end(), [&](size_t a, size_t b) { return strides[a] < strides[b]; });
  Int reach = 0;
  for (const size_t dim : dims) {
    if (strides[dim] <= reach) return true;
    reach += strides[dim] * (sizes[dim] - 1);
  }
  return false;
}

}  // namespace pypto
