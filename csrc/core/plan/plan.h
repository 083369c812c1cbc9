// The planner as a whole: (Problem, Target) -> Plan. It reads no data.
#pragma once

#include <variant>

#include "core/plan/cpu_schedule.h"
#include "core/plan/npu_schedule.h"

namespace pypto::core {

struct Plan {
  Tile tile;
  int64_t num_tiles;
  // The tile's share of the indices and of values.
  int64_t tile_bytes;
  // The larger of that and what the kernels take.
  int64_t buffer_bytes;
  int64_t scratch_bytes;
  // The elements that each core writes, if no place is much hotter than the rest.
  std::vector<int64_t> load;
  std::variant<CpuSchedule, NpuSchedule> schedule;
};

Plan make_plan(const Problem& problem, const Target& target);

}  // namespace pypto::core
