#pragma once

#include "core/floats.h"

namespace pypto::core {

// The address may lie outside any allocation, so it is never formed as a pointer into one.
PYPTO_INLINE const char* beyond(const char* base, uint64_t offset) {
  return reinterpret_cast<const char*>(reinterpret_cast<uintptr_t>(base) + offset);
}

template <int Locality = 3>
PYPTO_INLINE void prefetch(const char* base, uint64_t offset) {
  __builtin_prefetch(beyond(base, offset), 0, Locality);
}

}  // namespace pypto::core
