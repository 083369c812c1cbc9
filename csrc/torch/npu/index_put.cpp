// The PrivateUse1 key. It checks and plans here, and launches from pypto_ext/npu, which implements
// the _npu_* operators; so nothing links against CANN.
#include "npu/index_put.h"

#include "check/bounds.h"
#include "composite/foreign.h"
#include "core/plan/plan.h"
#include "find_operator.h"
#include "lower/operands.h"
#include "lower/problem.h"
#include "npu/form.h"
#include "registration.h"

namespace pypto::npu {
namespace {

// An equal tensor with plain strides and signs, or nothing if this one has them.
std::optional<Tensor> plain_copy(const Tensor& tensor) {
  static const auto op = find_operator<std::optional<Tensor>(const Tensor&)>("pypto::_npu_plain");
  if (tensor.is_neg() || tensor.is_conj()) return tensor.clone();
  return op.call(tensor);
}

Tensor plain(const Tensor& tensor) { return plain_copy(tensor).value_or(tensor); }

bool launch(const Arguments& a, const Selection<int64_t>& selection, const core::Target& target) {
  static const auto op =
      find_operator<bool(const Tensor&, at::TensorList, const Tensor&, std::string)>(
          "pypto::_npu_launch");
  // Planning on the shape alone lets a refusal come before any copy of values.
  const Tensor shape = movable_values(a.values, selection, /*shape_only=*/true);
  const Description description(a.self, shape, a.options, selection, target);
  const core::NpuSchedule schedule = core::schedule_npu(description.problem, target);
  if (schedule.layout.columns == 0) return true;
  const std::string plan = to_json(description.problem, schedule);

  std::vector<Tensor> indices = integer_indices(selection, a.self.device());
  for (Tensor& index : indices) index = plain(index).reshape(-1);
  return op.call(a.self, indices, movable_values(a.values, selection, /*shape_only=*/false), plan);
}

void index_put_npu_(c10::DispatchKeySet /*keys*/, const Arguments& a) {
  const std::optional<core::Target> target = target_of(a.self);
  if (!target) return index_put_foreign_(a);
  // A call that skips must never wait for the device, so it does without the uint8 warning.
  Selection<int64_t> selection =
      check_call<int64_t>(a, count_on_device, /*warn=*/!a.options.update.skips());
  check_dtypes(a);
  if (!run(a, selection, *target)) raise_bad_index(a, selection);
}

}  // namespace

std::optional<core::Target> target_of(const Tensor& tensor) {
  static const auto op =
      find_operator<std::tuple<std::string, int64_t>(at::Device)>("pypto::_npu_target");
  if (!tensor.device().is_privateuseone() ||
      !op.hasComputedKernelForDispatchKey(c10::DispatchKey::PrivateUse1))
    return std::nullopt;
  const auto [name, cores] = op.call(tensor.device());
  return name.empty() ? std::nullopt : std::optional(core::find_target(name, cores));
}

bool run(const Arguments& a, Selection<int64_t>& selection, const core::Target& target) {
  const Tensor values = plain(prepare_operands(a, selection).value_or(a.values));
  const std::optional<Tensor> copy = plain_copy(a.self);
  if (!launch({copy.value_or(a.self), a.indices, values, a.options}, selection, target))
    return false;
  if (copy) a.self.copy_(*copy);
  return true;
}

TORCH_LIBRARY_FRAGMENT(pypto, m) {
  m.def("_npu_target(Device device) -> (str, int)");
  m.def("_npu_plain(Tensor tensor) -> Tensor?");
  m.def("_npu_launch(Tensor(a!) self, Tensor[] indices, Tensor values, str plan) -> bool");
}

TORCH_LIBRARY_IMPL(pypto, PrivateUse1, m) { implement<index_put_npu_>(m); }

}  // namespace pypto::npu
