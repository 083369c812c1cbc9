// The CPU key: from tensors to the core's operands.
#include "cpu/index_put.h"

#include <ATen/TensorSubclassLikeUtils.h>
#include <torch/library.h>

#include "check/bounds.h"
#include "check/strict.h"
#include "core/cpu/call.h"
#include "core/cpu/masks.h"
#include "cpu/machine.h"
#include "lower/operands.h"
#include "strides.h"

namespace pypto::cpu {
namespace {

c10::SmallVector<core::IndexData, 4> index_data(const Tensor& self,
                                                const Selection<int64_t>& selection) {
  c10::SmallVector<core::IndexData, 4> result;
  for (const Index& index : selection.indices) {
    result.push_back({.data = index.tensor.const_data_ptr(),
                      .shape = strided(index.tensor),
                      .is_mask = index.is_mask(),
                      .count = index.count,
                      .input_strides = strided(self).strides.subspan(index.dim, index.dims())});
  }
  return result;
}

bool run_prepared(const Arguments& a, const Selection<int64_t>& selection) {
  const core::Machine here = machine();
  const Description description(a, selection, here.target);
  const auto indices = index_data(a.self, selection);
  const core::Operands operands{.input = static_cast<char*>(a.self.mutable_data_ptr()),
                                .values = static_cast<const char*>(a.values.const_data_ptr()),
                                .values_shape = strided(a.values),
                                .indices = {indices.data(), indices.size()},
                                .real = description.real,
                                .imaginary = description.imaginary};
  return core::CpuCall(description.problem, operands, here).run();
}

// Fake tensors and torch.func's wrappers say that they are on the CPU too.
bool has_data(const Index& index) {
  return index.tensor.is_cpu() && !at::isTensorSubclassLike(index.tensor) &&
         !index.tensor.key_set().has(c10::DispatchKey::Functionalize);
}

void index_put_cpu_(c10::DispatchKeySet /*keys*/, const Arguments& a) {
  Selection<int64_t> selection = check_call<int64_t>(a, count_mask, /*warn=*/true);
  check_strict_tile(a, selection);
  if (!run(a, selection)) raise_bad_index(a, selection);
}

}  // namespace

int64_t count_mask(const Tensor& mask) {
  if (!mask.is_cpu()) return count_on_device(mask);
  return core::count_mask(
      {.data = static_cast<const uint8_t*>(mask.const_data_ptr()), .shape = strided(mask)},
      machine());
}

bool run(const Arguments& a, Selection<int64_t>& selection) {
  const std::optional<Tensor> values = prepare_operands(a, selection);
  return run_prepared({a.self, a.indices, values ? *values : a.values, a.options}, selection);
}

core::Problem look_at_indices(const Arguments& a, Selection<int64_t> selection,
                              const Description& description, const core::Machine& machine) {
  if (!std::all_of(selection.indices.begin(), selection.indices.end(), has_data))
    return description.problem;
  for (Index& index : selection.indices) index.tensor = index.tensor.resolve_neg();
  const auto indices = index_data(a.self, selection);
  const core::Operands operands{.input = nullptr,
                                .values = nullptr,
                                .values_shape = strided(a.values),
                                .indices = {indices.data(), indices.size()}};
  return core::CpuCall(description.problem, operands, machine).problem();
}

TORCH_LIBRARY_IMPL(pypto, CPU, m) { m.impl("index_put_", TORCH_FN(as_kernel<index_put_cpu_>)); }

// The kernels flip signs as they go. PyTorch's fallbacks would copy the whole of input.
TORCH_LIBRARY_IMPL(pypto, Conjugate, m) {
  m.impl("index_put_", torch::CppFunction::makeFallthrough());
}
TORCH_LIBRARY_IMPL(pypto, Negative, m) {
  m.impl("index_put_", torch::CppFunction::makeFallthrough());
}

}  // namespace pypto::cpu
