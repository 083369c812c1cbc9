// The segments that a generated loop walks, as one tensor of int32. See Note [Segments].
//
//   starts  for each place, and one more: where its segment starts
//   order   the positions, sorted by place
//   others  the entries of each other index, in that order, and counted from the start
//
// kListPadding zeros follow each of the lists after the first.
//
// A graph's edges are often the same from layer to layer and from step to step, so the last few
// results are kept. One is used again only if every entry equals those that it was made from: a
// tensor's version misses writes through NumPy.
#include <torch/library.h>

#include <deque>
#include <mutex>
#include <numeric>

#include "check/bounds.h"
#include "core/plan/shares.h"
#include "core/segments/sort.h"
#include "cpu/index_put.h"
#include "cpu/machine.h"
#include "cpu/memory.h"
#include "dtypes.h"

namespace pypto {
namespace {

constexpr size_t kMostKept = 8;
constexpr size_t kMostKeptBytes = 1024 * core::kMiB;

struct Sorted {
  int64_t places;
  int64_t positions;
  // Each index in its own order.
  std::vector<core::Runtime::Buffer> lists;
  Tensor segments = {};

  size_t bytes() const { return segments.nbytes() + lists.size() * positions * sizeof(int32_t); }

  bool is_of(const Sorted& other) const {
    const auto same = [&](const auto& one, const auto& another) {
      return std::memcmp(one.get(), another.get(), positions * sizeof(int32_t)) == 0;
    };
    return places == other.places && positions == other.positions &&
           std::ranges::equal(lists, other.lists, same);
  }
};

// The latest first. It is never destroyed, since PyTorch's allocator may go before it.
struct Kept {
  std::mutex mutex;
  std::deque<Sorted> results;
};
Kept& kept = *new Kept;

Tensor find(const Sorted& wanted) {
  const std::lock_guard lock(kept.mutex);
  const auto found =
      std::ranges::find_if(kept.results, [&](const Sorted& each) { return each.is_of(wanted); });
  if (found == kept.results.end()) return {};
  std::rotate(kept.results.begin(), found, found + 1);
  return kept.results.front().segments;
}

void keep(const Sorted& made) {
  const std::lock_guard lock(kept.mutex);
  kept.results.push_front(made);
  size_t count = 0, bytes = 0;
  for (const Sorted& each : kept.results) {
    count += count < kMostKept && (bytes += each.bytes()) <= kMostKeptBytes;
  }
  kept.results.erase(kept.results.begin() + count, kept.results.end());
}

void forget_segments() {
  const std::lock_guard lock(kept.mutex);
  kept.results.clear();
}

core::Unsorted reader(const void* data, int64_t stride, core::Number type, int64_t size,
                      core::Outside outside, int64_t positions) {
  return core::unsorted({.data = static_cast<const char*>(data),
                         .step = stride * size_of(type),
                         .type = type,
                         .size = size,
                         .stride = 1,
                         .outside = outside},
                        std::nullopt, positions, cpu::lone_machine().kernels);
}

core::Runtime::Buffer checked_list(const Tensor& index, int64_t size, bool wraps) {
  const core::Outside outside = wraps ? core::Outside::Wrap : core::Outside::Refuse;
  const auto listed =
      core::make_segments(reader(index.const_data_ptr(), index.stride(0),
                                 number_of(index.scalar_type()), size, outside, index.size(0)),
                          /*sorts=*/false, cpu::machine());
  if (listed) return listed->places;
  check_bounds(size,
               check_indices<int64_t>(size, Indices{index}, {.outside = outside}, cpu::count_mask),
               /*strict=*/false);
  raise_changed_index();
}

template <class Int>
Int length_of(const Int& places, const Int& positions, int64_t indices) {
  return places + 1 + (positions + core::kListPadding) * indices;
}

Tensor sort(const Sorted& given) {
  const core::Machine here = cpu::machine();
  const int64_t positions = given.positions, count = std::ssize(given.lists);
  core::Unsorted places = reader(given.lists[0].get(), 1, core::Number::Int32, given.places,
                                 core::Outside::Refuse, positions);
  places.must_rise = true;
  const core::SegmentLists lists = core::make_segments(places, /*sorts=*/true, here).value();
  const core::Segments sorted = lists.view();
  const Tensor result = cpu::new_result(length_of(given.places, positions, count), at::kInt);
  int32_t* const starts = result.mutable_data_ptr<int32_t>();
  std::fill_n(starts, given.places + 1, 0);
  for (int32_t i = 0; i < positions; ++i) starts[sorted.places[i] + 1] = i + 1;
  std::partial_sum(starts, starts + given.places + 1, starts,
                   [](int32_t before, int32_t own) { return std::max(before, own); });
  const int64_t threads = core::threads_for(positions, sizeof(int32_t), here.target);
  for (int64_t k = 0; k < count; ++k) {
    int32_t* const to = starts + length_of(given.places, positions, k);
    const auto* const from = reinterpret_cast<const int32_t*>(given.lists[k].get());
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

Tensor segments(at::TensorList indices, c10::SymIntArrayRef sizes, c10::IntArrayRef wraps,
                bool keeps) {
  TORCH_CHECK(!indices.empty() && indices.size() == sizes.size() && sizes.size() == wraps.size(),
              "expected a size and a rule for each index, and at least one");
  Sorted call{.places = sizes[0].expect_int(), .positions = indices[0].numel(), .lists = {}};
  for (size_t k = 0; k < indices.size(); ++k) {
    const Tensor& index = indices[k];
    const int64_t size = sizes[k].expect_int();
    check_storage(index, "an index");
    TORCH_CHECK(index.is_cpu() && index.dim() == 1 && index.size(0) == call.positions &&
                    c10::isIntegralType(index.scalar_type(), /*includeBool=*/false),
                "expected vectors of integers, of one length and on the CPU");
    TORCH_CHECK(size >= 0 && std::max(size, call.positions) <= core::kMaxListed, "an index has ",
                call.positions, " entries for ", size,
                " rows, which has outgrown the loop that was compiled for it; expected fewer than "
                "2^31. Compile it again for these sizes");
    call.lists.push_back(checked_list(index, size, wraps[k]));
  }
  if (!keeps) return sort(call);
  call.segments = find(call);
  if (!call.segments.defined()) {
    call.segments = sort(call);
    keep(call);
  }
  // Inductor uses the memory of a result again.
  return cpu::new_result(call.segments.sizes(), at::kInt).copy_(call.segments);
}

Tensor describe_segments(at::TensorList indices, c10::SymIntArrayRef sizes,
                         c10::IntArrayRef /*wraps*/, bool /*keeps*/) {
  const Tensor& first = indices.at(0);
  return first.new_empty_symint(length_of(sizes.at(0), first.sym_size(0), indices.size()),
                                at::kInt);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(pypto, m) {
  m.def("_segments(Tensor[] indices, SymInt[] sizes, int[] wraps, bool keeps) -> Tensor");
  m.impl("_segments", torch::dispatch(c10::DispatchKey::CPU, &segments));
  m.impl("_segments", torch::dispatch(c10::DispatchKey::Meta, &describe_segments));
  m.def("_forget_segments() -> ()", forget_segments);
}

}  // namespace pypto
