// See Note [The decomposition]. It is traced below functionalization, so it changes no tensor.
#include "composite/decomposition.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/broadcast_tensors.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/copy.h>
#include <ATen/ops/full_like.h>
#include <ATen/ops/ones_like.h>
#include <ATen/ops/where.h>
#include <ATen/ops/zeros_like.h>

#include "check/byte_masks.h"
#include "dtypes.h"
#include "lower/operands.h"
#include "registration.h"

namespace pypto {
namespace {

using c10::SymInt;
using core::Combine;
using core::Outside;

constexpr int64_t kSignBit = std::numeric_limits<int64_t>::min();

Tensor rows_at(const Tensor& rows, const Tensor& numbers) { return rows.index_select(0, numbers); }

// One entry for each row, shaped to broadcast against `rows`.
Tensor as_column(const Tensor& entries, const Tensor& rows) {
  std::vector<SymInt> shape(rows.dim(), 1);
  shape[0] = entries.sym_size(0);
  return entries.reshape_symint(shape);
}

Tensor numbers_like(const Tensor& entries) {
  return at::arange(entries.sym_size(0), entries.options().dtype(at::kLong));
}

// `start` with each row of `terms` added to the row that its number names.
using Adder = Tensor (*)(const Tensor& start, const Tensor& numbers, const Tensor& terms);

// For devices. On CUDA this gives the same bits in every run, and a scatter does not.
Tensor add_by_put(const Tensor& start, const Tensor& numbers, const Tensor& terms) {
  return start.index_put(Indices{numbers}, terms, true);
}

// For exports. A put becomes ONNX's ScatterND, whose threads in ONNX Runtime lose updates to a row
// that is named twice.
Tensor add_by_scatter(const Tensor& start, const Tensor& numbers, const Tensor& terms) {
  return start.scatter_add(0, as_column(numbers, terms).expand_as(terms), terms);
}

Tensor last_of_equals(const Tensor& keys) {
  const auto [sorted, order] = keys.sort();
  const Tensor before = rows_at(sorted, numbers_like(keys).sub(1).clamp_min(0));
  const Tensor group = sorted.ne(before).to(at::kLong).cumsum(0);
  const Tensor last = at::zeros_like(order).scatter_reduce(0, group, order, "amax");
  return order.scatter(0, order, rows_at(last, group));
}

// Numbers of `dtype`, or their bits in its signed type, as a type that every runtime reduces.
Tensor widened(const Tensor& rows, at::ScalarType dtype, const Options& options) {
  if (const auto precise = precise_dtype(dtype, options.update, options.accumulate_dtype)) {
    return rows.to(*precise);
  }
  if (c10::isFloatingType(dtype)) return rows.element_size() == 1 ? rows.to(at::kFloat) : rows;
  if (c10::isComplexType(dtype)) return rows;
  const Tensor whole = rows.to(at::kLong);
  if (dtype != at::kUInt16 && dtype != at::kUInt32) return whole;
  return whole.remainder(int64_t{1} << 8 * c10::elementSize(dtype));
}

Tensor extremes(const Tensor& start, const Tensor& last, const Tensor& terms, const char* name,
                at::ScalarType dtype, Adder add) {
  if (dtype == at::kUInt64) {
    return extremes(start.add(kSignBit), last, terms.add(kSignBit), name, at::kLong, add)
        .add(kSignBit);
  }
  const Tensor best = start.scatter_reduce(0, as_column(last, terms).expand_as(terms), terms, name);
  if (!best.is_floating_point()) return best;
  // Not every runtime lets a NaN win.
  const auto has_nan = [](const Tensor& rows) { return rows.ne(rows).to(at::kInt); };
  const Tensor nans = add(has_nan(start), last, has_nan(terms));
  return at::where(nans.gt(0), at::full_like(best, NAN), best);
}

Tensor divided(const Tensor& sums, const Tensor& counts, at::ScalarType dtype) {
  if (sums.scalar_type() != at::kLong) {
    const bool narrow = sums.is_floating_point() && sums.element_size() < 4;
    const Tensor precise = narrow ? sums.to(at::kFloat) : sums;
    return precise.div(counts.to(c10::toRealValueType(precise.scalar_type())));
  }
  const Tensor wrapped = widened(sums.to(signed_dtype(dtype)), dtype, {});
  if (dtype != at::kUInt64) return wrapped.div(counts, "floor");
  const Tensor half = wrapped.div(2, "floor");
  const Tensor even = at::where(half.lt(0), half.sub(kSignBit), half).div(counts, "floor").mul(2);
  return even.add(wrapped.sub(even.mul(counts)).ge(counts).to(at::kLong));
}

// The new rows, of which only those in `last` mean anything.
Tensor reduced(const Tensor& old, const Tensor& values, const Tensor& last, const Arguments& a,
               Adder add) {
  const core::Update& update = a.options.update;
  const at::ScalarType dtype = a.self.scalar_type();
  const Tensor terms = widened(values, dtype, a.options);
  const auto start = [&](const Tensor& otherwise) {
    return update.include_self ? widened(old, dtype, a.options) : otherwise;
  };
  const bool compares = update.combine == Combine::Max || update.combine == Combine::Min;
  Tensor rows;
  if (compares) {
    rows = extremes(start(terms), last, terms, name_of(update.combine), dtype, add);
  } else if (update.combine == Combine::Product) {
    rows = start(at::ones_like(terms))
               .scatter_reduce(0, as_column(last, terms).expand_as(terms), terms, "prod");
  } else {
    rows = add(start(at::zeros_like(terms).neg()), last, terms);
  }
  if (update.averages()) {
    const Tensor counts =
        add(at::full_like(last, int64_t{update.include_self}), last, at::ones_like(last));
    rows = divided(rows, as_column(counts.clamp_min(1), rows), dtype);
  }
  return rows.to(values.scalar_type());
}

// table[indices] = rows, or +=. The table's indexed dimensions come first, and the indices are 1-D.
struct PlainPut {
  Indices indices;
  Tensor rows;
  bool accumulate = false;
};

// The table after the put, for an export.
Tensor exported(const Tensor& table, const PlainPut& put) {
  if (!put.accumulate) return table.index_put(put.indices, put.rows);
  const Tensor flat = table.flatten(0, put.indices.size() - 1);
  std::vector<Tensor> columns;
  for (size_t k = 0; k < put.indices.size(); ++k) columns.push_back(index_at(put.indices, k));
  const Tensor places = place_numbers(columns, table.sym_sizes(), Outside::Wrap);
  // A bad index has to stay one.
  const Tensor beyond = at::full_like(places, flat.sym_size(0));
  return add_by_scatter(flat, at::where(places.lt(0), beyond, places), put.rows);
}

class Decomposition {
 public:
  Decomposition(const Arguments& a, const Arrangement& arrangement)
      : a_(a), update_(a.options.update), arrangement_(arrangement) {
    for (const Index& index : arrangement.indices) {
      for (int64_t i = 0; i < index.dims(); ++i) order_.push_back(index.dim + i);
    }
    order_.append(arrangement.place_dims);
  }

