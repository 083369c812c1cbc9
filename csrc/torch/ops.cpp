// The schemas. Each folder beside this file registers the kernels of its own dispatch keys.
#include "ops.h"

#include <torch/library.h>

#include <string>

#include "find_operator.h"

namespace pypto {
namespace {

const std::string kOptions =
    "bool accumulate=False, *, int[]? tile_shape=None, int? view_shape=None, bool strict=False, "
    "bool skip_out_of_bounds=False, bool unique_indices=False, ScalarType? accumulate_dtype=None";

template <class Result>
using Signature = Result(const Tensor&, const Indices&, const Tensor&, bool,
                         at::OptionalIntArrayRef, std::optional<int64_t>, bool, bool, bool,
                         std::optional<at::ScalarType>);

template <class Operator, class... Args>
auto call(const Operator& op, Keys keys, const Args&... args) {
  return keys ? op.redispatch(*keys, args...) : op.call(args...);
}

template <class Operator>
auto call_put(const Operator& op, Keys keys, const Arguments& a) {
  return with_flags(a.options, [&](auto... flags) {
    return call(op, keys, a.self, a.indices, a.values, flags..., a.options.accumulate_dtype);
  });
}

}  // namespace

void index_put_(const Arguments& arguments, Keys keys) {
  static const auto op = find_operator<Signature<void>>("pypto::index_put_");
  call_put(op, keys, arguments);
}

Tensor index_put(const Arguments& arguments, Keys keys) {
  static const auto op = find_operator<Signature<Tensor>>("pypto::index_put");
  return call_put(op, keys, arguments);
}

Tensor index_put_backward(const Tensor& grad, const Indices& indices,
                          c10::SymIntArrayRef values_shape, const core::Update& update, Keys keys) {
  static const auto op =
      find_operator<Tensor(const Tensor&, const Indices&, c10::SymIntArrayRef, bool, bool, bool)>(
          "pypto::_index_put_backward");
  return call(op, keys, grad, indices, values_shape, update.combine == core::Combine::Sum,
              update.skips(), update.unique);
}

TORCH_LIBRARY(pypto, m) {
  const std::vector<at::Tag> tags{at::Tag::pt2_compliant_tag};
  m.def(("index_put_(Tensor(a!) self, Tensor?[] indices, Tensor values, " + kOptions + ") -> ()")
            .c_str(),
        tags);
  m.def(("index_put(Tensor self, Tensor?[] indices, Tensor values, " + kOptions + ") -> Tensor")
            .c_str(),
        tags);
  m.def(
      "_index_put_backward(Tensor grad, Tensor?[] indices, SymInt[] values_shape, "
      "bool accumulate, bool skip_out_of_bounds, bool unique_indices) -> Tensor",
      tags);
  m.def(("_plan(str target, int cores, Tensor self, Tensor?[] indices, Tensor values, " + kOptions +
         ") -> str")
            .c_str());
}

}  // namespace pypto
