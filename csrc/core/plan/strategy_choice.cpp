#include "core/plan/strategy_choice.h"

#include "core/loops.h"
#include "core/plan/loop_choice.h"
#include "core/plan/segment_rule.h"
#include "core/plan/shares.h"
#include "core/plan/sorting.h"

namespace pypto::core {
namespace {

// Whether the call has one strategy, whatever the order of its indices and the part that they
// touch.
bool has_one_way(const Problem& problem, const Layout& layout) {
  return layout.columns == 0 || problem.update.reads || problem.self_overlap ||
         is_one_mask(problem) || problem.prepared;
}

// Which strategies suit a call, going by its outline and the facts so far.
struct Suitability {
  const Problem& problem;
  const Load& load;
  const Target& target;
  const CpuSchedule& outline;
  const Layout& layout = outline.layout;
  const Thresholds& t = target.thresholds;
  // The most that the work repays.
  const int64_t threads = outline.threads;
  const bool sorts = sorting_pays(problem, load, target, outline);
  const std::optional<int64_t> table_rows = rows_of_a_private_table();
  const int64_t table_bytes = table_rows ? times(*table_rows, pitch()) : layout.span_bytes;

  int64_t pitch() const {
    return times(problem.indexed.front().input_stride, problem.element_bytes());
  }

  // A private table need not hold the rows beyond those that the indices seem to touch.
  std::optional<int64_t> rows_of_a_private_table() const {
    const IndexedAxis& first = problem.indexed.front();
    const int64_t end = problem.sample.touched.end;
    if (end == kHuge || problem.precise || problem.update.skips() ||
        times(pitch(), first.size) != layout.span_bytes) {
      return std::nullopt;
    }
    const int64_t seen = ceil_div(times(end, layout.unit), first.input_stride);
    // A sample misses the highest indices, so the table gets some rows to spare.
    return seen <= first.size / 4 ? std::optional(seen + seen / 2) : std::nullopt;
  }

  bool has_many_positions() const { return layout.positions >= t.slack_divisor * threads; }

  // One place that cannot be parted by columns would leave the other threads idle.
  bool has_one_owner() const {
    return problem.sample.order == Order::Constant && layout.columns <= outline.column_group &&
           !problem.precise;
  }

  bool mask_fill() const {
    const bool has_lines =
        (problem.laid_out_alike && problem.dense) || problem.mask_line >= t.min_turns;
    return problem.update.source == Source::Fill && has_lines && !problem.negated &&
           problem.parts() == 1;
  }

  bool has_plain_table() const {
    return problem.dense && !problem.negated && problem.element_bytes() <= 8;
  }

  // Finding the slots of narrow rows costs more than all the passes over a much larger table.
  bool a_widened_table() const {
    return sums_halves_in_float(problem) && has_plain_table() && load.row_bytes < kLine &&
           table_bytes / t.table_passes <= load.total_cost;
  }

  // Running sums beat a sort on one block of rows, and on narrow rows while they stay in cache.
  // They beat a widened table unless that table is far smaller than they are.
  std::optional<RunningRule> running_sums() const {
    const bool is_small = layout.positions <= outline.block && load.total_cost <= t.cost_per_thread;
    if (!sums_halves_in_float(problem) || problem.negated || problem.self_overlap ||
        problem.prepared || !(is_small || load.narrow)) {
      return std::nullopt;
    }
    const int64_t length = std::min(outline.tile.columns, layout.row.size);
    const int64_t pieces = layout.columns / layout.row.size * ceil_div(layout.row.size, length);
    const RunningRule rule{.rows = times(layout.positions, pieces), .length = length};
    if (rule.rows > RunningRule::kMostRows || rule.bytes() > t.scratch_per_thread) {
      return std::nullopt;
    }
    const bool has_better = !is_small && a_widened_table() && 3 * table_bytes < rule.bytes();
    return has_better ? std::nullopt : std::optional(rule);
  }

  // One private table saves the pass that checks the indices, though several threads could share
  // that pass.
  bool one_table() const {
    const bool can_fail = problem.update.needs_a_check() && !is_one_mask(problem);
    return can_fail && load.narrow && has_plain_table() && !problem.precise &&
           times(table_bytes, t.table_passes * outline.checkers) <=
               layout.positions * load.index_bytes;
  }

  // The threads that get a table each, or 0. A thread's work must outweigh the passes over its
  // table, unless those are in cache and the rows are slow beside them.
  int64_t several_tables() const {
    if (threads == 1 || !has_plain_table() || problem.precise || columns() ||
        order_matters(problem.update.combine, problem.number)) {
      return 0;
    }
    const int64_t work = load.total_cost / table_bytes, tables = std::min(threads, work);
    const bool quick = table_bytes <= target.buffer_bytes && load.narrow;
    return (quick ? tables * 2 > threads : work >= threads * t.table_passes) ? tables : 0;
  }

  // Whether lines of positions that share no place (Sample::lines_apart) can be shared out evenly.
  bool by_lines() const {
    const int64_t lines = problem.sample.lines_apart;
    return lines > 0 && round_up(lines, threads) <= lines + lines / t.slack_divisor;
  }

  // Where a sort saves misses too, a promise of unique places must not stop it.
  bool positions() const {
    const bool sorts_for_cache = sorts && load.narrow && problem.sample.order == Order::Scattered &&
                                 load.touched_bytes >= t.cold_table_bytes &&
                                 load.touched_bytes / kLine < layout.positions;
    const bool are_apart = problem.update.unique ? has_many_positions() : by_lines();
    return threads > 1 && are_apart && !sorts_for_cache;
  }

