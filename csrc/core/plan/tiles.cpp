#include "core/plan/tiles.h"

namespace pypto::core {
namespace {

constexpr int64_t kMaxTileRank = 4;

// The length after which tiles start afresh along `dim`.
int64_t view_length(const Problem& problem, size_t dim) {
  const bool viewed =
      problem.view && problem.position_rank > 0 && dim == size_t(problem.position_dim);
  return std::max<int64_t>(1, std::min(problem.shape[dim], viewed ? *problem.view : kHuge));
}

// Shrinks the outermost entries first, which keeps rows whole for as long as possible.
std::optional<Tile> shrink_to_fit(const Problem& problem, Sizes given, const Target& target) {
  Tile tile(given.begin(), given.end());
  const auto fits = [&] { return tile_bytes(problem, tile, target) <= target.buffer_bytes; };
  for (size_t dim = 0; dim < std::min<size_t>(tile.size(), kMaxTileRank); ++dim) {
    int64_t good = 0;
    int64_t limit = std::min(tile[dim], target.buffer_bytes);
    while (good < limit) {
      tile[dim] = (good + limit + 1) / 2;
      if (fits()) {
        good = tile[dim];
      } else {
        limit = tile[dim] - 1;
      }
    }
    tile[dim] = std::max<int64_t>(good, 1);
    if (good > 0) {
      tile.resize(std::min<size_t>(tile.size(), kMaxTileRank));
      return tile;
    }
  }
  return std::nullopt;
}

}  // namespace

std::string to_string(Sizes sizes) {
  std::string text = "[";
  for (const int64_t size : sizes) {
    text.append(text.size() > 1 ? ", " : "").append(std::to_string(size));
  }
  return text + "]";
}

void check_tile_options(std::optional<Sizes> tile, std::optional<int64_t> view, int64_t rank) {
  if (view && *view < 1) {
    throw Refusal("view_shape is " + std::to_string(*view) + "; expected a positive length");
  }
  if (!tile) return;
  const auto refuse = [&](const std::string& expected) {
    throw Refusal("tile_shape is " + to_string(*tile) + "; expected " + expected);
  };
  if (tile->empty() || std::ssize(*tile) > kMaxTileRank) refuse("1 to 4 entries");
  if (*std::min_element(tile->begin(), tile->end()) < 1) refuse("positive entries");
  if (std::ssize(*tile) > rank) {
    refuse("no more entries than values has dimensions (" + std::to_string(rank) + ")");
  }
}

Tile complete_tile(const Problem& problem) {
  const Sizes given = problem.tile.value_or(Sizes{});
  Tile tile(problem.shape.size());
  for (size_t dim = 0; dim < tile.size(); ++dim) {
    tile[dim] = std::min(dim < given.size() ? given[dim] : kHuge, view_length(problem, dim));
  }
  return tile;
}

Tile tile_within(const Problem& problem, TileExtent extent) {
  Tile tile(problem.shape.size());
  for (size_t dim = tile.size(); dim-- > 0;) {
    int64_t& room = problem.counts_positions(dim) ? extent.positions : extent.columns;
    tile[dim] = std::clamp<int64_t>(room, 1, view_length(problem, dim));
    room /= tile[dim];
  }
  return tile;
}

TileExtent extent_of(const Problem& problem, Sizes tile) {
  TileExtent extent{1, 1};
  for (size_t dim = 0; dim < tile.size(); ++dim) {
    int64_t& count = problem.counts_positions(dim) ? extent.positions : extent.columns;
    count = times(count, tile[dim]);
  }
  return extent;
}

int64_t view_positions(const Problem& problem) {
  int64_t positions = 1;
  for (int64_t i = 0; i < problem.position_rank; ++i) {
    positions = times(positions, view_length(problem, problem.position_dim + i));
  }
  return positions;
}

int64_t tile_bytes(const Problem& problem, Sizes tile, const Target& target) {
  const auto [positions, columns] = extent_of(problem, tile);
  int64_t bytes = round_up(times(times(positions, columns), problem.value_bytes), target.alignment);
  for (const IndexedAxis& axis : problem.indexed) {
    bytes = plus(bytes, round_up(times(positions, axis.index_bytes()), target.alignment));
  }
  return bytes;
}

void check_tile_fits(const Problem& problem, Sizes tile, const Target& target) {
  const int64_t needed = tile_bytes(problem, tile, target);
  if (needed <= target.buffer_bytes) return;
  const std::optional<Tile> smaller = shrink_to_fit(problem, tile, target);
  throw Refusal("tile_shape " + to_string(tile) + " needs " + std::to_string(needed) +
                " bytes of unified buffer for its indices and values, but " +
                std::string(target.name) + " has " + std::to_string(target.buffer_bytes) + "; " +
                (smaller ? to_string(*smaller) + " would fit"
                         : "leave tile_shape out and the planner chooses one that fits"));
}

int64_t count_pieces(const Problem& problem, Sizes tile, size_t dim) {
  const int64_t size = problem.shape[dim];
  const int64_t length = view_length(problem, dim);
  return size / length * ceil_div(length, tile[dim]) + ceil_div(size % length, tile[dim]);
}

Range piece(const Problem& problem, Sizes tile, size_t dim, int64_t number) {
  const int64_t length = view_length(problem, dim);
  const int64_t per_view = ceil_div(length, tile[dim]);
  const int64_t start = number / per_view * length;
  const int64_t begin = start + number % per_view * tile[dim];
  return {begin, std::min({plus(begin, tile[dim]), plus(start, length), problem.shape[dim]})};
}

int64_t count_tiles(const Problem& problem, Sizes tile) {
  int64_t count = 1;
  for (size_t dim = 0; dim < tile.size(); ++dim) {
    count = times(count, count_pieces(problem, tile, dim));
  }
  return count;
}

}  // namespace pypto::core
