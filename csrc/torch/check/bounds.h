// The checks that need the indices' data, with PyTorch's operators and so on any device. The
// kernels check bounds themselves as they go, and come here only to describe what they found.
#pragma once

#include "check/call.h"

namespace pypto {

struct BadIndex {
  std::string value;
  // In row-major order over the indices' common shape.
  int64_t position;
  // Which of the indexed dimensions, and which dimension of input.
  int64_t ordinal;
  int64_t dim;
  int64_t size;
};

// The first in serial order.
std::optional<BadIndex> find_bad_index(c10::IntArrayRef sizes, const Selection<int64_t>& selection);

// Raises an IndexError for the first bad index, if there is one.
void check_bounds(c10::IntArrayRef sizes, const Selection<int64_t>& selection, bool strict);

// In the indices or in values_index.
bool has_bad_index(const Arguments& arguments, const Selection<int64_t>& selection);

// For a kernel that has met a bad index.
[[noreturn]] void raise_bad_index(const Arguments& arguments, const Selection<int64_t>& selection);

// For a kernel that has met a bad index which a second look does not find, since the indices have
// changed.
[[noreturn]] void raise_changed_index();

// The message of the last bad index on this thread since this was last asked, or else "".
PYPTO_API std::string take_bad_index();

}  // namespace pypto
