// Note [Grids of positions]
//
// Indices that are broadcast together make a grid, and each is read at the level of the last
// dimension along which it changes. For rows [n, 1] and columns [n, 2]:
//
//   level 1:  n places, from rows
//   level 2:  each of those twice, plus columns, which is one line of 2n entries
//
// So a short last dimension costs no call and no division for each of its lines.
#include "core/cpu/positions.h"

#include <atomic>

#include "core/cpu/grid.h"
#include "core/cpu/walk.h"

namespace pypto::core {
namespace {

// Whether an operand moves by the same step from each entry of the grid to the next.
bool is_in_line(Sizes sizes, const int64_t* steps) {
  for (size_t dim = 1; dim < sizes.size(); ++dim) {
    if (steps[dim - 1] != steps[dim] * sizes[dim]) return false;
  }
  return true;
}

// How many leading dimensions it takes to tell an operand's entries apart. At least 1.
size_t level_of(Sizes sizes, const int64_t* steps) {
  size_t level = sizes.size();
  while (level > 1 && steps[level - 1] == 0) --level;
  return level;
}

class Locator {
 public:
  Locator(const Job& job, Sizes sizes, std::span<const IndexOperand> indices,
          const IndexOperand* gather)
      : job_(job), sizes_(sizes), indices_(indices), gather_(gather) {}

  bool locate(Range range, int64_t* places) const { return at_level(sizes_.size(), range, places); }

  // Where an operand with these steps stands at each entry of the range.
  void offsets(Sizes sizes, const int64_t* steps, Range range, int64_t* out) const {
    const int64_t step = steps[sizes.size() - 1];
    if (is_in_line(sizes, steps)) {
      for (int64_t i = 0, at = range.begin * step; i < range.size(); ++i, at += step) out[i] = at;
      return;
    }
    int64_t outer[kOuterCapacity];
    offsets(sizes.first(sizes.size() - 1), steps, lines_of(range, sizes.back()), outer);
    spread(outer, sizes.back(), step, range, out);
  }

 private:
  // A dimension has 2 entries or more.
  static constexpr int64_t kOuterCapacity = kBlockCapacity / 2 + 2;

  static Range lines_of(Range range, int64_t line) {
    return {range.begin / line, (range.end - 1) / line + 1};
  }

  bool is_short(int64_t line) const { return line < job_.thresholds().min_turns; }

  //   for entry j of each line of the range: out = outer[that line] + j * step
  void spread(const int64_t* outer, int64_t line, int64_t step, Range range, int64_t* out) const {
    const int64_t phase = range.begin % line, count = range.size();
    if (is_short(line)) {
      for (int64_t j = 0; j < line; ++j) {
        const int64_t* from = outer + (j < phase);
        for (int64_t i = j - phase + (j < phase) * line; i < count; i += line) {
          out[i] = *from++ + j * step;
        }
      }
      return;
    }
    for (int64_t i = 0, j = phase; i < count; j = 0) {
      const int64_t end = std::min(count, i + line - j);
      for (int64_t at = *outer++ + j * step; i < end; ++i, at += step) out[i] = at;
    }
  }

  bool at_level(size_t level, Range range, int64_t* places) const {
    const Sizes sizes = sizes_.first(level);
    bool inside = true, first = level == 1;
    if (!first) {
      int64_t outer[kOuterCapacity];
      inside = at_level(level - 1, lines_of(range, sizes.back()), outer);
      spread(outer, sizes.back(), /*step=*/0, range, places);
    }
    const auto take = [&](const IndexOperand& index) {
      if (level_of(sizes_, index.steps) != level) return;
      inside &= add(index, sizes, range, first, places);
      first = false;
    };
    for (const IndexOperand& index : indices_) take(index);
    if (gather_) take(*gather_);
    if (first) std::fill_n(places, range.size(), 0);
    return inside;
  }

  bool add(const IndexOperand& index, Sizes sizes, Range range, bool first, int64_t* places) const {
    Entries entries = index.entries;
    entries.step = index.steps[sizes.size() - 1];
    if (is_in_line(sizes, index.steps)) {
      entries.data += range.begin * entries.step;
      return job_.kernels().locate(entries, range.size(), first, places);
    }
    if (is_short(sizes.back())) return add_short_lines(index, sizes, range, places);
    bool inside = true;
    for_each_line(sizes, range, [&](int64_t position, int64_t count) {
      entries.data = index.entries.data + offset_at(sizes, index.steps, position);
      inside &= job_.kernels().locate(entries, count, first, places + (position - range.begin));
    });
    return inside;
  }

