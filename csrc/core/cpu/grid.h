// A row-major walk over some dimensions that several operands follow, each with its own steps.
#pragma once

#include "core/problem.h"
#include "core/small_array.h"

namespace pypto::core {

class Grid {
 public:
  // It starts as one dimension of size 1, and has room for `dims` calls of add().
  Grid(size_t operands, size_t dims)
      : operands_(operands), pitch_(dims + 1), numbers_((operands + 1) * pitch_) {
    numbers_[0] = 1;
    for (size_t k = 0; k < operands_; ++k) last_step(k) = 0;
  }

  // Appends an inner dimension along which operand k moves by step_of(k). It is joined to the one
  // before if every operand allows that.
  template <class Step>
  void add(int64_t size, Step step_of) {
    if (size == 1) return;
    bool joins = true;
    for (size_t k = 0; joins && sizes().back() > 1 && k < operands_; ++k) {
      joins = last_step(k) == step_of(k) * size;
    }
    if (!joins) numbers_[rank_++] = 1;
    numbers_[rank_ - 1] *= size;
    for (size_t k = 0; k < operands_; ++k) last_step(k) = step_of(k);
  }

  Sizes sizes() const { return {numbers_.data(), rank_}; }
  Sizes steps(size_t operand) const { return {numbers_.data() + (operand + 1) * pitch_, rank_}; }

 private:
  int64_t& last_step(size_t operand) { return numbers_[(operand + 1) * pitch_ + rank_ - 1]; }

  size_t operands_;
  size_t pitch_;
  size_t rank_ = 1;
  // The sizes, and then each operand's steps.
  SmallArray<int64_t, 32> numbers_;
};

}  // namespace pypto::core
