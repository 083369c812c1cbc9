#pragma once

#include "check/call.h"
#include "core/plan/target.h"

namespace pypto::npu {

// The key of place 0, as in pypto_ext/npu/kernels.py.
inline constexpr int64_t kFirstKey = (1 << 23) + 1;

// The NPU that holds this tensor, or nothing if our kernel cannot run there: another vendor's
// device, or an Ascend card without a Triton-Ascend that works.
std::optional<core::Target> target_of(const Tensor& tensor);

// A graph is being captured on that device, and so nothing may wait for it.
bool is_capturing(const Tensor& tensor);

// The MaskCounter of one call. It lists each mask as it counts it, and so waits once for both.
class Masks {
 public:
  explicit Masks(const Arguments& arguments) : a_(arguments) {}
  int64_t operator()(const Tensor& mask);
  at::TensorList found() const { return found_; }

 private:
  const Arguments& a_;
  std::vector<Tensor> found_;
};

// As in pypto_ext/npu/launcher.py. Only the first has written anything. NoKernel: the variant that
// this call needs does not compile.
enum class Outcome { Done, BadIndex, PrivateLayout, NotWarmedUp, NoKernel };

// Plans and launches a checked call. It deals with PrivateLayout and NotWarmedUp itself.
Outcome run(const Arguments& arguments, const Selection<int64_t>& selection, const Masks& masks,
            const core::Target& target);

}  // namespace pypto::npu
