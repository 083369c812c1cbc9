// Cutting values into views and tiles, and the rule that a tile fits the unified buffer.
#pragma once

#include <string>
#include <vector>

#include "core/plan/target.h"
#include "core/problem.h"

namespace pypto::core {

// One extent for each dimension of Problem::shape.
using Tile = std::vector<int64_t>;

// How many positions and how many elements of each place a tile holds.
struct TileExtent {
  int64_t positions;
  int64_t columns;
};

// Refuses a tile or view that is malformed for values of this rank.
void check_tile_options(std::optional<Sizes> tile, std::optional<int64_t> view, int64_t rank);

// The given tile, completed from the shape and clipped to the view and the shape.
Tile complete_tile(const Problem& problem);

// The largest tile that stays within `extent`, filled from the innermost dimension.
Tile tile_within(const Problem& problem, TileExtent extent);

TileExtent extent_of(const Problem& problem, Sizes tile);

// The length of a view in positions; all of them if there is no view.
int64_t view_positions(const Problem& problem);

// The tile's share of the indices plus its share of values, each in whole blocks of the buffer.
int64_t tile_bytes(const Problem& problem, Sizes tile, const Target& target);

// Refuses a tile that does not fit the buffer, naming one that does.
void check_tile_fits(const Problem& problem, Sizes tile, const Target& target);

int64_t count_tiles(const Problem& problem, Sizes tile);

// The pieces into which views and tiles cut one dimension. Each tile is one piece of each.
int64_t count_pieces(const Problem& problem, Sizes tile, size_t dim);
Range piece(const Problem& problem, Sizes tile, size_t dim, int64_t number);

// "[4, 16]"
std::string to_string(Sizes sizes);

}  // namespace pypto::core
