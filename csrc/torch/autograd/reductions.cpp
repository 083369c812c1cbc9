// See Note [Weights]. The common gradients have kernels. The others go through the positions a part
// at a time, so that nothing of the selection's size is made, unless they are themselves tracked
// or are a product's.
#include "autograd/reductions.h"

#include <ATen/ExpandUtils.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/zeros.h>
#include <torch/library.h>

#include "autograd/by_segments.h"
#include "autograd/dots.h"
#include "autograd/weights.h"
#include "check/sizes.h"
#include "cpu/machine.h"
#include "cpu/memory.h"
#include "find_operator.h"
#include "private_names.h"

namespace pypto::autograd {
namespace {

using core::Combine;
using Three = std::tuple<Tensor, Tensor, Tensor>;

Part whole(const FlatCall& call) { return {call.places, call.rows, call.scale}; }

std::vector<c10::SymInt> with_rows(const Tensor& tensor, const c10::SymInt& rows) {
  std::vector<c10::SymInt> shape = tensor.sym_sizes().vec();
  shape[0] = rows;
  return shape;
}

// The gradients of one call, in the flat form.
class Backward {
 public:
  Backward(const Tensor& grad, const Arguments& a, const FlatCall& call)
      : call_(call),
        linear_(is_linear(a.options.update)),
        weights_(call, call.as_table(linear_ ? grad : a.self), a.options),
        share_(call.as_table(grad)),
        untracked_(is_untracked(grad) && is_untracked(a.self) && is_untracked(call.values) &&
                   is_untracked(call.scale) && is_untracked(call.places.index) &&
                   is_untracked(call.rows.index)),
        whole_rows_(call.values.sym_sizes().slice(1) == share_.sym_sizes().slice(1)) {
    if (!linear_) for_each_part([&](const Part& part) { weights_.add(part); });
    if (!linear_ || weights_.divisor.defined()) share_ = share_.to(weights_.dtype);
    if (weights_.divisor.defined()) share_ = share_.div(weights_.divisor);
  }

  Tensor of_input() const {
    const Tensor old = weights_.of_old();
    return old.defined() ? weighted(share_, old.conj()) : share_;
  }

  Tensor of_values() const {
    if (linear_ && whole_rows_) {
      const at::ScalarType dtype = share_.scalar_type();
      Tensor sums = zeros(dtype);
      for_each_half([&](const Part& part) {
        const Tensor scale = part.scale.defined() ? part.scale.conj().to(dtype) : Tensor();
        const Options options{.values_index = &part.places.index,
                              .values_scale = scale.defined() ? &scale : nullptr};
        sums = part.rows.put(Combine::Sum, sums, share_, options);
      });
      return sums;
    }
    Tensor sums = zeros(weights_.dtype);
    for_each_part([&](const Part& part) {
      Tensor terms = of_terms(part);
      if (part.scale.defined()) terms = terms.mul(part.scale.to(terms.dtype()).conj());
      sums =
          part.rows.put(Combine::Sum, sums, at::sum_to(terms, with_rows(sums, terms.sym_size(0))));
    });
    return sums;
  }

  Tensor of_scale() const {
    const Tensor& scale = call_.scale;
    if (linear_) {
      const Tensor dots = dots_like(scale, share_, call_.places, call_.values, call_.rows);
      if (dots.defined()) return dots;
    }
    const bool shared = same<c10::SymInt>(scale.sym_size(0), 1);
    std::vector<Tensor> parts;
    for_each_part([&](const Part& part) {
      const Tensor values = part.rows.read(call_.values).to(weights_.dtype);
      const Tensor own = at::sum_to(of_terms(part).mul(values.conj()), part.scale.sym_sizes());
      if (shared && !parts.empty()) {
        parts[0] = parts[0].add(own);
      } else {
        parts.push_back(own);
      }
    });
    return parts.size() == 1 ? parts[0] : at::cat(parts);
  }

 private:
  Tensor zeros(at::ScalarType dtype) const {
    if (untracked_) return cpu::new_result(call_.values.sizes(), dtype).zero_();
    return at::zeros_symint(call_.values.sym_sizes(), share_.options().dtype(dtype));
  }

  // There is always a part, though it may be empty.
  void for_each_part(c10::function_ref<void(const Part&)> visit) const {
    if (!untracked_ || weights_.is_product()) return visit(whole(call_));
    const int64_t row = std::max<int64_t>(c10::multiply_integers(share_.sizes().slice(1)), 1);
    in_parts_of(std::max<int64_t>(cpu::thresholds().gradient_part_elements / row, 1), visit);
  }

