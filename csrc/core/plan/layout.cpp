#include "core/plan/layout.h"

#include <numeric>
#include <tuple>

#include "core/plan/tiles.h"

namespace pypto::core {
namespace {

bool continues(const Axis& outer, const Axis& inner) {
  return outer.input_stride == times(inner.input_stride, inner.size) &&
         outer.values_stride == times(inner.values_stride, inner.size);
}

// Joins neighbours that form one longer axis in every operand.
void coalesce(Layout& layout) {
  int kept = 0;
  for (const Axis axis : layout.strips()) {
    Axis* outer = kept > 0 ? &layout.strip_axes[kept - 1] : nullptr;
    if (outer && continues(*outer, axis) &&
        outer->factor_stride == times(axis.factor_stride, axis.size)) {
      const int64_t size = outer->size * axis.size;
      *outer = axis;
      outer->size = size;
    } else {
      layout.strip_axes[kept++] = axis;
    }
  }
  layout.strip_rank = kept;
}

// Makes one row of strips that differ only in their factor.
void join_spans(Layout& layout) {
  Axis& row = layout.row;
  if (layout.strip_rank == 0 || row.factor_stride != 0 || !continues(layout.strips().back(), row)) {
    return;
  }
  const Axis& spans = layout.strip_axes[--layout.strip_rank];
  layout.factor_span = row.size;
  row.size *= spans.size;
  row.factor_stride = spans.factor_stride;
}

bool makes_a_good_row(const Axis& axis, const Problem& problem, const Layout& layout,
                      const Target& target) {
  const int64_t least = target.thresholds.min_turns;
  if (axis.input_stride <= layout.unit || layout.positions < least) return true;
  // Places lie closer together than the elements of one place, as in x[:, index] or a transposed
  // table. A long row that reads values in order still makes the tighter loop, unless its elements
  // all compete for the same few sets of the cache.
  const Thresholds& t = target.thresholds;
  if (!target.npu && axis.values_stride <= 1 && axis.size >= least &&
      times(axis.input_stride, problem.element_bytes()) % t.aliasing_bytes != 0) {
    return true;
  }
  // Otherwise the positions belong in the innermost loop. But not if the table stays in cache
  // either way, and a row is the longer loop. Nor if most places lie further apart, and a row
  // shares lines.
  if (axis.size >= layout.positions && layout.span_bytes <= target.buffer_bytes / 4) return true;
  return axis.size >= least && axis.input_stride < kLine / problem.element_bytes() &&
         times(layout.places, layout.unit) > times(axis.size, axis.input_stride);
}

// Whether a place is a row that does not overlap itself, and needs nothing kept for each element.
bool is_one_whole_row(const Problem& problem, const Layout& layout, const Target& target) {
  if (target.npu || layout.strip_rank != 1 || problem.tile || problem.precise ||
      problem.update.looks_first() || problem.update.derives()) {
    return false;
  }
  const Axis& row = layout.strips().back();
  return row.input_stride > 0 && row.size <= target.buffer_bytes / 2 / problem.element_bytes();
}

}  // namespace

Layout make_layout(const Problem& problem, const Target& target) {
  const auto [positions, values_per_place] = extent_of(problem, problem.shape);
  if (times(positions, values_per_place) >= kMaxElements) {
    throw Refusal("the indices select a block of shape " + to_string(problem.shape) +
                  "; expected fewer than 2^40 elements");
  }
  Layout layout;
  layout.positions = positions;
  layout.columns = 0;
  layout.row = {.size = 1, .input_stride = 1, .values_stride = 1};
  layout.factor_span = 1;
  layout.strip_rank = 0;
  layout.elementwise = layout.overlapping = false;
  layout.unit = layout.places = 1;
  layout.span_bytes = 0;
  // Every index into an empty dimension is skipped, or has been refused.
  const auto empty = [](const IndexedAxis& axis) { return axis.size == 0; };
  if (positions == 0 || values_per_place == 0 ||
      std::any_of(problem.indexed.begin(), problem.indexed.end(), empty)) {
    return layout;
  }

  int64_t unit = 0;
  int64_t reach = 0;
  for (const IndexedAxis& axis : problem.indexed) {
    if (axis.size <= 1) continue;
    unit = unit == 0 ? axis.input_stride : std::gcd(unit, axis.input_stride);
    reach = plus(reach, times(axis.size - 1, axis.input_stride));
  }
  layout.columns = 1;
  int64_t span = plus(reach, 1);
  for (const Axis& axis : problem.place) {
    if (axis.size == 1) continue;
    layout.strip_axes[layout.strip_rank++] = axis;
    layout.columns *= axis.size;
    span = plus(span, times(axis.size - 1, axis.input_stride));
  }
  layout.span_bytes = times(span, problem.element_bytes());

  if (problem.self_overlap && !problem.update.reads) {
    coalesce(layout);
    layout.overlapping = is_one_whole_row(problem, layout, target);
    layout.elementwise = !layout.overlapping;
  }
  if (layout.elementwise) {
    layout.positions *= layout.columns;
    layout.columns = 1;
    layout.places = span;
    return layout;
  }
  layout.unit = unit == 0 ? span : unit;
  layout.places = plus(reach / layout.unit, 1);
  if (layout.strip_rank > 1) {
    std::sort(layout.strip_axes.begin(), layout.strip_axes.begin() + layout.strip_rank,
              [](const Axis& a, const Axis& b) {
                return std::tie(a.input_stride, a.values_stride) >
                       std::tie(b.input_stride, b.values_stride);
              });
    coalesce(layout);
  }
  if (layout.overlapping || (layout.strip_rank > 0 &&
                             makes_a_good_row(layout.strips().back(), problem, layout, target))) {
    layout.row = layout.strip_axes[--layout.strip_rank];
    join_spans(layout);
  }
  return layout;
}

}  // namespace pypto::core