  // If this holds, PyTorch would refuse even the index that stands in for a skipped position.
  bool has_nothing_to_write() const {
    const auto empty = [](const SymInt& size) { return same<SymInt>(size, 0); };
    return std::ranges::any_of(a_.self.sym_sizes(), empty) ||
           (update_.skips() && std::ranges::any_of(a_.values.sym_sizes(), empty));
  }

  // A view in which each mask that covers no dimension has one.
  Tensor as_table(const Tensor& like_input) const {
    Tensor table = like_input.permute(order_);
    int64_t dim = 0;
    for (const Index& index : arrangement_.indices) {
      if (index.dims() == 0) table = table.unsqueeze(dim);
      dim += std::max<int64_t>(index.dims(), 1);
    }
    return table;
  }

  Tensor for_input(const Tensor& table) const {
    c10::DimVector back(order_.size());
    std::vector<SymInt> shape;
    for (size_t i = 0; i < order_.size(); ++i) {
      back[order_[i]] = i;
      shape.push_back(a_.self.sym_size(order_[i]));
    }
    return table.reshape_symint(shape).permute(back);
  }

  PlainPut put_into(const Tensor& table, Adder add) {
    list_positions(table);
    Tensor rows = values(table.scalar_type());
    for (Tensor& column : columns_) column = zero_if_skipped(column);
    const bool adds = update_.only_puts() && !update_.overwrites() &&
                      !precise_dtype(table.scalar_type(), update_, a_.options.accumulate_dtype) &&
                      table.element_size() > 1;
    if (adds) return sum_of(rows);

    const bool one_value =
        update_.overwrites() && !a_.options.derives() && same<SymInt>(a_.values.sym_numel(), 1);
    const bool may_repeat = !update_.unique && !arrangement_.is_one_mask() && !one_value;
    if (update_.overwrites() && !may_repeat && !inside_.defined()) return {indices(), rows};
    Tensor last = may_repeat ? last_of_equals(keys(table)) : numbers_like(columns_[0]);
    if (!update_.overwrites()) rows = reduced(table.index(indices()), rows, last, a_, add);
    if (inside_.defined()) {
      last = at::where(inside_, last, first_inside(last));
      Indices first;
      for (const Tensor& column : columns_) first.push_back(column.new_zeros({1}));
      rows = at::cat({rows, table.index(first)});
      move_skipped();
    }
    return {indices(), rows_at(rows, last)};
  }

