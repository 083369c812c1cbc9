#include "core/segments/ends.h"

#include <numeric>

namespace pypto::core {

template <class End>
void places_from_ends(std::span<const End> ends, Range share, int32_t* places) {
  // Most segments are short, and a loop that ends with one would be mispredicted. So each is
  // written in whole steps, and the next one overwrites what was too much.
  constexpr int64_t kStep = 16;
  auto place = int32_t(std::ranges::upper_bound(ends, share.begin) - ends.begin());
  if (!ends.empty() && std::ssize(ends) > 2 * int64_t(ends.back())) {
    // Most segments are empty. Each marks where it starts, and the last to start there has entries.
    std::fill(places + share.begin, places + share.end, 0);
    for (int64_t i = share.begin; i < share.end; i = ends[place++]) places[i] = place;
    std::partial_sum(places + share.begin, places + share.end, places + share.begin,
                     [](int32_t before, int32_t own) { return std::max(before, own); });
    return;
  }
  for (int64_t i = share.begin; i < share.end; i = ends[place++]) {
    const int64_t end = ends[place];
    if (end + kStep > share.end) {
      std::fill(places + i, places + std::min(end, share.end), place);
      continue;
    }
    do {
      std::fill_n(places + i, kStep, place);
    } while ((i += kStep) < end);
  }
}

template void places_from_ends(std::span<const int32_t>, Range, int32_t*);
template void places_from_ends(std::span<const int64_t>, Range, int32_t*);

}  // namespace pypto::core
