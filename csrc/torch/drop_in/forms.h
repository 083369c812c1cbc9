// The kernels of a sibling's functional, in-place and out= forms, given how it is lowered.
#pragma once

#include "drop_in/along.h"
#include "drop_in/operators.h"

namespace pypto::drop_in {

template <Operator Op, auto Lower, auto Run>
struct Forms;

// `Run` is write or read. Each kernel takes PyTorch's own, by name.
template <Operator Op, class... Args, Along (*Lower)(const Tensor&, Args...), auto Run>
struct Forms<Op, Lower, Run> {
  using Functional = Tensor (*)(const Tensor&, Args...);

  template <Functional Theirs>
  static Tensor functional(const Tensor& self, Args... args) {
    if (!is_on(Op)) return Theirs(self, args...);
    Visit visit(Op);
    auto result = Run(visit, Lower(self, args...), self, nullptr, [&] { Theirs(self, args...); });
    return result ? std::move(*result) : Theirs(self, args...);
  }

  template <Tensor& (*Theirs)(Tensor&, Args...)>
  static Tensor& in_place(Tensor& self, Args... args) {
    if (!is_on(Op)) return Theirs(self, args...);
    Visit visit(Op);
    const auto on_a_copy = [&] {
      Tensor copy = self.clone();
      Theirs(copy, args...);
    };
    return Run(visit, Lower(self, args...), self, &self, on_a_copy) ? self : Theirs(self, args...);
  }

  template <Tensor& (*Theirs)(const Tensor&, Args..., Tensor&)>
  static Tensor& out(const Tensor& self, Args... args, Tensor& result) {
    if (!is_on(Op)) return Theirs(self, args..., result);
    Visit visit(Op);
    const auto elsewhere = [&] {
      Tensor spare = result.new_empty_strided(result.sizes(), result.strides());
      Theirs(self, args..., spare);
    };
    return Run(visit, Lower(self, args...), self, &result, elsewhere)
               ? result
               : Theirs(self, args..., result);
  }
};

}  // namespace pypto::drop_in
