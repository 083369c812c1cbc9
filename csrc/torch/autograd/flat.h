// A call in the one form that its derivatives are written for:
//
//   table[places[p]] <- values[rows[p]] * scale[p]
//
// Each of the three has one dimension, and then those of a place. It is made with differentiable
// operators, which are views wherever the strides allow.
#pragma once

#include "check/call.h"
#include "core/segments/sort.h"
#include "tracking.h"

namespace pypto::autograd {

// Some positions' entries of one index, and what an outside one means.
struct Places {
  Tensor index;
  core::Outside outside;
  bool unique = false;

  Places part(const c10::SymInt& begin, const c10::SymInt& end) const;

  // table[index], with zeros where a position is skipped.
  Tensor read(const Tensor& table) const;
  // table[index] <- values. It may use up a table that nothing else looks at.
  Tensor put(core::Combine combine, const Tensor& table, const Tensor& values,
             Options options = {}) const;
  // How many positions select each place of the table, in a shape that broadcasts to it.
  Tensor counts(const Tensor& table) const;
};

class FlatCall {
 public:
  explicit FlatCall(const Arguments& arguments);

  // Whether the CPU's kernels can read the call. The next two need that.
  bool has_data() const { return for_kernel_.has_value(); }
  int64_t positions() const { return c10::multiply_integers(for_kernel_->position_shape()); }
  core::SegmentLists segments() const;

  // Fills in `places` and `rows`.
  void find_places();

  // These bring a tensor of an operand's shape to this form.
  Tensor as_table(const Tensor& like_input) const;
  Tensor as_values(const Tensor& like_values) const;
  Tensor as_scale(const Tensor& like_scale) const;

  // And these bring a gradient back.
  Tensor for_input(const Tensor& table) const;
  Tensor for_values(const Tensor& gradient) const;
  Tensor for_scale(const Tensor& gradient) const;

  // A position that is skipped, or overwritten by a later one, is outside in both.
  Places places;
  Places rows;
  // They were made for this call, and so count as its scratch.
  bool has_own_lists = false;
  Tensor values;
  // Undefined if there is none. Its first size is 1 if all positions share it.
  Tensor scale;

 private:
  void list_with_kernel(const Tensor& taken);
  Tensor positions_first(const Tensor& operand) const;
  Tensor restored(const Tensor& gradient, const Tensor& operand, bool expanded) const;
  bool is_shared(const Tensor& moved) const;

  const Arguments& arguments_;
  const std::optional<Selection<int64_t>> for_kernel_;
  const Selection<c10::SymInt> selection_;
  // input's dimensions, with the indexed ones first.
  c10::DimVector order_;
};

}  // namespace pypto::autograd
