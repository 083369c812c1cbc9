// Walking a range of a row-major grid one line at a time.
#pragma once

#include "core/arithmetic.h"
#include "core/problem.h"

namespace pypto::core {

// Where an operand with these steps stands at entry `at` of the grid.
inline int64_t offset_at(Sizes sizes, const int64_t* steps, int64_t at) {
  int64_t offset = 0;
  for (size_t dim = sizes.size() - 1; dim > 0; --dim) {
    offset += at % sizes[dim] * steps[dim];
    at /= sizes[dim];
  }
  return offset + at * steps[0];
}

// Calls visit(first entry, count) for each part of the range that stays within the last dimension.
template <class Visit>
void for_each_line(Sizes sizes, Range range, Visit visit) {
  if (sizes.size() == 1) return visit(range.begin, range.size());
  const int64_t line = sizes.back();
  int64_t end = (range.begin / line + 1) * line;
  for (int64_t begin = range.begin; begin < range.end; begin = end, end += line) {
    visit(begin, std::min(end, range.end) - begin);
  }
}

}  // namespace pypto::core
