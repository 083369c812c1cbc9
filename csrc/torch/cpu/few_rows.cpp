#include "cpu/few_rows.h"

#include "core/cpu/few_rows.h"
#include "cpu/machine.h"
#include "cpu/memory.h"
#include "dtypes.h"

namespace pypto::cpu {

std::optional<bool> try_few_rows(const Tensor& table, int64_t dim, c10::ArrayRef<IndexLine> indices,
                                 const Tensor& values, c10::IntArrayRef shape,
                                 const Options& options) {
  const core::Update& update = options.update;
  const c10::IntArrayRef sizes = table.sizes(), outer = shape.slice(0, dim),
                         inner = shape.slice(dim + 1);
  const auto is_plain = [](const Tensor& tensor) {
    return tensor.is_contiguous() && !tensor.is_neg();
  };
  const bool fills = values.dim() == 0;
  const core::Number number = number_of(table.scalar_type());
  const auto precise = precise_dtype(table.scalar_type(), update, options.accumulate_dtype);
  if (precise && !core::with_precise_type(number, number_of(*precise), core::kExists)) {
    return std::nullopt;
  }
  if (options.tile_shape || options.view_shape || options.derives() || table.is_complex() ||
      table.numel() == 0 || shape[dim] == 0 || !is_plain(table) || !is_plain(values) ||
      !(fills || values.sizes().equals(shape)) || !sizes.slice(0, dim).equals(outer) ||
      !sizes.slice(dim + indices.size()).equals(inner)) {
    return std::nullopt;
  }
  const int64_t strips = c10::multiply_integers(outer), length = c10::multiply_integers(inner);
  if (!are_few_rows(update, core::times(strips, shape[dim]), length * table.element_size(),
                    thresholds())) {
    return std::nullopt;
  }

  c10::SmallVector<core::Entries, 4> entries;
  int64_t places = 1;
  for (size_t k = indices.size(); k-- > 0;) {
    const Tensor& index = *indices[k].tensor;
    entries.push_back({.data = memory_of(index, false),
                       .step = indices[k].stride * index.element_size(),
                       .type = number_of(index.scalar_type()),
                       .size = sizes[dim + k],
                       .stride = places,
                       .outside = update.outside});
    places *= sizes[dim + k];
  }
  return core::run_few_rows({.update = update,
                             .number = number,
                             .precise = precise.has_value(),
                             .input = memory_of(table, !update.reads),
                             .values = memory_of(values, update.reads),
                             .fills = fills,
                             .indices = {entries.data(), entries.size()},
                             .strips = strips,
                             .places = places,
                             .positions = shape[dim],
                             .length = length},
                            lone_machine());
}

}  // namespace pypto::cpu
