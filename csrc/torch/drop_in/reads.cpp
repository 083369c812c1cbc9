// x[i], index_select and gather: the same walks as the writes', with the sides swapped.
#include <ATen/ops/gather_cpu_dispatch.h>
#include <ATen/ops/index_cpu_dispatch.h>
#include <ATen/ops/index_meta_dispatch.h>
#include <ATen/ops/index_select_cpu_dispatch.h>
#include <ATen/record_function.h>

#include "cpu/index_put.h"
#include "cpu/machine.h"
#include "cpu/memory.h"
#include "drop_in/forms.h"
#include "drop_in/operators.h"
#include "lower/operands.h"
#include "private_names.h"

namespace pypto::drop_in {
namespace {

// This is asked first, since even lowering a small call would add a good part to its time.
bool is_small(int64_t elements) { return elements < cpu::thresholds().block_positions; }

Along lower_index_select(const Tensor& self, int64_t dim, const Tensor& index) {
  Along call = by_vector(self, dim, index, /*takes_int32=*/true);
  call.require(self.scalar_type() != at::kFloat || !takes_single_elements(call, self), kSlower);
  return call;
}

Along lower_gather(const Tensor& self, int64_t dim, const Tensor& index, bool /*sparse_grad*/) {
  if (is_small(index.numel())) return Along(kSlower);
  Along call = by_elements(self, dim, index);
  call.options.update.reads = true;
  leave_if_batched_and_slower(call, self, /*fills=*/false);
  call.require(self.element_size() == 2 || !takes_single_elements(call, self), kSlower);
  return call;
}

// x[i], as far as it is known before anything is allocated.
struct Indexing {
  Verdict verdict;
  std::optional<Selection<int64_t>> selection = std::nullopt;
};

// A guess, for an input whose result's strides take longer to work out than a small read does.
bool reads_little(const Tensor& self, const Indices& indices) {
  int64_t place = self.numel(), positions = 1;
  for (int64_t dim = 0; dim < std::min<int64_t>(indices.size(), self.dim()); ++dim) {
    const Tensor& index = index_at(indices, dim);
    if (!index.defined()) continue;
    place /= self.size(dim);
    positions = std::max(positions, index.numel());
  }
  return is_small(core::times(place, positions));
}

Indexing lower_index(const Tensor& self, const Indices& indices) {
  Verdict verdict = is_usual(self.scalar_type()) ? judge_tensor(self) : kDtype;
  if (verdict == kServed) verdict = judge_indices(indices, /*fills=*/false);
  for (size_t i = 0; verdict == kServed && i < indices.size(); ++i) {
    const Tensor& index = index_at(indices, i);
    if (index.defined()) verdict = judge_tensor(index);
  }
  if (verdict != kServed) return {verdict};
  if (!self.is_contiguous() && reads_little(self, indices)) return {kSlower};
  try {
    auto selection =
        check_indices<int64_t>(self.sizes(), indices, {.reads = true}, cpu::count_mask);
    if (c10::multiply_integers(selection.shape) == 0) return {kEmpty};
    return {kServed, std::move(selection)};
  } catch (const c10::Error&) {
    return {kRefused};
  }
}

// PyTorch orders the result's dimensions after the strides of all operands. With contiguous ones,
// only a dimension of size 1 leaves any doubt.
Tensor result_of_index(const Tensor& self, const Indices& indices,
                       const Selection<int64_t>& selection) {
  const auto plain = [](const Index& index) {
    return index.is_mask() ? index.dims() == 1 : index.tensor.is_contiguous();
  };
  if (self.is_contiguous() &&
      std::all_of(selection.indices.begin(), selection.indices.end(), plain) &&
      std::count(selection.shape.begin(), selection.shape.end(), 1) == 0) {
    return cpu::new_result(selection.shape, self.scalar_type());
  }
  const Tensor like = at::meta::index(self, indices);
  return cpu::on_huge_pages(
      unstable::empty_strided_cpu(like.sizes(), like.strides(), self.scalar_type()));
}

void read_into(const Tensor& result, const Tensor& self, const Indices& indices,
               const Selection<int64_t>& selection, c10::function_ref<void()> first = nullptr) {
  RECORD_FUNCTION("pypto::read", c10::ArrayRef<const c10::IValue>{});
  if (!cpu::run_prepared(self, result, {}, selection, first)) {
    raise_as_pytorch([&] { at::cpu::index(self, indices); });
  }
}

Tensor index_functional(const Tensor& self, const Indices& indices) {
  if (!is_on(kIndex)) return at::cpu::index(self, indices);
  Visit visit(kIndex);
  const Indexing call = lower_index(self, indices);
  if (!visit.serves(call.verdict)) return at::cpu::index(self, indices);
  const Tensor result = result_of_index(self, indices, *call.selection);
  read_into(result, self, indices, *call.selection);
  return result;
}

Tensor& index_into(const Tensor& self, const Indices& indices, Tensor& out) {
  if (!is_on(kIndex)) return at::cpu::index_outf(self, indices, out);
  Visit visit(kIndex);
  auto [verdict, selection] = lower_index(self, indices);
  if (selection) {
    verdict = out.numel() == 0 ? kEmpty : judge_out(out, selection->shape, self.scalar_type());
    const auto meets = [&](const Index& index) { return may_share_memory(out, index.tensor); };
    if (may_share_memory(out, self) ||
        std::any_of(selection->indices.begin(), selection->indices.end(), meets)) {
      verdict = kOverlap;
    }
  }
  if (!visit.serves(verdict)) return at::cpu::index_outf(self, indices, out);
  read_into(out, self, indices, *selection, /*first=*/[] {});
  return out;
}

}  // namespace

void stand_in_for_index(torch::Library& cpu) {
  add_kernel<index_functional>(cpu, "index.Tensor");
  add_kernel<index_into>(cpu, "index.Tensor_out");
}

void stand_in_for_index_select(torch::Library& cpu) {
  using Kernels = Forms<kIndexSelect, lower_index_select, read>;
  add_kernel<Kernels::functional<at::cpu::index_select>>(cpu, "index_select");
  add_kernel<Kernels::out<at::cpu::index_select_outf>>(cpu, "index_select.out");
}

void stand_in_for_gather(torch::Library& cpu) {
  using Kernels = Forms<kGather, lower_gather, read>;
  add_kernel<Kernels::functional<at::cpu::gather>>(cpu, "gather");
  add_kernel<Kernels::out<at::cpu::gather_outf>>(cpu, "gather.out");
}

}  // namespace pypto::drop_in
