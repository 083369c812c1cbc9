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

// The least range that holds these places. It is empty if all are kNowhere.
Range hull_of(const int64_t* places, int64_t count) {
  // As unsigned, kNowhere is never the lowest.
  uint64_t lowest = kHuge;
  int64_t highest = kNowhere;
  for (int64_t i = 0; i < count; ++i) {
    lowest = std::min(lowest, uint64_t(places[i]));
    highest = std::max(highest, places[i]);
  }
  return {int64_t(lowest), highest + 1};
}

Range joined(Range a, Range b) { return {std::min(a.begin, b.begin), std::max(a.end, b.end)}; }

// How many of the places, from the first, go up or down by `step` each.
int64_t streak_length(const int64_t* places, int64_t count, int64_t step) {
  int64_t breaks = 0;
  for (int64_t i = 1; i < count; ++i) breaks |= (places[i] - places[i - 1]) ^ step;
  if (breaks == 0) return count;
  int64_t length = 1;
  while (places[length] - places[length - 1] == step) ++length;
  return length;
}

// 1 or -1 if the places start as a streak that the planner can use, and otherwise 0.
int64_t step_of(const Job& job, const int64_t* places, int64_t count) {
  const int64_t step = count > 1 ? places[1] - places[0] : 0;
  return step == 1 || (step == -1 && job.layout().row.size == 1) ? step : 0;
}

void append(Stretches& stretches, const Stretch& next) {
  if (!stretches.empty()) {
    Stretch& last = stretches.back();
    const bool goes_on = next.step == 0 || (next.step > 0 ? next.places.begin == last.places.end
                                                          : next.places.end == last.places.begin);
    if (last.step == next.step && goes_on) {
      last.positions.end = next.positions.end;
      last.places = joined(last.places, next.places);
      return;
    }
  }
  stretches.push_back(next);
}

// Takes streaks from the front of a block for as long as it has them, and then the rest as it is.
void append_block(const Job& job, Range block, const int64_t* places, int64_t least,
                  Stretches& stretches) {
  for (bool first = true; least > 0 && block.size() > 0; first = false) {
    const int64_t step = step_of(job, places, block.size());
    const int64_t length = step == 0 ? 1 : streak_length(places, block.size(), step);
    // A streak may have begun in the block before, or go on in the next.
    if (length < least && !first && length < block.size()) break;
    const auto [lowest, highest] = std::minmax(places[0], places[length - 1]);
    append(stretches, {.positions = {block.begin, block.begin + length},
                       .places = {lowest, highest + 1},
                       .step = step});
    block.begin += length;
    places += length;
  }
  if (block.size() == 0) return;
  append(stretches, {.positions = block, .places = hull_of(places, block.size()), .step = 0});
}

}  // namespace

Sample sample_indices(const Job& job) {
  const Thresholds& t = job.thresholds();
  const int64_t positions = job.layout().positions;
  const int64_t windows = std::max<int64_t>(t.sample_windows, 2);
  const int64_t length = std::clamp<int64_t>(positions / windows, 1, t.window_positions);
  Range touched{kHuge, 0}, previous{};
  bool rises = true, falls = true;
  int64_t seen = 0, close = 0, streaking = 0;
  for (int64_t i = 0; i < windows; ++i) {
    int64_t places[kBlockCapacity];
    const int64_t count = std::min(length, kBlockCapacity);
    const int64_t begin = (positions - count) * i / (windows - 1);
    const bool inside = locate(job, {begin, begin + count}, places);
    const Range hull = hull_of(places, count);
    if (hull.end == 0) continue;
    if (seen++ > 0) {
      rises &= hull.begin + 1 >= previous.end;
      falls &= hull.end <= previous.begin + 1;
    }
    previous = hull;
    touched = joined(touched, hull);
    const bool telling = inside && count > 1;
    close += telling && times(hull.size() - 1, job.unit_bytes()) <= t.local_bytes;
    const int64_t step = telling ? step_of(job, places, count) : 0;
    streaking += step != 0 && streak_length(places, count, step) == count;
  }
  if (seen < 2) return {};
  const auto most = [&](int64_t count) { return 4 * count >= 3 * windows; };
  Sample sample{.touched = touched, .local = most(close), .streaks = most(streaking)};
  if (!rises && !falls) return sample;
  const int64_t place = place_at(job, positions / 4);
  const bool constant = place != kNowhere && place == place_at(job, positions / 4 * 3);
  sample.order = constant ? Order::Constant : Order::Sorted;
  return sample;
}

std::vector<Stretches> survey(const Job& job, const Survey& how) {
  const int64_t threads = how.shares;
  const int64_t positions = job.layout().positions;
  const int64_t slack = positions / threads / job.thresholds().slack_divisor;
  std::vector<int64_t> cuts(threads + 1);
  for (int64_t thread = 0; thread < threads; ++thread) {
    const int64_t end = even_part(positions, threads, thread).end;
    cuts[thread + 1] =
        std::max(cuts[thread], next_change(job, end, std::min(positions, end + slack)));
  }

  std::vector<Stretches> shares(threads);
  std::atomic<bool> valid = true;
  job.runtime().parallel(threads, [&](int64_t thread) {
    int64_t places[kBlockCapacity];
    Stretches own;
    const auto read = [&](Range batch) {
      const bool inside = locate(job, batch, places);
      append_block(job, batch, places, inside ? how.min_streak : 0, own);
      return inside || job.problem.update.skips();
    };
    if (!for_each_batch(job, {cuts[thread], cuts[thread + 1]}, job.schedule.block, read))
      valid = false;
    shares[thread] = std::move(own);
  });
  if (!valid) shares.clear();
  return shares;
}

bool lie_apart(std::span<const Stretches> shares) {
  if (shares.size() == 1) return true;
  std::vector<std::pair<Range, const Stretches*>> all;
  for (const Stretches& share : shares) {
    for (const Stretch& stretch : share) {
      if (stretch.places.end > 0) all.emplace_back(stretch.places, &share);
    }
  }
  std::ranges::sort(all, {}, [](const auto& each) { return each.first.begin; });
  int64_t taken = 0;
  const Stretches* owner = nullptr;
  for (const auto& [places, share] : all) {
    if (places.begin < taken && share != owner) return false;
    taken = std::max(taken, places.end);
    owner = share;
  }
  return true;
}

}  // namespace pypto::core
