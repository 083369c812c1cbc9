// How positions are sorted into segments, and what that takes. See Note [Segments].
#pragma once

#include <bit>

#include "core/plan/shares.h"
#include "core/segments/segments.h"

namespace pypto::core {

struct SegmentRule {
  int64_t sorters;
  int passes;
  // A pass counts so many digits. If there are several passes, that is 2^bits.
  int64_t digits;
  int bits;
};

// What the sorters' counts take. A line between them keeps each off the others' lines.
inline int64_t counts_bytes(int64_t sorters, int64_t digits) {
  return sorters * (digits * sizeof(int32_t) + kLine);
}

inline SegmentRule make_segment_rule(int64_t positions, int64_t places, const Target& target) {
  const Thresholds& t = target.thresholds;
  const int64_t sorters = threads_for(positions, t.sort_cost, target);
  // Counts take at most half of a thread's scratch, and must not outweigh its positions.
  const int64_t room = std::max<int64_t>(t.scratch_per_thread / 2 / sizeof(int32_t), 2);
  if (places <= std::clamp<int64_t>(positions / sorters * t.max_places_per_position, 2, room)) {
    return {.sorters = sorters, .passes = 1, .digits = places, .bits = 0};
  }
  // Two lists are filled for each digit, and their ends stay in L2.
  const int most = std::bit_width(uint64_t(std::min(4 * t.max_buckets, room))) - 1;
  const int all = std::bit_width(uint64_t(places - 1));
  const int passes = std::max<int>(ceil_div(all, most), 2), bits = ceil_div(all, passes);
  return {.sorters = sorters, .passes = passes, .digits = int64_t{1} << bits, .bits = bits};
}

inline int64_t list_bytes(int64_t positions) {
  return (positions + kListPadding) * sizeof(int32_t);
}

// The most that making segments allocates.
inline int64_t segment_bytes(int64_t positions, int64_t places, bool gathers, bool sorts,
                             const Target& target) {
  if (!sorts) return (1 + gathers) * list_bytes(positions);
  const SegmentRule rule = make_segment_rule(positions, places, target);
  return (rule.passes > 1 ? 4 : 2 + gathers) * list_bytes(positions) +
         counts_bytes(rule.sorters, rule.digits);
}

}  // namespace pypto::core
