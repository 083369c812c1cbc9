#include "core/plan/npu_schedule.h"

#include <bit>

namespace pypto::core {
namespace {

// What the kernels take of the unified buffer for each element of a block, double buffering and
// temporaries included. tools/ascend_compile.py holds these against the compiler's own figures.
constexpr int64_t kCopyBuffers = 4;
constexpr int64_t kSumBuffers = 8;
constexpr int64_t kHalfSumBytes = 64;
constexpr int64_t kLocateBytes = 128;
// Constants, and the rounding of small buffers to whole blocks.
constexpr int64_t kFixedBytes = 2 * kKiB;

constexpr int64_t kLocateBlock = 256;
// The writing kernel has this many index arguments.
constexpr size_t kMaxDirectIndices = 4;

int64_t bytes_per_column(const Problem& problem) {
  if (problem.update.overwrites()) return kCopyBuffers * problem.element_bytes();
  // Types narrower than 32 bits are widened, added and narrowed.
  return problem.element_bytes() < 4 ? kHalfSumBytes : kSumBuffers * problem.element_bytes();
}

bool readable_directly(const Problem& problem) {
  if (problem.indexed.empty() || problem.indexed.size() > kMaxDirectIndices) return false;
  const int64_t bytes = problem.indexed[0].index_bytes();
  // The kernel reads them as signed, which must not put a valid uint32 out of bounds.
  const int64_t largest = bytes == 8 ? kHuge : std::numeric_limits<int32_t>::max();
  return bytes >= 4 && std::all_of(problem.indexed.begin(), problem.indexed.end(), [&](auto& axis) {
           return axis.index_bytes() == bytes && axis.size <= largest;
         });
}

// Whole rows where they fit, and as many positions as give every core the same number of tiles.
Tile choose_tile(const Problem& problem, const Layout& layout, int64_t columns,
                 const Target& target) {
  const int64_t pieces = std::max<int64_t>(1, ceil_div(layout.columns, columns));
  const int64_t share = std::max<int64_t>(1, times(layout.positions, pieces) / target.cores);
  int64_t each = columns * problem.value_bytes;
  for (const IndexedAxis& axis : problem.indexed) each += axis.index_bytes();
  const int64_t padding = (std::ssize(problem.indexed) + 1) * target.alignment;
  const int64_t most = std::max<int64_t>(1, (target.buffer_bytes - padding) / each);
  return tile_within(
      problem, {.positions = std::clamp<int64_t>(share / target.thresholds.tiles_per_core, 1, most),
                .columns = columns});
}

int64_t position_tiles(const NpuSchedule& s) {
  const int64_t positions = s.layout.positions;
  return positions / s.view * ceil_div(s.view, s.tile_positions) +
         ceil_div(positions % s.view, s.tile_positions);
}

int64_t column_blocks(const NpuSchedule& s) {
  return s.layout.columns / s.layout.row.size * ceil_div(s.layout.row.size, s.block_columns);
}

// The elements in the first `tiles` tiles, in the order in which the kernel numbers them.
int64_t elements_before(const NpuSchedule& s, int64_t tiles) {
  const int64_t per_view = ceil_div(s.view, s.tile_positions);
  const auto start = [&](int64_t tile) {
    return std::min(tile / per_view * s.view + tile % per_view * s.tile_positions,
                    s.layout.positions);
  };
  const int64_t whole = tiles / column_blocks(s);
  const int64_t blocks = tiles % column_blocks(s);
  const int64_t per_row = ceil_div(s.layout.row.size, s.block_columns);
  const int64_t columns = blocks / per_row * s.layout.row.size + blocks % per_row * s.block_columns;
  return start(whole) * s.layout.columns + (start(whole + 1) - start(whole)) * columns;
}

}  // namespace

NpuSchedule schedule_npu(const Problem& problem, const Target& target) {
  NpuSchedule s{};
  s.layout = make_layout(problem, target);
  const Layout& layout = s.layout;
  const int64_t widest =
      std::bit_floor(uint64_t((target.buffer_bytes - kFixedBytes) / bytes_per_column(problem)));
  int64_t columns = std::min(layout.row.size, widest);
  if (problem.tile) {
    s.tile = complete_tile(problem);
    check_tile_fits(problem, s.tile, target);
    columns = std::min(columns, extent_of(problem, s.tile).columns);
  } else {
    s.tile = choose_tile(problem, layout, columns, target);
  }
  s.tile_positions = extent_of(problem, s.tile).positions;
  s.view = std::max<int64_t>(1, layout.folded ? layout.positions : view_positions(problem));
  s.block_columns = columns;
  // A block is never a single element, which could become a scalar store.
  s.block = std::bit_ceil(uint64_t(std::max(columns, target.alignment / problem.element_bytes())));
  // Cores part a hot row at whole lines.
  s.column_group = kLine / problem.element_bytes();

  s.sorted = !problem.update.unique || layout.folded;
  s.direct = !s.sorted && problem.update.skips() && readable_directly(problem);
  s.float_keys = s.sorted && layout.places <= target.thresholds.max_float_key;
  s.locate_block = kLocateBlock;
  s.kernel_bytes =
      kFixedBytes + std::max(s.block * bytes_per_column(problem), kLocateBlock * kLocateBytes);
  s.cores = s.locate_cores = 1;
  if (layout.columns == 0) return s;

  const int64_t groups =
      layout.columns / layout.row.size * ceil_div(layout.row.size, s.column_group);
  s.cores = std::min(target.cores,
                     s.sorted ? layout.positions * groups : position_tiles(s) * column_blocks(s));
  s.locate_cores =
      std::min(target.cores, ceil_div(extent_of(problem, problem.shape).positions, kLocateBlock));
  return s;
}

std::vector<int64_t> npu_load(const NpuSchedule& s) {
  std::vector<int64_t> load(s.cores);
  if (s.layout.columns == 0) return load;
  for (int64_t core = 0; core < s.cores; ++core) {
    if (s.sorted) {
      load[core] = even_part(s.layout.positions * s.layout.columns, s.cores, core).size();
    } else {
      const Range tiles = even_part(position_tiles(s) * column_blocks(s), s.cores, core);
      load[core] = elements_before(s, tiles.end) - elements_before(s, tiles.begin);
    }
  }
  return load;
}

}  // namespace pypto::core
