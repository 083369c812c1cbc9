// The segments that a generated loop walks, as one tensor of int32. See Note [Segments].
//
//   starts  for each place, and one more: where its segment starts
//   order   the positions, sorted by place
//   others  the entries of each other index, in that order, and counted from the start
//
// kListPadding zeros follow each of the lists after the first. For a table that is `sparse`ly
// selected, the starts are those of the selected places alone, and then of empty segments until
// there are as many as positions.
#include <ATen/ops/from_blob.h>
#include <torch/library.h>

#include <numeric>

#include "check/bounds.h"
#include "core/plan/shares.h"
#include "cpu/index_put.h"
#include "cpu/machine.h"
#include "cpu/memory.h"
#include "dtypes.h"
#include "segments/kept.h"

namespace pypto {
namespace {

// What each number in `rules` means. An entry that is skipped selects one more place, after the
// rest.
core::Outside outside_of(int64_t rule) {
  using enum core::Outside;
  return rule == 0 ? Refuse : rule == 1 ? Wrap : Skip;
}

template <class Int>
Int places_of(const Int& size, int64_t rule) {
  return size + int64_t{outside_of(rule) == core::Outside::Skip};
}

// Its entries in int32, and counted from the start.
Tensor checked_copy_of(const Tensor& index, int64_t size, core::Outside outside) {
  const core::Machine here = cpu::machine();
  const core::Entries entries{.data = static_cast<const char*>(index.const_data_ptr()),
                              .step = index.stride(0) * index.element_size(),
                              .type = number_of(index.scalar_type()),
                              .size = size,
                              .stride = 1,
                              .outside = outside};
  const auto listed = core::make_segments(
      core::unsorted(entries, std::nullopt, index.size(0), here.kernels), /*sorts=*/false, here);
  if (!listed) {
    check_bounds(
        size, check_indices<int64_t>(size, Indices{index}, {.outside = outside}, cpu::count_mask),
        /*strict=*/false);
    raise_changed_index();
  }
  auto* const places = reinterpret_cast<int32_t*>(listed->places.get());
  if (outside == core::Outside::Skip) {
    std::replace(places, places + index.size(0), int32_t{core::kNowhere}, int32_t(size));
  }
  return at::from_blob(places, index.sizes(), [owner = listed->places](void*) {}, at::kInt);
}

template <class Int>
Int length_of(const Int& segments, const Int& positions, int64_t indices) {
  return segments + 1 + (positions + core::kListPadding) * indices;
}

void write_starts(const core::Segments& sorted, int64_t segments, bool sparse, int32_t* starts) {
  std::fill_n(starts, segments + 1, 0);
  for (int32_t i = 0, number = -1; i < sorted.count; ++i) {
    number =
        sparse ? number + (i == 0 || sorted.places[i] != sorted.places[i - 1]) : sorted.places[i];
    starts[number + 1] = i + 1;
  }
  std::partial_sum(starts, starts + segments + 1, starts,
                   [](int32_t before, int32_t own) { return std::max(before, own); });
}

Tensor list(const core::Segments& sorted, at::TensorList copies, int64_t places, bool sparse) {
  const int64_t positions = copies[0].numel();
  const int64_t count = sparse ? positions : places;
  const Tensor result = cpu::new_result(length_of(count, positions, copies.size()), at::kInt);
  int32_t* const starts = result.mutable_data_ptr<int32_t>();
  const core::Machine here = cpu::machine();
  const int64_t threads = core::threads_for(positions, sizeof(int32_t), here.target);
  write_starts(sorted, count, sparse, starts);
  for (size_t k = 0; k < copies.size(); ++k) {
    int32_t* const to = starts + length_of(count, positions, k);
    const int32_t* const from = copies[k].const_data_ptr<int32_t>();
    std::fill_n(to + positions, core::kListPadding, 0);
    here.runtime.parallel(threads, [&](int64_t thread) {
      const core::Range share = core::even_part(positions, threads, thread);
      for (int64_t i = share.begin; i < share.end; ++i) {
        to[i] = k == 0 ? sorted.position(i) : from[sorted.position(i)];
      }
    });
  }
  return result;
}

Tensor segments(at::TensorList indices, c10::SymIntArrayRef sizes, c10::IntArrayRef rules,
                bool keeps, bool sparse) {
  TORCH_CHECK(!indices.empty() && indices.size() == sizes.size() && sizes.size() == rules.size(),
              "expected a size and a rule for each index, and at least one");
  const int64_t positions = indices[0].numel();
  std::vector<Tensor> copies;
  for (size_t k = 0; k < indices.size(); ++k) {
    const Tensor& index = indices[k];
    const int64_t size = sizes[k].expect_int();
    check_storage(index, "an index");
    TORCH_CHECK(index.is_cpu() && index.dim() == 1 && index.size(0) == positions &&
                    c10::isIntegralType(index.scalar_type(), /*includeBool=*/false),
                "expected vectors of integers, of one length and on the CPU");
    TORCH_CHECK(size >= 0 && std::max(size, positions) < core::kMaxListed, "an index has ",
                positions, " entries for ", size,
                " rows, which has outgrown the loop that was compiled for it; expected fewer than "
                "2^31 - 1. Compile it again for these sizes");
    copies.push_back(checked_copy_of(index, size, outside_of(rules[k])));
  }
  const int64_t places = places_of(sizes[0].expect_int(), rules[0]);
  const auto listed = [&](KeptSort& sort) {
    return list(sort.segments(/*gathers=*/false).view(), copies, places, sparse);
  };
  if (!keeps) {
    KeptSort sort(copies[0], places, Tensor(), 0, /*skips=*/false);
    return listed(sort);
  }
  const auto sort = KeptSort::recent(copies[0], places);
  const Tensor kept =
      sort->lists(at::TensorList(copies).slice(1), sparse, [&] { return listed(*sort); });
  // Inductor uses the memory of a result again.
  return cpu::new_result(kept.sizes(), at::kInt).copy_(kept);
}

Tensor describe_segments(at::TensorList indices, c10::SymIntArrayRef sizes, c10::IntArrayRef rules,
                         bool /*keeps*/, bool sparse) {
  const Tensor& first = indices.at(0);
  const c10::SymInt count = sparse ? first.sym_size(0) : places_of(sizes.at(0), rules.at(0));
  return first.new_empty_symint(length_of(count, first.sym_size(0), indices.size()), at::kInt);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(pypto, m) {
  // Packages from AOTInductor name this schema's arguments, so the rules are called `wraps`.
  m.def(
      "_segments(Tensor[] indices, SymInt[] sizes, int[] wraps, bool keeps, bool sparse=False) -> "
      "Tensor");
  m.impl("_segments", torch::dispatch(c10::DispatchKey::CPU, &segments));
  m.impl("_segments", torch::dispatch(c10::DispatchKey::Meta, &describe_segments));
}

}  // namespace pypto
