#include "autograd/tangents.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>
#include <ATen/ops/zeros_like.h>
#include <torch/csrc/autograd/VariableTypeUtils.h>

#include "autograd/nodes.h"
#include "autograd/reductions.h"

namespace pypto::autograd {
namespace {

Tensor tangent_of_values(const Arguments& a) {
  const Tensor& tangent = a.values._fw_grad(kLevel);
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
  Tensor self = a.self._fw_grad(kLevel);
  if (!self.defined()) self = at::zeros_like(a.self._fw_primal(kLevel).detach());
  const Indices indices = derivative_indices(a.indices);
  const Options options = derivative_options(a.options);
  if (is_linear(options.update)) return index_put({self, indices, tangent_of_values(a), options});
  // The gradient of the tangent may keep these, and a call in place goes on to change them.
  const Tensor old = a.self._fw_primal(kLevel).clone(),
               values = a.values._fw_primal(kLevel).clone();
  return reduction_tangent({old, indices, values, options}, self.clone(),
                           tangent_of_values(a).clone());
}

std::function<void()> prepare_tangent_update(const Arguments& a) {
  const Tensor tangent = a.self._fw_grad(kLevel);
  if (!tangent.defined()) {
    return [self = a.self, result = tangent_of_result(a)] {
      self._set_fw_grad(result, kLevel, /*is_inplace_op=*/true);
    };
  }
  // The older vmap, behind torch.autograd.functional, takes only operators that return a tensor.
  if (!is_linear(a.options.update) || tangent.key_set().has(c10::DispatchKey::Batched)) {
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
