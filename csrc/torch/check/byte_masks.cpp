#include "check/byte_masks.h"

#include <ATen/ops/ones.h>
#include <ATen/ops/zeros.h>
#include <torch/library.h>

#include "check/bounds.h"

namespace pypto {
namespace {

bool is_bytes(const Tensor& index) {
  return index.defined() && index.scalar_type() == at::kByte && !index.is_nested() &&
         index.dim() > 0;
}

Indices with_bytes_as(at::ScalarType dtype, const Indices& indices) {
  Indices result = indices.copy();
  for (size_t i = 0; i < indices.size(); ++i) {
    if (is_bytes(index_at(indices, i))) result.set(i, index_at(indices, i).to(dtype));
  }
  return result;
}

Selection<int64_t> checked_with_data(const Arguments& a) {
  const Selection<int64_t> selection = check_call<int64_t>(a, count_on_device);
  if (has_bad_index(a, selection)) raise_bad_index(a, selection);
  return selection;
}

// Whether two readings of a call give the same result, whatever the numbers are. They do where both
// select nothing, or the same places for one row of values that may as well come twice.
bool agree(const Arguments& masks, const Selection<int64_t>& under_masks,
           const Arguments& positions, const Selection<int64_t>& at_positions) {
  const auto is_empty = [](const Selection<int64_t>& selection) {
    return c10::multiply_integers(selection.shape) == 0;
  };
  if (is_empty(under_masks) && is_empty(at_positions)) return true;
  const Index& last = under_masks.indices.back();
  const c10::IntArrayRef indexed = masks.self.sizes().slice(0, last.dim + last.dims());
  const int64_t row_rank = masks.self.dim() - std::ssize(indexed);
  const c10::IntArrayRef shape = masks.values.sizes();
  const auto rows = shape.slice(0, std::max<int64_t>(std::ssize(shape) - row_rank, 0));
  if (masks.options.update.rounds() || masks.options.derives() ||
      c10::multiply_integers(rows) != 1) {
    return false;
  }
  const auto selected = [&](const Arguments& a) {
    const auto options = at::TensorOptions(at::kBool).device(a.self.device());
    return index_put({at::zeros(indexed, options), a.indices, at::ones({}, options), {}});
  };
  return selected(masks).equal(selected(positions));
}

// For code that turns a call into others, and so has to check the original itself. It takes only
// the shapes of all but the indices. It returns the uint8 ones as int16, so that no compiler drops
// it.
std::vector<Tensor> as_positions(const Tensor& self, const Indices& indices, const Tensor& values,
                                 Reduce reduce, const MaybeTensor& values_index,
                                 const MaybeTensor& values_scale) {
  Arguments a{self, indices, values, {}};
  set_reduction(a.options.update, reduce, /*include_self=*/true);
  a.options.derive(values_index, values_scale);
  if (!self.is_meta() && may_mean_masks(a)) refuse_masks(a);
  std::vector<Tensor> converted;
  for (size_t i = 0; i < indices.size(); ++i) {
    if (is_bytes(index_at(indices, i))) converted.push_back(index_at(indices, i).to(at::kShort));
  }
  return converted;
}

}  // namespace

bool may_mean_masks(const Arguments& a) {
  if (a.options.strict || a.options.update.skips()) return false;
  const auto surely_differ = [](const c10::SymInt& one, const c10::SymInt& other) {
    return one.maybe_as_int() && other.maybe_as_int() && one != other;
  };
  bool found = false;
  int64_t dim = 0;
  for (size_t i = 0; i < a.indices.size(); ++i) {
    const Tensor& index = index_at(a.indices, i);
    if (is_bytes(index)) {
      found = true;
      if (dim + index.dim() > a.self.dim()) return false;
      for (int64_t own = 0; own < index.dim(); ++own) {
        if (surely_differ(index.sym_size(own), a.self.sym_size(dim + own))) return false;
      }
    }
    const bool is_mask = is_bytes(index) || (index.defined() && index.scalar_type() == at::kBool);
    dim += is_mask ? index.dim() : 1;
  }
  return found;
}

void refuse_masks(const Arguments& a) {
  const Indices bools = with_bytes_as(at::kBool, a.indices);
  const Indices numbers = with_bytes_as(at::kShort, a.indices);
  const Arguments masks{a.self, bools, a.values, a.options};
  const Arguments positions{a.self, numbers, a.values, a.options};
  std::optional<Selection<int64_t>> under_masks, at_positions;
  try {
    under_masks = checked_with_data(masks);
  } catch (const c10::Error&) {
    return;
  }
  try {
    at_positions = checked_with_data(positions);
  } catch (c10::Error& error) {
    TORCH_RETHROW(error, kBytesArePositions);
  }
  TORCH_CHECK_INDEX(agree(masks, *under_masks, positions, *at_positions),
                    "a uint8 index is valid here both as a mask, which PyTorch would read, and as "
                    "positions, which PyPTO would; expected .bool() for a mask, or .long() for "
                    "positions");
}

TORCH_LIBRARY_FRAGMENT(pypto, m) {
  m.def(
      "_as_positions(Tensor self, Tensor?[] indices, Tensor values, str? reduce, "
      "Tensor? values_index, Tensor? values_scale) -> Tensor[]");
  for (const auto key : {c10::DispatchKey::CompositeExplicitAutograd, c10::DispatchKey::Meta}) {
    m.impl("_as_positions", torch::dispatch(key, &as_positions));
  }
}

}  // namespace pypto
