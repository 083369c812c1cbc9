#include "core/cpu/precise_sums.h"

#include <numeric>
#include <utility>

#include "core/cpu/lookup.h"
#include "core/cpu/sources.h"
#include "core/cpu/tally.h"
#include "core/plan/loop_choice.h"

namespace pypto::core {
namespace {

constexpr const char* kChanged = "the indices changed during index_put_";

// How one operand's row lies in memory.
struct Side {
  int64_t step;
  Signs negated = 0;
};

Side input_side(const Row& row) { return {.step = row.input_step, .negated = row.negate_input}; }
Side values_side(const Row& row) { return {.step = row.values_step, .negated = row.negate_values}; }

// The row as it is moved from one side to another.
Row between(Row row, Side to, Side from) {
  row.input_step = to.step;
  row.negate_input = to.negated;
  row.values_step = from.step;
  row.negate_values = from.negated;
  return row;
}

// Makes each row of values contiguous on its way to a kernel that needs that.
void add_staged(const Job& job, RowsKernel add, Rows<char> sums, Rows<const char> from,
                int64_t count, const Row& row) {
  job.note(Path::StagedPrecise);
  alignas(kLine) char stage[kStageBytes];
  const int64_t size = job.problem.element_bytes(), bytes = row.length * size;
  const int64_t room = std::min(count, kStageBytes / bytes);
  int64_t numbers[kBlockCapacity];
  std::iota(numbers, numbers + room, 0);
  Problem copying = job.problem;
  copying.update = {};
  const Row staging = between(row, {.step = size}, values_side(row));
  const RowsKernel copy = rows_kernel(job, copying, staging, Stores::Ordinary);
  for (int64_t first = 0; first < count; first += room) {
    const int64_t part = std::min(room, count - first);
    copy({.base = stage, .numbers = numbers, .scale = bytes}, from.after(first), part, staging);
    add(sums.after(first), {.base = stage, .numbers = numbers, .scale = bytes}, part,
        between(row, input_side(row), {.step = size}));
  }
}

}  // namespace

void PreciseSums::keep_this_pass(Block& block) const {
  if (pass_bits_ == 0) return;
  // Unlike the table's own hash, whose upper bits would otherwise be the same for all of a pass.
  constexpr uint64_t kOdd = 0x9E3779B97F4A7C15;
  int64_t kept = 0;
  for (int64_t i = 0; i < block.count; ++i) {
    const uint64_t mixed = uint64_t(block.to[i]) * kOdd;
    block.to[kept] = block.to[i];
    block.from[kept] = block.from[i];
    kept += (mixed ^ mixed >> 32) * kOdd >> (64 - pass_bits_) == pass_;
  }
  block.count = kept;
}

bool PreciseSums::has_room_for(const Block& block) {
  out_of_slots_ |= slots_.size() + block.count > job_.schedule.precise_slots;
  if (out_of_slots_ && !rehearsing_) throw Refusal(kChanged);
  return !out_of_slots_;
}

bool PreciseSums::next_pass() {
  if (std::exchange(out_of_slots_, false)) {
    ++pass_bits_;
    pass_ = capacity_ = 0;
    return true;
  }
  pass_ = (pass_ + 1) % (uint64_t{1} << pass_bits_);
  return pass_ != 0;
}

void PreciseSums::split_off_singles(Block& block, Block& singles) {
  singles.count = 0;
  // Rounding twice equals rounding once only by way of a type with twice the precision.
  if (rehearsing_ || size_of(*job_.problem.precise) < 4) return;
  if (job_.problem.update.combine != Combine::Sum || job_.problem.update.alpha != 1) return;
  int64_t slots[kBlockCapacity];
  int16_t hits[kBlockCapacity] = {};
  for (int64_t i = 0; i < block.count; ++i) ++hits[slots[i] = slots_.slot_of(block.to[i])];
  slots_.clear();
  const int64_t count = std::exchange(block.count, 0);
  for (int64_t i = 0; i < count; ++i) {
    Block& kept = hits[slots[i]] == 1 ? singles : block;
    kept.to[kept.count] = block.to[i];
    kept.from[kept.count++] = block.from[i];
  }
}

void PreciseSums::add(const Block& block, Range columns) {
  if (!has_room_for(block)) return;
  int64_t slots[kBlockCapacity];
  const int64_t known = slots_.size();
  for (int64_t i = 0; i < block.count; ++i) slots[i] = slots_.slot_of(block.to[i]);

  const int64_t sum_bytes = size_of(*job_.problem.precise);
  const int64_t slot_bytes = columns.size() * sum_bytes;
  const int64_t needed = slots_.size() * slot_bytes;
  if (rehearsing_) {
    capacity_ = std::max(capacity_, needed);
    return;
  }
  if (needed > capacity_) throw Refusal(kChanged);

  int64_t fresh[kBlockCapacity];
  const int64_t fresh_count = slots_.size() - known;
  std::iota(fresh, fresh + fresh_count, known);
  const Sources sources(job_, block);
  for_each_piece(job_, columns, [&](const Piece& piece) {
    const Row& row = piece.row;
    const PreciseKernels kernels = precise_kernels(job_, row);
    const bool stages = stages_precise_values(job_.problem, row);
    char* const sums = sums_.get() + (piece.column - columns.begin) * sum_bytes;
    kernels.widen({.base = sums, .numbers = fresh, .scale = slot_bytes},
                  {.base = job_.input + piece.input_offset,
                   .numbers = slots_.places() + known,
                   .scale = job_.unit_bytes()},
                  fresh_count, between(row, {.step = sum_bytes}, input_side(row)));
    sources.for_each_batch(
        piece, [&](int64_t first, int64_t count, Rows<const char> from, const Row& given) {
          const Rows<char> to{.base = sums, .numbers = slots + first, .scale = slot_bytes};
          const Row adding = between(row, {.step = sum_bytes}, values_side(given));
          if (stages) return add_staged(job_, kernels.add, to, from, count, adding);
          kernels.add(to, from, count, adding);
        });
  });
}

void PreciseSums::divide(const int64_t* slots, int64_t count, Range columns) {
  int64_t divisors[kBlockCapacity];
  for (int64_t i = 0; i < count; ++i) divisors[i] = job_.tally->divisor(slots_.places()[slots[i]]);
  const Number precise = *job_.problem.precise;
  const Row row{.length = columns.size(), .input_step = size_of(precise), .values_step = 0};
  divide_kernel(job_, precise, row)(
      {.base = sums_.get(), .numbers = slots, .scale = row.length * row.input_step}, divisors,
      count, row);
}

void PreciseSums::flush(Range columns) {
  const int64_t sum_bytes = size_of(*job_.problem.precise);
  const int64_t total = rehearsing_ ? 0 : slots_.size();
  for (int64_t begin = 0; begin < total; begin += kBlockCapacity) {
    int64_t slots[kBlockCapacity];
    const int64_t count = std::min(kBlockCapacity, total - begin);
    std::iota(slots, slots + count, begin);
    if (job_.problem.update.averages()) divide(slots, count, columns);
    for_each_piece(job_, columns, [&](const Piece& piece) {
      const Row& row = piece.row;
      const char* const sums = sums_.get() + (piece.column - columns.begin) * sum_bytes;
      const RowsKernel narrow = precise_kernels(job_, row).narrow;
      narrow({.base = job_.input + piece.input_offset,
              .numbers = slots_.places() + begin,
              .scale = job_.unit_bytes()},
             {.base = sums, .numbers = slots, .scale = columns.size() * sum_bytes}, count,
             between(row, input_side(row), {.step = sum_bytes}));
    });
  }
  slots_.clear();
}

void PreciseSums::end_rehearsal() {
  sums_ = job_.runtime().allocate(capacity_);
  rehearsing_ = false;
  job_.note(Path::SeveralPasses, pass_bits_ > 0);
}

}  // namespace pypto::core
