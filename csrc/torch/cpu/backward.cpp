#include "cpu/backward.h"

#include <ATen/ExpandUtils.h>
#include <ATen/OpMathType.h>
#include <ATen/ops/zeros.h>

#include "check/bounds.h"
#include "cpu/index_put.h"
#include "cpu/machine.h"
#include "cpu/memory.h"
#include "lower/operands.h"
#include "private_names.h"

namespace pypto::cpu {
namespace {

// table[indices], with zeros for what is skipped.
Tensor read_selected(const Tensor& table, const Indices& indices, Selection<int64_t> selection) {
  const Tensor rows = new_result(selection.shape, table.scalar_type());
  const core::Outside outside = selection.update.outside;
  check_tensors<int64_t>({table, indices, rows, {}});
  for (Index& index : selection.indices) index.tensor = index.tensor.cpu().resolve_neg();
  const auto read = [&](core::Outside how) {
    selection.update = {.outside = how, .reads = true};
    return run_prepared(table, rows, {}, selection);
  };
  if (outside != core::Outside::Skip) {
    if (!read(outside)) raise_bad_index({table, indices, rows, {}}, selection);
  } else if (!read(core::Outside::Refuse)) {
    // Most calls that may skip have nothing to, and zeroing is a pass of its own.
    rows.zero_();
    read(outside);
  }
  return rows;
}

// Reads a tensor by the numbers of a Listing, and copies none of it to do so.
class NumberedTable {
 public:
  NumberedTable(const Tensor& whole, const Selection<int64_t>& selection)
      : dim_(selection.position_dim) {
    c10::DimVector order(selection.place_dims.begin(), selection.place_dims.end()), joined;
    for (const int64_t dim : order) joined.push_back(whole.size(dim));
    for (const Index& index : selection.indices) {
      for (int64_t dim = index.dim; dim < index.dim + index.dims(); ++dim) {
        order.insert(order.begin() + dim_ + sizes_.size(), dim);
        sizes_.push_back(whole.size(dim));
      }
    }
    joined.insert(joined.begin() + dim_, c10::multiply_integers(sizes_));
    table_ = whole.permute(order);
    if (!unstable::can_view(table_, joined)) return;
    table_ = table_.view(joined);
    sizes_ = {joined[dim_]};
  }

  Tensor read(Tensor places) const {
    Indices indices;
    indices.resize(dim_ + sizes_.size());
    for (size_t k = sizes_.size() - 1; k > 0; --k) {
      indices.set(dim_ + k, places.remainder(sizes_[k]));
      places = places.div(sizes_[k], "floor");
    }
    indices.set(dim_, places);
    const core::Update skipping{.outside = core::Outside::Skip};
    return read_selected(table_, indices,
                         check_indices<int64_t>(table_.sizes(), indices, skipping, count_mask));
  }

 private:
  const int64_t dim_;
  c10::DimVector sizes_;
  Tensor table_;
};

// For values that were broadcast, and so may be far smaller than the selection.
Tensor summed_in_parts(const Tensor& grad, const Tensor& places,
                       const Selection<int64_t>& selection, c10::IntArrayRef values_shape) {
  const NumberedTable table(grad, selection);
  const c10::IntArrayRef sizes = places.sizes();
  const int64_t along = std::max_element(sizes.begin(), sizes.end()) - sizes.begin();
  const int64_t dim = selection.position_dim + along, count = places.size(along);
  const int64_t each = c10::multiply_integers(selection.shape) / count;
  const int64_t length = std::max<int64_t>(thresholds().gradient_part_elements / each, 1);

  c10::DimVector shape(selection.shape.size() - values_shape.size(), 1);
  shape.append(values_shape.begin(), values_shape.end());
  const bool shared = shape[dim] == 1;
  const at::ScalarType dtype = grad.scalar_type();
  const auto widest = grad.is_complex() ? at::kComplexDouble : at::kDouble;
  const Tensor sums = new_result(shape, shared ? widest : dtype).zero_();
  for (int64_t begin = 0; begin < count; begin += length) {
    const Tensor rows = table.read(places.slice(along, begin, begin + length));
    const Tensor own = shared ? sums : sums.slice(dim, begin, begin + length);
    const Tensor part = at::sum_to(rows.to(at::toOpMathType(dtype)), own.sizes());
    shared ? own.add_(part) : own.copy_(part);
  }
  return sums.to(dtype);
}

}  // namespace

Tensor gather(const Tensor& table, const Tensor& index, core::Outside outside) {
  const Indices indices{index};
  return read_selected(
      table, indices,
      check_indices<int64_t>(table.sizes(), indices, {.outside = outside}, count_mask));
}

Tensor values_gradient(const Tensor& grad, const Indices& indices,
                       const Selection<int64_t>& selection, c10::IntArrayRef shape) {
  const Arguments a{grad, indices, grad, {}};
  check_tensors<int64_t>(a);
  const int64_t selected = c10::multiply_integers(selection.shape);
  if (selected > std::max(c10::multiply_integers(shape), thresholds().gradient_part_elements) &&
      selection.position_rank > 0 && (grad.is_floating_point() || grad.is_complex())) {
    const Tensor places = list_places(a, selection).places.view(selection.position_shape());
    return summed_in_parts(grad, places, selection, shape);
  }
  const Tensor rows = read_selected(grad, indices, selection);
  if (selection.update.overwrites() && !selection.update.unique) {
    const auto [places, left_out] = list_places(a, selection);
    if (left_out > 0) erase_positions(rows, places.lt(0), selection);
  }
  return at::sum_to(rows, shape);
}

}  // namespace pypto::cpu
