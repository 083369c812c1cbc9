#include "core/cpu/few_rows.h"

#include <numeric>

#include "core/cpu/positions.h"
#include "core/cpu/running_sums.h"
#include "core/plan/loop_choice.h"

namespace pypto::core {

bool run_few_rows(const FewRows& call, const Machine& machine) {
  int64_t places[kBlockCapacity], positions[kBlockCapacity];
  bool inside = true;
  for (const Entries& index : call.indices) {
    inside = machine.kernels.locate(index, call.positions, &index == call.indices.data(), places);
  }
  if (!inside && !call.update.skips()) return false;
  std::iota(positions, positions + call.positions, 0);
  const int64_t count = inside ? call.positions : drop_skipped(places, positions, call.positions);

  const int64_t size = size_of(call.number), bytes = call.length * size;
  Problem problem;
  problem.update = call.update;
  problem.number = call.number;
  const Thresholds& thresholds = machine.target.thresholds;
  const Extent extent{.table_bytes = call.strips * call.places * bytes,
                      .rows = call.strips * call.positions,
                      .row_bytes = bytes};
  const Row row{.length = call.length,
                .input_step = size,
                .values_step = call.fills ? 0 : size,
                .ahead_bytes = thresholds.ahead_bytes,
                .prefetch = extent.table_bytes > machine.target.buffer_bytes,
                .alpha = call.update.alpha};
  if (machine.census) machine.census->count(Path::FewRows);

  Rows<char> table{.base = call.input, .numbers = places, .scale = bytes};
  Rows<char> values{.base = call.values, .numbers = positions, .scale = call.fills ? 0 : bytes};
  const Rows<char>&to = call.update.reads ? values : table,
        &from = call.update.reads ? table : values;
  const auto for_each_strip = [&](auto write) {
    for (int64_t strip = 0; strip < call.strips; ++strip) {
      write(to, Rows<const char>{from.base, from.numbers, from.scale}, count, row);
      table.base += call.places * table.scale;
      values.base += call.positions * values.scale;
    }
  };
  if (call.precise) {
    RunningSums sums({.rows = extent.rows, .length = call.length}, call.update, call.number,
                     machine);
    for_each_strip([&](const auto&... rows) { sums.add(rows...); });
    return true;
  }
  const Loop loop =
      row_loop(problem, row, choose_stores(call.update, extent, thresholds), thresholds);
  if (machine.census) machine.census->count(loop);
  for_each_strip(machine.kernels.rows(loop, call.update.combine, call.number, bytes));
  return true;
}

}  // namespace pypto::core