  // The gradient of values, for a sum or an overwrite whose result has the gradient `table`.
  Tensor gradient_from(const Tensor& table) {
    list_positions(table);
    for (Tensor& column : columns_) column = zero_if_skipped(column);
    Tensor rows = table.index(indices()), counts = inside_;
    if (update_.overwrites() && !update_.unique && !arrangement_.is_one_mask()) {
      const Tensor is_last = last_writers(table);
      counts = counts.defined() ? counts.logical_and(is_last) : is_last;
    }
    if (counts.defined()) rows = at::where(as_column(counts, rows), rows, rows.new_zeros({}));
    return for_values(rows);
  }

 private:
  Indices indices() const {
    Indices result;
    for (const Tensor& column : columns_) result.push_back(column);
    return result;
  }

  // In int64. An entry that we refuse and PyTorch would wrap becomes one that it refuses too.
  Tensor as_entries(const Tensor& index, const SymInt& size) const {
    const Tensor entries = index.to(a_.self.device()).to(at::kLong);
    const bool wraps = update_.outside == Outside::Wrap && index.scalar_type() != at::kUInt64;
    if (wraps || update_.skips()) return entries;
    return at::where(entries.lt(0), at::full_like(entries, size), entries);
  }

  void note_bounds(const Tensor& entries, const SymInt& size) {
    if (!update_.skips()) return;
    const Tensor inside = entries.ge(0).logical_and(entries.lt(size));
    inside_ = inside_.defined() ? inside_.logical_and(inside) : inside;
  }

  Tensor zero_if_skipped(const Tensor& entries) const {
    return inside_.defined() ? entries.mul(inside_.to(at::kLong)) : entries;
  }

  void list_positions(const Tensor& table) {
    for (const Index& index : arrangement_.indices) {
      if (!index.is_mask()) {
        columns_.push_back(as_entries(index.tensor, a_.self.sym_size(index.dim)));
        continue;
      }
      const Tensor found = true_entries(index.tensor.to(a_.self.device()));
      for (int64_t i = 0; i < found.sym_size(1); ++i) columns_.push_back(found.select(1, i));
    }
    columns_ = at::broadcast_tensors(columns_);
    positions_ = columns_[0].sym_sizes().vec();
    for (size_t k = 0; k < columns_.size(); ++k) {
      columns_[k] = flattened(columns_[k]);
      note_bounds(columns_[k], table.sym_size(k));
    }
  }

