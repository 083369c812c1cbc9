// The gradient of values. It is an operator of its own so that a compiled backward graph sees one
// result of known shape, whatever the masks hold.
#include "cpu/backward.h"

#include <ATen/OpMathType.h>
#include <ATen/ops/where.h>
#include <ATen/ops/zeros.h>
#include <torch/library.h>

#include "composite/decomposition.h"
#include "cpu/index_put.h"
#include "registration.h"

namespace pypto {
namespace {

// The gradient of one value under a mask, which need not be listed.
Tensor sum_under_mask(const Tensor& grad, const Selection<int64_t>& selection) {
  const at::ScalarType precise = at::toOpMathType(grad.scalar_type());
  const c10::IntArrayRef dims = selection.place_dims;
  const Tensor places = dims.empty() ? grad : grad.sum(dims, /*keepdim=*/false, precise);
  return at::where(selection.indices[0].tensor.to(grad.device()), places, 0).sum(precise);
}

// It takes SymInt for the sake of Inductor's C++ wrapper, as _put_in_view_ does.
Tensor backward(const Tensor& grad, const Indices& indices, c10::SymIntArrayRef sizes,
                bool accumulate, bool skip, bool unique) {
  const c10::IntArrayRef values_shape = C10_AS_INTARRAYREF_SLOW(sizes);
  const core::Update update = update_from_flags(accumulate, /*strict=*/false, skip, unique);
  if (!grad.is_cpu()) {
    const bool fills =
        c10::multiply_integers(values_shape) == 1 && Arrangement(grad.dim(), indices).is_one_mask();
    if (!fills) return decomposed_backward(grad, indices, sizes, accumulate, skip, unique);
    return sum_under_mask(grad,
                          check_indices<int64_t>(grad.sizes(), indices, update, count_unknown))
        .to(grad.scalar_type())
        .reshape(values_shape);
  }
  const Selection<int64_t> selection =
      check_indices<int64_t>(grad.sizes(), indices, update, cpu::count_mask);
  if (grad.numel() == 0 || c10::multiply_integers(selection.shape) == 0) {
    return at::zeros(values_shape, grad.options());
  }
  // A masked fill's one value may have any rank.
  const auto shape = values_shape.slice(
      std::max<int64_t>(0, std::ssize(values_shape) - std::ssize(selection.shape)));
  return cpu::values_gradient(grad, indices, selection, shape).reshape(values_shape).contiguous();
}

}  // namespace

TORCH_LIBRARY_IMPL(pypto, CompositeExplicitAutograd, m) {
  m.impl("_index_put_backward", taking_empty_lists<backward>());
}

}  // namespace pypto
