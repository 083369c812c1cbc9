// The CPU key: from tensors to a Job.
#include "cpu/index_put.h"

#include <torch/library.h>

#include "check/bounds.h"
#include "check/strict.h"
#include "core/cpu/grid.h"
#include "core/cpu/masks.h"
#include "cpu/runtime.h"
#include "cpu/target.h"
#include "dtypes.h"
#include "lower/operands.h"
#include "lower/problem.h"

namespace pypto::cpu {
namespace {

// The operands are the indices, then values, then input's own steps for a folded layout.
Grid position_grid(const Arguments& a, const Selection<int64_t>& selection,
                   const core::Problem& problem, const core::Layout& layout) {
  const size_t count = selection.indices.size();
  const int64_t rank = selection.position_rank;
  Grid grid(count + 2);
  for (int64_t i = 0; i < rank; ++i) {
    const int64_t dim = selection.position_dim + i;
    grid.add(selection.shape[dim], [&](size_t k) -> int64_t {
      if (k > count) return 0;
      if (k == count) {
        return broadcast_stride(a.values, std::ssize(selection.shape), dim) * problem.value_bytes;
      }
      const Index& index = selection.indices[k];
      const int64_t stride = index.is_mask() ? i == rank - 1 && index.count > 1
                                             : broadcast_stride(index.tensor, rank, i);
      return stride * problem.indexed[k].index_bytes();
    });
  }
  if (layout.folded) {
    for (const core::Axis& axis : layout.strips()) {
      grid.add(axis.size, [&](size_t k) -> int64_t {
        if (k > count) return axis.input_stride;
        return k == count ? axis.values_stride * problem.element_bytes() : 0;
      });
    }
  }
  grid.finish();
  return grid;
}

bool run_prepared(const Arguments& a, const Selection<int64_t>& selection) {
  const Target machine = target(available_threads());
  Description description(a, selection, machine);
  const core::Problem& problem = description.problem;
  description.problem.in_line =
      position_grid(a, selection, problem, core::make_layout(problem, machine)).sizes().size() == 1;
  const core::CpuSchedule schedule = core::schedule_cpu(problem, machine);
  const core::Layout& layout = schedule.layout;
  if (layout.columns == 0) return true;

  const Grid grid = position_grid(a, selection, problem, layout);
  const size_t count = selection.indices.size();
  c10::SmallVector<IndexOperand, 4> indices;
  c10::SmallVector<Runtime::Buffer, 1> offsets_of_masks;
  std::span<const uint8_t> mask;
  for (size_t k = 0; k < count; ++k) {
    const Index& index = selection.indices[k];
    const core::IndexedAxis& axis = problem.indexed[k];
    const void* data = index.tensor.const_data_ptr();
    Number type = number_of(index.tensor.scalar_type());
    if (schedule.strategy == core::Strategy::MaskFill) {
      mask = {static_cast<const uint8_t*>(data), size_t(index.tensor.numel())};
    } else if (index.is_mask()) {
      offsets_of_masks.push_back(
          mask_offsets(a.self, index, axis.input_stride / description.parts, axis.index_bytes()));
      data = offsets_of_masks.back().get();
      type = axis.index_bytes() == 4 ? Number::Int32 : Number::Int64;
    }
    const int64_t stride = axis.size > 1 ? axis.input_stride / layout.unit : 0;
    indices.push_back({{static_cast<const char*>(data), grid.steps(k).back(), type, axis.size,
                        stride, problem.update.outside},
                       grid.steps(k).data()});
  }

  const bool folded = layout.folded && layout.strip_rank > 0;
  Job job{problem,
          schedule,
          machine.thresholds,
          chosen_kernels(),
          torch_runtime(),
          static_cast<char*>(a.self.mutable_data_ptr()),
          static_cast<const char*>(a.values.const_data_ptr()),
          {indices.data(), indices.size()},
          {grid.sizes().data(), grid.sizes().size()},
          grid.steps(count).data(),
          std::nullopt,
          folded ? grid.steps(count + 1).data() : nullptr,
          mask,
          description.real.input,
          description.real.values};
  if (problem.values_step && !folded)
    job.values_step = *problem.values_step * problem.element_bytes();
  if (!execute(job)) return false;
  if (description.real == description.imaginary) return true;

  job.input += problem.element_bytes();
  job.values += problem.element_bytes();
  job.negate_input = description.imaginary.input;
  job.negate_values = description.imaginary.values;
  return execute(job);
}

void index_put_cpu_(c10::DispatchKeySet /*keys*/, const Arguments& a) {
  Selection<int64_t> selection = check_call<int64_t>(a, count_mask, /*warn=*/true);
  check_strict_tile(a, selection);
  if (!run(a, selection)) raise_bad_index(a, selection);
}

}  // namespace

bool run(const Arguments& a, Selection<int64_t>& selection) {
  const std::optional<Tensor> values = prepare_operands(a, selection);
  return run_prepared({a.self, a.indices, values ? *values : a.values, a.options}, selection);
}

TORCH_LIBRARY_FRAGMENT(pypto, m) {
  m.impl("index_put_", torch::dispatch(c10::DispatchKey::CPU, TORCH_FN(as_kernel<index_put_cpu_>)));
  m.def("_instruction_set() -> str", [] { return std::string(chosen_kernels().name); });
}

// The kernels flip signs as they go. PyTorch's fallbacks would copy the whole of input.
TORCH_LIBRARY_IMPL(pypto, Conjugate, m) {
  m.impl("index_put_", torch::CppFunction::makeFallthrough());
}
TORCH_LIBRARY_IMPL(pypto, Negative, m) {
  m.impl("index_put_", torch::CppFunction::makeFallthrough());
}

}  // namespace pypto::cpu
