// Whether a row is in cache, which only the clock can tell. The answer never affects a result.
#pragma once

#include <time.h>

#include "core/arithmetic.h"
#include "core/floats.h"

namespace pypto::core {
namespace {

// A read from the last-level cache takes under this, and one from memory more.
constexpr int64_t kMissNanoseconds = 50;

// Earlier reads finish before the clock is read.
PYPTO_INLINE int64_t nanoseconds() {
  timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return int64_t{now.tv_sec} * 1'000'000'000 + now.tv_nsec;
}

// Times a read of the row's middle. Its start is read first, to leave the TLB's miss out of that.
PYPTO_INLINE bool is_cold(const volatile char* row, int64_t bytes) {
  [[maybe_unused]] char byte = row[0];
  const int64_t first = nanoseconds(), before = nanoseconds();
  byte = row[bytes < 4 * kKiB ? bytes / 2 : 2 * kKiB];
  const int64_t after = nanoseconds(), of_the_clock = before - first;
  return after - before - of_the_clock > kMissNanoseconds;
}

}  // namespace
}  // namespace pypto::core
