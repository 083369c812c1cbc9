#include "core/plan/load.h"

#include "core/plan/loop_choice.h"

namespace pypto::core {
namespace {

bool fills_lines(const Problem& problem, const Axis& row) {
  return problem.update.overwrites() && !problem.update.derives() && problem.values_step == 0 &&
         row.values_stride == 0 && row.input_stride == 1;
}

}  // namespace

Load measure(const Problem& problem, const Layout& layout, const Thresholds& t) {
  Load load{};
  load.row_bytes = layout.row.size * problem.element_bytes();
  const auto place_cost = [&](int64_t row_cost) {
    return times(layout.columns / layout.row.size, std::max(row_cost, t.min_row_cost));
  };
  // Each element of an interleaved row is on a line of its own.
  load.place_cost =
      place_cost(layout.interleaved() ? times(layout.row.size, t.min_row_cost) : load.row_bytes);
  load.narrow = load.place_cost < kLine;
  if (fills_lines(problem, layout.row))
    load.place_cost = place_cost(load.row_bytes / t.fills_per_copy);
  load.total_cost = times(layout.positions, load.place_cost);
  for (const IndexedAxis& axis : problem.indexed) load.index_bytes += axis.index_bytes();
  const int64_t touched = problem.sample.touched.size();
  load.touched_bytes = touched >= layout.places
                           ? layout.span_bytes
                           : times(touched, ceil_div(layout.span_bytes, layout.places));
  return load;
}

bool is_one_mask(const Problem& problem) {
  return problem.mask_bytes > 0 && problem.indexed.size() == 1;
}

bool has_fixed_rows(const Problem& problem, const Layout& layout) {
  const Row row{.length = layout.row.size,
                .input_step = times(layout.row.input_stride, problem.element_bytes()),
                .values_step = times(layout.row.values_stride, problem.element_bytes())};
  return !problem.precise && !problem.negated && !problem.update.derives() &&
         is_fixed(problem, row);
}

int64_t promised_scratch(const Problem& problem, const Layout& layout, int64_t threads,
                         const Thresholds& t) {
  return layout.positions * (t.scratch_per_position - problem.mask_bytes) +
         threads * t.scratch_per_thread;
}

int64_t spare_scratch(const Problem& problem, const CpuSchedule& schedule, const Thresholds& t) {
  return promised_scratch(problem, schedule.layout, schedule.threads, t) - scratch_bytes(schedule);
}

}  // namespace pypto::core
