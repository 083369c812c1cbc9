#include "core/cpu/sources.h"

#include <numeric>

#include "core/cpu/lookup.h"
#include "core/cpu/walk.h"

namespace pypto::core {
namespace {

// Another thread may have changed the entries since they were checked.
void require_unchanged(bool inside) {
  if (!inside) throw Refusal("values_index changed during index_put_");
}

// Its ends would not tell, since a block may join the lists of two buckets.
bool has_consecutive_positions(const Block& block) {
  int64_t differences = 0;
  for (int64_t i = 0; i < block.count; ++i) differences |= block.from[i] ^ (block.from[0] + i);
  return block.count > 0 && differences == 0;
}

// The entries at these multiples of `step`.
void read_entries(const Entries& entries, const int64_t* at, int64_t step, int64_t count,
                  int64_t* rows) {
  const bool inside = with_integer(entries.type, [&]<class Index>(Index) {
    const char* const data = entries.data;
    const uint64_t size = entries.size;
    uint64_t highest = 0;
    for (int64_t i = 0; i < count; ++i) {
      const auto entry = int64_t(load<Index>(data + at[i] * step));
      const uint64_t row = uint64_t(entry) + (size & uint64_t(entry >> 63));
      highest = std::max(highest, row);
      rows[i] = row;
    }
    return highest < size;
  });
  require_unchanged(inside);
}

// As locate, for the rows of values that positions in one dimension gather.
bool locate_rows(const Job& job, Range positions, int64_t* rows) {
  Entries index = job.derivation.index.entries;
  index.data += positions.begin * index.step;
  index.stride = 1;
  return job.kernels().locate(index, positions.size(), /*first=*/true, rows);
}

}  // namespace

Sources::Sources(const Job& job, const Block& block)
    : job_(job),
      count_(block.count),
      values_{.base = job.values, .numbers = block.from, .scale = job.values_unit()},
      factors_{.base = job.derivation.factors, .numbers = block.from, .scale = 0} {
  const Update& update = job.problem.update;
  if (!update.derives()) return;
  if (job.position_sizes.size() > 1 || job.layout().lists_strips()) {
    walk_grid(block);
    return;
  }
  const Derivation& how = job.derivation;
  values_.scale = job.values_steps[0];
  factors_.scale = how.factors_steps[0];
  if (!update.gather) return;
  if (has_consecutive_positions(block)) {
    require_unchanged(locate_rows(job, {block.from[0], block.from[0] + count_}, for_values_));
  } else {
    read_entries(how.index.entries, block.from, how.index.steps[0], count_, for_values_);
  }
  take_rows();
}

Sources::Sources(const Job& job, const Block& block, const int32_t* rows)
    : job_(job),
      count_(block.count),
      values_{},
      factors_{.base = job.derivation.factors,
               .numbers = block.from,
               .scale = job.derivation.factors_steps[0]} {
  std::copy_n(rows, count_, for_values_);
  take_rows();
}

void Sources::take_rows() {
  const Derivation& how = job_.derivation;
  values_ = {.base = job_.values, .numbers = for_values_, .scale = how.values_pitch};
}

void Sources::walk_grid(const Block& block) {
  const Derivation& how = job_.derivation;
  const Update& update = job_.problem.update;
  const auto offset = [&](const int64_t* steps, int64_t i) {
    return offset_at(job_.position_sizes, steps, block.from[i]);
  };
  for (int64_t i = 0; i < count_; ++i) {
    int64_t row = 0;
    if (update.gather) {
      const int64_t at = offset(how.index.steps, i);
      read_entries(how.index.entries, &at, /*step=*/1, /*count=*/1, &row);
    }
    for_values_[i] = offset(job_.values_steps, i) + row * how.values_pitch;
    for_factors_[i] = offset(how.factors_steps, i);
  }
  values_ = {.base = job_.values, .numbers = for_values_, .scale = 1};
  factors_ = {.base = how.factors, .numbers = for_factors_, .scale = 1};
}

Rows<const char> Sources::values(const Piece& piece) const {
  return {values_.base + piece.values_offset, values_.numbers, values_.scale};
}

Rows<const char> Sources::factors(const Piece& piece) const {
  return {factors_.base + piece.factors_offset, factors_.numbers, factors_.scale};
}

void Sources::for_each_batch(const Piece& piece, const Take& take) const {
  if (job_.problem.update.factor == Factor::None) {
    return take(0, count_, values(piece), piece.row);
  }
  alignas(kLine) char stage[kStageBytes];
  const int64_t size = job_.problem.element_bytes();
  const int64_t bytes = piece.row.length * size;
  const int64_t room = std::min(count_, kStageBytes / bytes);
  int64_t numbers[kBlockCapacity];
  std::iota(numbers, numbers + room, 0);

  Row making = piece.row, staged = piece.row;
  making.input_step = staged.values_step = size;
  const FactorKernel multiply = stage_kernel(job_, making);
  Rows<const char> from = values(piece), by = factors(piece);
  for (int64_t first = 0; first < count_; first += room) {
    const int64_t count = std::min(room, count_ - first);
    multiply({.base = stage, .numbers = numbers, .scale = bytes}, from.after(first),
             by.after(first), count, making);
    take(first, count, {.base = stage, .numbers = numbers, .scale = bytes}, staged);
  }
}

}  // namespace pypto::core