  Tensor flattened(const Tensor& tensor) const {
    return positions_.empty() ? tensor.unsqueeze(0) : tensor.flatten(0, positions_.size() - 1);
  }

  // An operand with one row for each position.
  Tensor as_rows(const Tensor& operand, at::ScalarType dtype) const {
    std::vector<SymInt> shape;
    for (const int64_t dim : arrangement_.place_dims) shape.push_back(a_.self.sym_size(dim));
    const int64_t first = arrangement_.position_dim, rank = positions_.size();
    shape.insert(shape.begin() + first, positions_.begin(), positions_.end());
    c10::DimVector order(shape.size());
    std::iota(order.begin(), order.end(), 0);
    std::rotate(order.begin(), order.begin() + first, order.begin() + first + rank);
    // A masked fill's one value may have any rank.
    const Tensor own = operand.dim() > std::ssize(shape) ? operand.reshape({}) : operand;
    return flattened(own.to(a_.self.device()).to(dtype).expand_symint(shape).permute(order));
  }

  // The way back from as_rows(values), which sums what that repeats.
  Tensor for_values(const Tensor& rows) const {
    std::vector<SymInt> shape = positions_;
    shape.insert(shape.end(), rows.sym_sizes().begin() + 1, rows.sym_sizes().end());
    const int64_t first = arrangement_.position_dim, rank = positions_.size();
    c10::DimVector order(shape.size()), repeated;
    std::iota(order.begin(), order.end(), 0);
    std::rotate(order.begin(), order.begin() + rank, order.begin() + rank + first);
    const c10::SymIntArrayRef own = a_.values.sym_sizes();
    for (int64_t dim = 0; dim < std::ssize(shape); ++dim) {
      const int64_t own_dim = dim + std::ssize(own) - std::ssize(shape);
      const bool is_broadcast = own_dim < 0 || same<SymInt>(own[own_dim], 1);
      if (is_broadcast && !same<SymInt>(shape[order[dim]], 1)) repeated.push_back(dim);
    }
    const Tensor selection = rows.reshape_symint(shape).permute(order);
    if (repeated.empty()) return selection.reshape_symint(own);
    return selection.sum(repeated, /*keepdim=*/false, rows.scalar_type()).reshape_symint(own);
  }

  Tensor values(at::ScalarType dtype) {
    Tensor values = a_.values.to(a_.self.device()).to(a_.self.scalar_type()).to(dtype);
    if (const Tensor* index = a_.options.values_index) {
      const int64_t dim = arrangement_.position_dim;
      const Tensor entries = as_entries(*index, values.sym_size(dim)).expand_symint(positions_);
      note_bounds(entries, values.sym_size(dim));
      values = values.movedim(dim, 0).index(Indices{zero_if_skipped(entries)}).movedim(0, dim);
    }
    const Tensor rows = as_rows(values, dtype);
    if (!a_.options.values_scale) return rows;
    const Tensor scale = as_rows(*a_.options.values_scale, dtype);
    if (dtype == at::kBool) return rows.logical_and(scale);
    if (!rows.is_floating_point() || rows.element_size() > 1) return rows.mul(scale);
    return rows.to(at::kFloat).mul(scale.to(at::kFloat)).to(dtype);
  }

  // Equal for the positions of one place.
  Tensor keys(const Tensor& table) const {
    const Tensor keys = place_numbers(columns_, table.sym_sizes(), Outside::Wrap);
    return inside_.defined() ? at::where(inside_, keys, at::full_like(keys, -1)) : keys;
  }

  // Which positions are the last to select their place.
  Tensor last_writers(const Tensor& table) const {
    const Tensor places = keys(table);
    if (!places.device().is_privateuseone()) return last_of_equals(places).eq(numbers_like(places));
    const SymInt count = c10::multiply_integers(table.sym_sizes().slice(0, columns_.size()));
    const Tensor order = stable_order(places, count.expect_int()), sorted = rows_at(places, order);
    const Tensor last = sorted.ne(at::constant_pad_nd(sorted.slice(0, 1), {0, 1}, -2));
    return last.scatter(0, order, last);
  }