  // Copies the entries into one line.
  bool add_short_lines(const IndexOperand& index, Sizes sizes, Range range, int64_t* places) const {
    job_.note(Path::ShortLines);
    int64_t where[kBlockCapacity];
    offsets(sizes, index.steps, range, where);
    return with_word(size_of(index.entries.type), [&]<class Word>(Word) {
      Word copies[kBlockCapacity];
      for (int64_t i = 0; i < range.size(); ++i)
        copies[i] = load<Word>(index.entries.data + where[i]);
      Entries entries = index.entries;
      entries.data = reinterpret_cast<const char*>(copies);
      entries.step = sizeof(Word);
      return job_.kernels().locate(entries, range.size(), /*first=*/false, places);
    });
  }

  const Job& job_;
  const Sizes sizes_;
  const std::span<const IndexOperand> indices_;
  const IndexOperand* const gather_;
};

Locator locator_of(const Job& job) {
  return {job, job.position_sizes, job.indices,
          job.problem.update.gather ? &job.derivation.index : nullptr};
}

bool check_entries(const Job& job, const Locator& locator, int64_t entries) {
  // An index that was broadcast has fewer entries than the checkers were counted for.
  const int64_t checkers = ceil_div(job.schedule.checkers, job.layout().positions / entries);
  std::atomic<bool> inside = true;
  job.runtime().parallel(checkers, [&](int64_t checker) {
    int64_t places[kBlockCapacity];
    const auto check = [&](Range batch) { return locator.locate(batch, places); };
    if (!for_each_batch(job, even_part(entries, checkers, checker), job.schedule.block, check)) {
      inside = false;
    }
  });
  return inside;
}

// Reads each of its entries once, however often the grid repeats it.
bool check_alone(const Job& job, const IndexOperand& index) {
  Grid own(1, job.position_sizes.size());
  int64_t entries = 1;
  for (size_t dim = 0; dim < job.position_sizes.size(); ++dim) {
    if (index.steps[dim] == 0) continue;
    own.add(job.position_sizes[dim], [&](size_t /*operand*/) { return index.steps[dim]; });
    entries *= job.position_sizes[dim];
  }
  const IndexOperand alone{.entries = index.entries, .steps = own.steps(0).data()};
  return check_entries(job, {job, own.sizes(), {&alone, 1}, nullptr}, entries);
}

}  // namespace

bool locate(const Job& job, Range positions, int64_t* places) {
  const Locator locator = locator_of(job);
  const bool inside = locator.locate(positions, places);
  if (!job.element_steps) return inside;
  int64_t within[kBlockCapacity];
  locator.offsets(job.position_sizes, job.element_steps, positions, within);
  for (int64_t i = 0; i < positions.size(); ++i) {
    places[i] = (places[i] + within[i]) | places[i] >> 63;
  }
  return inside;
}

bool locate_places(const Job& job, Range positions, int64_t* places) {
  return Locator(job, job.position_sizes, job.indices, nullptr).locate(positions, places);
}

int64_t drop_skipped(int64_t* to, int64_t* from, int64_t count) {
  int64_t kept = 0;
  for (int64_t i = 0; i < count; ++i) {
    const int64_t place = to[i];
    to[kept] = place;
    from[kept] = from[i];
    kept += place != kNowhere;
  }
  return kept;
}

bool read_block(const Job& job, Range positions, Block& block) {
  const bool inside = locate(job, positions, block.to);
  if (!inside && !job.problem.update.skips()) return false;
  const int64_t count = positions.size();
  if (job.values_step || job.problem.update.derives()) {
    for (int64_t i = 0; i < count; ++i) block.from[i] = positions.begin + i;
  } else {
    locator_of(job).offsets(job.position_sizes, job.values_steps, positions, block.from);
  }
  block.count = inside ? count : drop_skipped(block.to, block.from, count);
  return true;
}

bool check_indices(const Job& job) {
  if (job.problem.update.skips() || job.tally) return true;
  if (job.position_sizes.size() == 1) {
    return check_entries(job, locator_of(job), job.layout().positions);
  }
  const auto is_inside = [&](const IndexOperand& index) { return check_alone(job, index); };
  return std::ranges::all_of(job.indices, is_inside) &&
         (!job.problem.update.gather || is_inside(job.derivation.index));
}

}  // namespace pypto::core
