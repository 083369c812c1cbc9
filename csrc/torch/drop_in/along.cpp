#include "drop_in/along.h"

#include <ATen/MemoryOverlap.h>
#include <ATen/record_function.h>
#include <torch/version.h>

#include "check/bounds.h"
#include "cpu/machine.h"
#include "cpu/memory.h"
#include "lower/operands.h"
#include "private_names.h"
#include "strides.h"

namespace pypto::drop_in {
namespace {

// Older releases refuse an int32 index for a scatter. Newer ones refuse or misread some that have
// more than one dimension.
constexpr bool kScatterTakesInt32 = TORCH_VERSION_MINOR >= 13;

// Newer releases have no named tensors.
bool has_names(const auto& tensor) {
  if constexpr (requires { tensor.has_names(); }) return tensor.has_names();
  return false;
}

Along start(const Tensor& table, int64_t dim, const Tensor& index, bool takes_int32) {
  Along call(judge_tensor(table));
  call.dim = dim < 0 ? dim + table.dim() : dim;
  call.index = &index;
  if (call.serves()) call.verdict = judge_tensor(index);
  call.require(table.dim() > 0, kEmpty);
  call.require(call.dim >= 0 && call.dim < table.dim(), kRefused);
  call.require(index.scalar_type() == at::kLong || (takes_int32 && index.scalar_type() == at::kInt),
               kDtype);
  return call;
}

bool run(const Along& call, const Tensor& table, const Tensor& values,
         c10::function_ref<void()> first) {
  RECORD_FUNCTION(call.options.update.reads ? "pypto::read" : "pypto::index_update_",
                  c10::ArrayRef<const c10::IValue>{});
  return cpu::run_along(call, table, values, first);
}

// PyTorch refuses an overlap that it can prove. Any other operand that may overlap is read from a
// copy.
bool pytorch_refuses(const Tensor& out, const Tensor& operand) {
  const at::MemOverlapStatus status = at::get_overlap_status(out, operand);
  return status == at::MemOverlapStatus::Full || status == at::MemOverlapStatus::Partial;
}

}  // namespace

Verdict judge_tensor(const Tensor& tensor) {
  if (!tensor.defined() || !tensor.is_cpu() || tensor.layout() != at::kStrided ||
      tensor.is_conj() || tensor.is_neg() || unstable::has_no_memory(tensor) || has_names(tensor)) {
    return kRefused;
  }
  // PyTorch would read past a storage that was shrunk.
  check_storage(tensor, "a tensor");
  return tensor.numel() == 0 ? kEmpty : kServed;
}

Along by_vector(const Tensor& table, int64_t dim, const Tensor& index, bool takes_int32,
                bool (*takes)(at::ScalarType)) {
  Along call = start(table, dim, index, takes_int32);
  call.require(takes(table.scalar_type()), kDtype);
  call.require(index.dim() <= 1, kRefused);
  if (!call.serves()) return call;
  call.shape = c10::DimVector(table.sizes());
  call.shape[call.dim] = index.numel();
  return call;
}

Along by_elements(const Tensor& table, int64_t dim, const Tensor& index) {
  Along call = start(table, dim, index, kScatterTakesInt32 && index.dim() == 1);
  call.require(is_usual(table.scalar_type()), kDtype);
  call.require(index.dim() == table.dim(), index.dim() == 0 ? kEmpty : kRefused);
  for (int64_t other = 0; call.serves() && other < table.dim(); ++other) {
    if (other == call.dim) continue;
    call.require(index.size(other) <= table.size(other), kRefused);
  }
  if (!call.serves()) return call;
  call.shape = c10::DimVector(index.sizes());
  return call;
}

// PyTorch has no path for rows here, and takes one element at a time in a tight loop along `dim`.
void leave_if_batched_and_slower(Along& call, const Tensor& table, bool fills) {
  if (!call.serves() || !call.is_batched()) return;
  const core::Thresholds& t = cpu::thresholds();
  const core::Update& update = call.options.update;
  call.require(c10::multiply_integers(call.shape) >= 2 * t.block_positions, kSlower);
  int64_t last = table.dim() - 1;
  while (call.shape[last] == 1 && last != call.dim) --last;
  if (last != call.dim && !call.counts(last) && table.stride(last) == 1) return;
  // On single elements we beat PyTorch only in three cases: it makes further passes, it converts a
  // number for each element, or each of its steps reaches another line of a table that is beyond
  // the cache.
  const int64_t line = call.shape[last], step = table.stride(call.dim) * table.element_size();
  const bool has_passes =
      update.looks_first() && (line == 1 || line >= t.min_turns || last != call.dim);
  const bool misses = step >= 2 * core::kLine &&
                      step * table.size(call.dim) >= t.cold_table_bytes / 4 &&
                      (update.reads || !update.overwrites());
  call.require(has_passes || fills || misses, kByElement);
}

bool takes_single_elements(const Along& call, const Tensor& table) {
  return call.serves() && !call.is_batched() && call.outer() > 1 && table.stride(call.dim) == 1 &&
         call.shape[call.dim] * call.outer() > cpu::thresholds().block_positions;
}

Verdict judge_out(const Tensor& out, c10::IntArrayRef shape, at::ScalarType dtype) {
  const Verdict verdict = judge_tensor(out);
  if (verdict != kServed && verdict != kEmpty) return verdict;
  if (out.scalar_type() != dtype) return kRefused;
  // Once resized, an empty view could cover any other tensor of its storage.
  if (verdict == kEmpty) return out.storage().nbytes() == 0 ? kServed : kEmpty;
  // PyTorch warns as it resizes.
  if (out.sizes() != shape) return kRefused;
  return !out.is_contiguous() && may_overlap_itself(out.sizes(), out.strides()) ? kExpanded
                                                                                : kServed;
}

void raise_as_pytorch(Rehearsal rehearsal) {
  rehearsal();
  raise_changed_index();
}

std::optional<Tensor> write(Visit& visit, Along&& call, const Tensor& self, const Tensor* out,
                            Rehearsal rehearsal) {
  const bool in_place = out && out->is_same(self);
  Tensor index_copy;
  if (out && call.serves()) {
    if (!in_place || !self.is_contiguous())
      call.verdict = judge_out(*out, self.sizes(), self.scalar_type());
    call.require(in_place || !may_share_memory(*out, self), kOverlap);
    if (may_share_memory(*out, *call.index) || may_share_memory(*out, *call.source)) {
      call.require(!pytorch_refuses(*out, *call.index) && !pytorch_refuses(*out, *call.source),
                   kOverlap);
      call.index = &(index_copy = apart_from(*out, *call.index));
      call.own_source(apart_from(*out, *call.source));
    }
  }
  if (!visit.serves(call.verdict)) return std::nullopt;

  Tensor fresh = out ? Tensor() : cpu::new_result(self.sizes(), self.scalar_type()).copy_(self);
  const Tensor& result = out ? *out : fresh;
  if (result.numel() == 0) cpu::on_huge_pages(result.resize_(self.sizes()));
  const auto copy = [&] { result.copy_(self); };
  call.options.update.is_fresh = !out;
  if (!run(call, result, *call.source, out && !in_place ? copy : Rehearsal()))
    raise_as_pytorch(rehearsal);
  return fresh;
}

std::optional<Tensor> read(Visit& visit, Along&& call, const Tensor& self, const Tensor* out,
                           Rehearsal rehearsal) {
  if (out && call.serves()) {
    call.verdict = judge_out(*out, call.shape, self.scalar_type());
    call.require(!may_share_memory(*out, *call.index) && !may_share_memory(*out, self), kOverlap);
  }
  if (!visit.serves(call.verdict)) return std::nullopt;

  Tensor fresh = out ? Tensor() : cpu::new_result(call.shape, self.scalar_type());
  const Tensor& result = out ? *out : fresh;
  if (result.numel() == 0) cpu::on_huge_pages(result.resize_(call.shape));
  call.options.update.reads = true;
  const auto check_only = [] {};
  if (!run(call, self, result, out ? check_only : Rehearsal())) raise_as_pytorch(rehearsal);
  return fresh;
}

}  // namespace pypto::drop_in
