// One call as the CPU strategies see it: pointers, a schedule and a runtime, with no tensors.
#pragma once

#include <functional>
#include <memory>

#include "core/cpu/census.h"
#include "core/kernels/kernels.h"
#include "core/plan/cpu_schedule.h"

namespace pypto::core {

// Threads and memory: PyTorch's in the operator, and plain ones in the C++ tests.
class Runtime {
 public:
  using Buffer = std::shared_ptr<char[]>;
  virtual ~Runtime() = default;
  // Runs task(0) to task(count - 1), in any order or all at once, and rethrows what they throw.
  virtual void parallel(int64_t count, const std::function<void(int64_t)>& task) = 0;
  // Uninitialised, and aligned to a cache line.
  virtual Buffer allocate(int64_t bytes) = 0;
};

// An index tensor. `run.stride` counts Layout::unit; `run.step` is that of the last dimension.
struct IndexOperand {
  IndexRun run;
  // In bytes, for each position dimension.
  const int64_t* steps;
};

struct Job {
  const Problem& problem;
  const CpuSchedule& schedule;
  const Thresholds& thresholds;
  const Kernels& kernels;
  Runtime& runtime;

  char* input;
  const char* values;
  std::span<const IndexOperand> indices;
  // The dimensions that count the positions, at least one, and values' steps along them in bytes.
  Sizes position_sizes;
  const int64_t* values_steps;
  // values' one step from position to position, if it has one.
  std::optional<int64_t> values_step;
  // For a folded layout: the units that each position dimension adds to the place.
  const int64_t* folded_steps;
  // For Strategy::MaskFill.
  std::span<const uint8_t> mask;

  bool negate_input;
  bool negate_values;
  // Null outside tests.
  Census* census = nullptr;

  const Layout& layout() const { return schedule.layout; }
  int64_t unit_bytes() const { return layout().unit * problem.element_bytes(); }
  // What a number in Block::from is multiplied by.
  int64_t values_scale() const { return values_step.value_or(1); }
};

// Runs the schedule. Returns false, with input as it was, if an index is out of bounds.
bool execute(const Job& job);

}  // namespace pypto::core
