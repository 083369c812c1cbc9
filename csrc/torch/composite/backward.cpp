// The gradient of values. It is an operator of its own so that a compiled backward graph sees one
// result of known shape, whatever the masks hold.
#include "cpu/backward.h"

#include <ATen/ExpandUtils.h>
#include <ATen/OpMathType.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/where.h>
#include <ATen/ops/zeros.h>
#include <torch/library.h>

#include "cpu/index_put.h"
#include "lower/operands.h"

namespace pypto {
namespace {

// Which positions are the last to select their place. `places` is 1-D, and -1 where skipped.
Tensor last_writers(const Tensor& places, int64_t place_count) {
  const Tensor order = stable_order(places, place_count);
  const Tensor sorted = places.index_select(0, order);
  const Tensor last = sorted.ne(at::constant_pad_nd(sorted.slice(0, 1), {0, 1}, -2));
  return last.scatter(0, order, last);
}

// grad[indices], from 1-D indices that are in bounds.
Tensor read_elsewhere(const Tensor& grad, at::TensorList entries,
                      const Selection<int64_t>& selection) {
  // Put the indexed dimensions first, with a new one for each mask that covers none.
  c10::DimVector sizes = along_indices(grad.sizes(), selection);
  c10::DimVector strides = along_indices(grad.strides(), selection);
  for (const int64_t dim : selection.place_dims) {
    sizes.push_back(grad.size(dim));
    strides.push_back(grad.stride(dim));
  }
  Indices flat;
  for (const Tensor& entry : entries) flat.push_back(entry);
  const Tensor rows = grad.as_strided(sizes, strides).index(flat);
  return rows.movedim(0, selection.position_dim).reshape(selection.shape);
}

Tensor gradient_elsewhere(const Tensor& grad, const Selection<int64_t>& selection,
                          at::TensorList found, c10::IntArrayRef shape) {
  const c10::DimVector sizes = along_indices(grad.sizes(), selection);
  const core::Update& update = selection.update;
  const bool overwritten = update.overwrites() && !update.unique;
  std::vector<Tensor> entries = integer_indices(selection, found, grad.device());
  for (Tensor& index : entries) index = index.to(at::kLong).reshape(-1);
  Tensor places, lost;
  if (update.skips() || overwritten) {
    places = place_numbers(entries, c10::fromIntArrayRefSlow(sizes), update.outside);
  }
  if (update.skips()) {
    lost = places.lt(0);
    for (Tensor& index : entries) index = index.masked_fill(lost, 0);
  }
  if (overwritten) {
    const Tensor earlier = last_writers(places, c10::multiply_integers(sizes)).logical_not_();
    lost = lost.defined() ? lost.logical_or(earlier) : earlier;
  }
  const Tensor rows = read_elsewhere(grad, entries, selection);
  if (lost.defined()) erase_positions(rows, lost, selection);
  return at::sum_to(rows, shape);
}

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
  if (!grad.is_cpu() && c10::multiply_integers(values_shape) == 1 &&
      Arrangement(grad.dim(), indices).is_one_mask()) {
    return sum_under_mask(grad,
                          check_indices<int64_t>(grad.sizes(), indices, update, count_unknown))
        .to(grad.scalar_type())
        .reshape(values_shape);
  }
  std::vector<Tensor> found;
  const auto count = [&](const Tensor& mask) {
    return grad.is_cpu() ? cpu::count_mask(mask) : found.emplace_back(true_entries(mask)).size(0);
  };
  const Selection<int64_t> selection = check_indices<int64_t>(grad.sizes(), indices, update, count);
  if (grad.numel() == 0 || c10::multiply_integers(selection.shape) == 0) {
    return at::zeros(values_shape, grad.options());
  }
  // A masked fill's one value may have any rank.
  const auto shape = values_shape.slice(
      std::max<int64_t>(0, std::ssize(values_shape) - std::ssize(selection.shape)));
  const Tensor result = grad.is_cpu() ? cpu::values_gradient(grad, indices, selection, shape)
                                      : gradient_elsewhere(grad, selection, found, shape);
  return result.reshape(values_shape).contiguous();
}

}  // namespace

TORCH_LIBRARY_IMPL(pypto, CompositeExplicitAutograd, m) {
  m.impl("_index_put_backward", TORCH_FN(backward));
}

}  // namespace pypto
