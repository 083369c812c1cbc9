// The schemas. Each folder beside this file registers the kernels of its own dispatch keys.
#include "ops.h"

#include <torch/library.h>

#include <string>

#include "find_operator.h"

namespace pypto {
namespace {

const std::string kOperands = "self, Tensor?[] indices, Tensor values, ";
const std::string kOptions =
    "int[]? tile_shape=None, int? view_shape=None, bool strict=False, "
    "bool skip_out_of_bounds=False, bool unique_indices=False, ScalarType? accumulate_dtype=None";
const std::string kPut = kOperands + "bool accumulate=False, *, " + kOptions;
const std::string kUpdate = kOperands +
                            "str? reduce=None, *, bool include_self=True, "
                            "Tensor? values_index=None, Tensor? values_scale=None, " +
                            kOptions;
const std::string kBackward =
    "(Tensor grad, Tensor?[] indices, SymInt[] values_shape, bool accumulate, "
    "bool skip_out_of_bounds, bool unique_indices) -> Tensor";

template <class Result, class... How>
using Signature = Result(const Tensor&, const Indices&, const Tensor&, How...,
                         at::OptionalIntArrayRef, std::optional<int64_t>, bool, bool, bool,
                         std::optional<at::ScalarType>);

template <class Operator, class... Args>
auto call(const Operator& op, Keys keys, const Args&... args) {
  return keys ? op.redispatch(*keys, args...) : op.call(args...);
}

template <class Result>
Result call_either(const char* put, const char* update, const Arguments& a, Keys keys) {
  const core::Update& how = a.options.update;
  const auto call_with = [&](const auto& op, const auto&... own) {
    return with_flags(a.options, [&](auto... flags) {
      return call(op, keys, a.self, a.indices, a.values, own..., flags...,
                  a.options.accumulate_dtype);
    });
  };
  if (how.only_puts() && !a.options.derives()) {
    static const auto op = find_operator<Signature<Result, bool>>(put);
    return call_with(op, !how.overwrites());
  }
  static const auto op =
      find_operator<Signature<Result, Reduce, bool, const MaybeTensor&, const MaybeTensor&>>(
          update);
  return call_with(op, reduce_of(how), how.include_self, maybe(a.options.values_index),
                   maybe(a.options.values_scale));
}

}  // namespace

void set_reduction(core::Update& update, Reduce reduce, bool include_self) {
  if (!reduce) return;
  const auto* const names = std::begin(core::kCombineNames);
  const auto* const found = std::find(names + 1, std::end(core::kCombineNames), *reduce);
  TORCH_CHECK(found != std::end(core::kCombineNames), "reduce is '", *reduce,
              "'; expected 'sum', 'prod', 'amax', 'amin', 'mean' or None");
  update.combine = core::Combine(found - names);
  update.include_self = include_self;
}

void index_put_(const Arguments& arguments, Keys keys) {
  call_either<void>("pypto::index_put_", "pypto::index_update_", arguments, keys);
}

Tensor index_put(const Arguments& arguments, Keys keys) {
  return call_either<Tensor>("pypto::index_put", "pypto::index_update", arguments, keys);
}

Tensor index_put_backward(const Tensor& grad, const Indices& indices,
                          c10::SymIntArrayRef values_shape, const core::Update& update, Keys keys) {
  static const auto op =
      find_operator<Tensor(const Tensor&, const Indices&, c10::SymIntArrayRef, bool, bool, bool)>(
          "pypto::_index_put_backward");
  return call(op, keys, grad, indices, values_shape, !update.overwrites(), update.skips(),
              update.unique);
}

TORCH_LIBRARY(pypto, m) {
  const std::vector<at::Tag> tags{at::Tag::pt2_compliant_tag};
  m.def(("index_put_(Tensor(a!) " + kPut + ") -> ()").c_str(), tags);
  m.def(("index_put(Tensor " + kPut + ") -> Tensor").c_str(), tags);
  m.def(("index_update_(Tensor(a!) " + kUpdate + ") -> ()").c_str(), tags);
  m.def(("index_update(Tensor " + kUpdate + ") -> Tensor").c_str(), tags);
  m.def(("_decomposed(Tensor " + kUpdate + ") -> Tensor").c_str());
  m.def(("_index_put_backward" + kBackward).c_str(), tags);
  m.def(("_decomposed_put_backward" + kBackward).c_str());
  m.def(("_plan(str target, int cores, Tensor " + kPut +
         ", str? reduce=None, bool include_self=True, Tensor? values_index=None, "
         "Tensor? values_scale=None) -> (str, str, int[], int[], int, int, int, int, int, int, "
         "int[], "
         "int[][], Dict(str, int)?)")
            .c_str());
}

}  // namespace pypto