  // The entry of the first position that is not skipped, or else the number of positions.
  Tensor first_inside(const Tensor& entries) const {
    const Tensor first = inside_.to(at::kLong).cumsum(0).eq(0).to(at::kLong).sum({0}, true);
    return rows_at(at::cat({entries, first}), first);
  }

  void move_skipped() {
    const Tensor numbers = numbers_like(inside_);
    const Tensor substitutes = at::where(inside_, numbers, first_inside(numbers));
    for (Tensor& column : columns_) {
      column = rows_at(at::cat({column, column.new_zeros({1})}), substitutes);
    }
  }

  // This needs no sort. A skipped position adds -0, which changes nothing.
  PlainPut sum_of(const Tensor& rows) {
    if (!inside_.defined()) return {indices(), rows, true};
    move_skipped();
    return {indices(), at::where(as_column(inside_, rows), rows, rows.new_zeros({}).neg()), true};
  }

  const Arguments& a_;
  const core::Update& update_;
  const Arrangement& arrangement_;
  // input's dimensions, with the indexed ones first.
  c10::DimVector order_;
  std::vector<SymInt> positions_;
  std::vector<Tensor> columns_;
  // Defined if positions may be skipped.
  Tensor inside_;
};

Tensor decomposed(c10::DispatchKeySet /*keys*/, const Arguments& a) {
  TORCH_CHECK_INDEX(!may_mean_masks(a),
                    "a uint8 index may have the shape of a mask, and an exported program cannot "
                    "check which is meant; expected .bool() for a mask, or .long() for positions");
  const Selection<SymInt> selection = check_call<SymInt>(a, count_unknown);
  Decomposition call(a, selection);
  if (call.has_nothing_to_write()) return a.self.clone();
  const at::ScalarType dtype = a.self.scalar_type();
  const Tensor table = call.as_table(a.self.to(signed_dtype(dtype)));
  const Tensor result = exported(table, call.put_into(table, add_by_scatter));
  // The copy has input's strides, which the rest of a graph expects.
  return at::copy(a.self, call.for_input(result).to(dtype));
}

}  // namespace

Tensor decomposed_backward(const Tensor& grad, const Indices& indices,
                           c10::SymIntArrayRef values_shape, bool accumulate, bool skip,
                           bool unique) {
  const Tensor zeros = grad.new_zeros_symint(values_shape);
  const Arguments a{
      grad, indices, zeros, {update_from_flags(accumulate, /*strict=*/false, skip, unique)}};
  const Selection<SymInt> selection = check_call<SymInt>(a, count_unknown);
  Decomposition call(a, selection);
  if (call.has_nothing_to_write()) return zeros;
  return call.gradient_from(call.as_table(grad)).contiguous();
}

at::ScalarType signed_dtype(at::ScalarType dtype) {
  switch (dtype) {
    case at::kUInt16: return at::kShort;
    case at::kUInt32: return at::kInt;
    case at::kUInt64: return at::kLong;
    default: return dtype;
  }
}

void decomposed_(const Arguments& a, const Arrangement& arrangement) {
  Decomposition call(a, arrangement);
  if (call.has_nothing_to_write()) return;
  const at::ScalarType dtype = signed_dtype(a.self.scalar_type());
  const Tensor table = call.as_table(dtype == a.self.scalar_type() ? a.self : a.self.view(dtype));
  const PlainPut put = call.put_into(table, add_by_put);
  const auto apart = [&](const Tensor& operand) {
    return operand.is_alias_of(table) ? operand.clone() : operand;
  };
  Indices indices;
  for (size_t k = 0; k < put.indices.size(); ++k)
    indices.push_back(apart(index_at(put.indices, k)));
  table.index_put_(indices, apart(put.rows), put.accumulate);
}

TORCH_LIBRARY_IMPL(pypto, CompositeImplicitAutograd, m) {
  m.impl("_decomposed", &as_update<decomposed>);
  m.impl("_decomposed_put_backward", &decomposed_backward);
}

}  // namespace pypto
