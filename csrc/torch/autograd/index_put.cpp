// The Autograd and ADInplaceOrView keys: history, tangents and the version counter.
#include <ATen/core/LegacyTypeDispatch.h>
#include <torch/csrc/autograd/VariableTypeUtils.h>

#include "autograd/history.h"
#include "autograd/nodes.h"
#include "autograd/tangents.h"
#include "private_names.h"
#include "registration.h"

namespace pypto::autograd {
namespace {

using NodePointer = decltype(torch::autograd::Edge::function);

bool differentiable(const Tensor& tensor) {
  return torch::autograd::isDifferentiableType(tensor.scalar_type());
}

bool any_operand(const Arguments& a, bool (*holds)(const Tensor&)) {
  const Tensor* const scale = a.options.values_scale;
  return holds(a.self) || holds(a.values) || (scale && holds(*scale));
}

bool requires_grad(const Arguments& a) {
  return any_operand(a, [](const Tensor& operand) { return operand.requires_grad(); });
}

NodePointer make_history(const Arguments& a, bool in_place) {
  if (!requires_grad(a) || !c10::GradMode::is_enabled() || !differentiable(a.self)) return nullptr;
  return make_node<IndexPutBackward>(
      torch::autograd::collect_next_edges(a.self, a.values, maybe(a.options.values_scale)), a,
      in_place);
}

bool has_tangent(const Arguments& a) {
  return any_operand(
             a, [](const Tensor& operand) { return unstable::tangent_of(operand).defined(); }) &&
         differentiable(a.self);
}

// torch.func makes this check only for operators that return the tensor they change. Without it
// the gradient would be lost in silence.
void refuse_captured(const Tensor& self) {
  TORCH_CHECK(!unstable::is_captured(self),
              "During a grad (vjp, jvp, grad, etc) transform, the function provided attempted to "
              "call in-place operation (pypto::index_put_) that would mutate a captured Tensor. "
              "Pass the tensor in as an argument, or use pypto_ext.index_put.");
}

void index_put_autograd_(c10::DispatchKeySet keys, const Arguments& a) {
  TORCH_CHECK(a.self.defined() && a.values.defined(), "input and values must be tensors");
  refuse_captured(a.self);
  if (requires_grad(a)) torch::autograd::check_inplace(a.self, differentiable(a.self));
  const NodePointer history = make_history(a, /*in_place=*/true);
  const auto update_tangent = has_tangent(a) ? prepare_tangent_update(a) : nullptr;
  {
    const at::AutoDispatchBelowAutograd below;
    index_put_(a, keys & c10::after_autograd_keyset);
  }
  if (history) torch::autograd::rebase_history(a.self, history);
  if (update_tangent) update_tangent();
}

Tensor index_put_autograd(c10::DispatchKeySet keys, const Arguments& a) {
  TORCH_CHECK(a.self.defined() && a.values.defined(), "input and values must be tensors");
  const NodePointer history = make_history(a, /*in_place=*/false);
  const Tensor result = [&] {
    const at::AutoDispatchBelowADInplaceOrView below;
    return index_put(a, keys & c10::after_autograd_keyset);
  }();
  if (history) torch::autograd::set_history(result, history);
  if (has_tangent(a)) {
    unstable::set_tangent(result, tangent_of_result(a), /*in_place=*/false);
  }
  return result;
}

Tensor backward_autograd(c10::DispatchKeySet keys, const Tensor& grad, const Indices& indices,
                         c10::SymIntArrayRef values_shape, bool accumulate, bool skip,
                         bool unique) {
  const Options options{update_from_flags(accumulate, /*strict=*/false, skip, unique)};
  const Tensor result = [&] {
    const at::AutoDispatchBelowADInplaceOrView below;
    return index_put_backward(grad, indices, values_shape, options.update,
                              keys & c10::after_autograd_keyset);
  }();
  if (torch::autograd::compute_requires_grad(grad))
    set_history_of_read(result, grad, indices, options);
  if (const Tensor& tangent = unstable::tangent_of(grad); tangent.defined()) {
    unstable::set_tangent(result,
                          index_put_backward(tangent, indices, values_shape, options.update),
                          /*in_place=*/false);
  }
  return result;
}

void count_version_(c10::DispatchKeySet keys, const Arguments& a) {
  // PyTorch finds this out when it counts the version, by which time it has written.
  TORCH_CHECK(!a.self.is_inference() || c10::InferenceMode::is_enabled(),
              "Inplace update to inference tensor outside InferenceMode is not allowed. "
              "You can make a clone to get a normal tensor before doing inplace update.");
  {
    const at::AutoDispatchBelowADInplaceOrView below;
    index_put_(a, keys & c10::after_ADInplaceOrView_keyset);
  }
  torch::autograd::increment_version(a.self);
}

}  // namespace

void set_history(const Tensor& result, const Arguments& a) {
  if (const NodePointer history = make_history(a, /*in_place=*/false)) {
    torch::autograd::set_history(result, history);
  }
}

void set_history_of_read(const Tensor& result, const Tensor& table, const Indices& indices,
                         const Options& options) {
  torch::autograd::set_history(
      result, make_node<IndexPutBackwardBackward>(torch::autograd::collect_next_edges(table),
                                                  indices, options, table.sym_sizes()));
}

TORCH_LIBRARY_IMPL(pypto, Autograd, m) {
  implement<index_put_autograd_>(m);
  implement<index_put_autograd>(m);
  m.impl("_index_put_backward", taking_empty_lists<backward_autograd>());
}

TORCH_LIBRARY_IMPL(pypto, ADInplaceOrView, m) { implement<count_version_>(m); }

}  // namespace pypto::autograd
