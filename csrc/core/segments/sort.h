// From indices to segments. See Note [Segments].
#pragma once

#include <optional>

#include "core/cpu/machine.h"
#include "core/segments/segments.h"

namespace pypto::core {

// Neither the positions, the places nor the rows may be more than kMaxListed.
struct Unsorted {
  int64_t positions;
  int64_t places;
  // Writes the places of up to a block of positions, or kNowhere, and says whether none is that.
  std::function<bool(Range, int32_t*)> locate;
  // values_index, if there is one.
  std::optional<Entries> rows;
  bool skips;
  // Places that only fall are segments too, but for this.
  bool must_rise = false;
};

// Reads a vector of places.
Unsorted unsorted(const Entries& index, const std::optional<Entries>& rows, int64_t positions,
                  const Kernels& kernels);

struct SegmentLists {
  Runtime::Buffer places;
  Runtime::Buffer order;
  Runtime::Buffer rows;
  int64_t count;

  Segments view() const {
    const auto list = [](const Runtime::Buffer& buffer) {
      return reinterpret_cast<const int32_t*>(buffer.get());
    };
    return {.places = list(places), .order = list(order), .rows = list(rows), .count = count};
  }
};

// Checks and lists the positions, or gives nothing at a bad index. With `sorts`, each place then
// has one segment. Otherwise it has one for each time that the index comes back to it.
std::optional<SegmentLists> make_segments(const Unsorted& given, bool sorts,
                                          const Machine& machine);

// The entries of the segment that holds this one, where each place has only one.
Range segment_at(const Segments& segments, int64_t entry);

}  // namespace pypto::core
