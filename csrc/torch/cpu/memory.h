// Large blocks are fresh memory, and faulting it in 4 KiB at a time can cost more than using it.
#pragma once

#include "core/cpu/system.h"
#include "ops.h"
#include "private_names.h"

namespace pypto::cpu {

// A block of this size holds a whole huge page wherever it starts.
inline constexpr int64_t kLargeBytes = 2 * core::kHugePage;

// Does nothing for a smaller one.
void ask_for_huge_pages(void* data, int64_t bytes);

// Asking to write gives a lazy clone its own memory, which only what is written needs.
inline char* memory_of(const Tensor& tensor, bool written) {
  return static_cast<char*>(written ? tensor.mutable_data_ptr()
                                    : const_cast<void*>(tensor.const_data_ptr()));
}

inline bool is_large(const Tensor& tensor) {
  return tensor.numel() >= kLargeBytes / tensor.element_size();
}

// For a dense tensor that nothing has written yet.
inline Tensor on_huge_pages(Tensor fresh) {
  ask_for_huge_pages(fresh.mutable_data_ptr(), fresh.nbytes());
  return fresh;
}

// Contiguous and uninitialised.
inline Tensor new_result(c10::IntArrayRef sizes, at::ScalarType dtype) {
  return on_huge_pages(unstable::empty_cpu(sizes, dtype));
}

}  // namespace pypto::cpu
