#include "core/plan/sorting.h"

#include <bit>

#include "core/plan/shares.h"
#include "core/record.h"
#include "core/segments/segments.h"

namespace pypto::core {
namespace {

int log2_ceil(int64_t n) { return std::bit_width(uint64_t(std::max<int64_t>(n, 1) - 1)); }

// A record has room for one word: any bytes that are copied, or one number that is combined.
bool carries_rows(const Problem& problem, const Load& load, const Layout& layout) {
  return load.row_bytes <= 8 && (problem.update.overwrites() || layout.row.size == 1) &&
         layout.strip_rank == 0 && has_fixed_rows(problem, layout);
}

// What it adds to a row's cost that it lies anywhere in so many bytes.
double cost_of_misses(double row_cost, double bytes, const Target& target) {
  const auto share_beyond = [&](int64_t cache) { return std::max(0.0, 1 - cache / bytes); };
  const Thresholds& t = target.thresholds;
  return share_beyond(target.buffer_bytes) * row_cost / 2 +
         share_beyond(t.cold_table_bytes) * t.miss_cost;
}

}  // namespace

bool can_be_listed(const Problem& problem, const Layout& layout) {
  return std::max({layout.places, layout.positions, problem.gathered_rows}) <= kMaxListed &&
         !is_one_mask(problem) && (problem.values_step || problem.update.derives());
}

// For each position:
//
//   with no sort:  the place + its misses + the check
//   with one:      (the sort + the place + what is left of its misses) / threads
//
// A bucket stays in cache, so where the lists carry the values a line misses only once. Otherwise
// they are read with gaps, which wastes up to two lines for each row, and as many misses remain.
bool sorting_pays(const Problem& problem, const Load& load, const Target& target,
                  const CpuSchedule& outline) {
  const Layout& layout = outline.layout;
  const Sample& sample = problem.sample;
  if (!can_be_listed(problem, layout)) return false;
  const double place = load.place_cost, positions = layout.positions, threads = outline.threads;
  const bool is_scattered = sample.order == Order::Scattered && !sample.local;
  const double misses = is_scattered ? cost_of_misses(place, load.touched_bytes, target) : 0;
  double unsorted = place + misses + load.index_bytes / threads;
  if (problem.precise) {
    // Every place's sum would be held to the end.
    const double held = std::min(load.touched_bytes, load.total_cost);
    unsorted += cost_of_misses(2 * place, 2 * held, target);
  }

  double sorted = target.thresholds.sort_cost + place;
  if (problem.update.gather || carries_rows(problem, load, layout)) {
    sorted +=
        misses * std::min(1.0, load.touched_bytes / std::max<double>(place, kLine) / positions);
  } else {
    sorted += misses + std::min<double>(place, 2 * kLine);
  }
  // A sort starts the threads twice more.
  const double starts = threads > 1 ? 2 * target.thresholds.cost_per_thread : 0;
  return sorted / threads + starts / positions < unsorted;
}

BucketRule make_bucket_rule(const Problem& problem, const Load& load, const Target& target,
                            const CpuSchedule& outline) {
  const Layout& layout = outline.layout;
  const Thresholds& t = target.thresholds;
  BucketRule rule{};
  if (carries_rows(problem, load, layout)) rule.carried_bytes = load.row_bytes;
  // Rows that share lines of values are best read in order.
  const bool carries = rule.carried_bytes > 0;
  rule.separate = carries || load.row_bytes >= kLine;

  // A separate bucket's places take a quarter of the cache.
  const int64_t touched =
      carries ? load.touched_bytes : std::min(load.touched_bytes, load.total_cost);
  int64_t count =
      rule.separate ? std::min(times(touched, 4) / target.buffer_bytes, t.max_buckets) : 0;
  if (outline.threads > 1) count = std::max(count, outline.threads * t.buckets_per_thread);
  rule.bits = std::max(1, log2_ceil(std::min(count, times(layout.positions, 2))));
  count = int64_t{1} << rule.bits;

  // Neighbouring places share a bucket: a line of them, against false sharing, and where the order
  // of values does not matter a few pages.
  const int64_t granule = std::max(kLine, carries ? std::min(touched / count, t.local_bytes) : 0);
  rule.shift = log2_ceil(ceil_div(granule, times(layout.unit, problem.element_bytes())));
  // A sorter keeps a count for every bucket, which must not outweigh its positions.
  rule.sorters = std::min({threads_for(layout.positions, t.sort_cost, target), outline.threads,
                           ceil_div(layout.positions, count)});
  return rule;
}

}  // namespace pypto::core
