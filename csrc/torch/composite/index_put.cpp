// Kernels that serve any device, written with other operators.
#include <ATen/ops/empty_like.h>
#include <ATen/ops/index_put.h>
#include <ATen/ops/searchsorted.h>

#include "check/bounds.h"
#include "check/strict.h"
#include "composite/foreign.h"
#include "cpu/memory.h"
#include "lower/operands.h"
#include "registration.h"

namespace pypto {
namespace {

// PyTorch's operator takes no uint16, uint32 or uint64, and wrapping sums do not mind the sign.
Tensor as_signed(const Tensor& tensor) {
  switch (tensor.scalar_type()) {
    case at::kUInt16: return tensor.view(at::kShort);
    case at::kUInt32: return tensor.view(at::kInt);
    case at::kUInt64: return tensor.view(at::kLong);
    default: return tensor;
  }
}

// PyTorch lets any of the positions that select one place win. Giving each of them the last one's
// value leaves it no choice, so the result and the gradient are those of serial order.
Tensor last_values(const Tensor& self, const Indices& indices, const Tensor& values) {
  bool can_repeat = false;
  for (size_t i = 0; i < indices.size(); ++i) {
    const Tensor& index = index_at(indices, i);
    can_repeat |= index.defined() && index.scalar_type() != at::kBool && index.numel() > 1;
  }
  if (!can_repeat || values.numel() <= 1) return values;
  const auto selection = check_indices<int64_t>(self.sizes(), indices, {}, count_on_device);
  std::vector<Tensor> entries = integer_indices(selection, self.device());
  for (Tensor& entry : entries) entry = entry.to(at::kLong).reshape(-1);
  const Tensor places = place_numbers(entries, along_indices(self.sizes(), selection));
  const auto [sorted, order] = places.sort(/*stable=*/true, /*dim=*/0, /*descending=*/false);
  const Tensor ends = at::searchsorted(sorted, places, /*out_int32=*/false, /*right=*/true);
  const int64_t dim = selection.position_dim;
  Indices last;
  last.resize(dim);
  last.push_back(order.index_select(0, ends.sub(1)));
  return values.expand(selection.shape)
      .flatten(dim, dim + selection.position_rank - 1)
      .index(last)
      .reshape(selection.shape);
}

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

void any_device_(c10::DispatchKeySet /*keys*/, const Arguments& a) { index_put_foreign_(a); }

Tensor functional(c10::DispatchKeySet /*keys*/, const Arguments& a) {
  // Cloning reads input, so it has to be readable first.
  check_tensors<int64_t>(a);
  const Tensor result = a.self.is_cpu() && cpu::is_large(a.self)
                            ? cpu::on_huge_pages(at::empty_like(a.self)).copy_(a.self)
                            : a.self.clone(at::MemoryFormat::Preserve);
  index_put_({result, a.indices, a.values, a.options});
  return result;
}

}  // namespace

void index_put_foreign_(const Arguments& a) {
  if (a.self.is_cpu()) return bring_to_cpu_(a);
  const Options& options = a.options;
  const core::Update& update = options.update;
  // Counting a mask would wait for the device, and PyTorch checks what depends on the count.
  const Selection<int64_t> selection = check_call<int64_t>(a, count_unknown, /*warn=*/true);
  check_strict_tile(a, selection);
  TORCH_CHECK_NOT_IMPLEMENTED(!update.skips() && !options.accumulate_dtype,
                              update.skips() ? "skip_out_of_bounds" : "accumulate_dtype",
                              " needs pypto_ext's own kernel, but on ", a.self.device(),
                              " the call goes to PyTorch's");
  refuse_all_but_puts(options, "a device with no kernel here");
  refuse_overlap(a, selection);

  Indices indices;
  bool may_change_sign = false;
  for (size_t i = 0; i < a.indices.size(); ++i) {
    const Tensor& index = index_at(a.indices, i);
    if (!index.defined()) {
      indices.push_back(std::nullopt);
      continue;
    }
    const at::ScalarType dtype = index.scalar_type();
    may_change_sign |= dtype == at::kUInt64;
    indices.push_back(dtype == at::kBool || dtype == at::kInt ? index : index.to(at::kLong));
  }
  if (update.outside == core::Outside::Refuse || may_change_sign) {
    const auto sizes = a.self.sizes();
    check_bounds(sizes, check_indices<int64_t>(sizes, a.indices, update, count_on_device),
                 options.strict);
  }
  Tensor self = as_signed(a.self);
  Tensor values = a.values.dtype() == a.self.dtype() ? as_signed(a.values) : a.values;
  if (update.overwrites() && !update.unique) values = last_values(self, indices, values);
  at::index_put_(self, indices, values, !update.overwrites());
}

TORCH_LIBRARY_IMPL(pypto, CompositeExplicitAutograd, m) {
  implement<any_device_>(m);
  implement<functional>(m);
}

}  // namespace pypto
