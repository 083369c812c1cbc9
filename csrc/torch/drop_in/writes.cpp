// index_add, index_copy, index_fill, index_reduce and the scatters. See Note [Standing in].
#include <ATen/Dispatch.h>
#include <ATen/ops/index_add_cpu_dispatch.h>
#include <ATen/ops/index_copy_cpu_dispatch.h>
#include <ATen/ops/index_fill_cpu_dispatch.h>
#include <ATen/ops/index_reduce_cpu_dispatch.h>
#include <ATen/ops/scatter_add_cpu_dispatch.h>
#include <ATen/ops/scatter_cpu_dispatch.h>
#include <ATen/ops/scatter_reduce_cpu_dispatch.h>

#include "cpu/machine.h"
#include "drop_in/forms.h"
#include "drop_in/operators.h"
#include "private_names.h"
#include "siblings/rules.h"

namespace pypto::drop_in {
namespace {

using at::Scalar;
using core::Combine;
using Name = std::string_view;

// The number in the table's dtype. One that does not fit is left for PyTorch to judge.
Tensor as_element(Along& call, const Tensor& self, const Scalar& number) {
  if (!call.serves()) return {};
  const Tensor element = unstable::empty_cpu({}, self.scalar_type());
  try {
    AT_DISPATCH_ALL_TYPES_AND_COMPLEX_AND3(
        at::kHalf, at::kBFloat16, at::kBool, self.scalar_type(), "as_element",
        [&] { *element.mutable_data_ptr<scalar_t>() = number.to<scalar_t>(); });
  } catch (const std::exception&) {
    call.verdict = kRefused;
  }
  return element;
}

// A scatter's source may be larger than what it gives.
void take_source(Along& call, const Tensor& self, const Tensor& source, bool exactly) {
  if (call.serves()) call.verdict = judge_tensor(source);
  call.require(source.scalar_type() == self.scalar_type(), kRefused);
  call.require(source.dim() == self.dim(), source.dim() == 0 ? kEmpty : kRefused);
  for (int64_t dim = 0; call.serves() && dim < self.dim(); ++dim) {
    call.require(
        exactly ? source.size(dim) == call.shape[dim] : source.size(dim) >= call.shape[dim],
        kRefused);
  }
  call.source = c10::MaybeOwned<Tensor>::borrowed(source);
}

template <Operator Op>
void take_meaning(Along& call, const Tensor& self, std::optional<Name> reduce = std::nullopt,
                  bool include_self = true) {
  static const siblings::Rule& rule = siblings::rule_of(kOperatorNames[Op]);
  if (call.serves())
    call.verdict =
        siblings::translate({rule, self.scalar_type(), reduce, include_self}, call.options);
  // We have no tuned loop for a product of integers, and its order changes nothing.
  call.require(call.options.update.combine != Combine::Product ||
                   !at::isIntegralType(self.scalar_type(), /*includeBool=*/true) ||
                   c10::multiply_integers(call.shape) <= cpu::thresholds().block_positions,
               kSlower);
}

// Whether we reduce the call in float32. Of PyTorch's kernels only the scatters do that, so only a
// scatter may be left to PyTorch for being faster.
bool widens(const Along& call, const Tensor& self) {
  return call.options.update.rounds() && at::isReducedFloatingType(self.scalar_type());
}

// For the calls that PyTorch's scatter reduces, with the same result as ours.
void leave_if_scatter_is_faster(Along& call, const Tensor& self) {
  const core::Update& update = call.options.update;
  call.require(update.looks_first() || !takes_single_elements(call, self), kSlower);
  if (!call.serves() || call.is_batched() || !at::isReducedFloatingType(self.scalar_type())) return;
  const core::Thresholds& t = cpu::thresholds();
  const int64_t selected = c10::multiply_integers(call.shape);
  call.require(call.inner() >= (widens(call, self) ? t.least_precise_row : 2) ||
                   selected <= t.block_positions ||
                   self.numel() / selected >= t.most_copied_per_selected,
               kSlower);
}

Along lower_index_add(const Tensor& self, int64_t dim, const Tensor& index, const Tensor& source,
                      const Scalar& alpha) {
  Along call = by_vector(self, dim, index, /*takes_int32=*/true);
  take_source(call, self, source, /*exactly=*/true);
  take_meaning<kIndexAdd>(call, self);
  call.require(!alpha.isBoolean() && (!alpha.isComplex() || self.is_complex()), kRefused);
  if (!call.serves()) return call;
  if (alpha.equal(1)) {
    // These are the calls that PyTorch hands to scatter_add.
    if (self.dim() > 1 && index.scalar_type() == at::kLong &&
        (call.dim == 0 || call.dim == self.dim() - 1)) {
      leave_if_scatter_is_faster(call, self);
    }
    return call;
  }
  call.require(self.scalar_type() != at::kBool, kDtype);
  call.require(
      self.is_floating_point() || self.is_complex() || alpha.isIntegral(/*includeBool=*/false),
      kRefused);
  // For a vector PyTorch has a plain loop, and we would take a row at a time.
  call.require(
      self.dim() > 1 || widens(call, self) || index.numel() <= cpu::thresholds().block_positions,
      kSlower);
  const Tensor factor = as_element(call, self, alpha);
  if (!call.serves()) return call;
  if (siblings::keeps_alpha(self.scalar_type())) {
    call.options.update.alpha = alpha.toDouble();
  } else {
    call.own_source(source.mul(factor));
  }
  return call;
}

// On threads, PyTorch's index_copy lets any of a place's positions win. So we take every dtype that
// it does, and since those differ between releases, it is asked.
bool index_copy_takes(at::ScalarType dtype) {
  static std::atomic<bool> found[int(at::ScalarType::NumOptions)];
  if (is_usual(dtype) || found[int(dtype)]) return true;
  const Tensor one = unstable::empty_cpu({1}, dtype), first = unstable::empty_cpu({1}, at::kLong);
  try {
    at::cpu::index_copy(one, 0, first.zero_(), one);
    return found[int(dtype)] = true;
  } catch (const c10::Error&) {
    return false;
  }
}

Along lower_index_copy(const Tensor& self, int64_t dim, const Tensor& index, const Tensor& source) {
  Along call = by_vector(self, dim, index, /*takes_int32=*/false, index_copy_takes);
  take_source(call, self, source, /*exactly=*/true);
  take_meaning<kIndexCopy>(call, self);
  return call;
}

Along lower_index_fill(const Tensor& self, int64_t dim, const Tensor& index, const Scalar& value) {
  Along call = by_vector(self, dim, index, /*takes_int32=*/false);
  call.require(!value.isComplex() || self.is_complex(), kRefused);
  call.own_source(as_element(call, self, value));
  take_meaning<kIndexFill>(call, self);
  return call;
}

Along lower_index_fill_tensor(const Tensor& self, int64_t dim, const Tensor& index,
                              const Tensor& value) {
  return value.dim() == 0 ? lower_index_fill(self, dim, index, value.item()) : Along(kRefused);
}

Along lower_index_reduce(const Tensor& self, int64_t dim, const Tensor& index, const Tensor& source,
                         Name reduce, bool include_self) {
  Along call = by_vector(self, dim, index, /*takes_int32=*/true);
  take_source(call, self, source, /*exactly=*/true);
  take_meaning<kIndexReduce>(call, self, reduce, include_self);
  return call;
}

template <Operator Op>
Along scatter_of(const Tensor& self, int64_t dim, const Tensor& index, const Tensor& source,
                 std::optional<Name> reduce = std::nullopt, bool include_self = true) {
  Along call = by_elements(self, dim, index);
  take_source(call, self, source, /*exactly=*/false);
  take_meaning<Op>(call, self, reduce, include_self);
  if (!call.options.update.overwrites()) leave_if_scatter_is_faster(call, self);
  leave_if_batched_and_slower(call, self, /*fills=*/false);
  return call;
}

Along scatter_of_value(const Tensor& self, int64_t dim, const Tensor& index, const Scalar& value,
                       std::optional<Name> reduce) {
  Along call = by_elements(self, dim, index);
  call.own_source(as_element(call, self, value));
  take_meaning<kScatter>(call, self, reduce);
  // PyTorch may keep the number itself in float32.
  call.require(!widens(call, self), kDtype);
  leave_if_batched_and_slower(call, self, /*fills=*/call.options.update.overwrites());
  return call;
}

Along lower_scatter(const Tensor& self, int64_t dim, const Tensor& index, const Tensor& source) {
  return scatter_of<kScatter>(self, dim, index, source);
}

Along lower_scatter_value(const Tensor& self, int64_t dim, const Tensor& index,
                          const Scalar& value) {
  return scatter_of_value(self, dim, index, value, std::nullopt);
}

Along lower_scatter_reduce(const Tensor& self, int64_t dim, const Tensor& index,
                           const Tensor& source, Name reduce, bool include_self) {
  return scatter_of<kScatterReduce>(self, dim, index, source, reduce, include_self);
}

Along lower_scatter_add(const Tensor& self, int64_t dim, const Tensor& index,
                        const Tensor& source) {
  return scatter_of<kScatterAdd>(self, dim, index, source);
}

Along lower_scatter_with(const Tensor& self, int64_t dim, const Tensor& index, const Tensor& source,
                         Name reduce) {
  return scatter_of<kScatter>(self, dim, index, source, reduce);
}

Along lower_scatter_value_with(const Tensor& self, int64_t dim, const Tensor& index,
                               const Scalar& value, Name reduce) {
  return scatter_of_value(self, dim, index, value, reduce);
}

}  // namespace

// The three forms of one overload, under their names in the dispatcher.
#define PYPTO_STAND_IN(op, lower, name, overload, out_overload)               \
  {                                                                           \
    using Kernels = Forms<op, lower, write>;                                  \
    add_kernel<Kernels::functional<at::cpu::name>>(cpu, #name overload);      \
    add_kernel<Kernels::in_place<at::cpu::name##_>>(cpu, #name "_" overload); \
    add_kernel<Kernels::out<at::cpu::name##_outf>>(cpu, #name out_overload);  \
  }

void stand_in_for_index_add(torch::Library& cpu) {
  PYPTO_STAND_IN(kIndexAdd, lower_index_add, index_add, "", ".out");
}

void stand_in_for_index_copy(torch::Library& cpu) {
  PYPTO_STAND_IN(kIndexCopy, lower_index_copy, index_copy, "", ".out");
}

// PyTorch makes its other forms from these.
void stand_in_for_index_fill(torch::Library& cpu) {
  add_kernel<Forms<kIndexFill, lower_index_fill, write>::in_place<at::cpu::index_fill_>>(
      cpu, "index_fill_.int_Scalar");
  add_kernel<Forms<kIndexFill, lower_index_fill_tensor, write>::in_place<at::cpu::index_fill_>>(
      cpu, "index_fill_.int_Tensor");
}

void stand_in_for_index_reduce(torch::Library& cpu) {
  PYPTO_STAND_IN(kIndexReduce, lower_index_reduce, index_reduce, "", ".out");
}

void stand_in_for_scatter(torch::Library& cpu) {
  PYPTO_STAND_IN(kScatter, lower_scatter, scatter, ".src", ".src_out");
  PYPTO_STAND_IN(kScatter, lower_scatter_value, scatter, ".value", ".value_out");
  PYPTO_STAND_IN(kScatter, lower_scatter_with, scatter, ".reduce", ".reduce_out");
  PYPTO_STAND_IN(kScatter, lower_scatter_value_with, scatter, ".value_reduce", ".value_reduce_out");
}

void stand_in_for_scatter_add(torch::Library& cpu) {
  PYPTO_STAND_IN(kScatterAdd, lower_scatter_add, scatter_add, "", ".out");
}

void stand_in_for_scatter_reduce(torch::Library& cpu) {
  PYPTO_STAND_IN(kScatterReduce, lower_scatter_reduce, scatter_reduce, ".two", ".two_out");
}

#undef PYPTO_STAND_IN

}  // namespace pypto::drop_in
