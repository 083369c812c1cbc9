#include "core/cpu/few_rows.h"

#include <numeric>

#include "core/plan/loop_choice.h"

namespace pypto::core {

bool run_few_rows(const FewRows& call, const Machine& machine) {
  int64_t places[kBlockCapacity], positions[kBlockCapacity];
  if (!machine.kernels.locate(call.index, call.positions, /*first=*/true, places)) return false;
  std::iota(positions, positions + call.positions, 0);

  const int64_t size = size_of(call.number), bytes = call.length * size;
  const Row row{.length = call.length,
                .input_step = size,
                .values_step = call.fills ? 0 : size,
                .alpha = call.update.alpha};
  Problem problem;
  problem.update = call.update;
  problem.number = call.number;
  const Thresholds& thresholds = machine.target.thresholds;
  const Extent extent{.table_bytes = call.strips * call.index.size * bytes,
                      .strips = call.strips,
                      .rows = call.positions,
                      .row_bytes = bytes};
  // Streaming needs whole elements in each line.
  const bool aligned = reinterpret_cast<uintptr_t>(call.input) % size == 0;
  const Stores stores = aligned ? choose_stores(call.update, extent, thresholds) : Stores::Ordinary;
  const Loop loop = row_loop(problem, row, stores, thresholds);
  const RowsKernel kernel = machine.kernels.rows(loop, call.update.combine, call.number, bytes);
  if (machine.census) {
    machine.census->count(Path::FewRows);
    machine.census->count(loop);
  }

  Rows<char> table{.base = call.input, .numbers = places, .scale = bytes};
  Rows<char> values{.base = call.values, .numbers = positions, .scale = call.fills ? 0 : bytes};
  const Rows<char>&to = call.update.reads ? values : table,
        &from = call.update.reads ? table : values;
  for (int64_t strip = 0; strip < call.strips; ++strip) {
    kernel(to, {.base = from.base, .numbers = from.numbers, .scale = from.scale}, call.positions,
           row);
    table.base += call.index.size * table.scale;
    values.base += call.positions * values.scale;
  }
  return true;
}

}  // namespace pypto::core
