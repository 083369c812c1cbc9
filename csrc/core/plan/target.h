// The machines that a plan can be made for.
#pragma once

#include <cstdint>
#include <string_view>

#include "core/plan/thresholds.h"

namespace pypto::core {

struct Target {
  std::string_view name;
  bool npu;
  int64_t cores;
  // An NPU core's unified buffer, or the cache that a CPU core has to itself.
  int64_t buffer_bytes;
  // The unit in which that buffer is handled.
  int64_t alignment;
  Thresholds thresholds = {};
};

inline constexpr int64_t kMaxCores = 4096;

constexpr Target cpu_target(int64_t threads) {
  return {.name = "cpu",
          .npu = false,
          .cores = std::min(threads, kMaxCores),
          .buffer_bytes = kMiB,
          .alignment = kLine};
}

// The sizes of a core's own cache, and of the last one that it shares.
struct Caches {
  int64_t own = kMiB;
  int64_t shared = 32 * kMiB;
};

// The usual target, with the numbers that follow from these.
Target fitted_to(const Caches& caches);

// `cores` replaces the family's usual count unless it is 0.
Target find_target(std::string_view name, int64_t cores = 0);

// What strict mode holds a tile to where no NPU is named.
Target smallest_npu();

}  // namespace pypto::core
