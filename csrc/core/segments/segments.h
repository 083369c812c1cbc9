// Note [Segments]
//
// A stable sort by destination gives each place its segment: the positions that select it, in their
// first order. With places 5 2 5 7 2 and values_index 9 8 7 6 5:
//
//   places  2 2 5 5 7
//   order   1 4 0 2 3
//   rows    8 5 9 7 6
//
// A segment ends where `places` changes. So nothing has the table's size, a share of the work is a
// range of entries, and positions that are in order already are their own segments. A place is
// reduced in registers and stored once, and its derivatives find all of its operands together.
#pragma once

#include <cstdint>
#include <limits>

namespace pypto::core {

// The lists hold places, positions and rows in 32 bits.
inline constexpr int64_t kMaxListed = std::numeric_limits<int32_t>::max();

// Each list may be read this far beyond its end, to request memory.
inline constexpr int64_t kListPadding = 32;

struct Segments {
  // Negative for a position that is skipped.
  const int32_t* places;
  // Null where the positions are in their own order.
  const int32_t* order;
  // Null where values are not gathered.
  const int32_t* rows;
  int64_t count;

  int64_t position(int64_t entry) const { return order ? order[entry] : entry; }
  int64_t row(int64_t entry) const { return rows ? rows[entry] : position(entry); }
};

}  // namespace pypto::core
