#include "composite/gather.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/where.h>
#include <torch/library.h>

#include "check/sizes.h"
#include "cpu/backward.h"
#include "tracking.h"

namespace pypto {

Tensor gather(const Tensor& table, const Tensor& index, core::Outside outside) {
  std::vector<c10::SymInt> shape = table.sym_sizes().vec();
  shape[0] = index.sym_size(0);
  if (same<c10::SymInt>(table.sym_size(0), 0)) return table.new_zeros_symint(shape);
  if (is_untracked(table) && is_untracked(index)) {
    return cpu::gather(table.resolve_conj().resolve_neg(), index, outside);
  }
  if (needs_history(table)) {
    // The gradient of PyTorch's read would be summed in any order.
    const Indices in_order{at::arange(shape[0], index.options().dtype(at::kLong))};
    return index_put({table.new_zeros_symint(shape),
                      in_order,
                      table,
                      {.update = {.outside = outside, .unique = true}, .values_index = &index}});
  }
  const Tensor entries = index.to(at::kLong), rows = table.index(Indices{entries});
  if (outside != core::Outside::Skip) return rows;
  std::fill(shape.begin() + 1, shape.end(), 1);
  return at::where(entries.ge(0).view_symint(shape), rows, rows.new_zeros({}));
}

// For kernels that are written in Python, and so need no derivatives.
TORCH_LIBRARY_FRAGMENT(pypto, m) {
  m.def("_gather(Tensor table, Tensor index) -> Tensor",
        [](const Tensor& table, const Tensor& index) {
          TORCH_CHECK(table.dim() > 0 && index.dim() == 1, "expected a table and a vector");
          return gather(table.detach(), index, core::Outside::Wrap);
        });
}

}  // namespace pypto
