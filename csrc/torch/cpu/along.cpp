#include "cpu/along.h"

#include "cpu/few_rows.h"
#include "cpu/index_put.h"

namespace pypto::cpu {
namespace {

int64_t index_stride(const Along& call) {
  const Tensor& index = *call.index;
  return index.dim() == 0 ? 0 : index.strides()[index.dim() == 1 ? 0 : call.dim];
}

}  // namespace

bool run_along(const Along& call, const Tensor& table, const Tensor& values,
               c10::function_ref<void()> first) {
  if (!first) {
    const IndexLine line{.tensor = call.index, .stride = index_stride(call)};
    if (const auto inside = try_few_rows(table, call.dim, line, values, call.shape, call.options)) {
      return *inside;
    }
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
