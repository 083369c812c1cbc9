// Which of PyTorch's own calls we take over. The drop-in and the compile backend both ask here.
#pragma once

#include "ops.h"

namespace pypto::drop_in {

enum Verdict {
  kServed,
  kMaskedFill,
  kByteMask,
  kScalarMask,
  kExpanded,
  kDtype,
  kRefused,
  kNoKernel,
  kCapturing,
  // The rest are not given for index_put.
  kEmpty,
  kOverlap,
  kByElement,
  kSlower,
  kVerdicts
};

inline constexpr const char* kVerdictNames[kVerdicts] = {"served",
                                                         "masked fill",
                                                         "uint8 mask",
                                                         "zero-dimensional mask",
                                                         "expanded input",
                                                         "unsupported dtype",
                                                         "invalid arguments",
                                                         "no kernel for the device",
                                                         "graph capture",
                                                         "empty or zero-dimensional",
                                                         "overlapping operands",
                                                         "index differs by element",
                                                         "PyTorch is faster"};

// What PyTorch reads differently, or does as well as we would, stays with PyTorch. `fills` says
// that the call overwrites with a single value.
inline Verdict judge_indices(const Indices& indices, bool fills) {
  int64_t tensors = 0;
  int64_t masks = 0;
  for (size_t i = 0; i < indices.size(); ++i) {
    const Tensor& index = index_at(indices, i);
    if (!index.defined()) continue;
    const at::ScalarType dtype = index.scalar_type();
    if (dtype == at::kByte) return kByteMask;
    if (dtype != at::kLong && dtype != at::kInt && dtype != at::kBool) return kDtype;
    if (dtype == at::kBool && index.dim() == 0) return kScalarMask;
    ++tensors;
    masks += dtype == at::kBool;
  }
  return fills && tensors == 1 && masks == 1 ? kMaskedFill : kServed;
}

}  // namespace pypto::drop_in
