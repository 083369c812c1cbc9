// Note [Weights]
//
// Near one call, an extreme or a product is a weighted sum, which gives both modes:
//
//   result = (weights.old * input + the sum of weights.values * values in each place) / divisor
//
// For an extreme, a weight says whether that operand equals the result, and the divisor counts
// those that do. For a product, it is the product of the place's other operands.
#include "autograd/reductions.h"

#include <ATen/ExpandUtils.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/where.h>
#include <ATen/ops/zeros.h>
#include <torch/library.h>

#include "autograd/tangents.h"
#include "check/call.h"
#include "find_operator.h"

namespace pypto::autograd {
namespace {

using core::Combine;

// Narrow floats would round counts, and overflow in products.
at::ScalarType working_dtype(at::ScalarType dtype) {
  if (c10::isComplexType(dtype)) return dtype == at::kComplexHalf ? at::kComplexFloat : dtype;
  return dtype == at::kDouble ? dtype : at::kFloat;
}

// Other updates of a call's places.
struct Places {
  const Indices& indices;
  core::Update update;

  Tensor put(Combine combine, const Tensor& table, const Tensor& values) const {
    const core::Update other{
        .combine = combine, .outside = update.outside, .unique = update.unique};
    return index_put({table, indices, values, {other}});
  }

  // Zero where a position is skipped.
  Tensor read(const Tensor& table, c10::SymIntArrayRef shape) const {
    return index_put_backward(table, indices, shape, update);
  }

