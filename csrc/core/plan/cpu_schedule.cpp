#include "core/plan/cpu_schedule.h"

#include <bit>

#include "core/plan/loop_choice.h"
#include "core/plan/segment_rule.h"
#include "core/plan/shares.h"
#include "core/plan/strategy_choice.h"
#include "core/record.h"

namespace pypto::core {
namespace {

int64_t choose_precise_slots(const Problem& problem, const CpuSchedule& schedule,
                             const Thresholds& t) {
  // Every position of a block may need a new slot. With slots for two blocks, some number of passes
  // always fits.
  const uint64_t least = std::bit_ceil(uint64_t(std::max<int64_t>(2 * schedule.block, 32)));
  const uint64_t most =
      std::min(schedule.layout.positions, schedule.layout.places) + schedule.block;
  const int64_t room = spare_scratch(problem, schedule, t) / schedule.threads / kBytesPerSlot;
  return std::max(
      least, std::min(std::bit_ceil(most), std::bit_floor(uint64_t(std::max<int64_t>(room, 0)))));
}

void choose_tallying(const Problem& problem, const Thresholds& t, CpuSchedule& schedule) {
  const Update& update = problem.update;
  const Layout& layout = schedule.layout;
  if (!update.averages() && (update.include_self || update.unique)) return;
  // Counts save a start only the places that repeat.
  const int64_t share = update.averages() ? t.max_places_per_position : 1;
  const int64_t tables = times(layout.positions, share) / layout.places;
  if (tables > 0 && layout.positions <= std::numeric_limits<uint32_t>::max()) {
    schedule.tallying = Tallying::Counts;
    schedule.talliers = std::min(tables, schedule.checkers);
    if (!update.averages())
      schedule.tally_bytes = schedule.talliers * layout.places * sizeof(uint32_t);
  } else if (update.averages()) {
    schedule.tallying = Tallying::Hashed;
  }
}

bool has_scatter_rows(const Problem& problem, const CpuSchedule& schedule) {
  const Layout& layout = schedule.layout;
  // Those loops are built for the baseline, which converts float16 in software.
  if (problem.number == Number::Half && !problem.update.overwrites()) return false;
  // A scatter loop takes whole rows. Threads never part rows that narrow, but a tile may.
  return problem.in_line && !schedule.crossed && !layout.lists_strips() &&
         schedule.tile.columns >= layout.row.size && has_fixed_rows(problem, layout);
}

bool has_scatter_indices(const Problem& problem) {
  const Number type = problem.indexed.front().type;
  return problem.indexed.back().type == type &&
         with_scatter_indices(type, std::ssize(problem.indexed), kExists);
}

// Whether the check should store each position's place, so that the write reads that and not the
// indices again.
bool listing_pays(const Problem& problem, const CpuSchedule& schedule, const Load& load,
                  const Thresholds& t) {
  const Layout& layout = schedule.layout;
  return schedule.strategy == Strategy::Serial && problem.update.needs_a_check() &&
         layout.places <= t.max_int32_places && layout.positions > schedule.block &&
         load.index_bytes > 2 * kPlaceBytes &&
         spare_scratch(problem, schedule, t) >= layout.positions * kPlaceBytes;
}

bool is_crossed(const Problem& problem, const CpuSchedule& schedule, const Thresholds& t) {
  const Layout& layout = schedule.layout;
  if (layout.elementwise || layout.strip_rank == 0 || problem.negated || problem.update.derives() ||
      problem.element_bytes() > 8) {
    return false;
  }
  const Axis &row = layout.row, &strip = layout.strips().back();
  if (strip.values_stride != 1 || schedule.tile.columns < row.size) return false;
  // The positions are innermost.
  if (row.size == 1) {
    return problem.values_step != 0 && strip.size * problem.element_bytes() >= t.min_crossed_bytes;
  }
  return row.input_stride == 1 && row.values_stride > 1 &&
         row.size * strip.size * problem.element_bytes() >= t.min_crossed_bytes;
}

TileExtent choose_tile(const Problem& problem, const Layout& layout, const Load& load,
                       const Target& target) {
  if (problem.tile) {
    TileExtent tile = extent_of(problem, complete_tile(problem));
    tile.columns = times(tile.columns, problem.parts());
    return tile;
  }
  const Thresholds& t = target.thresholds;
  // Every strip reads the tile's indices again, and may read the same lines of values again.
  const int64_t room = std::max(target.buffer_bytes / 2, kLine);
  const int64_t columns =
      std::min(layout.row.size,
               layout.interleaved() ? t.interleaved_columns : room / problem.element_bytes());
  const int64_t each =
      load.index_bytes + std::max(columns * problem.element_bytes(), t.min_row_cost);
  return {.positions = std::max(room / each, t.block_positions), .columns = columns};
}

}  // namespace

CpuSchedule outline(const Problem& problem, const Target& target) {
  const Thresholds& t = target.thresholds;
  CpuSchedule schedule{.layout = make_layout(problem, target)};
  const Layout& layout = schedule.layout;
  if (layout.columns == 0) return schedule;
  const Load load = measure(problem, layout, t);

  schedule.block = std::min(t.block_positions, kBlockCapacity);
  schedule.slack_divisor = t.slack_divisor;
  schedule.tile = choose_tile(problem, layout, load, target);
  if (problem.update.factor == Factor::Given ||
      (problem.precise && layout.row.values_stride != 1)) {
    schedule.tile.columns = std::min(schedule.tile.columns, kStageBytes / problem.element_bytes());
  }
  schedule.view = problem.view && !layout.elementwise ? view_positions(problem) : layout.positions;
  // Short rows stay whole. Where places lie side by side, strips never share a line.
  schedule.column_group = load.row_bytes < kLine
                              ? layout.row.size * (layout.unit == 1 ? 1 : kLine / load.row_bytes)
                              : kLine / problem.element_bytes();
  if (layout.interleaved()) schedule.column_group = kStridedGroup;
  schedule.threads = threads_for(load.total_cost, target);
  schedule.checkers = threads_for(layout.positions, load.index_bytes, target);
  return schedule;
}

void complete(const Problem& problem, const Target& target, CpuSchedule& schedule) {
  const Thresholds& t = target.thresholds;
  const Layout& layout = schedule.layout;
  if (layout.columns == 0) return;
  const Load load = measure(problem, layout, t);
  schedule.prefetch =
      plus(load.touched_bytes, times(problem.gathered_rows, load.row_bytes)) > target.buffer_bytes;
  schedule.takes_turns = load.total_cost >= t.min_cost_in_turns;
  if (!layout.overlapping) {
    schedule.stores = choose_stores(problem.update,
                                    {.table_bytes = layout.span_bytes,
                                     .rows = layout.columns / layout.row.size * layout.positions,
                                     .row_bytes = load.row_bytes},
                                    t);
  }
  schedule.widened = problem.precise.has_value();
  choose_tallying(problem, t, schedule);
  choose_strategy(problem, load, target, schedule);
  const bool in_registers = schedule.strategy == Strategy::Segments && schedule.segment_loop;
  if (problem.precise && schedule.strategy != Strategy::Tables && !schedule.running &&
      !in_registers) {
    schedule.precise_slots = choose_precise_slots(problem, schedule, t);
  }
  schedule.crossed = is_crossed(problem, schedule, t);
  if (has_scatter_rows(problem, schedule)) {
    schedule.listed = listing_pays(problem, schedule, load, t);
    schedule.scatter = schedule.listed || has_scatter_indices(problem);
  }
}

bool are_few_rows(const Update& update, int64_t rows, int64_t row_bytes, const Thresholds& t) {
  const int64_t block = std::min(t.block_positions, kBlockCapacity);
  return !update.looks_first() && rows <= block && times(rows, row_bytes) <= t.cost_per_thread;
}

int64_t sieve_slots(const Layout& layout) {
  const int64_t slots = layout.positions + layout.positions / 2 + 1;
  // Whichever takes less room.
  const bool few_places = layout.places / 32 <= slots;
  return few_places || slots > std::numeric_limits<uint32_t>::max() ? 0 : slots;
}

int64_t scratch_bytes(const CpuSchedule& schedule) {
  const Layout& layout = schedule.layout;
  const int64_t always =
      schedule.tally_bytes + schedule.threads * schedule.precise_slots * kBytesPerSlot;
  const BucketRule& rule = schedule.buckets;
  switch (schedule.strategy) {
    case Strategy::Serial:
      if (schedule.running) return always + schedule.running->bytes();
      return always + (schedule.listed ? layout.positions * kPlaceBytes : 0);
    case Strategy::Tables:
      return always + (1 + schedule.threads + schedule.widened) * table_pitch(schedule);
    case Strategy::Segments: return always + schedule.segment_bytes;
    case Strategy::Buckets:
      // The places, the sorted list, each sorter's counts, and four words for each bucket.
      return always + layout.positions * (kPlaceBytes + record_bytes(rule.carried_bytes)) +
             counts_bytes(rule.sorters, int64_t{1} << rule.bits) + (int64_t{16} << rule.bits);
    default: return always;
  }
}

}  // namespace pypto::core
