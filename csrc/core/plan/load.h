// What the CPU's schedule and its choice of a strategy both go by.
#pragma once

#include "core/plan/cpu_schedule.h"

namespace pypto::core {

struct Load {
  int64_t row_bytes;
  int64_t place_cost;
  int64_t total_cost;
  int64_t index_bytes;
  // The part of input that the indices seem to stay within.
  int64_t touched_bytes;
  bool narrow;
};

Load measure(const Problem& problem, const Layout& layout, const Thresholds& thresholds);

// Its places are in bounds, and come in order and once each.
bool is_one_mask(const Problem& problem);

// Whether a whole row has the loops that read their own indices.
bool has_fixed_rows(const Problem& problem, const Layout& layout);

// Beside that of the masks.
int64_t promised_scratch(const Problem& problem, const Layout& layout, int64_t threads,
                         const Thresholds& thresholds);

// What the schedule leaves of that.
int64_t spare_scratch(const Problem& problem, const CpuSchedule& schedule,
                      const Thresholds& thresholds);

}  // namespace pypto::core
