#include "autograd/flat.h"

#include <ATen/ExpandUtils.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/zeros.h>

#include "check/sizes.h"
#include "composite/gather.h"
#include "cpu/index_put.h"
#include "lower/operands.h"

namespace pypto::autograd {
namespace {

using c10::SymInt;
using Shape = std::vector<SymInt>;

SymInt product_of(c10::SymIntArrayRef sizes) {
  SymInt product = 1;
  for (const SymInt& size : sizes) product *= size;
  return product;
}

// The shape with `first` in the place of its first `count` sizes.
Shape led_by(c10::SymIntArrayRef first, c10::SymIntArrayRef shape, int64_t count) {
  Shape result = first.vec();
  result.insert(result.end(), shape.begin() + count, shape.end());
  return result;
}

// A view that changes nothing still takes a microsecond, and a small call would make dozens.
bool has_shape(const Tensor& tensor, c10::SymIntArrayRef shape) {
  return std::ranges::equal(tensor.sym_sizes(), shape, [](const SymInt& a, const SymInt& b) {
    return !a.is_symbolic() && !b.is_symbolic() && a == b;
  });
}

Tensor reshaped(const Tensor& tensor, c10::SymIntArrayRef shape) {
  return has_shape(tensor, shape) ? tensor : tensor.reshape_symint(shape);
}

Tensor permuted(const Tensor& tensor, c10::IntArrayRef order) {
  return std::ranges::is_sorted(order) ? tensor : tensor.permute(order);
}

Tensor with_dims_moved(const Tensor& tensor, c10::IntArrayRef from, c10::IntArrayRef to) {
  return from == to ? tensor : tensor.movedim(from, to);
}

// Joins the first `count` dimensions into one. There may be none.
Tensor joined(const Tensor& tensor, int64_t count) {
  const c10::SymIntArrayRef sizes = tensor.sym_sizes();
  return reshaped(tensor, led_by(product_of(sizes.slice(0, count)), sizes, count));
}

// The narrowest index that numbers a table's rows.
at::ScalarType row_dtype(const Tensor& table) {
  const std::optional<int64_t> rows = table.sym_size(0).maybe_as_int();
  return rows && *rows <= std::numeric_limits<int32_t>::max() ? at::kInt : at::kLong;
}

c10::DimVector run_of(int64_t first, int64_t count) {
  c10::DimVector dims(count);
  std::iota(dims.begin(), dims.end(), first);
  return dims;
}

// The call's selection, or nothing if our kernel cannot read its indices.
std::optional<Selection<int64_t>> checked_for_kernel(const Arguments& a) {
  const auto has_data = [](const Tensor* tensor) { return !tensor || has_data_on_cpu(*tensor); };
  bool readable = has_data(&a.self) && has_data(&a.values) && has_data(a.options.values_index) &&
                  has_data(a.options.values_scale);
  for (size_t i = 0; i < a.indices.size(); ++i) readable &= is_ordinary(index_at(a.indices, i));
  if (!readable) return std::nullopt;
  return check_call<int64_t>(a, cpu::count_mask);
}

}  // namespace

Places Places::part(const SymInt& begin, const SymInt& end) const {
  return {.index = index.slice_symint(0, begin, end), .outside = outside, .unique = unique};
}

Tensor Places::read(const Tensor& table) const { return gather(table, index, outside); }

Tensor Places::put(core::Combine combine, const Tensor& table, const Tensor& values,
                   Options options) const {
  options.update = {.combine = combine, .outside = outside, .unique = unique};
  const Indices indices{index};
  const Arguments call{table, indices, values, options};
  const auto free = [](const Tensor* tensor) { return !tensor || is_untracked(*tensor); };
  if (!(free(&table) && free(&index) && free(&values) && free(options.values_index) &&
        free(options.values_scale) && table.is_non_overlapping_and_dense())) {
    return index_put(call);
  }
  index_put_(call);
  return table;
}

Tensor Places::counts(const Tensor& table) const {
  Shape shape(table.dim(), 1);
  shape[0] = table.sym_size(0);
  const auto options = table.options().dtype(at::kLong);
  return put(core::Combine::Sum, at::zeros_symint(shape, options), at::ones({}, options));
}

FlatCall::FlatCall(const Arguments& a)
    : arguments_(a),
      for_kernel_(checked_for_kernel(a)),
      selection_(for_kernel_ ? Selection<SymInt>(*for_kernel_)
                             : check_call<SymInt>(a, count_on_device)) {
  for (const Index& index : selection_.indices) order_.append(run_of(index.dim, index.dims()));
  order_.append(selection_.place_dims);
  values = as_values(a.values);
  if (selection_.factors.defined()) scale = as_scale(selection_.factors);
}

core::SegmentLists FlatCall::segments() const { return cpu::sort_places(arguments_, *for_kernel_); }

void FlatCall::find_places() {
  const core::Update& update = selection_.update;
  const Tensor& self = arguments_.self;
  const auto listed = [&](const Tensor& entries) {
    const c10::SymIntArrayRef shape = selection_.position_shape();
    const Tensor here = entries.to(self.device());
    return joined(has_shape(here, shape) ? here : here.expand_symint(shape), shape.size());
  };
  Tensor taken = selection_.values_index;
  if (!taken.defined()) {
    const Tensor moved = positions_first(arguments_.values);
    taken = reshaped(at::arange(values.sym_size(0), self.options().dtype(row_dtype(values))),
                     moved.sym_sizes().slice(0, selection_.position_rank));
  }
  const Index& first = selection_.indices.front();
  const bool overwritten = update.overwrites() && !update.unique;
  // A derivative must not take a uint8 index for a mask, nor wait for a device to check a uint64
  // one.
  const auto is_checked = [&](const Tensor& index) {
    return !self.is_cpu() && index.scalar_type() == at::kUInt64;
  };
  // Prepared indices skip the same positions.
  const bool skips_apart =
      update.skips() &&
      !(for_kernel_ && update.gather && KeptSort::find(self, arguments_.values, *for_kernel_));
  const bool as_they_are = selection_.indices.size() == 1 && !first.is_mask() && !skips_apart &&
                           !overwritten && taken.scalar_type() != at::kByte && !is_checked(taken) &&
                           !is_checked(first.tensor);
  if (as_they_are) {
    places = {.index = listed(first.tensor), .outside = update.outside, .unique = update.unique};
    rows = {.index = listed(taken), .outside = update.outside};
    return;
  }

  has_own_lists = true;
  if (for_kernel_) return list_with_kernel(taken);

  taken = listed(inside_or_nowhere(taken, values.sym_size(0), update.outside));
  std::vector<Tensor> columns;
  Shape sizes;
  for (const Index& index : selection_.indices) {
    sizes.push_back(product_of(self.sym_sizes().slice(index.dim, index.dims())));
    columns.push_back(
        listed(index.is_mask() ? index.tensor.reshape(-1).nonzero().squeeze(1) : index.tensor));
  }
  const Tensor numbers = place_numbers(columns, sizes, update.outside);
  Tensor lost = taken.lt(0).logical_or(numbers.lt(0));
  if (overwritten) {
    const Tensor everywhere = at::ones({}, lost.options()).expand_symint(product_of(sizes));
    lost = index_put_backward(everywhere, Indices{numbers.masked_fill(lost, -1)}, lost.sym_sizes(),
                              {.outside = core::Outside::Skip})
               .logical_not();
  }
  places = {.index = numbers.masked_fill(lost, -1),
            .outside = core::Outside::Skip,
            .unique = update.unique};
  rows = {.index = taken.masked_fill(lost, -1), .outside = core::Outside::Skip};
}

void FlatCall::list_with_kernel(const Tensor& taken) {
  const Selection<int64_t>& selection = *for_kernel_;
  const auto [numbers, left_out] = cpu::list_places(arguments_, selection);
  Tensor own = numbers.new_empty(selection.position_shape(), row_dtype(values)).copy_(taken);
  own = own.view(-1);
  // An entry that is still outside is at a position that is left out.
  if (selection.update.gather && values.size(0) > 0) own.remainder_(values.size(0));
  if (left_out > 0) own.masked_fill_(numbers.lt(0), -1);
  const core::Update& update = selection.update;
  places = {.index = numbers, .outside = core::Outside::Skip, .unique = update.unique};
  rows = {.index = own, .outside = core::Outside::Skip};
}

Tensor FlatCall::as_table(const Tensor& like_input) const {
  return joined(permuted(like_input, order_), order_.size() - selection_.place_dims.size());
}

Tensor FlatCall::for_input(const Tensor& table) const {
  return with_dims_moved(reshaped(table, permuted(arguments_.self, order_).sym_sizes()),
                         run_of(0, order_.size()), order_);
}

Tensor FlatCall::positions_first(const Tensor& operand) const {
  const Shape ones(selection_.shape.size() - operand.dim(), 1);
  const int64_t rank = selection_.position_rank;
  const Tensor here = operand.to(arguments_.self.device());
  return with_dims_moved(reshaped(here, led_by(ones, operand.sym_sizes(), 0)),
                         run_of(selection_.position_dim, rank), run_of(0, rank));
}

bool FlatCall::is_shared(const Tensor& moved) const {
  return same<SymInt>(product_of(moved.sym_sizes().slice(0, selection_.position_rank)), 1);
}

Tensor FlatCall::as_values(const Tensor& like_values) const {
  return joined(positions_first(like_values), selection_.position_rank);
}

Tensor FlatCall::as_scale(const Tensor& like_scale) const {
  const int64_t rank = selection_.position_rank;
  const Tensor moved = positions_first(like_scale);
  if (is_shared(moved)) return joined(moved, rank);
  return joined(moved.expand_symint(led_by(selection_.position_shape(), moved.sym_sizes(), rank)),
                rank);
}

Tensor FlatCall::restored(const Tensor& gradient, const Tensor& operand, bool expanded) const {
  const int64_t rank = selection_.position_rank;
  const Tensor moved = positions_first(operand);
  const Shape shape = led_by(selection_.position_shape(), moved.sym_sizes(), rank);
  const Tensor own = expanded && !is_shared(moved)
                         ? at::sum_to(reshaped(gradient, shape), moved.sym_sizes())
                         : reshaped(gradient, moved.sym_sizes());
  return reshaped(with_dims_moved(own, run_of(0, rank), run_of(selection_.position_dim, rank)),
                  operand.sym_sizes());
}

Tensor FlatCall::for_values(const Tensor& gradient) const {
  return restored(gradient, arguments_.values, /*expanded=*/false);
}

Tensor FlatCall::for_scale(const Tensor& gradient) const {
  return restored(gradient, selection_.factors, /*expanded=*/true);
}

}  // namespace pypto::autograd
