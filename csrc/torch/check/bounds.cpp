#include "check/bounds.h"

#include <torch/library.h>

#include "core/bad_index.h"
#include "strides.h"

namespace pypto {
namespace {

thread_local std::string last_bad_index;

std::optional<BadIndex> first_bad_entry(const Index& index, int64_t size,
                                        c10::IntArrayRef position_shape, core::Outside outside) {
  const bool is_unsigned = !c10::isSignedType(index.tensor.scalar_type());
  const Tensor entries = unexpanded(index.tensor).to(at::kLong);
  const Tensor bad = entries.lt(outside == core::Outside::Wrap && !is_unsigned ? -size : 0)
                         .logical_or_(entries.ge(size));
  if (!bad.any().item<bool>()) return std::nullopt;

  int64_t rest = bad.reshape(-1).to(at::kByte).argmax().item<int64_t>();
  const auto value = entries.reshape(-1)[rest].item<int64_t>();
  int64_t position = 0;
  int64_t scale = 1;
  for (int64_t back = 1; back <= entries.dim(); ++back) {
    position += rest % entries.size(-back) * scale;
    rest /= entries.size(-back);
    scale *= position_shape[position_shape.size() - back];
  }
  return BadIndex{.value = is_unsigned ? std::to_string(uint64_t(value)) : std::to_string(value),
                  .position = position,
                  .ordinal = 0,
                  .dim = index.dim,
                  .size = size};
}

void raise_if(const std::optional<BadIndex>& bad, const char* name, bool strict) {
  if (!bad) return;
  last_bad_index = core::bad_index_message(bad->value, bad->dim, bad->size, bad->position, name);
  if (strict) last_bad_index += c10::str("; strict: expected a value in [0, ", bad->size, ")");
  TORCH_CHECK_INDEX(false, last_bad_index);
}

// For code that splits one call into others, and so has to check the original itself.
void check_bounds_operator(c10::IntArrayRef sizes, const Indices& indices, bool strict,
                           bool skip_out_of_bounds, int64_t first_position, std::string name) {
  const core::Update update =
      update_from_flags(/*accumulate=*/false, strict, skip_out_of_bounds, /*unique_indices=*/false);
  if (update.skips()) return;
  std::optional<BadIndex> bad =
      find_bad_index(sizes, check_indices<int64_t>(sizes, indices, update, count_on_device));
  if (bad) bad->position += first_position;
  raise_if(bad, name.c_str(), strict);
}

std::optional<BadIndex> first_bad_row(const Arguments& a, const Selection<int64_t>& selection) {
  const Tensor* const index = a.options.values_index;
  if (!index || std::count(selection.shape.begin(), selection.shape.end(), 0) > 0) return {};
  const int64_t dim = selection.position_dim;
  return first_bad_entry({.tensor = *index, .dim = dim, .count = 0}, a.values.size(dim),
                         selection.position_shape(), *selection.update.gather);
}

}  // namespace

std::optional<BadIndex> find_bad_index(c10::IntArrayRef sizes,
                                       const Selection<int64_t>& selection) {
  // Like PyTorch, a call that selects nothing does not look at its indices.
  if (std::count(selection.shape.begin(), selection.shape.end(), 0) > 0) return std::nullopt;
  std::optional<BadIndex> first;
  int64_t ordinal = 0;
  for (const Index& index : selection.indices) {
    if (!index.is_mask()) {
      const auto bad = first_bad_entry(index, sizes[index.dim], selection.position_shape(),
                                       selection.update.outside);
      if (bad && (!first || bad->position < first->position)) {
        first = bad;
        first->ordinal = ordinal;
      }
    }
    ordinal += index.dims();
  }
  return first;
}

void check_bounds(c10::IntArrayRef sizes, const Selection<int64_t>& selection, bool strict) {
  raise_if(find_bad_index(sizes, selection), "indices", strict);
}

bool has_bad_index(const Arguments& a, const Selection<int64_t>& selection) {
  return find_bad_index(a.self.sizes(), selection) || first_bad_row(a, selection);
}

void raise_bad_index(const Arguments& a, const Selection<int64_t>& selection) {
  const std::optional<BadIndex> bad = find_bad_index(a.self.sizes(), selection);
  const std::optional<BadIndex> row = first_bad_row(a, selection);
  if (!bad || (row && row->position < bad->position)) {
    raise_if(row, "values_index", a.options.strict);
  }
  raise_if(bad, "indices", a.options.strict);
  raise_changed_index();
}

std::string take_bad_index() { return std::exchange(last_bad_index, {}); }

void raise_changed_index() {
  TORCH_CHECK_INDEX(false, "an index was out of bounds, and has changed since it was read");
}

TORCH_LIBRARY_FRAGMENT(pypto, m) {
  m.def(
      "_check_bounds(int[] sizes, Tensor?[] indices, bool strict, bool skip_out_of_bounds, "
      "int first_position=0, str name='indices') -> ()");
  m.impl("_check_bounds",
         torch::dispatch(c10::DispatchKey::CompositeExplicitAutograd, check_bounds_operator));
}

}  // namespace pypto
