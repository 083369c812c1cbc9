#include "autograd/dots.h"

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/zeros.h>
#include <torch/csrc/autograd/functions/utils.h>

#include "autograd/nodes.h"
#include "cpu/pairs.h"

namespace pypto::autograd {
namespace {

// Edges: the two tables. Each one's gradient is a put of the other's rows, scaled.
struct DotsBackward final : IndexNode {
  DotsBackward(const Tensor& one, const Places& places, const Tensor& other, const Places& rows)
      : IndexNode(torch::autograd::collect_next_edges(one, other), {places.index, rows.index},
                  {.update = {.outside = places.outside}}, {}) {
    save(one);
    save(other);
  }

  std::string name() const override { return "PyptoDotsBackward"; }

  variable_list apply(variable_list&& grads) override {
    const Indices indices = saved_indices();
    const variable_list tables = saved_operands();
    variable_list result(2);
    for (const size_t own : {0, 1}) {
      if (!grads[0].defined() || !task_should_compute_output(own)) continue;
      const Places places{.index = index_at(indices, own), .outside = options_.update.outside};
      result[own] =
          places.put(core::Combine::Sum, at::zeros(tables[own].sizes(), tables[own].options()),
                     tables[1 - own],
                     {.values_index = &index_at(indices, 1 - own), .values_scale = &grads[0]});
    }
    return result;
  }
};

}  // namespace

Tensor dots_like(const Tensor& scale, const Tensor& one, const Places& places, const Tensor& other,
                 const Places& rows) {
  for (const Tensor* tensor : {&scale, &one, &places.index, &other, &rows.index}) {
    if (!is_ordinary(*tensor)) return {};
  }
  int64_t dim = scale.dim();
  while (dim > 1 && scale.size(dim - 1) == 1) --dim;
  const at::ScalarType dtype = one.scalar_type();
  // A copy of `other` must be no larger than the selection's share of scratch.
  const bool readable = other.is_contiguous() || other.size(0) < rows.index.size(0);
  if ((dtype != at::kFloat && dtype != at::kDouble) || other.scalar_type() != dtype || !readable ||
      scale.size(0) != places.index.size(0) || one.sizes().slice(1) != other.sizes().slice(1) ||
      scale.sizes().slice(1, dim - 1) != one.sizes().slice(1, dim - 1)) {
    return {};
  }
  const Tensor result = [&] {
    const at::AutoDispatchBelowADInplaceOrView below;
    return cpu::row_dots({one, places.index.resolve_neg(), places.outside},
                         {other, rows.index.resolve_neg(), rows.outside}, dim)
        .view(scale.sizes());
  }();
  if (torch::autograd::compute_requires_grad(one, other)) {
    torch::autograd::set_history(result, make_node<DotsBackward>(one, places, other, rows));
  }
  return result;
}

}  // namespace pypto::autograd
