#include "npu/form.h"

#include "dtypes.h"
#include "lower/problem.h"
#include "strides.h"

namespace pypto::npu {

bool takes_dtype(at::ScalarType dtype, const core::Update& update) {
  // Overwriting only moves words.
  return update.overwrites() ? c10::elementSize(dtype) <= 8 : is_pypto_dtype(dtype);
}

void check_dtypes(const Arguments& a) {
  const Options& options = a.options;
  refuse_all_but_puts(options, "an NPU");
  TORCH_CHECK_NOT_IMPLEMENTED(takes_dtype(a.self.scalar_type(), options.update), "input has dtype ",
                              a.self.scalar_type(), ", which an NPU cannot ",
                              options.update.overwrites() ? "move" : "add",
                              "; expected an integer, bfloat16, float16 or float32");
  TORCH_CHECK_NOT_IMPLEMENTED(options.accumulate_dtype.value_or(at::kFloat) == at::kFloat,
                              "accumulate_dtype is ", *options.accumulate_dtype,
                              ", which an NPU cannot add; expected float32");
}

Tensor movable_values(const Tensor& values, const Selection<int64_t>& selection, bool shape_only) {
  const auto rank = std::ssize(selection.shape);
  bool contiguous_rows = true;
  for (int64_t i = std::ssize(selection.place_dims); i-- > 0;) {
    const int64_t dim = selection.shape_dim(i);
    if (selection.shape[dim] == 1) continue;
    // A place that lies outside the positions is walked strip by strip anyway.
    contiguous_rows =
        dim < selection.position_dim || strided(values).broadcast_stride(rank, dim) == 1;
    break;
  }
  if (contiguous_rows && step_between_positions(values, selection)) return values;
  if (shape_only) return values.new_empty(selection.shape, values.options().device(at::kMeta));
  const Tensor source = selection.fills() ? values.reshape({}) : values;
  return source.expand(selection.shape).contiguous();
}

}  // namespace pypto::npu
