// The check that goes ahead of each index that Inductor's own code uses. See compile/checks.py.
#include <torch/library.h>

#include <atomic>

#include "check/bounds.h"
#include "core/plan/shares.h"
#include "cpu/index_put.h"
#include "cpu/machine.h"
#include "dtypes.h"
#include "private_names.h"
#include "strides.h"

namespace pypto {
namespace {

bool is_inside(const Tensor& index, int64_t size, core::Outside outside) {
  const Tensor flat = index.dim() == 1 ? index : unexpanded(index).reshape(-1);
  const core::Entries all{.data = static_cast<const char*>(flat.const_data_ptr()),
                          .step = flat.stride(0) * flat.element_size(),
                          .type = number_of(flat.scalar_type()),
                          .size = size,
                          .stride = 1,
                          .outside = outside};
  const core::Machine here = cpu::machine();
  const int64_t threads = core::threads_for(flat.numel(), flat.element_size(), here.target);
  std::atomic<bool> inside = true;
  here.runtime.parallel(threads, [&](int64_t thread) {
    const core::Range share = core::even_part(flat.numel(), threads, thread);
    int64_t places[core::kBlockCapacity];
    for (int64_t first = share.begin; first < share.end; first += core::kBlockCapacity) {
      core::Entries block = all;
      block.data += first * all.step;
      const int64_t count = std::min(share.end - first, core::kBlockCapacity);
      if (!here.kernels.locate(block, count, /*first=*/true, places)) inside = false;
    }
  });
  return inside;
}

// Returns a zero.
Tensor check_index(const Tensor& index, c10::SymInt size, int64_t dim, bool wraps) {
  check_storage(index, "an index");
  TORCH_CHECK(
      c10::isIntegralType(index.scalar_type(), /*includeBool=*/false) && dim >= 0 && size >= 0,
      "expected integers, and a dimension with its size");
  const core::Outside outside = wraps ? core::Outside::Wrap : core::Outside::Refuse;
  if (!is_inside(index, size.expect_int(), outside)) {
    c10::DimVector sizes(dim + 1, 1);
    sizes[dim] = size.expect_int();
    Indices indices;
    indices.resize(dim);
    indices.push_back(index);
    check_bounds(sizes,
                 check_indices<int64_t>(sizes, indices, {.outside = outside}, cpu::count_mask),
                 /*strict=*/false);
    raise_changed_index();
  }
  const Tensor zero = unstable::empty_cpu({}, index.scalar_type());
  std::memset(zero.mutable_data_ptr(), 0, zero.element_size());
  return zero;
}

Tensor describe_zero(const Tensor& index, c10::SymInt /*size*/, int64_t /*dim*/, bool /*wraps*/) {
  return index.new_empty({});
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(pypto, m) {
  m.def("_check_index(Tensor index, SymInt size, int dim, bool wraps) -> Tensor");
  m.impl("_check_index", torch::dispatch(c10::DispatchKey::CPU, &check_index));
  m.impl("_check_index", torch::dispatch(c10::DispatchKey::Meta, &describe_zero));
}

}  // namespace pypto
