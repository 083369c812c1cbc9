// pypto_ext.plan: the check and the planner, with no kernel after them.
#include "core/plan/plan.h"

#include <ATen/Parallel.h>
#include <torch/library.h>

#include "check/strict.h"
#include "cpu/target.h"
#include "lower/problem.h"
#include "npu/form.h"

namespace pypto {
namespace {

// A mask with no data is taken to select as many positions as values holds, or else all it can.
void assume_counts(const Tensor& values, Selection<int64_t>& selection) {
  const int64_t dim = selection.position_dim + selection.position_rank - 1;
  if (selection.position_rank == 0 || known(selection.shape[dim])) return;
  int64_t count = core::kHuge;
  for (const Index& index : selection.indices) {
    if (index.is_mask()) count = std::min(count, index.tensor.numel());
  }
  const int64_t own = dim - std::ssize(selection.shape) + values.dim();
  selection.shape[dim] = own >= 0 && values.size(own) != 1 ? values.size(own) : count;
}

std::string plan(std::string name, int64_t cores, const Tensor& self, const Indices& indices,
                 const Tensor& values, bool accumulate, at::OptionalIntArrayRef tile_shape,
                 std::optional<int64_t> view_shape, bool strict, bool skip_out_of_bounds,
                 bool unique_indices, std::optional<at::ScalarType> accumulate_dtype) {
  const Options options = options_from_flags(accumulate, tile_shape, view_shape, strict,
                                             skip_out_of_bounds, unique_indices, accumulate_dtype);
  core::Target target =
      core::find_target(name, cores == 0 && name == "cpu" ? at::get_num_threads() : cores);
  if (!target.npu) target = cpu::target(target.cores);
  const Arguments given{self, indices, values, options};
  Selection<int64_t> selection = check_call<int64_t>(given, count_on_device);
  assume_counts(values, selection);
  Tensor source = values;
  if (target.npu) {
    npu::check_dtypes(given);
    source = npu::movable_values(values, selection, /*shape_only=*/true);
  } else {
    check_strict_tile(given, selection);
  }
  const Description description({self, indices, source, options}, selection, target);
  return to_json(description.problem, target, core::make_plan(description.problem, target));
}

}  // namespace

TORCH_LIBRARY_IMPL(pypto, CompositeImplicitAutograd, m) { m.impl("_plan", TORCH_FN(plan)); }

}  // namespace pypto
