#include "cpu/pairs.h"

#include "check/bounds.h"
#include "core/cpu/dots.h"
#include "cpu/index_put.h"
#include "cpu/machine.h"
#include "cpu/memory.h"
#include "dtypes.h"

namespace pypto::cpu {
namespace {

// The kernels take contiguous rows, and flip no signs.
Tensor as_rows(const Tensor& table) {
  check_storage(table, "a table");
  return table.resolve_neg().contiguous();
}

void check_pair(const Gathered& one, const Gathered& other) {
  for (const Gathered* each : {&one, &other}) {
    check_storage(each->index, "an index");
    TORCH_CHECK(each->table.is_cpu() && each->table.dim() > 0 && each->index.is_cpu() &&
                    each->index.dim() == 1 && !each->index.is_neg() &&
                    c10::isIntegralType(each->index.scalar_type(), /*includeBool=*/false),
                "expected a table and a vector of integers, on the CPU");
  }
  const at::ScalarType dtype = one.table.scalar_type();
  TORCH_CHECK((dtype == at::kFloat || dtype == at::kDouble) && other.table.scalar_type() == dtype &&
                  one.table.sizes().slice(1) == other.table.sizes().slice(1) &&
                  one.index.size(0) == other.index.size(0),
              "expected as many rows of one shape, in float32 or float64");
}

Selection<int64_t> selection_of(const Gathered& rows) {
  return check_indices<int64_t>(rows.table.sizes(), Indices{rows.index},
                                {.combine = core::Combine::Sum, .outside = rows.outside},
                                count_mask);
}

[[noreturn]] void raise_for_pair(const Gathered& one, const Gathered& other) {
  for (const Gathered* each : {&one, &other}) {
    check_bounds(each->table.sizes(), selection_of(*each), /*strict=*/false);
  }
  raise_changed_index();
}

}  // namespace

Tensor row_dots(const Gathered& one, const Gathered& other, int64_t dim) {
  check_pair(one, other);
  const c10::IntArrayRef sizes = one.table.sizes();
  TORCH_CHECK(dim >= 1 && dim <= std::ssize(sizes), "a span cannot start at dimension ", dim);
  c10::DimVector shape(sizes.slice(0, dim));
  shape[0] = one.index.size(0);
  const Tensor result = new_result(shape, one.table.scalar_type());
  const int64_t spans = c10::multiply_integers(sizes.slice(1, dim - 1));
  const int64_t length = c10::multiply_integers(sizes.slice(dim));
  if (result.numel() == 0 || length == 0) return result.zero_();

  const auto side = [&](const Tensor& table, const Gathered& given) {
    const Tensor& index = given.index;
    return core::Dots::Table{.data = memory_of(table, /*written=*/false),
                             .index = {.data = memory_of(index, /*written=*/false),
                                       .step = index.stride(0) * index.element_size(),
                                       .type = number_of(index.scalar_type()),
                                       .size = table.size(0),
                                       .stride = spans * length * table.element_size(),
                                       .outside = given.outside}};
  };
  const Tensor first = as_rows(one.table), second = as_rows(other.table);
  const core::Dots call{.number = number_of(result.scalar_type()),
                        .one = side(first, one),
                        .other = side(second, other),
                        .result = memory_of(result, /*written=*/true),
                        .positions = shape[0],
                        .spans = spans,
                        .length = length};
  if (!core::run_dots(call, machine())) raise_for_pair(one, other);
  return result;
}

}  // namespace pypto::cpu
