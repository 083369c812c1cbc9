#include "autograd/weights.h"

#include <ATen/ops/ones.h>
#include <ATen/ops/where.h>

namespace pypto::autograd {
namespace {

using core::Combine;

Tensor unless_zero(const Tensor& x) { return at::where(x.eq(0), 1, x); }
Tensor if_zero(const Tensor& x) { return at::where(x.eq(0), x, 0); }
Tensor zero_count(const Tensor& x) { return x.eq(0).to(at::kInt); }

// The product of the operands other than x.
Tensor others(const Tensor& x, const Tensor& product, const Tensor& zeros, const Tensor& counts) {
  const Tensor other_zeros = counts.sub(zero_count(x));
  const Tensor rest = at::where(other_zeros.eq(1), zeros.sub(if_zero(x)), 0);
  return product.div(unless_zero(x)).mul(at::where(other_zeros.eq(0), 1, rest));
}

Tensor extreme_of(const FlatCall& call, const Tensor& table, const core::Update& update) {
  const Tensor scale = call.scale.defined() ? call.scale.detach() : Tensor();
  Options options{.update = update, .values_index = &call.rows.index};
  options.update.outside = call.places.outside;
  if (scale.defined()) options.values_scale = &scale;
  return index_put({table.detach(), Indices{call.places.index}, call.values.detach(), options});
}

}  // namespace

at::ScalarType working_dtype(at::ScalarType dtype) {
  if (c10::isComplexType(dtype)) return dtype == at::kComplexHalf ? at::kComplexFloat : dtype;
  return dtype == at::kDouble ? dtype : at::kFloat;
}

Tensor weighted(const Tensor& tensor, const Tensor& weight) {
  if (!weight.defined()) return tensor;
  return weight.scalar_type() == at::kBool ? at::where(weight, tensor, 0) : tensor.mul(weight);
}

Weights::Weights(const FlatCall& call, const Tensor& table, const Options& options,
                 const Tensor& result)
    : dtype(working_dtype(options.accumulate_dtype.value_or(table.scalar_type()))),
      call_(call),
      update_(options.update) {
  const bool keeps_old = update_.include_self && !update_.overwrites();
  if (!keeps_old || update_.averages() || update_.combine == Combine::Product) {
    const Tensor counts = call.places.counts(table);
    unselected_ = counts.eq(0).expand_as(table);
    if (update_.averages()) divisor = keeps_old ? counts.add(1) : counts.clamp_min(1);
  }
  if (is_linear(update_)) {
    if (!keeps_old) old_ = unselected_;
  } else if (update_.combine == Combine::Product) {
    old_ = keeps_old ? at::where(unselected_, 1, table.to(dtype))
                     : at::ones_symint(table.sym_sizes(), table.options().dtype(dtype));
    const auto has_zero = [](const Tensor& x) {
      return x.count_nonzero().item<int64_t>() < x.numel();
    };
    // PyTorch counts only the usual dtypes.
    if (table.element_size() > 1 && !table.is_complex() && is_untracked(old_) &&
        is_untracked(call.values) && !call.scale.defined() && !has_zero(call.values) &&
        !has_zero(old_)) {
      product_ = old_.clone();
      return;
    }
    product_ = unless_zero(old_);
    zeros_ = if_zero(old_);
    zero_counts_ = zero_count(old_);
  } else {
    best = (result.defined() ? call.as_table(result) : extreme_of(call, table, update_)).to(dtype);
    may_have_nan = !is_ordinary(best) || std::isnan(best.sum().item<double>());
    old_ = keeps_old ? ties(table.detach().to(dtype), best) : unselected_;
    divisor =
        old_.to(at::kInt, /*non_blocking=*/false, /*copy=*/true, at::MemoryFormat::Contiguous);
  }
}

Tensor Weights::ties(const Tensor& operand, const Tensor& result) const {
  const Tensor equal = operand.eq(result);
  return may_have_nan ? equal.logical_or(operand.isnan().logical_and(result.isnan())) : equal;
}

Tensor Weights::terms_of(const Part& part) const {
  Tensor terms = part.rows.read(call_.values).to(dtype);
  if (part.scale.defined()) {
    terms = terms.mul(part.scale.to(dtype)).to(call_.values.scalar_type()).to(dtype);
  }
  std::vector<c10::SymInt> shape = old_.sym_sizes().vec();
  shape[0] = part.places.index.sym_size(0);
  terms = terms.expand_symint(shape);
  if (best.defined()) return terms.detach();
  if (part.places.outside != core::Outside::Skip) return terms;
  std::fill(shape.begin() + 1, shape.end(), 1);
  return at::where(part.places.index.ge(0).view_symint(shape), terms, 1);
}

void Weights::add(const Part& part) {
  if (best.defined()) {
    divisor = part.places.put(Combine::Sum, divisor, of_terms(part).to(at::kInt));
    return;
  }
  const Tensor terms = terms_of(part);
  product_ =
      part.places.put(Combine::Product, product_, zeros_.defined() ? unless_zero(terms) : terms);
  if (!zeros_.defined()) return;
  zeros_ = part.places.put(Combine::Sum, zeros_, if_zero(terms));
  zero_counts_ = part.places.put(Combine::Sum, zero_counts_, zero_count(terms));
}

Tensor Weights::of_old() const {
  if (!product_.defined()) return old_;
  if (!update_.include_self) return unselected_;
  return zeros_.defined() ? others(old_, product_, zeros_, zero_counts_) : product_.div(old_);
}

Tensor Weights::of_terms(const Part& part) const {
  if (is_linear(update_)) return {};
  const Places& places = part.places;
  if (best.defined()) return ties(terms_of(part), places.read(best));
  if (!zeros_.defined()) return places.read(product_).div(terms_of(part));
  return others(terms_of(part), places.read(product_), places.read(zeros_),
                places.read(zero_counts_));
}

}  // namespace pypto::autograd
