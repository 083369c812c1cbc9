#include "autograd/by_segments.h"

#include "autograd/weights.h"
#include "core/segments/gradients.h"
#include "cpu/machine.h"
#include "cpu/memory.h"
#include "dtypes.h"

namespace pypto::autograd {
namespace {

// The columns in a row that share one of the scale's factors. 0 unless its sizes are the table's
// and then ones.
int64_t span_of(const Tensor& scale, const Tensor& table) {
  int64_t dim = scale.dim();
  while (dim > 1 && scale.size(dim - 1) == 1) --dim;
  const bool leads = scale.sizes().slice(1, dim - 1) == table.sizes().slice(1, dim - 1);
  return leads ? c10::multiply_integers(table.sizes().slice(dim)) : 0;
}

core::SegmentGradients::Matrix matrix_of(const Tensor& rows) {
  if (!rows.defined()) return {};
  return {.data = rows.const_data_ptr(),
          .pitch = rows.size(0) > 1 ? rows.stride(0) : 0,
          .step = rows.size(1) > 1 ? rows.stride(1) : 1};
}

void* data_of(const Tensor& result) {
  return result.defined() ? result.mutable_data_ptr() : nullptr;
}

}  // namespace

std::optional<std::array<Tensor, 3>> gradients_by_segments(const Tensor& grad, const Arguments& a,
                                                           const FlatCall& call, bool self_is_spare,
                                                           std::array<bool, 3> wanted) {
  const core::Update& update = a.options.update;
  const Tensor &values = call.values, &scale = call.scale;
  const at::ScalarType dtype = working_dtype(grad.scalar_type());
  if (is_linear(update) || !call.has_data() || !grad.is_floating_point() || grad.numel() == 0 ||
      !is_untracked(grad) || !is_untracked(a.self) || !is_untracked(values) ||
      !is_untracked(scale)) {
    return std::nullopt;
  }
  const Tensor table = call.as_table(grad);
  const int64_t positions = call.positions(), width = table.numel() / table.size(0);
  const int64_t span = scale.defined() ? span_of(scale, table) : width;
  const bool gathers = a.options.values_index, has_own_rows = values.size(0) == positions;
  // A narrow float's product with its scale would have to be rounded.
  if (values.sizes().slice(1) != table.sizes().slice(1) || span == 0 || values.numel() == 0 ||
      !(gathers || has_own_rows || values.size(0) == 1) || positions == 0 ||
      (scale.defined() && scale.scalar_type() != dtype) ||
      std::max({positions, table.size(0), values.size(0)}) > core::kMaxListed) {
    return std::nullopt;
  }

  const auto as_rows = [&](const Tensor& tensor) {
    if (!tensor.defined()) return tensor;
    const Tensor plain = tensor.resolve_neg().to(dtype).reshape({tensor.size(0), -1});
    const bool is_aligned = uintptr_t(plain.const_data_ptr()) % plain.element_size() == 0;
    return is_aligned ? plain : plain.clone();
  };
  const core::SegmentLists lists = call.segments();
  const Tensor grads = as_rows(table), terms = as_rows(values), factors = as_rows(scale);
  const Tensor old = update.include_self ? as_rows(call.as_table(a.self)) : Tensor();
  const bool adds = gathers || !has_own_rows, shares_scale = scale.defined() && scale.size(0) == 1;
  std::array<Tensor, 3> result;
  if (wanted[0]) {
    result[0] = self_is_spare && old.is_contiguous()
                    ? old.view(table.sizes())
                    : cpu::new_result(table.sizes(), dtype).copy_(table);
  }
  if (wanted[1]) result[1] = cpu::new_result(values.sizes(), dtype);
  if (wanted[1] && (adds || update.skips())) result[1].zero_();
  if (wanted[2]) {
    result[2] = cpu::new_result(scale.sizes(), shares_scale ? at::kDouble : dtype).zero_();
  }
  core::Segments segments = lists.view();
  // All positions take the one row, and add to its gradient.
  const Tensor zeros = adds && !gathers ? cpu::new_result(positions, at::kInt).zero_() : Tensor();
  if (zeros.defined()) segments.rows = zeros.const_data_ptr<int32_t>();
  core::run_gradients({.combine = update.combine,
                       .number = number_of(dtype),
                       .segments = segments,
                       .width = width,
                       .grad = matrix_of(grads),
                       .old = matrix_of(old),
                       .values = matrix_of(terms),
                       .scale = matrix_of(factors),
                       .span = span,
                       .of_input = data_of(result[0]),
                       .of_values = data_of(result[1]),
                       .adds = adds,
                       .of_scale = data_of(result[2]),
                       .shares_scale = shares_scale},
                      cpu::machine());
  return result;
}

}  // namespace pypto::autograd
