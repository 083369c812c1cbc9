// PyTorch's own index_put_, run by our kernels.
#include "cpu/index_put.h"

#include <ATen/MemoryOverlap.h>
#include <ATen/core/Tensor.h>
#include <ATen/record_function.h>
#include <c10/util/ScopeExit.h>
#include <torch/library.h>

#include "check/bounds.h"
#include "core/bad_index.h"
#include "drop_in/operators.h"
#include "dtypes.h"
#include "npu/form.h"
#include "npu/index_put.h"
#include "private_names.h"

namespace pypto::drop_in {
namespace {

Options pytorchs_options(bool accumulate) {
  return {.update = {.combine = accumulate ? core::Combine::Sum : core::Combine::Overwrite}};
}

bool pytorch_takes(at::ScalarType dtype) {
  return can_add(dtype) && dtype != at::kUInt16 && dtype != at::kUInt32 && dtype != at::kUInt64;
}

// What PyTorch's kernel refuses or warns of is left to it as well.
Verdict classify(const Arguments& a) {
  const Verdict verdict =
      judge_indices(a.indices, a.options.update.overwrites() && a.values.numel() == 1);
  if (verdict != kServed) return verdict;
  if (!pytorch_takes(a.self.scalar_type())) return kDtype;
  return at::has_internal_overlap(a.self) == at::MemOverlap::Yes ? kExpanded : kServed;
}

// Runs the call with `run`, or returns false to have it passed on.
template <class Run>
bool serve(Visit& visit, const Arguments& a, Verdict verdict, MaskCounter count, Run run) {
  std::optional<Selection<int64_t>> selection;
  if (verdict == kServed) {
    try {
      selection = check_call<int64_t>(a, count);
    } catch (const c10::Error&) {
      // PyTorch would read past a storage that was shrunk. The rest it refuses in its own words.
      if (a.values.device() == a.self.device()) check_tensors<int64_t>(a);
      verdict = kRefused;
    }
  }
  if (!visit.serves(verdict)) return false;

  RECORD_FUNCTION("pypto::index_put_", c10::ArrayRef<const c10::IValue>{});
  if (run(*selection)) return true;
  // PyTorch counts only the indexed dimensions. Passing the call on would damage input.
  const std::optional<BadIndex> bad = find_bad_index(a.self.sizes(), *selection);
  TORCH_CHECK_INDEX(!bad, core::bad_index_message(bad->value, bad->ordinal, bad->size));
  raise_bad_index(a, *selection);
}

Tensor& on_cpu(Tensor& self, const Indices& indices, const Tensor& values, bool accumulate,
               bool unsafe) {
  if (!is_on(kIndexPut))
    return unstable::index_put_on_cpu_(self, indices, values, accumulate, unsafe);
  const Arguments a{self, indices, values, pytorchs_options(accumulate)};
  const auto run = [&](Selection<int64_t>& selection) { return cpu::run(a, selection); };
  Visit visit(kIndexPut);
  if (serve(visit, a, classify(a), cpu::count_mask, run)) return self;
  return unstable::index_put_on_cpu_(self, indices, values, accumulate, unsafe);
}

bool serve_on_npu(const Tensor& self, const Indices& indices, const Tensor& values,
                  bool accumulate) {
  if (!is_on_for_npu() || !self.device().is_privateuseone() || self.is_quantized()) return false;
  const Arguments a{self, indices, values, pytorchs_options(accumulate)};
  const std::optional<core::Target> target = npu::target_of(self);
  Verdict verdict = target ? classify(a) : kNoKernel;
  if (verdict == kServed && !npu::takes_dtype(self.scalar_type(), a.options)) verdict = kDtype;
  if (verdict == kServed && npu::is_capturing(self)) verdict = kCapturing;
  Visit visit(kIndexPut);
  npu::Masks masks(a);
  npu::Outcome outcome = npu::Outcome::Done;
  const auto run = [&](const Selection<int64_t>& selection) {
    outcome = npu::run(a, selection, masks, *target);
    return outcome != npu::Outcome::BadIndex;
  };
  return serve(visit, a, verdict, masks, run) &&
         visit.serves(outcome == npu::Outcome::NoKernel ? kNoKernel : kServed);
}

// torch_npu's kernels cannot be called by name, so they are left in place, and ours stands just
// before them, on the BackendSelect key.
constexpr c10::DispatchKeySet kBackends(c10::DispatchKeySet::FULL_AFTER,
                                        c10::DispatchKey::BackendSelect);

// Set while a call that was passed on runs, since it may reach another of the three operators.
thread_local bool passing_on = false;

template <class Call>
decltype(auto) pass_on(Call call) {
  const bool before = std::exchange(passing_on, true);
  const auto restore = c10::make_scope_exit([&] { passing_on = before; });
  return call();
}

Tensor& impl_on_npu(c10::DispatchKeySet keys, Tensor& self, const Indices& indices,
                    const Tensor& values, bool accumulate, bool unsafe) {
  if (!passing_on && serve_on_npu(self, indices, values, accumulate)) return self;
  return unstable::IndexPutOperator::redispatch(keys & kBackends, self, indices, values, accumulate,
                                                unsafe);
}

Tensor& in_place_on_npu(c10::DispatchKeySet keys, Tensor& self, const Indices& indices,
                        const Tensor& values, bool accumulate) {
  if (!passing_on && serve_on_npu(self, indices, values, accumulate)) return self;
  return pass_on([&]() -> Tensor& {
    return unstable::AtenPutInPlace::redispatch(keys & kBackends, self, indices, values,
                                                accumulate);
  });
}

Tensor functional_on_npu(c10::DispatchKeySet keys, const Tensor& self, const Indices& indices,
                         const Tensor& values, bool accumulate) {
  if (passing_on || !is_on_for_npu() || !self.device().is_privateuseone()) {
    return unstable::AtenPut::redispatch(keys & kBackends, self, indices, values, accumulate);
  }
  return npu::clone_alike(self).index_put_(indices, values, accumulate);
}

}  // namespace

void stand_in_for_index_put(torch::Library& cpu) { add_kernel<on_cpu>(cpu, "_index_put_impl_"); }

void stand_in_on_npu(torch::Library& backend_select) {
  add_kernel<impl_on_npu>(backend_select, "_index_put_impl_");
  add_kernel<in_place_on_npu>(backend_select, "index_put_");
  add_kernel<functional_on_npu>(backend_select, "index_put");
}

}  // namespace pypto::drop_in
