#include "core/plan/target.h"

#include <string>

#include "core/problem.h"

namespace pypto::core {
namespace {

constexpr Target npu(std::string_view name, int64_t cores, int64_t buffer_bytes) {
  return {.name = name, .npu = true, .cores = cores, .buffer_bytes = buffer_bytes, .alignment = 32};
}

constexpr Target kNpus[] = {
    npu("a2", 48, 196608),
    npu("a3", 48, 196608),
    npu("950pr", 64, 253952),
    npu("950dt", 64, 253952),
};

}  // namespace

Target fitted_to(const Caches& caches) {
  Target target = cpu_target(1);
  target.buffer_bytes = std::clamp(caches.own, 256 * kKiB, 2 * kMiB);
  // A core with a small L2 keeps fewer misses in flight: Zen 3 loses a tenth by the usual distance.
  if (target.buffer_bytes < kMiB) target.thresholds.ahead_bytes /= 2;
  // With an L2 of this size, one stream that is prefetched into it takes all that memory gives a
  // core (Zen 4). Those with a smaller or a larger one gain from several (Zen 3, Sapphire Rapids).
  if (caches.own == kMiB) target.thresholds.min_cost_in_turns = kHuge;
  // A larger one is shared among so many cores that no call has it to itself.
  const int64_t shared = std::clamp(caches.shared, 2 * target.buffer_bytes, 64 * kMiB);
  target.thresholds.cold_table_bytes = shared / 2;
  return target;
}

Target find_target(std::string_view name, int64_t cores) {
  if (cores < 0 || cores > kMaxCores) {
    throw Refusal("cores is " + std::to_string(cores) + "; expected 1 to " +
                  std::to_string(kMaxCores));
  }
  if (name == "cpu") return cpu_target(std::max<int64_t>(cores, 1));
  std::string known = "cpu";
  for (Target target : kNpus) {
    if (target.name == name) {
      if (cores != 0) target.cores = cores;
      return target;
    }
    known.append(", ").append(target.name);
  }
  throw Refusal("target is '" + std::string(name) + "'; expected one of " + known);
}

Target smallest_npu() {
  return *std::min_element(std::begin(kNpus), std::end(kNpus),
                           [](auto& a, auto& b) { return a.buffer_bytes < b.buffer_bytes; });
}

}  // namespace pypto::core
