// From where each segment ends to the place of each entry. See Note [Segments].
#pragma once

#include <span>

#include "core/arithmetic.h"

namespace pypto::core {

// Writes places[share]. The ends do not fall, and the last is not before the share's.
template <class End>
void places_from_ends(std::span<const End> ends, Range share, int32_t* places) {
  auto place = int32_t(std::ranges::upper_bound(ends, share.begin) - ends.begin());
  for (int64_t i = share.begin; i < share.end; i = ends[place++]) {
    const int64_t end = std::min<int64_t>(ends[place], share.end);
    // Most segments are short, and a loop that ends with one would be mispredicted.
    constexpr int64_t kUsual = 16;
    if (end <= i + kUsual && i + kUsual <= share.end) {
      std::fill_n(places + i, kUsual, place);
    } else {
      std::fill(places + i, places + end, place);
    }
  }
}

}  // namespace pypto::core
