#pragma once

#include "core/floats.h"

namespace pypto::core {

// The address may lie outside any allocation, so it is never formed as a pointer into one.
PYPTO_INLINE const char* beyond(const char* base, uint64_t offset) {
  return reinterpret_cast<const char*>(reinterpret_cast<uintptr_t>(base) + offset);
}

// Into L2, which can wait for more lines at once than L1. On Zen 4 that fetches rows from memory
// half as fast again.
PYPTO_INLINE void prefetch(const char* base, uint64_t offset) {
  __builtin_prefetch(beyond(base, offset), /*write=*/0, /*locality=*/2);
}

// For a line that may be in L2 already.
PYPTO_INLINE void prefetch_into_l1(const char* base, uint64_t offset) {
  __builtin_prefetch(beyond(base, offset), /*write=*/0, /*locality=*/3);
}

}  // namespace pypto::core
