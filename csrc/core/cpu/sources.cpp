#include "core/cpu/sources.h"

#include <numeric>

#include "core/cpu/lookup.h"
#include "core/cpu/walk.h"

namespace pypto::core {
namespace {

// Where an operand with these steps stands at each of the block's positions.
void find_offsets(const Job& job, const int64_t* steps, const Block& block, int64_t* offsets) {
  const int64_t count = block.count;
  if (job.position_sizes.size() == 1) {
    const int64_t step = steps[0];
    for (int64_t i = 0; i < count; ++i) offsets[i] = block.from[i] * step;
    return;
  }
  for (int64_t i = 0; i < count; ++i) {
    offsets[i] = offset_at(job.position_sizes, steps, block.from[i]);
  }
}

// Replaces offsets into the index with its entries. Another thread may have changed those since
// they were checked.
void read_entries(const IndexRun& run, int64_t count, int64_t* offsets) {
  const bool inside = with_integer(run.type, [&]<class Index>(Index) {
    const char* const data = run.data;
    const uint64_t size = run.size;
    uint64_t highest = 0;
    for (int64_t i = 0; i < count; ++i) {
      const auto entry = int64_t(load<Index>(data + offsets[i]));
      const uint64_t row = uint64_t(entry) + (size & uint64_t(entry >> 63));
      highest = std::max(highest, row);
      offsets[i] = row;
    }
    return highest < size;
  });
  if (!inside) throw Refusal("values_index changed during index_put_");
}

}  // namespace

Sources::Sources(const Job& job, const Block& block) : job_(job), block_(block) {
  const Update& update = job.problem.update;
  if (!update.derives()) return;
  const Derivation& how = job.derivation;
  if (update.factor != Factor::None) find_offsets(job, how.factors_steps, block, factors_);
  find_offsets(job, job.values_steps, block, values_);
  if (!update.gather) return;

  int64_t rows[kBlockCapacity];
  const int64_t count = block.count;
  find_offsets(job, how.index.steps, block, rows);
  read_entries(how.index.run, count, rows);
  const auto add_rows = [&](int64_t* offsets, int64_t pitch) {
    for (int64_t i = 0; i < count; ++i) offsets[i] += rows[i] * pitch;
  };
  add_rows(values_, how.values_pitch);
  if (update.factor == Factor::Match) add_rows(factors_, how.factors_pitch);
}

Rows<const char> Sources::values(const Piece& piece) const {
  const char* const base = job_.values + piece.values_offset;
  if (job_.problem.update.derives()) return {.base = base, .numbers = values_, .scale = 1};
  return {.base = base, .numbers = block_.from, .scale = job_.values_unit()};
}

Rows<const char> Sources::factors(const Piece& piece) const {
  return {.base = job_.derivation.factors + piece.factors_offset, .numbers = factors_, .scale = 1};
}

void Sources::for_each_run(const Piece& piece, const Take& take) const {
  if (job_.problem.update.factor == Factor::None) {
    return take(0, block_.count, values(piece), piece.row);
  }
  alignas(kLine) char stage[kStageBytes];
  const int64_t size = job_.problem.element_bytes();
  const int64_t bytes = piece.row.length * size;
  const int64_t room = std::min(block_.count, kStageBytes / bytes);
  int64_t numbers[kBlockCapacity];
  std::iota(numbers, numbers + room, 0);

  Row making = piece.row, staged = piece.row;
  making.input_step = staged.values_step = size;
  const FactorKernel multiply = stage_kernel(job_, making);
  Rows<const char> from = values(piece), by = factors(piece);
  for (int64_t first = 0; first < block_.count; first += room) {
    const int64_t count = std::min(room, block_.count - first);
    multiply({.base = stage, .numbers = numbers, .scale = bytes}, from.after(first),
             by.after(first), count, making);
    take(first, count, {.base = stage, .numbers = numbers, .scale = bytes}, staged);
  }
}

}  // namespace pypto::core
