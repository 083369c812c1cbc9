#include "npu/operands.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/scalar_tensor.h>
#include <ATen/ops/where.h>
#include <ATen/ops/zeros.h>

#include "lower/operands.h"
#include "lower/problem.h"
#include "npu/form.h"
#include "strides.h"

namespace pypto::npu {
namespace {

bool is_a_number(const Tensor& tensor) {
  return tensor.defined() && tensor.is_cpu() && tensor.numel() == 1;
}

Tensor resolved(const Tensor& tensor) {
  if (!tensor.is_conj() && !tensor.is_neg()) return tensor;
  return unexpanded(tensor).resolve_conj().resolve_neg().expand(tensor.sizes());
}

int64_t bits_of(const Tensor& number) { return as_words(resolved(number)).item<int64_t>(); }

// The offset of every element of a tensor with these sizes and strides.
Tensor offsets(c10::IntArrayRef sizes, c10::IntArrayRef strides, const Tensor& like) {
  Tensor result = at::zeros({}, like.options().dtype(at::kLong));
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    result = result.unsqueeze(-1).add(at::arange(sizes[dim], result.options()), strides[dim]);
  }
  return result;
}

Tensor positions_first(const Tensor& operand, const Selection<int64_t>& selection) {
  c10::DimVector order(selection.shape.size());
  std::iota(order.begin(), order.end(), 0);
  const auto first = order.begin() + selection.position_dim;
  std::rotate(order.begin(), first, first + selection.position_rank);
  return operand.expand(selection.shape).permute(order);
}

}  // namespace

Operands operands_of(const Arguments& a, Selection<int64_t>& selection, at::TensorList found) {
  Operands operands{.input = unflagged(a.self)};
  // Values that are only moved are flipped beforehand.
  const bool moves = selection.update.overwrites() && !selection.factors.defined();
  operands.negated = a.self.is_neg() && !moves;
  const auto as_stored = [&](const Tensor& values) {
    return moves ? flipped_like(values, a.self) : values;
  };

  Tensor values = selection.fills() ? a.values.reshape({}) : a.values;
  if (is_a_number(values) && !selection.update.gather) {
    if (values.dtype() != a.self.dtype()) values = at::scalar_tensor(values.item(), a.self.dtype());
    operands.values.bits = bits_of(as_stored(values));
    values = a.self.new_empty({});
  }
  if (is_a_number(selection.factors)) {
    operands.scale.bits = bits_of(selection.factors);
    selection.factors = a.self.new_empty({});
  }
  values = prepare_operands({a.self, a.indices, values, a.options}, selection).value_or(values);
  operands.values.tensor = operands.values.bits ? values : resolved(as_stored(values));
  operands.scale.tensor = selection.factors;
  if (selection.update.gather) {
    operands.rows = selection.values_index.expand(selection.position_shape());
  }

  operands.indices = selection.fills() ? std::vector{selection.indices[0].tensor}
                                       : integer_indices(selection, found, a.self.device());
  return operands;
}

Tensor as_words(const Tensor& tensor) {
  constexpr at::ScalarType kWords[] = {at::kChar, at::kShort, at::kInt, at::kLong};
  const at::ScalarType words = kWords[std::countr_zero(uint64_t(tensor.element_size()))];
  return tensor.scalar_type() == words ? tensor : tensor.view(words);
}

void list_places(Operands& operands, const core::Problem& problem, const core::Layout& layout) {
  Tensor places;
  if (problem.update.source == core::Source::Fill) {
    const Tensor& mask = operands.indices[0];
    c10::DimVector strides;
    for (const core::IndexedAxis& axis : problem.indexed) {
      strides.push_back(layout.units_between(axis));
    }
    places = at::where(mask, offsets(mask.sizes(), strides, mask), -1).reshape(-1);
  } else {
    places = at::zeros({}, operands.input.options().dtype(at::kLong));
    for (size_t k = 0; k < operands.indices.size(); ++k) {
      const core::IndexedAxis& axis = problem.indexed[k];
      const Tensor entries =
          inside_or_nowhere(operands.indices[k], axis.size, problem.update.outside);
      places = at::where(entries.lt(0).logical_or(places.lt(0)), -1,
                         places.add(entries, layout.units_between(axis)));
    }
  }
  operands.indices = {places.contiguous()};
}

void line_up(Tensor& operand, const Selection<int64_t>& selection) {
  if (!operand.defined() || step_between_positions(operand, selection)) return;
  Tensor whole = operand.expand(selection.shape);
  for (int64_t i = 0; i < std::ssize(selection.place_dims); ++i) {
    const int64_t dim = selection.shape_dim(i);
    if (whole.stride(dim) == 0) whole = whole.narrow(dim, 0, 1);
  }
  operand = as_words(whole).contiguous();
}

void list_elements(Operands& operands, const core::Problem& problem,
                   const Selection<int64_t>& selection) {
  Tensor places = operands.indices[0].reshape({-1, 1});
  Tensor& values = operands.values.tensor = as_words(operands.values.tensor);
  if (operands.rows.defined()) {
    const Tensor rows =
        inside_or_nowhere(operands.rows, problem.gathered_rows, *problem.update.gather);
    places = at::where(rows.lt(0).unsqueeze(1), -1, places);
    values = values.index_select(selection.position_dim, rows.clamp_min(0));
    operands.rows.reset();
  }
  c10::DimVector sizes, strides;
  for (const core::Axis& axis : problem.place) {
    sizes.push_back(axis.size);
    strides.push_back(axis.input_stride);
  }
  const Tensor within = offsets(sizes, strides, places).reshape(-1);
  operands.indices = {at::where(places.lt(0), -1, places.add(within)).reshape(-1)};
  for (Tensor* operand : {&values, &operands.scale.tensor}) {
    if (operand->defined()) *operand = positions_first(as_words(*operand), selection).reshape(-1);
  }
}

}  // namespace pypto::npu
