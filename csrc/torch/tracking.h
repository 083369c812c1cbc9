// What follows a tensor, and so whether a kernel may read it behind the dispatcher's back.
#pragma once

#include "ops.h"
#include "private_names.h"

namespace pypto {

// Fake tensors and torch.func's wrappers say that they are on the CPU too.
inline bool has_data_on_cpu(const Tensor& tensor) {
  return tensor.is_cpu() && !unstable::is_wrapped(tensor) && !unstable::has_no_memory(tensor);
}

// It has, and no tangent follows it. A transform wraps all that is made while it runs, even from
// tensors that it does not follow.
inline bool is_ordinary(const Tensor& tensor) {
  return !tensor.defined() || (!unstable::is_in_a_transform() && has_data_on_cpu(tensor) &&
                               !unstable::tangent_of(tensor).defined());
}

inline bool needs_history(const Tensor& tensor) {
  return tensor.defined() && c10::GradMode::is_enabled() && tensor.requires_grad();
}

inline bool is_untracked(const Tensor& tensor) {
  return is_ordinary(tensor) && !needs_history(tensor);
}

}  // namespace pypto
