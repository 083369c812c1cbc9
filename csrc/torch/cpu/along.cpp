#include "cpu/along.h"

#include "core/cpu/few_rows.h"
#include "cpu/index_put.h"
#include "cpu/machine.h"
#include "cpu/memory.h"
#include "dtypes.h"

namespace pypto::cpu {
namespace {

int64_t index_stride(const Along& call) {
  const Tensor& index = *call.index;
  return index.dim() == 0 ? 0 : index.strides()[index.dim() == 1 ? 0 : call.dim];
}

std::optional<core::FewRows> as_few_rows(const Along& call, const Tensor& table,
                                         const Tensor& values) {
  const core::Update& update = call.options.update;
  const int64_t strips = call.outer(), positions = call.shape[call.dim], length = call.inner();
  const int64_t size = table.sizes()[call.dim];
  const bool fills = values.dim() == 0;
  if (!are_few_rows(update, strips * positions, length * table.element_size(), thresholds()) ||
      update.skips() || call.options.accumulate_dtype || table.is_complex() ||
      !table.is_contiguous() || table.numel() != strips * size * length ||
      !(fills || (values.is_contiguous() && values.sizes().equals(call.shape)))) {
    return std::nullopt;
  }
  const Tensor& index = *call.index;
  return core::FewRows{.update = update,
                       .number = number_of(table.scalar_type()),
                       .input = memory_of(table, !update.reads),
                       .values = memory_of(values, update.reads),
                       .fills = fills,
                       .index = {.data = memory_of(index, false),
                                 .step = index_stride(call) * index.element_size(),
                                 .type = number_of(index.scalar_type()),
                                 .size = size,
                                 .stride = 1,
                                 .outside = update.outside},
                       .strips = strips,
                       .positions = positions,
                       .length = length};
}

}  // namespace

bool run_along(const Along& call, const Tensor& table, const Tensor& values,
               c10::function_ref<void()> first) {
  if (!first) {
    if (const auto few = as_few_rows(call, table, values))
      return run_few_rows(*few, lone_machine());
  }
  const Tensor& index = *call.index;
  Selection<int64_t> selection(
      table.dim(), call.dim,
      index.dim() <= 1 ? index : index.as_strided({call.shape[call.dim]}, {index_stride(call)}));
  selection.shape.assign(call.shape.begin(), call.shape.end());
  selection.update = call.options.update;
  auto part = c10::MaybeOwned<Tensor>::borrowed(table);
  for (const int64_t dim : selection.place_dims) {
    if (call.shape[dim] == table.size(dim)) continue;
    part = c10::MaybeOwned<Tensor>::owned(part->narrow(dim, 0, call.shape[dim]));
  }
  return run_prepared(*part, values, call.options, selection, first);
}

}  // namespace pypto::cpu
