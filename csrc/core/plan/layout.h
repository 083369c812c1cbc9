// Note [Strips, rows and units]
//
// A kernel walks a place as strips, each of which is one row: some elements at one stride,
// which the innermost loop takes. A place's columns are its elements, numbered strip by strip.
//
// For cache[:, index] = v on a contiguous [2, 100, 8, 16], a place is [2, 8, 16]. The last two
// dimensions join into a row of 128, so there are 2 strips, 12,800 elements apart, and 256 columns.
// Places start 128 elements apart. That is the unit, and index 7 is place number 7 of 100.
//
// If input overlaps itself, two places may share an element, and so cannot have an owner each. One
// thread then writes whole rows in order, if a place is one row. Otherwise the layout is
// elementwise: each element of each place becomes a position, and the unit is 1.
#pragma once

#include <array>

#include "core/plan/target.h"
#include "core/problem.h"

namespace pypto::core {

struct Layout {
  int64_t positions;
  // The elements of one place, numbered strip by strip. 0 if there is nothing to write.
  int64_t columns;
  Axis row;
  // This many neighbours in a row share a factor, as the elements of one attention head do.
  int64_t factor_span;
  // The axes that count the strips, outermost first. Each has a size of 2 or more, so
  // kMaxElements bounds their number.
  std::array<Axis, 42> strip_axes;
  int strip_rank;
  // input overlaps itself, so every element counts as a position of its own, and the strip axes
  // extend the positions instead of the place.
  bool elementwise;
  // input overlaps itself, but each place is a row that is written whole.
  bool overlapping;
  // Every place starts at a multiple of `unit` elements, below `places` units.
  int64_t unit;
  int64_t places;
  // The memory from the first element of input to its last.
  int64_t span_bytes;

  // Whether positions have been added for the elements.
  bool lists_strips() const { return elementwise && strip_rank > 0; }
  // Whether a row runs past the starts of other places, and so shares its lines with them.
  bool interleaved() const { return row.input_stride > unit && !overlapping; }
  int64_t units_between(const IndexedAxis& axis) const {
    return axis.size > 1 ? axis.input_stride / unit : 0;
  }
  std::span<const Axis> strips() const { return {strip_axes.data(), size_t(strip_rank)}; }
};

// Refuses a problem that selects kMaxElements or more.
Layout make_layout(const Problem& problem, const Target& target);

}  // namespace pypto::core
