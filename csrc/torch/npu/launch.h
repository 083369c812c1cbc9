// The plan as it crosses into Python: integers, named as the kernels' parameters are. They go as
// one text, by which Python finds what it has kept for that plan.
#pragma once

#include "core/plan/npu_schedule.h"
#include "npu/operands.h"

namespace pypto::npu {

struct Launch {
  // input, values, the scale, values_index and four indices. input stands in for what is absent.
  // The keys and the order of prepared runs follow.
  std::vector<Tensor> tensors;
  std::string numbers;
};

// Refuses a tile that does not fit. Gives nothing if there is nothing to write.
std::optional<Launch> plan_launch(Operands operands, const Options& options,
                                  Selection<int64_t> selection, const core::Target& target);

// The names of Launch::numbers.
std::vector<std::string> launch_fields();

}  // namespace pypto::npu
