#include "autograd/tangents.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>
#include <ATen/ops/zeros_like.h>
#include <torch/csrc/autograd/VariableTypeUtils.h>

#include "autograd/nodes.h"
#include "autograd/reductions.h"
#include "autograd/weights.h"
#include "private_names.h"

namespace pypto::autograd {
namespace {

Tensor tangent_of_values(const Arguments& a) {
  const Tensor& tangent = unstable::tangent_of(a.values);
  return tangent.defined() ? tangent : at::zeros({}, a.self.options());
}

// Raises if `values` cannot be written into `tangent`, by writing none of it.
void rehearse(const Tensor& tangent, const Tensor& values, const Options& options) {
  if (tangent.requires_grad() || values.requires_grad()) {
    torch::autograd::check_inplace(tangent, /*requires_grad=*/true);
  }
  c10::DimVector shape(std::max<int64_t>(tangent.dim(), 1), 1);
  shape[0] = 0;
  const c10::AutoGradMode no_history(false);
  const Indices nowhere{at::empty({0}, at::kLong)};
  const Tensor nothing = values.reshape(-1).slice(0, 0, 0).reshape(shape).to(tangent.device());
  index_put_({tangent, nowhere, nothing, options});
}

}  // namespace

Tensor tangent_of_result(const Arguments& a) {
  Tensor self = unstable::tangent_of(a.self);
  if (!self.defined()) self = at::zeros_like(unstable::primal_of(a.self).detach());
  const Indices indices = derivative_indices(a.indices);
  Options options = derivative_options(a.options);
  const bool linear = is_linear(options.update);
  if (linear && !a.options.derives())
    return index_put({self, indices, tangent_of_values(a), options});

  // The gradient of the tangent may keep these, and a call in place goes on to change them.
  const auto primal = [](const Tensor& operand) { return unstable::primal_of(operand).clone(); };
  const Tensor values = primal(a.values);
  const Tensor of_values = tangent_of_values(a).clone().expand_symint(values.sym_sizes());
  Tensor scale, of_scale;
  if (const Tensor* given = a.options.values_scale) {
    options.values_scale = &(scale = primal(*given));
    if (unstable::tangent_of(*given).defined()) of_scale = unstable::tangent_of(*given).clone();
  }
  options.values_index = a.options.values_index;
  if (!linear) {
    return reduction_tangent({primal(a.self), indices, values, options}, self.clone(), of_values,
                             of_scale);
  }
  const Tensor result = index_put({self, indices, of_values, options});
  if (!of_scale.defined()) return result;
  options.values_scale = &of_scale;
  return result.add(index_put({at::zeros_like(self), indices, values, options}));
}

std::function<void()> prepare_tangent_update(const Arguments& a) {
  const Tensor tangent = unstable::tangent_of(a.self);
  if (!tangent.defined()) {
    return [self = a.self, result = tangent_of_result(a)] {
      unstable::set_tangent(self, result, /*in_place=*/true);
    };
  }
  // The older vmap, behind torch.autograd.functional, takes only operators that return a tensor.
  if (!is_linear(a.options.update) || a.options.derives() ||
      tangent.key_set().has(c10::DispatchKey::Batched)) {
    if (!tangent.key_set().has(c10::DispatchKey::Batched)) {
      rehearse(tangent, tangent_of_values(a).to(tangent.scalar_type()), {});
    }
    return [tangent, result = tangent_of_result(a)] { tangent.copy_(result); };
  }
  // Any of these may share memory with input or with its tangent.
  const Tensor values =
      tangent_of_values(a).to(tangent.scalar_type(), /*non_blocking=*/false, /*copy=*/true);
  Indices indices = derivative_indices(a.indices);
  for (size_t i = 0; i < indices.size(); ++i) {
    const Tensor& index = index_at(indices, i);
    if (index.defined()) indices.set(i, index.clone());
  }
  const Options options = derivative_options(a.options);
  rehearse(tangent, values, options);
  return [=] { index_put_({tangent, indices, values, options}); };
}

}  // namespace pypto::autograd
