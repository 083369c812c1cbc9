#include "check/derived.h"

#include "dtypes.h"

namespace pypto {
namespace {

template <class Int>
void check_values_index(const Tensor& index, const Tensor& values,
                        const Selection<Int>& selection) {
  TORCH_CHECK_INDEX(c10::isIntegralType(index.scalar_type(), /*includeBool=*/false),
                    "values_index has dtype ", index.scalar_type(), "; expected an integer dtype");
  TORCH_CHECK_INDEX(index.dim() == 1, "values_index has shape ", sizes_of<Int>(index),
                    "; expected one dimension");
  TORCH_CHECK(selection.position_rank == 1, "the indices broadcast to shape ",
              selection.position_shape(), "; with values_index, expected one dimension");
  TORCH_CHECK(values.dim() == std::ssize(selection.shape), "values has shape ",
              sizes_of<Int>(values), "; with values_index, expected the ", selection.shape.size(),
              " dimensions of the selection, ", c10::ArrayRef<Int>(selection.shape));
  TORCH_CHECK(broadcasts_to(sizes_of<Int>(index), selection.position_shape()),
              "values_index has length ", sizes_of<Int>(index)[0],
              "; expected the number of positions, ", selection.position_shape()[0]);
}

template <class Int>
void check_values_scale(const Tensor& scale, at::ScalarType dtype, c10::ArrayRef<Int> shape) {
  TORCH_CHECK(scale.scalar_type() == dtype, "values_scale has dtype ", scale.scalar_type(),
              "; expected input's, ", dtype);
  TORCH_CHECK_NOT_IMPLEMENTED(can_add(dtype), "input has dtype ", dtype,
                              ", which has no arithmetic; expected values_scale=None");
  TORCH_CHECK(broadcasts_to(sizes_of<Int>(scale), shape), "values_scale has shape ",
              sizes_of<Int>(scale), "; expected one that broadcasts to the selection, ", shape);
}

}  // namespace

template <class Int>
void check_derivation(const Arguments& a, Selection<Int>& selection) {
  core::Update& update = selection.update;
  if (const Tensor* index = a.options.values_index) {
    check_values_index(*index, a.values, selection);
    selection.values_index = *index;
    update.gather = update.gather.value_or(update.outside);
  }
  if (const Tensor* scale = a.options.values_scale) {
    check_values_scale<Int>(*scale, a.self.scalar_type(), selection.shape);
    selection.factors = *scale;
    update.factor = core::Factor::Given;
  }
}

template void check_derivation(const Arguments&, Selection<int64_t>&);
template void check_derivation(const Arguments&, Selection<c10::SymInt>&);

}  // namespace pypto
