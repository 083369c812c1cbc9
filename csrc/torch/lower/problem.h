// From a checked call to the planner's Problem.
#pragma once

#include "check/call.h"
#include "core/cpu/job.h"
#include "core/plan/target.h"
#include "segments/kept.h"

namespace pypto {

// The distance in values between consecutive positions, if it is always the same.
std::optional<int64_t> step_between_positions(const Tensor& values,
                                              const Selection<int64_t>& selection);

// A Problem together with the arrays that it borrows.
//
// On the CPU a mask becomes one index, of offsets over the dimensions that it covers. On an NPU it
// becomes one for each dimension.
class Description {
 public:
  Description(const Tensor& self, const Tensor& values, const Options& options,
              const Selection<int64_t>& selection, const core::Target& target);
  Description(const Description&) = delete;

  std::shared_ptr<KeptSort> prepared;
  core::Problem problem;
  // See core::Operands.
  core::Negation real;
  core::Negation imaginary;

 private:
  void describe_indices(const Tensor& self, const Selection<int64_t>& selection,
                        const core::Target& target);

  c10::SmallVector<core::IndexedAxis, 4> indexed_;
  c10::SmallVector<core::Axis, 6> place_;
};

}  // namespace pypto
