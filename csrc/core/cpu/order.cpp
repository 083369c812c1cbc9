#include "core/cpu/order.h"

#include <atomic>

#include "core/cpu/positions.h"

namespace pypto::core {
namespace {

int64_t place_at(const Job& job, int64_t position) {
  int64_t place = 0;
  locate(job, {position, position + 1}, &place);
  return place;
}

// Moves a cut forward, no further than `limit`, until it parts two different places.
int64_t next_change(const Job& job, int64_t cut, int64_t limit) {
  const int64_t place = place_at(job, cut - 1);
  while (place != kNowhere && cut < limit) {
    const int64_t middle = cut + (limit - cut) / 2;
    if (place_at(job, middle) == place) {
      cut = middle + 1;
    } else {
      limit = middle;
    }
  }
  return cut;
}

}  // namespace

Order sample_order(const Job& job) {
  const int64_t samples = std::max<int64_t>(job.thresholds().order_samples, 2);
  const int64_t positions = job.layout().positions;
  int64_t previous = 0;
  for (int64_t i = 0; i < samples; ++i) {
    const int64_t place = place_at(job, (positions - 1) * i / (samples - 1));
    if (place == kNowhere) continue;
    if (place < previous) return Order::Scattered;
    previous = place;
  }
  const int64_t place = place_at(job, positions / 4);
  const bool constant = place != kNowhere && place == place_at(job, positions / 4 * 3);
  return constant ? Order::Constant : Order::Rising;
}

std::vector<Range> disjoint_ranges(const Job& job) {
  const int64_t threads = job.schedule.threads;
  const int64_t positions = job.layout().positions;
  std::vector<Range> ranges(threads);
  int64_t begin = 0;
  for (int64_t thread = 0; thread < threads; ++thread) {
    int64_t end = even_part(positions, threads, thread).end;
    end = next_change(
        job, end,
        std::min(positions, end + positions / threads / job.thresholds().range_slack_divisor));
    ranges[thread] = {begin, std::max(begin, end)};
    begin = ranges[thread].end;
  }

  // The lowest and highest place of each range. As unsigned, kNowhere is never the lowest.
  std::vector<std::pair<uint64_t, int64_t>> bounds(threads);
  std::atomic<bool> inside = true;
  job.runtime().parallel(threads, [&](int64_t thread) {
    int64_t places[kBlockCapacity];
    uint64_t lowest = uint64_t(kNowhere);
    int64_t highest = kNowhere;
    for_each_run(job, ranges[thread], job.schedule.block, [&](Range run) {
      if (!locate(job, run, places) && !job.problem.update.skips()) inside = false;
      for (int64_t i = 0; i < run.size(); ++i) {
        lowest = std::min(lowest, uint64_t(places[i]));
        highest = std::max(highest, places[i]);
      }
      return true;
    });
    bounds[thread] = {lowest, highest};
  });
  if (!inside) return {};
  int64_t taken = kNowhere;
  for (const auto& [lowest, highest] : bounds) {
    if (highest == kNowhere) continue;
    if (int64_t(lowest) <= taken) return {};
    taken = highest;
  }
  return ranges;
}

}  // namespace pypto::core
