// See Note [Tiles on an NPU].
#include "core/plan/npu_schedule.h"

#include <bit>
#include <numeric>

namespace pypto::core {
namespace {

// What the kernels take of the unified buffer for each element of a block, double buffering and
// temporaries included. tools/ascend_compile.py holds these against the compiler's own figures.
constexpr int64_t kCopyBuffers = 4;
constexpr int64_t kReduceBytes = 96;
constexpr int64_t kDeriveBytes = 64;
// On an A2, each element of a strided row takes 32 bytes or more, in every temporary. Arithmetic on
// such rows gets the narrowest block, and all of the buffer.
constexpr int64_t kStridedCopyBytes = 128;
constexpr int64_t kStridedBytes = 6 * kKiB;
constexpr int64_t kSlots = 256;
// What turning one index into that many places takes.
constexpr int64_t kIndexBytes = 20 * kKiB;
// The places, constants, and the rounding of small buffers to whole blocks.
constexpr int64_t kFixedBytes = 48 * kKiB;
// A lean call's block of values. It has two buffers.
constexpr int64_t kLeanBytes = 32 * kKiB;
// The three figures above, for its kernel.
constexpr int64_t kLeanReduceBytes = 80;
constexpr int64_t kLeanIndexBytes = 12 * kKiB;
constexpr int64_t kLeanFixedBytes = 20 * kKiB;
// A transfer of a row up to this size is taken to cost what that of one element does. An estimate.
constexpr int64_t kNarrowBytes = 128;
// A load of this many bytes is taken to run at full speed. An estimate too.
constexpr int64_t kLoadBytes = 2 * kKiB;
// A key is a place's number read as a float32, which has to be finite.
constexpr int64_t kMaxKey = int64_t{1} << 30;

bool is_fill(const Problem& problem) { return problem.update.source == Source::Fill; }

size_t shape_dim(const Problem& problem, size_t place_dim) {
  return place_dim < size_t(problem.position_dim) ? place_dim : place_dim + problem.position_rank;
}

// The dimensions of a place that are longer than 1, innermost in memory first.
std::vector<size_t> in_memory_order(const Problem& problem) {
  std::vector<size_t> dims;
  for (size_t i = problem.place.size(); i-- > 0;) {
    if (problem.place[i].size > 1) dims.push_back(i);
  }
  // An expanded dimension is no row.
  std::ranges::stable_sort(dims, {},
                           [&](size_t i) { return uint64_t(problem.place[i].input_stride - 1); });
  return dims;
}

int64_t bytes_per_column(const Problem& problem) {
  const Update& update = problem.update;
  int64_t bytes = kCopyBuffers * problem.element_bytes();
  const bool computes = !update.overwrites() || update.factor != Factor::None;
  if (computes) bytes += kReduceBytes;
  if (update.averages() || update.factor != Factor::None) bytes += kDeriveBytes;
  for (const Axis& axis : problem.place) {
    if (axis.size > 1 && axis.input_stride == 1 &&
        std::max(axis.values_stride, axis.factor_stride) > 1) {
      return bytes + (computes ? kStridedBytes : kStridedCopyBytes);
    }
  }
  return bytes;
}

// See Note [Lean calls]. Whether its counts fit 32 bits is checked later, once the tiles are known.
bool may_be_lean(const Problem& problem, const Layout& layout) {
  const Update& update = problem.update;
  if (!update.only_puts() || update.derives() || problem.negated || layout.elementwise ||
      !problem.values_are_whole || problem.position_dim != 0 || problem.position_rank != 1 ||
      is_fill(problem) || problem.indexed.size() > kNpuIndices) {
    return false;
  }
  const std::vector<size_t> dims = in_memory_order(problem);
  int64_t inside = 1;
  for (const size_t i : dims) {
    if (problem.place[i].values_stride != inside) return false;
    inside *= problem.place[i].size;
  }
  return dims.size() <= kNpuAxes && (dims.empty() || problem.place[dims[0]].input_stride == 1) &&
         (layout.positions == 1 || problem.values_step >= inside);
}

// The unified buffer that a kernel takes.
struct Needs {
  int64_t fixed;
  int64_t per_column;
};

Needs needs_of(const Problem& problem, bool lean) {
  const int64_t indices =
      std::min(problem.indexed.size(), kNpuIndices) + problem.update.gather.has_value();
  if (!lean) return {kFixedBytes + kIndexBytes * indices, bytes_per_column(problem)};
  return {kLeanFixedBytes + kLeanIndexBytes * indices + 2 * kLeanBytes,
          kCopyBuffers * problem.element_bytes() +
              (problem.update.overwrites() ? 0 : kLeanReduceBytes)};
}

// A block is never a single element, which could become a scalar store.
int64_t block_for(const Problem& problem, int64_t row, int64_t widest, const Target& target) {
  return std::bit_ceil(
      uint64_t(std::clamp(row, target.alignment / problem.element_bytes(), widest)));
}

// The block that holds as much of a tile as fits. `axes` are the tile's, with the row first.
Lean lean_block(const Problem& problem, std::span<const ColumnAxis> axes, int64_t widest,
                const Target& target) {
  Lean lean{.positions = 0, .strips = {1, 1}, .sorts_values = false};
  int64_t size = block_for(problem, axes.empty() ? 1 : axes[0].cut.tile, widest, target);
  // To narrow several strips to 8 bits, an A2's compiler would take 32 times their room.
  const bool by_strips = problem.element_bytes() == 1 && !problem.update.overwrites();
  for (size_t k = 1; k < axes.size() && !by_strips; ++k) {
    size *= lean.strips[2 - k] = std::bit_ceil(uint64_t(std::min(axes[k].cut.tile, widest / size)));
  }
  lean.positions = std::min(kSlots, kLeanBytes / problem.element_bytes() / size);
  return lean;
}

Tile given_tile(const Problem& problem, const Target& target) {
  Tile tile = complete_tile(problem);
  // How many entries are true is not known, so their number cannot be held against a fill.
  while (is_fill(problem) && tile[problem.position_dim] > 1 &&
         tile_bytes(problem, tile, target) > target.buffer_bytes) {
    tile[problem.position_dim] /= 2;
  }
  check_tile_fits(problem, tile, target);
  return tile;
}

// Makes one axis of two, if its pieces are then the same boxes.
bool join(const AxisCut& outer, AxisCut& inner) {
  if (inner.tile == inner.size) {
    inner = {outer.size * inner.size, outer.run * inner.size, outer.tile * inner.size};
  } else if (inner.tile == 1 && outer.tile == 1) {
    inner.run = inner.size *= outer.size;
  } else {
    return false;
  }
  return true;
}

// As if they were one dimension, in tiles of this many.
std::array<AxisCut, kNpuAxes> in_line(int64_t positions, int64_t view, int64_t tile) {
  return {AxisCut{positions, view, tile}};
}

std::array<AxisCut, kNpuAxes> cut_positions(const Problem& problem, const NpuSchedule& s) {
  std::vector<AxisCut> cuts;
  for (int64_t i = problem.position_rank; i-- > 0;) {
    const int64_t dim = problem.position_dim + i, size = problem.shape[dim];
    const AxisCut cut{size, std::min(size, i == 0 ? problem.view.value_or(size) : size),
                      s.tile[dim]};
    if (size > 1 && (cuts.empty() || !join(cut, cuts.back()))) cuts.push_back(cut);
  }
  if (cuts.size() > kNpuAxes) {
    return in_line(s.layout.positions, view_positions(problem),
                   extent_of(problem, s.tile).positions);
  }
  std::array<AxisCut, kNpuAxes> result;
  std::ranges::reverse_copy(cuts, result.begin());
  return result;
}

// The row first.
std::vector<ColumnAxis> cut_columns(const Problem& problem, const Tile& tile) {
  std::vector<ColumnAxis> axes;
  for (const size_t i : in_memory_order(problem)) {
    const Axis& dim = problem.place[i];
    const AxisCut cut{dim.size, dim.size, tile[shape_dim(problem, i)]};
    if (axes.empty() && dim.input_stride != 1) axes.emplace_back();
    if (!axes.empty()) {
      ColumnAxis& inner = axes.back();
      if (dim.input_stride == times(inner.input_stride, inner.cut.size) &&
          dim.values_stride == times(inner.values_stride, inner.cut.size) &&
          dim.factor_stride == times(inner.factor_stride, inner.cut.size) && join(cut, inner.cut)) {
        continue;
      }
    }
    axes.push_back({cut, dim.input_stride, dim.values_stride, dim.factor_stride});
  }
  return axes;
}

// Whole rows where they fit, and as much else as gives every core the same number of tiles.
Tile choose_tile(const Problem& problem, const Layout& layout, int64_t widest, bool lean,
                 const Target& target) {
  const std::vector<size_t> dims = in_memory_order(problem);
  int64_t row = 1;
  for (const size_t i : dims) {
    if (problem.place[i].input_stride == row) row = times(row, problem.place[i].size);
  }
  const int64_t share = std::max<int64_t>(
      layout.positions * layout.columns / target.cores / target.thresholds.tiles_per_core, 1);
  Tile columns(problem.shape.size(), 1);
  int64_t room = std::min(std::max(row, share), widest);
  for (const size_t i : dims) {
    room /= columns[shape_dim(problem, i)] = std::min(room, problem.place[i].size);
  }

  const int64_t width = extent_of(problem, columns).columns;
  int64_t each = width * problem.value_bytes;
  for (const IndexedAxis& axis : problem.indexed) each += axis.index_bytes();
  const int64_t padding = (std::ssize(problem.indexed) + 1) * target.alignment;
  int64_t positions = std::min(share / width, (target.buffer_bytes - padding) / each);
  if (lean) {
    // A tile is one load. Narrow rows come many to a tile, in as even shares of a core's as can be.
    const int64_t most =
        lean_block(problem, cut_columns(problem, columns), widest, target).positions;
    const int64_t own = std::max<int64_t>(ceil_div(layout.positions, target.cores), 1);
    const int64_t enough = std::min(ceil_div(kLoadBytes, width * problem.element_bytes()), most);
    positions = std::clamp(positions, ceil_div(own, ceil_div(own, enough)), most);
  }
  Tile tile = tile_within(problem, {.positions = std::max<int64_t>(positions, 1), .columns = 1});
  for (const size_t i : dims) tile[shape_dim(problem, i)] = columns[shape_dim(problem, i)];
  return tile;
}

int64_t pieces(const AxisCut& cut) {
  return cut.size / cut.run * ceil_div(cut.run, cut.tile) + ceil_div(cut.size % cut.run, cut.tile);
}

// In the order in which the kernel numbers the tiles, outermost first.
std::vector<AxisCut> all_cuts(const NpuSchedule& s) {
  std::vector<AxisCut> cuts(s.positions.begin(), s.positions.end());
  for (const ColumnAxis& axis : s.columns) cuts.push_back(axis.cut);
  return cuts;
}

int64_t elements_before(const NpuSchedule& s, int64_t tile) {
  int64_t before = 0, whole = 1;
  const std::vector<AxisCut> cuts = all_cuts(s);
  for (auto cut = cuts.rbegin(); cut != cuts.rend(); ++cut) {
    const int64_t per_run = ceil_div(cut->run, cut->tile), number = tile % pieces(*cut);
    const auto start = [&](int64_t n) {
      return std::min(n / per_run * cut->run + n % per_run * cut->tile, cut->size);
    };
    before = start(number) * whole + (start(number + 1) - start(number)) * before;
    whole *= cut->size;
    tile /= pieces(*cut);
  }
  return tile > 0 ? whole : before;
}

Layout layout_with(Problem problem, bool self_overlap, const Target& target) {
  problem.self_overlap = self_overlap;
  return make_layout(problem, target);
}

void choose_strategy(const Problem& problem, const Thresholds& t, NpuSchedule& s) {
  // A fill writes one value, so its order is free.
  const bool unique = is_fill(problem) || (problem.update.unique && !problem.self_overlap);
  const bool few = s.layout.positions <= std::min(t.max_matched_positions, kSlots);
  s.strategy = unique ? NpuStrategy::Tiles : few ? NpuStrategy::Matches : NpuStrategy::Runs;
  s.checks = !problem.update.skips() && !problem.prepared;
  const int64_t keys = std::min(t.max_float_key, kMaxKey);
  s.wide = std::max(s.layout.places, problem.gathered_rows) > keys;
  while ((s.layout.places - 1) >> s.shift >= keys) ++s.shift;
  const bool has_runs = problem.prepared && !s.wide && !s.layout.elementwise;
  s.locates = !few && (s.checks || !(unique || has_runs));
}

NpuSchedule schedule_as(const Problem& problem, const Layout& layout, bool lean,
                        const Target& target) {
  NpuSchedule s{};
  s.layout = layout;
  const Needs needs = needs_of(problem, lean);
  int64_t widest = std::bit_floor(
      uint64_t(std::max((target.buffer_bytes - needs.fixed) / needs.per_column, target.alignment)));
  if (lean) widest = std::min(widest, kLeanBytes / 2 / problem.element_bytes());
  s.tile = problem.tile ? given_tile(problem, target)
                        : choose_tile(problem, layout, widest, lean, target);

  if (s.layout.columns > 0) {
    const std::vector<ColumnAxis> axes = cut_columns(problem, s.tile);
    if (axes.size() > s.columns.size()) s.layout = layout_with(problem, true, target);
    if (s.layout.elementwise) {
      const TileExtent tile = extent_of(problem, s.tile);
      s.positions = in_line(s.layout.positions, s.layout.positions, tile.positions * tile.columns);
    } else {
      s.positions = cut_positions(problem, s);
      std::ranges::copy(axes, s.columns.rbegin());
    }
    if (lean) s.lean = lean_block(problem, axes, widest, target);
  }
  choose_strategy(problem, target.thresholds, s);
  if (s.lean && s.strategy == NpuStrategy::Runs && s.locates && !s.wide) {
    const bool dense = problem.values_step == layout.columns;
    s.lean->sorts_values = dense && layout.columns * problem.element_bytes() <= kNarrowBytes;
  }
  s.tiles = 1;
  for (const AxisCut& cut : all_cuts(s)) s.tiles *= pieces(cut);
  s.cores = std::min(target.cores, s.tiles);
  s.block = block_for(problem, s.columns.back().cut.tile, widest, target);
  s.column_group = kLine / problem.element_bytes();
  s.slots = kSlots;
  const int64_t steps = ceil_div(s.layout.positions, kSlots);
  s.locate_cores = std::clamp<int64_t>(steps, 1, target.cores);
  s.locate_each = times(ceil_div(steps, s.locate_cores), kSlots);
  const int64_t held = s.block * (s.lean ? s.lean->strips[0] * s.lean->strips[1] : 1);
  // The compiler makes the narrowest block fit, by reusing more.
  s.kernel_bytes = std::min(needs.fixed + held * needs.per_column, target.buffer_bytes);
  return s;
}

// The kernel adds a tile's length to a count, and parts a place's column groups among its
// positions.
bool counts_fit_32_bits(const NpuSchedule& s) {
  const int64_t groups = times(s.columns[1].cut.tile * s.columns[2].cut.tile,
                               ceil_div(s.columns[3].cut.tile, s.column_group));
  int64_t most = std::max(s.tiles, times(s.layout.positions, groups));
  most = std::max(most, times(2, s.layout.positions));
  for (const AxisCut& cut : all_cuts(s)) most = std::max(most, plus(cut.size, cut.tile));
  return most < INT32_MAX - kLeanBytes;
}

}  // namespace

NpuSchedule schedule_npu(const Problem& problem, const Target& target) {
  const Layout layout = layout_with(problem, problem.self_overlap && !is_fill(problem), target);
  if (layout.columns > 0 && may_be_lean(problem, layout)) {
    const NpuSchedule lean = schedule_as(problem, layout, true, target);
    if (counts_fit_32_bits(lean)) return lean;
  }
  return schedule_as(problem, layout, false, target);
}

std::vector<int64_t> npu_load(const NpuSchedule& s) {
  std::vector<int64_t> load(s.cores);
  for (int64_t core = 0; core < s.cores && s.layout.columns > 0; ++core) {
    const Range tiles = even_part(s.tiles, s.cores, core);
    load[core] = elements_before(s, tiles.end) - elements_before(s, tiles.begin);
  }
  return load;
}

int64_t scratch_bytes(const NpuSchedule& s, int64_t element_bytes) {
  // The keys before and after sorting and their order; the keys' lost bits; the elementwise places.
  const int64_t sorting = s.strategy == NpuStrategy::Runs && s.locates ? 16 + 4 * s.wide : 0;
  const int64_t values = s.lean && s.lean->sorts_values ? s.layout.columns * element_bytes : 0;
  return times(s.layout.positions, sorting + 8 * s.layout.elementwise + values);
}

}  // namespace pypto::core
