// One run of a schedule, as the strategies see it.
#pragma once

#include <vector>

#include "core/cpu/masks.h"

namespace pypto::core {

// An index tensor. `entries.stride` counts Layout::unit; `entries.step` is that of the last
// dimension.
struct IndexOperand {
  Entries entries;
  // In bytes, for each position dimension.
  const int64_t* steps;
};

// See Note [Gathered and scaled values]. Distances are in bytes.
struct Derivation {
  // values_index. Its stride is 0, so that locating by it only checks it.
  IndexOperand index;
  // Between the rows that it selects.
  int64_t values_pitch;
  const char* factors;
  const int64_t* factors_steps;
};

class Tally;

struct Negation {
  Signs input = 0;
  Signs values = 0;
  bool operator==(const Negation&) const = default;
};

struct Job {
  const Problem& problem;
  const CpuSchedule& schedule;
  const Machine& machine;

  char* input;
  const char* values;
  Negation negation;
  std::span<const IndexOperand> indices;
  // The dimensions that count the positions, at least one, and values' steps along them in bytes.
  Sizes position_sizes;
  const int64_t* values_steps;
  // values' one step from position to position, if it has one.
  std::optional<int64_t> values_step;
  Derivation derivation;
  // For an elementwise layout: the units that each position dimension adds to the place.
  const int64_t* element_steps;
  // For Strategy::MaskFill: the mask, and input's strides along it.
  Mask mask;
  Sizes strides_under_mask;
  // For indices that were prepared.
  const Segments* segments;
  // Each place's count, for an update that `looks_first`. Once it is set, every index has been
  // checked.
  const Tally* tally;

  const Layout& layout() const { return schedule.layout; }
  const Thresholds& thresholds() const { return machine.target.thresholds; }
  const Kernels& kernels() const { return machine.kernels; }
  Runtime& runtime() const { return machine.runtime; }
  // For the census.
  void note(const auto& what, bool ran = true) const {
    if (machine.census && ran) machine.census->count(what);
  }
  int64_t unit_bytes() const { return layout().unit * problem.element_bytes(); }
  // What a number in Block::from is multiplied by.
  int64_t values_unit() const { return values_step.value_or(1); }
};

// Runs the schedule. Returns false, with input as it was, if an index is out of bounds.
bool execute(const Job& job);

}  // namespace pypto::core