  // Threads that took such places would keep taking the same lines from each other.
  bool interleaved_columns() const {
    return threads > 1 && layout.interleaved() && layout.columns / outline.column_group >= threads;
  }

  // Every thread reads every index, so each needs enough of a place. Whole strips, which share no
  // lines, can be shorter than parts of one row, and either has to be longer to beat a sort.
  bool columns() const {
    const bool can_sort = sorts && has_many_positions();
    int64_t least = can_sort ? t.long_column_bytes : t.long_row_bytes;
    if (layout.strip_rank > 0) least = can_sort && layout.row.size > 1 ? t.long_row_bytes : kLine;
    return threads > 1 && load.place_cost / threads >= least;
  }

  // Indices that are sorted already give segments with no sort, and each thread gets a range of
  // positions.
  bool sorted_segments() const {
    const bool has_better = several_tables() || interleaved_columns() || positions() || columns();
    return threads > 1 && problem.sample.order != Order::Scattered && !has_one_owner() &&
           !has_better;
  }
};

// No two threads of a read write one element, however they share it out.
Strategy strategy_of_a_read(const Suitability& call) {
  if (call.threads == 1) return Strategy::Serial;
  // Whole strips keep each thread to its own part of both tensors.
  const int64_t strips = call.layout.columns / call.layout.row.size;
  const bool by_columns = strips >= call.t.slack_divisor * call.threads ||
                          (!call.has_many_positions() && !call.load.narrow);
  return by_columns ? Strategy::Columns : Strategy::Positions;
}

}  // namespace

bool wants_sample(const Problem& problem, const Target& target, const CpuSchedule& outline) {
  const Thresholds& t = target.thresholds;
  if (has_one_way(problem, outline.layout)) return false;
  return outline.threads > 1 || outline.layout.positions >= t.min_sampled_positions ||
         sorting_pays(problem, measure(problem, outline.layout, t), target, outline);
}

void choose_strategy(const Problem& problem, const Load& load, const Target& target,
                     CpuSchedule& schedule) {
  const Suitability suits{problem, load, target, schedule};
  const Layout& layout = schedule.layout;
  const int64_t threads = suits.threads, in_any_case = scratch_bytes(schedule);
  // False if that would not fit the promised scratch.
  const auto take = [&](Strategy strategy, int64_t count) {
    schedule.strategy = strategy;
    schedule.threads = count;
    return scratch_bytes(schedule) == in_any_case ||
           spare_scratch(problem, schedule, target.thresholds) >= 0;
  };
  const auto take_segments = [&](bool sorts) {
    if (!can_be_listed(problem, layout)) return false;
    // A sum that is rounded once needs all of its terms in one segment.
    schedule.segment_loop =
        sorts || !problem.precise ? segment_loop(problem, layout) : std::nullopt;
    schedule.sorts_segments = sorts;
    schedule.singly = !sorts && problem.sample.order == Order::Scattered &&
                      plus(load.touched_bytes, times(problem.gathered_rows, load.row_bytes)) <
                          target.thresholds.cold_table_bytes;
    schedule.segment_bytes = problem.prepared
                                 ? 0
                                 : segment_bytes(layout.positions, layout.places,
                                                 problem.update.gather.has_value(), sorts, target);
    return take(Strategy::Segments, sorts ? threads : 1);
  };
  schedule.table_rows = suits.table_rows;
  schedule.table_bytes = suits.table_bytes;

  const auto take_the_first_that_suits = [&] {
    if (problem.update.reads) return take(strategy_of_a_read(suits), threads);
    if (layout.elementwise || layout.overlapping) return false;
    // The work is in the whole mask, however little of it is true.
    if (suits.mask_fill()) return take(Strategy::MaskFill, threads_for(layout.span_bytes, target));
    if ((schedule.running = suits.running_sums())) {
      if (take(Strategy::Serial, 1)) return true;
      schedule.running.reset();
    }
    const bool in_registers = problem.precise && segment_loop(problem, layout);
    if (threads == 1 && layout.positions <= schedule.block && !in_registers) return false;
    if (problem.prepared && take_segments(true)) return true;
    if (suits.a_widened_table() && take(Strategy::Tables, 1)) return true;
    if (in_registers && take_segments(true)) return true;
    if (suits.sorted_segments() && take_segments(true)) return true;
    if (const int64_t tables = suits.several_tables(); tables && take(Strategy::Tables, tables))
      return true;
    if (suits.interleaved_columns()) return take(Strategy::Columns, threads);
    if (suits.positions()) {
      if (!problem.update.unique)
        schedule.position_group = layout.positions / problem.sample.lines_apart;
      return take(Strategy::Positions, threads);
    }
    if (suits.columns()) return take(Strategy::Columns, threads);
    const bool sorts = suits.sorts && !suits.has_one_owner();
    if (problem.update.gather && (sorts || segment_loop(problem, layout)) && take_segments(sorts)) {
      return true;
    }
    if (sorts) {
      schedule.threads = threads;
      schedule.buckets = make_bucket_rule(problem, load, target, schedule);
      if (take(Strategy::Buckets, threads)) return true;
    }
    return suits.one_table() && take(Strategy::Tables, 1);
  };
  if (!take_the_first_that_suits()) take(Strategy::Serial, 1);
}

}  // namespace pypto::core