  // How many positions select each place of the table, in a shape that broadcasts to it.
  Tensor counts(const Tensor& table) const {
    std::vector<c10::SymInt> shape = table.sym_sizes().vec();
    for (const int64_t dim : Arrangement(table.dim(), indices).place_dims) shape[dim] = 1;
    const auto options = table.options().dtype(at::kLong);
    return put(Combine::Sum, at::zeros_symint(shape, options), at::ones({}, options));
  }
};

// A weight that is bool selects, so that a NaN or an infinity which it leaves out does no harm.
struct Weights {
  Tensor old;
  Tensor values;
  Tensor divisor = {};
};

Tensor weighted(const Tensor& tensor, const Tensor& weight) {
  return weight.scalar_type() == at::kBool ? at::where(weight, tensor, 0) : tensor.mul(weight);
}

Weights weights_of_extreme(const Places& places, const Tensor& self, const Tensor& values) {
  const auto equal = [](const Tensor& a, const Tensor& b) {
    return a.eq(b).logical_or(a.isnan().logical_and(b.isnan()));
  };
  const Tensor best = index_put({self, places.indices, values, {places.update}});
  const Tensor old =
      places.update.include_self ? equal(self, best) : places.counts(self).eq(0).expand_as(self);
  const Tensor own = equal(values, places.read(best, values.sym_sizes()));
  return {.old = old,
          .values = own,
          .divisor = places.put(Combine::Sum, old.to(at::kInt), own.to(at::kInt))};
}

// Zeros are kept out of the product, and counted. They are summed too: that sum is 0, but stands
// for the one other zero where there is just one, which makes the second derivative right.
Weights weights_of_product(const Places& places, const Tensor& self, Tensor values) {
  const auto shape = values.sym_sizes().vec();
  const Tensor unselected = places.counts(self).eq(0).expand_as(self);
  const Tensor old = places.update.include_self ? at::where(unselected, 1, self)
                                                : at::ones_symint(self.sym_sizes(), self.options());
  if (places.update.skips())
    values = at::where(places.read(unselected.logical_not(), shape), values, 1);

  const auto factor = [](const Tensor& x) { return at::where(x.eq(0), 1, x); };
  const auto zero = [](const Tensor& x) { return at::where(x.eq(0), x, 0); };
  const auto count = [](const Tensor& x) { return x.eq(0).to(at::kInt); };
  const auto others = [&](const Tensor& x, const Tensor& product, const Tensor& zeros,
                          const Tensor& counts) {
    const Tensor other_zeros = counts.sub(count(x));
    const Tensor rest = at::where(other_zeros.eq(1), zeros.sub(zero(x)), 0);
    return product.div(factor(x)).mul(at::where(other_zeros.eq(0), 1, rest));
  };
  const Tensor product = places.put(Combine::Product, factor(old), factor(values));
  const Tensor zeros = places.put(Combine::Sum, zero(old), zero(values));
  const Tensor counts = places.put(Combine::Sum, count(old), count(values));
  return {.old = places.update.include_self ? others(old, product, zeros, counts) : unselected,
          .values = others(values, places.read(product, shape), places.read(zeros, shape),
                           places.read(counts, shape))};
}

at::ScalarType working_dtype(const Arguments& a) {
  return working_dtype(a.options.accumulate_dtype.value_or(a.self.scalar_type()));
}

Weights weights_of(const Arguments& a) {
  const Places places{a.indices, a.options.update};
  const Tensor self = a.self.to(working_dtype(a));
  const Tensor values = a.values.to(self.device(), self.scalar_type())
                            .expand_symint(check_call<c10::SymInt>(a, count_on_device).shape);
  return places.update.combine == Combine::Product
             ? weights_of_product(places, self, values)
             : weights_of_extreme(places, self.detach(), values.detach());
}

// The kernel of pypto::_index_update_backward. That is an operator so that a compiled backward
// graph sees results of known shapes, whatever the masks hold.
std::tuple<Tensor, Tensor> gradients(const Tensor& grad, const Tensor& self, const Indices& indices,
                                     const Tensor& values, std::string_view reduce,
                                     bool include_self, bool skip, bool unique,
                                     std::optional<at::ScalarType> accumulate_dtype) {
  Options options{.update = update_from_flags(/*accumulate=*/true, /*strict=*/false, skip, unique),
                  .accumulate_dtype = accumulate_dtype};
  set_reduction(options.update, reduce, include_self);
  const Arguments a{self, indices, values, options};
  const Weights weights = weights_of(a);
  Tensor share = grad.to(working_dtype(a));
  if (weights.divisor.defined()) share = share.div(weights.divisor);
  const Tensor rows = Places{indices, options.update}.read(share, weights.values.sym_sizes());
  const Tensor of_values = at::sum_to(weighted(rows, weights.values.conj()), values.sym_sizes());
  return {weighted(share, weights.old.conj()).to(grad.scalar_type()).contiguous(),
          of_values.to(grad.scalar_type()).contiguous()};
}

const auto& gradients_operator() {
  static const auto op = find_operator<decltype(gradients)>("pypto::_index_update_backward");
  return op;
}

// Where the gradients will be differentiated, autograd has to see the operators that make them.
std::tuple<Tensor, Tensor> gradients_autograd(const Tensor& grad, const Tensor& self,
                                              const Indices& indices, const Tensor& values,
                                              std::string_view reduce, bool include_self, bool skip,
                                              bool unique,
                                              std::optional<at::ScalarType> accumulate_dtype) {
  const auto tracked = [](const Tensor& tensor) {
    return (c10::GradMode::is_enabled() && tensor.requires_grad()) ||
           tensor._fw_grad(kLevel).defined();
  };
  if (tracked(grad) || tracked(self) || tracked(values)) {
    return gradients(grad, self, indices, values, reduce, include_self, skip, unique,
                     accumulate_dtype);
  }
  const at::AutoDispatchBelowADInplaceOrView below;
  return gradients_operator().call(grad, self, indices, values, reduce, include_self, skip, unique,
                                   accumulate_dtype);
}

void describe_gradients(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const auto arguments = torch::jit::pop(*stack, op.schema().arguments().size());
  const Tensor& grad = arguments[0].toTensor();
  stack->emplace_back(grad.new_empty_symint(grad.sym_sizes()));
  stack->emplace_back(grad.new_empty_symint(arguments[3].toTensor().sym_sizes()));
}

}  // namespace

Tensor divided_by_counts(const Tensor& grad, const Indices& indices, const core::Update& update) {
  const Tensor counts = Places{indices, update}.counts(grad);
  return grad.to(working_dtype(grad.scalar_type()))
      .div(update.include_self ? counts.add(1) : counts.clamp_min(1));
}

std::tuple<Tensor, Tensor> reduction_gradients(const Tensor& grad, const Arguments& a) {
  const core::Update& update = a.options.update;
  return gradients_operator().call(grad, a.self, a.indices, a.values, name_of(update.combine),
                                   update.include_self, update.skips(), update.unique,
                                   a.options.accumulate_dtype);
}

Tensor reduction_tangent(const Arguments& a, const Tensor& of_self, const Tensor& of_values) {
  const Weights weights = weights_of(a);
  const at::ScalarType dtype = working_dtype(a);
  const Tensor sums = Places{a.indices, a.options.update}.put(
      Combine::Sum, weighted(of_self.to(dtype), weights.old),
      weighted(of_values.to(of_self.device(), dtype), weights.values));
  return (weights.divisor.defined() ? sums.div(weights.divisor) : sums).to(a.self.scalar_type());
}

TORCH_LIBRARY_FRAGMENT(pypto, m) {
  using c10::DispatchKey;
  const char* const name = "_index_update_backward";
  m.def(
      "_index_update_backward(Tensor grad, Tensor self, Tensor?[] indices, Tensor values, "
      "str reduce, bool include_self, bool skip_out_of_bounds, bool unique_indices, "
      "ScalarType? accumulate_dtype) -> (Tensor, Tensor)",
      {at::Tag::pt2_compliant_tag});
  for (const auto key : {DispatchKey::CompositeExplicitAutograd, DispatchKey::FuncTorchBatched,
                         DispatchKey::Batched}) {
    m.impl(name, torch::dispatch(key, &gradients));
  }
  m.impl(name, torch::dispatch(DispatchKey::Autograd, &gradients_autograd));
  m.impl(name, torch::dispatch(DispatchKey::Meta,
                               torch::CppFunction::makeFromBoxedFunction<describe_gradients>()));
}

}  // namespace pypto::autograd
