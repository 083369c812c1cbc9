// Registering one kernel for both index_put and index_update, and kernels that packages call.
#pragma once

#include <torch/library.h>

#include "ops.h"

namespace pypto {

// These give Kernel(keys, arguments) the signatures of the schemas.
template <auto Kernel>
auto as_put(c10::DispatchKeySet keys, const Tensor& self, const Indices& indices,
            const Tensor& values, bool accumulate, at::OptionalIntArrayRef tile_shape,
            std::optional<int64_t> view_shape, bool strict, bool skip_out_of_bounds,
            bool unique_indices, std::optional<at::ScalarType> accumulate_dtype) {
  return Kernel(
      keys, Arguments{self, indices, values,
                      options_from_flags(accumulate, tile_shape, view_shape, strict,
                                         skip_out_of_bounds, unique_indices, accumulate_dtype)});
}

template <auto Kernel>
auto as_update(c10::DispatchKeySet keys, const Tensor& self, const Indices& indices,
               const Tensor& values, Reduce reduce, bool include_self,
               const MaybeTensor& values_index, const MaybeTensor& values_scale,
               at::OptionalIntArrayRef tile_shape, std::optional<int64_t> view_shape, bool strict,
               bool skip_out_of_bounds, bool unique_indices,
               std::optional<at::ScalarType> accumulate_dtype) {
  Options options = options_from_flags(/*accumulate=*/false, tile_shape, view_shape, strict,
                                       skip_out_of_bounds, unique_indices, accumulate_dtype);
  set_reduction(options.update, reduce, include_self);
  options.derive(values_index, values_scale);
  return Kernel(keys, Arguments{self, indices, values, options});
}

// A kernel that returns nothing serves the forms in place. Passing plain pointers, where TORCH_FN
// is usual, has PyTorch's boxing compiled once for each signature and not for each kernel.
template <auto Kernel>
void implement(torch::Library& m) {
  constexpr bool kInPlace =
      std::is_void_v<std::invoke_result_t<decltype(Kernel), c10::DispatchKeySet, Arguments>>;
  m.impl(kInPlace ? "index_put_" : "index_put", &as_put<Kernel>);
  m.impl(kInPlace ? "index_update_" : "index_update", &as_update<Kernel>);
}

// A package of AOTInductor's passes None for an empty list of integers. It also passes a Tensor[]
// for a Tensor?[], which can be unboxed only once.
inline void mend_lists(const c10::FunctionSchema& schema, torch::jit::Stack& stack) {
  auto given = stack.end() - std::ssize(schema.arguments());
  for (const c10::Argument& argument : schema.arguments()) {
    c10::IValue& value = *given++;
    if (value.isNone() && argument.type()->kind() == c10::ListType::Kind) {
      value = c10::List<int64_t>();
    } else if (value.isTensorList() && argument.name() == "indices") {
      Indices indices;
      for (const Tensor& index : value.toTensorVector()) indices.push_back(index);
      value = std::move(indices);
    }
  }
}

template <auto Kernel>
void call_with_mended_lists(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                            torch::jit::Stack* stack) {
  static const auto kernel = c10::KernelFunction::makeFromUnboxedRuntimeFunction(Kernel);
  mend_lists(op.schema(), *stack);
  kernel.callBoxed(op, keys, stack);
}

// For an operator that a package may call with an empty list of integers.
template <auto Kernel>
torch::CppFunction taking_empty_lists() {
  return torch::CppFunction::makeFromBoxedFunction<call_with_mended_lists<Kernel>>();
}

}  // namespace pypto
