#include "autograd/weights.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/where.h>

#include "lower/operands.h"

namespace pypto::autograd {
namespace {

using core::Combine;

// For each term, the product of those before it in its place, or with a `direction` of -1 those
// after it. The places are sorted. Each step doubles the number of terms that a product has.
Tensor running_products(const Tensor& terms, const Tensor& places, int64_t direction) {
  const Tensor numbers = at::arange(places.sym_size(0), places.options());
  std::vector<c10::SymInt> shape(terms.dim(), 1);
  shape[0] = places.sym_size(0);
  bool reaches = true;
  const auto shifted = [&](const Tensor& x, int64_t step) {
    const Tensor wanted = numbers.sub(direction * step);
    const Tensor from = at::where(wanted.ge(0).logical_and(wanted.lt(shape[0])), wanted, numbers);
    const Tensor same = places.index_select(0, from).eq(places).logical_and(from.ne(numbers));
    reaches = !is_ordinary(same) || same.any().item<bool>();
    return at::where(same.view_symint(shape), x.index_select(0, from), 1);
  };
  Tensor products = shifted(terms, 1);
  const int64_t count = shape[0].maybe_as_int().value_or(core::kMaxListed);
  for (int64_t step = 1; step < count && reaches; step *= 2) {
    products = products.mul(shifted(products, step));
  }
  return products;
}

Tensor products_of_others(const Tensor& terms, const Tensor& places, const c10::SymInt& count) {
  const Tensor numbers = at::arange(places.sym_size(0), places.options().dtype(at::kLong));
  // Core ATen has no stable sort, so no two keys are equal.
  const Tensor order =
      places.device().is_privateuseone() && count.maybe_as_int() > 0
          ? stable_order(places, count.expect_int())
          : std::get<1>(places.to(at::kLong).mul(places.sym_size(0)).add(numbers).sort());
  const Tensor sorted = places.index_select(0, order);
  const Tensor in_order = terms.index_select(0, order);
  return running_products(in_order, sorted, 1)
      .mul(running_products(in_order, sorted, -1))
      .index_select(0, order.scatter(0, order, numbers));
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

Weights::Weights(const FlatCall& call, const Tensor& table, const Options& options)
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
  } else {
    best = extreme_of(call, table, update_).to(dtype);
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
      part.places.put(Combine::Product, at::ones_symint(old_.sym_sizes(), old_.options()), terms);
  const c10::SymInt count = old_.sym_size(0);
  others_ = products_of_others(
      terms, inside_or_nowhere(part.places.index, count, part.places.outside), count);
}

Tensor Weights::of_old() const {
  if (!product_.defined()) return old_;
  return update_.include_self ? product_ : unselected_;
}

Tensor Weights::of_terms(const Part& part) const {
  if (is_linear(update_)) return {};
  const Places& places = part.places;
  if (best.defined()) return ties(terms_of(part), places.read(best));
  return update_.include_self ? others_.mul(places.read(old_)) : others_;
}

}  // namespace pypto::autograd
