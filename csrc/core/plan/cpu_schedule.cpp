#include "core/plan/cpu_schedule.h"

#include <bit>

#include "core/plan/loop_choice.h"
#include "core/record.h"

namespace pypto::core {
namespace {

int log2_ceil(int64_t n) { return std::bit_width(uint64_t(std::max<int64_t>(n, 1) - 1)); }

// The quantities that the choices below are made from.
struct Load {
  int64_t row_bytes;
  int64_t place_cost;
  int64_t total_cost;
  int64_t index_bytes;
  // The part of input that the indices seem to stay within.
  int64_t touched_bytes;
  bool narrow;
};

Load measure(const Problem& problem, const Layout& layout, const Thresholds& t) {
  Load load{};
  load.row_bytes = layout.row.size * problem.element_bytes();
  load.place_cost = layout.columns / layout.row.size * std::max(load.row_bytes, t.min_row_cost);
  load.total_cost = times(layout.positions, load.place_cost);
  for (const IndexedAxis& axis : problem.indexed) load.index_bytes += axis.index_bytes();
  const int64_t touched = problem.sample.touched.size();
  load.touched_bytes = touched >= layout.places
                           ? layout.span_bytes
                           : times(touched, ceil_div(layout.span_bytes, layout.places));
  load.narrow = load.place_cost <= t.narrow_bytes;
  return load;
}

// Its places are in bounds, and come in order and once each.
bool is_one_mask(const Problem& problem) {
  return problem.mask_bytes > 0 && problem.indexed.size() == 1;
}

// Whether a whole row has the loops that read their own indices.
bool has_fixed_rows(const Problem& problem, const Layout& layout) {
  const Row row{.length = layout.row.size,
                .input_step = times(layout.row.input_stride, problem.element_bytes()),
                .values_step = times(layout.row.values_stride, problem.element_bytes())};
  return !problem.precise && !problem.negated && !problem.update.derives() &&
         is_fixed(problem, row);
}

// Those that one position has.
int64_t factor_bytes(const Problem& problem) {
  if (problem.update.factor != Factor::Given) return 0;
  int64_t bytes = problem.element_bytes();
  for (const Axis& axis : problem.place) bytes = times(bytes, axis.factor_stride ? axis.size : 1);
  return bytes;
}

bool sorts_pointers(const Problem& problem, const CpuSchedule& schedule, const Load& load,
                    const Target& target) {
  const Layout& layout = schedule.layout;
  const Thresholds& t = target.thresholds;
  // More factors than a line's are better read in order.
  if (!problem.update.gather || problem.precise || problem.mask_bytes > 0 ||
      factor_bytes(problem) > kLine ||
      problem.gathered_rows > std::numeric_limits<int32_t>::max()) {
    return false;
  }
  if (layout.positions / layout.places < t.sort_gathers_repeats) return false;
  return schedule.threads > 1 ||
         (load.row_bytes >= t.sort_gathers_row_bytes &&
          load.touched_bytes / target.buffer_bytes >= t.sort_gathers_caches);
}

BucketRule make_bucket_rule(const Problem& problem, const CpuSchedule& schedule, const Load& load,
                            const Target& target) {
  const Layout& layout = schedule.layout;
  const Thresholds& t = target.thresholds;
  BucketRule rule{};
  rule.crowded_divisor = t.crowded_divisor;
  // A record has room for one word: any bytes that are copied, or one number that is combined.
  const bool word = load.row_bytes <= 8 && (problem.update.overwrites() || layout.row.size == 1);
  const bool carry = word && layout.strip_rank == 0 && has_fixed_rows(problem, layout);
  rule.carried_bytes = carry ? load.row_bytes : 0;
  const bool long_sums = !problem.update.overwrites() && load.row_bytes >= t.sort_sums_row_bytes;
  rule.separate = long_sums || (carry && load.touched_bytes > target.buffer_bytes);
  if (sorts_pointers(problem, schedule, load, target)) {
    rule.separate = rule.pointers = true;
    rule.carried_bytes = sizeof(Pointer);
    rule.carries_factors = factor_bytes(problem) == problem.element_bytes() &&
                           problem.element_bytes() <= int64_t{sizeof(Pointer::rest)};
  }

  int64_t count = schedule.threads > 1 ? schedule.threads * t.buckets_per_thread : 2;
  if (rule.pointers) {
    count =
        std::max(count, std::min(load.touched_bytes / t.gather_bucket_bytes, t.max_gather_buckets));
  } else if (rule.separate) {
    const int64_t touched = long_sums ? load.total_cost : load.touched_bytes;
    count = std::max(count, std::min(touched / t.bucket_bytes, t.max_separate_buckets));
  }
  rule.bits = std::max(1, log2_ceil(std::min(count, times(layout.positions, 2))));
  count = int64_t{1} << rule.bits;

  // Small granules spread a crowded corner of the table; one line is the least that avoids false
  // sharing.
  int64_t granule = kLine;
  if (carry || rule.pointers) {
    granule = std::clamp(load.touched_bytes / count / t.granules_per_bucket, kLine,
                         std::max(kLine, t.max_granule_bytes));
  }
  rule.shift = log2_ceil(ceil_div(granule, times(layout.unit, problem.element_bytes())));
  // A sorter keeps a count for every bucket, which must not outweigh its positions.
  rule.sorters = std::clamp<int64_t>(layout.positions / std::max(t.positions_per_sorter, count), 1,
                                     schedule.threads);
  return rule;
}

// What is left of the promised scratch.
int64_t spare_scratch(const Problem& problem, const CpuSchedule& schedule, const Thresholds& t) {
  return schedule.layout.positions * (t.scratch_per_position - problem.mask_bytes) +
         schedule.threads * t.scratch_per_thread - scratch_bytes(schedule);
}

int64_t choose_precise_slots(const Problem& problem, const CpuSchedule& schedule,
                             const Thresholds& t) {
  // A block may be all new places. With room for two, enough passes always make it fit.
  const uint64_t least = std::bit_ceil(uint64_t(std::max<int64_t>(2 * schedule.block, 32)));
  const uint64_t most =
      std::min(schedule.layout.positions, schedule.layout.places) + schedule.block;
  const int64_t room = spare_scratch(problem, schedule, t) / schedule.threads / kBytesPerSlot;
  return std::max(
      least, std::min(std::bit_ceil(most), std::bit_floor(uint64_t(std::max<int64_t>(room, 0)))));
}

bool sorting_pays(const Problem& problem, const CpuSchedule& schedule, const Load& load,
                  const Target& target) {
  const Layout& layout = schedule.layout;
  const Thresholds& t = target.thresholds;
  // The lists hold places and positions in 32 bits.
  constexpr int64_t kMax = std::numeric_limits<int32_t>::max();
  if (layout.places > kMax || layout.positions > kMax) return false;
  if (!problem.values_step && !problem.update.derives()) return false;
  if (is_one_mask(problem)) return false;
  const Sample& sample = problem.sample;
  const bool in_cache =
      load.touched_bytes <= target.buffer_bytes || sample.local || sample.order != Order::Scattered;
  if (schedule.threads > 1) {
    if (load.total_cost < t.min_sorted_bytes && !problem.precise) return false;
    const bool quick = in_cache && !problem.update.gather;
    if (load.place_cost > (quick ? t.sort_cached_bytes : t.narrow_bytes)) return true;
    const bool cold = !in_cache && load.touched_bytes >= t.cold_table_bytes;
    return schedule.buckets.sorters >= (cold ? 2 : t.min_threads_to_sort_cached);
  }
  if (!schedule.buckets.separate) return false;
  // Unsorted, every place's sum would be held to the end.
  if (problem.precise) return true;
  if (in_cache) return false;
  if (schedule.buckets.pointers) return true;
  if (!load.narrow) {
    return !problem.update.unique && load.total_cost > t.sort_sums_caches * target.buffer_bytes;
  }
  return load.touched_bytes >= t.sort_alone_table_bytes &&
         layout.positions >= t.sort_alone_positions;
}

// Whether narrow rows at consecutive places join into long ones.
bool rows_join(const Problem& problem, const CpuSchedule& schedule, const Load& load) {
  const Layout& layout = schedule.layout;
  const Axis& row = layout.row;
  if (!problem.sample.runs || !problem.values_step || problem.update.derives() || problem.precise ||
      load.row_bytes >= kLine || schedule.tile.columns < row.size) {
    return false;
  }
  return row.size == 1 || (layout.unit == times(row.size, row.input_stride) &&
                           *problem.values_step == times(row.size, row.values_stride));
}

bool widens_table(const Problem& problem, const Layout& layout, const Load& load,
                  const Thresholds& t) {
  return problem.precise && with_precise_type(problem.number, *problem.precise, kExists) &&
         problem.dense && !problem.negated && load.row_bytes < kLine &&
         layout.span_bytes / t.widened_per_written <= load.total_cost;
}

// A private table need not stand for the rows beyond those that the indices touch.
void size_private_tables(const Problem& problem, CpuSchedule& schedule) {
  const Layout& layout = schedule.layout;
  const IndexedAxis& first = problem.indexed.front();
  const int64_t pitch = times(first.input_stride, problem.element_bytes());
  schedule.table_bytes = layout.span_bytes;
  if (problem.update.skips() || times(pitch, first.size) != layout.span_bytes) return;
  const int64_t seen = ceil_div(times(problem.sample.touched.end, layout.unit), first.input_stride);
  if (problem.sample.touched.end == kHuge || seen > first.size / 4) return;
  // A sample misses the very last of them.
  schedule.table_rows = seen + seen / 2;
  schedule.table_bytes = *schedule.table_rows * pitch;
}

void choose_tallying(const Problem& problem, const Thresholds& t, CpuSchedule& schedule) {
  const Update& update = problem.update;
  const Layout& layout = schedule.layout;
  if (!update.averages() && (update.include_self || update.unique)) return;
  const int64_t share = update.averages() ? t.max_places_per_position : t.max_marks_per_position;
  const int64_t tables = times(layout.positions, share) / layout.places;
  if (tables > 0 && layout.positions <= std::numeric_limits<uint32_t>::max()) {
    schedule.tallying = update.averages() ? Tallying::Counts : Tallying::Marks;
    schedule.talliers = std::min(tables, schedule.checkers);
  } else if (update.averages()) {
    schedule.tallying = Tallying::Hashed;
  }
}

// No two threads of a read write one element, however they share it out.
void share_out_read(const Load& load, const Thresholds& t, CpuSchedule& schedule) {
  if (schedule.threads == 1) return;
  const Layout& layout = schedule.layout;
  const int64_t enough = t.positions_per_thread * schedule.threads;
  // Whole strips keep each thread to its own part of both tensors.
  const bool many_strips = layout.columns / layout.row.size >= enough;
  const bool by_columns = many_strips || (layout.positions < enough && !load.narrow);
  schedule.strategy = by_columns ? Strategy::Columns : Strategy::Positions;
}

// Sets the strategy, and lowers `threads` to what that strategy can use.
void choose_strategy(const Problem& problem, const Load& load, const Target& target,
                     CpuSchedule& schedule) {
  const Layout& layout = schedule.layout;
  const Thresholds& t = target.thresholds;
  const int64_t in_any_case = scratch_bytes(schedule);
  const auto choose = [&](Strategy strategy) {
    schedule.strategy = strategy;
    return scratch_bytes(schedule) == in_any_case || spare_scratch(problem, schedule, t) >= 0;
  };
  if (problem.update.reads) return share_out_read(load, t, schedule);
  if (layout.folded || layout.overlapping) {
    schedule.threads = 1;
    return;
  }
  const bool has_lines =
      (problem.laid_out_alike && problem.dense) || problem.mask_line >= t.min_line_positions;
  if (problem.update.source == Source::Fill && has_lines && !problem.negated &&
      problem.parts() == 1) {
    // The work is in the whole mask, however little of it is true.
    schedule.threads = std::clamp<int64_t>(layout.span_bytes / t.bytes_per_thread, 1, target.cores);
    schedule.strategy = Strategy::MaskFill;
    return;
  }
  if (schedule.threads == 1 && layout.positions <= schedule.block) return;

  const int64_t threads = schedule.threads;
  const Sample& sample = problem.sample;
  if (widens_table(problem, layout, load, t)) {
    schedule.threads = 1;
    schedule.table_bytes = layout.span_bytes;
    if (choose(Strategy::Widened)) return;
    schedule.threads = threads;
  }
  size_private_tables(problem, schedule);
  const bool plain_table = problem.dense && !problem.negated && !problem.precise &&
                           problem.element_bytes() <= 8 && problem.update.factor != Factor::Match;
  if (threads > 1 && plain_table && !order_matters(problem.update.combine, problem.number)) {
    // A private table is cleared, read and added once, which a thread's work must outweigh.
    const int64_t work = load.total_cost / schedule.table_bytes;
    schedule.threads = std::min(threads, work);
    // One that is too large for the cache takes longer over each of those.
    const bool pays = schedule.table_bytes <= target.buffer_bytes
                          ? schedule.threads * 2 > threads
                          : work >= threads * t.work_per_large_table;
    if (pays && choose(Strategy::Tables)) return;
    schedule.threads = threads;
  }
  if (rows_join(problem, schedule, load)) {
    schedule.min_run = t.min_run;
    // Strips can still be shared out, and on many threads so can places.
    const bool alone =
        sample.shares_meet && layout.strip_rank == 0 && threads < t.min_threads_to_sort_cached;
    schedule.threads = alone ? 1 : threads;
    if ((alone || !sample.shares_meet) && choose(Strategy::Ranges)) return;
    schedule.min_run = 0;
    schedule.threads = threads;
  }
  schedule.buckets = make_bucket_rule(problem, schedule, load, target);
  const bool sorts = sorting_pays(problem, schedule, load, target);
  if (threads > 1) {
    const bool many_positions = layout.positions >= t.positions_per_thread * threads;
    // Where even one thread would sort, a promise of unique places must not stop several.
    const bool sorts_for_cache = sorts && load.narrow && schedule.buckets.separate &&
                                 load.touched_bytes >= t.sort_alone_table_bytes;
    if (problem.update.unique && many_positions && !sorts_for_cache) {
      schedule.strategy = Strategy::Positions;
      return;
    }
    const bool long_call = load.total_cost >= t.long_call_bytes && many_positions;
    const int64_t least = long_call && layout.strip_rank == 0 ? t.long_column_bytes
                          : layout.row.size == 1              ? kLine
                                                              : t.column_bytes_per_thread;
    if (load.place_cost / threads >= least && choose(Strategy::Columns)) return;
    // A place that cannot be parted by columns would leave the other threads idle.
    const bool one_owner = sample.order == Order::Constant && !sample.shares_meet &&
                           layout.columns <= schedule.column_group && !problem.precise;
    if (one_owner) {
      schedule.threads = 1;
    } else if (sample.order != Order::Scattered && !sample.shares_meet &&
               (sorts || schedule.checkers > 1)) {
      schedule.strategy = Strategy::Ranges;
      return;
    }
  }
  if (sorts && schedule.threads == threads && choose(Strategy::Buckets)) return;
  schedule.threads = std::clamp<int64_t>(load.place_cost / t.least_column_bytes, 1, threads);
  if (schedule.threads > 1 && choose(Strategy::Columns)) return;
  // The checkers would share one pass over the indices.
  const bool copy_is_cheaper = times(schedule.table_bytes, t.undo_passes * schedule.checkers) <=
                               layout.positions * load.index_bytes;
  const bool can_fail =
      !problem.update.skips() && !is_one_mask(problem) && !problem.update.looks_first();
  if (can_fail && load.narrow && plain_table && copy_is_cheaper && choose(Strategy::Undo)) return;
  schedule.strategy = Strategy::Serial;
}

bool can_scatter(const Problem& problem, const CpuSchedule& schedule) {
  const Layout& layout = schedule.layout;
  const Number type = problem.indexed.front().type;
  // Those loops are built for the baseline, which converts float16 in software.
  if (problem.number == Number::Half && !problem.update.overwrites()) return false;
  // A scatter loop takes whole rows. Threads never part rows that narrow, but a tile may.
  return problem.in_line && !layout.folds_strips() && problem.indexed.back().type == type &&
         schedule.tile.columns >= layout.row.size &&
         with_scatter_indices(type, std::ssize(problem.indexed), kExists) &&
         has_fixed_rows(problem, layout);
}

bool is_crossed(const Problem& problem, const CpuSchedule& schedule, const Thresholds& t) {
  const Layout& layout = schedule.layout;
  if (layout.folded || layout.strip_rank == 0 || problem.negated || problem.update.derives()) {
    return false;
  }
  const Axis &row = layout.row, &strip = layout.strips().back();
  if (strip.values_stride != 1 || schedule.tile.columns < row.size) return false;
  // The positions are innermost.
  if (row.size == 1) {
    return problem.values_step != 0 &&
           strip.size * problem.element_bytes() >= t.min_crossed_strip_bytes;
  }
  return row.input_stride == 1 && row.values_stride > 1 &&
         row.size * strip.size >= t.min_crossed_elements;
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
  const bool interleaved = layout.row.input_stride > layout.unit && !layout.overlapping;
  const int64_t columns = std::min(
      layout.row.size, interleaved ? t.interleaved_columns : room / problem.element_bytes());
  const int64_t each =
      load.index_bytes + std::max(columns * problem.element_bytes(), t.min_row_cost);
  return {.positions = std::max(room / each, t.block_positions), .columns = columns};
}

}  // namespace

CpuSchedule schedule_cpu(const Problem& problem, const Target& target) {
  const Thresholds& t = target.thresholds;
  CpuSchedule schedule{.layout = make_layout(problem, target)};
  const Layout& layout = schedule.layout;
  if (layout.columns == 0) return schedule;
  const Load load = measure(problem, layout, t);

  schedule.block = std::min(t.block_positions, kBlockCapacity);
  schedule.tile = choose_tile(problem, layout, load, target);
  if (problem.update.factor == Factor::Given) {
    schedule.tile.columns = std::min(schedule.tile.columns, kStageBytes / problem.element_bytes());
  }
  schedule.view = problem.view && !layout.folded ? view_positions(problem) : layout.positions;
  // Short rows stay whole. Where places lie side by side, strips never share a line.
  schedule.column_group = load.row_bytes < kLine
                              ? layout.row.size * (layout.unit == 1 ? 1 : kLine / load.row_bytes)
                              : kLine / problem.element_bytes();
  schedule.threads = std::clamp<int64_t>(load.total_cost / t.bytes_per_thread, 1, target.cores);
  schedule.checkers =
      std::clamp<int64_t>(layout.positions / t.positions_per_checker, 1, target.cores);
  schedule.prefetch = load.touched_bytes > target.buffer_bytes || problem.update.gather;
  const bool whole_lines = load.row_bytes % kLine == 0;
  schedule.stream = problem.update.overwrites() && !problem.update.reads && !layout.overlapping &&
                    layout.span_bytes >= t.cold_table_bytes &&
                    times(layout.positions, load.row_bytes) >= t.min_stream_bytes &&
                    load.row_bytes >= (whole_lines ? kLine : t.min_ragged_stream_row);
  choose_tallying(problem, t, schedule);
  choose_strategy(problem, load, target, schedule);
  if (problem.precise && schedule.strategy != Strategy::Widened) {
    schedule.precise_slots = choose_precise_slots(problem, schedule, t);
  }
  schedule.one_block =
      schedule.strategy == Strategy::Serial && !problem.precise &&
      layout.positions <= std::min({schedule.block, schedule.tile.positions, schedule.view});
  schedule.crossed = is_crossed(problem, schedule, t);
  schedule.scatter = !schedule.one_block && !schedule.crossed && can_scatter(problem, schedule);
  return schedule;
}

bool wants_sample(const Problem& problem, const CpuSchedule& schedule, const Thresholds& t) {
  if (schedule.strategy == Strategy::Buckets) return true;
  return schedule.layout.positions >= t.min_sampled_positions && !problem.update.reads &&
         !problem.self_overlap && !is_one_mask(problem);
}

bool are_few_rows(const Update& update, int64_t rows, int64_t row_bytes, const Thresholds& t) {
  const int64_t block = std::min(t.block_positions, kBlockCapacity);
  return !update.looks_first() && rows <= block && times(rows, row_bytes) <= t.bytes_per_thread;
}

int64_t sieve_slots(const Layout& layout, const Thresholds& t) {
  const int64_t slots = layout.positions + layout.positions / 2 + 1;
  const bool few_places = layout.places / t.max_bits_per_position <= layout.positions;
  return few_places || slots > std::numeric_limits<uint32_t>::max() ? 0 : slots;
}

int64_t scratch_bytes(const CpuSchedule& schedule) {
  const Layout& layout = schedule.layout;
  const int64_t marks =
      schedule.tallying == Tallying::Marks ? schedule.talliers * layout.places : 0;
  const int64_t always = marks + schedule.threads * schedule.precise_slots * kBytesPerSlot;
  const BucketRule& rule = schedule.buckets;
  switch (schedule.strategy) {
    case Strategy::Undo: return 2 * table_pitch(schedule);
    case Strategy::Widened: return always + 3 * table_pitch(schedule);
    case Strategy::Tables: return always + schedule.threads * table_pitch(schedule);
    case Strategy::Ranges: {
      if (schedule.min_run == 0) return always;
      // Beside the whole runs, each block may begin and end a stretch.
      const int64_t blocks = layout.positions / std::min(schedule.block, schedule.view);
      return always + (layout.positions / schedule.min_run + 4 * blocks) * kBytesPerStretch;
    }
    case Strategy::Buckets:
      // The places, the sorted list, each sorter's counts, and four words for each bucket.
      return always + layout.positions * (kPlaceBytes + record_bytes(rule.carried_bytes)) +
             rule.sorters * counts_per_sorter(rule) * 4 + (int64_t{16} << rule.bits);
    default: return always;
  }
}

}  // namespace pypto::core
