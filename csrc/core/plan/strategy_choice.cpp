#include "core/plan/strategy_choice.h"

#include <bit>

#include "core/loops.h"
#include "core/record.h"

namespace pypto::core {
namespace {

int log2_ceil(int64_t n) { return std::bit_width(uint64_t(std::max<int64_t>(n, 1) - 1)); }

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
    const bool quick = in_cache && times(problem.gathered_rows, load.row_bytes) <=
                                       t.sort_gathers_caches * target.buffer_bytes;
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
  schedule.table_bytes = times(*schedule.table_rows, pitch);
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

// Each method takes the strategy that it is named after if that suits the call and fits the
// promised scratch.
class Choice {
 public:
  Choice(const Problem& problem, const Load& load, const Target& target, CpuSchedule& schedule)
      : problem_(problem),
        load_(load),
        target_(target),
        t_(target.thresholds),
        schedule_(schedule),
        layout_(schedule.layout),
        threads_(schedule.threads),
        in_any_case_(scratch_bytes(schedule)) {}

  void make() {
    if (problem_.update.reads) return share_out_read(load_, t_, schedule_);
    if (layout_.folded || layout_.overlapping) return serial();
    if (mask_fill() || (threads_ == 1 && layout_.positions <= schedule_.block) || widened()) return;
    size_private_tables(problem_, schedule_);
    if (runs() || tables()) return;
    schedule_.threads = threads_;
    schedule_.buckets = make_bucket_rule(problem_, schedule_, load_, target_);
    const bool sorts = sorting_pays(problem_, schedule_, load_, target_);
    if (threads_ > 1 &&
        (interleaved_columns() || positions(sorts) || long_columns() || ranges(sorts)))
      return;
    if (sorts && !has_one_owner() && take(Strategy::Buckets, threads_)) return;
    if (!short_columns() && !undo()) serial();
  }

 private:
  bool take(Strategy strategy, int64_t threads) {
    schedule_.strategy = strategy;
    schedule_.threads = threads;
    return scratch_bytes(schedule_) == in_any_case_ || spare_scratch(problem_, schedule_, t_) >= 0;
  }

  void serial() { take(Strategy::Serial, 1); }

  bool has_plain_table() const {
    return problem_.dense && !problem_.negated && !problem_.precise &&
           problem_.element_bytes() <= 8 && problem_.update.factor != Factor::Match;
  }

  bool has_many_positions() const {
    return layout_.positions >= t_.positions_per_thread * threads_;
  }

  // One place that cannot be parted by columns would leave the other threads idle.
  bool has_one_owner() const {
    return problem_.sample.order == Order::Constant && !problem_.sample.shares_meet &&
           layout_.columns <= schedule_.column_group && !problem_.precise;
  }

  bool mask_fill() {
    const bool has_lines =
        (problem_.laid_out_alike && problem_.dense) || problem_.mask_line >= t_.min_line_positions;
    // The work is in the whole mask, however little of it is true.
    return problem_.update.source == Source::Fill && has_lines && !problem_.negated &&
           problem_.parts() == 1 &&
           take(Strategy::MaskFill,
                std::clamp<int64_t>(layout_.span_bytes / t_.bytes_per_thread, 1, target_.cores));
  }

  bool widened() {
    schedule_.table_bytes = layout_.span_bytes;
    return problem_.precise && with_precise_type(problem_.number, *problem_.precise, kExists) &&
           problem_.dense && !problem_.negated && load_.row_bytes < kLine &&
           layout_.span_bytes / t_.widened_per_written <= load_.total_cost &&
           take(Strategy::Tables, 1);
  }

  bool runs() {
    if (!rows_join(problem_, schedule_, load_)) return false;
    const bool meet = problem_.sample.shares_meet;
    // Strips can still be shared out, and on many threads so can places.
    if (meet && (layout_.strip_rank > 0 || threads_ >= t_.min_threads_to_sort_cached)) return false;
    // A run goes at the speed of a copy, and not at that of narrow rows.
    const int64_t bytes = times(layout_.positions * layout_.columns, problem_.element_bytes());
    const int64_t threads = std::max(bytes / t_.bytes_per_thread, schedule_.checkers);
    schedule_.min_run = t_.min_run;
    if (take(Strategy::Ranges, meet ? 1 : std::min(threads, threads_))) return true;
    schedule_.min_run = 0;
    return false;
  }

  bool tables() {
    if (threads_ == 1 || !has_plain_table() ||
        order_matters(problem_.update.combine, problem_.number)) {
      return false;
    }
    // A private table is cleared, read and added once, which a thread's work must outweigh. One
    // that is too large for the cache takes longer over that, and long rows less over their work.
    const int64_t work = load_.total_cost / schedule_.table_bytes;
    const int64_t tables = std::min(threads_, work);
    const bool quick = schedule_.table_bytes <= target_.buffer_bytes && load_.narrow;
    const bool pays = quick ? tables * 2 > threads_ : work >= threads_ * t_.work_per_large_table;
    return pays && !has_long_columns() && take(Strategy::Tables, tables);
  }

  bool positions(bool sorts) {
    // Where even one thread would sort, a promise of unique places must not stop several.
    const bool sorts_for_cache = sorts && load_.narrow && schedule_.buckets.separate &&
                                 !problem_.sample.local &&
                                 load_.touched_bytes >= t_.sort_alone_table_bytes;
    return problem_.update.unique && has_many_positions() && !sorts_for_cache &&
           take(Strategy::Positions, threads_);
  }

  bool has_long_columns() const {
    const bool long_call = load_.total_cost >= t_.long_call_bytes && has_many_positions();
    const int64_t least = long_call && layout_.strip_rank == 0 ? t_.long_column_bytes
                          : layout_.row.size == 1              ? kLine
                                                               : t_.column_bytes_per_thread;
    return load_.place_cost / threads_ >= least;
  }

  // Threads that took places would keep taking the same lines from each other.
  bool interleaved_columns() {
    return layout_.interleaved() && layout_.columns / schedule_.column_group >= threads_ &&
           take(Strategy::Columns, threads_);
  }

  bool long_columns() { return has_long_columns() && take(Strategy::Columns, threads_); }

  bool ranges(bool sorts) {
    const Sample& sample = problem_.sample;
    return sample.order != Order::Scattered && !sample.shares_meet && !has_one_owner() &&
           (sorts || schedule_.checkers > 1) && take(Strategy::Ranges, threads_);
  }

  bool short_columns() {
    const int64_t threads = std::min(load_.place_cost / t_.least_column_bytes, threads_);
    return threads > 1 && take(Strategy::Columns, threads);
  }

  bool undo() {
    // The checkers would share one pass over the indices.
    const bool copy_is_cheaper =
        times(schedule_.table_bytes, t_.undo_passes * schedule_.checkers) <=
        layout_.positions * load_.index_bytes;
    const bool can_fail =
        !problem_.update.skips() && !is_one_mask(problem_) && !problem_.update.looks_first();
    return can_fail && load_.narrow && has_plain_table() && copy_is_cheaper &&
           take(Strategy::Tables, 1);
  }

  const Problem& problem_;
  const Load& load_;
  const Target& target_;
  const Thresholds& t_;
  CpuSchedule& schedule_;
  const Layout& layout_;
  // The most that the work repays.
  const int64_t threads_;
  const int64_t in_any_case_;
};

}  // namespace

void choose_strategy(const Problem& problem, const Load& load, const Target& target,
                     CpuSchedule& schedule) {
  Choice(problem, load, target, schedule).make();
}

}  // namespace pypto::core
