// The operators' arguments, and calls into the dispatcher.
#pragma once

#include <ATen/core/List.h>
#include <ATen/core/Tensor.h>
#include <c10/util/OptionalArrayRef.h>

#include "core/problem.h"

#define PYPTO_API __attribute__((visibility("default")))

namespace pypto {

using at::Tensor;
using MaybeTensor = std::optional<Tensor>;
using Indices = c10::List<MaybeTensor>;

inline MaybeTensor maybe(const Tensor* tensor) {
  return tensor ? MaybeTensor(*tensor) : std::nullopt;
}

// The entry itself, which is undefined for None. Copying a tensor out of the list would cost two
// atomic operations.
inline const Tensor& index_at(const Indices& indices, size_t i) {
  static const Tensor none;
  const c10::IValue& entry = (*(indices.begin() + i)).get();
  return entry.isTensor() ? entry.toTensor() : none;
}

struct Options {
  core::Update update = {};
  std::optional<at::ScalarType> accumulate_dtype = std::nullopt;
  at::OptionalIntArrayRef tile_shape = std::nullopt;
  std::optional<int64_t> view_shape = std::nullopt;
  // Only PyPTO's contract is accepted.
  bool strict = false;
  // Borrowed, as the tile is, and null for None. Checking the call enters them in its update.
  const Tensor* values_index = nullptr;
  const Tensor* values_scale = nullptr;

  void derive(const MaybeTensor& index, const MaybeTensor& scale) {
    values_index = index && index->defined() ? &*index : nullptr;
    values_scale = scale && scale->defined() ? &*scale : nullptr;
  }
  bool derives() const { return values_index || values_scale; }

  std::optional<core::Sizes> tile() const {
    if (!tile_shape) return std::nullopt;
    return core::Sizes(tile_shape->data(), tile_shape->size());
  }
};

// The schemas spell an update as flags. These functions translate, and nothing behind them reads
// one.
inline core::Update update_from_flags(bool accumulate, bool strict, bool skip_out_of_bounds,
                                      bool unique_indices) {
  using core::Combine, core::Outside;
  return {.combine = accumulate ? Combine::Sum : Combine::Overwrite,
          .outside = skip_out_of_bounds ? Outside::Skip
                     : strict           ? Outside::Refuse
                                        : Outside::Wrap,
          .unique = unique_indices};
}

inline Options options_from_flags(bool accumulate, at::OptionalIntArrayRef tile_shape,
                                  std::optional<int64_t> view_shape, bool strict,
                                  bool skip_out_of_bounds, bool unique_indices,
                                  std::optional<at::ScalarType> accumulate_dtype) {
  return {.update = update_from_flags(accumulate, strict, skip_out_of_bounds, unique_indices),
          .accumulate_dtype = accumulate_dtype,
          .tile_shape = tile_shape,
          .view_shape = view_shape,
          .strict = strict};
}

// A reduction as the schemas name it. Overwriting has no name.
using Reduce = std::optional<std::string_view>;

// Refuses an unknown name.
PYPTO_API void set_reduction(core::Update& update, Reduce reduce, bool include_self);

inline Reduce reduce_of(const core::Update& update) {
  return update.overwrites() ? Reduce() : Reduce(name_of(update.combine));
}

// Calls `call` with the arguments of options_from_flags, apart from the first and the last.
template <class Call>
auto with_flags(const Options& o, Call call) {
  return call(o.tile_shape, o.view_shape, o.strict, o.update.skips(), o.update.unique);
}

// One call of index_put, index_update, or either's form in place. It borrows its tensors.
struct Arguments {
  const Tensor& self;
  const Indices& indices;
  const Tensor& values;
  Options options;
};

// With `keys`, the call carries on from those dispatch keys; without, it starts at the top. It goes
// to pypto::index_put if that can say it, and otherwise to pypto::index_update.
using Keys = std::optional<c10::DispatchKeySet>;

PYPTO_API void index_put_(const Arguments& arguments, Keys keys = std::nullopt);
PYPTO_API Tensor index_put(const Arguments& arguments, Keys keys = std::nullopt);
Tensor index_put_backward(const Tensor& grad, const Indices& indices,
                          c10::SymIntArrayRef values_shape, const core::Update& update,
                          Keys keys = std::nullopt);

}  // namespace pypto
