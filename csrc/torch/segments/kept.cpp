#include "segments/kept.h"

#include <torch/library.h>

#include <deque>
#include <shared_mutex>
#include <unordered_map>

#include "check/bounds.h"
#include "cpu/machine.h"
#include "cpu/memory.h"
#include "dtypes.h"
#include "lower/operands.h"
#include "npu/index_put.h"
#include "tracking.h"

namespace pypto {
namespace {

constexpr size_t kMostRecent = 8;
// With one other index a position takes 24 bytes, so this is about 1 GiB.
constexpr int64_t kMostRecentPositions = 45'000'000;

// It is never destroyed, since a tensor may die after it.
struct Remembered {
  std::shared_mutex mutex;
  // Prepared indices, by the address of their storage.
  std::unordered_map<intptr_t, std::shared_ptr<KeptSort>> by_storage;
  std::atomic<size_t> count = 0;
  // The sorts that are kept for generated loops, with the latest first.
  std::deque<std::shared_ptr<KeptSort>> recent;
};
Remembered& remembered = *new Remembered;

intptr_t key_of(const Tensor& index) { return unstable::address_of_storage(index); }

bool have_same_bytes(const Tensor& one, const Tensor& other) {
  return one.nbytes() == other.nbytes() &&
         (one.nbytes() == 0 ||
          std::memcmp(one.const_data_ptr(), other.const_data_ptr(), one.nbytes()) == 0);
}

bool is_a_list(const Tensor& index, int64_t positions) {
  return c10::isIntegralType(index.scalar_type(), /*includeBool=*/false) && index.is_contiguous() &&
         !index.is_neg() && index.storage_offset() == 0 && index.numel() == positions;
}

// Its entries count from the start, and are -1 in both indices where a position is skipped. The
// result is for `forget`.
int64_t remember(const Tensor& index, int64_t size, const MaybeTensor& given, int64_t row_count,
                 bool skips, bool sorts_now) {
  const Tensor rows = given.value_or(Tensor());
  for (const Tensor& each : {index, rows.defined() ? rows : index}) {
    TORCH_CHECK(each.scalar_type() == at::kLong && is_a_list(each, index.numel()) &&
                    each.device() == index.device(),
                "expected contiguous int64 indices of one length, on one device");
    check_storage(each, "an index");
  }
  TORCH_CHECK(size >= 0 && row_count >= 0, "expected sizes that are not negative");
  const bool has_kernel = has_data_on_cpu(index) || npu::target_of(index);
  if (!has_kernel || std::max({index.numel(), size, row_count}) > core::kMaxListed) return 0;
  const auto prepared = std::make_shared<KeptSort>(index, size, rows, row_count, skips);
  if (sorts_now) index.is_cpu() ? void(prepared->segments(rows.defined())) : void(prepared->runs());
  const std::unique_lock lock(remembered.mutex);
  remembered.by_storage[key_of(index)] = prepared;
  remembered.count = remembered.by_storage.size();
  return key_of(index);
}

// With no key, all the recent ones.
void forget(std::optional<int64_t> key) {
  // It is freed after the lock, since that may run Python.
  decltype(remembered.by_storage)::node_type node;
  const std::unique_lock lock(remembered.mutex);
  if (!key) return remembered.recent.clear();
  node = remembered.by_storage.extract(*key);
  remembered.count = remembered.by_storage.size();
}

// Raises the operator's own IndexError.
void check_entries(const Indices& indices, c10::IntArrayRef sizes) {
  check_bounds(sizes, check_indices<int64_t>(sizes, indices, {}, count_on_device), false);
}

}  // namespace

KeptSort::KeptSort(const Tensor& index, int64_t size, const Tensor& rows, int64_t row_count,
                   bool skips)
    : index_(index.getIntrusivePtr()),
      rows_(rows.getIntrusivePtr()),
      positions_(index.numel()),
      size_(size),
      row_count_(row_count),
      skips_(skips) {}

bool KeptSort::is_whole(const Tensor& given, const Weak& own) const {
  const Tensor kept(own.lock());
  return kept.defined() && key_of(kept) == key_of(given) &&
         kept.scalar_type() == given.scalar_type() && is_a_list(given, positions_);
}

Tensor KeptSort::entries(const Weak& own) const {
  const Tensor kept(own.lock());
  if (!kept.defined()) return kept;
  TORCH_CHECK(is_a_list(kept, positions_), "prepared indices have been changed");
  check_storage(kept, "a prepared index");
  return kept;
}

std::shared_ptr<KeptSort> KeptSort::find(const Tensor& input, const Tensor& values,
                                         const Selection<int64_t>& selection) {
  if (remembered.count == 0 || selection.indices.size() != 1) return nullptr;
  const Index& index = selection.indices.front();
  std::shared_ptr<KeptSort> found;
  {
    const std::shared_lock lock(remembered.mutex);
    const auto entry = remembered.by_storage.find(key_of(index.tensor));
    if (entry == remembered.by_storage.end()) return nullptr;
    found = entry->second;
  }
  const core::Update& update = selection.update;
  const bool same_rows =
      !update.gather || (found->is_whole(selection.values_index, found->rows_) &&
                         values.size(selection.position_dim) == found->row_count_);
  const bool suits = same_rows && found->is_whole(index.tensor, found->index_) &&
                     index.tensor.device() == input.device() &&
                     input.size(index.dim) == found->size_ && (update.skips() || !found->skips_);
  return suits && !update.reads ? found : nullptr;
}

std::shared_ptr<KeptSort> KeptSort::recent(const Tensor& copy, int64_t size) {
  const std::unique_lock lock(remembered.mutex);
  auto& all = remembered.recent;
  const auto found = std::ranges::find_if(all, [&](const auto& each) {
    return each->size_ == size && have_same_bytes(each->owned_, copy);
  });
  if (found != all.end()) {
    std::rotate(all.begin(), found, found + 1);
  } else {
    all.push_front(std::make_shared<KeptSort>(copy, size, Tensor(), 0, /*skips=*/false));
    all.front()->owned_ = copy;
  }
  const std::shared_ptr<KeptSort> latest = all.front();
  int64_t positions = 0;
  size_t count = 0;
  for (const auto& each : all) {
    count += count < kMostRecent && (positions += each->positions_) <= kMostRecentPositions;
  }
  all.erase(all.begin() + count, all.end());
  return latest;
}

Tensor KeptSort::lists(at::TensorList others, bool sparse, c10::function_ref<Tensor()> make) {
  std::unique_lock lock(mutex_);
  if (lists_.made.defined() && lists_.sparse == sparse &&
      std::ranges::equal(lists_.others, others, have_same_bytes)) {
    return lists_.made;
  }
  lock.unlock();
  const Tensor made = make();
  lock.lock();
  lists_ = {others.vec(), sparse, made};
  return made;
}

core::SegmentLists KeptSort::segments(bool gathers) {
  const Tensor index = entries(index_), rows = entries(rows_);
  const std::lock_guard lock(mutex_);
  if (!segments_) {
    const auto read = [&](const Tensor& list, int64_t size) {
      return core::Entries{.data = cpu::memory_of(list, /*written=*/false),
                           .step = list.element_size(),
                           .type = number_of(list.scalar_type()),
                           .size = size,
                           .stride = 1,
                           .outside = skips_ ? core::Outside::Skip : core::Outside::Refuse};
    };
    const core::Machine here = cpu::machine();
    const auto gathered = rows.defined() ? std::optional(read(rows, row_count_)) : std::nullopt;
    core::Unsorted given = core::unsorted(read(index, size_), gathered, positions_, here.kernels);
    given.must_rise = true;
    segments_ = core::make_segments(given, /*sorts=*/true, here);
    TORCH_CHECK_INDEX(segments_, "prepared indices have been changed, and are out of bounds");
  }
  core::SegmentLists lists = *segments_;
  if (!gathers) lists.rows = nullptr;
  return lists;
}

const KeptSort::Runs& KeptSort::runs() {
  {
    const std::lock_guard lock(mutex_);
    if (runs_) return *runs_;
  }
  // The device's operators may run Python, and so are called without the lock.
  const Tensor places = inside_or_nowhere(entries(index_).view(-1), size_, core::Outside::Skip);
  const Tensor rows = entries(rows_), keys = places.add(npu::kFirstKey).to(at::kInt);
  const auto [sorted, order] = keys.view(at::kFloat).sort(/*stable=*/std::optional(true));
  const Runs made{.keys = sorted.view(at::kInt),
                  .order = order,
                  .rows = rows.defined() ? rows.clamp(0, row_count_ - 1) : rows};
  const std::lock_guard lock(mutex_);
  if (!runs_) runs_ = made;
  return *runs_;
}

TORCH_LIBRARY_FRAGMENT(pypto, m) {
  m.def(
      "_remember(Tensor index, int size, Tensor? values_index, int values_size, bool skips, "
      "bool sorts_now) -> int",
      remember);
  m.def("_forget(int? key=None) -> ()", forget);
  m.def("_check_entries(Tensor?[] indices, int[] sizes) -> ()", check_entries);
}

}  // namespace pypto
