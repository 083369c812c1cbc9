// From a checked call to the planner's Problem.
#pragma once

#include "check/call.h"
#include "core/plan/target.h"
#include "core/problem.h"

namespace pypto {

bool can_add(at::ScalarType dtype);

// The stride of `tensor` along dimension `dim` once it is broadcast to `rank` dimensions.
inline int64_t broadcast_stride(const Tensor& tensor, int64_t rank, int64_t dim) {
  const int64_t own = dim - rank + tensor.dim();
  return own < 0 || tensor.sizes()[own] == 1 ? 0 : tensor.strides()[own];
}

// The distance in values between consecutive positions, if it is always the same.
std::optional<int64_t> step_between_positions(const Tensor& values,
                                              const Selection<int64_t>& selection);

// Which signs of one part of a number, real or imaginary, differ from those in memory.
struct Negation {
  bool input;
  bool values;
  bool operator==(const Negation&) const = default;
};

// A Problem together with the arrays that it borrows.
//
// On the CPU a mask becomes one index, of offsets over the dimensions that it covers. On an NPU it
// becomes one for each dimension.
class Description {
 public:
  Description(const Arguments& arguments, const Selection<int64_t>& selection,
              const core::Target& target);
  Description(const Description&) = delete;

  core::Problem problem;
  // 2 where a complex number is treated as two elements, otherwise 1.
  int64_t parts = 1;
  // Where these differ, the problem is that of one part, and is run once for each.
  Negation real;
  Negation imaginary;

 private:
  void describe_indices(const Tensor& self, const Selection<int64_t>& selection,
                        const core::Target& target);

  c10::SmallVector<core::IndexedAxis, 4> indexed_;
  c10::SmallVector<core::Axis, 6> place_;
};

}  // namespace pypto
