#include "npu/form.h"

#include <ATen/ExpandUtils.h>
#include <ATen/ops/empty_strided.h>

#include "cpu/machine.h"
#include "dtypes.h"
#include "private_names.h"

namespace pypto::npu {

core::Target find_target(std::string_view name, int64_t cores) {
  core::Target target = core::find_target(name, cores);
  target.thresholds = cpu::thresholds();
  return target;
}

bool takes_dtype(at::ScalarType dtype, const Options& options) {
  const bool only_moves = options.update.overwrites() && !options.values_scale;
  return only_moves ? c10::elementSize(dtype) <= 8 : is_pypto_dtype(dtype);
}

void check_dtypes(const Arguments& a) {
  const Options& options = a.options;
  const char* const verb = !options.update.only_puts()    ? "reduce"
                           : !options.update.overwrites() ? "add"
                           : options.values_scale         ? "multiply"
                                                          : "move";
  TORCH_CHECK_NOT_IMPLEMENTED(takes_dtype(a.self.scalar_type(), options), "input has dtype ",
                              a.self.scalar_type(), ", which an NPU cannot ", verb,
                              "; expected an integer, bfloat16, float16 or float32");
  const auto precise =
      precise_dtype(a.self.scalar_type(), options.update, options.accumulate_dtype);
  TORCH_CHECK_NOT_IMPLEMENTED(precise.value_or(at::kFloat) == at::kFloat, "accumulate_dtype is ",
                              *precise, ", which an NPU cannot add; expected float32");
}

bool is_fill(const Arguments& a) {
  return a.options.update.overwrites() && !a.options.derives() && a.values.numel() == 1 &&
         Arrangement(a.self.dim(), a.indices).is_one_mask();
}

void skip_needless_check(Selection<int64_t>& selection) {
  if (!selection.update.gather && std::ranges::all_of(selection.indices, &Index::is_mask)) {
    selection.update.outside = core::Outside::Skip;
  }
}

Tensor unflagged(const Tensor& tensor) { return flipped_like(tensor, tensor); }

Tensor flipped_like(const Tensor& tensor, const Tensor& like) {
  const Tensor conjugated = like.is_conj() ? tensor.conj() : tensor;
  return like.is_neg() ? unstable::with_negative_bit_flipped(conjugated) : conjugated;
}

Tensor clone_alike(const Tensor& tensor) {
  const std::vector<int64_t> strides =
      tensor.is_non_overlapping_and_dense()
          ? tensor.strides().vec()
          : at::infer_dense_strides(tensor.sizes(), tensor.strides());
  return at::empty_strided(tensor.sizes(), strides, tensor.options()).copy_(tensor);
}

}  // namespace pypto::npu
