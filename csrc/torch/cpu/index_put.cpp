// The CPU key: from tensors to the core's operands.
#include "cpu/index_put.h"

#include "check/bounds.h"
#include "check/strict.h"
#include "core/cpu/call.h"
#include "core/cpu/masks.h"
#include "cpu/few_rows.h"
#include "cpu/machine.h"
#include "cpu/memory.h"
#include "dtypes.h"
#include "lower/operands.h"
#include "registration.h"
#include "strides.h"
#include "tracking.h"

namespace pypto::cpu {
namespace {

c10::SmallVector<core::IndexData, 4> index_data(const Tensor& self,
                                                const Selection<int64_t>& selection) {
  c10::SmallVector<core::IndexData, 4> result;
  for (const Index& index : selection.indices) {
    result.push_back({.data = index.tensor.const_data_ptr(),
                      .shape = strided(index.tensor),
                      .is_mask = index.is_mask(),
                      .count = index.count,
                      .input_strides = strided(self).strides.subspan(index.dim, index.dims())});
  }
  return result;
}

// All but the memory of input, values and the factors.
core::Operands operands_of(const Tensor& values, const Selection<int64_t>& selection,
                           std::span<const core::IndexData> indices) {
  core::Operands operands{
      .input = nullptr, .values = nullptr, .values_shape = strided(values), .indices = indices};
  if (const Tensor& index = selection.values_index; index.defined()) {
    operands.gather_data = index.const_data_ptr();
    operands.gather_shape = strided(index);
    operands.gather_type = number_of(index.scalar_type());
  }
  if (selection.factors.defined()) operands.factors_shape = strided(selection.factors);
  return operands;
}

std::optional<bool> without_a_plan(const Tensor& input, const Tensor& values,
                                   const Options& options, const Selection<int64_t>& selection) {
  if (selection.position_rank != 1 || !selection.adjacent) return std::nullopt;
  c10::SmallVector<IndexLine, 4> lines;
  for (const Index& index : selection.indices) {
    if (index.is_mask()) return std::nullopt;
    const Tensor& tensor = index.tensor;
    lines.push_back({.tensor = &tensor, .stride = tensor.numel() > 1 ? tensor.strides()[0] : 0});
  }
  return try_few_rows(input, selection.position_dim, lines, values, selection.shape, options);
}

// Gives `use` the call as it is on a table whose places are numbered in row-major order, and raises
// if that returns nothing. The call must select something.
template <class Use>
auto by_numbers(const Arguments& a, Selection<int64_t> selection, Use use) {
  c10::DimVector strides(a.self.dim());
  int64_t count = 1;
  const auto next = [&](int64_t dim) {
    strides[dim] = count;
    count = core::times(count, a.self.size(dim));
  };
  for (size_t k = selection.indices.size(); k-- > 0;) {
    Index& index = selection.indices[k];
    index.tensor = index.tensor.cpu().resolve_neg();
    for (int64_t i = index.dims(); i-- > 0;) next(index.dim + i);
  }
  for (const int64_t dim : selection.place_dims) next(dim);

  const core::Update update = selection.update;
  selection.update = {.outside = update.outside, .gather = update.gather, .reads = true};
  selection.factors.reset();
  if (update.gather) selection.values_index = selection.values_index.cpu().resolve_neg();
  const Tensor numbered = unstable::empty_strided_meta(a.self.sizes(), strides, at::kByte);
  const Tensor values =
      update.gather ? a.values : Tensor(unstable::empty_strided_meta({}, {}, at::kByte));
  const core::Machine here = machine();
  const Description description(numbered, values, {}, selection, here.target);
  const auto indices = index_data(numbered, selection);
  const core::Operands operands = operands_of(values, selection, {indices.data(), indices.size()});
  const auto result = use(core::CpuCall(description.problem, operands, here));
  selection.update = update;
  if (!result) raise_bad_index(a, selection);
  return *result;
}

void index_put_cpu_(c10::DispatchKeySet /*keys*/, const Arguments& a) { put_(a); }

}  // namespace

void put_(const Arguments& a) {
  Selection<int64_t> selection = check_call<int64_t>(a, count_mask, /*reads_bytes=*/true);
  check_strict_tile(a, selection);
  if (!run(a, selection)) raise_bad_index(a, selection);
}

int64_t count_mask(const Tensor& mask) {
  if (!mask.is_cpu()) return count_on_device(mask);
  return core::count_mask(
      {.data = static_cast<const uint8_t*>(mask.const_data_ptr()), .shape = strided(mask)},
      machine());
}

bool run_prepared(const Tensor& input, const Tensor& values, const Options& options,
                  const Selection<int64_t>& selection, c10::function_ref<void()> first) {
  const core::Machine here = machine();
  const Description description(input, values, options, selection, here.target);
  const auto indices = index_data(input, selection);
  core::Operands operands = operands_of(values, selection, {indices.data(), indices.size()});
  operands.input = memory_of(input, !selection.update.reads);
  operands.values = memory_of(values, selection.update.reads);
  operands.real = description.real;
  operands.imaginary = description.imaginary;
  if (selection.factors.defined()) operands.factors = memory_of(selection.factors, false);
  std::optional<core::SegmentLists> lists;
  if (description.prepared)
    lists = description.prepared->segments(selection.update.gather.has_value());
  const core::Segments segments = lists ? lists->view() : core::Segments{};
  if (lists) operands.segments = &segments;
  core::CpuCall call(description.problem, operands, here);
  if (first) {
    if (!call.check()) return false;
    first();
  }
  return call.run();
}

bool run(const Arguments& a, Selection<int64_t>& selection) {
  const std::optional<Tensor> copy = prepare_operands(a, selection);
  const Tensor& values = copy ? *copy : a.values;
  if (const auto inside = without_a_plan(a.self, values, a.options, selection)) return *inside;
  return run_prepared(a.self, values, a.options, selection);
}

Listing list_places(const Arguments& a, Selection<int64_t> selection) {
  int64_t count = 1;
  for (const int64_t size : along_indices(a.self.sizes(), selection))
    count = core::times(count, size);
  const auto type = count <= thresholds().max_int32_places ? at::kInt : at::kLong;
  const Tensor places = new_result(c10::multiply_integers(selection.position_shape()), type);
  if (a.self.numel() == 0 || places.numel() == 0) return {places.fill_(-1), places.numel()};
  const core::PlaceList list{
      .entries = places.mutable_data_ptr(),
      .type = number_of(type),
      .last_only = selection.update.overwrites() && !selection.update.unique};
  return {places, by_numbers(a, selection, [&](core::CpuCall call) { return call.list(list); })};
}

core::SegmentLists sort_places(const Arguments& a, const Selection<int64_t>& selection) {
  if (const auto prepared = KeptSort::find(a.self, a.values, selection)) {
    return prepared->segments(selection.update.gather.has_value());
  }
  return by_numbers(a, selection, [](core::CpuCall call) { return call.sort(); });
}

core::Problem look_at_indices(const Arguments& a, Selection<int64_t> selection,
                              const Description& description, const core::Machine& machine) {
  c10::SmallVector<Tensor*, 4> read;
  for (Index& index : selection.indices) read.push_back(&index.tensor);
  if (selection.values_index.defined()) read.push_back(&selection.values_index);
  for (Tensor* tensor : read) {
    if (!has_data_on_cpu(*tensor)) return description.problem;
    *tensor = tensor->resolve_neg();
  }
  const auto indices = index_data(a.self, selection);
  const core::Operands operands =
      operands_of(a.values, selection, {indices.data(), indices.size()});
  return core::CpuCall(description.problem, operands, machine).problem();
}

TORCH_LIBRARY_IMPL(pypto, CPU, m) { implement<index_put_cpu_>(m); }

// The kernels flip signs as they go. PyTorch's fallbacks would copy the whole of input.
TORCH_LIBRARY_FRAGMENT(pypto, m) {
  for (const char* name : {"index_put_", "index_update_"}) {
    for (const auto key : {c10::DispatchKey::Conjugate, c10::DispatchKey::Negative}) {
      m.impl(name, torch::dispatch(key, torch::CppFunction::makeFallthrough()));
    }
  }
}

}  // namespace pypto::cpu
