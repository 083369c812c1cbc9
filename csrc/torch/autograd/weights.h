// Note [Weights]
//
// Near one call, every update is a weighted sum of its terms, values[rows] * scale. That gives the
// derivatives of both modes:
//
//   result = (of_old() * input + the sum of of_terms() * terms in each place) / divisor
//
// For an extreme, a weight says whether that operand equals the result, and the divisor counts
// those that do. For a product, it is the product of the place's other operands. All of it is
// written with differentiable operators, and so has derivatives itself.
#pragma once

#include "autograd/flat.h"

namespace pypto::autograd {

// A linear update's tangent is the same update of the tangents, and its weights need no operand.
inline bool is_linear(const core::Update& update) {
  return update.overwrites() || update.combine == core::Combine::Sum || update.averages();
}

// Narrow floats would round counts, and overflow in products.
at::ScalarType working_dtype(at::ScalarType dtype);

// A weight that is bool selects, so that a NaN or an infinity which it leaves out does no harm. An
// undefined one is 1.
Tensor weighted(const Tensor& tensor, const Tensor& weight);

// Some positions of a call.
struct Part {
  Places places;
  Places rows;
  Tensor scale;
};

class Weights {
 public:
  // `table` is input in the flat form. A linear update, or one without include_self, needs only its
  // shape.
  Weights(const FlatCall& call, const Tensor& table, const Options& options);

  // Every position of an update that is not linear must come through here before the rest is asked.
  // Those of a product must come all at once.
  void add(const Part& part);

  Tensor of_old() const;
  Tensor of_terms(const Part& part) const;

  bool is_product() const { return update_.combine == core::Combine::Product; }

  const at::ScalarType dtype;
  // For an extreme, the result.
  Tensor best;
  bool may_have_nan = true;
  // Undefined for 1.
  Tensor divisor;

 private:
  Tensor ties(const Tensor& operand, const Tensor& result) const;
  Tensor terms_of(const Part& part) const;

  const FlatCall& call_;
  const core::Update update_;
  // The places that no position selects. For an extreme, old_ says which old values tie.
  Tensor unselected_;
  Tensor old_;
  // For a product: that of each place's terms, and for each term that of the others in its place.
  Tensor product_;
  Tensor others_;
};

}  // namespace pypto::autograd
