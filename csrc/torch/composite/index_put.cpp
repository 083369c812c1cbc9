// Kernels that serve any device, written with other operators.
#include <ATen/ops/empty_like.h>
#include <ATen/ops/scalar_tensor.h>
#include <ATen/ops/where.h>

#include "check/bounds.h"
#include "check/strict.h"
#include "composite/decomposition.h"
#include "composite/foreign.h"
#include "cpu/memory.h"
#include "lower/operands.h"
#include "npu/form.h"
#include "npu/operands.h"
#include "registration.h"
#include "strides.h"

namespace pypto {
namespace {

// An index or a single value on another device brought a call on the CPU here.
void bring_to_cpu_(const Arguments& a) {
  check_tensors<int64_t>(a);
  Indices indices = a.indices.copy();
  for (size_t i = 0; i < indices.size(); ++i) {
    const Tensor& index = index_at(a.indices, i);
    if (index.defined()) indices.set(i, index.cpu());
  }
  const auto on_cpu = [](const Tensor* tensor) { return tensor ? tensor->cpu() : MaybeTensor(); };
  const MaybeTensor index = on_cpu(a.options.values_index), scale = on_cpu(a.options.values_scale);
  Options options = a.options;
  options.derive(index, scale);
  index_put_({a.self, indices, a.values.cpu(), options});
}

// Whether an index could be bad that PyTorch would take for a negative one.
bool needs_our_check(const Arguments& a, const Selection<int64_t>& selection) {
  const auto may_change_sign = [](const Index& index) {
    return index.tensor.scalar_type() == at::kUInt64;
  };
  const core::Update& update = a.options.update;
  return !update.skips() && (update.outside == core::Outside::Refuse ||
                             std::ranges::any_of(selection.indices, may_change_sign));
}

// ATen's own fills wait for the device if the value is there: index_put_ lists the mask, and
// masked_fill_ reads the value back. This moves bits, so that it takes every dtype.
void fill_(const Arguments& a, const Index& index) {
  const auto words = [](const Tensor& tensor) {
    return tensor.element_size() > 8 ? tensor : npu::as_words(tensor);
  };
  const at::ScalarType dtype = a.self.scalar_type();
  Tensor table = words(a.self), mask = index.tensor.to(table.device());
  Tensor value = words(a.values.dtype() == dtype ? a.values.reshape({}).clone()
                                                 : at::scalar_tensor(a.values.item(), dtype));
  if (value.is_cpu()) value = at::scalar_tensor(value.item(), table.options());
  if (mask.is_alias_of(table)) mask = mask.clone();
  while (index.dim + mask.dim() < table.dim()) mask = mask.unsqueeze(-1);
  at::where_out(table, mask, value, table);
}

void any_device_(c10::DispatchKeySet /*keys*/, const Arguments& a) { index_put_foreign_(a); }

Tensor functional(c10::DispatchKeySet /*keys*/, const Arguments& a) {
  // Cloning reads input, so it has to be readable first.
  check_tensors<int64_t>(a);
  const Tensor result = a.self.device().is_privateuseone() ? npu::clone_alike(a.self)
                        : a.self.is_cpu() && cpu::is_large(a.self)
                            ? cpu::on_huge_pages(at::empty_like(a.self)).copy_(a.self)
                            : a.self.clone(at::MemoryFormat::Preserve);
  index_put_({result, a.indices, a.values, a.options});
  return result;
}

}  // namespace

// pypto_ext/compile/waits.py tells Inductor which of these calls wait for the device.
void index_put_foreign_(const Arguments& a) {
  if (a.self.is_cpu()) return bring_to_cpu_(a);
  if (a.self.is_conj() || a.self.is_neg()) {
    // PyTorch's operators would do the same, with a copy_ that torch_npu gets wrong.
    check_tensors<int64_t>(a);
    const Tensor plain = a.self.clone();
    index_put_foreign_({plain, a.indices, a.values, a.options});
    npu::unflagged(a.self).copy_(npu::flipped_like(plain, a.self));
    return;
  }
  // Counting a mask would wait for the device, and PyTorch checks what depends on the count.
  const Selection<int64_t> selection = check_call<int64_t>(a, count_unknown, /*reads_bytes=*/true);
  check_strict_tile(a, selection);
  refuse_overlap(a, selection);
  if (needs_our_check(a, selection)) {
    const auto counted = check_call<int64_t>(a, count_on_device);
    if (has_bad_index(a, counted)) raise_bad_index(a, counted);
  }
  if (selection.fills() && !may_overlap_itself(a.self.sizes(), a.self.strides())) {
    return fill_(a, selection.indices[0]);
  }
  decomposed_(a, selection);
}

TORCH_LIBRARY_IMPL(pypto, CompositeExplicitAutograd, m) {
  implement<any_device_>(m);
  implement<functional>(m);
}

}  // namespace pypto