  // A kernel may take all of the promised scratch. Lists that were made for it take half of that.
  // Precise sums are rounded only once, and so take no halves.
  void for_each_half(c10::function_ref<void(const Part&)> visit) const {
    if (!untracked_ || !call_.has_own_lists || share_.element_size() < 4)
      return visit(whole(call_));
    const int64_t half = core::ceil_div(call_.places.index.size(0), 2);
    in_parts_of(std::max(half, cpu::thresholds().gradient_part_elements), visit);
  }

  void in_parts_of(int64_t length, c10::function_ref<void(const Part&)> visit) const {
    const Tensor& scale = call_.scale;
    for (int64_t begin = 0; begin == 0 || begin < call_.places.index.size(0); begin += length) {
      const int64_t end = begin + length;
      visit({call_.places.part(begin, end), call_.rows.part(begin, end),
             scale.defined() && scale.size(0) != 1 ? scale.slice(0, begin, end) : scale});
    }
  }

  Tensor of_terms(const Part& part) const {
    const Tensor weight = weights_.of_terms(part);
    const Tensor rows = part.places.read(share_).to(weights_.dtype);
    return weight.defined() ? weighted(rows, weight.conj()) : rows;
  }

  const FlatCall& call_;
  const bool linear_;
  Weights weights_;
  // The gradient of each place's weighted sum.
  Tensor share_;
  const bool untracked_;
  // values is not broadcast within a place.
  const bool whole_rows_;
};

// The three gradients. One that is not wanted is an empty tensor.
Three gradients_of(const Tensor& grad, const Arguments& a, bool self_is_spare,
                   std::array<bool, 3> wanted) {
  FlatCall call(a);
  auto flat = gradients_by_segments(grad, a, call, self_is_spare, wanted);
  if (!flat) {
    call.find_places();
    const Backward backward(grad, a, call);
    flat = {wanted[0] ? backward.of_input() : Tensor(), wanted[1] ? backward.of_values() : Tensor(),
            wanted[2] ? backward.of_scale() : Tensor()};
  }
  const auto finished = [&](int operand, Tensor (FlatCall::*restore)(const Tensor&) const) {
    if (!wanted[operand]) return grad.new_empty({0});
    const Tensor made =
        (call.*restore)((*flat)[operand]).to(grad.scalar_type()).resolve_conj().resolve_neg();
    const bool shares = is_ordinary(grad) && is_ordinary(made) && made.is_alias_of(grad);
    return shares ? made.clone(at::MemoryFormat::Contiguous) : made.contiguous();
  };
  return {finished(0, &FlatCall::for_input), finished(1, &FlatCall::for_values),
          finished(2, &FlatCall::for_scale)};
}

// The kernel of pypto::_index_update_backward. That is an operator so that a compiled backward
// graph sees results of known shapes, whatever the masks hold.
Three gradients(const Tensor& grad, const Tensor& self, const Indices& indices,
                const Tensor& values, const MaybeTensor& values_index,
                const MaybeTensor& values_scale, Reduce reduce, bool include_self, bool skip,
                bool unique, std::optional<at::ScalarType> accumulate_dtype,
                std::array<bool, 3> wanted) {
  Options options{.update = update_from_flags(/*accumulate=*/false, /*strict=*/false, skip, unique),
                  .accumulate_dtype = accumulate_dtype};
  set_reduction(options.update, reduce, include_self);
  options.derive(values_index, values_scale);
  TORCH_CHECK(grad.sym_sizes() == self.sym_sizes() && (options.values_scale || !wanted[2]),
              "expected the gradient of this call");
  return gradients_of(grad, {self, indices, values, options}, /*self_is_spare=*/false, wanted);
}

const auto& gradients_operator() {
  static const auto op = find_operator<decltype(gradients)>("pypto::_index_update_backward");
  return op;
}

// Where the gradients will be differentiated, autograd has to see the operators that make them.
template <class... Rest>
Three gradients_autograd(const Tensor& grad, const Tensor& self, const Indices& indices,
                         const Tensor& values, const MaybeTensor& values_index,
                         const MaybeTensor& values_scale, Rest... rest) {
  const auto tracked = [](const Tensor& tensor) {
    return needs_history(tensor) || (tensor.defined() && unstable::tangent_of(tensor).defined());
  };
  if (tracked(grad) || tracked(self) || tracked(values) ||
      tracked(values_scale.value_or(Tensor()))) {
    return gradients(grad, self, indices, values, values_index, values_scale, rest...);
  }
  const at::AutoDispatchBelowADInplaceOrView below;
  return gradients_operator().call(grad, self, indices, values, values_index, values_scale,
                                   rest...);
}

void describe_gradients(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const auto arguments = torch::jit::pop(*stack, op.schema().arguments().size());
  const Tensor& grad = arguments[0].toTensor();
  const c10::List<bool> wanted = arguments.back().toBoolList();
  constexpr int kOperands[] = {1, 3, 5};
  for (const int i : {0, 1, 2}) {
    stack->emplace_back(wanted[i]
                            ? grad.new_empty_symint(arguments[kOperands[i]].toTensor().sym_sizes())
                            : grad.new_empty({0}));
  }
}

}  // namespace

Tensor divided_by_counts(const Tensor& grad, const Indices& indices, const core::Update& update) {
  std::vector<c10::SymInt> shape = grad.sym_sizes().vec();
  for (const int64_t dim : Arrangement(grad.dim(), indices).place_dims) shape[dim] = 1;
  const auto options = grad.options().dtype(at::kLong);
  const core::Update count{
      .combine = Combine::Sum, .outside = update.outside, .unique = update.unique};
  const Tensor counts =
      index_put({at::zeros_symint(shape, options), indices, at::ones({}, options), {count}});
  return grad.to(working_dtype(grad.scalar_type()))
      .div(update.include_self ? counts.add(1) : counts.clamp_min(1));
}

std::array<Tensor, 3> operand_gradients(const Tensor& grad, const Arguments& a, bool self_is_spare,
                                        std::array<bool, 3> wanted) {
  const Options& options = a.options;
  const core::Update& update = options.update;
  const auto [self, values, scale] =
      self_is_spare && is_ordinary(grad)
          ? gradients_of(grad, a, self_is_spare, wanted)
          : gradients_operator().call(grad, a.self, a.indices, a.values,
                                      maybe(options.values_index), maybe(options.values_scale),
                                      reduce_of(update), update.include_self, update.skips(),
                                      update.unique, options.accumulate_dtype, wanted);
  return {wanted[0] ? self : Tensor(), wanted[1] ? values : Tensor(), wanted[2] ? scale : Tensor()};
}

Tensor reduction_tangent(const Arguments& a, const Tensor& of_self, const Tensor& of_values,
                         const Tensor& of_scale) {
  FlatCall call(a);
  call.find_places();
  Weights weights(call, call.as_table(a.self), a.options);
  weights.add(whole(call));
  const auto term = [&](const Tensor& values, const Tensor& scale) {
    const Tensor rows = call.rows.read(values).to(weights.dtype);
    return scale.defined() ? rows.mul(scale.to(weights.dtype)) : rows;
  };
  Tensor terms = term(call.as_values(of_values), call.scale);
  if (of_scale.defined()) terms = terms.add(term(call.values, call.as_scale(of_scale)));
  const Tensor sums = call.places.put(
      Combine::Sum, weighted(call.as_table(of_self).to(weights.dtype), weights.of_old()),
      weighted(terms, weights.of_terms(whole(call))));
  return call.for_input(weights.divisor.defined() ? sums.div(weights.divisor) : sums)
      .to(a.self.scalar_type());
}

TORCH_LIBRARY_FRAGMENT(pypto, m) {
  using c10::DispatchKey;
  const char* const name = "_index_update_backward";
  const std::string signature =
      "(Tensor grad, Tensor self, Tensor?[] indices, Tensor values, "
      "Tensor? values_index, Tensor? values_scale, str? reduce, bool include_self, "
      "bool skip_out_of_bounds, bool unique_indices, ScalarType? accumulate_dtype, "
      "bool[3] wanted) -> (Tensor, Tensor, Tensor)";
  m.def((name + signature).c_str(), {at::Tag::pt2_compliant_tag});
  // While it is traced, the kernel changes no tensor and calls only operators that decompose.
  m.def(("_decomposed_update_backward" + signature).c_str(), &gradients);
  for (const auto key : {DispatchKey::CompositeExplicitAutograd, DispatchKey::FuncTorchBatched,
                         DispatchKey::Batched}) {
    m.impl(name, torch::dispatch(key, &gradients));
  }
  decltype(&gradients) const tracking = gradients_autograd;
  m.impl(name, torch::dispatch(DispatchKey::Autograd, tracking));
  m.impl(name, torch::dispatch(DispatchKey::Meta,
                               torch::CppFunction::makeFromBoxedFunction<describe_gradients>()));
}

}  // namespace pypto::autograd
