// A row-major walk over some dimensions that several operands follow, each with its own steps.
#pragma once

#include <c10/util/SmallVector.h>

#include <cstdint>

namespace pypto::cpu {

class Grid {
 public:
  explicit Grid(size_t operands) : steps_(operands) {}

  // Appends an inner dimension along which operand k moves by step_of(k). It is joined to the one
  // before if every operand allows that.
  template <class Step>
  void add(int64_t size, Step step_of) {
    if (size == 1) return;
    bool joins = !sizes_.empty();
    for (size_t k = 0; joins && k < steps_.size(); ++k) {
      joins = steps_[k].back() == step_of(k) * size;
    }
    if (!joins) {
      sizes_.push_back(1);
      for (auto& steps : steps_) steps.push_back(0);
    }
    sizes_.back() *= size;
    for (size_t k = 0; k < steps_.size(); ++k) steps_[k].back() = step_of(k);
  }

  // Leaves at least one dimension.
  void finish() {
    if (!sizes_.empty()) return;
    sizes_.push_back(1);
    for (auto& steps : steps_) steps.push_back(0);
  }

  const c10::SmallVector<int64_t, 4>& sizes() const { return sizes_; }
  const c10::SmallVector<int64_t, 4>& steps(size_t operand) const { return steps_[operand]; }

 private:
  c10::SmallVector<int64_t, 4> sizes_;
  c10::SmallVector<c10::SmallVector<int64_t, 4>, 6> steps_;
};

}  // namespace pypto::cpu
