// Each place's extreme, and the first position that has it.
#pragma once

#include "core/cpu/machine.h"

namespace pypto::core {

// The arrays are contiguous: values is [layers, positions, width], and the others are
// [layers, index.size, width]. Neither count may be more than kMaxListed.
//
// A value wins if it is strictly beyond all before it, and so a NaN never does. Before the first
// comes `start`, or else for floats a limit: the dtype's last finite number. These are
// torch_scatter's rules, whose CSR functions have an infinite limit for 16-bit floats.
struct Winners {
  bool greatest;
  // A common float, int32 or int64.
  Number number;
  // A position whose entry is outside is skipped.
  Entries index;
  int64_t layers;
  int64_t positions;
  int64_t width;
  const void* values;
  // May be null. Then a place with no winner gets 0, or with `keeps_limit`, as in those CSR
  // functions, the limit if any position selects it.
  const void* start;
  bool keeps_limit;

  void* extremes;
  // Position p is given as p / step % count, and no winner as `count`.
  int64_t* winners;
  int64_t step;
  int64_t count;
};

void find_winners(const Winners& call, const Machine& machine);

}  // namespace pypto::core
