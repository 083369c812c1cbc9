#include "core/cpu/positions.h"

#include <atomic>

#include "core/cpu/walk.h"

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

bool locate(const Job& job, Range positions, int64_t* places) {
  bool inside = true;
  for_each_line(job.position_sizes, positions, [&](int64_t position, int64_t count) {
    int64_t* const out = places + (position - positions.begin);
    bool first = true;
    if (job.folded_steps) {
      const int64_t start = offset_at(job.position_sizes, job.folded_steps, position);
      const int64_t step = job.folded_steps[job.position_sizes.size() - 1];
      for (int64_t i = 0; i < count; ++i) out[i] = start + i * step;
      first = false;
    }
    for (const IndexOperand& index : job.indices) {
      IndexRun run = index.run;
      run.data += offset_at(job.position_sizes, index.steps, position);
      inside &= job.kernels.locate(run, count, first, out);
      first = false;
    }
  });
  return inside;
}

bool read_block(const Job& job, Range positions, Block& block) {
  const bool inside = locate(job, positions, block.to);
  if (!inside && !job.problem.update.skips()) return false;
  const int64_t count = positions.size();
  if (job.values_step) {
    for (int64_t i = 0; i < count; ++i) block.from[i] = positions.begin + i;
  } else {
    const int64_t step = job.values_steps[job.position_sizes.size() - 1];
    for_each_line(job.position_sizes, positions, [&](int64_t position, int64_t size) {
      const int64_t start = offset_at(job.position_sizes, job.values_steps, position);
      int64_t* const out = block.from + (position - positions.begin);
      for (int64_t i = 0; i < size; ++i) out[i] = start + i * step;
    });
  }
  int64_t kept = count;
  if (!inside) {
    kept = 0;
    for (int64_t i = 0; i < count; ++i) {
      const int64_t place = block.to[i];
      block.to[kept] = place;
      block.from[kept] = block.from[i];
      kept += place != kNowhere;
    }
  }
  block.count = kept;
  return true;
}

bool check_indices(const Job& job) {
  if (job.problem.update.skips()) return true;
  const int64_t checkers = job.schedule.checkers;
  std::atomic<bool> inside = true;
  job.runtime.parallel(checkers, [&](int64_t checker) {
    int64_t places[kBlockCapacity];
    const Range share = even_part(job.layout().positions, checkers, checker);
    const auto check = [&](Range run) { return locate(job, run, places); };
    if (!for_each_run(job, share, job.schedule.block, check)) inside = false;
  });
  return inside;
}

bool looks_sorted(const Job& job) {
  const int64_t samples = std::max<int64_t>(job.thresholds.order_samples, 2);
  const int64_t positions = job.layout().positions;
  int64_t previous = 0;
  for (int64_t i = 0; i < samples; ++i) {
    const int64_t place = place_at(job, (positions - 1) * i / (samples - 1));
    if (place == kNowhere) continue;
    if (place < previous) return false;
    previous = place;
  }
  return true;
}

bool looks_constant(const Job& job) {
  const int64_t quarter = job.layout().positions / 4;
  const int64_t place = place_at(job, quarter);
  return place != kNowhere && place == place_at(job, 3 * quarter);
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
        std::min(positions, end + positions / threads / job.thresholds.range_slack_divisor));
    ranges[thread] = {begin, std::max(begin, end)};
    begin = ranges[thread].end;
  }

  // The lowest and highest place of each range. As unsigned, kNowhere is never the lowest.
  std::vector<std::pair<uint64_t, int64_t>> bounds(threads);
  std::atomic<bool> inside = true;
  job.runtime.parallel(threads, [&](int64_t thread) {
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
