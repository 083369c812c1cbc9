#include "core/cpu/precise_sums.h"

#include <numeric>
#include <utility>

#include "core/cpu/lookup.h"
#include "core/cpu/pieces.h"

namespace pypto::core {
namespace {

// The row as it is moved from one layout to another.
Row between(Row row, int64_t to_step, bool negate_to, int64_t from_step, bool negate_from) {
  row.input_step = to_step;
  row.negate_input = negate_to;
  row.values_step = from_step;
  row.negate_values = negate_from;
  return row;
}

}  // namespace

PreciseSums::Entry& PreciseSums::find(int64_t place) {
  const uint64_t mask = table_.size() - 1;
  uint64_t at = uint64_t(place) * 0xD6E8FEB86659FD93 >> __builtin_clzll(mask);
  while (table_[at].place != place && table_[at].place != kNowhere) at = (at + 1) & mask;
  return table_[at];
}

void PreciseSums::grow() {
  table_.assign(std::max<size_t>(64, 2 * table_.size()), {kNowhere, 0});
  for (int64_t slot = 0; slot < std::ssize(place_of_slot_); ++slot) {
    find(place_of_slot_[slot]) = {place_of_slot_[slot], slot};
  }
}

int64_t PreciseSums::slot_of(int64_t place) {
  if (2 * place_of_slot_.size() >= table_.size()) grow();
  Entry& entry = find(place);
  if (entry.place == kNowhere) {
    entry = {place, std::ssize(place_of_slot_)};
    place_of_slot_.push_back(place);
  }
  return entry.slot;
}

void PreciseSums::free_slots() {
  // Taking the places out in reverse leaves every earlier one where a search finds it.
  for (; !place_of_slot_.empty(); place_of_slot_.pop_back()) {
    find(place_of_slot_.back()).place = kNowhere;
  }
}

void PreciseSums::split_off_singles(Block& block, Block& singles) {
  singles.count = 0;
  // Rounding twice equals rounding once only by way of a type with twice the precision.
  if (rehearsing_ || size_of(*job_.problem.precise) < 4) return;
  int64_t slots[kBlockCapacity];
  int16_t hits[kBlockCapacity] = {};
  for (int64_t i = 0; i < block.count; ++i) ++hits[slots[i] = slot_of(block.to[i])];
  free_slots();
  const int64_t count = std::exchange(block.count, 0);
  for (int64_t i = 0; i < count; ++i) {
    Block& kept = hits[slots[i]] == 1 ? singles : block;
    kept.to[kept.count] = block.to[i];
    kept.from[kept.count++] = block.from[i];
  }
}

void PreciseSums::add(const Block& block, Range columns) {
  int64_t slots[kBlockCapacity];
  const int64_t known = std::ssize(place_of_slot_);
  for (int64_t i = 0; i < block.count; ++i) slots[i] = slot_of(block.to[i]);

  const int64_t sum_bytes = size_of(*job_.problem.precise);
  const int64_t slot_bytes = columns.size() * sum_bytes;
  const int64_t needed = std::ssize(place_of_slot_) * slot_bytes;
  if (rehearsing_) {
    capacity_ = std::max(capacity_, needed);
    return;
  }
  if (needed > capacity_) throw std::runtime_error("the indices changed during index_put_");

  int64_t fresh[kBlockCapacity];
  const int64_t fresh_count = std::ssize(place_of_slot_) - known;
  std::iota(fresh, fresh + fresh_count, known);
  for_each_piece(job_, columns, [&](const Piece& piece) {
    const Row& row = piece.row;
    const PreciseKernels kernels = precise_kernels(job_, row);
    char* const sums = sums_.get() + (piece.column - columns.begin) * sum_bytes;
    kernels.widen(
        {sums, fresh, slot_bytes},
        {job_.input + piece.input_offset, place_of_slot_.data() + known, job_.unit_bytes()},
        fresh_count, between(row, sum_bytes, false, row.input_step, row.negate_input));
    kernels.add({sums, slots, slot_bytes},
                {job_.values + piece.values_offset, block.from, job_.values_scale()}, block.count,
                between(row, sum_bytes, false, row.values_step, row.negate_values));
  });
}

void PreciseSums::flush(Range columns) {
  const int64_t sum_bytes = size_of(*job_.problem.precise);
  const int64_t total = rehearsing_ ? 0 : std::ssize(place_of_slot_);
  for (int64_t begin = 0; begin < total; begin += kBlockCapacity) {
    int64_t slots[kBlockCapacity];
    const int64_t count = std::min(kBlockCapacity, total - begin);
    std::iota(slots, slots + count, begin);
    for_each_piece(job_, columns, [&](const Piece& piece) {
      const Row& row = piece.row;
      const char* const sums = sums_.get() + (piece.column - columns.begin) * sum_bytes;
      precise_kernels(job_, row).narrow(
          {job_.input + piece.input_offset, place_of_slot_.data() + begin, job_.unit_bytes()},
          {sums, slots, columns.size() * sum_bytes}, count,
          between(row, row.input_step, row.negate_input, sum_bytes, false));
    });
  }
  free_slots();
}

void PreciseSums::end_rehearsal() {
  sums_ = job_.runtime().allocate(capacity_);
  rehearsing_ = false;
}

}  // namespace pypto::core
