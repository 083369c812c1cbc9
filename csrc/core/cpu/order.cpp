#include "core/cpu/order.h"

#include "core/cpu/positions.h"

namespace pypto::core {
namespace {

int64_t place_at(const Job& job, int64_t position) {
  int64_t place = 0;
  locate(job, {position, position + 1}, &place);
  return place;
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

}  // namespace

Sample sample_indices(const Job& job) {
  const Thresholds& t = job.thresholds();
  const int64_t positions = job.layout().positions;
  const int64_t windows = std::max<int64_t>(t.sample_windows, 2);
  const int64_t length = std::clamp<int64_t>(positions / windows, 1, t.window_positions);
  Range touched{kHuge, 0}, previous{};
  bool rises = true, falls = true;
  int64_t seen = 0, close = 0;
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
  }
  if (seen < 2) return {};
  Sample sample{.touched = touched, .local = 4 * close >= 3 * windows};
  if (!rises && !falls) return sample;
  const int64_t place = place_at(job, positions / 4);
  const bool constant = place != kNowhere && place == place_at(job, positions / 4 * 3);
  sample.order = constant ? Order::Constant : Order::Sorted;
  return sample;
}

}  // namespace pypto::core
