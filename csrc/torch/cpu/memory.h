// Large blocks are fresh memory, and faulting it in 4 KiB at a time can cost more than using it.
#pragma once

#include <ATen/EmptyTensor.h>
#include <sys/mman.h>

#include "core/arithmetic.h"
#include "ops.h"

namespace pypto::cpu {

inline constexpr int64_t kHugePage = 2 * core::kMiB;
// A block of this size holds a whole huge page wherever it starts.
inline constexpr int64_t kLargeBytes = 2 * kHugePage;

inline void ask_for_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] int64_t bytes) {
#ifdef MADV_HUGEPAGE
  if (bytes < kLargeBytes) return;
  const int64_t head = -reinterpret_cast<uintptr_t>(data) % kHugePage;
  madvise(static_cast<char*>(data) + head, (bytes - head) / kHugePage * kHugePage, MADV_HUGEPAGE);
#endif
}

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
  return on_huge_pages(at::detail::empty_cpu(sizes, dtype));
}

}  // namespace pypto::cpu
