// The Functionalize key. With a kernel here PyTorch does not trace the write through
// `auto_functionalized`, which loses track of storage offsets, but replays views as it does for its
// own operators.
#include <ATen/FunctionalTensorWrapper.h>
#include <ATen/record_function.h>
#include <c10/util/ScopeExit.h>

#include "compiled/put_in_view.h"
#include "registration.h"
#include "strides.h"

namespace pypto {
namespace {

namespace wrappers = at::functionalization::impl;

// The operators that make a view from its base. PyTorch does not tell, so they are watched at work.
std::vector<std::string> view_operators(at::FunctionalTensorWrapper& view) {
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
  view.regenerate_from_base();
  return names;
}

// PyTorch carries a view's new value back to its base, which fails where two elements of the view
// are one in memory, and for `unfold` zeroes what lies between the windows.
bool replay_would_fail(const Tensor& view) {
  if (!wrappers::isFunctionalTensor(view) || wrappers::isBaseTensor(view)) return false;
  wrappers::sync(view);
  bool any_strides = false;
  for (const std::string& name : view_operators(*wrappers::unsafeGetFunctionalWrapper(view))) {
    if (name == "aten::unfold") return true;
    any_strides |= name == "aten::expand" || name == "aten::as_strided";
  }
  return any_strides && may_overlap_itself(view.sym_sizes(), view.sym_strides());
}

void put_through_base_(const Arguments& a) {
  auto* storage = static_cast<at::functionalization::FunctionalStorageImpl*>(
      a.self.storage().unsafeGetStorageImpl());
  const Tensor base = wrappers::to_functional_tensor(storage->base());
  base.copy_(put_in_view(base, a));
  // This changes no value. It counts the write, and notes whether gradients were on.
  at::FunctionalTensorWrapper* view = wrappers::unsafeGetFunctionalWrapper(a.self);
  view->replace_(Tensor(view->value()));
  storage->add_update(wrappers::from_functional_tensor(base), {});
  wrappers::sync(a.self);
}

void put_as_copy_(c10::DispatchKeySet /*keys*/, const Arguments& a) {
  if (replay_would_fail(a.self)) return put_through_base_(a);
  // The copy gives the new value the strides and the offset of the old one, if that has no flags.
  const auto as_stored = [&](Tensor tensor) {
    if (a.self.is_conj()) tensor = tensor._conj();
    return a.self.is_neg() ? tensor._neg_view() : tensor;
  };
  as_stored(a.self).copy_(as_stored(index_put(a)));
}

}  // namespace

TORCH_LIBRARY_IMPL(pypto, Functionalize, m) { implement<put_as_copy_>(m); }

}  // namespace pypto
