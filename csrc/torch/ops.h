// The operators' arguments, and calls into the dispatcher.
#pragma once

#include <ATen/core/List.h>
#include <ATen/core/Tensor.h>
#include <c10/util/OptionalArrayRef.h>

#define PYPTO_API __attribute__((visibility("default")))

namespace pypto {

using at::Tensor;
using Indices = c10::List<std::optional<Tensor>>;

// The entry itself, which is undefined for None. Copying a tensor out of the list would cost two
// atomic operations.
inline const Tensor& index_at(const Indices& indices, size_t i) {
  static const Tensor none;
  const c10::IValue& entry = (*(indices.begin() + i)).get();
  return entry.isTensor() ? entry.toTensor() : none;
}

struct Options {
  bool accumulate = false;
  at::OptionalIntArrayRef tile_shape = std::nullopt;
  std::optional<int64_t> view_shape = std::nullopt;
  bool strict = false;
  bool skip_out_of_bounds = false;
  bool unique_indices = false;
  std::optional<at::ScalarType> accumulate_dtype = std::nullopt;
};

// One call of either operator. It borrows its tensors.
struct Arguments {
  const Tensor& self;
  const Indices& indices;
  const Tensor& values;
  Options options;
};

// Gives Kernel(keys, arguments) the signature of the schemas, for registration.
template <auto Kernel>
auto as_kernel(c10::DispatchKeySet keys, const Tensor& self, const Indices& indices,
               const Tensor& values, bool accumulate, at::OptionalIntArrayRef tile_shape,
               std::optional<int64_t> view_shape, bool strict, bool skip_out_of_bounds,
               bool unique_indices, std::optional<at::ScalarType> accumulate_dtype) {
  return Kernel(keys, Arguments{self,
                                indices,
                                values,
                                {accumulate, tile_shape, view_shape, strict, skip_out_of_bounds,
                                 unique_indices, accumulate_dtype}});
}

// With `keys`, the call carries on from those dispatch keys; without, it starts at the top.
using Keys = std::optional<c10::DispatchKeySet>;

PYPTO_API void index_put_(const Arguments& arguments, Keys keys = std::nullopt);
PYPTO_API Tensor index_put(const Arguments& arguments, Keys keys = std::nullopt);
Tensor index_put_backward(const Tensor& grad, const Indices& indices,
                          c10::SymIntArrayRef values_shape, const Options& options,
                          Keys keys = std::nullopt);

}  // namespace pypto
