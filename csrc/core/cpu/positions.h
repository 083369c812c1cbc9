// Reading a job's indices, a block of positions at a time.
#pragma once

#include "core/cpu/job.h"

namespace pypto::core {

// The rows of input and of values that some positions select. Where values are derived, `from`
// holds the positions themselves.
struct Block {
  int64_t to[kBlockCapacity];
  int64_t from[kBlockCapacity];
  int64_t count;
};

// Calls visit(Range) on pieces of at most `length` positions that cross no view, until it returns
// false.
template <class Visit>
bool for_each_batch(const Job& job, Range positions, int64_t length, Visit visit) {
  const int64_t view = job.schedule.view;
  for (int64_t begin = positions.begin; begin < positions.end;) {
    const int64_t view_end = begin < view ? view : (begin / view + 1) * view;
    const int64_t end = std::min({begin + length, view_end, positions.end});
    if (!visit(Range{begin, end})) return false;
    begin = end;
  }
  return true;
}

// Writes the place of each position, or kNowhere, and returns whether all are in bounds.
bool locate(const Job& job, Range positions, int64_t* places);

// The same, whatever values_index holds, for a layout that is not elementwise.
bool locate_places(const Job& job, Range positions, int64_t* places);

// Closes up both lists over the entries whose place is kNowhere, and returns how many are left.
int64_t drop_skipped(int64_t* to, int64_t* from, int64_t count);

// Fills the block, leaving out skipped positions. False if an index is bad.
bool read_block(const Job& job, Range positions, Block& block);

// Whether every index is in bounds, or may be skipped.
bool check_indices(const Job& job);

}  // namespace pypto::core
