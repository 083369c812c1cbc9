// Every name of PyTorch's that the layer uses and that is not meant for us: those in an `impl` or
// `detail` namespace, in functorch, or with a leading underscore. One that has gone stops the
// build. tests/compile/test_private_names.py checks that each still means what its function here
// says.
#pragma once

#include <ATen/EmptyTensor.h>
#include <ATen/FunctionalTensorWrapper.h>
#include <ATen/PythonTorchFunctionTLS.h>
#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/TensorUtils.h>
#include <ATen/functorch/TensorWrapper.h>
#include <ATen/ops/_index_put_impl_cpu_dispatch.h>
#include <ATen/ops/_index_put_impl_ops.h>
#include <ATen/ops/index_put_ops.h>
#include <ATen/record_function.h>
#include <c10/core/impl/TorchDispatchModeTLS.h>
#include <c10/util/ScopeExit.h>

#if __has_include(<Python.h>)
#include <torch/csrc/autograd/python_cpp_function.h>
#endif

namespace pypto::unstable {

using at::Tensor;

// Tensors that are made without the dispatcher, which would take longer than a small call.

using at::detail::empty_cpu;
using at::detail::empty_strided_cpu;
using at::detail::empty_strided_meta;

// PyTorch's own index_put, and its kernel.

using IndexPutOperator = at::_ops::_index_put_impl_;
using AtenPut = at::_ops::index_put;
using AtenPutInPlace = at::_ops::index_put_;
inline constexpr auto index_put_on_cpu_ = &at::cpu::_index_put_impl_;

// What a tensor is.

inline bool has_no_memory(const Tensor& tensor) { return tensor._is_zerotensor(); }

inline bool is_python_subclass(const Tensor& tensor) {
  return tensor.unsafeGetTensorImpl()->is_python_dispatch();
}

// A subclass, a fake tensor or a transform's wrapper. Under a dispatch mode, any tensor.
inline bool is_wrapped(const Tensor& tensor) {
  return at::isTensorSubclassLike(tensor) || tensor.key_set().has(c10::DispatchKey::Functionalize);
}

// It may be null.
inline const c10::Storage& storage_of(const Tensor& tensor) {
  return tensor.unsafeGetTensorImpl()->unsafe_storage();
}

// The same for all views of one storage, and no other's while that lives.
inline intptr_t address_of_storage(const Tensor& tensor) {
  return reinterpret_cast<intptr_t>(storage_of(tensor).unsafeGetStorageImpl());
}

// Views.

inline bool have_one_base(const Tensor& one, const Tensor& other) {
  const auto base = [](const at::TensorBase& tensor) {
    return (tensor.is_view() ? tensor._base() : tensor).unsafeGetTensorImpl();
  };
  return base(one) == base(other);
}

inline Tensor with_conjugate_bit_flipped(const Tensor& tensor) { return tensor._conj(); }
inline Tensor with_negative_bit_flipped(const Tensor& tensor) { return tensor._neg_view(); }

inline bool can_view(const Tensor& tensor, const c10::DimVector& shape) {
  return at::detail::computeStride(tensor.sizes(), tensor.strides(), shape).has_value();
}

// Forward mode, which has a single level.

inline const Tensor& tangent_of(const Tensor& tensor) { return tensor._fw_grad(/*level=*/0); }
inline Tensor primal_of(const Tensor& tensor) { return tensor._fw_primal(/*level=*/0); }
inline void set_tangent(const Tensor& tensor, const Tensor& tangent, bool in_place) {
  tensor._set_fw_grad(tangent, /*level=*/0, in_place);
}

// Transforms and modes.

using at::impl::torch_function_mode_enabled;

inline bool is_in_a_transform() {
  return c10::impl::tls_is_dispatch_key_included(c10::DispatchKey::FuncTorchDynamicLayerFrontMode);
}

// By the function that torch.func differentiates, from outside it.
inline bool is_captured(const Tensor& tensor) {
  const auto* wrapper = at::functorch::maybeGetTensorWrapper(tensor);
  return wrapper && wrapper->is_immutable();
}

inline bool is_being_compiled() {
  using namespace c10::impl;
  return TorchDispatchModeTLS::get_mode(TorchDispatchModeKey::FUNCTIONAL).has_value();
}

// Functionalization, which keeps a view as the operators that make it from its base.

namespace wrappers = at::functionalization::impl;

// Their names, or nothing for a tensor that is no such view. PyTorch does not tell, so they are
// watched at work, and the list is empty if that has seen none.
inline std::optional<std::vector<std::string>> view_operators(const Tensor& view) {
  if (!wrappers::isFunctionalTensor(view) || wrappers::isBaseTensor(view)) return std::nullopt;
  wrappers::sync(view);
  static thread_local std::vector<std::string> names;
  static thread_local int depth = 0;
  const auto enter = [](const at::RecordFunction& call) -> std::unique_ptr<at::ObserverContext> {
    if (depth++ == 0) names.emplace_back(call.name());
    return nullptr;
  };
  const auto leave = [](const at::RecordFunction&, at::ObserverContext*) { --depth; };
  names.clear();
  const at::RecordFunctionGuard recording(true);
  const auto handle = at::addThreadLocalCallback(
      at::RecordFunctionCallback(enter, leave).scopes({at::RecordScope::FUNCTION}));
  const auto stop = c10::make_scope_exit([&] { at::removeCallback(handle); });
  wrappers::unsafeGetFunctionalWrapper(view)->regenerate_from_base();
  return names;
}

// Gives the base of such a view the value update(base), as a write into the view would.
inline void update_base(const Tensor& view, c10::function_ref<Tensor(const Tensor&)> update) {
  auto* storage = static_cast<at::functionalization::FunctionalStorageImpl*>(
      view.storage().unsafeGetStorageImpl());
  const Tensor base = wrappers::to_functional_tensor(storage->base());
  base.copy_(update(base));
  // This changes no value. It counts the write, and notes whether gradients were on.
  at::FunctionalTensorWrapper* wrapper = wrappers::unsafeGetFunctionalWrapper(view);
  wrapper->replace_(Tensor(wrapper->value()));
  storage->add_update(wrappers::from_functional_tensor(base), {});
  wrappers::sync(view);
}

#if __has_include(<Python.h>)
// For one kind of autograd node.
inline void give_a_python_class(const std::type_info& node, const char* name) {
  static PyTypeObject type;
  torch::autograd::_initFunctionPyTypeObject(type, name, nullptr, nullptr);
  torch::autograd::registerCppFunction(node, &type);
}
#endif

}  // namespace pypto::unstable
