// The gradient of a scale that a span of a row shares.
#pragma once

#include "core/cpu/machine.h"

namespace pypto::core {

//   result[p, r] = the sum over j of one[one.index[p], r, j] * other[other.index[p], r, j]
//
// That is 0 where a position is skipped. The number is a plain float, and no size is 0.
struct Dots {
  // Contiguous rows of `spans` times `length`. The index's stride is in bytes.
  struct Table {
    const char* data;
    Entries index;
  };

  Number number;
  Table one;
  Table other;
  char* result;
  int64_t positions;
  int64_t spans;
  int64_t length;
};

// Returns false if an index is out of bounds.
bool run_dots(const Dots& call, const Machine& machine);

}  // namespace pypto::core
