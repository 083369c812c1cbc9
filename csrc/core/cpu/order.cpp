#include "core/cpu/order.h"

#include "core/cpu/positions.h"

namespace pypto::core {
namespace {

int64_t place_at(const Job& job, int64_t position) {
  int64_t place = 0;
  locate(job, {position, position + 1}, &place);
  return place;
}

// The range from the lowest to the highest of these places. It is empty if all are kNowhere.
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

// Whether an index rises along the outermost dimension of the positions, and changes along no
// other.
bool rises_by_lines(const Job& job, const IndexOperand& index) {
  const std::span inner(index.steps + 1, job.position_sizes.size() - 1);
  if (inner.empty() || std::ranges::any_of(inner, std::identity())) return false;
  Entries entries = index.entries;
  entries.step = index.steps[0];
  entries.stride = 1;
  // Each block follows the last entry of the one before.
  int64_t numbers[kBlockCapacity + 1] = {kNowhere};
  for (int64_t left = job.position_sizes[0], count; left > 0; left -= count) {
    count = std::min(left, kBlockCapacity);
    job.kernels().locate(entries, count, /*first=*/true, numbers + 1);
    int64_t falls = 0;
    for (int64_t i = 0; i < count; ++i) falls |= numbers[i + 1] - numbers[i] - 1;
    if (falls < 0) return false;
    numbers[0] = numbers[count];
    entries.data += count * entries.step;
  }
  return true;
}

Sample sample_windows(const Job& job) {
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

}  // namespace

Sample sample_indices(const Job& job) {
  Sample sample = sample_windows(job);
  const auto rises = [&](const IndexOperand& index) { return rises_by_lines(job, index); };
  if (job.schedule.threads > 1 && std::ranges::any_of(job.indices, rises)) {
    sample.lines_apart = job.position_sizes[0];
  }
  return sample;
}

}  // namespace pypto::core
