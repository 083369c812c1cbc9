// One entry of a bucket's list: a place in 32 bits, and then either the row that goes there (it is
// "carried") or that row's position.
#pragma once

#include <cstdint>

namespace pypto::core {

inline constexpr int64_t kPlaceBytes = sizeof(int32_t);

// `carried_bytes` is 0 where the record holds a position. A short row is padded to keep the places
// aligned.
constexpr int64_t record_bytes(int64_t carried_bytes) {
  return kPlaceBytes + (carried_bytes > kPlaceBytes ? carried_bytes : kPlaceBytes);
}

}  // namespace pypto::core
