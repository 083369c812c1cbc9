// The plan as it crosses into Python: integers, named as the kernels' parameters are. Those that a
// kernel is compiled for go as one text, by which Python finds that kernel.
#pragma once

#include "core/plan/npu_schedule.h"
#include "npu/operands.h"

namespace pypto::npu {

struct Launch {
  // The tensors that the call has, in this order: input, values, the scale, values_index, four
  // indices, and the keys and the order of prepared runs.
  c10::SmallVector<Tensor, 10> tensors;
  // A word for each field: its value, or "_" for one that is next in `numbers`.
  std::string variant;
  c10::SmallVector<int64_t, 96> numbers;
};

// Refuses a tile that does not fit. Gives nothing if there is nothing to write.
std::optional<Launch> plan_launch(Operands operands, const Options& options,
                                  Selection<int64_t> selection, const core::Target& target);

// The names of the fields.
std::vector<std::string> launch_fields();

}  // namespace pypto::npu
